"""Files of rows with a CRC-32 per row, so that each row can be read and verified independently.

The checksum also covers the file name and the row index, so rows from another file fail
verification. Files are not memory-mapped, because mapped pages count toward the resident set size.
"""

import os
import zlib
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from pc_osal.errors import InputError
from pc_osal.storage.files import write_atomically
from pc_osal.storage.lazy_rows import LazyRows, Rows, get_block_slices

_CHECKSUM_FIELD = "keyed_crc32"
_UNKEYED_CHECKSUM_FIELD = "crc32"
"""The field name identifies the layout. Projects created before 0.3.0 use this one."""
# The header has no checksum, and one flipped bit in it can reverse the byte order.
_STORED_DTYPES = np.dtype("<f4"), np.dtype("u1")


class CorruptFileError(InputError):
    pass


class RecordLayout(NamedTuple):
    """The layout of a file's records, each of which is a checksum followed by a row."""

    name: str
    record_dtype: np.dtype
    offset: int = 0

    @classmethod
    def from_rows(cls, rows: Rows, name: str) -> "RecordLayout":
        return cls(name, np.dtype([(_CHECKSUM_FIELD, "<u4"), ("row", rows.dtype, rows.shape[1:])]))

    def write_records(self, file: IO[bytes], rows: np.ndarray, first_index: int) -> None:
        """Write `rows` at the position of `file`, with row indices starting at `first_index`."""
        records = np.empty(len(rows), self.record_dtype)
        records["row"] = rows
        records[_CHECKSUM_FIELD] = self._compute_checksums(
            records["row"], np.arange(len(rows)) + first_index
        )
        # Unlike NumPy's writers, `file.write` reports a full disk with its errno.
        file.write(records.view(np.uint8).data)

    def read_records(self, file: Any, indices: np.ndarray) -> np.ndarray:
        """Return the rows at `indices`; raise `ValueError` if any is truncated or corrupt."""
        records, record_size = np.empty(len(indices), self.record_dtype), self.record_dtype.itemsize
        buffer = records.view(np.uint8).data
        run_starts = np.flatnonzero(np.diff(indices, prepend=-2) != 1).tolist()
        for start, stop in pairwise([*run_starts, len(indices)]):
            file.seek(self.offset + int(indices[start]) * record_size)
            if (
                file.readinto(buffer[start * record_size : stop * record_size])
                != (stop - start) * record_size
            ):
                raise ValueError(f"{self.name} is truncated: expected row {indices[stop - 1]}")
        rows = np.array(records["row"], order="C")
        if records[self._checksum_field].tolist() != self._compute_checksums(rows, indices):
            raise ValueError(f"CRC-32 mismatch in {self.name}, in rows {indices}")
        return rows

    @property
    def _checksum_field(self) -> str:
        return (
            _CHECKSUM_FIELD
            if _CHECKSUM_FIELD in (self.record_dtype.names or ())
            else _UNKEYED_CHECKSUM_FIELD
        )

    def _compute_checksums(self, rows: np.ndarray, indices: np.ndarray) -> list[int]:
        if self._checksum_field == _UNKEYED_CHECKSUM_FIELD:
            return list(map(zlib.crc32, rows))
        return list(map(zlib.crc32, rows, (indices ^ _compute_name_key(self.name)).tolist()))


def write_row_file(path: Path, rows: Rows, metadata: bytes = b"") -> None:
    """Write `rows` as an .npy file of records, then any `metadata` with its own checksum."""
    layout, npy = RecordLayout.from_rows(rows, path.name), np.lib.format
    header = {"descr": layout.record_dtype.descr, "fortran_order": False, "shape": (len(rows),)}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        npy.write_array_header_1_0(file, header)
        for block_slice in get_block_slices(rows):
            layout.write_records(file, rows[block_slice], block_slice.start)
        if metadata:
            file.writelines([_compute_metadata_checksum(metadata, path.name), metadata])


def open_row_file(
    path: Path, row_count: int, remedy: str = "", allow_unkeyed_checksums: bool = False
) -> LazyRows:
    """Open a file from `write_row_file` lazily; reading may raise `CorruptFileError`.

    Args:
        row_count: The expected number of rows.
        remedy: Text to append to the error message.
        allow_unkeyed_checksums: Whether to accept the layout from before 0.3.0.
    """
    checksum_fields = (
        [_CHECKSUM_FIELD, _UNKEYED_CHECKSUM_FIELD] if allow_unkeyed_checksums else [_CHECKSUM_FIELD]
    )
    layout: RecordLayout | None = None

    def read_rows(indices: np.ndarray) -> np.ndarray:
        nonlocal layout
        try:
            with path.open("rb") as file:
                if layout is None:
                    stored_layout, stored_count = _read_header(file, path.name, checksum_fields)
                    if stored_count != row_count:
                        raise ValueError(f"expected {row_count} rows, got {stored_count}")
                    layout = stored_layout
                return layout.read_records(file, indices)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError) as error:
            raise CorruptFileError(f"{path} is missing or damaged. {remedy}") from error

    return LazyRows(read_rows, np.arange(row_count))


def open_row_file_with_metadata(path: Path) -> tuple[LazyRows, bytes]:
    """Return the lazy rows and the metadata of `path`.

    Raises:
        ValueError: The header or the metadata is corrupt.
    """
    with path.open("rb") as file:
        layout, row_count = _read_header(file, path.name, [_CHECKSUM_FIELD])
        file.seek(row_count * layout.record_dtype.itemsize, os.SEEK_CUR)
        checksum, metadata = file.read(4), file.read()
    if checksum != _compute_metadata_checksum(metadata, path.name):
        raise ValueError(f"CRC-32 mismatch in the metadata of {path}")
    return open_row_file(path, row_count), metadata


def _compute_name_key(name: str) -> int:
    return zlib.crc32(os.fsencode(name))


def _compute_metadata_checksum(metadata: bytes, name: str) -> bytes:
    return zlib.crc32(metadata, _compute_name_key(name)).to_bytes(4, "little")


def _read_header(
    file: IO[bytes], name: str, checksum_fields: list[str]
) -> tuple[RecordLayout, int]:
    try:
        np.lib.format.read_magic(file)
        (row_count,), _, record_dtype = np.lib.format.read_array_header_1_0(file)
        row_dtype = record_dtype["row"]
    except (MemoryError, OSError):
        raise
    except Exception as error:  # NumPy raises many exception types for a corrupt header.
        raise ValueError(f"cannot parse the NPY header of {name}") from error
    valid_dtypes = [np.dtype([(field, "<u4"), ("row", row_dtype)]) for field in checksum_fields]
    is_complete = (
        0 <= row_count * record_dtype.itemsize <= os.fstat(file.fileno()).st_size - file.tell()
    )
    if not (record_dtype in valid_dtypes and row_dtype.base in _STORED_DTYPES and is_complete):
        raise ValueError(
            f"the header of {name} declares {row_count} records of dtype {record_dtype}; expected "
            "checksummed float32 or uint8 rows within the file size"
        )
    return RecordLayout(name, record_dtype, file.tell()), row_count
