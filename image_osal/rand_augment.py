"""RandAugment (Cubuk et al., 2020) on uint8 batches, with the ranges of Vaze et al.

One operation is sampled per image, and images with the same operation are processed together.
"""

import math
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.transforms.v2 import functional as vision

from image_osal.pixels import permute_to_nchw, permute_to_nhwc
from image_osal.presets import MAX_MAGNITUDE

Operation = Callable[[Tensor], Tensor]

_GRAY = 127


def apply_rand_augment(images: Tensor, magnitude: int, turn_and_shift: bool) -> Tensor:
    operations = list(build_operations(magnitude, turn_and_shift).values())
    # Sample on the CPU, where `split` needs the group sizes.
    operation_indices = torch.randint(len(operations), (len(images),))
    order = operation_indices.argsort(stable=True).to(images.device, non_blocking=True)
    groups = images.index_select(0, order).split(
        operation_indices.bincount(minlength=len(operations)).tolist()
    )
    augmented = [
        operation(group) for operation, group in zip(operations, groups, strict=True) if len(group)
    ]
    return torch.cat(augmented).index_select(0, order.argsort())


@cache
def build_operations(magnitude: int, turn_and_shift: bool) -> dict[str, Operation]:
    level = magnitude / MAX_MAGNITUDE
    factor = 0.1 + 1.8 * level
    dropped_bits = 8 - max(1, int(4 * level))
    addend = int(110 * level)
    color_operations: dict[str, Operation] = {
        "autocontrast": _wrap_nchw_function(vision.autocontrast),
        "equalize": _wrap_nchw_function(vision.equalize),
        "invert": torch.bitwise_not,
        "posterize": lambda images: images & (256 - 2**dropped_bits),
        "solarize": partial(_solarize_images, threshold=math.ceil(256 * level)),
        "solarize_add": lambda images: _solarize_images(
            images.clamp_max(255 - addend) + addend, 128
        ),
        "color": _wrap_nchw_function(vision.adjust_saturation, factor),
        "contrast": _wrap_nchw_function(vision.adjust_contrast, factor),
        "brightness": _wrap_nchw_function(vision.adjust_brightness, factor),
        "sharpness": _wrap_nchw_function(vision.adjust_sharpness, factor),
        "cutout": partial(_apply_cutout, side=round(40 * level)),
    }
    warp_limits = {"shear_x": 0.3, "shear_y": 0.3}
    if turn_and_shift:
        warp_limits |= {"rotate": math.radians(30), "translate_x": 100, "translate_y": 100}
    return color_operations | {
        kind: partial(_warp_images, kind=kind, amount=level * limit)
        for kind, limit in warp_limits.items()
    }


def _wrap_nchw_function(function: Callable[..., Tensor], *arguments: float) -> Operation:
    return lambda images: permute_to_nhwc(
        function(permute_to_nchw(images).contiguous(), *arguments)
    )


def _solarize_images(images: Tensor, threshold: int) -> Tensor:
    return images if threshold > 255 else images ^ (images >= threshold).byte().mul_(255)


def _apply_cutout(images: Tensor, side: int) -> Tensor:
    def sample_band(length: int) -> Tensor:
        centers = torch.rand(len(images), 1, device=images.device) * length
        offsets = torch.arange(length, device=images.device) - (centers - side / 2).relu().floor()
        return (offsets >= 0) & (offsets < side)

    mask = sample_band(images.shape[1])[:, :, None] & sample_band(images.shape[2])[:, None]
    return images.masked_fill(mask[..., None], _GRAY)


def _warp_images(images: Tensor, kind: str, amount: float) -> Tensor:
    """Warp each image by `amount` with a random sign; nearest-neighbor sampling, zero fill."""
    count, height, width, channels = images.shape
    sources_by_sign = _compute_source_indices(kind, amount, height, width, images.device)
    sources = sources_by_sign.index_select(0, torch.randint(2, (count,), device=images.device))
    padded = functional.pad(images.flatten(1), (0, channels))
    return padded.gather(1, sources).view(images.shape)


@cache
def _compute_source_indices(
    kind: str, amount: float, height: int, width: int, device: torch.device
) -> Tensor:
    """Return the flat source indices [2, H * W * 3] for both signs; out of range means black."""
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    signed_amount = torch.tensor([amount, -amount])[:, None, None]
    centered_x, centered_y = x - width / 2, y - height / 2
    source = {
        "shear_x": (x + signed_amount * y, y),
        "shear_y": (x, y + signed_amount * x),
        "translate_x": (x + signed_amount, y),
        "translate_y": (x, y + signed_amount),
        "rotate": (
            width / 2 + centered_x * signed_amount.cos() - centered_y * signed_amount.sin(),
            height / 2 + centered_x * signed_amount.sin() + centered_y * signed_amount.cos(),
        ),
    }[kind]
    columns, rows = (coordinates.floor().long() for coordinates in torch.broadcast_tensors(*source))
    is_inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    pixels = torch.where(is_inside, rows * width + columns, height * width)
    return (3 * pixels[..., None] + torch.arange(3)).flatten(1).to(device)
