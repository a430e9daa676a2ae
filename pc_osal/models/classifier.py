"""A classifier that can predict `unknown`."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from pc_osal.data import UNKNOWN, Prediction
from pc_osal.datasets.preprocessing import RawSamples
from pc_osal.errors import InputError
from pc_osal.models.calibration import Calibration
from pc_osal.models.examples import Examples
from pc_osal.models.recall import RecallCurves, validate_target_recall
from pc_osal.models.scorer import Scorer, Scores
from pc_osal.storage.streaming import Inputs, Samples, map_blocks, validate_samples


@dataclass
class Classifier:
    scorer: Scorer
    classes: list[str]
    has_examples: list[bool]
    """Whether each class has a labeled sample. A class without one is never predicted."""
    calibration: Calibration
    examples: Examples | None = None
    """The reference samples for test-time adaptation."""
    recall_curves: RecallCurves | None = None
    target_recall: float | None = None
    """If set, `recall_curves` give each class its own threshold."""

    @property
    def threshold(self) -> float:
        """The default threshold on the unknown score, which applies without `target_recall`."""
        return self.calibration.threshold

    def with_target_recall(self, target_recall: float | None) -> "Classifier":
        """Return a copy whose thresholds aim at `target_recall`, or are the default if None."""
        validate_target_recall(target_recall)
        if target_recall is None:
            return replace(self, target_recall=None)
        curves = self.recall_curves or self._fit_curves_to_examples()
        return replace(self, recall_curves=curves, target_recall=float(target_recall))

    def _fit_curves_to_examples(self) -> RecallCurves:
        examples = self.examples
        if examples is not None and self.scorer.network is not None:
            examples = examples.select_rows(examples.is_held_out)
        if examples is None or len(examples.labels) == 0:
            raise InputError(
                "target_recall requires the scores of held-out labels, and this model has none."
                " Label at least 3 samples of a class, and fit the model again."
            )
        logits = mask_unseen_classes(examples.logits, torch.tensor(self.has_examples))
        return RecallCurves.from_labels(Scores(logits, examples.unknown_scores), examples.labels)

    @cached_property
    def class_thresholds(self) -> list[float]:
        """For each class, the unknown score above which a sample closest to it is rejected."""
        if self.target_recall is None or self.recall_curves is None:
            return [self.threshold] * len(self.classes)
        return self.recall_curves.compute_thresholds(self.target_recall, self.threshold)

    def get_thresholds(self, scores: Scores) -> Tensor:
        """Return [n]: the threshold of each sample's closest class."""
        closest = mask_unseen_classes(scores.logits, torch.tensor(self.has_examples)).argmax(1)
        return scores.unknown.new_tensor(self.class_thresholds)[closest]

    def preprocess_samples(self, samples: RawSamples) -> Samples:
        """Apply the backbone's preprocessor. A feature matrix for fixed features is unchanged."""
        scorer, feature_count = self.scorer, None
        if scorer.network is None and scorer.space is not None:
            feature_count = len(scorer.space.centre)
        return scorer.backbone.preprocessor(samples, feature_count)

    def predict(self, samples: RawSamples, progress: bool = False) -> Prediction:
        def score_block(block: Tensor) -> Scores:
            return self.scorer(self.scorer.backbone.encode(block, progress), progress)

        inputs = validate_samples(self.preprocess_samples(samples))
        return self.predict_from_scores(Scores(*map_blocks(score_block, inputs, progress=progress)))

    def score_samples(self, samples: RawSamples, progress: bool = False) -> tuple[Scores, Tensor]:
        """Return the scores of `samples` and their embeddings [n, d], computed in blocks."""
        return self.score_inputs(validate_samples(self.preprocess_samples(samples)), progress)

    def score_inputs(self, inputs: Inputs, progress: bool = False) -> tuple[Scores, Tensor]:
        """Return `score_samples` for preprocessed or encoded `inputs`."""

        def score_block(block: Tensor) -> list[Tensor]:
            encoded = self.scorer.backbone.encode(block, progress)
            scores, embeddings = self.scorer.score_and_embed(encoded, progress)
            return [*scores, embeddings]

        logits, unknown_scores, embeddings = map_blocks(score_block, inputs, progress=progress)
        return Scores(logits, unknown_scores), embeddings

    def predict_from_scores(self, scores: Scores) -> Prediction:
        logits = mask_unseen_classes(scores.logits, torch.tensor(self.has_examples))
        probabilities = self.calibration.compute_probabilities(logits, scores.unknown)
        closest = logits.argmax(1)
        is_rejected = scores.unknown > scores.unknown.new_tensor(self.class_thresholds)[closest]
        labels = closest.masked_fill(is_rejected, len(self.classes))
        names = [*self.classes, UNKNOWN]
        return Prediction(
            labels=[names[label] for label in labels.tolist()],
            closest_classes=[names[label] for label in closest.tolist()],
            confidence=probabilities.gather(1, labels[:, None])[:, 0].cpu().numpy(),
            unknown_score=scores.unknown.cpu().numpy(),
            probabilities=probabilities.cpu().numpy(),
        )


def mask_unseen_classes(logits: Tensor, has_examples: Tensor) -> Tensor:
    return logits.masked_fill(~has_examples.to(logits.device), -torch.inf)
