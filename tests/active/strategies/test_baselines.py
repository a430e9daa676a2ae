"""The selection rule of each baseline strategy, on cases with a known result."""

import math

import numpy as np
import pytest
import torch
from scipy.special import rel_entr
from skactiveml.classifier import SklearnClassifier
from skactiveml.pool import Badge, k_greedy_center
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from torch.distributions import Dirichlet, kl_divergence

from pc_osal import ActiveLearner
from pc_osal.active.history import AnsweredQuery
from pc_osal.active.strategies import badge, bual, coreset, e2oal, eaoa, eoal, lfosa, mqnet
from pc_osal.active.unknown_classes import compute_matching_quality, label_unknowns_by_cluster

LABELED = [row for first in range(0, 320, 40) for row in range(first, first + 6)]


def make_labeled_learner(blobs, backbone, strategy):
    """Classes a, b and c are known; every class has six labels."""
    learner = ActiveLearner(blobs.train.samples, list("abc"), backbone, strategy=strategy)
    learner.teach(LABELED, ["abc"[row // 40] if row < 120 else "unknown" for row in LABELED])
    return learner


@pytest.mark.parametrize("strategy", ["lfosa", "mqnet", "bual", "eoal", "eaoa", "e2oal"])
def test_open_set_baselines_exceed_random_query_precision(blobs, backbone, strategy):
    ids = make_labeled_learner(blobs, backbone, strategy).query(18)
    assert np.mean(np.array(ids) < 120) >= 0.5  # Random gives 0.375, and e2oal targets 0.6.


def test_margin_selects_the_smallest_margins(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "margin")
    pool = learner.workspace.pool_rows
    probabilities = np.sort(learner.fit.logits(pool).softmax(1).cpu().numpy())
    assert set(learner.query(10)) == set(
        pool[np.argsort(probabilities[:, 2] - probabilities[:, 1])[:10]].tolist()
    )


@pytest.mark.parametrize("shortlist", [7, 2048])
def test_coreset_equals_scikit_activemls(monkeypatch, shortlist):
    monkeypatch.setattr(coreset, "_SHORTLIST_SIZE", shortlist)
    features = np.random.default_rng(0).normal(size=(300, 5))
    labels = np.where(np.arange(300) < 290, np.nan, 0)
    expected, utilities = k_greedy_center(features, labels, batch_size=40)
    indices, distances = coreset.select_farthest_first(*torch.tensor(features).split(290), 40)
    assert indices == expected.tolist()
    np.testing.assert_allclose(distances, np.nanmax(utilities, 1))


def test_coreset_selects_the_sample_farthest_from_the_labeled(blobs):
    samples = blobs.train.samples[:80].copy()
    samples[70] = 6 * np.eye(8)[7]
    learner = ActiveLearner(samples, list("ab"), strategy="coreset")
    learner.teach([0, 1, 40, 41], list("aabb"))
    assert learner.query(1) == [70]


def test_badge_draws_with_scikit_activemls_probabilities(blobs):
    features, labels = blobs.train.samples[:120].astype(float), np.full(120, np.nan)
    labels[::10] = blobs.train.labels[:120:10]
    model = SklearnClassifier(LogisticRegression(), classes=[0, 1, 2]).fit(features, labels)
    pool = np.flatnonzero(np.isnan(labels))
    drawn, probabilities = Badge(random_state=0).query(
        features, labels, model, fit_clf=False, batch_size=8, return_utilities=True
    )
    logits = torch.tensor(model.predict_proba(features[pool])).log()
    norms, compute_distances = badge.make_gradient_distances(logits, torch.tensor(features[pool]))
    assert pool[norms.argmax()] == drawn[0]
    for step in range(1, 8):
        earlier = np.searchsorted(pool, drawn[:step])
        # Unlike BADGE's authors, scikit-activeml counts the zero gradient as a center.
        distances = torch.stack([norms, *map(compute_distances, earlier)]).amin(0)
        expected = np.nan_to_num(probabilities[step, pool])
        np.testing.assert_allclose(distances / distances.sum(), expected, atol=1e-8)


def test_lfosa_scores_an_activation_within_its_predicted_class():
    activations = torch.tensor([1, 1.1, 5, 5.1, 5, 5.1, 9, 9.1, 20, 21])
    logits = torch.eye(3)[[0, 0, 0, 0, 1, 1, 1, 1, 2, 2]] * activations[:, None]
    expected = [0, 0, 1, 1, 0, 0, 1, 1, 0, 0]
    assert lfosa.compute_known_posterior(logits).tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("predictive_input", ["purity", "informativeness"])
def test_mqnet_learns_which_input_predicts_the_loss(predictive_input):
    torch.manual_seed(0)
    scores = {name: 3 * torch.rand(200) for name in ("purity", "informativeness")}
    labels = torch.where(scores[predictive_input] > 1.5, 0, 2)
    network = mqnet.fit_meta_score(AnsweredQuery(labels, torch.zeros(200, 2), scores))
    probes = {name: torch.tensor([1.0, 2.0]) for name in scores} | {
        predictive_input: torch.tensor([2.0, 1])
    }
    first, second = network(probes)
    assert first > second + 0.5


def test_bual_weights_the_negative_learner_by_the_unknown_probability():
    negative, positive, unknown = torch.tensor([[0.0, 1, 0.5], [1, 0, 0.5], [0.1, 0.5, 0.3]])
    score = bual.compute_bidirectional_score(negative, positive, unknown, precision=0.4)
    assert score.tolist() == pytest.approx([0, 0, -(0.5 * 0.5 + 0.4 * 0.5 * 0.5)], abs=1e-6)


def test_negative_learning_fits_the_labeled_classes(blobs, backbone):
    backbone.training.max_steps = 200  # Negative learning converges slowly.
    workspace = make_labeled_learner(blobs, backbone, "bual").workspace
    rows = workspace.known_rows
    workspace.labels[workspace.pool_rows[20:]] = 3
    torch.manual_seed(0)
    probabilities = bual.compute_negative_probabilities(workspace, rows)
    assert (probabilities.argmax(1) == workspace.labels[rows]).float().mean() > 0.9


def test_eoal_selects_round_robin_and_ranks_rejected_samples_last():
    features = torch.tensor([[1, 0], [1, 0.01], [1, 0.03], [0, 1], [0.01, 1], [-1, -1]])
    score, is_known = torch.tensor([5.0, 6, 4, 1, 2, 9]), torch.arange(6) < 5
    assert eoal.select_round_robin(features, score, is_known, 2).tolist() == [1, 4]
    assert eoal.select_round_robin(features, score, is_known, 6)[-1] == 5


def test_eoals_losses_on_a_worked_case():
    outputs = torch.tensor([[1, 1, 1, 1, 4, 3, 2], [1, 1, 1, 1, 1, 1, 3]]).log()
    known = -math.log(4 / 5) - math.log(3 / 5)
    unknown = (-2 * math.log(1 / 2) - math.log(1 / 4) - math.log(3 / 4)) / 2
    loss = eoal.compute_detector_loss(outputs, torch.tensor([0, 2]), 2, has_unknowns=True)
    assert loss.item() == pytest.approx(math.log(3) + 0.1 * known + 0.4 * unknown)
    centers = torch.tensor([[3.0, 4], [0, 2]])
    tuplet = eoal.compute_tuplet_loss(torch.zeros(1, 2), centers, torch.tensor([0]))
    assert tuplet.item() == pytest.approx(0.1 * 5 + math.log(1 + math.exp(5 - 2)))


def test_eaoa_votes_energy_and_keep_factor(monkeypatch):
    monkeypatch.setattr(eaoa, "_MIN_NEIGHBOR_COUNT", 1)
    labeled_features, labels = torch.eye(3)[[0, 0, 0, 1, 2]], torch.tensor([0, 0, 2, 1, 2])
    votes = eaoa.count_neighbor_votes(torch.eye(3), labeled_features, labels, class_count=2)
    assert votes.tolist() == [[1.5, 0, 0.75], [0, 1.5, 0], [0, 0, 0.75]]
    energy = eaoa.compute_epistemic_energy(torch.tensor([[1, 3, 7]]).log(), has_unknowns=True)
    assert energy.item() == pytest.approx(math.log(8 / 4))
    assert [
        eaoa.compute_keep_factor(precisions)
        for precisions in ([], [0.9, 0.6], [0.1] * 7, [0.1, 0.7])
    ] == [
        5,
        6,
        1,
        5,
    ]


def test_e2oal_extends_the_prefix_until_the_expected_precision_meets_the_target():
    probabilities, utility = [1, 1, 0.9, 0.2, 0.1, 0], [1, 2, 3, 0, 4, 5]
    assert e2oal.find_prefix_length(probabilities, utility, 2, target=0.6) == 5
    assert e2oal.find_prefix_length(probabilities, utility, 2, target=0.01) == 6
    assert e2oal.compute_precision_target([0.5, 0.9]) == pytest.approx(0.4)


def test_e2oals_informativeness_and_loss_against_other_libraries():
    def compute_divergence(p, q):
        p, q = np.array(p) + 1e-8, np.array(q) + 1e-8
        return (rel_entr((p + q) / 2, p) + rel_entr((p + q) / 2, q)).sum() / 2

    probabilities = [0.6, 0.3, 0.1]
    expected = compute_divergence(probabilities, [1 / 3] * 3) * compute_divergence(
        probabilities, [1, 0, 0]
    )
    assert e2oal.compute_informativeness(torch.tensor([probabilities])).item() == pytest.approx(
        expected, 1e-4
    )
    penalty = kl_divergence(Dirichlet(torch.tensor([2.0, 1, 4])), Dirichlet(torch.ones(3)))
    loss = e2oal.compute_evidence_loss(torch.tensor([[1, 5, 3]]).log(), torch.tensor([1]), 0.5)
    assert loss.item() == pytest.approx(math.log(12 / 6) + 0.5 * penalty.item() / 3, 1e-5)


def test_the_quality_of_a_clustering_is_the_geometric_mean_of_f1():
    labels, clusters = torch.tensor([[0, 0, 0, 1, 1, 2, 2], [3, 3, 0, 1, 1, 0, 2]])
    quality, is_matched = compute_matching_quality(clusters, labels, class_count=2, cluster_count=4)
    assert quality == pytest.approx((0.8 * 1 * 0.8) ** (1 / 3))
    assert is_matched.tolist() == [False, True, False, True]


def test_unknowns_are_clustered_into_their_true_classes():
    torch.manual_seed(0)
    true_labels = torch.arange(6).repeat(20)
    features = torch.eye(6)[true_labels] + 0.02 * torch.randn(120, 6)
    labels = label_unknowns_by_cluster(features, true_labels.clamp_max(2), class_count=2)
    assert labels[true_labels < 2].equal(true_labels[true_labels < 2])
    assert adjusted_rand_score(true_labels, labels) > 0.8


def test_the_history_stores_a_query_once_and_returns_its_labeled_part(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "random")
    learner.query(4)
    ids = learner.query(4)
    assert learner.workspace.answered_queries == []
    learner.teach(ids[:2], ["a", "unknown"])
    (query,) = learner.workspace.answered_queries
    assert query.precision == 0.5
    assert query.scores["score"].tolist() == learner.last_query.scores["score"][:2].tolist()
