"""A fixed-length shape descriptor that needs no training. See docs/methods.md."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from pc_osal.errors import InputError
from pc_osal.models.descriptor import parts
from pc_osal.models.descriptor.arrays import Array, concatenate_rows
from pc_osal.models.descriptor.pose import align_heading, align_principal_axes
from pc_osal.models.descriptor.surface import MAX_POINTS, Surface, center_points, estimate_surface

DESCRIPTOR_VERSION = 2
"""Incremented when descriptor values change, to invalidate stored descriptors."""

Part = Callable[[Surface], Array]

# Each factor weights its part in the Euclidean distance between two descriptors.
UPRIGHT_PARTS: dict[Part, float] = {
    parts.box: 0.8,
    parts.asymmetry: 0.5,
    parts.rings: 0.75,
    parts.ring_waves: 0.55,
    parts.upright_pairs: 0.7,
    parts.upright_patterns: 0.24,
}
ANY_POSE_PARTS: dict[Part, float] = {
    parts.box: 0.42,
    parts.asymmetry: 0.4,
    parts.rings: 0.85,
    parts.ring_waves: 0.5,
    parts.free_pairs: 0.9,
    parts.free_patterns: 0.38,
}

_CPU_CHUNK_SIZE = 10
"""The number of clouds per chunk. From 32,768 coordinates, torch would start OpenMP threads in
`center_points`, which then spin on the cores that the workers need."""
_ACCELERATOR_CHUNK_SIZE = 128
_MAX_THREADS = 8
_BUFFER_SIZE = 512
"""NumPy copies a broadcast operand if its rows are shorter than its buffer, in elements."""


def describe(clouds: Tensor, upright: bool) -> Tensor:
    """Return float32 descriptors [B, D] of `clouds` [B, N, 3], on their device.

    Compare descriptors by Euclidean distance. They are invariant to translation, scale, reflection
    and point order. If `upright`, the clouds must be z-up, and descriptors are invariant to
    rotation about z; otherwise they are invariant to any rotation.
    """
    return map_chunks(
        lambda centered: concatenate_rows(*compute_parts(centered, upright).values()), clouds
    )


def describe_parts(clouds: Tensor, upright: bool) -> dict[str, Tensor]:
    """Return the columns of `describe` by part name, for a small batch of `clouds`."""
    values = compute_parts(_prepare_chunk(clouds), upright)
    return {name: torch.as_tensor(columns) for name, columns in values.items()}


def compute_parts(centered: Array, upright: bool) -> dict[str, Array]:
    """Return the weighted parts [B, width] by name, for the output of `center_points`."""
    surface = estimate_surface(centered)
    if upright:
        return apply_parts(align_heading(surface), UPRIGHT_PARTS)
    return apply_parts(align_principal_axes(surface), ANY_POSE_PARTS)


def apply_parts(surface: Surface, factors: dict[Part, float]) -> dict[str, Array]:
    return {
        part.__name__: factor * part(surface).reshape(len(surface.points), -1)
        for part, factor in factors.items()
    }


def map_chunks(compute: Callable[[Array], Array], clouds: Tensor) -> Tensor:
    """Apply `compute` to `center_points` of chunks of `clouds` [B, N, 3], and concatenate."""
    if clouds.ndim != 3 or clouds.shape[1] == 0 or clouds.shape[2] != 3:
        raise InputError(f"Expected clouds of shape [count, points, 3], got {list(clouds.shape)}.")
    if len(clouds) == 0:
        return map_chunks(compute, clouds.new_zeros(1, 1, 3))[:0]
    # Freeing a block this large makes glibc retain smaller ones for reuse. Otherwise it returns
    # each chunk's temporary memory to the system, and the page faults double the run time.
    np.empty(30 * 2**20, np.uint8)
    chunk_size = _CPU_CHUNK_SIZE if clouds.is_cpu else _ACCELERATOR_CHUNK_SIZE
    chunk_size = max(1, chunk_size * MAX_POINTS // max(clouds.shape[1], MAX_POINTS))

    def compute_chunk(centered: Array) -> Array:
        with np.errstate():  # Restores the buffer size.
            np.setbufsize(_BUFFER_SIZE)
            return compute(centered)

    # torch runs only in this thread; its operations would start a thread team in each worker.
    chunks = map(_prepare_chunk, clouds.split(chunk_size))
    thread_count = min(torch.get_num_threads(), _MAX_THREADS, len(clouds) // chunk_size)
    if not clouds.is_cpu or thread_count <= 1:
        return torch.cat([*map(torch.as_tensor, map(compute_chunk, chunks))])
    with ThreadPoolExecutor(thread_count) as pool:
        return torch.from_numpy(np.concatenate([*pool.map(compute_chunk, chunks)]))


def _prepare_chunk(clouds: Tensor) -> Array:
    centered = center_points(clouds)
    if not centered[..., 0].isfinite().all():  # A NaN or infinity makes the whole mean NaN.
        raise InputError(
            f"clouds has {int((~clouds.isfinite()).sum())} NaN or infinite coordinates, "
            "expected only finite values. Remove those points first."
        )
    return centered.numpy() if centered.is_cpu else centered
