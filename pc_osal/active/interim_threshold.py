"""Rejection thresholds for an experiment's intermediate cycles, which train no extra network.

A network's final threshold comes from retraining it without some labels. Here the last query is
the held-out set instead, because the previous model scored it before it was labeled.
"""

import torch
from torch import Tensor

from pc_osal.active.fits import Fit, KernelFit, NetworkFit
from pc_osal.models.calibration import Calibration


def estimate_accepted_fraction(fit: Fit, rows: Tensor, labels: Tensor) -> float | None:
    """Return the fraction of all samples that `fit` accepts if calibrated on unlabeled `rows`.

    The result is None if `fit` needs no held-out set, or if none of their `labels` is known.
    """
    workspace = fit.workspace
    if not isinstance(fit, NetworkFit) or (labels == workspace.num_classes).all():
        return None
    scores = _compute_all_scores(fit)
    calibration = Calibration.fit(fit.score_rows(rows), labels, scores[workspace.pool_rows])
    return (scores <= calibration.threshold).float().mean().item()


def estimate_threshold(fit: Fit, accepted_fraction: float | None) -> float:
    """Return a threshold for `fit`, given `estimate_accepted_fraction` of the previous model.

    The scores of two networks differ in scale, so the threshold is carried over by its rank.
    """
    if isinstance(fit, KernelFit):
        return fit.threshold
    scores = _compute_all_scores(fit)
    if accepted_fraction is None:
        return Calibration.from_pool_scores(scores, fit.workspace.known_rows).threshold
    return scores.quantile(accepted_fraction).item()


def _compute_all_scores(fit: Fit) -> Tensor:
    labels = fit.workspace.labels
    return fit.compute_unknown_scores(torch.arange(len(labels), device=labels.device))
