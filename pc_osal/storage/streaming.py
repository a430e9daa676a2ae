"""Validation, disk buffering and block-wise processing of pool-sized tensors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor

from pc_osal.errors import InputError
from pc_osal.runtime.progress import track_blocks
from pc_osal.storage import lazy_rows
from pc_osal.storage.lazy_rows import LazyRows, Rows, compute_block_size
from pc_osal.storage.spool import Spool


class StreamedTensor:
    """A lazy tensor: indexing reads the rows, validates them and moves them to `device`."""

    def __init__(self, rows: Rows, device: torch.device, dtype: torch.dtype | None = None) -> None:
        self._rows, self._dtype = rows, dtype
        self.device, self.shape, self.ndim = device, rows.shape, rows.ndim

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, key: Tensor | slice | Sequence[int]) -> Tensor:
        if isinstance(key, slice):
            indices = np.arange(*key.indices(len(self)))
        else:
            indices = torch.as_tensor(key).cpu().numpy()
            indices = np.flatnonzero(indices) if indices.dtype == bool else indices
        return validate_tensor(self._rows[indices], indices).to(self.device, self._dtype)


Inputs = Tensor | StreamedTensor
Samples = Rows | Inputs


def select_inputs(inputs: Inputs, indices: Tensor) -> Inputs:
    """Return `inputs[indices]`, without reading any row if `inputs` is streamed."""
    if isinstance(inputs, Tensor):
        return inputs[indices]
    rows = lazy_rows.select_rows(inputs._rows, indices.cpu().numpy())
    return StreamedTensor(rows, inputs.device, inputs._dtype)


def validate_tensor(samples: object, row_indices: np.ndarray | None = None) -> Tensor:
    """Return `samples` as a tensor, with floating-point rows cast to float32 and checked finite.

    Integer values are unchanged. `row_indices` maps rows to the indices that errors report.
    """
    if not isinstance(samples, Tensor):
        try:
            samples = torch.from_numpy(np.require(samples, requirements=["C", "W"]))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`samples` must be one array of numbers; got {type(samples).__name__} ({error})."
            ) from error
    if samples.ndim < 2 or not samples.is_floating_point():
        return samples
    tensor = samples.detach().float()
    is_finite = tensor.flatten(1).sum(1).isfinite()
    if not is_finite.all():
        local_index = int(is_finite.int().argmin())
        row_index = local_index if row_indices is None else row_indices[local_index]
        raise InputError(
            f"`samples` row {row_index} holds NaN or infinity; expected finite values."
        )
    return tensor


def fits_in_memory(byte_count: int, device: torch.device) -> bool:
    """Return whether a tensor of `byte_count` bytes is within the memory budget of `device`."""
    if device.type == "cuda":
        return byte_count <= torch.cuda.mem_get_info(device)[0] // 2
    return byte_count <= lazy_rows.MEMORY_BYTES


def iterate_tensor_blocks(
    inputs: Inputs, indices: Tensor | None = None, progress: bool = False
) -> Iterator[Tensor]:
    """Yield `inputs`, or `inputs[indices]`, in blocks. Empty input yields one empty block."""
    block_size = compute_block_size(inputs[:1].nbytes)
    starts = range(0, max(1, len(inputs if indices is None else indices)), block_size)
    for start in track_blocks(starts, progress):
        yield inputs[
            slice(start, start + block_size)
            if indices is None
            else indices[start : start + block_size]
        ]


def map_blocks(
    function: Callable[[Tensor], Sequence[Tensor]],
    inputs: Inputs,
    indices: Tensor | None = None,
    progress: bool = False,
) -> list[Tensor]:
    """Apply `function` to blocks of `inputs[indices]`, and concatenate each of its outputs.

    The selected rows are never copied all at once.
    """
    row_count = len(inputs if indices is None else indices)
    return _concatenate_outputs(
        map(function, iterate_tensor_blocks(inputs, indices, progress)), row_count
    )


def map_blocks_to_tensor(
    function: Callable[[Tensor], Tensor],
    inputs: Inputs,
    indices: Tensor | None = None,
    progress: bool = False,
) -> Tensor:
    """Apply `map_blocks` to a `function` that returns a single tensor."""
    return map_blocks(lambda block: [function(block)], inputs, indices, progress)[0]


def collect_blocks(blocks: Iterable[Tensor], row_count: int) -> Inputs:
    """Concatenate `blocks` of `row_count` rows in all, in a temporary file if too large."""
    blocks = iter(blocks)
    first = next(blocks)
    if fits_in_memory(row_count * first[:1].nbytes, first.device):
        return _concatenate_outputs(zip(chain([first], blocks)), row_count)[0]
    spool = Spool(first[:0].float().cpu().numpy())
    for block in chain([first], blocks):
        spool.append(block.float().cpu().numpy())
    return StreamedTensor(spool.get_rows(), first.device)


def _concatenate_outputs(block_outputs: Iterable[Sequence[Tensor]], row_count: int) -> list[Tensor]:
    """Copy `block_outputs` into preallocated tensors; `torch.cat` would double peak memory."""
    results: list[Tensor] = []
    start = 0
    for outputs in block_outputs:
        if len(outputs[0]) == row_count:
            results = list(outputs)
            continue
        results = results or [output.new_empty(row_count, *output.shape[1:]) for output in outputs]
        for result, output in zip(results, outputs, strict=True):
            result[start : start + len(output)] = output
        start += len(outputs[0])
    return results


def is_streamable(samples: Samples) -> TypeGuard[Rows]:
    """Return whether `samples` is lazy, or a read-only array that torch would have to copy."""
    if isinstance(samples, np.ndarray):
        return not samples.flags.writeable
    return isinstance(samples, LazyRows)


def validate_samples(samples: Samples) -> Inputs:
    """Validate `samples` without changing device; lazy or read-only rows are validated on read."""
    if isinstance(samples, StreamedTensor):
        return samples
    if is_streamable(samples):
        return StreamedTensor(require_sample_rows(samples), torch.device("cpu"))
    return require_sample_rows(validate_tensor(samples))


def require_sample_rows[Shaped: Samples](samples: Shaped) -> Shaped:
    if samples.ndim < 2 or 0 in samples.shape:
        raise InputError(
            "`samples` must be non-empty, with one sample a row ([n, ...]); got shape "
            f"{list(samples.shape)}."
        )
    return samples
