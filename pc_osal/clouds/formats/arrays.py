"""NPY, NPZ and HDF5 files with one cloud, [N, 3] or organized [H, W, 3], or a batch [n, N, 3]."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors, find_channel_names
from pc_osal.clouds.formats.organized import is_organized_cloud
from pc_osal.clouds.formats.polygons import create_mesh
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.datasets.array_files import StoredArray, open_arrays
from pc_osal.datasets.limits import MAX_SAMPLES, require_size_within_limit
from pc_osal.errors import InputError

MAX_COLUMNS = 16
"""Covers position, normal, color and a few more attributes. A wider array is not a cloud."""

_BLOCK_BYTES = 2**24
_MAX_COMPRESSION_RATIO = 10
"""The maximum for real coordinates. A more compressed array is subject to the size limit."""
_POINT_NAMES = (
    *("points", "data", "xyz", "pos", "vertices", "point_cloud", "pointcloud", "clouds", "coord"),
    *("coords", "coordinates", "positions", "verts", "pts", "pc"),
)
_COLOR_NAMES = ("colors", "color", "colours", "rgb")
_CHANNEL_COUNTS = (3, 4, 6, 7, 9)
"""The row counts of a channels-first cloud: positions with intensities, normals or colors."""
_FACE_NAMES = ("faces", "triangles")


@dataclass(frozen=True)
class CloudStack:
    """A lazy reference to the `count` clouds of an array file."""

    path: Path
    count: int

    def __len__(self) -> int:
        return self.count

    def iterate_blocks(self) -> Iterator[np.ndarray]:
        """Yield [k, N, 3] in the stored precision. Corruption may raise after the last block."""
        with open_arrays(self.path) as arrays:
            if len(open_cloud_stack(self.path, arrays)) != self.count:
                raise InputError(
                    f"changed while it was read: it no longer has the expected {self.count:,} "
                    "clouds"
                )
            if self.count == 1:
                yield _read_single_cloud(arrays)[None]
                return
            stored = arrays[_find_points_key(arrays)]
            block_size = max(1, _BLOCK_BYTES * self.count // stored.nbytes)
            yield from map(select_positions, stored.iterate_blocks(block_size))


def read_arrays(path: Path) -> list[Shape] | CloudStack:
    with open_arrays(path) as arrays:
        if names := [name for name, stored in arrays.items() if stored.is_external]:
            raise InputError(
                f"stores the data set '{names[0]}' in other files, which are not followed; add "
                "those files themselves, or save a self-contained copy"
            )
        if len(stack := open_cloud_stack(path, arrays)) > 1:
            stored = arrays[_find_points_key(arrays)]
            if "label" in arrays or not is_organized_cloud(stored.shape, stored.iterate_blocks):
                return stack
            cloud = stored.load()[..., :3].reshape(-1, 3)
        else:
            cloud = _read_single_cloud(arrays)
        colors = _read_colors(path, arrays, len(cloud))
        faces = [arrays[name].load() for name in _FACE_NAMES if name in arrays]
    return [create_mesh(cloud, [group for group in faces[:1] if group.ndim == 2], colors)]


def _read_colors(path: Path, arrays: Mapping[str, StoredArray], count: int) -> np.ndarray | None:
    """Return the colors in named fields, in a named array, or in `color.npy` beside `coord.npy`."""
    color_path = path.with_name("color.npy")
    with suppress(InputError, OSError, ValueError, TypeError):
        if path.name == "coord.npy" and color_path.is_file():
            with open_arrays(color_path) as siblings:
                return _read_colors(color_path, {"color": siblings["points"]}, count)
        for name, stored in arrays.items():
            if name.rpartition("/")[2] in _COLOR_NAMES and stored.shape[-1:] in ((3,), (4,)):
                return convert_colors(stored.load().reshape(count, -1)[:, :3])
            if channels := find_channel_names(stored.dtype.names or ()):
                records = stored.load().reshape(count)
                return convert_colors(np.stack([records[name] for name in channels], axis=1))
    return None


def open_cloud_stack(path: Path, arrays: Mapping[str, StoredArray]) -> CloudStack:
    """Validate the headers of the `arrays` of `path`, and return a lazy stack of its clouds."""
    stored = arrays["x" if _has_array_per_axis(arrays) else _find_points_key(arrays)]
    if _has_array_per_axis(arrays) or _has_field_per_axis(stored):
        require_count_within_limit(math.prod(stored.shape))
        return CloudStack(path, 1)
    if stored.dtype.hasobject:
        raise InputError(
            "holds pickled values of type object, which are never loaded; if you trust the file, "
            "load it with `numpy.load(path, allow_pickle=True)` and convert it: save its [N, 3] "
            "array of points with `numpy.save`"
        )
    if stored.dtype.kind not in "fiu":
        raise InputError(
            f"holds values of type {stored.dtype}; expected real numbers of shape [N, 3]"
        )
    if not _has_cloud_shape(stored):
        raise InputError(
            f"holds an array of shape {list(stored.shape)}; expected [N, 3] or [n, N, 3]"
        )
    require_count_within_limit(max(stored.shape[-2:]))
    if min(stored.shape) <= 0:
        raise InputError(
            f"holds no points: expected a non-empty array, got shape {list(stored.shape)}"
        )
    count = math.prod(stored.shape[:-2])
    if count > MAX_SAMPLES:
        raise InputError(f"has {count:,} clouds, more than the limit of {MAX_SAMPLES:,}; split it")
    if stored.nbytes > _MAX_COMPRESSION_RATIO * path.stat().st_size:
        require_size_within_limit(stored.nbytes)
    stored.require_complete_data()
    return CloudStack(path, count)


def _read_single_cloud(arrays: Mapping[str, StoredArray]) -> np.ndarray:
    if _has_array_per_axis(arrays):
        return np.stack([arrays[axis].load().ravel() for axis in "xyz"], axis=1)
    stored = arrays[_find_points_key(arrays)]
    values = stored.load()
    if _has_field_per_axis(stored):
        return np.stack([values[axis].ravel() for axis in "xyz"], axis=1)
    return select_positions(values.reshape(1, *stored.shape[-2:]))[0]


def select_positions(clouds: np.ndarray) -> np.ndarray:
    """Return [B, N, 3] of `clouds` [B, N, C], or of [B, C, N] if N exceeds `MAX_COLUMNS`."""
    return (clouds.swapaxes(1, 2) if clouds.shape[-1] > MAX_COLUMNS else clouds)[..., :3]


def is_channels_first(shape: tuple[int, ...]) -> bool:
    """Return whether an array of `shape` [..., C, N] has one row for each coordinate."""
    return shape[-1] > MAX_COLUMNS and shape[-2] in _CHANNEL_COUNTS


def _has_array_per_axis(arrays: Mapping[str, StoredArray]) -> bool:
    return {"x", "y", "z"} <= arrays.keys() and len({arrays[axis].shape for axis in "xyz"}) == 1


def _has_field_per_axis(stored: StoredArray) -> bool:
    return {"x", "y", "z"} <= set(stored.dtype.names or ())


def _find_points_key(arrays: Mapping[str, StoredArray]) -> str:
    if len(arrays) == 1:
        return next(iter(arrays))
    candidates = [
        name
        for name, stored in arrays.items()
        if _has_cloud_shape(stored) or _has_field_per_axis(stored)
    ]
    for preferred_name in _POINT_NAMES:
        matches = [name for name in candidates if name.rpartition("/")[2] == preferred_name]
        if len(matches) == 1:
            return matches[0]
    if len(candidates) == 1:
        return candidates[0]
    summary = ", ".join(f"{name} {list(arrays[name].shape)}" for name in list(arrays)[:8])
    raise InputError(
        f"has no single array of points (found {summary or 'no arrays'}); expected an array named "
        "'points' of shape [N, 3] or [n, N, 3]"
    )


def _has_cloud_shape(stored: StoredArray) -> bool:
    if len(stored.shape) not in (2, 3):
        return False
    return 3 <= stored.shape[-1] <= MAX_COLUMNS or is_channels_first(stored.shape)
