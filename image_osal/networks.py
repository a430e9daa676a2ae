"""Image networks, which map float [B, 3, H, W] of any size to logits [B, outputs].

They use the channels-last memory format and bfloat16 where the hardware supports it, and fold
BatchNorm into the convolutions in evaluation mode. On a CPU, wide layers use Winograd convolutions.
"""

from functools import cache
from pkgutil import resolve_name

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet

from image_osal.presets import NETWORKS, ImageNetwork
from image_osal.winograd import convolve_maps, prefers_winograd
from pc_osal.replay import replayable


def make_network(settings: ImageNetwork, outputs: int) -> nn.Module:
    architecture = resolve_name(NETWORKS[settings.architecture])
    return architecture(outputs, settings.width, settings.stride, settings.mixed_precision)


class PooledNetwork(nn.Module):
    """Base class: `compute_feature_maps`, global average pooling, then the linear layer `fc`."""

    fc: nn.Linear

    def __init__(self, mixed_precision: bool) -> None:
        super().__init__()
        self.mixed_precision = mixed_precision

    def compute_feature_maps(self, images: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, images: Tensor) -> Tensor:
        is_mixed = self.mixed_precision and has_bfloat16(images.device)
        with torch.autocast(images.device.type, torch.bfloat16, enabled=is_mixed):
            maps = self.compute_feature_maps(images)
        # Energy scores and their margins require full-precision logits.
        return self.fc(functional.adaptive_avg_pool2d(maps.to(self.fc.weight.dtype), 1).flatten(1))


@replayable
class ResNet18(PooledNetwork):
    """ResNet-18 with torchvision's parameter names, a 3x3 stem and no max-pooling.

    It maps float [B, 3, H, W] to logits [B, `outputs`]. `width` is the channel count of the first
    stage, `stride` the stem's stride, and `mixed_precision` enables bfloat16 where it is supported.
    """

    def __init__(
        self, outputs: int, width: int = 64, stride: int = 1, mixed_precision: bool = True
    ) -> None:
        super().__init__(mixed_precision)
        self.conv1, self.bn1 = resnet.conv3x3(3, width, stride), nn.BatchNorm2d(width)
        self.layer1 = _make_stage(width, width)
        self.layer2 = _make_stage(width, 2 * width)
        self.layer3 = _make_stage(2 * width, 4 * width)
        self.layer4 = _make_stage(4 * width, 8 * width)
        self.fc = nn.Linear(8 * width, outputs)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
        self.to(memory_format=torch.channels_last)

    def compute_feature_maps(self, images: Tensor) -> Tensor:
        maps = _apply_conv_norm(images, self.conv1, self.bn1).relu_()
        return self.layer4(self.layer3(self.layer2(self.layer1(maps))))


@replayable
class Classifier32(PooledNetwork):
    """The network of Vaze et al. (ICLR 2022): three stages of dropout and three convolutions.

    Its arguments and shapes are those of `ResNet18`.
    """

    def __init__(
        self, outputs: int, width: int = 64, stride: int = 1, mixed_precision: bool = True
    ) -> None:
        super().__init__(mixed_precision)
        wide = 2 * width
        first = [_ConvUnit(3, width, stride), _ConvUnit(width, width), _ConvUnit(width, wide, 2)]
        later = [
            [_ConvUnit(wide, wide), _ConvUnit(wide, wide), _ConvUnit(wide, wide, 2)]
            for _ in range(2)
        ]
        self.stages = nn.Sequential(
            *(nn.Sequential(nn.Dropout2d(0.2), *units) for units in (first, *later))
        )
        self.fc = nn.Linear(wide, outputs, bias=False)
        self.to(memory_format=torch.channels_last)

    def compute_feature_maps(self, images: Tensor) -> Tensor:
        return self.stages(images)


class _ResidualBlock(resnet.BasicBlock):
    def forward(self, maps: Tensor) -> Tensor:
        shortcut = maps
        if self.downsample is not None:
            # Subsample by slicing: with fewer than 8 channels, the backward pass of a strided
            # convolution corrupts memory on an AVX2 CPU (torch 2.14).
            shortcut = _apply_conv_norm(maps[:, :, ::2, ::2], *self.downsample)
        hidden = _apply_conv_norm(maps, self.conv1, self.bn1).relu_()
        return _apply_conv_norm(hidden, self.conv2, self.bn2).add_(shortcut).relu_()


class _ConvUnit(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int = 1) -> None:
        super().__init__()
        self.conv, self.norm = (
            resnet.conv3x3(in_channels, out_channels, stride),
            nn.BatchNorm2d(out_channels),
        )
        nn.init.normal_(self.conv.weight, 0, 0.05)
        nn.init.normal_(self.norm.weight, 1, 0.02)

    def forward(self, maps: Tensor) -> Tensor:
        return functional.leaky_relu_(_apply_conv_norm(maps, self.conv, self.norm), 0.2)


def _make_stage(in_channels: int, out_channels: int) -> nn.Module:
    if in_channels == out_channels:
        return nn.Sequential(
            _ResidualBlock(in_channels, out_channels), _ResidualBlock(out_channels, out_channels)
        )
    shortcut = nn.Sequential(
        resnet.conv1x1(in_channels, out_channels), nn.BatchNorm2d(out_channels)
    )
    return nn.Sequential(
        _ResidualBlock(in_channels, out_channels, 2, shortcut),
        _ResidualBlock(out_channels, out_channels),
    )


def _apply_conv_norm(maps: Tensor, conv: nn.Conv2d, norm: nn.BatchNorm2d) -> Tensor:
    """Return `norm(conv(maps))`; in evaluation mode, fold `norm` into the weights on each call."""
    if norm.training:
        return norm(_apply_convolution(maps, conv, conv.weight))
    assert norm.running_var is not None
    assert norm.running_mean is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
    return _apply_convolution(maps, conv, weight, bias)


def _apply_convolution(
    maps: Tensor, conv: nn.Conv2d, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Convolve `maps` with `weight` and `bias`, at the stride and padding of `conv`."""
    if conv.stride == conv.padding == (1, 1) and prefers_winograd(maps, weight):
        outputs = convolve_maps(maps, weight)
        return outputs if bias is None else outputs.add_(bias[:, None, None])
    return functional.conv2d(maps, weight, bias, conv.stride, conv.padding)


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has native bfloat16; emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
