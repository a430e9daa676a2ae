"""Resolving ids, file names and content digests to the samples of a project."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from pc_osal.errors import InputError
from pc_osal.labeling.names import SourceIndex, normalize_text, resolve_path, split_path
from pc_osal.labeling.store.records import Record
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import escape_surrogates
from pc_osal.storage.files import compute_file_digest

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def strip_row_suffix(source: str) -> str:
    """Return the file path of `source`, which is `path`, `path#row` or `archive.zip#member`."""
    return re.sub(r"(?is)(?<=\.zip)#.*|#\d+$", "", source, count=1)


def split_source(source: str) -> tuple[Path | None, str]:
    """Return the existing file of `source`, or None, and the row or member after its `#`."""
    unescaped = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), source)
    for text in dict.fromkeys((source, unescaped)):
        for stop in len(text), *(match.start() for match in re.finditer("#", text)):
            if os.path.isfile(text[:stop]):  # noqa: PTH113
                return Path(text[:stop]), text[stop + 1 :]
    return None, ""


def source_exists(source: str) -> bool:
    return split_source(source)[0] is not None


def select_existing_sources(sources: list[str]) -> list[str]:
    """Return those of one sample's `sources` that exist, or the first if none does."""
    return sources if len(sources) == 1 else list(filter(source_exists, sources)) or sources[:1]


def strip_upload_prefix(file_name: str) -> str:
    """Remove the `1a2b3c4d-` that Label Studio prepends to the name of an uploaded file."""
    return _UPLOAD_PREFIX.sub("", file_name)


class SampleFinder:
    """Finds a project's samples. Methods raise InputError if a name matches several samples."""

    def __init__(self, tables: Transaction) -> None:
        self._tables = tables

    def find_by_id(self, sample_id: str) -> Record | None:
        return self._tables.find_record_by_id(escape_surrogates(normalize_text(sample_id)))

    def find_by_source(self, name: str) -> Record | None:
        """Match a path or its trailing components, tolerating changes that spreadsheets make."""
        name = escape_surrogates(name).strip()
        # `123` may be a spreadsheet's rendering of `00123` even where `123.png` exists.
        is_bare_number = name.isdecimal() and not name.startswith("0")
        index = None if is_bare_number else self._exact_index.find_index(name)
        if index is None:
            index = self._normalized_index.find_index(name)
        if index is None:
            index = self._find_object_directory(name)
        return None if index is None else self._tables.get_record(self._files[1][index])

    def find_relocated(self, name: str) -> Record | None:
        """Match a path in another directory: by digest if it exists, else by its longest suffix."""
        if os.path.isabs(name) and os.path.isfile(name):  # noqa: PTH113, PTH117
            return self._tables.find_record_by_digest(compute_file_digest(Path(name)))
        parts = split_path(name.strip())
        tails = ["/".join(parts[start:]) for start in range(1, len(parts))]
        tails += [strip_upload_prefix(part) for part in parts[-1:]]
        return next(filter(None, map(self.find_by_source, tails)), None)

    def require_sample(self, name: str) -> Record:
        """Return the sample with this id or file name; raise InputError if it is removed."""
        record = self.find_by_id(name) or self.find_by_source(name)
        if record is None:
            raise InputError(f"{name!r} is neither an id nor a file name of this project.")
        if record.position in self.removed_positions:
            raise InputError(
                f"The sample {name!r} was removed. `add PROJECT {record.source}` restores it."
            )
        return record

    def require_samples(self, names: Iterable[str]) -> list[Record]:
        """Like `require_sample`; a directory or a multi-sample file selects all its samples."""
        records: dict[int, Record] = {}
        for name in names:
            is_path = name.strip() and not self.find_by_id(name)
            if is_path and (positions := self._find_contained_positions(name)):
                records |= {position: self._tables.get_record(position) for position in positions}
            else:
                record = self.require_sample(name)
                records[record.position] = record
        return list(records.values())

    @cached_property
    def removed_positions(self) -> frozenset[int]:
        return self._tables.get_removed_positions()

    @cached_property
    def _files(self) -> tuple[list[str], list[int]]:
        """All sources, and the sample position of each."""
        sources = self._tables.get_sources()
        return (
            [source for group in sources.values() for source in group],
            [position for position, group in sources.items() for _ in group],
        )

    @cached_property
    def _exact_index(self) -> SourceIndex:
        return SourceIndex(*self._files)

    @cached_property
    def _normalized_index(self) -> SourceIndex:
        return SourceIndex(*self._files, normalize=_normalize_name)

    @cached_property
    def _sorted_files(self) -> list[tuple[str, int]]:
        return sorted(zip(*self._files, strict=True))

    @cached_property
    def _indices_by_directory_name(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, source in enumerate(self._files[0]):
            for part in set(split_path(source)[:-1]):
                indices[part].append(index)
        by_normalized_name: dict[str, list[int]] = defaultdict(list)
        for part, group in indices.items():
            by_normalized_name[_normalize_name(part)] += group
        return by_normalized_name

    def _find_object_directory(self, name: str) -> int | None:
        """Match the directory of one sample, as in ShapeNet's `<id>/models/model.obj`.

        `name` is the directory's name, optionally with its parents. A directory of several samples
        does not match.
        """
        parts = list(map(_normalize_name, split_path(name)))
        sources, positions = self._files
        indices = self._indices_by_directory_name.get(parts[-1], []) if parts else []
        if len(parts) > 1:
            infix = f"/{'/'.join(parts)}/"
            indices = [
                index
                for index in indices
                if infix in "/".join(map(_normalize_name, split_path(sources[index])))
            ]
        is_unique = indices and all(positions[index] == positions[indices[0]] for index in indices)
        return indices[0] if is_unique else None

    def _find_contained_positions(self, name: str) -> list[int]:
        """Return the samples under the directory, or in the multi-sample file, `name`."""
        path, files, positions = escape_surrogates(str(resolve_path(name))), self._sorted_files, []
        for separator in os.sep, "#":
            start = bisect_left(files, (path + separator,))
            stop = bisect_left(files, (path + chr(ord(separator) + 1),))
            positions += [
                position
                for source, position in files[start:stop]
                if separator == os.sep or strip_row_suffix(source) == path
            ]
        return [position for position in positions if position not in self.removed_positions]


def _normalize_name(name: str) -> str:
    """Drop letter case, the zero padding of a numeric stem, and the difference of ` ` and `_`."""
    return re.sub(r"^0+(?=\d+(\.\w+)?$)", "", normalize_text(name).replace(" ", "_"))
