"""Starting and stopping the app."""

import hashlib
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import uvicorn

from pc_osal.errors import require_at_least
from pc_osal.labeling.app.address import LOOPBACK, bind_address
from pc_osal.labeling.app.routes import create_application
from pc_osal.labeling.app.synchronization import Synchronizer
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.label_writes import validate_annotator
from pc_osal.labeling.projects.status import DEFAULT_QUERY_SIZE
from pc_osal.runtime.messages import escape_surrogates
from pc_osal.viewing.display import open_in_browser

_SWITCH_INTERVAL_SECONDS = 0.0002
"""Each SQL statement releases the GIL, and waits this long for it while a preview is rendered."""


def run_app(
    project: BaseProject,
    annotator: str | None = None,
    *,
    port: int | None = None,
    round_size: int = DEFAULT_QUERY_SIZE,
    batch_ids: Sequence[str] | None = None,
) -> None:
    """Serve the app for `project` on the loopback interface, until Finish or Ctrl+C is pressed.

    Args:
        annotator: The name that the history records, unless a browser sets another.
        port: Default: the port of the last run if it is free, or else any free port.
        round_size: The number of samples in each new round.
        batch_ids: Serve only these samples, without a model or new rounds.
    """
    annotator, path = validate_annotator(annotator), project.path.resolve()
    require_at_least("The number of samples in a round", round_size, 1)
    with ExitStack() as stack:
        address = bind_address([str(path), annotator, batch_ids is None], port)
        stack.enter_context(address.listener)
        synchronizer = Synchronizer(project, round_size if batch_ids is None else None, batch_ids)
        stack.enter_context(closing(synchronizer))
        page_data = {
            "title": escape_surrogates(path.name),
            "storageKey": hashlib.sha256(bytes(path)).hexdigest()[:16],
            "annotator": annotator,
            "hasModel": batch_ids is None,
            "outputDirectory": escape_surrogates(str(Path(f"{path.name}-sorted").absolute())),
            # The pending samples of a batch are leased; every tab shows its other samples.
            "reviewIds": [
                id_ for id_ in batch_ids or () if id_ not in synchronizer.index.pending_ids
            ],
        }

        def stop_server() -> None:
            server.should_exit = True

        application = create_application(
            project, synchronizer, address.token, page_data, stop_server
        )
        server = uvicorn.Server(
            uvicorn.Config(
                application,
                lifespan="off",
                ws="none",
                proxy_headers=False,
                access_log=False,
                log_config=None,
                timeout_graceful_shutdown=2,
            )
        )
        stack.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
        if threading.current_thread() is threading.main_thread():
            # After its shutdown, uvicorn raises the signal again, which would skip the cleanup.
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        # Some browsers do not return until they exit.
        threading.Thread(target=_open_page, args=[address.url, address.port], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.run([address.listener])


def _open_page(url: str, port: int) -> None:
    print(f"Label at {url}\nPress Finish there, or Ctrl+C here, to stop.", flush=True)
    if not open_in_browser(url):
        forwarding = f"{port}:{LOOPBACK}:{port}"
        print(f"From another machine, first run: ssh -N -L {forwarding} THIS_MACHINE", flush=True)
