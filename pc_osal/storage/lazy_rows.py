"""Lazy arrays, whose rows are read on demand."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

BLOCK_ROWS = 4096
BLOCK_BYTES = 64 * 2**20
MEMORY_BYTES = 256 * 2**20
"""The maximum size of samples or features that are kept in memory during processing."""
ARRAY_BYTES = 2**30
"""The maximum size of samples that are returned to a caller as an in-memory array."""
_OBJECT_BLOCK_ROWS = 32


class LazyRows:
    """A lazy array: `rows[key]` reads the selected rows, and `np.asarray(rows)` reads all rows.

    Args:
        read_rows: Maps a possibly empty array of source indices to an array of those rows.
        indices: [n]: the source index of each row.
    """

    def __init__(self, read_rows: Callable[[np.ndarray], np.ndarray], indices: np.ndarray) -> None:
        self._read_rows, self._indices = read_rows, indices

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, key: int | slice | Sequence[int] | np.ndarray) -> np.ndarray:
        indices = self._indices[key]
        return self._read_rows(indices) if indices.ndim else self._read_rows(indices[None])[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.empty(self.shape, dtype or self.dtype)
        for block_slice in get_block_slices(self):
            array[block_slice] = self[block_slice]
        return array

    @cached_property
    def _first_row(self) -> np.ndarray:
        return self[:1]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self._first_row.shape[1:]

    @property
    def ndim(self) -> int:
        return self._first_row.ndim

    @property
    def dtype(self) -> np.dtype:
        return self._first_row.dtype

    @property
    def nbytes(self) -> int:
        return len(self) * self._first_row.nbytes


Rows = np.ndarray | LazyRows


def load_if_small(rows: Rows) -> Rows:
    """Return `rows` as an array if its size is at most `ARRAY_BYTES`, and otherwise unchanged."""
    return np.asarray(rows) if rows.nbytes <= ARRAY_BYTES else rows


def create_object_array(items: Sequence[Any]) -> np.ndarray:
    """Return `items` as an array [n] of dtype object, even if they are sequences themselves."""
    return np.fromiter(items, object, len(items))


def create_lazy_objects(get_item: Callable[[int], Any], count: int) -> LazyRows:
    """Return lazy rows of dtype object, whose row at each index is `get_item(index)`."""
    return LazyRows(
        lambda indices: create_object_array([*map(get_item, indices.tolist())]), np.arange(count)
    )


def iterate_objects(rows: Sequence[Any] | Rows) -> Iterator[Any]:
    """Yield the objects in `rows`, of which only a few are in memory at a time."""
    for start in range(0, len(rows), _OBJECT_BLOCK_ROWS):
        yield from rows[start : start + _OBJECT_BLOCK_ROWS]


def select_rows(rows: Rows, indices: Sequence[int] | np.ndarray) -> LazyRows:
    """Return `rows[indices]` lazily, without reading or copying."""
    return LazyRows(rows.__getitem__, np.asarray(indices, np.int64))


def map_rows(rows: Rows, transform: Callable[[np.ndarray], np.ndarray]) -> LazyRows:
    """Return `transform(rows)` lazily; `transform` must process each row independently."""
    return LazyRows(lambda indices: transform(rows[indices]), np.arange(len(rows)))


def concatenate_rows(parts: Sequence[Rows]) -> LazyRows:
    """Concatenate `parts` lazily. Only the parts that contain a requested row are read."""
    offsets = np.cumsum([0, *map(len, parts)])

    def read_rows(indices: np.ndarray) -> np.ndarray:
        part_indices = np.searchsorted(offsets, indices, side="right") - 1
        used_parts = np.flatnonzero(np.bincount(part_indices)).tolist() or [0]
        gathered = None
        for part_index in used_parts:
            output_indices = np.flatnonzero(part_indices == part_index)
            rows = parts[part_index][indices[output_indices] - offsets[part_index]]
            if len(used_parts) == 1:
                return rows
            if gathered is None:
                gathered = np.empty((len(indices), *rows.shape[1:]), rows.dtype)
            gathered[output_indices] = rows
        assert gathered is not None
        return gathered

    return LazyRows(read_rows, np.arange(offsets[-1]))


def compute_block_size(row_bytes: int) -> int:
    """Return the number of rows per block, bounded by `BLOCK_ROWS` and `BLOCK_BYTES`."""
    return max(1, min(BLOCK_ROWS, BLOCK_BYTES // max(row_bytes, 1)))


def get_block_slices(rows: Rows) -> list[slice]:
    """Return slices that partition `rows` into blocks of `compute_block_size` rows."""
    block_size = compute_block_size(math.prod(rows.shape[1:]) * rows.dtype.itemsize)
    return [
        slice(start, min(start + block_size, len(rows)))
        for start in range(0, len(rows), block_size)
    ]


def iterate_blocks(rows: Rows) -> Iterator[np.ndarray]:
    return (rows[block_slice] for block_slice in get_block_slices(rows))
