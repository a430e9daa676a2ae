"""Image experiments: the functions behind the `run` and `recognize` subcommands."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from image_osal.backbones import image_backbone
from image_osal.datasets.loading import is_subset, load_dataset
from image_osal.datasets.names import UNKNOWN_SETS
from image_osal.datasets.unknowns import load_unknowns
from image_osal.model import ImageModel
from image_osal.presets import ImagePreset, find_preset
from image_osal.pretrained import get_unpinned_key
from image_osal.recipes import build_recipe, merge_recipes
from pc_osal.data import Dataset
from pc_osal.evaluation.results import Results
from pc_osal.modality.experiment import Experiment, Unknowns
from pc_osal.models.backbone import Backbone
from pc_osal.models.classifier import Classifier
from pc_osal.settings import RecognizeSettings, RunSettings


def run(
    out: str | Path,
    data: str | Dataset = "demo",
    *,
    root: str | Path | None = None,
    preset: str | ImagePreset = "cpu",
    backbone: str | None = None,
    device: str = "auto",
    progress: bool = False,
    **settings: Any,
) -> Results:
    """Run an active learning experiment on images, write it to `out` and return its results.

    The arguments are those of `pc_osal.run`; `data` is a data set name or a `Dataset` of uint8
    images [n, H, W, 3]. `settings` default to the values that `image-osal run` uses for `data` and
    `preset`. `backbone` is `resnet18`, `classifier32`, or `FILE.py:NAME` for normalized float
    images [B, 3, H, W].
    """
    resolved_preset, settings = _apply_recipe("run", data, preset, settings)
    return ImageExperiment(out, data, root, resolved_preset, device, progress).run(
        RunSettings(**settings), backbone
    )


def recognize(
    out: str | Path,
    data: str | Dataset = "demo",
    *,
    root: str | Path | None = None,
    unknowns: Unknowns = None,
    model: str | Path | None = None,
    starting_models: str | Path | None = None,
    preset: str | ImagePreset = "cpu",
    backbone: str | None = None,
    device: str = "auto",
    progress: bool = False,
    **settings: Any,
) -> Results:
    """Run an open-set recognition experiment on images, write it to `out` and return its results.

    The arguments are those of `pc_osal.recognize`, with the defaults of `image-osal recognize`.
    `unknowns` is a data set, its name, or a dictionary with the keys `name`, `root` and,
    optionally, `classes`, the number of its classes to use.
    """
    resolved_preset, settings = _apply_recipe("recognize", data, preset, settings)
    experiment = ImageExperiment(out, data, root, resolved_preset, device, progress)
    return experiment.recognize(
        RecognizeSettings(**settings), unknowns, model, starting_models, backbone
    )


def _apply_recipe(
    subcommand: str, data: str | Dataset, preset: str | ImagePreset, settings: dict[str, Any]
) -> tuple[ImagePreset, dict[str, Any]]:
    name = data if isinstance(data, str) else data.name
    resolved_preset = find_preset(preset, name, subcommand)
    defaults = build_recipe(subcommand, resolved_preset.name, name)
    defaults.pop("preset", None)
    return resolved_preset, merge_recipes(defaults, settings)


@dataclass
class ImageExperiment(Experiment):
    model_type = ImageModel
    unknown_sets = UNKNOWN_SETS

    preset: ImagePreset

    def prepare_inputs(self) -> tuple[Dataset, Backbone, dict[str, Any]]:
        if self.preset.network is None:
            checkpoint = self.preset.features.checkpoint.pin_revision()
            self.preset = self.preset.with_revision(checkpoint.revision)
        dataset, backbone, config = super().prepare_inputs()
        config["medium"] = ImageModel.modality_name
        if backbone.extractor:
            features = self.preset.features
            config |= {"pretrained": features.model, "features": get_unpinned_key(features)}
        return dataset, backbone, config

    def load_dataset(self, name: str) -> Dataset:
        return load_dataset(name, self.root, self.preset.size, self.progress)

    def load_unknowns(
        self, options: dict[str, Any], known: Dataset, settings: RecognizeSettings
    ) -> Dataset:
        return load_unknowns(known, settings, **options, progress=self.progress)

    def describe_dataset(self, dataset: Dataset) -> dict[str, Any]:
        return {"subset": is_subset(dataset)}

    def describe_unknowns(self, unknowns: Dataset) -> dict[str, Any]:
        is_class_subset = bool(unknowns.test.parent_rows)
        return {"classes": len(np.unique(unknowns.test.labels)) if is_class_subset else None}

    def build_backbone(self, dataset: Dataset) -> Backbone:
        return image_backbone(self.preset, self.device)

    def build_model(self, classifier: Classifier, dataset: Dataset) -> ImageModel:
        return ImageModel(classifier, self.preset)
