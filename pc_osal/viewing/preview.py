"""Still images of shapes for previews, sheets and thumbnails. Requires no display."""

from dataclasses import replace

import numpy as np
from PIL import Image

from pc_osal.data import QueriedBatch
from pc_osal.rendering.geometry import Color, Geometry
from pc_osal.rendering.renderer import START_VIEW, render_spheres, render_view

PREVIEW_VIEWS = (START_VIEW, (155.0, 25.0), (90.0, 0.0), (0.0, 90.0))
"""(azimuth, elevation) in degrees of two three-quarter views, a side view and a top view."""
PREVIEW_SIZE = 256

SURFACE_COLOR: Color = (178, 204, 240)
POINT_COLOR: Color = (52, 140, 216)
HIGHLIGHT_COLOR: Color = (250, 120, 16)

_BLACK_LEVEL = 76
"""The gray in which a black surface is drawn at full brightness."""


def get_base_color(geometry: Geometry) -> Color:
    """Return the color of `geometry` if it has none of its own."""
    return POINT_COLOR if geometry.is_sparse_cloud else SURFACE_COLOR


def load_display_geometry(batch: QueriedBatch, index: int) -> Geometry:
    """Return the geometry at `index`, with its darkest colors lightened so that shading shows."""
    geometry = batch.get_geometry(index)
    if geometry.colors is not None:
        return replace(geometry, colors=_lighten_dark_colors(geometry.colors))
    if geometry.face_colors is not None:
        return replace(geometry, face_colors=_lighten_dark_colors(geometry.face_colors))
    return geometry


def _lighten_dark_colors(colors: np.ndarray) -> np.ndarray:
    lumas = colors @ np.float32([0.299, 0.587, 0.114])
    increments = _BLACK_LEVEL * np.maximum(1 - lumas / (1.5 * _BLACK_LEVEL), 0)
    return np.minimum(colors + increments[:, None], 255).astype(np.uint8)


def create_point_geometry(cloud: np.ndarray, highlights: np.ndarray | None = None) -> Geometry:
    """Return the model's input `cloud` [N, 3], with the points in bool `highlights` [N] orange."""
    points = np.asarray(cloud, np.float32)
    if highlights is None:
        return Geometry(points)
    palette = np.array([POINT_COLOR, HIGHLIGHT_COLOR], np.uint8)
    return Geometry(points, colors=palette[np.asarray(highlights, bool).astype(np.intp)])


def render_image(
    geometry: Geometry, size: int, view: tuple[float, float] = START_VIEW
) -> Image.Image:
    """Render one square `view`, given as (azimuth, elevation) in degrees."""
    render = render_spheres if geometry.is_sparse_cloud else render_view
    return Image.fromarray(render(geometry, *view, size, get_base_color(geometry)))


def render_preview(geometry: Geometry) -> Image.Image:
    """Render the `PREVIEW_VIEWS` of `geometry` side by side in one image."""
    preview = Image.new("RGB", (len(PREVIEW_VIEWS) * PREVIEW_SIZE, PREVIEW_SIZE))
    for column, view in enumerate(PREVIEW_VIEWS):
        preview.paste(render_image(geometry, PREVIEW_SIZE, view), (column * PREVIEW_SIZE, 0))
    return preview
