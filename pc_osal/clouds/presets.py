"""The settings of point-cloud models, and the named presets. Does not import torch."""

import copy
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pc_osal.errors import InputError, require_at_least, require_choice
from pc_osal.models.pretrained.checkpoint import (
    DEFAULT_IMAGE_TEXT_MODEL,
    Checkpoint,
    resolve_model_name,
)
from pc_osal.settings import Energy, Training


@dataclass
class Network:
    """The arguments of `pc_osal.PointNet`, and the number of input points per cloud."""

    points: int = 1024
    """The number of each cloud's points that the network reads."""
    widths: list[int] = field(default_factory=lambda: [64, 128, 1024])
    """The channels of the per-point layers."""
    head: list[int] = field(default_factory=lambda: [512, 256])
    """The widths of the dense layers."""
    input_transform: bool = True
    """Whether a T-Net transforms the points."""
    feature_transform: bool = True
    """Whether a T-Net transforms the per-point features."""
    dropout: float = 0.3
    """The dropout probability of the dense layers."""
    orthogonality: float = 0.001
    """The weight of the feature transform's orthogonality penalty."""
    mixed_precision: bool | None = None
    """If true, a GPU runs the per-point layers in bfloat16. If false, a CPU uses no int8 search."""
    architecture: str | None = None
    """A key of `NETWORKS`, or `FILE.py:NAME`; None selects `pointnet`."""

    def __post_init__(self) -> None:
        require_at_least("network.points", self.points, 1)
        require_at_least("the number of network.widths", len(self.widths), 3)
        require_at_least("each width of the network", min(*self.widths, *self.head), 1)
        if not 0 <= self.dropout < 1:
            raise InputError(f"network.dropout must be at least 0 and below 1; got {self.dropout}.")


@dataclass
class Features:
    """The pretrained model that embeds a rendered view of each shape."""

    model: str = DEFAULT_IMAGE_TEXT_MODEL
    """A Hugging Face model name or a local directory."""
    revision: str | None = None
    """A commit on Hugging Face. None selects the cached one or else the latest, and records it."""

    def __post_init__(self) -> None:
        self.model = resolve_model_name(self.model)

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.revision)


@dataclass
class Preset:
    name: str
    """Identifies the preset in results."""
    network: Network | None
    """None selects a feature extractor with a kernel head."""
    training: Training = field(default_factory=Training)
    energy: Energy = field(default_factory=Energy)
    extractor: str | None = None
    """A key of `EXTRACTORS`; None selects `descriptor`."""
    features: Features | None = None
    """If set, the embedding of a rendered view precedes the features of `extractor`."""
    use_size: bool | None = None
    """If true, each shape's metric size follows the features of `extractor`."""

    def __post_init__(self) -> None:
        if self.network and (self.use_size or self.features):
            raise InputError(
                f"{'use_size' if self.use_size else 'features'} requires a preset with fixed "
                f"features, 'instant' or 'views'; got '{self.name}', which trains a network."
            )

    def pin_revision(self) -> "Preset":
        """Return a copy that records the revision of its pretrained model, downloading it."""
        if self.features is None:
            return self
        revision = self.features.checkpoint.pin_revision().revision
        return replace(self, features=replace(self.features, revision=revision))

    @classmethod
    def from_dict(cls, settings: dict[str, Any]) -> "Preset":
        """Create a preset from the output of `dataclasses.asdict`."""
        network = settings["network"] and Network(**settings["network"])
        return cls(
            settings["name"],
            network,
            Training(**settings["training"]),
            Energy(**settings["energy"]),
            settings.get("extractor"),
            Features(**settings["features"]) if settings.get("features") else None,
            settings.get("use_size"),
        )


PRESETS = {
    "cpu": Preset(
        "cpu",
        Network(256, [32, 64, 512], [256, 128], input_transform=False, feature_transform=False),
        Training(learning_rate=0.002, max_steps=500),
    ),
    "paper": Preset("paper", Network()),
    "instant": Preset("instant", None, Training(learning_rate=0.003, batch_size=64, max_steps=200)),
}
PRESETS["views"] = replace(copy.deepcopy(PRESETS["instant"]), name="views", features=Features())


def find_preset(preset: str | Preset) -> Preset:
    """Return an independent copy of `preset`, which is a `Preset` or a key of `PRESETS`."""
    if isinstance(preset, Preset):
        return Preset.from_dict(asdict(preset))  # Revalidates fields set after construction.
    require_choice("preset", preset, PRESETS)
    return copy.deepcopy(PRESETS[preset])
