"""Standalone files for the samples of a shape file, for `predict --output-directory`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from pc_osal.clouds.formats.archives import open_shape_archive
from pc_osal.clouds.formats.arrays import CloudStack
from pc_osal.clouds.formats.side_files import find_side_files
from pc_osal.clouds.reading import MEMBER_SUFFIXES, read_shapes
from pc_osal.errors import InputError

SampleFiles = Iterator[tuple[str, list[Path]]]


def iterate_shape_files(path: Path, members: Sequence[str], root: Path) -> SampleFiles:
    """Implement `Modality.iterate_sample_files`.

    Row 7 of `scans.h5` becomes `scans_7.npy`. A ZIP file with several shapes is extracted.
    """
    if list(members) == [""]:
        yield "", [path, *find_side_files(path, root)]
    elif path.suffix.lower() == ".zip":
        yield from _iterate_archive_members(path, members)
    else:
        yield from _iterate_rows(path, set(members))


def _iterate_archive_members(path: Path, members: Sequence[str]) -> SampleFiles:
    with open_shape_archive(path, MEMBER_SUFFIXES) as archive:
        members_by_name: dict[str, dict[str, str]] = defaultdict(dict)
        for member in members:
            name, _, row = (member, "", "") if member in archive.files else member.rpartition("#")
            # The rows of an archive's only file have no member name.
            members_by_name[name or next(iter(archive.files))][row] = member
        for name, member_by_row in members_by_name.items():
            if name not in archive.files:
                raise InputError(f"no longer has the member {name!r}")
            file, rows = archive.files[name], list(member_by_row)
            for row, files in iterate_shape_files(file, rows, archive.directory):
                yield member_by_row[row], files


def _iterate_rows(path: Path, rows: set[str]) -> SampleFiles:
    if not isinstance(stack := read_shapes(path), CloudStack):
        raise InputError("has changed: expected several clouds, got one")
    with TemporaryDirectory() as directory:
        for index, cloud in enumerate(chain.from_iterable(stack.iterate_blocks())):
            if str(index) in rows:
                np.save(file := Path(directory, f"{path.stem[:60]}_{index}.npy"), cloud)
                yield str(index), [file]
                file.unlink()
