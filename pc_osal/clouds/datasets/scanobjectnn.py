"""ScanObjectNN (Uy et al., ICCV 2019), from its h5_files archive."""

from dataclasses import replace
from pathlib import Path

from pc_osal.clouds.datasets.array_splits import join_array_files, read_array_file
from pc_osal.datasets.stored import StoredDataset
from pc_osal.errors import InputError

CLASSES = (
    "bag", "bin", "box", "cabinet", "chair", "desk", "display", "door", "shelf", "table",
    "bed", "pillow", "sink", "sofa", "toilet",
)  # fmt: skip

_SUBDIRECTORIES = (
    ".",
    "main_split",
    "h5_files/main_split",
    "main_split_nobg",
    "h5_files/main_split_nobg",
)
# Prefer the unperturbed variant: the others contain several copies of each object.
_TRAINING_FILES = ("training_objectdataset.h5", "training_objectdataset_augmentedrot_scale75.h5")
_DOWNLOAD_INSTRUCTIONS = (
    "Request h5_files.zip at https://forms.gle/ZZRnnmaUdwfRucoy7, extract it, "
    "and pass that directory as data.root."
)


def load_scanobjectnn(root: Path | None, num_points: int) -> StoredDataset:
    """Load ScanObjectNN from `root`: a directory, or the training file of a specific variant."""
    if root is None:
        raise InputError(
            "data=scanobjectnn requires data.root, because its terms of use prevent an automatic "
            f"download. {_DOWNLOAD_INSTRUCTIONS}"
        )
    candidates = (
        root / subdirectory / name for subdirectory in _SUBDIRECTORIES for name in _TRAINING_FILES
    )
    training_path = next((path for path in (root, *candidates) if path.is_file()), None)
    if training_path is None or not training_path.name.startswith("training_"):
        raise InputError(
            f"Found no {_TRAINING_FILES[0]} at data.root={root}. {_DOWNLOAD_INSTRUCTIONS}"
        )
    paths = (
        training_path,
        training_path.with_name(training_path.name.replace("training_", "test_", 1)),
    )
    train, test = ([read_array_file(path)] for path in paths)
    return replace(join_array_files(train, test, list(CLASSES), num_points), up_axis="y")
