"""Data sets stored as array files: clouds [n, N, 3] and one label per cloud."""

from dataclasses import dataclass
from pathlib import Path

from pc_osal.clouds.formats.arrays import CloudStack, open_cloud_stack
from pc_osal.clouds.formats.rows import open_text
from pc_osal.clouds.geometry import UP_AXES
from pc_osal.clouds.ingest import create_empty_batch
from pc_osal.clouds.sampling import sample_blocks
from pc_osal.datasets.array_files import open_arrays
from pc_osal.datasets.array_splits import (
    LabeledArray,
    load_first_array,
    read_array_labels,
    resolve_class_names,
)
from pc_osal.datasets.ingestion import prefix_errors_with_path, translate_read_errors
from pc_osal.datasets.stored import NamedSamples, StoredDataset
from pc_osal.errors import InputError
from pc_osal.storage.spool import Spool


@dataclass(frozen=True)
class ArrayFile(LabeledArray[CloudStack]):
    up_axis: str | None
    max_point_count: int | None = None
    """The number of leading points to use from each cloud; None uses all."""


def load_array_splits(train: Path, test: Path, num_points: int) -> StoredDataset:
    classes = read_class_names(train.parent)
    return join_array_files([read_array_file(train)], [read_array_file(test)], classes, num_points)


def read_class_names(root: Path) -> list[str] | None:
    path = root / "shape_names.txt"
    return read_names(path) if path.exists() else None


def read_names(path: Path) -> list[str]:
    """Return the non-blank lines of the text file `path`."""
    with prefix_errors_with_path(path), translate_read_errors(path), open_text(path) as file:
        return [line.strip() for line in file if line.strip()]


def read_array_file(path: Path) -> ArrayFile:
    with prefix_errors_with_path(path), translate_read_errors(path), open_arrays(path) as arrays:
        labeled = read_array_labels(path, arrays, open_cloud_stack(path, arrays), "clouds")
        declared_axis = load_first_array(arrays, "up_axis")
        up_axis = None if declared_axis is None else str(declared_axis[0]).lower()
        if up_axis not in (None, *UP_AXES):
            raise InputError(f"has up_axis '{up_axis}'; expected one of {', '.join(UP_AXES)}")
    return ArrayFile(**vars(labeled), up_axis=up_axis)


def join_array_files(
    train: list[ArrayFile], test: list[ArrayFile], classes: list[str] | None, num_points: int
) -> StoredDataset:
    """Combine array files into one data set.

    If neither `classes` nor the files provide class names, each label is used as its class name.
    """
    declared_axes = {file.up_axis for file in train + test} - {None}
    if len(declared_axes) > 1:
        raise InputError(
            f"The array files in {train[0].path.parent} declare different values of up_axis, "
            f"{sorted(map(str, declared_axes))}; expected one value."
        )
    classes, files = resolve_class_names(train + test, classes)
    errors: list[str] = []
    return StoredDataset(
        classes=classes,
        train=_sample_files(files[: len(train)], num_points, errors),
        test=_sample_files(files[len(train) :], num_points, errors),
        errors=errors,
        up_axis=next(iter(declared_axes), None),
    )


def _sample_files(files: list[ArrayFile], num_points: int, errors: list[str]) -> NamedSamples:
    """Sample each cloud as `read_cloud` does, and append a message per invalid row to `errors`."""
    clouds, class_names, sources = Spool(create_empty_batch(num_points)), [], []
    for file in files:
        blocks = (block[:, : file.max_point_count] for block in file.samples.iterate_blocks())
        with prefix_errors_with_path(file.path), translate_read_errors(file.path):
            for index, (_, sample) in enumerate(sample_blocks(blocks, num_points, seed=0)):
                if isinstance(sample, InputError):
                    errors.append(f"{file.path}: row {index} {sample}")
                    continue
                clouds.append(sample.points[None])
                class_names.append(str(file.labels[index]))
                sources.append(file.sources[index])
    return NamedSamples(clouds.get_rows(), class_names, sources)
