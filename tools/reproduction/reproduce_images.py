"""Run reduced image experiments, resumably, and print their tables.

    python tools/reproduction/reproduce_images.py --root DIR

DIR holds cifar10/, cifar100/, mnist/ and omniglot/ as array files, and tiny-imagenet-200/.
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import image_osal
from image_osal.datasets.names import DIGIT_OUTLIERS
from pc_osal.evaluation.results import RESULTS_FILE, Results, read_results
from pc_osal.reporting.statistics import compute_area_under_curve

STRATEGIES = ("random", "entropy", "eb_osal", "eb_osal_plus")
ADAPTERS = ("ossl", "ossl_plus")
EARLY_CYCLE_COUNT = 4

# (data set, preset) -> (seed count, cycle count)
ACTIVE = {
    ("cifar10", "instant"): (3, 10),
    ("cifar100", "instant"): (3, 10),
    ("tinyimagenet", "instant"): (3, 5),
    ("cifar10", "cpu"): (1, 5),
    ("cifar100", "cpu"): (1, 5),
}
BENCHMARKS: dict[str, dict[str, Any]] = {
    "mnist": {"data": "mnist"},
    "cifar10": {"data": "cifar10"},
    **{
        f"cifar+{count}": {
            "data": "cifar10",
            "known_ratio": 0.4,
            "unknowns": {"name": "cifar100", "classes": count},
        }
        for count in (10, 50)
    },
    **{
        f"mnist-{name}": {"data": "mnist", "known_ratio": 1.0, "unknowns": {"name": name}}
        for name in DIGIT_OUTLIERS
    },
}
# (benchmark, preset) -> split count
RECOGNITION = {
    **{(name, "instant"): 5 for name in BENCHMARKS if name.startswith("cifar")},
    **{(name, "cpu"): 1 for name in BENCHMARKS},
}
NOT_RUN = {("cifar+10", "cpu", "ossl"), ("cifar+50", "cpu", "ossl")}


def generate_jobs(root: Path, out: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield each experiment's relative output directory, subcommand and settings."""
    for ((data, preset), (seeds, cycles)), strategy in product(ACTIVE.items(), STRATEGIES):
        for seed in range(seeds):
            settings = {"preset": preset, "strategy": strategy, "seed": seed, "cycles": cycles}
            yield f"run/{data}-{preset}/{strategy}/{seed}", "run", {"data": data, **settings}
    for ((name, preset), splits), adapt in product(RECOGNITION.items(), ADAPTERS):
        if (name, preset, adapt) in NOT_RUN:
            continue
        for split in range(splits):
            settings = {"preset": preset, "adapt": adapt, "split": split, **BENCHMARKS[name]}
            if "unknowns" in settings:
                settings["unknowns"] = {"root": root, **settings["unknowns"]}
            settings["starting_models"] = out / "starting_models"
            yield f"recognize/{name}-{preset}/{adapt}/{split}", "recognize", settings


def read_finished_results(directory: Path) -> list[Results]:
    found = (read_results(file.parent) for file in sorted(directory.glob(f"*/{RESULTS_FILE}")))
    return [results for results in found if results.get("final") or results.get("after")]


def format_percent(values: list[float]) -> str:
    """Format the mean in percent, with the standard deviation if there are several `values`."""
    deviation = f" ± {100 * np.std(values, ddof=1):.1f}" if len(values) > 1 else ""
    return f"{100 * np.mean(values):.1f}{deviation}"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def print_active_learning_table(out: Path) -> None:
    print_row("Data", "Preset", "Strategy", "Area", "Final", "Precision", "Times random", "AUROC")
    print("|---" * 8 + "|")
    for data, preset in ACTIVE:
        random_precision = np.nan
        for strategy in STRATEGIES:
            curves = [
                run["cycles"]
                for run in read_finished_results(out / f"run/{data}-{preset}/{strategy}")
            ]
            if not curves:
                continue
            queries, accuracies, precisions, aurocs = (
                np.array([[record[name] for record in curve] for curve in curves], float)
                for name in ("queries_spent", "accuracy", "query_precision", "auroc")
            )
            early_precision = precisions[:, 1 : EARLY_CYCLE_COUNT + 1].mean(1)
            random_precision = early_precision.mean() if strategy == "random" else random_precision
            areas = list(map(compute_area_under_curve, queries, accuracies))
            cells = map(format_percent, (areas, accuracies[:, -1], early_precision))
            ratio = f"{early_precision.mean() / random_precision:.1f}"
            print_row(data, preset, f"`{strategy}`", *cells, ratio, format_percent(aurocs[:, -1]))


def print_recognition_table(out: Path) -> None:
    print_row("Benchmark", "Preset", "Method", "Accuracy", "AUROC", "Macro-F1", "Error removed")
    print("|---" * 7 + "|")
    for name, preset in RECOGNITION:
        runs = {
            adapt: read_finished_results(out / f"recognize/{name}-{preset}/{adapt}")
            for adapt in ADAPTERS
        }
        # The metrics of `adapt=none` equal those that every experiment records as `before`.
        rows = {"none": [results["before"] for results in runs["ossl_plus"]]}
        rows |= {adapt: [results["after"] for results in runs[adapt]] for adapt in ADAPTERS}
        rows = {method: row for method, row in rows.items() if row and rows["none"]}
        errors = {
            key: 1 - np.mean([metrics["auroc"] for metrics in row]) for key, row in rows.items()
        }
        for method, row in rows.items():
            rates = (
                format_percent([metrics[key] for metrics in row])
                for key in ("accuracy", "auroc", "macro_f1")
            )
            removed = "" if method == "none" else f"{1 - errors[method] / errors['none']:.0%}"
            print_row(name, preset, f"`{method}`", *rates, removed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/images"))
    parser.add_argument("--only", nargs="*", default=["*"], help="glob patterns of the jobs to run")
    options = parser.parse_args()
    for pattern, (name, subcommand, settings) in product(
        options.only, generate_jobs(options.root, options.out)
    ):
        if Path(name).match(pattern):
            print(name, flush=True)
            getattr(image_osal, subcommand)(options.out / name, root=options.root, **settings)
    print_active_learning_table(options.out)
    print()
    print_recognition_table(options.out)


if __name__ == "__main__":
    main()
