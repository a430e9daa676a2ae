"""Test images of unknown classes from a second data set, resized to match the known images."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torchvision.datasets import Omniglot

from image_osal.datasets.arrays import expand_to_three_channels, read_image_array
from image_osal.datasets.loading import load_dataset
from image_osal.datasets.locations import require_release
from image_osal.datasets.names import DATASETS, UNKNOWN_SETS
from image_osal.datasets.standard_splits import get_standard_unknowns
from image_osal.decoding import read_longer_side
from image_osal.pixels import resize_images
from image_osal.reading import find_image_files, read_images
from pc_osal.data import Dataset, Split
from pc_osal.datasets.download import Archive, download_archive, ensure_downloaded
from pc_osal.datasets.stored import validate_root
from pc_osal.errors import InputError, require_choice
from pc_osal.evaluation.protocol import make_random_generator, select_split_rows, select_split_view
from pc_osal.settings import OpenSetSettings

_DROPBOX = "https://www.dropbox.com/s/raw"
# The outlier sets of Liang et al. (ICLR 2018): archive URL, MD5 checksum and image directory.
PHOTO_SETS = {
    "imagenet_crop": (
        f"{_DROPBOX}/avgm2u562itwpkl/Imagenet.tar.gz",
        "7c0827e4246c3718a5ee076e999e52e5",
        "Imagenet/test",
    ),
    "imagenet_resize": (
        f"{_DROPBOX}/kp3my3412u5k9rl/Imagenet_resize.tar.gz",
        "0f9ff11d45babf2eff5fe12281d1ac31",
        "Imagenet_resize/Imagenet_resize",
    ),
    "lsun_crop": (
        f"{_DROPBOX}/fhtsw1m3qxlwj6h/LSUN.tar.gz",
        "458a0a0ab8e5f1cb4516d7400568e460",
        "LSUN/test",
    ),
    "lsun_resize": (
        f"{_DROPBOX}/moqh2wh8696c3yl/LSUN_resize.tar.gz",
        "278b7b31c8cb7e804a1465a8ce03a2dc",
        "LSUN_resize/LSUN_resize",
    ),
}
_PHOTO_SIZE = 32
_BORDER = 2
_OMNIGLOT_PATHS = ("omniglot-py/images_evaluation", "images_evaluation", "omniglot/test.npz")


def load_unknowns(
    known: Dataset,
    settings: OpenSetSettings,
    name: str,
    root: str | Path | None = None,
    classes: int | None = None,
    progress: bool = False,
) -> Dataset:
    """Return a data set whose test split contains the unknown samples.

    For a labeled data set this is its test split, limited to `classes` classes if given. For an
    outlier set it is a random subset of at most the size of `known.test`.
    """
    require_choice("unknowns.name", name, UNKNOWN_SETS)
    height, width = known.test.samples.shape[1:3]
    if name in DATASETS:
        dataset = load_dataset(name, root, height, progress)
    elif classes is not None:
        raise InputError(
            f"unknowns.classes={classes} requires a labeled data set, but {name} has no classes. "
            "Omit unknowns.classes."
        )
    else:
        images, sources = _load_outliers(name, validate_root(root), known, progress)
        indices = np.sort(
            make_random_generator(0, name).permutation(len(images))[: len(known.test.labels)]
        )
        test = select_split_rows(Split(images, np.zeros(len(images), np.int64), sources), indices)
        dataset = Dataset(name, ["outlier"], select_split_rows(test, indices[:0]), test)
    samples = dataset.test.samples
    blocks = (
        torch.from_numpy(samples[start : start + 256]) for start in range(0, len(samples), 256)
    )
    images = torch.cat([resize_images(block, (height, width)) for block in blocks]).numpy()
    dataset = replace(dataset, test=replace(dataset.test, samples=expand_to_three_channels(images)))
    return dataset if classes is None else _select_classes(dataset, classes, settings)


def _select_classes(dataset: Dataset, count: int, settings: OpenSetSettings) -> Dataset:
    if not 1 <= count <= len(dataset.classes):
        raise InputError(
            f"unknowns.classes must be between 1 and {len(dataset.classes)}; got {count}."
        )
    standard_classes, key = None, settings.seed
    if settings.split is not None:
        standard_classes, key = (
            get_standard_unknowns(settings.split, count, dataset.classes),
            settings.split,
        )
    random_classes = make_random_generator(key, "unknown classes").permutation(dataset.classes)[
        :count
    ]
    is_selected = np.isin(dataset.classes, standard_classes or random_classes)
    test = select_split_view(dataset.test, np.flatnonzero(is_selected[dataset.test.labels]))
    return replace(dataset, test=test)


def _load_outliers(
    name: str, root: Path | None, known: Dataset, progress: bool
) -> tuple[np.ndarray, list[str]]:
    if name == "omniglot":
        return _load_omniglot(root, known.test.samples.shape[1], progress)
    if name in PHOTO_SETS:
        return _load_photos(name, root, progress)
    noise = _generate_noise(name, np.asarray(known.test.samples))
    return noise, [f"{name}/{source}" for source in known.test.sources]


def _generate_noise(name: str, images: np.ndarray) -> np.ndarray:
    """Return uniform noise, grayscale if `images` are. `mnist_noise` overlays `images` on it."""
    is_grayscale = (images == images[..., :1]).all()
    shape = (*images.shape[:3], 1 if is_grayscale else 3)
    noise = make_random_generator(0, "noise").integers(256, size=shape, dtype=np.uint8)
    return np.maximum(noise, images) if name == "mnist_noise" else noise


def _load_omniglot(root: Path | None, size: int, progress: bool) -> tuple[np.ndarray, list[str]]:
    """Load the Omniglot evaluation set, white on black like MNIST."""
    root = root or ensure_downloaded(
        "omniglot",
        lambda directory: Omniglot(directory, background=False, download=True),
        "Download it with torchvision.datasets.Omniglot(background=False)",
    )
    path = require_release("omniglot", root, *_OMNIGLOT_PATHS)
    if path.is_dir():
        images, sources = _read_directory(path, size, progress)
    else:
        array = read_image_array(path)
        images, sources = array.samples, array.sources
    return (255 - images if images.mean() > 127 else images), sources


def _load_photos(name: str, root: Path | None, progress: bool) -> tuple[np.ndarray, list[str]]:
    url, checksum, relative_path = PHOTO_SETS[name]
    root = root or download_archive(Archive(name, url, checksum, "md5"), progress)
    directory = require_release(name, root, relative_path)
    # The cropped sets have a black border, which would make them trivially detectable.
    bordered_size = _PHOTO_SIZE + 2 * _BORDER
    if any(read_longer_side(file) == bordered_size for file in find_image_files([directory])[:1]):
        images, sources = _read_directory(directory, bordered_size, progress)
        return images[:, _BORDER:-_BORDER, _BORDER:-_BORDER], sources
    return _read_directory(directory, _PHOTO_SIZE, progress)


def _read_directory(directory: Path, size: int, progress: bool) -> tuple[np.ndarray, list[str]]:
    result = read_images(find_image_files([directory]), size, progress)
    if result.bad or not result.sources:
        cause = (
            "{}: {}".format(*result.bad[0])
            if result.bad
            else f"{directory} contains no image files"
        )
        raise InputError(f"{cause}. Extract the archive again.")
    return np.asarray(result.rows), result.sources
