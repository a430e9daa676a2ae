"""Sampling of a fixed number of points from a mesh or a cloud of any size."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from pc_osal.clouds.downsampling import find_central_indices, partition_into_patches
from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.geometry import compute_normalization, is_normalized
from pc_osal.clouds.outliers import find_missing_returns, find_stray_points, may_have_outliers
from pc_osal.errors import InputError

POINT_COUNT = 1024
"""The default number of points per sampled cloud."""
DENSE_RATIO = 2
"""A cloud with more than `DENSE_RATIO * num_points` points is downsampled uniformly in space."""

# Some scanners encode a missing return as the maximum float instead of NaN.
_MAX_COORDINATE = 1e30
# The square of a much smaller extent would underflow to 0.
_MIN_EXTENT = 1e-100
_BATCH_SIZE = 64


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    """float32 [num_points, 3], centered and scaled into the unit sphere."""
    dropped_points: int
    source_indices: np.ndarray | None = None
    """[num_points]: each point's index in the input of `sample_shape`; None for a mesh."""
    center: np.ndarray = field(default_factory=lambda: np.zeros(3))
    scale: float = 1.0
    """`center + scale * points` are the points in the input's coordinates."""
    shape: Shape | None = None
    """The input without its dropped points; None if there are none."""


def are_clouds_valid(clouds: np.ndarray) -> bool:
    """Return whether float64 `clouds` [n, N, 3] have only valid points and nonzero extent."""
    return bool(np.abs(clouds).max() < _MAX_COORDINATE) and _has_nonzero_extent(clouds)


def _has_nonzero_extent(clouds: np.ndarray) -> bool:
    # The first few points nearly always suffice.
    return any(
        np.abs(part[:, 1:] - part[:, :-1]).max(axis=(1, 2), initial=0).min() > _MIN_EXTENT
        for part in (clouds[:, :16], clouds)
    )


def _convert_to_float64(points: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):  # A signaling NaN is dropped like any other NaN.
        return np.asarray(points, np.float64)


def sample_shape(shape: Shape, num_points: int, seed: int) -> Sample:
    """Sample `num_points` normalized points from `shape`, after dropping its invalid points.

    Raises `InputError`, without a file name, if `shape` is empty or degenerate.
    """
    if not len(shape.points):
        raise InputError("holds no points; expected at least 2")
    shape = replace(shape, points=_convert_to_float64(shape.points))
    is_kept = _find_kept_points(shape, num_points)
    if dropped_count := len(is_kept) - int(np.count_nonzero(is_kept)):
        shape = _select_points(shape, is_kept)
    if not _has_nonzero_extent(shape.points[None]):
        raise InputError(
            f"is degenerate: all valid points ({len(shape.points):,}) are the same point; expected "
            "at least 2 distinct points"
        )
    if shape.triangles is not None:
        points, indices = _sample_surface(shape.points, shape.triangles, num_points, seed), None
    else:
        indices = _select_point_indices(shape.points, num_points, seed)
        points = shape.points[indices]
        indices = np.flatnonzero(is_kept)[indices] if dropped_count else indices
    cloud, center, scale = compute_normalization(points)
    return Sample(
        cloud, dropped_count, indices, center, float(scale), shape if dropped_count else None
    )


def _find_kept_points(shape: Shape, num_points: int) -> np.ndarray:
    """Return bool [N], False for invalid points and, in a cloud, missing returns and strays."""
    points, is_kept = shape.points, np.ones(len(shape.points), bool)
    if not np.abs(points).max() < _MAX_COORDINATE:
        is_kept = np.abs(points).max(axis=1) < _MAX_COORDINATE
        if not is_kept.any():
            raise InputError(
                f"holds no valid points: each of its {len(points):,} points has a NaN or infinite "
                "coordinate"
            )
        points = points[is_kept]
    # A cloud that has already been sampled passes unchanged, from a file as from an array.
    if shape.triangles is None and not (
        len(points) == num_points and is_normalized(points[None]).all()
    ):
        for find_outliers in (find_missing_returns, find_stray_points):
            if (is_outlier := find_outliers(points)) is not None:
                is_kept[is_kept], points = ~is_outlier, points[~is_outlier]
    return is_kept


def _select_points(shape: Shape, is_kept: np.ndarray) -> Shape:
    triangles, face_colors = shape.triangles, shape.face_colors
    if triangles is not None:
        is_complete = is_kept[triangles].all(axis=1)
        triangles = (np.cumsum(is_kept) - 1)[triangles[is_complete]]
        face_colors = None if face_colors is None else face_colors[is_complete]
    return replace(
        shape,
        points=shape.points[is_kept],
        triangles=triangles,
        colors=None if shape.colors is None else shape.colors[is_kept],
        face_colors=face_colors,
    )


def _select_point_indices(points: np.ndarray, num_points: int, seed: int) -> np.ndarray:
    if len(points) == num_points:
        return np.arange(num_points)
    rng = np.random.default_rng(seed)
    if len(points) > DENSE_RATIO * num_points:
        return find_central_indices(points, partition_into_patches(points, num_points, rng))
    # Select a random subset, or repeat all points with counts that differ by at most 1.
    return np.resize(rng.permutation(len(points)), num_points)


def sample_blocks(
    blocks: Iterable[np.ndarray], num_points: int, seed: int
) -> Iterator[tuple[np.ndarray, Sample | InputError]]:
    """Yield each float64 cloud of `blocks` [k, N, 3] with its `Sample` or its `InputError`."""
    for block in blocks:
        for start in range(0, len(block), _BATCH_SIZE):
            batch = _convert_to_float64(block[start : start + _BATCH_SIZE])
            samples: list[Sample | None] = [None] * len(batch)
            if batch.shape[1] == num_points and are_clouds_valid(batch):
                results = zip(may_have_outliers(batch), *compute_normalization(batch), strict=True)
                samples = [
                    None if is_suspect else Sample(cloud, 0, None, center, float(scale))
                    for is_suspect, cloud, center, scale in results
                ]
            for points, sample in zip(batch, samples, strict=True):
                try:
                    yield points, sample or sample_shape(Shape(points), num_points, seed)
                except InputError as error:
                    yield points, error


def _sample_surface(
    vertices: np.ndarray, triangles: np.ndarray, num_points: int, seed: int
) -> np.ndarray:
    # One contiguous row per axis makes this several times faster than `np.cross`.
    triangle_vertices = np.ascontiguousarray(vertices.T).take(triangles.T, axis=1)
    (ax, bx), (ay, by), (az, bz) = edges = triangle_vertices[:, 1:] - triangle_vertices[:, :1]
    areas = np.sqrt((ay * bz - az * by) ** 2 + (az * bx - ax * bz) ** 2 + (ax * by - ay * bx) ** 2)
    # Rounding error gives collinear triangles a small nonzero area.
    if not len(areas) or areas.sum() <= 1e-12 * max(edges.max(), -edges.min()) ** 2:
        raise InputError(
            f"is degenerate: its {len(areas):,} triangles have no area; expected a positive "
            "surface area"
        )
    rng, cumulative_areas = np.random.default_rng(seed), np.cumsum(areas)
    faces = np.searchsorted(cumulative_areas, rng.random(num_points) * cumulative_areas[-1])
    # A uniform point in the parallelogram is reflected into the triangle.
    weights = rng.random((num_points, 2))
    weights = np.abs(weights - (weights.sum(axis=1, keepdims=True) > 1))
    return ((edges[..., faces] * weights.T).sum(axis=1) + triangle_vertices[:, 0, faces]).T
