import mmap
from contextlib import contextmanager
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def limit_memory():
    """Return a context manager that limits new address space to 128 MiB."""
    if not (statm_path := Path("/proc/self/statm")).exists():
        pytest.skip("only Linux enforces RLIMIT_AS")
    import resource

    @contextmanager
    def lower_limit():
        original_limits = resource.getrlimit(resource.RLIMIT_AS)
        used_bytes = int(statm_path.read_text().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used_bytes + 2**27, original_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, original_limits)

    return lower_limit
