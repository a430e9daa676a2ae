"""Metrics of a classifier with rejection.

All arrays have shape [n]. A larger score means more likely unknown. An undefined metric is None.
"""

from collections.abc import Iterable, Mapping

import numpy as np


def compute_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float | None:
    return float(np.mean(labels == predicted)) if len(labels) else None


def compute_class_accuracy(labels: np.ndarray, predicted: np.ndarray) -> float | None:
    """Return the mean recall over the classes that occur in `labels`."""
    recalls = [np.mean(predicted[labels == label] == label) for label in np.unique(labels)]
    return float(np.mean(recalls)) if recalls else None


def compute_auroc(is_unknown: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the probability that an unknown sample scores above a known one; ties count 0.5."""
    known, unknown = np.sort(scores[~is_unknown]), scores[is_unknown]
    if len(known) == 0 or len(unknown) == 0:
        return None
    below = np.searchsorted(known, unknown, "left") + np.searchsorted(known, unknown, "right")
    return float(below.mean() / (2 * len(known)))


def compute_roc_curve(is_unknown: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rejected fractions of known and of unknown samples, by decreasing threshold."""
    knowns, unknowns = _count_by_threshold(-scores, ~is_unknown, is_unknown)
    return knowns / knowns[-1], unknowns / unknowns[-1]


def compute_fpr95(is_unknown: np.ndarray, scores: np.ndarray) -> float | None:
    """Return the false positive rate at the highest threshold that rejects 95% of the unknowns.

    Unknown is the positive class, as in pytorch-ood.
    """
    if is_unknown.all() or not is_unknown.any():
        return None
    knowns, unknowns = compute_roc_curve(is_unknown, scores)
    return float(knowns[np.searchsorted(unknowns, 0.95)])


def compute_oscr(
    is_unknown: np.ndarray, scores: np.ndarray, is_correct: np.ndarray
) -> float | None:
    """Return the area under the open-set classification rate curve.

    The curve plots the fraction of known samples that are accepted and correctly classified against
    the fraction of unknown samples that are accepted.
    """
    if is_unknown.all() or not is_unknown.any():
        return None
    correct, unknowns = _count_by_threshold(scores, is_correct & ~is_unknown, is_unknown)
    area = np.sum(np.diff(unknowns) * (correct[1:] + correct[:-1]) / 2)
    return float(area / (unknowns[-1] * np.sum(~is_unknown)))


def compute_macro_f1(labels: np.ndarray, predicted: np.ndarray) -> float | None:
    """Return the mean F1 over the classes in `labels` or `predicted`, including unknown."""
    scores = [
        2
        * np.sum(predicted[labels == label] == label)
        / (np.sum(labels == label) + np.sum(predicted == label))
        for label in np.union1d(labels, predicted)
    ]
    return float(np.mean(scores)) if scores else None


def format_rates(rates: Mapping[str, float | None], names: Iterable[str]) -> str:
    """Format the `names` entries of `rates` as one line of fixed-width percentages."""
    return "  ".join(
        f"{name.replace('_', ' ')} " + ("     -" if rates[name] is None else f"{rates[name]:6.1%}")
        for name in names
    )


def _count_by_threshold(scores: np.ndarray, *masks: np.ndarray) -> list[np.ndarray]:
    """Return for each mask 0, then its cumulative sample count at each distinct score."""
    thresholds = np.unique(scores)
    return [np.r_[0, np.searchsorted(np.sort(scores[mask]), thresholds, "right")] for mask in masks]
