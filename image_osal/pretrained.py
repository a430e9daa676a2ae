"""The features of images from a frozen, pretrained model."""

from functools import partial

from torch import Tensor

from image_osal.pixels import convert_to_rgb, resize_images
from image_osal.presets import Features
from pc_osal.models.features import FeatureExtractor
from pc_osal.models.pretrained.encoder import ENCODER_VERSION, PretrainedEncoder

FEATURES_VERSION = 1
"""Increment this when the features for the same model and size change."""

_PHOTO_TEMPLATES = ("a photo of a {}.", "this is a photo of {}.", "a {}.")
_BATCH_SIZE = 40
"""For the slower image-text models, it bounds the time between updates of the progress bar."""


class PretrainedFeatures:
    """Maps uint8 images [n, H, W, C] to the model's L2-normalized pooled output [n, D]."""

    def __init__(self, settings: Features) -> None:
        self.settings = settings
        self._encoder = PretrainedEncoder(settings.checkpoint)

    @property
    def name(self) -> str | None:
        """The cache key; None while the model's revision is unknown."""
        return _format_key(self.settings.checkpoint.key, self.settings.size)

    def __call__(self, images: Tensor) -> Tensor:
        return self._encoder.embed_images(resize_images(convert_to_rgb(images), self.settings.size))


def get_unpinned_key(settings: Features) -> str | None:
    """Return the key without the revision, as in the runs and models of releases up to 0.4.0."""
    return _format_key(settings.checkpoint.unpinned_key, settings.size)


def _format_key(checkpoint_key: str | None, size: int) -> str | None:
    return checkpoint_key and f"pretrained{FEATURES_VERSION}-{checkpoint_key}-{size}px"


def create_image_text_extractor(settings: Features) -> FeatureExtractor:
    """Return the extractor of `views`: it also encodes class names, and caches each image."""
    encoder = PretrainedEncoder(settings.checkpoint.pin_revision(), _PHOTO_TEMPLATES)
    return FeatureExtractor(
        partial(_embed_images, encoder, encoder.image_size),
        f"views{ENCODER_VERSION}-{encoder.checkpoint.key}-{settings.size}px",
        encode_text=encoder.embed_descriptions if encoder.checkpoint.has_text_tower else None,
        batch_size=_BATCH_SIZE,
    )


def _embed_images(encoder: PretrainedEncoder, size: int, images: Tensor) -> Tensor:
    return encoder.embed_images_cached(resize_images(convert_to_rgb(images), size))
