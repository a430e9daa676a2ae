"""Sums over the neighbors of each point, weighted by max(0, 1 - distance^2 / radius^2).

The weights of a block of points take one matrix product, which is several times faster than a
neighbor search.
"""

import numpy as np

from pc_osal.models.descriptor.arrays import (
    Array,
    argsort_rows,
    clip_negatives,
    compute_dot,
    concatenate_rows,
    get_namespace,
)

_BLOCK_PAIR_COUNT = 2**15
"""The point pairs per cloud in one matrix product; few enough for BLAS to use one thread."""
_GROUP_PAIR_COUNT = 2**17
"""The point pairs in one batch of slabs; few enough for the CPU cache."""
_SLAB_SIZE = 64
_WINDOW_STEP = 32


class NeighborSearch:
    """The points of `moments` [B, 10, N], whose rows are 1, the point, and its dyad."""

    def __init__(self, moments: Array) -> None:
        points = moments[:, 1:4]
        self._table = concatenate_rows(compute_dot(points, points)[:, None], moments)
        is_sliceable = isinstance(moments, np.ndarray) and points.shape[-1] % _SLAB_SIZE == 0
        self._slabs = _Slabs(self._table) if is_sliceable else None

    def sum_moments(self, radius: Array, stride: int = 1) -> Array:
        """Return sums [B, 10, N] over every `stride`th point within `radius` [B, N] of a point."""
        table, squared_radius = self._table, (radius * radius)[:, None]
        targets = concatenate_rows(-table[:, 1:2], squared_radius - table[:, :1], 2 * table[:, 2:5])
        targets /= squared_radius
        if self._slabs:
            return self._slabs.sum_moments(targets, radius, stride)
        sources = get_namespace(table).asarray(table[..., ::stride], copy=True).mT
        step = _BLOCK_PAIR_COUNT // sources.shape[1]
        sums = [
            _sum_all_pairs(targets[..., start : start + step].mT, sources).mT
            for start in range(0, table.shape[-1], step)
        ]
        return get_namespace(table).concat(sums, axis=-1)


def _sum_all_pairs(targets: Array, sources: Array) -> Array:
    """Return [B, n, 10] for `targets` [B, n, 5] and `sources` [B, m, 11]."""
    return clip_negatives(targets @ sources[..., :5].mT) @ sources[..., 1:]


class _Slabs:
    """Computes the sums of `NeighborSearch` without most of the zero weights.

    Each cloud is sorted along its widest axis. A slab of consecutive points then has its neighbors
    in one window of consecutive sources. Only slabs with windows of equal size are batched, so that
    no result depends on the other clouds.
    """

    def __init__(self, table: np.ndarray) -> None:
        cloud_indices, points = np.arange(len(table))[:, None], table[:, 2:5]
        coordinates = points[cloud_indices[:, 0], np.vecdot(points, points).argmax(1)]
        # Standardized coordinates are below 20 in magnitude, so these offsets order all of them.
        order = argsort_rows(coordinates + 32) + table.shape[-1] * cloud_indices
        self._order, self._inverse_order = order.ravel(), np.empty(order.size, np.intp)
        self._inverse_order[self._order] = np.arange(order.size)
        self._keys = (coordinates + 32 + 64.0 * cloud_indices).take(self._order)
        self._table = self._sort_points(table)

    def sum_moments(self, targets: np.ndarray, radius: np.ndarray, stride: int) -> np.ndarray:
        cloud_count, source_count = len(radius), radius.shape[1] // stride
        source_keys, sources = self._keys, self._table
        if stride > 1:
            indices = np.flatnonzero(self._order % stride == 0)
            source_keys, sources = source_keys.take(indices), sources.take(indices, 0)
        keys = self._keys.reshape(-1, _SLAB_SIZE)
        radius = radius.take(self._order).reshape(keys.shape)
        starts = source_keys.searchsorted((keys - radius).min(1))
        sizes = source_keys.searchsorted((keys + radius).max(1)) - starts
        sizes = (sizes + -sizes % _WINDOW_STEP).clip(1, source_count)
        cloud_ends = source_count * (1 + np.arange(len(starts)) * cloud_count // len(starts))
        starts = np.minimum(starts, cloud_ends - sizes)

        slabs = self._sort_points(targets).reshape(*keys.shape, -1)
        sums = np.empty((*keys.shape, 10), np.float32)
        for size in set(sizes.tolist()):
            shape = len(sources) - size + 1, size, sources.shape[1]
            windows = np.ndarray(
                shape, sources.dtype, sources, 0, (sources.strides[0], *sources.strides)
            )
            indices, step = (sizes == size).nonzero()[0], _GROUP_PAIR_COUNT // (_SLAB_SIZE * size)
            for first in range(0, len(indices), step):
                group = indices[first : first + step]
                sums[group] = _sum_all_pairs(slabs[group], windows[starts[group]])
        sums = sums.reshape(-1, 10).take(self._inverse_order, 0)
        return sums.reshape(cloud_count, -1, 10).mT.copy()

    def _sort_points(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [B, C, N] as sorted rows [B * N, C]."""
        return values.mT.reshape(-1, values.shape[1]).take(self._order, 0)
