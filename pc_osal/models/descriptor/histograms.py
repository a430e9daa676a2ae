"""Soft histograms: sums over points of products of `bin_values`, as one matrix product."""

from functools import cache

import numpy as np

from pc_osal.models.descriptor.arrays import (
    Array,
    clip_negatives,
    compute_sqrt,
    concatenate_rows,
    convert_like,
    get_namespace,
)


def bin_values(values: Array, low: float, high: float, count: int) -> Array:
    """Return weights [..., count, N] that interpolate `values` [..., N] between two even bins."""
    scale = (count - 1) / (high - low)
    starts = convert_like(_get_ramp_starts(low * scale, count), values)
    ramps = (scale * values)[..., None, :] - starts
    get_namespace(values).clip(ramps, 0, 1, out=ramps)
    return ramps[..., :-1, :] - ramps[..., 1:, :]


@cache
def _get_ramp_starts(first_center: float, count: int) -> np.ndarray:
    """Return [count + 1, 1]. A bin is the difference of two ramps; the outer ones are constant."""
    starts = [-np.inf, *(first_center + np.arange(count - 1)), np.inf]
    return np.array(starts, np.float32)[:, None]


def combine_bins(first: Array, second: Array) -> Array:
    """Return the outer product [..., a * b, N] of `first` [..., a, N] and `second` [..., b, N]."""
    product = first[..., None, :] * second[..., None, :, :]
    return product.reshape(*first.shape[:-2], -1, first.shape[-1])


def split_by_sign(values: Array) -> Array:
    """Put positive and negative `values` in separate rows, so that they do not cancel in a sum."""
    return clip_negatives(concatenate_rows(values, -values))


def compute_soft_sqrt(values: Array) -> Array:
    """Return a signed square root that is linear near zero, where it would amplify noise."""
    return values / compute_sqrt(abs(values) + 1e-4)
