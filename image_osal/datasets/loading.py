"""Dispatch from a data set name to its loader."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from image_osal.datasets.arrays import expand_to_three_channels, load_image_arrays
from image_osal.datasets.names import DATASETS, RELEASES
from image_osal.datasets.published import load_published_dataset
from image_osal.datasets.standard_splits import get_standard_splits
from image_osal.datasets.tiny_imagenet import ANNOTATIONS, load_tiny_imagenet
from image_osal.demo import generate_demo_dataset
from image_osal.reading import IMAGE_FORMATS, read_images
from pc_osal.data import Dataset
from pc_osal.datasets.array_splits import find_array_splits
from pc_osal.datasets.class_directories import discover_labeled_files, load_labeled_files
from pc_osal.datasets.stored import StoredDataset, require_no_root, validate_root
from pc_osal.errors import InputError, require_choice


def load_dataset(
    name: str, root: str | Path | None = None, size: int = 98, progress: bool = False
) -> Dataset:
    """Load the data set `name` from `root` as uint8 images [n, H, W, 3]; download it if no `root`.

    With `name="folder"`, image files are resized to `size` x `size`, and unreadable files are
    logged and skipped. Other data sets keep their native size. An unreadable file in a published
    data set is an error.
    """
    require_choice("data", name, DATASETS)
    if name == "demo":
        require_no_root(root, DATASETS[1:])
        return generate_demo_dataset()
    directory = validate_root(root)
    if name == "folder":
        stored = _load_directory(directory, size, progress)
    else:
        stored = _load_release(name, directory, progress)
    stored.validate_contents(name, root, "images")
    train, test = (
        replace(split, samples=expand_to_three_channels(split.samples)).to_split(stored.classes)
        for split in (stored.train, stored.test)
    )
    splits = get_standard_splits(name, stored.classes)
    return Dataset(name, stored.classes, train, test, standard_splits=splits)


def is_subset(dataset: Dataset) -> bool:
    """Return whether `dataset` has fewer samples than the published data set of the same name."""
    release = RELEASES.get(dataset.name)
    return release is not None and (
        len(dataset.train.labels) < release.train_count
        or len(dataset.test.labels) < release.test_count
    )


def _load_release(name: str, root: Path | None, progress: bool) -> StoredDataset:
    for directory in (root / name, root) if root else ():
        if directory.is_dir() and (array_files := find_array_splits(directory)):
            stored, release = load_image_arrays(*array_files), RELEASES[name]
            if (len(stored.classes), stored.test.samples.shape[1]) != release[:2]:
                raise InputError(
                    f"The arrays in {directory} are not {name}: expected {release.class_count} "
                    f"classes and image height {release.size}, got {len(stored.classes)} and "
                    f"{stored.test.samples.shape[1]}. Load them with data=folder."
                )
            return stored
    if name == "tinyimagenet":
        return load_tiny_imagenet(root, progress)
    return load_published_dataset(name, root)


def _load_directory(root: Path | None, size: int, progress: bool) -> StoredDataset:
    if root is None:
        raise InputError("data=folder requires data.root, the directory of the images; got None.")
    if array_files := find_array_splits(root):
        return load_image_arrays(*array_files)
    # The generic loader would read its validation and test images as a class named "images".
    if (root / ANNOTATIONS).exists():
        return load_tiny_imagenet(root, progress)
    if files := discover_labeled_files(root, IMAGE_FORMATS):
        return load_labeled_files(files, partial(read_images, size=size, progress=progress))
    raise InputError(
        f"{root} has no class directories with image files. Expected the layout <class>/, "
        "<class>/train and <class>/test, train/<class> and test/<class>, or train.npz and "
        "test.npz. For unlabeled images, create a project with image-osal init."
    )
