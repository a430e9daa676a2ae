import hashlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from image_osal import reading
from image_osal.decoding import decode_image
from image_osal.reading import find_image_files, read_image, read_images
from pc_osal.errors import InputError

ORIENTATION = 0x0112
RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)
QUADRANTS = np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)


def make_quadrant_image(width=64, height=48):
    return Image.fromarray(QUADRANTS).resize((width, height), Image.Resampling.NEAREST)


def read_corner_pixels(path):
    return read_image(path, 16)[2::11, 2::11].astype(int)


def make_png_with_header_size(width, height):
    def make_chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = make_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + make_chunk(b"IDAT", zlib.compress(bytes(99)))


@pytest.fixture
def save_image(tmp_path):
    def save_to_file(name, image, **options):
        image.save(tmp_path / name, **options)
        return tmp_path / name

    return save_to_file


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *[
            (f"a.{suffix}", "RGB")
            for suffix in ("JPG", "png", "bmp", "Tiff", "webp", "avif", "ppm")
        ],
        *[("a.png", "P"), ("a.png", "RGBA"), ("a.gif", "P"), ("a.jpeg", "CMYK"), ("a.tif", "CMYK")],
    ],
)
def test_formats_and_modes_decode_to_equal_pixels(name, mode, save_image):
    np.testing.assert_allclose(
        read_corner_pixels(save_image(name, make_quadrant_image().convert(mode))), QUADRANTS, atol=8
    )


def test_format_is_detected_from_content(save_image):
    np.testing.assert_array_equal(
        read_corner_pixels(save_image("a.jpg", make_quadrant_image(), format="PNG")), QUADRANTS
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(suffix, orientation, quarter_turns, save_image):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    rotated = Image.fromarray(np.rot90(np.array(make_quadrant_image()), quarter_turns))
    np.testing.assert_allclose(
        read_corner_pixels(save_image(f"a.{suffix}", rotated, exif=exif)), QUADRANTS, atol=8
    )


def test_corrupt_metadata_is_ignored(save_image):
    path = save_image(
        "a.jpg",
        make_quadrant_image(),
        exif=b"Exif\0\0II*\0\xff\xff\xff\x7f",
        icc_profile=b"junk" * 50,
    )
    np.testing.assert_allclose(read_corner_pixels(path), QUADRANTS, atol=8)


def test_icc_profile_is_applied(save_image):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"####").replace(b"bXYZ", b"rXYZ").replace(b"####", b"bXYZ")
    path = save_image("a.png", make_quadrant_image(), icc_profile=swapped)
    np.testing.assert_allclose(read_corner_pixels(path), QUADRANTS[..., ::-1], atol=2)


def test_a_large_jpeg_is_decoded_at_reduced_size(save_image):
    path = save_image("a.jpg", make_quadrant_image(2400, 1600))
    assert decode_image(path, 200).image.size == (300, 200)
    np.testing.assert_allclose(read_corner_pixels(path), QUADRANTS, atol=8)


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 64)])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_alpha_compositing_keeps_foreground_visible(foreground, background, mode, save_image):
    pixels = np.full((16, 16, 4), foreground, np.uint8)
    pixels[..., 3] = [255] * 8 + [0] * 8
    path = save_image("a.png", Image.fromarray(pixels).convert(mode))
    assert read_corner_pixels(path)[0, :, 0].tolist() == [foreground, background]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("plain.png", RAMP),
        ("sixteen.png", RAMP.astype(np.uint16) * 257),
        ("sixteen.pgm", RAMP.astype(np.uint16) * 257),
        ("big-endian.tif", (RAMP.astype(np.uint16) * 257).astype(">u2")),
        ("twelve.tif", (RAMP * (4095 / 255)).round().astype(np.uint16)),
        ("eight.tif", RAMP.astype(np.uint16)),
        ("signed.tif", RAMP.astype(np.int32) * 8 - 1000),
        ("just-over-one.tif", (RAMP / 200).astype(np.float32)),
        ("float.tif", np.where(RAMP, RAMP / 255, np.nan).astype(np.float32)),
    ],
)
def test_high_bit_depth_grayscale_is_rescaled_to_uint8(name, values, save_image):
    pixels = read_image(save_image(name, Image.fromarray(values)), 16)
    np.testing.assert_array_equal(pixels, np.dstack([RAMP] * 3))


def test_an_animation_gives_its_first_frame(save_image):
    path = save_image(
        "a.gif",
        make_quadrant_image(),
        save_all=True,
        append_images=[make_quadrant_image().rotate(180)],
    )
    np.testing.assert_array_equal(read_corner_pixels(path), QUADRANTS)
    assert list(read_images([path, save_image("still.gif", make_quadrant_image())], 8).dropped) == [
        str(path)
    ]


@pytest.mark.filterwarnings("error")
def test_valid_files_are_read_and_invalid_files_are_listed(save_image, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    valid_paths = [
        save_image("a.png", make_quadrant_image()),
        save_image("b.jpg", noise),
        save_image("c.png", noise.resize((1, 1))),
    ]
    invalid_files = {
        "cut.jpg": (valid_paths[1].read_bytes()[:1500], "is truncated"),
        "cut.png": (save_image("cut.png", noise).read_bytes()[:5000], "is truncated"),
        "empty.png": (b"", "is empty"),
        "page.jpg": (b"<html>404</html>", "is not an image"),
        "postscript.png": (
            b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n",
            "is not an image",
        ),
        "phone.HEIC": (b"x", "is HEIC, which is not supported; convert it"),
        "notes.txt": (b"x", "is not of a supported format"),
        "large.png": (
            make_png_with_header_size(10_000, 10_000),
            "10,000 x 10,000 pixels, more than the limit",
        ),
        "bomb.png": (make_png_with_header_size(100_000, 100_000), "limit of 80 megapixels"),
    }
    for name, (content, _) in invalid_files.items():
        (tmp_path / name).write_bytes(content)
    for _ in ("cold", "cached"):
        result = read_images([*(tmp_path / name for name in invalid_files), *valid_paths], 8)
        np.testing.assert_array_equal(result.samples, [read_image(path, 8) for path in valid_paths])
        assert result.digests == [
            hashlib.sha256(path.read_bytes()).hexdigest() for path in valid_paths
        ]
        assert [file.path.name for file in result.bad] == list(invalid_files)
        for file in result.bad:
            assert invalid_files[file.path.name][1] in file.cause
    with pytest.raises(InputError, match=r"cut\.jpg: is truncated"):
        read_image(tmp_path / "cut.jpg")


def test_a_file_is_decoded_once_for_each_size(save_image, monkeypatch):
    path, decoded = save_image("a.png", make_quadrant_image()), []
    monkeypatch.setattr(
        reading, "decode_image", lambda *arguments: decoded.append(1) or decode_image(*arguments)
    )
    assert [read_images([path], size).samples.shape[1] for size in (8, 4, 8)] == [8, 4, 8]
    assert len(decoded) == 2


def test_discovery_is_case_insensitive_and_skips_system_files(tmp_path):
    expected = ["A.JPG", "b.HEIC", "deep/c.png"]
    for name in [*expected, "._A.JPG", "Thumbs.db", "a.xmp", "__MACOSX/a.jpg", "@eaDir/thumb.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_image_files([tmp_path]) == [tmp_path / name for name in expected]
