"""The training loop, seeding, and batched inference."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pc_osal.errors import InputError
from pc_osal.replay import BatchLoss, RecordedStep, use_capture_stream
from pc_osal.runtime.gpu import DEVICE_ERRORS, select_default_device, verify_device
from pc_osal.runtime.progress import track_progress
from pc_osal.settings import Training

_LOSS_CHECK_INTERVAL = 20
_GPU_LOSS_CHECK_INTERVAL = 1000
"""Larger, because reading the loss synchronizes the host with the GPU."""
_BYTES_PER_SCORING_BATCH = 2**19
_MIN_RESTART_FACTOR = 1e-3


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device `name`, or raise `InputError` if it cannot compute."""
    if name == "auto":
        return select_default_device()
    try:
        verify_device(device := torch.device(name))
    except DEVICE_ERRORS as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"device={name} cannot be used; set device=auto or device=cpu. {cause}"
        ) from error
    return device


@contextmanager
def use_seed(*key: object) -> Iterator[None]:
    """Seed torch's global generator from `key`, and restore its previous state on exit.

    Dropout and weight initialization accept no generator argument, so the global one is used.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices=gpus):
        torch.manual_seed(_compute_seed(key))
        yield


def draw_permutation(count: int, *key: object) -> Tensor:
    """Return `torch.randperm(count)` under `use_seed(*key)`, but thread-safely."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(_compute_seed(key)))


def _compute_seed(key: Sequence[object]) -> int:
    return zlib.crc32(" ".join(map(str, key)).encode())


def iterate_batches(indices: Tensor, batch_size: int) -> Iterator[Tensor]:
    """Yield batches of `batch_size` from shuffled epochs over `indices`, indefinitely.

    A batch may span epochs, so every batch is full. If `indices` is empty, so is every batch.
    """
    pending = indices[:0]
    while True:
        while len(indices) > 0 and len(pending) < batch_size:
            pending = torch.cat(
                [pending, indices[torch.randperm(len(indices), device=indices.device)]]
            )
        batch, pending = pending[:batch_size], pending[batch_size:]
        yield batch


def iterate_labeled_batches(
    indices: Tensor, labels: Tensor, batch_size: int
) -> Iterator[tuple[Tensor, Tensor]]:
    return ((batch, labels[batch]) for batch in iterate_batches(indices, batch_size))


def make_optimizer(parameters: Iterable[Tensor], training: Training) -> torch.optim.Optimizer:
    rate, decay = training.learning_rate, training.weight_decay
    if training.optimizer == "sgd":
        return torch.optim.SGD(parameters, rate, training.momentum, weight_decay=decay, fused=True)
    return torch.optim.Adam(parameters, rate, weight_decay=decay, fused=True)


def compute_cosine_decay(fraction_done: float) -> float:
    return (1 + math.cos(math.pi * fraction_done)) / 2


def compute_cosine_with_restarts(fraction_done: float, restarts: int, warmup_share: float) -> float:
    """Return the learning rate factor at `fraction_done` of the steps.

    The schedule is `restarts` + 1 equal cosine decays, to 0.001 if there are restarts and to 0
    otherwise. A linear warmup replaces the first `warmup_share` of it.
    """
    if fraction_done < warmup_share:
        return fraction_done / warmup_share
    floor = _MIN_RESTART_FACTOR if restarts else 0
    return floor + (1 - floor) * compute_cosine_decay(fraction_done * (restarts + 1) % 1)


def run_training_loop(
    network: nn.Module,
    step_loss: Callable[[int], Tensor],
    optimizer: torch.optim.Optimizer,
    steps: int,
    *,
    decay: Callable[[float], float] = compute_cosine_decay,
    name: str = "network",
    progress: bool = False,
) -> None:
    """Minimize `step_loss(step)`, plus `take_penalty()` of each submodule that has that method.

    `decay` maps the fraction of completed steps to a factor on each learning rate. The network is
    left in evaluation mode. On the GPU fast path, a `BatchLoss` whose components support replay
    runs as a CUDA graph. A non-finite loss raises `InputError`.
    """
    base_rates = [group["lr"] for group in optimizer.param_groups]
    penalties = [
        take_penalty
        for part in network.modules()
        if (take_penalty := getattr(part, "take_penalty", None))
    ]
    momenta = _get_untrained_norm_momenta(network)
    loss_sum = next(part for group in optimizer.param_groups for part in group["params"]).new_zeros(
        ()
    )
    batch_loss = step_loss if isinstance(step_loss, BatchLoss) and step_loss.can_replay else None
    # A CUDA graph fixes BatchNorm's momentum, and requires initialized optimizer state.
    steps_before_recording = max([3, *(1 / momentum for momentum in momenta.values())])
    check_interval = _GPU_LOSS_CHECK_INTERVAL if loss_sum.is_cuda else _LOSS_CHECK_INTERVAL
    recorded_step = None

    def update_weights(loss: Tensor) -> None:
        loss = sum((take() for take in penalties), start=loss)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss_sum.add_(loss.detach().sum())

    network.train()
    stream = use_capture_stream(loss_sum.device) if batch_loss else nullcontext()
    with torch.enable_grad(), _use_deterministic_convolutions(), stream:
        for step in track_progress(range(steps), f"training the {name}", progress):
            rates = [rate * decay(step / steps) for rate in base_rates]
            if batch_loss and step >= steps_before_recording:
                batch = batch_loss.draw_batch(step)
                recorded_step = recorded_step or RecordedStep(
                    batch_loss.compute_loss, batch, update_weights, optimizer
                )
                recorded_step(batch, rates)
            else:
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate
                # Start with a cumulative mean, or short training would keep the initial statistics.
                for norm, momentum in momenta.items():
                    norm.momentum = max(momentum, 1 / (step + 1))
                update_weights(step_loss(step))
            is_check_step = (step + 1) % check_interval == 0 or step + 1 == steps
            if is_check_step and not math.isfinite(loss_sum):
                raise InputError(
                    f"The loss of the {name} was no longer finite by step {step + 1} of {steps}: "
                    f"training diverged. Lower the learning rate (now {max(base_rates):g}), "
                    "or check the scale of the samples and the loss weights."
                )
    optimizer.zero_grad()
    network.eval()
    for norm, momentum in momenta.items():
        norm.momentum = momentum


@contextmanager
def _use_deterministic_convolutions() -> Iterator[None]:
    """Enable deterministic cuDNN, so that a resumed GPU run equals an uninterrupted one."""
    previous, torch.backends.cudnn.deterministic = torch.backends.cudnn.deterministic, True
    try:
        yield
    finally:
        torch.backends.cudnn.deterministic = previous


def _get_untrained_norm_momenta(network: nn.Module) -> dict[_BatchNorm, float]:
    return {
        part: part.momentum
        for part in network.modules()
        if isinstance(part, _BatchNorm) and part.momentum and part.num_batches_tracked == 0
    }


@torch.no_grad()
def map_batches(
    function: Callable[[Tensor], Sequence[Tensor]], inputs: Tensor, progress: bool = False
) -> list[Tensor]:
    """Apply `function` to batches of `inputs`, and concatenate each of its outputs."""
    batch_size = max(
        32, _BYTES_PER_SCORING_BATCH // (inputs.itemsize * math.prod(inputs.shape[1:]))
    )
    if inputs.is_cuda:
        batch_size *= 8
    parts = [
        function(batch) for batch in track_progress(inputs.split(batch_size), "scoring", progress)
    ]
    return [torch.cat(outputs) for outputs in zip(*parts, strict=True)]
