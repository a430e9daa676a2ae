"""The samples stored in a classifier, so that it can adapt without its training set."""

from typing import NamedTuple

from torch import Tensor


class Examples(NamedTuple):
    """One row for each sample. A kernel head's scores here are leave-one-out."""

    points: Tensor
    """[n, d]: embeddings in the scorer's kernel space."""
    labels: Tensor
    """[n]: the class index, or the number of classes for `unknown`."""
    ridges: Tensor
    """Equal for labeled samples; larger for the pool samples that a stored model may include."""
    logits: Tensor
    unknown_scores: Tensor
    is_held_out: Tensor
    """Whether the sample was excluded from the network's training."""

    def select_rows(self, indices: Tensor) -> "Examples":
        return Examples(*(values[indices] for values in self))
