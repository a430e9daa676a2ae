"""Loading of point-cloud data sets by name."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from pc_osal.clouds.datasets.array_splits import load_array_splits
from pc_osal.clouds.datasets.class_directories import find_labeled_shapes, load_labeled_shapes
from pc_osal.clouds.datasets.modelnet import load_modelnet
from pc_osal.clouds.datasets.scanobjectnn import load_scanobjectnn
from pc_osal.clouds.geometry import UP_AXES, turn_z_up
from pc_osal.clouds.reading import require_sampling_settings
from pc_osal.clouds.shape_geometry import turn_geometry_z_up
from pc_osal.data import Dataset
from pc_osal.datasets.array_splits import find_array_splits
from pc_osal.datasets.stored import NamedSamples, StoredDataset, require_no_root, validate_root
from pc_osal.errors import InputError, require_choice
from pc_osal.storage.lazy_rows import create_lazy_objects, map_rows

DATASETS = ("demo", "modelnet40", "modelnet10", "scanobjectnn", "folder")


def load_dataset(
    name: str,
    root: str | Path | None = None,
    up_axis: str | None = None,
    num_points: int = 1024,
    progress: bool = False,
    *,
    columns: str | int | None = None,
) -> Dataset:
    """Load a data set as float32 clouds [n, num_points, 3], z-up and in the unit sphere.

    With `name="folder"`, invalid files are logged and skipped. A published data set must be
    complete.

    Args:
        name: One of `DATASETS`.
        root: The data directory. If None, ModelNet is downloaded.
        up_axis: The up axis of the files. If None, it is the axis that the release or the array
            files declare, or else an estimate from the shapes.
        num_points: The number of points per cloud.
        progress: Whether to show progress bars.
        columns: For `folder`, the layout of `.bin` files and of text clouds without a header; see
            `read_cloud`.
    """
    require_choice("data", name, DATASETS)
    require_sampling_settings(num_points, seed=0)
    if up_axis is not None:
        require_choice("data.up_axis", up_axis, UP_AXES)
    if columns is not None and name != "folder":
        raise InputError(f"data.columns={columns} applies only to data=folder; got data={name}.")
    if name == "demo":
        return _load_demo(root, up_axis, num_points)

    directory = validate_root(root, allow_file=name == "scanobjectnn")
    if name == "scanobjectnn":
        stored = load_scanobjectnn(directory, num_points)
    elif name == "folder":
        stored = _load_directory(directory, num_points, progress, columns)
    else:
        stored = load_modelnet(name, directory, num_points, progress)
    stored.validate_contents(name, root, "shapes")

    up_axis = up_axis or stored.up_axis
    if up_axis is None:
        from pc_osal.clouds.up_axis import guess_up_axis

        up_axis = guess_up_axis(stored.train.samples)
    train, test = (
        _turn_samples_z_up(part, up_axis).to_split(stored.classes)
        for part in (stored.train, stored.test)
    )
    return Dataset(name, stored.classes, train, test, up_axis=up_axis)


def _turn_samples_z_up(part: NamedSamples, up_axis: str) -> NamedSamples:
    samples = map_rows(part.samples, partial(turn_z_up, up_axis=up_axis))
    if (geometries := part.geometries) is None:
        return replace(part, samples=samples)
    turned = create_lazy_objects(
        lambda index: turn_geometry_z_up(cast(Any, geometries[index]), up_axis), len(geometries)
    )
    return replace(part, samples=samples, geometries=turned)


def _load_demo(root: str | Path | None, up_axis: str | None, num_points: int) -> Dataset:
    from pc_osal.clouds.demo import generate_demo_dataset

    require_no_root(root, DATASETS[1:])
    if up_axis in ("x", "y"):
        raise InputError(
            f"data.up_axis={up_axis} is incompatible with data=demo, whose shapes are z-up; "
            "expected z or none."
        )
    dataset = generate_demo_dataset(num_points)
    return replace(dataset, up_axis=up_axis or dataset.up_axis)


def _load_directory(
    root: Path | None, num_points: int, progress: bool, columns: str | int | None
) -> StoredDataset:
    if root is None:
        raise InputError(
            "data=folder requires data.root, the directory of the shape files; got None."
        )
    if array_files := find_array_splits(root):
        return load_array_splits(*array_files, num_points)
    if files := find_labeled_shapes(root):
        return load_labeled_shapes(files, num_points, progress, [root], columns)
    raise InputError(
        f"data.root={root} has no class directories with shape files. Expected <class>/, "
        "<class>/train and <class>/test, train/<class> and test/<class>, or train.h5 and test.h5. "
        "For unlabeled shapes, create a project with pc-osal init."
    )
