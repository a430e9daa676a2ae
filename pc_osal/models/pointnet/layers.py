"""PointNet's per-point layers, computed without their large intermediate tensors.

A linear map followed by BatchNorm is again a linear map, and the batch statistics it needs follow
from the mean and covariance of its *input*. BatchNorm and ReLU are monotone in each channel, so the
maximum over points can be taken before them. docs/methods.md has the derivation.
"""

import logging
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pc_osal.models.pointnet.tiles import (
    LayerAndMoments,
    MaximaAndMoments,
    compute_activations,
    compute_maxima,
    compute_moments,
    find_argmax,
)
from pc_osal.runtime.gpu import is_fast_path_enabled

MAX_FUSED_INPUTS = 128

_log = logging.getLogger(__name__)


class Moments(NamedTuple):
    """Each cloud's mean [B, C] and covariance [B, C, C] over its points."""

    mean: Tensor
    covariance: Tensor

    def apply_transform(self, matrices: Tensor) -> "Moments":
        """Return the moments of `points @ matrices`."""
        mean = (self.mean[:, None] @ matrices)[:, 0]
        return Moments(mean, matrices.mT @ self.covariance @ matrices)

    def combine_clouds(self) -> tuple[Tensor, Tensor]:
        """Return the mean [C] and covariance [C, C] over all points of all clouds."""
        mean = self.mean.mean(0)
        offsets = self.mean - mean
        return mean, self.covariance.mean(0) + offsets.mT @ offsets / len(offsets)


class PointFeatures(NamedTuple):
    """Per-point features `values @ transform`, with the product deferred to the next layer."""

    values: Tensor
    """[B, N, C]"""
    moments: Moments | None = None
    """The moments of `values`, if the preceding layer computed them."""
    transform: Tensor | None = None
    """[B, C, C]"""


class NormalizedLinear(nn.Module):
    mixed_precision = False
    """Whether the GPU kernels multiply in bfloat16."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        # BatchNorm would cancel a bias.
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.norm = nn.BatchNorm1d(outputs)

    def _can_fuse(self) -> bool:
        weight = self.linear.weight
        is_supported = weight.dtype == torch.float32 and weight.shape[1] <= MAX_FUSED_INPUTS
        is_enabled = self.mixed_precision or is_fast_path_enabled()
        return is_supported and is_enabled and _supports_kernels(weight.device)

    def _run_fused(self, features: PointFeatures, pooled: bool) -> Tensor:
        from pc_osal.models.pointnet.fused import Mode, run_fused_layer

        values, _, transform = features
        if transform is not None:
            values = values @ transform.to(values.dtype)
        precision = "bf16" if self.mixed_precision else "tf32" if _allows_tf32() else "tf32x3"
        mode = Mode(self.training, pooled, precision, torch.is_grad_enabled())
        return run_fused_layer(values, self.linear.weight, self.norm, mode)

    def _compute_scale_and_shift(
        self, moments: Moments | None, count: int
    ) -> tuple[Tensor, Tensor]:
        """Return BatchNorm as scale and shift. Training requires the `moments` of the inputs."""
        norm: Any = self.norm
        mean, variance = norm.running_mean, norm.running_var
        if self.training and moments:
            input_mean, covariance = moments.combine_clouds()
            weight = self.linear.weight
            mean = weight @ input_mean
            variance = ((weight @ covariance) * weight).sum(1).clamp_min(0)
            with torch.no_grad():
                norm.num_batches_tracked += 1
                norm.running_mean.lerp_(mean, norm.momentum)
                norm.running_var.lerp_(variance * (count / max(count - 1, 1)), norm.momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return scale, norm.bias - mean * scale


class PointLayer(NormalizedLinear):
    """Linear, BatchNorm and ReLU on every point, as one matrix product."""

    def forward(self, features: PointFeatures) -> PointFeatures:
        if self._can_fuse():
            return PointFeatures(self._run_fused(features, pooled=False))
        if not self.training:
            return PointFeatures(compute_activations(*self.fold_norm(features)))
        values, mean, covariance = LayerAndMoments.apply(*self.fold_norm(features))
        return PointFeatures(values, Moments(mean, covariance))

    def fold_norm(self, features: PointFeatures) -> tuple[Tensor, Tensor, Tensor]:
        """Return the operands for which the layer is `relu(values @ weights + shift)`."""
        values, moments, transform = features
        if self.training:
            moments = moments or Moments(*compute_moments(values))
            moments = moments if transform is None else moments.apply_transform(transform)
        scale, shift = self._compute_scale_and_shift(moments, values.shape[:2].numel())
        weight = self.linear.weight.mT * scale
        weights = weight.expand(len(values), -1, -1) if transform is None else transform @ weight
        return values, weights, shift


class PoolingBlock(NormalizedLinear):
    """Linear, BatchNorm, ReLU and the maximum over points: [B, N, inputs] -> [B, outputs].

    It also runs the preceding `layer`, to read that layer's outputs while they are in the cache.
    """

    allows_int8 = False
    """Whether a CPU may select each channel's point in int8; see `MaxPool`."""

    def forward(self, features: PointFeatures, layer: PointLayer) -> Tensor:
        if self._can_fuse():
            return self._run_fused(layer(features), pooled=True)
        signs, moments = self._get_signs(), None
        factors = *layer.fold_norm(features), self.linear.weight * signs[:, None]
        if self.training or torch.is_grad_enabled():
            maxima, mean, covariance = MaximaAndMoments.apply(*factors, self.allows_int8)
            moments = Moments(mean, covariance)
        else:
            maxima = compute_maxima(*factors, self.allows_int8)
        scale, shift = self._compute_scale_and_shift(moments, features.values.shape[:2].numel())
        return torch.addcmul(shift, maxima, signs * scale).relu_()

    @torch.no_grad()
    def find_argmax_indices(self, features: PointFeatures, layer: PointLayer) -> Tensor:
        """Return the index [B, outputs] of the point that maximizes each channel."""
        pooling = self.linear.weight * self._get_signs()[:, None]
        values, weights, shift = layer.fold_norm(
            features._replace(values=features.values.to(pooling))
        )
        return find_argmax(values, weights, shift, pooling)

    def _get_signs(self) -> Tensor:
        # With a negative BatchNorm scale, the minimum product gives the maximum output.
        scale = self.norm.weight.detach()
        return torch.ones_like(scale).copysign(scale)


@cache
def _supports_kernels(device: torch.device) -> bool:
    if (
        device.type != "cuda"
        or torch.version.hip
        or torch.cuda.get_device_capability(device)[0] < 8
    ):
        return False
    try:
        from triton.runtime import driver

        driver.active.get_current_target()  # builds Triton's launcher, with the C compiler
    except Exception as error:
        _log.warning("Triton failed to initialize, so PointNet uses slower torch layers: %s", error)
        return False
    return True


def _allows_tf32() -> bool:
    """Return the cuDNN TF32 setting that Conv1d layers follow, which torch 2.9 renamed."""
    cudnn: Any = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32
