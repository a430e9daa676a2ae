"""A paginated grid of shapes in an Open3D window."""

import math

import numpy as np
from PIL import Image, ImageDraw

from pc_osal.data import QueriedBatch
from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.simplification import simplify_for_batch
from pc_osal.viewing.captions import compute_caption_height, draw_caption, format_title
from pc_osal.viewing.preview import create_point_geometry, load_display_geometry
from pc_osal.viewing.tessellation import PositionedShape
from pc_osal.viewing.text import BORDER_COLOR, MUTED_COLOR, draw_text
from pc_osal.viewing.validation import require_clouds
from pc_osal.viewing.window import REDRAW, WINDOW_BUDGET, open_window

PAGE_SIZES = (1, 2, 8, 18, 32)
_INITIAL_PAGE_SIZE = 18


def show_grid(batch: QueriedBatch, highlights: np.ndarray | None = None) -> None:
    """Show each shape with its ID, prediction, score and label, until the window is closed.

    Args:
        batch: The items and their z-up clouds [n, N, 3]. Its `geometries`, if any, are drawn, and
            the key M switches between them and the clouds.
        highlights: bool [n, N], the points to draw in orange, such as PointNet's critical points.
            If it is given, the clouds are shown first.
    """
    require_clouds(batch, highlights)
    grid = Grid(batch, highlights)
    with open_window("pc-osal view") as window:
        for event in window.iterate_events():
            if event == REDRAW or grid.handle_key(event):
                window.show_page(*grid.render_page(window.size, window.text_scale))


class Grid:
    def __init__(self, batch: QueriedBatch, highlights: np.ndarray | None = None) -> None:
        self._batch = batch
        self._highlights = highlights
        self._is_highlighting = highlights is not None
        self._page_size_index = PAGE_SIZES.index(_INITIAL_PAGE_SIZE)
        self._first_index = 0
        self._is_showing_points = highlights is not None

    @property
    def visible_indices(self) -> range:
        stop = min(self._first_index + PAGE_SIZES[self._page_size_index], len(self._batch.items))
        return range(self._first_index, stop)

    def handle_key(self, key: str) -> bool:
        """Handle `key`; return whether the page changed."""
        previous_state = (self.visible_indices, self._page_size_index)
        if key == "page down" and self.visible_indices.stop < len(self._batch.items):
            self._first_index = self.visible_indices.stop
        elif key == "page up":
            self._first_index = max(self._first_index - PAGE_SIZES[self._page_size_index], 0)
        elif key == "=":
            self._page_size_index = max(self._page_size_index - 1, 0)
        elif key == "-":
            self._page_size_index = min(self._page_size_index + 1, len(PAGE_SIZES) - 1)
        elif key == "c" and self._highlights is not None:
            self._is_highlighting = not (self._is_highlighting and self._is_showing_points)
            self._is_showing_points = True
            return True
        elif key == "m" and self._batch.geometries is not None:
            self._is_showing_points = not self._is_showing_points
            return True
        return previous_state != (self.visible_indices, self._page_size_index)

    def render_page(
        self, size: tuple[int, int], text_scale: float
    ) -> tuple[Image.Image, list[PositionedShape]]:
        background = Image.new("RGB", size, "white")
        canvas = ImageDraw.Draw(background)
        bar_height, font_size = 40 * text_scale, 14 * text_scale
        self._draw_title_bar(canvas, size[0], bar_height, font_size)

        caption_height = compute_caption_height(self._batch, font_size)
        cell_count = min(PAGE_SIZES[self._page_size_index], len(self._batch.items))

        def compute_cell_size(column_count: int) -> tuple[float, float]:
            """Return the (width, height) available to one shape, excluding its caption."""
            return size[0] / column_count, (size[1] - bar_height) / math.ceil(
                cell_count / column_count
            ) - caption_height

        column_count = max(
            range(1, cell_count + 1), key=lambda columns: min(compute_cell_size(columns))
        )
        width, height = compute_cell_size(column_count)
        radius = max(0.48 * min(width, height), 1)
        shapes = []
        for cell_index, index in enumerate(self.visible_indices):
            x = (cell_index % column_count + 0.5) * width
            y = bar_height + cell_index // column_count * (height + caption_height) + height / 2
            shapes.append(PositionedShape(self._load_geometry(index), (x, y), radius))
            draw_caption(canvas, self._batch.items[index], (x, y + radius), width - 8, font_size)
        return background, shapes

    def _load_geometry(self, index: int) -> Geometry:
        if self._is_showing_points:
            highlights = self._highlights if self._is_highlighting else None
            geometry = create_point_geometry(
                self._batch.samples[index], None if highlights is None else highlights[index]
            )
        else:
            geometry = load_display_geometry(self._batch, index)
        return simplify_for_batch(geometry, WINDOW_BUDGET, len(self.visible_indices))

    def _draw_title_bar(
        self, canvas: ImageDraw.ImageDraw, width: int, height: float, font_size: float
    ) -> None:
        heading, hints = format_title(self._batch), ["Drag: turn", "+/-: size", "Esc: close"]
        if len(self.visible_indices) < len(self._batch.items):
            heading += (
                f", showing {self.visible_indices.start + 1:,} to {self.visible_indices.stop:,}"
            )
            hints.insert(1, "Scroll: page")
        if self._batch.geometries is not None:
            hints.insert(-1, "M: shapes" if self._is_showing_points else "M: model's points")
        if self._highlights is not None:
            hints.insert(-1, "C: critical points (orange)")
        available_width = width - 2 * font_size
        heading_width = draw_text(
            canvas,
            (font_size, height / 2),
            heading,
            1.2 * font_size,
            width=available_width,
            anchor="lm",
        )
        right = (width - font_size, height / 2)
        draw_text(
            canvas,
            right,
            "     ".join(hints),
            font_size,
            MUTED_COLOR,
            width=available_width - heading_width - font_size,
            anchor="rm",
        )
        canvas.line((0, height, width, height), BORDER_COLOR)
