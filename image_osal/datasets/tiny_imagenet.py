"""TinyImageNet in its native layout. Its validation images serve as the test split."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from image_osal.datasets.locations import require_release
from image_osal.reading import find_image_files, read_images
from pc_osal.datasets.class_directories import load_labeled_files
from pc_osal.datasets.directory_layout import LabeledFile, find_labeled_files
from pc_osal.datasets.download import Archive, download_archive
from pc_osal.datasets.ingestion import prefix_errors_with_path, translate_read_errors
from pc_osal.datasets.stored import StoredDataset
from pc_osal.errors import InputError

ARCHIVE = Archive(
    "tiny-imagenet-200",
    "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
    "90528d7ca1a48142e341f4ef8d21d0de",
    "md5",
)
ANNOTATIONS = "val/val_annotations.txt"

_SIZE = 64


def load_tiny_imagenet(root: Path | None, progress: bool) -> StoredDataset:
    root = root or download_archive(ARCHIVE, progress)
    annotations = require_release(
        "tinyimagenet", root, f"{ARCHIVE.name}/{ANNOTATIONS}", ANNOTATIONS
    )
    release = annotations.parents[1]
    train = find_labeled_files(release, find_image_files([release / "train"]))
    test = _find_validation_files(annotations)
    if missing_classes := {file.class_name for file in test} - {file.class_name for file in train}:
        raise InputError(
            f"{annotations} lists classes that have no training images, such as "
            f"{min(missing_classes)}. Extract the complete archive."
        )
    stored = load_labeled_files(train + test, partial(read_images, size=_SIZE, progress=progress))
    parts = {
        split: replace(part, sources=[Path(source).stem for source in part.sources])
        for split, part in (("train", stored.train), ("test", stored.test))
    }
    return replace(stored, train=parts["train"], test=parts["test"])


def _find_validation_files(annotations: Path) -> list[LabeledFile]:
    """Find the files by name, since users often move them from val/images to class directories."""
    directory = annotations.parent
    paths_by_name = {path.name: path for path in find_image_files([directory])}
    with prefix_errors_with_path(annotations), translate_read_errors(annotations):
        rows = [line.split() for line in annotations.read_text("utf-8-sig").splitlines()]
        if any(len(row) == 1 for row in rows):
            raise InputError("has a line with one field; expected a file name and a class name")
    return [
        LabeledFile(paths_by_name.get(name, directory / "images" / name), class_name, "test")
        for name, class_name, *_ in filter(None, rows)
    ]
