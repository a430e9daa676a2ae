"""Merging of the parts of a scene into one shape."""

from collections.abc import Iterable

import numpy as np

from pc_osal.clouds.formats.colors import DEFAULT_COLOR, convert_colors
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.errors import InputError

_MAX_PARTS = 1_000_000
_MIN_CLOUD_POINTS = 64
"""Fewer points beside a mesh are annotations of that mesh."""
_MAX_MARKER_AREA = 0.1
"""The area of a marker, as a fraction of the squared diagonal of the cloud that it annotates."""


def merge_parts(parts: Iterable[Shape], up_axis: str | None = None) -> Shape:
    """Return the meshes among `parts` as one shape, or else the clouds.

    The clouds take precedence if the meshes are only markers, such as the camera frustums that
    reconstruction programs export. The limits are checked while `parts` is consumed.
    """
    meshes: list[Shape] = []
    clouds: list[Shape] = []
    point_count = triangle_count = 0
    for index, part in enumerate(parts):
        point_count += len(part.points)
        triangle_count += 0 if part.triangles is None else len(part.triangles)
        require_count_within_limit(point_count)
        require_count_within_limit(triangle_count, "triangles")
        if index >= _MAX_PARTS:
            raise InputError(f"has more parts than the limit of {_MAX_PARTS:,}; simplify it")
        if len(part.points):
            (clouds if part.triangles is None else meshes).append(part)
    if clouds:
        cloud = _concatenate_parts(clouds, up_axis)
        if all(_is_marker(mesh, cloud) for mesh in meshes):
            return cloud
    if not meshes:
        raise InputError(
            "holds no surfaces or points; expected a mesh or a point cloud in its scene"
        )
    return _concatenate_parts(meshes, up_axis)


def transform_points(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply the affine `matrix` [..., 4, 4] to `points` [N, 3]; return float64 [..., N, 3]."""
    linear, translation = matrix[..., :3, :3].swapaxes(-1, -2), matrix[..., None, :3, 3]
    return points.astype(np.float64, copy=False) @ linear + translation


def _is_marker(mesh: Shape, cloud: Shape) -> bool:
    if len(cloud.points) < _MIN_CLOUD_POINTS:
        return False
    a, b, c = mesh.points[mesh.triangles].swapaxes(0, 1)
    area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
    probes = cloud.points[:: len(cloud.points) // 4096 + 1]
    extents = np.ptp(np.nan_to_num(probes - probes[0]), axis=0)
    return len(mesh.points) < len(cloud.points) and area < _MAX_MARKER_AREA * (extents @ extents)


def _concatenate_parts(parts: list[Shape], up_axis: str | None) -> Shape:
    offsets = np.cumsum([0] + [len(part.points) for part in parts])
    triangles = [
        part.triangles + offset
        for part, offset in zip(parts, offsets, strict=False)
        if part.triangles is not None
    ]
    colors = None
    if any(part.colors is not None for part in parts):
        colors = np.empty((offsets[-1], 3), np.uint8)
        for part, start, end in zip(parts, offsets, offsets[1:], strict=False):
            colors[start:end] = DEFAULT_COLOR if part.colors is None else part.colors
        colors = convert_colors(colors)
    points = np.concatenate([part.points for part in parts])
    return Shape(points, np.concatenate(triangles) if triangles else None, colors, up_axis=up_axis)
