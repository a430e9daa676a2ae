"""Byte strings of varying length, stored with a CRC-32 each and read independently.

A file has the blobs, then one little-endian index entry for each: its uint64 offset, uint32 size
and uint32 checksum. The checksum also covers a key and the blob's index, so that a blob from
another file or position fails verification.
"""

import os
import struct
import threading
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from pc_osal.storage import lazy_rows
from pc_osal.storage.files import write_atomically
from pc_osal.storage.lazy_rows import (
    LazyRows,
    Rows,
    create_lazy_objects,
    create_object_array,
    iterate_objects,
)
from pc_osal.storage.row_files import CorruptFileError
from pc_osal.storage.spool import create_spool_file, translate_write_errors

_ENTRY = struct.Struct("<QII")
_Entry = tuple[int, int, int]


def write_blob_file(path: Path, blobs: Iterable[bytes], key: bytes) -> None:
    """Write `blobs` atomically, with one of them in memory at a time."""
    seed, entries = zlib.crc32(key), bytearray()
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        for index, blob in enumerate(blobs):
            entries += _ENTRY.pack(*_write_blob(file, blob, seed ^ index))
        file.write(entries)


def open_blob_file(path: Path, count: int, key: bytes, remedy: str = "") -> LazyRows:
    """Return the `count` blobs of `path` as lazy `bytes` objects.

    Reading raises `CorruptFileError`, with `remedy` in its message, if a requested blob is damaged.
    """
    seed = zlib.crc32(key)

    def read_blob(file: IO[bytes], index: int) -> bytes:
        index_offset = file.seek(0, os.SEEK_END) - count * _ENTRY.size
        if index_offset < 0:
            raise ValueError(f"expected {count} index entries")
        file.seek(index_offset + index * _ENTRY.size)
        offset, size, checksum = _ENTRY.unpack(file.read(_ENTRY.size))
        if offset + size > index_offset:
            raise ValueError(f"blob {index} ends at {offset + size}; expected <= {index_offset}")
        return _read_blob(file, (offset, size, checksum), seed ^ index)

    def read_rows(indices: np.ndarray) -> np.ndarray:
        try:
            with path.open("rb") as file:
                return create_object_array([read_blob(file, index) for index in indices.tolist()])
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError) as error:
            raise CorruptFileError(f"{path} is missing or damaged. {remedy}") from error

    return LazyRows(read_rows, np.arange(count))


class BlobSpool:
    """Buffers blobs in memory up to a quarter of `MEMORY_BYTES`, then in a temporary file."""

    def __init__(self) -> None:
        self.byte_count = 0
        self._items: list[bytes | _Entry] = []
        self._file: IO[bytes] | None = None
        self._name = ""
        self._lock = threading.Lock()

    def append(self, blob: bytes) -> None:
        self.byte_count += len(blob)
        if self.byte_count <= lazy_rows.MEMORY_BYTES // 4:
            self._items.append(blob)
            return
        if self._file is None:
            self._file, self._name = create_spool_file(self)
        with self._lock, translate_write_errors(self._name):
            self._file.seek(0, os.SEEK_END)
            self._items.append(_write_blob(self._file, blob, len(self._items)))
            self._file.flush()

    def get_blobs(self) -> LazyRows:
        return create_lazy_objects(self._get_blob, len(self._items))

    def _get_blob(self, index: int) -> bytes:
        if isinstance(item := self._items[index], bytes):
            return item
        assert self._file is not None
        try:
            with self._lock:
                return _read_blob(self._file, item, index)
        except ValueError as error:
            raise CorruptFileError(f"{self._name}: {error}. Retry the command.") from error


def load_blobs(blobs: Sequence[bytes] | Rows, max_bytes: int) -> list[bytes] | None:
    """Return `blobs` as a list, or None if their total size exceeds `max_bytes`."""
    result = []
    for blob in iterate_objects(blobs):
        if (max_bytes := max_bytes - len(blob)) < 0:
            return None
        result.append(blob)
    return result


def _write_blob(file: IO[bytes], blob: bytes, seed: int) -> _Entry:
    offset = file.tell()
    file.write(blob)
    return offset, len(blob), zlib.crc32(blob, seed)


def _read_blob(file: IO[bytes], entry: _Entry, seed: int) -> bytes:
    offset, size, expected = entry
    file.seek(offset)
    if (actual := zlib.crc32(blob := file.read(size), seed)) != expected:
        raise ValueError(f"CRC-32 mismatch at offset {offset}: expected {expected}, got {actual}")
    return blob
