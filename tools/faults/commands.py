"""Execution of a command in a fork of this process, which has already imported the slow modules."""

import io
import logging
import mmap
import os
import re
import signal
import subprocess
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from image_osal.modality import IMAGES
from pc_osal.cli.main import main
from pc_osal.labeling.cloud_modality import SHAPES

REFUSED, CRASHED = 1, 70

_MODALITIES = {modality.command: modality for modality in (SHAPES, IMAGES)}
_ALLOCATING_SYSCALLS = ("write", "pwrite64", "mkdir", "mkdirat")
_MODIFYING_SYSCALLS = (
    *_ALLOCATING_SYSCALLS,
    *("fsync", "fdatasync", "ftruncate", "rename", "renameat", "renameat2", "unlink", "unlinkat"),
)


class CommandResult(NamedTuple):
    status: int
    """The exit status, or the negated signal number."""
    output: str
    processor_seconds: float = 0


def run_in_process(command: str) -> CommandResult:
    program, *arguments = command.split()
    logging.root.handlers.clear()
    with redirect_stdout(output := io.StringIO()), redirect_stderr(output):
        try:
            main(arguments, _MODALITIES[program])
        except SystemExit as system_exit:
            return CommandResult(REFUSED, f"{output.getvalue()}\n{system_exit.code}")
        except Exception:
            return CommandResult(CRASHED, traceback.format_exc())
    return CommandResult(0, output.getvalue())


class Fork:
    """A child that blocks until `start`. Its output uses shared memory, so a full disk is safe."""

    def __init__(self, command: str, processor_seconds: float = 0) -> None:
        self._output = mmap.mmap(-1, 2**14)
        read_pipe, self._start_pipe = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            status = CRASHED
            try:
                os.close(self._start_pipe)
                if os.read(read_pipe, 1):
                    # SIGPROF has no handler, so it terminates the process as SIGKILL does.
                    signal.setitimer(signal.ITIMER_PROF, processor_seconds)
                    status, output, _ = run_in_process(command)
                    self._output.write(output.encode(errors="replace")[-len(self._output) :])
            finally:
                os._exit(status)
        os.close(read_pipe)

    def start(self) -> "Fork":
        os.write(self._start_pipe, b"!")
        os.close(self._start_pipe)
        return self

    def wait(self) -> CommandResult:
        _, status, usage = os.wait4(self.pid, 0)
        output = self._output[:].rstrip(b"\0").decode(errors="replace")
        return CommandResult(
            os.waitstatus_to_exitcode(status), output, usage.ru_utime + usage.ru_stime
        )


def run_in_fork(command: str, processor_seconds: float = 0) -> CommandResult:
    """Run `command` in a fork; kill it after `processor_seconds` of CPU time if that is nonzero."""
    return Fork(command, processor_seconds).start().wait()


def trace_file_calls(command: str) -> list[str]:
    """Return the names of the file-modifying system calls that `command` makes, in order."""
    with NamedTemporaryFile("r") as trace:
        _run_with_strace(command, [], Path(trace.name))
        return re.findall(r"^(\w+)\(", trace.read(), re.MULTILINE)


def kill_at_call(command: str, calls: Sequence[str]) -> CommandResult:
    """Kill `command` in the last of `calls`, a prefix of the result of `trace_file_calls`."""
    return _run_with_strace(command, [f"{calls[-1]}:signal=KILL:when={calls.count(calls[-1])}"])


def inject_enospc_after(command: str, calls: Sequence[str]) -> CommandResult:
    rules = [f"?{name}:error=ENOSPC:when={calls.count(name) + 1}+" for name in _ALLOCATING_SYSCALLS]
    return _run_with_strace(command, rules)


def _run_with_strace(
    command: str, injections: list[str], trace: Path = Path(os.devnull)
) -> CommandResult:
    fork = Fork(command)
    options = ["--trace=" + ",".join(f"?{name}" for name in _MODIFYING_SYSCALLS)]
    options += [f"--inject={rule}" for rule in injections]
    with subprocess.Popen(
        ["strace", "-p", str(fork.pid), "-o", trace, *options], stderr=subprocess.PIPE, text=True
    ) as strace:
        if "attached" not in (message := strace.stderr.readline()):
            raise SystemExit(f"strace cannot attach to process {fork.pid}: {message}")
        return fork.start().wait()
