"""The EKUS and ESS losses. The paper's sums are batch means here, as in the authors' code.

A term over an empty group is 0.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.energy.scores import compute_free_energy
from pc_osal.settings import Energy


def compute_mean_or_zero(values: Tensor) -> Tensor:
    return values.sum() / max(len(values), 1)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values[mask]`, or 0 if it is empty, without a GPU synchronization."""
    return values.where(mask, 0).sum() / mask.sum().clamp_min(1)


def compute_squared_hinge(values: Tensor, margin: float) -> Tensor:
    """Return the mean of `max(0, values - margin) ** 2`: equation 10, and each term of 6."""
    return compute_mean_or_zero((values - margin).relu().square())


def compute_hinge_loss(
    known_energy: Tensor, unknown_energy: Tensor, known_margin: float, unknown_margin: float
) -> Tensor:
    """Return equation 6, which penalizes known and unknown energies beyond their margins."""
    return compute_squared_hinge(known_energy, known_margin) + compute_squared_hinge(
        -unknown_energy, -unknown_margin
    )


def compute_contrastive_loss(known_energy: Tensor, unknown_energy: Tensor) -> Tensor:
    """Return equation 7: the mean `known_energy` minus the mean `unknown_energy`."""
    if len(unknown_energy) == 0:
        return known_energy.new_zeros(())
    return known_energy.mean() - unknown_energy.mean()


def compute_negative_learning_loss(logits: Tensor, complementary_labels: Tensor) -> Tensor:
    """Return equation 8 for `logits` [n, K] and `complementary_labels` [n].

    It is computed from the other classes' logits, so it remains finite as p approaches 1.
    """
    if logits.shape[1] == 1:
        return logits.new_zeros(())
    other_logits = logits.scatter(1, complementary_labels[:, None], -torch.inf)
    return compute_mean_or_zero(logits.logsumexp(1) - other_logits.logsumexp(1))


def compute_ekus_loss(
    known: Tensor,
    labels: Tensor,
    pseudo_unknown: Tensor,
    unlabeled: Tensor,
    complementary_labels: Tensor,
    settings: Energy,
) -> Tensor:
    """Return equation 5 plus the cross-entropy term of the authors' code.

    Args:
        known: Logits [n, K] of the labeled known samples, whose classes are `labels` [n].
        pseudo_unknown: Logits [m, K] of the pseudo-unknown samples.
        unlabeled: Logits [u, K] of the unlabeled samples, with `complementary_labels` [u].
    """
    energies = compute_free_energy(known), compute_free_energy(pseudo_unknown)
    return (
        compute_hinge_loss(*energies, settings.known_margin, settings.unknown_margin)
        + settings.contrastive_weight * compute_contrastive_loss(*energies)
        + settings.negative_learning_weight
        * compute_negative_learning_loss(unlabeled, complementary_labels)
        + settings.cross_entropy_weight * functional.cross_entropy(known, labels)
    )


def compute_ess_loss(logits: Tensor, labels: Tensor, settings: Energy) -> Tensor:
    """Return equation 9 for `logits` [n, K] and `labels` [n]."""
    margin_loss = compute_squared_hinge(compute_free_energy(logits), settings.scorer_margin)
    return functional.cross_entropy(logits, labels) + settings.scorer_margin_weight * margin_loss
