"""The unsupervised map from features to the space in which the open-set model is fitted."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.kernel import KernelSpace
from pc_osal.models.training import use_seed

DUPLICATE_RADIUS = 0.2
"""Samples closer than this fraction of the median distance are near-duplicates."""
REFERENCE_COUNT = 2048
"""The number of pool samples from which statistics of the pool are estimated."""

_SPHERE_RADIUS = 0.5**0.5
"""Orthogonal embeddings are 1 apart, which is the kernel's length scale."""
_OFFSET = 0.25
"""A constant extra coordinate, without which the projection onto the sphere would lose the norm."""
_NEIGHBOR_COUNT = 6
_NEIGHBOR_WEIGHT = 0.3
_BLOCK_SIZE = 1024


class Embedder(NamedTuple):
    """Projects features onto a sphere, and moves each towards its nearest neighbors in the pool.

    A sample that is far from its neighbors ends deeper inside the sphere; see `compute_novelty`.
    """

    centre: Tensor
    """[D]"""
    basis: Tensor
    """[D, d]"""
    reference: Tensor
    """[m, d + 1]: distinct pool samples on the sphere."""

    @classmethod
    def fit(cls, features: Tensor, scales: Tensor | None = None) -> "Embedder":
        """Fit to a random subset of the pool's `features` [n, D], without near-duplicates.

        Any `scales` [D] multiply the features, and are folded into `basis`.
        """
        space = KernelSpace.fit(features, scales)
        with use_seed("embedder"):
            sample = features[torch.randperm(len(features))[: 2 * REFERENCE_COUNT]]
        components = space(sample)
        indices, scale = _find_distinct_rows(components)
        components = components[indices] / scale
        # Weighted so that no outlier moves the center by more than an ordinary sample does.
        weights = 1 / components.norm(dim=1).clamp_min(2)
        weights /= weights.sum()
        components -= weights @ components
        whitening = _fit_whitening(components)
        reference = _project_to_sphere(components @ whitening)
        return cls(weights @ sample[indices], space.basis @ whitening / scale, reference)

    def __call__(self, features: Tensor) -> Tensor:
        """Return the embeddings [n, d + 1] of `features` [n, D]."""
        return torch.cat([*map(self._embed_block, features.split(_BLOCK_SIZE))])

    def _embed_block(self, features: Tensor) -> Tensor:
        points = _project_to_sphere((features - self.centre) @ self.basis)
        # The squared distance is 1 - 2 * product. A sample is not its own neighbor, nor is a
        # duplicate, so that pool samples and new samples are treated alike.
        products = points @ self.reference.mT
        products.masked_fill_(products > (1 - DUPLICATE_RADIUS**2) / 2, -1)
        nearest, indices = products.topk(min(_NEIGHBOR_COUNT + 1, len(self.reference)))
        # The weights reach zero at the last neighbor, which makes the embedding continuous.
        weights = functional.normalize(nearest - nearest[:, -1:], p=1)
        neighbor_means = functional.embedding_bag(
            indices, self.reference, mode="sum", per_sample_weights=weights
        )
        return points.lerp(neighbor_means, _NEIGHBOR_WEIGHT)


def compute_novelty(embeddings: Tensor) -> Tensor:
    """Return [n] values in [0, 1] that grow with the distance to the nearest pool samples."""
    return 1 - embeddings.square().sum(1) / _SPHERE_RADIUS**2


def count_duplicates(embeddings: Tensor, others: Tensor) -> Tensor:
    """Return, for each of `embeddings`, the number of its near-duplicates among `others`."""
    counts = torch.zeros(len(embeddings), dtype=torch.long, device=embeddings.device)
    for block in others.split(_BLOCK_SIZE):
        counts += (torch.cdist(embeddings, block) < DUPLICATE_RADIUS).sum(1)
    return counts


def select_distinct(
    points: Tensor, order: Tensor, max_count: int, radius: float = DUPLICATE_RADIUS
) -> Tensor:
    """Return the first `max_count` indices in `order` with no earlier result within `radius`."""
    selected = order[:0]
    for block in order.split(_BLOCK_SIZE):
        if len(selected) >= max_count:
            break
        block = block[(torch.cdist(points[block], points[selected]) >= radius).all(1)]
        is_close = (torch.cdist(points[block], points[block]) < radius).triu(1).cpu().numpy()
        is_kept = ~is_close.diagonal()
        for index in is_close.any(1).nonzero()[0]:
            if is_kept[index]:
                is_kept &= ~is_close[index]
        selected = torch.cat([selected, block[torch.from_numpy(is_kept)]])
    return selected[:max_count]


def _find_distinct_rows(points: Tensor) -> tuple[Tensor, float]:
    """Return the indices of distinct `points`, and the median distance between those.

    Each defines the other. The iteration starts from a high quantile, because the median of all
    distances is that between duplicates if most samples are duplicates.
    """
    order = torch.arange(len(points), device=points.device)
    scale = 2 * points.norm(dim=1).quantile(0.95).item() or 1.0
    for max_count in 256, 256, REFERENCE_COUNT:
        indices = select_distinct(points, order, max_count, DUPLICATE_RADIUS * scale)
        if len(indices) > 1:
            scale = torch.pdist(points[indices[:256]]).median().item()
    return indices, scale


def _fit_whitening(points: Tensor) -> Tensor:
    """Return the [d, d] map that shrinks the directions in which nearest neighbors differ most.

    Neighbors are mostly of one class, so their differences estimate the within-class covariance.
    The map preserves the median norm of the centered `points`.
    """
    unit = functional.normalize(points)
    neighbors = (unit @ unit.mT).fill_diagonal_(-2).argmax(1)
    differences = unit - unit[neighbors]
    variances, directions = torch.linalg.eigh(differences.mT @ differences)
    shrinkage = variances.square().sum() / variances.sum().clamp_min(1e-12) + 1e-12
    whitening = directions * (1 + variances.clamp_min(0) / shrinkage).rsqrt()
    before, after = (each.norm(dim=1).median() + 1e-12 for each in (points, points @ whitening))
    return whitening * before / after


def _project_to_sphere(points: Tensor) -> Tensor:
    return _SPHERE_RADIUS * functional.normalize(functional.pad(points, (0, 1), value=_OFFSET))
