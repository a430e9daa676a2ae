"""An append-only buffer for rows whose count is unknown, or that may not fit in memory."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import numpy as np

from pc_osal.storage import lazy_rows
from pc_osal.storage.files import get_cache_directory
from pc_osal.storage.lazy_rows import LazyRows, Rows
from pc_osal.storage.row_files import CorruptFileError, RecordLayout


class Spool:
    """Buffers rows in memory up to `MEMORY_BYTES`, then in an anonymous temporary file.

    Args:
        template: An array with the rows' dtype and shape.
    """

    def __init__(self, template: np.ndarray) -> None:
        self._memory_blocks = [template[:0]]
        self._layout = RecordLayout.from_rows(template, "A temporary file")
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()
        self._row_count = 0

    def __len__(self) -> int:
        return self._row_count

    def append(self, rows: np.ndarray) -> None:
        row_count = self._row_count + len(rows)
        if (
            self._file is None
            and row_count * self._layout.record_dtype.itemsize > lazy_rows.MEMORY_BYTES
        ):
            self._move_to_disk()
        if self._file is None:
            self._memory_blocks.append(rows)
        else:
            self._write_rows(self._file, rows, self._row_count)
        self._row_count = row_count

    def get_rows(self) -> Rows:
        if self._file is not None:
            return LazyRows(self._read_rows, np.arange(self._row_count))
        if len(self._memory_blocks) > 1:
            self._memory_blocks = [np.concatenate(self._memory_blocks)]
        return self._memory_blocks[0]

    def _move_to_disk(self) -> None:
        file, name = create_spool_file(self)
        self._layout = self._layout._replace(name=name)
        first_index = 0
        for rows in self._memory_blocks:
            self._write_rows(file, rows, first_index)
            first_index += len(rows)
        self._file, self._memory_blocks = file, []

    def _write_rows(self, file: IO[bytes], rows: np.ndarray, first_index: int) -> None:
        with self._lock, translate_write_errors(self._layout.name):
            file.seek(first_index * self._layout.record_dtype.itemsize)
            self._layout.write_records(file, rows, first_index)
            file.flush()

    def _read_rows(self, indices: np.ndarray) -> np.ndarray:
        try:
            with self._lock:
                return self._layout.read_records(self._file, indices)
        except ValueError as error:
            raise CorruptFileError(
                f"{self._layout.name} failed checksum or size verification. Retry the command."
            ) from error


class SpoolWriteError(OSError):
    """A failure to write the spool file, as distinct from an error in an input file."""


def create_spool_file(owner: object) -> tuple[IO[bytes], str]:
    """Return an anonymous file that is closed with `owner`, and its name for error messages."""
    try:
        # The system temporary directory is often small or memory-backed.
        directory = str(get_cache_directory())
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
    except OSError:
        file, directory = tempfile.TemporaryFile(), tempfile.gettempdir()  # noqa: SIM115
    weakref.finalize(owner, _close_file, file)
    return file, f"A temporary file in {directory}"


@contextmanager
def translate_write_errors(name: str) -> Iterator[None]:
    """Convert an `OSError` in the block to a `SpoolWriteError` for the file `name`."""
    try:
        yield
    except OSError as error:
        remedy = "Free some disk space, or set PC_OSAL_CACHE to another directory."
        raise SpoolWriteError(f"{name}: {error.strerror}. {remedy}") from error


def _close_file(file: IO[bytes]) -> None:
    with suppress(OSError):  # `close` retries a flush that failed on a full disk.
        file.close()
