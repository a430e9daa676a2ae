"""The groups of duplicates among a project's samples, cached until the samples change."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.models.duplicates import DuplicateGroups, group_duplicates
from pc_osal.runtime.version import __version__
from pc_osal.storage.cache import replace_cache_file
from pc_osal.storage.lazy_rows import select_rows
from pc_osal.storage.row_files import open_row_file_with_metadata, write_row_file

MAX_EXHAUSTIVE_COUNT = 15_000
"""In a larger project, every candidate pair is compared only on request."""


def precompute_fingerprints(session: LearningSession) -> None:
    """Cache the fingerprints of a large project, where they cost half as much as a query."""
    if session.snapshot.sample_count > MAX_EXHAUSTIVE_COUNT:
        session.load_stored_features(session.snapshot.settings.duplicate_test.extractor)


def load_duplicate_groups(
    session: LearningSession, positions: np.ndarray, is_exhaustive: bool, progress: bool
) -> DuplicateGroups:
    """Return the groups among the samples at `positions`, with positions as their indices."""
    path = _get_cache_path(session, positions)
    with suppress(OSError, ValueError):  # The cached result is missing or corrupt.
        groups, unchecked_count = json.loads(open_row_file_with_metadata(path)[1])
        if not (is_exhaustive and unchecked_count):
            return DuplicateGroups([*map(dict, groups)], unchecked_count)
    if len(positions) < 2:
        return DuplicateGroups([], 0)
    test, geometries = session.snapshot.settings.duplicate_test, session.open_geometries()
    fingerprints = select_rows(session.load_stored_features(test.extractor), positions)
    found = group_duplicates(
        test,
        select_rows(session.open_samples(), positions),
        torch.from_numpy(np.asarray(fingerprints)),
        None if geometries is None else select_rows(geometries, positions),
        is_exhaustive or len(positions) <= MAX_EXHAUSTIVE_COUNT,
        progress,
    )
    groups = [[(int(positions[i]), score) for i, score in group.items()] for group in found.groups]
    metadata = json.dumps([groups, found.unchecked_count]).encode()
    # A row file has a checksum of its metadata.
    replace_cache_file(
        path, lambda path: write_row_file(path, np.zeros((1, 1), np.uint8), metadata)
    )
    return found._replace(groups=[*map(dict, groups)])


def _get_cache_path(session: LearningSession, positions: np.ndarray) -> Path:
    snapshot = session.snapshot
    inputs = [__version__, snapshot.settings.duplicate_test.key, *map(asdict, snapshot.blocks)]
    digest = hashlib.sha256(json.dumps(inputs).encode() + positions.tobytes()).hexdigest()
    return session.cache_directory / f"duplicates.{digest[:24]}.npy"
