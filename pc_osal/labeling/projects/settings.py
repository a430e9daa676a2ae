"""The stored settings of a project for its modality, and the steps that depend on them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from pc_osal.errors import InputError, require_choice
from pc_osal.modality.base import Modality
from pc_osal.models.pretrained.checkpoint import Checkpoint, resolve_model_name
from pc_osal.storage.lazy_rows import LazyRows, Rows

if TYPE_CHECKING:
    from pc_osal.datasets.ingestion import Ingested
    from pc_osal.datasets.preprocessing import RawSamples
    from pc_osal.labeling.store.arrays import BlockFiles
    from pc_osal.labeling.store.records import Block
    from pc_osal.modality.stored_model import StoredModel
    from pc_osal.models.backbone import Backbone
    from pc_osal.models.classifier import Classifier
    from pc_osal.models.duplicates import DuplicateTest
    from pc_osal.storage.streaming import Inputs

DEFAULT_PRESET = "instant"
TEXT_PRESET = "views"
"""The preset whose features are aligned with text, so that class names are a prior."""

Options = Mapping[str, Any]
"""Settings that apply only to specific files, such as their up axis.

The value of a key that starts with `sample_` is a string with one character for each sample.
"""


def select_options(options: Options, indices: Sequence[int] | np.ndarray) -> Options:
    """Return the `options` of the samples at `indices`."""
    return {
        key: "".join(value[index] for index in indices) if key.startswith("sample_") else value
        for key, value in options.items()
    }


class StoredPool(NamedTuple):
    files: BlockFiles
    blocks: Sequence[Block]


class Detection(NamedTuple):
    """The result of detecting the options of each sample."""

    options: Options
    features: Rows | None = None
    """The samples' features, if the detection computed them as a by-product."""
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class ProjectMedium(ABC):
    """A project's settings for one modality, and the operations that depend on them.

    The fields are stored with the project, and are the keywords of its `init` and `configure`.
    """

    modality: ClassVar[Modality]
    has_geometry: ClassVar[bool] = False
    """Whether a sample has a `Geometry`, which is stored beside the model's input."""

    preset: str = DEFAULT_PRESET
    feature_model: str | None = field(default=None, kw_only=True)
    """The pretrained model: a Hugging Face name or a directory. None selects the preset's."""
    feature_revision: str | None = field(default=None, kw_only=True)
    """The model's commit on Hugging Face. None selects the cached one or else the latest."""
    class_prompts: Mapping[str, str] | None = field(default=None, kw_only=True, hash=False)
    """For `views`, a description by class that replaces its name. An empty one is removed."""

    def __post_init__(self) -> None:
        require_choice("preset", self.preset, self.modality.presets)
        # Store the resolved value, independent of the working directory and of later defaults.
        model = self.feature_model or self._get_default_model(self.preset)
        object.__setattr__(self, "feature_model", model and resolve_model_name(model))

    def _get_default_model(self, preset: str) -> str | None:
        features = self.modality.presets[preset].features
        return features.model if features else None

    @property
    def has_fixed_features(self) -> bool:
        return self.modality.presets[self.preset].network is None

    def replace_settings(self, **settings: Any) -> Self:
        """Return a copy with the values of `settings` that are not None.

        A default `feature_model` follows the preset, and another model has another revision.
        """
        changes = {key: value for key, value in settings.items() if value is not None}
        changed = replace(self, **changes)
        is_default = self.feature_model == self._get_default_model(self.preset)
        if "feature_model" not in changes and is_default:
            model = self._get_default_model(changed.preset) or self.feature_model
            changed = replace(changed, feature_model=model)
        if "feature_revision" not in changes and changed.feature_model != self.feature_model:
            changed = replace(changed, feature_revision=None)
        return changed

    def validate_changes(self, changes: Mapping[str, Any], has_embeddings: bool) -> None:
        """Raise `InputError` if the preset would ignore one of `changes`, or the embeddings."""
        if has_embeddings and (not self.has_fixed_features or self.preset == TEXT_PRESET):
            action = "computes its own features" if self.has_fixed_features else "trains a network"
            raise InputError(
                f"Preset '{self.preset}' {action} on the samples, so it does not accept"
                f" `embeddings`. Omit them, or use preset '{DEFAULT_PRESET}'."
            )
        unused = {"class_prompts": "--class-prompt"} if self.preset != TEXT_PRESET else {}
        if self._get_default_model(self.preset) is None:
            unused |= {"feature_model": "--feature-model", "feature_revision": "--feature-revision"}
        for name, flag in unused.items():
            if changes.get(name):
                raise InputError(
                    f"{name} ({flag}) has no effect with preset '{self.preset}'. Add"
                    f" --preset {TEXT_PRESET}."
                )
        if changes.get("class_prompts") and (checkpoint := self._get_checkpoint()):
            checkpoint.require_text_tower("class_prompts (--class-prompt)")

    def pin_revision(self) -> Self:
        """Return the settings with the commit of their pretrained model, downloading it."""
        if (checkpoint := self._get_checkpoint()) is None:
            return self
        revision = checkpoint.pin_revision().revision
        is_pinned = revision == self.feature_revision
        return self if is_pinned else replace(self, feature_revision=revision)

    def _get_checkpoint(self) -> Checkpoint | None:
        if self.has_fixed_features and self._get_default_model(self.preset):
            return Checkpoint(str(self.feature_model), self.feature_revision)
        return None

    # Ingestion.

    def resolve_read_settings(self, files: list[Path]) -> tuple[Self, list[str]]:
        """Return a copy with unset read settings inferred from `files`, and notes for the user."""
        return self, []

    def bind_inputs(self, paths: Sequence[Path], columns: str | int | None) -> Self:
        """Return settings that read the files under `paths`, the inputs of one command.

        `columns` is the layout of their tables without a header. Neither is stored.
        """
        if columns is not None:
            raise InputError(f"columns={columns!r} does not apply to {self.modality.name}.")
        return self

    @abstractmethod
    def read_samples(self, files: list[Path], progress: bool) -> tuple[Ingested, list[str]]:
        """Read `files`; return their samples and notes for the user."""

    def read_with_geometry(
        self, files: list[Path], progress: bool, cache: bool = True
    ) -> tuple[Ingested, list[str]]:
        """Return `read_samples` for a caller that will use the geometries, in one pass."""
        return self.read_samples(files, progress)

    @abstractmethod
    def preprocess_arrays(self, samples: RawSamples) -> Rows:
        """Return the rows that `read_samples` would return for files that hold `samples`."""

    def infer_settings(self, ingested: Ingested) -> tuple[Self, list[str]]:
        """Return a copy with settings inferred from the initial samples, and user notes."""
        return self, []

    def get_recommendations(self, ingested: Ingested) -> list[str]:
        """Return notes on settings that would suit the initial samples better."""
        return []

    def validate_options(self) -> dict[str, Any]:
        """Return validated `Options`. An override's keywords are those of `add` and `predict`."""
        return {}

    def get_warnings(self, samples: Rows, options: Options) -> list[str]:
        """Return warnings if additional `samples` are inconsistent with the settings."""
        return []

    def get_input_warnings(self, model: StoredModel, inputs: Rows) -> list[str]:
        """Return warnings if the `inputs` of `model` are inconsistent with its training inputs."""
        return []

    def detect_options(
        self,
        reference: StoredModel | StoredPool,
        samples: Rows,
        declared_axes: Sequence[str | None],
        options: Options,
        progress: bool,
        joins_pool: bool = False,
    ) -> Detection:
        """Add to `options` what each of `samples` needs to be consistent with `reference`.

        Args:
            declared_axes: The up axis that each sample's file declares; empty for arrays.
            joins_pool: Whether the samples are being added to `reference`, a `StoredPool`. If not,
                each result depends on its own sample alone.
        """
        return Detection(options)

    def complete_model(self, model: StoredModel, pool: StoredPool, inputs: Inputs) -> StoredModel:
        """Return `model` with what it needs of `pool` and the learner's `inputs` to read files."""
        return model

    def open_prepared_samples(self, samples: Rows, options: Options) -> LazyRows:
        """Return `prepare_samples` of `samples`, computed on demand."""
        return LazyRows(
            lambda rows: self.prepare_samples(samples[rows], select_options(options, rows)),
            np.arange(len(samples)),
        )

    def prepare_samples(self, samples: np.ndarray, options: Options) -> np.ndarray:
        """Convert stored `samples` to the input format of models and viewers."""
        return samples

    def decode_geometries(
        self, blobs: np.ndarray, samples: np.ndarray, options: Options
    ) -> np.ndarray:
        """Return the `Geometry` objects of stored `samples`, in the axes of `prepare_samples`."""
        raise TypeError(f"{self.modality.name} have no geometry; check `has_geometry` first.")

    def open_geometries(self, ingested: Ingested, options: Options) -> LazyRows | None:
        """Return `decode_geometries` for the rows of `ingested`; None without `has_geometry`."""
        if (blobs := ingested.encoded_geometries) is None:
            return None
        return LazyRows(
            lambda rows: self.decode_geometries(
                blobs[rows], ingested.rows[rows], select_options(options, rows)
            ),
            np.arange(len(blobs)),
        )

    def open_array_geometries(self, samples: RawSamples, options: Options) -> LazyRows | None:
        """Return `open_geometries` for files that hold `samples`."""
        return None

    def create_inputs(
        self,
        backbone: Backbone,
        samples: Rows,
        geometries: Rows | None,
        options: Options,
        progress: bool,
    ) -> Rows:
        """Return `prepare_samples`, or the features of `backbone` if they need `geometries`."""
        prepared = self.open_prepared_samples(samples, options)
        return backbone.encode_geometries(prepared, geometries, progress)

    @property
    @abstractmethod
    def duplicate_test(self) -> DuplicateTest:
        """The test of whether two stored samples are the same object."""

    # Learning.

    @cached_property
    def backbone(self) -> Backbone:
        """The backbone; cached because it may contain a model that is slow to load."""
        return self._create_backbone()

    @abstractmethod
    def _create_backbone(self) -> Backbone: ...

    def require_features(self, model: StoredModel | None = None) -> None:  # noqa: B027
        """Raise before files are read if the backbone or `model` could not encode them."""

    def prepare_training_inputs(self, samples: np.ndarray) -> np.ndarray:
        """Reduce prepared `samples` to the data that the network uses in training."""
        return samples

    def get_input_key(self, options: Options) -> str:
        """Return a cache key that identifies the transform from samples to learner inputs."""
        return self.backbone.extractor_name or self.preset

    @abstractmethod
    def create_model(self, classifier: Classifier) -> StoredModel: ...

    @classmethod
    @abstractmethod
    def from_model(cls, model: Any) -> Self:
        """Return the settings that read files in the same way as the training data of `model`."""
