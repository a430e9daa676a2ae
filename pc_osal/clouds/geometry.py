"""The canonical pose and scale of a cloud: z-up, centered and in the unit sphere."""

import numpy as np

from pc_osal.errors import require_choice

UP_AXES = ("x", "y", "z", "none")
"""The valid up axes of input files. `none` means arbitrary poses."""

_NORMALIZATION_TOLERANCE = 1e-5
"""Covers float32 rounding, in units of the radius."""


def normalize(points: np.ndarray) -> np.ndarray:
    """Center each cloud of `points` [..., N, 3] on its mean and scale it into the unit sphere.

    The result is float32, but centering uses float64, so that georeferenced coordinates keep their
    precision. A cloud of one repeated point becomes zeros.
    """
    return compute_normalization(points)[0]


def compute_normalization(points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `normalize(points)`, and the float64 centers [..., 3] and scales [...] it removes."""
    # Reductions along the last axis are several times faster than across rows of length 3.
    centered = np.array(np.swapaxes(points, -1, -2), dtype=np.float64, order="C")
    # Subtracting a point first is exact, so equal points leave no rounding error to be amplified.
    centered -= (first := centered[..., :1].copy())
    centered -= (mean := centered.mean(axis=-1, keepdims=True))
    radius = np.sqrt(np.einsum("...in,...in->...n", centered, centered).max(axis=-1))
    scale = np.where(radius > 0, radius, 1.0)
    centered /= scale[..., None, None]
    normalized = np.ascontiguousarray(np.swapaxes(centered, -1, -2), dtype=np.float32)
    return normalized, (first + mean)[..., 0], scale


def is_normalized(clouds: np.ndarray) -> np.ndarray:
    """Return bool [B]: whether each of `clouds` [B, N, 3] is unchanged by `normalize`."""
    point_count = clouds.shape[1]
    with np.errstate(all="ignore"):  # NaN and overflow fail the comparisons.
        clouds = np.asarray(clouds, np.float32)
        mean = np.full(point_count, 1 / point_count, np.float32) @ clouds
        radius = np.sqrt((np.square(clouds) @ np.ones(3, np.float32)).max(axis=1))
    is_centered = np.abs(mean).max(axis=1) < _NORMALIZATION_TOLERANCE
    is_scaled = np.abs(radius - 1) < _NORMALIZATION_TOLERANCE
    # Zeros are `normalize`'s result for one repeated point.
    return is_centered & (is_scaled | ~clouds.any(axis=(1, 2)))


def turn_z_up(points: np.ndarray, up_axis: str) -> np.ndarray:
    """Rotate `points` [..., 3] by 90 degrees so that `up_axis` becomes z, without reflection."""
    require_choice("up_axis", up_axis, UP_AXES)
    x, y, z = np.moveaxis(points, -1, 0)
    if up_axis == "y":
        return np.stack([x, -z, y], axis=-1)
    if up_axis == "x":
        return np.stack([-z, y, x], axis=-1)
    return points


def turn_each_z_up(clouds: np.ndarray, up_axes: str | np.ndarray) -> np.ndarray:
    """Apply `turn_z_up` to `clouds` [n, N, 3], given one axis or one for each cloud."""
    if isinstance(up_axes, str):
        return turn_z_up(clouds, up_axes)
    turned = np.array(clouds)
    for up_axis in set(up_axes.tolist()) - {"z"}:
        turned[up_axes == up_axis] = turn_z_up(turned[up_axes == up_axis], up_axis)
    return turned
