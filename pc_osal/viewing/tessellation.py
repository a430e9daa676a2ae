"""Conversion of a `Geometry` to the colored triangles that a window draws for one view."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pc_osal.rendering.geometry import Geometry, compute_bounding_sphere
from pc_osal.rendering.renderer import (
    compute_brightness,
    compute_point_brightness,
    compute_sphere_colors,
)
from pc_osal.viewing.preview import get_base_color

_CONE_SEGMENT_COUNT = 8
_MESH_DEPTH_WEIGHT = 0.25
_WIRE_DEPTH_BIAS = 3


class Triangles(NamedTuple):
    vertices: np.ndarray
    """[V, 3]: (right, up, toward the camera) in pixels from the shape's center."""
    colors: np.ndarray
    """[V, 3] in [0, 255]."""
    indices: np.ndarray
    """[T, 3], independent of the view."""


@dataclass(frozen=True)
class PositionedShape:
    """A shape that fills a circle of `radius` pixels at `center`, measured from the top left."""

    geometry: Geometry
    center: tuple[float, float]
    radius: float

    def compute_triangles(self, rotation: np.ndarray) -> Triangles:
        """Return the lit triangles for a `rotation` from `compute_view_rotation`."""
        points = self._points @ rotation.T
        if self.geometry.triangles is None:
            return self._tessellate_cloud(points, rotation)
        corners = points.take(self.geometry.triangles, axis=0)
        brightness = compute_brightness(rotation @ self._normals)[:, None]
        # Dimming with distance separates parallel surfaces, which the light shades equally.
        fade = 1 + _MESH_DEPTH_WEIGHT * (corners[..., 2] / self.radius - 0.5) / 2
        colors = self._corner_colors * (brightness * fade)[..., None]
        wires = _widen_edges(corners[self._wire_corners])
        vertices = np.concatenate([corners, wires]).reshape(-1, 3)
        colors = np.concatenate([colors, colors[self._wire_corners][:, [0, 1, 0]]]).reshape(-1, 3)
        return Triangles(vertices, colors, np.arange(len(vertices), dtype=np.int32).reshape(-1, 3))

    def _tessellate_cloud(self, points: np.ndarray, rotation: np.ndarray) -> Triangles:
        geometry, base_color = self.geometry, get_base_color(self.geometry)
        radius = max(geometry.splats.display_radius * self._scale, 0.6)
        if geometry.is_sparse_cloud:  # A shaded cone for each point.
            rim, segments = _create_circle(_CONE_SEGMENT_COUNT), np.arange(_CONE_SEGMENT_COUNT)
            offsets = np.vstack([(-0.25, 0.3, 1), 1.05 * rim])
            shading = np.append(1, 0.82 + 0.08 * (rim[:, 1] - rim[:, 0]))
            fan = np.stack([0 * segments, 1 + segments, 1 + np.roll(segments, -1)], axis=1)
            lit_colors = compute_sphere_colors(geometry, points[:, 2], self.radius / 2, base_color)
        else:  # A flat triangle for each point.
            offsets, shading, fan = 1.6 * _create_circle(3), np.ones(3), np.array([[0, 1, 2]])
            normals = rotation @ geometry.splats.normals.T
            brightness = compute_point_brightness(normals, points[:, 2], self.radius / 2)
            colors = base_color if geometry.colors is None else geometry.colors
            lit_colors = brightness[:, None] * colors
        return Triangles(
            (points[:, None] + radius * offsets).reshape(-1, 3),
            (lit_colors[:, None] * shading[:, None]).reshape(-1, 3),
            (np.arange(len(points))[:, None, None] * len(offsets) + fan).reshape(-1, 3),
        )

    @cached_property
    def _scale(self) -> float:
        """The pixels per unit of the geometry's points."""
        return self.radius / self._bounding_sphere[1]

    @cached_property
    def _bounding_sphere(self) -> tuple[np.ndarray, float]:
        return compute_bounding_sphere(self.geometry)

    @cached_property
    def _points(self) -> np.ndarray:
        return (self.geometry.points - self._bounding_sphere[0]) * self._scale

    @cached_property
    def _edges(self) -> np.ndarray:
        """[F, 3, 3]: the vector from each corner of each triangle to the next."""
        corners = self._points[self.geometry.triangles]
        return np.roll(corners, -1, axis=1) - corners

    @cached_property
    def _normals(self) -> np.ndarray:
        """[3, F], with a length of twice the area."""
        return np.cross(self._edges[:, 0], self._edges[:, 1]).T

    @cached_property
    def _corner_colors(self) -> np.ndarray:
        """Broadcastable to [F, 3 corners, 3]."""
        geometry = self.geometry
        if geometry.face_colors is not None:
            return geometry.face_colors[:, None]
        if geometry.colors is not None:
            return geometry.colors[geometry.triangles]
        return np.array(get_base_color(geometry), np.uint8)

    @cached_property
    def _wire_corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Indexes [F, 3] with the longest edge of each long triangle that is under a pixel wide."""
        edge_lengths = np.linalg.norm(self._edges, axis=2)
        lengths = edge_lengths.max(axis=1)
        is_thin = np.linalg.norm(self._normals, axis=0) < 0.5 * lengths
        indices = np.flatnonzero(is_thin & (lengths > 3))[:, None]
        return indices, (edge_lengths[indices].argmax(axis=2) + np.arange(2)) % 3


def _create_circle(count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)


def _widen_edges(edges: np.ndarray) -> np.ndarray:
    """Return a triangle [n, 3, 3] about a pixel wide along each of `edges` [n, 2, 3].

    A depth bias hides those that lie on a surface, so that only wires are widened.
    """
    right, up, _ = (edges[:, 1] - edges[:, 0]).T
    offsets = np.stack([-up, right, 0 * up], axis=1) / (np.hypot(right, up)[:, None] + 1e-6)
    triangles = edges[:, [0, 1, 0]] + offsets[:, None] * np.float32([[-0.6], [0], [0.6]])
    return triangles - np.float32([0, 0, _WIRE_DEPTH_BIAS])
