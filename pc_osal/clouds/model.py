"""The stored point-cloud classifier."""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor

from pc_osal.clouds.axis_classifier import AxisClassifier
from pc_osal.clouds.backbones import shape_backbone, uses_upright_descriptor
from pc_osal.clouds.features import GeometryPreprocessor
from pc_osal.clouds.geometry import UP_AXES
from pc_osal.clouds.preprocessing import (
    CloudPreprocessor,
    get_normalized_point_count,
    map_masks_to_input,
    rotate_z_up,
)
from pc_osal.clouds.presets import Preset
from pc_osal.clouds.view_imputation import ViewImputer
from pc_osal.data import Prediction
from pc_osal.datasets.preprocessing import RawSamples, convert_to_numpy
from pc_osal.errors import InputError, require_choice
from pc_osal.modality.stored_model import StoredModel
from pc_osal.models.backbone import Backbone
from pc_osal.models.pointnet.network import PointNet
from pc_osal.models.training import map_batches
from pc_osal.storage.archives import add_key_prefix, select_key_prefix
from pc_osal.storage.lazy_rows import LazyRows, map_rows
from pc_osal.storage.streaming import StreamedTensor


@dataclass
class ShapeModel(StoredModel):
    """A trained classifier that preprocesses in-memory clouds in the same way as files.

    Its methods accept [B, N, C], one [N, C] cloud or a list of clouds. The first three columns are
    x, y and z, in any unit and at any offset. Clouds are z-up unless a method's `up_axis` argument
    specifies their axis; `model.up_axis` is that of the training files. A project's model also
    detects each cloud that is y-up instead of z-up or the reverse, as the project does for files,
    unless `up_axis` differs from `model.up_axis`.
    """

    modality_name = "shapes"

    preset: Preset
    up_axis: str
    """The up axis of the training files."""
    point_count: int | None = None
    """The number of points per training cloud; None if the model file does not record it."""
    axis_classifier: AxisClassifier | None = field(default=None, repr=False)
    """Detects the up axis of each cloud; None if the model does not."""
    view_imputer: ViewImputer | None = field(default=None, repr=False)
    """For a project's model with the preset `views`, supplies the views of sparse clouds."""

    def __post_init__(self) -> None:
        self.preset = self.preset.pin_revision()
        preprocessor = self.classifier.scorer.backbone.preprocessor
        if self.point_count is None and isinstance(preprocessor, CloudPreprocessor):
            self.point_count = preprocessor.training_point_count

    def predict(
        self, samples: RawSamples, progress: bool = False, *, up_axis: str | None = None
    ) -> Prediction:
        """Classify clouds or, with a feature extractor, a feature matrix [n, D].

        A higher `unknown_score` in the result means that a sample is more likely to be unknown.
        """
        return super().predict(self._orient_clouds(samples, up_axis), progress)

    def predict_adapted(
        self, samples: RawSamples, progress: bool = False, *, up_axis: str | None = None
    ) -> tuple[Prediction, str]:
        """Adapt to `samples` with `ossl_plus`; return the prediction and an adaptation note."""
        return super().predict_adapted(self._orient_clouds(samples, up_axis), progress)

    def critical_points(self, clouds: RawSamples, *, up_axis: str | None = None) -> Any:
        """Return bool [B, N]: the points that determine PointNet's global feature.

        The masks index the points of `clouds`. Clouds of different sizes give a list of masks.
        """
        scorer = self.classifier.scorer
        network = scorer.network
        if not isinstance(network, PointNet):
            raise InputError(
                f"critical_points requires a PointNet, but this model with preset"
                f" '{self.preset.name}' has none. Use the preset 'cpu' or 'paper'."
            )
        inputs = scorer.backbone.encode(
            self.classifier.preprocess_samples(self._orient_clouds(clouds, up_axis))
        )
        masks = map_batches(lambda batch: [network.critical_points(batch)], inputs)[0]
        return map_masks_to_input(clouds, masks.cpu().numpy())

    def _impute_features(self, samples: RawSamples) -> RawSamples:
        if self.view_imputer is None:
            return samples
        features = self.classifier.preprocess_samples(samples)
        if isinstance(features, StreamedTensor):
            return features
        if not isinstance(features, LazyRows):
            features = convert_to_numpy(features, "samples")
        return map_rows(features, self.view_imputer.impute_views)

    def _orient_clouds(self, samples: RawSamples, up_axis: str | None) -> RawSamples:
        """Return `samples` z-up. As for files, resampling precedes the rotation."""
        if up_axis is not None:
            require_choice("up_axis", up_axis, UP_AXES)
        if up_axis == "none" and self.up_axis != "none":
            raise InputError(
                f"up_axis='none' requires a model trained on arbitrary poses; this one has "
                f"up_axis='{self.up_axis}'. Pass the up axis of the clouds."
            )
        if self.axis_classifier and up_axis in (None, self.up_axis):
            return self._orient_by_detection(samples, self.axis_classifier, up_axis or "z")
        is_ambiguous = up_axis is None and self.up_axis in ("x", "y")
        if not is_ambiguous and up_axis not in ("x", "y"):
            return samples
        preprocessor = self.classifier.scorer.backbone.preprocessor
        if isinstance(preprocessor, GeometryPreprocessor) and up_axis is not None:
            # Any feature count lets a wide matrix pass unchanged; the scorer validates its width.
            return replace(preprocessor, up_axis=up_axis)(samples, feature_count=-1)
        clouds: Any = self.classifier.preprocess_samples(samples)
        if np.ndim(clouds) == 2 and clouds is samples:  # A feature matrix has no axes.
            return clouds
        if up_axis is not None:
            return rotate_z_up(clouds, up_axis)
        if get_normalized_point_count(samples) is None:
            warnings.warn(
                f"The clouds are treated as z-up, but the training files were {self.up_axis}-up. "
                f"Pass up_axis='{self.up_axis}' or up_axis='z'.",
                stacklevel=3,
            )
        return clouds

    def _orient_by_detection(
        self, samples: RawSamples, axis_classifier: AxisClassifier, up_axis: str
    ) -> RawSamples:
        """Return `samples` z-up, or their features if the detection computes those anyway."""
        scorer = self.classifier.scorer
        preprocessor = scorer.backbone.preprocessor
        assert isinstance(preprocessor, CloudPreprocessor)
        feature_count = None if scorer.network or not scorer.space else len(scorer.space.centre)
        clouds = CloudPreprocessor.__call__(preprocessor, samples, feature_count)
        if isinstance(clouds, StreamedTensor) or np.ndim(clouds) == 2:
            return clouds
        axes, descriptors = axis_classifier.detect_axes(clouds, up_axis)
        if uses_upright_descriptor(scorer.backbone):
            return descriptors
        if isinstance(preprocessor, GeometryPreprocessor):
            return replace(preprocessor, up_axis=axes)(samples)
        return rotate_z_up(clouds, axes)

    def _to_archive(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        description, tensors = super()._to_archive()
        if axis_classifier := description.pop("axis_classifier"):
            tensors |= add_key_prefix("axis_classifier", axis_classifier._asdict())
        if view_imputer := description.pop("view_imputer"):
            tensors |= add_key_prefix("view_imputer", view_imputer._asdict())
        return description, tensors

    @classmethod
    def _from_archive(
        cls, path: Path | str, description: dict[str, Any], tensors: dict[str, Tensor], device: str
    ) -> Self:
        model = super()._from_archive(path, description, tensors, device)
        if fields := select_key_prefix("axis_classifier", tensors):
            model.axis_classifier = AxisClassifier(**fields)
        if fields := select_key_prefix("view_imputer", tensors):
            model.view_imputer = ViewImputer(**fields)
        return model

    @classmethod
    def _restore_fields(
        cls, description: dict[str, Any], device: str
    ) -> tuple[Backbone, dict[str, Any]]:
        preset, up_axis = Preset.from_dict(description["preset"]), description["up_axis"]
        backbone = shape_backbone(preset, up_axis != "none", device)
        assert isinstance(backbone.preprocessor, CloudPreprocessor)
        backbone.preprocessor = replace(
            backbone.preprocessor, training_point_count=description.get("point_count")
        )
        return backbone, {"preset": preset, "up_axis": up_axis}
