"""The conventional Conv1d PointNet: the benchmark's baseline and the tests' reference.

Its parameters and buffers have the same order as those of `pc_osal.PointNet`.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn


def make_point_layers(*widths: int) -> nn.Sequential:
    return _stack_layers(widths, lambda inputs, outputs: nn.Conv1d(inputs, outputs, 1, bias=False))


def make_dense_layers(*widths: int) -> nn.Sequential:
    return _stack_layers(widths, lambda inputs, outputs: nn.Linear(inputs, outputs, bias=False))


def _stack_layers(widths, linear) -> nn.Sequential:
    return nn.Sequential(
        *(
            nn.Sequential(linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(inplace=True))
            for inputs, outputs in pairwise(widths)
        )
    )


class BaselineTNet(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.points = make_point_layers(size, 64, 128, 1024)
        self.head = make_dense_layers(1024, 512, 256)
        self.output = nn.Linear(256, size * size)
        self.size = size

    def forward(self, features: Tensor) -> Tensor:
        residual = self.output(self.head(self.points(features).max(2).values))
        return residual.view(-1, self.size, self.size) + torch.eye(
            self.size, device=residual.device
        )


class BaselinePointNet(nn.Module):
    """Maps clouds [B, N, 3] to logits [B, num_classes] and the weighted orthogonality penalty."""

    def __init__(self, num_classes: int, dropout: float = 0.3) -> None:
        super().__init__()
        self.input_transform = BaselineTNet(3)
        self.first_layer = make_point_layers(3, 64)
        self.feature_transform = BaselineTNet(64)
        self.points = make_point_layers(64, 128, 1024)
        self.head = nn.Sequential(
            make_dense_layers(1024, 512, 256), nn.Dropout(dropout), nn.Linear(256, num_classes)
        )

    def forward(self, clouds: Tensor) -> tuple[Tensor, Tensor]:
        features = self.first_layer((clouds @ self.input_transform(clouds.mT)).mT)
        matrices = self.feature_transform(features)
        pooled = self.points(matrices.mT @ features).max(2).values
        error = matrices @ matrices.mT - torch.eye(64, device=matrices.device)
        return self.head(pooled), 0.001 * error.square().sum((1, 2)).mean()
