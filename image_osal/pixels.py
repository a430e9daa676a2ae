"""Conversions between stored images, uint8 [n, H, W, C], and network inputs."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.errors import InputError

CIFAR_MEAN = (0.4914, 0.4822, 0.4465)
CIFAR_STD = (0.2023, 0.1994, 0.2010)


def convert_to_rgb(images: Tensor) -> Tensor:
    """Validate uint8 [n, H, W, 3], [n, H, W, 1] or [n, H, W], and return [n, H, W, 3]."""
    shape = list(images.shape)
    if images.ndim == 3:
        images = images[..., None]
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[3] not in (1, 3):
        raise InputError(
            "images must be uint8 with shape [n, height, width, 3] or [n, height, width, 1]; got "
            f"{str(images.dtype).removeprefix('torch.')} {shape}."
        )
    return images.expand(-1, -1, -1, 3).contiguous()


def permute_to_nchw(images: Tensor) -> Tensor:
    """Return an [n, C, H, W] view of `images`, in the channels-last memory format."""
    return images.permute(0, 3, 1, 2)


def permute_to_nhwc(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous()


def resize_images(images: Tensor, size: int | tuple[int, int]) -> Tensor:
    """Resize as for image files: bicubic, antialiased. An integer `size` means a square."""
    if images.shape[1:3] == ((size, size) if isinstance(size, int) else size):
        return images
    # Interpolate in float, because uint8 interpolation is implemented only on the CPU.
    planes = functional.interpolate(
        permute_to_nchw(images).float(), size, mode="bicubic", antialias=True
    )
    return permute_to_nhwc(planes.round_().clamp_(0, 255).byte())


def normalize_images(
    images: Tensor, mean: Sequence[float] = CIFAR_MEAN, std: Sequence[float] = CIFAR_STD
) -> Tensor:
    """Standardize uint8 [n, H, W, 3] by `mean` and `std` to channels-last float32 [n, 3, H, W]."""
    scale, shift = _compute_scale_and_shift(tuple(mean), tuple(std), images.shape[2], images.device)
    return permute_to_nchw(images.float().mul_(scale).add_(shift))


@cache
def _compute_scale_and_shift(
    mean: tuple[float, ...], std: tuple[float, ...], width: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return both as [width, 3], because an inner loop over three channels is not vectorized."""
    means, deviations = (
        torch.tensor(values, device=device).repeat(width, 1) for values in (mean, std)
    )
    return 1 / (255 * deviations), -means / deviations
