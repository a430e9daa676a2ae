"""Linear layers with 8-bit integer products, for x86 processors."""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from pc_osal.models.int8 import Int8Weight, compute_row_scales

_MAX_ACTIVATION = 127
_ZERO_POINT = 128
_ROTATION_SIZE = 32


class Int8Linear(nn.Module):
    """Approximates `linear(inputs, weight, bias)` for `inputs` [samples, tokens, channels].

    Each token and each output channel has its own scale, and integer products are exact, so a
    sample's result does not depend on the other samples. The inputs and the weights are first
    rotated by a block Hadamard matrix. That leaves their product unchanged, and spreads the outlier
    channels that would otherwise set a token's scale.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self._rotation_size = math.gcd(weight.shape[1], _ROTATION_SIZE)
        self._weight = Int8Weight(_rotate_channels(weight.detach(), self._rotation_size))
        self._bias = bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        integers = torch.empty(inputs.shape, dtype=torch.uint8)
        scales = inputs.new_empty(*inputs.shape[:2], 1)
        # The rounding of a floating-point product can depend on its number of rows.
        for index, tokens in enumerate(inputs):
            tokens = _rotate_channels(tokens, self._rotation_size)
            scales[index] = compute_row_scales(tokens, _MAX_ACTIVATION)
            integers[index] = (tokens * scales[index].reciprocal()).add_(_ZERO_POINT + 0.5)
        products = self._weight.multiply_rows(integers.flatten(0, 1), _ZERO_POINT)
        return products.unflatten(0, inputs.shape[:2]).mul_(scales).add_(self._bias)


def _rotate_channels(rows: Tensor, size: int) -> Tensor:
    return (rows.reshape(-1, size) @ _get_hadamard(size)).view(rows.shape)


@cache
def _get_hadamard(size: int) -> Tensor:
    from scipy.linalg import hadamard

    # Without the signs, the common offset of a block's channels would become one outlier.
    signs = np.random.default_rng(0).choice([-1, 1], (size, 1))
    return torch.from_numpy(signs * hadamard(size) / math.sqrt(size)).float()
