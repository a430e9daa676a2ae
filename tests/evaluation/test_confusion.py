import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from pc_osal.evaluation import confusion


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1))
def test_matrix_and_class_metrics_match_scikit_learn(pairs):
    labels, predicted = np.transpose(pairs)
    matrix = confusion.compute_confusion_matrix(labels, predicted, 4)
    assert (matrix == metrics.confusion_matrix(labels, predicted, labels=range(4))).all()
    expected = metrics.precision_recall_fscore_support(
        labels, predicted, labels=range(4), average=None, zero_division=np.nan
    )
    np.testing.assert_allclose(np.array(confusion.compute_class_metrics(matrix), float).T, expected)


def test_error_counts_match_worked_case():
    counts = confusion.count_errors(np.array([[3, 1, 0], [0, 0, 2], [1, 0, 9]]))
    assert counts == pytest.approx((3, 1, 3 / 8, 3 / 8))


def test_error_curve_matches_worked_case():
    is_unknown, is_correct = np.array([[0, 0, 1, 0, 1], [1, 0, 0, 1, 0]], bool)
    curve = confusion.compute_error_curve(is_unknown, np.array([1, 2, 3, 3, 4]), is_correct)
    assert np.transpose(curve).tolist() == [[3, 0], [2, 0], [2, 0], [1, 1], [1, 2]]
