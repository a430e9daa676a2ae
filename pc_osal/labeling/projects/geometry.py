"""The full geometry of a project's samples, for display and for features from rendered views."""

from functools import lru_cache, partial
from pathlib import Path
from typing import cast

import numpy as np

from pc_osal.labeling.importers.sample_resolver import split_source
from pc_osal.labeling.projects.settings import ProjectMedium, select_options
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.records import Block
from pc_osal.runtime.messages import format_count
from pc_osal.storage.files import get_file_signature
from pc_osal.storage.lazy_rows import (
    LazyRows,
    Rows,
    concatenate_rows,
    create_object_array,
)

_MAX_CACHED_SOURCES = 8


def open_geometries(snapshot: Snapshot, files: BlockFiles) -> LazyRows | None:
    """Return each position's `Geometry`, in the axes of the model's input; None for images.

    A sample that was added before project format 4 has no stored geometry. It is read from a source
    file that still has the sample's content, and otherwise it is the sampled cloud.
    """
    if not snapshot.settings.has_geometry:
        return None
    starts = np.cumsum([0, *(block.size for block in snapshot.blocks)]).tolist()
    return concatenate_rows(
        [
            LazyRows(
                partial(_load_block, snapshot.settings, files, block, start), np.arange(block.size)
            )
            for block, start in zip(snapshot.blocks, starts, strict=False)
        ]
    )


def get_missing_geometry_warnings(snapshot: Snapshot) -> list[str]:
    if not (count := sum(block.size - block.geometry_count for block in snapshot.blocks)):
        return []
    return [
        f"An earlier release stored {format_count(count, 'sample')} as points only. Their views are"
        " rendered from the source files or, if those have moved, less accurately from the points."
        " `add PROJECT POOL` stores the full shapes and keeps the labels."
    ]


def _load_block(
    settings: ProjectMedium, files: BlockFiles, block: Block, start: int, indices: np.ndarray
) -> np.ndarray:
    blobs = files.open_geometries(block)[indices]
    if missing := [index for index, blob in enumerate(blobs) if not blob]:
        positions = (start + indices[missing]).tolist()
        blobs[missing] = create_object_array(_read_from_sources(settings, files, positions))
    options = select_options(block.options, indices)
    return settings.decode_geometries(blobs, files.open_samples(block)[indices], options)


def _read_from_sources(
    settings: ProjectMedium, files: BlockFiles, positions: list[int]
) -> list[bytes]:
    """Return the encoded geometry at each of `positions`; empty if no source has its content."""
    with Store(files.project_directory).begin_read() as tables:
        digests, copies = tables.get_digests(positions), tables.get_duplicate_sources()
        sources = [[tables.get_record(p).source, *copies.get(p, ())] for p in positions]

    def find_blob(digest: str, candidates: list[str]) -> bytes:
        for path, _ in map(split_source, candidates):
            if path and (signature := get_file_signature(path)):
                indices, blobs = _read_source(settings, path, tuple(signature))
                if digest in indices:
                    return cast(bytes, blobs[indices[digest]])
        return b""

    return [find_blob(digests[p], paths) for p, paths in zip(positions, sources, strict=True)]


@lru_cache(maxsize=_MAX_CACHED_SOURCES)
def _read_source(
    settings: ProjectMedium, path: Path, signature: tuple[int, ...]
) -> tuple[dict[str, int], Rows]:
    """Return the row index of each digest in `path`, and the rows' encoded geometries."""
    ingested, _ = settings.read_with_geometry([path], progress=False, cache=False)
    assert ingested.encoded_geometries is not None
    return {digest: row for row, digest in enumerate(ingested.digests)}, ingested.encoded_geometries
