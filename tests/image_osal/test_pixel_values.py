"""Bit depths, and the tags that change what a pixel value means."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from image_osal.decoding import read_longer_side
from image_osal.reading import read_image, read_images
from pc_osal.errors import InputError

GRAY = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOR = np.dstack([GRAY, GRAY.T // 2, 200 - GRAY // 2])
IS_MISSING = np.arange(256).reshape(16, 16) % 7 == 3


@pytest.fixture
def read_tiff(tmp_path):
    def write_and_read(values, **options):
        tifffile.imwrite(tmp_path / "a.tif", values, **options)
        return read_image(tmp_path / "a.tif", 16)

    return write_and_read


def scale_levels(levels, white, dtype=np.uint16):
    return (levels * (white / 255)).round().astype(dtype)


def expand_gray(levels):
    return np.dstack([levels] * 3)


@pytest.mark.parametrize("white", [255, 4095, 65535])
@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_color_in_16_bits_is_scaled_like_gray(suffix, white, tmp_path):
    values, path = scale_levels(COLOR, white), tmp_path / f"a.{suffix}"
    if suffix == "ppm":
        path.write_bytes(b"P6 16 16 65535\n" + values.astype(">u2").tobytes())
    else:
        imagecodecs.imwrite(path, values)
    np.testing.assert_array_equal(read_image(path, 16), COLOR)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        read_image(path, 16)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("levels", [GRAY, COLOR], ids=["gray", "color"])
def test_alpha_does_not_affect_the_scale(levels, opaque, read_tiff, tmp_path):
    values = np.dstack([scale_levels(levels, 4095), np.full_like(GRAY, opaque, np.uint16)])
    values[IS_MISSING] = [65535] * (values.shape[2] - 1) + [0]
    expected = np.where(IS_MISSING[..., None], 255, COLOR if levels is COLOR else expand_gray(GRAY))
    imagecodecs.imwrite(tmp_path / "a.png", values)
    np.testing.assert_array_equal(read_image(tmp_path / "a.png", 16), expected)
    photometric = "rgb" if levels is COLOR else "minisblack"
    pixels = read_tiff(values, photometric=photometric, extrasamples=["unassalpha"])
    np.testing.assert_array_equal(pixels, expected)


def test_premultiplied_alpha_is_composited(read_tiff):
    values = np.full((16, 16, 4), (51, 0, 20, 51), np.uint8)
    assert read_tiff(values, extrasamples=["assocalpha"])[0, 0].tolist() == [255, 204, 224]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (scale_levels(COLOR, 4095), {"compression": "lzw", "predictor": True}),
        (scale_levels(COLOR, 4095), {"byteorder": ">", "bigtiff": True, "tile": (16, 16)}),
        (scale_levels(COLOR, 4095), {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.moveaxis(scale_levels(COLOR, 4095), 2, 0), {"planarconfig": "separate"}),
        (scale_levels(COLOR, 1023), {"bitspersample": 10}),
        (scale_levels(COLOR, 16383), {"extratags": [(281, "H", 3, (16383,) * 3)]}),
        (np.dstack([COLOR, GRAY]), {"extrasamples": ["unspecified"]}),
        (scale_levels(np.dstack([~COLOR, 0 * GRAY]), 65535), {"photometric": "separated"}),
        (np.rot90(scale_levels(COLOR, 4095)), {"extratags": [(274, "H", 1, 6)]}),
        *[((COLOR / 255).astype(dtype), {}) for dtype in ("f2", "f4", "f8")],
        *[
            (
                GRAY,
                {"photometric": "palette", "colormap": scale_levels(COLOR.reshape(-1, 3).T, white)},
            )
            for white in (255, 65535)
        ],
    ],
)
def test_color_tiff_encodings_decode_to_equal_pixels(values, options, read_tiff, tmp_path):
    np.testing.assert_array_equal(read_tiff(values, **{"photometric": "rgb", **options}), COLOR)
    assert read_longer_side(tmp_path / "a.tif") == 16


@pytest.mark.parametrize(
    ("values", "photometric"),
    [
        (~GRAY, "miniswhite"),
        (scale_levels(~GRAY, 65535), "miniswhite"),
        ((~GRAY / 255).astype("f4"), "miniswhite"),
        ((GRAY.astype(int) - 128).astype("i1"), "minisblack"),
        (scale_levels(GRAY, 2**32 - 1, "u4"), "minisblack"),
        (GRAY * 1e-6 + 1e6, "minisblack"),
    ],
)
def test_gray_tiff_encodings_decode_to_equal_pixels(values, photometric, read_tiff):
    np.testing.assert_array_equal(read_tiff(values, photometric=photometric), expand_gray(GRAY))


@pytest.mark.parametrize("levels", [expand_gray(GRAY), COLOR], ids=["gray", "color"])
@pytest.mark.parametrize(
    ("dtype", "text"),
    [
        ("f4", "-9999"),
        ("f4", "-9999.9"),
        ("f4", "nan"),
        ("f4", "-3.40282e+38"),
        ("f8", "-1.7976931348623157e+308"),
        ("i2", "-32768"),
        ("u2", "65535"),
        ("u1", "254"),
    ],
)
def test_no_data_pixels_are_black_and_do_not_affect_the_scale(dtype, text, levels, read_tiff):
    expected = np.where(IS_MISSING[..., None], 0, levels // 2)
    values = np.where(IS_MISSING[..., None], float(text), levels // 2).astype(dtype)
    values, photometric = (values, "rgb") if levels is COLOR else (values[..., 0], "minisblack")
    pixels = read_tiff(values, photometric=photometric, extratags=[(42113, "s", 0, text)])
    np.testing.assert_array_equal(pixels, expected)


def test_no_data_in_one_channel_is_a_valid_level(read_tiff):
    np.testing.assert_array_equal(read_tiff(COLOR, extratags=[(42113, "s", 0, "255")]), COLOR)


def test_thumbnails_are_skipped_and_a_mask_page_is_applied(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(COLOR[::4, ::4], subfiletype=1)
        writer.write(COLOR)
        writer.write(~IS_MISSING, subfiletype=4, photometric="mask")
    result = read_images([path], 16, cache=False)
    np.testing.assert_array_equal(result.samples[0], COLOR * ~IS_MISSING[..., None])
    assert not result.dropped
    tifffile.imwrite(path, COLOR, append=True)
    assert list(read_images([path], 16, cache=False).dropped) == [str(path)]


@pytest.mark.parametrize(
    ("mode", "compression"), [("1", "group4"), ("YCbCr", "jpeg"), ("RGB", "jpeg"), ("LAB", None)]
)
def test_fax_and_other_color_spaces_are_converted(mode, compression, tmp_path):
    image = Image.new("RGB", (16, 16), "white" if mode == "1" else (200, 60, 90))
    image.convert(mode).save(tmp_path / "a.tif", compression=compression)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif", 16), np.array(image), atol=3)


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "message"),
    [
        ((16, 16, 13), "u2", {"planarconfig": "contig"}, "has 13 bands"),
        ((5, 16, 16), "u1", {"planarconfig": "separate"}, "has 5 bands"),
        ((16, 16, 4), "u2", {"planarconfig": "contig"}, "has 4 bands"),
        ((16, 16), "c8", {}, "complex"),
        ((16, 16), "u2", {"photometric": "cfa"}, "interpretation CFA"),
        ((16, 16), "i2", {"extratags": [(42113, "s", 0, "1")]}, "only NaN, infinite or no-data"),
    ],
)
def test_unsupported_tiff_content_is_reported(shape, dtype, options, message, read_tiff):
    with pytest.raises(InputError, match=message):
        read_tiff(np.ones(shape, dtype), **{"photometric": "minisblack", **options})


@pytest.mark.parametrize(("gamma", "expected"), [(100_000, 136), (45_455, 64)])
def test_png_gamma_is_applied(gamma, expected, tmp_path):
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", struct.pack(">I", gamma))
    Image.new("L", (4, 4), 64).save(tmp_path / "a.png", pnginfo=chunks)
    assert read_image(tmp_path / "a.png", 4)[0, 0].tolist() == [expected] * 3


@pytest.mark.parametrize("name", ["rgb_12bit", "tiff_nodata"])
def test_reported_images_match_their_references(name, real_data):
    directory = real_data / "reported/imports" / name
    expected = read_image(directory / "expected.png", 48).astype(int)
    result = read_images(sorted((directory / "pool").iterdir()), 48, cache=False)
    np.testing.assert_allclose(result.samples, [expected] * 3, atol=1)


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("size", [(90, 70), (9, 40), (1, 1)])
def test_resizing_matches_pillow(mode, size, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    (image := Image.fromarray(noise).convert(mode)).save(tmp_path / "a.tif")
    expected = np.array(image.resize((16, 16), Image.Resampling.BICUBIC).convert("RGB"), int)
    np.testing.assert_allclose(read_image(tmp_path / "a.tif", 16), expected, atol=2)
