"""A per-point layer or pooling block on a GPU, in about four kernel launches per pass."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from pc_osal.models.pointnet import kernels

_PARTIAL_SUM_COUNT = 128
# These are not tuned. They fit the 99 KiB of shared memory of the smallest supported GPUs.
LAUNCH_OPTIONS = {
    "sum_products": {"ROWS": 32, "CHANNELS": 64, "num_warps": 4, "num_stages": 3},
    "compute_batch_statistics": {"CHANNELS": 16, "num_warps": 4},
    "compute_activations": {"ROWS": 64, "CHANNELS": 64, "num_warps": 4},
    "pool_activations": {"ROWS": 32, "CHANNELS": 128, "num_warps": 8, "num_stages": 2},
    # tf32x3 splits each factor in two, which doubles the weights' shared memory.
    "pool_activations_tf32x3": {"ROWS": 32, "CHANNELS": 64, "num_warps": 4, "num_stages": 2},
    "compute_parameter_gradients": {"ROWS": 32, "num_warps": 4},
    "compute_input_gradients": {"ROWS": 128, "CHANNELS": 32, "num_warps": 8, "num_stages": 3},
}


class Mode(NamedTuple):
    training: bool
    pooled: bool
    precision: str
    """"tf32x3", "tf32" or "bf16"; see the `kernels` module."""
    needs_gradients: bool


def run_fused_layer(values: Tensor, weight: Tensor, norm: nn.BatchNorm1d, mode: Mode) -> Tensor:
    """Map `values` [B, N, inputs] to [B, N, outputs], or to [B, outputs] if `mode.pooled`."""
    with torch.cuda.device_of(values):
        return _Layer.apply(
            values.contiguous(), weight.contiguous(), norm.weight, norm.bias, norm, mode
        )


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, values: Tensor, weight: Tensor, gamma: Tensor, beta: Tensor, norm: Any, mode: Mode
    ) -> Tensor:
        (clouds, points, _), channels = values.shape, len(weight)
        constants = _get_kernel_constants(weight, mode)
        input_mean = covariance = None
        if mode.training:
            mean, variance, input_mean, covariance = _compute_batch_statistics(
                values, weight, norm, constants
            )
        else:
            mean, variance = torch.stack([norm.running_mean, norm.running_var])
        layer = values, weight, gamma, beta, mean, variance, norm.eps
        argmax = None
        if mode.pooled:
            is_split = constants["PRECISION"] == "tf32x3"
            launch = LAUNCH_OPTIONS["pool_activations_tf32x3" if is_split else "pool_activations"]
            outputs = weight.new_empty(clouds, channels)
            if mode.needs_gradients:
                argmax = torch.empty_like(outputs, dtype=torch.int32)
            grid = (clouds * math.ceil(channels / launch["CHANNELS"]),)
            kernels.pool_activations[grid](*layer, outputs, argmax, points, **constants, **launch)
        else:
            launch, count = LAUNCH_OPTIONS["compute_activations"], clouds * points
            outputs = weight.new_empty(clouds, points, channels, dtype=_get_dtype(mode.precision))
            kernels.compute_activations[
                math.ceil(count / launch["ROWS"]), math.ceil(channels / launch["CHANNELS"])
            ](*layer, outputs, count, STORED=mode.precision, **constants, **launch)
        ctx.save_for_backward(
            values, outputs, argmax, weight, gamma, mean, variance, input_mean, covariance
        )
        ctx.eps, ctx.mode = norm.eps, mode
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, outputs_grad: Tensor) -> tuple[Tensor | None, ...]:
        values, outputs, argmax, weight, gamma, mean, variance, *input_moments = ctx.saved_tensors
        (clouds, points, inputs), channels = values.shape, len(weight)
        constants = _get_kernel_constants(weight, ctx.mode)
        layer = values, outputs, outputs_grad.contiguous()
        sums = None if ctx.mode.pooled else _sum_products(*layer, constants)
        grads = [torch.empty_like(parameter) for parameter in (weight, gamma, gamma)]
        scaled_weight = weight.new_empty(inputs, channels, dtype=_get_dtype(constants["PRECISION"]))
        statistics_grad = weight.new_empty(channels, inputs + 1) if ctx.mode.training else None
        kernels.compute_parameter_gradients[(channels,)](
            *layer,
            argmax,
            sums,
            clouds if sums is None else len(sums),
            points,
            float(clouds * points),
            *(weight, gamma, mean, variance, ctx.eps, *input_moments),
            *(*grads, scaled_weight, statistics_grad),
            **constants,
            **LAUNCH_OPTIONS["compute_parameter_gradients"],
        )
        values_grad = None
        if ctx.needs_input_grad[0]:
            launch, values_grad = (
                LAUNCH_OPTIONS["compute_input_gradients"],
                torch.empty_like(values),
            )
            correction = None
            if statistics_grad is not None:
                with torch.autocast(weight.device.type, enabled=False):
                    correction = statistics_grad.mT @ weight
            kernels.compute_input_gradients[(clouds * math.ceil(points / launch["ROWS"]),)](
                *layer,
                *(argmax, scaled_weight, input_moments[0], correction, values_grad, points),
                **constants,
                **launch,
            )
        return values_grad, *grads, None, None


def _get_kernel_constants(weight: Tensor, mode: Mode) -> dict[str, Any]:
    outputs, inputs = weight.shape
    return {
        "INPUTS": inputs,
        "OUTPUTS": outputs,
        "WIDTH": max(16, 1 << (inputs - 1).bit_length()),
        # Coordinates keep full precision at no cost, as a cloud may lie far from the origin.
        "PRECISION": mode.precision if inputs > 3 else "tf32x3",
        # Triton 3.9 warns unless this is explicit, as its default changes in 3.10.
        "enable_fp_fusion": True,
    }


def _get_dtype(precision: str) -> torch.dtype:
    return torch.bfloat16 if precision == "bf16" else torch.float32


def _sum_products(
    values: Tensor, outputs: Tensor | None, outputs_grad: Tensor | None, constants: dict[str, Any]
) -> Tensor:
    launch, count = LAUNCH_OPTIONS["sum_products"], values.shape[0] * values.shape[1]
    part_size = launch["ROWS"] * math.ceil(count / _PARTIAL_SUM_COUNT / launch["ROWS"])
    part_count, channels = math.ceil(count / part_size), constants["OUTPUTS"]
    sums = values.new_empty(part_count, channels * (constants["INPUTS"] + 1), dtype=torch.float32)
    kernels.sum_products[part_count, math.ceil(channels / launch["CHANNELS"])](
        values, outputs, outputs_grad, sums, count, part_size, **constants, **launch
    )
    return sums


def _compute_batch_statistics(
    values: Tensor, weight: Tensor, norm: Any, constants: dict[str, Any]
) -> tuple[Tensor, ...]:
    """Return the outputs' mean and variance, the inputs' mean, and `weight @` their covariance."""
    launch, count = LAUNCH_OPTIONS["compute_batch_statistics"], values.shape[0] * values.shape[1]
    moments = _sum_products(values, None, None, constants | {"OUTPUTS": constants["INPUTS"]}).sum(0)
    mean, variance = torch.empty_like(norm.weight), torch.empty_like(norm.weight)
    input_mean, covariance = torch.empty_like(weight[0]), torch.empty_like(weight)
    kernels.compute_batch_statistics[(math.ceil(len(weight) / launch["CHANNELS"]),)](
        *(values, moments, weight, input_mean, covariance, mean, variance),
        *(norm.running_mean, norm.running_var, norm.num_batches_tracked, float(norm.momentum)),
        *(float(count), count / max(count - 1, 1)),
        *(constants["INPUTS"], constants["OUTPUTS"], constants["WIDTH"]),
        enable_fp_fusion=True,
        **launch,
    )
    return mean, variance, input_mean, covariance
