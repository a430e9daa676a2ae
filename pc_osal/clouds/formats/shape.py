"""The return type of the readers, and their common validation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_osal.errors import InputError

MAX_POINTS = 20_000_000
"""The maximum number of points, and of faces, in one shape."""


@dataclass(frozen=True)
class Shape:
    points: np.ndarray
    """[N, 3] in the file's axes and precision. May contain NaN."""
    triangles: np.ndarray | None = None
    """[F, 3] indices into `points`; None for a cloud."""
    colors: np.ndarray | None = None
    """uint8 [N, 3], the sRGB color of each of `points`; None if the file has none."""
    face_colors: np.ndarray | None = None
    """uint8 [F, 3], the sRGB color of each of `triangles`. Takes precedence over `colors`."""
    up_axis: str | None = None
    """The vertical axis ("x", "y" or "z") that the file or its format declares, else None."""
    buffer_files: tuple[Path, ...] = ()
    """The other files that hold its geometry, such as the buffers of a glTF file."""
    omission: str | None = None
    """A message that names the part of the file that could not be converted, if any."""


def require_count_within_limit(count: int, item_name: str = "points") -> None:
    if count < 0:
        raise InputError(
            f"declares {count:,} {item_name}; expected a non-negative count, so the header is "
            "corrupt"
        )
    if count > MAX_POINTS:
        raise InputError(
            f"has {count:,} {item_name}, more than the limit of {MAX_POINTS:,}; "
            "split or simplify it"
        )


def require_no_trailing_data(trailing_data: bytes) -> None:
    """Raise `InputError` if `trailing_data` after the declared body is not padding."""
    if trailing_data.strip(b"\0 \t\r\n"):
        raise InputError(
            "holds more data than its header declares: expected the end of the file, got "
            f"{trailing_data[:20]!r}; export it again"
        )
