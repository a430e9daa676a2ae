"""The modality-independent data classes that the packages exchange."""

from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from pc_osal.errors import InputError
from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.lazy_rows import Rows, select_rows

UNKNOWN = "unknown"
"""The label of a sample that belongs to none of the known classes."""


@dataclass(frozen=True)
class Split:
    """The n samples of a training or test split, with their labels and sources."""

    samples: Rows
    """[n, ...]: an array or, above 1 GiB, possibly `LazyRows` that are read on demand."""
    labels: np.ndarray
    """[n]: int64 indices into the data set's `classes`."""
    sources: list[str]
    """For each sample, its identifier in the data set or its file path."""
    parent_rows: list[tuple[Rows, np.ndarray]] = field(
        default_factory=list, init=False, repr=False, compare=False
    )
    """If `samples` is a subset: each parent array and the row indices. Empty in a copy."""
    geometries: Rows | None = field(default=None, init=False, repr=False, compare=False)
    """For shapes from files, each one's full `Geometry`, read on demand. None in a copy, whose
    `samples` may have been changed."""

    def with_geometries(self, geometries: Rows | None) -> "Split":
        """Return a copy with `geometries`, one for each sample and in the same axes."""
        split = replace(self)
        object.__setattr__(split, "geometries", geometries)
        return split

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "geometries": None}  # They refer to open files.


@dataclass(frozen=True)
class Dataset:
    """A labeled data set with a training split and a test split."""

    name: str
    classes: list[str]
    train: Split
    test: Split
    synthetic: bool = False
    up_axis: str = "none"
    """The up axis in the files. Unless it is `none`, the clouds have been rotated to z-up."""
    standard_splits: dict[int, list[list[str]]] = field(default_factory=dict)
    """Maps a known-class count to the known classes of each published fixed split."""


@dataclass(frozen=True)
class QueriedSample:
    """A sample that a strategy selected for annotation."""

    sample_id: str
    source: str
    round: int
    label: str | None = None
    """A class name or `unknown`; None until the sample is annotated."""
    prediction: str | None = None
    """The most probable class at query time; None if no model had been trained."""
    score: float | None = None
    """The strategy's acquisition score; larger means higher priority."""
    group: int | None = None
    """The sample's group of duplicates or cluster, in a result of `find`."""


@dataclass(frozen=True)
class QueriedBatch:
    """The samples to annotate, from a project or an experiment's output directory."""

    classes: list[str]
    items: list[QueriedSample]
    samples: np.ndarray
    """One row per item; clouds are float32 [N, 3], z-up, within the unit sphere."""
    selector: str | None = None
    """The selector of `find` that chose the items; None for queried samples."""
    geometries: Rows | None = None
    """For shapes, each item's z-up `Geometry`, as an object array or `LazyRows`. If it is None,
    `samples` are drawn."""

    def get_geometry(self, index: int) -> Geometry:
        """Return the mesh or the full scan of the shape at `index`, or else its sampled cloud."""
        if self.geometries is None:
            return Geometry(np.asarray(self.samples[index], np.float32))
        return cast(Geometry, self.geometries[index])

    def select_items(self, indices: list[int]) -> "QueriedBatch":
        """Return a batch of the items at `indices`, without reading their geometries."""
        return replace(
            self,
            items=[self.items[index] for index in indices],
            samples=self.samples[indices],
            geometries=None if self.geometries is None else select_rows(self.geometries, indices),
        )


@dataclass(frozen=True)
class Prediction:
    """The open-set predictions for n samples and K known classes."""

    labels: list[str]
    """A class name, or `unknown` where `unknown_score` exceeds the closest class's threshold."""
    closest_classes: list[str]
    """The most probable known class, without rejection."""
    confidence: np.ndarray
    """[n], in [0, 1]: the estimated probability that each of `labels` is correct."""
    unknown_score: np.ndarray
    """[n]: larger means more likely unknown."""
    probabilities: np.ndarray
    """[n, K + 1]: the estimated probability of each class, with `unknown` last."""


def require_nonempty_batch(batch: QueriedBatch) -> None:
    """Raise `InputError` unless `batch` has items and exactly one sample per item."""
    if not batch.items:
        raise InputError(
            "`batch` has no samples to show or export; expected at least 1. Run a query first."
        )
    if len(batch.samples) != len(batch.items):
        raise InputError(
            f"`batch` has {len(batch.items)} ids but {len(batch.samples)} samples; expected one "
            "sample per id."
        )
