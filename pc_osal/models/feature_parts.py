"""Weights for groups of feature columns, such as a view's and a descriptor's, chosen by labels."""

from collections.abc import Callable, Sequence
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.features import FeatureExtractor
from pc_osal.models.kernel import RIDGE
from pc_osal.models.training import draw_permutation
from pc_osal.storage.streaming import Inputs

_SAMPLE_COUNT = 512
"""The maximum number of pool samples, and of labels, that are compared."""
_DEFAULT_RATIO = 0.5
"""Without labels, each part has this fraction of the preceding part's weight."""
_STEP_FACTOR, _MAX_STEP_COUNT = 3.0, 3
_STEP_PENALTY = 0.5
"""The negative log prior of the weights is this times the sum of their squared step counts."""
_LOGIT_SCALE = 8.0

Weights = tuple[float, ...]


class FeatureParts:
    """Scales consecutive groups of the columns of `features` [n, D] to comparable distances.

    A part's weight is its share of the median squared distance. One of `widths` may be -1, for the
    remaining columns. A part that is constant in `features` has no influence. `rate_parts` is
    that of `FeatureExtractor`.
    """

    def __init__(
        self,
        features: Inputs,
        widths: Sequence[int],
        rate_parts: Callable[[Tensor], Sequence[float]] | None = None,
    ) -> None:
        remainder = features.shape[1] - sum(widths) - 1
        self._widths = [remainder if width == -1 else width for width in widths]
        sample = features[draw_permutation(len(features), "feature parts")[:_SAMPLE_COUNT]]
        distances = [torch.pdist(part.contiguous()) for part in sample.split(self._widths, 1)]
        medians = torch.stack([each.where(each > 0, torch.nan).nanmedian() for each in distances])
        self._scales = medians.reciprocal().nan_to_num(0)
        self.default_factors = rate_parts(sample) if rate_parts else [1.0] * len(widths)

    @classmethod
    def from_extractor(
        cls, extractor: FeatureExtractor | None, features: Inputs
    ) -> "FeatureParts | None":
        """Return the parts of `extractor`'s `features`, or None if it declares no parts."""
        if extractor is None or len(extractor.part_widths) < 2:
            return None
        return cls(features, extractor.part_widths, extractor.rate_parts)

    def get_column_scales(self, weights: Weights | None = None) -> Tensor:
        """Return the factors [D] that give the parts their `weights`, or their default weights."""
        weights = weights or self._get_weights([0] * (len(self._widths) - 1))
        scales = self._scales * self._scales.new_tensor(weights).sqrt()
        return scales.repeat_interleave(torch.tensor(self._widths, device=scales.device))

    def select_weights(self, features: Inputs, rows: Tensor, labels: Tensor) -> Weights:
        """Return the most probable weights, given the `labels` [n] of `rows` of `features`."""
        order = draw_permutation(len(rows), "part weights")[:_SAMPLE_COUNT]
        parts = features[rows[order]].split(self._widths, 1)
        labels = labels[order]
        distances = torch.stack([torch.cdist(part, part) for part in parts], 2) * self._scales
        squared_distances, targets = (
            distances.square(),
            (labels[:, None] == labels.unique()).float(),
        )

        def compute_cost(steps: Sequence[int]) -> float:
            weights = squared_distances.new_tensor(self._get_weights(steps))
            error = _compute_held_out_cost((-squared_distances @ weights).exp(), targets)
            return error + _STEP_PENALTY * sum(step**2 for step in steps)

        steps = range(-_MAX_STEP_COUNT, _MAX_STEP_COUNT + 1)
        return self._get_weights(min(product(steps, repeat=len(parts) - 1), key=compute_cost))

    def _get_weights(self, steps: Sequence[int]) -> Weights:
        """Return the weights for the `steps` of every part but the first from its default."""
        weights = [
            (scale > 0) * self.default_factors[index] * _DEFAULT_RATIO**index * _STEP_FACTOR**step
            for index, (scale, step) in enumerate(
                zip(self._scales.tolist(), [0, *steps], strict=True)
            )
        ]
        return tuple(weight / (sum(weights) or 1) for weight in weights)


def _compute_held_out_cost(kernel: Tensor, targets: Tensor) -> float:
    """Return the cross-entropy of the ridge regression's leave-one-out votes."""
    inverse = torch.linalg.inv(kernel + RIDGE * torch.eye(len(kernel)).to(kernel))
    held_out = targets - inverse @ targets / inverse.diagonal()[:, None]
    return functional.cross_entropy(_LOGIT_SCALE * held_out, targets, reduction="sum").item()
