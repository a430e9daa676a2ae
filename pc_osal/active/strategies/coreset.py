"""Coreset (Sener and Savarese, ICLR 2018), in its greedy form."""

import math

import torch
from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.strategies.base import Selection, Strategy
from pc_osal.models.clustering import find_nearest_centers, make_distance_function

_SHORTLIST_SIZE = 2048
_INITIAL_CENTER_COUNT = 128


class Coreset(Strategy):
    """Iteratively selects the sample farthest from all labeled and selected samples."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        features, covered = (
            _compute_features(fit, rows) for rows in (candidates, fit.workspace.labeled_rows)
        )
        indices, distances = select_farthest_first(features, covered, count)
        return Selection(candidates[indices], {"score": distances})


def select_farthest_first(
    features: Tensor, covered: Tensor, count: int
) -> tuple[list[int], Tensor]:
    """Return `count` indices into `features`, and each one's distance to the nearest center.

    The distance to a subset of the centers is an upper bound on the distance to all of them. Only a
    shortlist of the largest bounds is therefore updated, and selections from it are exact while
    their distances are at least every bound outside it.
    """
    origin = covered.mean(0)
    centers = torch.cat([covered - origin, covered.new_empty(count, covered.shape[1])])
    stride = math.ceil(len(covered) / _INITIAL_CENTER_COUNT)
    initial = centers[: len(covered) : stride].contiguous()
    bounds = torch.cat(
        [
            find_nearest_centers(block - origin, initial)[0]
            for block in features.split(_SHORTLIST_SIZE)
        ]
    )
    # The length of the prefix of `centers` that each bound accounts for.
    center_counts = torch.full_like(bounds, len(covered) if stride == 1 else 0, dtype=torch.long)
    indices: list[int] = []
    distances: list[float] = []
    while len(indices) < count:
        listed_bounds, shortlist = bounds.topk(min(_SHORTLIST_SIZE, len(features)))
        outside_bound, listed = max(listed_bounds[-1].item(), 0), features[shortlist] - origin
        _update_bounds(
            listed_bounds, listed, centers[: len(covered) + len(indices)], center_counts[shortlist]
        )
        compute_distances = make_distance_function(listed)
        while len(indices) < count and listed_bounds.max() >= outside_bound:
            index = int(listed_bounds.argmax())
            centers[len(covered) + len(indices)] = listed[index]
            indices.append(int(shortlist[index]))
            distances.append(listed_bounds[index].item())
            listed_bounds = listed_bounds.minimum(compute_distances(index))
            listed_bounds[index] = -1
        bounds[shortlist], center_counts[shortlist] = listed_bounds, len(covered) + len(indices)
    return indices, features.new_tensor(distances).sqrt()


def _update_bounds(
    bounds: Tensor, features: Tensor, centers: Tensor, center_counts: Tensor
) -> None:
    """Lower `bounds` in place to the squared distances from the nearest of all `centers`."""
    for start in center_counts[center_counts < len(centers)].unique().tolist():
        group = center_counts == start
        bounds[group] = bounds[group].minimum(
            find_nearest_centers(features[group], centers[start:])[0]
        )


def _compute_features(fit: Fit, rows: Tensor) -> Tensor:
    # A kernel head's logits would cost more than the selection.
    if fit.workspace.has_fixed_features:
        return fit.embeddings[rows]
    return fit.head_outputs(rows).features
