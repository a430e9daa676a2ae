"""Random draws of the unlabeled pool's true labels, given predictions. See docs/methods.md."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.kernel import compute_gaussian_kernel

_SAMPLE_COUNT = 1024
_DRAW_COUNT, _DRAW_BATCH_SIZE = 400, 50
_FREQUENCY_EXPONENT = 0.35
_MIN_PRIOR_VARIANCE, _PRIOR_VARIANCE = 0.03, 1.3
_NOISE_SHARPNESS = 4.0


class PoolPredictions(NamedTuple):
    """Predictions for all `total_count` unlabeled samples, or for a uniform subset of them."""

    probabilities: Tensor
    """[n, K + 1], with `unknown` last."""
    labels: Tensor
    """[n]"""
    embeddings: Tensor
    """[n, d]"""
    total_count: int


class Gaussian(NamedTuple):
    """Replaces torch's `MultivariateNormal`, whose constructor spends 0.4 s importing SymPy."""

    mean: Tensor
    precision_matrix: Tensor

    def draw_samples(self, count: int) -> Tensor:
        factor = torch.linalg.cholesky(torch.linalg.inv(self.precision_matrix))
        return self.mean + torch.randn(count, len(self.mean), dtype=factor.dtype) @ factor.mT


def fit_correction(
    probabilities: Tensor,
    labels: Tensor,
    queried_counts: Tensor,
    label_counts: Tensor,
    predicted_counts: Tensor,
) -> Gaussian:
    """Return the Laplace posterior of [scale, *offsets] in softmax(scale * log p + offsets).

    `probabilities` [n, K + 1] are held-out predictions for queried samples with `labels` [n]. The
    counts [K + 1] are those of queried labels, of all labels, and of predictions on the pool.
    """
    logits = _compute_logits(probabilities).double()
    targets = functional.one_hot(labels, len(label_counts))
    # Supplied labels make the model predict their class more often than the pool contains it.
    log_frequencies = predicted_counts.log1p() + queried_counts.log1p() - label_counts.log1p()
    prior_mean = functional.pad(_FREQUENCY_EXPONENT * log_frequencies, (1, 0), value=1.0)
    counts = torch.cat([queried_counts.sum()[None], queried_counts]).double()
    prior_precision = 1 / (_MIN_PRIOR_VARIANCE + _PRIOR_VARIANCE / (counts + 1))
    mean = prior_mean.double()
    for _ in range(20):
        fitted = (mean[0] * logits + mean[1:]).softmax(1)
        centered = logits - (fitted * logits).sum(1, keepdim=True)
        precision = prior_precision.diag()
        precision[0, 0] += (fitted * centered.square()).sum()
        precision[0, 1:] = precision[1:, 0] = (fitted * centered).sum(0)
        precision[1:, 1:] += fitted.sum(0).diag() - fitted.mT @ fitted
        residuals = targets - fitted
        gradient = torch.cat([(residuals * logits).sum()[None], residuals.sum(0)])
        step = torch.linalg.solve(precision, gradient - prior_precision * (mean - prior_mean))
        # Newton's method overshoots where the probabilities are saturated.
        mean = mean + step / (4 * step.abs().max()).clamp_min(1)
    return Gaussian(mean, precision)


def select_weighted_sample(pool: PoolPredictions, max_count: int) -> tuple[Tensor, Tensor]:
    """Return at most `max_count` indices into `pool`, and their inverse inclusion probabilities.

    Sampling is systematic, and favors rare classes and probable errors.
    """
    probabilities = pool.probabilities.double()
    errors = 1 - probabilities.gather(1, pool.labels[:, None])[:, 0]
    inclusion = torch.ones_like(errors)
    if len(errors) > max_count:
        inclusion = functional.normalize(probabilities, p=1, dim=0).mean(1)
        inclusion += functional.normalize(errors, p=1, dim=0)
        for _ in range(5):
            inclusion = (inclusion * max_count / inclusion.sum()).clamp_max(1)
    order = (2 * pool.labels + errors).argsort()
    thresholds = (inclusion[order].cumsum(0) + torch.rand(())).floor()
    indices = order[thresholds.diff(prepend=thresholds.new_zeros(1)) > 0]
    return indices, (1 / inclusion[indices]).float()


def draw_counts(pool: PoolPredictions, posterior: Gaussian) -> tuple[Tensor, Tensor, Tensor]:
    """Return draws [draws, K + 1] of the correctly predicted, predicted and actual counts."""
    indices, weights = select_weighted_sample(pool, _SAMPLE_COUNT)
    logits, labels = _compute_logits(pool.probabilities[indices]), pool.labels[indices]
    embeddings, class_count = pool.embeddings[indices], logits.shape[1]
    covariance = compute_gaussian_kernel(embeddings, embeddings, _NOISE_SHARPNESS)
    # The jitter keeps the matrix positive definite if there are exact duplicates.
    factor = torch.linalg.cholesky((0.99 * covariance).fill_diagonal_(1))

    def draw_labels(parameters: Tensor) -> Tensor:
        # A Gaussian copula: each label follows its softmax, and nearby samples' errors correlate.
        normal = factor @ torch.randn(len(factor), len(parameters) * class_count)
        gumbel = -(-torch.special.ndtr(normal).clamp(1e-7, 1 - 1e-7).log()).log()
        corrected = parameters[:, :1].clamp_min(0.1) * logits[:, None] + parameters[:, 1:]
        return (corrected + gumbel.view_as(corrected)).argmax(2).mT

    parameters = posterior.draw_samples(_DRAW_COUNT).float()
    actual = torch.cat([*map(draw_labels, parameters.split(_DRAW_BATCH_SIZE))])
    predicted = labels.expand_as(actual)

    # If `pool` is a subset, the number of predictions of each class has a sampling error too.
    scored_counts = pool.labels.bincount(minlength=class_count)
    scored_fraction = len(pool.labels) / pool.total_count
    relative_errors = ((1 - scored_fraction) / scored_counts.clamp_min(1)).sqrt()
    totals = scored_counts * (relative_errors * torch.randn(_DRAW_COUNT, class_count)).exp()
    weight_sums = torch.zeros(class_count).index_add_(0, labels, weights)
    weights = weights * (totals / weight_sums)[:, labels] / scored_fraction

    def count_labels(labels: Tensor, weights: Tensor) -> Tensor:
        return torch.zeros(_DRAW_COUNT, class_count).scatter_add_(1, labels, weights)

    correct = count_labels(actual, weights * (actual == predicted))
    return correct, count_labels(predicted, weights), count_labels(actual, weights)


def _compute_logits(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(1e-9).log()
