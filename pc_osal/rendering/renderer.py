"""Orthographic rendering of a `Geometry` with NumPy, without a display or OpenGL."""

import numpy as np
from PIL import Image

from pc_osal.rendering.geometry import Color, Geometry
from pc_osal.rendering.rasterization import DepthBuffer

START_VIEW = (35.0, 25.0)
"""Azimuth and elevation in degrees: a slightly elevated three-quarter view."""
GRAY: Color = (235, 235, 235)

LIGHT_DIRECTION = (-0.16, 0.56, 0.813)
"""A unit vector toward the light, as (right, up, toward the camera)."""
AMBIENT_LIGHT = 0.3
MAX_BRIGHTNESS = 0.9
"""Below 1, so that a white surface differs from the background."""
DEPTH_WEIGHT = 0.35
"""The weight of depth in the brightness of a cloud's point, whose normal is only an estimate."""

_SUPERSAMPLING = 2
_FILLED_FRACTION = 0.9
_MIN_DEPTH = 16
_MAX_OCCLUSION = 0.45
_SPHERE_SHADING_RANGE = (0.7, 1.0)
_SPHERE_SHADE_COUNT = 6


def render_view(
    geometry: Geometry,
    azimuth: float = START_VIEW[0],
    elevation: float = START_VIEW[1],
    size: int = 224,
    base_color: Color = GRAY,
) -> np.ndarray:
    """Render z-up `geometry` on white, centered and filling nine tenths of the image.

    Triangles are lit on both sides, so their winding order has no effect. Points are splatted.

    Args:
        azimuth: In degrees about z. At 0, the camera is on the negative y axis and x points right.
        elevation: In degrees above the horizon.
        size: The width and height in pixels.
        base_color: The RGB color of a geometry without colors.

    Returns:
        uint8 [size, size, 3].
    """
    rotation = compute_view_rotation(azimuth, elevation)
    radius = geometry.splats.radius if geometry.triangles is None else 0.0
    buffer_size = size * _SUPERSAMPLING
    points, scale = _fit_to_image(rotation @ geometry.points.T, radius, buffer_size)
    buffer = DepthBuffer(buffer_size)
    colors = geometry.colors if geometry.triangles is None else geometry.face_colors
    if geometry.triangles is None:
        buffer.draw_spheres(points, max(radius * scale, 1.0))
        normals = rotation @ geometry.splats.normals.T
        brightness = compute_point_brightness(normals, points[2], buffer_size / 4)
    else:
        corners = points.take(geometry.triangles.T, axis=1)
        (ax, bx), (ay, by), (az, bz) = corners[:, 1:] - corners[:, :1]
        normals = np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx])
        buffer.draw_triangles(corners, normals)
        normals[1] *= -1  # Rows increase downward.
        brightness = compute_brightness(normals)

    indices = buffer.get_indices()
    if geometry.triangles is not None and geometry.colors is not None:
        pixels = _interpolate_colors(
            indices, corners, geometry.colors[geometry.triangles], brightness
        )
    else:
        palette = np.full((len(brightness) + 1, 4), 255, np.uint8)
        palette[1:, :3] = brightness[:, None] * (
            np.float32(base_color) if colors is None else colors
        )
        pixels = palette.view(np.uint32).take(indices)
    image = Image.frombuffer("RGBX", (buffer_size, buffer_size), pixels, "raw", "RGBX", 0, 1)
    occlusion = _compute_occlusion(buffer.get_depths(_SUPERSAMPLING), radius * scale)
    result = Image.new("RGB", (size, size))
    result.paste(image.reduce(_SUPERSAMPLING).convert("RGB"), mask=Image.fromarray(255 - occlusion))
    return np.array(result)


def render_spheres(
    geometry: Geometry, azimuth: float, elevation: float, size: int, base_color: Color
) -> np.ndarray:
    """Render a sparse cloud like `render_view`, as spheres colored by `compute_sphere_colors`."""
    rotation, radius = compute_view_rotation(azimuth, elevation), geometry.splats.display_radius
    points, scale = _fit_to_image(rotation @ geometry.points.T, radius, size)
    buffer, radius = DepthBuffer(size), max(radius * scale, 1.0)
    buffer.draw_spheres(points, radius)
    indices = buffer.get_indices()
    # The table has a color for each sphere and height, and the background in its first row.
    heights = (
        buffer.get_depths(1, background=0) - np.pad(points[2], (1, 0)).take(indices)
    ) / radius
    shades = np.linspace(*_SPHERE_SHADING_RANGE, _SPHERE_SHADE_COUNT, dtype=np.float32)
    colors = compute_sphere_colors(geometry, points[2], size / 4, base_color)
    palette = np.full((len(colors) + 1, _SPHERE_SHADE_COUNT, 3), 255, np.uint8)
    palette[1:] = colors[:, None] * shades[:, None]
    levels = (
        (heights * (_SPHERE_SHADE_COUNT - 0.5)).astype(np.intp).clip(0, _SPHERE_SHADE_COUNT - 1)
    )
    return palette.reshape(-1, 3).take(indices * _SPHERE_SHADE_COUNT + levels, axis=0)


def compute_sphere_colors(
    geometry: Geometry, depths: np.ndarray, min_depth_range: float, base_color: Color
) -> np.ndarray:
    """Return float32 [N, 3] for a sparse cloud: lighter where it faces up or has larger `depths`.

    Its normals are too noisy for lighting, which would hide its form.
    """
    tones, colors = (
        geometry.splats.tones,
        base_color if geometry.colors is None else geometry.colors,
    )
    assert tones is not None
    proximity = 1 - (depths.max() - depths) / max(np.ptp(depths), min_depth_range)
    levels = (0.45 * proximity + 0.55 * tones)[:, None]
    shaded = np.minimum(0.25 + 1.35 * levels, 1) * np.asarray(colors, np.float32)
    return shaded + (255 - shaded) * np.maximum(1.5 * (levels - 0.55), 0)


def compute_view_rotation(azimuth: float, elevation: float) -> np.ndarray:
    """Return float32 [3, 3] with the rows right, up and toward the camera. Angles are degrees."""
    angles = np.radians([azimuth, elevation])
    (sin_azimuth, sin_elevation), (cos_azimuth, cos_elevation) = np.sin(angles), np.cos(angles)
    right = (cos_azimuth, sin_azimuth, 0)
    up = (-sin_azimuth * sin_elevation, cos_azimuth * sin_elevation, cos_elevation)
    backward = (sin_azimuth * cos_elevation, -cos_azimuth * cos_elevation, sin_elevation)
    return np.array([right, up, backward], np.float32)


def _fit_to_image(points: np.ndarray, radius: float, size: int) -> tuple[np.ndarray, float]:
    """Return view coordinates `points` [3, N] in a `DepthBuffer`'s, and the pixels per unit."""
    minimum, maximum = points.min(axis=1), points.max(axis=1)
    width, height, depth = (maximum - minimum + 2 * radius).tolist()
    # The depth limits the magnification of a rod that is seen from its end.
    scale = min(_FILLED_FRACTION * size, size - 4) / (max(width, height, depth / 4) or 1)
    origin = np.float32([*(minimum + maximum)[:2] / 2, minimum[2]])
    scales = np.float32([scale, -scale, scale])
    offset = np.float32([(size - 1) / 2, (size - 1) / 2, _MIN_DEPTH])
    return (points - origin[:, None]) * scales[:, None] + offset[:, None], scale


def compute_brightness(normals: np.ndarray) -> np.ndarray:
    """Return float32 [n] in [0, 1] for `normals` [3, n] of any length and sign."""
    lengths = np.sqrt(np.einsum("in,in->n", normals, normals)) + np.float32(1e-20)
    cosines = np.float32(LIGHT_DIRECTION) @ normals / np.copysign(lengths, normals[2])
    return AMBIENT_LIGHT + (MAX_BRIGHTNESS - AMBIENT_LIGHT) * np.clip(cosines, 0, 1)


def compute_point_brightness(
    normals: np.ndarray, depths: np.ndarray, min_depth_range: float
) -> np.ndarray:
    """Return `compute_brightness(normals)`, dimmed for points with smaller `depths` [n]."""
    brightness = compute_brightness(normals)
    distances = (depths.max() - depths) / max(np.ptp(depths), min_depth_range)
    return brightness + DEPTH_WEIGHT * (MAX_BRIGHTNESS * (1 - distances) - brightness)


def _interpolate_colors(
    indices: np.ndarray, corners: np.ndarray, corner_colors: np.ndarray, brightness: np.ndarray
) -> np.ndarray:
    """Return RGBX pixels for the triangles in `indices`, from `corner_colors` [F, 3, 3]."""
    rows, columns = np.nonzero(indices)
    triangles = indices[rows, columns] - 1
    x, y = corners[:2].take(triangles, axis=2) - np.float32([columns, rows])[:, None]
    weights = np.abs(x[[1, 2, 0]] * y[[2, 0, 1]] - x[[2, 0, 1]] * y[[1, 2, 0]]) + np.float32(1e-9)
    weights *= brightness[triangles] / weights.sum(axis=0)
    pixels = np.full((*indices.shape, 4), 255, np.uint8)
    colors = corner_colors.take(triangles, axis=0).astype(np.float32)
    pixels[rows, columns, :3] = (weights.T[:, None] @ colors)[:, 0]
    return pixels


def _compute_occlusion(depths: np.ndarray, roughness: float) -> np.ndarray:
    """Return the uint8 darkening of each pixel that is behind its neighbors in `depths`.

    It separates parallel surfaces, which the light shades equally. Differences in depth up to
    `roughness` have little effect.
    """
    size = len(depths)
    occlusion = np.zeros_like(depths)
    for distance in (1, max(2, size // 80)):
        limit = np.float32(4 * _SUPERSAMPLING * distance + 2 * roughness)
        for output, values in ((occlusion, depths), (occlusion.T, depths.T)):
            inner = slice(distance, -distance)
            curvature = values[: -2 * distance] + values[2 * distance :] - 2 * values[inner]
            output[inner] += np.minimum(np.fmax(curvature, 0), limit) / limit
    return (np.minimum(occlusion, 3) * np.float32(255 * _MAX_OCCLUSION / 3)).astype(np.uint8)
