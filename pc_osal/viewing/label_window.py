"""Keyboard labeling in an Open3D window."""

import math
from collections.abc import Callable

from PIL import Image, ImageDraw

from pc_osal.data import UNKNOWN, QueriedBatch
from pc_osal.errors import InputError
from pc_osal.viewing.key_bindings import assign_class_keys
from pc_osal.viewing.preview import (
    PREVIEW_VIEWS,
    create_point_geometry,
    load_display_geometry,
    render_image,
)
from pc_osal.viewing.tessellation import PositionedShape
from pc_osal.viewing.text import ACCENT_COLOR, BORDER_COLOR, MUTED_COLOR, TEXT_COLOR, draw_text
from pc_osal.viewing.validation import require_clouds
from pc_osal.viewing.window import REDRAW, open_window

MAX_CLASSES = 120
"""The maximum number of classes that fit in the legend."""

_COMMANDS = {
    "U": "unknown: none of these",
    "S": "skip: cannot tell",
    "Backspace": "undo",
    "Drag, arrows": "turn",
    "M": "model's points or shape",
    "Esc": "close",
}


def label_in_window(
    batch: QueriedBatch,
    record: Callable[[str, str | None], None],
    skip: Callable[[str], None],
) -> None:
    """Prompt for the label of each shape in `batch`, until the window is closed.

    Predictions are hidden, because they would bias the annotator.

    Args:
        batch: The classes, the items and their z-up clouds [n, N, 3]. Its `geometries`, if any,
            are drawn, and the key M switches between them and the clouds.
        record: Called immediately as `record(sample_id, label)` for each label. `record(sample_id,
            None)` undoes a label or a skip.
        skip: Called immediately as `skip(sample_id)` for each skipped shape.
    """
    require_clouds(batch)
    if len(batch.classes) > MAX_CLASSES:
        raise InputError(
            f"The labeling window supports at most {MAX_CLASSES} classes; got {len(batch.classes)} "
            "in batch.classes. Use `pc-osal export`, whose page can search classes by name."
        )
    session = LabelSession(batch, record, skip)
    with open_window("pc-osal label") as window:
        for event in window.iterate_events():
            if event == REDRAW or session.handle_key(event):
                window.show_page(*render_screen(session, window.size, window.text_scale))


class LabelSession:
    """The labeling state and its key handling, independent of any window."""

    def __init__(
        self,
        batch: QueriedBatch,
        record: Callable[[str, str | None], None],
        skip: Callable[[str], None],
    ) -> None:
        self.batch = batch
        self.keys = assign_class_keys(batch.classes)
        self.index = 0
        self.typed_digits = ""
        self.is_showing_points = False
        self.message = "Each answer is saved at once."
        self._record = record
        self._skip = skip

    @property
    def is_finished(self) -> bool:
        return self.index == len(self.batch.items)

    def handle_key(self, key: str) -> bool:
        """Handle `key`; return False if it was ignored."""
        if key == "backspace":
            self._undo_input()
        elif self.is_finished:
            return False
        elif key.isdigit():
            self._append_digit(key)
        elif key == "m":
            self.is_showing_points = not self.is_showing_points
        elif key == "u":
            self._submit_label(UNKNOWN)
        elif key == "s":
            self._submit_label(None)
        else:
            return False
        return True

    def _append_digit(self, digit: str) -> None:
        self.typed_digits += digit
        if self.typed_digits in self.keys:
            self._submit_label(self.keys[self.typed_digits])
        elif len(self.typed_digits) < max(map(len, self.keys), default=1):
            self.message = f"Typed {self.typed_digits}_"
        else:
            self.message, self.typed_digits = f"No class has the key {self.typed_digits}.", ""

    def _submit_label(self, label: str | None) -> None:
        sample_id = self.batch.items[self.index].sample_id
        if label is None:
            self._skip(sample_id)
            self.message = f"Skipped {sample_id}"
        else:
            self._record(sample_id, label)
            self.message = f"Saved {sample_id}: {label}"
        self.index += 1
        self.typed_digits = ""

    def _undo_input(self) -> None:
        if self.typed_digits:
            self.message, self.typed_digits = "", ""
        elif self.index == 0:
            self.message = "Nothing to undo."
        else:
            sample_id = self.batch.items[self.index - 1].sample_id
            self._record(sample_id, None)
            self.index -= 1
            self.message = f"Took back the answer for {sample_id}"


def render_screen(
    session: LabelSession, size: tuple[int, int], text_scale: float
) -> tuple[Image.Image, list[PositionedShape]]:
    background = Image.new("RGB", size, "white")
    canvas = ImageDraw.Draw(background)
    margin, bar_height = 18 * text_scale, 48 * text_scale
    width, height = _draw_legend(canvas, session, size, text_scale), size[1]
    available_width, count = width - 2 * margin, len(session.batch.items)
    canvas.rectangle((0, 0, width * session.index / count, 4 * text_scale), ACCENT_COLOR)
    draw_text(
        canvas,
        (margin, height - bar_height / 2),
        session.message,
        17 * text_scale,
        ACCENT_COLOR,
        width=available_width,
        anchor="lm",
    )
    if session.is_finished:
        message = "That was the last shape. Esc closes the window."
        draw_text(
            canvas,
            (width / 2, height / 2),
            message,
            20 * text_scale,
            width=available_width,
            anchor="mm",
        )
        return background, []

    sample_id = session.batch.items[session.index].sample_id
    heading = f"{session.index + 1:,} of {count:,}     {sample_id}"
    draw_text(
        canvas,
        (margin, 0.6 * bar_height),
        heading,
        18 * text_scale,
        width=available_width,
        anchor="lm",
    )
    if session.is_showing_points:
        geometry = create_point_geometry(session.batch.samples[session.index])
    else:
        geometry = load_display_geometry(session.batch, session.index)
    other_views = PREVIEW_VIEWS[1:]
    thumbnail_size = max(int(min(height / 4.5, available_width / len(other_views))), 8)
    top = height - bar_height - thumbnail_size
    for column, view in enumerate(other_views):
        left = width / 2 + (column - len(other_views) / 2) * thumbnail_size
        background.paste(render_image(geometry, thumbnail_size, view), (round(left), round(top)))
    radius = max(min(available_width, top - bar_height) / 2, 1)
    return background, [PositionedShape(geometry, (width / 2, (bar_height + top) / 2), radius)]


def _draw_legend(
    canvas: ImageDraw.ImageDraw, session: LabelSession, size: tuple[int, int], text_scale: float
) -> float:
    """Draw the key legend on the right of the window; return the x coordinate of its left edge."""
    width, height = size
    column_count = 1 + sum(len(session.keys) > limit for limit in (20, 50, 84))
    left = width * (0.72, 0.62, 0.5, 0.42)[column_count - 1]
    canvas.rectangle((left, 0, width, height), (244, 246, 249))
    margin, command_height = 18 * text_scale, 24 * text_scale
    commands_top = height - margin - len(_COMMANDS) * command_height

    row_count = max(math.ceil(len(session.keys) / column_count), 1)
    row_height = max(min((commands_top - 3 * margin) / row_count, 34 * text_scale), 1)
    font_size = min(0.7 * row_height, (19, 16, 15, 13)[column_count - 1] * text_scale)
    column_width = (width - left - margin) / column_count
    for index, (key, name) in enumerate(session.keys.items()):
        x, y = (
            left + margin + index // row_count * column_width,
            margin + index % row_count * row_height,
        )
        matches_prefix = key.startswith(session.typed_digits)
        indent = (0.65 * len(key) + 0.7) * font_size
        draw_text(
            canvas,
            (x, y),
            key,
            font_size,
            ACCENT_COLOR if matches_prefix else BORDER_COLOR,
            width=indent,
        )
        available_width = column_width - indent - font_size / 2
        draw_text(
            canvas,
            (x + indent, y),
            name,
            font_size,
            TEXT_COLOR if matches_prefix else BORDER_COLOR,
            width=available_width,
        )

    canvas.line((left, commands_top - margin, width, commands_top - margin), BORDER_COLOR)
    font_size, indent = 15 * text_scale, 115 * text_scale
    for row, (key, description) in enumerate(_COMMANDS.items()):
        x, y = left + margin, commands_top + row * command_height
        draw_text(canvas, (x, y), key, font_size, ACCENT_COLOR, width=indent)
        draw_text(
            canvas, (x + indent, y), description, font_size, MUTED_COLOR, width=width - x - indent
        )
    return left
