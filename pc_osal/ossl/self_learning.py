"""OSSL as published: self-training on a test batch, with its self-matching module."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pc_osal.errors import InputError
from pc_osal.models.backbone import Backbone, compute_logits_and_head_input, find_last_linear
from pc_osal.models.training import iterate_batches, run_training_loop
from pc_osal.ossl import losses
from pc_osal.ossl.partition import KNOWN, UNDECIDED, UNKNOWN, partition_samples
from pc_osal.settings import OsslSettings
from pc_osal.storage.streaming import Inputs

REFERENCE_STEP_COUNT = 16_000
_DISCRIMINATOR_WIDTH = 1024
_MOMENTUM = 0.9
_WEIGHT_DECAY = 5e-4


class Group(NamedTuple):
    """The samples of one partition set in a training step."""

    logits: Tensor
    features: Tensor
    labels: Tensor

    def select_rows(self, indices: Tensor) -> "Group":
        return Group(*(values.index_select(0, indices) for values in self))


class SelfMatching(nn.Module):
    """The network, whose last `nn.Linear` is the classifier C, and the discriminators D and D'.

    The discriminators affect the result only through the extractor, so they are omitted if the
    network consists of the classifier alone.
    """

    def __init__(self, network: nn.Module, settings: OsslSettings) -> None:
        super().__init__()
        self.network, self.settings = network, settings
        head = require_linear_head(network).requires_grad_()
        self.has_discriminators = settings.matching and network is not head
        if self.has_discriminators:
            self.matcher = _make_discriminator(head.in_features).to(head.weight)
            self.detector = _make_discriminator(head.in_features).to(head.weight)

    def make_optimizer(self) -> torch.optim.Optimizer:
        extractor = set(self.network.parameters()) - set(
            require_linear_head(self.network).parameters()
        )
        extractor_weights = [weight for weight in self.parameters() if weight in extractor]
        head_weights = [weight for weight in self.parameters() if weight not in extractor]
        groups: list[dict[str, Any]] = [
            {"params": extractor_weights, "lr": self.settings.extractor_rate},
            {"params": head_weights},
        ]
        return torch.optim.SGD(
            groups, self.settings.head_rate, _MOMENTUM, weight_decay=_WEIGHT_DECAY, nesterov=True
        )

    def compute_loss_terms(
        self, sources: list[Group], undecided: Group, unknown: Group, step: int
    ) -> dict[str, Tensor]:
        """Return the paper's losses by name. `sources` are T1 and any injected labeled batch."""
        terms = {
            "classifier": _sum_terms(
                [losses.compute_classifier_loss(group.logits, group.labels) for group in sources]
            )
        }
        if self.settings.marginal_loss:
            terms["marginal"] = losses.compute_marginal_logit_loss(
                unknown.logits, self.settings.margin
            )
        if self.has_discriminators:
            detected = [self._run_detector(group) for group in sources]
            terms["detector"] = _sum_terms(
                [losses.compute_discriminator_loss(outputs, is_source=True) for outputs in detected]
            ) + losses.compute_discriminator_loss(self._run_detector(unknown), is_source=False)
            terms["matching"] = _sum_terms(
                [
                    self._compute_matching_loss(*pair, True, step)
                    for pair in zip(sources, detected, strict=True)
                ]
            ) + self._compute_matching_loss(undecided, self._run_detector(undecided), False, step)
        return terms

    def _run_detector(self, group: Group) -> Tensor:
        return self.detector(group.features.detach())

    def _compute_matching_loss(
        self, group: Group, detected: Tensor, is_source: bool, step: int
    ) -> Tensor:
        outputs = self.matcher(
            losses.reverse_gradient(group.features, losses.compute_reversal_strength(step))
        )
        if not self.settings.sample_weights:
            return losses.compute_discriminator_loss(outputs, is_source)
        weights = losses.compute_sample_weights(group.logits, detected, is_source)
        return losses.compute_discriminator_loss(outputs, is_source, weights)


def run_self_learning(
    model: SelfMatching,
    backbone: Backbone,
    inputs: Inputs,
    labeled_inputs: Inputs,
    labels: Tensor,
    steps: int,
    progress: bool = False,
) -> None:
    """Train `model` in place on the unlabeled `inputs`.

    Set sizes determine the tensor shapes of a step, so set assignments and batch indices stay on
    the host. The host then synchronizes with a GPU only when the partition is recomputed.
    """
    network, settings = model.network, model.settings
    batch_size = min(settings.batch_size, len(inputs))
    test_batches = iterate_batches(torch.arange(len(inputs)), batch_size)
    labeled_batches = iterate_batches(
        torch.arange(len(labels), device=labels.device), settings.injected
    )

    def move_to_device(rows: Tensor) -> Tensor:
        return rows.to(labels.device, non_blocking=True)

    def assign_sets(logits: Tensor) -> tuple[Tensor, Tensor]:
        return partition_samples(logits, settings).cpu(), logits.argmax(1)

    def iterate_assignments() -> Iterator[tuple[Tensor, Tensor]]:
        while True:
            assignment = assign_sets(backbone.run_network(network, inputs).logits)
            yield from [assignment] * math.ceil(len(inputs) / batch_size)

    assignments = iterate_assignments()

    def compute_step_loss(step: int) -> Tensor:
        sources = []
        if settings.injected:
            rows = next(labeled_batches)
            outputs = compute_logits_and_head_input(network, backbone.augment(labeled_inputs[rows]))
            sources.append(Group(*outputs, labels[rows]))
        host_rows = next(test_batches)
        rows = move_to_device(host_rows)
        logits, features = compute_logits_and_head_input(network, backbone.prepare(inputs[rows]))
        if settings.partition_every == "batch":
            sets, pseudo_labels = assign_sets(logits)
        else:
            all_sets, all_labels = next(assignments)
            sets, pseudo_labels = all_sets[host_rows], all_labels[rows]
        batch = Group(logits, features, pseudo_labels)
        known, undecided, unknown = (
            batch.select_rows(move_to_device((sets == kind).nonzero()[:, 0]))
            for kind in (KNOWN, UNDECIDED, UNKNOWN)
        )
        return _sum_terms(
            list(model.compute_loss_terms([*sources, known], undecided, unknown, step).values())
        )

    run_training_loop(
        model,
        compute_step_loss,
        model.make_optimizer(),
        steps,
        decay=lambda fraction_done: losses.compute_rate_decay(fraction_done * steps),
        name="adapted network",
        progress=progress,
    )


def require_linear_head(network: nn.Module) -> nn.Linear:
    if (head := find_last_linear(network)) is None:
        raise InputError(
            "adapt=ossl requires a network whose last layer is an nn.Linear, "
            f"but {type(network).__name__} contains none."
        )
    return head


def _make_discriminator(feature_count: int) -> nn.Module:
    width = _DISCRIMINATOR_WIDTH
    return nn.Sequential(
        *(nn.Linear(feature_count, width), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.5)),
        *(nn.Linear(width, 1), nn.Flatten(0)),
    )


def _sum_terms(terms: list[Tensor]) -> Tensor:
    return torch.stack(terms).sum()
