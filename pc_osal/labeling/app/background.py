"""The scheduling of the worker process: the next round first, then the estimates."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

from pc_osal.errors import InputError, format_error
from pc_osal.labeling.app.worker import Proposal, call_worker
from pc_osal.labeling.projects.base import BaseProject

_log = logging.getLogger(__name__)


def create_executor() -> Executor:
    """Return a process pool, so that learning holds no lock of the server's interpreter."""
    # Unlike those of `multiprocessing`, these workers need no main guard in the user's script.
    from joblib.externals.loky import ProcessPoolExecutor

    class WorkerProcess(ProcessPoolExecutor):
        def shutdown(self, wait: bool = True, **options: bool) -> None:
            super().shutdown(wait, kill_workers=True)

    return WorkerProcess(1, initializer=_initialize_worker, initargs=(os.getpid(),))


def _initialize_worker(server_pid: int) -> None:
    def exit_with_server() -> None:
        while os.getppid() == server_pid:
            time.sleep(1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The server handles Ctrl+C.
    if os.name == "posix":
        os.nice(5)
        threading.Thread(target=exit_with_server, daemon=True).start()


class BackgroundLearner:
    """Keeps a proposal and a progress report up to date with the project.

    Args:
        store_estimate: Called with each new `estimate` setting, if no label has changed since.
    """

    def __init__(
        self,
        project: BaseProject,
        round_size: int,
        store_estimate: Callable[[dict[str, Any]], None],
    ) -> None:
        self._project, self._round_size, self._store_estimate = project, round_size, store_estimate
        self._executor = create_executor()
        self._state_key: object = None
        self._learned_key: object = None
        self._is_closed, self._has_changes = False, threading.Event()
        self.proposal: Proposal | None = None
        self.report: dict[str, Any] | None = None
        self.is_report_requested = False
        self.error: str | None = None
        self._thread = threading.Thread(target=self._learn_until_closed, daemon=True)
        self._thread.start()

    @property
    def is_learning(self) -> bool:
        return self._state_key != self._learned_key

    def notify_state(self, state_key: object) -> None:
        if state_key != self._state_key:
            self._state_key = state_key
            self._has_changes.set()

    def call_worker(self, method: str, *arguments: object) -> Any:
        """Call a method of `Worker`, after the tasks that are already queued."""
        executor, project = self._executor, self._project
        try:
            return executor.submit(
                call_worker, type(project), project.path.absolute(), method, *arguments
            ).result()
        except BrokenExecutor as error:
            if executor is self._executor and not self._is_closed:
                self._executor = create_executor()
            raise InputError(
                "The model's process was terminated, probably for lack of memory."
            ) from error

    def close(self) -> None:
        self._is_closed = True
        self._has_changes.set()
        self._executor.shutdown(cancel_futures=True)
        self._thread.join()

    def _learn_until_closed(self) -> None:
        while self._has_changes.wait() and not self._is_closed:
            self._has_changes.clear()
            state_key = self._state_key
            try:
                self.proposal = self.call_worker("propose_round", self._round_size)
                # During labeling, the estimates would only delay the next proposal.
                if state_key == self._state_key or self.is_report_requested:
                    self._update_report(state_key)
                self.error = None
            except Exception as error:  # Labeling continues; the next change causes a retry.
                self.error = format_error(error) or repr(error)
                if not self._is_closed and not isinstance(error, InputError):
                    _log.exception("The model could not be updated.")
            self._learned_key = state_key

    def _update_report(self, state_key: object) -> None:
        self.is_report_requested = False
        self.report, estimate = self.call_worker("estimate_classes")
        if estimate and state_key == self._state_key:
            self._store_estimate(estimate)
