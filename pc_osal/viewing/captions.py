"""Sample captions and the batch title, used by the grid and the contact sheet."""

from PIL import ImageDraw

from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.runtime.messages import format_count
from pc_osal.viewing.text import LABEL_COLOR, MUTED_COLOR, TEXT_COLOR, draw_text

_LINE_SPACING = 1.3


def format_title(batch: QueriedBatch, noun: str = "shape") -> str:
    rounds = sorted({item.round for item in batch.items})
    round_text = f"Round {rounds[0]}" if len(rounds) == 1 else f"Rounds {rounds[0]} to {rounds[-1]}"
    return f"{batch.selector or round_text}: {format_count(len(batch.items), noun)}"


def format_caption_lines(item: QueriedSample) -> list[tuple[str, tuple[int, int, int]]]:
    lines = [(item.sample_id, TEXT_COLOR)]
    if item.group is not None:
        lines.append((f"group {item.group}", TEXT_COLOR))
    if item.prediction is not None:
        lines.append((f"predicted {item.prediction}", TEXT_COLOR))
    if item.score is not None:
        lines.append((f"score {item.score:.3g}", MUTED_COLOR))
    if item.label is not None:
        lines.append((f"label {item.label}", LABEL_COLOR))
    return lines


def compute_caption_height(batch: QueriedBatch, font_size: float) -> int:
    return round(
        (max(len(format_caption_lines(item)) for item in batch.items) + 0.5)
        * _LINE_SPACING
        * font_size
    )


def draw_caption(
    canvas: ImageDraw.ImageDraw,
    item: QueriedSample,
    top_center: tuple[float, float],
    width: float,
    font_size: float,
) -> None:
    center_x, top = top_center
    for row, (text, color) in enumerate(format_caption_lines(item)):
        position = (center_x, top + row * _LINE_SPACING * font_size)
        draw_text(canvas, position, text, font_size, color, width=width, anchor="ma")
