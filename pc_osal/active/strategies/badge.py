"""BADGE (Ash et al., ICLR 2020)."""

from collections.abc import Callable

import torch
from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.strategies.base import Selection, Strategy
from pc_osal.models.clustering import sample_k_means_seeds
from pc_osal.models.kernel import encode_one_hot


class Badge(Strategy):
    """Runs k-means++ on last-layer gradients, with the predicted classes as labels."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        indices, distances = select_diverse_gradients(*fit.head_outputs(candidates), count)
        return Selection(candidates[indices], {"score": distances})


def select_diverse_gradients(
    logits: Tensor, features: Tensor, count: int
) -> tuple[list[int], Tensor]:
    """Return `count` indices, and each gradient's distance from those selected before it."""
    norms, compute_distances = make_gradient_distances(logits, features)
    indices, distances = sample_k_means_seeds(compute_distances, int(norms.argmax()), count)
    return indices, norms.new_tensor([norms.max(), *distances]).sqrt()


def make_gradient_distances(
    logits: Tensor, features: Tensor
) -> tuple[Tensor, Callable[[int], Tensor]]:
    """Return the gradients' squared norms, and a function from an index to squared distances.

    A gradient is the outer product of a residual and the features, so none is materialized.
    """
    residuals = logits.softmax(1) - encode_one_hot(logits.argmax(1), logits.shape[1])
    norms = residuals.square().sum(1) * torch.linalg.vector_norm(features, dim=1).square()

    def compute_distances(index: int) -> Tensor:
        products = (residuals @ residuals[index]) * (features @ features[index])
        return (norms + norms[index] - 2 * products).relu_()

    return norms, compute_distances
