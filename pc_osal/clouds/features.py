"""Shape features that need a shape's full geometry: a rendered view's embedding, and its size."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.clouds.preprocessing import (
    CloudPreprocessor,
    get_normalized_point_count,
    open_cloud_geometries,
    rotate_z_up,
)
from pc_osal.datasets.preprocessing import RawSamples
from pc_osal.errors import InputError
from pc_osal.models.features import FeatureExtractor
from pc_osal.models.pretrained.checkpoint import Checkpoint
from pc_osal.models.pretrained.encoder import ENCODER_VERSION, PretrainedEncoder
from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.streaming import StreamedTensor, validate_samples

VIEWS_VERSION = 2
"""Increment this when the view part of the same geometry changes."""
SIZE_VERSION = 1
SIZE_WIDTH = 3

VIEW_TEMPLATES = ("a 3d model of a {}.", "a gray 3d render of a {}.", "a {}.")

_BATCH_SIZE = 40
"""Bounds the geometries in memory, and the time between updates of the progress bar."""
_SPARSE_POINT_COUNT, _DENSE_POINT_COUNT = 2048, 16_384
_SPARSE_VIEW_WEIGHT = 1 / 100
"""The factor for the view's default weight in a pool of sparse clouds, whose splats are blobs."""
_SPARSITY_SCALE = 1e-3
"""The view part's last column is this times `compute_sparsity`, too little to affect distances."""
_MIN_RELATIVE_SIZE = 0.01
"""Added to each size, in radii of the cloud, so that a flat shape has a finite logarithm."""


def create_view_encoder(checkpoint: Checkpoint) -> PretrainedEncoder:
    return PretrainedEncoder(checkpoint, VIEW_TEMPLATES, merge_tokens=True)


def verify_view_model(checkpoint: Checkpoint, device: str | torch.device) -> None:
    """Raise `InputError` unless `checkpoint` embeds a blank view, now or in an earlier call."""
    encoder = create_view_encoder(checkpoint)
    shape = (1, encoder.image_size, encoder.image_size, 3)
    encoder.embed_images_cached(torch.zeros(shape, dtype=torch.uint8, device=device))


def extend_extractor(
    base: FeatureExtractor, checkpoint: Checkpoint | None, use_size: bool, upright: bool
) -> FeatureExtractor:
    """Return an extractor whose parts are the view, the features of `base`, and the size.

    Args:
        base: An extractor of clouds [n, N, 3].
        checkpoint: The pretrained model that embeds the view; None omits the view.
        use_size: Whether to append `compute_log_sizes`.
        upright: True for z-up shapes, False for shapes in arbitrary poses.
    """
    if checkpoint is None and not use_size:
        return base
    encoder = create_view_encoder(checkpoint.pin_revision()) if checkpoint else None
    base_width = base.extract(torch.eye(3)[None]).shape[1]
    keys, widths = [base.key], [base_width]
    if encoder:
        keys.insert(0, f"views{VIEWS_VERSION}.{ENCODER_VERSION}-{encoder.checkpoint.key}")
        widths.insert(0, -1)
    if use_size:
        keys.append(f"size{SIZE_VERSION}")
        widths.append(SIZE_WIDTH)
    features = _GeometryFeatures(base, encoder, use_size, upright, sum(widths[1:]))
    return FeatureExtractor(
        features.extract,
        base.key and "-".join(map(str, keys)),
        tuple(widths),
        features.encode_text if encoder and encoder.checkpoint.has_text_tower else None,
        rate_parts=features.rate_parts if encoder else None,
        uses_geometry=True,
        batch_size=_BATCH_SIZE,
    )


@dataclass(frozen=True)
class _GeometryFeatures:
    base: FeatureExtractor
    encoder: PretrainedEncoder | None
    use_size: bool
    upright: bool
    width_after_view: int

    def extract(self, clouds: Tensor, geometries: Sequence[Geometry] | None = None) -> Tensor:
        """Return [n, D] for normalized `clouds` [n, N, 3], which replace missing `geometries`."""
        parts = [self.base.extract(clouds)]
        points = clouds.float().numpy(force=True)
        if geometries is None:
            geometries = [*map(Geometry, points)]
        if self.use_size:
            sizes = compute_log_sizes(points, [shape.scale for shape in geometries], self.upright)
            parts.append(torch.from_numpy(sizes).to(clouds.device))
        if self.encoder:
            size = self.encoder.image_size
            views = torch.from_numpy(np.stack([render_gray_view(g, size) for g in geometries]))
            embeddings = self.encoder.embed_images_cached(views.to(clouds.device))
            sparsities = embeddings.new_tensor([*map(compute_sparsity, geometries)])
            parts[:0] = embeddings, _SPARSITY_SCALE * sparsities[:, None]
        return torch.cat(parts, 1)

    def encode_text(self, descriptions: Sequence[str]) -> Tensor:
        assert self.encoder is not None
        embeddings = self.encoder.embed_descriptions(descriptions)
        return functional.pad(embeddings, (0, 1 + self.width_after_view))

    def rate_parts(self, features: Tensor) -> list[float]:
        sparsity = read_sparsities(features[:, : -self.width_after_view]).mean().item()
        return [_SPARSE_VIEW_WEIGHT ** min(max(sparsity, 0), 1), 1, *[1] * self.use_size]


@dataclass(frozen=True, kw_only=True)
class GeometryPreprocessor(CloudPreprocessor):
    """Converts in-memory clouds to features [n, D], before resampling loses density and size."""

    extractor: FeatureExtractor
    device: str | torch.device
    use_size: bool
    up_axis: str | np.ndarray = "z"

    def __call__(self, samples: RawSamples, feature_count: int | None = None) -> Any:
        clouds = super().__call__(samples, feature_count)
        if isinstance(clouds, StreamedTensor) or np.ndim(clouds) == 2:
            return clouds
        if self.use_size and get_normalized_point_count(samples):
            warnings.warn(
                "The model uses metric size (use_size), but the clouds are normalized to the unit "
                "sphere. Pass them in the unit of the training data.",
                stacklevel=4,
            )
        return self.extractor.compute_features(
            validate_samples(rotate_z_up(clouds, self.up_axis)),
            self.device,
            geometries=open_cloud_geometries(samples, self.up_axis),
        )


def compute_sparsity(geometry: Geometry) -> float:
    """Return 1 for a sparse cloud and 0 for a mesh or a dense cloud; logarithmic in between."""
    if geometry.triangles is not None:
        return 0.0
    bounds = np.log([_SPARSE_POINT_COUNT, _DENSE_POINT_COUNT])
    return float(np.interp(np.log(len(geometry.points)), bounds, [1, 0]))


def read_sparsities(views: Tensor) -> Tensor:
    """Return [n]: the result of `compute_sparsity` that each of the view parts [n, V] records."""
    return views[:, -1] / _SPARSITY_SCALE


def render_gray_view(geometry: Geometry, size: int) -> np.ndarray:
    """Return the model's input, uint8 [size, size, 3].

    Colors are omitted, so that a shape has the same features in formats with and without them.
    """
    from pc_osal.rendering.renderer import render_view  # Other presets do not require Pillow.

    return render_view(replace(geometry, colors=None, face_colors=None), size=size)


def compute_log_sizes(
    clouds: np.ndarray, scales: Sequence[float | None], upright: bool
) -> np.ndarray:
    """Return float32 [n, 3]: the natural logarithms of three sizes, in the source files' unit.

    If `upright`, they are the height and the standard deviations along the two horizontal principal
    axes; otherwise the standard deviations along all three. The larger deviation comes first.

    Args:
        clouds: Normalized clouds [n, N, 3].
        scales: For each cloud, the length of one unit in its source file.
    """
    if None in scales:
        raise InputError(
            "use_size (--use-size) requires each shape's metric size, but some are only available "
            "normalized. A project of an earlier release requires its source files: `add` them "
            "again. An experiment requires data=folder, with class directories of shape files."
        )
    centered = clouds - clouds.mean(axis=1, keepdims=True, dtype=np.float64)
    columns = centered[..., :2] if upright else centered
    variances = np.linalg.eigvalsh(columns.transpose(0, 2, 1) @ columns / clouds.shape[1])
    sizes = np.sqrt(variances[:, ::-1].clip(0))
    if upright:
        sizes = np.column_stack([np.ptp(centered[..., 2], axis=1), sizes])
    return np.log((sizes + _MIN_RELATIVE_SIZE) * np.array(scales)[:, None]).astype(np.float32)
