from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import entropy
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel

from pc_osal import ActiveLearner
from pc_osal.active.diversity import select_by_coverage, select_by_influence
from pc_osal.active.strategies import eb_osal
from pc_osal.active.workspace import CLASSIFIER
from pc_osal.replay import BatchLoss
from pc_osal.settings import Energy

LABELED = [*range(5), *range(40, 45), *range(80, 85)]
POOL = np.setdiff1d(np.arange(320), LABELED)


def make_labeled_learner(blobs, backbone, strategy, **energy):
    backbone = replace(backbone, energy=Energy(**energy))
    learner = ActiveLearner(blobs.train.samples, list("abc"), backbone, strategy=strategy)
    learner.teach(LABELED, np.repeat(list("abc"), 5))
    return learner


def get_pool_logits(learner, role):
    return learner.workspace.compute_outputs(role).logits.cpu().double().numpy()[POOL]


@pytest.mark.parametrize(("strategy", "beta"), [("eb_osal", 0.1), ("eb_osal_no_ess", 0)])
def test_ess_ranks_what_ekus_passes(blobs, backbone, strategy, beta):
    learner = make_labeled_learner(blobs, backbone, strategy, known_margin=-4)
    ids = learner.query(10)
    passed = -logsumexp(get_pool_logits(learner, eb_osal.EKUS), 1) < -4
    logits = get_pool_logits(learner, CLASSIFIER)[passed]
    score = entropy(softmax(logits, 1), axis=1) - beta * logsumexp(logits, 1)
    assert 10 < learner.last_query.likely_known == passed.sum() < len(POOL)
    assert ids == POOL[passed][np.argsort(-score)[:10]].tolist()


def test_an_empty_likely_known_set_is_filled_by_lowest_energy(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "eb_osal", known_margin=-1000)
    ids = learner.query(10)
    energy = -logsumexp(get_pool_logits(learner, eb_osal.EKUS), 1)
    assert learner.last_query.likely_known == 0
    assert set(ids) == set(POOL[np.argsort(energy)[:10]])


def test_without_ekus_the_whole_pool_is_ranked(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "eb_osal_no_ekus")
    ids, logits = learner.query(10), get_pool_logits(learner, CLASSIFIER)
    score = entropy(softmax(logits, 1), axis=1) - 0.1 * logsumexp(logits, 1)
    assert ids == POOL[np.argsort(-score)[:10]].tolist()
    assert eb_osal.EKUS not in learner.workspace.networks


def test_entropy_selects_the_highest_entropies(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "entropy")
    logits = learner.fit.logits(torch.tensor(POOL)).cpu().double().numpy()
    assert set(learner.query(10)) == set(
        POOL[np.argsort(-entropy(softmax(logits, 1), axis=1))[:10]]
    )


@pytest.fixture
def trained_rows(monkeypatch):
    """The rows of each training step."""
    batches, of_batch = [], BatchLoss.compute_loss
    monkeypatch.setattr(BatchLoss, "compute_loss", lambda *a: batches.append(a[1]) or of_batch(*a))
    return batches


def test_ekus_trains_on_the_highest_energies_and_never_on_queried_unknowns(
    blobs, backbone, trained_rows
):
    learner = make_labeled_learner(blobs, backbone, "eb_osal")
    learner.teach([300, 301], ["unknown"] * 2)
    workspace = learner.workspace
    pool = workspace.pool_rows
    energy = -workspace.compute_outputs(eb_osal.EKUS).logits[pool].logsumexp(1)

    eb_osal.train_ekus(workspace)

    known, pseudo, unlabeled = (
        rows.flatten().tolist() for rows in torch.stack(trained_rows).chunk(3, 1)
    )
    assert set(known) == set(LABELED)
    assert set(pseudo) == set(pool[energy.topk(16).indices].tolist())  # 5% of 303
    assert set(unlabeled) == set(pool.tolist())


def test_eb_osal_plus_exceeds_random_query_precision(blobs, backbone):
    learner, is_known = make_labeled_learner(blobs, backbone, "eb_osal_plus"), []
    for _ in range(3):
        ids = learner.query(20)
        labels = ["abc"[row // 40] if row < 120 else "unknown" for row in ids]
        learner.teach(ids, labels)
        is_known += [label != "unknown" for label in labels]
    assert np.mean(is_known) > 0.5  # A third of the pool is known.


@pytest.mark.parametrize("backbone", ["network"], indirect=True)
def test_eb_osal_plus_trains_on_unknowns_and_on_no_unlabeled_sample(blobs, backbone, trained_rows):
    backbone = replace(backbone, training=replace(backbone.training, max_steps=100))
    learner = make_labeled_learner(blobs, backbone, "eb_osal_plus")
    learner.teach([300, 301], ["unknown"] * 2)
    learner.query(1)
    draw_counts = torch.cat(trained_rows).bincount(minlength=320)
    assert draw_counts[[300, 301]].tolist() == [400, 400]
    assert draw_counts[learner.workspace.pool_rows].max() == 0
    assert learner.workspace.compute_outputs(CLASSIFIER).logits[[300, 301]].argmax(1).tolist() == [
        3,
        3,
    ]


def test_eb_osal_plus_queries_a_class_without_labels(blobs):
    learner = ActiveLearner(blobs.train.samples, ["a", "b"])
    learner.teach(range(5), ["a"] * 5)
    assert any(40 <= row < 80 for row in learner.query(20))


@pytest.mark.parametrize("backbone", ["network"], indirect=True)
def test_eb_osal_plus_classifies_by_the_network_and_a_kernel_head_together(blobs, backbone):
    learner = make_labeled_learner(blobs, backbone, "eb_osal_plus")
    embeddings = learner.fit.embeddings.cpu().numpy()
    ridge = KernelRidge(alpha=0.03, kernel="rbf", gamma=1)
    ridge.fit(embeddings[LABELED], np.repeat(np.eye(3), 5, axis=0))
    expected = (
        get_pool_logits(learner, CLASSIFIER)[:, :3] + 8 * ridge.predict(embeddings[POOL])
    ) / 2
    scorer, pool = learner.classifier().scorer, torch.tensor(POOL)
    np.testing.assert_allclose(learner.fit.logits(pool).cpu(), expected, atol=1e-3)
    np.testing.assert_allclose(
        scorer(learner.workspace.encoded[pool]).logits.cpu(), expected, atol=1e-3
    )


def test_influence_equals_refitting_a_gaussian_process_after_each_selection():
    generator = np.random.default_rng(0)
    embeddings, labeled = generator.normal(size=(40, 2)), generator.normal(size=(6, 2))
    weights, expected = generator.random(40), []
    for _ in range(10):
        observed = np.concatenate([labeled, embeddings[expected]])
        cross, noise = rbf_kernel(observed, embeddings, gamma=1), 0.03 * np.eye(len(observed))
        explained = cross.T @ np.linalg.solve(rbf_kernel(observed, gamma=1) + noise, cross)
        covariance = rbf_kernel(embeddings, gamma=1) - explained
        gain = weights * (covariance**2 @ weights) / (covariance.diagonal() + 0.03) ** 2
        gain[(cdist(embeddings, observed) < 0.2).any(1)] = -1
        expected.append(gain.argmax())
    assert (
        select_by_influence(*map(torch.tensor, (embeddings, weights, labeled)), 10).tolist()
        == expected
    )


def test_a_large_batch_is_selected_in_parts_without_repeats():
    embeddings = torch.randn(900, 4, generator=torch.Generator().manual_seed(0))
    assert (
        len(select_by_influence(embeddings, torch.ones(900), embeddings[:1], 850).unique()) == 850
    )


def test_coverage_selects_uncovered_clusters_largest_first():
    embeddings = torch.tensor([0.0] * 9 + [5.0] * 3 + [10.0] * 6 + [20.0])[:, None]
    indices, gains = select_by_coverage(embeddings, covered=torch.zeros(1, 1), count=2)
    assert embeddings[indices].flatten().tolist() == [10, 5]
    assert gains.tolist() == pytest.approx([6 / 19, 3 / 19])
