"""Training and experiment settings, validated on construction. This module imports no torch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pc_osal.errors import InputError, require_at_least, require_choice

FIXED_SPLIT_COUNT = 5
ADAPT_METHODS = ("ossl_plus", "ossl", "batchnorm", "none")
CLASSIFIERS = ("strategy", "cross_entropy", "kernel")
TEST_SHIFTS = ("none", "crop", "noise", "sparse", "rotate")


@dataclass
class Training:
    """Settings for training after each labeled batch, with cosine learning-rate decay."""

    optimizer: str = "adam"
    """`adam` or `sgd`."""
    learning_rate: float = 0.001
    """The initial rate, which decays along a cosine."""
    momentum: float = 0.9
    """Used by `sgd` only."""
    weight_decay: float = 0.0
    """The optimizer's weight decay."""
    batch_size: int = 32
    """The number of samples per step."""
    epochs: int = 200
    """The number of passes over the labeled samples per cycle."""
    max_steps: int | None = None
    """An upper bound on the step count that `epochs` implies."""
    warm_start: bool = True
    """Whether weights persist between cycles. The optimizer and schedule always restart."""

    def __post_init__(self) -> None:
        require_choice("training.optimizer", self.optimizer, ("adam", "sgd"))
        require_at_least("training.batch_size", self.batch_size, 2)
        require_at_least("training.epochs", self.epochs, 1)
        require_at_least("training.learning_rate", self.learning_rate, 0)
        require_at_least("training.weight_decay", self.weight_decay, 0)
        if self.max_steps is not None:
            require_at_least("training.max_steps", self.max_steps, 1)

    def count_steps(self, sample_count: int, batch_size: int) -> int:
        """Return the step count for `sample_count` samples in batches of `batch_size`."""
        step_count = self.epochs * math.ceil(sample_count / batch_size)
        return min(step_count, self.max_steps or step_count)


@dataclass
class Energy:
    """EB-OSAL's settings, with the paper's symbols and its values for point clouds."""

    known_margin: float = -10.0
    """delta_k, which is also the threshold of the likely-known set."""
    unknown_margin: float = -2.0
    """delta_u, the energy above which EKUS pushes pseudo-unknowns."""
    scorer_margin: float = -8.0
    """delta_s, the energy below which ESS keeps labeled samples."""
    contrastive_weight: float = 0.2
    """lambda, the weight of EKUS's contrastive loss."""
    negative_learning_weight: float = 0.2
    """gamma, the weight of EKUS's negative learning."""
    scorer_margin_weight: float = 0.1
    """alpha, the weight of ESS's margin loss."""
    energy_weight: float = 0.1
    """beta, the weight of the energy in the query score."""
    pseudo_unknown_share: float = 0.05
    """rho, the fraction of the pool that is mined as pseudo-unknowns."""
    cross_entropy_weight: float = 1.0
    """The weight in the EKUS loss, as in the authors' code; 0 gives equation 5 exactly."""
    mining_passes: int = 1
    """Pseudo-unknown mining passes per cycle; the authors' code mines in every epoch."""

    def __post_init__(self) -> None:
        require_at_least("energy.mining_passes", self.mining_passes, 1)
        if not 0 < self.pseudo_unknown_share <= 1:
            raise InputError(
                "energy.pseudo_unknown_share must be above 0 and at most 1; got "
                f"{self.pseudo_unknown_share}."
            )


@dataclass(kw_only=True)
class OpenSetSettings:
    """Settings that select the known classes and the evaluation split."""

    known_ratio: float = 0.2
    """The fraction of the classes that are known."""
    seed: int = 0
    """Draws the known classes, the initial labels and the weights, equally for every method."""
    split: int | None = None
    """The index of a fixed set of known classes; if None, they are sampled using `seed`."""
    validation_share: float = 0.0
    """If above 0, this fraction of the training split is evaluated instead of the test split."""
    known_classes: list[str] | None = None
    """The names of the known classes. They replace `known_ratio` and `split`."""
    test_shift: str = "none"
    """Alters the evaluated clouds, seeded: `crop` cuts off a quarter of the points by a plane,
    `noise` adds Gaussian noise of 0.02, `sparse` keeps 256 points, `rotate` applies any rotation.
    """

    def __post_init__(self) -> None:
        require_choice("test_shift", self.test_shift, TEST_SHIFTS)
        if (names := self.known_classes) is not None:
            self.known_classes = list(dict.fromkeys(map(str, names)))
            if isinstance(names, str) or len(self.known_classes) < 2:
                raise InputError(f"known_classes must list at least 2 classes; got {names!r}.")
            if self.split is not None:
                raise InputError(
                    f"split={self.split} conflicts with known_classes={names}, because both select "
                    "the known classes. Omit one."
                )
        if not 0 < self.known_ratio <= 1:
            raise InputError(f"known_ratio must be above 0 and at most 1; got {self.known_ratio}.")
        require_at_least("seed", self.seed, 0)
        if self.split is not None and self.split not in range(FIXED_SPLIT_COUNT):
            raise InputError(f"split must be 0 to {FIXED_SPLIT_COUNT - 1}; got {self.split}.")
        if not 0 <= self.validation_share < 1:
            raise InputError(
                f"validation_share must be at least 0 and below 1; got {self.validation_share}."
            )


@dataclass(kw_only=True)
class RunSettings(OpenSetSettings):
    """Settings of an active learning experiment."""

    strategy: Any = "eb_osal_plus"
    """A built-in name, `FILE.py:NAME`, `MODULE:NAME` or, in Python, a `Strategy`."""
    strategy_options: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of the strategy's constructor."""
    classifier: str = "strategy"
    """The model that is evaluated: the `strategy`'s own, a `cross_entropy` network, or the `kernel`
    open-set model. It does not affect the queries.
    """
    cycles: int = 10
    """The number of queries of `budget` samples; fewer if the pool is exhausted."""
    budget: int = 300
    """The number of queries per cycle."""
    seed_share: float = 0.1
    """The initially labeled fraction of each known class; at least one sample per class."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("classifier", self.classifier, CLASSIFIERS)
        require_at_least("cycles", self.cycles, 0)
        require_at_least("budget", self.budget, 1)
        if not 0 <= self.seed_share <= 1:
            raise InputError(f"seed_share must be between 0 and 1; got {self.seed_share}.")


@dataclass
class OsslSettings:
    """Settings of `adapt=ossl`, with the paper's symbols and its values for CIFAR-10."""

    partition: str = "softmax"
    """The values compared with `known_threshold` and `flat_threshold`: `softmax`, `logits` or
    `normalized` (logits divided by their sum). `quantile` uses `known_share` and `unknown_share`
    instead of the thresholds.
    """
    known_threshold: float = 0.5
    """mu: a sample whose largest value exceeds it is known."""
    flat_threshold: float = 0.03
    """gamma: a sample whose values differ by less is unknown."""
    known_share: float = 0.28
    """The fraction of the samples that `quantile` takes as known."""
    unknown_share: float = 0.2
    """The fraction of the samples that `quantile` takes as unknown."""
    partition_every: str = "epoch"
    """`epoch`, as in the paper, or `batch`, as in the authors' code."""
    steps: int | None = None
    """If None, the preset's `training.max_steps`, or else 16,000 as in the authors' code."""
    batch_size: int = 256
    """The number of test samples per step."""
    injected: int = 16
    """The number of labeled samples per step; 0 disables injection."""
    margin: float = 2.0
    """lambda, the margin of the marginal logit loss."""
    marginal_loss: bool = True
    """Whether to use the marginal logit loss."""
    matching: bool = True
    """Whether to use adversarial matching and the detector that weights its samples."""
    sample_weights: bool = True
    """Whether to weight the samples of the adversarial matching."""
    frozen: bool = False
    """Whether the feature extractor is frozen, so that features are computed once."""
    extractor_rate: float = 1e-5
    """The learning rate of the feature extractor."""
    head_rate: float = 0.01
    """The learning rate of the classifier, the matching discriminator and the detector."""

    def __post_init__(self) -> None:
        rules = ("softmax", "logits", "normalized", "quantile")
        require_choice("ossl.partition", self.partition, rules)
        require_choice("ossl.partition_every", self.partition_every, ("epoch", "batch"))
        for name in ("known_share", "unknown_share", "injected", "extractor_rate", "head_rate"):
            require_at_least(f"ossl.{name}", getattr(self, name), 0)
        if self.known_share + self.unknown_share > 1:
            raise InputError(
                "ossl.known_share + ossl.unknown_share must not be more than 1; got "
                f"{self.known_share} + {self.unknown_share}."
            )
        require_at_least("ossl.batch_size", self.batch_size, 2)
        if self.injected == 1 and not self.frozen:
            raise InputError(
                "ossl.injected must be 0 or at least 2, because BatchNorm requires 2 samples; "
                "got 1."
            )
        if self.steps is not None:
            require_at_least("ossl.steps", self.steps, 1)


@dataclass(kw_only=True)
class AdaptSettings:
    """Settings of test-time adaptation."""

    adapt: str = "ossl_plus"
    """`ossl_plus`, `ossl`, or one of the controls `batchnorm` and `none`."""
    score: str = "max_logit"
    """The unknown score of `none`, `batchnorm` and `ossl`: `max_logit`, `softmax` or `energy`."""
    ossl: OsslSettings = field(default_factory=OsslSettings)
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("adapt", self.adapt, ADAPT_METHODS)
        require_choice("score", self.score, ("max_logit", "softmax", "energy"))
        if self.adapt == "ossl_plus" and self.score != "max_logit":
            raise InputError(
                "adapt=ossl_plus computes its own unknown score and would ignore "
                f"score={self.score}. Set adapt=none, batchnorm or ossl."
            )
        if isinstance(self.ossl, Mapping):
            self.ossl = OsslSettings(**self.ossl)


@dataclass(kw_only=True)
class RecognizeSettings(OpenSetSettings, AdaptSettings):
    """Settings of an open-set recognition experiment."""

    known_ratio: float = 0.4
    training_length: int = 6
    """The closed-set network's step limit, as a multiple of the preset's `training.max_steps`."""
    label_smoothing: float | None = None
    """The target probability mass assigned to the incorrect classes in the closed-set loss."""
    warmup_share: float | None = None
    """The fraction of closed-set training steps over which the learning rate rises from 0."""
    restarts: int | None = None
    """The number of warm restarts of the cosine learning-rate schedule."""
    adapt_batch: int | None = None
    """Test samples per adaptation, each from the initial model; None adapts to all at once."""

    def __post_init__(self) -> None:
        OpenSetSettings.__post_init__(self)
        AdaptSettings.__post_init__(self)
        require_at_least("training_length", self.training_length, 1)
        for name in ("label_smoothing", "warmup_share"):
            if not 0 <= (getattr(self, name) or 0) < 1:
                raise InputError(
                    f"{name} must be at least 0 and below 1; got {getattr(self, name)}."
                )
        require_at_least("restarts", self.restarts or 0, 0)
        if self.adapt_batch is not None:
            require_at_least("adapt_batch", self.adapt_batch, 1)
