"""The open-set model: kernel ridge regression on the labels alone. See docs/methods.md."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.embedding import compute_novelty

_BALANCING_EXPONENT = 0.2
_NOVELTY_WEIGHT = 4.0
_NOVELTY_QUANTILE = 0.95
"""The fraction of the pool's accepted samples that the novelty term leaves accepted."""
_NOVELTY_SLACK = 0.3
"""The onset's minimum distance from the median, for pools in which no sample is unusual."""


class OpenSetRule(NamedTuple):
    """Converts the K outputs of the regression into votes for K + 1 classes, `unknown` last.

    The regression targets are one-hot for a known class and zero for `unknown`. The vote for
    `unknown` is one minus the sum of the outputs, so it is also high far from every label.
    """

    gains: Tensor
    """[K + 1]: larger for a class with fewer labels, whose outputs the ridge shrinks more."""
    novelty_onset: Tensor
    """Scalar: the weighted novelty above which the vote for `unknown` is raised."""

    @classmethod
    def from_counts(cls, label_counts: Tensor) -> "OpenSetRule":
        """Return the rule for `label_counts` [K + 1], with an onset that no novelty reaches."""
        largest = label_counts.max().clamp_min(1)
        ratios = largest / label_counts.where(label_counts > 0, largest)
        return cls(ratios**_BALANCING_EXPONENT, ratios.new_tensor(_NOVELTY_WEIGHT))

    def fit_onset(self, outputs: Tensor, embeddings: Tensor) -> "OpenSetRule":
        """Return this rule with its onset fitted to held-out `outputs` [n, K] of pool samples."""
        scores = compute_unknown_score(self.compute_votes(outputs))
        onsets = (scores + _NOVELTY_WEIGHT * compute_novelty(embeddings))[scores <= 0]
        if len(onsets) == 0:
            return self
        onset = onsets.quantile(_NOVELTY_QUANTILE, interpolation="higher")
        return self._replace(novelty_onset=onset.maximum(onsets.median() + _NOVELTY_SLACK))

    def compute_votes(self, outputs: Tensor, embeddings: Tensor | None = None) -> Tensor:
        """Return [n, K + 1] votes from `outputs` [n, K], with the novelty of any `embeddings`."""
        votes = self.gains * torch.cat([outputs, 1 - outputs.sum(1, keepdim=True)], 1)
        if embeddings is not None:
            novelty = _NOVELTY_WEIGHT * compute_novelty(embeddings)
            votes[:, -1] += (novelty - self.novelty_onset).relu()
        return votes


def encode_targets(labels: Tensor, class_count: int) -> Tensor:
    """Return the regression targets [n, K] of `labels` [n], in which K stands for `unknown`."""
    return functional.one_hot(labels, class_count + 1)[:, :-1].float()


def compute_unknown_score(votes: Tensor) -> Tensor:
    """Return the margin of the last of `votes` [n, K + 1]. Larger means more likely unknown."""
    return votes[:, -1] - votes[:, :-1].amax(1)
