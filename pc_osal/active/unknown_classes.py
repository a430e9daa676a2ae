"""E2OAL's estimation of the latent classes among samples labeled `unknown`."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.clustering import (
    find_nearest_centers,
    fit_k_means,
    make_distance_function,
    sample_k_means_seeds,
    solve_assignment,
)

MAX_CLUSTERS = 1000
_COMPONENT_COUNT = 128
_SEARCH_PRECISION = 0.1


def label_unknowns_by_cluster(embeddings: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Return `labels` with each unknown label (`class_count`) offset by its cluster index.

    `embeddings` [n, D] are principal components. A ternary search finds the k-means cluster count
    that maximizes `compute_matching_quality`.
    """
    is_unknown = labels == class_count
    low, high = class_count + 1, min(MAX_CLUSTERS, len(embeddings))
    if not is_unknown.any() or low > high:
        return labels
    embeddings = functional.normalize(embeddings[:, :_COMPONENT_COUNT])
    seeds = embeddings[sample_k_means_seeds(make_distance_function(embeddings), 0, high)[0]]

    @cache
    def evaluate_clustering(count: int) -> tuple[float, Tensor]:
        centers, clusters = fit_k_means(embeddings, seeds[:count])
        quality, is_matched = compute_matching_quality(clusters, labels, class_count, count)
        return quality, centers[~is_matched]

    while high - low > max(2, _SEARCH_PRECISION * low):
        third = (high - low) // 3
        if evaluate_clustering(low + third)[0] < evaluate_clustering(high - third)[0]:
            low += third + 1
        else:
            high -= third + 1
    centers = max(
        map(evaluate_clustering, (low, (low + high) // 2, high)), key=lambda result: result[0]
    )[1]
    return labels.index_put(
        (is_unknown,), class_count + find_nearest_centers(embeddings[is_unknown], centers)[1]
    )


def compute_matching_quality(
    clusters: Tensor, labels: Tensor, class_count: int, cluster_count: int
) -> tuple[float, Tensor]:
    """Return the geometric mean of per-label F1, and a mask of clusters matched to a class."""
    overlap = (
        (labels * cluster_count + clusters)
        .bincount(minlength=(class_count + 1) * cluster_count)
        .view(-1, cluster_count)
    )
    matches = torch.from_numpy(solve_assignment(overlap[:-1].cpu().numpy())).to(labels)
    is_matched = torch.zeros_like(overlap[0], dtype=torch.bool).index_fill(0, matches, True)
    confusion = torch.cat([overlap[:, matches], overlap[:, ~is_matched].sum(1, keepdim=True)], 1)
    sizes = confusion.sum(1)
    f1 = (2 * confusion.diagonal() / (sizes + confusion.sum(0)))[sizes > 0]
    return f1.clamp_min(1e-6).log().mean().exp().item(), is_matched
