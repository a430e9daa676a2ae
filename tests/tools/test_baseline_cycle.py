"""The baseline cycle must compute the same values as `eb_osal`, on the same number of clouds."""

from collections import Counter
from dataclasses import asdict

import pytest
import torch
from benchmark.baselines import cycle as baseline_cycle
from benchmark.options import Options
from benchmark.sections import cycle
from torch import nn
from torch.testing import assert_close

from pc_osal import PointNet, find_preset
from pc_osal.active.strategies.eb_osal import EKUS
from pc_osal.active.workspace import CLASSIFIER
from pc_osal.energy.losses import compute_ekus_loss, compute_ess_loss
from pc_osal.settings import Energy

# Margins at which every term is active for an untrained network.
SETTINGS = Energy(known_margin=-9, unknown_margin=9, scorer_margin=-8)
LABELS, COMPLEMENTARY = torch.tensor([[0, 1, 2, 1], [2, 2, 0, 1]])


def copy_weights(library, baseline):
    for source, target in zip(
        library.state_dict().values(), baseline.state_dict().values(), strict=True
    ):
        target.copy_(source.view_as(target))


@pytest.fixture(params=["cpu", "paper"])
def network_pair(request):
    torch.manual_seed(0)
    settings = find_preset(request.param).network
    settings.dropout = 0
    arguments = asdict(settings)
    del arguments["points"], arguments["architecture"]
    library, baseline = (
        PointNet(3, **arguments).double(),
        baseline_cycle.make_baseline_network(3, settings).double(),
    )
    if library.feature_transform:
        nn.init.normal_(library.feature_transform.output.weight, std=0.01)  # for a penalty above 0
    copy_weights(library, baseline)
    return library, baseline


@pytest.mark.parametrize("training", [True, False])
def test_the_ekus_losses_are_equal(network_pair, training):
    library, baseline = (network.train(training) for network in network_pair)
    groups = torch.randn(3, 4, 10, 3, dtype=torch.double)
    if training:
        # One pass and three have the same batch statistics only if the groups hold the same clouds.
        groups = torch.stack([groups[0].roll(shift, 0) for shift in range(3)])
    known, pseudo_unknown, unlabeled = library(groups.flatten(0, 1)).split(4)
    loss = compute_ekus_loss(known, LABELS, pseudo_unknown, unlabeled, COMPLEMENTARY, SETTINGS)
    # In evaluation mode, only the baseline network computes a penalty.
    penalty = library.take_penalty() if training else baseline(groups.flatten(0, 1))[1]
    baseline_loss = baseline_cycle.compute_baseline_ekus_loss(
        baseline, tuple(groups), LABELS, COMPLEMENTARY, SETTINGS
    )
    assert_close(baseline_loss, loss + penalty)


def test_the_ess_losses_are_equal(network_pair):
    library, baseline = network_pair
    clouds = torch.randn(4, 10, 3, dtype=torch.double)
    loss = compute_ess_loss(library(clouds), LABELS, SETTINGS) + library.take_penalty()
    assert_close(baseline_cycle.compute_baseline_ess_loss(baseline, clouds, LABELS, SETTINGS), loss)


def test_cycles_process_equal_cloud_counts_and_agree_for_equal_weights(monkeypatch):
    cloud_counts = {PointNet: Counter(), baseline_cycle.BaselineReducedPointNet: Counter()}

    def patch_counter(network_class, method):
        original = getattr(network_class, method)

        def count_clouds(network, clouds):
            cloud_counts[network_class]["trained" if network.training else "scored"] += len(clouds)
            return original(network, clouds)

        monkeypatch.setattr(network_class, method, count_clouds)

    patch_counter(PointNet, "logits_and_features")
    patch_counter(baseline_cycle.BaselineReducedPointNet, "forward")
    case = cycle.make_case("cpu", cycle.CycleSize(steps=3, clouds=60, queries=5, test=7), points=16)
    learner, _ = cycle.time_library_cycle(case, Options())
    candidate_count = max(5, learner.last_query.likely_known)
    baseline, _ = cycle.time_baseline_cycle(case, candidate_count, Options())

    assert cloud_counts[baseline_cycle.BaselineReducedPointNet] == {
        "trained": 3 * (48 + 32),
        "scored": 2 * len(baseline.pool) + candidate_count + 2 * 7,
    }
    assert cloud_counts[PointNet]["trained"] == 3 * (48 + 32)
    assert cloud_counts[PointNet]["scored"] >= 2 * len(baseline.pool) + candidate_count + 2 * 7

    copy_weights(learner.workspace.networks[EKUS], baseline.ekus)
    copy_weights(learner.workspace.networks[CLASSIFIER], baseline.ess)
    assert baseline.query(5, candidate_count).tolist() == learner.last_query.ids
    scores = learner.fit.scorer(learner.backbone.encode(case.test))
    assert_close(baseline.score_clouds(case.test), tuple(scores), atol=1e-4, rtol=1e-4)
