"""The Triton kernels against dense float64 layers: on a GPU, or else in Triton's interpreter."""

import copy

import pytest
import torch
from benchmark.baselines.pointnet import make_point_layers

pytest.importorskip("triton")
from pc_osal.models.pointnet.fused import Mode, run_fused_layer

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOLERANCES = {"tf32x3": 2e-5, "tf32": 2e-3, "bf16": 2e-2}
# Clouds, points, inputs, outputs.
SHAPES = [(3, 37, 3, 20), (2, 45, 40, 70)]
if DEVICE == "cuda":
    SHAPES += [(32, 1024, 64, 128), (5, 1000, 128, 1024), (7, 1, 16, 16)]


def compute_relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()


def make_dense_layer(inputs, outputs, training):
    torch.manual_seed(0)
    layer = make_point_layers(inputs, outputs).train(training)
    norm = layer[0][1]
    for values in norm.weight.data, norm.bias.data, norm.running_mean:
        values.normal_()
    norm.running_var.uniform_(0.5, 2)
    return layer.to(DEVICE)


def run_kernels(layer, values, pooled, precision):
    linear, norm, _ = layer[0]
    mode = Mode(layer.training, pooled, precision, torch.is_grad_enabled())
    return run_fused_layer(values, linear.weight[..., 0], norm, mode)


@pytest.mark.parametrize("precision", TOLERANCES if DEVICE == "cuda" else ["tf32x3"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_outputs_gradients_and_statistics_match_reference(shape, pooled, training, precision):
    layer = make_dense_layer(*shape[2:], training)
    dense = copy.deepcopy(layer).double()
    values = torch.randn(shape[:3], device=DEVICE).add(1).bfloat16().float().requires_grad_()
    exact_values = values.detach().double().requires_grad_()

    outputs, exact = run_kernels(layer, values, pooled, precision), dense(exact_values.mT).mT
    exact = exact.max(1).values if pooled else exact
    direction = torch.randn_like(outputs)
    outputs.backward(direction), exact.backward(direction.double())

    tolerance = TOLERANCES[precision]
    assert compute_relative_error(outputs, exact) < tolerance
    for tensor, other in zip(layer.buffers(), dense.buffers(), strict=True):
        assert (
            tensor == other
            if tensor.ndim == 0
            else compute_relative_error(tensor, other.double()) < tolerance
        )
    # Rounding flips some ReLUs and near-tied argmax indices, each of which changes a gradient.
    tolerance = tolerance if values.numel() < 5000 and precision == "tf32x3" else tolerance**0.5
    for tensor, other in zip(
        [values, *layer.parameters()], [exact_values, *dense.parameters()], strict=True
    ):
        assert compute_relative_error(tensor.grad, other.grad) < tolerance


def test_statistics_are_accurate_far_from_origin():
    layer = make_dense_layer(3, 16, training=True)
    dense, values = copy.deepcopy(layer).double(), torch.randn(2, 50, 3, device=DEVICE) + 1000
    outputs = run_kernels(layer, values, False, "tf32")
    assert compute_relative_error(outputs, dense(values.double().mT).mT) < TOLERANCES["tf32"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("pooled", [True, False])
def test_nan_propagates_only_within_its_cloud(pooled):
    values = torch.randn(2, 40, 16, device=DEVICE)
    values[1, 7, 3] = torch.nan
    with torch.no_grad():
        outputs = run_kernels(make_dense_layer(16, 16, training=False), values, pooled, "tf32")
    assert outputs.isnan().flatten(1).any(1).tolist() == [False, True]
