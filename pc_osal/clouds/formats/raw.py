"""Headerless `.bin` tables of floats, as in KITTI, nuScenes, SUN RGB-D and ScanObjectNN."""

from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.clouds.formats.columns import are_unit_vectors, find_color_columns
from pc_osal.clouds.formats.options import MAX_TABLE_WIDTH, Columns, ReadOptions
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.errors import InputError

_COMMON_WIDTHS = (3, 4, 5, 6, 11)
_PROBE_COUNT = 3072
_FRACTIONS = np.random.default_rng(0).random(_PROBE_COUNT)
"""The positions of the probes. Evenly spaced ones could share a period with the columns."""
_MIN_LOG_ODDS = 5.0
"""The evidence by which a width must exceed the others, about 150 to 1."""
_MAX_COORDINATE = 1e8
_MIN_COORDINATE = 1e-30


def read_raw_table(path: Path, options: ReadOptions) -> list[Shape]:
    data, columns = path.read_bytes(), options.columns or Columns()
    for dtype in (np.dtype("<f4"), np.dtype("<f8")):
        values = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        # The low halves of short float64 values are 0.
        if not values[::2].any():
            continue
        values, declared_width = _strip_point_count(values)
        width = declared_width or columns.count or _infer_width(values)
        if width is None:
            if _are_coordinates(values):
                raise InputError(
                    f"has {len(values):,} values that do not determine its number of columns; "
                    "set it with --columns, as in `--columns 4` or `--columns x,y,z,intensity`"
                    " (in an experiment, data.columns=)"
                )
            continue
        table = values[: len(values) // width * width].reshape(-1, width)
        is_described = columns.count in (None, width) and max(columns.positions) < width
        positions = columns.positions if is_described else (0, 1, 2)
        if not _are_coordinates(points := table[:, positions]):
            continue
        if remainder := values.nbytes % (width * dtype.itemsize) or len(data) % dtype.itemsize:
            raise InputError(
                f"is truncated or does not have {width} columns of {dtype.name}: {remainder} bytes "
                "remain after the last row; copy it again, or set the width with --columns"
            )
        require_count_within_limit(len(table))
        channels = find_color_columns(table[:: len(table) // 64 + 1], max(positions) + 1)
        return [Shape(points, colors=convert_colors(table[:, channels]) if channels else None)]
    raise InputError(
        "is not a table of float32 or float64 coordinates, like a KITTI scan; if x, y and z are "
        "not its first columns, set --columns, or else save it as .npy or .ply"
    )


def _are_coordinates(values: np.ndarray) -> bool:
    """Return whether `values` are plausible; those of another type have arbitrary exponents."""
    sizes = np.abs(values[:: len(values) // _PROBE_COUNT | 1])
    is_extreme = (sizes > _MAX_COORDINATE) | ((sizes > 0) & (sizes < _MIN_COORDINATE))
    return int(np.count_nonzero(is_extreme & np.isfinite(sizes))) <= 0.01 * len(sizes)


def _strip_point_count(values: np.ndarray) -> tuple[np.ndarray, int | None]:
    """Return the values after a leading point count, and the width that it implies, if any."""
    for count in (float(values[0]), float(values[:1].view(f"<i{values.itemsize}")[0])):
        if count >= 4 and count.is_integer():
            width, remainder = divmod(len(values) - 1, int(count))
            if not remainder and 3 <= width <= MAX_TABLE_WIDTH:
                return values[1:], width
    return values, None


def _infer_width(values: np.ndarray) -> int | None:
    """Return the period with which the distribution of `values` repeats, or None if ambiguous."""
    for width in (width for width in range(6, 13) if len(values) % width == 0):
        rows = _select_rows(values, width, 64)
        if len(rows) >= 4 and are_unit_vectors(rows[:, 3:6]) and not are_unit_vectors(rows[:, :3]):
            return width
    indices = np.arange(min(len(values), _PROBE_COUNT), dtype=np.uint32)
    if len(values) > _PROBE_COUNT:
        indices = (_FRACTIONS * len(values)).astype(np.uint32)
    evidence = _Evidence(values[indices])
    scores = {
        width: evidence.score_grouping(indices % width) for width in range(1, MAX_TABLE_WIDTH + 1)
    }
    best = max(scores, key=scores.__getitem__)
    plausible_widths = [
        width for width, score in scores.items() if score > scores[best] - _MIN_LOG_ODDS
    ]
    if best >= 3 and all(width % best == 0 for width in plausible_widths):
        divisors = (width for width in range(3, best) if best % width == 0)
        return next((width for width in divisors if _is_scan_pattern(values, width, best)), best)
    candidates = [
        width
        for width in _COMMON_WIDTHS
        if len(values) % width == 0
        and any(width % plausible == 0 for plausible in plausible_widths)
    ]
    is_fraction = (values >= 0) & (values <= 1)
    if 4 in candidates and is_fraction[3::4].all() and not is_fraction.all():
        return 4  # KITTI's reflectance.
    # All x, then all y, then all z also have no period.
    is_planar = evidence.score_grouping(indices.astype(int) * 3 // len(values)) > scores[best]
    return candidates[0] if len(candidates) == 1 and not is_planar else None


class _Evidence:
    """The marginal likelihood of binned values, if each group of them has its own histogram."""

    def __init__(self, values: np.ndarray) -> None:
        edge_count = 15 if len(values) > 1000 else 7
        edges = np.sort(values)[np.arange(1, edge_count + 1) * len(values) // (edge_count + 1)]
        bins = 2 * np.searchsorted(edges, values) + (values == np.rint(values))
        is_used = np.bincount(bins) > 0
        self._bins, self._bin_count = (
            (np.cumsum(is_used, dtype=np.uint32) - 1)[bins],
            int(is_used.sum()),
        )
        # Logarithms of the rising factorials of Jeffreys' Dirichlet prior.
        self._bin_terms, self._group_terms = (
            np.concatenate([[0], np.cumsum(np.log(np.arange(len(values)) + start))])
            for start in (0.5, self._bin_count / 2)
        )

    def score_grouping(self, groups: np.ndarray) -> float:
        counts = np.bincount(groups * self._bin_count + self._bins)
        totals = np.add.reduceat(counts, np.arange(0, len(counts), self._bin_count))
        return self._bin_terms[counts].sum() - self._group_terms[totals].sum()


def _is_scan_pattern(values: np.ndarray, width: int, period: int) -> bool:
    """Return whether a `period` holds several points of `width`, such as one for each laser."""
    rows = _select_rows(values, period, 512).astype(np.float64)
    rows = rows[np.isfinite(rows[:, : width + 3]).all(axis=1)]
    if len(rows) < 8 or are_unit_vectors(rows[:, width : width + 3]):
        return False
    first, second = rows[:, :2], rows[:, width : width + 2]
    deviations = np.array([first.std(axis=0), second.std(axis=0)])
    offsets = np.abs(first.mean(axis=0) - second.mean(axis=0))
    covariances = ((first - first.mean(axis=0)) * (second - second.mean(axis=0))).mean(axis=0)
    is_correlated = covariances > 0.5 * deviations.prod(axis=0)
    has_same_unit = (offsets < deviations.max(axis=0) * (0.5 if width == 3 else 3)) & (
        deviations.max(axis=0) < 20 * deviations.min(axis=0)
    )
    return bool((is_correlated & has_same_unit).all())


def _select_rows(values: np.ndarray, width: int, max_count: int) -> np.ndarray:
    rows = values[: len(values) // width * width].reshape(-1, width)
    if len(rows) <= max_count:
        return rows
    return rows[(_FRACTIONS[:max_count] * len(rows)).astype(int)]
