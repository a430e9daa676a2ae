"""Data sets stored as files in one directory per class."""

import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from pc_osal.datasets.directory_layout import TEST_SPLITS, LabeledFile, find_labeled_files
from pc_osal.datasets.discovery import FileFormats, discover_files
from pc_osal.datasets.ingestion import Ingested
from pc_osal.datasets.stored import NamedSamples, StoredDataset

HELD_OUT_FRACTION = 0.2

_log = logging.getLogger(__name__)


def discover_labeled_files(root: Path, formats: FileFormats) -> list[LabeledFile]:
    """Return the labeled files under `root`, and log the files that are unread or unlabeled."""
    paths, unread = discover_files([root], formats)
    for message in formats.format_unread_files(unread):
        _log.warning("%s", message)
    files = find_labeled_files(root, paths)
    if files and (unlabeled := set(paths).difference(file.path for file in files)):
        _log.warning(
            "Skipped the files that are in no class directory: %d, such as %s.",
            len(unlabeled),
            min(unlabeled),
        )
    return files


def load_labeled_files(
    files: list[LabeledFile], read_files: Callable[[list[Path]], Ingested]
) -> StoredDataset:
    """Read `files` with `read_files` and split them into training and test samples.

    The test split is the test files, or else the validation files, or else a held-out fraction.
    """
    splits = {file.split for file in files}
    test_splits = [split for split in TEST_SPLITS if split in splits]
    test_split, unused_splits = next(iter(test_splits), None), test_splits[1:]
    for split in unused_splits:
        _log.warning("Skipped the %s directories, because %s directories exist.", split, test_split)
    files = [file for file in files if file.split not in unused_splits]
    train_classes = {file.class_name for file in files if file.split == "train"}
    if train_classes and (test_only := {file.class_name for file in files} - train_classes):
        _log.warning("These classes have test files only: %s.", ", ".join(sorted(test_only)))
    by_path = {file.path: file for file in files}
    ingested = read_files(list(by_path))
    named = NamedSamples(
        ingested.rows,
        [by_path[path].class_name for path in ingested.paths],
        ingested.sources,
        getattr(ingested, "geometries", None),
    )
    if test_split:
        is_test = [by_path[path].split == test_split for path in ingested.paths]
    else:
        is_test = _select_held_out(named.class_names, ingested.digests)
    return StoredDataset(
        classes=sorted(set(named.class_names)),
        train=named.select_samples([not held_out for held_out in is_test]),
        test=named.select_samples(is_test),
        errors=[f"{bad.path}: {bad.cause}" for bad in ingested.bad],
    )


def _select_held_out(class_names: list[str], digests: list[str]) -> list[bool]:
    """Return a per-class holdout mask, selected by digest so that duplicates share a split."""
    by_class = defaultdict(set)
    for class_name, digest in zip(class_names, digests, strict=True):
        by_class[class_name].add(digest)
    held_out = set()
    for members in by_class.values():
        count = max(round(HELD_OUT_FRACTION * len(members)), 1) if len(members) > 1 else 0
        held_out.update(sorted(members)[:count])
    return [digest in held_out for digest in digests]
