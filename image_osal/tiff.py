"""Decoding of TIFF files, with the tags that Pillow ignores or rejects."""

from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from image_osal.high_depth import convert_to_8_bit, normalize_alpha
from pc_osal.errors import InputError

_MAX_BANDS = 6
_MAX_INSPECTED_PAGES = 64
_GDAL_NODATA = 42113
_COLOR_BAND_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


def decode_tiff(
    file: BinaryIO, require_size: Callable[[int, int], None]
) -> tuple[Image.Image, bool]:
    """Return the first full-resolution page with at most 8 bits, and whether others follow.

    The image has the page's EXIF orientation and ICC profile, and neither is applied.

    Args:
        require_size: Validates a width and a height before their pixels are decoded.
    """
    with TiffFile(file) as tiff:
        pages = [page.aspage() for page in tiff.pages[:_MAX_INSPECTED_PAGES]]
        if not pages:
            raise InputError("is truncated, damaged or not TIFF (no image directory)")
        page, *others = [p for p in pages if not (p.is_reduced or p.is_mask)] or pages[:1]
        require_size(page.imagewidth, page.imagelength * page.imagedepth)
        require_size(page.tilewidth, page.tilelength * page.tiledepth)
        color_count, alpha_index = _get_bands(page)
        image: Image.Image
        if _requires_pillow(page):
            file.seek(0)
            image = Image.open(file, formats=["TIFF"])
            image.seek(pages.index(page))
            image.load()
        else:
            image = _decode_page(page, color_count, alpha_index)
            image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
            image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
        # GDAL marks the missing pixels of lossily compressed images in a page of their own.
        for mask in pages:
            if mask.is_mask and mask.shape == image.size[::-1]:
                image.paste(0, mask=Image.fromarray(mask.asarray() == 0))
        return image, bool(others) or page.imagedepth > 1


def _get_bands(page: TiffPage) -> tuple[int, int | None]:
    """Return the number of leading color bands, and the index of the alpha band, if any."""
    if page.photometric not in _COLOR_BAND_COUNTS:
        name = getattr(page.photometric, "name", page.photometric)
        raise InputError(
            f"has the photometric interpretation {name}, which is not supported; convert it to RGB"
        )
    if page.dtype is None or page.dtype.kind == "c":
        raise InputError("has complex or mixed pixel types; expected integers or real numbers")
    color_count, band_count = _COLOR_BAND_COUNTS[page.photometric], page.samplesperpixel
    extra_kinds = enumerate(page.extrasamples, band_count - len(page.extrasamples))
    alpha_index = next((i for i, kind in extra_kinds if kind != EXTRASAMPLE.UNSPECIFIED), None)
    if (color_count, band_count) == (3, 4) and not page.extrasamples:
        alpha_index = 3
    if page.photometric == PHOTOMETRIC.MINISBLACK:
        # GDAL declares three bands of more than 8 bits as gray with two extra bands.
        color_count = band_count if alpha_index is None else alpha_index
    if not color_count <= band_count <= _MAX_BANDS or (
        page.photometric == PHOTOMETRIC.MINISBLACK and color_count not in (1, 3)
    ):
        raise InputError(
            f"has {band_count} bands; expected 1 (gray) or 3 (RGB), with optional alpha. Save the "
            "bands to use as an RGB image, for example with gdal_translate -b 3 -b 2 -b 1"
        )
    return color_count, alpha_index


def _requires_pillow(page: TiffPage) -> bool:
    """Return whether `page` is a fax, or in a color space that tifffile does not convert."""
    return (
        (page.bitspersample == 1 and page.photometric != PHOTOMETRIC.PALETTE)
        or page.compression == COMPRESSION.OJPEG
        or page.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB)
    )


def _decode_page(page: TiffPage, color_count: int, alpha_index: int | None) -> Image.Image:
    # The axes are [separate bands, depth, height, width, interleaved bands].
    bands = np.moveaxis(page.asarray(squeeze=False, maxworkers=1)[:, 0], 0, -1)
    bands = bands.reshape(page.imagelength, page.imagewidth, -1)
    values, no_data, white_level = bands[..., :color_count], _get_no_data(page), None
    if page.photometric == PHOTOMETRIC.PALETTE:
        palette = np.array(page.colormap).T
        # Some programs write 8-bit colors into the 16-bit color map.
        palette = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        palette[np.arange(len(palette)) == no_data] = 0
        values, no_data, white_level = palette.take(values[..., 0], axis=0), None, 255
    elif values.dtype.kind == "u":
        white_level = _get_white_level(page, values)
    alpha = None
    if alpha_index is not None:
        alpha = normalize_alpha(bands[..., alpha_index])
        if EXTRASAMPLE.ASSOCALPHA in page.extrasamples:
            values = values / np.where(alpha > 0, alpha, 1)[..., None]
    is_inverted = (
        page.photometric == PHOTOMETRIC.MINISWHITE and "PhotometricInterpretation" in page.tags
    )
    return convert_to_8_bit(values, alpha, no_data, white_level, is_inverted)


def _get_no_data(page: TiffPage) -> float | None:
    # `page.nodata` is 0 both without the tag and for the extremes of float32.
    with suppress(KeyError, TypeError, ValueError):
        return float(str(page.tags[_GDAL_NODATA].value).replace(",", "."))
    return None


def _get_white_level(page: TiffPage, values: np.ndarray) -> int | None:
    """Return the white of unsigned `values` if the tags declare a bit depth that they may fill."""
    if page.bitspersample not in (16, 32, 64):
        return 2 ** int(np.max(page.bitspersample)) - 1
    # Cameras declare their bit depth here. Other programs store the maximum, or the type's limit.
    limit = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return limit if limit in (1023, 4095, 16383) and values.max() <= limit else None
