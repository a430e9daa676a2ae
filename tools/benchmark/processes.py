"""Subprocess execution and peak memory measurement (Linux).

A child inherits its parent's peak memory, so a measuring parent must use little memory.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryFile
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_in_subprocess[Result](
    function: Callable[..., Result], *arguments: Any, preload: Sequence[str] = ()
) -> Result:
    """Return `function(*arguments)` from a new process. The first `preload` is imported once."""
    context = multiprocessing.get_context("forkserver" if preload else "spawn")
    context.set_forkserver_preload(list(preload))
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def run_python(*arguments: str, on_line: Callable[[str], None] = lambda line: None) -> float:
    """Run a new interpreter with its output captured, and return its peak memory in MiB."""
    with TemporaryFile("w+") as errors:
        command = [sys.executable, *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True) as process:
            for line in process.stdout:
                on_line(line)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(
                f"python {' '.join(arguments)} exited with status "
                f"{process.returncode}:\n{errors.read()}"
            )
    return usage.ru_maxrss / 2**10


def get_peak_mebibytes(device: str) -> float:
    """Return the peak memory of this process on `device`, in MiB."""
    if device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    import torch

    return torch.cuda.max_memory_allocated(device) / 2**20
