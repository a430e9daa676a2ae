"""Selection of batches whose members are not redundant. Near-duplicates rank last."""

import heapq

import torch
from torch import Tensor

from pc_osal.models.embedding import count_duplicates, select_distinct
from pc_osal.models.kernel import RIDGE, compute_gaussian_kernel, compute_posterior_covariance

_COVERAGE_SHARPNESS = 7.0
_COVERAGE_SAMPLE_COUNT = 3000
_MIN_SHORTLIST_SIZE = 600
_MAX_PART_SIZE = 400
_MAX_CONDITIONING_COUNT = 3000


def select_by_influence(
    embeddings: Tensor, weights: Tensor, labeled: Tensor, count: int, avoid_labeled: bool = True
) -> Tensor:
    """Return the indices of the `count` samples whose labels would change the fit most.

    Kernel ridge regression is the mean of a Gaussian process. Labeling x changes its prediction at
    j by cov(x, j) / (var(x) + ridge) times the residual at x. `weights` stands for the squared
    residual and for the importance of j. Each selection lowers its neighbors' covariance.
    Near-duplicates of a selected sample rank last; with `avoid_labeled`, so do those of `labeled`.
    """
    labeled = labeled[torch.randperm(len(labeled))[:_MAX_CONDITIONING_COUNT]]
    remaining = weights.argsort(descending=True, stable=True)
    selected = remaining[:0]
    while (part_size := min(count - len(selected), _MAX_PART_SIZE)) > 0:
        shortlist = _build_shortlist(embeddings, remaining, max(_MIN_SHORTLIST_SIZE, 5 * part_size))
        observed = torch.cat([labeled, embeddings[selected]])[-_MAX_CONDITIONING_COUNT:]
        candidates, avoided = (
            embeddings[shortlist],
            observed if avoid_labeled else embeddings[selected],
        )
        indices = _select_greedy_batch(candidates, weights[shortlist], observed, avoided, part_size)
        selected = torch.cat([selected, shortlist[indices]])
        remaining = remaining[~torch.isin(remaining, selected)]
    return selected


def select_by_coverage(embeddings: Tensor, covered: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the indices of the `count` most representative samples, and the coverage each adds.

    This is greedy facility location on a random subset, given the embeddings already `covered`.
    """
    order = torch.randperm(len(embeddings), device=embeddings.device)
    subset = _build_shortlist(embeddings, order, max(_COVERAGE_SAMPLE_COUNT, count))
    candidates = embeddings[subset]
    clients = candidates[:_COVERAGE_SAMPLE_COUNT]
    similarities = compute_gaussian_kernel(candidates, clients, _COVERAGE_SHARPNESS)
    coverage = torch.zeros_like(similarities[0])
    for block in covered.split(1024) if len(covered) else ():
        coverage = coverage.maximum(
            compute_gaussian_kernel(block, clients, _COVERAGE_SHARPNESS).amax(0)
        )
    is_duplicate = count_duplicates(candidates, covered) > 0

    # Gains only decrease, so an entry that still leads after an update is the true maximum.
    initial_gains = (similarities - coverage).relu_().mean(1).tolist()
    queue = [(False, -gain, index) for index, gain in enumerate(initial_gains)]
    heapq.heapify(queue)
    selected: list[int] = []
    gains = []
    while len(selected) < count:
        index = heapq.heappop(queue)[-1]
        gain = (similarities[index] - coverage).relu_().mean().item()
        entry = bool(is_duplicate[index]), -gain, index
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
            continue
        selected.append(index)
        gains.append(gain)
        coverage = coverage.maximum(similarities[index])
        is_duplicate |= count_duplicates(candidates, candidates[index, None]) > 0
    return subset[selected], embeddings.new_tensor(gains)


def _build_shortlist(embeddings: Tensor, order: Tensor, size: int) -> Tensor:
    """Return `size` of the first indices in `order`, at least half of them distinct if possible."""
    distinct = select_distinct(embeddings, order, size // 2)
    return torch.cat([distinct, order[~torch.isin(order, distinct)][: size - len(distinct)]])


def _select_greedy_batch(
    embeddings: Tensor, weights: Tensor, observed: Tensor, avoided: Tensor, count: int
) -> list[int]:
    # After t steps the covariance is lower by factors[:t].T @ factors[:t], which is never formed.
    covariance = compute_posterior_covariance(embeddings, observed)
    factors = covariance.new_zeros(count, len(covariance))
    variance, influence = covariance.diagonal().clone(), covariance.square() @ weights
    is_duplicate = count_duplicates(embeddings, avoided) > 0
    selected: list[int] = []
    for step in range(count):
        noisy_variance = variance.clamp_min(0) + RIDGE
        gains = weights * influence.clamp_min(0) / noisy_variance**2
        gains = torch.where(is_duplicate, -1 / (gains + 1e-30), gains)
        gains[selected] = -torch.inf
        selected.append(index := int(gains.argmax()))
        is_duplicate |= count_duplicates(embeddings, embeddings[index, None]) > 0
        earlier = factors[:step]
        factor = (covariance[index] - earlier[:, index] @ earlier) / noisy_variance[index].sqrt()
        weighted = weights * factor
        cross_term = weighted @ covariance - (earlier @ weighted) @ earlier
        influence += factor * (factor * (weighted @ factor) - 2 * cross_term)
        variance -= factor.square()
        factors[step] = factor
    return selected
