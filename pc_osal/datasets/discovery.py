"""File discovery by suffix, and the summary of the files that have no reader."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from pc_osal.errors import InputError
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list

_IGNORED_NAME_PATTERN = re.compile(
    r"\..*|~\$.*|__MACOSX|@eaDir|\$RECYCLE\.BIN|System Volume Information|Thumbs\.db|desktop\.ini"
    r"|Icon\r|.*:Zone\.Identifier|(readme|licen[cs]e)([-_ ].*)?\.(txt|md|rst|html|pdf)",
    flags=re.IGNORECASE,
)
_DOCUMENT_NAMES = ("readme", "license", "licence", "copying")
_METADATA_SUFFIXES = (".json", ".xml", ".yaml", ".yml", ".txt", ".meta", ".md5", ".sha256")
"""A file with one of these is a side file if it is named after a readable file."""
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ARCHIVE_SUFFIXES = (".zip", ".7z", ".rar", ".tar", ".tgz", *_COMPRESSION_SUFFIXES)
_MAX_LISTED_EXTENSIONS = 50

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FileFormats:
    """The file formats of one modality. Suffixes are in lower case and include the dot."""

    suffixes: Container[str]
    """The files that are passed to the reader."""
    default_remedy: str
    remedies: Mapping[str, str] = field(default_factory=dict)
    """By suffix, what makes a file readable. Such files count as unread, even in `suffixes`."""
    side_suffixes: Container[str] = ()
    """Files that only accompany a sample, such as materials and textures."""
    remove_side_files: Callable[[list[Path]], list[Path]] = list
    """Filters the files found in directories, for side files that have one of `suffixes`."""

    def format_unread_files(self, unread: Sequence[Path]) -> list[str]:
        """Return one message with the count and the remedy by extension; none without `unread`."""
        by_extension = defaultdict(list)
        for path in unread:
            is_compressed = path.suffix.lower() in _COMPRESSION_SUFFIXES
            by_extension["".join(path.suffixes[-1 - is_compressed :]).lower()].append(path)
        groups = sorted(by_extension.items(), key=lambda group: (-len(group[1]), group[0]))
        lines = [
            f"{len(paths):,} {extension or 'without an extension'} (such as {paths[0].name!r}):"
            f" {self._get_remedy(paths[0].suffix.lower())}"
            for extension, paths in groups[:_MAX_LISTED_EXTENSIONS]
        ]
        if remainder := sum(len(paths) for _, paths in groups[_MAX_LISTED_EXTENSIONS:]):
            lines.append(f"{remainder:,} with other extensions: {self.default_remedy}")
        heading = f"Did not read {format_count(len(unread), 'file')}, by extension:"
        return [escape_surrogates(heading + format_list(lines, max_count=None))] if unread else []

    def _get_remedy(self, suffix: str) -> str:
        default = "unpack first" if suffix in _ARCHIVE_SUFFIXES else self.default_remedy
        return self.remedies.get(suffix, default)


class DiscoveredFiles(NamedTuple):
    files: list[Path]
    """The files to pass to the reader, sorted and unique."""
    unread: list[Path]
    """The files of other formats, without hidden, system and side files."""


def is_ignored_name(name: str) -> bool:
    """Return whether `name` is a hidden, system, README or license file or directory."""
    return bool(_IGNORED_NAME_PATTERN.fullmatch(name))


def discover_files(paths: Iterable[Path], formats: FileFormats) -> DiscoveredFiles:
    """Return the files in `paths` and under its directories, partitioned by `formats`.

    A file that is listed explicitly is passed to the reader regardless of its name, so that the
    reader reports any error in it.
    """
    named: list[Path] = []
    readable: list[Path] = []
    others: list[Path] = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist.")
        if not path.is_dir():
            named.append(path)
            continue
        for file in _iterate_files(path):
            (readable if file.suffix.lower() in formats.suffixes else others).append(file)
    files = _sort_unique_paths([*named, *formats.remove_side_files(readable)])
    stems = {file.stem for file in files} if others else set()

    def is_side_file(path: Path) -> bool:
        suffix = path.suffix.lower()
        names = [path.stem, path.name.partition(".")[0]]  # As in `a.json` and `a.tif.aux.xml`.
        if suffix in _METADATA_SUFFIXES and not stems.isdisjoint(names):
            return True
        # Without any sample, a would-be texture is more probably the user's data.
        return path.name.lower() in _DOCUMENT_NAMES or (
            bool(files) and suffix in formats.side_suffixes
        )

    unread = [file for file in files if file.suffix.lower() in formats.remedies]
    return DiscoveredFiles(files, _sort_unique_paths([*unread, *filterfalse(is_side_file, others)]))


def walk_directories(
    root: Path,
    visited: set[Path] | None = None,
    on_error: Callable[[OSError], None] | None = None,
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Walk `root` like `os.walk`, but sorted, and following acyclic symbolic links.

    Args:
        visited: Resolved directories to skip, to which each yielded directory is added. If None, a
            directory that is the target of several links is yielded once per link.
        on_error: Called for a directory that cannot be listed.
    """
    ancestors: dict[Path, frozenset[Path]] = {}
    for name, subdirectories, file_names in os.walk(root, onerror=on_error, followlinks=True):
        directory = Path(name)
        resolved, parents = directory.resolve(), ancestors.get(directory.parent, frozenset())
        if resolved in (parents if visited is None else visited):
            subdirectories.clear()
            continue
        ancestors[directory] = parents | {resolved}
        if visited is not None:
            visited.add(resolved)
        subdirectories.sort()
        yield directory, subdirectories, sorted(file_names)


def _sort_unique_paths(paths: list[Path]) -> list[Path]:
    unique = {path.absolute(): path for path in reversed(paths)}
    return sorted(unique.values(), key=lambda path: path.parts)


def _iterate_files(root: Path) -> Iterator[Path]:
    def log_error(error: OSError) -> None:
        _log.warning("Skipped the directory %s: %s.", error.filename, error.strerror)

    for directory, subdirectories, file_names in walk_directories(root, on_error=log_error):
        subdirectories[:] = filterfalse(is_ignored_name, subdirectories)
        yield from (directory / name for name in filterfalse(is_ignored_name, file_names))
