"""The serializable image classifier."""

from dataclasses import dataclass
from typing import Any

from image_osal.backbones import image_backbone
from image_osal.presets import ImagePreset
from image_osal.pretrained import get_unpinned_key
from pc_osal.modality.stored_model import StoredModel
from pc_osal.models.backbone import Backbone


@dataclass
class ImageModel(StoredModel):
    """An open-set image classifier with its preset.

    Input is a uint8 batch [n, H, W, C], one image or a list of images, and is resized as image
    files are.
    """

    modality_name = "images"

    preset: ImagePreset

    def __post_init__(self) -> None:
        if self.preset.network is None:
            self.preset = self.preset.with_revision(self.preset.features.checkpoint.find_revision())

    @classmethod
    def _restore_fields(
        cls, description: dict[str, Any], device: str
    ) -> tuple[Backbone, dict[str, Any]]:
        preset = ImagePreset.from_dict(description["preset"])
        if description["extractor"] and description["extractor"] == get_unpinned_key(
            preset.features
        ):
            description["extractor"] = None  # Up to 0.4.0, the revision was not recorded.
        return image_backbone(preset, device), {"preset": preset}
