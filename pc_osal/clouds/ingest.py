"""Discovery of shape files, and parallel, cached reading that skips invalid files."""

import hashlib
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc_osal.clouds.file_formats import get_shape_formats
from pc_osal.clouds.formats.archives import open_shape_archive
from pc_osal.clouds.formats.arrays import CloudStack
from pc_osal.clouds.formats.options import Columns, ReadOptions
from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.reading import MEMBER_SUFFIXES, read_shapes, require_sampling_settings
from pc_osal.clouds.sampling import POINT_COUNT, sample_blocks, sample_shape
from pc_osal.clouds.shape_geometry import decode_geometries, encode_shape
from pc_osal.clouds.workers import WorkerCrashError, map_in_workers
from pc_osal.datasets.discovery import discover_files
from pc_osal.datasets.ingestion import (
    Ingested,
    defer_geometries,
    ingest_files,
    translate_read_errors,
    validate_input_file,
)
from pc_osal.datasets.limits import MAX_FILE_BYTES, require_size_within_limit
from pc_osal.datasets.sample_cache import FileRecord, FileSamples
from pc_osal.errors import InputError
from pc_osal.storage import lazy_rows
from pc_osal.storage.blobs import BlobSpool, load_blobs
from pc_osal.storage.files import compute_file_digest, get_file_signature
from pc_osal.storage.lazy_rows import LazyRows, Rows, iterate_blocks, iterate_objects
from pc_osal.storage.spool import Spool

# Approximate single-core costs, used only to choose the number of worker processes.
_SECONDS_PER_FILE = 1e-3
_SECONDS_PER_BYTE = 1.5e-8
_SECONDS_TO_START_WORKER = 0.6
_SIZE_FACTORS = {".step": 50, ".stp": 50, ".3mf": 20, ".drc": 10, ".laz": 10, ".zip": 4}
"""The cost of a byte of these formats, relative to that of the others."""


class _Settings(NamedTuple):
    num_points: int
    seed: int
    keep_geometry: bool = False


class IngestedClouds(Ingested):
    @property
    def clouds(self) -> Rows:
        """float32 [n, num_points, 3], centered, in the unit sphere and in the files' axes."""
        return self.samples

    @property
    def geometries(self) -> LazyRows:
        """The `Geometry` of each cloud, with the same axes and normalization. Read on demand."""
        blobs = self.encoded_geometries
        assert blobs is not None
        return LazyRows(
            lambda indices: decode_geometries(blobs[indices], self.rows[indices]),
            np.arange(len(blobs)),
        )

    @property
    def dropped_points(self) -> dict[str, int]:
        """The number of NaN, infinite, `0 0 0` and stray points by source, if there were any."""
        return self.dropped


def find_shape_files(paths: Iterable[Path]) -> list[Path]:
    """Return the files in `paths` and the shape files under its directories, sorted and unique."""
    return discover_files(paths, get_shape_formats()).files


def read_clouds(
    files: Iterable[Path],
    num_points: int = POINT_COUNT,
    seed: int = 0,
    progress: bool = False,
    keep_geometry: bool = False,
    cache: bool = True,
    *,
    columns: str | int | None = None,
    roots: Sequence[Path] = (),
) -> IngestedClouds:
    """Read `files` in order, with the same result per file as `read_cloud`.

    The result's `clouds` is float32 [n, num_points, 3]. Invalid files are listed in its `bad`
    attribute and raise no exception. Its `geometries` has the meshes and the full scans. Unless
    `keep_geometry` is true, their first use reads the files again. `cache` enables the disk cache.

    Args:
        columns: The layout of `.bin` files and of text clouds without a header; see `read_cloud`.
        roots: The pool directories. A file under one of them may refer to files anywhere under it;
            any other file, only to those under its own directory.
    """
    require_sampling_settings(num_points, seed)
    layout = None if columns is None else Columns.from_argument(columns)
    settings = _Settings(num_points, seed, keep_geometry)

    def read_files(names: list[str]) -> Iterator[FileSamples]:
        paths = list(map(Path, names))
        tasks = list(zip(paths, _create_read_options(paths, layout, roots), strict=True))
        with closing(_sample_in_workers(tasks, settings)) as worker_results:
            for task, result in zip(tasks, worker_results, strict=True):
                yield result or _sample_file(*task, settings)

    cache_name = f"points{num_points}-seed{seed}"
    if layout:
        cache_name += "-columns" + "-".join(map(str, [*layout.positions, layout.count]))
    result = ingest_files(
        files,
        read_files,
        create_empty_batch(num_points),
        cache_name if cache else None,
        progress,
        keep_geometry,
    )
    if not keep_geometry:
        arguments = dict.fromkeys(result.paths), num_points, seed, progress, True, cache
        read_again = partial(read_clouds, *arguments, columns=columns, roots=roots)
        result = replace(result, encoded_geometries=defer_geometries(read_again, result.digests))
    return IngestedClouds(**vars(result))


def create_empty_batch(num_points: int) -> np.ndarray:
    return np.empty((0, num_points, 3), np.float32)


def _create_read_options(
    paths: Sequence[Path], columns: Columns | None, roots: Sequence[Path]
) -> list[ReadOptions]:
    """Return each path's options. Its root is the outermost of `roots` above it, or its parent."""
    directories = {root.absolute() for root in roots}

    @cache
    def create_options(directory: Path) -> ReadOptions:
        ancestors = reversed(directory.absolute().parents)
        return ReadOptions(next(filter(directories.__contains__, ancestors), directory), columns)

    return [create_options(path.parent) for path in paths]


def _sample_in_workers(
    tasks: list[tuple[Path, ReadOptions]], settings: _Settings
) -> Generator[FileSamples | None]:
    """Yield one result per task; None marks a file that the calling process must read."""
    sizes = [
        min(size * _SIZE_FACTORS.get(path.suffix.lower(), 1), max(size, MAX_FILE_BYTES // 2))
        for path, _ in tasks
        for size in (get_file_signature(path) or [0])[:1]
    ]
    if (worker_count := _choose_worker_count(sizes)) == 1:
        yield from [None] * len(tasks)
        return
    sample_file = partial(_sample_small_file, settings=settings)
    for result, (path, _) in zip(
        map_in_workers(sample_file, tasks, worker_count), tasks, strict=True
    ):
        if not isinstance(result, WorkerCrashError):
            yield result
        elif path.suffix.lower() == ".zip":  # The calling process isolates each of its members.
            yield None
        else:
            yield _describe_bad_file(result, settings)


def _choose_worker_count(sizes: list[int]) -> int:
    sizes = [size for size in sizes if 0 < size <= MAX_FILE_BYTES]
    seconds = len(sizes) * _SECONDS_PER_FILE + sum(sizes) * _SECONDS_PER_BYTE
    useful_count = min(int(seconds / _SECONDS_TO_START_WORKER), len(sizes))
    if useful_count < 2:
        return 1
    from joblib import cpu_count

    # Limit the total size of the files in all workers to `MAX_FILE_BYTES`.
    return min(useful_count, cpu_count(), MAX_FILE_BYTES // max(sizes))


class _TooManyCloudsError(InputError):
    """An `InputError`, so that `translate_read_errors` passes it on."""


def _sample_small_file(task: tuple[Path, ReadOptions], settings: _Settings) -> FileSamples | None:
    """Sample a file in a worker; return None if its clouds are too large to return in memory."""
    try:
        max_count = lazy_rows.BLOCK_BYTES // (12 * settings.num_points)
        record, clouds = _sample_file(*task, settings, max_count)
    except _TooManyCloudsError:
        return None
    geometries = load_blobs(record.geometries, lazy_rows.BLOCK_BYTES)
    return None if geometries is None else (record._replace(geometries=geometries), clouds)


def _sample_file(
    path: Path, options: ReadOptions, settings: _Settings, max_count: float = math.inf
) -> FileSamples:
    signature = get_file_signature(path)
    try:
        with translate_read_errors(path):
            if path.suffix.lower() == ".zip":
                record, clouds = _sample_archive(path, options, settings, max_count)
            elif isinstance(shapes := read_shapes(path, options), list):
                record, clouds = _sample_single_shape(path, shapes[0], settings)
            elif len(shapes) > max_count:
                raise _TooManyCloudsError
            else:
                record, clouds = _sample_stack(shapes, settings)
    except _TooManyCloudsError:
        raise
    except InputError as error:
        return _describe_bad_file(error, settings)
    return record._replace(signature=signature), clouds


def _describe_bad_file(error: InputError, settings: _Settings) -> FileSamples:
    return FileRecord(None, [], [], [], [str(error)]), create_empty_batch(settings.num_points)


def _sample_single_shape(path: Path, shape: Shape, settings: _Settings) -> FileSamples:
    sample = sample_shape(shape, settings.num_points, settings.seed)
    digest = compute_file_digest(path)
    signatures = {str(file): get_file_signature(file) for file in shape.buffer_files}
    if signatures:  # Two glTF files with equal JSON may have different buffers.
        digests = [digest, *map(compute_file_digest, shape.buffer_files)]
        digest = hashlib.sha256("".join(digests).encode()).hexdigest()
    geometries = [encode_shape(shape, sample)] if settings.keep_geometry else []
    record = FileRecord(None, [None], [digest], [sample.dropped_points], [], geometries)
    record = record._replace(up_axes={digest: shape.up_axis} if shape.up_axis else None)
    record = record._replace(omissions={digest: shape.omission} if shape.omission else None)
    return record._replace(buffer_signatures=signatures or None), sample.points[None]


def _sample_archive(
    path: Path, options: ReadOptions, settings: _Settings, max_count: float
) -> FileSamples:
    """Sample the members of a ZIP file. Those of an archive with several are named in `rows`."""
    require_size_within_limit(validate_input_file(path, [".zip"]))
    record, geometries = FileRecord(None, [], [], [], []), BlobSpool()
    clouds, up_axes = Spool(create_empty_batch(settings.num_points)), dict[str, str]()
    omissions: dict[str, str] = {}
    with open_shape_archive(path, MEMBER_SUFFIXES) as archive:
        if len(archive.files) > max_count:
            raise _TooManyCloudsError
        record.errors.extend(archive.errors)
        is_single = len(archive.files) == 1 and not archive.errors
        options = ReadOptions(archive.directory, options.columns)
        for name, file in archive.files.items():
            member, rows = _sample_file(file, options, settings, max_count - len(clouds))
            for block in iterate_blocks(rows):
                clouds.append(block)
            for blob in iterate_objects(member.geometries):
                geometries.append(blob)
            record.rows.extend(
                row if is_single else name if row is None else f"{name}#{row}"
                for row in member.rows
            )
            record.digests.extend(member.digests)
            record.dropped.extend(member.dropped)
            record.errors.extend(f"member {name!r} {error}" for error in member.errors)
            up_axes.update(member.up_axes or {})
            omissions.update(member.omissions or {})
    record = record._replace(up_axes=up_axes, omissions=omissions)
    return record._replace(geometries=geometries.get_blobs()), clouds.get_rows()


def _sample_stack(stack: CloudStack, settings: _Settings) -> FileSamples:
    record, geometries = FileRecord(None, [], [], [], []), BlobSpool()
    clouds = Spool(create_empty_batch(settings.num_points))
    samples = sample_blocks(stack.iterate_blocks(), settings.num_points, settings.seed)
    for index, (points, sample) in enumerate(samples):
        if isinstance(sample, InputError):
            record.errors.append(f"row {index} {sample}")
            continue
        clouds.append(sample.points[None])
        record.rows.append(index)
        record.digests.append(hashlib.sha256(points.astype("<f8").tobytes()).hexdigest())
        record.dropped.append(sample.dropped_points)
        if settings.keep_geometry:
            geometries.append(encode_shape(Shape(points), sample))
    return record._replace(geometries=geometries.get_blobs()), clouds.get_rows()
