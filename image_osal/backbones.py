"""Construction of an image `Backbone` from a preset."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from image_osal.pixels import convert_to_rgb, normalize_images, resize_images
from image_osal.preprocessing import ImagePreprocessor
from image_osal.presets import ImagePreset, find_preset
from image_osal.pretrained import PretrainedFeatures, create_image_text_extractor
from pc_osal.models.backbone import Backbone
from pc_osal.models.classifier import Classifier
from pc_osal.models.custom_network import CustomNetwork
from pc_osal.replay import replayable
from pc_osal.runtime.user_code import is_code_reference

if TYPE_CHECKING:
    from image_osal.model import ImageModel


def image_backbone(preset: str | ImagePreset, device: str = "auto") -> Backbone:
    """Return the backbone of `preset` on `device`, for uint8 RGB or gray images of any size."""
    resolved_preset = find_preset(preset)
    backbone = partial(
        Backbone,
        training=resolved_preset.training,
        energy=resolved_preset.energy,
        device=device,
        preprocessor=ImagePreprocessor(
            resolved_preset.size, max(resolved_preset.size, resolved_preset.features.size)
        ),
        create_model=partial(_create_model, resolved_preset),
    )
    if resolved_preset.name == "views":
        feature_backbone = backbone(extract=create_image_text_extractor(resolved_preset.features))
    else:
        features = PretrainedFeatures(resolved_preset.features)
        feature_backbone = backbone(extract=features, extractor_name=features.name)
    if resolved_preset.network is None:
        return feature_backbone
    # Imported lazily: these modules import torchvision, which loads as slowly as torch.
    from image_osal.augmentation import augment_images
    from image_osal.networks import make_network

    size, architecture = resolved_preset.size, resolved_preset.network.architecture
    augment_batch = partial(_transform_images, augment_images, (resolved_preset.augmentation, size))
    return backbone(
        network=CustomNetwork(architecture)
        if is_code_reference(architecture)
        else partial(make_network, resolved_preset.network),
        # RandAugment samples its operations on the host, so a CUDA graph cannot replay it.
        augment=replayable(augment_batch)
        if resolved_preset.augmentation.magnitude is None
        else augment_batch,
        prepare=partial(_transform_images, resize_images, (size,)),
        fixed=feature_backbone,
    )


def _transform_images(
    transform: Callable[..., Tensor], arguments: tuple[object, ...], images: Tensor
) -> Tensor:
    return normalize_images(transform(convert_to_rgb(images), *arguments))


def _create_model(preset: ImagePreset, classifier: Classifier) -> "ImageModel":
    from image_osal.model import ImageModel  # That module imports this one.

    return ImageModel(classifier, preset)
