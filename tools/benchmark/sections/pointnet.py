"""PointNet's training step, scoring and memory, compared with the conventional Conv1d network."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from benchmark.options import Options
from benchmark.processes import get_peak_mebibytes, run_in_subprocess
from benchmark.tables import Table, format_with_ratio
from benchmark.timing import measure_median_seconds

if TYPE_CHECKING:
    from torch import Tensor


class Implementation(NamedTuple):
    name: str
    is_library: bool = False
    compile_mode: str | None = None
    bfloat16: bool = False
    needs_gpu: bool = False
    is_exact: bool = False
    """Whether the library's int8 search is disabled, which only a CPU uses."""


SIZES = [(32, 1024), (8, 256), (128, 256), (8, 8192), (128, 1024), (32, 8192)]
LIBRARY = Implementation("ours", is_library=True)
ALTERNATIVES = [
    Implementation("ours, without int8", is_library=True, is_exact=True),
    Implementation("usual, eager"),
    Implementation("usual, `torch.compile`", compile_mode="default"),
    Implementation("the same, with CUDA graphs", compile_mode="reduce-overhead", needs_gpu=True),
    Implementation(
        "the same, in bfloat16", False, "reduce-overhead", bfloat16=True, needs_gpu=True
    ),
    Implementation("ours, in bfloat16", is_library=True, bfloat16=True, needs_gpu=True),
]

_CLASS_COUNT = 40
_GPU_CALLS_PER_TIMING = 20
_BASELINE_BYTES_PER_POINT = 45_000
_MAX_MEMORY_FRACTION = 0.6
# An optimizer's first step imports `torch._dynamo`, which counts as interpreter memory.
_PRELOADED = ("torch", "torch._dynamo")


def run_benchmark(options: Options) -> None:
    headers = "batch x points", "network", "training step, s", "scoring, s", "peak MiB"
    table = Table(*headers, text_column_count=2)
    for index, (batch, points) in enumerate(options.sizes or options.select_size(SIZES, [(4, 64)])):
        job = batch, points, options, 1.0 if index else 10.0
        library = run_in_subprocess(measure_network, LIBRARY, *job, preload=_PRELOADED)
        table.print_row(f"{batch} x {points:,}", LIBRARY.name, *library)
        is_on_cpu = options.device == "cpu"
        for alternative in ALTERNATIVES:
            if (alternative.needs_gpu and is_on_cpu) or (
                alternative.compile_mode and not options.compile
            ):
                continue
            if alternative.is_exact and not is_on_cpu:
                continue
            is_dense = is_on_cpu and not alternative.is_library
            if is_dense and not _baseline_fits_in_memory(batch * points):
                table.print_row("", alternative.name, "does not fit", "", "")
                continue
            measurements = run_in_subprocess(measure_network, alternative, *job, preload=_PRELOADED)
            table.print_row("", alternative.name, *map(format_with_ratio, measurements, library))


def measure_network(
    implementation: Implementation, batch: int, points: int, options: Options, budget_seconds: float
) -> tuple[float, float, float]:
    """Return the training step seconds, scoring seconds, and peak MiB above the interpreter's."""
    import torch
    from torch.nn import functional

    from benchmark.baselines.pointnet import BaselinePointNet
    from pc_osal import PointNet
    from pc_osal.replay import RecordedStep, use_capture_stream
    from pc_osal.runtime.gpu import is_fast_path_enabled

    torch.optim.Adam([torch.zeros(1, requires_grad=True)]).step()
    interpreter_mebibytes = get_peak_mebibytes(options.device)
    torch.manual_seed(0)
    clouds = torch.randn(batch, points, 3, device=options.device)
    labels = torch.randint(_CLASS_COUNT, (batch,), device=options.device)
    if implementation.is_library:
        mixed_precision = False if implementation.is_exact else implementation.bfloat16 or None
        network = PointNet(_CLASS_COUNT, mixed_precision=mixed_precision).to(options.device)
    else:
        network = BaselinePointNet(_CLASS_COUNT).to(options.device)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    mode = implementation.compile_mode
    compiled = torch.compile(network, mode=mode) if mode else network

    def compute_loss(clouds: "Tensor", labels: "Tensor") -> "Tensor":
        logits, penalty = forward(clouds)
        return functional.cross_entropy(logits, labels) + penalty

    def forward(clouds: "Tensor") -> "tuple[Tensor, Tensor]":
        if implementation.is_library:
            return network(clouds), network.take_penalty()
        with torch.autocast(clouds.device.type, torch.bfloat16, implementation.bfloat16):
            return compiled(clouds)

    def update_weights(loss: "Tensor") -> None:
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def run_step() -> None:
        update_weights(compute_loss(clouds, labels))

    def measure_seconds(workload: Callable[[], object], fraction: float) -> float:
        call_count = _GPU_CALLS_PER_TIMING if clouds.is_cuda else 1

        def repeat_step() -> None:
            for _ in range(call_count):
                workload()

        if mode:
            repeat_step()
        return measure_median_seconds(repeat_step, options, fraction * budget_seconds) / call_count

    # As in `pc_osal.models.training.run_training_loop`.
    is_replayed = implementation.is_library and clouds.is_cuda and is_fast_path_enabled()
    with use_capture_stream(clouds.device) if is_replayed else nullcontext():
        if is_replayed:
            run_step()
            recorded = RecordedStep(compute_loss, (clouds, labels), update_weights, optimizer)
        training = measure_seconds(
            partial(recorded, (clouds, labels), [1e-3]) if is_replayed else run_step, 1
        )
    network.eval()
    with torch.no_grad():
        scoring = measure_seconds(partial(forward, clouds), 0.4)
    return training, scoring, get_peak_mebibytes(options.device) - interpreter_mebibytes


def _baseline_fits_in_memory(points: int) -> bool:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return points * _BASELINE_BYTES_PER_POINT < _MAX_MEMORY_FRACTION * memory
