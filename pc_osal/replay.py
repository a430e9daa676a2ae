"""Training steps that are captured once as a CUDA graph and then replayed without Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TypeVar
from weakref import WeakSet

import torch
from torch import Tensor, nn

from pc_osal.runtime.gpu import is_fast_path_enabled
from pc_osal.storage.streaming import Inputs

_Part = TypeVar("_Part")
_replayable: WeakSet[object] = WeakSet()


def replayable[Part](part: Part) -> Part:
    """Declare that `part`, a function or network class, launches the same kernels on every call.

    It must not read tensor values in Python, and must generate random numbers only on the GPU. A
    violation cannot be detected, and a replay would silently reuse the first call's values, so the
    declaration is explicit.
    """
    _replayable.add(part)
    return part


@dataclass
class BatchLoss:
    """The loss of a training step: `loss(network(augment(inputs[indices])), *targets)`."""

    network: nn.Module
    inputs: Inputs
    augment: Callable[[Tensor], Tensor]
    draw_batch: Callable[[int], Sequence[Tensor]]
    """Maps a step to the indices and targets, whose shapes are constant. Never captured."""
    loss: Callable[..., Tensor]

    def __call__(self, step: int) -> Tensor:
        return self.compute_loss(*self.draw_batch(step))

    def compute_loss(self, indices: Tensor, *targets: Tensor) -> Tensor:
        return self.loss(self.network(self.augment(self.inputs[indices])), *targets)

    @property
    def can_replay(self) -> bool:
        is_on_gpu = isinstance(self.inputs, Tensor) and self.inputs.is_cuda
        return is_on_gpu and is_fast_path_enabled() and self.is_declared_replayable

    @property
    def is_declared_replayable(self) -> bool:
        components = type(self.network), self.augment, self.loss
        return all(part in list(_replayable) for part in components)


class RecordedStep:
    """A CUDA graph of `update(loss(*batch))`, which must end with a step of `optimizer`.

    Construction captures the graph without executing it.
    """

    def __init__(
        self,
        loss: Callable[..., Tensor],
        batch: Sequence[Tensor],
        update: Callable[[Tensor], None],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self._batch = [tensor.clone() for tensor in batch]
        self._learning_rates = [
            torch.zeros((), device=batch[0].device) for _ in optimizer.param_groups
        ]
        self._graph = torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        for group, rate in zip(optimizer.param_groups, self._learning_rates, strict=True):
            group.update(lr=rate, capturable=True)
        stream = torch.cuda.current_stream()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            update(loss(*self._batch))

    def __call__(self, batch: Sequence[Tensor], learning_rates: Sequence[float]) -> None:
        for static_input, tensor in zip(self._batch, batch, strict=True):
            static_input.copy_(tensor)
        for static_rate, rate in zip(self._learning_rates, learning_rates, strict=True):
            static_rate.fill_(rate)
        self._graph.replay()


@contextmanager
def use_capture_stream(device: torch.device) -> Iterator[None]:
    """Run the block on a side stream of `device`.

    The default stream cannot be captured, and warm-up steps must use the capture stream.
    """
    previous_stream, stream = torch.cuda.current_stream(device), _get_capture_stream(device)
    stream.wait_stream(previous_stream)
    try:
        with torch.cuda.device(device), torch.cuda.stream(stream):
            yield
    finally:
        previous_stream.wait_stream(stream)


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
