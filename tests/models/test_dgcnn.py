import copy

import pytest
import torch
from torch.nn import functional

from pc_osal.clouds.backbones import create_dgcnn
from pc_osal.clouds.presets import Network
from pc_osal.models.dgcnn import EdgeConvolution


def convolve_explicit_edges(layer, points):
    indices = torch.cdist(points, points).topk(layer.neighbor_count, largest=False).indices
    neighbors = points[torch.arange(len(points))[:, None, None], indices]
    centers = points[:, :, None].expand_as(neighbors)
    edges = layer.linear(torch.cat([neighbors - centers, centers], 3))
    return functional.leaky_relu(layer.norm(edges.flatten(0, 2)), 0.2).view_as(edges).amax(2)


@pytest.mark.parametrize("is_training", [True, False])
def test_edge_convolution_equals_the_explicit_definition(is_training):
    torch.manual_seed(0)
    layer = EdgeConvolution(3, 8, 5).double().train(is_training)
    torch.nn.init.normal_(layer.norm.weight)
    reference, points = copy.deepcopy(layer), torch.randn(2, 16, 3, dtype=torch.double) + 1
    actual, expected = layer(points), convolve_explicit_edges(reference, points)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(layer.state_dict(), reference.state_dict())
    torch.testing.assert_close(
        torch.autograd.grad(actual.square().sum(), list(layer.parameters())),
        torch.autograd.grad(expected.square().sum(), list(reference.parameters())),
    )


def test_default_settings_give_the_published_size_and_ignore_point_order():
    network, clouds = create_dgcnn(Network(), 40).eval(), torch.randn(2, 32, 3)
    assert sum(part.numel() for part in network.parameters()) == pytest.approx(1.81e6, rel=0.005)
    torch.testing.assert_close(network(clouds), network(clouds.flip(1)))
