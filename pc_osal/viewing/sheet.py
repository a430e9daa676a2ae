"""Contact sheets of shapes. Requires neither a display nor Open3D."""

from pathlib import Path

import numpy as np
from PIL import Image

from pc_osal.data import QueriedBatch
from pc_osal.viewing.contact_sheet import save_contact_sheet
from pc_osal.viewing.preview import (
    PREVIEW_VIEWS,
    create_point_geometry,
    load_display_geometry,
    render_image,
)
from pc_osal.viewing.validation import require_clouds

_LARGE_TILE_SIZE = (280, 210)


def save_sheet(
    batch: QueriedBatch,
    path: str | Path,
    highlights: np.ndarray | None = None,
    progress: bool = False,
) -> None:
    """Save an image of every shape in `batch`, with its ID, prediction, score and label.

    Args:
        batch: The items and their z-up clouds [n, N, 3]. Its `geometries`, if any, are drawn.
        path: The output file, with the suffix .png, .jpg, .jpeg or .pdf.
        highlights: bool [n, N]. If given, the clouds are drawn, with these points in orange.
        progress: Whether to show a progress bar.
    """
    require_clouds(batch, highlights)

    def render_tile(index: int, size: tuple[int, int]) -> Image.Image:
        if highlights is None:
            geometry = load_display_geometry(batch, index)
        else:
            geometry = create_point_geometry(batch.samples[index], highlights[index])
        width, height = size
        tile, small_size = Image.new("RGB", size, "white"), width - height
        tile.paste(render_image(geometry, height))
        for row, view in enumerate(PREVIEW_VIEWS[1:] if small_size else ()):
            tile.paste(render_image(geometry, small_size, view), (height, row * small_size))
        return tile

    save_contact_sheet(batch, Path(path), "shape", _LARGE_TILE_SIZE, render_tile, progress)
