import os
import signal
import time

import numpy as np
import pytest

from pc_osal.clouds import ingest
from pc_osal.clouds.workers import WorkerCrashError, call_native_reader, map_in_workers
from pc_osal.errors import InputError


def test_a_crash_fails_only_its_call():
    first_worker = call_native_reader(0, os.getpid)
    assert first_worker == call_native_reader(0, os.getpid) != os.getpid()
    with pytest.raises(WorkerCrashError, match="crashed or timed out"):
        call_native_reader(0, signal.raise_signal, signal.SIGKILL)
    assert call_native_reader(0, os.getpid) != first_worker


def test_a_call_times_out():
    size = -29_990_000  # The timeout is 0.1 s.
    with pytest.raises(WorkerCrashError, match="timed out"):
        call_native_reader(size, time.sleep, 60)


def test_a_failed_allocation_is_an_input_error():
    with pytest.raises(InputError, match="ran out of memory"):
        call_native_reader(0, bytearray, 2**62)


def test_result_order_is_preserved_after_a_crash():
    expressions = ["1", "__import__('os')._exit(3)", "print('noise')", "4"]
    first, crash, *others = map_in_workers(eval, expressions, 2)
    assert (first, others) == (1, [None, 4])
    assert "exit status 3" in str(crash)


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_library_crash_fails_only_its_file(
    worker_count, create_box_off, write_file, monkeypatch, empty_cache
):
    library = write_file("modules/assimp_py.py", "import os\nos._exit(9)\n")
    monkeypatch.syspath_prepend(library.parent)
    monkeypatch.setattr(ingest, "_choose_worker_count", lambda sizes: worker_count)
    monkeypatch.setattr("pc_osal.clouds.workers._native_pool._idle", [])
    paths = [write_file(name, create_box_off(1, 2, 3)) for name in ("a.off", "b.fbx", "c.off")]
    result = ingest.read_clouds(paths)
    assert result.paths == paths[::2]
    assert [(bad.path, "crashed" in bad.cause) for bad in result.bad] == [(paths[1], True)]
    np.testing.assert_array_equal(*result.clouds)
