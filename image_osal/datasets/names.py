"""The names and sizes of the supported data sets. This module does not import torch."""

from typing import NamedTuple


class Release(NamedTuple):
    class_count: int
    size: int
    train_count: int
    test_count: int


RELEASES = {
    "cifar10": Release(10, 32, 50_000, 10_000),
    "cifar100": Release(100, 32, 50_000, 10_000),
    "tinyimagenet": Release(200, 64, 100_000, 10_000),
    "mnist": Release(10, 28, 60_000, 10_000),
    "svhn": Release(10, 32, 73_257, 26_032),
}
DATASETS = ("demo", *RELEASES, "folder")

DIGIT_OUTLIERS = ("omniglot", "mnist_noise", "noise")
PHOTO_OUTLIERS = ("imagenet_crop", "imagenet_resize", "lsun_crop", "lsun_resize")
UNKNOWN_SETS = (*DATASETS, *DIGIT_OUTLIERS, *PHOTO_OUTLIERS)
