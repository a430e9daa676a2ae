"""Ranking functions that several strategies share."""

import math

import torch
from torch import Tensor


def normalize_min_max(values: Tensor) -> Tensor:
    """Scale `values` to [0, 1]; a constant tensor maps to 0."""
    shifted = values - values.min()
    return shifted / shifted.max().clamp_min(1e-30)


def argsort_by_keys(*keys: Tensor) -> Tensor:
    """Return the indices that sort `keys` in descending order; later keys break ties."""
    order = torch.arange(len(keys[0]), device=keys[0].device)
    for key in reversed(keys):
        order = order[key[order].argsort(descending=True, stable=True)]
    return order


def rank_within_groups(groups: Tensor, *keys: Tensor) -> Tensor:
    """Return each sample's zero-based rank within its group, in descending order of `keys`."""
    order = argsort_by_keys(-groups, *keys)
    indices = torch.arange(len(order), device=order.device)
    group_starts = torch.searchsorted(groups[order], groups[order])
    return torch.empty_like(order).scatter_(0, order, indices - group_starts)


def select_informative_among_pure(
    classes: Tensor,
    purity: Tensor,
    utility: Tensor,
    *,
    num_classes: int,
    kept_count: int,
    count: int,
) -> Tensor:
    """Return `count` indices, divided equally among the predicted `classes`.

    Each class keeps its `kept_count` samples of highest `purity`, and contributes those of highest
    `utility`. A surplus is dropped at random. A shortfall is filled with other kept samples, and
    then by `purity`.
    """
    is_kept = rank_within_groups(classes, purity) < kept_count
    is_selected = is_kept & (
        rank_within_groups(classes, is_kept, utility) < math.ceil(count / num_classes)
    )
    tie_breakers = torch.rand(len(classes)).to(purity)
    return argsort_by_keys(
        is_selected, is_kept, tie_breakers.where(is_selected, utility.where(is_kept, purity))
    )[:count]
