"""Per-class precision, recall and remaining count on the unlabeled pool. See docs/methods.md."""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from pc_osal.active.label_draws import PoolPredictions, draw_counts, fit_correction
from pc_osal.active.learner import ActiveLearner
from pc_osal.data import UNKNOWN
from pc_osal.models.training import use_seed

_MIN_CLASS_LABEL_COUNT = 3
_MIN_QUERIED_COUNT = 10
_SIGNIFICANCE_LEVEL = 0.01
_MAX_POOL_COUNT = 16_384
"""Of a larger pool of fixed features, a random subset of this size is scored."""
_LEARNING_CURVE_EXPONENT = 0.5
_MIN_F1_GAIN = 0.01


@dataclass(frozen=True)
class Interval:
    """The median, and the bounds of a 90% interval."""

    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class ClassEstimate:
    """Every field is None if the labels are too few."""

    precision: Interval | None = None
    """Also None if no unlabeled sample is predicted as the class."""
    recall: Interval | None = None
    """Also None if most likely no sample of the class is unlabeled."""
    remaining_count: Interval | None = None


@dataclass(frozen=True)
class Estimates:
    classes: dict[str, ClassEstimate]
    is_next_round_useful: bool
    """Whether a class lacks estimates, or macro F1 is expected to rise by at least 0.01."""
    message: str | None = None
    """The reason why classes lack estimates; None if all have them."""


def estimate_classes(
    learner: ActiveLearner,
    round_size: int = 50,
    supplied: Iterable[Hashable] = (),
    exclude: Iterable[Hashable] = (),
) -> Estimates:
    """Estimate how well `learner` predicts its unlabeled samples, from its own labels alone.

    Args:
        round_size: The number of labels that the next round would add.
        supplied: The ids of labeled samples that the user chose, rather than `query`.
        exclude: The ids of unlabeled samples that do not count as part of the pool.
    """
    workspace, class_count = learner.workspace, len(learner.classes)
    labeled_rows, pool_rows = workspace.labeled_rows, workspace.pool_rows
    pool_rows = pool_rows[~_get_mask(learner, exclude)[pool_rows]]
    if len(pool_rows) == 0:
        empty = ClassEstimate(remaining_count=Interval(0, 0, 0))
        return Estimates(dict.fromkeys(learner.classes, empty), False)

    labels = workspace.labels[labeled_rows].cpu()
    is_supplied = _get_mask(learner, supplied)[labeled_rows].cpu()
    label_counts = workspace.label_counts.cpu()
    estimates = dict.fromkeys(learner.classes, ClassEstimate())
    too_few_message = (
        f"Too few labels for estimates: they need {_MIN_QUERIED_COUNT} labels from `query`."
    )
    if (~is_supplied | (labels == class_count)).sum() < _MIN_QUERIED_COUNT:
        return Estimates(estimates, True, too_few_message)
    has_enough = (label_counts[:-1] >= _MIN_CLASS_LABEL_COUNT).tolist()
    missing = [name for name, enough in zip(learner.classes, has_enough, strict=True) if not enough]
    message = (
        f"Too few labels for estimates of {', '.join(map(str, missing))}:"
        f" a class needs {_MIN_CLASS_LABEL_COUNT}."
    )
    if not any(has_enough):
        return Estimates(estimates, True, message)

    with use_seed(*workspace.get_random_key("estimates")):
        pool, indices, probabilities = _predict_rows(learner, pool_rows)
        supplied_probabilities = probabilities[is_supplied[indices]]
        if (labels[is_supplied] == class_count).any() and _is_random_sample(
            supplied_probabilities, pool
        ):
            is_supplied = torch.zeros_like(is_supplied)
        queried_counts = labels[~is_supplied].bincount(minlength=class_count + 1)
        if queried_counts.sum() < _MIN_QUERIED_COUNT:
            return Estimates(estimates, True, too_few_message)
        is_queried = ~is_supplied[indices]
        posterior = fit_correction(
            probabilities[is_queried],
            labels[indices[is_queried]],
            queried_counts,
            label_counts,
            pool.labels.bincount(minlength=class_count + 1),
        )
        correct, predicted, actual = (counts[:, :-1] for counts in draw_counts(pool, posterior))
    for index, name in enumerate(learner.classes):
        if has_enough[index]:
            estimates[name] = ClassEstimate(
                _compute_fraction_interval(correct[:, index], predicted[:, index]),
                _compute_fraction_interval(correct[:, index], actual[:, index]),
                _compute_interval(actual[:, index].clamp_max(len(pool_rows))),
            )
    if missing:
        return Estimates(estimates, True, message)
    # The macro average of 1 - F1 over the whole pool, in which labeled samples are correct.
    errors = (predicted + actual - 2 * correct) / (predicted + actual + 2 * label_counts[:-1])
    growth = 1 + min(round_size, len(pool_rows)) / len(labeled_rows)
    f1_gain = errors.mean().item() * (1 - growth**-_LEARNING_CURVE_EXPONENT)
    return Estimates(estimates, f1_gain >= _MIN_F1_GAIN)


def _get_mask(learner: ActiveLearner, ids: Iterable[Hashable]) -> Tensor:
    selected = set(ids)
    return learner.workspace.labels.new_tensor([each in selected for each in learner.ids]).bool()


def _is_random_sample(probabilities: Tensor, pool: PoolPredictions) -> bool:
    """Return whether samples with held-out `probabilities` have the pool's class frequencies."""
    from scipy.stats import chi2_contingency  # The import is slow, and rarely needed.

    class_count = probabilities.shape[1]
    table = torch.stack(
        [
            distribution.argmax(1).bincount(minlength=class_count)
            for distribution in (probabilities, pool.probabilities)
        ]
    )
    return bool(chi2_contingency(table[:, table.sum(0) > 0].numpy()).pvalue > _SIGNIFICANCE_LEVEL)


def _predict_rows(
    learner: ActiveLearner, pool_rows: Tensor
) -> tuple[PoolPredictions, Tensor, Tensor]:
    """Return the pool's predictions, indices into the labeled rows, and held-out probabilities."""
    workspace, total_count = learner.workspace, len(pool_rows)
    if workspace.has_fixed_features and total_count > _MAX_POOL_COUNT:
        subset = pool_rows[torch.randperm(total_count)[:_MAX_POOL_COUNT]]
        rows = torch.cat([workspace.labeled_rows, subset]).sort().values
        learner = ActiveLearner(workspace.encoded[rows], learner.classes, workspace.backbone)
        learner.workspace = workspace.select_rows(rows)
        pool_rows = learner.workspace.pool_rows

    fit, classifier = learner.fit, learner.classifier()
    prediction = classifier.predict_from_scores(fit.score_rows(pool_rows))
    class_indices = {name: index for index, name in enumerate([*learner.classes, UNKNOWN])}
    pool = PoolPredictions(
        torch.as_tensor(prediction.probabilities),
        torch.tensor([class_indices[label] for label in prediction.labels]),
        fit.embeddings[pool_rows].cpu(),
        total_count,
    )
    held_out = learner.score_held_out()
    assert held_out is not None  # A class has at least two labels.
    rows, scores = held_out
    indices = torch.searchsorted(learner.workspace.labeled_rows, rows).cpu()
    return pool, indices, torch.as_tensor(classifier.predict_from_scores(scores).probabilities)


def _compute_fraction_interval(numerators: Tensor, denominators: Tensor) -> Interval | None:
    """Return the interval of a ratio in whole percents, or None if most `denominators` are 0."""
    is_defined = denominators > 0
    if is_defined.float().mean() < 0.5:
        return None
    percents = _compute_interval(100 * (numerators / denominators)[is_defined])
    return Interval(percents.value / 100, percents.lower / 100, percents.upper / 100)


def _compute_interval(draws: Tensor) -> Interval:
    """Return the quantiles of `draws` as integers, with the bounds rounded outwards."""
    values, tail_count = draws.round(decimals=2).sort().values.tolist(), len(draws) // 20
    lower, upper = math.floor(values[tail_count]), math.ceil(values[-1 - tail_count])
    return Interval(round(values[len(values) // 2]), lower, upper)
