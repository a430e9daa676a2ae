"""Models fitted to a workspace's labels, with scores for the workspace's rows."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from pc_osal.active.workspace import CLASSIFIER, UNLABELED, Workspace
from pc_osal.energy.scores import compute_free_energy
from pc_osal.models.backbone import Outputs
from pc_osal.models.calibration import Calibration, fit_vote_threshold
from pc_osal.models.classifier import mask_unseen_classes
from pc_osal.models.embedding import REFERENCE_COUNT, Embedder, count_duplicates, select_distinct
from pc_osal.models.examples import Examples
from pc_osal.models.kernel import RIDGE, RidgeFit
from pc_osal.models.name_prior import NamePrior, PriorRidgeFit
from pc_osal.models.open_set import OpenSetRule, compute_unknown_score, encode_targets
from pc_osal.models.scorer import RIDGE_TO_LOGITS, Scorer, Scores, average_logits
from pc_osal.models.training import draw_permutation
from pc_osal.storage.streaming import map_blocks_to_tensor

_SINGLE_LABEL_THRESHOLD = -0.25
"""At 0, a model with a single label would accept over a third of a typical pool."""
_MAX_BIAS_TEST_COUNT = 5000
"""With more labels, leave-one-out scores would double the time of a query."""
_MAX_PSEUDO_UNKNOWN_COUNT = 1000
_PSEUDO_UNKNOWN_RIDGE = 0.5
HeldOut = tuple[Tensor, Scores]
"""Labeled rows, and their scores from a model that was fitted without their labels."""


class Fit(ABC):
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    @cached_property
    def scorer(self) -> Scorer:
        """The model for scoring new samples. It may share its networks with the workspace."""
        return self._build_scorer()

    @abstractmethod
    def _build_scorer(self) -> Scorer: ...

    @abstractmethod
    def logits(self, rows: Tensor) -> Tensor:
        """Return the logits [n, K] of the known classes for the row indices `rows` [n]."""

    @abstractmethod
    def compute_unknown_scores(self, rows: Tensor) -> Tensor:
        """Return the scores [n] of `rows`; larger means more likely unknown."""

    @abstractmethod
    def head_outputs(self, rows: Tensor) -> Outputs:
        """Return the logits [n, K] of `rows`, and the last layer's or kernel's inputs [n, D]."""

    def score_rows(self, rows: Tensor) -> Scores:
        return Scores(self.logits(rows), self.compute_unknown_scores(rows))

    def fit_calibration(self, held_out: HeldOut | None) -> Calibration:
        """Return the threshold and temperatures for the scores of `held_out` labeled rows."""
        workspace = self.workspace
        if held_out is None:
            unknown = map_blocks_to_tensor(
                lambda block: self.scorer(block).unknown, workspace.encoded
            )
            return Calibration.from_pool_scores(unknown, workspace.known_rows)
        pool = self.compute_unknown_scores(workspace.pool_rows)
        return Calibration.fit(held_out[1], workspace.labels[held_out[0]], pool)

    @cached_property
    def _embedded_pool(self) -> tuple[Embedder, Tensor]:
        return self.workspace.embed_pool()

    @property
    def embedder(self) -> Embedder:
        return self._embedded_pool[0]

    @property
    def embeddings(self) -> Tensor:
        """The embeddings [N, D] of all rows."""
        return self._embedded_pool[1]

    def build_examples(self) -> Examples:
        """Return the labeled samples in the form that test-time adaptation requires."""
        rows = self.workspace.labeled_rows
        scores = self.score_rows(rows)
        return Examples(
            self.embeddings[rows],
            self.workspace.labels[rows],
            torch.full_like(scores.unknown, RIDGE),
            *scores,
            is_held_out=torch.zeros_like(rows, dtype=torch.bool),
        )


class KernelFit(Fit):
    """The open-set model, which classifies fixed features for every strategy.

    The regression is fitted to the labeled rows and, with less weight, to any unlabeled
    `pseudo_unknown_rows`. Each of these is scored by the regression that leaves it out.
    """

    def __init__(self, workspace: Workspace, pseudo_unknown_rows: Tensor | None = None) -> None:
        super().__init__(workspace)
        self._rows = workspace.labeled_rows
        if pseudo_unknown_rows is not None:
            self._rows = torch.cat([self._rows, pseudo_unknown_rows]).sort().values

    def add_pseudo_unknowns(self) -> "KernelFit":
        """Return a fit that also learns from the rejected part of the pool, if labels are biased.

        They are if `_fit_threshold` lowers the threshold. Otherwise the result is this fit.
        """
        is_biased = self.threshold < self._default_threshold
        if not is_biased or len(self._rows) > len(self.workspace.labeled_rows):
            return self
        rows, is_rejected = self._reference[0], self._reference_scores > self.threshold
        rows = rows[is_rejected & (self.workspace.labels[rows] == UNLABELED)]
        other = type(self)(self.workspace, rows[:_MAX_PSEUDO_UNKNOWN_COUNT])
        other._embedded_pool = self._embedded_pool
        return other

    @cached_property
    def threshold(self) -> float:
        """The threshold by leave-one-out scores, which are optimistic for a trained network."""
        if len(self.workspace.labeled_rows) > _MAX_BIAS_TEST_COUNT:
            return self._default_threshold
        return self._fit_threshold(*self.score_held_out(self.workspace.known_rows))

    def compute_votes(self, rows: Tensor, with_novelty: bool = True) -> Tensor:
        """Return the votes [n, K + 1] for `rows`, with `unknown` last."""
        rule = self._rule if with_novelty else self._rule_without_novelty
        return torch.cat(
            [
                rule.compute_votes(self._compute_outputs(block), self.embeddings[block])
                for block in rows.split(16_384)
            ]
        )

    def logits(self, rows: Tensor) -> Tensor:
        return self._compute_logits(rows, self.compute_votes(rows, with_novelty=False))

    def compute_unknown_scores(self, rows: Tensor) -> Tensor:
        return compute_unknown_score(self.compute_votes(rows))

    def score_rows(self, rows: Tensor) -> Scores:
        votes = self.compute_votes(rows)
        return Scores(self._compute_logits(rows, votes), compute_unknown_score(votes))

    def head_outputs(self, rows: Tensor) -> Outputs:
        return Outputs(self.logits(rows), self.embeddings[rows])

    def score_held_out(self, rows: Tensor) -> HeldOut:
        """Return those of the labeled `rows` that can be held out, and their scores."""
        rows = rows[self.workspace.can_hold_out(rows)]
        return rows, self.score_rows(rows)

    def fit_calibration(self, held_out: HeldOut | None) -> Calibration:
        workspace = self.workspace
        rows, scores = held_out or self.score_held_out(workspace.labeled_rows[:0])
        logits = mask_unseen_classes(scores.logits, workspace.is_predictable)
        return Calibration.fit_votes(
            Scores(logits, scores.unknown),
            workspace.labels[rows],
            self._fit_threshold(rows, scores),
        )

    def _compute_logits(self, rows: Tensor, votes: Tensor) -> Tensor:
        return RIDGE_TO_LOGITS * votes[:, :-1]

    def _fit_threshold(self, rows: Tensor, held_out: Scores) -> float:
        is_known = self.workspace.labels[rows] < self.workspace.num_classes
        # Prototypes score better than the pool without any bias in the classes of the labels.
        is_known &= ~self.workspace.is_prototype[rows]
        subset = slice(None, None, int(is_known.sum()) // REFERENCE_COUNT + 1)
        rows, scores = rows[is_known][subset], held_out.unknown[is_known][subset]
        return fit_vote_threshold(
            scores[self._select_independent(rows)], self._reference_scores, self._default_threshold
        )

    @property
    def _default_threshold(self) -> float:
        class_count = int((self.workspace.class_counts > 0).sum())
        return _SINGLE_LABEL_THRESHOLD * class_count / max(1, len(self.workspace.labeled_rows))

    @cached_property
    def _reference_scores(self) -> Tensor:
        rows, outputs = self._reference
        return compute_unknown_score(self._rule.compute_votes(outputs, self.embeddings[rows]))

    def _build_scorer(self) -> Scorer:
        return Scorer(
            self.workspace.backbone,
            space=self.embedder,
            class_head=self._regression.head,
            rule=self._rule,
            prior=self._prior,
        )

    @cached_property
    def _regression(self) -> RidgeFit | PriorRidgeFit:
        labels, class_count = self.workspace.labels[self._rows], self.workspace.num_classes
        targets = encode_targets(labels.masked_fill(labels == UNLABELED, class_count), class_count)
        ridges = torch.where(labels == UNLABELED, _PSEUDO_UNKNOWN_RIDGE, RIDGE)
        if (prior := self.workspace.prior) is None:
            return RidgeFit(self.embeddings[self._rows], targets, ridges)
        priors = prior(self.workspace.encoded[self._rows])
        return PriorRidgeFit(self.embeddings[self._rows], targets, ridges, priors)

    @cached_property
    def _prior(self) -> NamePrior | None:
        if (prior := self.workspace.prior) is None:
            return None
        return prior._replace(weights=prior.weights * cast(PriorRidgeFit, self._regression).weights)

    @cached_property
    def _rule(self) -> OpenSetRule:
        rows, outputs = self._reference
        return self._rule_without_novelty.fit_onset(outputs, self.embeddings[rows])

    @cached_property
    def _rule_without_novelty(self) -> OpenSetRule:
        return OpenSetRule.from_counts(self.workspace.label_counts)

    @cached_property
    def _reference(self) -> tuple[Tensor, Tensor]:
        """Random rows that serve as a proxy for new samples, and their regression outputs."""
        order = draw_permutation(len(self.embeddings), self.workspace.seed, "reference rows")
        order = order[: 2 * REFERENCE_COUNT].to(self.embeddings.device)
        rows = order[self._select_independent(order)][:REFERENCE_COUNT]
        return rows, self._compute_outputs(rows)

    def _compute_outputs(self, rows: Tensor) -> Tensor:
        is_fitted = torch.isin(rows, self._rows)
        outputs = self.embeddings.new_empty(len(rows), self.workspace.num_classes)
        outputs[~is_fitted] = self._regression.head(self.embeddings[rows[~is_fitted]])
        if self._prior is not None:
            outputs += self._prior(self.workspace.encoded[rows])
        if is_fitted.any():
            indices = torch.searchsorted(self._rows, rows[is_fitted])
            outputs[is_fitted] = self._regression.held_out[indices]
        return outputs

    def _select_independent(self, rows: Tensor) -> Tensor:
        """Return the indices of those `rows` that are as hard to classify as a new sample.

        They are distinct, and no near-duplicate of a labeled sample other than themselves.
        """
        if not self.workspace.proximity_implies_duplicate:
            return torch.arange(len(rows), device=rows.device)
        embeddings, labels = self.embeddings[rows], self.workspace.labels[rows]
        counts = count_duplicates(embeddings, self.embeddings[self.workspace.labeled_rows])
        indices = (counts <= (labels != UNLABELED)).nonzero()[:, 0]
        return select_distinct(embeddings, indices, REFERENCE_COUNT)


class NetworkFit(Fit):
    """The classifier network, rejecting by the free energy of the network in `energy_role`.

    A network's first outputs are the classes; any further ones serve only its training.
    """

    def __init__(self, workspace: Workspace, energy_role: str = CLASSIFIER) -> None:
        super().__init__(workspace)
        self._energy_role = energy_role

    def _build_scorer(self) -> Scorer:
        workspace = self.workspace
        own_energy: nn.Module | None = None
        if self._energy_role != CLASSIFIER:
            own_energy = workspace.resize_network(self._energy_role, workspace.num_classes)
        classifier = workspace.resize_network(CLASSIFIER, workspace.num_classes)
        return Scorer(workspace.backbone, classifier, own_energy)

    def logits(self, rows: Tensor) -> Tensor:
        workspace = self.workspace
        if workspace.has_cached_outputs(CLASSIFIER):
            return workspace.compute_outputs(CLASSIFIER).logits[rows, : workspace.num_classes]
        return self.head_outputs(rows).logits

    def compute_unknown_scores(self, rows: Tensor) -> Tensor:
        logits = self.workspace.compute_outputs(self._energy_role).logits
        return compute_free_energy(logits[rows, : self.workspace.num_classes])

    def head_outputs(self, rows: Tensor) -> Outputs:
        logits, features = self.workspace.run(self.workspace.networks[CLASSIFIER], rows)
        return Outputs(logits[:, : self.workspace.num_classes], features)


class KernelOnNetworkFit(KernelFit):
    """The open-set model on the classifier network's features, with the two logits averaged."""

    def _build_scorer(self) -> Scorer:
        return replace(super()._build_scorer(), network=NetworkFit(self.workspace).scorer.network)

    def _compute_logits(self, rows: Tensor, votes: Tensor) -> Tensor:
        return average_logits(NetworkFit(self.workspace).logits(rows), votes[:, :-1])
