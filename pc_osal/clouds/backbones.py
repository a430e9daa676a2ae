"""Construction of point-cloud backbones from presets."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor, nn

from pc_osal.clouds.augmentation import augment_clouds, subsample_points
from pc_osal.clouds.features import GeometryPreprocessor, extend_extractor
from pc_osal.clouds.preprocessing import CloudPreprocessor
from pc_osal.clouds.presets import Network, Preset, find_preset
from pc_osal.errors import InputError, require_choice
from pc_osal.models.backbone import Backbone, Transform
from pc_osal.models.classifier import Classifier
from pc_osal.models.custom_network import CustomNetwork
from pc_osal.models.descriptor import DESCRIPTOR_VERSION, describe
from pc_osal.models.dgcnn import Dgcnn
from pc_osal.models.features import FeatureExtractor
from pc_osal.models.pointnet.network import PointNet
from pc_osal.replay import replayable
from pc_osal.runtime.user_code import is_code_reference

if TYPE_CHECKING:
    from pc_osal.clouds.model import ShapeModel


def create_pointnet(settings: Network, output_count: int) -> nn.Module:
    arguments = asdict(settings)
    del arguments["points"], arguments["architecture"]
    return PointNet(output_count, **arguments)


def create_dgcnn(settings: Network, output_count: int) -> nn.Module:
    """Return a DGCNN scaled by `settings.widths`; the defaults give the published widths."""
    first, *_, middle, pooled = settings.widths
    edge_widths = first, first, middle, 2 * middle
    return Dgcnn(output_count, edge_widths, pooled, settings.head, settings.dropout)


def create_descriptor(upright: bool) -> FeatureExtractor:
    key = f"descriptor{DESCRIPTOR_VERSION}-{'upright' if upright else 'any-pose'}"
    return FeatureExtractor(partial(describe, upright=upright), key)


def uses_upright_descriptor(backbone: Backbone) -> bool:
    """Return whether the features of `backbone` are the upright descriptor, and nothing else."""
    return backbone.extractor is not None and backbone.extractor.key == create_descriptor(True).key


NETWORKS: dict[str, Callable[[Network, int], nn.Module]] = {
    "pointnet": create_pointnet,
    "dgcnn": create_dgcnn,
}
"""Factories by `Network.architecture`. Each takes the settings and the number of outputs."""
EXTRACTORS: dict[str, Callable[[bool], FeatureExtractor]] = {"descriptor": create_descriptor}
"""Factories by `Preset.extractor`. Each takes whether the clouds are upright."""


def shape_backbone(preset: str | Preset, upright: bool = True, device: str = "auto") -> Backbone:
    """Create the backbone of `preset` for clouds [n, N, 3].

    Args:
        preset: A `Preset`, or a key of `PRESETS`.
        upright: True for z-up clouds, False for clouds in arbitrary poses.
        device: A torch device name, or `auto`.
    """
    preset = find_preset(preset).pin_revision()
    backbone = partial(
        Backbone,
        training=preset.training,
        energy=preset.energy,
        device=device,
        preprocessor=CloudPreprocessor(),
        create_model=partial(_create_model, preset, upright),
    )
    extractor_name = preset.extractor or "descriptor"
    require_choice("preset.extractor", extractor_name, EXTRACTORS)
    extractor = EXTRACTORS[extractor_name](upright)
    extractor = extend_extractor(
        replace(extractor, extract=partial(_transform_clouds, extractor.extract)),
        preset.features.checkpoint if preset.features else None,
        bool(preset.use_size),
        upright,
    )
    fixed = backbone(extract=extractor)
    if extractor.uses_geometry:
        fixed.preprocessor = GeometryPreprocessor(
            extractor=extractor, device=fixed.device, use_size=bool(preset.use_size)
        )
    if preset.network is None:
        return fixed
    architecture, point_count = preset.network.architecture or "pointnet", preset.network.points
    network: Callable[[int], nn.Module]
    if is_code_reference(architecture):
        network = CustomNetwork(architecture)
    else:
        require_choice("backbone or preset.network.architecture", architecture, NETWORKS)
        network = partial(NETWORKS[architecture], preset.network)
    return backbone(
        network=network,
        augment=replayable(
            partial(
                _transform_clouds, partial(augment_clouds, point_count=point_count, upright=upright)
            )
        ),
        prepare=partial(_transform_clouds, partial(subsample_points, point_count=point_count)),
        fixed=fixed,
    )


def _create_model(preset: Preset, upright: bool, classifier: Classifier) -> "ShapeModel":
    from pc_osal.clouds.model import ShapeModel  # That module imports this one.

    return ShapeModel(classifier, preset, "z" if upright else "none")


def _transform_clouds(transform: Transform, clouds: Tensor) -> Tensor:
    if clouds.ndim != 3 or clouds.shape[2] != 3:
        raise InputError(f"clouds must be shaped [n, points, 3]; got {list(clouds.shape)}.")
    return transform(clouds.float())
