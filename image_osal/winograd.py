"""3 x 3 convolutions with fewer multiplications (Lavin and Gray, CVPR 2016), for a CPU.

A map is split into overlapping tiles. After a fixed linear transform of the tiles and the weights,
the convolution is one matrix product for each element of a tile. For output tiles of 4 x 4, that
takes a quarter of the multiplications, and for 2 x 2, four ninths.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

_MIN_CHANNEL_COUNT, _MIN_ROW_SIZE, _MIN_PIXEL_COUNT = 128, 1024, 1024
"""With fewer channels, values in a row or pixels in a batch, the transforms cost too much."""
_MIN_TILE_COUNT, _ELEMENTS_PER_CHUNK = 256, 2**19


class _Transforms(NamedTuple):
    """The transforms of flattened tiles with `size` x `size` outputs, and n = (`size` + 2)^2."""

    size: int
    inputs: Tensor
    """[n, n]"""
    weights: Tensor
    """[n, 9]"""
    outputs: Tensor
    """[size^2, n]"""


def prefers_winograd(maps: Tensor, weight: Tensor) -> bool:
    """Return whether `convolve_maps` supports its operands and is faster than `conv2d`."""
    count, channels, height, width = maps.shape
    return (
        maps.is_cpu
        and not torch.is_autocast_enabled("cpu")
        and weight.shape[2:] == (3, 3)
        and min(weight.shape[:2]) >= _MIN_CHANNEL_COUNT
        and channels * width >= _MIN_ROW_SIZE
        and height % 4 == width % 4 == 0
        and count * height * width >= _MIN_PIXEL_COUNT
    )


def convolve_maps(maps: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(maps, weight, padding=1)`, channels-last; both sides are multiples of 4."""
    return _Convolution.apply(maps, weight)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return _compute_outputs(maps, weight)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outputs_grad: Tensor) -> tuple[Tensor, Tensor]:
        maps, weight = ctx.saved_tensors
        maps_grad = _compute_outputs(outputs_grad, weight.flip(2, 3).transpose(0, 1))
        return maps_grad, _compute_weight_gradient(maps, outputs_grad)


def _compute_outputs(maps: Tensor, weight: Tensor) -> Tensor:
    transforms, (output_count, input_count) = _select_transforms(maps), weight.shape[:2]
    kernels = transforms.weights @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    kernels = kernels.view(-1, output_count, input_count).mT
    shape = len(maps), output_count, *maps.shape[2:]
    outputs = torch.empty(shape, dtype=maps.dtype, memory_format=torch.channels_last)
    for chunk, tiles in _iterate_transformed_tiles(maps, transforms):
        target = _view_as_tiles(outputs[chunk], transforms.size, transforms.size)
        target.copy_((transforms.outputs @ (tiles @ kernels).flatten(1)).view(target.shape))
    return outputs


def _compute_weight_gradient(maps: Tensor, outputs_grad: Tensor) -> Tensor:
    transforms, shape = _select_transforms(maps), (outputs_grad.shape[1], maps.shape[1])
    size, kernels_grad = transforms.size, maps.new_zeros(len(transforms.inputs), *shape)
    for chunk, tiles in _iterate_transformed_tiles(maps, transforms):
        tiles_grad = _view_as_tiles(outputs_grad[chunk], size, size).reshape(size**2, -1)
        products_grad = (transforms.outputs.mT @ tiles_grad).view(len(tiles), -1, shape[0])
        kernels_grad.baddbmm_(products_grad.mT, tiles)
    return (transforms.weights.mT @ kernels_grad.flatten(1)).view(3, 3, *shape).permute(2, 3, 0, 1)


def _iterate_transformed_tiles(
    maps: Tensor, transforms: _Transforms
) -> Iterator[tuple[slice, Tensor]]:
    """Yield slices of the batch that fit in the cache, and their tiles [n, tile count, C]."""
    count, channels, height, width = maps.shape
    size, element_count = transforms.size, len(transforms.inputs)
    tile_count = max(_MIN_TILE_COUNT, _ELEMENTS_PER_CHUNK // (element_count * channels))
    step = max(1, tile_count * size**2 // (height * width))
    for start in range(0, count, step):
        chunk = slice(start, start + step)
        tiles = _view_as_tiles(functional.pad(maps[chunk], (1, 1, 1, 1)), size + 2, size)
        transformed = transforms.inputs @ tiles.reshape(element_count, -1)
        yield chunk, transformed.view(element_count, -1, channels)


def _view_as_tiles(maps: Tensor, size: int, step: int) -> Tensor:
    """Return a view [size, size, B, tile rows, tile columns, C] of `maps` [B, C, H, W]."""
    return maps.unfold(2, size, step).unfold(3, size, step).permute(4, 5, 0, 2, 3, 1)


def _select_transforms(maps: Tensor) -> _Transforms:
    # A 4 x 4 map has too few large tiles to repay their larger transformed weights.
    return _create_transforms(4 if min(maps.shape[2:]) > 4 else 2, maps.dtype)


@cache
def _create_transforms(size: int, dtype: torch.dtype) -> _Transforms:
    """Return the Toom-Cook transforms for polynomials evaluated at small points and infinity."""
    points = torch.tensor([0, 1, -1, 2, -0.5][: size + 1], dtype=torch.double)

    def create_vandermonde(length: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(length), torch.eye(length)[-1:]])

    inputs = torch.linalg.inv(create_vandermonde(size + 2)).mT
    matrices = inputs, create_vandermonde(3), create_vandermonde(size).mT
    return _Transforms(size, *(torch.kron(*[each.contiguous()] * 2).to(dtype) for each in matrices))
