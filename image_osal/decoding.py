"""Decoding of one image file to opaque 8-bit sRGB, with its EXIF orientation applied."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageFile, ImageOps, UnidentifiedImageError

from image_osal.high_depth import convert_to_8_bit, normalize_alpha
from pc_osal.datasets.ingestion import translate_read_errors, validate_input_file
from pc_osal.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".dcm")
"""Image formats without a decoder. Their files are reported as errors instead of being ignored."""
MAX_MEGAPIXELS = 80
"""Limit on the decoded size. A JPEG can be decoded at as little as 1/8 of its width and height."""
REDUCING_GAP = 3

# Pillow detects the format from the content, and some of its other decoders start a subprocess.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "AVIF", "PPM")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SRGB_GAMMA = 1 / 2.2
_MAX_VISIBLE_ON_WHITE = 230
_DARK_BACKGROUND = (64, 64, 64)


class DecodedImage(NamedTuple):
    image: Image.Image
    profile: bytes | None
    """The ICC profile, which `resize_to_srgb` applies."""
    has_more_frames: bool

    def resize_to_srgb(self, size: tuple[int, int], resample: Image.Resampling) -> Image.Image:
        """Return the image resized to `size` (width, height), in sRGB and without metadata."""
        image = self.image.resize(size, resample, reducing_gap=REDUCING_GAP)
        if self.profile and (to_srgb := _build_srgb_transform(self.profile, image.mode)):
            image = to_srgb.apply(image)
        image = image.convert("RGB")
        image.info = {}
        return image


def decode_image(path: Path, min_side: int) -> DecodedImage:
    """Decode the first frame of `path`, at full size or with both sides at least `min_side`.

    An `InputError` states the cause only; the caller adds the path.
    """
    with _open_image_file(path) as file:
        if file.peek(4)[:4] in _TIFF_SIGNATURES:
            from image_osal.tiff import decode_tiff

            image, has_more_frames = decode_tiff(file, _require_size_within_limit)
        else:
            image, has_more_frames = _decode_with_pillow(file, min_side)
        with suppress(Exception):  # Like image viewers, ignore corrupt EXIF data.
            ImageOps.exif_transpose(image, in_place=True)
        return DecodedImage(_flatten_alpha(image), image.info.get("icc_profile"), has_more_frames)


def read_longer_side(path: Path) -> int:
    """Return max(width, height) from the header of `path`, or 0 if the file is unreadable."""
    with suppress(InputError), _open_image_file(path) as file:
        if file.peek(4)[:4] not in _TIFF_SIGNATURES:
            return max(Image.open(file, formats=_FORMATS).size)
        from tifffile import TiffFile

        with TiffFile(file) as tiff:
            return max(tiff.pages.first.imagewidth, tiff.pages.first.imagelength)
    return 0


@contextmanager
def suppress_pillow_warnings() -> Iterator[None]:
    """Suppress the decoders' warnings, which omit the file name. Enter outside worker threads."""
    logger = logging.getLogger("tifffile")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def _open_image_file(path: Path) -> Iterator[io.BufferedReader]:
    with translate_read_errors(path):
        if path.suffix.lower() in UNSUPPORTED_SUFFIXES:
            format_name = path.suffix[1:].upper()
            raise InputError(f"is {format_name}, which is not supported; convert it to JPEG or PNG")
        validate_input_file(path, SUFFIXES)
        try:
            with path.open("rb") as file:
                yield file
        except UnidentifiedImageError as error:
            raise InputError(
                f"is corrupt, or is not an image in a supported format ({', '.join(_FORMATS)})"
            ) from error
        except Image.DecompressionBombError as error:
            raise InputError(
                f"has far more pixels than the limit of {MAX_MEGAPIXELS} megapixels; downscale it "
                "or split it into tiles"
            ) from error


def _require_size_within_limit(width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 10**6:
        raise InputError(
            f"has {width:,} x {height:,} pixels, more than the limit of {MAX_MEGAPIXELS} "
            "megapixels; downscale it or split it into tiles"
        )


def _decode_with_pillow(file: BinaryIO, min_side: int) -> tuple[Image.Image, bool]:
    """Return the first frame with at most 8 bits, and whether others follow."""
    source = Image.open(file, formats=_FORMATS)
    # The second frame of a phone's JPEG is a depth or gain map.
    has_more_frames = source.format != "MPO" and getattr(source, "is_animated", False)
    source.draft(None, (min_side, min_side))
    _require_size_within_limit(*source.size)
    image = _decode_high_depth(source, file)
    if image is None:
        source.load()
        image = source
    return _apply_gamma(image), has_more_frames


def _decode_high_depth(source: ImageFile.ImageFile, file: BinaryIO) -> Image.Image | None:
    """Decode `source` if it has over 8 bits; Pillow clips gray, and drops the low byte of color."""
    alpha = None
    if source.format == "PNG" and ";16" in str(source.tile[0].args):
        from imagecodecs import png_decode

        source.load()  # Detects truncation, and reads the metadata that follows the pixels.
        file.seek(0)
        values = np.atleast_3d(png_decode(file.read()))
        if values.shape[2] in (2, 4):
            values, alpha = values[..., :-1], normalize_alpha(values[..., -1])
    elif source.format == "PPM" and source.tile[0][::3] == ("ppm", ("RGB", 65535)):
        file.seek(source.tile[0].offset)
        content = file.read(6 * source.width * source.height)
        values = np.frombuffer(content, ">u2").reshape(source.height, source.width, 3)
    elif source.mode.startswith(("I", "F")):
        values = np.atleast_3d(np.asarray(source))
    else:
        return None
    image = convert_to_8_bit(values, alpha)
    image.info = {key: value for key, value in source.info.items() if key != "transparency"}
    return image


def _apply_gamma(image: Image.Image) -> Image.Image:
    """Convert a PNG that declares another gamma than sRGB's, such as linear light, to gamma 2.2."""
    exponent = _SRGB_GAMMA / (image.info.get("gamma") or _SRGB_GAMMA)
    if abs(exponent - 1) < 0.05 or not image.info.keys().isdisjoint(("srgb", "icc_profile")):
        return image
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    levels = [round(255 * (level / 255) ** exponent) for level in range(256)]
    return image.point([*levels * 3, *range(256 * (image.mode == "RGBA"))])


def _flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite `image` onto white, or onto dark gray if the result would be nearly all white."""
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")
    foreground = image.convert("RGBA")
    flattened = Image.new("RGB", foreground.size, "white")
    flattened.paste(foreground, mask=foreground)
    if np.min(flattened.getextrema()) > _MAX_VISIBLE_ON_WHITE:
        flattened.paste(_DARK_BACKGROUND, (0, 0, *flattened.size))
        flattened.paste(foreground, mask=foreground)
    return flattened


@lru_cache(maxsize=16)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform to sRGB, or None if `profile` is corrupt or does not match `mode`.

    Image viewers ignore such profiles too.
    """
    with suppress(ImageCms.PyCMSError):
        srgb = ImageCms.createProfile("sRGB")
        # A transform is thread-safe only with its cache disabled.
        flags = ImageCms.Flags.NOCACHE
        return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=flags)
    return None
