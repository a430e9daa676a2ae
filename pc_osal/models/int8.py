"""Matrix products of 8-bit integers through oneDNN, for x86 processors."""

import platform

import torch
from torch import Tensor

_MAX_WEIGHT = 63
"""Weights have 7 bits: with 8, AVX2's 16-bit sums of two products would saturate."""


def supports_int8(device: torch.device) -> bool:
    return (
        device.type == "cpu"
        and platform.machine().lower() in ("x86_64", "amd64")
        and torch.backends.mkldnn.is_available()
    )


class Int8Weight:
    """A float32 `weight` [outputs, inputs], rounded to integers with one scale for each row."""

    def __init__(self, weight: Tensor) -> None:
        self._scales = compute_row_scales(weight, _MAX_WEIGHT)[:, 0]
        integers = (weight / self._scales[:, None]).round_().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self._zero_points = torch.zeros(len(weight), dtype=torch.long)

    def multiply_rows(self, rows: Tensor, zero_point: int = 0) -> Tensor:
        """Return `(rows - zero_point) @ weight.T` in float32, for uint8 `rows` [n, inputs]."""
        return torch.ops.onednn.qlinear_pointwise(
            rows,
            x_scale=1.0,
            x_zero_point=zero_point,
            qw=self._packed,
            w_scale=self._scales,
            w_zero_point=self._zero_points,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )


def compute_row_scales(rows: Tensor, max_integer: int) -> Tensor:
    """Return [n, 1]: the step at which each of `rows` fits in [-max_integer, max_integer]."""
    magnitudes = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return magnitudes.clamp_min_(1e-20) / max_integer
