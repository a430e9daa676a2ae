"""`pc_osal.adapt`: test-time adaptation of a caller's feature extractor and linear head."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pc_osal.errors import InputError
from pc_osal.models.backbone import Backbone, Transform
from pc_osal.ossl.closed_set import Labeled, make_closed_set_classifier
from pc_osal.ossl.methods import make_adapter
from pc_osal.settings import AdaptSettings
from pc_osal.storage.streaming import Samples


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt`. The arrays have one row for each sample."""

    logits: np.ndarray
    unknown_score: np.ndarray
    """Larger means more likely unknown."""
    threshold: float
    is_adapted: bool
    note: str
    """A description of the adaptation, or the reason for skipping it."""
    details: dict[str, Any]
    network: nn.Module | None
    """After `ossl` or `batchnorm`: adapted copies of the extractor and the head, in sequence."""

    @property
    def predicted(self) -> np.ndarray:
        """The index [n] of the most probable class, without rejection."""
        return self.logits.argmax(1)

    @property
    def is_unknown(self) -> np.ndarray:
        return self.unknown_score > self.threshold


def adapt(
    extractor: Callable[[Tensor], Tensor] | None,
    head: nn.Linear,
    samples: Samples,
    labeled_samples: Samples,
    labels: Samples | Sequence[int],
    method: str = "ossl_plus",
    *,
    held_out: Samples | Sequence[bool] | None = None,
    augment: Transform | None = None,
    progress: bool = False,
    **settings: Any,
) -> Adaptation:
    """Classify `samples`, which may include unknown classes, after adapting to them.

    Adaptation runs on copies of `extractor` and `head`, on the head's device.

    Args:
        extractor: Samples -> features [n, D]: a module, a function, or None if precomputed.
        head: Features -> logits of the known classes.
        labeled_samples: Samples of the known classes, from the training set for example.
        labels: The class of each labeled sample [m], as an index of the head's outputs.
        method: `ossl_plus`, `ossl`, `batchnorm` or `none`.
        held_out: A mask [m] of the labeled samples that were excluded from training. The threshold
            is fitted to them; if fitted to training samples, it rejects over 5% of new knowns.
        augment: Applied to the labeled batches of `ossl`.
        settings: `score`, `seed`, and `ossl`, a dictionary of `OsslSettings`'s fields.

    Returns:
        The logits [n, K] and unknown scores [n]. A larger score means more likely unknown.
    """
    adapt_settings = AdaptSettings(adapt=method, **settings)
    if not isinstance(head, nn.Linear) or head.out_features < 2:
        raise InputError(
            f"head must be an nn.Linear with one output for each of 2 or more classes, got {head}."
        )
    if not isinstance(extractor, nn.Module):
        extractor = nn.Identity() if extractor is None else _Function(extractor)
        adapt_settings.ossl = replace(adapt_settings.ossl, frozen=True)
    device = head.weight.device
    network = nn.Sequential(copy.deepcopy(extractor), copy.deepcopy(head))
    network.to(device, torch.float32).eval()
    backbone = Backbone(lambda _: network, augment or nn.Identity(), device=device)

    encoded = backbone.encode(samples)
    labeled = _validate_labeled(backbone.encode(labeled_samples), labels, held_out, head)
    if encoded.shape[1:] != labeled.inputs.shape[1:]:
        raise InputError(
            f"Each row of samples is shaped {list(encoded.shape[1:])}, "
            f"expected {list(labeled.inputs.shape[1:])} as in labeled_samples."
        )
    with torch.no_grad():
        shape = list(network[0](encoded[:1]).shape[1:])
    if shape != [head.in_features]:
        raise InputError(
            f"head takes {head.in_features} features per sample, "
            f"but extractor returned features of shape {shape}."
        )

    classes = [str(label) for label in range(head.out_features)]
    classifier = make_closed_set_classifier(backbone, network, labeled, classes, progress)
    adapted = make_adapter(classifier, adapt_settings, labeled, progress)(encoded)
    logits, unknown_score = (values.cpu().numpy() for values in adapted.scores)
    return Adaptation(
        logits,
        unknown_score,
        classifier.threshold,
        adapted.is_adapted,
        adapted.note,
        adapted.details,
        adapted.network,
    )


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        # The closure prevents `deepcopy` from copying the objects that `function` references.
        self.function = lambda samples: function(samples)

    def forward(self, samples: Tensor) -> Tensor:
        return torch.as_tensor(self.function(samples), dtype=torch.float32, device=samples.device)


def _validate_labeled(inputs: Tensor, labels: Any, held_out: Any, head: nn.Linear) -> Labeled:
    requirement = f"labels must be integers from 0 to {head.out_features - 1}"
    try:
        labels = torch.as_tensor(labels, device=inputs.device)
    except (TypeError, ValueError) as error:
        raise InputError(f"{requirement}; conversion to a tensor failed: {error}") from error
    is_held_out = torch.as_tensor(
        [False] * len(inputs) if held_out is None else held_out, device=inputs.device
    )
    for name, values in (("labels", labels), ("held_out", is_held_out)):
        if values.shape != (len(inputs),):
            raise InputError(
                f"{name} has shape {list(values.shape)}, "
                f"expected one value for each of the {len(inputs)} labeled samples."
            )
    if is_held_out.dtype != torch.bool:
        raise InputError(f"held_out must have dtype bool, got {is_held_out.dtype}.")
    if (labels != labels.long()).any() or labels.min() < 0 or labels.max() >= head.out_features:
        raise InputError(
            f"{requirement}, the indices of head's outputs; "
            f"got {labels.dtype} values from {labels.min().item()} to {labels.max().item()}."
        )
    return Labeled(inputs, labels.long(), is_held_out)
