"""Data sets stored as array files, with one sample and one label per row."""

from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from pc_osal.datasets.array_files import StoredArray
from pc_osal.errors import InputError

_SUFFIXES = (".h5", ".hdf5", ".npz")

_Samples = TypeVar("_Samples", bound=Sized)
_File = TypeVar("_File", bound="LabeledArray")


@dataclass(frozen=True)
class LabeledArray[Samples: Sized]:
    path: Path
    samples: Samples
    labels: np.ndarray
    """[n]: int64 class indices, or class names."""
    sources: list[str]
    classes: list[str] | None


def find_array_splits(root: Path) -> tuple[Path, Path] | None:
    """Return the `train` and `test` array files in `root`, or None if it has neither."""
    files = {path.name.lower(): path for path in root.iterdir()}
    train, test = (
        next((files[split + suffix] for suffix in _SUFFIXES if split + suffix in files), None)
        for split in ("train", "test")
    )
    if train and test:
        return train, test
    if found := train or test:
        missing = "test" if train else "train"
        raise InputError(f"{root} has {found.name} but no {missing}{found.suffix}; expected both.")
    return None


def read_array_labels[Samples: Sized](
    path: Path, arrays: Mapping[str, StoredArray], samples: Samples, noun: str
) -> LabeledArray[Samples]:
    """Combine `samples` with the labels, names and classes in `arrays`.

    Error messages omit `path`, and use the plural `noun` for the samples.
    """
    labels = load_first_array(arrays, "label", "labels")
    names = load_first_array(arrays, "name", "names")
    classes = load_first_array(arrays, "classes")
    if labels is None:
        raise InputError(f"has no array named 'label' or 'labels'; got {list(arrays)}")
    for array_name, values in (("labels", labels), ("names", names)):
        if values is not None and len(values) != len(samples):
            raise InputError(f"has {len(samples):,} {noun} but {len(values):,} {array_name}")
    if labels.dtype.kind != "U":
        if not (np.isfinite(labels).all() and (labels == labels.round()).all()):
            raise InputError(
                f"has labels of dtype {labels.dtype} that are neither whole numbers nor names; "
                "expected integer class indices or strings"
            )
        labels = labels.astype(np.int64)
    sources = [f"{path}#{row}" for row in range(len(samples))] if names is None else names
    class_names = None if classes is None else list(map(str, classes))
    return LabeledArray(path, samples, labels, list(map(str, sources)), class_names)


def resolve_class_names[File: "LabeledArray"](
    files: Sequence[File], classes: list[str] | None
) -> tuple[list[str], list[File]]:
    """Return the classes that have samples, and `files` with labels converted to class names.

    If neither `classes` nor any file lists the classes, each label is used as its class name.
    """
    classes = classes or next((file.classes for file in files if file.classes), None)
    if classes and len(set(classes)) < len(classes):
        raise InputError(
            f"The class list in {files[0].path.parent} has duplicates: expected {len(classes)} "
            f"distinct names, got {len(set(classes))}."
        )
    named_files = [_convert_labels_to_names(file, file.classes or classes) for file in files]
    present = {name for file in named_files for name in file.labels.tolist()}
    # Unlisted numeric names are sorted numerically.
    unlisted = sorted(
        present - set(classes or ()), key=lambda name: (name.isdecimal() * len(name), name)
    )
    return [name for name in classes or () if name in present] + unlisted, named_files


def load_first_array(arrays: Mapping[str, StoredArray], *names: str) -> np.ndarray | None:
    """Return the first of `names` in `arrays`, flattened and with bytes decoded, or None."""
    stored = next((arrays[name] for name in names if name in arrays), None)
    if stored is None:
        return None
    values = stored.load().ravel()
    if values.dtype.kind in "SO":
        return np.array([item.decode() if isinstance(item, bytes) else item for item in values])
    return values


def _convert_labels_to_names[File: "LabeledArray"](file: File, classes: list[str] | None) -> File:
    if file.labels.dtype.kind == "U" or not classes:
        return replace(file, labels=file.labels.astype(str))
    for label in (file.labels.min(), file.labels.max()):
        if not 0 <= label < len(classes):
            raise InputError(
                f"{file.path}: has the label {label}, but the {len(classes)} listed classes have "
                f"the indices 0 to {len(classes) - 1}."
            )
    return replace(file, labels=np.array(classes)[file.labels])
