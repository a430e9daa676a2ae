"""Estimation of the surface normals and the point spacing of a cloud."""

from typing import NamedTuple

import numpy as np

_MAX_ANCHOR_COUNT = 16_384
"""Normals are estimated for at most this many points; the others copy the nearest one's."""
_NEIGHBOR_COUNT = 10
_MAX_SPARSE_COUNT = 2048
_RADIUS_RANGE = (0.001, 0.025)
"""As fractions of the bounding box's largest side."""
_SPHERE_RADIUS_RANGE = (0.007, 0.023)
"""As fractions of the bounding box's diagonal."""
_FACE_TONES = np.float32([0.05, 0.5, 1.0])
"""The tones of surfaces with normals along x, y and z."""


class Splats(NamedTuple):
    normals: np.ndarray
    """float32 [N, 3]: unit vectors with arbitrary signs."""
    radius: float
    """Leaves gaps between the points of a sparse cloud, and closes them in a dense one."""
    display_radius: float
    """The radius in pictures for people. It differs from `radius` only for a sparse cloud."""
    tones: np.ndarray | None
    """For a sparse cloud, float32 [N] in [0, 1]: the lightness by orientation, 1 if horizontal."""


def estimate_splats(points: np.ndarray) -> Splats:
    """Return the `Splats` of float32 `points` [N, 3], which may contain duplicates."""
    from scipy.spatial import KDTree

    anchors = points
    if len(points) > _MAX_ANCHOR_COUNT:
        anchors = points[np.random.default_rng(0).choice(len(points), _MAX_ANCHOR_COUNT, False)]
    # Small clouds are padded with duplicate points, which must not count as neighbors.
    keys = anchors.astype(np.float64) @ (1, np.pi, np.e**2)
    subsampling_ratio = len(anchors) / len(points)
    _, unique_indices, nearest = np.unique(keys, return_index=True, return_inverse=True)
    anchors = anchors[unique_indices]
    tree = KDTree(anchors, balanced_tree=False)
    distances, neighbors = tree.query(anchors, range(1, min(_NEIGHBOR_COUNT, len(anchors)) + 1))
    if subsampling_ratio < 1:
        nearest = tree.query(points, eps=1)[1]

    spacing = np.median(distances[:, :4][:, -1]) * subsampling_ratio**0.5
    size = (tree.maxes - tree.mins).max() or 1
    is_sparse, normals = len(anchors) <= _MAX_SPARSE_COUNT, _fit_normals(anchors[neighbors])
    ideal_radius = spacing * (0.62 if is_sparse else 1.1)
    radius = float(np.clip(ideal_radius / size, *_RADIUS_RANGE) * size)
    if not is_sparse:
        return Splats(normals[nearest], radius, radius, None)
    diagonal = np.linalg.norm(tree.maxes - tree.mins) or 1
    sphere_radius = float(np.clip(ideal_radius / diagonal, *_SPHERE_RADIUS_RANGE) * diagonal)
    # Squaring the smoothed weights keeps edges sharp where a neighborhood spans two faces.
    axis_weights = np.square(np.square(normals)[neighbors].mean(axis=1))
    tones = axis_weights @ _FACE_TONES / axis_weights.sum(axis=1)
    return Splats(normals[nearest], radius, sphere_radius, tones[nearest])


def _fit_normals(neighborhoods: np.ndarray) -> np.ndarray:
    """Return float32 [M, 3]: the direction of least variance in each of [M, k, 3]."""
    centered = neighborhoods - neighborhoods.mean(axis=1, keepdims=True, dtype=np.float64)
    covariances = centered.transpose(0, 2, 1) @ centered
    # The adjugate is close to a multiple of the normal's outer product with itself, so its largest
    # row gives the normal without an eigendecomposition.
    adjugates = np.cross(covariances[:, [1, 2, 0]], covariances[:, [2, 0, 1]])
    normals = adjugates[np.arange(len(adjugates)), np.einsum("mii->mi", adjugates).argmax(axis=1)]
    normals[~normals.any(axis=1), 2] = 1  # Collinear points have no normal.
    return (normals / np.linalg.norm(normals, axis=1, keepdims=True)).astype(np.float32)
