"""Estimation of the up axis of a collection of unlabeled shapes.

The surfaces of an upright object are mostly horizontal and vertical, or rotationally symmetric
about the vertical. If azimuths vary across the collection, this identifies one axis. If the shapes
are also axis-aligned, the up axis is the one with the widest support base and the least mirror
symmetry.
"""

import numpy as np

from pc_osal.clouds.geometry import normalize
from pc_osal.storage.lazy_rows import Rows

MIN_SHAPES = 8
MAX_SHAPES = 160
MAX_POINTS = 1024
PATCH_COUNT = 128
POINTS_PER_PATCH = 20
REFERENCE_DIRECTION_COUNT = 100

MIN_ALIGNMENT_RANK = 0.9
"""A shape is aligned with an axis that outscores more than this fraction of all directions."""
MIN_ALIGNED_FRACTION = 0.82
"""Upright collections exceed 0.9; 50:50 mixtures reach 0.7 and arbitrary poses 0.15."""
SIGNIFICANT_MARGIN = 0.3
"""A difference in `_compute_upright_scores` that is unlikely to be point-sampling noise."""
MAX_DISAGREEMENT_FRACTION = 0.2
MIN_STANDARD_ERRORS = 3
MIN_ALIGNMENT_MARGIN = 0.15
"""The difference of aligned fractions that selects an axis without `_compute_upright_scores`."""
MAX_X_UP_FRACTION = 0.17
"""Mixtures of y-up and z-up shapes stay near 0.1; with x-up ones as the third part, near 0.25."""


def guess_up_axis(clouds: Rows) -> str:
    """Return the common up axis of `clouds` [n, N, 3]: `x`, `y`, `z` or `none`.

    Inconclusive evidence gives `none`, which loses a few percentage points of accuracy, whereas an
    incorrect axis can lose many.
    """
    sample = _sample_clouds(clouds)
    return _find_common_axis(*_score_axes(sample)) if len(sample) else "none"


def guess_usual_axis(clouds: Rows, expected_axis: str | None = None) -> str:
    """Return `guess_up_axis`, but for a mixture of y-up and z-up clouds the more frequent axis.

    `expected_axis` is the result for too few clouds, and if neither axis is clearly more frequent.
    """
    if not len(sample := _sample_clouds(clouds)):
        return expected_axis or "none"
    is_aligned, upright_scores = _score_axes(sample)
    if (axis := _find_common_axis(is_aligned, upright_scores)) != "none":
        return axis
    x, y, z = (is_aligned + upright_scores).T
    is_x_up = x > np.maximum(y, z) + SIGNIFICANT_MARGIN
    is_mixture = (
        is_aligned[:, 1:].any(axis=1).mean() >= MIN_ALIGNED_FRACTION
        and is_x_up.mean() < MAX_X_UP_FRACTION
    )
    if not is_mixture:
        return "none"
    if expected_axis in ("y", "z") and not _is_significant(_compute_margins(np.c_[y, z]), 0):
        return expected_axis
    return "y" if y.mean() > z.mean() else "z"


def _sample_clouds(clouds: Rows) -> np.ndarray:
    """Return a normalized random subset of `clouds`; an empty one if they are too few or small."""
    if len(clouds) < MIN_SHAPES or clouds.shape[1] <= POINTS_PER_PATCH:
        return np.empty(0)
    rng = np.random.default_rng(0)
    cloud_indices = rng.permutation(len(clouds))[:MAX_SHAPES]
    point_indices = rng.permutation(clouds.shape[1])[:MAX_POINTS]
    return normalize(clouds[cloud_indices][:, point_indices])


def _score_axes(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, as [n, 3] each, whether a cloud is aligned with an axis, and its upright score."""
    is_aligned = np.array([*map(_find_aligned_axes, sample)])
    return is_aligned, np.array([*map(_compute_upright_scores, sample)])


def _find_common_axis(is_aligned: np.ndarray, upright_scores: np.ndarray) -> str:
    aligned_fractions = is_aligned.mean(axis=0)
    if aligned_fractions.max() < MIN_ALIGNED_FRACTION:
        return "none"
    # An axis slightly below the threshold remains a candidate.
    candidates = np.flatnonzero(aligned_fractions > 0.6 * aligned_fractions.max())
    if len(candidates) == 1:
        return "xyz"[candidates[0]]

    # Partial scans have no support base and no symmetry, so only their alignment is informative.
    margins = _compute_margins(is_aligned.astype(float))
    if _is_significant(margins, MIN_ALIGNMENT_MARGIN):
        return "xyz"[aligned_fractions.argmax()]

    upright_scores = upright_scores[:, candidates]
    axis = candidates[upright_scores.mean(axis=0).argmax()]
    margins = _compute_margins(upright_scores)
    is_consistent = (margins.min(axis=1) < -SIGNIFICANT_MARGIN).mean() < MAX_DISAGREEMENT_FRACTION
    is_aligned_axis = aligned_fractions[axis] >= MIN_ALIGNED_FRACTION
    return (
        "xyz"[axis]
        if _is_significant(margins, 0.1) and is_consistent and is_aligned_axis
        else "none"
    )


def _compute_margins(scores: np.ndarray) -> np.ndarray:
    """Return [n, k - 1]: the `scores` column with the highest mean, minus each other column."""
    best = scores.mean(axis=0).argmax()
    return scores[:, [best]] - np.delete(scores, best, axis=1)


def _is_significant(margins: np.ndarray, min_mean: float) -> bool:
    standard_error = margins.std(axis=0, ddof=1) / np.sqrt(len(margins))
    threshold = np.maximum(MIN_STANDARD_ERRORS * standard_error, min_mean)
    return bool((margins.mean(axis=0) > threshold).all())


def _sample_hemisphere(count: int) -> np.ndarray:
    """Return [3, count] uniformly distributed unit vectors on a golden-angle spiral."""
    steps = np.arange(count) + 0.5
    height, azimuth = steps / count, steps * np.pi * (3 - np.sqrt(5))
    radius = np.sqrt(1 - height**2)
    return np.stack([radius * np.cos(azimuth), radius * np.sin(azimuth), height])


_DIRECTIONS = np.hstack([np.eye(3), _sample_hemisphere(REFERENCE_DIRECTION_COUNT)]).astype(
    np.float32
)


def _find_aligned_axes(cloud: np.ndarray) -> np.ndarray:
    """Return bool [3]: whether `cloud` [N, 3] is aligned with each axis.

    It is aligned if its planar and linear patches are parallel or perpendicular to the axis, or if
    it is rotationally symmetric about the axis.
    """
    centers = cloud[:PATCH_COUNT]
    distances = (cloud**2).sum(axis=1) - 2 * centers @ cloud.T
    patches = cloud[np.argpartition(distances, POINTS_PER_PATCH, axis=1)[:, :POINTS_PER_PATCH]]
    patches -= patches.mean(axis=1, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(patches.transpose(0, 2, 1) @ patches)
    smallest, middle, largest = eigenvalues.T / (eigenvalues[:, 2] + 1e-12)
    planarity, linearity = middle - smallest, largest - middle
    normals, tangents = eigenvectors[..., 0], eigenvectors[..., 2]

    alignment = (
        planarity @ _compute_alignment(normals) + linearity @ _compute_alignment(tangents) / 2
    )
    # On a surface of revolution, every normal intersects the axis and has zero moment about it.
    moment = planarity @ (np.cross(centers, normals) @ _DIRECTIONS) ** 2
    ranks = [(scores[:3, None] > scores[3:]).mean(axis=1) for scores in (alignment, -moment)]
    is_round = moment.min() < 0.5 * np.median(moment)
    return (ranks[0] > MIN_ALIGNMENT_RANK) | (is_round & (ranks[1] > MIN_ALIGNMENT_RANK))


def _compute_alignment(vectors: np.ndarray) -> np.ndarray:
    """Score each of `vectors` against each of `_DIRECTIONS`.

    The score is about 1 within 10 degrees of perpendicular, about 2 if parallel, otherwise about 0.
    """
    double_cosine = 2 * (vectors @ _DIRECTIONS) ** 2 - 1
    return np.square(np.square(np.square(double_cosine))) * (1 + (double_cosine > 0))


def _compute_upright_scores(cloud: np.ndarray) -> np.ndarray:
    """Return scores [3]; an axis with a higher score is more likely to be the up axis."""
    coordinates = np.ascontiguousarray(cloud.T)
    return _compute_asymmetry(coordinates) + np.array(
        [_compute_support(coordinates, axis_index) for axis_index in range(3)]
    )


def _compute_asymmetry(coordinates: np.ndarray, cell_count: int = 6) -> np.ndarray:
    """Return [3]: the distance between a coarse density grid and its reflection along each axis."""
    minimum, extent = (
        coordinates.min(axis=1, keepdims=True),
        np.ptp(coordinates, axis=1, keepdims=True),
    )
    position = (coordinates - minimum) / (extent + 1e-6) * (cell_count - 1)
    x, y, z = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(cell_count)[:, None]))
    grid = np.sqrt((x[:, None] * y) @ z.T / coordinates.shape[1])
    return np.array([np.linalg.norm(grid - np.flip(grid, axis)) for axis in range(3)])


def _compute_support(coordinates: np.ndarray, axis_index: int) -> float:
    """Return the radius of the support base relative to that of the whole shape, in [0, 1].

    The result is 0 if the lowest points along `axis_index` do not surround the center.
    """
    azimuths = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    directions = np.stack([np.cos(azimuths), np.sin(azimuths)], axis=1)
    projections = directions @ np.delete(coordinates, axis_index, axis=0)
    is_lowest = coordinates[axis_index] < coordinates[axis_index].min() + 0.04
    return max(
        0, projections[:, is_lowest].max(axis=1).min() / (projections.max(axis=1).min() + 1e-3)
    )
