"""Clustering and neighbor search, in torch, so that they run on the samples' device."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.training import draw_permutation

_BLOCK_ELEMENT_COUNT = 2**22
_LLOYD_STEPS = 10
_EM_STEPS = 10
_EM_TOLERANCE = 1e-2
_ADDED_VARIANCE = 5e-4
_MAX_EXACT_PAIR_COUNT = 2**27
_PROBE_COUNT = 3
_LINKAGE_SAMPLE_COUNT = 3000
_TRAINING_ROWS_PER_CELL = 20


def find_nearest_centers(embeddings: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Return the squared distance [n] and index [n] of each embedding's nearest center."""
    norms = centers.square().sum(1)
    parts = [
        torch.addmm(norms, block, centers.mT, alpha=-2).min(1)
        for block in embeddings.split(max(1, _BLOCK_ELEMENT_COUNT // len(centers)))
    ]
    distances, indices = map(torch.cat, zip(*parts, strict=True))
    return distances.add_(torch.linalg.vector_norm(embeddings, dim=1).square()).relu_(), indices


def find_neighbors(queries: Tensor, references: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the distances and indices [n, `count`] of each query's nearest `references`.

    Missing neighbors have an infinite distance. The search is exact for small inputs. Otherwise a
    query is compared with the references in its `_PROBE_COUNT` nearest k-means cells, of which
    there are about sqrt(len(`references`)).
    """
    if len(queries) * len(references) <= _MAX_EXACT_PAIR_COUNT:
        return _find_exact_neighbors(queries, references, count)
    cell_count = math.isqrt(len(references))
    order = draw_permutation(len(references), "neighbor cells")
    sample = references[order[: _TRAINING_ROWS_PER_CELL * cell_count]]
    centers = fit_k_means(sample, sample[:cell_count])[0]
    probes = _find_exact_neighbors(queries, centers, min(_PROBE_COUNT, cell_count))[1]
    cells = probes[:, 0] if references is queries else find_nearest_centers(references, centers)[1]
    distances = queries.new_full((probes.numel(), count), torch.inf)
    indices = torch.zeros_like(distances, dtype=torch.long)
    for members, slots in zip(
        _split_by_cluster(cells, cell_count),
        _split_by_cluster(probes.flatten(), cell_count),
        strict=True,
    ):
        if len(members) and len(slots):
            distances[slots], nearest = _find_exact_neighbors(
                queries[slots // probes.shape[1]], references[members], count
            )
            indices[slots] = members[nearest]
    distances, ranks = distances.view(len(queries), -1).topk(count, largest=False)
    return distances, indices.view(len(queries), -1).gather(1, ranks)


def _find_exact_neighbors(queries: Tensor, references: Tensor, count: int) -> tuple[Tensor, Tensor]:
    norms, found_count = references.square().sum(1), min(count, len(references))
    parts = [
        torch.addmm(norms, block, references.mT, alpha=-2).topk(found_count, largest=False)
        for block in queries.split(max(1, _BLOCK_ELEMENT_COUNT // len(references)))
    ]
    distances, indices = map(torch.cat, zip(*parts, strict=True))
    distances.add_(torch.linalg.vector_norm(queries, dim=1, keepdim=True).square()).relu_().sqrt_()
    padding = (0, count - found_count)
    return functional.pad(distances, padding, value=torch.inf), functional.pad(indices, padding)


def _split_by_cluster(clusters: Tensor, count: int) -> tuple[Tensor, ...]:
    return clusters.argsort(stable=True).split(clusters.bincount(minlength=count).tolist())


def discover_clusters(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    """Return a cluster index [n] for each embedding, and its cosine [n] to the cluster's mean.

    Ward's linkage on a random subset gives the initial centers of k-means. The number of clusters
    is the square root of the subset's size, since a mixed cluster hides a class.
    """
    from scipy.cluster import hierarchy

    points = functional.normalize(embeddings)
    order = draw_permutation(len(points), "clusters")
    sample = points[order[:_LINKAGE_SAMPLE_COUNT]]
    count = round(math.sqrt(len(sample)))
    if count < 2:
        centers = points.mean(0, keepdim=True)
    else:
        tree = hierarchy.ward(torch.pdist(sample).double().cpu().numpy())
        initial = torch.from_numpy(hierarchy.fcluster(tree, count, "maxclust") - 1).long()
        centers = fit_k_means(sample, compute_cluster_means(sample, initial.to(sample.device)))[0]
    clusters = find_nearest_centers(points, centers)[1]
    cosines = points @ functional.normalize(centers).mT
    return clusters, cosines.gather(1, clusters[:, None])[:, 0]


def make_distance_function(embeddings: Tensor) -> Callable[[int], Tensor]:
    """Return a function from an index to the squared distances [n] from that embedding."""
    norms = torch.linalg.vector_norm(embeddings, dim=1).square()
    return lambda index: torch.addmv(
        norms + norms[index], embeddings, embeddings[index], alpha=-2
    ).relu_()


def sample_k_means_seeds(
    compute_distances: Callable[[int], Tensor], first_index: int, count: int
) -> tuple[list[int], list[float]]:
    """Return `count` distinct indices by k-means++, starting from `first_index`.

    The second result is each later seed's squared distance to the earlier ones.
    """
    indices, seed_distances = [first_index], []
    distances = compute_distances(first_index)
    is_available = torch.ones_like(distances)
    while len(indices) < count:
        is_available[indices[-1]] = 0
        distances = distances.minimum(compute_distances(indices[-1])).mul_(is_available)
        cumulative = (distances if distances.any() else is_available).double().cumsum(0)
        indices.append(
            int(torch.searchsorted(cumulative, torch.rand(()) * cumulative[-1], right=True))
        )
        seed_distances.append(distances[indices[-1]].item())
    return indices, seed_distances


def compute_cluster_means(
    embeddings: Tensor, clusters: Tensor, fallback: Tensor | None = None
) -> Tensor:
    """Return the mean [k, d] of each cluster; an empty cluster keeps its row of `fallback`."""
    if fallback is None:
        fallback = embeddings.new_zeros(int(clusters.max()) + 1, embeddings.shape[1])
    sizes = clusters.bincount(minlength=len(fallback))[:, None]
    sums = torch.zeros_like(fallback).index_add_(0, clusters, embeddings)
    return torch.where(sizes > 0, sums / sizes, fallback)


def fit_k_means(embeddings: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Run Lloyd's algorithm from `centers` [k, d]; return the centers and cluster indices [n]."""
    clusters = find_nearest_centers(embeddings, centers)[1]
    for _ in range(_LLOYD_STEPS):
        centers = compute_cluster_means(embeddings, clusters, centers)
        previous, clusters = clusters, find_nearest_centers(embeddings, centers)[1]
        if clusters.equal(previous):
            break
    return centers, clusters


def compute_finch_levels(embeddings: Tensor) -> list[Tensor]:
    """Return cluster indices [n] at every level of FINCH (Sarfraz et al., CVPR 2019).

    The first level is the finest, and the last is a single cluster.
    """
    levels = [_find_first_neighbor_components(embeddings)]
    while levels[-1].any():
        levels.append(
            _find_first_neighbor_components(compute_cluster_means(embeddings, levels[-1]))[
                levels[-1]
            ]
        )
    return levels


def compute_finch_clusters(embeddings: Tensor, count: int) -> Tensor:
    """Return indices [n] of min(`count`, n) clusters, by merging a FINCH level's closest pairs."""
    levels = [
        torch.arange(len(embeddings), device=embeddings.device),
        *compute_finch_levels(embeddings),
    ]
    clusters = [level for level in levels if level.max() + 1 >= min(count, len(embeddings))][-1]
    while clusters.max() + 1 > count:
        cosines, neighbors = _find_first_neighbors(compute_cluster_means(embeddings, clusters))
        merged = cosines.argmax()
        clusters = clusters.where(clusters != merged, neighbors[merged]).unique(
            return_inverse=True
        )[1]
    return clusters


def _find_first_neighbors(embeddings: Tensor) -> tuple[Tensor, Tensor]:
    unit_vectors, parts = functional.normalize(embeddings), []
    block_size = max(1, _BLOCK_ELEMENT_COUNT // len(unit_vectors))
    for start in range(0, len(unit_vectors), block_size):
        cosines = unit_vectors[start : start + block_size] @ unit_vectors.mT
        cosines.diagonal(start).fill_(-2)
        parts.append(cosines.max(1))
    max_cosines, neighbors = map(torch.cat, zip(*parts, strict=True))
    return max_cosines, neighbors


def _find_first_neighbor_components(embeddings: Tensor) -> Tensor:
    # Every first-neighbor path ends in a cycle, whose minimum index identifies the component.
    successors = _find_first_neighbors(embeddings)[1]
    min_indices = torch.arange(len(embeddings), device=embeddings.device)
    for _ in range(len(embeddings).bit_length()):
        min_indices, successors = (
            min_indices.minimum(min_indices[successors]),
            successors[successors],
        )
    return min_indices[successors].unique(return_inverse=True)[1]


def compute_mixture_log_posteriors(values: Tensor, component_count: int) -> Tensor:
    """Fit a Gaussian mixture to `values` [n]; return log posteriors [n, k] by ascending mean."""
    values = values.double()[:, None]
    quantiles = (torch.arange(component_count).to(values) + 0.5) / component_count
    start = values[:, 0].sort().values[(quantiles * len(values)).long(), None]
    weights = functional.one_hot(fit_k_means(values, start)[1], component_count).double()
    log_likelihoods = [-torch.inf]
    for _ in range(_EM_STEPS + 1):
        sizes = weights.sum(0) + 1e-14
        means = (weights * values).sum(0) / sizes
        squares = (values - means).square()
        variances = (weights * squares).sum(0) / sizes + _ADDED_VARIANCE
        joint = (sizes / len(values)).log() - (squares / variances + variances.log()) / 2
        weights = joint.softmax(1)
        if (
            len(log_likelihoods) > 2
            and abs(log_likelihoods[-1] - log_likelihoods[-2]) < _EM_TOLERANCE
        ):
            break
        log_likelihoods.append(joint.logsumexp(1).mean().item())
    return joint.log_softmax(1)[:, means.argsort(stable=True)]


def solve_assignment(gains: np.ndarray) -> np.ndarray:
    """Return a distinct column per row that maximizes total `gains` (Hungarian method).

    SciPy's `linear_sum_assignment` breaks ties differently, which would change `e2oal`'s results.
    """
    row_count, column_count = gains.shape
    row_dual, column_dual = np.zeros(row_count), np.zeros(column_count + 1)
    owner = np.full(column_count + 1, -1)  # The extra column is where each search starts.
    for row in range(row_count):
        owner[column_count], column = row, column_count
        slack, predecessors = np.full(column_count, np.inf), np.zeros(column_count, int)
        is_visited = np.zeros(column_count + 1, bool)
        while owner[column] >= 0:
            is_visited[column] = True
            costs = -gains[owner[column]] - row_dual[owner[column]] - column_dual[:-1]
            is_better = (costs < slack) & ~is_visited[:-1]
            slack[is_better], predecessors[is_better] = costs[is_better], column
            column = int(np.where(is_visited[:-1], np.inf, slack).argmin())
            step = slack[column]
            row_dual[owner[is_visited]] += step
            column_dual[is_visited] -= step
            slack -= step
        while column != column_count:
            owner[column], column = owner[predecessors[column]], predecessors[column]
    assigned = np.flatnonzero(owner[:-1] >= 0)
    return assigned[owner[assigned].argsort()]
