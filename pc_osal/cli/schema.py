"""Hydra's structured configs, derived from the library's settings classes."""

from collections.abc import Mapping
from dataclasses import dataclass

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from pc_osal.settings import RecognizeSettings, RunSettings


@dataclass
class Source:
    """The data set that the `data` or `unknowns` node selects."""

    name: str | None = None
    """The name of the data set."""
    root: str | None = None
    """Its directory. If None, a published data set is downloaded."""


@dataclass(kw_only=True)
class ExecutionSettings:
    backbone: str | None = None
    """Sets `preset.network.architecture`: a built-in network, or `FILE.py:NAME`."""
    device: str = "auto"
    """`cpu`, `cuda:N`, or `auto` for the first GPU that can compute and otherwise the CPU."""
    threads: int | None = None
    """The number of CPU threads, which affects rounding. If None, torch's default."""
    out: str = MISSING
    """The output directory. In a sweep, it receives a subdirectory for each job."""


@dataclass(kw_only=True)
class BaseRunSchema(RunSettings, ExecutionSettings):
    """The base schema of `run`; a modality's subclass adds `data` and `preset`."""

    strategy: str = RunSettings.strategy


@dataclass(kw_only=True)
class BaseRecognizeSchema(RecognizeSettings, ExecutionSettings):
    """The base schema of `recognize`; a modality's subclass adds `data`, `preset`, `unknowns`."""

    model: str | None = None
    """A run's directory or a model file to start from, with its preset and known classes."""
    starting_models: str | None = None
    """A directory in which experiments share the networks that they would train identically."""


def store_schemas(run: type, recognize: type, presets: Mapping[str, object]) -> None:
    store = ConfigStore.instance()
    store.store("run_schema", run, replace=True)
    store.store("recognize_schema", recognize, replace=True)
    for name, preset in presets.items():
        store.store(name, preset, group="preset", replace=True)
