"""Device checks, and the selection behind `device=auto`."""

import logging
import os
from functools import cache

import torch

FAST_PATH_VARIABLE = "PC_OSAL_FAST_GPU"
DEVICE_ERRORS = (RuntimeError, AssertionError, ImportError, torch.cuda.DeferredCudaCallError)
"""The exceptions that torch raises for a missing or unsupported device."""

_log = logging.getLogger(__name__)


@cache
def verify_device(device: torch.device) -> None:
    """Raise one of `DEVICE_ERRORS` if `device` cannot run a matrix multiplication.

    Allocation alone succeeds on a GPU for which this build of torch has no kernels.
    """
    matrix = torch.ones(2, 2, device=device)
    (matrix @ matrix).sum().item()


@cache
def select_default_device() -> torch.device:
    """Return the first GPU that passes `verify_device`, or else the CPU, and log the choice."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    # "cuda" is the current GPU, which `torch.cuda.set_device` may have changed from index 0.
    names = ["cuda"] if gpu_count else []
    names += [f"cuda:{index}" for index in range(gpu_count) if gpu_count > 1]
    for device in map(torch.device, names):
        try:
            verify_device(device)
        except DEVICE_ERRORS as error:
            cause = str(error).partition("\n")[0]
            _log.warning(
                "device=auto skipped %s, which failed a test computation: %s", device, cause
            )
        else:
            _log.info("device=auto selected %s (%s).", device, torch.cuda.get_device_name(device))
            return device
    _log.log(logging.WARNING if names else logging.INFO, "device=auto selected cpu.")
    return torch.device("cpu")


def is_fast_path_enabled() -> bool:
    """Return whether `PC_OSAL_FAST_GPU` is 1. The path is opt-in, as it is untested on a GPU."""
    return os.environ.get(FAST_PATH_VARIABLE) == "1"
