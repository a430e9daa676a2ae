"""Distances from points to a mesh or to the surface that a cloud samples, and alignment by them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree

_BLOCK_ELEMENT_COUNT = 2**19
_CONVERGED_STEP = 1e-4


class Contacts(NamedTuple):
    """The relation of each of n points to its nearest piece of a surface."""

    distances: np.ndarray
    """[n]"""
    normals: np.ndarray
    """[n, 3]: the unit normal of that piece."""
    heights: np.ndarray
    """[n]: the signed distance from its plane."""


class MeshSurface:
    """`triangles` [F, 3, 3], as the planes that bound each of them."""

    alignment_steps, outlier_factor = 12, 4.0
    """The few points on the ends of a thin shape must not count as outliers."""

    def __init__(self, triangles: np.ndarray) -> None:
        edges = np.roll(triangles, -1, 1) - triangles
        normals = np.cross(edges[:, 0], edges[:, 1])
        has_area = np.linalg.norm(normals, axis=1) > 1e-9
        triangles, edges, normals = triangles[has_area], edges[has_area], normals[has_area, None]
        directions = _normalize_vectors(
            np.concatenate([normals, -normals, np.cross(edges, normals)], 1)
        )
        offsets = -np.einsum("fpi,fpi->fp", directions, triangles[:, [0, 0, 0, 1, 2]])
        planes = np.concatenate([directions, offsets[..., None]], 2)
        self._planes = torch.tensor(planes.T.copy(), dtype=torch.float32)  # [4, 5, F]

    def find_contacts(self, points: np.ndarray) -> Contacts:
        """The distance is the largest from a triangle's planes, a lower bound of the Euclidean."""
        homogeneous = torch.tensor(np.c_[points, np.ones(len(points))], dtype=torch.float32)
        planes = self._planes.flatten(1)
        by_face = (
            (block @ planes).view(len(block), 5, -1).amax(1).numpy()
            for block in homogeneous.split(max(4, _BLOCK_ELEMENT_COUNT // planes.shape[1]))
        )
        faces = np.concatenate([distances.argmin(1) for distances in by_face])
        nearest = self._planes[:, :, faces].numpy()
        heights = np.einsum("ni,ipn->pn", homogeneous.numpy(), nearest)
        return Contacts(heights.max(0), nearest[:3, 0].T, heights[0])


class CloudSurface:
    """At least four distinct `points` [N, 3]. Any three neighbors span a piece of the surface."""

    alignment_steps, outlier_factor = 5, 1.0
    """Pieces that span an edge are wrong, so the alignment is robust, and never exact."""

    def __init__(self, points: np.ndarray) -> None:
        self._tree = KDTree(points, balanced_tree=False)

    @cached_property
    def own_contacts(self) -> Contacts:
        """The contacts of each point with the surface of the other points."""
        return self.find_contacts(self._tree.data, skipped_count=1)

    def find_contacts(self, points: np.ndarray, skipped_count: int = 0) -> Contacts:
        """The distance is that to the nearest point."""
        distances, indices = self._tree.query(points, skipped_count + np.arange(1, 4))
        first, second, third = self._tree.data[indices.T]
        normals = _normalize_vectors(np.cross(second - first, third - first))
        return Contacts(distances[:, 0], normals, np.einsum("ni,ni->n", normals, points - first))


def fit_alignment(
    points: np.ndarray, surface: MeshSurface | CloudSurface
) -> tuple[float, np.ndarray]:
    """Return the scale and the shift [3] that move `points` [n, 3] onto a nearby `surface`.

    This is point-to-plane ICP without rotation, with Cauchy weights.
    """
    scale, shift = 1.0, np.zeros(3)
    for _ in range(surface.alignment_steps):
        _, normals, heights = surface.find_contacts(scale * points + shift)
        width = surface.outlier_factor * np.abs(heights).mean() + 1e-6
        weights = 1 / (1 + (heights / width) ** 2)
        design = np.c_[np.einsum("ni,ni->n", normals, points), normals]
        weighted = design.T * weights
        # The damping fixes the directions that the surface leaves free, as along a cylinder.
        step = -np.linalg.solve(weighted @ design + 0.03 * np.eye(4), weighted @ heights)
        scale, shift = scale + step[0], shift + step[1:]
        if np.abs(step).max() < _CONVERGED_STEP:
            break
    return scale, shift


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-30)[..., None]
