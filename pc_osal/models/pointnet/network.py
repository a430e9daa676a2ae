"""PointNet (Qi et al., CVPR 2017) for classification."""

from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from pc_osal.errors import InputError
from pc_osal.models.pointnet.layers import (
    MAX_FUSED_INPUTS,
    NormalizedLinear,
    PointFeatures,
    PointLayer,
    PoolingBlock,
)
from pc_osal.replay import replayable


@replayable
class PointNet(nn.Module):
    """Maps clouds [B, N, 3] to logits [B, num_classes].

    Args:
        widths: Channels of the per-point layers; the last is pooled over the points.
        head: Widths of the hidden layers after pooling.
        input_transform: Whether a T-Net aligns the points.
        feature_transform: Whether a T-Net aligns the first layer's features.
        orthogonality: Weight of the feature T-Net's penalty; see `take_penalty`.
        mixed_precision: True lets a GPU run the per-point layers in bfloat16. Unless it is False,
            an x86 processor selects the point of each pooled channel in int8, if the last two
            `widths` are at least 128 and 512 and a cloud has at least 128 points. The value at
            that point is computed in float32.
    """

    def __init__(
        self,
        num_classes: int,
        widths: Sequence[int] = (64, 128, 1024),
        head: Sequence[int] = (512, 256),
        input_transform: bool = True,
        feature_transform: bool = True,
        dropout: float = 0.3,
        orthogonality: float = 0.001,
        mixed_precision: bool | None = None,
    ) -> None:
        super().__init__()
        if len(widths) < 3:
            raise InputError(f"widths must have at least 3 entries, got {list(widths)}.")
        self.input_transform = _TNet(3, widths, head) if input_transform else None
        self.first_layer = PointLayer(3, widths[0])
        self.feature_transform = _TNet(widths[0], widths, head) if feature_transform else None
        self.encoder = _Encoder(widths)
        self.head = nn.Sequential(*_make_dense_layers([widths[-1], *head]), nn.Dropout(dropout))
        self.output = nn.Linear([widths[-1], *head][-1], num_classes)
        self.orthogonality = orthogonality
        self._penalty: Tensor | float = 0.0
        for module in self.modules():
            if isinstance(module, PoolingBlock):
                module.allows_int8 = mixed_precision is not False
        # A layer that is too wide for the GPU kernels cannot accept bfloat16 inputs.
        if mixed_precision and max(widths[:-1]) <= MAX_FUSED_INPUTS:
            for module in self.modules():
                if isinstance(module, NormalizedLinear):
                    module.mixed_precision = True

    def forward(self, clouds: Tensor) -> Tensor:
        return self.logits_and_features(clouds)[0]

    def logits_and_features(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits [B, num_classes] and the pooled global features [B, widths[-1]]."""
        pooled = self.encoder(self._compute_aligned_features(clouds))
        return self.output(self.head(pooled)), pooled

    def take_penalty(self) -> Tensor | float:
        """Return and reset the last training pass's weighted mean of |I - A A^T|^2, a loss term."""
        penalty, self._penalty = self._penalty, 0.0
        return penalty

    @torch.no_grad()
    def critical_points(self, clouds: Tensor) -> Tensor:
        """Return a bool mask [B, N] of the points that maximize a channel of the global feature."""
        indices = self.encoder.pool.find_argmax_indices(
            *self.encoder.run_leading_layers(self._compute_aligned_features(clouds))
        )
        return torch.zeros_like(clouds[..., 0], dtype=torch.bool).scatter_(1, indices, True)

    def _compute_aligned_features(self, clouds: Tensor) -> PointFeatures:
        if clouds.ndim != 3 or clouds.shape[2] != 3:
            raise InputError(f"clouds must have shape [B, N, 3], got {list(clouds.shape)}.")
        features = PointFeatures(clouds)
        if self.input_transform is not None:
            features = features._replace(transform=self.input_transform(features))
        features = self.first_layer(features)
        if self.feature_transform is not None:
            matrices = self.feature_transform(features)
            features = features._replace(transform=matrices)
            if self.training:
                error = matrices @ matrices.mT - self.feature_transform.identity
                self._penalty = self.orthogonality * error.square().sum((1, 2)).mean()
        return features


class _Encoder(nn.Module):
    """Per-point layers of the given `widths`; the last is max-pooled over the points."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(PointLayer(*pair) for pair in pairwise(widths[:-1])))
        self.pool = PoolingBlock(*widths[-2:])

    def forward(self, features: PointFeatures) -> Tensor:
        return self.pool(*self.run_leading_layers(features))

    def run_leading_layers(self, features: PointFeatures) -> tuple[PointFeatures, PointLayer]:
        """Run all per-point layers but the last; return that layer's input and the layer."""
        *earlier, last = self.layers
        for layer in earlier:
            features = layer(features)
        return features, cast(PointLayer, last)


class _TNet(nn.Module):
    """Predicts one transform matrix per cloud, initialized to the identity."""

    identity: Tensor

    def __init__(self, size: int, widths: Sequence[int], head: Sequence[int]) -> None:
        super().__init__()
        self.encoder = _Encoder([size, *widths])
        self.head = nn.Sequential(*_make_dense_layers([widths[-1], *head]))
        self.output = nn.Linear([widths[-1], *head][-1], size * size)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.register_buffer("identity", torch.eye(size), persistent=False)

    def forward(self, features: PointFeatures) -> Tensor:
        change = self.output(self.head(self.encoder(features)))
        return self.identity + change.view(-1, *self.identity.shape)


def _make_dense_layers(widths: Sequence[int]) -> list[nn.Module]:
    return [
        layer
        for inputs, outputs in pairwise(widths)
        for layer in (nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())
    ]
