import pytest
import torch
from benchmark.baselines.images import make_baseline_resnet18
from torch import nn

from image_osal import Classifier32, ResNet18, networks
from pc_osal.models.training import use_seed


@pytest.fixture
def images():
    with use_seed("images"):
        return torch.randn(6, 3, 20, 20).contiguous(memory_format=torch.channels_last)


def randomize_batch_norms(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                nn.init.uniform_(values, 0.5, 1.5)
    return network


def count_parameters(network):
    return sum(weight.numel() for weight in network.parameters())


@pytest.mark.parametrize("is_training", [True, False])
def test_resnet_outputs_and_gradients_match_torchvision(images, is_training):
    with use_seed(0):
        baseline = (
            randomize_batch_norms(make_baseline_resnet18(5, width=4, stride=2))
            .double()
            .train(is_training)
        )
        network_under_test = (
            ResNet18(5, width=4, stride=2, mixed_precision=False).double().train(is_training)
        )
    network_under_test.load_state_dict(baseline.state_dict())
    logits = [network(images.double()) for network in (network_under_test, baseline)]
    torch.testing.assert_close(*logits)
    for output in logits:
        output.square().sum().backward()
    for actual, expected in zip(
        network_under_test.parameters(), baseline.parameters(), strict=True
    ):
        torch.testing.assert_close(actual.grad, expected.grad)
    torch.testing.assert_close(network_under_test.state_dict(), baseline.state_dict())


def test_parameter_counts_match_published_networks():
    with torch.device("meta"):
        assert count_parameters(ResNet18(10)) == 11_173_962
        # 3-64-64-128, six of 128-128, their BatchNorms, and a head without bias.
        convolutions = 9 * (3 * 64 + 64 * 64 + 64 * 128 + 6 * 128 * 128)
        assert count_parameters(Classifier32(10)) == convolutions + 2 * (2 * 64 + 7 * 128) + 1280


def test_classifier32_folded_layers_match_unfolded_layers(images):
    with use_seed(0):
        network = randomize_batch_norms(Classifier32(3, width=4, mixed_precision=False)).eval()
    maps = images
    for stage in network.stages:
        for unit in stage[1:]:
            maps = nn.functional.leaky_relu(unit.norm(unit.conv(maps)), 0.2)
    assert maps.shape[1:] == (8, 3, 3)
    torch.testing.assert_close(network(images), maps.mean((2, 3)) @ network.fc.weight.T)


def test_mixed_precision_returns_close_float32_logits(images, monkeypatch):
    with use_seed(0):
        network = ResNet18(5, width=4).eval()
    logits = {}
    for is_supported in (False, True):
        monkeypatch.setattr(
            networks, "has_bfloat16", lambda _, is_supported=is_supported: is_supported
        )
        logits[is_supported] = network(images)
    assert not torch.equal(logits[True], logits[False])
    torch.testing.assert_close(logits[True], logits[False], rtol=0.05, atol=0.05)
