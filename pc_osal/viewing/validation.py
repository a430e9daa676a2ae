"""Validation of a batch of clouds before it is drawn."""

import numpy as np

from pc_osal.data import QueriedBatch, require_nonempty_batch
from pc_osal.errors import InputError


def require_clouds(batch: QueriedBatch, highlights: np.ndarray | None = None) -> None:
    require_nonempty_batch(batch)
    shape = batch.samples.shape
    if len(shape) != 3 or shape[1] == 0 or shape[2] != 3:
        raise InputError(
            "Only clouds can be rendered: batch.samples must have shape [n, points, 3]; got "
            f"{list(shape)}."
        )
    is_finite = np.isfinite(batch.samples).all(axis=(1, 2))
    if not is_finite.all():
        raise InputError(
            f"Sample {batch.items[is_finite.argmin()].sample_id} has NaN or infinite points; "
            "expected finite coordinates."
        )
    if highlights is not None and np.shape(highlights) != shape[:2]:
        raise InputError(
            f"highlights must have one flag for each point: expected shape {list(shape[:2])}, got "
            f"{list(np.shape(highlights))}."
        )
