"""Image model settings and the named presets. This module does not import torch."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from image_osal.recipes import build_recipe, merge_recipes
from pc_osal.errors import InputError, require_at_least, require_choice
from pc_osal.models.pretrained.checkpoint import (
    DEFAULT_IMAGE_TEXT_MODEL,
    Checkpoint,
    resolve_model_name,
)
from pc_osal.runtime.user_code import is_code_reference
from pc_osal.settings import Energy, Training

MAX_SIZE = 1024
MAX_MAGNITUDE = 30
PHOTO_SIZE = 224
"""The input side length, in pixels, that most pretrained models were trained with."""
NETWORKS = {
    "resnet18": "image_osal.networks:ResNet18",
    "classifier32": "image_osal.networks:Classifier32",
}
"""Classes by `ImageNetwork.architecture`, imported on first use."""


@dataclass
class ImageNetwork:
    architecture: str = "resnet18"
    """`resnet18`, `classifier32` (Vaze et al., ICLR 2022), or `FILE.py:NAME`."""
    size: int = 32
    """The side length, in pixels, of the square that images are resized to."""
    width: int = 64
    """Channels of the first stage."""
    stride: int = 1
    """The stride of the first convolution; 2 reduces the computation to a quarter."""
    mixed_precision: bool = True
    """Whether to use bfloat16 on hardware that supports it."""

    def __post_init__(self) -> None:
        if not is_code_reference(self.architecture):
            require_choice("network.architecture", self.architecture, NETWORKS)
        _require_between("network.size", self.size, 8, MAX_SIZE)
        require_at_least("network.width", self.width, 1)
        require_at_least("network.stride", self.stride, 1)


@dataclass
class Augmentation:
    padding: int = 4
    """The padding of the random crop, in pixels."""
    flip: bool = True
    """Whether to flip images horizontally at random."""
    magnitude: int | None = None
    """RandAugment's magnitude M, with one operation per image; None disables RandAugment."""
    turn_and_shift: bool = True
    """Whether RandAugment's operations include rotation and translation."""

    def __post_init__(self) -> None:
        _require_between("augmentation.padding", self.padding, 0, MAX_SIZE)
        if self.magnitude is not None:
            _require_between("augmentation.magnitude", self.magnitude, 0, MAX_MAGNITUDE)


@dataclass
class Features:
    """The frozen model. In a network preset, only `mqnet` and `e2oal` load it."""

    model: str = "facebook/dinov2-small"
    """A Hugging Face model name or a local directory."""
    size: int = 98
    """The input side length. On CIFAR, DINOv2 is much more accurate at 98 than at 84 or 112."""
    revision: str | None = None
    """A commit on Hugging Face. None selects the cached one or else the latest, and records it."""

    def __post_init__(self) -> None:
        _require_between("features.size", self.size, 8, MAX_SIZE)
        self.model = resolve_model_name(self.model)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.revision)


def _make_image_energy() -> Energy:
    return Energy(known_margin=-23.0, unknown_margin=-5.0, scorer_margin=-20.0)


@dataclass
class ImagePreset:
    name: str
    """Identifies the preset in results."""
    network: ImageNetwork | None
    """None selects pretrained features and a kernel head."""
    training: Training = field(default_factory=Training)
    augmentation: Augmentation = field(default_factory=Augmentation)
    features: Features = field(default_factory=Features)
    energy: Energy = field(default_factory=_make_image_energy)

    @property
    def size(self) -> int:
        """The side length, in pixels, that image files are resized to."""
        return (self.network or self.features).size

    def with_revision(self, revision: str | None) -> "ImagePreset":
        return replace(self, features=replace(self.features, revision=revision))

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "ImagePreset":
        """Build a preset from the output of `dataclasses.asdict`."""
        return cls(
            settings["name"],
            settings["network"] and ImageNetwork(**settings["network"]),
            Training(**settings["training"]),
            Augmentation(**settings["augmentation"]),
            Features(**settings["features"]),
            Energy(**settings["energy"]),
        )


def _require_between(setting: str, value: int, minimum: int, maximum: int) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{setting} must be between {minimum} and {maximum:,}; got {value}.")


PRESETS = {
    "cpu": ImagePreset(
        "cpu",
        ImageNetwork(width=16, stride=2),
        Training(learning_rate=0.003, batch_size=64, max_steps=150),
        Augmentation(padding=2),
    ),
    "paper": ImagePreset(
        "paper",
        ImageNetwork(),
        Training("sgd", learning_rate=0.01, weight_decay=5e-4, batch_size=128),
    ),
    "instant": ImagePreset(
        "instant", None, Training(learning_rate=0.003, batch_size=64, max_steps=200)
    ),
    "views": ImagePreset(
        "views",
        None,
        Training(learning_rate=0.003, batch_size=64, max_steps=200),
        features=Features(DEFAULT_IMAGE_TEXT_MODEL, PHOTO_SIZE),
    ),
}


def find_preset(preset: str | ImagePreset, data: str = "", verb: str = "run") -> ImagePreset:
    """Return a copy of `preset` that is safe to modify.

    A preset name is resolved with the overrides for the data set `data` and the subcommand `verb`,
    "run" or "recognize". An `ImagePreset` is validated and copied without overrides.
    """
    if isinstance(preset, ImagePreset):
        return ImagePreset.from_dict(asdict(preset))  # revalidates modified fields
    if not isinstance(preset, str):
        raise InputError(
            "preset must be a preset name or an ImagePreset from image_osal.find_preset; got "
            f"{type(preset).__name__}."
        )
    require_choice("preset", preset, PRESETS)
    require_choice("verb", verb, ("run", "recognize"))
    overrides = build_recipe(verb, preset, data).get("preset", {})
    return ImagePreset.from_dict(merge_recipes(asdict(PRESETS[preset]), overrides))
