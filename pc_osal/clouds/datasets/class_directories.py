"""Data sets stored as shape files in one directory per class."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pc_osal.clouds.file_formats import get_shape_formats
from pc_osal.clouds.ingest import read_clouds
from pc_osal.datasets.class_directories import discover_labeled_files, load_labeled_files
from pc_osal.datasets.directory_layout import LabeledFile
from pc_osal.datasets.ingestion import Ingested
from pc_osal.datasets.stored import StoredDataset

_log = logging.getLogger(__name__)


def find_labeled_shapes(root: Path) -> list[LabeledFile]:
    return discover_labeled_files(root, get_shape_formats())


def load_labeled_shapes(
    files: list[LabeledFile],
    num_points: int,
    progress: bool,
    roots: Sequence[Path] = (),
    columns: str | int | None = None,
) -> StoredDataset:
    def read_files(paths: list[Path]) -> Ingested:
        ingested = read_clouds(paths, num_points, progress=progress, columns=columns, roots=roots)
        for source, omission in ingested.omissions.items():
            _log.warning("%s: %s.", source, omission)
        if dropped := ingested.dropped:
            _log.warning(
                "Dropped %d invalid or stray points from %d shapes.",
                sum(dropped.values()),
                len(dropped),
            )
        return ingested

    return load_labeled_files(files, read_files)
