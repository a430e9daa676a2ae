import numpy as np
import pytest
import torch
from scipy import stats

from pc_osal import ActiveLearner
from pc_osal.models.calibration import Calibration
from pc_osal.models.classifier import Classifier
from pc_osal.models.recall import RecallCurves, count_required_labels
from pc_osal.models.scorer import Scores
from pc_osal.ossl.plus import adapt_scores

CLASSES = ["a", "b", "c"]


@pytest.fixture
def curves():
    """Return curves from 9 `a` at 1 to 9, 4 `b` of which 1 is taken for `a`, and 2 `c`."""
    labels = torch.tensor([0] * 9 + [1] * 4 + [2] * 2 + [3])
    closest = torch.tensor([0] * 9 + [1, 1, 1, 0] + [2] * 2 + [0])
    scores = torch.tensor([*range(1, 10), 10, 20, 30, 0, 5, 6, 4.5])
    return RecallCurves.from_labels(Scores(torch.eye(3)[closest], scores), labels)


def test_thresholds_match_worked_case(curves):
    # Half of `b` is 2/3 of its 3 correct samples: rank 2/3 * (3 + 1).
    assert curves.compute_thresholds(0.5, -1) == pytest.approx([5, 20 + 20 / 3, -1])
    assert curves.compute_thresholds(0.8, -1) == pytest.approx([8, 30, -1])
    assert curves.compute_thresholds(1, -1) == pytest.approx([9, 30, -1])


def test_warnings_name_each_cause(curves):
    unset, unreliable, unattainable = curves.get_warnings(0.8, CLASSES)
    assert unset.endswith("default threshold applies to: c (2).")
    assert unreliable.endswith("a (9), b (4).")
    assert unattainable.endswith("b (about 75%).")
    assert curves._replace(label_counts=torch.tensor([99] * 3)).get_warnings(0.7, CLASSES) == []


@pytest.mark.parametrize("target_recall", [0.5, 0.8, 0.9])
def test_required_label_count_bounds_the_shortfall(target_recall):
    count = count_required_labels(target_recall)
    scores = np.random.default_rng(0).random((20_000, count))
    recalls = np.quantile(scores, target_recall, axis=1, method="weibull")
    assert np.mean(recalls < target_recall - 0.1) == pytest.approx(0.047, abs=0.008)


def test_labels_follow_the_threshold_of_the_closest_class(curves):
    default = Classifier(None, CLASSES, [True] * 3, Calibration(7, 1, 1), None, curves)
    scores = Scores(torch.eye(3)[[0, 0, 1, 2]], torch.tensor([4.0, 6, 20, 8]))
    prediction = default.with_target_recall(0.5).predict_from_scores(scores)
    assert default.predict_from_scores(scores).labels == ["a", "a", "unknown", "unknown"]
    assert prediction.labels == ["a", "unknown", "b", "unknown"]
    assert (prediction.confidence == prediction.probabilities[range(4), [0, 3, 1, 3]]).all()


def generate_features(count, seed):
    """Return overlapping Gaussian clusters, of which the last three are unknown."""
    labels = np.arange(count) % 6
    features = 3 * np.eye(6, 12)[labels] + stats.norm.rvs(size=(count, 12), random_state=seed)
    return features, np.array([*CLASSES, "unknown"])[labels.clip(max=3)]


@pytest.fixture(scope="module", params=["random", "margin"])
def classifier(request):
    features, labels = generate_features(1500, 0)
    learner = ActiveLearner(features, CLASSES, strategy=request.param)
    for _ in range(4):
        ids = learner.query(40)
        learner.teach(ids, labels[ids])
    return learner.classifier()


@pytest.mark.parametrize("target_recall", [0.5, 0.7, 0.85])
def test_recall_on_new_samples_is_near_the_target(classifier, target_recall):
    features, labels = generate_features(3000, 1)
    predicted = classifier.with_target_recall(target_recall).predict(features).labels
    recall = np.mean((predicted == labels)[labels != "unknown"])
    assert recall == pytest.approx(target_recall, abs=0.07)


def test_adaptation_keeps_the_accepted_count_of_each_class(classifier):
    classifier = classifier.with_target_recall(0.6)
    scores, embeddings = classifier.score_samples(generate_features(900, 2)[0])
    before, after = (
        classifier.predict_from_scores(each).labels
        for each in (scores, adapt_scores(classifier, scores, embeddings)[0])
    )
    assert before != after
    assert sorted(before) == sorted(after)
