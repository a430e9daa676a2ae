import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from pc_osal.models import training
from pc_osal.models.backbone import Backbone
from pc_osal.models.training import use_seed
from pc_osal.ossl import losses, self_learning
from pc_osal.ossl.self_learning import Group, SelfMatching, run_self_learning
from pc_osal.settings import OsslSettings

PARTS = "network.0", "network.1", "matcher", "detector"


@pytest.fixture(autouse=True)
def narrow_discriminators(monkeypatch):
    monkeypatch.setattr(self_learning, "_DISCRIMINATOR_WIDTH", 32)


def make_model(blobs, **settings):
    network = copy.deepcopy(nn.Sequential(blobs.extractor, blobs.head))
    with use_seed("model"):
        return SelfMatching(network, OsslSettings(**{"partition": "quantile"} | settings)).eval()


def make_groups(model, blobs):
    features = model.network[0](blobs.batch[::10])
    batch = Group(model.network[1](features), features, blobs.batch_classes[::10] % 3)
    return [batch.select_rows(rows) for rows in torch.arange(24).split([4, 8, 7, 5])]


def train_model(blobs, **settings):
    model = make_model(blobs, **settings)
    with use_seed("learning"):
        run_self_learning(
            model, Backbone(device="cpu"), blobs.batch, blobs.labeled, blobs.labels, 4
        )
    return model


def test_terms_follow_the_equations(blobs):
    model = make_model(blobs)
    labeled, known, undecided, unknown = make_groups(model, blobs)

    def run_matcher(group):
        return model.matcher(group.features).sigmoid()

    def run_detector(group):
        return model.detector(group.features).sigmoid()

    def compute_weights(group, temperature, sign):
        probabilities = (group.logits / temperature).softmax(1)
        raw = sign * (
            -(probabilities * probabilities.log()).sum(1) / torch.tensor(3).log()
            - run_detector(group)
        )
        scaled = (raw - raw.min()) / (raw.max() - raw.min())
        return scaled / scaled.mean()

    sources = [labeled, known]
    expected = {
        "classifier": sum(functional.cross_entropy(part.logits, part.labels) for part in sources),
        "marginal": (unknown.logits + 2).clamp_min(0).sum(1).mean(),
        "detector": -sum(run_detector(part).log().mean() for part in sources)
        - (1 - run_detector(unknown)).log().mean(),
        "matching": -sum(
            (compute_weights(part, 10, 1) * run_matcher(part).log()).mean() for part in sources
        )
        - (compute_weights(undecided, 1, -1) * (1 - run_matcher(undecided)).log()).mean(),
    }
    torch.testing.assert_close(
        model.compute_loss_terms(sources, undecided, unknown, step=5), expected
    )


@pytest.mark.parametrize(
    ("term", "expected_modules"),
    [
        ("classifier", {"network.0", "network.1"}),
        ("marginal", {"network.0", "network.1"}),
        ("matching", {"network.0", "matcher"}),
        ("detector", {"detector"}),
    ],
)
def test_loss_term_has_gradients_only_in_expected_modules(blobs, term, expected_modules):
    model = make_model(blobs)
    *sources, undecided, unknown = make_groups(model, blobs)
    model.compute_loss_terms(sources, undecided, unknown, step=500)[term].backward()
    assert expected_modules == {
        part
        for part in PARTS
        for weight in model.get_submodule(part).parameters()
        if weight.grad is not None and weight.grad.any()
    }


def test_matcher_gradient_is_reversed_for_extractor(blobs):
    model = make_model(blobs, sample_weights=False)
    *sources, undecided, unknown = make_groups(model, blobs)
    matching = model.compute_loss_terms(sources, undecided, unknown, step=500)["matching"]
    unreversed = -(1 - model.matcher(undecided.features).sigmoid()).log().mean()
    (gradient,), (plain,) = (
        torch.autograd.grad(loss, undecided.features) for loss in (matching, unreversed)
    )
    torch.testing.assert_close(gradient, -losses.compute_reversal_strength(500) * plain)


def test_every_module_is_updated_beyond_weight_decay(blobs):
    before, after = make_model(blobs, extractor_rate=0.01), train_model(blobs, extractor_rate=0.01)
    for part in PARTS:
        old, new = (next(model.get_submodule(part).parameters()) for model in (before, after))
        decayed_only = old * (new * old).sum() / old.square().sum()
        assert (new - decayed_only).abs().max() > 1e-5, part


def test_extractor_uses_separate_learning_rate(blobs):
    before, after = make_model(blobs).network, train_model(blobs, extractor_rate=0).network
    assert torch.equal(before[0][0].weight, after[0][0].weight)
    assert not torch.equal(before[1].weight, after[1].weight)


@pytest.mark.parametrize(
    "change",
    [
        {"injected": 0},
        {"marginal_loss": False},
        {"matching": False},
        {"sample_weights": False},
        {"partition_every": "batch"},
    ],
    ids=str,
)
def test_each_ablation_setting_changes_weights(blobs, change):
    settings = {"extractor_rate": 0.01, "batch_size": 64}
    baseline, ablated = train_model(blobs, **settings), train_model(blobs, **settings, **change)
    assert not torch.equal(baseline.network[0][0].weight, ablated.network[0][0].weight)


@pytest.mark.parametrize(("known_share", "unknown_share"), [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize("injected", [0, 16])
def test_empty_sets_give_finite_weights(blobs, known_share, unknown_share, injected):
    model = train_model(
        blobs, known_share=known_share, unknown_share=unknown_share, injected=injected
    )
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
def test_host_synchronizes_only_when_partition_is_recomputed(blobs, monkeypatch):
    def track_with_sync_check(steps, name, progress):
        for step in steps:
            is_within_epoch = name.startswith("training") and step % 10 and step < len(steps) - 1
            torch.cuda.set_sync_debug_mode("error" if is_within_epoch else "default")
            yield step

    model = make_model(blobs, batch_size=len(blobs.batch) // 10).cuda()
    before = model.network[1].weight.clone()
    tensors = [values.cuda() for values in (blobs.batch, blobs.labeled, blobs.labels)]
    monkeypatch.setattr(training, "track_progress", track_with_sync_check)
    try:
        run_self_learning(model, Backbone(device="cuda"), *tensors, 25)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(model.network[1].weight, before)
