"""The base class of the adaptation methods. No method modifies the classifier."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from pc_osal.errors import InputError
from pc_osal.models.classifier import Classifier
from pc_osal.models.examples import Examples
from pc_osal.models.scorer import LOGIT_SCORES, Scores
from pc_osal.models.training import use_seed
from pc_osal.ossl.closed_set import Labeled
from pc_osal.ossl.rescaling import Rescaling, select_calibration_indices
from pc_osal.settings import AdaptSettings
from pc_osal.storage.streaming import Inputs, map_blocks

MIN_BATCH_SIZE = 10


@dataclass(frozen=True)
class Adapted:
    scores: Scores
    """On the classifier's original scale, so its threshold and `predict_from_scores` apply."""
    is_adapted: bool
    note: str
    """A user-facing description of the adaptation, or the reason for skipping it."""
    details: dict[str, Any] = field(default_factory=dict)
    network: nn.Module | None = None
    """The adapted copy of the network, if the method makes one."""


class Adapter:
    """Adapts to each batch independently, or reports the reason for skipping it.

    `labeled` is required only by `ossl` and `batchnorm` on a network.
    """

    def __init__(
        self,
        classifier: Classifier,
        settings: AdaptSettings,
        labeled: Labeled | None = None,
        progress: bool = False,
    ) -> None:
        if classifier.examples is None:
            raise InputError(
                f"adapt={settings.adapt} requires labeled samples stored in the model, "
                "but this model has none. Train it again."
            )
        self.classifier, self.scorer = classifier, classifier.scorer
        self.examples: Examples = classifier.examples
        self.settings, self.progress = settings, progress
        self._labeled = labeled

    def __call__(self, encoded: Inputs) -> Adapted:
        return self.adapt_scores(encoded, *self.classifier.score_inputs(encoded, self.progress))

    def adapt_scores(self, encoded: Inputs, original: Scores, embeddings: Tensor) -> Adapted:
        """Adapt to `encoded`, given its `original` scores and its `embeddings` [n, d]."""
        if skip_reason := self._get_skip_reason(len(encoded)):
            return self._skip_adaptation(original, skip_reason)
        with self._seed_global_generator():
            return self._adapt_batch(encoded, original, embeddings)

    def _seed_global_generator(self) -> AbstractContextManager[None]:
        return use_seed(self.settings.seed, self.settings.adapt)

    def _get_skip_reason(self, batch_size: int) -> str | None:
        if batch_size < MIN_BATCH_SIZE:
            return f"adapting needs a batch of at least {MIN_BATCH_SIZE} different samples"
        return None

    def _adapt_batch(self, encoded: Inputs, original: Scores, embeddings: Tensor) -> Adapted:
        raise NotImplementedError

    def _skip_adaptation(self, original: Scores, reason: str) -> Adapted:
        if self.settings.score != "max_logit":
            rows = self._calibration_indices
            original = self._compute_rescaled_scores(
                original.logits, self.examples.logits[rows], self.examples.unknown_scores[rows]
            )
        return Adapted(original, False, f"Left unadapted: {reason}.")

    def _compute_rescaled_scores(
        self, logits: Tensor, known_logits: Tensor, original_known_scores: Tensor
    ) -> Scores:
        score = LOGIT_SCORES[self.settings.score]
        rescaling = Rescaling.fit(
            score(known_logits), original_known_scores, self.classifier.threshold
        )
        return Scores(logits, rescaling(score(logits)))

    def _score_with_network(self, network: nn.Module, encoded: Inputs) -> Scores:
        """Return the rescaled scores of `encoded` under the adapted `network`."""
        known, original_known_scores = self._calibration_inputs
        scorer = replace(self.scorer, network=network)
        logits, known_logits = (map_blocks(scorer, part)[0] for part in (encoded, known))
        return self._compute_rescaled_scores(logits, known_logits, original_known_scores)

    @property
    def labeled(self) -> Labeled:
        if self._labeled is None:
            raise InputError(
                f"adapt={self.settings.adapt} requires the labeled samples in addition to the "
                "model, got labeled=None."
            )
        return self._labeled

    @cached_property
    def _calibration_inputs(self) -> tuple[Tensor, Tensor]:
        inputs, labels, is_held_out = self.labeled
        known = inputs[
            select_calibration_indices(labels, is_held_out, len(self.classifier.classes))
        ]
        return known, self.scorer(known).unknown

    @cached_property
    def _calibration_indices(self) -> Tensor:
        examples = self.examples
        return select_calibration_indices(
            examples.labels, examples.is_held_out, len(self.classifier.classes)
        )
