"""Per-point surface estimates: area weights and local neighborhood geometry."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from pc_osal.models.descriptor.arrays import (
    SQRT_2,
    Array,
    argsort_rows,
    compute_dot,
    compute_dyad,
    compute_norm,
    compute_sqrt,
    concatenate_rows,
    get_namespace,
    multiply_other_components,
    stack_rows,
)
from pc_osal.models.descriptor.histograms import bin_values, combine_bins
from pc_osal.models.descriptor.neighbors import NeighborSearch

MAX_POINTS = 1024
RMS_RADIUS = 0.6
"""The normalized RMS radius. It is robust to outliers, and most clouds then fit the unit sphere."""
WIDE_RADIUS = 0.36
WIDE_STRIDE = 4
"""A wide neighborhood has enough points to be estimated from every fourth one."""
PATTERN_STRIDE = 2
"""The pattern parts, and therefore `Surface.wide`, use every second point."""
FINE_COUNT = 9
"""The target weighted count, about half the number of points, that sets the fine radius."""
FINE_RADII = (0.09, 0.3)
_SELF_WEIGHT = 1e-2
"""A point's additional weight in its own neighborhood, which is therefore never empty."""
_ADDED_VARIANCE = 2e-5
"""Added to every neighborhood's variance, so that an isolated point is isotropic."""


class Neighborhoods(NamedTuple):
    """The local geometry around each point. Matrices are packed as by `compute_dyad`."""

    covariance: Array
    """[B, 6, N]: normalized to trace 1."""
    normal_tensor: Array
    """[B, 6, N]: n n^T for the normal n; a mixture with trace 1 if n is ambiguous."""
    offset: Array
    """[B, 3, N]: from the point to the centroid, in standard deviations. Large on an edge."""
    linearity: Array
    """[B, N]: 1 on a line, 0 on a plane."""
    scatter: Array
    """[B, N]: 1 in a ball, 0 on a plane."""


@dataclass(frozen=True)
class Surface:
    points: Array
    """[B, 3, N], centered."""
    weights: Array
    """[B, N], summing to 1; smaller where the sampling is dense."""
    inlier_weights: Array
    """[B, N]: 1 for an inlier, decreasing to 0 for an outlier."""
    fine: Neighborhoods
    wide: Neighborhoods | None
    """The neighborhoods of every `PATTERN_STRIDE`th point; None if no pattern is computed."""

    def compute_mean(self, values: Array) -> Array:
        """Return the area-weighted mean [B, C] of `values` [B, C, N]."""
        return (values @ self.weights[:, :, None])[..., 0]

    @cached_property
    def box_coordinates(self) -> Array:
        """[B, 3, N] in [-1, 1], relative to the bounding box of the inliers."""
        xp, inliers = get_namespace(self.points), self.points * self.inlier_weights[:, None]
        low, high = xp.amin(inliers, -1)[..., None], xp.amax(inliers, -1)[..., None]
        return ((2 * self.points - (low + high)) / (high - low + 0.02)).clip(-1, 1)

    @cached_property
    def horizontal_radius(self) -> Array:
        """[B, N]: the distance from the z axis."""
        return compute_norm(self.points[:, :2])

    @cached_property
    def outward(self) -> Array:
        """[B, 2, N]: the horizontal unit vector that points away from the z axis."""
        return self.points[:, :2] / self.horizontal_radius[:, None]

    @cached_property
    def ring_cells(self) -> Array:
        """[B, 32, N]: each point's area in the rings about z, by 8 heights and then 4 radii."""
        radius = self.horizontal_radius
        relative = radius / (compute_sqrt(self.compute_mean((radius * radius)[:, None])) + 1e-3)
        return combine_bins(
            bin_values(self.box_coordinates[:, 2], -1, 1, 8),
            bin_values(relative, 0.1, 1.6, 4) * self.weights[:, None],
        )

    @cached_property
    def normal_heading(self) -> Array:
        """[B, 2, N]: the complex (n_x + i n_y)^2, whose angle is twice the normal's azimuth."""
        normal_tensor = self.fine.normal_tensor
        return stack_rows(normal_tensor[:, 0] - normal_tensor[:, 1], SQRT_2 * normal_tensor[:, 5])


def center_points(clouds: Tensor) -> Tensor:
    """Return `clouds` [B, N, 3] as centered float32 [B, 3, N] of about unit size."""
    clouds = clouds.detach().to(torch.promote_types(clouds.dtype, torch.float32))
    # Subtracting a point first is exact, so that equal points leave no rounding error to scale up.
    points = clouds.mT.contiguous()
    points = (points - points[..., :1]).float()
    points = points / points.abs().amax((1, 2), keepdim=True).clamp_min(1e-30)
    return points - points.mean(-1, keepdim=True)


def estimate_surface(centered: Array) -> Surface:
    """Estimate the surface of the output of `center_points`, invariant to scale and point order."""
    points = _sort_by_radius(centered)
    xp = get_namespace(points)
    points = _standardize_points(points, xp.full_like(points[:, 0], 1 / points.shape[-1]))
    moments = concatenate_rows(xp.ones_like(points[:, :1]), points, compute_dyad(points))

    radius = xp.full_like(points[:, 0], WIDE_RADIUS)
    search = NeighborSearch(moments)
    sums = search.sum_moments(radius, WIDE_STRIDE)
    wide = _compute_neighborhoods(
        *(select_every(values, PATTERN_STRIDE) for values in (moments, sums, radius))
    )
    relative_count = WIDE_STRIDE / FINE_COUNT * (sums[:, 0] + _SELF_WEIGHT)
    radius = (WIDE_RADIUS / compute_sqrt(relative_count)).clip(*FINE_RADII)
    sums = search.sum_moments(radius)
    count = sums[:, 0] + _SELF_WEIGHT
    # An outlier has no neighbors. In a cloud so sparse that this is typical, no point is one.
    inlier_weights = (count / (count.mean(-1)[:, None] / 6).clip(0, 1.25) - 1).clip(0, 1)
    weights = (inlier_weights + 1e-3) * radius / compute_sqrt(count)
    weights /= weights.sum(-1)[:, None]
    fine = _compute_neighborhoods(moments, sums, radius)
    return Surface(_standardize_points(points, weights), weights, inlier_weights, fine, wide)


def select_every(values: Array, stride: int) -> Array:
    """Return a contiguous copy of every `stride`th point of `values` [B, ..., N]."""
    return get_namespace(values).asarray(values[..., ::stride], copy=True)


def _sort_by_radius(centered: Array) -> Array:
    """Return at most `MAX_POINTS` points of `centered` [B, 3, N], by ascending radius.

    Subsets and pairs that are selected by index are then invariant to input order and pose.
    """
    xp, point_count = get_namespace(centered), centered.shape[-1]
    order = argsort_rows((centered * centered).sum(1))
    if point_count > MAX_POINTS:
        steps = xp.arange(MAX_POINTS, device=centered.device)
        order = order[:, (2 * steps + 1) * point_count // (2 * MAX_POINTS)]
    row_starts = point_count * xp.arange(3 * len(centered), device=centered.device)
    return centered.take(row_starts.reshape(-1, 3, 1) + order[:, None])


def _standardize_points(points: Array, weights: Array) -> Array:
    centered = points - points @ weights[:, :, None]
    variance = (compute_dot(centered, centered) * weights).sum(-1)
    return centered * (RMS_RADIUS / compute_sqrt(variance + 1e-12))[:, None, None]


def _compute_neighborhoods(moments: Array, sums: Array, radius: Array) -> Neighborhoods:
    """Return the geometry from each point's `moments` [B, 10, N] and its neighbors' `sums`."""
    sums = sums + _SELF_WEIGHT * moments
    means = sums[:, 1:] / sums[:, :1]
    center = means[:, :3]
    covariance = means[:, 3:] - compute_dyad(center)
    covariance[:, :3] += _ADDED_VARIANCE
    variance = covariance[:, :3].sum(1).clip(_ADDED_VARIANCE, 1e30)[:, None]
    covariance /= variance
    normal_tensor, minors, determinant = _compute_normal_tensor(covariance)
    deviation = compute_sqrt(variance + 0.01 * (radius * radius)[:, None])
    return Neighborhoods(
        covariance=covariance,
        normal_tensor=normal_tensor,
        offset=(center - moments[:, 1:4]) / deviation,
        linearity=(1 - 4 * minors).clip(0, 1),
        scatter=compute_sqrt((9 * determinant / minors).clip(0, 1)),
    )


def _compute_normal_tensor(covariance: Array) -> tuple[Array, Array, Array]:
    """Return the squared adjugate scaled to trace 1, the adjugate's trace, and the determinant.

    The adjugate has the eigenvectors of `covariance`, with the order of the eigenvalues reversed.
    Its square therefore approximates n n^T, without an eigensolver and without a discontinuity
    where n is ambiguous.
    """
    on, off = covariance[:, :3], covariance[:, 3:] * (1 / SQRT_2)
    adjugate_on = multiply_other_components(on) - off * off
    adjugate_off = multiply_other_components(off) - on * off
    determinant = (on * adjugate_on + 2 * off * adjugate_off).sum(1) / 3
    minors, off_squares = adjugate_on.sum(1), adjugate_off * adjugate_off
    square_on = adjugate_on * adjugate_on + (off_squares.sum(1)[:, None] - off_squares)
    square_off = adjugate_off * (minors[:, None] - adjugate_on)
    square_off += multiply_other_components(adjugate_off)
    normal_tensor = concatenate_rows(square_on, SQRT_2 * square_off)
    normal_tensor /= square_on.sum(1).clip(1e-20, 1e30)[:, None]
    return normal_tensor, minors.clip(1e-6, 1e30), determinant
