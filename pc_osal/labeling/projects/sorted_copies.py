"""The names and the record of the copies in an output directory of `predict`."""

import json
import ntpath
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import TypedDict

from pc_osal.data import UNKNOWN
from pc_osal.datasets.discovery import is_ignored_name
from pc_osal.errors import InputError
from pc_osal.labeling.importers.sample_resolver import split_source
from pc_osal.labeling.names import normalize_text
from pc_osal.storage.files import write_text

RECORD_NAME = ".pc-osal-sorted.json"
FORMAT_VERSION = 1

_MAX_NAME_BYTES = 240
"""Below the usual limit of 255, to leave room for a number."""


class Copy(TypedDict):
    source: str
    """The absolute source of the sample."""
    side_files: list[str]


Copies = dict[str, Copy]
"""By POSIX path relative to the output directory. It lists only files that `predict` created."""


def read_copies(output_directory: Path) -> Copies:
    path = output_directory / RECORD_NAME
    if not path.is_file():
        return {}
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        copies = {
            name: Copy(source=str(copy["source"]), side_files=list(copy["side_files"]))
            for name, copy in record["copies"].items()
        }
        names = [*copies, *(name for copy in copies.values() for name in copy["side_files"])]
        if record["format_version"] == FORMAT_VERSION and all(map(_is_relative_name, names)):
            return copies
    raise InputError(
        f"{path} is damaged or from another version of pc-osal; expected JSON with format_version"
        f" {FORMAT_VERSION}. Delete it, or specify another output directory."
    )


def write_copies(output_directory: Path, copies: Copies) -> None:
    record = {"format_version": FORMAT_VERSION, "copies": copies}
    write_text(output_directory / RECORD_NAME, json.dumps(record))


def exclude_sorted_copies(files: Sequence[Path]) -> list[Path]:
    """Return `files` without the copies that `predict` made of others among them."""

    @cache
    def get_copies(directory: Path) -> dict[Path, Copy]:
        with suppress(InputError, OSError):
            if copies := read_copies(directory):
                return {directory / name: copy for name, copy in copies.items()}
        return {} if directory.parent == directory else get_copies(directory.parent)

    resolve_directory = cache(Path.resolve)
    if not any(get_copies(resolve_directory(parent)) for parent in {file.parent for file in files}):
        return list(files)
    paths = {file: resolve_directory(file.parent) / file.name for file in files}
    found = set(paths.values())

    def is_copy(path: Path) -> bool:
        copy = get_copies(path.parent).get(path)
        return copy is not None and split_source(copy["source"])[0] in found

    return [file for file in files if not is_copy(paths[file])]


def get_directory_names(classes: Iterable[str]) -> dict[str, str]:
    """Return a directory name for each class and for `unknown`.

    The names are valid and distinct on Linux, macOS and Windows, and none is hidden.
    """
    stems = {label: _make_portable(label) for label in (UNKNOWN, *classes)}
    names, used_keys = {}, set()
    for label in sorted(stems, key=lambda label: stems[label] != label):
        candidates = (f"{stems[label]}-{number}".removesuffix("-1") for number in count(1))
        names[label] = next(name for name in candidates if normalize_text(name) not in used_keys)
        used_keys.add(normalize_text(names[label]))
    return names


def add_number(name: str, number: int) -> str:
    """Return `name` if `number` is 1, and otherwise insert `-number` before its extensions."""
    if number == 1:
        return name
    stem, dot, extensions = name[1:].partition(".")
    max_bytes = max(1, _MAX_NAME_BYTES - len(os.fsencode(extensions)))
    return f"{_truncate_name(name[0] + stem, max_bytes)}-{number}{dot}{extensions}"


def _make_portable(label: str) -> str:
    name = _truncate_name(re.sub(r'[<>:"/\\|?*\x00-\x1f]', "_", str(label)), _MAX_NAME_BYTES)
    name = re.sub(r"^[. ]+|[. ]+$", lambda match: "_" * len(match[0]), name)
    return f"_{name}" if not name or ntpath.isreserved(name) or is_ignored_name(name) else name


def _truncate_name(name: str, max_bytes: int) -> str:
    while len(name.encode(errors="surrogateescape")) > max_bytes:
        name = name[:-1]
    return name


def _is_relative_name(name: str) -> bool:
    parts = name.replace(os.sep, "/").split("/")
    return len(parts) > 1 and not Path(name).anchor and {"", ".", ".."}.isdisjoint(parts)
