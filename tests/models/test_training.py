from itertools import islice

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from pc_osal import InputError, Training
from pc_osal.models import training
from pc_osal.models.training import (
    compute_cosine_with_restarts,
    iterate_batches,
    make_optimizer,
    resolve_device,
    run_training_loop,
    use_seed,
)
from pc_osal.runtime import gpu


@given(st.integers(1, 70), st.integers(2, 40))
def test_batches_are_full_and_each_pass_visits_every_row(count, size):
    drawn = list(islice(iterate_batches(torch.arange(count) + 100, size), 2 * count))
    assert {len(batch) for batch in drawn} == {size}
    for one_pass in torch.cat(drawn)[: 2 * count].split(count):
        assert sorted(one_pass.tolist()) == list(range(100, 100 + count))


def test_rate_follows_cosine_and_loss_includes_penalties():
    class Weight(nn.Module):
        def __init__(self):
            super().__init__()
            self.value = nn.Parameter(torch.zeros(()))

        def take_penalty(self):
            return 2 * self.value

    network = nn.Sequential(Weight())
    optimizer = make_optimizer(network.parameters(), Training("sgd", 0.1, momentum=0))
    run_training_loop(network, lambda step: network[0].value, optimizer, steps=3)
    assert network[0].value.item() == pytest.approx(-3 * 0.1 * (1 + 0.75 + 0.25))


def test_non_finite_loss_raises_within_check_interval():
    network, steps = nn.Linear(1, 1), []

    def compute_step_loss(step):
        steps.append(step)
        return network.weight.sum() * torch.nan

    with pytest.raises(InputError, match=r"no longer finite.*learning rate"):
        run_training_loop(
            network, compute_step_loss, make_optimizer(network.parameters(), Training()), 10_000
        )
    assert len(steps) <= 20


def test_use_seed_is_deterministic_and_restores_random_state():
    before, draws = torch.get_rng_state(), []
    for key in "aab":
        with use_seed(1, key):
            draws.append(torch.rand(()).item())
    assert draws[0] == draws[1] != draws[2]
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(
    ("gpu_count", "usable_names", "expected", "warning_count"),
    [
        (0, [], "cpu", 0),
        (1, ["cuda"], "cuda", 0),
        (1, [], "cpu", 2),
        (2, ["cuda:1"], "cuda:1", 2),
    ],
)
def test_auto_selects_and_logs_a_device_that_can_compute(
    gpu_count, usable_names, expected, warning_count, monkeypatch, caplog
):
    def verify_device(device):
        if str(device) not in usable_names:
            raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu_count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Test GPU")
    monkeypatch.setattr(gpu, "verify_device", verify_device)
    monkeypatch.setattr(training, "select_default_device", gpu.select_default_device.__wrapped__)
    with caplog.at_level("INFO", "pc_osal"):
        assert str(resolve_device("auto")) == expected
    *skipped, selected = caplog.messages
    assert selected.startswith(f"device=auto selected {expected}")
    assert all(message.endswith("no kernel image is available") for message in skipped)
    assert sum(record.levelname == "WARNING" for record in caplog.records) == warning_count


@pytest.mark.parametrize("name", ["gpu", "cuda:99", "meta"])
def test_unusable_device_is_rejected(name):
    with pytest.raises(InputError, match=f"device={name}"):
        resolve_device(name)


def test_short_training_sets_batchnorm_to_data_statistics():
    norm = nn.BatchNorm1d(1)
    inputs = torch.tensor([[[9.0], [11]], [[18], [22]]])
    optimizer = make_optimizer(norm.parameters(), Training())
    run_training_loop(norm, lambda step: norm(inputs[step]).sum(), optimizer, steps=2)
    assert (norm.running_mean.item(), norm.running_var.item(), norm.momentum) == (15, 5, 0.1)


@pytest.mark.parametrize(
    ("epoch", "factor"),
    [(0, 0), (5, 0.5), (100, 0.5005), (199.999, 0.001), (200, 1), (500, 0.5005)],
)
def test_the_open_set_schedule_warms_up_and_restarts(epoch, factor):
    assert compute_cosine_with_restarts(epoch / 600, 2, 10 / 600) == pytest.approx(factor, abs=1e-6)
