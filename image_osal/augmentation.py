"""Per-image random augmentation of uint8 batches [B, H, W, 3], computed on the batch's device."""

import torch
from torch import Tensor
from torch.nn import functional

from image_osal.pixels import permute_to_nchw, permute_to_nhwc, resize_images
from image_osal.presets import Augmentation
from image_osal.rand_augment import apply_rand_augment


def augment_images(images: Tensor, settings: Augmentation, size: int) -> Tensor:
    """Apply RandAugment if enabled, resize to `size`, then crop and flip randomly."""
    if settings.magnitude is not None:
        images = apply_rand_augment(images, settings.magnitude, settings.turn_and_shift)
    count, device = len(images), images.device
    tops, lefts = torch.randint(2 * settings.padding + 1, (2, count), device=device)
    is_flipped = torch.randint(1 + settings.flip, (count,), device=device)
    return crop_images(resize_images(images, size), settings.padding, tops, lefts, is_flipped)


def crop_images(
    images: Tensor, padding: int, tops: Tensor, lefts: Tensor, is_flipped: Tensor
) -> Tensor:
    """Pad each image with zeros and crop it to its original size at offset (`tops`, `lefts`).

    `images` is [B, H, W, C]; the other tensors are [B]. An image with `is_flipped` 1 is flipped
    horizontally first.
    """
    count, height, width, channels = images.shape
    with_mirrored = torch.cat([images, permute_to_nhwc(permute_to_nchw(images).flip(3))])
    padded = functional.pad(with_mirrored.flatten(2), (channels * padding,) * 2 + (padding,) * 2)
    # Each row of a crop is a contiguous byte segment, so one gather crops the whole batch.
    segments = padded.flatten().unfold(0, width * channels, channels)
    sources = torch.arange(count, device=images.device) + count * is_flipped
    rows = (sources * padded.shape[1] + tops)[:, None] + torch.arange(height, device=images.device)
    starts = rows * (width + 2 * padding) + lefts[:, None]
    return segments.index_select(0, starts.flatten()).view(images.shape)
