"""Spatially uniform downsampling of a dense scan, independent of its local density.

Points are sorted along a Z-order (Morton) curve through the coarsest grid that has at least as many
occupied cells as output points. The curve is partitioned into patches with equal numbers of
occupied cells, and the point nearest to each patch's centroid is selected.
"""

from dataclasses import dataclass

import numpy as np

from pc_osal.clouds.segments import reduce_segments

_GRID_BITS = 12
_INDEX_BITS = 26
_INDEX_MASK = 2**_INDEX_BITS - 1
_CANDIDATES_PER_PATCH = 16
# A rotation matrix scaled by 3. A grid parallel to walls and floors would cause aliasing.
_OBLIQUE_ROTATION = np.array([[2.0, -1.0, 2.0], [2.0, 2.0, -1.0], [-1.0, 2.0, 2.0]])
_MORTON_TABLE = sum(
    (np.arange(2**_GRID_BITS, dtype=np.int64) >> bit & 1) << (3 * bit + _INDEX_BITS)
    for bit in range(_GRID_BITS)
)


@dataclass(frozen=True)
class Patches:
    indices: np.ndarray
    """[M] indices into the cloud's points, grouped by patch."""
    offsets: np.ndarray
    """Patch i is `indices[offsets[i]:offsets[i + 1]]`."""


def partition_into_patches(points: np.ndarray, count: int, rng: np.random.Generator) -> Patches:
    """Partition float64 `points` [N, 3] into `count` patches.

    N must exceed `count`, and the points must not all be equal.
    """
    keys = _compute_morton_keys(points, rng)
    keys.sort()
    starts = _select_evenly_spaced(_find_cell_starts(keys, count), count)
    sizes = np.diff(starts, append=len(keys))
    # A few evenly spaced candidates per patch suffice to estimate its centroid.
    candidate_counts = np.minimum(sizes, _CANDIDATES_PER_PATCH)
    permutation = rng.permutation(count)
    starts, sizes, candidate_counts = (
        starts[permutation],
        sizes[permutation],
        candidate_counts[permutation],
    )
    offsets = np.concatenate([[0], np.cumsum(candidate_counts)])
    rank = np.arange(offsets[-1]) - np.repeat(offsets[:-1], candidate_counts)
    key_indices = np.repeat(starts, candidate_counts) + (
        (rank + 0.5) * np.repeat(sizes / candidate_counts, candidate_counts)
    ).astype(int)
    return Patches(keys[key_indices] & _INDEX_MASK, offsets)


def find_central_indices(points: np.ndarray, patches: Patches) -> np.ndarray:
    """Return the index in `points` of the point nearest to each patch's centroid."""
    candidates = points.take(patches.indices, axis=0)
    # Integer sums are associative, so every backend and thread count selects the same points.
    shifted = candidates - candidates[0]
    quantized = np.rint(shifted * (2**15 / (np.abs(shifted).max() or 1))).astype(np.int64)
    sizes, offsets = np.diff(patches.offsets), patches.offsets
    sums = reduce_segments(quantized, offsets, "sum")
    quantized -= np.repeat(sums // sizes[:, None], sizes, axis=0)
    distance_keys = np.einsum("ni,ni->n", quantized, quantized) << _INDEX_BITS | np.arange(
        len(quantized)
    )
    nearest = reduce_segments(distance_keys, offsets, "min")
    return patches.indices[nearest & _INDEX_MASK]


def _compute_morton_keys(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return int64 [N] keys: the Morton code in the high bits, the point index in the low bits."""
    rotated = _OBLIQUE_ROTATION @ points.T
    rotated -= rotated.min(axis=1, keepdims=True)
    rotated *= 2**_GRID_BITS * rng.uniform(0.7, 0.99) / rotated.max()
    keys = np.arange(len(points), dtype=np.int64)
    for axis, cells in enumerate(rotated):
        keys |= np.left_shift(_MORTON_TABLE, axis).take(cells.astype(np.intp))
    return keys


def _find_cell_starts(keys: np.ndarray, count: int) -> np.ndarray:
    """Return the start index in sorted `keys` of each cell.

    The cells are those of the coarsest grid with at least `count` occupied cells.
    """
    # The highest bit in which adjacent keys differ gives the coarsest grid that separates them.
    differing_bits = np.concatenate([[np.iinfo(np.int64).max], keys[1:] ^ keys[:-1]])
    bit = int(np.partition(differing_bits, -count)[-count]).bit_length() - 1
    if bit >= _INDEX_BITS:
        return np.flatnonzero(differing_bits >= 1 << (bit - (bit - _INDEX_BITS) % 3))
    # The finest grid has too few occupied cells, as with duplicate points, so split dense cells.
    is_start = differing_bits > _INDEX_MASK
    interior_indices = np.flatnonzero(~is_start)
    is_start[_select_evenly_spaced(interior_indices, count - int(is_start.sum()))] = True
    return np.flatnonzero(is_start)


def _select_evenly_spaced(items: np.ndarray, count: int) -> np.ndarray:
    return items[np.arange(count) * len(items) // count]
