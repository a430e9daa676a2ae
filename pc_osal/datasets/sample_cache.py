"""A cache of the samples read from files, with one cache file per directory and settings."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc_osal.storage.blobs import BlobSpool, open_blob_file, write_blob_file
from pc_osal.storage.cache import lock_cache_file, log_cache_error
from pc_osal.storage.files import get_cache_directory, get_file_signature
from pc_osal.storage.lazy_rows import LazyRows, Rows, iterate_blocks, iterate_objects, select_rows
from pc_osal.storage.paths import find_common_directory
from pc_osal.storage.row_files import open_row_file_with_metadata, write_row_file
from pc_osal.storage.spool import Spool

CACHE_VERSION = 5
"""Increment this when the cache layout or any reader's output changes."""
_GEOMETRY_SUFFIX = ".geometry"


class FileRecord(NamedTuple):
    """The metadata of one input file. `rows`, `digests` and `dropped` have one item per sample."""

    signature: list[int] | None
    """The result of `get_file_signature` before the file was read."""
    rows: list[int | str | None]
    """Row indices or archive member names in a multi-sample file; None for a single sample."""
    digests: list[str]
    dropped: list[int]
    errors: list[str]
    geometries: Sequence[bytes] | Rows = ()
    """Each sample's encoded geometry, if it is kept. `SampleIndex` stores it separately."""
    buffer_signatures: dict[str, list[int] | None] | None = None
    """By absolute path, the signatures of the other files that the samples were read from."""
    up_axes: dict[str, str] | None = None
    """By digest, the up axis of each sample whose file declares one."""
    omissions: dict[str, str] | None = None
    """By digest, a message for each sample that lacks a part of its file."""


FileSamples = tuple[FileRecord, Rows]


class SampleIndex:
    """The records of the files read so far, by absolute path, and their concatenated samples."""

    def __init__(self, empty_samples: np.ndarray) -> None:
        self.records: dict[str, FileRecord] = {}
        self._offsets: dict[str, int] = {}
        self._spool = Spool(empty_samples)
        self._geometries = BlobSpool()

    def add_files(
        self, records: dict[str, FileRecord], samples: Rows, geometries: Sequence[bytes] | Rows
    ) -> None:
        start = len(self._spool)
        for blob in iterate_objects(geometries):
            self._geometries.append(blob)
        for block in [samples] if isinstance(samples, np.ndarray) else iterate_blocks(samples):
            self._spool.append(block)
        for path, record in records.items():
            self._offsets[path], self.records[path] = start, record
            start += len(record.rows)

    def get_samples(self, paths: list[str]) -> Rows:
        return select_rows(self._spool.get_rows(), self._get_indices(paths))

    def get_geometries(self, paths: list[str]) -> LazyRows:
        """Return the encoded geometries, which every file must have been added with."""
        return select_rows(self._geometries.get_blobs(), self._get_indices(paths))

    def _get_indices(self, paths: list[str]) -> list[int]:
        offsets, records = self._offsets, self.records
        return [offsets[path] + row for path in paths for row in range(len(records[path].rows))]


@contextmanager
def open_sample_cache(
    paths: list[str], name: str, empty_samples: np.ndarray, keep_geometry: bool = False
) -> Iterator[SampleIndex]:
    """Yield the cached samples of unchanged files, and save those that the block adds.

    A concurrent process for the same directory blocks on the lock and then reuses the result. If
    the cache is not writable, reading continues without it.

    With `keep_geometry`, the samples count as cached only if a second file has their geometries.
    Its checksums cover the first file's index, so two files from different writes do not match.
    """
    directories = sorted({os.path.dirname(path) for path in paths})  # noqa: PTH120
    directory = find_common_directory(map(Path, directories))
    key = hashlib.sha256(os.fsencode(directory)).hexdigest()[:16]
    cache_path = get_cache_directory() / "samples" / f"{key}-v{CACHE_VERSION}-{name}.npy"
    with lock_cache_file(cache_path) as is_usable:
        files = _load_cache_file(cache_path, empty_samples, keep_geometry)
        cached_count = len(files.records)
        try:
            yield files
        finally:
            # A file without samples is not cached, because its error may be transient.
            valid_records = {path: entry for path, entry in files.records.items() if entry.rows}
            if is_usable and len(valid_records) > cached_count:
                try:
                    _write_cache_file(cache_path, files, valid_records, keep_geometry)
                except OSError as error:
                    log_cache_error(error)


def _write_cache_file(
    cache_path: Path, files: SampleIndex, records: dict[str, FileRecord], keep_geometry: bool
) -> None:
    index, geometry_path = json.dumps(records).encode(), cache_path.with_suffix(_GEOMETRY_SUFFIX)
    write_row_file(cache_path, files.get_samples(list(records)), index)
    if keep_geometry:
        write_blob_file(geometry_path, iterate_objects(files.get_geometries(list(records))), index)
    else:
        geometry_path.unlink(missing_ok=True)


def _load_cache_file(
    cache_path: Path, empty_samples: np.ndarray, keep_geometry: bool
) -> SampleIndex:
    """Return a verified copy of `cache_path`, which another process may replace during use."""
    files, unchanged, start = SampleIndex(empty_samples), {}, 0
    indices: list[int] = []
    try:
        samples, index = open_row_file_with_metadata(cache_path)
        for path, fields in json.loads(index).items():
            record = FileRecord(*fields)
            signatures = {path: record.signature, **(record.buffer_signatures or {})}
            if all(get_file_signature(file) == value for file, value in signatures.items()):
                unchanged[path] = record
                indices += range(start, start + len(record.rows))
            start += len(record.rows)
        if (samples.shape[1:], samples.dtype) == (empty_samples.shape[1:], empty_samples.dtype):
            blobs = open_blob_file(cache_path.with_suffix(_GEOMETRY_SUFFIX), len(samples), index)
            geometries = select_rows(blobs, indices if keep_geometry else [])
            files.add_files(unchanged, select_rows(samples, indices), geometries)
    except (OSError, ValueError):  # The cache file is missing or corrupt.
        return SampleIndex(empty_samples)
    return files
