"""Timing of workloads."""

import resource
import statistics
import time
from collections.abc import Callable

from benchmark.options import Options

Workload = Callable[[], object]

_MAX_REPEATS = 50


def measure_once(workload: Workload, options: Options) -> float:
    """Return the seconds of one call, for a `workload` that is not idempotent."""
    start = _read_clock(options)
    workload()
    return _read_clock(options) - start


def measure_median_seconds(
    workload: Workload, options: Options, budget_seconds: float = 1.0
) -> float:
    """Return the median seconds of `workload`, after one warm-up call.

    It is repeated for `budget_seconds`, and at least `options.repeats` times. If the first call
    exceeds the budget and `options.repeats` is 1, the time of that call is returned.
    """
    first = measure_once(workload, options)
    if options.repeats == 1 and (first > budget_seconds or options.smoke):
        return first
    times: list[float] = []
    while len(times) < options.repeats or (
        sum(times) < budget_seconds and len(times) < _MAX_REPEATS
    ):
        times.append(measure_once(workload, options))
    return statistics.median(times)


def _read_clock(options: Options) -> float:
    if options.device != "cpu":
        import torch

        torch.accelerator.synchronize()
    if not options.processor_time:
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
