"""Detection of the points of a cloud that are not part of its object."""

import numpy as np

_PROBE_COUNT = 256
_MIN_POINT_COUNT = 20
_CORE_FRACTION = 0.9
"""The core is the sphere around the median that contains this fraction of the points."""
_NEAR_RADIUS = 2
"""In core radii. No point within this distance is a stray."""
_MIN_SHRINKAGE = 3
"""Strays are dropped only if they shrink the object by this factor."""
_MAX_STRAY_FRACTION = 0.05
_MIN_PART_FRACTION = 0.01
_MIN_PART_POINTS = 8
_MAX_PART_DISTANCE = 10
"""In core radii. A detached cluster of at least the minimum size is a part up to this distance."""
_MIN_ZERO_COUNT = 3


def may_have_outliers(clouds: np.ndarray) -> np.ndarray:
    """Return bool [n], False for each of finite `clouds` [n, N, 3] that has no outliers."""
    radii, core_radii, _ = _measure_radii(clouds)
    has_zeros = np.count_nonzero(_is_zero(clouds), axis=-1) >= _MIN_ZERO_COUNT
    return has_zeros | (radii.max(axis=-1) > _MIN_SHRINKAGE * core_radii)


def find_missing_returns(points: np.ndarray) -> np.ndarray | None:
    """Return bool [N] for the rows `0 0 0` if they encode missing returns or padding, else None.

    A real point at the origin is repeated no more often than other points are.
    """
    is_zero = _is_zero(points)
    if not _MIN_ZERO_COUNT <= (zero_count := np.count_nonzero(is_zero)) < len(points):
        return None
    others = points[~is_zero]
    probes = others[:: len(others) // 8 + 1]
    repeats = [(others[others[:, 0] == probe[0]] == probe).all(axis=1).sum() for probe in probes]
    return is_zero if zero_count > 2 * np.median(repeats) else None


def find_stray_points(points: np.ndarray) -> np.ndarray | None:
    """Return bool [N] for the few distant points that would shrink the object; None if none do.

    A distant point is kept if a chain of points connects it to the object, with gaps of up to
    about one core radius, so a thin part such as an antenna is not cut.
    """
    if len(points) < _MIN_POINT_COUNT:
        return None
    radii, core_radius, center = _measure_radii(points)
    if not 0 < _MIN_SHRINKAGE * core_radius < radii.max():
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    outer = np.flatnonzero(radii > core_radius)
    # A grid bounds the number of neighbors of a point, whatever the density.
    cells = np.rint((points[outer] - center) * (2 / core_radius))
    cells, cell_indices = np.unique(cells, axis=0, return_inverse=True)
    pairs = KDTree(cells).query_pairs(2.5, output_type="ndarray")
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(len(cells),) * 2)
    components = connected_components(graph, directed=False)[1][cell_indices.ravel()]
    sizes = np.bincount(components)
    distances = np.full(len(sizes), np.inf)
    np.minimum.at(distances, components, radii[outer] / core_radius)
    is_part = sizes > max(_MIN_PART_POINTS, _MIN_PART_FRACTION * len(points))
    is_kept = distances <= np.where(is_part, _MAX_PART_DISTANCE, _NEAR_RADIUS)
    is_stray = np.zeros(len(points), bool)
    is_stray[outer] = ~is_kept[components]
    is_few = np.count_nonzero(is_stray) <= max(3, _MAX_STRAY_FRACTION * len(points))
    return is_stray if is_few and radii.max() > _MIN_SHRINKAGE * radii[~is_stray].max() else None


def _is_zero(points: np.ndarray) -> np.ndarray:
    return (points[..., 0] == 0) & (points[..., 1] == 0) & (points[..., 2] == 0)


def _measure_radii(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distances [..., N] of `points` from the center, the core radius and the center."""
    count = points.shape[-2]
    probes = np.arange(count)
    if count > _PROBE_COUNT:  # Multiples of the golden ratio follow no period of a scan.
        probes = (np.arange(_PROBE_COUNT) * 0.6180339887498949 % 1 * count).astype(int)
    center = np.sort(points[..., probes, :], axis=-2)[..., len(probes) // 2, None, :]
    squares = sum(np.square(points[..., axis] - center[..., axis]) for axis in range(3))
    radii: np.ndarray = np.sqrt(np.asarray(squares))
    core_rank = min(int(_CORE_FRACTION * len(probes)), max(len(probes) - 4, 0))
    return radii, np.sort(radii[..., probes], axis=-1)[..., core_rank], center
