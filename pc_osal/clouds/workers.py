"""Worker processes for the readers, in which a crash costs only the call that caused it.

A pool from `concurrent.futures` or joblib fails all pending calls when one worker dies. Each of
these workers has one call at a time, and discards what native libraries print.
"""

import atexit
import faulthandler
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from pc_osal.errors import InputError

_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; import {0}; {0}.serve_calls()"
_MAX_PENDING_CALLS = 256
_MIN_TIMEOUT_SECONDS = 300
_TIMEOUT_SECONDS_PER_BYTE = 1e-5

_isolate_native_readers = True


class WorkerCrashError(InputError):
    """The message omits the file name, like those of the readers."""


class WorkerPool:
    """Starts a process for each concurrent call, and reuses it for later calls."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []
        self._processes: set[subprocess.Popen[bytes]] = set()

    def call_in_worker(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Return `function(*arguments)` from a worker, or raise its exception."""
        process = self._acquire_process()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump((Path.cwd(), function, arguments), process.stdin)
            process.stdin.flush()
            result, error = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            code = self._stop_process(process)
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerCrashError(
                f"is damaged or too complex: its reader crashed or timed out ({cause})"
            ) from None
        except BaseException:
            self._stop_process(process)
            raise
        self._idle.append(process)
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._idle.clear()
        for process in list(self._processes):
            self._stop_process(process)

    def _acquire_process(self) -> "subprocess.Popen[bytes]":
        with suppress(IndexError):
            while (process := self._idle.pop()).poll() is not None:
                self._stop_process(process)
            return process
        process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM.format(__name__), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        self._processes.add(process)
        return process

    def _stop_process(self, process: "subprocess.Popen[bytes]") -> int:
        self._processes.discard(process)
        with suppress(BrokenPipeError), process:
            process.kill()
        return process.wait()


def map_in_workers[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result | WorkerCrashError]:
    """Yield `function(item)` for each of `items` in order, or the error of a crashed worker."""
    pool, executor = WorkerPool(), ThreadPoolExecutor(worker_count)

    def call_function(item: Item) -> Result | WorkerCrashError:
        try:
            return pool.call_in_worker(function, item)
        except WorkerCrashError as error:
            return error

    pending: deque[Future[Result | WorkerCrashError]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(call_function, item))
            if len(pending) >= _MAX_PENDING_CALLS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
        pool.close()


_native_pool = WorkerPool()
atexit.register(_native_pool.close)
if hasattr(os, "register_at_fork"):  # A forked process must not share the parent's pipes.
    os.register_at_fork(after_in_child=lambda: WorkerPool.__init__(_native_pool))


def call_native_reader[Result](size: int, reader: Callable[..., Result], *arguments: Any) -> Result:
    """Return `reader(*arguments)` from a worker, with a timeout for an input of `size` bytes.

    Raises `WorkerCrashError` if the worker dies. Within a worker, `reader` is called directly.
    """
    if _isolate_native_readers:
        return _native_pool.call_in_worker(call_native_reader, size, reader, *arguments)
    timeout = _MIN_TIMEOUT_SECONDS + _TIMEOUT_SECONDS_PER_BYTE * size
    faulthandler.dump_traceback_later(timeout, exit=True)  # Its thread does not need the GIL.
    try:
        return reader(*arguments)
    except MemoryError:  # Native readers allocate whatever a damaged header declares.
        raise InputError("is damaged or too large: its reader ran out of memory") from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def serve_calls() -> None:
    """Run the calls on standard input until it is closed. This is a worker's main function."""
    global _isolate_native_readers
    _isolate_native_readers = False
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles it and stops its workers.
    with (
        os.fdopen(0, "rb") as calls,
        os.fdopen(os.dup(1), "wb") as results,
        Path(os.devnull).open("wb") as null,
    ):
        os.dup2(null.fileno(), 1)
        os.dup2(null.fileno(), 2)
        outcome: tuple[Any, Exception | None]
        while calls.peek(1):
            directory, function, arguments = pickle.load(calls)
            try:
                os.chdir(directory)
                outcome = function(*arguments), None
            except (InputError, ImportError, MemoryError, OSError) as error:
                outcome = None, error
            except Exception as error:  # The exceptions of extension modules cannot be pickled.
                outcome = None, RuntimeError(str(error) or type(error).__name__)
            pickle.dump(outcome, results)
            results.flush()
            del outcome, arguments
