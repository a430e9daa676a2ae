import csv
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from torch import nn

from pc_osal import ActiveLearner, Backbone, InputError, Training
from pc_osal.evaluation.results import read_results
from pc_osal.ossl.experiment import run_recognition_experiment
from pc_osal.ossl.plus import OsslPlus
from pc_osal.settings import ADAPT_METHODS, AdaptSettings, RecognizeSettings


def make_small_network(outputs):
    return nn.Sequential(nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, outputs))


BACKBONES = {
    "network": Backbone(make_small_network, training=Training(learning_rate=0.01, max_steps=10)),
    "fixed": Backbone(training=Training(max_steps=10)),
}


def run_recognition(dataset, out, backbone="fixed", unknowns=None, **settings):
    recognize_settings = RecognizeSettings(
        known_ratio=0.5, ossl={"steps": 3, "batch_size": 64}, **settings
    )
    return run_recognition_experiment(
        dataset, BACKBONES[backbone], recognize_settings, out, unknowns=unknowns
    )


def read_scores(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("adapt", ADAPT_METHODS)
def test_metrics_match_score_files(vector_dataset, tmp_path, backbone, adapt):
    results = run_recognition(vector_dataset, tmp_path, backbone, adapt=adapt)
    assert read_results(tmp_path) == results
    for stage, name in (("before", "test_scores_before.csv"), ("after", "test_scores.csv")):
        rows = read_scores(tmp_path / name)
        knowns = [row for row in rows if row["true_class"] in results["known_classes"]]
        area = roc_auc_score(
            [row not in knowns for row in rows], [float(row["unknown_score"]) for row in rows]
        )
        accuracy = np.mean([row["true_class"] == row["predicted_class"] for row in knowns])
        assert results[stage]["auroc"] == pytest.approx(area)
        assert results[stage]["accuracy"] == accuracy > 0.9
    is_adapted = adapt != "none" and (adapt, backbone) != ("batchnorm", "fixed")
    assert results["adaptation"]["batches_adapted"] == is_adapted
    assert (results["before"] != results["after"]) == is_adapted


@pytest.mark.parametrize("adapt", ["ossl_plus", "ossl"])
def test_scores_are_independent_of_test_labels(vector_dataset, tmp_path, adapt):
    test = vector_dataset.test
    relabeled = replace(vector_dataset, test=replace(test, labels=np.roll(test.labels, 47)))
    scores = []
    for name, dataset in (("true", vector_dataset), ("rolled", relabeled)):
        run_recognition(dataset, tmp_path / name, "network", adapt=adapt)
        rows = read_scores(tmp_path / name / "test_scores.csv")
        scores.append([(row["predicted_class"], row["unknown_score"]) for row in rows])
    assert scores[0] == scores[1]


def test_adapted_and_unadapted_batches_use_same_score_scale(vector_dataset, tmp_path):
    results = run_recognition(vector_dataset, tmp_path, "network", adapt_batch=35)
    adaptation = results["adaptation"]
    assert (adaptation["batches"], adaptation["batches_adapted"]) == (6, 5)
    assert "Left unadapted" in adaptation["note"]
    assert results["after"]["auroc"] > results["before"]["auroc"]


def test_unknowns_are_loaded_from_second_dataset(vector_dataset, tmp_path):
    known = run_recognition(vector_dataset, tmp_path / "alone")["known_classes"]
    other = replace(
        vector_dataset,
        name="other",
        classes=[known[0].upper(), *"vwxyz"],
        test=replace(vector_dataset.test, samples=-vector_dataset.test.samples),
    )
    results = run_recognition(vector_dataset, tmp_path / "both", unknowns=other)
    classes = {row["true_class"] for row in read_scores(tmp_path / "both" / "test_scores.csv")}
    assert classes == {*known, *(f"other/{name}" for name in "vwxyz")}
    assert results["after"]["auroc"] > 0.95

    narrow = replace(other, test=replace(other.test, samples=other.test.samples[:, :5]))
    with pytest.raises(InputError, match="shaped"):
        run_recognition(vector_dataset, tmp_path / "narrow", unknowns=narrow)


@pytest.mark.parametrize(
    ("backbone", "strategy"),
    [("fixed", "eb_osal_plus"), ("network", "eb_osal_plus"), ("network", "random")],
)
def test_a_learners_classifier_adapts_to_new_samples_and_to_its_pool(
    vector_dataset, backbone, strategy
):
    train = vector_dataset.train
    learner = ActiveLearner(train.samples, list("abc"), BACKBONES[backbone], strategy=strategy)
    indices = np.arange(0, 280, 3)
    learner.teach(indices, [[*"abc", "unknown"][label] for label in train.labels[indices]])
    classifier = learner.classifier()
    for split in vector_dataset.test, train:
        encoded = learner.backbone.encode(split.samples)
        adapted = OsslPlus(classifier, AdaptSettings())(encoded)
        before, after = (
            roc_auc_score(split.labels >= 3, scores.unknown)
            for scores in (classifier.scorer(encoded), adapted.scores)
        )
        assert adapted.is_adapted
        assert after > max(0.95, before - 0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"adapt": "osl"}, "Did you mean 'ossl'"),
        ({"score": "energy"}, "would ignore"),
        ({"adapt_batch": 0}, "adapt_batch"),
        ({"ossl": {"partition": "soft"}}, "ossl.partition"),
        ({"ossl": {"injected": 1}}, "BatchNorm"),
        ({"ossl": {"known_share": 0.9}}, "more than 1"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        RecognizeSettings(**settings)
