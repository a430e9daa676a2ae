"""Cached reading of many files into one sample array, skipping unreadable files."""

import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pc_osal.datasets.sample_cache import FileSamples, SampleIndex, open_sample_cache
from pc_osal.errors import InputError, summarize_error
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.lazy_rows import LazyRows, Rows, create_lazy_objects, load_if_small
from pc_osal.storage.spool import SpoolWriteError


class BadFile(NamedTuple):
    path: Path
    cause: str


@dataclass(frozen=True)
class Ingested:
    """The result of `ingest_files`. `paths`, `sources` and `digests` have one item per sample."""

    rows: Rows
    """The samples, which need not be in memory."""
    paths: list[Path]
    sources: list[str]
    """The path, or `path#row` with a zero-based row index for a multi-sample file."""
    digests: list[str]
    """The SHA-256 of the file, or of the row for a multi-sample file."""
    bad: list[BadFile]
    dropped: dict[str, int]
    """By source, the number of discarded invalid points or later frames, if nonzero."""
    encoded_geometries: Rows | None = None
    """For shapes, the `bytes` of each sample's full geometry; see `rendering.encoding`."""
    up_axes: dict[str, str] = field(default_factory=dict)
    """By digest, the up axis of each shape whose file declares one."""
    omissions: dict[str, str] = field(default_factory=dict)
    """By source, a message for each sample that lacks a part of its file."""

    def get_up_axes(self, rows: Iterable[int] | None = None) -> list[str | None]:
        """Return the declared up axis of each sample, or of each of `rows`."""
        rows = range(len(self.digests)) if rows is None else rows
        return [self.up_axes.get(self.digests[row]) for row in rows]

    @cached_property
    def samples(self) -> Rows:
        """The samples: an array up to 1 GiB, and otherwise possibly `LazyRows`."""
        return load_if_small(self.rows)


def ingest_files(
    files: Iterable[Path],
    read_files: Callable[[list[str]], Iterable[FileSamples]],
    empty_samples: np.ndarray,
    cache_name: str | None,
    progress: bool,
    keep_geometry: bool = False,
) -> Ingested:
    """Return the samples of `files`, reading only those that are not cached.

    Args:
        read_files: Maps a list of absolute paths to the record and samples of each.
        empty_samples: An array with the samples' dtype and shape, and zero rows.
        cache_name: Identifies `read_files` and its settings. None disables the cache.
        keep_geometry: Whether `read_files` fills each record's `geometries`, to be returned.
    """
    paths = [file if isinstance(file, Path) else Path(file) for file in files]
    keys = [str(path.absolute()) for path in paths]
    with (
        open_sample_cache(keys, cache_name, empty_samples, keep_geometry)
        if keys and cache_name
        else nullcontext(SampleIndex(empty_samples))
    ) as sample_index:
        uncached_keys = list(dict.fromkeys(key for key in keys if key not in sample_index.records))
        results = track_progress(
            read_files(uncached_keys),
            "Reading",
            progress and bool(uncached_keys),
            len(uncached_keys),
        )
        for (record, samples), key in zip(results, uncached_keys, strict=True):
            sample_index.add_files(
                {key: record._replace(geometries=())}, samples, record.geometries
            )

    geometries = sample_index.get_geometries(keys) if keep_geometry else None
    result = Ingested(sample_index.get_samples(keys), [], [], [], [], {}, geometries)
    for path, key in zip(paths, keys, strict=True):
        record = sample_index.records[key]
        result.bad.extend(BadFile(path, error) for error in record.errors)
        result.digests.extend(record.digests)
        result.up_axes.update(record.up_axes or {})
        for row, digest, dropped in zip(record.rows, record.digests, record.dropped, strict=True):
            result.paths.append(path)
            result.sources.append(str(path) if row is None else f"{path}#{row}")
            if dropped:
                result.dropped[result.sources[-1]] = dropped
            if record.omissions and digest in record.omissions:
                result.omissions[result.sources[-1]] = record.omissions[digest]
    return result


def defer_geometries(read_again: Callable[[], Ingested], digests: Sequence[str]) -> LazyRows:
    """Return the encoded geometry for each of `digests`, from one later call of `read_again`.

    It is empty for a digest that `read_again` no longer finds.
    """

    @cache
    def index_geometries() -> tuple[dict[str, int], Any]:
        result = read_again()
        return {digest: row for row, digest in enumerate(result.digests)}, result.encoded_geometries

    def get_geometry(index: int) -> bytes:
        rows, blobs = index_geometries()
        return blobs[rows[digests[index]]] if digests[index] in rows else b""

    return create_lazy_objects(get_geometry, len(digests))


def validate_input_file(path: Path, suffixes: Collection[str]) -> int:
    """Return the size of `path`, which must be a non-empty regular file with one of `suffixes`.

    The message of the `InputError` omits `path`; see `prefix_errors_with_path`.
    """
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(
            f"is not a file (mode {stat.filemode(status.st_mode)}); expected a regular file"
        )
    if path.suffix.lower() not in suffixes:
        raise InputError(
            f"is not of a supported format: got suffix '{path.suffix}', expected one of "
            f"{' '.join(suffixes)}"
        )
    if status.st_size == 0:
        raise InputError("is empty")
    return status.st_size


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert a parser's exception for `path` to an `InputError` whose message omits `path`."""
    try:
        yield
    except (InputError, ImportError, MemoryError, SpoolWriteError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"cannot be read: {error.strerror}") from error
        format_name = path.suffix[1:].upper()
        detail = summarize_error(error, max_length=200)
        raise InputError(f"is truncated, damaged or not {format_name} ({detail})") from error


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Prefix the message of an `InputError` raised in the block with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}.") from error
