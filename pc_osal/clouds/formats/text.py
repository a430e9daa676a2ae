"""Text clouds (XYZ, TXT, CSV, PTS, ASC): one point per row, from programs or spreadsheets."""

from array import array
from contextlib import suppress
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.arrays import MAX_COLUMNS
from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.clouds.formats.options import ReadOptions
from pc_osal.clouds.formats.rows import open_text, require_complete_last_row
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.clouds.formats.text_layout import (
    MISSING_VALUES,
    TextLayout,
    detect_layout,
    is_blank_or_comment,
    split_cells,
)
from pc_osal.datasets.limits import require_declared_count
from pc_osal.errors import InputError


def read_text_cloud(path: Path, options: ReadOptions) -> list[Shape]:
    with open_text(path) as file:
        first_line = file.readline()
        if first_line.lstrip().lower().startswith(("ncols", "nrows", "north:")):
            raise InputError(
                "is a raster of heights (an ASCII grid); expected one point per row, so convert "
                "it to XYZ"
            )
        declared_count = _parse_point_count(first_line) or 0
        require_count_within_limit(declared_count)
        text = first_line + file.read()
    require_count_within_limit(text.count("\n") - bool(declared_count), "rows")
    require_complete_last_row(text)
    lines = text.split("\n")
    del text
    layout = detect_layout(lines, options.columns)
    if lines[-1].strip() and not is_blank_or_comment(lines[-1]):
        require_declared_count(
            layout.column_count, len(split_cells(lines[-1], layout.separator)), "columns"
        )
    color_columns = () if path.suffix.lower() == ".xyzn" else layout.color_columns
    points = colors = None
    with suppress(ValueError):
        table = np.loadtxt(
            lines[layout.first_row_index :],
            delimiter=layout.separator,
            usecols=layout.columns + color_columns,
            comments=None,
            quotechar='"',
            ndmin=2,
        )
        points, colors = table[:, :3], convert_colors(table[:, 3:])
    if points is None:
        points, additional_count = _read_irregular_rows(lines, layout)
        declared_count += additional_count
    require_declared_count(declared_count, len(points))
    if len(points) <= 3 and layout.column_count > MAX_COLUMNS:
        raise InputError(
            f"has shape [{len(points)}, {layout.column_count}]; expected at most {MAX_COLUMNS} "
            "columns, with one point on each row"
        )
    return [Shape(points, colors=colors)]


def _parse_point_count(line: str) -> int | None:
    """Parse the point count that precedes each scan in a PTS file; return None for other lines."""
    count = line.strip().rstrip(",;")
    return int(count) if count.isdecimal() and len(count) < 20 else None


def _read_irregular_rows(lines: list[str], layout: TextLayout) -> tuple[np.ndarray, int]:
    """Parse rows that include comments, missing values or decimal commas.

    Returns the points [N, 3] and the sum of the point counts declared between the rows.
    """
    values = array("d")
    declared_count = 0
    first_by_separator: dict[str, str] = {}
    header = {line.strip() for line in lines[: layout.first_row_index]}
    for line_number, line in enumerate(lines[layout.first_row_index :], layout.first_row_index + 1):
        if is_blank_or_comment(line):
            continue
        cells = split_cells(line, layout.separator)
        if len(cells) <= max(layout.columns):
            if (count := _parse_point_count(line)) is not None:
                declared_count += count
            elif line.strip() not in header:
                raise InputError(
                    f"has no x, y and z on line {line_number} ('{line.strip()[:60]}'): expected "
                    f"{layout.column_count} columns, got {len(cells)}; the file is truncated, or "
                    "that line must be corrected or removed"
                )
            continue
        # Concatenated files repeat their header.
        if line.strip() in header:
            continue
        for column in layout.columns:
            cell = cells[column]
            values.append(_parse_coordinate(cell, line_number))
            decimal_separator = "," if "," in cell else "." if "." in cell else ""
            if decimal_separator not in first_by_separator:
                first_by_separator[decimal_separator] = f"'{cell}' on line {line_number}"
    if {",", "."} <= first_by_separator.keys():
        raise InputError(
            f"mixes {first_by_separator[',']} with {first_by_separator['.']}; "
            "expected one decimal separator and no thousands separators"
        )
    return np.frombuffer(values).reshape(-1, 3), declared_count


def _parse_coordinate(cell: str, line_number: int) -> float:
    try:
        return float(cell.replace(",", ".").replace("\u2212", "-"))
    except ValueError:
        if cell.lower() in MISSING_VALUES:
            return np.nan
        if "#" in cell[1:]:
            return _parse_coordinate(cell.partition("#")[0].strip(), line_number)
        raise InputError(
            f"has '{cell[:40]}' on line {line_number}; expected a numeric coordinate without units "
            "or thousands separators"
        ) from None
