"""EAOA (Zong and Huang, CVPR 2025)."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.active.fits import Fit
from pc_osal.active.ranking import normalize_min_max, select_informative_among_pure
from pc_osal.active.strategies.base import (
    Selection,
    Strategy,
    compute_cross_entropy,
    train_detector,
)
from pc_osal.energy.losses import compute_masked_mean
from pc_osal.energy.scores import compute_free_energy, compute_misclassification_log_odds
from pc_osal.models.clustering import compute_mixture_log_posteriors
from pc_osal.replay import replayable

_KNOWN_MARGIN, _UNKNOWN_MARGIN = -25, -7
_MARGIN_WEIGHT = 0.01
_NEIGHBOR_FRACTION = 250 / 50_000
"""The published neighbor count, as a fraction of the pool size that it was chosen for."""
_MIN_NEIGHBOR_COUNT = 50
_INITIAL_KEEP_FACTOR = 5
_TARGET_PRECISION, _PRECISION_TOLERANCE = 0.6, 0.05


@dataclass
class Eaoa(Strategy):
    """Selects the most uncertain of the samples that two energy scores classify as known."""

    target_precision: float = _TARGET_PRECISION
    initial_keep_factor: int = _INITIAL_KEEP_FACTOR
    """The paper's k in the first cycle."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        workspace, class_count = fit.workspace, fit.workspace.num_classes
        labeled, has_unknowns = workspace.labeled_rows, len(workspace.unknown_rows) > 0
        detector = train_detector(
            workspace, _compute_detector_loss if has_unknowns else compute_cross_entropy
        )
        logits, features = workspace.run(detector, candidates)
        labeled_features = workspace.run(detector, labeled).features
        votes = count_neighbor_votes(
            features, labeled_features, workspace.labels[labeled], class_count
        )
        energies = [
            normalize_min_max(compute_epistemic_energy(values, has_unknowns))
            for values in (logits, votes)
        ]
        purity = torch.add(
            *(compute_mixture_log_posteriors(energy, 2)[:, 0] for energy in energies)
        )
        class_logits = fit.logits(candidates)
        uncertainty = functional.logsigmoid(
            compute_misclassification_log_odds(class_logits)
        ).clamp_min(-30)
        utility = compute_mixture_log_posteriors(normalize_min_max(uncertainty), 2).diff()[:, 0]
        precisions = [query.precision for query in workspace.answered_queries]
        keep_factor = compute_keep_factor(
            precisions, self.target_precision, self.initial_keep_factor
        )
        kept_count = keep_factor * math.ceil(count / class_count)
        indices = select_informative_among_pure(
            class_logits.argmax(1),
            purity,
            utility,
            num_classes=class_count,
            kept_count=kept_count,
            count=count,
        )
        scores = {"score": utility[indices].sigmoid(), "purity": purity[indices].exp()}
        return Selection(candidates[indices], scores)


def compute_keep_factor(
    precisions: Iterable[float], target: float = _TARGET_PRECISION, k: int = _INITIAL_KEEP_FACTOR
) -> int:
    """Return k, the number of high-purity samples that are kept per queried sample."""
    low, high = (round(target + sign * _PRECISION_TOLERANCE, 6) for sign in (-1, 1))
    for precision in precisions:
        k = max(1, k + (precision > high) - (precision < low))
    return k


def compute_epistemic_energy(values: Tensor, has_unknowns: bool) -> Tensor:
    """Return the energy [n] of logits or votes [n, K + 1]; larger means more likely unknown."""
    return compute_free_energy(values[:, :-1]) + has_unknowns * functional.softplus(values[:, -1])


def count_neighbor_votes(
    pool: Tensor, labeled_features: Tensor, labels: Tensor, class_count: int
) -> Tensor:
    """Return class-balanced votes [len(pool), K + 1] of labeled samples for their neighbors."""
    pool, votes = functional.normalize(pool), pool.new_zeros(len(pool), class_count + 1)
    sizes = labels.bincount(minlength=class_count + 1).to(pool)
    neighbor_count = min(len(pool), max(_MIN_NEIGHBOR_COUNT, round(_NEIGHBOR_FRACTION * len(pool))))
    for block, block_labels in zip(labeled_features.split(256), labels.split(256), strict=True):
        neighbors = (block @ pool.mT).topk(neighbor_count, sorted=False).indices
        votes.index_put_((neighbors, block_labels[:, None]), votes.new_ones(()), accumulate=True)
    return votes * sizes[:-1].mean() / sizes.clamp_min(1)


@replayable
def _compute_detector_loss(logits: Tensor, labels: Tensor) -> Tensor:
    energy, is_known = compute_free_energy(logits[:, :-1]), labels < logits.shape[1] - 1
    excess = torch.where(is_known, energy - _KNOWN_MARGIN, _UNKNOWN_MARGIN - energy).relu().square()
    margins = compute_masked_mean(excess, is_known) + compute_masked_mean(excess, ~is_known)
    return compute_cross_entropy(logits, labels) + _MARGIN_WEIGHT * margins
