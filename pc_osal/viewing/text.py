"""Rendering of one line of text, elided to fit, in a font that covers its characters."""

from bisect import bisect
from functools import cache, lru_cache
from pathlib import Path

from PIL import ImageDraw, ImageFont

TEXT_COLOR = (28, 34, 44)
MUTED_COLOR = (98, 108, 122)
BORDER_COLOR = (222, 226, 232)
ACCENT_COLOR = (196, 70, 6)
LABEL_COLOR = (18, 116, 72)

_MAX_TEXT_LENGTH = 200


def draw_text(
    canvas: ImageDraw.ImageDraw,
    position: tuple[float, float],
    text: str,
    font_size: float,
    color: tuple[int, int, int] = TEXT_COLOR,
    *,
    width: float,
    anchor: str = "la",
) -> float:
    """Draw `text`, elided in the middle if it is wider than `width`; return the drawn width."""
    text = "".join(character if character.isprintable() else " " for character in text)
    font = _load_font(_select_font_file(text), max(round(font_size), 1))

    def elide_text(length: int) -> str:
        return f"{text[: length - length // 2]}…{text[len(text) - length // 2 :]}"

    visible_text = text
    if len(text) > _MAX_TEXT_LENGTH or font.getlength(text) > width:
        counts = range(1, min(len(text), _MAX_TEXT_LENGTH))
        visible_text = elide_text(
            bisect(counts, width, key=lambda length: font.getlength(elide_text(length)))
        )
    canvas.text((round(position[0]), round(position[1])), visible_text, color, font, anchor)
    return font.getlength(visible_text)


@lru_cache(maxsize=64)
def _load_font(file: str, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, font_size)


def _select_font_file(text: str) -> str:
    code_points = frozenset(map(ord, text))
    if code_points <= _get_code_points(_get_bundled_font()):
        return _get_bundled_font()
    return _find_installed_font(code_points)


@cache
def _get_bundled_font() -> str:
    import matplotlib

    return str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))


@cache
def _find_installed_font(code_points: frozenset[int]) -> str:
    """Return the font file that covers the most `code_points`.

    The bundled font lacks some scripts, such as Chinese, and renders them as identical boxes.
    """
    from matplotlib.font_manager import fontManager

    # Matplotlib's "Last Resort" font maps every code point to a placeholder glyph.
    installed = {str(font.fname) for font in fontManager.ttflist if "Last Resort" not in font.name}
    files = [_get_bundled_font(), *sorted(file for file in installed if Path(file).exists())]
    return min(files, key=lambda file: len(code_points - _get_code_points(file)))


@cache
def _get_code_points(file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    return frozenset(FT2Font(file).get_charmap())
