"""`ossl_plus` on batches of known samples that are distributed unlike the labeled ones."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import pc_osal
from pc_osal.evaluation.metrics import compute_auroc
from pc_osal.ossl.closed_set import Labeled, make_closed_set_classifier
from pc_osal.ossl.plus import OsslPlus, group_duplicates, permute_scores
from pc_osal.settings import AdaptSettings

CLASSES = ["a", "b", "c"]
NAMES = np.array([*CLASSES, "unknown"])
STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def run_project(samples, labels):
    learner = pc_osal.ActiveLearner(samples, CLASSES)
    for _ in range(3):
        indices = learner.query(25)
        learner.teach(indices, NAMES[labels[indices].clamp_max(3)])
    return learner.classifier()


@pytest.fixture(scope="module", params=["mixed pool", "all-known pool", "kernel", "network"])
def classifier(request, blobs, draw_blobs):
    if request.param.endswith("pool"):
        return run_project(*draw_blobs(80, 6 if request.param == "mixed pool" else 3, seed=1))
    network = copy.deepcopy(torch.nn.Sequential(blobs.extractor, blobs.head))
    if request.param == "kernel":
        network = None
    labeled = Labeled(blobs.labeled, blobs.labels, torch.zeros(240, dtype=torch.bool))
    return make_closed_set_classifier(pc_osal.Backbone(device="cpu"), network, labeled, CLASSES)


def select_one_class(samples, labels):
    return samples[labels == 0], labels[labels == 0]


def rescan_objects(samples, labels, scan_count):
    indices = torch.arange(0, 600, 15).repeat(scan_count)
    noise = torch.randn(len(indices), 12, generator=torch.Generator().manual_seed(0))
    return samples[indices] + 0.15 * noise, labels[indices]


TRANSFORMS = {
    "all known": lambda samples, labels: (samples, labels),
    "one class": select_one_class,
    "3 scans": lambda *batch: rescan_objects(*batch, scan_count=3),
    "20 scans": lambda *batch: rescan_objects(*batch, scan_count=20),
    "cropped": lambda samples, labels: (samples * (torch.arange(12) >= 4), labels),
}


def predict_before_and_after(classifier, samples):
    adapted = OsslPlus(classifier, AdaptSettings())(samples)
    assert adapted.is_adapted
    return classifier.predict_from_scores(
        classifier.scorer(samples)
    ), classifier.predict_from_scores(adapted.scores)


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_known_batch_accuracy_drops_at_most_two_percentage_points(
    classifier, draw_blobs, transform
):
    samples, labels = transform(*draw_blobs(200, 3, seed=3))
    before, after = predict_before_and_after(classifier, samples)
    is_correct = np.array([NAMES[labels] == each.labels for each in (before, after)])
    assert is_correct[0].sum() - is_correct[1].sum() <= 0.02 * len(labels)
    errors = abs(is_correct.mean(1) - [before.confidence.mean(), after.confidence.mean()])
    assert errors[1] < errors[0] + 0.1


def test_mixed_batch_keeps_or_gains_auroc(classifier, blobs):
    predictions = predict_before_and_after(classifier, blobs.batch)
    before, after = (compute_auroc(blobs.is_unknown, each.unknown_score) for each in predictions)
    assert after > max(0.97, before - 0.005)


def test_stored_pool_samples_are_not_treated_as_labels(classifier, blobs):
    examples = classifier.examples
    pool = examples._replace(
        labels=torch.full_like(examples.labels, 3), ridges=examples.ridges + 0.3
    )
    extended = type(examples)(*map(torch.cat, zip(examples, pool, strict=True)))
    expected = predict_before_and_after(classifier, blobs.batch)[1]
    actual = predict_before_and_after(replace(classifier, examples=extended), blobs.batch)[1]
    np.testing.assert_array_equal(actual.unknown_score, expected.unknown_score)


def test_released_model_adapts_and_keeps_its_labels(monkeypatch):
    monkeypatch.setattr("pc_osal.ossl.plus.MIN_CALIBRATION_SAMPLES", 2)
    model = pc_osal.ShapeModel.load(STORED_DIRECTORY / "0.3.0/instant/model.npz", "cpu")
    clouds = np.concatenate(np.load(STORED_DIRECTORY / "0.3.0/clouds.npy"))
    before, (after, note) = model.predict(clouds), model.predict_adapted(clouds)
    assert model.classifier.scorer.separator is not None
    assert note.startswith("Adapted to")
    is_accepted = np.array(before.labels) != "unknown"
    assert (np.not_equal(before.labels, after.labels) & is_accepted).mean() <= 0.02


@pytest.mark.parametrize(("first_size", "swap_count"), [(1, 2), (2, 1), (3, 0)])
def test_reversed_keys_swap_only_the_most_extreme_samples(first_size, swap_count):
    scores, sizes = torch.arange(100.0), torch.tensor([first_size] + [1] * 99)
    accepted, rejected = [*range(swap_count, 70)], [*range(70, 100 - swap_count)]
    swapped_in, swapped_out = [*range(100 - swap_count, 100)], [*range(swap_count)]
    expected_order = (accepted + swapped_in)[::-1] + (swapped_out + rejected)[::-1]
    assert permute_scores(scores, -scores, 69.5, sizes)[expected_order].tolist() == scores.tolist()


@pytest.mark.parametrize("threshold", [-1.0, 49.5, 100.0])
def test_keys_in_score_order_preserve_scores(threshold):
    scores = torch.randperm(100, generator=torch.Generator().manual_seed(0)).float()
    assert torch.equal(permute_scores(scores, 2 * scores, threshold, torch.ones(100)), scores)


def test_duplicates_are_grouped_on_each_side_of_the_threshold():
    embeddings = torch.tensor([[0.0], [1.0], [0.05], [1.05], [0.0]])
    indices, groups = group_duplicates(embeddings, torch.tensor([-1.0, -3, -2, 1, -1]), 0.0)
    assert (indices.tolist(), groups.tolist()) == ([1, 2, 3], [1, 0, 1, 2, 1])
