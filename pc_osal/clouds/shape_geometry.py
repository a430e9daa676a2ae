"""Conversion of a reader's `Shape` to the `Geometry` that is stored and drawn."""

from dataclasses import replace

import numpy as np

from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.geometry import turn_z_up
from pc_osal.clouds.sampling import POINT_COUNT, Sample, sample_shape
from pc_osal.rendering.encoding import decode_geometry, encode_geometry, encode_scale
from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.simplification import simplify_geometry
from pc_osal.storage.lazy_rows import create_object_array

_MAX_COORDINATE = 1e6
"""In radii of the sampled cloud. It keeps a point that the sampling missed finite in float32."""


def create_geometry(shape: Shape, num_points: int = POINT_COUNT, seed: int = 0) -> Geometry:
    """Return the geometry, in the axes of `shape`, that `read_clouds` returns for its file."""
    sample = sample_shape(shape, num_points, seed)
    return decode_geometry(encode_shape(shape, sample), sample.points)


def encode_shape(shape: Shape, sample: Sample) -> bytes:
    """Return the encoded, simplified geometry of `shape`, normalized like its `sample`."""
    shape = sample.shape or shape
    points, triangles, face_colors = shape.points, shape.triangles, shape.face_colors
    colors = shape.colors if face_colors is None else None
    if triangles is None and colors is None and len(points) <= len(sample.points):
        return encode_scale(sample.scale)
    normalized = np.empty((3, len(points)), np.float32)
    for axis, center in enumerate(sample.center):
        coordinates = (points[:, axis] - center) / sample.scale
        normalized[axis] = coordinates.clip(-_MAX_COORDINATE, _MAX_COORDINATE)
    geometry = Geometry(normalized.T, triangles, colors, face_colors, sample.scale)
    return encode_geometry(simplify_geometry(geometry))


def decode_geometries(blobs: np.ndarray, clouds: np.ndarray) -> np.ndarray:
    """Return an object array of the geometries that `blobs` encode for `clouds` [n, N, 3]."""
    return create_object_array([*map(decode_geometry, blobs, clouds)])


def turn_geometry_z_up(geometry: Geometry, up_axis: str) -> Geometry:
    """Rotate `geometry` as `turn_z_up` rotates its sampled cloud."""
    return replace(geometry, points=turn_z_up(geometry.points, up_axis))
