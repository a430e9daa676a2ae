"""CIFAR-10, CIFAR-100, MNIST and SVHN, downloaded and decoded by torchvision."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from torchvision import datasets
from torchvision.datasets.mnist import read_image_file, read_label_file

from image_osal.datasets.locations import require_release
from pc_osal.datasets.download import ensure_downloaded
from pc_osal.datasets.ingestion import prefix_errors_with_path, translate_read_errors
from pc_osal.datasets.stored import NamedSamples, StoredDataset
from pc_osal.errors import InputError

_DIGITS = list("0123456789")
_DATASET_CLASSES = {
    "cifar10": datasets.CIFAR10,
    "cifar100": datasets.CIFAR100,
    "mnist": datasets.MNIST,
    "svhn": datasets.SVHN,
}
_MNIST_IMAGES = "train-images-idx3-ubyte"

Arrays = tuple[np.ndarray, Iterable[int]]


def load_published_dataset(name: str, root: Path | None) -> StoredDataset:
    root = root or _download_dataset(name)
    classes = _DIGITS
    if name == "mnist":
        splits = [_load_mnist(root, prefix) for prefix in ("train", "t10k")]
    elif name == "svhn":
        splits = [_load_svhn(root, split) for split in ("train", "test")]
    else:
        releases = [_load_cifar(name, root, is_train) for is_train in (True, False)]
        splits, classes = (
            [(release.data, release.targets) for release in releases],
            releases[0].classes,
        )
    train, test = (
        NamedSamples(
            images,
            [classes[label] for label in labels],
            [f"{name}/{split}/{index:05}" for index in range(len(images))],
        )
        for split, (images, labels) in zip(("train", "test"), splits, strict=True)
    )
    return StoredDataset(list(classes), train, test, errors=[])


def _download_dataset(name: str) -> Path:
    def fetch_files(directory: Path) -> None:
        if name == "svhn":
            for split in ("train", "test"):
                datasets.SVHN(directory, split, download=True)
        else:
            _DATASET_CLASSES[name](directory, download=True)

    return ensure_downloaded(
        name,
        fetch_files,
        f"Download it with torchvision.datasets.{_DATASET_CLASSES[name].__name__}",
    )


def _load_cifar(name: str, root: Path, is_train: bool) -> datasets.CIFAR10:
    dataset_class = _DATASET_CLASSES[name]
    directory = require_release(name, root, dataset_class.base_folder)
    # The release consists of pickles; torchvision loads one only if its checksum matches.
    with _translate_integrity_errors(directory):
        return dataset_class(directory.parent, is_train)


def _load_svhn(root: Path, split: str) -> Arrays:
    file_name = f"{split}_32x32.mat"
    file = require_release("svhn", root, file_name, f"svhn/{file_name}", f"SVHN/{file_name}")
    with _translate_integrity_errors(file):
        release = datasets.SVHN(file.parent, split)
    return release.data.transpose(0, 2, 3, 1), release.labels


def _load_mnist(root: Path, prefix: str) -> Arrays:
    """Read the raw IDX files; torchvision's class would load legacy pickles if any exist."""
    directory = require_release("mnist", root, f"MNIST/raw/{_MNIST_IMAGES}", _MNIST_IMAGES).parent
    path = directory / f"{prefix}-images-idx3-ubyte"
    with prefix_errors_with_path(path), translate_read_errors(path):
        images = read_image_file(str(path)).numpy()
    path = directory / f"{prefix}-labels-idx1-ubyte"
    with prefix_errors_with_path(path), translate_read_errors(path):
        labels = read_label_file(str(path)).numpy()
        if len(labels) != len(images) or labels.max() >= len(_DIGITS):
            raise InputError(
                f"has {len(labels):,} labels; expected {len(images):,}, one for each image, all "
                "in the range 0 to 9"
            )
    return images[..., None], labels


@contextmanager
def _translate_integrity_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            f"{path} is incomplete or its checksum differs from the published release, so it was "
            "not loaded. Download it again, or omit data.root to download it automatically."
        ) from error
