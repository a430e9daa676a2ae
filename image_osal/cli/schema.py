"""Hydra's structured configs, and the config groups that are defined in Python."""

from dataclasses import dataclass, field
from itertools import product

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from image_osal.datasets.names import DATASETS, DIGIT_OUTLIERS, PHOTO_OUTLIERS
from image_osal.presets import PRESETS, ImagePreset
from image_osal.recipes import Recipe, build_recipe
from pc_osal.cli.schema import BaseRecognizeSchema, BaseRunSchema, Source, store_schemas


@dataclass
class Unknowns(Source):
    classes: int | None = None
    """The number of its classes to use. If None, all of them."""


@dataclass(kw_only=True)
class ImageSettings:
    data: Source = field(default_factory=Source)
    preset: ImagePreset = MISSING


@dataclass(kw_only=True)
class Run(BaseRunSchema, ImageSettings):
    pass


@dataclass(kw_only=True)
class Recognize(BaseRecognizeSchema, ImageSettings):
    unknowns: Unknowns = field(default_factory=Unknowns)


def _make_benchmark_recipe(
    data: str, known_ratio: float | None = None, **unknowns: object
) -> Recipe:
    settings: Recipe = {"defaults": [{"override /data": data}]}
    if unknowns:
        settings |= {"known_ratio": known_ratio, "unknowns": {"root": "${data.root}", **unknowns}}
    return settings


BENCHMARKS = {
    **{data: _make_benchmark_recipe(data) for data in ("mnist", "svhn", "cifar10", "tinyimagenet")},
    **{
        f"cifar+{n}": _make_benchmark_recipe("cifar10", 0.4, name="cifar100", classes=n)
        for n in (10, 50)
    },
    **{f"mnist-{name}": _make_benchmark_recipe("mnist", 1.0, name=name) for name in DIGIT_OUTLIERS},
    **{
        f"cifar10-{name}": _make_benchmark_recipe("cifar10", 1.0, name=name)
        for name in PHOTO_OUTLIERS
    },
}


def register_schema() -> None:
    store_schemas(Run, Recognize, PRESETS)
    store = ConfigStore.instance()
    for name, settings in BENCHMARKS.items():
        store.store(name, settings, group="benchmark", package="_global_", replace=True)
    for subcommand, name, data in product(("run", "recognize"), PRESETS, DATASETS):
        settings = build_recipe(subcommand, name, data)
        store.store(
            f"{subcommand}-{name}-{data}",
            settings,
            group="common/recipe",
            package="_global_",
            replace=True,
        )
