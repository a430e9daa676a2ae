"""Scores [n] of logits [n, K]. Equation numbers refer to Lyu and Beksi's EB-OSAL paper."""

import torch
from torch import Tensor


def compute_free_energy(logits: Tensor) -> Tensor:
    """Return `-logsumexp(logits)` (equation 4). Larger means more likely unknown."""
    return -logits.logsumexp(1)


def compute_misclassification_log_odds(logits: Tensor) -> Tensor:
    """Return `log((1 - p) / p)` for the maximum softmax probability p. Larger is less confident.

    The ranking equals that of `1 - p`, without the ties caused by rounding to 0.
    """
    ordered = logits.sort(1, descending=True).values
    return ordered[:, 1:].logsumexp(1) - ordered[:, 0]


def compute_entropy(logits: Tensor) -> Tensor:
    """Return the entropy of the softmax in nats. Larger is less confident."""
    return torch.special.entr(logits.softmax(1)).sum(1)


def compute_least_confidence(logits: Tensor) -> Tensor:
    """Return 1 minus the maximum softmax probability. Larger is less confident."""
    return 1 - logits.softmax(1).amax(1)


def compute_margin_uncertainty(logits: Tensor) -> Tensor:
    """Return 1 minus the difference of the two largest probabilities; 0 for a single class."""
    top = logits.softmax(1).topk(min(2, logits.shape[1])).values
    return 1 - top[:, 0] + top[:, 1:].sum(1)


def compute_informativeness(logits: Tensor, energy_weight: float) -> Tensor:
    """Return the ESS score (equation 11). Samples with larger scores are queried first."""
    return compute_entropy(logits) + energy_weight * compute_free_energy(logits)
