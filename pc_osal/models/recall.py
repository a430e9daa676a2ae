"""Per-class rejection thresholds for a target recall."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pc_osal.errors import InputError
from pc_osal.models.scorer import Scores

MIN_LABEL_COUNT = 3
"""A class with fewer held-out labels keeps the model's default threshold."""

_RECALLS = np.linspace(0, 1, 201)
_MAX_ATTAINABLE_FRACTION = 0.98
"""Unless the target is higher, the limit on the accepted fraction of a class's attainable recall.
The remainder would require accepting nearly every unknown sample that is closest to the class."""
_MAX_SHORTFALL = 0.1
"""A target is reported as unreliable if the recall is lower by this much with probability 5%."""


class RecallCurves(NamedTuple):
    """For each of K classes, the threshold on the unknown score as a function of the recall."""

    thresholds: Tensor
    """[K, 201]: at evenly spaced target recalls from 0 to 1."""
    attainable_recalls: Tensor
    """[K]: the recall without rejection, which confusion with other known classes limits."""
    label_counts: Tensor
    """[K]: the number of held-out labels."""

    @classmethod
    def fit(cls, scores: Scores, memberships: Tensor, label_counts: Tensor) -> "RecallCurves":
        """Fit to held-out `scores` of n samples, with masked logits for classes without labels.

        `memberships` [n, K] is the expected number of samples of each class that a row stands for:
        one-hot for a labeled sample of a class, and zero for one that is labeled `unknown`.
        """
        order = scores.unknown.argsort()
        unknown_scores = scores.unknown[order].double().cpu().numpy()
        closest = scores.logits.argmax(1)[order].cpu().numpy()
        weights = memberships[order].double().cpu().numpy()
        thresholds = np.full((len(label_counts), len(_RECALLS)), -np.inf)
        attainable = np.zeros(len(label_counts))
        max_fractions = _RECALLS.clip(_MAX_ATTAINABLE_FRACTION)
        for index, class_weights in enumerate(weights.T):
            if (is_correct := (closest == index) & (class_weights > 0)).any():
                counts = class_weights[is_correct].cumsum()
                attainable[index] = counts[-1] / class_weights.sum()
                # The k-th of n scores exceeds a new sample's with probability k / (n + 1).
                fractions = counts / (counts[-1] + class_weights[is_correct][-1])
                targets = np.minimum(_RECALLS / attainable[index], max_fractions)
                thresholds[index] = np.interp(targets, fractions, unknown_scores[is_correct])
        curves, limits = (torch.tensor(values).float() for values in (thresholds, attainable))
        return cls(curves, limits, label_counts.cpu())

    @classmethod
    def from_labels(cls, scores: Scores, labels: Tensor) -> "RecallCurves":
        """Fit to held-out `scores` of a random sample with `labels` [n]; K means `unknown`."""
        memberships = labels[:, None] == torch.arange(scores.logits.shape[1]).to(labels)
        return cls.fit(scores, memberships, memberships.sum(0))

    def compute_thresholds(self, target_recall: float, default: float) -> list[float]:
        """Return each class's threshold for `target_recall`, or `default` with too few labels."""
        return [
            float(np.interp(target_recall, _RECALLS, curve.cpu()))
            if label_count >= MIN_LABEL_COUNT and attainable > 0
            else default
            for curve, attainable, label_count in self._iterate_classes()
        ]

    def get_warnings(self, target_recall: float, classes: list[str]) -> list[str]:
        """Return a message for each reason why classes may miss `target_recall`."""
        required_count = count_required_labels(target_recall)
        unset, unreliable, unattainable = [], [], []
        for name, (_, attainable, count) in zip(classes, self._iterate_classes(), strict=True):
            if count < MIN_LABEL_COUNT or attainable == 0:
                unset.append(f"{name} ({count:,})")
                continue
            if count < required_count:
                unreliable.append(f"{name} ({count:,})")
            if attainable < target_recall - 0.005:  # The message rounds to whole percents.
                unattainable.append(f"{name} (about {attainable:.0%})")
        target = f"a recall of {100 * target_recall:g}%"
        messages = [
            (
                f"Too few labels to set {target}, so the default threshold applies to",
                unset,
            ),
            (
                f"Too few labels to guarantee {target} within {100 * _MAX_SHORTFALL:g} points,"
                f" which requires {required_count:,} held-out labels of a class",
                unreliable,
            ),
            (
                f"No threshold gives {target}, because other classes are predicted too often for",
                unattainable,
            ),
        ]
        return [f"{text}: {', '.join(names)}." for text, names in messages if names]

    def _iterate_classes(self) -> "zip[tuple[Tensor, float, int]]":
        attainable, label_counts = self.attainable_recalls.tolist(), self.label_counts.tolist()
        return zip(self.thresholds, attainable, label_counts, strict=True)


def count_required_labels(target_recall: float) -> int:
    """Return the label count at which a shortfall of `_MAX_SHORTFALL` has a probability of 5%.

    The recall at the k-th of n held-out scores has the distribution Beta(k, n + 1 - k), and k must
    not exceed n.
    """
    from scipy.special import betainc

    counts = np.arange(MIN_LABEL_COUNT, 1001)
    ranks = min(target_recall, 0.999) * (counts + 1)
    risks = betainc(ranks, counts + 1 - ranks, max(target_recall - _MAX_SHORTFALL, 0))
    return int(counts[(risks <= 0.05) & (ranks <= counts + 1e-9)][0])


def validate_target_recall(target_recall: float | None) -> None:
    if target_recall is not None and not 0 < target_recall <= 1:
        raise InputError(
            f"target_recall must be a fraction above 0 and at most 1, such as 0.9; got"
            f" {target_recall:g}."
        )
