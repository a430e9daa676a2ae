"""Reading one shape file of any supported format."""

import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.archives import open_shape_archive
from pc_osal.clouds.formats.arrays import CloudStack, read_arrays
from pc_osal.clouds.formats.catalog import EXTRA_MODULES, require_extra_module
from pc_osal.clouds.formats.gltf import read_gltf
from pc_osal.clouds.formats.interchange import (
    read_3mf,
    read_collada,
    read_draco,
    read_fbx,
    read_step,
)
from pc_osal.clouds.formats.lidar import read_e57, read_las, read_ptx
from pc_osal.clouds.formats.obj import read_obj
from pc_osal.clouds.formats.off import read_off
from pc_osal.clouds.formats.options import Columns, ReadOptions
from pc_osal.clouds.formats.pcd import read_pcd
from pc_osal.clouds.formats.ply import read_ply
from pc_osal.clouds.formats.raw import read_raw_table
from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.formats.side_files import find_main_file
from pc_osal.clouds.formats.stl import read_stl
from pc_osal.clouds.formats.text import read_text_cloud
from pc_osal.clouds.sampling import POINT_COUNT, sample_shape
from pc_osal.clouds.workers import call_native_reader
from pc_osal.datasets.ingestion import (
    prefix_errors_with_path,
    translate_read_errors,
    validate_input_file,
)
from pc_osal.datasets.limits import require_size_within_limit
from pc_osal.errors import InputError

_Reader = Callable[[Path, ReadOptions], list[Shape] | CloudStack]


def _ignore_options(reader: Callable[[Path], list[Shape] | CloudStack]) -> _Reader:
    return lambda path, _: reader(path)


def _read_archive(path: Path, options: ReadOptions) -> list[Shape]:
    """Return the one shape in a ZIP file."""
    with open_shape_archive(path, MEMBER_SUFFIXES) as archive:
        shapes, errors = [], []
        for name, file in archive.files.items():
            try:
                shapes.append(read_shapes(file, ReadOptions(archive.directory, options.columns)))
            except InputError as error:
                errors.append(f"member {name!r} {error}")
            if (count := sum(map(len, shapes))) > 1:
                raise InputError(_format_count_error(f"at least {count:,}"))
    if not shapes:
        raise InputError([*archive.errors, *errors][0])
    assert isinstance(shapes[0], list)
    return shapes[0]


ARRAY_SUFFIXES = (".h5", ".hdf5", ".npz", ".npy")
TEXT_SUFFIXES = (".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc", ".xyzn", ".xyzrgb")
READERS: dict[str, _Reader] = {
    ".off": _ignore_options(read_off),
    ".ply": _ignore_options(read_ply),
    ".obj": read_obj,
    ".stl": _ignore_options(read_stl),
    **dict.fromkeys((".glb", ".gltf"), read_gltf),
    ".drc": _ignore_options(read_draco),
    ".3mf": _ignore_options(read_3mf),
    ".dae": read_collada,
    ".fbx": read_fbx,
    **dict.fromkeys((".step", ".stp"), _ignore_options(read_step)),
    ".pcd": _ignore_options(read_pcd),
    **dict.fromkeys(TEXT_SUFFIXES, read_text_cloud),
    **dict.fromkeys(ARRAY_SUFFIXES, _ignore_options(read_arrays)),
    **dict.fromkeys((".las", ".laz"), _ignore_options(read_las)),
    ".e57": _ignore_options(read_e57),
    ".ptx": _ignore_options(read_ptx),
    ".bin": read_raw_table,
    ".zip": _read_archive,
}
MEMBER_SUFFIXES = READERS.keys() - {".zip"}
"""The files that are read in a ZIP archive. Nested archives would evade the size limit."""
_NATIVE_SUFFIXES = {*EXTRA_MODULES, ".laz", ".h5", ".hdf5"}
"""Their readers are native code that a damaged file can crash."""


def read_cloud(
    path: str | Path,
    num_points: int = POINT_COUNT,
    seed: int = 0,
    *,
    columns: str | int | None = None,
    root: str | Path | None = None,
) -> np.ndarray:
    """Read a mesh or a cloud as float32 [num_points, 3], centered and in the unit sphere.

    The points remain in the file's axes and depend only on its content and on `seed`. Meshes are
    sampled by area, dense clouds are downsampled uniformly, and the points of sparse clouds are
    repeated. Points with a NaN or infinite coordinate, repeated `0 0 0` rows and a few distant
    stray points are dropped. A file that cannot be read completely raises `InputError`, except
    that STEP faces which cannot be tessellated cause a warning.

    Args:
        columns: The layout of a `.bin` file, or of a text cloud without a header: the column count
            (`5`), the one-based positions of x, y and z (`"4,5,6"`), or the name of every column
            (`"time,x,y,z,intensity"`). By default it is inferred from the values.
        root: The directory that contains all files that `path` may refer to, such as the buffers
            of a glTF file. By default it is the directory of `path`.
    """
    require_sampling_settings(num_points, seed)
    layout = None if columns is None else Columns.from_argument(columns)
    options = ReadOptions(Path(root or Path(path).parent), layout)
    with prefix_errors_with_path(Path(path)):
        shapes = read_shapes(Path(path), options)
        if isinstance(shapes, CloudStack):
            raise InputError(_format_count_error(f"{len(shapes):,}"))
        if shapes[0].omission:
            warnings.warn(f"{path}: {shapes[0].omission}.", stacklevel=2)
        return sample_shape(shapes[0], num_points, seed).points


def _format_count_error(count: str) -> str:
    return f"holds {count} clouds, but read_cloud expects 1; use pc_osal.clouds.ingest.read_clouds"


def read_shapes(path: Path, options: ReadOptions | None = None) -> list[Shape] | CloudStack:
    """Return the shape in `path` with all its points, or a lazy stack if it has several clouds.

    Error messages omit the file name.
    """
    options, suffix = options or ReadOptions(path.parent), path.suffix.lower()
    with translate_read_errors(path):
        size = validate_input_file(path, READERS)
        if suffix not in ARRAY_SUFFIXES:  # Array files are limited per array.
            require_size_within_limit(size)
        if main_file := find_main_file(path):
            name = f"{main_file.parent.name}/{main_file.name}"
            raise InputError(f"is not a shape: it is a side file of {name}")
        if suffix in EXTRA_MODULES:
            require_extra_module(EXTRA_MODULES[suffix])
        if suffix in _NATIVE_SUFFIXES:
            return call_native_reader(size, _call_reader, path, options)
        return _call_reader(path, options)


def _call_reader(path: Path, options: ReadOptions) -> list[Shape] | CloudStack:
    with np.errstate(all="ignore"):
        return READERS[path.suffix.lower()](path, options)


def require_sampling_settings(num_points: int, seed: int) -> None:
    if not 2 <= num_points <= 2**20:
        raise InputError(f"num_points={num_points} must be between 2 and {2**20:,}.")
    if seed < 0:
        raise InputError(f"seed={seed} must not be negative.")
