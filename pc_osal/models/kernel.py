"""Gaussian kernel ridge regression, with leave-one-out predictions in closed form."""

import math
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.training import use_seed

DIMENSIONS = 384
RIDGE = 0.03
MAX_EXACT_COUNT = 10_000
"""More samples are partitioned into parts of half this size, whose predictions are averaged."""
_SPACE_SAMPLE_COUNT = 4096
_OUTLIER_FACTOR = 30
_BLOCK_ELEMENT_COUNT = 2**21


class KernelSpace(NamedTuple):
    """Maps features to at most `DIMENSIONS` principal components with a median distance of 1."""

    centre: Tensor
    basis: Tensor

    @classmethod
    def fit(cls, features: Tensor, scales: Tensor | None = None) -> "KernelSpace":
        """Fit to a random subset of `features` [n, D], with any factors `scales` [D] applied."""
        with use_seed("kernel space"):
            sample = features[torch.randperm(len(features))[:_SPACE_SAMPLE_COUNT]]
            unscaled, sample = sample, sample if scales is None else sample * scales
            # Placeholder rows such as -9999 would otherwise determine the center.
            deviations = (sample - sample[:512].median(0).values).norm(dim=1)
            is_ordinary = deviations <= _OUTLIER_FACTOR * deviations.unique().quantile(0.9)
            center, sample = unscaled[is_ordinary].mean(0), sample[is_ordinary]
            sample = sample - sample.mean(0)
            if min(sample.shape) > DIMENSIONS:
                basis = torch.svd_lowrank(sample, DIMENSIONS, niter=1)[2]
            else:
                basis = torch.linalg.svd(sample, full_matrices=False).Vh.mT
        # The median prevents outliers from determining the scale.
        distances = torch.pdist(sample[:512] @ basis)
        distances = distances[distances > 1e-4 * sample.abs().max()]
        basis = basis if scales is None else basis * scales[:, None]
        return cls(center, basis / (distances.median() if len(distances) else 1))

    def __call__(self, features: Tensor) -> Tensor:
        return torch.cat([(block - self.centre) @ self.basis for block in features.split(4096)])


def compute_gaussian_kernel(left: Tensor, right: Tensor, sharpness: float = 1.0) -> Tensor:
    """Return exp(-`sharpness` * squared distance), of shape [len(left), len(right)]."""
    exponent = torch.addmm(
        right.square().sum(1), left, right.mT, beta=-sharpness, alpha=2 * sharpness
    ).sub_(left.square().sum(1, keepdim=True), alpha=sharpness)
    # The lower bound avoids subnormal numbers, which slow a CPU a hundredfold.
    return exponent.clamp_(-30, 0).exp_()


class KernelRidge(NamedTuple):
    support: Tensor
    coefficients: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        blocks = embeddings.split(max(256, _BLOCK_ELEMENT_COUNT // max(1, len(self.support))))
        return torch.cat(
            [compute_gaussian_kernel(block, self.support) @ self.coefficients for block in blocks]
        )


class RidgeFit:
    """Regression of `targets` [n, C] on `embeddings` [n, d]; `ridge` is a scalar or [n]."""

    def __init__(self, embeddings: Tensor, targets: Tensor, ridge: float | Tensor = RIDGE) -> None:
        self._embeddings, self._targets = embeddings, targets
        self._ridges = torch.as_tensor(ridge).to(embeddings).expand(len(embeddings))
        part_count = (
            1
            if len(embeddings) <= MAX_EXACT_COUNT
            else math.ceil(2 * len(embeddings) / MAX_EXACT_COUNT)
        )
        by_class = (targets @ torch.arange(1, targets.shape[1] + 1).to(targets)).argsort(
            stable=True
        )
        self._parts = [by_class[part::part_count] for part in range(part_count)]
        self._coefficients = torch.empty_like(targets)
        for rows in self._parts:
            factor = compute_cholesky_factor(embeddings[rows], self._ridges[rows])
            solved = torch.linalg.solve_triangular(factor, targets[rows], upper=False)
            self._coefficients[rows] = torch.linalg.solve_triangular(factor.mT, solved, upper=True)
        self._last_factor = [factor]
        self.head = KernelRidge(embeddings, self._coefficients / part_count)

    @cached_property
    def held_out(self) -> Tensor:
        """The leave-one-out predictions [n, C]. Computing them costs as much as the fit."""
        diagonal = torch.empty_like(self._ridges)
        diagonal[self._parts[-1]] = _compute_inverse_diagonal(self._last_factor.pop())
        # The factors are recomputed, because storing all of them would take too much memory.
        for rows in self._parts[:-1]:
            factor = compute_cholesky_factor(self._embeddings[rows], self._ridges[rows])
            diagonal[rows] = _compute_inverse_diagonal(factor)
        return self._targets - self._coefficients / diagonal[:, None]


def compute_posterior_covariance(embeddings: Tensor, labeled: Tensor) -> Tensor:
    """Return the posterior covariance [n, n] of `embeddings` given the `labeled` embeddings.

    It is that of the Gaussian process whose posterior mean is the ridge regression.
    """
    explained = torch.linalg.solve_triangular(
        compute_cholesky_factor(labeled, RIDGE),
        compute_gaussian_kernel(labeled, embeddings),
        upper=False,
    )
    return compute_gaussian_kernel(embeddings, embeddings).addmm_(explained.mT, explained, alpha=-1)


def encode_one_hot(labels: Tensor, class_count: int) -> Tensor:
    return functional.one_hot(labels, class_count).float()


def compute_cholesky_factor(embeddings: Tensor, ridge: float | Tensor) -> Tensor:
    system = compute_gaussian_kernel(embeddings, embeddings)
    system.diagonal().fill_(1).add_(ridge)
    return torch.linalg.cholesky(system)


def _compute_inverse_diagonal(factor: Tensor, block_size: int = 512) -> Tensor:
    """Return diag((L L^T)^-1) from the columns of L^-1, skipping their leading zeros."""
    parts = []
    for start in range(0, len(factor), block_size):
        submatrix = factor[start:, start:]
        identity = torch.eye(len(submatrix), min(block_size, len(submatrix))).to(factor)
        parts.append(
            torch.linalg.solve_triangular(submatrix, identity, upper=False).square_().sum(0)
        )
    return torch.cat(parts) if parts else factor.diagonal()
