"""Rotation of a surface into a canonical pose that is independent of its input pose.

The signs of x and y remain arbitrary. Every part of the descriptor is invariant to them.
"""

import math

import numpy as np
import torch

from pc_osal.models.descriptor.arrays import (
    SQRT_2,
    Array,
    convert_like,
    get_namespace,
    square_complex,
    stack_rows,
)
from pc_osal.models.descriptor.surface import Neighborhoods, Surface

_PACKING = np.float32(np.arange(6)[:, None] == [0, 5, 4, 5, 1, 3, 4, 3, 2])
_PACKING[3:] /= SQRT_2
"""[6, 9]: maps a flattened symmetric matrix to the layout of `compute_dyad`."""


def align_heading(surface: Surface) -> Surface:
    """Rotate about z to align vertical faces with x and y, with the longer side along x."""
    xp, xy = get_namespace(surface.points), surface.points[:, :2]
    second_moments = (xy * surface.weights[:, None]) @ xy.mT
    xx, yy = second_moments[:, 0, 0], second_moments[:, 1, 1]
    elongation = stack_rows(xx - yy, 2 * second_moments[:, 0, 1]) / (xx + yy + 1e-12)[:, None]
    # Angles are multiplied by 4, so that perpendicular faces contribute the same direction.
    direction = surface.compute_mean(square_complex(surface.normal_heading))
    direction += 0.3 * square_complex(elongation)
    heading = xp.atan2(direction[:, 1], direction[:, 0]) / 4
    is_across = xp.cos(xp.atan2(elongation[:, 1], elongation[:, 0]) - 2 * heading) < 0
    heading = xp.where(is_across, heading + math.pi / 2, heading)
    cos, sin, zero = xp.cos(heading), xp.sin(heading), xp.zeros_like(heading)
    axes = stack_rows(cos, sin, zero, -sin, cos, zero, zero, zero, zero + 1)
    return rotate_surface(surface, axes.reshape(-1, 3, 3))


def align_principal_axes(surface: Surface) -> Surface:
    """Rotate the principal axes to x, y and z, by ascending variance and with positive skew."""
    points = surface.points
    covariance = torch.as_tensor((points * surface.weights[:, None]) @ points.mT)
    axes = convert_like(torch.linalg.eigh(covariance.cpu()).eigenvectors, points).mT
    rotated = axes @ points
    skew = surface.compute_mean(rotated * rotated * rotated)
    return rotate_surface(surface, get_namespace(points).where(skew[..., None] < 0, -axes, axes))


def rotate_surface(surface: Surface, axes: Array) -> Surface:
    """Return `surface` in the basis given by the rows of `axes` [B, 3, 3]."""
    packing = convert_like(_PACKING, axes)
    kronecker = (axes[:, :, None, :, None] * axes[:, None, :, None, :]).reshape(-1, 9, 9)
    matrix_rotation = packing @ kronecker @ packing.mT

    def rotate_neighborhoods(neighborhoods: Neighborhoods) -> Neighborhoods:
        return neighborhoods._replace(
            covariance=matrix_rotation @ neighborhoods.covariance,
            normal_tensor=matrix_rotation @ neighborhoods.normal_tensor,
            offset=axes @ neighborhoods.offset,
        )

    return Surface(
        axes @ surface.points,
        surface.weights,
        surface.inlier_weights,
        rotate_neighborhoods(surface.fine),
        surface.wide and rotate_neighborhoods(surface.wide),
    )
