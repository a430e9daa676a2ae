import pytest
import torch
from torch.testing import assert_close

from pc_osal import PointNet
from pc_osal.clouds.demo import demo_clouds
from pc_osal.models.int8 import supports_int8
from pc_osal.models.pointnet import pooling
from pc_osal.models.pointnet.pooling import MaxPool

CPU = torch.device("cpu")
requires_int8 = pytest.mark.skipif(not supports_int8(CPU), reason="needs an x86 processor")


def make_operands(clouds, points, pooled_count=600):
    torch.manual_seed(0)
    return torch.randn(clouds, points, 128).relu(), torch.randn(pooled_count, 128)


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("shape", [(1, 1), (3, 50), (2, 3000)])
def test_onednn_product_gives_the_exact_maxima(shape, monkeypatch):
    outputs, weight = make_operands(*shape)
    expected = (outputs.double() @ weight.double().mT).max(1)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"sse4a": True, "avx512_f": True})
    monkeypatch.delattr(pooling, "_multiply_into_buffer")
    pool = MaxPool(outputs, weight)
    maxima, argmax = pool.find_maxima(outputs)
    assert_close(maxima, expected.values.float(), rtol=1e-5, atol=1e-4)
    assert torch.equal(argmax, expected.indices)
    assert_close(pool.compute_maxima(outputs[:1]), maxima[:1], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    "capabilities", [{"sse4a": True, "avx512_f": False}, {"sse4a": False, "avx512_f": True}, {}]
)
def test_other_processors_do_not_use_the_onednn_product(capabilities, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert not pooling.prefers_onednn(CPU)


@requires_int8
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-4, 0), (1e4, 0), (1, 100)])
@pytest.mark.parametrize("shape", [(3, 128), (1, 3000)])
def test_int8_search_returns_exact_values_at_nearly_maximal_points(shape, scale, offset):
    outputs, weight = make_operands(*shape)
    outputs = outputs * scale + offset
    products = outputs.double() @ weight.double().mT
    maxima, argmax = MaxPool(outputs, weight, allows_int8=True).find_maxima(outputs)
    selected = products.gather(1, argmax[:, None])[:, 0]
    assert compute_relative_error(maxima, selected) < 1e-6
    errors = (products.amax(1) - selected) / products.std(1)
    assert 0 < errors.mean() < 0.001
    assert errors.max() < 0.1


@requires_int8
def test_int8_search_treats_each_cloud_independently():
    outputs, weight = make_operands(4, 200)
    outputs[1] *= 1000
    outputs[2, 7, 3], outputs[3] = torch.nan, outputs[3, 0].clone()
    pool = MaxPool(outputs, weight, allows_int8=True)
    maxima = pool.compute_maxima(outputs)
    assert torch.equal(maxima[:1], pool.compute_maxima(outputs[:1].flip(1)))
    assert maxima[2].isnan().all()
    assert_close(maxima[3], weight @ outputs[3, 0], rtol=1e-5, atol=1e-4)


@requires_int8
def test_network_with_int8_search_is_repeatable_and_close_to_the_exact_network():
    clouds = torch.cat([torch.as_tensor(demo_clouds(name, 2)) for name in ("chair", "cup", "car")])

    def run_network(mixed_precision):
        torch.manual_seed(0)
        network = PointNet(5, head=(32,), dropout=0, mixed_precision=mixed_precision)
        features = network.logits_and_features(clouds[:, :256])[1]
        features.square().sum().backward()
        with torch.no_grad():
            logits = network.eval()(clouds[:, :256])
        return features, network.encoder.pool.linear.weight.grad, logits

    actual, repeated, exact = map(run_network, (None, None, False))
    assert_close(actual, repeated, rtol=0, atol=0)
    feature_error, gradient_error, logit_error = map(compute_relative_error, actual, exact)
    assert 0 < feature_error < 0.002
    assert gradient_error < 0.15
    assert logit_error < 0.002


@pytest.mark.parametrize(("points", "channels", "pooled_count"), [(127, 128, 512), (256, 64, 512)])
def test_small_products_stay_exact(points, channels, pooled_count):
    outputs, weight = (each[..., :channels] for each in make_operands(2, points, pooled_count))
    actual = MaxPool(outputs, weight, allows_int8=True).compute_maxima(outputs)
    assert_close(actual, (outputs @ weight.mT).amax(1), rtol=1e-5, atol=1e-4)
