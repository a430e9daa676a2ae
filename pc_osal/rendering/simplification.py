"""Reduction of a `Geometry` to a fixed budget, in time that is nearly linear in its size."""

from dataclasses import replace

import numpy as np

from pc_osal.rendering.geometry import Geometry, compute_bounds

MAX_TRIANGLE_COUNT = 100_000
MAX_POINT_COUNT = 200_000
"""The budget of a cloud. A mesh has at most three points per triangle."""

_MIN_BATCH_BUDGET = 4000
_GRID_BITS = 16
_THIN_PART_REFINEMENTS = 2
_REFINEMENT_FACTOR = 4


def simplify_geometry(
    geometry: Geometry,
    max_triangle_count: int = MAX_TRIANGLE_COUNT,
    max_point_count: int = MAX_POINT_COUNT,
) -> Geometry:
    """Return `geometry` within the budget. A mesh loses its unused and duplicate points.

    A cloud is reduced to a random subset, and a mesh by vertex clustering.
    """
    if geometry.triangles is None:
        if len(geometry.points) <= max_point_count:
            return geometry
        indices = np.random.default_rng(0).choice(len(geometry.points), max_point_count, False)
        return _select_points(geometry, np.sort(indices))
    mesh = _merge_duplicate_points(_remove_unused_points(geometry))
    return _decimate_mesh(mesh, max_triangle_count)


def simplify_for_batch(geometry: Geometry, total_budget: int, shape_count: int) -> Geometry:
    """Return `geometry` with its part of `total_budget` triangles or points, and at least 4,000."""
    budget = max(total_budget // shape_count, _MIN_BATCH_BUDGET)
    size = len(geometry.points if geometry.triangles is None else geometry.triangles)
    return geometry if size <= budget else simplify_geometry(geometry, budget, budget)


def _select_points(geometry: Geometry, indices: np.ndarray) -> Geometry:
    colors = None if geometry.colors is None else geometry.colors.take(indices, axis=0)
    return replace(geometry, points=geometry.points.take(indices, axis=0), colors=colors)


def _get_triangles(mesh: Geometry) -> np.ndarray:
    assert mesh.triangles is not None
    return mesh.triangles


def _remove_unused_points(mesh: Geometry) -> Geometry:
    is_used = np.zeros(len(mesh.points), bool)
    is_used[mesh.triangles] = True
    if is_used.all():
        return mesh
    triangles = (np.cumsum(is_used, dtype=np.int32) - 1).take(_get_triangles(mesh))
    return replace(_select_points(mesh, np.flatnonzero(is_used)), triangles=triangles)


def _merge_duplicate_points(mesh: Geometry) -> Geometry:
    """Merge the points of equal position and color, if most triangles have their own, as in STL."""
    if len(mesh.points) <= len(_get_triangles(mesh)):
        return mesh
    keys = _compute_cell_keys(_normalize_to_unit_cube(mesh.points), 2**_GRID_BITS - 1)
    if mesh.colors is not None:
        keys = keys << 15 | (mesh.colors >> 3) @ np.array([1, 2**5, 2**10])
    labels, count = _label_equal_keys(keys)
    indices = np.empty(count, np.intp)
    indices[labels] = np.arange(len(labels))
    return replace(_select_points(mesh, indices), triangles=labels.take(_get_triangles(mesh)))


def _decimate_mesh(mesh: Geometry, max_count: int) -> Geometry:
    """Merge the points in each cell of a grid that leaves at most `max_count` triangles."""
    resolution = 0.0
    while len(triangles := _get_triangles(mesh)) > max_count:
        unit_points = _normalize_to_unit_cube(mesh.points)
        corners = np.ascontiguousarray(triangles.T)
        # The number of triangles on a surface is proportional to the square of the resolution.
        resolution *= (0.9 * max_count / len(triangles)) ** 0.5
        resolution = resolution or _choose_resolution(unit_points, corners, 0.9 * max_count)
        labels, count = _cluster_points(unit_points, corners, resolution)
        corners = labels.take(corners)
        kept = np.flatnonzero(_has_distinct_corners(corners))
        # Of the triangles between the same three clusters, one suffices.
        keys = np.sort(corners[:, kept], axis=0).T @ np.array([count * count, count, 1])
        kept = kept[np.unique(keys, return_index=True)[1]]
        if not len(kept):  # All triangles are tiny and isolated.
            kept = np.linspace(0, len(triangles) - 1, max_count).astype(np.intp)
        else:
            colors = None if mesh.colors is None else _average_rows(mesh.colors, labels)
            mesh = replace(mesh, points=_average_rows(mesh.points, labels), colors=colors)
            triangles = corners.T
        face_colors = None if mesh.face_colors is None else mesh.face_colors[kept]
        mesh = _remove_unused_points(
            replace(mesh, triangles=triangles[kept], face_colors=face_colors)
        )
    return mesh


def _choose_resolution(unit_points: np.ndarray, corners: np.ndarray, count: float) -> float:
    """Bisect for the cells per side that keep about `count` triangles, on a sample of them."""
    sample = np.random.default_rng(0).integers(corners.shape[1], size=50_000)
    sample_points = unit_points.take(corners[:, sample].ravel(), axis=1)
    lower, upper = 2.0, 2.0**_GRID_BITS / _REFINEMENT_FACTOR**_THIN_PART_REFINEMENTS - 1
    for _ in range(8):
        middle = (lower * upper) ** 0.5
        is_kept = _has_distinct_corners(_compute_cell_keys(sample_points, middle).reshape(3, -1))
        lower, upper = (
            (lower, middle) if is_kept.mean() * corners.shape[1] > count else (middle, upper)
        )
    return lower


def _cluster_points(
    unit_points: np.ndarray, corners: np.ndarray, resolution: float
) -> tuple[np.ndarray, int]:
    """Return each point's cluster and the cluster count.

    A part that is thinner than a cell collapses to edges that belong to no remaining triangle. The
    points of such parts are clustered again on a finer grid.
    """
    labels, count = _label_equal_keys(_compute_cell_keys(unit_points, resolution))
    for _ in range(_THIN_PART_REFINEMENTS):
        clusters = labels.take(corners)
        is_kept = _has_distinct_corners(clusters)
        minimum, maximum = clusters.min(axis=0), clusters.max(axis=0)
        collapsed = np.flatnonzero(~is_kept & (minimum != maximum))
        first, second, third = np.sort(clusters[:, is_kept], axis=0).astype(np.int64)
        edges = np.concatenate([first << 32 | second, second << 32 | third, first << 32 | third])
        collapsed_edges = minimum[collapsed].astype(np.int64) << 32 | maximum[collapsed]
        edges = np.sort(np.append(edges, np.iinfo(np.int64).max))
        corners = corners[
            :, collapsed[edges[np.searchsorted(edges, collapsed_edges)] != collapsed_edges]
        ]
        if not corners.size:
            break
        resolution *= _REFINEMENT_FACTOR
        indices = np.unique(corners)
        fine_labels, fine_count = _label_equal_keys(
            _compute_cell_keys(unit_points[:, indices], resolution)
        )
        labels[indices], count = fine_labels + count, count + fine_count
    return labels, count


def _normalize_to_unit_cube(points: np.ndarray) -> np.ndarray:
    """Return `points` [N, 3] as [3, N] in [0, 1], scaled uniformly."""
    minimum, maximum = compute_bounds(points)
    return (np.ascontiguousarray(points.T) - minimum[:, None]) / ((maximum - minimum).max() or 1)


def _compute_cell_keys(unit_points: np.ndarray, resolution: float) -> np.ndarray:
    x, y, z = (unit_points * np.float32(resolution)).astype(np.int64)
    return (x << _GRID_BITS | y) << _GRID_BITS | z


def _label_equal_keys(keys: np.ndarray) -> tuple[np.ndarray, int]:
    unique_keys, labels = np.unique(keys, return_inverse=True)
    return labels.astype(np.int32), len(unique_keys)


def _has_distinct_corners(corners: np.ndarray) -> np.ndarray:
    first, second, third = corners
    return (first != second) & (second != third) & (first != third)


def _average_rows(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the mean of the rows of `values` [N, 3] with each label, in the same dtype."""
    sums = np.stack([np.bincount(labels, column) for column in values.T], axis=1)
    return (sums / np.maximum(np.bincount(labels), 1)[:, None]).astype(values.dtype)
