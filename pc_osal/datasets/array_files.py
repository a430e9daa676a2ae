"""Lazy readers for the arrays in NPY, NPZ and HDF5 files. Nothing is unpickled."""

import math
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from pc_osal.datasets.limits import require_declared_count, require_size_within_limit
from pc_osal.errors import InputError

_MAX_DEFLATE_RATIO = 1032
_MAX_UNALLOCATED_BYTES = 2**24
"""HDF5 reads unallocated storage as zeros, on which a small label array may rely."""


class StoredArray(ABC):
    """An array in a file, whose shape and dtype are available without reading its data."""

    shape: tuple[int, ...]
    dtype: np.dtype
    is_external = False
    """Whether its data is in other files, which may be anywhere."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def load(self) -> np.ndarray:
        require_size_within_limit(self.nbytes)
        self.require_complete_data()
        return self._read_array()

    def iterate_blocks(self, block_size: int) -> Iterator[np.ndarray]:
        """Yield blocks of `block_size` rows. Corruption may be detected only after the last."""
        array = self.load()
        return (array[start : start + block_size] for start in range(0, len(array), block_size))

    @abstractmethod
    def require_complete_data(self) -> None:
        """Raise `InputError`, without reading data, if the declared size exceeds the file's."""

    @abstractmethod
    def _read_array(self) -> np.ndarray: ...


@contextmanager
def open_arrays(path: Path) -> Iterator[dict[str, StoredArray]]:
    """Yield the arrays in `path` by lowercase name, including the HDF5 attribute `up_axis`."""
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix == ".npy":
        yield {"points": _NpyArray(lambda: path.open("rb"), size)}
    elif suffix == ".npz":
        with zipfile.ZipFile(path) as archive:
            yield {
                member.filename.lower().removesuffix(".npy"): _NpyArray(
                    partial(archive.open, member), _get_max_uncompressed_size(member, size)
                )
                for member in archive.infolist()
                if member.filename.endswith(".npy")
            }
    else:
        import h5py

        arrays: dict[str, StoredArray] = {}

        def add_dataset(name: str, item: object) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None:
                arrays[name.lower()] = _Hdf5Array(item)

        # Network file systems often do not support HDF5 locks, and reading needs none.
        with h5py.File(path, "r", locking=False) as file:
            if "up_axis" in file.attrs:
                arrays["up_axis"] = _Hdf5Attribute(np.asarray(file.attrs["up_axis"]))
            file.visititems(add_dataset)
            yield arrays


def _get_max_uncompressed_size(member: zipfile.ZipInfo, archive_size: int) -> int:
    """Bound the declared size of `member`, which is untrusted, by the maximum compression ratio."""
    ratios = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MAX_DEFLATE_RATIO}
    if member.compress_type not in ratios:
        return member.file_size
    return min(member.file_size, archive_size * ratios[member.compress_type])


class _NpyArray(StoredArray):
    def __init__(self, open_file: Callable[[], IO[bytes]], size: int) -> None:
        npy, self._open_file = np.lib.format, open_file
        with open_file() as file:
            is_version_1 = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
            self.shape, self._is_fortran_order, self.dtype = read_header(file)
            self._data_offset = file.tell()
        self._available_bytes = size - self._data_offset

    def require_complete_data(self) -> None:
        if self.dtype.hasobject:
            raise InputError(
                f"contains pickled objects (dtype {self.dtype}), which are never loaded; save "
                "numeric or string arrays"
            )
        available_count = self._available_bytes // max(self.dtype.itemsize, 1)
        require_declared_count(math.prod(self.shape), available_count, "values")

    def iterate_blocks(self, block_size: int) -> Iterator[np.ndarray]:
        if self._is_fortran_order:
            yield from super().iterate_blocks(block_size)
            return
        self.require_complete_data()
        with self._open_and_verify_end() as file:
            file.read(self._data_offset)
            for start in range(0, self.shape[0], block_size):
                block = np.empty(
                    (min(block_size, self.shape[0] - start), *self.shape[1:]), self.dtype
                )
                bytes_read = file.readinto(block.reshape(-1).view(np.uint8).data)
                require_declared_count(block.nbytes, bytes_read, "bytes")
                yield block

    def _read_array(self) -> np.ndarray:
        with self._open_and_verify_end() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    @contextmanager
    def _open_and_verify_end(self) -> Iterator[Any]:
        """Open the file, and verify after the block that a ZIP member was read to its end.

        ZIP verifies the CRC only at the end of a member, and a corrupt header can end reading
        early.
        """
        with self._open_file() as file:
            yield file
            if isinstance(file, zipfile.ZipExtFile) and file.read(1):
                raise InputError(
                    f"contains more data than its header declares (shape {self.shape}, dtype "
                    f"{self.dtype}); copy or save it again"
                )


class _Hdf5Array(StoredArray):
    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype
        sources = dataset.virtual_sources() if dataset.is_virtual else ()
        self.is_external = bool(dataset.external) or any(s.file_name != "." for s in sources)

    def require_complete_data(self) -> None:
        dataset = self._dataset
        if self.nbytes <= _MAX_UNALLOCATED_BYTES or dataset.is_virtual or dataset.external:
            return
        if dataset.chunks:
            dimensions = zip(self.shape, dataset.chunks, strict=True)
            chunk_count = math.prod(-(-size // chunk) for size, chunk in dimensions)
            require_declared_count(chunk_count, dataset.id.get_num_chunks(), "chunks")
        else:
            require_declared_count(self.nbytes, dataset.id.get_storage_size(), "bytes")

    def iterate_blocks(self, block_size: int) -> Iterator[np.ndarray]:
        self.require_complete_data()
        return (
            self._dataset[start : start + block_size]
            for start in range(0, self.shape[0], block_size)
        )

    def _read_array(self) -> np.ndarray:
        return self._dataset[...]


class _Hdf5Attribute(StoredArray):
    def __init__(self, value: np.ndarray) -> None:
        self._value, self.shape, self.dtype = value, value.shape, value.dtype

    def require_complete_data(self) -> None:
        """Do nothing, because the value is already in memory."""

    def _read_array(self) -> np.ndarray:
        return self._value.copy()
