import numpy as np
import pytest
import torch
from evaluate_estimates import compare_estimates
from scipy.optimize import minimize

from pc_osal import ActiveLearner
from pc_osal.active import estimates as estimates_module
from pc_osal.active.estimates import ClassEstimate, Interval, estimate_classes
from pc_osal.active.label_draws import (
    Gaussian,
    PoolPredictions,
    draw_counts,
    fit_correction,
    select_weighted_sample,
)
from pc_osal.models.training import use_seed


def generate_pool(seed, sizes=(50,) * 8, classes="abc", distance=3.5, copy_count=1):
    """Return shuffled samples of overlapping Gaussian clusters, and their labels."""
    generator = np.random.default_rng(seed)
    clusters = generator.permutation(np.repeat(np.arange(len(sizes)), sizes))
    samples = distance * np.eye(8)[clusters] + generator.normal(size=(len(clusters), 8))
    labels = np.array([*classes, *["unknown"] * 8])[clusters]
    samples = samples.repeat(copy_count, 0)
    samples += generator.normal(scale=0.02, size=samples.shape)
    return samples.astype(np.float32), labels.repeat(copy_count)


def label_rounds(samples, labels, round_count, backbone=None, round_size=30):
    learner = ActiveLearner(samples, sorted(set(labels.tolist()) - {"unknown"}), backbone)
    for _ in range(round_count):
        ids = learner.query(round_size)
        learner.teach(ids, labels[ids])
    return learner


def select_per_class(labels, names, count):
    return [index for name in names for index in np.flatnonzero(labels == name)[:count].tolist()]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"classes": "a"},
        {"sizes": (50,) * 4, "classes": "abcd"},
        {"sizes": (20,) * 4 + (120,) * 4, "classes": "abcd"},
        {"sizes": (25,) * 4, "copy_count": 8},
    ],
    ids=["mixed", "one class", "all known", "rare classes", "near-duplicates"],
)
def test_intervals_cover_the_true_values_and_are_narrow(settings):
    results = []
    for seed in range(6):
        samples, labels = generate_pool(seed, **settings)
        learner = label_rounds(samples, labels, 3)
        results += compare_estimates(estimate_classes(learner), learner, samples, labels)
    results = np.array(results)
    assert np.isfinite(results[:, 3]).mean() > 0.8
    assert np.nanmean(results[:, :3]) >= 0.8
    assert np.nanmedian(results[:, 3]) < (1.4 if settings.get("sizes", [0])[0] == 20 else 0.7)


def test_estimates_are_reproducible_for_every_backbone(backbone):
    samples, labels = generate_pool(0, distance=6)
    learner = label_rounds(samples, labels, 2, backbone)
    estimates = estimate_classes(learner)
    assert estimates == estimate_classes(learner)
    assert np.mean(np.array(compare_estimates(estimates, learner, samples, labels))[:, :3]) > 0.7


def test_a_subset_of_a_large_pool_gives_counts_for_the_whole_pool(monkeypatch):
    samples, labels = generate_pool(0, sizes=(400,) * 4, distance=8)
    learner = label_rounds(samples, labels, 2)
    monkeypatch.setattr(estimates_module, "_MAX_POOL_COUNT", 300)
    results = np.array(compare_estimates(estimate_classes(learner), learner, samples, labels))
    assert results[:, 2].sum() >= 2
    assert (results[:, 3] < 0.7).all()


def test_a_class_with_too_few_labels_has_a_message_instead_of_estimates():
    samples, labels = generate_pool(0)
    learner = ActiveLearner(samples, list("abc"))
    ids = select_per_class(labels, ["a", "b", "unknown"], 6) + select_per_class(labels, "c", 2)
    learner.teach(ids, labels[ids])
    estimates = estimate_classes(learner)
    assert estimates.classes["c"] == ClassEstimate() != estimates.classes["a"]
    assert estimates.message == "Too few labels for estimates of c: a class needs 3."
    assert estimates.is_next_round_useful


@pytest.mark.parametrize("selection", ["known only", "balanced", "random"])
def test_supplied_labels_suffice_only_if_they_resemble_a_random_sample(selection):
    samples, labels = generate_pool(0, distance=6)
    ids = {
        "known only": select_per_class(labels, "abc", 20),
        "balanced": select_per_class(labels, [*"abc", "unknown"], 20),
        "random": range(80),
    }[selection]
    learner = ActiveLearner(samples, list("abc"))
    learner.teach(ids, labels[ids])
    estimates = estimate_classes(learner, supplied=ids)
    assert (estimates.message is None) == (selection == "random")
    assert (estimates.classes["a"] != ClassEstimate()) == (selection == "random")


def test_excluded_samples_are_not_counted_as_remaining():
    samples, labels = generate_pool(0, distance=8)
    learner = label_rounds(samples, labels, 2)
    estimates = estimate_classes(learner, exclude=np.flatnonzero(labels == "a").tolist())
    assert estimates.classes["a"].precision is None
    assert estimates.classes["a"].remaining_count.value <= 2
    estimates = estimate_classes(learner, exclude=learner.ids)
    assert estimates.classes["a"] == ClassEstimate(remaining_count=Interval(0, 0, 0))
    assert not estimates.is_next_round_useful


@pytest.mark.parametrize(("distance", "round_count", "expected"), [(2, 2, True), (12, 4, False)])
def test_another_round_is_recommended_while_errors_remain(distance, round_count, expected):
    learner = label_rounds(*generate_pool(0, sizes=(80,) * 4, distance=distance), round_count)
    estimates = estimate_classes(learner, round_size=30)
    assert (estimates.message, estimates.is_next_round_useful) == (None, expected)


def test_the_correction_is_the_laplace_approximation():
    with use_seed("correction"):
        probabilities, labels = (3 * torch.randn(60, 3)).softmax(1), torch.randint(3, (60,))
    counts, predicted_counts = labels.bincount(), torch.tensor([10, 40, 900])
    prior_mean = torch.tensor([1, *(0.35 * predicted_counts.log1p())]).double()
    prior_variance = 0.03 + 1.3 / (1 + torch.tensor([60, *counts]))

    def compute_loss(parameters):
        logits = parameters[0] * probabilities.double().log() + parameters[1:]
        penalty = ((parameters - prior_mean).square() / prior_variance).sum() / 2
        return torch.nn.functional.cross_entropy(logits, labels, reduction="sum") + penalty

    mode = torch.tensor(minimize(lambda x: compute_loss(torch.tensor(x)).item(), prior_mean).x)
    posterior = fit_correction(probabilities, labels, counts, counts, predicted_counts)
    torch.testing.assert_close(posterior.mean, mode, atol=1e-3, rtol=0)
    hessian = torch.autograd.functional.hessian(compute_loss, mode)
    torch.testing.assert_close(posterior.precision_matrix, hessian, atol=0, rtol=1e-2)


@pytest.mark.parametrize(("spacing", "expected_deviation"), [(10, 4), (0, 38)])
def test_draws_follow_the_probabilities_and_correlate_for_duplicates(spacing, expected_deviation):
    """100 independent labels have a deviation of sqrt(100 * 0.8 * 0.2); identical ones, 40."""
    probabilities = torch.tensor([0.8, 0.2]).expand(100, 2)
    pool = PoolPredictions(probabilities, torch.zeros(100).long(), spacing * torch.eye(100), 100)
    identity = Gaussian(torch.eye(3)[0], 1e9 * torch.eye(3))
    with use_seed("draws"):
        correct, predicted, actual = draw_counts(pool, identity)
    assert (predicted[:, 0] == 100).all()
    assert torch.equal(correct[:, 0], actual[:, 0])
    assert actual[:, 0].mean() == pytest.approx(80, abs=expected_deviation / 7)
    assert actual[:, 0].std() == pytest.approx(expected_deviation, rel=0.15)


def test_the_weighted_sample_keeps_a_rare_class_and_the_total():
    labels = (torch.arange(10_000) >= 20).long()
    probabilities = torch.tensor([[0.9, 0.1], [0.001, 0.999]])[labels]
    with use_seed("sample"):
        indices, weights = select_weighted_sample(
            PoolPredictions(probabilities, labels, probabilities, 10_000), 500
        )
    assert len(indices) <= 500
    assert (labels[indices] == 0).sum() == 20
    assert weights.sum() == pytest.approx(10_000, rel=0.01)


def test_gaussian_draws_equal_those_of_torch():
    mean, precision = torch.tensor([1.0, -2]).double(), torch.tensor([[2.0, 1], [1, 3]]).double()
    with use_seed("draws"):
        actual = Gaussian(mean, precision).draw_samples(20)
    with use_seed("draws"):
        expected = torch.distributions.MultivariateNormal(mean, None, precision).sample((20,))
    torch.testing.assert_close(actual, expected)
