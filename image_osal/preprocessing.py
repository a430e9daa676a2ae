"""Converting images in memory to the pixels that `read_image` returns for the same image's file."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from image_osal.pixels import convert_to_rgb, resize_images
from image_osal.reading import resize_to_square
from pc_osal.datasets.preprocessing import Preprocessor, RawSamples, convert_to_numpy
from pc_osal.errors import InputError
from pc_osal.storage.lazy_rows import LazyRows, Rows, load_if_small
from pc_osal.storage.streaming import StreamedTensor

Images = Rows | list[np.ndarray]


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor):
    """Resizes uint8 images to `size` as image files are resized.

    Shapes that data sets and projects store pass through: squares up to `max_stored_size`, and
    images of `pool_shape`. The backbone resizes those on its device, as in training.
    """

    size: int
    max_stored_size: int
    pool_shape: tuple[int, ...] | None = None
    """(height, width), if the pool is one batch."""

    def __call__(self, samples: RawSamples, feature_count: int | None = None) -> Any:
        if isinstance(samples, StreamedTensor):
            return samples
        images = _parse_images(samples)
        if not isinstance(images, list):
            if images.ndim == 2 and images.dtype != np.uint8 and feature_count:
                return samples
            # The last axis of one color image holds channels; that of a gray batch, columns.
            if images.ndim == 2 or (images.ndim == 3 and images.shape[2] in (1, 3, 4)):
                images = np.asarray(images)[None]
            if images.ndim < 3 or len(images) == 0 or self._is_stored_shape(images.shape[1:3]):
                return images
        result = LazyRows(partial(self._resize_images, images), np.arange(len(images)))
        is_lazy = isinstance(images, LazyRows) or (
            isinstance(images, np.ndarray) and not images.flags.writeable
        )
        return result if is_lazy else load_if_small(result)

    def bind_pool(self, pool: RawSamples) -> Self:
        return replace(self, pool_shape=tuple(getattr(pool, "shape", ())[1:3]) or None)

    def _is_stored_shape(self, shape: tuple[int, ...]) -> bool:
        return shape == self.pool_shape or shape[0] == shape[1] <= self.max_stored_size

    def _resize_images(self, images: Images, indices: np.ndarray) -> np.ndarray:
        result = np.empty((len(indices), self.size, self.size, 3), np.uint8)
        for output, index in zip(result, indices.tolist(), strict=True):
            image = images[index]
            if image.dtype != np.uint8 or image.ndim not in (2, 3) or image.size == 0:
                raise InputError(
                    f"The image at index {index} must be uint8, shaped [height, width] or "
                    f"[height, width, channels]; got {image.dtype} {list(image.shape)}."
                )
            batch = convert_to_rgb(
                torch.from_numpy(np.require(image[None], requirements=["C", "W"]))
            )
            if self._is_stored_shape(image.shape[:2]):
                output[:] = resize_images(batch, self.size)[0].numpy()
            else:
                output[:] = resize_to_square(batch[0].numpy(), self.size)
        return result


def _parse_images(samples: RawSamples) -> Images:
    if isinstance(samples, LazyRows):
        return samples
    if not isinstance(samples, list | tuple):
        return convert_to_numpy(samples, "images")
    arrays = [convert_to_numpy(item, f"images[{index}]") for index, item in enumerate(samples)]
    if not arrays:
        raise InputError("images must contain at least one image; got an empty list.")
    # A list of vectors is a feature matrix.
    return convert_to_numpy(arrays, "images") if arrays[0].ndim < 2 else arrays
