import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood.metrics import functional as pytorch_ood
from sklearn import metrics as sklearn

from pc_osal.evaluation import metrics

UNKNOWN = 3


@st.composite
def generate_outcomes(draw):
    """Generate known and unknown labels, predictions, and scores with or without ties."""
    generator = np.random.default_rng(draw(st.integers(0, 10_000)))
    labels = np.r_[0, UNKNOWN, generator.integers(0, 4, draw(st.integers(0, 90)))]
    scores = (generator.normal(size=len(labels)) + (labels == UNKNOWN)).round(
        draw(st.integers(0, 3))
    )
    return labels, generator.integers(0, 3, len(labels)), scores


def test_metrics_match_hand_computed_values():
    scores = np.array([1.0, 2, 4, 6, 7, 3, 8])
    is_unknown = np.array([False] * 5 + [True] * 2)
    is_correct = np.array([True, False, True, True, True, False, False])
    assert metrics.compute_auroc(is_unknown, scores) == pytest.approx((2 + 5) / 10)
    # With known as the positive class it would be 1/2.
    assert metrics.compute_fpr95(is_unknown, scores) == pytest.approx(3 / 5)
    assert metrics.compute_oscr(is_unknown, scores, is_correct) == pytest.approx((1 + 4) / 10)


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(generate_outcomes())
def test_metrics_match_scikit_learn(outcome):
    labels, predicted, scores = outcome
    is_unknown, open_set_predicted = labels == UNKNOWN, np.where(scores > 0.5, UNKNOWN, predicted)
    curve = sklearn.roc_curve(is_unknown, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(metrics.compute_roc_curve(is_unknown, scores), curve)
    assert [
        metrics.compute_auroc(is_unknown, scores),
        metrics.compute_fpr95(is_unknown, scores),
        metrics.compute_macro_f1(labels, open_set_predicted),
        metrics.compute_accuracy(labels, open_set_predicted),
        metrics.compute_class_accuracy(labels, open_set_predicted),
    ] == pytest.approx(
        [
            sklearn.roc_auc_score(is_unknown, scores),
            curve[0][curve[1] >= 0.95].min(),
            sklearn.f1_score(labels, open_set_predicted, average="macro"),
            sklearn.accuracy_score(labels, open_set_predicted),
            sklearn.balanced_accuracy_score(labels, open_set_predicted),
        ]
    )


@given(generate_outcomes())
def test_metrics_match_pytorch_ood(outcome):
    labels, predicted, scores = outcome
    is_unknown = labels == UNKNOWN
    reference_scores, reference_labels = (
        torch.tensor(scores),
        torch.tensor(np.where(is_unknown, -1, labels)),
    )
    assert [
        metrics.compute_auroc(is_unknown, scores),
        metrics.compute_fpr95(is_unknown, scores),
        metrics.compute_oscr(is_unknown, scores, predicted == labels),
    ] == pytest.approx(
        [
            pytorch_ood.auroc(reference_scores, reference_labels).item(),
            pytorch_ood.fpr_at_tpr(reference_scores, reference_labels).item(),
            pytorch_ood.oscr_score(reference_scores, torch.tensor(predicted), reference_labels),
        ]
    )


@pytest.mark.parametrize("is_unknown", [np.zeros(3, bool), np.ones(3, bool), np.zeros(0, bool)])
def test_curve_metrics_are_none_without_both_known_and_unknown_samples(is_unknown):
    scores = np.arange(len(is_unknown), dtype=float)
    assert metrics.compute_auroc(is_unknown, scores) is None
    assert metrics.compute_fpr95(is_unknown, scores) is None
    assert metrics.compute_oscr(is_unknown, scores, ~is_unknown) is None
