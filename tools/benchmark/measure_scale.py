"""Measure the time and memory of each subcommand by pool size, each in a new process (Linux).

PYTHONPATH=tools python -m benchmark.measure_scale FOLDER [--sizes 10000 100000]

FOLDER receives the generated shapes, 70 kB per shape in total, and the measurements, so a second
call resumes an interrupted one. The shapes are rotated and scaled demo shapes, one per file. All
steps but the last start with an empty cache, so they include reading and feature extraction.
"""

import argparse
import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmark.processes import run_in_subprocess

KNOWN_CLASSES = ("bottle", "chair", "lamp", "table")
TEST_FRACTION = 0.1
FIXED_SEED_SET_STEP = "run, instant, cached, 200 labels"
"""A run's seed set is a fraction of the pool. This step keeps its size equal at every pool size."""
_RUN = "run data=folder data.root=shapes cycles=1 out=run"
STEPS = {
    "init": f"init project --pool shapes/train --classes {','.join(KNOWN_CLASSES)}",
    "query, no labels": "query project -n 300",
    "export": "export project --to round",
    "import": "import project round",
    "query": "query project -n 300",
    "predict, the pool": "predict project --out pool.csv",
    "predict, files": "predict project shapes/train --out files.csv",
    "configure": "configure project --preset cpu",
    "query, cpu": "query project -n 300",
    "run, cpu": f"{_RUN} preset=cpu",
    "run, instant": f"{_RUN} preset=instant",
    FIXED_SEED_SET_STEP: f"{_RUN} preset=instant seed_share={{fraction}}",
}

Measurements = dict[str, dict[str, float]]


def write_shapes(directory: Path, count: int) -> None:
    import numpy as np

    from pc_osal.clouds.demo import generate_demo_dataset

    demo, rng = generate_demo_dataset(), np.random.default_rng(0)
    for name, split, size in (
        ("train", demo.train, count),
        ("test", demo.test, TEST_FRACTION * count),
    ):
        for class_name in demo.classes:
            (directory / name / class_name).mkdir(parents=True, exist_ok=True)
        for index, row in enumerate(rng.integers(len(split.labels), size=int(size))):
            heading = rng.uniform(0, 2 * np.pi)
            cos, sin = np.cos(heading), np.sin(heading)
            pose = np.diag(rng.lognormal(0, 0.1, 3)) @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]
            path = directory / name / demo.classes[split.labels[row]] / f"{index}.npy"
            np.save(path, split.samples[row] @ pose.astype(np.float32))


def annotate_export(export_directory: Path) -> None:
    with (export_directory / "manifest.csv").open(encoding="utf-8-sig") as manifest:
        classes_by_id = {
            row["sample_id"]: Path(row["source"]).parent.name for row in csv.DictReader(manifest)
        }
    rows = [
        f"{id_},{class_name if class_name in KNOWN_CLASSES else 'unknown'}\n"
        for id_, class_name in classes_by_id.items()
    ]
    (export_directory / "labels.csv").write_text("sample_id,label\n" + "".join(rows))


def measure_command(line: str, directory: Path) -> dict[str, float]:
    """Run `line`. Processor time includes workers; memory is the peak of the largest process."""
    environment = os.environ | {"PC_OSAL_CACHE": str(directory / "cache")}
    command, start = [sys.executable, "-m", "pc_osal", *line.split()], time.perf_counter()
    with (
        (directory / "log.txt").open("a") as log,
        subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log
        ) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"`{line}` exited with status {process.returncode}; see {log.name}")
    return {
        "processor": usage.ru_utime + usage.ru_stime,
        "clock": time.perf_counter() - start,
        "gigabytes": usage.ru_maxrss * 1024 / 1e9,
    }


def measure_steps(directory: Path, size: int) -> Measurements:
    record_path = directory / "figures.json"
    if not record_path.exists():
        # A child inherits its parent's peak memory, so generate the shapes in a subprocess.
        run_in_subprocess(write_shapes, directory / "shapes", size)
        record_path.write_text("{}")
    measurements: Measurements = json.loads(record_path.read_text())
    for step, line in STEPS.items():
        if step in measurements:
            continue
        stale = {"init": ["project", "cache"], FIXED_SEED_SET_STEP: ["run"]}.get(
            step, ["run", "cache"]
        )
        for name in stale:
            shutil.rmtree(directory / name, ignore_errors=True)
        if step == "import":
            annotate_export(directory / "round")
        measurements[step] = measure_command(line.format(fraction=min(1, 1000 / size)), directory)
        if line.startswith("run"):
            cycle = json.loads((directory / "run/results.json").read_text())["cycles"][1]
            measurements[f"{step}, one cycle"] = measurements[step] | {
                "processor": cycle["processor_seconds"],
                "clock": cycle["seconds"],
            }
        record_path.write_text(json.dumps(measurements, indent=1))
        print(size, step, measurements[step], file=sys.stderr)
    return measurements


def print_table(by_size: dict[int, Measurements]) -> None:
    """Print the measurements; `ratio` is the largest pool's processor time over the smallest's."""
    first, last = by_size[min(by_size)], by_size[max(by_size)]
    print("Processor seconds (clock seconds), peak GB")
    print(f"| step | {' | '.join(f'{size:,}' for size in by_size)} | ratio |")
    print("|---" * (len(by_size) + 2) + "|")
    for step in first:
        cell = "{processor:.1f} ({clock:.1f}), {gigabytes:.2f}"
        cells = " | ".join(cell.format(**measurements[step]) for measurements in by_size.values())
        print(f"| {step} | {cells} | {last[step]['processor'] / first[step]['processor']:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    args = parser.parse_args()
    directory = args.folder.absolute()
    print_table({size: measure_steps(directory / str(size), size) for size in sorted(args.sizes)})


if __name__ == "__main__":
    main()
