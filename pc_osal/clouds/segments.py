"""Segment reductions, with torch-scatter if it is available and with NumPy otherwise."""

import sys
from functools import cache
from typing import Literal

import numpy as np


@cache
def has_torch_scatter() -> bool:
    try:
        import torch_scatter  # noqa: F401
    except (ImportError, OSError):  # OSError: it was built for another version of torch.
        return False
    return True


def reduce_segments(
    values: np.ndarray, offsets: np.ndarray, reduce: Literal["sum", "min"]
) -> np.ndarray:
    """Reduce `values[offsets[i]:offsets[i + 1]]` for each i. No segment may be empty."""
    # Importing torch only for this would take longer than downsampling hundreds of scans.
    if (torch := sys.modules.get("torch")) and has_torch_scatter():
        from torch_scatter import segment_csr

        return segment_csr(*map(torch.from_numpy, (values, offsets)), reduce=reduce).numpy()
    return {"sum": np.add, "min": np.minimum}[reduce].reduceat(values, offsets[:-1])
