"""Writing an export directory without overwriting users' files.

A hidden record stores the digest of every file that the last export wrote. Only a file that still
matches its digest is replaced or removed.
"""

import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath, PureWindowsPath

from pc_osal.errors import InputError
from pc_osal.storage.files import compute_file_digest, remove_partial_files, write_text

RECORD_NAME = ".pc-osal-export.json"
FORMAT_VERSION = 1

_STAGING_PREFIX = ".pc-osal-staging-"

Digests = dict[str, list[str]]
"""The exported digests by relative path; a path has two while one export replaces another."""


class Destination:
    def __init__(self, directory: Path, command: str) -> None:
        if directory.exists() and not directory.is_dir():
            raise InputError(f"The export destination {directory} is a file; expected a directory.")
        self.directory, self._command = directory, command
        self.token, self.digests = self._read_record()

    @contextmanager
    def stage_files(self) -> Iterator[Path]:
        """Yield an empty directory whose files replace the earlier export on success."""
        from filelock import FileLock, Timeout

        # Check now to fail early, and again on commit, because files can change during rendering.
        self._require_replaceable(self.digests)
        self.directory.mkdir(parents=True, exist_ok=True)
        with (
            _create_staging_directory(self.directory) as temporary,
            FileLock(temporary / "lock"),
        ):
            # Remove the staging directories of killed exports: they would leak source file names.
            for other in self.directory.glob(f"{_STAGING_PREFIX}*"):
                if other.name != temporary.name and other.is_dir() and not other.is_symlink():
                    try:
                        FileLock(other / "lock").acquire(timeout=0).lock.release()
                    except Timeout:
                        raise InputError(
                            f"Another export is writing to {self.directory}. Retry when it"
                            " finishes."
                        ) from None
                    shutil.rmtree(other)
            remove_partial_files(self.directory, Path(RECORD_NAME).stem)
            (staging := temporary / "files").mkdir()
            yield staging
            self._commit_files(staging)

    def _commit_files(self, staging: Path) -> None:
        files = sorted(path for path in staging.rglob("*") if path.is_file())
        new = {path.relative_to(staging).as_posix(): [compute_file_digest(path)] for path in files}
        merged = {
            name: self.digests.get(name, []) + new.get(name, []) for name in self.digests | new
        }
        self._require_replaceable(merged)

        # Record the old and new digests first, so that a later export can recover from a kill.
        self._write_record(merged)
        for name in new:
            (self.directory / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(self.directory / name)
        stale = self.digests.keys() - new.keys()
        for name in stale:
            (self.directory / name).unlink(missing_ok=True)
        for subdirectory in {(self.directory / name).parent for name in stale} - {self.directory}:
            with suppress(OSError):  # The directory is not empty.
                subdirectory.rmdir()
        self._write_record(new)

    def _require_replaceable(self, digests: Digests) -> None:
        for name in digests:
            path = self.directory / name
            parent = path.parent
            if parent != self.directory and (parent.is_symlink() or parent.is_file()):
                path = parent
            elif not path.is_symlink() and (
                not path.exists() or (path.is_file() and compute_file_digest(path) in digests[name])
            ):
                continue
            if name in self.digests:
                cause = "has been edited since it was exported, and may contain annotations"
            else:
                cause = "already exists and is not from an earlier export"
            raise InputError(
                f"{path} {cause}. Nothing was written. Export into another directory, or move it"
                f" (after `{self._command} import`, if it contains labels)."
            )

    def _read_record(self) -> tuple[str, Digests]:
        path = self.directory / RECORD_NAME
        if not path.exists():
            return uuid.uuid4().hex, {}
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            record = json.loads(path.read_bytes())
            files = {name: list(digests) for name, digests in record["files"].items()}
            # The record is untrusted input: an annotator may have returned the directory.
            if record["format_version"] == FORMAT_VERSION and all(map(_is_export_name, files)):
                return str(record["token"]), files
        raise InputError(
            f"The export record {path} is damaged or from another version of pc-osal; expected JSON"
            f" with format_version {FORMAT_VERSION}. Export into another directory."
        )

    def _write_record(self, files: Digests) -> None:
        record = {"format_version": FORMAT_VERSION, "token": self.token, "files": files}
        write_text(self.directory / RECORD_NAME, json.dumps(record))


@contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    # On Windows, files created under `mkdtemp` stay private to their owner after they are moved.
    (directory := parent / f"{_STAGING_PREFIX}{uuid.uuid4().hex[:8]}").mkdir()
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def read_export_digests(directory: Path) -> Digests:
    """Return the files of the export in `directory`; empty if it has no valid record."""
    with suppress(InputError, OSError):
        return Destination(directory, "").digests
    return {}


def is_edited_export_file(path: Path) -> bool:
    digests = read_export_digests(path.parent).get(path.name)
    return digests is not None and path.is_file() and compute_file_digest(path) not in digests


def _is_export_name(name: str) -> bool:
    parts = PurePosixPath(name).parts
    windows_path = PureWindowsPath(name)
    return (
        1 <= len(parts) <= 2
        and ".." not in parts
        and windows_path.parts == parts
        and not windows_path.anchor
    )
