"""Z-buffer rasterization of triangles and spheres with NumPy.

Coordinates are (column, row, depth) in pixels, with pixel centers at integers and a positive depth
that increases toward the camera. A fragment is one int64 key with the depth in its high bits and
the primitive's index in its low bits, so that a single `np.maximum.at` does the depth test.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

_INDEX_BITS = 26
_DEPTH_STEPS = 2.0**16
"""The fixed-point steps per pixel of depth."""
_MAX_FRAGMENTS = 2**17
"""The approximate number of fragments in memory at a time."""
_MAX_SLOPE = 1e4
_SLIVER_DEPTH_BIAS = 4.0


class DepthBuffer:
    """The nearest primitive in each pixel of a square image. All primitives must be inside it."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._keys = np.zeros(size * size, np.int64)

    def get_indices(self) -> np.ndarray:
        """Return [size, size]: the index of each pixel's primitive plus 1; 0 is the background."""
        return (self._keys & (2**_INDEX_BITS - 1)).reshape(self._size, self._size)

    def get_depths(self, stride: int, background: float = np.nan) -> np.ndarray:
        """Return the float32 depth of every `stride`-th row and column, or `background`."""
        keys = self._keys.reshape(self._size, self._size)[::stride, ::stride]
        depths = (keys >> _INDEX_BITS).astype(np.float32) / np.float32(_DEPTH_STEPS)
        depths[keys == 0] = background
        return depths

    def draw_spheres(self, centers: np.ndarray, radius: float) -> None:
        """Draw a sphere around each of `centers` [3, N]."""
        grid = np.mgrid[-int(radius) : int(radius) + 1, -int(radius) : int(radius) + 1]
        rows, columns = grid[:, (grid**2).sum(axis=0) <= radius**2]
        offsets = rows * self._size + columns
        heights = _encode_depths(np.sqrt(radius**2 - rows**2 - columns**2))
        pixels = self._get_pixels(centers)
        keys = _encode_depths(centers[2]) + np.arange(1, len(pixels) + 1)
        for part in _split_by_cost(np.full(len(pixels), len(offsets))):
            np.maximum.at(
                self._keys,
                (pixels[part, None] + offsets).ravel(),
                (keys[part, None] + heights).ravel(),
            )

    def draw_triangles(self, corners: np.ndarray, normals: np.ndarray) -> None:
        """Draw triangles from `corners` [3 axes, 3 corners, F] and their edges' cross products."""
        areas = np.abs(normals[2]) / 2
        first_rows = np.ceil(corners[1].min(axis=0))
        row_counts = (np.ceil(corners[1].max(axis=0)) - first_rows).astype(np.intp)
        visible = np.flatnonzero((row_counts > 0) & (areas > 0))
        for part in _split_by_cost((areas + 8 * row_counts)[visible]):
            indices = visible[part]
            self._fill_triangles(
                corners.take(indices, axis=2),
                normals.take(indices, axis=1),
                first_rows[indices],
                row_counts[indices],
                indices,
            )
        self._draw_slivers(corners, areas)

    def _fill_triangles(
        self,
        corners: np.ndarray,
        normals: np.ndarray,
        first_rows: np.ndarray,
        row_counts: np.ndarray,
        indices: np.ndarray,
    ) -> None:
        """Fill each triangle with one horizontal span per row."""
        # Sorting the corners by row makes two triangles compute their common edge identically.
        (x0, x1, x2), (y0, y1, y2) = corners[:2]
        x0, y0, x1, y1 = _sort_by_row(x0, y0, x1, y1)
        x1, y1, x2, y2 = _sort_by_row(x1, y1, x2, y2)
        x0, y0, x1, y1 = _sort_by_row(x0, y0, x1, y1)
        with np.errstate(all="ignore"):  # The slope of a horizontal edge is never selected.
            slopes = (x2 - x0) / (y2 - y0), (x1 - x0) / (y1 - y0), (x2 - x1) / (y2 - y1)
            gradients = np.clip(-normals[:2] / normals[2], -_MAX_SLOPE, _MAX_SLOPE)
            values = np.stack([x0, y0, x1, y1, *slopes, *gradients, *corners[:, 0], first_rows])
            x0, y0, x1, y1, long, upper, lower, dz_dx, dz_dy, x, y, z, rows = values.repeat(
                row_counts, axis=1
            )
            rows += _enumerate_runs(row_counts)
            long_x = x0 + (rows - y0) * long
            short_x = np.where(rows < y1, x0 + (rows - y0) * upper, x1 + (rows - y1) * lower)
        starts = np.ceil(np.minimum(long_x, short_x))
        lengths = (np.ceil(np.maximum(long_x, short_x)) - starts).astype(np.intp)
        keys = _encode_depths(z + (starts - x) * dz_dx + (rows - y) * dz_dy)
        keys += (indices + 1).repeat(row_counts)
        pixels = rows.astype(np.intp) * self._size + starts.astype(np.intp)
        steps = _enumerate_runs(lengths)
        np.maximum.at(
            self._keys,
            pixels.repeat(lengths) + steps,
            keys.repeat(lengths) + steps * _encode_depths(dz_dx).repeat(lengths),
        )

    def _draw_slivers(self, corners: np.ndarray, areas: np.ndarray) -> None:
        """Draw the longest edge of each triangle that is thin enough to miss the pixel centers.

        This keeps wires and edge-on sheets. A depth bias hides the edges that lie on a surface.
        """
        edges = corners[:, [1, 2, 0]] - corners
        edge_lengths = np.maximum(np.abs(edges[0]), np.abs(edges[1]))
        lengths = edge_lengths.max(axis=0)
        slivers = np.flatnonzero(4 * areas <= lengths)
        for part in _split_by_cost(4 * lengths[slivers] + 4):
            indices = slivers[part]
            longest = edge_lengths[:, indices].argmax(axis=0)
            counts = lengths[indices].astype(np.intp) + 1
            steps = (edges[:, longest, indices] / counts.astype(np.float32)).repeat(counts, axis=1)
            steps *= _enumerate_runs(counts).astype(np.float32) + 0.5
            points = corners[:, longest, indices].repeat(counts, axis=1) + steps
            keys = _encode_depths(points[2] - _SLIVER_DEPTH_BIAS) + (indices + 1).repeat(counts)
            np.maximum.at(self._keys, self._get_pixels(points), keys)

    def _get_pixels(self, points: np.ndarray) -> np.ndarray:
        columns, rows = np.rint(points[:2]).astype(np.intp)
        return rows * self._size + columns


def _encode_depths(depths: np.ndarray) -> np.ndarray:
    return (depths * _DEPTH_STEPS).astype(np.int64) << _INDEX_BITS


def _sort_by_row(
    x0: np.ndarray, y0: np.ndarray, x1: np.ndarray, y1: np.ndarray
) -> tuple[np.ndarray, ...]:
    is_sorted = y0 <= y1
    upper_x, lower_x = np.where(is_sorted, x0, x1), np.where(is_sorted, x1, x0)
    return upper_x, np.minimum(y0, y1), lower_x, np.maximum(y0, y1)


def _enumerate_runs(lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of `range(length)` for each of `lengths`."""
    starts = np.cumsum(lengths) - lengths
    return np.arange(lengths.sum()) - starts.repeat(lengths)


def _split_by_cost(costs: np.ndarray) -> Iterator[slice]:
    """Partition `costs` into non-empty slices that each sum to about `_MAX_FRAGMENTS`."""
    starts = np.flatnonzero(np.diff(np.cumsum(costs) // _MAX_FRAGMENTS, prepend=-1))
    return (slice(start, stop) for start, stop in pairwise([*starts.tolist(), len(costs)]))
