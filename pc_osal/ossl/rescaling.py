"""Mapping of adapted scores to the model's original scale, so that one threshold applies.

Scores of different batches, adapted or not, are then comparable.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_osal.models.calibration import compute_standard_deviation
from pc_osal.models.training import draw_permutation

MIN_CALIBRATION_SAMPLES = 20
_MAX_CALIBRATION_SAMPLES = 1000


class Rescaling(NamedTuple):
    """An increasing affine map from `threshold` to `original_threshold`."""

    threshold: float
    scale: float
    original_threshold: float

    @classmethod
    def fit(cls, new: Tensor, original: Tensor, original_threshold: float) -> "Rescaling":
        """Fit to scores [n] of the same known samples, so `new` rejects as many as `original`."""
        rejected_count = int((original > original_threshold).sum())
        threshold = new.sort(descending=True).values[min(rejected_count, len(new) - 1)]
        return cls(
            threshold.item(),
            compute_standard_deviation(original) / compute_standard_deviation(new),
            original_threshold,
        )

    def __call__(self, scores: Tensor) -> Tensor:
        return (scores - self.threshold) * self.scale + self.original_threshold


def select_calibration_indices(labels: Tensor, is_held_out: Tensor, num_classes: int) -> Tensor:
    """Return indices of known samples for calibration: the held-out ones, if there are enough."""
    is_selected = labels < num_classes
    if (is_selected & is_held_out).sum() >= MIN_CALIBRATION_SAMPLES:
        is_selected = is_selected & is_held_out
    indices = is_selected.nonzero()[:, 0]
    order = draw_permutation(len(indices), "calibration rows")
    return indices[order[:_MAX_CALIBRATION_SAMPLES]].sort().values


def subsample_by_class(
    labels: Tensor, max_count: int, is_preferred: Tensor | None = None
) -> Tensor:
    """Return at most `max_count` sorted random indices, subsampling the largest classes first.

    Samples in `is_preferred` [n] have priority within their class, up to `max_count` / 4 of them.
    """
    if len(labels) <= max_count:
        return torch.arange(len(labels), device=labels.device)
    indices = draw_permutation(len(labels), "spread over classes").to(labels.device)
    if is_preferred is not None:
        has_priority = is_preferred[indices] & (is_preferred[indices].cumsum(0) <= max_count // 4)
        indices = torch.cat([indices[has_priority], indices[~has_priority]])
    indices = indices[labels[indices].argsort(stable=True)]
    ordered = labels[indices]
    ranks = torch.arange(len(indices)).to(indices) - torch.searchsorted(ordered, ordered)
    return indices[ranks.argsort(stable=True)[:max_count]].sort().values
