import pytest
import torch
from benchmark.baselines.images import make_baseline_resnet18
from torch.nn import functional
from torch.testing import assert_close

from image_osal import ResNet18, winograd
from image_osal.winograd import convolve_maps, prefers_winograd


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
@pytest.mark.parametrize("shape", [(1, 4, 4), (3, 4, 8), (2, 12, 8), (7, 32, 32)])
def test_outputs_and_gradients_equal_those_of_conv2d(shape, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(winograd, "_ELEMENTS_PER_CHUNK", 1)  # The last shape takes two chunks.
    torch.manual_seed(0)
    maps = torch.randn(shape[0], 6, *shape[1:], dtype=dtype, requires_grad=True)
    weight = torch.randn(5, 6, 3, 3, dtype=dtype, requires_grad=True)
    direction = torch.randn(shape[0], 5, *shape[1:], dtype=dtype)
    results = [
        (outputs, *torch.autograd.grad(outputs, (maps, weight), direction))
        for outputs in (convolve_maps(maps, weight), functional.conv2d(maps, weight, padding=1))
    ]
    for actual, expected in zip(*results, strict=True):
        assert (actual - expected).norm() < tolerance * expected.norm()


def test_only_large_supported_convolutions_prefer_winograd():
    maps, weight = torch.empty(16, 128, 8, 8), torch.empty(128, 128, 3, 3)
    assert prefers_winograd(maps, weight)
    assert not prefers_winograd(maps[:1], weight)
    assert not prefers_winograd(maps[:, :64], weight[:, :64])
    assert not prefers_winograd(maps, weight[..., :1, :1])
    assert not prefers_winograd(torch.empty(16, 128, 8, 10), weight)
    with torch.autocast("cpu"):
        assert not prefers_winograd(maps, weight)


@pytest.mark.parametrize("is_training", [True, False])
def test_resnet_with_winograd_convolutions_matches_torchvision(is_training, monkeypatch):
    for name in "_MIN_CHANNEL_COUNT", "_MIN_PIXEL_COUNT", "_MIN_ROW_SIZE":
        monkeypatch.setattr(winograd, name, 1)
    torch.manual_seed(0)
    baseline, images = make_baseline_resnet18(5, width=4).double(), torch.randn(3, 3, 32, 32)
    baseline(images.double())  # Gives BatchNorm running statistics, and so a folded bias.
    network = ResNet18(5, width=4, mixed_precision=False).double()
    network.load_state_dict(baseline.state_dict())
    results = []
    for each in network, baseline:
        logits = each.train(is_training)(images.double())
        results.append((logits, torch.autograd.grad(logits.square().sum(), [*each.parameters()])))
    assert_close(*results)
