"""Embeddings of images and of descriptions, from a frozen model that is loaded on first use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.errors import InputError
from pc_osal.models.int8 import supports_int8
from pc_osal.models.pretrained.checkpoint import Checkpoint
from pc_osal.models.pretrained.loading import load_image_tower, load_text_tower
from pc_osal.models.pretrained.vector_cache import load_or_compute_vectors

ENCODER_VERSION = 1
"""Increment this when the embeddings of the same model and input change."""

_DEFAULT_IMAGE_SIZE = 224
_CPU_PIXELS_PER_BATCH = 2**18
_ACCELERATOR_PIXELS_PER_BATCH = 2**21
_TEXTS_PER_BATCH = 16


@dataclass(frozen=True)
class PretrainedEncoder:
    """Maps images and, with an image-text model, descriptions to unit vectors in one space.

    Attributes:
        checkpoint: The model.
        templates: Sentences with `{}` for a description, whose embeddings are averaged.
        merge_tokens: Whether SigLIP merges similar patches, which suits rendered views.
    """

    checkpoint: Checkpoint
    templates: tuple[str, ...] = ("{}",)
    merge_tokens: bool = False

    @property
    def image_size(self) -> int:
        """The side length, in pixels, of the images that the model was trained on."""
        config = self.checkpoint.read_config("preprocessor_config.json")
        size = config.get("crop_size") or config.get("size") or {}
        return size if isinstance(size, int) else size.get("height", _DEFAULT_IMAGE_SIZE)

    def embed_images(self, images: Tensor) -> Tensor:
        """Return float32 [n, D] on the device of uint8 `images` [n, size, size, 3]."""
        batches = images.split(_get_batch_size(images))
        return torch.cat([*map(self._embed_image_batch, batches)])

    def embed_images_cached(self, images: Tensor) -> Tensor:
        """Return `embed_images(images)`. The model is loaded only for images that are new to it."""
        precision = "int8" if supports_int8(images.device) else "float32"
        vectors = load_or_compute_vectors(
            self._get_cache_name(f"{'merged' if self.merge_tokens else 'images'}-{precision}"),
            [image.tobytes() for image in images.numpy(force=True)],
            lambda indices: self._embed_image_batch(images[indices]).numpy(force=True),
            _get_batch_size(images),
        )
        return torch.from_numpy(vectors).to(images.device)

    def embed_descriptions(self, descriptions: Sequence[str]) -> Tensor:
        """Return float32 [n, D] on the CPU for class names or phrases. Each sentence is cached."""
        sentences = [
            template.format(normalize_description(description))
            for description in descriptions
            for template in self.templates
        ]
        vectors = load_or_compute_vectors(
            self._get_cache_name("texts"),
            [sentence.encode() for sentence in sentences],
            lambda indices: self._embed_sentences([sentences[index] for index in indices]),
            _TEXTS_PER_BATCH,
        )
        by_template = torch.from_numpy(vectors).unflatten(0, (-1, len(self.templates)))
        return functional.normalize(by_template.mean(1))

    def _get_cache_name(self, kind: str) -> str:
        return f"{self.checkpoint.pin_revision().key}-{kind}-v{ENCODER_VERSION}"

    @torch.no_grad()
    def _embed_image_batch(self, images: Tensor) -> Tensor:
        model, mean, std, has_pooler = load_image_tower(
            self.checkpoint.pin_revision(), images.device, self.merge_tokens
        )
        means, deviations = torch.tensor([mean, std], device=images.device)[..., None, None]
        pixels = (images.permute(0, 3, 1, 2) / 255 - means) / deviations
        try:
            if hasattr(model, "get_text_features"):
                outputs = model.get_image_features(pixel_values=pixels)
            else:
                outputs = model(pixel_values=pixels)
        except (ValueError, TypeError, AssertionError) as error:
            raise InputError(
                f"{self.checkpoint.name} failed on an input size of {images.shape[1]} pixels. Set "
                "preset.features.size (--image-size, for a project) to the model's input size, or "
                f"select another model. {error}"
            ) from error
        pooled = outputs.get("pooler_output") if has_pooler else None
        embeddings = outputs.last_hidden_state[:, 0] if pooled is None else pooled
        return functional.normalize(embeddings.flatten(1))

    @torch.no_grad()
    def _embed_sentences(self, sentences: list[str]) -> np.ndarray:
        model, tokenizer = load_text_tower(self.checkpoint.pin_revision())
        # SigLIP was trained on unmasked padding, and pools its last token. CLIP ignores padding.
        tokens = tokenizer(
            sentences,
            padding="max_length",
            max_length=model.config.text_config.max_position_embeddings,
            truncation=True,
            return_tensors="pt",
        )
        outputs = model.get_text_features(input_ids=tokens["input_ids"])
        return functional.normalize(outputs.pooler_output).numpy()


def normalize_description(text: str) -> str:
    """Return a name such as `PottedPlant` or `A potted_plant.` as `potted plant`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_-]", " ", text).lower().rstrip(". ").split()
    has_article = len(words) > 1 and words[0] in ("a", "an", "the")
    return " ".join(words[has_article:]).encode(errors="replace").decode()


def _get_batch_size(images: Tensor) -> int:
    is_cpu = images.device.type == "cpu"
    pixel_count = _CPU_PIXELS_PER_BATCH if is_cpu else _ACCELERATOR_PIXELS_PER_BATCH
    return max(1, pixel_count // (images.shape[1] * images.shape[2]))
