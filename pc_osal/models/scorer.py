"""A trained model's raw outputs: logits of the known classes, and unknown scores."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor, nn

from pc_osal.energy.scores import compute_free_energy, compute_misclassification_log_odds
from pc_osal.errors import InputError
from pc_osal.models.backbone import Backbone
from pc_osal.models.embedding import Embedder
from pc_osal.models.kernel import KernelRidge, KernelSpace
from pc_osal.models.name_prior import NamePrior
from pc_osal.models.open_set import OpenSetRule, compute_unknown_score
from pc_osal.models.training import use_seed
from pc_osal.storage.archives import add_key_prefix, select_key_prefix

RIDGE_TO_LOGITS = 8.0
"""The factor that converts ridge outputs, which lie near 0 and 1, to roughly calibrated logits."""

LOGIT_SCORES: dict[str, Callable[[Tensor], Tensor]] = {
    "max_logit": lambda logits: -logits.amax(1),
    "softmax": compute_misclassification_log_odds,
    "energy": compute_free_energy,
}
"""Unknown scores that need only logits."""

NETWORK_FIELDS = ("network", "energy_network")
_KERNEL_PARTS: dict[str, Callable[..., Any]] = {
    "class_head": KernelRidge,
    "prior": NamePrior,
    "rule": OpenSetRule,
    "separator": KernelRidge,
}


class Scores(NamedTuple):
    logits: Tensor
    unknown: Tensor
    """Larger means more likely unknown."""

    def select_rows(self, indices: Tensor) -> "Scores":
        return Scores(self.logits[indices], self.unknown[indices])


def average_logits(network_logits: Tensor, kernel_outputs: Tensor) -> Tensor:
    """Return the mean of both [n, K] inputs, which is more accurate as their errors differ."""
    return (network_logits + RIDGE_TO_LOGITS * kernel_outputs) / 2


@dataclass
class Scorer:
    """Computes logits and unknown scores. A larger score means more likely unknown.

    Logits come from `network`, from `class_head` on fixed features, or from their mean. The unknown
    score comes from `separator`, the free energy of `energy_network`, or `rule`, unless
    `logit_score` is `max_logit`; otherwise it is `logit_score` of the logits. `space` maps features
    to the embeddings that kernel heads take.
    """

    backbone: Backbone
    network: nn.Module | None = None
    energy_network: nn.Module | None = None
    space: Embedder | KernelSpace | None = None
    class_head: KernelRidge | None = None
    rule: OpenSetRule | None = None
    separator: KernelRidge | None = None
    """A kernel head with K + 1 outputs, which only model files of format version 1 have."""
    logit_score: str = "energy"
    prior: NamePrior | None = None
    """Its outputs for the features are added to those of `class_head`."""

    def __call__(self, encoded: Tensor, progress: bool = False) -> Scores:
        return self.score_and_embed(encoded, progress)[0]

    def score_and_embed(self, encoded: Tensor, progress: bool = False) -> tuple[Scores, Tensor]:
        """Return the scores of `encoded`, and its features, in `space` if there is one."""
        logits, features, unknown = None, encoded, None
        if self.network is not None:
            logits, features = self.backbone.run_network(self.network, encoded, progress)
        elif self.space is not None and encoded.shape[1] != len(self.space.centre):
            raise InputError(
                f"The model takes {len(self.space.centre)} features per sample, "
                f"but the input has {encoded.shape[1]}."
            )
        embeddings = features if self.space is None else self.space(features)
        if self.class_head is not None:
            votes = self.class_head(embeddings)
            if self.prior is not None:
                votes += self.prior(features)
            if self.rule is not None:
                votes = self.rule.compute_votes(votes, embeddings)
                votes, unknown = votes[:, :-1], compute_unknown_score(votes)
            logits = RIDGE_TO_LOGITS * votes if logits is None else average_logits(logits, votes)
        assert logits is not None
        if self.separator is not None:
            unknown = compute_unknown_score(self.separator(embeddings))
        elif self.energy_network is not None:
            unknown = compute_free_energy(
                self.backbone.run_network(self.energy_network, encoded, progress).logits
            )
        elif unknown is None or self.logit_score == "max_logit":
            unknown = LOGIT_SCORES[self.logit_score](logits)
        return Scores(logits, unknown), embeddings

    @property
    def unknown_score_name(self) -> str:
        if self.rule is not None:
            return "vote margin"
        return "free energy" if self.energy_network is None else "EKUS free energy"

    def to_tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        for name in (*NETWORK_FIELDS, "space", *_KERNEL_PARTS):
            if (part := getattr(self, name)) is not None:
                tensors |= add_key_prefix(
                    name, part.state_dict() if name in NETWORK_FIELDS else part._asdict()
                )
        return tensors

    @classmethod
    def from_tensors(
        cls, backbone: Backbone, num_classes: int, tensors: Mapping[str, Tensor]
    ) -> "Scorer":
        parts: dict[str, Any] = {}
        if fields := select_key_prefix("space", tensors):
            parts["space"] = (Embedder if "reference" in fields else KernelSpace)(**fields)
        for name, factory in _KERNEL_PARTS.items():
            if fields := select_key_prefix(name, tensors):
                parts[name] = factory(**fields)
        for name in NETWORK_FIELDS:
            if weights := select_key_prefix(name, tensors):
                assert backbone.network is not None
                with use_seed("overwritten weights"):
                    parts[name] = backbone.network(num_classes).to(backbone.device).eval()
                parts[name].load_state_dict(weights)
        return cls(backbone, **parts)
