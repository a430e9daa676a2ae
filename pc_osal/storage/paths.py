"""Path operations that hold for Windows drives and network shares too."""

from collections.abc import Iterable
from pathlib import PurePath
from urllib.parse import quote


def format_sqlite_uri(path: PurePath) -> str:
    """Return the URI of the absolute `path` in a form that SQLite accepts on every platform.

    `as_uri` makes a network share's server the URI's authority, which SQLite rejects. With every
    separator escaped there is no authority, and SQLite decodes the path to its native spelling.
    """
    return f"file:{quote(str(path), safe='', errors='surrogateescape')}"


def find_common_directory[P: PurePath](directories: Iterable[P]) -> P:
    """Return the deepest common ancestor of those `directories` that are on the first one's drive.

    `os.path.commonpath` raises `ValueError` for paths on several drives.
    """
    common, *others = directories
    for other in others:
        common = next(filter(other.is_relative_to, [common, *common.parents]), common)
    return common
