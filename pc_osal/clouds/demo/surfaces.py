"""The surface primitives of the demo shapes, and their area-weighted sampling."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

Vector = tuple[float, float, float]
X, Y, Z = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0)
_CIRCLE_SEGMENT_COUNT = 24


class Patch(NamedTuple):
    """A circle or a line, swept from `start` to `end` while its radius changes linearly."""

    start: Vector
    end: Vector
    start_radius: float
    end_radius: float
    direction: Vector
    """The circle's axis, or the direction of the line."""
    is_round: bool


def create_sheet(
    start: Vector, end: Vector, across: Vector, half_width: float, taper: float = 1
) -> list[Patch]:
    return [Patch(start, end, half_width, half_width * taper, across, False)]


def create_rod(start: Vector, end: Vector, radius: float, taper: float = 1) -> list[Patch]:
    axis = (end[0] - start[0], end[1] - start[1], end[2] - start[2])
    return [Patch(start, end, radius, radius * taper, axis, True)]


def create_box(center: Vector, size: Vector) -> list[Patch]:
    (x, y, z), (dx, dy, dz) = center, (side / 2 for side in size)
    faces = []
    for side in (-1, 1):
        faces += create_sheet((x + side * dx, y, z - dz), (x + side * dx, y, z + dz), Y, dy)
        faces += create_sheet((x, y + side * dy, z - dz), (x, y + side * dy, z + dz), X, dx)
        faces += create_sheet((x - dx, y, z + side * dz), (x + dx, y, z + side * dz), Y, dy)
    return faces


def revolve_profile(
    profile: Sequence[tuple[float, float]], origin: Vector = (0, 0, 0), axis: Vector = Z
) -> list[Patch]:
    """Return the surface of revolution of a `profile` of (distance along `axis`, radius) pairs."""
    (x, y, z), (dx, dy, dz) = origin, axis
    rings = [
        ((x + distance * dx, y + distance * dy, z + distance * dz), radius)
        for distance, radius in profile
    ]
    return [Patch(a, b, r_a, r_b, axis, True) for (a, r_a), (b, r_b) in pairwise(rings)]


def sample_surfaces(
    shapes: Sequence[Sequence[Patch]], num_points: int, rng: np.random.Generator
) -> np.ndarray:
    """Return float32 [len(shapes), num_points, 3], uniform by area and in random order."""
    patches = [patch for shape in shapes for patch in shape]
    start, end, start_radius, end_radius, direction, is_round = (
        np.array(column, dtype=np.float32) for column in zip(*patches, strict=True)
    )
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    sweep, radius_change = end - start, end_radius - start_radius
    area = (start_radius + end_radius) * np.where(
        is_round,
        np.pi * np.hypot(np.linalg.norm(sweep, axis=1), radius_change),
        np.linalg.norm(np.cross(sweep, direction), axis=1),
    )
    circle_x, circle_y = _compute_circle_axes(direction)

    areas_by_shape = np.split(area.astype(float), np.cumsum([len(shape) for shape in shapes])[:-1])
    counts = np.concatenate([rng.multinomial(num_points, a / a.sum()) for a in areas_by_shape])
    patch_indices = np.repeat(np.arange(len(patches)), counts).reshape(len(shapes), num_points)
    patch_indices = rng.permuted(patch_indices, axis=1)

    # Area density is linear along a patch, so sample by inverting its distribution function.
    across, area_fraction = 1 - rng.random((2, *patch_indices.shape), dtype=np.float32)
    first, last = start_radius[patch_indices], end_radius[patch_indices]
    radius = np.sqrt(first**2 + area_fraction * (last**2 - first**2))
    along = area_fraction * (first + last) / (first + radius)
    on_circle = radius * is_round[patch_indices]
    terms = [
        (along, sweep),
        (on_circle * np.cos(2 * np.pi * across), circle_x),
        (on_circle * np.sin(2 * np.pi * across), circle_y),
        ((radius - on_circle) * (2 * across - 1), direction),
    ]
    points = start.take(patch_indices, axis=0)
    for coefficient, vectors in terms:
        points += coefficient[..., None] * vectors.take(patch_indices, axis=0)
    return points


def tessellate_surfaces(patches: Sequence[Patch]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices [V, 3] and the triangles [F, 3] of `patches`."""
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_SEGMENT_COUNT + 1)[:, None]
    vertices: list[np.ndarray] = []
    triangles = []
    for start, end, start_radius, end_radius, direction, is_round in patches:
        unit = np.array([direction]) / np.linalg.norm(direction)
        circle_x, circle_y = _compute_circle_axes(unit)
        circle = np.cos(angles) * circle_x + np.sin(angles) * circle_y
        outline = circle if is_round else np.concatenate([-unit, unit])
        for index in range(len(vertices), len(vertices) + 2 * len(outline) - 2, 2):
            triangles += [(index, index + 2, index + 1), (index + 1, index + 2, index + 3)]
        for offset in outline:
            vertices += [start + start_radius * offset, end + end_radius * offset]
    return np.array(vertices), np.array(triangles)


def _compute_circle_axes(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two orthonormal vectors [n, 3] that are perpendicular to each unit direction."""
    first = np.cross(directions, np.eye(3, dtype=np.float32)[np.abs(directions).argmin(axis=1)])
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    return first, np.cross(directions, first)
