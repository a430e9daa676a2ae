"""The duplicate test for shapes.

It tolerates another position, scale, sampling or triangulation, and quarter turns, which change
the up axis. A mirror image is a different shape. Lengths are in units of a shape's radius.
"""

import itertools
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pc_osal.clouds.sampling import DENSE_RATIO
from pc_osal.clouds.surface_distances import CloudSurface, MeshSurface, fit_alignment
from pc_osal.models.duplicates import DuplicateTest
from pc_osal.rendering.geometry import Geometry, compute_bounds

_ORDER = 6
"""The number of cosine frequencies along each axis."""
_RANGE = 2.2
"""The half-width of the cosines' domain, in standard deviations."""
_MIN_VARIANCE_FRACTION = 1e-3
_CHUNK_SIZE = 16
_MAX_COEFFICIENT_DISTANCE = 0.45
"""Two independent samplings of one surface with 1,024 points are about 0.25 apart."""
_MAX_DOWNSAMPLED_DISTANCE = 0.8
"""Downsampling a dense cloud changes the density where surfaces overlap."""
_MAX_POINT_DIFFERENCE = 1e-3
_MAX_AREA_DIFFERENCE, _MAX_PROPORTION_DIFFERENCE = 0.015, 0.008
_MESH_TOLERANCE, _MAX_NOISE_TOLERANCE = 0.006, 0.02
_OUTLIER_FRACTION = 0.01
_PROBE_COUNT, _BLOCK_SIZE = 256, 128
_MIN_DISTINCT_COUNT = 256
"""With fewer points, different objects are statistically alike, so the points must coincide."""
_MAX_SPACING_RATIO, _MAX_HEIGHT_RATIO, _MAX_GAP_FRACTION = 1.12, 1.2, 0.015
_MAX_INITIAL_SPACING_RATIO = 1.6

_PERMUTATIONS = list(itertools.permutations(range(3)))
_FREQUENCIES = np.indices((_ORDER,) * 3).reshape(3, -1)
_PERMUTED_INDICES = np.stack(
    [np.ravel_multi_index(_FREQUENCIES[np.argsort(axes)], (_ORDER,) * 3) for axes in _PERMUTATIONS]
)
_ORBITS = torch.from_numpy(_PERMUTED_INDICES.T[(np.diff(_FREQUENCIES, axis=0) >= 0).all(0)])
"""[56, 6]: the coefficients that a permutation of the axes exchanges."""


class _QuarterTurns(NamedTuple):
    """The 24 rotations that map the axes to each other; the first is the identity."""

    matrices: np.ndarray
    indices: np.ndarray
    signs: np.ndarray
    """The coefficients of `points @ matrices[i].T` are `signs[i] * coefficients[indices[i]]`."""


def _list_quarter_turns() -> _QuarterTurns:
    turns = [
        (matrix, indices, np.prod(signs[:, None] ** _FREQUENCIES, 0).astype(np.float32))
        for axes, indices in zip(_PERMUTATIONS, _PERMUTED_INDICES, strict=True)
        for signs in np.array([*itertools.product((1, -1), repeat=3)])
        if np.linalg.det(matrix := signs[:, None] * np.eye(3)[list(axes)]) > 0
    ]
    return _QuarterTurns(*map(np.stack, zip(*turns, strict=True)))


_TURNS = _list_quarter_turns()


class _Moments(NamedTuple):
    """Integrals over a mesh's surface, which do not depend on its triangulation."""

    center: np.ndarray
    radius: float
    """The root mean square distance from `center`."""
    proportions: np.ndarray
    """[3]: the standard deviation along each axis, divided by `radius`."""
    area: float
    """Divided by the square of `radius`."""


def _compute_moments(triangles: np.ndarray) -> _Moments | None:
    first, second, third = triangles.transpose(1, 0, 2)
    areas = np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2
    if not areas.any():
        return None
    weights, sums = areas / areas.sum(), first + second + third
    center = weights @ sums / 3
    variances = weights @ (first**2 + second**2 + third**2 + sums**2) / 12 - center**2
    radius = math.sqrt(variances.sum())
    return _Moments(center, radius, np.sqrt(variances.clip(0)) / radius, areas.sum() / radius**2)


class _Profile:
    def __init__(self, cloud: np.ndarray, load_geometry: Callable[[], Geometry | None]) -> None:
        self.cloud, self._load_geometry = cloud, load_geometry

    @cached_property
    def coefficients(self) -> np.ndarray:
        return _compute_cosine_coefficients(torch.tensor(self.cloud[None]))[0][0].numpy()

    @cached_property
    def points(self) -> np.ndarray:
        """The points of `cloud`, without the repetitions that pad a sparse one."""
        indices = np.unique(self.cloud @ [1, math.e, math.pi], return_index=True)[1]
        return self.cloud[np.sort(indices)].astype(np.float64)

    @property
    def probe(self) -> np.ndarray:
        return self.points[:: max(1, len(self.points) // _PROBE_COUNT)]

    @property
    def moments(self) -> _Moments | None:
        """None unless the shape is a mesh."""
        return self._summary[0]

    @property
    def is_downsampled(self) -> bool:
        return self._summary[1]

    @cached_property
    def _summary(self) -> tuple[_Moments | None, bool]:
        if (geometry := self._load_geometry()) is None:
            return None, False
        if geometry.triangles is None:
            return None, len(geometry.points) > DENSE_RATIO * len(self.cloud)
        return _compute_moments(geometry.points.astype(np.float64)[geometry.triangles]), False

    @cached_property
    def cloud_surface(self) -> CloudSurface:
        return CloudSurface(self.points)

    def load_triangles(self) -> np.ndarray:
        """Return a mesh's float64 triangles [F, 3, 3], which are too large to cache."""
        geometry = self._load_geometry()
        assert geometry is not None
        return geometry.points.astype(np.float64)[geometry.triangles]


class _Transform(NamedTuple):
    rotation: np.ndarray
    scale: float
    shift: np.ndarray

    def map_points(self, points: np.ndarray) -> np.ndarray:
        return self.scale * points @ self.rotation.T + self.shift

    def compute_inverse(self) -> "_Transform":
        return _Transform(self.rotation.T, 1 / self.scale, -self.shift @ self.rotation / self.scale)


class ShapeDuplicateTest(DuplicateTest):
    """Compares normalized clouds [N, 3] and, where they are available, their meshes."""

    key = "shape-fingerprint2"
    max_distance = _MAX_COEFFICIENT_DISTANCE

    def compute_fingerprints(self, samples: Tensor) -> Tensor:
        """The fingerprints are invariant to exchanging and reversing the axes."""
        parts = map(_compute_cosine_coefficients, samples.split(_CHUNK_SIZE))
        coefficients, proportions = map(torch.cat, zip(*parts, strict=True))
        orbits = np.sort(coefficients.abs()[:, _ORBITS].numpy()).reshape(len(samples), -1)
        return torch.cat([torch.from_numpy(orbits), proportions.log().sort().values], 1)

    def create_profile(
        self, sample: np.ndarray, load_geometry: Callable[[], Geometry | None]
    ) -> _Profile:
        return _Profile(sample, load_geometry)

    def screen_pair(self, first: _Profile, second: _Profile) -> float | None:
        if _are_identical(first.cloud, second.cloud):
            return 1.0
        if first.moments and second.moments:
            ratio = first.moments.area / second.moments.area
            differences = np.sort(first.moments.proportions) - np.sort(second.moments.proportions)
            if (
                abs(math.log(ratio)) > _MAX_AREA_DIFFERENCE
                or np.abs(differences).max() > _MAX_PROPORTION_DIFFERENCE
            ):
                return 0.0
        return 0.0 if _find_rotation(first, second) is None else None

    def verify_pair(self, first: _Profile, second: _Profile) -> float:
        """The similarity is 1 minus the distance within which 99% of the points lie."""
        if not second.moments and (first.moments or len(first.points) > len(second.points)):
            first, second = second, first
        if (rotation := _find_rotation(first, second)) is None or len(first.points) < 4:
            return 0.0
        if first.moments:
            gap = _measure_mesh_gap(first, second, rotation)
        elif second.moments:
            gap = _measure_cloud_to_mesh_gap(first, second, rotation)
        else:
            gap = _measure_cloud_gap(first, second, rotation)
        return 0.0 if gap is None else 1 - max(gap, 1e-6)


def _compute_cosine_coefficients(clouds: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosine transform [n, `_ORDER`^3] of the points' density, and proportions [n, 3].

    Each axis is scaled to unit variance first, so that thin shapes are resolved too.
    """
    points = clouds.mT.contiguous().float()
    variances = points.square().mean(2)
    total = variances.sum(1, keepdim=True) + 1e-12
    proportions = (variances / total + _MIN_VARIANCE_FRACTION).sqrt()
    scaled = (points / (_RANGE * proportions * total.sqrt())[..., None]).clamp_(-1, 1)
    angles = scaled.add_(1)[:, :, None] * (torch.arange(_ORDER)[:, None] * (math.pi / 2))
    x, y, z = angles.cos_().unbind(1)
    sums = (x[:, :, None] * y[:, None]).flatten(1, 2) @ z.mT
    return sums.flatten(1) / points.shape[2], proportions


def _are_identical(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two clouds have the same points in any order or after a quarter turn."""
    if first.shape != second.shape:
        return False
    if np.abs(np.sort(first, 0) - np.sort(second, 0)).max() < _MAX_POINT_DIFFERENCE / 10:
        return True
    differences = np.abs(_TURNS.matrices @ first[:4].T - second[:4].T).max((1, 2))
    return any(
        np.abs(first @ matrix.T - second).max() < _MAX_POINT_DIFFERENCE
        for matrix in _TURNS.matrices[differences < _MAX_POINT_DIFFERENCE]
    )


def _find_rotation(first: _Profile, second: _Profile) -> np.ndarray | None:
    """Return the quarter turn that makes `first` resemble `second`: the identity if possible."""
    differences = _TURNS.signs * first.coefficients[_TURNS.indices] - second.coefficients
    distances = np.linalg.norm(differences, axis=1)
    is_unturned = distances[0] <= max(_MAX_COEFFICIENT_DISTANCE, 1.2 * distances.min())
    index = 0 if is_unturned else distances.argmin()
    is_downsampled = first.is_downsampled != second.is_downsampled
    limit = _MAX_DOWNSAMPLED_DISTANCE if is_downsampled else _MAX_COEFFICIENT_DISTANCE
    return _TURNS.matrices[index] if distances[index] <= limit else None


def _measure_mesh_gap(first: _Profile, second: _Profile, rotation: np.ndarray) -> float | None:
    """Return the distance between two meshes, or None if it exceeds the tolerance."""
    assert first.moments
    assert second.moments
    scale = second.moments.radius / first.moments.radius
    shift = second.moments.center - scale * rotation @ first.moments.center
    forward, gaps = _Transform(rotation, scale, shift), []
    for source, target, transform in (
        (first, second, forward),
        (second, first, forward.compute_inverse()),
    ):
        surface = MeshSurface(target.load_triangles())
        gap = _measure_gap(transform.map_points(source.points), surface, _MESH_TOLERANCE)
        if gap is None:
            return None
        gaps.append(gap)
    return max(gaps)


def _measure_cloud_to_mesh_gap(
    cloud: _Profile, mesh: _Profile, rotation: np.ndarray
) -> float | None:
    """Return the distance of `cloud` from `mesh`; None unless it lies on and covers the mesh."""
    if len(cloud.points) < _MIN_DISTINCT_COUNT // 4:
        return None
    triangles = mesh.load_triangles()
    if not (estimates := _estimate_transforms(cloud, mesh, rotation, triangles.reshape(-1, 3))):
        return None
    surface = MeshSurface(triangles)
    transform = _refine_transform(estimates, cloud.probe, surface)
    contacts = cloud.cloud_surface.find_contacts(
        transform.compute_inverse().map_points(mesh.points)
    )
    if _has_gaps(contacts.distances, cloud.cloud_surface.own_contacts.distances):
        return None
    noise = np.median(surface.find_contacts(transform.map_points(cloud.probe)).distances)
    tolerance = np.clip(5 * noise, _MESH_TOLERANCE, _MAX_NOISE_TOLERANCE)
    return _measure_gap(transform.map_points(cloud.points), surface, tolerance)


def _measure_cloud_gap(first: _Profile, second: _Profile, rotation: np.ndarray) -> float | None:
    """Return the distance between two clouds, or None if they sample different surfaces.

    For one surface, a point is about as far from the other cloud as from its own. `first` must not
    have more points than `second`.
    """
    if not (estimates := _estimate_transforms(first, second, rotation, second.points)):
        return None
    forward = _refine_transform(estimates, first.probe, second.cloud_surface)
    ratios, gaps = [], []
    for source, target, transform in (
        (first, second, forward),
        (second, first, forward.compute_inverse()),
    ):
        contacts = target.cloud_surface.find_contacts(transform.map_points(source.points))
        gaps.append(float(np.quantile(contacts.distances, 1 - _OUTLIER_FRACTION)))
        if len(first.points) < _MIN_DISTINCT_COUNT:
            is_subset = gaps[0] < _MESH_TOLERANCE and 2 * len(first.points) >= len(second.points)
            return gaps[0] if is_subset else None
        own = target.cloud_surface.own_contacts
        if _has_gaps(contacts.distances, own.distances):
            return None
        ratios.append([np.abs(each.heights).mean() for each in (contacts, own)])
    between, within = np.sum(ratios, 0)
    return max(gaps) if between <= _MAX_HEIGHT_RATIO * within + 1e-4 else None


def _has_gaps(distances: np.ndarray, own_distances: np.ndarray) -> bool:
    """Return whether `distances` to a cloud exceed those between its own neighboring points."""
    limit = 1.25 * np.quantile(own_distances, 1 - _OUTLIER_FRACTION)
    return bool(
        distances.mean() > _MAX_SPACING_RATIO * own_distances.mean()
        or (distances > limit).mean() > _MAX_GAP_FRACTION
    )


def _measure_gap(points: np.ndarray, surface: MeshSurface, tolerance: float) -> float | None:
    """Return the 99th percentile of the distances to `surface`; None above `tolerance`."""
    parts, outlier_count = [], 0
    for start in range(0, len(points), _BLOCK_SIZE):
        parts.append(surface.find_contacts(points[start : start + _BLOCK_SIZE]).distances)
        outlier_count += int((parts[-1] > tolerance).sum())
        if outlier_count > _OUTLIER_FRACTION * len(points):
            return None
    return float(np.quantile(np.concatenate(parts), 1 - _OUTLIER_FRACTION))


def _estimate_transforms(
    source: _Profile, target: _Profile, rotation: np.ndarray, vertices: np.ndarray
) -> list[_Transform]:
    """Return those estimates that bring `source` near `target`, which `vertices` span.

    Moments suit shapes with thin extremities, and bounding boxes those with flat sides.
    """
    points, surface, transforms = source.points @ rotation.T, target.cloud_surface, []
    for (center, size), (target_center, target_size) in (
        (_measure_spread(points), _measure_spread(target.points)),
        (_measure_box(points), _measure_box(vertices)),
    ):
        scale = target_size / size
        transform = _Transform(rotation, scale, target_center - scale * center)
        distance = surface.find_contacts(transform.map_points(source.probe)).distances.mean()
        if distance <= _MAX_INITIAL_SPACING_RATIO * surface.own_contacts.distances.mean():
            transforms.append(transform)
    return transforms


def _refine_transform(
    transforms: list[_Transform], points: np.ndarray, surface: MeshSurface | CloudSurface
) -> _Transform:
    """Return the best of `transforms`, refined to move `points` onto `surface`."""
    best = min(
        transforms, key=lambda t: surface.find_contacts(t.map_points(points)).distances.mean()
    )
    factor, offset = fit_alignment(best.map_points(points), surface)
    return _Transform(best.rotation, factor * best.scale, factor * best.shift + offset)


def _measure_spread(points: np.ndarray) -> tuple[np.ndarray, float]:
    return points.mean(0), math.sqrt(points.var(0).sum())


def _measure_box(points: np.ndarray) -> tuple[np.ndarray, float]:
    minimum, maximum = compute_bounds(points)
    return (minimum + maximum) / 2, math.dist(minimum, maximum)
