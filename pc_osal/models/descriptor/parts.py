"""The parts of the shape descriptor. Each maps an aligned `Surface` to an array [B, ...].

Most are soft histograms. Their square roots are taken, so that a small feature has more weight
than its area. The names of the public functions are the keys of `describe_parts`.
"""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import NamedTuple

import numpy as np

from pc_osal.models.descriptor.arrays import (
    SQRT_2,
    Array,
    clip_negatives,
    compute_dot,
    compute_dyad,
    compute_norm,
    compute_sqrt,
    concatenate_rows,
    convert_like,
    get_namespace,
    select_points,
    square_complex,
    stack_rows,
)
from pc_osal.models.descriptor.histograms import (
    bin_values,
    combine_bins,
    compute_soft_sqrt,
    split_by_sign,
)
from pc_osal.models.descriptor.surface import PATTERN_STRIDE, Surface, select_every

PATTERN_COUNT = 128
_PATTERN_THRESHOLD = 0.8
_PATTERN_BLOCK_SIZE = 32
"""The projections per matrix product: few enough for the cache, and for BLAS to use one thread."""
_PAIRING_PRIMES = (1657, 1303, 1423)
"""Primes above the point count, so that multiplying indices by one of them is a permutation."""


def box(surface: Surface) -> Array:
    """Return histograms of normals and centroid offsets in each cell of the bounding box.

    Offsets indicate curvature and edges. Cells that are mirror images in x or y are merged.
    """
    xy, z = surface.box_coordinates[:, :2], surface.box_coordinates[:, 2]
    xy_bins, offset = bin_values(abs(xy), 0, 1, 3), surface.fine.offset
    levels = bin_values(z, -1, 1, 5) * surface.weights[:, None]
    cells = combine_bins(combine_bins(xy_bins[:, 0], xy_bins[:, 1]), levels)
    outward = concatenate_rows(offset[:, :2] * (8 * xy).clip(-1, 1), offset[:, 2:])
    channels = concatenate_rows(0.8 * surface.fine.normal_tensor[:, :3], split_by_sign(outward))
    return compute_soft_sqrt(cells @ channels.mT)


def asymmetry(surface: Surface) -> Array:
    """Return each cell's difference from its mirror images, which `box` discards."""
    xp, coordinates = get_namespace(surface.points), surface.box_coordinates
    xy_bins = bin_values(coordinates[:, :2], -1, 1, 4)
    normals = surface.fine.normal_tensor[:, :3] * surface.weights[:, None]
    levels = combine_bins(bin_values(coordinates[:, 2], -1, 1, 6), normals)
    grid = compute_soft_sqrt(combine_bins(xy_bins[:, 0], xy_bins[:, 1]) @ levels.mT)
    grid = grid.reshape(len(grid), 4, 4, -1)
    mirrored = xp.flip(grid, (1,))
    x_even, x_odd = grid + mirrored, grid - mirrored
    differences = stack_rows(x_even - xp.flip(x_even, (2,)), x_odd + xp.flip(x_odd, (2,)))
    return abs(differences[:, :, :2, :2])


def rings(surface: Surface) -> Array:
    """Return histograms of centroid offsets and slope in rings about z."""
    outward, offset, normals = surface.outward, surface.fine.offset, surface.fine.normal_tensor
    slope = SQRT_2 * (normals[:, 4] * outward[:, 0] + normals[:, 3] * outward[:, 1])
    channels = stack_rows(offset[:, 2], compute_dot(offset[:, :2], outward), slope)
    return compute_soft_sqrt(surface.ring_cells @ split_by_sign(channels).mT)


def ring_waves(surface: Surface) -> Array:
    """Return each ring's angular harmonics: orders 1 to 4 of mass, and 2 and 4 of the normals."""
    first, heading = surface.outward, surface.normal_heading
    second = square_complex(first)
    third = 2 * second[:, :1] * first
    third[:, 0] -= first[:, 0]
    third[:, 1] += first[:, 1]
    waves = concatenate_rows(
        first, second, third, square_complex(second), heading, square_complex(heading)
    )
    squares = (surface.ring_cells @ waves.mT) ** 2
    return compute_soft_sqrt(compute_sqrt(squares[..., ::2] + squares[..., 1::2]))


def upright_pairs(surface: Surface) -> Array:
    """Return a histogram of point pairs by distance, inclination and normal angles."""
    level, totals = _compute_cosine(surface.fine.normal_tensor[:, 2]), 0
    for pairs in _iterate_pairs(surface):
        rise, first, second = pairs.line[:, 2], pairs.first_cosine, pairs.second_cosine
        # This orders the cosines by the height of their points, several times faster than `where`.
        exchange = (second - first) * (rise > 0)
        cosines = stack_rows(second - exchange, level, first + exchange, pairs.normal_cosine)
        bins = bin_values(cosines, 0, 1, 3)
        channels = combine_bins(bins[:, :2], bins[:, 2:]).reshape(len(bins), 18, -1)
        lines = combine_bins(
            bin_values(pairs.distance, 0.1, 1.6, 5),
            bin_values(abs(rise), 0, 1, 4) * pairs.weights[:, None],
        )
        totals = totals + lines @ channels.mT
    return compute_soft_sqrt(totals)


def free_pairs(surface: Surface) -> Array:
    """Return a histogram of point pairs by distance and the angles among both normals and line."""
    xp = get_namespace(surface.points)

    def bin_angles(cosine: Array, count: int) -> Array:
        return bin_values(xp.asin(cosine.clip(0, 0.99)), 0.05, 1.4, count)

    def sum_pairs(pairs: _Pairs) -> Array:
        cells = combine_bins(
            bin_values(pairs.distance, 0.1, 1.6, 6),
            bin_angles(pairs.normal_cosine, 4) * pairs.weights[:, None],
        )
        to_line = bin_angles(pairs.first_cosine, 5), bin_angles(pairs.second_cosine, 5)
        return (cells @ combine_bins(*to_line).mT).reshape(len(cells), -1, 5, 5)

    totals: Array = sum(map(sum_pairs, _iterate_pairs(surface)))
    symmetric = totals + totals.mT
    return compute_soft_sqrt(xp.concat([symmetric[:, :, row, row:] for row in range(5)], axis=2))


def free_patterns(surface: Surface) -> Array:
    """Return mean responses of fixed random projections of rotation-invariant point features."""
    return _pool_random_projections(_compute_invariant_features(surface), surface)


def upright_patterns(surface: Surface) -> Array:
    """Return the responses of `free_patterns`, with height and local slopes as extra features."""
    assert surface.wide is not None
    subset = np.s_[..., ::PATTERN_STRIDE]
    features = [
        *_compute_invariant_features(surface),
        (surface.box_coordinates[:, 2][subset], 3.5, 0),
        (surface.points[:, 2][subset], 4, 0),
        (surface.horizontal_radius[subset], 6, -2.7),
    ]
    for local, indices in (surface.fine, subset), (surface.wide, ...):
        features += [
            (local.normal_tensor[:, 2][indices], 3, -1),
            (local.covariance[:, 2][indices], 4, -1.3),
            (local.offset[:, 2][indices], 3, 0),
        ]
    return _pool_random_projections(features, surface)


_PointFeature = tuple[Array, float, float]
"""Values [B, N], with the scale and then the shift that map most of them into [-2, 2]."""


def _compute_invariant_features(surface: Surface) -> list[_PointFeature]:
    points, wide = select_every(surface.points, PATTERN_STRIDE), surface.wide
    fine = type(surface.fine)(*(select_every(values, PATTERN_STRIDE) for values in surface.fine))
    assert wide is not None
    radius = compute_norm(points)
    direction = points / radius[:, None]
    radial = compute_dyad(direction)
    features = [(radius, 6.0, -3.6), (compute_dot(fine.normal_tensor, wide.normal_tensor), 3, -1.8)]
    for local in fine, wide:
        features += [
            (local.linearity, 4, -1),
            (local.scatter, 4, -1.4),
            (compute_dot(local.normal_tensor, radial), 3, -1.2),
            (compute_dot(local.covariance, radial), 5, -1.5),
            (compute_dot(local.offset, direction), 3, 0.5),
            (compute_norm(local.offset), 4, -1.4),
        ]
    return features


def _pool_random_projections(features: list[_PointFeature], surface: Surface) -> Array:
    values, scales, shifts = zip(*features, strict=True)
    stacked = stack_rows(*values, get_namespace(values[0]).ones_like(values[0]))
    weights = PATTERN_STRIDE * surface.weights[:, ::PATTERN_STRIDE, None]
    blocks = convert_like(_make_projections(scales, shifts), stacked)
    return compute_soft_sqrt(
        concatenate_rows(*(clip_negatives(block @ stacked) @ weights for block in blocks))
    )


@cache
def _make_projections(scales: tuple[float, ...], shifts: tuple[float, ...]) -> np.ndarray:
    """Return blocks of affine maps that scale, shift, project and subtract the threshold.

    The directions come from Python's `random()`, whose stream is stable across versions.
    """
    rng = Random(0)
    rows = np.array([[rng.random() - 0.5 for _ in scales] for _ in range(PATTERN_COUNT)])
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    maps = np.column_stack([rows * scales, rows @ shifts - _PATTERN_THRESHOLD])
    return maps.astype(np.float32).reshape(-1, _PATTERN_BLOCK_SIZE, len(scales) + 1)


class _Pairs(NamedTuple):
    """Each point paired with one from across the shape. Cosines are absolute values [B, N]."""

    distance: Array
    line: Array
    """[B, 3, N]: the unit vector from the first point to the second."""
    first_cosine: Array
    """Between `line` and the first point's normal."""
    second_cosine: Array
    normal_cosine: Array
    """Between both normals."""
    weights: Array


def _iterate_pairs(surface: Surface) -> Iterator[_Pairs]:
    xp, count = get_namespace(surface.points), surface.points.shape[-1]
    normal_tensor = surface.fine.normal_tensor
    values = concatenate_rows(surface.points, normal_tensor, surface.weights[:, None])
    weights = surface.weights * (count / len(_PAIRING_PRIMES))
    for prime in _PAIRING_PRIMES:
        indices = xp.arange(prime, prime * (count + 1), prime, device=values.device) % count
        partners = select_points(values, indices)
        difference, partner_normals = partners[:, :3] - surface.points, partners[:, 3:9]
        distance = compute_norm(difference)
        line = difference / distance[:, None]
        dyad = compute_dyad(line)
        yield _Pairs(
            distance,
            line,
            _compute_cosine(compute_dot(normal_tensor, dyad)),
            _compute_cosine(compute_dot(partner_normals, dyad)),
            _compute_cosine(compute_dot(normal_tensor, partner_normals)),
            weights * partners[:, 9],
        )


def _compute_cosine(squared: Array) -> Array:
    return compute_sqrt(abs(squared) + 1e-4)
