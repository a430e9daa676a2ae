import numpy as np
import pytest
import torch
from torch import tensor

from pc_osal.models.calibration import Calibration
from pc_osal.models.classifier import Classifier
from pc_osal.models.scorer import Scores


def test_threshold_is_where_unknown_is_twice_as_likely_as_known():
    generator = torch.Generator().manual_seed(0)
    labels = (torch.arange(20_000) % 4 > 0).long()
    unknown = torch.randn(20_000, generator=generator) + 2 * labels
    calibration = Calibration.fit(Scores(torch.zeros(20_000, 1), unknown), labels)
    # Unit normals at 0 and 2 with odds 1:3 have the log-odds 2 (s - 1) + log 3.
    assert calibration.threshold == pytest.approx(1 + np.log(2 / 3) / 2, abs=0.05)
    assert calibration.slope == pytest.approx(2, abs=0.1)


def test_default_known_recall_applies_without_labeled_unknowns():
    scores = Scores(torch.zeros(101, 2), torch.arange(101.0))
    assert Calibration.fit(scores, torch.arange(101) % 2).threshold == 95


def test_labels_and_confidence_match_worked_case():
    classifier = Classifier(None, ["a", "b", "c"], [True, True, False], Calibration(0, 1, 1))
    logits = tensor([[1.0, 3, 50], [4, 1, 1]]).log()
    prediction = classifier.predict_from_scores(Scores(logits, tensor([1 / 8, 9 / 2]).log()))
    assert prediction.labels == ["b", "unknown"]
    assert prediction.closest_classes == ["b", "a"]
    assert prediction.confidence == pytest.approx([4 / 5 * 3 / 4, 9 / 10])


def test_pool_scores_make_threshold_robust_to_known_outlier():
    known = tensor([0.0, 1, 2, 3, 50])
    pool = torch.cat([torch.linspace(0, 3, 100), torch.linspace(10, 49, 900)])
    held_out, labels = Scores(torch.zeros(5, 1), known), torch.zeros(5, dtype=torch.long)
    assert Calibration.fit(held_out, labels, pool).threshold == 3
    assert Calibration.fit(held_out, labels, pool=known.repeat(200)).threshold == 50


def test_threshold_accepts_median_known_with_mostly_unknown_labels():
    scores = torch.cat([torch.linspace(0, 10, 21), torch.linspace(1, 14, 2000)])
    labels = (torch.arange(2021) > 20).long()
    assert Calibration.fit(Scores(torch.zeros(2021, 1), scores), labels).threshold == 5


@pytest.mark.parametrize("knowns_for_each_unknown", [1, 3, 15])
def test_threshold_is_independent_of_labeled_known_majority(knowns_for_each_unknown):
    generator = torch.Generator().manual_seed(0)
    labels = (torch.arange(40_000) % (knowns_for_each_unknown + 1) == 0).long()
    unknown = torch.randn(40_000, generator=generator) + 2 * labels
    calibration = Calibration.fit(Scores(torch.zeros(40_000, 1), unknown), labels)
    # At even odds the log-odds are 2 (s - 1).
    assert calibration.threshold == pytest.approx(1 + np.log(2) / 2, abs=0.05)
