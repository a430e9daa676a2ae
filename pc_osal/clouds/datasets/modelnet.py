"""ModelNet40 and ModelNet10 (Wu et al., CVPR 2015), from any of their common releases."""

import json
import re
from dataclasses import replace
from pathlib import Path

from pc_osal.clouds.datasets.array_splits import (
    ArrayFile,
    join_array_files,
    load_array_splits,
    read_array_file,
    read_class_names,
    read_names,
)
from pc_osal.clouds.datasets.class_directories import find_labeled_shapes, load_labeled_shapes
from pc_osal.clouds.reading import prefix_errors_with_path, translate_read_errors
from pc_osal.datasets.array_splits import find_array_splits
from pc_osal.datasets.directory_layout import LabeledFile
from pc_osal.datasets.download import Archive, download_archive
from pc_osal.datasets.stored import NamedSamples, StoredDataset
from pc_osal.errors import InputError

MODELNET10_CLASSES = {
    "bathtub", "bed", "chair", "desk", "dresser",
    "monitor", "night_stand", "sofa", "table", "toilet",
}  # fmt: skip

ARCHIVES = {
    # A mirror, because the original host of this release is offline.
    "modelnet40": Archive(
        "modelnet40_ply_hdf5_2048",
        "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
        "d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip",
        "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7",
    ),
    "modelnet10": Archive(
        "ModelNet10",
        "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "9d8679435fc07d1d26f13009878db164a7aa8ea5e7ea3c8880e42794b7307d51",
    ),
}

_SPLITS = ("train", "test")


def load_modelnet(name: str, root: Path | None, num_points: int, progress: bool) -> StoredDataset:
    """Load the data set `name` from `root`, or download it if `root` is None.

    `modelnet10` can also be loaded from any release of ModelNet40.
    """
    root = _find_release_directory(name, root or download_archive(ARCHIVES[name], progress))
    if array_files := find_array_splits(root):
        stored = load_array_splits(*array_files, num_points)
    elif any(root.glob("ply_data_*.h5")):
        stored = _load_hdf5_release(root, num_points)
    elif listed_files := _read_file_lists(name, root):
        stored = _load_files(name, listed_files, "y", num_points, progress)
    elif meshes := [file for file in find_labeled_shapes(root) if _is_mesh_in_split(file)]:
        stored = _load_files(name, meshes, "z", num_points, progress)
    else:
        raise InputError(
            f"data.root={root} holds no release of {name}. Expected <class>/train/*.off, "
            f"ply_data_train0.h5, {name}_train.txt, or train.h5 and test.h5. For a custom data "
            "set, use data=folder."
        )
    if name == "modelnet40" and set(stored.classes) == MODELNET10_CLASSES:
        raise InputError(
            f"data=modelnet40 requires 40 classes, but {root} contains only those of ModelNet10. "
            "Use data=modelnet10."
        )
    return stored if name == "modelnet40" else _select_modelnet10(stored)


def _find_release_directory(name: str, root: Path) -> Path:
    """Return `root`, or the subdirectory created by extracting an archive into it."""
    if any(root.glob("*.h5")) or any(root.glob("modelnet*.txt")):
        return root
    subdirectories = {path.name.lower(): path for path in root.iterdir() if path.is_dir()}
    candidate_names = (
        name,
        "modelnet40",
        "modelnet40_ply_hdf5_2048",
        "modelnet40_normal_resampled",
    )
    nested_directory = next(
        (
            subdirectories[directory_name]
            for directory_name in candidate_names
            if directory_name in subdirectories
        ),
        None,
    )
    return _find_release_directory(name, nested_directory) if nested_directory else root


def _load_hdf5_release(root: Path, num_points: int) -> StoredDataset:
    classes = read_class_names(root)
    if not classes:
        raise InputError(
            f"{root} has no class names; expected shape_names.txt. Extract the complete archive."
        )
    train, test = (
        [_read_hdf5_part(path, num_points) for path in _find_hdf5_parts(root, split)]
        for split in _SPLITS
    )
    return replace(join_array_files(train, test, classes, num_points), up_axis="y")


def _find_hdf5_parts(root: Path, split: str) -> list[Path]:
    # The list file reveals missing parts. Its paths are relative to another directory.
    list_path = root / f"{split}_files.txt"
    if list_path.exists():
        parts = [root / Path(line).name for line in read_names(list_path)]
    else:
        parts = sorted(root.glob(f"ply_data_{split}*.h5"))
    return parts or [root / f"ply_data_{split}0.h5"]


def _read_hdf5_part(path: Path, num_points: int) -> ArrayFile:
    part = read_array_file(path)
    # Published results on this release use the first `num_points` points of each cloud.
    part = replace(part, max_point_count=num_points)
    names_path = path.with_name(re.sub(r"(\d+)$", r"_\1", path.stem) + "_id2file.json")
    if not names_path.exists():
        return part
    with prefix_errors_with_path(names_path), translate_read_errors(names_path):
        names = [Path(name).stem for name in json.loads(names_path.read_bytes())]
        if len(names) != len(part.samples):
            raise InputError(
                f"has {len(names):,} names for {len(part.samples):,} clouds; expected one name per "
                "cloud"
            )
    return replace(part, sources=names)


def _read_file_lists(name: str, root: Path) -> list[LabeledFile]:
    """Return the files of modelnet40_normal_resampled, whose splits are lists of IDs."""
    prefix = next((p for p in (name, "modelnet40") if (root / f"{p}_train.txt").exists()), None)
    files = []
    for split in _SPLITS if prefix else ():
        for shape_id in read_names(root / f"{prefix}_{split}.txt"):
            class_name = shape_id.rpartition("_")[0]
            files.append(LabeledFile(root / class_name / f"{shape_id}.txt", class_name, split))
    return files


def _is_mesh_in_split(file: LabeledFile) -> bool:
    return file.split in _SPLITS and file.path.suffix.lower() == ".off"


def _load_files(
    name: str, files: list[LabeledFile], up_axis: str, num_points: int, progress: bool
) -> StoredDataset:
    for split in _SPLITS:
        if not any(file.split == split for file in files):
            raise InputError(
                f"data.root has no {split} shapes of {name}; expected both train and test splits. "
                "Extract the complete archive."
            )
    if name == "modelnet10":
        files = [file for file in files if file.class_name in MODELNET10_CLASSES]
    stored = load_labeled_shapes(files, num_points, progress)
    train, test = (
        replace(part, sources=[Path(source).stem for source in part.sources])
        for part in (stored.train, stored.test)
    )
    return replace(stored, train=train, test=test, up_axis=up_axis)


def _select_modelnet10(stored: StoredDataset) -> StoredDataset:
    def filter_split(part: NamedSamples) -> NamedSamples:
        return part.select_samples([name in MODELNET10_CLASSES for name in part.class_names])

    classes = [name for name in stored.classes if name in MODELNET10_CLASSES]
    return replace(
        stored, classes=classes, train=filter_split(stored.train), test=filter_split(stored.test)
    )
