"""Versioned files of named arrays with a JSON description: .npz, without pickle."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pc_osal.errors import InputError, require_format_version, summarize_error
from pc_osal.storage.files import write_atomically

if TYPE_CHECKING:
    from torch import Tensor, device

_DESCRIPTION_MEMBER = "description.json"
_SAVED_AS_KEY = "saved_as"
_ARRAY_COUNT_KEY = "array_count"


def save_archive(
    path: Path, version: int, description: Mapping[str, Any], tensors: Mapping[str, "Tensor"]
) -> None:
    """Write `description` and `tensors` to `path` atomically. The bytes are deterministic."""
    arrays: dict[str, Any] = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    integrity_fields = {_SAVED_AS_KEY: path.name, _ARRAY_COUNT_KEY: len(arrays)}
    text = json.dumps({"format_version": version, **description, **integrity_fields})
    with write_atomically(path) as temporary_path:
        with temporary_path.open("wb") as file:  # Given a path, NumPy would append `.npz`.
            np.savez(file, **arrays)
        with zipfile.ZipFile(temporary_path, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_DESCRIPTION_MEMBER), text)


def load_archive(
    path: Path, version: int, device: "device | str" = "cpu"
) -> tuple[dict[str, Any], dict[str, "Tensor"]]:
    """Return the description and tensors in `path`, whose format is `version` or earlier."""
    import torch

    with _open_archive(path) as archive:
        description = json.loads(archive.read(_DESCRIPTION_MEMBER))
        description.pop(_SAVED_AS_KEY, None)
        if (stored_version := description.get("format_version")) not in range(1, version):
            require_format_version(path, stored_version, version)
        tensors = {name: torch.from_numpy(array) for name, array in _read_arrays(archive).items()}
        # The ZIP central directory has no checksum.
        if description.pop(_ARRAY_COUNT_KEY, len(tensors)) != len(tensors):
            raise ValueError(f"its {len(tensors)} arrays do not match {_ARRAY_COUNT_KEY}")
    return description, {name: tensor.to(device) for name, tensor in tensors.items()}


def read_description(path: Path) -> dict[str, Any]:
    with _open_archive(path) as archive:
        return dict(json.loads(archive.read(_DESCRIPTION_MEMBER)))


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays, by name, of a file written by `numpy.savez`."""
    with _open_archive(path) as archive:
        return _read_arrays(archive)


def require_original_name(path: Path) -> None:
    """Raise `InputError` if `path` was saved under another name.

    Use this for a file whose name is the only record of its inputs.
    """
    saved_as = read_description(path).get(_SAVED_AS_KEY, path.name)
    if saved_as != path.name:
        raise InputError(
            f"{path} is a copy of {saved_as}; expected an archive saved as {path.name}."
        )


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open `path` as a ZIP file, and convert parsing errors in the block to `InputError`."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # Members are uncompressed, so their total size cannot exceed the file size.
                sizes = (max(info.file_size, info.compress_size) for info in archive.infolist())
                if sum(sizes) > path.stat().st_size:
                    raise ValueError("the declared member sizes exceed the file size")
                yield archive
        except (InputError, MemoryError):
            raise
        # A corrupt ZIP or array header can raise many exception types.
        except Exception as error:
            detail = summarize_error(error)
            raise InputError(f"{path} is damaged, or is not a pc-osal file ({detail}).") from error


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, np.ndarray]:
    # Read each member fully: NumPy would stop at the declared size, before the CRC is verified.
    return {
        name.removesuffix(".npy"): _parse_array(archive.read(name))
        for name in archive.namelist()
        if name != _DESCRIPTION_MEMBER
    }


def _parse_array(content: bytes) -> np.ndarray:
    file = io.BytesIO(content)
    np.lib.format.read_magic(file)
    shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
    values = np.frombuffer(content, dtype, offset=file.tell())
    return values.reshape(shape, order="F" if is_fortran else "C").copy(order="K")


def add_key_prefix(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Return `tensors` with each key renamed to `prefix/key`."""
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def select_key_prefix(prefix: str, tensors: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Invert `add_key_prefix`; the result is empty if no key has `prefix`."""
    key_prefix = f"{prefix}/"
    return {
        name.removeprefix(key_prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(key_prefix)
    }
