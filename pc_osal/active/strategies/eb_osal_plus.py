"""The default strategy: EB-OSAL's two stages as two factors, both from the open-set model."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.active.diversity import select_by_coverage, select_by_influence
from pc_osal.active.fits import Fit, KernelFit, KernelOnNetworkFit
from pc_osal.active.strategies.base import (
    Selection,
    Strategy,
    compute_cross_entropy,
    make_batch_loss,
)
from pc_osal.active.workspace import CLASSIFIER, StepLoss, Workspace
from pc_osal.models.training import iterate_batches

_MARGIN_DECAY = 4.0
_OPEN_SET_WEIGHT = 0.2
_REQUIRED_LEAD = 0.15
_MAX_KERNEL_EVALUATIONS = 300_000_000
"""Candidates times labels. Beyond it, a random subset of the candidates is scored."""


class EbOsalPlus(Strategy):
    """Queries samples that are probably known, hard to classify, and unlike each other.

    While a class has no label, part of the batch covers the pool instead.
    """

    def fit(self, workspace: Workspace) -> Fit:
        train_with_unknowns(workspace)
        return KernelOnNetworkFit(workspace)

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        fit = (
            fit if isinstance(fit, KernelFit) else KernelFit(fit.workspace)
        ).add_pseudo_unknowns()
        workspace, labeled_rows = fit.workspace, fit.workspace.labeled_rows
        max_count = max(count, _MAX_KERNEL_EVALUATIONS // len(labeled_rows))
        candidates = candidates[torch.randperm(len(candidates))[:max_count].sort().values]
        votes = fit.compute_votes(candidates, with_novelty=False)
        votes[:, -1] -= fit.threshold
        known_probability = self.compute_known_probability(votes)
        informativeness = self.compute_informativeness(votes, workspace.class_counts)
        score = known_probability.square() * informativeness

        points = fit.embeddings[candidates]
        cover_count = int(count * min(0.5, (workspace.class_counts == 0).float().mean().item()))
        selected = self.select_diverse_batch(fit, points, score, count - cover_count)
        if cover_count:
            others = torch.ones_like(candidates).index_fill(0, selected, 0).nonzero()[:, 0]
            covered = torch.cat([fit.embeddings[labeled_rows], points[selected]])
            cover = select_by_coverage(points[others], covered, cover_count)[0]
            selected = torch.cat([selected, others[cover]])
        scores = {"score": score, "known_chance": known_probability, "worth": informativeness}
        return Selection(
            candidates[selected], {name: each[selected] for name, each in scores.items()}
        )

    def compute_known_probability(self, votes: Tensor) -> Tensor:
        """Return [n] values in (0, 1) that grow with the two leading classes' lead over `unknown`.

        A known sample between two classes splits its vote; an unknown one spreads it over many.
        """
        leading = functional.pad(votes[:, :-1], (0, 1)).topk(2).values.sum(1)
        return (_MARGIN_DECAY * (leading - votes[:, -1] - _REQUIRED_LEAD)).sigmoid()

    def compute_informativeness(self, votes: Tensor, class_counts: Tensor) -> Tensor:
        """Return [n] values that are high near a decision boundary, and for rarely labeled classes.

        The boundary between two known classes counts in proportion to the known probability.
        """
        closed_set = _compute_ambiguity(functional.pad(votes[:, :-1], (0, 1)))
        closed_set *= self.compute_known_probability(votes).square()
        label_counts = class_counts[votes[:, :-1].argmax(1)]
        return (closed_set + _OPEN_SET_WEIGHT * _compute_ambiguity(votes)) / (
            label_counts + 1
        ).sqrt()

    def select_diverse_batch(self, fit: Fit, points: Tensor, score: Tensor, count: int) -> Tensor:
        """Return the indices of `count` of the embeddings `points`."""
        labeled = fit.embeddings[fit.workspace.labeled_rows]
        return select_by_influence(
            points, score, labeled, count, fit.workspace.proximity_implies_duplicate
        )


def _compute_ambiguity(votes: Tensor) -> Tensor:
    """Return [n] values that are 1 where the two largest `votes` tie, and decay with their gap."""
    return (_MARGIN_DECAY * votes.topk(2).values.diff()[:, 0]).exp()


def train_with_unknowns(workspace: Workspace) -> None:
    """Train the classifier with one more output, or its features would drop what marks an unknown.

    A quarter of each batch is labeled unknowns, if there are any.
    """
    size = workspace.backbone.training.batch_size
    groups = workspace.known_rows, workspace.unknown_rows

    def make_loss(network: nn.Module, steps: int) -> StepLoss:
        unknown_count = max(1, size // 4) if len(workspace.unknown_rows) else 0
        streams = list(map(iterate_batches, groups, (size - unknown_count, unknown_count)))

        def draw_batch(step: int) -> tuple[Tensor, Tensor]:
            rows = torch.cat([next(stream) for stream in streams])
            return rows, workspace.labels[rows]

        return make_batch_loss(workspace, network, draw_batch, compute_cross_entropy)

    workspace.train_network(CLASSIFIER, make_loss, size, output_count=workspace.num_classes + 1)
