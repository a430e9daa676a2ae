"""The state that a strategy can access: the samples, the current labels and the networks."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from pc_osal.active.history import AnsweredQuery, History
from pc_osal.models.backbone import Backbone, Outputs
from pc_osal.models.embedding import Embedder
from pc_osal.models.feature_parts import FeatureParts, Weights
from pc_osal.models.kernel import KernelSpace
from pc_osal.models.name_prior import NamePrior
from pc_osal.models.training import make_optimizer, run_training_loop, use_seed
from pc_osal.storage.archives import add_key_prefix, select_key_prefix
from pc_osal.storage.streaming import (
    Inputs,
    collect_blocks,
    iterate_tensor_blocks,
    map_blocks_to_tensor,
)

UNLABELED = -1
CLASSIFIER = "classifier"
"""The role of the network that is evaluated."""

_HIDDEN_WIDTH = 256
StepLoss = Callable[[int], Tensor]


class PoolOutputs(NamedTuple):
    logits: Tensor
    features: Inputs


class Workspace:
    """Samples addressed by row index. A label is a class index, or `num_classes` for unknown.

    Each network is identified by a role. It is trained at most once per set of labels, and its
    outputs for the pool are computed at most once per set of weights.
    """

    def __init__(
        self, encoded: Inputs, num_classes: int, backbone: Backbone, seed: int, progress: bool
    ) -> None:
        self.encoded = encoded
        self.num_classes = num_classes
        self.backbone = backbone
        self.seed = seed
        self.progress = progress
        self.labels = torch.full((len(encoded),), UNLABELED, device=encoded.device)
        self.is_prototype = torch.zeros_like(self.labels, dtype=torch.bool)
        """Whether a query before the first known label selected the row, for being typical."""
        self.networks: dict[str, nn.Module] = {}
        self.up_to_date: set[str] = set()
        self.history = History()
        self.fixed_features: Inputs | None = None
        """The features from `backbone.fixed`; computed lazily unless a caller assigns them."""
        self.prior: NamePrior | None = None
        """The class names' prior, if the fixed features are aligned with text."""
        self._output_counts: dict[str, int] = {}
        self._outputs: dict[str, PoolOutputs] = {}
        self._derived: dict[str, Tensor] = {}

    @property
    def has_fixed_features(self) -> bool:
        return self.backbone.extractor is not None

    proximity_implies_duplicate = has_fixed_features
    """A trained network maps all the samples of a class close together."""

    @cached_property
    def embedder(self) -> Embedder:
        """The embedder of the fixed features, whose parts are weighted by the labels."""
        scales = self._parts.get_column_scales(self.part_weights) if self._parts else None
        return Embedder.fit(cast(Tensor, self.encoded), scales)  # It indexes a sample of the rows.

    @cached_property
    def part_weights(self) -> Weights | None:
        """The weights of the fixed features' parts for the current labels, or None for one part."""
        parts, rows = self._parts, self.labeled_rows
        return parts.select_weights(self.encoded, rows, self.labels[rows]) if parts else None

    @property
    def prior_reliability(self) -> float:
        """1, or less if the first part, which the names are matched with, suits this pool badly."""
        return min(1, self._parts.default_factors[0]) if self._parts else 1

    @cached_property
    def _parts(self) -> FeatureParts | None:
        return FeatureParts.from_extractor(self.backbone.extractor, self.encoded)

    @cached_property
    def inputs(self) -> Inputs:
        """The network inputs [N, ...]: the samples, or fixed features in their kernel space."""
        return self.kernel_features if self.has_fixed_features else self.encoded

    @cached_property
    def kernel_features(self) -> Tensor:
        """The fixed features [N, D] in their kernel space, even if the backbone has a network."""
        if self.fixed_features is None:
            fixed = self.backbone.fixed or Backbone(device=self.backbone.device)
            self.fixed_features = (
                self.encoded
                if self.has_fixed_features
                else fixed.encode(self.encoded, self.progress)
            )
        scales = self._parts.get_column_scales() if self._parts else None
        space = KernelSpace.fit(cast(Tensor, self.fixed_features), scales)
        return map_blocks_to_tensor(space.__call__, self.fixed_features, progress=self.progress)

    @cached_property
    def _fixed_embeddings(self) -> Tensor:
        return map_blocks_to_tensor(self.embedder.__call__, self.encoded, progress=self.progress)

    @property
    def known_rows(self) -> Tensor:
        return _find_rows((self.labels != UNLABELED) & (self.labels < self.num_classes))

    @property
    def unknown_rows(self) -> Tensor:
        return _find_rows(self.labels == self.num_classes)

    @property
    def labeled_rows(self) -> Tensor:
        return _find_rows(self.labels != UNLABELED)

    @property
    def pool_rows(self) -> Tensor:
        return _find_rows(self.labels == UNLABELED)

    @property
    def label_counts(self) -> Tensor:
        """The number of labels [K + 1] of each class, with `unknown` last."""
        return self.labels[self.labeled_rows].bincount(minlength=self.num_classes + 1)

    @property
    def class_counts(self) -> Tensor:
        return self.label_counts[:-1]

    @property
    def is_predictable(self) -> Tensor:
        """A mask [K] of the classes that have a label or a prior."""
        return (self.class_counts > 0) | (self.prior is not None and self.prior.weights > 0)

    @property
    def answered_queries(self) -> list[AnsweredQuery]:
        """The labeled part of each earlier query, oldest first."""
        return self.history.get_answered_queries(self.labels)

    def can_hold_out(self, rows: Tensor) -> Tensor:
        """Return a mask of the labeled `rows` that are not the only label of a known class."""
        return ~torch.isin(self.labels[rows], (self.class_counts == 1).nonzero())

    def set_labels(self, rows: Tensor, labels: Tensor) -> None:
        self.labels[rows] = labels
        self.up_to_date.clear()
        self._derived.clear()
        if (weights := vars(self).pop("part_weights", None)) and weights != self.part_weights:
            for name in "embedder", "_fixed_embeddings":
                vars(self).pop(name, None)

    def get_or_compute(self, name: str, compute: Callable[[], Tensor]) -> Tensor:
        """Return `compute()`, cached under `name` until the labels change."""
        if name not in self._derived:
            self._derived[name] = compute()
        return self._derived[name]

    def copy_with_labels(self, labels: Tensor) -> "Workspace":
        """Return a workspace with the same samples, `labels` and no networks."""
        other = Workspace(self.encoded, self.num_classes, self.backbone, self.seed, self.progress)
        other.labels, other.fixed_features, other.prior = labels, self.fixed_features, self.prior
        other.is_prototype = self.is_prototype
        return other

    def select_rows(self, rows: Tensor) -> "Workspace":
        """Return a workspace of only the fixed features of `rows`, with the same embedder."""
        other = Workspace(self.encoded[rows], self.num_classes, self.backbone, self.seed, False)
        other.labels, other.embedder, other.prior = self.labels[rows], self.embedder, self.prior
        other.is_prototype = self.is_prototype[rows]
        return other

    def state_dict(self) -> dict[str, Tensor]:
        state = {"labels": self.labels, "is_prototype": self.is_prototype}
        state |= add_key_prefix("history", self.history.tensors)
        for role, network in self.networks.items():
            state[f"up_to_date/{role}"] = torch.tensor(role in self.up_to_date)
            state[f"outputs/{role}"] = torch.tensor(self._output_counts[role])
            state |= add_key_prefix(f"networks/{role}", network.state_dict())
        return {name: tensor.clone() for name, tensor in state.items()}

    def copy_with_state(self, state: Mapping[str, Tensor]) -> "Workspace":
        other = self.copy_with_labels(state["labels"].to(self.labels.device, copy=True))
        is_prototype = state.get("is_prototype", torch.zeros_like(self.is_prototype))
        other.is_prototype = is_prototype.to(self.labels.device, copy=True)
        other.history = History(select_key_prefix("history", state))
        for role, is_up_to_date in select_key_prefix("up_to_date", state).items():
            output_count = int(state.get(f"outputs/{role}", self.num_classes))
            other.get_network(role, output_count).load_state_dict(
                select_key_prefix(f"networks/{role}", state)
            )
            if is_up_to_date:
                other.up_to_date.add(role)
        return other

    def get_random_key(self, purpose: str) -> tuple[object, ...]:
        """Return a key for `use_seed`. It omits the history, so resuming does not change draws."""
        return self.seed, len(self.labeled_rows), purpose

    def get_network(self, role: str, output_count: int | None = None) -> nn.Module:
        """Return the network for `role`; it is initially untrained, with one output per class."""
        output_count = output_count or self._output_counts.get(role, self.num_classes)
        if role not in self.networks or output_count != self._output_counts[role]:
            self.networks[role], self._output_counts[role] = (
                self.resize_network(role, output_count),
                output_count,
            )
            self._outputs.pop(role, None)
        return self.networks[role]

    def resize_network(self, role: str, output_count: int) -> nn.Module:
        """Return the network for `role`, or a resized copy if `output_count` differs."""
        if role in self.networks and output_count == self._output_counts[role]:
            return self.networks[role]
        with use_seed(self.seed, role):
            network = (self.backbone.network or self._make_mlp_head)(output_count)
        if role in self.networks:
            weights = self.networks[role].state_dict()
            for name, tensor in network.state_dict().items():
                shared = tuple(map(slice, map(min, tensor.shape, weights[name].shape)))
                tensor[shared] = weights[name][shared]
        return network.to(self.encoded.device).eval()

    def train_network(
        self,
        role: str,
        make_loss: Callable[[nn.Module, int], StepLoss],
        known_per_batch: int,
        *,
        row_count: int | None = None,
        output_count: int | None = None,
    ) -> nn.Module:
        """Return the network for `role`, trained on the current labels.

        `make_loss(network, steps)` builds the loss. An epoch is `row_count` samples, by default the
        number of labeled known samples.
        """
        if role not in self.up_to_date:
            training = self.backbone.training
            if not training.warm_start:
                self.networks.pop(role, None)
                self._outputs.pop(role, None)
            network = self.get_network(role, output_count)
            steps = training.count_steps(row_count or len(self.known_rows), known_per_batch)
            with use_seed(*self.get_random_key(role)):
                step_loss = make_loss(network, steps)
                self._outputs.pop(role, None)
                optimizer = make_optimizer(network.parameters(), training)
                run_training_loop(
                    network, step_loss, optimizer, steps, name=role, progress=self.progress
                )
            self.up_to_date.add(role)
        return self.networks[role]

    def compute_outputs(self, role: str) -> PoolOutputs:
        """Return the cached outputs for all rows from the current network for `role`."""
        if role not in self._outputs:
            network, logits = self.get_network(role), []

            def iterate_features() -> Iterator[Tensor]:
                for block in iterate_tensor_blocks(self.inputs, progress=self.progress):
                    outputs = self.backbone.run_network(network, block, self.progress)
                    logits.append(outputs.logits)
                    yield outputs.features

            pool_features = collect_blocks(iterate_features(), len(self.labels))
            self._outputs[role] = PoolOutputs(torch.cat(logits), pool_features)
        return self._outputs[role]

    def run(self, network: nn.Module, rows: Tensor) -> Outputs:
        """Return the logits [n, C] and last-layer inputs [n, D] of `rows`, without caching."""
        return self.backbone.run_network(
            network, self.inputs, self.progress, at_head=True, rows=rows
        )

    def has_cached_outputs(self, role: str) -> bool:
        return role in self._outputs

    def embed_pool(self) -> tuple[Embedder, Tensor]:
        """Return the embedder and all rows' embeddings, of fixed or else classifier features."""
        if self.has_fixed_features:
            return self.embedder, self._fixed_embeddings
        features = self.compute_outputs(CLASSIFIER).features
        embedder = Embedder.fit(cast(Tensor, features))
        return embedder, map_blocks_to_tensor(embedder.__call__, features)

    def _make_mlp_head(self, output_count: int) -> nn.Module:
        return create_mlp_head(self.inputs.shape[1], output_count)


def create_mlp_head(input_width: int, output_count: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_width, _HIDDEN_WIDTH),
        nn.BatchNorm1d(_HIDDEN_WIDTH),
        nn.ReLU(),
        nn.Linear(_HIDDEN_WIDTH, output_count),
    )


def _find_rows(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]
