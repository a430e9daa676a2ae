"""The estimate of each class's recall on new samples, as a function of its threshold.

It is the median of three estimates, because the learner does not know how its labels were chosen:

- From the held-out labels alone. This suits supplied examples, but queried samples are harder than
  typical ones.
- From the whole pool, in which an unlabeled sample counts for each class by its calibrated
  probability. This suits queried labels, but supplied ones overstate the frequency of their class.
- The same, with the probabilities adjusted to the pool's class frequencies.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.active.fits import Fit, HeldOut
from pc_osal.models.calibration import Calibration
from pc_osal.models.classifier import mask_unseen_classes
from pc_osal.models.recall import RecallCurves
from pc_osal.models.scorer import Scores
from pc_osal.models.training import draw_permutation

_MAX_POOL_COUNT = 8192
"""Of a larger unlabeled pool, a random subset of this size is scored."""
_ITERATION_COUNT = 20


def fit_recall_curves(
    fit: Fit, held_out: HeldOut | None, calibration: Calibration
) -> RecallCurves | None:
    """Return the curves of `fit`, or None without `held_out` labels."""
    if held_out is None:
        return None
    workspace, (rows, scores) = fit.workspace, held_out
    pool_rows = workspace.pool_rows
    subset = draw_permutation(len(pool_rows), workspace.seed, "recall")[:_MAX_POOL_COUNT]
    if len(subset):
        pool_scores = fit.score_rows(pool_rows[subset])
        scores = Scores(*map(torch.cat, zip(scores, pool_scores, strict=True)))
    scores = scores._replace(logits=mask_unseen_classes(scores.logits, workspace.is_predictable))
    probabilities = calibration.compute_probabilities(*scores)
    labeled = functional.one_hot(workspace.labels[rows], workspace.num_classes + 1)
    label_weight = len(workspace.labeled_rows) / len(rows)
    pool_weight = len(pool_rows) / max(len(subset), 1)
    unlabeled = probabilities[len(rows) :]
    adjusted = _adjust_class_priors(
        unlabeled,
        pool_weight,
        training_counts=probabilities[: len(rows)].sum(0),
        label_counts=label_weight * labeled.sum(0),
    )
    estimates = []
    for pool_memberships in torch.zeros_like(unlabeled), unlabeled, adjusted:
        memberships = torch.cat([label_weight * labeled, pool_weight * pool_memberships])
        estimates.append(RecallCurves.fit(scores, memberships[:, :-1], labeled.sum(0)[:-1]))
    return RecallCurves(
        *(torch.stack(each).median(0).values for each in zip(*estimates, strict=True))
    )


def _adjust_class_priors(
    probabilities: Tensor, weight: float, training_counts: Tensor, label_counts: Tensor
) -> Tensor:
    """Return `probabilities` [m, K + 1] for the pool's class frequencies instead of the labels'.

    This is expectation maximization (Saerens et al., 2002), with a pseudocount of 1. Each row
    stands for `weight` samples, and the pool also has the `label_counts` [K + 1] labeled ones.
    """
    adjusted = probabilities
    for _ in range(_ITERATION_COUNT):
        ratios = (weight * adjusted.sum(0) + label_counts + 1) / (training_counts + 1)
        adjusted = functional.normalize(probabilities * ratios, p=1)
    return adjusted
