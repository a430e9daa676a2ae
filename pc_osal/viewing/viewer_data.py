"""The input of the browser's shape viewer, `labeling/templates/shape_viewer`.

It has one section for the shape and, if they differ, one for the model's points. Each section is a
little-endian uint32 length, followed by:

    float32[4]  the center and the radius of the bounding sphere
    float32     the radius of a point; 0 for a mesh
    uint32      1 for a sparse cloud, else 0
    uint32      the length of the geometry
    ...         the geometry, as `rendering.encoding` defines it, without its scale
    int8[N,3]   for a cloud, the normals times 127; for a sparse one, the tones in each column
"""

import struct
from dataclasses import replace

import numpy as np

from pc_osal.rendering import renderer
from pc_osal.rendering.encoding import encode_geometry
from pc_osal.rendering.geometry import Geometry, compute_bounding_sphere
from pc_osal.rendering.simplification import simplify_for_batch
from pc_osal.viewing.preview import POINT_COLOR, SURFACE_COLOR, create_point_geometry

PAGE_BUDGET = 6_000_000
"""The triangles and points of all shapes in an exported page: about 70 MB of Base64."""

VIEWER_SETTINGS = {
    "startView": renderer.START_VIEW,
    "lightDirection": renderer.LIGHT_DIRECTION,
    "brightnessRange": (renderer.AMBIENT_LIGHT, renderer.MAX_BRIGHTNESS),
    "depthWeight": renderer.DEPTH_WEIGHT,
    "surfaceColor": SURFACE_COLOR,
    "pointColor": POINT_COLOR,
}


def encode_viewer_data(geometry: Geometry, cloud: np.ndarray, shape_count: int = 1) -> bytes:
    """Encode `geometry` and the model's `cloud`, for a page that holds `shape_count` shapes."""
    sections = [simplify_for_batch(geometry, PAGE_BUDGET, shape_count)]
    if geometry.triangles is not None or not np.array_equal(geometry.points, cloud):
        sections.append(create_point_geometry(cloud))
    return b"".join(map(_encode_section, sections))


def _encode_section(geometry: Geometry) -> bytes:
    point_radius, normals = 0.0, b""
    if geometry.triangles is None:
        splats = geometry.splats
        point_radius = splats.display_radius
        values = splats.normals if splats.tones is None else splats.tones.repeat(3)
        normals = np.rint(values * 127).astype(np.int8).tobytes()
    center, radius = compute_bounding_sphere(geometry)
    encoded = encode_geometry(replace(geometry, scale=None))
    header = (*center, radius, point_radius, geometry.is_sparse_cloud, len(encoded))
    content = struct.pack("<5f2I", *header) + encoded + normals
    return struct.pack("<I", len(content)) + content
