"""Execution of pc-osal and image-osal through their command-line interfaces."""

import io
import os
import re
import runpy
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from http.client import HTTPConnection
from unittest.mock import patch

from benchmark.inputs import BenchmarkModality
from benchmark.options import Options
from benchmark.processes import get_peak_mebibytes, run_python

NO_BROWSER = dict.fromkeys(("BROWSER", "DISPLAY", "WAYLAND_DISPLAY"), "")


def run_command(modality: BenchmarkModality, line: str, options: Options) -> float:
    """Run `line` and return the peak MiB. A smoke run is in-process, to import torch only once."""
    if line.startswith(("app ", "label ")):
        with patch.dict(os.environ, NO_BROWSER):
            return run_python("-m", modality.package, *line.split(), on_line=_send_finish_request)
    if not options.smoke:
        return run_python("-m", modality.package, *line.split())
    arguments = patch.object(sys, "argv", [modality.command, *line.split()])
    try:
        with arguments, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            runpy.run_module(modality.package, run_name="__main__", alter_sys=True)
    except SystemExit as system_exit:
        if system_exit.code:
            raise
    return get_peak_mebibytes("cpu")


def _send_finish_request(line: str) -> None:
    """Send the `finish` request to the labeling server if `line` contains its URL."""
    if page := re.fullmatch(r"Label at http://(127\.0\.0\.1:\d+)(\S+)\s*", line):
        with closing(HTTPConnection(page[1])) as connection:
            connection.request("POST", f"{page[2]}finish")
            connection.getresponse()
