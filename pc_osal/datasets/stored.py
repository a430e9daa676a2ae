"""A labeled data set as read from disk, before preprocessing."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_osal.data import Split
from pc_osal.errors import InputError
from pc_osal.storage.lazy_rows import Rows, load_if_small, select_rows

_MAX_ERRORS_SHOWN = 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NamedSamples:
    """Samples as read from their files, each with its class name and source."""

    samples: Rows
    class_names: list[str]
    sources: list[str]
    geometries: Rows | None = None

    def select_samples(self, mask: list[bool]) -> "NamedSamples":
        indices = np.flatnonzero(mask)
        return NamedSamples(
            select_rows(self.samples, indices),
            [self.class_names[row] for row in indices],
            [self.sources[row] for row in indices],
            None if self.geometries is None else select_rows(self.geometries, indices),
        )

    def to_split(self, classes: list[str]) -> Split:
        class_indices = {name: position for position, name in enumerate(classes)}
        labels = np.array([class_indices[name] for name in self.class_names], np.int64)
        return Split(load_if_small(self.samples), labels, self.sources).with_geometries(
            self.geometries
        )


@dataclass(frozen=True)
class StoredDataset:
    classes: list[str]
    train: NamedSamples
    test: NamedSamples
    errors: list[str]
    """One message per skipped file or row."""
    up_axis: str | None = None
    """None if the files do not specify an up axis."""

    def validate_contents(self, name: str, root: str | Path | None, noun: str) -> None:
        """Raise `InputError` for an empty split or a read error; `data=folder` only logs errors."""
        dataset_name = f"data={name}" if root is None else f"data={name} at {root}"
        if self.errors and name != "folder":
            shown = "\n  ".join(self.errors[:_MAX_ERRORS_SHOWN])
            raise InputError(
                f"{dataset_name} is incomplete; extract it again. Unreadable {noun} "
                f"({len(self.errors):,} in total):\n  {shown}"
            )
        for error in self.errors:
            _log.warning("Skipped %s.", error)
        for split, samples in (("training", self.train), ("test", self.test)):
            if not samples.sources:
                raise InputError(
                    f"{dataset_name} has no readable {split} {noun}; expected at least 1."
                )


def validate_root(root: str | Path | None, allow_file: bool = False) -> Path | None:
    """Return `root` as an existing directory or, if `allow_file`, file; None is passed through."""
    if root is None:
        return None
    path = Path(root).expanduser()
    if not path.exists():
        raise InputError(f"data.root={root} does not exist.")
    if not (allow_file or path.is_dir()):
        raise InputError(f"data.root={root} is not a directory. If it is an archive, unpack it.")
    return path


def require_no_root(root: str | Path | None, dataset_names: tuple[str, ...]) -> None:
    if root is not None:
        raise InputError(
            f"data=demo is generated and would ignore data.root={root}. Select the data set in "
            f"that directory: data={', '.join(dataset_names)}."
        )
