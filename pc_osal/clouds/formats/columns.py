"""Recognition of coordinates, normals and colors among the unnamed columns of a table."""

import numpy as np

from pc_osal.errors import InputError

_MIN_ROW_COUNT = 8
"""With fewer rows, a property of a column may be a coincidence."""
_MIN_TIMESTAMP = 1e8
"""Greater than any projected coordinate in meters or feet."""


def are_unit_vectors(vectors: np.ndarray) -> bool:
    """Return whether the rows of `vectors` [N, 3] have length 1, except for a few invalid ones."""
    return bool((np.abs(np.linalg.norm(vectors, axis=1) - 1) < 0.01).mean() > 0.9)


def find_color_columns(table: np.ndarray, first_column: int) -> tuple[int, ...]:
    """Return the indices of RGB in the rows `table`, from `first_column` on; empty if unclear.

    RGB follows the coordinates, an intensity (as in PTS) or normals.
    """
    offsets = {3: (0,), 4: (1,), 6: (0, 3), 7: (1, 0), 8: (3,)}
    for start in np.add(offsets.get(table.shape[1] - first_column, ()), first_column).tolist():
        values = table[:, start : start + 3]
        is_byte = (values == np.rint(values)).all() and 1 < values.max() <= 255
        is_fraction = values.max() <= 1 and not are_unit_vectors(values)
        if values.min() >= 0 and values.max(axis=0).all() and (is_byte or is_fraction):
            return start, start + 1, start + 2
    return ()


def find_position_column(table: np.ndarray, column_numbers: list[int]) -> int:
    """Return the index of x, which y and z follow, in a sample of rows `table` [n, C] in order.

    That is 0 unless the values contradict it. Raises `InputError` if they leave several choices,
    and names those by `column_numbers`, the one-based position of each column in the file.
    """
    table = table[np.isfinite(table).all(axis=1)]
    if len(table) < _MIN_ROW_COUNT or table.shape[1] < 4:
        return 0
    is_integer = (table == np.rint(table)).all(axis=0)
    is_time = np.abs(table).min(axis=0) > _MIN_TIMESTAMP
    starts = [
        start
        for start in range(table.shape[1] - 2)
        if not (is_integer | is_time)[start : start + 3].any()
    ]
    # Normals and colors in [0, 1] are no alternative to the first columns.
    alternatives = [
        start for start in starts if start and not _may_be_attribute(table[:, start : start + 3])
    ]
    if 0 in starts:
        if are_unit_vectors(table[:, :3]) and 3 in alternatives:
            return 3
        if _may_be_attribute(table[:, :3]) and 3 in alternatives and table[:, 3:6].max() > 1.01:
            alternatives = [3]
        elif _is_clock(table) and 1 in alternatives:
            alternatives = [1]
        else:
            return 0
    elif is_time[:3].any():
        if len(starts) == 1:
            return starts[0]
        alternatives = starts or [int(np.argmin(is_time))]
    elif not is_integer[:3].all():
        # A unit-scale object after a label is as likely as colors after a constant coordinate.
        alternatives = alternatives or [
            start for start in starts if start < 3 and not _has_attribute_at(table, 3)
        ]
    if not alternatives:
        return 0
    for start in alternatives:
        others = np.delete(table, np.s_[start : start + 3], axis=1)
        for end in (start + 2, start + 3):
            ranges = np.linalg.norm(table[:, start:end], axis=1, keepdims=True)
            if (np.abs(others - ranges) < 1e-3 * ranges + 1e-3).all(axis=0).any():
                return start  # Another column holds the horizontal or full range.
    suggestion = ",".join(map(str, column_numbers[alternatives[0] :][:3]))
    raise InputError(
        "has no header, and its first numeric columns may not be x, y and z; set their positions "
        f"with --columns, as in `--columns {suggestion}` or `--columns "
        f"{','.join(map(str, column_numbers[:3]))}` (in an experiment, data.columns=), or add a"
        " header row"
    )


def _may_be_attribute(values: np.ndarray) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1) or are_unit_vectors(values)


def _has_attribute_at(table: np.ndarray, start: int) -> bool:
    return table.shape[1] >= start + 3 and _may_be_attribute(table[:, start : start + 3])


def _is_clock(table: np.ndarray) -> bool:
    """Return whether the first column increases like time, and the fourth could be z."""
    times, fourth = table[:, 0], table[:, 3]
    steps = np.diff(times)
    if times[0] < 0 or (steps < 0).any() or (steps > 0).mean() < 0.9 or _has_attribute_at(table, 3):
        return False
    # Points sorted by x and followed by a reflectance are more probable, unless x starts at 0.
    return bool(times[0] < 0.02 * times[-1] or fourth.min() < 0 or fourth.max() > 1)
