"""Thresholds and probabilities, fitted to the scores of held-out labeled samples."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.scorer import Scores

DEFAULT_KNOWN_RECALL = 0.95
"""The fraction of held-out known samples that is accepted if too few unknowns are labeled."""
_MIN_UNKNOWN_COUNT = 5
_MIN_POOL_SIZE = 50
# A sample is accepted if P(known) >= 1/3. F1 is maximal where that probability threshold is half
# the F1 itself (Lipton et al., 2014), so at 1/2 a rare class would be rejected too often.
_LOG_ODDS_AT_THRESHOLD = math.log(2)
_MAX_HELD_OUT_COUNT = 2000
_PRIOR_SLOPE, _PRIOR_LOGIT_SCALE = 5.0, 0.75
_PRIOR_PRECISION = 10.0
_RECALL_MARGIN = 0.5
"""Divided by the square root of the count, one standard error of a recall near 0.5."""


class Calibration(NamedTuple):
    threshold: float
    """An unknown score above this is rejected."""
    slope: float
    """The derivative of the log-odds of `unknown` with respect to the unknown score."""
    logit_scale: float
    is_argmax: bool = False
    """Whether the odds are against the top class, so that the most probable label is predicted.
    Otherwise they are against all classes together, and are 2 at the threshold."""

    def compute_probabilities(self, logits: Tensor, unknown_scores: Tensor) -> Tensor:
        """Return [n, K + 1] probabilities, `unknown` last, from `logits` [n, K] and scores [n]."""
        logits = self.logit_scale * logits
        origin = logits.amax(1) if self.is_argmax else logits.logsumexp(1) + _LOG_ODDS_AT_THRESHOLD
        unknown_logits = origin + self.slope * (unknown_scores - self.threshold)
        return torch.cat([logits, unknown_logits[:, None]], 1).softmax(1)

    @classmethod
    def fit_votes(cls, held_out: Scores, labels: Tensor, threshold: float) -> "Calibration":
        """Fit the open-set model's temperatures to `held_out` scores of samples with `labels`.

        The estimate is the posterior mode under a log-normal prior, which decides with few labels.
        """
        factors = torch.linspace(-1.5, 1.5, 21).to(held_out.unknown).exp()
        subset = slice(None, None, len(labels) // _MAX_HELD_OUT_COUNT + 1)
        logits, unknown_scores, labels = (values[subset] for values in (*held_out, labels))
        # The axes are slope, logit scale and sample.
        slopes, scales = _PRIOR_SLOPE * factors, _PRIOR_LOGIT_SCALE * factors
        class_logits = scales[:, None, None] * (logits - logits.amax(1, keepdim=True))
        unknown_logits = slopes[:, None, None] * (unknown_scores - threshold)
        is_unknown = labels == logits.shape[1]
        true_logits = class_logits[:, torch.arange(len(labels)), labels.masked_fill(is_unknown, 0)]
        log_likelihoods = torch.where(is_unknown, unknown_logits, true_logits)
        log_likelihoods -= torch.logaddexp(class_logits.logsumexp(2), unknown_logits)
        log_priors = -_PRIOR_PRECISION / 2 * factors.log().square()
        # The floor limits the influence of a wrong label.
        posterior = log_likelihoods.clamp_min(-7).sum(2) + log_priors[:, None] + log_priors
        slope_index, scale_index = divmod(int(posterior.argmax()), len(factors))
        return cls(threshold, slopes[slope_index].item(), scales[scale_index].item(), True)

    @classmethod
    def fit(cls, held_out: Scores, labels: Tensor, pool: Tensor | None = None) -> "Calibration":
        """Fit to `held_out` scores of samples with `labels` [n], in which K means `unknown`.

        The scores must come from a model that was not trained on these samples. `pool` [m] holds
        the unknown scores of unlabeled samples, and is used if few unknowns are labeled.
        """
        is_unknown = labels == held_out.logits.shape[1]
        scale = _fit_logit_scale(held_out.logits[~is_unknown], labels[~is_unknown])
        scores = held_out.unknown.double()
        deviation = compute_standard_deviation(scores)
        if is_unknown.sum() >= _MIN_UNKNOWN_COUNT:
            slope, offset = _fit_logistic_regression(
                (scores - scores.mean()) / deviation, is_unknown
            )
            # Known samples are supplied and preferentially queried, so a known majority among the
            # labels does not estimate the pool's prior.
            offset += max(0, math.log((~is_unknown).sum() / is_unknown.sum()))
            if slope > 0.1:
                distance = (_LOG_ODDS_AT_THRESHOLD - offset) / slope
                # If mostly unknowns were queried, the fitted threshold could reject all knowns.
                threshold = (scores.mean() + distance * deviation).maximum(
                    scores[~is_unknown].median()
                )
                return cls(threshold.item(), slope / deviation, scale)
        threshold = scores[~is_unknown].quantile(DEFAULT_KNOWN_RECALL, interpolation="higher")
        if pool is not None and len(pool) >= _MIN_POOL_SIZE:
            threshold = threshold.minimum(
                _fit_threshold_without_unknowns(scores[~is_unknown], pool.double())
            )
        return cls(threshold.item(), 2 / deviation, scale)

    @classmethod
    def from_pool_scores(cls, unknown_scores: Tensor, known_rows: Tensor) -> "Calibration":
        """Calibrate without held-out labels: accept `known_rows` and a quarter of the pool."""
        threshold = unknown_scores.quantile(0.25).maximum(unknown_scores[known_rows].max())
        return cls(threshold.item(), 1 / compute_standard_deviation(unknown_scores), 1.0)


def fit_vote_threshold(known_scores: Tensor, pool_scores: Tensor, maximum: float) -> float:
    """Return the open-set model's threshold: `maximum`, or lower if the labels understate unknowns.

    That is the case when known samples were supplied rather than queried: the accepted part of the
    pool then scores worse than the held-out `known_scores`. The threshold maximizes a lower bound
    of recall^2 / fraction accepted, which is proportional to precision times recall (Lee and Liu,
    2003) and needs no labeled unknown.
    """
    known, pool = (each[each <= maximum].sort().values for each in (known_scores, pool_scores))
    if len(known) == 0 or len(pool) == 0:
        return maximum
    recalls = torch.arange(1, len(known) + 1).to(known) / (len(known) + 1)
    recalls = (recalls - _RECALL_MARGIN / len(known) ** 0.5).relu()
    fractions = (torch.searchsorted(pool, known, right=True) + 1) / (len(pool) + 1)
    gain, index = (recalls.square() / fractions).max(0)
    return known[index].item() if gain > 1 else maximum


def compute_standard_deviation(scores: Tensor) -> float:
    """Return the standard deviation of `scores`, or 1 if it is 0, for use as a divisor."""
    return scores.std(correction=0).item() or 1.0


def _fit_threshold_without_unknowns(known: Tensor, pool: Tensor) -> Tensor:
    """Return the threshold that maximizes recall^2 / fraction of `pool` accepted.

    That is proportional to precision times recall, and needs no labeled unknown (Lee and Liu,
    2003).
    """
    known = known.sort().values
    recall = torch.arange(1, len(known) + 1).to(known) / len(known)
    # The pseudocount prevents sampling noise from favoring a threshold that accepts few samples.
    accepted = torch.searchsorted(pool.sort().values, known, right=True) + _MIN_POOL_SIZE / 5
    return known[(recall.square() / accepted).argmax()]


def _fit_logit_scale(logits: Tensor, labels: Tensor) -> float:
    scales = torch.logspace(-3, 2, 21, base=2).tolist()
    # Label smoothing prevents overconfidence from a few correct predictions.
    smoothing = 1 / (len(labels) + 1)
    return min(
        scales,
        key=lambda scale: functional.cross_entropy(
            logits * scale, labels, label_smoothing=smoothing
        ).item(),
    )


def _fit_logistic_regression(values: Tensor, is_positive: Tensor) -> tuple[float, float]:
    """Return slope and offset by Newton's method; Platt's smoothed targets keep both finite."""
    positive_count, negative_count = is_positive.sum(), (~is_positive).sum()
    targets = torch.where(
        is_positive, (positive_count + 1) / (positive_count + 2), 1 / (negative_count + 2)
    )
    design = torch.stack([values, torch.ones_like(values)], 1)
    weights = values.new_zeros(2)
    damping = 1e-3 * torch.eye(2).to(values)
    for _ in range(30):
        probabilities = (design @ weights).sigmoid()
        hessian = (design.mT * (probabilities * (1 - probabilities))) @ design + damping
        weights += torch.linalg.solve(hessian, design.mT @ (targets - probabilities)).clamp(-2, 2)
    return weights[0].item(), weights[1].item()
