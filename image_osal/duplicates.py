"""The duplicate test for images, which tolerates rescaling, compression and exposure changes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from image_osal.pixels import convert_to_rgb, permute_to_nchw
from pc_osal.models.duplicates import DuplicateTest

_FINGERPRINT_SIDE, _COMPARISON_SIDE = 8, 16
_MAX_DIFFERENCE = 0.12
_MIN_CONTRAST = 4.0
"""In gray levels. It keeps the noise of a nearly uniform image from being amplified."""


class ImageDuplicateTest(DuplicateTest):
    """Compares thumbnails of uint8 images [H, W, C] at zero mean and unit contrast."""

    key = "image-fingerprint1"
    max_distance = _MAX_DIFFERENCE

    def compute_fingerprints(self, samples: Tensor) -> Tensor:
        return _compute_thumbnails(samples, _FINGERPRINT_SIDE)

    def create_profile(self, sample: np.ndarray, load_geometry: Callable[[], Any]) -> Tensor:
        return _compute_thumbnails(torch.tensor(sample[None]), _COMPARISON_SIDE)

    def screen_pair(self, first: Tensor, second: Tensor) -> float:
        difference = torch.dist(first, second).item()
        return 1 - difference if difference <= _MAX_DIFFERENCE else 0.0


def _compute_thumbnails(images: Tensor, side: int) -> Tensor:
    """Return vectors [n, 3 * `side`^2 + 1] of about unit length. The last value is the mean."""
    planes = permute_to_nchw(convert_to_rgb(images))
    pixels = functional.interpolate(planes, side, mode="bilinear", antialias=True).float()
    pixels = pixels.flatten(1)
    means = pixels.mean(1, keepdim=True)
    contrasts = pixels.std(1, keepdim=True).clamp_min(_MIN_CONTRAST)
    return torch.cat([(pixels - means) / (contrasts * pixels.shape[1] ** 0.5), means / 255], 1)
