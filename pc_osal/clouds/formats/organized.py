"""The distinction between an organized cloud [H, W, C] and a batch of clouds [n, N, C]."""

from collections.abc import Callable, Iterable

import numpy as np

from pc_osal.clouds.formats.shape import MAX_POINTS

_MIN_SIDE = 16
_MAX_SIDE = 8192
_PROBED_ROW_PAIRS = 32
_MIN_PROBED_POINTS = 32


def is_organized_cloud(
    shape: tuple[int, ...], iterate_blocks: Callable[[int], Iterable[np.ndarray]]
) -> bool:
    """Return whether an array of `shape` is the image of one cloud, as from a depth camera.

    `iterate_blocks(size)` yields the array in blocks of `size` rows.
    """
    if len(shape) != 3:
        return False
    height, width, channel_count = shape
    if not (
        min(height, width) >= _MIN_SIDE
        and height <= min(4 * width, _MAX_SIDE // 2)
        and width <= _MAX_SIDE
        and 3 <= channel_count < _MIN_SIDE
        and height * width <= MAX_POINTS
    ):
        return False
    blocks = iterate_blocks(max(2, height // _PROBED_ROW_PAIRS))
    with np.errstate(all="ignore"):
        pairs = np.array([np.array(block[:2, :, :3], float) for block in blocks if len(block) > 1])
        pairs[~(np.abs(pairs).max(axis=-1) < 1e30) | ~pairs.any(axis=-1)] = np.nan
        if np.isfinite(pairs[..., 0]).sum() < _MIN_PROBED_POINTS:
            return False
        return _is_smooth(pairs) or (width <= 4 * height and _has_one_distant_object(pairs))


def _is_smooth(pairs: np.ndarray) -> bool:
    """Return whether adjacent pixels of the row `pairs` [n, 2, W, 3] are adjacent in space."""
    rows = pairs[:, 0]
    row_step = _compute_median_distance(rows, pairs[:, 1])
    column_step = _compute_median_distance(rows[:, 1:], rows[:, :-1])
    first, second = np.triu_indices(len(rows), 1)
    columns = rows[:, :: rows.shape[1] // 64 + 1]
    row_span = _compute_median_distance(columns[first], columns[second])
    column_span = _compute_median_distance(rows, np.random.default_rng(0).permutation(rows, axis=1))
    # The frames of an animation are also similar, but they vary far less than their points do.
    return (
        row_step < 0.7 * row_span
        and column_step < 0.5 * column_span
        and row_span > 0.02 * column_span
        and _are_rows_thin(rows)
    )


def _are_rows_thin(rows: np.ndarray) -> bool:
    """Return whether `rows` [n, W, 3] are curves or slices, and not complete objects."""
    ratios = []
    valid_rows = (row[np.isfinite(row[:, 0])] for row in rows)
    for row in (row for row in valid_rows if len(row) >= 8):
        deviations = np.linalg.svd(row - row.mean(axis=0), compute_uv=False)
        ratios.append(deviations[2] / (deviations[0] or 1))
    return bool(ratios) and bool(np.median(ratios) < 0.15)


def _has_one_distant_object(pairs: np.ndarray) -> bool:
    """Return whether all rows are random samples of one object that is far from the origin.

    The clouds of a batch differ from each other, or are centered.
    """
    rows = pairs.reshape(-1, *pairs.shape[2:])
    counts = np.isfinite(rows[..., 0]).sum(axis=1)
    rows, counts = rows[counts >= 8], counts[counts >= 8, None]
    if len(rows) < _MIN_SIDE:
        return False
    center, variances = np.nanmean(rows, axis=(0, 1)), np.nanvar(rows, axis=(0, 1))
    # For random samples of one distribution, the mean of this statistic is 1.
    statistic = (counts * (np.nanmean(rows, axis=1) - center) ** 2).mean(axis=0).sum()
    return bool(0.5 < statistic / variances.sum() < 2 and center @ center > 4 * variances.sum())


def _compute_median_distance(first: np.ndarray, second: np.ndarray) -> float:
    distances = np.linalg.norm(first - second, axis=-1)
    distances = distances[np.isfinite(distances)]
    return float(np.median(distances)) if len(distances) else np.nan
