"""The terms of OSSL's loss (Yang et al., IJCAI 2024), each over one set of samples.

A term over an empty set is 0. The discriminators' outputs are logits: d is their sigmoid.
"""

import math

from torch import Tensor
from torch.nn import functional

from pc_osal.energy.losses import compute_mean_or_zero
from pc_osal.energy.scores import compute_entropy

SCHEDULE_LENGTH = 10_000
_SOURCE_TEMPERATURE = 10


def compute_classifier_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return compute_mean_or_zero(functional.cross_entropy(logits, labels, reduction="none"))


def compute_discriminator_loss(
    outputs: Tensor, is_source: bool, weights: Tensor | float = 1.0
) -> Tensor:
    """Return the mean of -w log d if `is_source`, and of -w log(1 - d) otherwise."""
    return compute_mean_or_zero(weights * functional.softplus(-outputs if is_source else outputs))


def compute_marginal_logit_loss(logits: Tensor, margin: float) -> Tensor:
    """Return the hinge loss that penalizes each of `logits` [n, K] above -`margin`."""
    return compute_mean_or_zero((logits + margin).relu().sum(1))


def compute_sample_weights(logits: Tensor, detected: Tensor, is_source: bool) -> Tensor:
    """Return detached weights [n] with mean 1, from `logits` [n, K] and the detector's outputs.

    Source samples that resemble the target have larger weights, and vice versa.
    """
    if len(logits) == 0:
        return detected.detach()
    temperature = _SOURCE_TEMPERATURE if is_source else 1
    uncertainty = compute_entropy(logits.detach() / temperature) / math.log(logits.shape[1])
    raw = uncertainty - detected.detach().sigmoid()
    raw = raw if is_source else -raw
    # Dividing by the mean makes the usual division by max - min redundant.
    shifted = raw - raw.min()
    return (shifted / shifted.mean()).nan_to_num(nan=1.0)


def reverse_gradient(features: Tensor, strength: float) -> Tensor:
    """Return `features` unchanged, with their gradient multiplied by -`strength`."""
    return features.detach() - strength * (features - features.detach())


def compute_reversal_strength(step: int) -> float:
    """Return a value that increases from 0 to 1 with `step`.

    OSSL's released code counts discriminator calls, of which there are three per step.
    """
    return 2 / (1 + math.exp(-10 * 3 * step / SCHEDULE_LENGTH)) - 1


def compute_rate_decay(step: float) -> float:
    return (1 + 10 * min(1, step / SCHEDULE_LENGTH)) ** -0.75
