"""Serialization of a classifier as one versioned .npz file, without pickle."""

import logging
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from pc_osal.data import Prediction
from pc_osal.datasets.preprocessing import RawSamples
from pc_osal.errors import InputError
from pc_osal.modality.base import COMMANDS, DEFAULT_MODALITY_NAME
from pc_osal.models.backbone import Backbone
from pc_osal.models.calibration import Calibration
from pc_osal.models.classifier import Classifier
from pc_osal.models.custom_network import CustomNetwork
from pc_osal.models.examples import Examples
from pc_osal.models.recall import RecallCurves
from pc_osal.models.scorer import Scorer
from pc_osal.ossl.plus import adapt_scores
from pc_osal.runtime.user_code import is_code_reference
from pc_osal.storage.archives import add_key_prefix, load_archive, save_archive, select_key_prefix

FORMAT_VERSION = 3
"""Versions 2 and 3 only added optional entries, so the same code reads the earlier ones."""

_log = logging.getLogger(__name__)


@dataclass
class StoredModel(ABC):
    """A serializable classifier. A subclass adds the fields needed to rebuild its backbone.

    A model can be pickled for a worker process, and called from several threads at once.
    """

    modality_name: ClassVar[str]
    """The `Modality.name` of its samples, stored under the key `medium`."""

    classifier: Classifier
    preset: Any
    embedding_width: int | None = field(default=None, kw_only=True)
    """None unless the model was fitted to the user's own embeddings."""

    @classmethod
    @abstractmethod
    def _restore_fields(
        cls, description: dict[str, Any], device: str
    ) -> tuple[Backbone, dict[str, Any]]:
        """Return the backbone and every field except `classifier` from a file's `description`."""

    @property
    def classes(self) -> list[str]:
        """The known classes, in the order of the columns of `Prediction.probabilities`."""
        return self.classifier.classes

    @property
    def target_recall(self) -> float | None:
        return self.classifier.target_recall

    @property
    def thresholds(self) -> dict[str, float]:
        """By class, the `unknown_score` above which a sample closest to it is `unknown`."""
        return dict(zip(self.classes, self.classifier.class_thresholds, strict=True))

    @property
    def recall_warnings(self) -> list[str]:
        """The reasons why classes may miss `target_recall`, such as too few labels."""
        curves, target_recall = self.classifier.recall_curves, self.target_recall
        return curves.get_warnings(target_recall, self.classes) if curves and target_recall else []

    def with_target_recall(self, target_recall: float | None) -> Self:
        """Return a copy whose `thresholds` accept the fraction `target_recall` of each class.

        `target_recall` is in (0, 1], and `save` stores it. None restores the default threshold.
        """
        return replace(self, classifier=self.classifier.with_target_recall(target_recall))

    def predict(self, samples: RawSamples, progress: bool = False) -> Prediction:
        """Classify raw `samples` or, with fixed features, a feature matrix [n, D]."""
        return self.classifier.predict(self._impute_features(samples), progress)

    def predict_adapted(
        self, samples: RawSamples, progress: bool = False
    ) -> tuple[Prediction, str]:
        """Classify `samples` after adapting to them with `ossl_plus`. The model is not modified.

        Returns:
            The prediction, and a one-sentence summary of the adaptation.
        """
        classifier, samples = self.classifier, self._impute_features(samples)
        scores, note = adapt_scores(classifier, *classifier.score_samples(samples, progress))
        return classifier.predict_from_scores(scores), note

    def _impute_features(self, samples: RawSamples) -> RawSamples:
        """Return `samples`, or their features with the unreliable ones replaced."""
        return samples

    def save(self, path: Path | str) -> None:
        """Write the model to `path` atomically."""
        save_archive(Path(path), FORMAT_VERSION, *self._to_archive())

    def __reduce__(self) -> tuple[Any, ...]:
        # The content of the model file omits pretrained weights. Unlike tensors, arrays do not
        # make multiprocessing allocate shared memory.
        description, tensors = self._to_archive()
        arrays = {name: tensor.numpy(force=True) for name, tensor in tensors.items()}
        return self._from_pickle, (description, arrays, str(self.classifier.scorer.backbone.device))

    @classmethod
    def _from_pickle(
        cls, description: dict[str, Any], arrays: dict[str, np.ndarray], device: str
    ) -> Self:
        tensors = {name: torch.tensor(array) for name, array in arrays.items()}
        return cls._from_archive("The pickled model", description, tensors, device)

    def _to_archive(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        classifier = self.classifier
        description = {
            **{name: value for name, value in vars(self).items() if name != "classifier"},
            "preset": asdict(self.preset),
            "medium": self.modality_name,
            "command": COMMANDS[self.modality_name],
            "extractor": classifier.scorer.backbone.extractor_name,
            "classes": classifier.classes,
            "has_examples": classifier.has_examples,
            "calibration": classifier.calibration._asdict(),
            "logit_score": classifier.scorer.logit_score,
            "target_recall": classifier.target_recall,
        }
        if isinstance(network := classifier.scorer.backbone.network, CustomNetwork):
            description["backbone_digest"] = network.digest
        tensors = classifier.scorer.to_tensors()
        if classifier.examples is not None:
            tensors |= add_key_prefix("examples", classifier.examples._asdict())
        if classifier.recall_curves is not None:
            tensors |= add_key_prefix("recall_curves", classifier.recall_curves._asdict())
        return description, tensors

    @classmethod
    def load(cls, path: Path | str, device: str = "auto", backbone: str | None = None) -> Self:
        """Load the model in `path` onto `device`; raise `InputError` if the file is invalid.

        A model that was trained with `backbone=FILE.py:NAME` requires `backbone` here too, because
        only code that the caller names is executed.
        """
        description, tensors = load_archive(Path(path), FORMAT_VERSION)
        if "calibration" not in description:
            raise InputError(
                f"{path} is not a model file: its description has no 'calibration' key."
            )
        if (modality_name := description.get("medium", DEFAULT_MODALITY_NAME)) != cls.modality_name:
            raise InputError(
                f"{path} is a model of {modality_name}; expected a model of {cls.modality_name}. "
                f"Use {description.get('command', 'pc-osal')}."
            )
        try:
            _replace_architecture(path, description, backbone)
            return cls._from_archive(path, description, tensors, device)
        except (LookupError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is from a later version of pc-osal ({error}). "
                "Copy it again, or upgrade pc-osal."
            ) from error

    @classmethod
    def _from_archive(
        cls, path: Path | str, description: dict[str, Any], tensors: dict[str, Tensor], device: str
    ) -> Self:
        backbone, fields = cls._restore_fields(description, device)
        if description["extractor"] not in (None, backbone.extractor_name):
            raise InputError(
                f"{path} was fitted with the extractor '{description['extractor']}', but its "
                f"settings now select '{backbone.extractor_name}'. Upgrade pc-osal or, if the "
                "extractor is a pretrained model in a local directory, restore that model."
            )
        tensors = {name: tensor.to(backbone.device) for name, tensor in tensors.items()}
        scorer = _restore_scorer(path, backbone, description, tensors)
        scorer.logit_score = description.get("logit_score", scorer.logit_score)
        examples = select_key_prefix("examples", tensors)
        curves = select_key_prefix("recall_curves", tensors)
        classifier = Classifier(
            scorer,
            description["classes"],
            description["has_examples"],
            Calibration(**description["calibration"]),
            Examples(**examples) if examples else None,
            RecallCurves(**curves) if curves else None,
            description.get("target_recall"),
        )
        return cls(classifier, **fields, embedding_width=description.get("embedding_width"))


def _replace_architecture(
    path: Path | str, description: dict[str, Any], backbone: str | None
) -> None:
    """Replace a stored reference to a user's code with `backbone`, so that it is never executed."""
    network = description["preset"]["network"] or {}
    stored = network.get("architecture")
    if not is_code_reference(stored):
        if backbone is not None:
            raise InputError(f"{path} has a built-in backbone; got backbone={backbone}. Omit it.")
    elif not is_code_reference(backbone):
        raise InputError(
            f"{path} was trained with backbone={stored!r}, and a model never executes a file that "
            "you did not name. If you trust that code, pass it as --backbone FILE.py:NAME, or as "
            "backbone= in Python and in `recognize`."
        )
    else:
        network["architecture"] = backbone


def _restore_scorer(
    path: Path | str, backbone: Backbone, description: dict[str, Any], tensors: dict[str, Tensor]
) -> Scorer:
    class_count, network = len(description["classes"]), backbone.network
    if not isinstance(network, CustomNetwork):
        return Scorer.from_tensors(backbone, class_count, tensors)
    try:
        scorer = Scorer.from_tensors(backbone, class_count, tensors)
    except RuntimeError as error:
        raise InputError(
            f"The weights in {path} do not match backbone={network.reference}: {error}"
        ) from error
    if network.digest != description.get("backbone_digest"):
        _log.warning(
            "The source of backbone=%s has changed since %s was trained, so predictions may too.",
            network.reference,
            path,
        )
    return scorer
