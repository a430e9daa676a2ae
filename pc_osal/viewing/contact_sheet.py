"""Rendering of a batch of any modality as one image. Requires no display."""

import math
from collections.abc import Callable
from pathlib import Path

from PIL import Image, ImageDraw

from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.files import write_atomically
from pc_osal.viewing.captions import compute_caption_height, draw_caption, format_title
from pc_osal.viewing.text import BORDER_COLOR, draw_text

MAX_SAMPLES = 3500
"""Keeps a sheet below the 89 megapixels at which Pillow issues `DecompressionBombWarning`."""
MAX_LARGE_TILE_COUNT = 600
SMALL_TILE_SIZE = (120, 120)
"""The tile size of a sheet with more than `MAX_LARGE_TILE_COUNT` samples."""

_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf")
_TITLE_HEIGHT = 44
_MARGIN = 4


def save_contact_sheet(
    batch: QueriedBatch,
    path: Path,
    noun: str,
    large_tile_size: tuple[int, int],
    render_tile: Callable[[int, tuple[int, int]], Image.Image],
    progress: bool,
) -> None:
    """Save an image of every sample in `batch`, with its ID, prediction, score and label.

    `render_tile` renders the sample at an index, within a maximum (width, height).
    """
    if path.suffix.lower() not in _SUFFIXES or path.is_dir():
        raise InputError(
            f"{path}: expected a file path with one of the suffixes {', '.join(_SUFFIXES)}."
        )
    sample_count = len(batch.items)
    if sample_count > MAX_SAMPLES:
        raise InputError(
            f"{path}: a contact sheet supports {MAX_SAMPLES:,} {noun}s at most; got "
            f"{sample_count:,}. Save one round at a time, or export the batch."
        )

    (width, height), font_size = (
        (large_tile_size, 13) if sample_count <= MAX_LARGE_TILE_COUNT else (SMALL_TILE_SIZE, 11)
    )
    cell_width = width + 2 * _MARGIN
    cell_height = height + _MARGIN + compute_caption_height(batch, font_size)
    column_count = min(
        sample_count, math.ceil(math.sqrt(1.5 * sample_count * cell_height / cell_width))
    )
    size = (
        column_count * cell_width,
        _TITLE_HEIGHT + math.ceil(sample_count / column_count) * cell_height,
    )

    with write_atomically(path) as temporary_path:
        sheet = Image.new("RGB", size, "white")
        canvas = ImageDraw.Draw(sheet)
        heading = format_title(batch, noun)
        draw_text(canvas, (12, _TITLE_HEIGHT / 2), heading, 18, width=size[0] - 24, anchor="lm")
        for index, item in enumerate(track_progress(batch.items, "Drawing", progress)):
            left = index % column_count * cell_width
            top = _TITLE_HEIGHT + index // column_count * cell_height
            tile = render_tile(index, (width, height))
            inset = ((cell_width - tile.width) // 2, _MARGIN + (height - tile.height) // 2)
            sheet.paste(tile, (left + inset[0], top + inset[1]))
            caption_top = (left + cell_width / 2, top + _MARGIN + height)
            draw_caption(canvas, item, caption_top, width, font_size)
            canvas.rectangle(
                (left, top, left + cell_width, top + cell_height), outline=BORDER_COLOR
            )
        sheet.save(temporary_path, compress_level=3, quality=90)
