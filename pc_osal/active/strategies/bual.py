"""BUAL (Zong et al., ECCV 2024), with the selection rule of its reference implementation."""

import copy
import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.ranking import argsort_by_keys, normalize_min_max
from pc_osal.active.strategies.base import (
    Selection,
    Strategy,
    make_batch_loss,
    train_classifier,
    train_detector,
)
from pc_osal.active.workspace import Workspace
from pc_osal.energy.losses import compute_negative_learning_loss
from pc_osal.energy.scores import (
    compute_entropy,
    compute_least_confidence,
    compute_margin_uncertainty,
)
from pc_osal.errors import require_choice
from pc_osal.models.backbone import find_last_linear
from pc_osal.models.training import iterate_batches, make_optimizer, run_training_loop
from pc_osal.replay import replayable

_POOL_SAMPLE_COUNT = 5000
_EPOCHS_BETWEEN_SNAPSHOTS = 5
_MIN_SNAPSHOT_COUNT = 4
_UNCERTAINTIES = {
    "margin": compute_margin_uncertainty,
    "least_confidence": compute_least_confidence,
    "entropy": compute_entropy,
}


@dataclass
class Bual(Strategy):
    """Combines the uncertainties of the classifier and of a negative-learning copy."""

    uncertainty: str = "margin"
    """`margin`, `least_confidence` or `entropy`: the paper's B-Margin, B-LC and B-Entropy."""

    def __post_init__(self) -> None:
        require_choice("strategy_options.uncertainty", self.uncertainty, _UNCERTAINTIES)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        workspace, compute_uncertainty = fit.workspace, _UNCERTAINTIES[self.uncertainty]
        unknown_probability = None
        if len(workspace.unknown_rows):
            probabilities = workspace.run(train_detector(workspace), candidates).logits.softmax(1)
            is_known = probabilities.argmax(1) < workspace.num_classes
            kept = argsort_by_keys(is_known, -probabilities[:, -1])[
                : max(count, int(is_known.sum()))
            ]
            candidates, unknown_probability = candidates[kept], probabilities[kept, -1]
        negative = compute_uncertainty(compute_negative_probabilities(workspace, candidates).log())
        if unknown_probability is None:
            score = normalize_min_max(negative) - 1
        else:
            positive = compute_uncertainty(fit.logits(candidates))
            precision = next((query.precision for query in workspace.answered_queries[::-1]), 0)
            score = compute_bidirectional_score(negative, positive, unknown_probability, precision)
        indices = argsort_by_keys(score, negative)[:count]
        return Selection(candidates[indices], {"score": score[indices]})


def compute_bidirectional_score(
    negative: Tensor, positive: Tensor, unknown_probability: Tensor, precision: float
) -> Tensor:
    """Combine the two networks' uncertainties [n] into scores <= 0; larger is higher priority."""
    weight = normalize_min_max(unknown_probability)
    return -weight * normalize_min_max(-negative) - precision * (1 - weight) * normalize_min_max(
        -positive
    )


def compute_negative_probabilities(workspace: Workspace, rows: Tensor) -> Tensor:
    """Train a classifier copy on complementary labels; return its snapshot-averaged softmax."""
    network, training = copy.deepcopy(train_classifier(workspace)), workspace.backbone.training
    if (head := find_last_linear(network)) is not None:
        head.reset_parameters()
    pool, class_count = workspace.pool_rows, workspace.num_classes
    training_rows = torch.cat(
        [workspace.known_rows, pool[torch.randperm(len(pool))[:_POOL_SAMPLE_COUNT]]]
    )
    stream = iterate_batches(training_rows, training.batch_size)
    steps = training.count_steps(len(training_rows), training.batch_size)
    epoch_steps = math.ceil(len(training_rows) / training.batch_size)
    interval = min(_EPOCHS_BETWEEN_SNAPSHOTS * epoch_steps, math.ceil(steps / _MIN_SNAPSHOT_COUNT))
    snapshots = []

    def draw_batch(step: int) -> tuple[Tensor, Tensor]:
        if step and step % interval == 0:
            snapshots.append(workspace.run(network, rows).logits.softmax(1))
        batch = next(stream)
        labels = workspace.labels[batch]
        complementary = (labels + torch.randint_like(labels, 1, max(2, class_count))) % class_count
        return batch, complementary.where(labels >= 0, torch.randint_like(labels, class_count))

    if class_count > 1:
        optimizer = make_optimizer(network.parameters(), training)
        step_loss = make_batch_loss(
            workspace, network, draw_batch, replayable(compute_negative_learning_loss)
        )
        run_training_loop(
            network, step_loss, optimizer, steps, name="copy", progress=workspace.progress
        )
    return torch.stack([*snapshots, workspace.run(network, rows).logits.softmax(1)]).mean(0)
