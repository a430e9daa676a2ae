"""The binary encoding of a `Geometry` in projects, caches and pages. All values are little-endian.

float64     the scale, or NaN if it is unknown
-- The rest is absent if the geometry equals the sampled cloud. --
uint32      N, the number of points
uint32      F, the number of triangles; 0 for a cloud
uint32      the colors: 0 for none, 1 for one per point, 2 for one per triangle
float32[4]  the origin and the step of the grid: a point is `origin + step * cell`
uint32[F,3] the triangles; uint16 if N <= 65,536
uint16[N,3] the cell of each point
uint8[_,3]  the colors
"""

import math
import struct

import numpy as np

from pc_osal.rendering.geometry import Geometry, compute_bounds

_SCALE = struct.Struct("<d")
_HEADER = struct.Struct("<d3I4f")
_MAX_CELL = 2**16 - 1


def encode_scale(scale: float) -> bytes:
    """Encode the geometry of a shape whose sampled cloud has all of its points."""
    return _SCALE.pack(scale)


def encode_geometry(geometry: Geometry) -> bytes:
    """Encode `geometry`, rounding its points to 1/65,535 of its bounding box's largest side."""
    origin, maximum = compute_bounds(geometry.points)
    step = float((maximum - origin).max()) / _MAX_CELL or 1.0
    cells = np.rint((geometry.points - origin) / step).astype("<u2")
    triangles = np.empty((0, 3)) if geometry.triangles is None else geometry.triangles
    color_kind, colors = 0, b""
    for kind, values in enumerate([geometry.colors, geometry.face_colors], start=1):
        if values is not None:
            color_kind, colors = kind, values.tobytes()
    scale = math.nan if geometry.scale is None else geometry.scale
    header = _HEADER.pack(scale, len(cells), len(triangles), color_kind, *origin, step)
    indices = triangles.astype(_get_index_dtype(len(cells)))
    return b"".join([header, indices.tobytes(), cells.tobytes(), colors])


def decode_geometry(data: bytes, cloud: np.ndarray) -> Geometry:
    """Decode `data` for the shape whose sampled cloud, in the same axes, is `cloud` [N, 3].

    Empty `data` yields `cloud` with an unknown scale.
    """
    if len(data) <= _SCALE.size:
        return Geometry(cloud, scale=_SCALE.unpack(data)[0] if data else None)
    scale, point_count, triangle_count, color_kind, *origin, step = _HEADER.unpack_from(data)
    triangles = np.frombuffer(data, _get_index_dtype(point_count), 3 * triangle_count, _HEADER.size)
    offset = _HEADER.size + triangles.nbytes
    cells = np.frombuffer(data, "<u2", 3 * point_count, offset).reshape(-1, 3)
    colors = np.frombuffer(data, np.uint8, offset=offset + cells.nbytes).reshape(-1, 3)
    return Geometry(
        cells * np.float32(step) + np.float32(origin),
        triangles.reshape(-1, 3).astype(np.int32) if triangle_count else None,
        colors if color_kind == 1 else None,
        colors if color_kind == 2 else None,
        None if math.isnan(scale) else scale,
    )


def _get_index_dtype(point_count: int) -> str:
    return "<u2" if point_count <= 2**16 else "<u4"
