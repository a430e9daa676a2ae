"""E2OAL (Zong et al., CVPR 2026), with fixed features instead of its CLIP encoder."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.active.fits import Fit, NetworkFit
from pc_osal.active.ranking import argsort_by_keys, select_informative_among_pure
from pc_osal.active.strategies.base import Selection, Strategy, make_batch_loss
from pc_osal.active.unknown_classes import MAX_CLUSTERS, label_unknowns_by_cluster
from pc_osal.active.workspace import CLASSIFIER, StepLoss, Workspace
from pc_osal.energy.losses import compute_masked_mean
from pc_osal.models.clustering import compute_mixture_log_posteriors
from pc_osal.models.kernel import encode_one_hot
from pc_osal.models.training import iterate_labeled_batches, use_seed
from pc_osal.replay import replayable

_TARGET_PRECISION = 0.6
_WARM_UP_FRACTION = 0.05


@dataclass
class E2oal(Strategy):
    """Trains one network on known classes and unknown clusters; targets a fixed query precision.

    The outputs are, in order, the evidence per known class, the main head, and the evidence per
    cluster.
    """

    needs_fixed_features = True
    target_precision: float = _TARGET_PRECISION

    def fit(self, workspace: Workspace) -> Fit:
        _train_network(workspace)
        return NetworkFit(workspace)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        workspace, class_count = fit.workspace, fit.workspace.num_classes
        _train_network(workspace)
        outputs, group_count = (
            workspace.compute_outputs(CLASSIFIER).logits,
            int(_get_cluster_labels(workspace).max()) + 1,
        )
        evidence, main = _split_heads(outputs, class_count, group_count)
        purity, predicted = evidence[:, :class_count].max(1)
        if evidence.shape[1] > class_count:
            purity = purity - evidence[:, class_count:].amax(1)
        probability = compute_mixture_log_posteriors(purity, 3)[candidates, 2].exp()
        purity, utility = purity[candidates], compute_informativeness(main[candidates].softmax(1))
        order = argsort_by_keys(probability, purity)
        precisions = [query.precision for query in workspace.answered_queries]
        target = compute_precision_target(precisions, self.target_precision)
        prefix_length = find_prefix_length(
            probability[order].tolist(), utility[order].tolist(), count, target
        )
        kept_count = math.ceil(prefix_length / class_count)
        indices = select_informative_among_pure(
            predicted[candidates],
            purity,
            utility,
            num_classes=class_count,
            kept_count=kept_count,
            count=count,
        )
        return Selection(
            candidates[indices], {"score": utility[indices], "purity": purity[indices]}
        )


def compute_precision_target(precisions: Iterable[float], goal: float = _TARGET_PRECISION) -> float:
    target = goal
    for precision in precisions:
        target = min(1, max(0, target + goal - precision))
    return target


def find_prefix_length(
    probabilities: list[float], utility: list[float], count: int, target: float
) -> int:
    """Return the shortest prefix length whose top `count` by `utility` meet `target`.

    They meet it if the mean of their `probabilities` is at most `target`.
    """
    heap: list[tuple[float, float]] = []
    total = 0.0
    for length, sample in enumerate(zip(utility, probabilities, strict=True), 1):
        heapq.heappush(heap, sample)
        total += sample[1] - (heapq.heappop(heap)[1] if length > count else 0)
        if length >= count and total <= target * count:
            return length
    return len(probabilities)


def compute_informativeness(probabilities: Tensor) -> Tensor:
    """Return scores [n] that are largest between a uniform and a one-hot prediction.

    The divergences are reversed, as in the reference implementation.
    """

    def compute_divergence(other: Tensor) -> Tensor:
        smoothed, other = probabilities + 1e-8, other + 1e-8
        mixture = (smoothed + other) / 2
        return (mixture * (2 * mixture.log() - smoothed.log() - other.log())).sum(1) / 2

    class_count = probabilities.shape[1]
    uniform = torch.full_like(probabilities, 1 / class_count)
    return compute_divergence(uniform) * compute_divergence(
        encode_one_hot(probabilities.argmax(1), class_count)
    )


def compute_evidence_loss(
    evidence: Tensor, labels: Tensor, divergence_weight: float | Tensor
) -> Tensor:
    alpha, class_count = evidence.clamp(-10, 10).exp() + 1, evidence.shape[1]
    misleading = alpha.scatter(1, labels[:, None], 1).double()
    total = misleading.sum(1, keepdim=True)
    terms = (misleading - 1) * (misleading.digamma() - total.digamma()) - misleading.lgamma()
    divergence = total[:, 0].lgamma() - math.lgamma(class_count) + terms.sum(1)
    likelihood = functional.cross_entropy(alpha.log(), labels)
    return likelihood + divergence_weight * divergence.mean().to(alpha) / class_count


def _split_heads(outputs: Tensor, class_count: int, group_count: int) -> tuple[Tensor, Tensor]:
    """Return the evidence and main logits. `group_count` counts classes and clusters."""
    clusters = outputs[:, 2 * class_count : class_count + group_count]
    return torch.cat([outputs[:, :class_count], clusters], 1), outputs[
        :, class_count : 2 * class_count
    ]


def _get_cluster_labels(workspace: Workspace) -> Tensor:
    def compute_labels() -> Tensor:
        rows, class_count = workspace.labeled_rows, workspace.num_classes
        with use_seed(*workspace.get_random_key("clusters")):
            embeddings, labels = workspace.kernel_features[rows], workspace.labels[rows]
            return workspace.labels.index_put(
                (rows,), label_unknowns_by_cluster(embeddings, labels, class_count)
            )

    return workspace.get_or_compute("clusters", compute_labels)


def _train_network(workspace: Workspace) -> None:
    rows, class_count = workspace.labeled_rows, workspace.num_classes
    batch_size = workspace.backbone.training.batch_size

    def make_loss(network: nn.Module, steps: int) -> StepLoss:
        stream = iterate_labeled_batches(rows, _get_cluster_labels(workspace), batch_size)
        group_count = int(_get_cluster_labels(workspace).max()) + 1
        weights = (torch.arange(steps).double() / (_WARM_UP_FRACTION * steps)).clamp_max(1)
        weights = weights.to(rows.device, torch.float32)

        @replayable
        def compute_loss(outputs: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
            evidence, main = _split_heads(outputs, class_count, group_count)
            closed = functional.cross_entropy(
                main, labels.clamp_max(class_count - 1), reduction="none"
            )
            return compute_masked_mean(closed, labels < class_count) + compute_evidence_loss(
                evidence, labels, weight
            )

        return make_batch_loss(
            workspace, network, lambda step: (*next(stream), weights[step]), compute_loss
        )

    output_count = 2 * class_count + MAX_CLUSTERS
    workspace.train_network(
        CLASSIFIER, make_loss, batch_size, row_count=len(rows), output_count=output_count
    )
