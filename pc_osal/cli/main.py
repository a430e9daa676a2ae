"""The command-line entry point for a `Modality`; by default, `pc-osal`."""

import argparse
import atexit
import gc
import io
import logging
import sys
from collections.abc import Sequence

import pc_osal
from pc_osal.cli.error_handling import exit_on_error
from pc_osal.cli.project_parser import add_project_subcommands
from pc_osal.cli.report_subcommand import add_report_subcommand
from pc_osal.labeling.cloud_modality import SHAPES
from pc_osal.modality.base import Modality
from pc_osal.runtime.shell import expand_arguments

_EXPERIMENT_SUBCOMMANDS = {
    "run": "simulate active learning against hidden labels (key=value settings)",
    "recognize": "reject unknowns, before and after adapting to the test set (key=value settings)",
}


def main(arguments: Sequence[str] | None = None, modality: Modality = SHAPES) -> None:
    if arguments is None:
        atexit.register(_skip_final_collections)
    arguments = expand_arguments(sys.argv[1:]) if arguments is None else list(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Prevent a UnicodeEncodeError on a class or file name that the terminal cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_error(modality.command):
        if arguments and arguments[0] in _EXPERIMENT_SUBCOMMANDS:
            from pc_osal.cli.experiment_subcommands import launch_experiment

            launch_experiment(modality, arguments[0], arguments[1:])
        else:
            logging.basicConfig(format="%(message)s")
            parsed = _create_parser(modality).parse_args(arguments)
            parsed.handler(parsed)


def _skip_final_collections() -> None:
    """The garbage collections at exit would traverse all of torch's objects, several times."""
    if "triton" not in sys.modules:  # It would print every uncollected binding as a leak.
        gc.freeze()


def _create_parser(modality: Modality) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        modality.command, description=modality.description, suggest_on_error=True
    )
    parser.add_argument("--version", action="version", version=pc_osal.__version__)
    subparsers = parser.add_subparsers(metavar="SUBCOMMAND", required=True)
    for name, summary in _EXPERIMENT_SUBCOMMANDS.items():
        subparsers.add_parser(name, help=summary)
    add_report_subcommand(subparsers)
    add_project_subcommands(subparsers, modality)
    return parser
