"""The settings of the readers, for what a file does not state itself."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pc_osal.errors import InputError

MAX_TABLE_WIDTH = 32


@dataclass(frozen=True)
class Columns:
    """The layout of a table without a header: a `.bin` file or a text cloud."""

    positions: tuple[int, ...] = (0, 1, 2)
    """The zero-based column indices of x, y and z."""
    count: int | None = None
    """The number of columns; None if it must be inferred."""

    @classmethod
    def from_argument(cls, value: str | int) -> Self:
        """Parse a count (`5`), one-based positions (`4,5,6`) or names (`time,x,y,z,ring`)."""
        cells = [cell.lower() for cell in re.split(r"\s*[,;]\s*|\s+", str(value).strip())]
        numbers = [int(cell) for cell in cells if cell.isdecimal() and len(cell) < 9]
        if len(cells) == len(numbers) == 1 and numbers[0] >= 3:
            return cls(count=numbers[0])
        if len(cells) == len(set(numbers)) == 3 and min(numbers) >= 1:
            return cls(tuple(number - 1 for number in numbers))
        if all(cells.count(axis) == 1 for axis in "xyz"):
            return cls(tuple(map(cells.index, "xyz")), len(cells))
        raise InputError(
            f"columns={value!r} must be a column count of at least 3 (5), the one-based positions"
            " of x, y and z (4,5,6), or the name of every column (time,x,y,z,intensity)."
        )


@dataclass(frozen=True)
class ReadOptions:
    root: Path
    """The directory that contains every file that the shape file may refer to."""
    columns: Columns | None = None
