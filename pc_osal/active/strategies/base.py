"""The `Strategy` base class, and training functions that strategies share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.active.fits import Fit, NetworkFit
from pc_osal.active.workspace import CLASSIFIER, StepLoss, Workspace
from pc_osal.errors import InputError
from pc_osal.models.training import iterate_labeled_batches
from pc_osal.replay import BatchLoss, replayable

DETECTOR = "detector"
"""The role of a (K + 1)-way network, whose last class is `unknown`."""

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from logits and labels to a scalar loss."""
RowIndices = Tensor | np.ndarray | Sequence[int]


class Selection(NamedTuple):
    rows: Tensor
    scores: dict[str, Tensor]
    """Tensors [n], one value per row. `score` is required; larger means higher priority."""
    likely_known: int | None = None
    """The number of candidates that passed the strategy's threshold; None if it has none."""


class Strategy:
    """Selects samples to label. It is stateless: the workspace holds the networks and labels."""

    needs_fixed_features = False
    """Whether it reads `workspace.kernel_features`, which an experiment then loads from cache."""

    def fit(self, workspace: Workspace) -> Fit:
        """Train and return the model that is evaluated. Fixed features use `KernelFit` instead."""
        train_classifier(workspace)
        return NetworkFit(workspace)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection | RowIndices:
        """Return `count` distinct values of `candidates`, as a `Selection` or without scores.

        Args:
            fit: The model fitted to the current labels. `fit.workspace` holds the samples.
            candidates: The indices [n] of the unlabeled rows that may be selected.
            count: The batch size, with 1 <= count <= n.
        """
        raise NotImplementedError

    def get_filter_threshold(self, workspace: Workspace) -> float | None:
        """Return the fixed unknown score at which the strategy filters the pool, or None."""
        return None


@replayable
def compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits, labels)


def make_batch_loss(
    workspace: Workspace,
    network: nn.Module,
    draw_batch: Callable[[int], Sequence[Tensor]],
    loss: Callable[..., Tensor],
) -> BatchLoss:
    """Return a step loss that applies `loss` to the rows and targets from `draw_batch(step)`."""
    return BatchLoss(network, workspace.inputs, workspace.backbone.augment, draw_batch, loss)


def train_classifier(workspace: Workspace, loss: Loss = compute_cross_entropy) -> nn.Module:
    """Train the K-way classifier on the labeled known samples, and return it."""
    return _train_network(workspace, CLASSIFIER, workspace.known_rows, workspace.num_classes, loss)


def train_detector(workspace: Workspace, loss: Loss = compute_cross_entropy) -> nn.Module:
    """Train a (K + 1)-way network on all labeled samples, with `unknown` last, and return it."""
    return _train_network(
        workspace, DETECTOR, workspace.labeled_rows, workspace.num_classes + 1, loss
    )


def _train_network(
    workspace: Workspace, role: str, rows: Tensor, output_count: int, loss: Loss
) -> nn.Module:
    batch_size = workspace.backbone.training.batch_size

    def make_loss(network: nn.Module, steps: int) -> StepLoss:
        stream = iterate_labeled_batches(rows, workspace.labels, batch_size)
        return make_batch_loss(workspace, network, lambda step: next(stream), loss)

    return workspace.train_network(
        role, make_loss, batch_size, row_count=len(rows), output_count=output_count
    )


def top_scoring(candidates: Tensor, score: Tensor, count: int) -> Selection:
    """Select the `count` rows of `candidates` [n] with the largest `score` [n]; ties keep order."""
    _require_no_nan("score", score)
    best = score.argsort(descending=True, stable=True)[:count]
    return Selection(candidates[best], {"score": score[best]})


def validate_selection(result: Selection | RowIndices, candidates: Tensor, count: int) -> Selection:
    """Return the `result` of `Strategy.select` as a `Selection`; plain rows are scored by rank.

    Raises:
        InputError: It is not `count` distinct rows of `candidates`, or a score is NaN.
    """
    if not isinstance(result, Selection):
        ranks = torch.arange(count, 0.0, -1, device=candidates.device)
        result = Selection(result, {"score": ranks})  # type: ignore[arg-type]
    rows, scores = _convert_to_rows(result.rows).to(candidates.device), result.scores
    candidate_count = int(torch.isin(rows.unique(), candidates).sum())
    if rows.shape != (count,) or candidate_count != count:
        raise InputError(
            f"Strategy.select must return {count} distinct rows of `candidates`; got shape "
            f"{tuple(rows.shape)} with {candidate_count} distinct candidates. For indices into "
            "`candidates`, return `candidates[indices]`."
        )
    if "score" not in scores or any(values.shape != (count,) for values in scores.values()):
        raise InputError(
            f"`scores` requires key 'score' and tensors of shape ({count},); got "
            f"{ {name: tuple(values.shape) for name, values in scores.items()} }."
        )
    for name, values in scores.items():
        _require_no_nan(name, values)
    return result._replace(rows=rows)


def _convert_to_rows(values: RowIndices) -> Tensor:
    message = (
        f"Strategy.select must return a Selection or integer rows; got {type(values).__name__}"
    )
    try:
        rows = torch.as_tensor(values.copy() if isinstance(values, np.ndarray) else values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{message}.") from error
    if rows.is_floating_point() or rows.dtype == torch.bool:
        raise InputError(f"{message} of {rows.dtype}.")
    return rows.long()


def _require_no_nan(name: str, values: Tensor) -> None:
    if nan_count := int(values.isnan().sum()):
        raise InputError(
            f"The strategy's '{name}' is NaN for {nan_count} of {len(values)} samples; expected "
            "numbers, because NaN cannot be ranked."
        )
