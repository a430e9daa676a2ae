"""The command-line interface. Each section runs in its own process and temporary directory."""

import argparse
import os
import platform
import re
import sys
import time
import traceback
from contextlib import chdir
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import benchmark
from benchmark import sections
from benchmark.options import Options
from benchmark.processes import run_in_subprocess

SECTIONS = (
    "pointnet",
    "cycle",
    "selection",
    "strategies",
    "startup",
    "verbs",
    "calls",
    "app",
    "reading",
    "descriptor",
    "views",
    "previews",
    "images",
)


def main() -> None:
    parser = _build_parser()
    settings = vars(parser.parse_args())
    names, options = settings.pop("sections"), Options(**settings)
    if invalid_names := [name for name in names if name not in SECTIONS]:
        parser.error(f"SECTION must be one of {', '.join(SECTIONS)}; got {invalid_names[0]!r}")
    if options.folder and not options.folder.is_dir():
        parser.error(f"--folder must be an existing directory; got {options.folder}")
    print(_describe_environment(options), flush=True)
    if failed := [name for name in names if not _try_run_section(name, options)]:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


def _try_run_section(name: str, options: Options) -> bool:
    print(f"\n## {name}", flush=True)
    start = time.perf_counter()
    try:
        with TemporaryDirectory(prefix="benchmark-") as working_directory:
            if options.smoke:  # Importing torch per section would dominate the run time.
                run_section(name, options, Path(working_directory))
            else:
                run_in_subprocess(run_section, name, options, Path(working_directory))
    except (Exception, SystemExit):
        traceback.print_exc()
        print(f"\n({name} failed)", flush=True)
        return False
    print(f"\n({name} took {time.perf_counter() - start:.0f} s)", flush=True)
    return True


def run_section(name: str, options: Options, working_directory: Path) -> None:
    os.environ["PC_OSAL_CACHE"] = str(working_directory / "cache")
    with chdir(working_directory):
        import_module(f"{sections.__name__}.{name}").run_benchmark(options)


def _describe_environment(options: Options) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    # Report allocator settings, because a dense network spends much of its time on page faults.
    tuning = re.compile(r"\w+_NUM_THREADS|MALLOC_\w+")
    parts = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        f"Python {platform.python_version()}",
        f"torch {version('torch')}",
        *(f"{name}={value}" for name, value in os.environ.items() if tuning.fullmatch(name)),
        f"device {options.device}",
        "processor time" if options.processor_time else "clock time",
    ]
    return ", ".join(parts) + (". Smoke sizes: the figures mean nothing." if options.smoke else ".")


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python tools/benchmark", description=benchmark.__doc__)
    add = parser.add_argument
    defaults = f"default: {' '.join(SECTIONS)}"
    add("sections", nargs="*", default=SECTIONS, metavar="SECTION", help=defaults)
    add("--smoke", action="store_true", help="tiny inputs, to check that the sections run")
    add(
        "--repeats",
        type=parse_count,
        default=1,
        metavar="N",
        help="time even slow workloads N times",
    )
    add("--processor-time", action="store_true", help="user and system time, for a busy machine")
    add("--device", default="cpu", help="pointnet, cycle, strategies, descriptor, views, images")
    add("--sizes", nargs="+", type=parse_size, metavar="32x1024", help="pointnet: batch x points")
    add("--compile", action="store_true", help="pointnet: the usual one under torch.compile too")
    add(
        "--scale",
        type=parse_count,
        default=1,
        metavar="N",
        help="cycle, views, images: N times the work",
    )
    add("--pools", nargs="+", type=parse_count, metavar="N", help="verbs, calls: the pools' sizes")
    add("--modality", choices=("shapes", "images"), help="verbs: only this one")
    add("--workers", type=int, default=0, metavar="N", help="cycle, images: of the DataLoaders")
    add(
        "--folder",
        type=lambda name: Path(name).resolve(),
        help="reading, views: your own shape files",
    )
    return parser


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_size(text: str) -> tuple[int, int]:
    batch, points = map(parse_count, text.split("x"))
    return batch, points
