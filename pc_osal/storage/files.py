"""Atomic file writes: an interrupted write leaves either the old or the new version."""

import csv
import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def get_cache_directory() -> Path:
    """Return the directory for downloads and recomputable data."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("PC_OSAL_CACHE") or user_cache / "pc-osal")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial{path.suffix}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        # A failed write reports no file name, or the temporary one; report `path` instead.
        if error.errno and error.filename in (None, str(temporary_path)):
            error.filename = str(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_directory(path.parent)


def _sync_directory(directory: Path) -> None:
    """Flush `directory`, so that a power failure cannot keep later writes but revert a rename."""
    with suppress(OSError):  # Some platforms cannot fsync a directory.
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_partial_files(directory: Path, stem: str = "*") -> None:
    """Delete the temporary files of interrupted writes. The caller must hold the write lock."""
    for partial_path in directory.glob(f".{stem}.*.partial*"):
        partial_path.unlink(missing_ok=True)


def get_file_signature(path: str | Path) -> list[int] | None:
    """Return `[size, mtime_ns, ctime_ns]` for `path`, or None if `stat` fails.

    `ctime_ns` detects a change even if the modification time was restored.
    """
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")


def write_csv(
    path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], encoding: str = "utf-8"
) -> None:
    """Write a CSV file atomically, escaping spreadsheet formulas. None becomes an empty cell."""
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", newline="", encoding=encoding) as file,
    ):
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows([escape_spreadsheet_cell(cell) for cell in row] for row in rows)


def escape_spreadsheet_cell(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def unescape_spreadsheet_cell(cell: str) -> str:
    """Invert `escape_spreadsheet_cell`."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_PREFIXES) else cell
