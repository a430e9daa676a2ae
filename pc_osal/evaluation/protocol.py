"""Conversion of a fully labeled data set into an open-set problem."""

import json
from collections.abc import Callable
from dataclasses import replace
from importlib import resources

import numpy as np

from pc_osal.data import UNKNOWN, Dataset, Split
from pc_osal.errors import InputError, require_choice
from pc_osal.rendering.geometry import Geometry
from pc_osal.settings import OpenSetSettings
from pc_osal.storage.lazy_rows import (
    Rows,
    concatenate_rows,
    create_lazy_objects,
    load_if_small,
    select_rows,
)

ShiftFunction = Callable[[Split, str, int], Split]
"""Returns a split altered by the named `test_shift`, with a seed."""


def choose_known_classes(dataset: Dataset, settings: OpenSetSettings) -> list[str]:
    """Return the known classes in the order of `dataset.classes`.

    A class that is named "unknown" or has no training sample is never selected.
    """
    trained = {dataset.classes[label] for label in np.unique(dataset.train.labels)}
    eligible = [name for name in dataset.classes if name in trained and name.casefold() != UNKNOWN]
    if settings.known_classes is not None:
        for name in settings.known_classes:
            require_choice("a name in known_classes", name, eligible)
        return [name for name in eligible if name in settings.known_classes]
    count = round(settings.known_ratio * len(dataset.classes))
    if not 2 <= count <= len(eligible):
        raise InputError(
            f"known_ratio={settings.known_ratio} makes {count} of the {len(dataset.classes)} "
            f"classes known; expected at least 2 and at most {len(eligible)}."
        )
    if settings.split is None:
        order = make_random_generator(settings.seed, "classes").permutation(eligible).tolist()
    elif count in dataset.standard_splits:
        order = dataset.standard_splits[count][settings.split]
    else:
        order = _get_fixed_class_order(eligible, settings.split)
    return [name for name in eligible if name in order[:count]]


def get_open_set_labels(dataset: Dataset, split: Split, known_classes: list[str]) -> np.ndarray:
    """Return each sample's index in `known_classes`, or `len(known_classes)` if it is unknown."""
    class_indices = {name: label for label, name in enumerate(known_classes)}
    return np.array([class_indices.get(name, len(class_indices)) for name in dataset.classes])[
        split.labels
    ]


def sample_stratified_mask(
    labels: np.ndarray, fraction: float, generator: np.random.Generator
) -> np.ndarray:
    """Return a mask [n] of a random `fraction` of each label's samples, at least one per label."""
    mask = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        mask[generator.permutation(indices)[: max(1, round(fraction * len(indices)))]] = True
    return mask


def apply_validation_split(dataset: Dataset, settings: OpenSetSettings) -> Dataset:
    """Replace the test split with `settings.validation_share` of the training split, if above 0."""
    if not settings.validation_share:
        return dataset
    generator = make_random_generator(settings.seed, "validation")
    is_validation = sample_stratified_mask(
        dataset.train.labels, settings.validation_share, generator
    )
    train, test = (
        select_split_view(dataset.train, np.flatnonzero(mask))
        for mask in (~is_validation, is_validation)
    )
    return replace(dataset, train=train, test=test)


def apply_test_shift(
    dataset: Dataset, settings: OpenSetSettings, shift_split: ShiftFunction | None
) -> Dataset:
    """Apply `settings.test_shift` to the test split; `shift_split` is None except for clouds."""
    if settings.test_shift == "none":
        return dataset
    if shift_split is None:
        raise InputError(
            f"test_shift={settings.test_shift} applies to the point clouds of `pc_osal.run` and "
            "`pc_osal.recognize`; expected none for other samples."
        )
    return replace(dataset, test=shift_split(dataset.test, settings.test_shift, settings.seed))


def replace_unknown_samples(dataset: Dataset, other: Dataset, known_classes: list[str]) -> Dataset:
    """Replace the unknown test samples of `dataset` with the test samples of `other`.

    Classes of `other` whose names match `known_classes`, ignoring case, are excluded.
    """
    shapes = dataset.test.samples.shape[1:], other.test.samples.shape[1:]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"The samples of unknowns={other.name} are shaped {list(shapes[1])}; expected "
            f"{list(shapes[0])}, as in data={dataset.name}."
        )
    known = {name.casefold() for name in known_classes}
    is_new = np.array([name.casefold() not in known for name in other.classes])
    unknowns = select_split_view(other.test, np.flatnonzero(is_new[other.test.labels]))
    if not unknowns.sources:
        raise InputError(
            f"unknowns={other.name} has no test samples outside the known classes "
            f"{known_classes}; expected at least 1."
        )
    is_known = get_open_set_labels(dataset, dataset.test, known_classes) < len(known_classes)
    knowns = select_split_view(dataset.test, np.flatnonzero(is_known))
    test = Split(
        load_if_small(concatenate_rows([knowns.samples, unknowns.samples])),
        np.concatenate([knowns.labels, unknowns.labels + len(dataset.classes)]),
        knowns.sources + unknowns.sources,
    )
    if knowns.geometries is not None or unknowns.geometries is not None:
        test = test.with_geometries(concatenate_rows([*map(_get_geometries, (knowns, unknowns))]))
    test.parent_rows.extend(knowns.parent_rows + unknowns.parent_rows)
    classes = [*dataset.classes, *(f"{other.name}/{name}" for name in other.classes)]
    synthetic = dataset.synthetic or other.synthetic
    return replace(dataset, classes=classes, test=test, synthetic=synthetic)


def select_split_rows(split: Split, indices: np.ndarray) -> Split:
    """Return the samples of `split` at `indices`."""
    sources = [split.sources[row] for row in indices]
    samples = load_if_small(select_rows(split.samples, indices))
    geometries = None if split.geometries is None else select_rows(split.geometries, indices)
    return Split(samples, split.labels[indices], sources).with_geometries(geometries)


def select_split_view(split: Split, indices: np.ndarray) -> Split:
    """Return the samples of `split` at `indices`, linked to their parent to share its features."""
    subset, parent = select_split_rows(split, indices), split.samples
    if len(split.parent_rows) == 1:
        ((parent, parent_indices),) = split.parent_rows
        indices = parent_indices[indices]
    subset.parent_rows.append((parent, indices))
    return subset


def make_random_generator(seed: int, purpose: str) -> np.random.Generator:
    """Return a generator seeded by `seed` and `purpose`, independent of other purposes."""
    return np.random.default_rng([seed, *purpose.encode()])


def _get_geometries(split: Split) -> Rows:
    """Return the geometries of `split`; if it has none, its clouds replace them."""
    if split.geometries is not None:
        return split.geometries
    return create_lazy_objects(lambda index: Geometry(split.samples[index]), len(split.samples))


def _get_fixed_class_order(classes: list[str], split: int) -> list[str]:
    """Return order `split` from the configs/splits file for `classes`, or else a seeded order."""
    for file in (resources.files("pc_osal.configs") / "splits").iterdir():
        orders = json.loads(file.read_text(encoding="utf-8"))["orders"]
        if set(orders[0]) == set(classes):
            return orders[split]
    return make_random_generator(split, "fixed split").permutation(classes).tolist()
