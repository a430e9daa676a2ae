"""Parsing of numeric rows in text files."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.errors import InputError

_COMPARED_ROW_COUNT = 20


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    # Only numbers and keywords are parsed, so undecodable bytes in comments can be replaced.
    return path.open(encoding=encoding, errors="replace")


def split_content_rows(text: str) -> list[str]:
    """Return the lines of `text` without `#` comments and blank lines."""
    if "#" in text:
        text = re.sub(r"#.*", "", text)
    return list(filter(str.strip, text.splitlines()))


def parse_columns(rows: list[str], columns: Sequence[int], dtype: type = np.float64) -> np.ndarray:
    """Parse `columns` of whitespace-separated `rows` into an array [len(rows), len(columns)]."""
    if not rows:
        return np.empty((0, len(columns)), dtype)
    try:
        return np.loadtxt(rows, dtype, comments=None, usecols=columns, ndmin=2)
    except ValueError as error:
        if len(rows[-1].split()) <= max(columns):
            raise InputError(_format_truncation_error(rows[-1])) from error
        raise InputError(
            f"has a malformed row: expected numbers in columns {list(columns)[:8]} "
            f"({str(error).rstrip('.')})"
        ) from error


def parse_vertices(
    rows: list[str], columns: Sequence[int], color_columns: Sequence[int]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Parse the points at `columns`, and their colors if all `rows` have `color_columns`."""
    with suppress(InputError):
        if color_columns and rows and len(rows[0].split()) > max(color_columns):
            table = parse_columns(rows, [*columns, *color_columns])
            return table[:, :3], convert_colors(table[:, 3:])
    return parse_columns(rows, columns), None


def require_complete_last_row(text: str) -> None:
    """Raise `InputError` if `text`, in a format that declares no length, is truncated.

    A last row without a line break is truncated if the preceding rows all have one pattern of
    fields and decimal places, and its own pattern is a proper prefix of that one.
    """
    if text.endswith("\n"):
        return
    *previous, last = map(_mask_digits, text[-8192:].split("\n")[-_COMPARED_ROW_COUNT:])
    patterns = set(previous[1:])
    if last and len(previous) > 3 and len(patterns) == 1:
        expected = patterns.pop()
        if last != expected and expected.startswith(last):
            raise InputError(_format_truncation_error(text.rpartition("\n")[2]))


def _mask_digits(row: str) -> str:
    """Return the number pattern of `row`: `v -12.50 3` becomes `v 0.00 0`."""
    return re.sub(r"\d", "0", re.sub(r"(?<![.\d])[-+]?\d+|[-+]$", "0", row.strip()))


def _format_truncation_error(row: str) -> str:
    return f"is truncated: its last row is incomplete ('{row[:60]}'); copy or export it again"
