"""The interface through which a modality converts a caller's arrays as it converts files."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from torch import Tensor

from pc_osal.errors import InputError
from pc_osal.storage.lazy_rows import Rows
from pc_osal.storage.streaming import Inputs

RawSamples = Rows | Inputs | Sequence[Any]
"""A batch of samples or, if the modality's `Preprocessor` allows, one sample or a list of them."""


class Preprocessor:
    """Converts raw samples to the batch that a `Backbone` encodes. This base class is the identity.

    A subclass must be idempotent, because samples from files and data sets pass through it too.
    """

    def __call__(self, samples: RawSamples, feature_count: int | None = None) -> Any:
        """Return a batch; `feature_count` is D if a feature matrix [n, D] is valid input too."""
        return samples

    def bind_pool(self, pool: RawSamples) -> Self:
        """Return the preprocessor for `pool` and for the models that are trained on it."""
        return self


def convert_to_numpy(values: object, name: str) -> np.ndarray:
    """Return `values` as an array, without rounding or, on the CPU, copying. Errors use `name`."""
    if isinstance(values, Tensor):
        if values.is_floating_point() and values.itemsize < 4:  # NumPy has no bfloat16.
            values = values.float()
        return values.numpy(force=True)
    try:
        return np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} must be one array of numbers; got {type(values).__name__} ({error})."
        ) from error
