"""Point-cloud experiments: the functions behind the `run` and `recognize` subcommands."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pc_osal.clouds.backbones import shape_backbone
from pc_osal.clouds.datasets.loading import DATASETS, load_dataset
from pc_osal.clouds.model import ShapeModel
from pc_osal.clouds.presets import Preset, find_preset
from pc_osal.clouds.sampling import POINT_COUNT
from pc_osal.clouds.shifts import shift_clouds
from pc_osal.data import Dataset
from pc_osal.datasets.preprocessing import Preprocessor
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
    up_axis: str | None = None,
    columns: str | int | None = None,
    preset: str | Preset = "cpu",
    backbone: str | None = None,
    device: str = "auto",
    progress: bool = False,
    **settings: Any,
) -> Results:
    """Run or resume active learning against hidden labels.

    Writes the same files as `pc-osal run`, except the report; see `pc_osal.write_report(out)`.

    Args:
        out: The output directory.
        data: A `Dataset`, or a name to pass to `load_dataset` with `root`, `up_axis` and `columns`.
        backbone: The network, in place of the preset's: `pointnet`, `dgcnn`, or `FILE.py:NAME`, an
            `nn.Module` whose constructor takes an output count and which maps [B, N, 3] to logits.
        settings: Fields of `RunSettings`.
    """
    experiment = ShapeExperiment(
        out, data, root, find_preset(preset), device, progress, up_axis, columns
    )
    return experiment.run(RunSettings(**settings), backbone)


def recognize(
    out: str | Path,
    data: str | Dataset = "demo",
    *,
    root: str | Path | None = None,
    up_axis: str | None = None,
    columns: str | int | None = None,
    unknowns: Unknowns = None,
    model: str | Path | None = None,
    starting_models: str | Path | None = None,
    preset: str | Preset = "cpu",
    backbone: str | None = None,
    device: str = "auto",
    progress: bool = False,
    **settings: Any,
) -> Results:
    """Train a closed-set model, adapt it to the test split, and evaluate it before and after.

    Writes the same files as `pc-osal recognize`, except the report; see
    `pc_osal.write_report(out)`.

    Args:
        out: The output directory.
        data: A `Dataset`, or a name to pass to `load_dataset` with `root`, `up_axis` and `columns`.
        unknowns: A second data set that supplies the unknown samples: a `Dataset`, its name, or the
            `name`, `root`, `up_axis` and `columns` arguments of `load_dataset`.
        model: An experiment directory or a model file to start from, instead of `preset`.
        starting_models: A cache directory for experiments that would train the same initial model.
        backbone: As for `run`. A stored `model` of a user's network requires it too.
        settings: Fields of `RecognizeSettings`.
    """
    experiment = ShapeExperiment(
        out, data, root, find_preset(preset), device, progress, up_axis, columns
    )
    return experiment.recognize(
        RecognizeSettings(**settings), unknowns, model, starting_models, backbone
    )


@dataclass
class ShapeExperiment(Experiment):
    model_type = ShapeModel
    unknown_sets = DATASETS
    shift_split = shift_clouds

    preset: Preset
    up_axis: str | None
    columns: str | int | None = None

    def prepare_inputs(self) -> tuple[Dataset, Backbone, dict[str, Any]]:
        self.preset = self.preset.pin_revision()
        dataset, backbone, config = super().prepare_inputs()
        if self.columns is not None:
            config["data"]["columns"] = str(self.columns)
        return dataset, backbone, config

    def load_dataset(self, name: str) -> Dataset:
        point_count = max(POINT_COUNT, self.preset.network.points if self.preset.network else 0)
        return load_dataset(
            name, self.root, self.up_axis, point_count, self.progress, columns=self.columns
        )

    def load_unknowns(
        self, options: dict[str, Any], known: Dataset, settings: RecognizeSettings
    ) -> Dataset:
        return load_dataset(
            **options, num_points=known.test.samples.shape[1], progress=self.progress
        )

    def describe_dataset(self, dataset: Dataset) -> dict[str, Any]:
        return {"up_axis": dataset.up_axis}

    def build_backbone(self, dataset: Dataset) -> Backbone:
        backbone = shape_backbone(self.preset, dataset.up_axis != "none", self.device)
        # A `Dataset` is preprocessed already, and its clouds are used unchanged.
        return replace(backbone, preprocessor=Preprocessor())

    def build_model(self, classifier: Classifier, dataset: Dataset) -> ShapeModel:
        return ShapeModel(classifier, self.preset, dataset.up_axis, dataset.train.samples.shape[1])
