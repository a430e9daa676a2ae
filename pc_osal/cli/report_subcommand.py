"""The `report` subcommand, which compares runs."""

from argparse import ArgumentParser, Namespace, _SubParsersAction

import pc_osal
from pc_osal.errors import InputError


def add_report_subcommand(subparsers: _SubParsersAction[ArgumentParser]) -> None:
    summary = "compare runs: a page, figures and tables"
    parser = subparsers.add_parser("report", help=summary, description=summary)
    parser.add_argument(
        "paths", nargs="+", metavar="DIR", help="directories with runs, or a report's runs.jsonl"
    )
    parser.add_argument(
        "--out", metavar="DIR", help="default: report/ in DIR if there is just one, or else here"
    )
    parser.add_argument(
        "--accuracy",
        type=float,
        action="append",
        default=[],
        metavar="0.9",
        help="count the queries needed to reach it; may be repeated",
    )
    parser.add_argument(
        "--reference", metavar="NAME", help="the method to set against each other (default: best)"
    )
    parser.add_argument(
        "--name",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="display a method, group label or data set as TEXT; may be repeated",
    )
    parser.add_argument(
        "--column-width",
        metavar="WIDTH",
        help="size the figures and tables for a paper's column, such as 3.25in, 8.5cm or 241pt",
    )
    parser.set_defaults(handler=_handle_report)


def _parse_name(argument: str) -> tuple[str, str]:
    """Split at the last `=`, because a group label may contain some."""
    name, _, text = argument.rpartition("=")
    if not name or not text.strip():
        raise InputError(f"--name must have the form NAME=TEXT; got '{argument}'.")
    return name, text


def _handle_report(args: Namespace) -> None:
    page = pc_osal.report(
        *args.paths,
        out=args.out,
        accuracies=args.accuracy,
        reference=args.reference,
        names=dict(map(_parse_name, args.name)),
        column_width=args.column_width,
    )
    print(f"Report: {page.resolve()}")
