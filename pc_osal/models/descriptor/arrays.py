"""Array operations that accept both NumPy arrays and torch tensors.

The descriptor consists of hundreds of small operations. On a CPU it runs on NumPy arrays, whose
overhead per operation is a third of torch's; on an accelerator the same code runs on tensors.
Points are on the last axis, [B, ..., N], where arithmetic is fastest.
"""

import math
from typing import Any

import numpy as np
import torch

Array = Any
"""A float32 `np.ndarray` or `torch.Tensor`."""

SQRT_2 = math.sqrt(2)
_ZEROS = np.zeros(2**13, np.float32)


def get_namespace(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else torch


def convert_like(values: Array, reference: Array) -> Array:
    """Return `values` in the library and on the device of `reference`."""
    return get_namespace(reference).asarray(values, device=reference.device)


def concatenate_rows(*arrays: Array) -> Array:
    """Concatenate `arrays` along axis 1."""
    return get_namespace(arrays[0]).concat(arrays, axis=1)


def stack_rows(*arrays: Array) -> Array:
    """Return [B, len(arrays), ...] for `arrays` [B, ...]."""
    return concatenate_rows(*(array[:, None] for array in arrays))


def select_points(values: Array, indices: Array) -> Array:
    """Return `values[..., indices]`, contiguous and several times faster than by indexing."""
    if isinstance(values, np.ndarray):
        return values.take(indices, -1, mode="wrap")
    return values.index_select(-1, indices)


def compute_sqrt(values: Array) -> Array:
    return get_namespace(values).sqrt(values)


def clip_negatives(values: Array) -> Array:
    """Return `values` with the negative ones set to zero. The argument may be overwritten."""
    if not isinstance(values, np.ndarray):
        return values.relu_()
    # NumPy's `maximum` is four times faster with a long row of zeros than with a scalar.
    rows = values.reshape(-1, math.gcd(values.size, len(_ZEROS)))
    return np.maximum(rows, _ZEROS[: rows.shape[1]], out=rows).reshape(values.shape)


def compute_dot(left: Array, right: Array) -> Array:
    """Return the dot products [B, N] of two [B, d, N] arrays."""
    if isinstance(left, np.ndarray):
        return np.einsum("bdn,bdn->bn", left, right)
    return (left * right).sum(1)


def argsort_rows(values: Array) -> Array:
    """Return the stable ascending order of each row of non-negative `values` [B, N]."""
    if not isinstance(values, np.ndarray):
        return values.argsort(stable=True)
    # Only the unstable sort is vectorized. Appending the index to the bits makes the keys unique.
    keys = values.view(np.int32).astype(np.int64) << 32 | np.arange(values.shape[1])
    return np.sort(keys) & 0xFFFFFFFF


def compute_norm(vectors: Array) -> Array:
    """Return the norms [B, N] of `vectors` [B, d, N], with an epsilon to allow division."""
    return compute_sqrt(compute_dot(vectors, vectors) + 1e-12)


def multiply_other_components(triples: Array) -> Array:
    """Return yz, zx and xy for `triples` [B, 3, N] of x, y and z."""
    cycled = concatenate_rows(triples[:, 1:], triples[:, :2])
    return cycled[:, :3] * cycled[:, 1:]


def compute_dyad(vectors: Array) -> Array:
    """Return v v^T as [B, 6, N]: xx, yy, zz, then yz, zx, xy multiplied by sqrt(2).

    Every symmetric matrix M is packed in this way, so that v^T M v is
    `compute_dot(M, compute_dyad(v))`.
    """
    return concatenate_rows(vectors * vectors, SQRT_2 * multiply_other_components(vectors))


def square_complex(pairs: Array) -> Array:
    """Return the square of `pairs` [B, 2, ...], which holds the real and the imaginary part."""
    real, imaginary = pairs[:, :1], pairs[:, 1:]
    return concatenate_rows(real * real - imaginary * imaginary, 2 * real * imaginary)
