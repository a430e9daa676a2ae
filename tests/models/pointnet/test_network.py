import copy

import pytest
import torch
from benchmark.baselines.pointnet import BaselinePointNet, make_point_layers
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from pc_osal import InputError, PointNet
from pc_osal.models.pointnet.layers import PointFeatures, PointLayer, PoolingBlock


def assign_same_weights(network, reference):
    """Assign identical random weights to both, with about half the BatchNorm scales negative."""
    torch.manual_seed(1)
    network.double(), reference.double()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            nn.init.normal_(module.weight), nn.init.normal_(module.bias)
        elif isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=module.in_features**-0.5)
    for tensor, other in zip(
        network.state_dict().values(), reference.state_dict().values(), strict=True
    ):
        other.copy_(tensor.view_as(other))


def assert_same_gradients_and_statistics(network, dense):
    for tensor, other in zip(network.parameters(), dense.parameters(), strict=True):
        assert_close(tensor.grad, other.grad.view_as(tensor), rtol=1e-7, atol=1e-8)
    for tensor, other in zip(
        network.state_dict().values(), dense.state_dict().values(), strict=True
    ):
        assert_close(tensor, other.view_as(tensor), rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("shape", [(3, 20), (1, 9), (7, 1), (5, 700), (2, 2400)])
def test_pooling_block_equals_the_dense_block(training, shape):
    network = nn.ModuleList([PointLayer(16, 12), PoolingBlock(12, 300)])
    dense = make_point_layers(16, 12, 300)
    assign_same_weights(network, dense)
    network.train(training), dense.train(training)
    distinct = (torch.randn(*shape, 16, dtype=torch.double) + 3).requires_grad_()
    values = torch.cat([distinct, distinct[:, : shape[1] // 2]], 1)
    direction = torch.randn(shape[0], 300, dtype=torch.double)

    results = []
    for output in network[1](PointFeatures(values), network[0]), dense(values.mT).max(2).values:
        distinct.grad = None
        output.backward(direction, retain_graph=True)
        results.append((output, distinct.grad))

    assert_close(*results, rtol=1e-9, atol=1e-10)
    assert_same_gradients_and_statistics(network, dense)


def test_network_equals_reference_implementation():
    network, dense = PointNet(5, dropout=0), BaselinePointNet(5, dropout=0)
    assign_same_weights(network, dense)
    clouds = torch.randn(6, 30, 3, dtype=torch.double).repeat(1, 2, 1)

    logits, (dense_logits, dense_penalty) = network(clouds), dense(clouds)
    penalty = network.take_penalty()
    (logits.square().mean() + penalty).backward()
    (dense_logits.square().mean() + dense_penalty).backward()

    assert penalty > 0
    assert_close((logits, penalty), (dense_logits, dense_penalty))
    assert_same_gradients_and_statistics(network, dense)
    with torch.no_grad():
        assert_close(network.eval()(clouds), dense.eval()(clouds)[0])


def test_float32_keeps_the_variance_of_activations_far_from_zero():
    torch.manual_seed(0)
    network = PointNet(4, (8, 16, 32), (16,), False, False, dropout=0)
    nn.init.constant_(network.encoder.layers[-1].norm.bias, 10)
    exact, clouds = copy.deepcopy(network).double(), torch.randn(16, 1024, 3) + 100
    pooled = network.logits_and_features(clouds)[1]
    assert_close(
        pooled.double(), exact.logits_and_features(clouds.double())[1], rtol=1e-3, atol=1e-3
    )


def test_no_tensor_has_a_value_for_each_point_and_pooled_channel(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes = [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
            self.size = max([self.size, *sizes])
            return result

    network, clouds = PointNet(4), torch.randn(8, 1024, 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    with Largest() as largest:
        network(clouds).sum().backward()
    assert 0 < largest.size <= 8 * 1024 * 128


def test_critical_points_alone_give_the_same_logits():
    torch.manual_seed(0)
    network = PointNet(4, (8, 16, 32), (16,), False, False).eval()
    cloud = torch.randn(1, 500, 3)
    is_critical = network.critical_points(cloud)[0]
    assert is_critical.sum() <= 32
    assert_close(network(cloud[:, is_critical]), network(cloud))


def test_channels_first_clouds_are_rejected():
    with pytest.raises(InputError, match=r"\[B, N, 3\]"):
        PointNet(4)(torch.randn(2, 3, 64))
