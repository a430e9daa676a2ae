"""Image previews, rendered from the original files instead of the downscaled model inputs."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from image_osal.decoding import SUFFIXES, decode_image, suppress_pillow_warnings
from image_osal.reading import OVERSAMPLING
from pc_osal.data import QueriedBatch, require_nonempty_batch
from pc_osal.errors import InputError
from pc_osal.modality.base import COMMANDS
from pc_osal.modality.medium import Medium, Rendition
from pc_osal.viewing.contact_sheet import save_contact_sheet

MIN_PREVIEW_SIDE = 384
MAX_PREVIEW_SIDE = 1536
"""Bounds on the longer side of a preview, in pixels."""

_TILE_SIZE = (200, 200)
_TOLERANCE = 0.5
"""Maximum mean absolute difference between two decodings of a file; Pillow builds differ."""

_log = logging.getLogger(__name__)


def save_sheet(batch: QueriedBatch, path: str | Path, progress: bool = False) -> None:
    """Write a contact sheet of `batch` to `path`, with each id, prediction, score and label."""
    _validate_batch(batch)

    def render_tile(index: int, size: tuple[int, int]) -> Image.Image:
        return PICTURES.render_thumbnail(batch, index, min(size))

    save_contact_sheet(batch, Path(path), "image", _TILE_SIZE, render_tile, progress)


def load_preview(source: str, sample: np.ndarray, min_side: int, max_side: int) -> Image.Image:
    """Return a metadata-free preview of the file `source`, or of `sample` if they no longer match.

    The aspect ratio is preserved, and the longer side is between `min_side` and `max_side`.
    """
    path = Path(source)
    if _is_image_file(source):
        with suppress(InputError), suppress_pillow_warnings():
            # As `read_image`, up to rounding, but without importing torch.
            square = decode_image(path, OVERSAMPLING * len(sample)).resize_to_srgb(
                (len(sample), len(sample)), Image.Resampling.BICUBIC
            )
            reloaded = np.array(square, np.int16)
            if reloaded.shape == sample.shape and np.abs(reloaded - sample).mean() <= _TOLERANCE:
                # For the common 4:3 ratio, this is the smallest sufficient decoding size.
                decoded = decode_image(path, max_side * 3 // 4)
                size = _fit_size(decoded.image.size, min_side, max_side)
                return decoded.resize_to_srgb(size, Image.Resampling.LANCZOS)
        _log.warning("%s has changed since it was read, so the stored copy is shown.", source)
    image = Image.fromarray(sample[..., 0] if sample.shape[2:] == (1,) else sample).convert("RGB")
    return image.resize(_fit_size(image.size, min_side, max_side), Image.Resampling.LANCZOS)


def _is_image_file(source: str) -> bool:
    return Path(source).suffix.lower() in SUFFIXES and os.path.isfile(source)  # noqa: PTH113


def _fit_size(size: tuple[int, int], min_side: int, max_side: int) -> tuple[int, int]:
    scale = min(max(*size, min_side), max_side) / max(size)
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _validate_batch(batch: QueriedBatch) -> None:
    require_nonempty_batch(batch)
    shape, dtype = batch.samples.shape, batch.samples.dtype
    if dtype != np.uint8 or len(shape) < 3 or shape[3:] not in ((), (1,), (3,)):
        raise InputError(
            f"batch.samples must be uint8 with shape [n, height, width, 3 or 1]; got {dtype} "
            f"{list(shape)}."
        )
    # A source may be a data set's sample name instead of a path.
    paths = [Path(item.source) for item in batch.items]
    files = [path for path in paths if path.suffix.lower() in SUFFIXES and len(path.parts) > 1]
    if missing := [file for file in files if not _is_image_file(str(file))]:
        _log.warning(
            "Cannot find the files of %d of these images, such as %s, so their stored copies of"
            " %d x %d pixels are shown. If a project's pool has moved, `add` it again.",
            len(missing),
            missing[0],
            shape[2],
            shape[1],
        )


def _load_item(
    batch: QueriedBatch,
    index: int,
    min_side: int = MIN_PREVIEW_SIDE,
    max_side: int = MAX_PREVIEW_SIDE,
) -> Image.Image:
    return load_preview(batch.items[index].source, batch.samples[index], min_side, max_side)


PICTURES = Medium(
    noun="image",
    load_input=lambda batch, index: np.asarray(_load_item(batch, index)),
    render=lambda pixels: Rendition(Image.fromarray(pixels)),
    check=_validate_batch,
    preview_suffix=".jpg",
    command=COMMANDS["images"],
    thumbnail_renderer=lambda batch, index, size: _load_item(batch, index, size, size),
)
