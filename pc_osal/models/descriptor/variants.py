"""The upright descriptor of a shape in other poses, without a second surface estimate."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from pc_osal.models.descriptor import UPRIGHT_PARTS, apply_parts, map_chunks, parts
from pc_osal.models.descriptor.arrays import Array, concatenate_rows, convert_like
from pc_osal.models.descriptor.pose import align_heading, rotate_surface
from pc_osal.models.descriptor.surface import estimate_surface

_HISTOGRAM_PARTS = {
    part: factor for part, factor in UPRIGHT_PARTS.items() if part is not parts.upright_patterns
}


def describe_two_poses(clouds: Tensor, axes: np.ndarray) -> tuple[Tensor, Tensor]:
    """Return `describe(clouds, upright=True)`, and its leading columns for `clouds @ axes.T`.

    The second result has `len(UPSIDE_DOWN_COLUMNS)` columns, and adds a third to the run time.
    """

    def describe_chunk(centered: Array) -> Array:
        surface = estimate_surface(centered)
        rotation = convert_like(np.float32(axes)[None], centered)
        rotated = align_heading(rotate_surface(replace(surface, wide=None), rotation))
        return concatenate_rows(
            *apply_parts(align_heading(surface), UPRIGHT_PARTS).values(),
            *apply_parts(rotated, _HISTOGRAM_PARTS).values(),
        )

    values, width = map_chunks(describe_chunk, clouds), len(UPSIDE_DOWN_COLUMNS)
    return values[:, :-width], values[:, -width:]


def _mirror_columns(shape: tuple[int, ...], z_axis: int, channels: list[int]) -> np.ndarray:
    """Return the permutation of a part of `shape` that reverses `z_axis` and reorders channels."""
    indices = np.arange(np.prod(shape)).reshape(shape)
    return np.flip(indices, z_axis)[..., channels].ravel()


def _create_permutation() -> np.ndarray:
    pair_channels = [*np.arange(9).reshape(3, 3).T.ravel(), *range(9, 18)]
    blocks = [
        _mirror_columns((9, 5, 9), 1, [0, 1, 2, 3, 4, 8, 6, 7, 5]),  # box
        _mirror_columns((8, 6, 3), 1, [0, 1, 2]),  # asymmetry
        _mirror_columns((8, 4, 6), 0, [3, 1, 5, 0, 4, 2]),  # rings
        _mirror_columns((8, 4, 6), 0, [*range(6)]),  # ring_waves
        _mirror_columns((1, 20, 18), 0, pair_channels),  # upright_pairs
    ]
    starts = np.cumsum([0, *map(len, blocks[:-1])])
    return np.concatenate([start + block for start, block in zip(starts, blocks, strict=True)])


UPSIDE_DOWN_COLUMNS = _create_permutation()
"""`descriptors[:, UPSIDE_DOWN_COLUMNS]` are the leading columns for the upside-down shapes.

They cover every part except `upright_patterns`, whose values are not permuted.
"""
