"""A point-cloud project's settings, and the steps that depend on them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from pc_osal.clouds.geometry import UP_AXES, turn_each_z_up
from pc_osal.clouds.presets import PRESETS, Features, Preset
from pc_osal.errors import InputError, require_choice
from pc_osal.labeling.cloud_modality import SHAPES
from pc_osal.labeling.projects.settings import (
    DEFAULT_PRESET,
    TEXT_PRESET,
    Detection,
    Options,
    ProjectMedium,
    StoredPool,
)
from pc_osal.runtime.extras import format_install_command
from pc_osal.runtime.messages import format_count, format_list
from pc_osal.storage.lazy_rows import LazyRows, Rows, create_object_array

if TYPE_CHECKING:
    from pc_osal.clouds.ingest import IngestedClouds
    from pc_osal.clouds.model import ShapeModel
    from pc_osal.datasets.ingestion import Ingested
    from pc_osal.datasets.preprocessing import RawSamples
    from pc_osal.labeling.pool_axes import PoolAxes
    from pc_osal.modality.stored_model import StoredModel
    from pc_osal.models.backbone import Backbone
    from pc_osal.models.classifier import Classifier
    from pc_osal.models.duplicates import DuplicateTest
    from pc_osal.storage.streaming import Inputs

_MIN_SHAPES_FOR_AXIS_WARNING = 30
"""With fewer shapes, the absence of a common up axis is not significant."""
_PROJECT_AXIS = "-"
_MAX_INSPECTED_SHAPES = 20


@dataclass(frozen=True)
class ShapeSettings(ProjectMedium):
    """The settings of a point-cloud project.

    Clouds are stored in their files' coordinate system and rotated when loaded, so `up_axis` can be
    changed later. Per-file options such as `{"up_axis": "y"}` override it. Otherwise the option
    `sample_axes` does, which has the detected axis of each sample, or `-` for `up_axis`.
    """

    modality = SHAPES
    has_geometry = True

    up_axis: str | None = None
    """None until the up axis has been detected."""
    use_size: bool | None = None
    """If true, each shape's size in its file's unit is a feature, with `instant` and `views`."""
    detect_axes: bool | None = None
    """If true, y-up shapes in a z-up project are detected and turned, and the reverse.

    `init` makes it true by default. It is None in a project of an earlier release.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.up_axis is not None:
            require_choice("up_axis", self.up_axis, UP_AXES)

    def validate_changes(self, changes: Mapping[str, Any], has_embeddings: bool) -> None:
        super().validate_changes(changes, has_embeddings)
        if self.use_size and (has_embeddings or not self.has_fixed_features):
            cause = "`embeddings`" if has_embeddings else f"preset '{self.preset}'"
            raise InputError(
                f"use_size extends the built-in features of the presets '{DEFAULT_PRESET}' and"
                f" '{TEXT_PRESET}', so it cannot be combined with {cause}. Pass --no-use-size."
            )

    @property
    def _preset(self) -> Preset:
        preset = PRESETS[self.preset]
        features = preset.features and Features(str(self.feature_model), self.feature_revision)
        return replace(preset, features=features, use_size=self.use_size or None)

    @property
    def upright(self) -> bool:
        return self.up_axis != "none"

    def bind_inputs(self, paths: Sequence[Path], columns: str | int | None) -> Self:
        bound = copy(self)
        # These are not fields, because fields are stored with the project.
        vars(bound)["_read_arguments"] = {"roots": paths, "columns": columns}
        return bound

    def read_samples(self, files: list[Path], progress: bool) -> tuple[Ingested, list[str]]:
        return self._read_clouds(files, progress=progress)

    def read_with_geometry(
        self, files: list[Path], progress: bool, cache: bool = True
    ) -> tuple[Ingested, list[str]]:
        ingested, notes = self._read_clouds(
            files, progress=progress, keep_geometry=True, cache=cache
        )
        if self.use_size:
            from pc_osal.clouds.units import compare_format_sizes

            notes += compare_format_sizes(ingested)
        return ingested, notes

    def _read_clouds(self, files: list[Path], **arguments: Any) -> tuple[IngestedClouds, list[str]]:
        from pc_osal.clouds.ingest import read_clouds

        ingested = read_clouds(files, **arguments, **vars(self).get("_read_arguments", {}))
        notes = []
        if dropped := ingested.dropped_points:
            notes.append(
                f"Dropped {format_count(sum(dropped.values()), 'point')} (NaN or infinite,"
                " `0 0 0` for no return, or stray)"
                f" from {format_count(len(dropped), 'shape')}, such as {min(dropped)}."
            )
        if omissions := [f"{source}: {text}" for source, text in ingested.omissions.items()]:
            notes.append(
                f"Read {format_count(len(omissions), 'shape')} in part; if `view` shows gaps,"
                f" export the file again:{format_list(omissions, max_count=10)}"
            )
        return ingested, notes

    def preprocess_arrays(self, samples: RawSamples) -> Rows:
        from pc_osal.clouds.preprocessing import preprocess_clouds

        return preprocess_clouds(samples)  # `prepare_samples` applies the rotation.

    def infer_settings(self, ingested: Ingested) -> tuple[Self, list[str]]:
        """Return the settings with a detected `up_axis` if it is None, and messages."""
        from pc_osal.clouds.up_axis import guess_usual_axis

        declared_axis = Counter(ingested.get_up_axes()).most_common(1)[0][0]
        detected_axis = guess_usual_axis(ingested.rows, self.up_axis or declared_axis)
        settings = replace(self, detect_axes=self.detect_axes is not False)
        command = f"pc-osal configure PROJECT --up-axis {detected_axis if self.up_axis else 'AXIS'}"
        if self.up_axis is None:
            if detected_axis == "none":
                finding = (
                    "The shapes share no clear up axis, so any pose is allowed (up axis none)."
                )
                advice = f"If they do stand upright, `{command}` gives a better model."
            else:
                finding = f"The shapes look {detected_axis}-up, so the up axis is {detected_axis}."
                advice = f"If they lie on their sides in `pc-osal view`, use `{command}`."
            return replace(settings, up_axis=detected_axis), [f"{finding} {advice}"]
        warning = _format_axis_warning(self.up_axis, detected_axis, len(ingested.rows))
        return settings, [
            f"{warning} Look with `pc-osal view`; `{command}` changes it."
        ] if warning else []

    def get_recommendations(self, ingested: Ingested) -> list[str]:
        geometries = self.open_geometries(ingested, {})
        if self.preset != DEFAULT_PRESET or geometries is None:
            return []
        inspected = geometries[:: len(geometries) // _MAX_INSPECTED_SHAPES + 1]
        if 2 * sum(geometry.triangles is not None for geometry in inspected) <= len(inspected):
            return []
        is_installed = find_spec("transformers") is not None
        return [
            f"For meshes, `pc-osal configure PROJECT --preset {TEXT_PRESET}` is recommended: it"
            " learns from the class names too, and needs far fewer labels. It downloads 1.5 GB"
            " once, and takes about 0.3 s a shape on one core."
            + ("" if is_installed else f" First run `{format_install_command('pretrained')}`.")
        ]

    def validate_options(self, up_axis: str | None = None) -> dict[str, Any]:
        if up_axis is None:
            return {}
        require_choice("up_axis", up_axis, UP_AXES)
        if up_axis == "none" and self.upright:
            raise InputError(
                "up_axis='none' (arbitrary poses) requires a model with up_axis='none', but this"
                f" model is for upright shapes (up_axis={self.up_axis!r}). Pass the files' up axis,"
                " or change a project with `pc-osal configure --up-axis none`."
            )
        return {} if up_axis == "none" else {"up_axis": up_axis}

    def get_warnings(self, clouds: Rows, options: Options) -> list[str]:
        """Return a warning if the up axis detected in `clouds` differs from the configured one."""
        from pc_osal.clouds.up_axis import guess_usual_axis

        if not self.upright:
            return []
        up_axis = self._get_up_axis(options)
        detected_axis = guess_usual_axis(clouds, up_axis)
        if self._detects_axes and up_axis == self.up_axis and detected_axis in ("y", "z"):
            return []
        warning = _format_axis_warning(up_axis, detected_axis, len(clouds))
        return [f"{warning} --up-axis gives the axis of these files."] if warning else []

    def get_input_warnings(self, model: StoredModel, inputs: Rows) -> list[str]:
        space = model.classifier.scorer.space
        if not (model.preset.use_size and space):
            return []
        from pc_osal.clouds.units import compare_feature_sizes

        return compare_feature_sizes(inputs, space.centre.numpy(force=True))

    @property
    def _detects_axes(self) -> bool:
        return bool(self.detect_axes) and self.up_axis in ("y", "z")

    def detect_options(
        self,
        reference: StoredModel | StoredPool,
        clouds: Rows,
        declared_axes: Sequence[str | None],
        options: Options,
        progress: bool,
        joins_pool: bool = False,
    ) -> Detection:
        """Detect each cloud's axis, unless `options` name another axis than the project's.

        Any `up_axis` option is final for clouds that join the pool, so that a user can correct it.
        """
        up_axis = self._get_up_axis(options)
        if not self._detects_axes or up_axis != self.up_axis or (joins_pool and options):
            return Detection(options)
        declared = np.array([axis or up_axis for axis in declared_axes] or [up_axis] * len(clouds))
        if not isinstance(reference, StoredPool):
            model = cast("ShapeModel", reference)
            result = model.axis_classifier and model.axis_classifier.detect_axes(
                clouds, up_axis, declared, progress=progress
            )
        else:
            result = self._open_pool(reference).detect_axes(clouds, declared, progress, joins_pool)
        if not result:
            return Detection(options)
        from pc_osal.clouds.backbones import uses_upright_descriptor

        axes, descriptors = result
        backbone = (
            self.backbone if isinstance(reference, StoredPool) else model.classifier.scorer.backbone
        )
        features = descriptors if uses_upright_descriptor(backbone) else None
        if (axes == up_axis).all():
            return Detection(options, features)
        notes = [
            f"Turned upright the shapes that look {axis}-up instead of {up_axis}-up:"
            f" {count:,} of {len(axes):,}."
            for axis, count in Counter(axes[axes != up_axis].tolist()).items()
        ]
        letters = "".join(np.where(axes == up_axis, _PROJECT_AXIS, axes))
        return Detection({"sample_axes": letters}, features, notes)

    def complete_model(self, model: StoredModel, pool: StoredPool, inputs: Inputs) -> StoredModel:
        from pc_osal.clouds.view_imputation import ViewImputer

        model = cast("ShapeModel", model)
        if self.preset == TEXT_PRESET and (extractor := self.backbone.extractor):
            imputer = ViewImputer.from_pool(inputs, extractor.part_widths)
            model = replace(model, view_imputer=imputer)
        if not self._detects_axes:
            return model
        return replace(model, axis_classifier=self._open_pool(pool).load_classifier())

    def _open_pool(self, pool: StoredPool) -> PoolAxes:
        from pc_osal.labeling.pool_axes import PoolAxes

        axes = [np.broadcast_to(self._get_up_axes(b.options), b.size) for b in pool.blocks]
        return PoolAxes(
            [*map(pool.files.open_samples, pool.blocks)],
            np.concatenate([np.empty(0, "U1"), *axes]),
            self._get_up_axis({}),
            pool.files.cache_directory,
        )

    def prepare_samples(self, clouds: np.ndarray, options: Options) -> np.ndarray:
        """Rotate `clouds` [n, points, 3] to z-up, as models and viewers expect."""
        return turn_each_z_up(clouds, self._get_up_axes(options))

    def decode_geometries(
        self, blobs: np.ndarray, clouds: np.ndarray, options: Options
    ) -> np.ndarray:
        from pc_osal.clouds.shape_geometry import decode_geometries, turn_geometry_z_up

        geometries = decode_geometries(blobs, clouds)
        up_axes = np.broadcast_to(self._get_up_axes(options), len(geometries))
        return create_object_array([*map(turn_geometry_z_up, geometries, up_axes, strict=True)])

    def open_array_geometries(self, samples: RawSamples, options: Options) -> LazyRows:
        from pc_osal.clouds.preprocessing import open_cloud_geometries

        return open_cloud_geometries(samples, self._get_up_axes(options))

    def _get_up_axis(self, options: Options) -> str:
        return options.get("up_axis", self.up_axis)

    def _get_up_axes(self, options: Options) -> str | np.ndarray:
        """Return the up axis of all samples with `options`, or that of each."""
        up_axis = self._get_up_axis(options)
        if "sample_axes" not in options or "up_axis" in options or not self._detects_axes:
            return up_axis
        return np.array([*options["sample_axes"].replace(_PROJECT_AXIS, up_axis)], "U1")

    @property
    def duplicate_test(self) -> DuplicateTest:
        from pc_osal.clouds.duplicates import ShapeDuplicateTest

        return ShapeDuplicateTest()

    def _create_backbone(self) -> Backbone:
        from pc_osal.clouds.backbones import shape_backbone

        return shape_backbone(self._preset, self.upright)

    def require_features(self, model: StoredModel | None = None) -> None:
        if model is None and self._preset.features:
            from pc_osal.clouds.features import verify_view_model

            verify_view_model(self._preset.features.checkpoint, self.backbone.device)

    def get_input_key(self, options: Options) -> str:
        suffix = "" if isinstance(self._get_up_axes(options), str) else "-detected"
        return f"{super().get_input_key(options)}-up-{self._get_up_axis(options)}{suffix}"

    def create_model(self, classifier: Classifier) -> ShapeModel:
        from pc_osal.clouds.model import ShapeModel

        return ShapeModel(classifier, self._preset, self._get_up_axis({}))

    @classmethod
    def from_model(cls, model: ShapeModel) -> Self:
        return cls(
            detect_axes=model.axis_classifier is not None,
            up_axis=model.up_axis,
            use_size=model.preset.use_size,
        )


def _format_axis_warning(axis: str, detected_axis: str, shape_count: int) -> str:
    if detected_axis == axis or (
        detected_axis == "none" and shape_count < _MIN_SHAPES_FOR_AXIS_WARNING
    ):
        return ""
    finding = "show no clear up axis" if detected_axis == "none" else f"look {detected_axis}-up"
    return f"The up axis is taken to be {axis}, but the shapes {finding}."
