"""The modality-independent implementation of `run` and `recognize`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from pc_osal.active.experiment import run_experiment
from pc_osal.active.strategies.registry import find_strategy
from pc_osal.data import Dataset
from pc_osal.datasets.validation import validate_dataset
from pc_osal.errors import InputError
from pc_osal.evaluation.protocol import ShiftFunction
from pc_osal.evaluation.results import Results
from pc_osal.modality.networks import get_custom_architecture, select_architecture
from pc_osal.modality.stored_model import StoredModel
from pc_osal.models.backbone import Backbone, compute_digest
from pc_osal.models.classifier import Classifier
from pc_osal.models.custom_network import CustomNetwork
from pc_osal.models.training import resolve_device
from pc_osal.ossl.experiment import resolve_model_path, run_recognition_experiment
from pc_osal.settings import RecognizeSettings, RunSettings

Unknowns = str | Mapping[str, Any] | Dataset | None


@dataclass
class Experiment(ABC):
    """An experiment. A subclass defines data loading, the backbone and the stored model."""

    model_type: ClassVar[type[StoredModel]]
    unknown_sets: ClassVar[tuple[str, ...]]
    shift_split: ClassVar[ShiftFunction | None] = None

    out: str | Path
    data: str | Dataset
    root: str | Path | None
    preset: Any
    device: str
    progress: bool

    @abstractmethod
    def load_dataset(self, name: str) -> Dataset: ...

    @abstractmethod
    def load_unknowns(
        self, options: dict[str, Any], known: Dataset, settings: RecognizeSettings
    ) -> Dataset:
        """Load the unknowns; `options` has `name` and any other `unknowns.*` settings."""

    @abstractmethod
    def describe_dataset(self, dataset: Dataset) -> dict[str, Any]:
        """Return the entries to record beside the name of `dataset` in the configuration."""

    @abstractmethod
    def build_backbone(self, dataset: Dataset) -> Backbone: ...

    @abstractmethod
    def build_model(self, classifier: Classifier, dataset: Dataset) -> StoredModel: ...

    def prepare_inputs(self) -> tuple[Dataset, Backbone, dict[str, Any]]:
        """Return the data set, the backbone and the configuration entries that describe them."""
        device = str(resolve_device(self.device))
        dataset = (
            self.load_dataset(self.data)
            if isinstance(self.data, str)
            else validate_dataset(self.data)
        )
        root = self.root and str(self.root)
        config: dict[str, Any] = {
            "data": {"name": dataset.name, "root": root, **self.describe_dataset(dataset)},
            "preset": asdict(self.preset),
            "device": device,
            "out": str(self.out),
        }
        backbone = self.build_backbone(dataset)
        if isinstance(backbone.network, CustomNetwork):
            config["code"] = {"backbone": backbone.network.digest}
        return dataset, backbone, config

    def run(self, settings: RunSettings, architecture: str | None = None) -> Results:
        find_strategy(settings.strategy, settings.strategy_options)
        self.preset = select_architecture(self.preset, architecture)
        dataset, backbone, config = self.prepare_inputs()
        return run_experiment(
            dataset,
            backbone,
            settings,
            Path(self.out),
            config=config,
            save_model=lambda classifier, path: self.build_model(classifier, dataset).save(path),
            shift_split=type(self).shift_split,
            progress=self.progress,
        )

    def recognize(
        self,
        settings: RecognizeSettings,
        unknowns: Unknowns,
        model: str | Path | None,
        starting_models: str | Path | None,
        architecture: str | None = None,
    ) -> Results:
        stored = None
        self.preset = select_architecture(self.preset, architecture)
        if model is not None:
            path = resolve_model_path(Path(model).expanduser(), Path(self.out), settings)
            stored = self.model_type.load(path, self.device, get_custom_architecture(self.preset))
            self.preset = stored.preset
        dataset, backbone, config = self.prepare_inputs()
        if stored is not None:
            backbone = stored.classifier.scorer.backbone
            config |= {
                "model": str(model),
                "model_digest": compute_digest(np.fromfile(path, np.uint8)),
            }
        unknown_dataset = self._resolve_unknowns(unknowns, dataset, settings)
        if unknown_dataset is not None:
            root = unknowns.get("root") if isinstance(unknowns, Mapping) else None
            location = {"name": unknown_dataset.name, "root": root and str(root)}
            config["unknowns"] = location | self.describe_unknowns(unknown_dataset)

        def save_model(classifier: Classifier, path: Path) -> None:
            if stored is None:
                self.build_model(classifier, dataset).save(path)
            else:
                replace(stored, classifier=classifier).save(path)

        return run_recognition_experiment(
            dataset,
            backbone,
            settings,
            Path(self.out),
            unknowns=unknown_dataset,
            stored=stored.classifier if stored else None,
            config=config,
            save_model=save_model,
            load_model=lambda path: (
                self.model_type.load(
                    path, self.device, get_custom_architecture(self.preset)
                ).classifier
            ),
            shift_split=type(self).shift_split,
            starting_models=Path(starting_models).expanduser() if starting_models else None,
            progress=self.progress,
        )

    def describe_unknowns(self, unknowns: Dataset) -> dict[str, Any]:
        return self.describe_dataset(unknowns)

    def _resolve_unknowns(
        self, unknowns: Unknowns, known: Dataset, settings: RecognizeSettings
    ) -> Dataset | None:
        if isinstance(unknowns, Dataset):
            return validate_dataset(unknowns, ["test"])
        options = dict(unknowns) if isinstance(unknowns, Mapping) else {"name": unknowns}
        if not any(options.values()):
            return None
        if not options.get("name"):
            names = ", ".join(self.unknown_sets)
            raise InputError(
                f"unknowns.name is required with unknowns={options}; expected one of {names}."
            )
        try:
            return self.load_unknowns(options, known, settings)
        except InputError as error:
            raise InputError(f"Cannot load the unknowns: {error}") from error
