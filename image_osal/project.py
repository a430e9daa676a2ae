"""A project of images: `image_osal.Project`, and its stored settings."""

from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from image_osal.modality import IMAGES
from image_osal.presets import (
    PHOTO_SIZE,
    Features,
    ImagePreset,
    find_preset,
)
from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.models.pretrained.checkpoint import require_pretrained_extra
from pc_osal.runtime.messages import format_count

if TYPE_CHECKING:
    from image_osal.model import ImageModel
    from pc_osal.datasets.ingestion import Ingested
    from pc_osal.datasets.preprocessing import RawSamples
    from pc_osal.modality.stored_model import StoredModel
    from pc_osal.models.backbone import Backbone
    from pc_osal.models.classifier import Classifier
    from pc_osal.models.duplicates import DuplicateTest
    from pc_osal.storage.lazy_rows import Rows

_MIN_PHOTO_SIDE = 160
_MAX_MEASURED_FILES = 200


@dataclass(frozen=True)
class Images(ProjectMedium):
    modality = IMAGES

    image_size: int | None = None
    """The side length, in pixels, of the stored images, which are the input of `feature_model`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        Features(size=self._size)  # Validates `image_size`.

    @property
    def _size(self) -> int:
        return Features.size if self.image_size is None else self.image_size

    @property
    def _preset(self) -> ImagePreset:
        features = Features(str(self.feature_model), self._size, self.feature_revision)
        return replace(find_preset(self.preset, "folder"), features=features)

    def replace_settings(self, **settings: Any) -> Self:
        if (changed := super().replace_settings(**settings)).image_size != self.image_size:
            raise InputError(
                "image_size cannot be changed: the project stores its images at "
                f"{self.image_size} pixels; got {changed.image_size}. For another size, create a "
                "new project and import this project's `labels` output."
            )
        return changed

    def resolve_read_settings(self, files: list[Path]) -> tuple[Self, list[str]]:
        from image_osal.decoding import read_longer_side, suppress_pillow_warnings

        if self.image_size is not None:
            return self, []
        with suppress_pillow_warnings():
            sides = list(
                filter(None, map(read_longer_side, files[:: len(files) // _MAX_MEASURED_FILES + 1]))
            )
        # Only the default model is known to be accurate on small images.
        if self.feature_model != Features.model or median(sides or [0]) >= _MIN_PHOTO_SIDE:
            return replace(self, image_size=PHOTO_SIZE), []
        return replace(self, image_size=Features.size), [
            f"Most of the images are small, so models see them at {Features.size} pixels, which is"
            f" faster. If larger ones will follow, start again with --image-size {PHOTO_SIZE}."
        ]

    def read_samples(self, files: list[Path], progress: bool) -> tuple[Ingested, list[str]]:
        from image_osal.reading import read_images

        read = read_images(files, self._size, progress, cache=False)
        if not read.dropped:
            return read, []
        count, example = format_count(len(read.dropped), "file"), min(read.dropped)
        return read, [f"Took only the first frame or page of {count}, such as {example}."]

    def preprocess_arrays(self, samples: RawSamples) -> Rows:
        from image_osal.preprocessing import ImagePreprocessor

        return ImagePreprocessor(self._size, max_stored_size=0)(samples)

    @property
    def duplicate_test(self) -> DuplicateTest:
        from image_osal.duplicates import ImageDuplicateTest

        return ImageDuplicateTest()

    def _create_backbone(self) -> Backbone:
        from image_osal.backbones import image_backbone

        return image_backbone(self._preset)

    def require_features(self, model: StoredModel | None = None) -> None:
        if self.has_fixed_features:
            require_pretrained_extra()
            backbone = model.classifier.scorer.backbone if model else self.backbone
            backbone.encode(np.zeros((1, self._size, self._size, 3), np.uint8))

    def prepare_training_inputs(self, samples: np.ndarray) -> np.ndarray:
        import torch

        from image_osal.pixels import resize_images

        return resize_images(torch.from_numpy(samples), self._preset.size).numpy()

    def create_model(self, classifier: Classifier) -> ImageModel:
        from image_osal.model import ImageModel

        return ImageModel(classifier, self._preset)

    @classmethod
    def from_model(cls, model: ImageModel) -> Self:
        return cls("cpu" if model.preset.network else "instant", image_size=model.preset.size)


class Project(BaseProject):
    """An image labeling project, stored in a directory; create one with `Project.init`.

    `init` and `configure` accept `preset`, `feature_model`, `feature_revision` and, with the preset
    `views`, `class_prompts`; see `ProjectMedium`. Only `init` accepts `image_size`.
    """

    settings_type = Images

    def _label_batch(self, batch: QueriedBatch, annotator: str | None) -> None:
        from pc_osal.labeling.app.server import run_app

        run_app(self, annotator, batch_ids=[item.sample_id for item in batch.items])
