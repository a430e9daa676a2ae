"""Inject random faults and count the outcomes. The exit status is nonzero if any trial fails."""

import argparse
import shutil
import sys
import traceback
from collections import Counter
from contextlib import chdir
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from faults import trials
from faults.cases import build_cases, enter_working_directory, write_inputs

_MAX_DISK_BYTES = 2**26
_CASE_NAMES = tuple(build_cases())
_FAULTS = {
    "kill-write": (trials.kill_during_write, _CASE_NAMES),
    "kill-time": (trials.kill_at_random_time, _CASE_NAMES),
    "no-space": (trials.run_out_of_space, _CASE_NAMES),
    "full-disk": (trials.fill_disk, _CASE_NAMES),
    "race": (trials.run_concurrent_writers, ("run", "init", "import")),
    "damage": (trials.corrupt_array_file, ("run", "run-instant", "add")),
}


def main() -> None:
    options, cases, failure_count = _parse_options(), build_cases(), 0
    with TemporaryDirectory(dir=options.disk) as temporary_directory, chdir(temporary_directory):
        write_inputs(Path("in"))
        enter_working_directory(Path("work"))
        for fault in options.faults:
            trial, names = _FAULTS[fault]
            for name in (name for name in names if name in options.cases):
                cases[name].record_expected_states()
                outcomes: Counter[str] = Counter()
                for seed in range(options.seed, options.seed + options.trials):
                    try:
                        outcomes[trial(cases[name], Random(f"{fault} {name} {seed}"))] += 1
                    except Exception:
                        outcomes["FAILED"] += 1
                        print(f"{fault} --cases {name} --seed {seed}", traceback.format_exc())
                counts = ", ".join(
                    f"{count} {outcome}" for outcome, count in sorted(outcomes.items())
                )
                print(f"{fault:10}  {name:11}  {counts}", flush=True)
                failure_count += outcomes["FAILED"]
    sys.exit(f"{failure_count} trials failed." if failure_count else 0)


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("faults", description=__doc__)
    default_faults = [fault for fault in _FAULTS if fault != "full-disk"]
    parser.add_argument("--faults", nargs="+", choices=_FAULTS, default=default_faults)
    parser.add_argument("--cases", nargs="+", choices=_CASE_NAMES, default=_CASE_NAMES)
    parser.add_argument("--trials", type=int, default=20, help="of each fault in each case")
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    parser.add_argument(
        "--disk", type=lambda text: Path(text).resolve(), help="a small file system to work in"
    )
    options = parser.parse_args()
    is_small = options.disk and shutil.disk_usage(options.disk).total <= _MAX_DISK_BYTES
    if "full-disk" in options.faults and not is_small:
        parser.error(
            "--faults full-disk fills --disk, which must be a file system of at most 64 MiB; got "
            f"{options.disk}"
        )
    return options
