"""The up axis of each sample of a project, and the project's classifier of up axes."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from pc_osal.clouds.axis_classifier import (
    OTHER_AXIS,
    AxisClassifier,
    AxisRegression,
    describe_upright,
    get_prior_margins,
)
from pc_osal.errors import InputError
from pc_osal.models.backbone import compute_digest
from pc_osal.runtime.version import __version__
from pc_osal.storage.archives import load_archive, require_original_name, save_archive
from pc_osal.storage.cache import replace_cache_file
from pc_osal.storage.lazy_rows import Rows, concatenate_rows, get_block_slices, select_rows

MIN_REFERENCE_COUNT = 8
MAX_REFERENCE_COUNT = 768
"""The number of pool samples on which the classifier is fitted."""
_MIN_GROWTH = 1.1
"""The reference samples, and so the classifier, change when the pool grows by this factor."""
_CACHE_VERSION = 1


class PoolAxes:
    """The stored clouds of a project whose `up_axis` is `y` or `z`.

    Args:
        blocks: The clouds [n, N, 3] of each block, in their files' coordinates.
        axes: The up axis of each cloud, over all blocks.
    """

    def __init__(
        self, blocks: Sequence[Rows], axes: np.ndarray, up_axis: str, cache_directory: Path
    ) -> None:
        self._blocks, self._axes, self._up_axis = blocks, axes, up_axis
        self._cache_directory = cache_directory

    def load_classifier(self) -> AxisClassifier | None:
        """Return the classifier, which is cached; None if the pool is too small."""
        positions = _select_reference(self._blocks, self._axes)
        if len(positions) == 0:
            return None
        clouds = concatenate_rows(self._blocks)[positions]
        is_other = self._axes[positions] != self._up_axis
        path = self._get_cache_path(clouds, is_other)
        with suppress(InputError, OSError, TypeError):  # The file is missing or corrupt.
            require_original_name(path)
            return AxisClassifier(**load_archive(path, _CACHE_VERSION)[1])
        return self._fit_classifier(AxisRegression(clouds, self._up_axis), clouds, is_other)

    def detect_axes(
        self, clouds: Rows, declared: np.ndarray, progress: bool, joins_pool: bool
    ) -> tuple[np.ndarray, Rows] | None:
        """Return the result of `AxisClassifier.detect_axes`; None if the pool is too small.

        If `joins_pool`, the classifier is refitted with those of `clouds` that become reference
        samples, and all of `clouds` are evidence for each other.
        """
        new_blocks = [select_rows(clouds, np.r_[part]) for part in get_block_slices(clouds)]
        blocks, axes = [*self._blocks, *new_blocks], np.concatenate([self._axes, declared])
        positions = _select_reference(blocks, axes)
        is_new = positions >= len(self._axes)
        if not (joins_pool and is_new.any()):
            classifier = self.load_classifier()
            return classifier and classifier.detect_axes(
                clouds, self._up_axis, declared, as_batch=joins_pool, progress=progress
            )

        reference = concatenate_rows(blocks)[positions]
        regression, other_axis = AxisRegression(reference, self._up_axis), OTHER_AXIS[self._up_axis]
        priors = get_prior_margins(axes[positions], self._up_axis)
        is_other = regression.infer_axes(axes[positions] == other_axis, is_new, priors)
        classifier = self._fit_classifier(regression, reference, is_other)
        descriptors = regression.descriptors.numpy()[is_new]
        descriptors[is_other[is_new]] = describe_upright(reference[is_new & is_other], other_axis)

        indices = positions[is_new] - len(self._axes)
        rest = np.setdiff1d(np.arange(len(clouds)), indices)
        rest_axes, rest_descriptors = classifier.detect_axes(
            select_rows(clouds, rest),
            self._up_axis,
            declared[rest],
            as_batch=True,
            progress=progress,
        )
        order = np.concatenate([indices, rest]).argsort()
        new_axes = np.concatenate(
            [np.where(is_other[is_new], other_axis, self._up_axis), rest_axes]
        )
        return new_axes[order], select_rows(
            concatenate_rows([descriptors, rest_descriptors]), order
        )

    def _fit_classifier(
        self, regression: AxisRegression, clouds: np.ndarray, is_other: np.ndarray
    ) -> AxisClassifier:
        classifier = regression.fit_classifier(is_other)
        replace_cache_file(
            self._get_cache_path(clouds, is_other),
            lambda path: save_archive(path, _CACHE_VERSION, {}, classifier._asdict()),
        )
        return classifier

    def _get_cache_path(self, clouds: np.ndarray, is_other: np.ndarray) -> Path:
        key = compute_digest(clouds, is_other, np.array([self._up_axis, __version__]))
        return self._cache_directory / f"axes.{key}.npz"


def _select_reference(blocks: Sequence[Rows], axes: np.ndarray) -> np.ndarray:
    """Return the sorted positions of a random subset of the y-up and z-up clouds, or of none."""
    stop = 0
    for block_stop in np.cumsum([*map(len, blocks)]).tolist():
        if block_stop >= _MIN_GROWTH * stop:
            stop = block_stop
    order = np.random.default_rng(0).random(stop).argsort()
    positions = np.sort(order[axes[order] != "x"][:MAX_REFERENCE_COUNT])
    return positions if len(positions) >= MIN_REFERENCE_COUNT else positions[:0]
