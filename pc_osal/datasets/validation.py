"""Validation of a `Dataset` that a caller constructed."""

from collections.abc import Iterable

import numpy as np

from pc_osal.data import Dataset, Split
from pc_osal.errors import InputError


def validate_dataset(dataset: Dataset, splits: Iterable[str] = ("train", "test")) -> Dataset:
    """Return `dataset`, or raise `InputError` if its classes or one of `splits` is invalid."""
    classes = dataset.classes
    if not all(isinstance(name, str) for name in classes) or len(set(classes)) < len(classes):
        raise InputError(f"`classes` of {dataset.name} must be distinct strings; got {classes}.")
    for split in splits:
        _validate_split(getattr(dataset, split), len(classes), f"{dataset.name}'s {split} split")
    return dataset


def _validate_split(split: Split, num_classes: int, split_name: str) -> None:
    samples, labels = split.samples, split.labels
    if not isinstance(getattr(samples, "dtype", None), np.dtype):
        raise InputError(
            f"`samples` of {split_name} must be a numpy array; got {type(samples).__name__}."
        )
    if not isinstance(labels, np.ndarray) or labels.ndim != 1 or labels.dtype.kind not in "iu":
        raise InputError(
            f"`labels` of {split_name} must be a 1-D numpy array of integers; got "
            f"{type(labels).__name__} with shape {getattr(labels, 'shape', None)} and dtype "
            f"{getattr(labels, 'dtype', None)}."
        )
    if not len(samples) == len(labels) == len(split.sources) > 0:
        raise InputError(
            f"{split_name} has {len(samples):,} samples, {len(labels):,} labels and "
            f"{len(split.sources):,} sources; expected equal counts of at least 1."
        )
    if labels.min() < 0 or labels.max() >= num_classes:
        raise InputError(
            f"`labels` of {split_name} range from {labels.min()} to {labels.max()}; expected "
            f"class indices from 0 to {num_classes - 1}."
        )
