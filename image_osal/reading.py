"""Discovery of image files, and reading them into fixed-size arrays."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from image_osal.decoding import (
    REDUCING_GAP,
    SUFFIXES,
    UNSUPPORTED_SUFFIXES,
    DecodedImage,
    decode_image,
    suppress_pillow_warnings,
)
from image_osal.presets import MAX_SIZE
from pc_osal.datasets.discovery import FileFormats, discover_files
from pc_osal.datasets.ingestion import (
    Ingested,
    ingest_files,
    prefix_errors_with_path,
    translate_read_errors,
)
from pc_osal.datasets.sample_cache import FileRecord, FileSamples
from pc_osal.errors import InputError
from pc_osal.storage.files import compute_file_digest, get_file_signature

_CONVERSION_REMEDY = "convert images to JPEG, PNG or TIFF"
IMAGE_FORMATS = FileFormats(
    suffixes={*SUFFIXES, *UNSUPPORTED_SUFFIXES},
    default_remedy=_CONVERSION_REMEDY,
    remedies={
        **dict.fromkeys(UNSUPPORTED_SUFFIXES, _CONVERSION_REMEDY),
        **dict.fromkeys((".avi", ".mkv", ".mov", ".mp4", ".webm"), "extract frames as JPEG or PNG"),
        **dict.fromkeys((".glb", ".obj", ".off", ".ply", ".stl"), "shapes are read by pc-osal"),
    },
    side_suffixes={
        *(".aae", ".dop", ".pp3", ".thm", ".xmp"),  # Photo editors' sidecars.
        *(".aux", ".jgw", ".msk", ".ovr", ".pgw", ".prj", ".tfw", ".wld"),  # Georeferencing.
    },
)

_MAX_THREADS = 8
_MAX_PENDING_FILES = 1024
OVERSAMPLING = 2
"""A JPEG decoded at the target size is visibly coarser than one decoded larger and resized."""


def find_image_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths` and the image files under its directories, sorted and unique."""
    return discover_files(paths, IMAGE_FORMATS).files


def read_image(path: str | Path, size: int = 224) -> np.ndarray:
    """Read the image file `path` as uint8 RGB [size, size, 3], resized without cropping.

    The EXIF orientation is applied and transparency is composited onto a background. An animation
    yields its first frame. Raises `InputError` if the file cannot be decoded completely.
    """
    require_size(size)
    with prefix_errors_with_path(Path(path)), suppress_pillow_warnings():
        return _resize_decoded(decode_image(Path(path), OVERSAMPLING * size), size)


def read_images(
    files: Iterable[Path], size: int = 224, progress: bool = False, cache: bool = True
) -> Ingested:
    """Read `files` in order, as `read_image` does; unreadable files are listed instead of raising.

    In the result, `samples` is uint8 [n, size, size, 3] and `dropped` lists the multi-frame files.
    """
    require_size(size)
    # Pillow releases the GIL while it decodes and resizes.
    executor = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))

    def read_files(paths: list[str]) -> Iterator[FileSamples]:
        for start in range(0, len(paths), _MAX_PENDING_FILES):
            chunk = paths[start : start + _MAX_PENDING_FILES]
            yield from executor.map(partial(_read_file, size=size), chunk)

    try:
        with suppress_pillow_warnings():
            cache_name = f"pixels{size}" if cache else None
            return ingest_files(files, read_files, _make_empty_batch(size), cache_name, progress)
    finally:
        executor.shutdown(cancel_futures=True)


def resize_to_square(pixels: np.ndarray, size: int) -> np.ndarray:
    """Resize uint8 RGB `pixels` [H, W, 3] to [size, size, 3] as `read_image` does."""
    return _resize_decoded(DecodedImage(Image.fromarray(pixels), None, False), size)


def require_size(size: int) -> None:
    if not 1 <= size <= MAX_SIZE:
        raise InputError(f"size must be between 1 and {MAX_SIZE:,} pixels; got {size}.")


def _read_file(name: str, size: int) -> FileSamples:
    path = Path(name)
    signature = get_file_signature(path)
    try:
        with translate_read_errors(path):
            decoded = decode_image(path, OVERSAMPLING * size)
            pixels, digest = _resize_decoded(decoded, size), compute_file_digest(path)
    except InputError as error:
        return FileRecord(signature, [], [], [], [str(error)]), _make_empty_batch(size)
    return FileRecord(signature, [None], [digest], [int(decoded.has_more_frames)], []), pixels[None]


def _resize_decoded(decoded: DecodedImage, size: int) -> np.ndarray:
    image = decoded.image
    # Pillow first reduces a much larger image with a box filter, and is then fast enough.
    if image.size != (size, size) and max(image.size) < 2 * REDUCING_GAP * size:
        pixels = _resize_with_simd(image, size)
        if image.mode == "RGB" and not decoded.profile:
            return pixels
        decoded = decoded._replace(
            image=Image.frombytes(image.mode, (size, size), pixels.tobytes())
        )
    return np.array(decoded.resize_to_srgb((size, size), Image.Resampling.BICUBIC))


def _resize_with_simd(image: Image.Image, size: int) -> np.ndarray:
    """Apply Pillow's bicubic filter in torch, which vectorizes it; they differ by rounding."""
    import torch

    planes = torch.from_numpy(np.atleast_3d(np.array(image))[None].transpose(0, 3, 1, 2))
    resized = torch.nn.functional.interpolate(planes, (size, size), mode="bicubic", antialias=True)
    return np.ascontiguousarray(resized.numpy()[0].transpose(1, 2, 0))


def _make_empty_batch(size: int) -> np.ndarray:
    return np.empty((0, size, size, 3), np.uint8)
