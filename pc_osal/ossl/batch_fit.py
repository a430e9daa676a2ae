"""Kernel ridge regression on labeled samples and a batch whose target is `unknown`."""

import torch
from torch import Tensor

from pc_osal.models.kernel import (
    RIDGE,
    compute_cholesky_factor,
    compute_gaussian_kernel,
    encode_one_hot,
)
from pc_osal.models.open_set import compute_unknown_score

_NEIGHBOR_COUNT = 10
_NEIGHBOR_WEIGHT = 0.5
_WEIGHT_EXPONENT = 1 / 3
"""Below 1, because a model that was fitted without unknowns underestimates their probability."""


class LabeledFit:
    """The regression on the labeled samples, factorized once for all batches."""

    def __init__(self, embeddings: Tensor, labels: Tensor, class_count: int) -> None:
        self.embeddings, self.targets = embeddings, encode_one_hot(labels, class_count + 1)
        self.known_count = int((labels < class_count).sum())
        self._factor = compute_cholesky_factor(embeddings, RIDGE)
        self.solved_targets = self.solve_lower_system(self.targets)

    def solve_lower_system(self, columns: Tensor) -> Tensor:
        """Return L^-1 `columns`, where L is the Cholesky factor."""
        return torch.linalg.solve_triangular(self._factor, columns, upper=False)


class BatchFit:
    """The joint regression on the samples of `labeled` and the batch's `embeddings` [n, d]."""

    def __init__(self, labeled: LabeledFit, embeddings: Tensor) -> None:
        self._labeled = labeled
        to_labeled = compute_gaussian_kernel(embeddings, labeled.embeddings)
        to_batch = compute_gaussian_kernel(embeddings, embeddings)
        solved = labeled.solve_lower_system(to_labeled.mT)
        self.labeled_outputs = solved.mT @ labeled.solved_targets
        """[n, K + 1]: the outputs of the regression on the labeled samples alone."""
        self._schur_complement = to_batch.addmm(solved.mT, solved, alpha=-1)
        to_all = torch.cat([to_batch.fill_diagonal_(0), to_labeled], 1)
        self._neighbor_indices = to_all.topk(_NEIGHBOR_COUNT).indices

    def compute_held_out(self, ridges: Tensor) -> Tensor:
        """Return the batch's leave-one-out outputs [n, K + 1], given its `ridges` [n]."""
        target = torch.eye(self.labeled_outputs.shape[1]).to(ridges)[-1]
        factor = torch.linalg.cholesky(self._schur_complement + ridges.diag())
        inverse = torch.cholesky_inverse(factor)
        return target - inverse @ (target - self.labeled_outputs) / inverse.diagonal()[:, None]

    def compute_scores(self, unknown_probabilities: Tensor) -> Tensor:
        """Return unknown scores [n], with each target weighted by `unknown_probabilities` [n]."""
        weights = unknown_probabilities.clamp_min(1e-4) ** _WEIGHT_EXPONENT
        # The ridge grows with the batch's known samples per label, to limit their total weight.
        ridge = 0.1 + 0.5 * (1 - weights).sum() / self._labeled.known_count
        scores = compute_unknown_score(self.compute_held_out(ridge / weights))
        all_scores = torch.cat([scores, compute_unknown_score(self._labeled.targets)])
        return scores + _NEIGHBOR_WEIGHT * all_scores[self._neighbor_indices].mean(1)
