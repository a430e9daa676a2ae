"""Measure test-time adaptation on ModelNet40 with 16 known classes, on the five fixed splits.

    python tools/reproduction/reproduce_adaptation.py --root DIR

Finished experiments are stored under --out, so a second call resumes an interrupted one.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import numpy as np
import torch

import pc_osal
from pc_osal.evaluation.protocol import (
    apply_validation_split,
    get_open_set_labels,
    make_random_generator,
)
from pc_osal.evaluation.results import MODEL_FILE, RESULTS_FILE, read_results
from pc_osal.ossl.closed_set import MAX_EXAMPLES, make_closed_set_classifier
from pc_osal.ossl.experiment import adapt_in_batches, compute_metrics, encode_labeled_knowns
from pc_osal.ossl.methods import make_adapter
from pc_osal.settings import AdaptSettings, OpenSetSettings
from pc_osal.storage.files import write_text

METRICS = (
    *("accuracy", "auroc", "fpr95", "oscr", "macro_f1"),
    *("knowns_accepted_right", "unknowns_rejected"),
)
UNKNOWN_FRACTIONS = 0.0, 0.05, 0.5, 0.9
BATCH_SIZES = 20, None
FROZEN = {"frozen": True, "steps": 2000}


def build_variants(preset, ossl_steps):
    controls = {
        "none": {"adapt": "none"},
        "softmax": {"adapt": "none", "score": "softmax"},
        "energy": {"adapt": "none", "score": "energy"},
    }
    if preset != "instant":
        controls["batchnorm"] = {"adapt": "batchnorm"}
        controls["ossl"] = {"adapt": "ossl", "ossl": {"steps": ossl_steps}}
    return controls | {
        "ossl_frozen": {"adapt": "ossl", "ossl": FROZEN},
        "ossl_frozen_quantile": {"adapt": "ossl", "ossl": FROZEN | {"partition": "quantile"}},
        "ossl_plus": {"adapt": "ossl_plus"},
    }


def run_or_load_experiment(directory, dataset, **settings):
    if (directory / RESULTS_FILE).exists() and (results := read_results(directory))["after"]:
        return results
    return pc_osal.recognize(directory, dataset, device="cpu", progress=True, **settings)


def sample_mixture(is_unknown, fraction):
    """Return the indices of the largest test subset with the given `fraction` of unknowns."""
    order = make_random_generator(0, "mixture").permutation(len(is_unknown))
    known, unknown = order[~is_unknown[order]], order[is_unknown[order]]
    size = int(min(len(known) / (1 - fraction), len(unknown) / fraction if fraction else np.inf))
    return np.r_[known[: size - round(fraction * size)], unknown[: round(fraction * size)]]


def evaluate_mixture_grid(dataset, classifier):
    labels = get_open_set_labels(dataset, dataset.test, classifier.classes)
    encoded = classifier.scorer.backbone.encode_cached(dataset.test.samples)
    scores, embeddings = classifier.scorer.score_and_embed(encoded)
    adapter, cells = make_adapter(classifier, AdaptSettings()), []
    for fraction, size in product(UNKNOWN_FRACTIONS, BATCH_SIZES):
        rows = sample_mixture(labels == len(classifier.classes), fraction)
        before = scores.select_rows(torch.from_numpy(rows))
        after, outcomes = adapt_in_batches(adapter, encoded[rows], before, embeddings[rows], size)
        cells.append(
            {
                "adapted": np.mean([outcome.is_adapted for outcome in outcomes]),
                "before": compute_metrics(classifier, before, labels[rows]),
                "after": compute_metrics(classifier, after, labels[rows]),
            }
        )
    return cells


def measure_cost(dataset, classifier, seed):
    """Return the CPU seconds of feature extraction and of `ossl_plus` for the whole test split."""
    scorer, backbone = classifier.scorer, classifier.scorer.backbone
    labeled = encode_labeled_knowns(dataset, classifier.classes, backbone, seed)
    encoded = backbone.encode_cached(dataset.test.samples)
    sample_count = min(MAX_EXAMPLES, len(labeled.labels)) + len(encoded)

    # Extraction time is independent of the shape, so time a subset and extrapolate.
    timed = dataset.test.samples[:512]
    start = time.process_time()
    inputs = backbone.encode(timed)
    if scorer.network is not None:
        backbone.run_network(scorer.network, inputs)
    extraction = (time.process_time() - start) / len(timed) * sample_count

    start = time.process_time()
    if scorer.network is not None:
        # Only `ossl_plus` needs a network's kernel space, so its time includes the fit.
        classifier = make_closed_set_classifier(
            backbone, scorer.network, labeled, classifier.classes
        )
    make_adapter(classifier, AdaptSettings())(encoded)
    total = time.process_time() - start
    return {"extraction": extraction, "ossl_plus": total - (extraction if scorer.network else 0)}


def load_or_compute(path, compute, *arguments):
    if not path.exists():
        write_text(path, json.dumps(compute(*arguments)))
    return json.loads(path.read_text(encoding="utf-8"))


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|")
    print()


def format_percent(values):
    return "-" if None in values else f"{100 * np.mean(values):.1f}"


def print_methods(measured):
    rows = []
    for name, runs in measured.items():
        means = [format_percent([run[metric] for run in runs]) for metric in METRICS]
        rows.append([name, *means, ", ".join(format_percent([run["auroc"]]) for run in runs)])
    print_table(["method", *METRICS, "auroc of each"], rows)


def print_grid(grids):
    compared, rows = ("auroc", "knowns_accepted_right", "unknowns_rejected"), []
    for (fraction, size), *cells in zip(
        product(UNKNOWN_FRACTIONS, BATCH_SIZES), *grids, strict=True
    ):
        row = [
            f"{fraction:.0%}",
            str(size or "all"),
            format_percent([cell["adapted"] for cell in cells]),
        ]
        for metric in compared:
            before, after = (
                [cell[stage][metric] for cell in cells] for stage in ("before", "after")
            )
            if None in before:
                row.append("-")
            else:
                worst = 100 * np.min(np.subtract(after, before))
                row.append(f"{format_percent(before)} → {format_percent(after)} ({worst:+.1f})")
        rows.append(row)
    print_table(["unknowns", "batch", "% adapted", *(f"{m} (worst)" for m in compared)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--root", help="ModelNet40; downloaded if left out")
    parser.add_argument("--out", type=Path, default=Path("runs/adaptation"))
    parser.add_argument("--presets", nargs="+", default=["cpu", "instant"])
    parser.add_argument("--only", nargs="+", help="some of the methods, `grid` and `cost`")
    parser.add_argument("--ossl-steps", type=int, default=200)
    parser.add_argument(
        "--validation-seeds",
        nargs="+",
        type=int,
        help="for tuning: drawn classes and a quarter of the training split, no test label",
    )
    arguments = parser.parse_args()
    dataset = pc_osal.load_dataset("modelnet40", arguments.root, progress=True)
    draws = {f"split{split}": {"split": split, "seed": 0} for split in range(5)}
    if seeds := arguments.validation_seeds:
        draws = {f"seed{seed}": {"seed": seed, "validation_share": 0.25} for seed in seeds}

    def is_selected(part):
        return not arguments.only or part in arguments.only

    for preset in arguments.presets:
        measured, grids, costs = {}, [], []
        for draw_name, draw in draws.items():
            directory = arguments.out / preset / draw_name
            run_or_load_experiment(directory / "none", dataset, preset=preset, adapt="none", **draw)
            loaded = draw | {"model": directory / "none", "split": None}
            for name, settings in build_variants(preset, arguments.ossl_steps).items():
                if is_selected(name):
                    results = run_or_load_experiment(
                        directory / name, dataset, **settings, **loaded
                    )
                    measured.setdefault(name, []).append(results["after"])
            data = apply_validation_split(dataset, OpenSetSettings(**draw))
            classifier = pc_osal.ShapeModel.load(directory / "none" / MODEL_FILE, "cpu").classifier
            if is_selected("grid"):
                grids.append(
                    load_or_compute(
                        directory / "grid.json", evaluate_mixture_grid, data, classifier
                    )
                )
            if is_selected("cost"):
                costs.append(
                    load_or_compute(
                        directory / "cost.json", measure_cost, data, classifier, draw["seed"]
                    )
                )

        print(f"## preset={preset}\n")
        print_methods(measured)
        if grids:
            print_grid(grids)
        for seconds in costs:
            ratio = seconds["ossl_plus"] / seconds["extraction"]
            print(*(f"{name} {value:.1f} s," for name, value in seconds.items()), f"{ratio:.2f}x")


if __name__ == "__main__":
    main()
