import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

from pc_osal import ActiveLearner, InputError


def get_labels(rows):
    return ["ab"[row // 40] if row < 80 else "unknown" for row in rows]


def test_custom_tensors_and_network_are_accepted(blobs):
    learner = ActiveLearner(
        torch.tensor(blobs.train.samples).double().view(-1, 2, 4),
        ["a", "b"],
        lambda outputs: nn.Sequential(
            nn.Flatten(), nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, outputs)
        ),
    )
    learner.teach(torch.tensor([0, 1, 40, 41]), np.array(["a", "a", "b", "b"]))
    # Four labels do not determine the class boundaries, so the first round explores them.
    first_round = learner.query(10)
    learner.teach(first_round, get_labels(first_round))
    assert np.mean(np.array(learner.query(10)) < 80) >= 0.7


def test_predict_rejects_unknowns_and_estimates_its_accuracy(blobs, backbone):
    learner, rows = ActiveLearner(blobs.train.samples, ["a", "b"], backbone), range(0, 320, 2)
    learner.teach(rows, get_labels(rows))
    predicted = np.array(learner.predict(blobs.test.samples).labels)
    assert np.mean(predicted[:20] == np.repeat(["a", "b"], 10)) >= 0.8
    assert np.mean(predicted[20:] == "unknown") >= 0.9
    assert learner.estimate_accuracy() >= 0.9


def test_the_accuracy_estimate_is_held_out(backbone):
    noise = np.random.default_rng(0).normal(size=(80, 8))
    learner = ActiveLearner(noise, ["a", "b"], backbone)
    learner.teach(range(80), ["a", "b"] * 40)
    assert learner.estimate_accuracy() < 0.7


def test_one_label_per_class_rejects_most_unknowns(blobs):
    learner = ActiveLearner(blobs.train.samples, ["a", "b"])
    learner.teach([0, 40], ["a", "b"])
    predicted = np.array(learner.predict(blobs.test.samples).labels)
    assert learner.estimate_accuracy() is None
    assert np.mean(predicted[:20] == np.repeat(["a", "b"], 10)) >= 0.5
    assert np.mean(predicted[20:] == "unknown") >= 0.6


def test_the_first_query_covers_every_cluster(blobs):
    ids = ActiveLearner(blobs.train.samples, ["a", "b"]).query(8)
    assert sorted(row // 40 for row in ids) == list(range(8))


def test_a_correction_changes_the_model_but_not_an_earlier_snapshot(blobs, backbone):
    learner, rows = ActiveLearner(blobs.train.samples, ["a", "b"], backbone), range(0, 80, 4)
    learner.teach(rows, get_labels(rows))
    earlier, samples = learner.classifier(), blobs.test.samples[[0, 10]]
    learner.teach(rows, get_labels(rows)[::-1])
    assert learner.predict(samples).closest_classes == ["b", "a"]
    assert earlier.predict(samples).closest_classes == ["a", "b"]


@pytest.mark.parametrize(
    ("ids", "labels", "message"),
    [
        ([0, 1], ["chair", "Tabel"], "Did you mean 'table'"),
        ([0, 99], ["chair", "chair"], "No sample has the id 99"),
        ([0, 0], ["chair", "table"], "two different labels"),
        ([0, 1], ["chair"], "1 labels for 2 ids"),
    ],
)
def test_an_invalid_teach_call_stores_no_label(ids, labels, message):
    learner = ActiveLearner(np.eye(4), ["chair", "table"])
    with pytest.raises(InputError, match=message):
        learner.teach(ids, labels)
    assert len(learner.workspace.labeled_rows) == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"samples": np.array([[0, 1], [np.nan, 1]])}, "row 1 holds NaN"),
        ({"samples": [[0, 1], [2]]}, "one array of numbers"),
        ({"classes": ["a", "unknown"]}, "not 'unknown'"),
        ({"classes": ["a", "a"]}, "given twice"),
        ({"ids": ["x", "x"]}, "given twice"),
        ({"strategy": "entrpy"}, "Did you mean 'entropy'"),
        ({"backbone": nn.Linear(2, 2)}, "function that makes one"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        ActiveLearner(**{"samples": np.eye(2), "classes": ["a", "b"], **arguments})


def test_two_labels_reject_unknowns_in_a_pool_with_many_unlabeled_knowns():
    generator = np.random.default_rng(0)
    labels = np.arange(1800) % 6
    samples = 6 * np.eye(32)[labels] + generator.normal(size=(1800, 32))
    learner = ActiveLearner(samples[:1500], ["a", "b"])
    learner.teach([0, 1], ["a", "b"])
    assert roc_auc_score(labels[1500:] > 1, learner.predict(samples[1500:]).unknown_score) > 0.9


def test_the_stored_model_scores_the_pool_as_the_fit_does():
    samples = torch.randn(1400, 8, generator=torch.Generator().manual_seed(0))
    learner = ActiveLearner(samples, ["a", "b"])
    learner.teach([9, 3, 5, 7], ["a", "b", "unknown", "a"])
    fit = learner.fit
    pool = learner.workspace.pool_rows
    torch.testing.assert_close(
        tuple(fit.scorer(learner.workspace.encoded[pool])),
        (fit.logits(pool), fit.compute_unknown_scores(pool)),
        atol=1e-4,
        rtol=0,
    )


def test_a_class_with_five_labels_is_predicted_beside_classes_with_thirty():
    labels = np.arange(1500) % 15
    samples = 6 * np.eye(32)[labels] + np.random.default_rng(0).normal(size=(1500, 32))
    learner = ActiveLearner(samples[:750], ["a", "b", "c"])
    for first, (name, count) in enumerate({"a": 5, "b": 30, "c": 30}.items()):
        learner.teach(range(first, 15 * count, 15), [name] * count)
    predicted, true_labels = np.array(learner.predict(samples[750:]).labels), labels[750:]
    assert (predicted[true_labels == 0] == "a").mean() > 0.4  # Unscaled votes give 0.04.
    assert (predicted[true_labels > 2] == "unknown").mean() > 0.95
