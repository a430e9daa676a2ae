"""`ossl_plus`: permute a batch's scores by a regression that includes the batch as `unknown`.

A known sample has labeled neighbors, which raise its class's leave-one-out output. An unknown one
has only neighbors from the batch, but so do known samples under a distribution shift. The
regression therefore supplies only the ranking; the model determines how many samples are rejected.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property

import torch
from torch import Tensor

from pc_osal.models.classifier import Classifier
from pc_osal.models.embedding import select_distinct
from pc_osal.models.scorer import Scores, average_logits
from pc_osal.models.training import draw_permutation
from pc_osal.ossl.adapter import Adapted, Adapter
from pc_osal.ossl.batch_fit import BatchFit, LabeledFit
from pc_osal.ossl.closed_set import MAX_EXAMPLES
from pc_osal.ossl.rescaling import MIN_CALIBRATION_SAMPLES, subsample_by_class
from pc_osal.settings import AdaptSettings
from pc_osal.storage.streaming import Inputs

MAX_BATCH_SIZE = 4000
"""A larger batch is partitioned at random into parts of at most this size."""
MAX_SWAP_FRACTION = 0.02
"""The largest fraction of a batch that crosses the threshold in each direction."""
_ITERATION_COUNT = 2


class OsslPlus(Adapter):
    def _get_skip_reason(self, batch_size: int) -> str | None:
        if len(self._calibration_indices) < MIN_CALIBRATION_SAMPLES:
            return f"adapting needs {MIN_CALIBRATION_SAMPLES} labeled samples of known classes"
        return super()._get_skip_reason(batch_size)

    def _seed_global_generator(self) -> AbstractContextManager[None]:
        return nullcontext()  # Stored models adapt in any thread, so the global state is not used.

    def _adapt_batch(self, encoded: Inputs, original: Scores, embeddings: Tensor) -> Adapted:
        logits, unknown = torch.empty_like(original.logits), torch.empty_like(original.unknown)
        count, thresholds = len(embeddings), self.classifier.get_thresholds(original)
        order = draw_permutation(count, self.settings.seed, self.settings.adapt).to(unknown.device)
        for rows in order.tensor_split(math.ceil(count / MAX_BATCH_SIZE)):
            distinct, groups = group_duplicates(
                embeddings[rows], original.unknown[rows], thresholds[rows]
            )
            if skip_reason := self._get_skip_reason(len(distinct)):
                return self._skip_adaptation(original, skip_reason)
            fit = BatchFit(self._labeled_fit, embeddings[rows[distinct]])
            unknown[rows] = self._rerank_scores(
                fit, original.select_rows(rows[distinct]), groups.bincount()
            )[groups]
            logits[rows] = self._combine_logits(original.logits[rows], fit.labeled_outputs[groups])
        scores = Scores(logits, unknown)
        fraction = (unknown > self.classifier.get_thresholds(scores)).float().mean().item()
        note = f"Adapted to {count:,} samples, of which about {fraction:.0%} look unknown."
        return Adapted(scores, True, note, {"estimated_unknown_share": fraction})

    def _rerank_scores(self, fit: BatchFit, original: Scores, group_sizes: Tensor) -> Tensor:
        calibration, scores = self.classifier.calibration, original.unknown.clone()
        thresholds = self.classifier.get_thresholds(original)
        for _ in range(_ITERATION_COUNT):
            probabilities = calibration.compute_probabilities(original.logits, scores)[:, -1]
            sort_keys = fit.compute_scores(probabilities)
            # With a target recall, each class keeps its own number of accepted samples.
            for threshold in thresholds.unique().tolist():
                rows = thresholds == threshold
                scores[rows] = permute_scores(
                    original.unknown[rows], sort_keys[rows], threshold, group_sizes[rows]
                )
        return scores

    def _combine_logits(self, logits: Tensor, outputs: Tensor) -> Tensor:
        """Average `logits` with the regression's `outputs`, unless they include a kernel head's."""
        if self.scorer.class_head is not None:
            return logits
        # The calibration multiplies logits by this scale, which was fitted to the network's.
        return average_logits(logits, outputs[:, :-1] / self.classifier.calibration.logit_scale)

    @cached_property
    def _labeled_fit(self) -> LabeledFit:
        examples, class_count = self.examples, len(self.classifier.classes)
        # Unlabeled pool samples, which a stored model may include, have a larger ridge.
        label_ridge = examples.ridges[examples.labels < class_count].max()
        examples = examples.select_rows(examples.ridges <= label_ridge)
        examples = examples.select_rows(subsample_by_class(examples.labels, MAX_EXAMPLES))
        return LabeledFit(examples.points, examples.labels, class_count)


def adapt_scores(classifier: Classifier, scores: Scores, embeddings: Tensor) -> tuple[Scores, str]:
    """Return the `ossl_plus` scores for the outputs of `score_samples`, and a note for the user."""
    # This method does not read the encoded samples, so they need not be in memory.
    adapted = OsslPlus(classifier, AdaptSettings()).adapt_scores(embeddings, scores, embeddings)
    return adapted.scores, adapted.note


def group_duplicates(
    embeddings: Tensor, scores: Tensor, thresholds: Tensor | float
) -> tuple[Tensor, Tensor]:
    """Return the index of each group's representative, and each sample's group index.

    A group consists of near-duplicate `embeddings` that have the same one of `thresholds`, and
    whose `scores` are on one side of it.
    """
    thresholds = torch.as_tensor(thresholds).to(scores).expand_as(scores)
    threshold_indices = thresholds.unique(return_inverse=True)[1]
    keys = 2 * threshold_indices + (scores > thresholds)
    embeddings = torch.cat([embeddings, keys[:, None]], 1)
    indices = select_distinct(embeddings, scores.argsort(), len(scores))
    return indices, torch.cdist(embeddings, embeddings[indices]).argmin(1)


def permute_scores(
    scores: Tensor, sort_keys: Tensor, threshold: float, group_sizes: Tensor
) -> Tensor:
    """Return `scores` [n] permuted into the order of `sort_keys` [n], as far as swaps are allowed.

    Entry i stands for `group_sizes[i]` samples. At most `MAX_SWAP_FRACTION` * n samples cross
    `threshold` in each direction, those with the most extreme keys first.
    """
    is_rejected, order = scores > threshold, sort_keys.argsort()
    accepted, rejected = order[~is_rejected[order]].flip(0), order[is_rejected[order]]
    pairs = torch.stack([accepted[: len(rejected)], rejected[: len(accepted)]])
    is_inverted = sort_keys[pairs[0]] > sort_keys[pairs[1]]
    is_allowed = (group_sizes[pairs].cumsum(1) <= MAX_SWAP_FRACTION * len(scores)).all(0)
    is_rejected[pairs[:, is_inverted & is_allowed]] ^= True
    order = order[is_rejected[order].argsort(stable=True)]
    return scores.sort().values[order.argsort()]
