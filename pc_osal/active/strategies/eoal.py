"""EOAL (Safaei et al., AAAI 2024)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.active.fits import Fit
from pc_osal.active.ranking import argsort_by_keys, rank_within_groups
from pc_osal.active.strategies.base import DETECTOR, Selection, Strategy
from pc_osal.active.workspace import StepLoss, Workspace
from pc_osal.energy.losses import compute_masked_mean
from pc_osal.energy.scores import compute_entropy
from pc_osal.models.backbone import compute_logits_and_head_input
from pc_osal.models.clustering import (
    compute_cluster_means,
    compute_finch_clusters,
    compute_finch_levels,
)
from pc_osal.models.training import iterate_batches

_TEMPERATURE = 0.5
_UNKNOWN_WEIGHT = 0.8
_TUPLET_WEIGHT = 0.1


class Eoal(Strategy):
    """Selects samples with low one-vs-all entropy that are near no single cluster of unknowns."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        workspace, class_count = fit.workspace, fit.workspace.num_classes
        detector = _train_detector(workspace)
        outputs, features = workspace.run(detector, candidates)
        logits, binary = _split_heads(outputs, class_count)
        score = -compute_entropy(binary.flatten(0, 1)).view(-1, class_count).mean(1) / math.log(2)
        if len(centers := _cluster_unknowns(workspace, detector)[0]) > 1:
            score += compute_entropy(-torch.cdist(features, centers)) / math.log(len(centers))
        indices = select_round_robin(features, score, logits.argmax(1) < class_count, count)
        return Selection(candidates[indices], {"score": score[indices]})


def select_round_robin(features: Tensor, score: Tensor, is_known: Tensor, count: int) -> Tensor:
    """Return `count` indices, round-robin by `score` over clusters of the `is_known` samples.

    The other samples rank last.
    """
    rounds = torch.zeros_like(is_known, dtype=torch.long)
    if is_known.any():
        clusters = next(
            level for level in compute_finch_levels(features[is_known]) if level.max() < count
        )
        rounds[is_known] = rank_within_groups(clusters, score[is_known]) // (
            count // (clusters.max() + 1)
        )
    return argsort_by_keys(is_known, -rounds, score)[:count]


def compute_detector_loss(
    outputs: Tensor, labels: Tensor, class_count: int, has_unknowns: bool
) -> Tensor:
    """Return the detector's loss without the tuplet term."""
    logits, binary = _split_heads(outputs, class_count)
    outside, inside = (-binary.log_softmax(2)).unbind(2)
    is_known = labels < class_count
    targets = labels.clamp_max(class_count - 1)[:, None]
    hardest = outside.scatter(1, targets, 0).amax(1)
    known = compute_masked_mean(inside.gather(1, targets)[:, 0] + hardest, is_known)
    unknown = compute_masked_mean((inside + outside).mean(1), ~is_known)
    weight = _UNKNOWN_WEIGHT if has_unknowns else 0
    closed = functional.cross_entropy(logits / _TEMPERATURE, labels)
    return closed + ((1 - weight) * known + weight * unknown) / 2


def compute_tuplet_loss(features: Tensor, centers: Tensor, clusters: Tensor) -> Tensor:
    """Return the mean tuplet loss, ignoring samples whose value in `clusters` is -1."""
    distances = torch.linalg.vector_norm(features[:, None] - centers, dim=2)
    own_distances = distances.gather(1, clusters.clamp_min(0)[:, None])[:, 0]
    return compute_masked_mean(1.1 * own_distances + (-distances).logsumexp(1), clusters >= 0)


def _split_heads(outputs: Tensor, class_count: int) -> tuple[Tensor, Tensor]:
    """Split one linear layer's `outputs` into logits [n, K + 1] and one-vs-all logits [n, K, 2]."""
    return outputs[:, : class_count + 1], outputs[:, class_count + 1 :].unflatten(
        1, (class_count, 2)
    )


def _cluster_unknowns(workspace: Workspace, detector: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the centers, and each row's cluster index, which is -1 unless labeled unknown."""
    rows, clusters = workspace.unknown_rows, torch.full_like(workspace.labels, -1)
    if len(rows) == 0:
        return rows, clusters
    features = workspace.run(detector, rows).features
    clusters[rows] = compute_finch_clusters(features, workspace.num_classes)
    return compute_cluster_means(features, clusters[rows]), clusters


def _train_detector(workspace: Workspace) -> nn.Module:
    rows, class_count = workspace.labeled_rows, workspace.num_classes
    batch_size, has_unknowns = (
        workspace.backbone.training.batch_size,
        len(workspace.unknown_rows) > 0,
    )

    def make_loss(network: nn.Module, steps: int) -> StepLoss:
        stream, centers, clusters = iterate_batches(rows, batch_size), rows[:0], rows[:0]

        def compute_step_loss(step: int) -> Tensor:
            nonlocal centers, clusters
            if step % math.ceil(len(rows) / batch_size) == 0:
                centers, clusters = _cluster_unknowns(workspace, network)
            batch = next(stream)
            outputs, features = compute_logits_and_head_input(
                network, workspace.backbone.augment(workspace.inputs[batch])
            )
            loss = compute_detector_loss(
                outputs, workspace.labels[batch], class_count, has_unknowns
            )
            if not has_unknowns:
                return loss
            return loss + _TUPLET_WEIGHT * compute_tuplet_loss(features, centers, clusters[batch])

        return compute_step_loss

    return workspace.train_network(
        DETECTOR, make_loss, batch_size, row_count=len(rows), output_count=3 * class_count + 1
    )
