"""A classifier that tells whether one shape is y-up or z-up, learned from a pool without labels.

It is a kernel ridge regression on the shape descriptor. The target of a pool shape is 1 if it is
upright, 0.5 if it is upside down, and 0 in the two poses that the wrong axis gives.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pc_osal.clouds.geometry import turn_each_z_up, turn_z_up
from pc_osal.models.descriptor import describe
from pc_osal.models.descriptor.variants import UPSIDE_DOWN_COLUMNS, describe_two_poses
from pc_osal.models.kernel import RIDGE, compute_gaussian_kernel
from pc_osal.models.training import use_seed
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.lazy_rows import Rows
from pc_osal.storage.spool import Spool

OTHER_AXIS = {"y": "z", "z": "y"}
MARGIN = 0.2
"""The advantage over the assumed axis that the other axis needs for a shape on its own.

The advantage is the gain in the output of the regression, plus the decrease in the distance to the
nearest upright shape.
"""

_UPRIGHT_OUTPUT = 0.6
"""Above this output for the assumed axis, the other axis is not evaluated."""
_UPSIDE_DOWN_TARGET = 0.5
_COMPONENT_COUNTS = (128, 64)
"""The principal components that keep and that change their sign if a shape is upside down."""
_LOG_ODDS_PER_ADVANTAGE = 5.0
_MAX_MARGIN = 0.5
"""The bound on a margin from a batch's prior, so that a clear exception in a batch is found."""
_PRIOR_COUNT = 2
_ITERATION_COUNT = 12
_BATCH_SIZE = 1024


class AxisClassifier(NamedTuple):
    """A kernel ridge regression on the principal components `(descriptor - centre) @ basis`."""

    centre: Tensor
    basis: Tensor
    """Orthogonal columns of equal norm."""
    support: Tensor
    coefficients: Tensor
    upright_indices: Tensor
    """The rows of `support` that are upright."""

    def score_poses(self, descriptors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the regression's outputs [n], and the distances [n] to the nearest upright shape.

        An output is about 1 if the shape with that upright descriptor is upright, and otherwise 0.
        """
        # For one shape, NumPy takes half of torch's time.
        centre, basis, support, coefficients, upright_indices = (part.numpy() for part in self)
        centered = descriptors[:, : len(centre)] - centre
        components = centered @ basis
        squares = np.vecdot(support, support) - 2 * components @ support.T
        # The distance includes the part of a descriptor that the components omit.
        full_squares = np.vecdot(centered, centered) * (basis[:, 0] @ basis[:, 0])
        distances = np.sqrt((squares[:, upright_indices].min(1) + full_squares).clip(0))
        squares += np.vecdot(components, components)[:, None]
        return np.exp(-squares.clip(0, 30)) @ coefficients[:, 0], distances

    def detect_axes(
        self,
        clouds: Rows,
        up_axis: str,
        declared: np.ndarray | None = None,
        *,
        as_batch: bool = False,
        progress: bool = False,
    ) -> tuple[np.ndarray, Rows]:
        """Return the up axis [n] of each of `clouds` [n, N, 3], and its upright descriptor [n, D].

        Args:
            up_axis: The assumed axis, `y` or `z`.
            declared: The axis [n] that each cloud's file declares, or else `up_axis`.
            as_batch: Whether the frequency of each axis among `clouds` is evidence too. Otherwise
                a result depends on its own cloud alone.
        """
        axes = np.full(len(clouds), up_axis) if declared is None else declared.copy()
        spool = None
        starts = range(0, len(clouds), _BATCH_SIZE)
        for start in track_progress(starts, "computing features", progress and len(starts) > 1):
            batch = slice(start, start + _BATCH_SIZE)
            axes[batch], descriptors = self._detect_batch(
                clouds[batch], up_axis, axes[batch], as_batch
            )
            spool = spool or Spool(descriptors)
            spool.append(descriptors)
        return axes, spool.get_rows() if spool else describe_upright(clouds[:0], axes)

    def _detect_batch(
        self, clouds: np.ndarray, up_axis: str, declared: np.ndarray, as_batch: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        axes = np.where(declared == "x", "x", up_axis)
        descriptors = describe_upright(clouds, axes)
        outputs, distances = self.score_poses(descriptors)
        uncertain_indices = np.flatnonzero((outputs < _UPRIGHT_OUTPUT) & (axes == up_axis))
        if len(uncertain_indices):
            alternatives = describe_upright(clouds[uncertain_indices], OTHER_AXIS[up_axis])
            other_outputs, other_distances = self.score_poses(alternatives)
            advantages = -outputs
            advantages[uncertain_indices] += (
                other_outputs + distances[uncertain_indices] - other_distances
            )
            margins = get_prior_margins(declared, up_axis)
            if as_batch:
                margins = _estimate_margins(advantages, margins)
            is_other = (advantages > margins)[uncertain_indices]
            axes[uncertain_indices[is_other]] = OTHER_AXIS[up_axis]
            descriptors[uncertain_indices[is_other]] = alternatives[is_other]
        return axes, descriptors


def describe_upright(clouds: np.ndarray, up_axes: str | np.ndarray) -> np.ndarray:
    return describe(torch.tensor(turn_each_z_up(clouds, up_axes)), upright=True).numpy()


def get_prior_margins(declared: np.ndarray, up_axis: str) -> np.ndarray:
    """Return each cloud's margin [n] on its own.

    A declared axis only ties with the assumed one, because many glTF files hold z-up data.
    """
    return np.where(declared == up_axis, MARGIN, 0.0)


class AxisRegression:
    """The regression on `clouds` [n, N, 3], for any assignment of the axes `up_axis` and the other.

    Turning every shape upside down permutes the kernel matrix, so the system of 4n poses splits
    into an even and an odd one of size 2n.
    """

    def __init__(self, clouds: np.ndarray, up_axis: str) -> None:
        assumed, other = (turn_z_up(np.eye(3), axis) for axis in (up_axis, OTHER_AXIS[up_axis]))
        turned = torch.tensor(turn_z_up(clouds, up_axis))
        self.descriptors, alternatives = describe_two_poses(turned, other.T @ assumed)
        """[n, D]: the upright descriptors for `up_axis`."""
        poses = torch.stack([self.descriptors[:, : alternatives.shape[1]], alternatives], 1)
        poses = poses.flatten(0, 1)
        inverted = poses[:, UPSIDE_DOWN_COLUMNS]
        self._centre = (poses + inverted).mean(0) / 2
        poses, inverted = poses - self._centre, inverted - self._centre
        with use_seed("axis classifier"):
            bases = [
                torch.svd_lowrank(poses + sign * inverted, min(count, len(poses) - 1), niter=1)[2]
                for sign, count in zip((1, -1), _COMPONENT_COUNTS, strict=True)
            ]
        # The lower bound applies to a pool whose shapes look alike in every pose.
        scale = torch.pdist(poses[:: 1 + 2 * (len(poses) // 512)]).median().clamp_min(0.5)
        self._basis = torch.cat(bases, 1) / scale
        self._support = torch.cat([poses, inverted]) @ self._basis
        same, crossed = compute_gaussian_kernel(self._support[: len(poses)], self._support).chunk(
            2, 1
        )
        self._inverses, self._block_inverses = [], []
        for system in same + crossed, same - crossed:
            system.diagonal().add_(RIDGE)
            inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
            blocks = inverse.reshape(len(clouds), 2, len(clouds), 2).diagonal(dim1=0, dim2=2)
            self._inverses.append(inverse)
            self._block_inverses.append(torch.linalg.inv(blocks.permute(2, 0, 1)))

    def fit_classifier(self, is_other: np.ndarray) -> AxisClassifier:
        """Return the classifier for clouds of which `is_other` [n] have the other axis."""
        even, odd = self._solve_systems(is_other)[1]
        coefficients = torch.cat([even + odd, even - odd])
        upright = torch.from_numpy(2 * np.arange(len(is_other)) + is_other)
        return AxisClassifier(self._centre, self._basis, self._support, coefficients, upright)

    def infer_axes(
        self, is_other: np.ndarray, is_free: np.ndarray, priors: np.ndarray
    ) -> np.ndarray:
        """Return `is_other` [n] with the entries in `is_free` inferred from the other clouds.

        It alternates between the regression and the probability of each cloud's axis. Both axes
        start as equally probable: only the upright pose of a class is then supported by the files
        of both axes. For `priors` [n], see `_estimate_margins`.
        """
        probabilities = np.where(is_free, 0.5, is_other)
        for _ in range(_ITERATION_COUNT):
            advantages = self._compute_held_out_advantages(probabilities)[is_free]
            margins = _compute_margins(probabilities[is_free], priors[is_free])
            probabilities[is_free] = _compute_probabilities(advantages - margins)
        result = is_other.copy()
        result[is_free] = advantages > margins.clip(-_MAX_MARGIN, _MAX_MARGIN)
        return result

    def _solve_systems(self, probabilities: np.ndarray) -> tuple[Tensor, list[Tensor]]:
        """Return the targets [n, 2], and the coefficients [2n, 1] of the even and odd system."""
        other = torch.tensor(probabilities, dtype=torch.float32)
        targets = torch.stack([1 - other, other], 1)
        return targets, [
            inverse @ targets.view(-1, 1) * (1 + sign * _UPSIDE_DOWN_TARGET) / 2
            for inverse, sign in zip(self._inverses, (1, -1), strict=True)
        ]

    def _compute_held_out_advantages(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the other axis's advantage [n], with all four poses of each cloud held out."""
        scores, coefficients = self._solve_systems(probabilities)
        for blocks, values in zip(self._block_inverses, coefficients, strict=True):
            scores -= (blocks @ values.view(-1, 2, 1))[..., 0]
        return (scores[:, 1] - scores[:, 0]).numpy()


def _estimate_margins(advantages: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the margins [n] for a batch of clouds, from the fraction that has the other axis.

    `priors` [n] is the margin of each cloud on its own. Clouds with equal `priors` form a group,
    whose fraction is estimated by expectation maximization.
    """
    margins = priors
    for _ in range(_ITERATION_COUNT):
        margins = _compute_margins(_compute_probabilities(advantages - margins), priors)
    return margins.clip(-_MAX_MARGIN, _MAX_MARGIN)


def _compute_probabilities(excess_advantages: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(_LOG_ODDS_PER_ADVANTAGE / 2 * excess_advantages)) / 2


def _compute_margins(probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return each cloud's margin from the `probabilities` of the other clouds of its group."""
    groups = np.unique(priors, return_inverse=True)[1]
    other_counts = np.bincount(groups, probabilities)[groups] - probabilities
    fractions = (other_counts + _PRIOR_COUNT * _compute_probabilities(-priors)) / (
        np.bincount(groups)[groups] - 1 + _PRIOR_COUNT
    )
    return np.log(1 / fractions - 1) / _LOG_ODDS_PER_ADVANTAGE
