"""OSSL's partition of test samples into known (T1), undecided (T2) and unknown (T3)."""

import torch
from torch import Tensor

from pc_osal.settings import OsslSettings

KNOWN, UNDECIDED, UNKNOWN = range(3)
SET_NAMES = ("known", "undecided", "unknown")


def partition_samples(logits: Tensor, settings: OsslSettings) -> Tensor:
    """Return the set index [n] of each row of `logits` [n, K]. If both criteria hold, `KNOWN`."""
    logits = logits.detach()
    if settings.partition == "quantile":
        ranks = logits.amax(1).argsort(descending=True, stable=True).argsort()
        is_known = ranks < round(settings.known_share * len(logits))
        is_unknown = ranks >= len(logits) - round(settings.unknown_share * len(logits))
    else:
        values = logits
        if settings.partition == "softmax":
            values = logits.softmax(1)
        elif settings.partition == "normalized":
            values = logits / logits.sum(1, keepdim=True)
        minima, maxima = values.aminmax(dim=1)
        is_known = maxima > settings.known_threshold
        is_unknown = maxima - minima < settings.flat_threshold
    return torch.where(is_known, KNOWN, torch.where(is_unknown, UNKNOWN, UNDECIDED))


def count_set_sizes(sets: Tensor) -> dict[str, int]:
    return dict(zip(SET_NAMES, sets.bincount(minlength=len(SET_NAMES)).tolist(), strict=True))
