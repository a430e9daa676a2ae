"""Hydra's structured configs for point-cloud experiments."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from pc_osal.cli.schema import BaseRecognizeSchema, BaseRunSchema, Source, store_schemas
from pc_osal.clouds.presets import PRESETS, Preset


@dataclass
class ShapeSource(Source):
    up_axis: str | None = None
    """`x`, `y`, `z` or `none`. If None, it is the declared axis, or else an estimate."""
    columns: str | None = None
    """For `folder`, the layout of tables without a header, as in `--columns`: `5` or `t,x,y,z`."""


@dataclass(kw_only=True)
class ShapeFields:
    data: ShapeSource = field(default_factory=ShapeSource)
    preset: Preset = MISSING


@dataclass(kw_only=True)
class RunSchema(BaseRunSchema, ShapeFields):
    pass


@dataclass(kw_only=True)
class RecognizeSchema(BaseRecognizeSchema, ShapeFields):
    unknowns: ShapeSource = field(default_factory=ShapeSource)


def register_schema() -> None:
    store_schemas(RunSchema, RecognizeSchema, PRESETS)
