"""Scores of labeled samples from models that were fitted without their labels."""

import torch

from pc_osal.active.fits import Fit, HeldOut, KernelFit
from pc_osal.active.strategies.base import Strategy
from pc_osal.active.workspace import UNLABELED
from pc_osal.models.scorer import Scores
from pc_osal.models.training import use_seed

_FOLD_COUNT = 4
_TARGET_KNOWN_COUNT = 50
_REFERENCE_SIZE = 1000


def compute_held_out_scores(fit: Fit, strategy: Strategy) -> HeldOut | None:
    """Return a subset of the labeled rows and their held-out scores, on the scale of `fit`.

    The result is None if no known class has two labels. A kernel head uses leave-one-out scores. A
    network is retrained without each fold in turn, until `_TARGET_KNOWN_COUNT` known samples are
    scored. The unknown scores of two networks differ in scale, so they are matched by their rank
    within a common reference sample.
    """
    workspace = fit.workspace
    if workspace.class_counts.max() < 2:
        return None
    if isinstance(fit, KernelFit) and workspace.has_fixed_features:
        return fit.score_held_out(workspace.labeled_rows)
    rows, scores = _score_folds(fit, strategy)
    is_included = workspace.can_hold_out(rows)
    return rows[is_included], scores.select_rows(is_included)


def _score_folds(fit: Fit, strategy: Strategy) -> HeldOut:
    workspace = fit.workspace
    with use_seed(*workspace.get_random_key("folds")):
        shuffled = workspace.labeled_rows[torch.randperm(len(workspace.labeled_rows))]
        reference = workspace.encoded[torch.randperm(len(workspace.encoded))[:_REFERENCE_SIZE]]
    by_class = shuffled[workspace.labels[shuffled].argsort(stable=True)]
    reference_scores = fit.scorer(reference).unknown.sort().values

    rows, logits, unknown = [], [], []
    for fold in range(min(_FOLD_COUNT, len(by_class))):
        rows.append(by_class[fold::_FOLD_COUNT])
        fold_fit = strategy.fit(
            workspace.copy_with_labels(workspace.labels.index_fill(0, rows[-1], UNLABELED))
        )
        fold_reference_scores = fold_fit.scorer(reference).unknown.sort().values
        ranks = torch.searchsorted(fold_reference_scores, fold_fit.compute_unknown_scores(rows[-1]))
        unknown.append(reference_scores[ranks.clamp_max(len(reference_scores) - 1)])
        logits.append(fold_fit.logits(rows[-1]))
        if (workspace.labels[torch.cat(rows)] < workspace.num_classes).sum() >= _TARGET_KNOWN_COUNT:
            break
    return torch.cat(rows), Scores(torch.cat(logits), torch.cat(unknown))
