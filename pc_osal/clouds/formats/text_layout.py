"""Detection of a text cloud's layout: separator, first data row and coordinate columns."""

import csv
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from pc_osal.clouds.formats.colors import find_channel_names
from pc_osal.clouds.formats.columns import find_color_columns, find_position_column
from pc_osal.clouds.formats.options import Columns
from pc_osal.errors import InputError

COMMENT_PREFIXES = ("#", "//", "%")
MISSING_VALUES = ("", "na", "n/a", "#n/a", "null", "none", "-nan(ind)", "1.#qnan", "-1.#ind")
"""Lowercase representations of a missing coordinate in programs other than NumPy."""

# Commas have low priority because they may be decimal separators. None means any whitespace.
_SEPARATORS = (";", "|", "\t", ",", None)
_SAMPLED_ROW_COUNT = 7
_PROBED_ROW_COUNT = 48
_NUMBER = re.compile(r"[-+\u2212]?(\d[\d.,']*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf(inity)?)", re.I)
_NUMERIC_TOKEN = re.compile(r"\W*\d[\d\WeE]*")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])[,;\t]")
_UNIT = re.compile(r"\[[^\[\]]*\]|\([^()]*\)")
_COMMENT_PREFIX = re.compile(r"^\s*[#/%]+ *(\w+: |(columns|fields) )?", re.I)
_PREFIX = "(p|pos|position|points?|coords?|coordinates?|vertex)?"
_SUFFIX = "(pos|position|coord|coordinate|axis|m|mm|cm)?"
_AXIS_NAMES = [
    re.compile(f"{_PREFIX}{axis}{_SUFFIX}|points(m?xyz)?{index}|{others}")
    for index, (axis, others) in enumerate(
        [("x", "east|easting"), ("y", "north|northing"), ("z", "elevation|elev|height|altitude")]
    )
]


@dataclass(frozen=True)
class TextLayout:
    separator: str | None
    first_row_index: int
    """The zero-based index of the line that contains the first point."""
    columns: tuple[int, ...]
    """The column indices of x, y and z."""
    column_count: int
    """The most common number of cells per row."""
    color_columns: tuple[int, ...] = ()


def split_cells(line: str, separator: str | None) -> list[str]:
    if '"' in line:
        line = line if separator else " ".join(line.split())
        cells = next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def is_blank_or_comment(line: str) -> bool:
    """Return whether `line` is a comment or contains only whitespace and separators."""
    return not line.strip(' \t,;|"\x1a') or (
        line.lstrip(' \t"').startswith(COMMENT_PREFIXES) and not _SPREADSHEET_ERROR.match(line)
    )


def detect_layout(lines: list[str], requested: Columns | None = None) -> TextLayout:
    """Return the layout of `lines`. `requested` applies unless a header names x, y and z."""
    separator, column_count, numeric_columns = _detect_row_format(lines)
    first_row_index = next(
        index
        for index, line in enumerate(lines)
        if not is_blank_or_comment(line)
        and _is_data_row(line, separator, column_count, numeric_columns[:3])
    )
    # A row with a fraction at the start is neither a numeric header nor the first of an index.
    first_cells = split_cells(lines[first_row_index], separator)
    row_count = 1 if "." in "".join(first_cells[: numeric_columns[0] + 1][-1:]) else 50
    data_rows = [
        split_cells(line, separator)
        for line in lines[first_row_index : first_row_index + row_count]
    ]
    data_rows = [cells for cells in data_rows if _has_numbers(cells, numeric_columns[:3])]
    if _has_numeric_header(data_rows):
        first_row_index, data_rows = first_row_index + 1, data_rows[1:]
    has_index = len(numeric_columns) > 3 and _is_consecutive_sequence(
        [cells[numeric_columns[0]] for cells in data_rows]
    )
    if requested and not _matches_column_count(requested, column_count):
        requested = None
    try:
        named = _find_named_columns(lines[:first_row_index], separator, column_count, has_index)
    except _UnclearHeaderError:
        if not requested:
            raise
        named = None
    if named:
        return TextLayout(separator, first_row_index, named[:3], column_count, named[3:])
    if requested:
        return TextLayout(separator, first_row_index, requested.positions, column_count)
    candidates, start, channels = numeric_columns[has_index:], 0, tuple[int, ...]()
    if len(candidates) > 3 and len(
        table := _probe_rows(lines, first_row_index, separator, candidates)
    ):
        start = find_position_column(table, [column + 1 for column in candidates])
        channels = tuple(candidates[index] for index in find_color_columns(table, start + 3))
    return TextLayout(separator, first_row_index, candidates[start:][:3], column_count, channels)


class _UnclearHeaderError(InputError):
    pass


def _matches_column_count(columns: Columns, column_count: int) -> bool:
    """Return whether `columns` fits. A bare count is meant for the files of that width alone."""
    if columns.positions == (0, 1, 2) and columns.count not in (None, 3):
        return columns.count == column_count
    return max(columns.positions) < column_count


def _probe_rows(
    lines: list[str], first_row_index: int, separator: str | None, columns: tuple[int, ...]
) -> np.ndarray:
    """Return the numbers at `columns` in rows from all parts of the file, in order."""
    rows = []
    for line in lines[first_row_index :: len(lines) // _PROBED_ROW_COUNT | 1]:
        cells = split_cells(line, separator) if '"' in line else line.split(separator)
        with suppress(ValueError, IndexError):
            rows.append([float(cells[column].replace(",", ".")) for column in columns])
    return np.array(rows)


def _detect_row_format(lines: list[str]) -> tuple[str | None, int, tuple[int, ...]]:
    """Return the most common separator, column count and numeric columns in a sample of `lines`."""
    votes: Counter[tuple[str | None, int, tuple[int, ...]]] = Counter()
    step = max(len(lines) // _SAMPLED_ROW_COUNT, 1)
    # Iterate backward, so that in a short file data rows take precedence over a numeric title.
    for end in range(len(lines), 0, -step):
        segment = (lines[index] for index in range(end - 1, max(end - step, 0) - 1, -1))
        votes.update(
            next(([row_format] for row_format in map(_classify_row, segment) if row_format), [])
        )
    if not votes:
        raise InputError("has no rows of three or more numbers; expected one point (x y z) per row")
    return votes.most_common(1)[0][0]


def _classify_row(line: str) -> tuple[str | None, int, tuple[int, ...]] | None:
    if is_blank_or_comment(line):
        return None
    for separator in _SEPARATORS:
        if separator is None or separator in line:
            cells = split_cells(line, separator)
            numeric_columns = tuple(
                column for column, cell in enumerate(cells) if _NUMBER.fullmatch(cell)
            )
            if len(numeric_columns) >= 3:
                # Consecutive tabs are alignment padding, unlike consecutive commas.
                if (
                    separator == "\t"
                    and "\t\t" in line.strip()
                    and len(line.split()) == len(numeric_columns)
                ):
                    continue
                return separator, len(cells), numeric_columns
    return None


def _is_data_row(
    line: str, separator: str | None, column_count: int, columns: tuple[int, ...]
) -> bool:
    """Return whether `line` is a data row, including a malformed one, which is not a title."""
    cells = split_cells(line, separator)
    is_numeric = [
        bool(_NUMERIC_TOKEN.fullmatch(word)) for word in re.split(r"[\s,;|]+", line.strip())
    ]
    return (
        _has_numbers(cells, columns)
        or (
            len(cells) == column_count
            and sum(bool(_NUMERIC_TOKEN.fullmatch(cells[c])) for c in columns) >= 2
        )
        or (len(is_numeric) >= 3 and all(is_numeric))
    )


def _has_numbers(cells: list[str], columns: tuple[int, ...]) -> bool:
    return len(cells) > columns[-1] and all(
        _NUMBER.fullmatch(cells[column]) or cells[column].lower() in MISSING_VALUES
        for column in columns
    )


def _has_numeric_header(rows: list[list[str]]) -> bool:
    """Return whether the first row is `0,1,2`, the pandas header for unnamed columns."""
    if len(rows) < 2:
        return False
    names = rows[0][1:] if rows[0][0] == "" else rows[0]
    is_sequence = names == [str(column) for column in range(len(names))]
    return is_sequence and all("." in "".join(cells) for cells in rows[1:])


def _is_consecutive_sequence(cells: list[str]) -> bool:
    if len(cells) < 4 or not all(cell.isdecimal() for cell in cells):
        return False
    return all(int(cell) == int(cells[0]) + row for row, cell in enumerate(cells))


def _find_named_columns(
    preamble: list[str], separator: str | None, column_count: int, has_index: bool
) -> tuple[int, ...] | None:
    """Return the indices of x, y, z and any red, green and blue; None if there is no header."""
    for line in reversed(preamble):
        cells = split_cells(_UNIT.sub("", _COMMENT_PREFIX.sub("", line)), separator)
        names = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
        # R omits the index column from its header.
        names = [""] * (has_index and len(names) == column_count - 1) + names
        # Prefer the shortest name: `z` over `height`.
        matches = (sorted(filter(axis.fullmatch, names), key=len) for axis in _AXIS_NAMES)
        columns = tuple(names.index(axis_names[0]) for axis_names in matches if axis_names)
        if len(columns) == 3 and (separator, len(names), column_count) == (",", 3, 6):
            raise InputError(
                "has 3 columns in its header but 6 in its rows; if commas are decimal marks, "
                "separate the columns with semicolons"
            )
        # With whitespace separators, a two-word name would shift the subsequent names.
        if len(columns) == 3 and (separator or len(names) == column_count or max(columns) == 2):
            return columns + tuple(map(names.index, find_channel_names(names)))
        if is_blank_or_comment(line) or "".join(names).isdecimal():
            continue
        has_extra_columns = column_count - has_index > 3
        names_every_column = len(names) == column_count and all(names[has_index:])
        if (len(columns) == 3 and has_extra_columns) or (
            names_every_column and (columns or (separator and has_extra_columns))
        ):
            raise _UnclearHeaderError(
                "has a header that does not name x, y and z unambiguously "
                f"('{line.strip()[:60]}'); expected columns x, y and z, and a one-word name for "
                "every other column, or their positions in --columns"
            )
    return None
