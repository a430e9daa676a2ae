"""Per-point layers in plain torch, computed in tiles of clouds that fit in the cache.

A layer is `relu(values @ weights + shift)`: values [B, N, inputs], weights [B, inputs, channels].
Its maxima are those of `layer @ pooling.T` over the points, where pooling is [outputs, channels].
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from pc_osal.models.pointnet.pooling import MaxPool

# On a CPU, a tile should fit in the cache; on a GPU, large tiles reduce kernel launches.
_POINTS_PER_THREAD = 1024
_GPU_POINTS_PER_TILE = 65536
_ALIGNMENT_BYTES = 64
"""As in torch's allocator. The rounding of a product can depend on the alignment."""


def compute_moments(values: Tensor) -> tuple[Tensor, Tensor]:
    mean = values.mean(1)
    centered = values - mean[:, None]
    return mean, centered.mT @ centered / values.shape[1]


def compute_activations(
    values: Tensor, weights: Tensor, shift: Tensor, out: Tensor | None = None
) -> Tensor:
    return torch.bmm(values, weights, out=out).add_(shift).relu_()


def compute_maxima(
    values: Tensor, weights: Tensor, shift: Tensor, pooling: Tensor, allows_int8: bool
) -> Tensor:
    """Return the maxima [B, outputs] without gradients."""
    pool = _create_pool(values, pooling, allows_int8)
    return torch.cat([*map(pool.compute_maxima, _iterate_activations(values, weights, shift))])


def find_argmax(values: Tensor, weights: Tensor, shift: Tensor, pooling: Tensor) -> Tensor:
    """Return the exact indices [B, outputs] of the points with the maxima."""
    pool = _create_pool(values, pooling, allows_int8=False)
    tiles = _iterate_activations(values, weights, shift)
    return torch.cat([pool.find_maxima(outputs)[1] for outputs in tiles])


class LayerAndMoments(torch.autograd.Function):
    """A layer's outputs, with each cloud's mean and covariance of them."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weights: Tensor, shift: Tensor) -> tuple[Tensor, ...]:
        clouds, channels = len(values), len(shift)
        outputs = _allocate_per_point(values, channels)
        mean = values.new_empty(clouds, channels)
        covariance = values.new_empty(clouds, channels, channels)
        for tile in _split_into_tiles(values):
            compute_activations(values[tile], weights[tile], shift, outputs[tile])
            mean[tile], covariance[tile] = compute_moments(outputs[tile])
        ctx.save_for_backward(values, weights, outputs, mean)
        return outputs, mean, covariance

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, outputs_grad: Tensor, mean_grad: Tensor, covariance_grad: Tensor
    ) -> tuple[Tensor | None, Tensor, Tensor]:
        values, _, outputs, mean = ctx.saved_tensors
        matrices, offsets = _backpropagate_moments(
            mean, mean_grad, covariance_grad, values.shape[1]
        )

        def compute_outputs_grad(tile: slice) -> Tensor:
            return (outputs_grad[tile] + offsets[tile]).baddbmm_(outputs[tile], matrices[tile])

        return _compute_layer_gradients(ctx, compute_outputs_grad)


class MaximaAndMoments(torch.autograd.Function):
    """A layer's maxima, with the mean [1, C] and covariance [1, C, C] of all its outputs."""

    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weights: Tensor, shift: Tensor, pooling: Tensor, allows_int8: bool
    ) -> tuple[Tensor, ...]:
        (clouds, points, _), channels = values.shape, len(shift)
        outputs = _allocate_per_point(values, channels)
        argmax = values.new_empty(clouds, len(pooling), dtype=torch.long)
        maxima, pool = values.new_empty(argmax.shape), _create_pool(values, pooling, allows_int8)
        sums, products = values.new_zeros(channels), values.new_zeros(channels, channels)
        for tile in _split_into_tiles(values):
            rows = compute_activations(values[tile], weights[tile], shift, outputs[tile]).flatten(
                0, 1
            )
            sums += rows.sum(0)
            products.addmm_(rows.mT, rows)
            maxima[tile], argmax[tile] = pool.find_maxima(outputs[tile])
        # These values are near zero after BatchNorm, so they need no centering.
        mean = sums[None] / (clouds * points)
        covariance = products / (clouds * points) - mean.mT @ mean
        ctx.save_for_backward(values, weights, outputs, mean, pooling, argmax)
        return maxima, mean, covariance[None]

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, maxima_grad: Tensor, mean_grad: Tensor, covariance_grad: Tensor
    ) -> tuple[Tensor | None, Tensor, Tensor, Tensor, None]:
        values, _, outputs, mean, pooling, argmax = ctx.saved_tensors
        clouds, points, _ = values.shape
        matrices, offsets = _backpropagate_moments(
            mean, mean_grad, covariance_grad, clouds * points
        )
        first_rows = torch.arange(0, clouds * points, points, device=values.device)
        argmax_rows = argmax + first_rows[:, None]
        # Both sparse products are weighted sums of rows, which embedding_bag does without a copy.
        pooling_grad = functional.embedding_bag(
            argmax_rows.mT.contiguous(),
            outputs.flatten(0, 1),
            per_sample_weights=maxima_grad.mT.contiguous(),
            mode="sum",
        )
        order = argmax_rows.flatten().argsort(stable=True).view_as(argmax)
        channels, sorted_grad = order % len(pooling), maxima_grad.take(order)
        hit_counts = argmax.new_zeros(clouds, points).scatter_add_(
            1, argmax, torch.ones_like(argmax)
        )

        def compute_outputs_grad(tile: slice) -> Tensor:
            counts = hit_counts[tile].flatten()
            grad = functional.embedding_bag(
                channels[tile].flatten(),
                pooling,
                counts.cumsum(0) - counts,
                per_sample_weights=sorted_grad[tile].flatten(),
                mode="sum",
            )
            grad.add_(offsets[0]).addmm_(outputs[tile].flatten(0, 1), matrices[0])
            return grad.view_as(outputs[tile])

        return *_compute_layer_gradients(ctx, compute_outputs_grad), pooling_grad, None


def _allocate_per_point(values: Tensor, channels: int) -> Tensor:
    """Return an uninitialized tensor [B, N, `channels`] with the dtype and device of `values`."""
    shape = torch.Size((*values.shape[:2], channels))
    if not values.is_cpu:
        return values.new_empty(shape)
    # NumPy requests huge pages on Linux, which saves a page fault for every 4 KiB in every step.
    buffer = np.empty(shape.numel() * values.itemsize + _ALIGNMENT_BYTES, np.uint8)
    offset = -buffer.ctypes.data % _ALIGNMENT_BYTES
    flat = torch.frombuffer(buffer, dtype=values.dtype, count=shape.numel(), offset=offset)
    return flat.view(shape)


def _split_into_tiles(values: Tensor) -> list[slice]:
    clouds, points, _ = values.shape
    if values.is_cpu:
        step = torch.get_num_threads() * max(1, _POINTS_PER_THREAD // points)
    else:
        step = max(1, _GPU_POINTS_PER_TILE // points)
    return [slice(first, first + step) for first in range(0, clouds, step)]


def _iterate_activations(values: Tensor, weights: Tensor, shift: Tensor) -> Iterator[Tensor]:
    for tile in _split_into_tiles(values):
        yield compute_activations(values[tile], weights[tile], shift)


def _create_pool(values: Tensor, pooling: Tensor, allows_int8: bool) -> MaxPool:
    return MaxPool(values[_split_into_tiles(values)[0]], pooling, allows_int8)


def _backpropagate_moments(
    mean: Tensor, mean_grad: Tensor, covariance_grad: Tensor, count: int
) -> tuple[Tensor, Tensor]:
    """Return the operands of the gradient via the moments, `outputs @ matrices + offsets`."""
    matrices = (covariance_grad + covariance_grad.mT).div_(count)
    return matrices, mean_grad[:, None] / count - mean[:, None] @ matrices


def _compute_layer_gradients(
    ctx: Any, compute_outputs_grad: Callable[[slice], Tensor]
) -> tuple[Tensor | None, Tensor, Tensor]:
    values, weights, outputs = ctx.saved_tensors[:3]
    values_grad = _allocate_per_point(values, values.shape[2]) if ctx.needs_input_grad[0] else None
    weights_grad, shift_grad = values.new_empty(weights.shape), values.new_zeros(weights.shape[2])
    for tile in _split_into_tiles(values):
        grad = compute_outputs_grad(tile)
        torch.ops.aten.threshold_backward(grad, outputs[tile], 0, grad_input=grad)
        shift_grad += grad.flatten(0, 1).sum(0)
        torch.bmm(values[tile].mT, grad, out=weights_grad[tile])
        if values_grad is not None:
            torch.bmm(grad, weights[tile].mT, out=values_grad[tile])
    return values_grad, weights_grad, shift_grad
