"""The confusion matrix, and the metrics that follow from it.

Labels are int arrays [n] in which K, the number of known classes, means `unknown`. An undefined
metric is None.
"""

from typing import NamedTuple

import numpy as np


class ClassMetrics(NamedTuple):
    precision: float | None
    recall: float | None
    f1: float | None
    support: int
    """The number of samples of the class."""


class ErrorCounts(NamedTuple):
    miss_count: int
    """Samples of a known class that are rejected or given another class."""
    false_alarm_count: int
    """Unknown samples that are given a class."""
    mean_recall: float | None
    """The mean over the known classes for which it is defined, like `mean_precision`."""
    mean_precision: float | None


def compute_confusion_matrix(labels: np.ndarray, predicted: np.ndarray, size: int) -> np.ndarray:
    """Return counts [size, size], with true labels as rows and predictions as columns."""
    return np.bincount(labels * size + predicted, minlength=size**2).reshape(size, size)


def compute_class_metrics(matrix: np.ndarray) -> list[ClassMetrics]:
    columns = matrix.diagonal().tolist(), matrix.sum(0).tolist(), matrix.sum(1).tolist()
    return [
        ClassMetrics(
            _divide_or_none(correct, predicted),
            _divide_or_none(correct, actual),
            _divide_or_none(2 * correct, predicted + actual),
            actual,
        )
        for correct, predicted, actual in zip(*columns, strict=True)
    ]


def count_errors(matrix: np.ndarray) -> ErrorCounts:
    known = compute_class_metrics(matrix)[:-1]
    recalls = [each.recall for each in known if each.recall is not None]
    precisions = [each.precision for each in known if each.precision is not None]
    return ErrorCounts(
        int(matrix[:-1].sum() - matrix.diagonal()[:-1].sum()),
        int(matrix[-1, :-1].sum()),
        _divide_or_none(sum(recalls), len(recalls)),
        _divide_or_none(sum(precisions), len(precisions)),
    )


def compute_error_curve(
    is_unknown: np.ndarray, scores: np.ndarray, is_correct: np.ndarray, max_point_count: int = 200
) -> tuple[np.ndarray, np.ndarray]:
    """Return the miss and false alarm counts as one threshold on `scores` rises over all of them.

    `is_correct` tells whether a sample's closest class is its own.
    """
    thresholds = np.unique(scores)
    indices = np.linspace(0, len(thresholds) - 1, max_point_count).round().astype(int)
    thresholds = np.r_[-np.inf, thresholds[np.unique(indices)]]
    hits, false_alarms = (
        np.searchsorted(np.sort(scores[mask]), thresholds, "right")
        for mask in (is_correct & ~is_unknown, is_unknown)
    )
    return np.sum(~is_unknown) - hits, false_alarms


def _divide_or_none(numerator: float, denominator: int) -> float | None:
    return numerator / denominator if denominator else None
