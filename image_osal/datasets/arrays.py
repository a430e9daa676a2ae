"""Image data sets in array files: keys `images`, `labels` and, for numeric labels, `classes`."""

from pathlib import Path

import numpy as np

from pc_osal.datasets.array_files import StoredArray, open_arrays
from pc_osal.datasets.array_splits import LabeledArray, read_array_labels, resolve_class_names
from pc_osal.datasets.ingestion import prefix_errors_with_path, translate_read_errors
from pc_osal.datasets.stored import NamedSamples, StoredDataset
from pc_osal.errors import InputError
from pc_osal.storage.lazy_rows import LazyRows, Rows

_IMAGE_NAMES = ("images", "image", "data", "x")
_CHANNEL_COUNTS = (1, 3)


def load_image_arrays(train: Path, test: Path) -> StoredDataset:
    classes, files = resolve_class_names([read_image_array(train), read_image_array(test)], None)
    train_split, test_split = (
        NamedSamples(file.samples, file.labels.tolist(), file.sources) for file in files
    )
    if train_split.samples.shape[1:3] != test_split.samples.shape[1:3]:
        raise InputError(
            f"Image size mismatch: {train} has {_format_image_size(train_split)} pixels and "
            f"{test} has {_format_image_size(test_split)}. Save both at the same size."
        )
    return StoredDataset(classes, train_split, test_split, errors=[])


def read_image_array(path: Path) -> LabeledArray[np.ndarray]:
    """Read the labels and the uint8 images [n, H, W, 1 or 3] of the array file `path`."""
    with prefix_errors_with_path(path), translate_read_errors(path), open_arrays(path) as arrays:
        stored = next((arrays[name] for name in _IMAGE_NAMES if name in arrays), None)
        if stored is None:
            raise InputError(
                f"has no array named 'images' (its keys: {', '.join(arrays) or 'none'})"
            )
        return read_array_labels(
            path, arrays, _convert_to_uint8(_load_channels_last(stored)), "images"
        )


def expand_to_three_channels(images: Rows) -> Rows:
    if isinstance(images, LazyRows):  # Decoded from image files, so already RGB.
        return images
    return np.require(
        images.repeat(3, 3) if images.shape[3] == 1 else images, requirements=["C", "W"]
    )


def _load_channels_last(stored: StoredArray) -> np.ndarray:
    shape = stored.shape
    if 0 in shape:
        raise InputError(
            f"has an empty image array of shape {list(shape)}; expected at least one image"
        )
    if len(shape) == 3:
        return stored.load()[..., None]
    if len(shape) == 4 and shape[3] in _CHANNEL_COUNTS:
        return stored.load()
    if len(shape) == 4 and shape[1] in _CHANNEL_COUNTS:
        return stored.load().transpose(0, 2, 3, 1)
    raise InputError(
        f"has images of shape {list(shape)}; expected [n, height, width] or [n, height, width, 3]"
    )


def _convert_to_uint8(images: np.ndarray) -> np.ndarray:
    if images.dtype == np.uint8:
        return images
    if images.dtype.kind not in "biuf":
        raise InputError(
            f"has images of dtype {images.dtype}; expected a real numeric dtype, such as uint8"
        )
    min_value, max_value = float(images.min()), float(images.max())
    if not 0 <= min_value <= max_value <= 255:
        raise InputError(
            f"has pixel values from {min_value:g} to {max_value:g}; expected the range [0, 255] "
            "or [0, 1], without normalization"
        )
    return np.rint(images.astype(np.float32) * (255 if max_value <= 1 else 1)).astype(np.uint8)


def _format_image_size(split: NamedSamples) -> str:
    return "{} x {}".format(*split.samples.shape[1:3])
