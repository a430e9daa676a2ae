"""GPU-specific behavior. If a GPU is available, all other tests also run on it."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from benchmark.baselines.pointnet import BaselinePointNet
from torch.testing import assert_close

import pc_osal
from image_osal.backbones import image_backbone
from pc_osal import ActiveLearner, PointNet, Training
from pc_osal.active.strategies.base import compute_cross_entropy
from pc_osal.clouds.backbones import shape_backbone
from pc_osal.models import training
from pc_osal.models.pointnet import layers
from pc_osal.replay import BatchLoss, RecordedStep
from pc_osal.runtime.gpu import FAST_PATH_VARIABLE

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(autouse=True)
def fast_path(monkeypatch):
    monkeypatch.setenv(FAST_PATH_VARIABLE, "1")


@pytest.fixture
def replays(monkeypatch):
    calls, replay = [], RecordedStep.__call__
    monkeypatch.setattr(RecordedStep, "__call__", lambda *a: calls.append(1) or replay(*a))
    return calls


def make_labeled_learner(backbone, samples, strategy="eb_osal"):
    backbone = replace(backbone, training=replace(backbone.training, max_steps=30))
    learner = ActiveLearner(samples, ["a", "b"], backbone, strategy=strategy)
    learner.teach(range(30), ["a", "b", "unknown"] * 10)
    return learner


def make_clouds():
    return torch.rand(120, 300, 3, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("mixed_precision", "tolerance"), [(False, 0.005), (True, 0.04)])
def test_logits_match_float64_reference_network(mixed_precision, tolerance):
    torch.manual_seed(0)
    network, reference = (
        PointNet(5, mixed_precision=mixed_precision).cuda(),
        BaselinePointNet(5).cuda(),
    )
    batch = make_clouds().cuda()
    for _ in range(30):
        network(batch)
    for tensor, other in zip(
        network.state_dict().values(), reference.state_dict().values(), strict=True
    ):
        other.copy_(tensor.view_as(other))
    with torch.no_grad():
        logits, exact = network.eval()(batch), reference.double().eval()(batch.double())[0]
    assert 0 < (logits - exact).norm() / exact.norm() < tolerance


@pytest.mark.parametrize("has_triton", [True, False])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_replayed_steps_equal_eager_steps(optimizer, has_triton, replays, monkeypatch):
    if not has_triton:
        monkeypatch.setattr(layers, "_supports_kernels", lambda device: False)
    augment, inputs = shape_backbone("cpu").augment, make_clouds().cuda()
    rows, first = torch.arange(120, device="cuda"), PointNet(3).cuda()

    def train_copy(loss):
        network, stream = copy.deepcopy(first), training.iterate_labeled_batches(rows, rows % 3, 16)
        step_loss = BatchLoss(network, inputs, augment, lambda step: next(stream), loss)
        # These rates are exact in float32, the dtype in which a replay stores them.
        torch_optimizer = training.make_optimizer(network.parameters(), Training(optimizer, 2**-10))
        with training.use_seed("replay"):
            training.run_training_loop(
                network, step_loss, torch_optimizer, 25, decay=lambda done: 2 ** -(done // 0.3)
            )
        return network.state_dict()

    plain = train_copy(torch.nn.functional.cross_entropy)
    assert not replays
    assert_close(train_copy(compute_cross_entropy), plain, rtol=0, atol=0)
    assert len(replays) == 15


@pytest.mark.parametrize("strategy", ["eb_osal", "eb_osal_plus", "lfosa", "eaoa", "e2oal"])
@pytest.mark.parametrize("modality", ["shapes", "images"])
def test_training_steps_do_not_synchronize_host(modality, strategy, replays, monkeypatch):
    def track_with_sync_check(steps, name, progress):
        for step in steps:
            is_checked_step = name.startswith("training") and step not in (0, 10, len(steps) - 1)
            torch.cuda.set_sync_debug_mode("error" if is_checked_step else "default")
            yield step

    if modality == "shapes":
        learner = make_labeled_learner(shape_backbone("paper"), make_clouds(), strategy)
    else:
        images = torch.randint(256, (120, 32, 32, 3), dtype=torch.uint8)
        learner = make_labeled_learner(replace(image_backbone("cpu"), fixed=None), images, strategy)
    monkeypatch.setattr(training, "track_progress", track_with_sync_check)
    try:
        assert len(learner.query(5)) == 5
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(replays) >= 20


def test_kernels_and_cuda_graphs_are_disabled_by_default(replays, monkeypatch):
    monkeypatch.delenv(FAST_PATH_VARIABLE)
    monkeypatch.setattr(
        layers, "_supports_kernels", lambda device: pytest.fail("unexpected kernel support check")
    )
    assert len(make_labeled_learner(shape_backbone("paper"), make_clouds()).query(5)) == 5
    assert not replays


def test_custom_augmentation_is_called_at_every_step(replays):
    calls = []
    backbone = replace(shape_backbone("cpu"), augment=lambda batch: calls.append(1) or batch)
    make_labeled_learner(backbone, make_clouds(), "entropy").query(1)
    assert (len(calls), len(replays)) == (30, 0)


def test_the_same_seed_gives_the_same_weights():
    first, second = (make_labeled_learner(shape_backbone("paper"), make_clouds()) for _ in range(2))
    assert first.query(5) == second.query(5)
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_gpu_trained_model_predictions_match_on_cpu(tmp_path):
    pc_osal.run(tmp_path, "demo", known_ratio=0.4, cycles=1, budget=50)
    samples = pc_osal.load_dataset("demo").test.samples
    on_gpu, on_cpu = (
        pc_osal.ShapeModel.load(tmp_path / "model.npz", device).classifier.predict(samples)
        for device in ("cuda", "cpu")
    )
    assert np.mean(np.array(on_gpu.labels) == on_cpu.labels) > 0.98
    np.testing.assert_allclose(on_gpu.unknown_score, on_cpu.unknown_score, atol=0.03)
