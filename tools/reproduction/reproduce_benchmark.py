"""Compare strategies, classifiers and adaptation methods on several collections.

    python tools/reproduction/reproduce_benchmark.py TABLE [NAME=DIR:UP_AXIS ...] [--seeds N]

Each run is appended to `--out`/TABLE.jsonl, which `pc-osal report` reads, and is not repeated. The
seed is the outermost loop. Without collections, the table of the stored runs is printed.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pc_osal
from pc_osal.active.experiment import Simulation
from pc_osal.active.strategies.registry import STRATEGIES
from pc_osal.data import Dataset, Split
from pc_osal.datasets.preprocessing import Preprocessor
from pc_osal.evaluation.identity import get_code_versions, get_identity
from pc_osal.evaluation.protocol import select_split_view
from pc_osal.evaluation.results import count_test_samples
from pc_osal.evaluation.split_features import get_split_inputs
from pc_osal.models.backbone import Backbone, compute_digest
from pc_osal.ossl.experiment import run_recognition_experiment
from pc_osal.reporting import statistics
from pc_osal.reporting.groups import Group, format_group_label
from pc_osal.reporting.runs import (
    CYCLE_RATES,
    RECOGNITION_RATES,
    Run,
    format_compact_line,
    read_compact,
    write_compact,
)
from pc_osal.reporting.tables import (
    Column,
    Table,
    format_markdown,
    format_percent,
    format_test,
)
from pc_osal.settings import Energy, RecognizeSettings, RunSettings

MAX_SPLIT_SIZE = 1000
CYCLE_COUNT, BUDGET = 4, 15
FIRST_TUNING_SEED, VALIDATION_SHARE = 100, 0.3
OURS = "eb_osal_plus"
ABLATIONS = ("eb_osal_no_ekus", "eb_osal_no_ess")
CODE_KEYS = {"run": ("strategy", "classifier"), "recognize": ("adapt",)}
_SHARED_PROPERTIES = ("embedder", "_fixed_embeddings", "kernel_features")

Method = dict[str, Any]
"""Settings under dotted keys."""


def list_variants(method: Method, prefix: str, *variants: dict[str, Any]) -> list[Method]:
    """Return `method` with its published values, and then with each of `variants`."""
    return [method | {prefix + key: value for key, value in row.items()} for row in ({}, *variants)]


def list_options(strategy: str, name: str, *values: Any) -> list[Method]:
    return list_variants(
        {"strategy": strategy}, "strategy_options.", *({name: value} for value in values)
    )


CANDIDATES = [
    *list_variants(
        {"strategy": "eb_osal"},
        "preset.energy.",
        {"known_margin": -4, "unknown_margin": -1},
        {"known_margin": -20},
        {"pseudo_unknown_share": 0.6},
        {"pseudo_unknown_share": 0.6, "known_margin": -20},
    ),
    *list_options("lfosa", "temperature", 2.0),
    *list_options("eaoa", "initial_keep_factor", 2, 10),
    *list_options("e2oal", "target_precision", 0.8),
    *list_options("bual", "uncertainty", "least_confidence"),
]
# With fixed features, the matching losses do not reach the classifier, and only cost time.
OSSL_CANDIDATES = list_variants(
    {"adapt": "ossl", "ossl.matching": False},
    "ossl.",
    *(
        {"known_threshold": known, "flat_threshold": flat}
        for known, flat in product((0.8, 0.95), (0.1, 0.3, 0.5))
    ),
    *(
        {"partition": "quantile", "unknown_share": unknown, "margin": margin}
        for unknown, margin in product((0.2, 0.4), (0.0, 2.0))
    ),
)


@dataclass
class Collection:
    """A data set from `NAME=DIR:UP_AXIS`, reduced to the features of `preset`."""

    argument: str
    preset: str
    _shared_by_seed: dict[int, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.argument.partition("=")[0]

    @cached_property
    def backbone(self) -> Backbone:
        return replace(pc_osal.shape_backbone(self.preset), preprocessor=Preprocessor())

    @cached_property
    def dataset(self) -> Dataset:
        root, _, up_axis = self.argument.partition("=")[2].rpartition(":")
        dataset = pc_osal.load_dataset("folder", root, up_axis)
        train, test = map(self._encode_split, (dataset.train, dataset.test))
        return replace(dataset, name=self.name, train=train, test=test)

    @cached_property
    def digest(self) -> str:
        return compute_digest(self.dataset.train.labels, self.dataset.test.labels)[:8]

    def run_method(self, settings: Method) -> Run:
        run = self._run_strategy if "strategy" in settings else self._run_adaptation
        classes, measures = run(settings)
        rounded = {
            key: [value and round(value, 4) for value in row] for key, row in measures.items()
        }
        subcommand = "run" if "strategy" in settings else "recognize"
        return Run(subcommand, settings, self.digest, self.digest, False, classes, {}, rounded)

    def _encode_split(self, split: Split) -> Split:
        order = np.random.default_rng(0).permutation(len(split.labels))
        split = select_split_view(split, np.sort(order[:MAX_SPLIT_SIZE]))
        return Split(
            np.asarray(get_split_inputs(self.backbone, split)), split.labels, split.sources
        )

    def _run_strategy(self, settings: Method) -> tuple[list[str], dict[str, list[Any]]]:
        backbone = replace(
            self.backbone, energy=Energy(**select_prefix(settings, "preset.energy."))
        )
        options = select_prefix(settings, "strategy_options.")
        run_settings = RunSettings(**select_prefix(settings, ""), strategy_options=options)
        simulation = Simulation(self.dataset, backbone, run_settings)
        workspace = simulation.learner.workspace
        # These depend on the pool alone, unless the labels weigh several parts of the features.
        if self.preset == "instant":
            if run_settings.seed not in self._shared_by_seed:
                shared = {name: getattr(workspace, name) for name in _SHARED_PROPERTIES}
                self._shared_by_seed = {run_settings.seed: shared}
            vars(workspace).update(self._shared_by_seed[run_settings.seed])
        records = [simulation.run_cycle(cycle)[0] for cycle in range(CYCLE_COUNT + 1)]
        names = "queries_spent", *CYCLE_RATES, "seconds", "processor_seconds"
        measures = {name: [record[name] for record in records] for name in names}
        counts = count_test_samples(simulation.dataset, simulation.classes)
        return simulation.classes, measures | {"test_counts": list(counts.values())}

    def _run_adaptation(self, settings: Method) -> tuple[list[str], dict[str, list[Any]]]:
        arguments = select_prefix(settings, "") | {"ossl": select_prefix(settings, "ossl.")}
        with tempfile.TemporaryDirectory() as out:
            results = run_recognition_experiment(
                self.dataset, self.backbone, RecognizeSettings(**arguments), Path(out)
            )
        stages = results["before"], results["after"]
        measures = {name: [stage[name] for stage in stages] for name in RECOGNITION_RATES}
        return results["known_classes"], measures | {
            "seconds": [0, results["adaptation"]["seconds"]],
            "processor_seconds": [0, None],
            "test_counts": list(results["test_counts"].values()),
        }


def select_prefix(settings: Method, prefix: str) -> dict[str, Any]:
    """Return the settings directly under `prefix`, without it."""
    return {
        key.removeprefix(prefix): value
        for key, value in settings.items()
        if key.startswith(prefix) and "." not in key.removeprefix(prefix)
    }


def read_runs(path: Path) -> list[Run]:
    """Return the runs in `path` that the current versions of the methods made."""
    return [
        run
        for run in (read_compact(path) if path.exists() else [])
        if get_code_versions(run.settings | {"preset.network": None})
        == {key: run.settings.get(f"code.{key}", 1) for key in CODE_KEYS[run.verb]}
    ]


def get_method(run: Run) -> Method:
    prefixes = "strategy", "classifier", "preset.energy.", "adapt", "ossl."
    return {key: value for key, value in run.settings.items() if key.startswith(prefixes)}


def compute_metrics(run: Run) -> dict[str, float]:
    queries = run.get_values("queries_spent") if run.verb == "run" else np.empty(0)
    return Group("", {run.seed: run}, queries, "").metrics[run.seed]


def select_tuned_methods(path: Path, metrics: tuple[str, str]) -> dict[str, Method]:
    """Return each method's candidate with the highest sum of `metrics` on the validation cut.

    A method without tuning runs in `path` is absent, and keeps its published values.
    """
    scores = defaultdict(list)
    for run in read_runs(path):
        values = compute_metrics(run)
        scores[run.method, json.dumps(get_method(run))].append(sum(map(values.get, metrics)))
    ascending = sorted(scores, key=lambda key: np.mean(scores[key]))
    return {name: json.loads(method) for name, method in ascending}


def list_methods(table: str, out: Path) -> list[Method]:
    if table in ("tuning", "ossl_tuning"):
        return CANDIDATES if table == "tuning" else OSSL_CANDIDATES
    if table == "ossl":
        tuned = select_tuned_methods(out / "ossl_tuning.jsonl", ("auroc", "macro_f1"))
        return [{"adapt": "none"}, OSSL_CANDIDATES[0], *tuned.values(), {"adapt": "ossl_plus"}]
    if table == "classifier":
        classifiers = {}, {"classifier": "cross_entropy"}
        return [{"strategy": name} | row for name in (OURS, "random") for row in classifiers]
    tuned = select_tuned_methods(out / "tuning.jsonl", ("area", "f1_area"))
    names = [name for name in STRATEGIES if name not in ABLATIONS]
    methods = [tuned.get(name, {"strategy": name}) for name in dict.fromkeys(names)]
    published = [{"strategy": "eb_osal"}]
    return methods + [method for method in published if method not in methods]


def iterate_settings(
    table: str,
    collections: list[Collection],
    methods: list[Method],
    seed_count: int,
    ratios: list[float],
) -> Iterator[tuple[Collection, Method]]:
    is_tuning, is_adaptation = table.endswith("tuning"), table.startswith("ossl")
    protocol = {} if is_adaptation else {"cycles": CYCLE_COUNT, "budget": BUDGET}
    protocol |= {"validation_share": VALIDATION_SHARE} if is_tuning else {}
    for seed, collection, ratio, method in product(range(seed_count), collections, ratios, methods):
        settings = method | protocol | {"known_ratio": ratio}
        settings |= {"seed": seed + FIRST_TUNING_SEED * is_tuning, "data.name": collection.name}
        settings |= {"preset.name": collection.preset, "preset.network": None}
        yield collection, get_identity(settings | {"code": get_code_versions(settings)})


def build_table(table: str, runs: list[Run]) -> Table:
    """Return the means over collections and ratios, on each method's complete seeds."""
    is_active = runs[0].verb == "run"
    names = (
        ("area", "f1_area", "final_macro_f1", "query_precision")
        if is_active
        else ("auroc", "macro_f1", "accuracy")
    )
    values: dict[str, dict[tuple[Any, ...], dict[str, float]]] = defaultdict(dict)
    for run in runs:
        label = format_group_label(run, [key for key in get_method(run) if key != run.method_key])
        cell = run.seed, run.settings["data.name"], run.settings["known_ratio"]
        values[label][cell] = compute_metrics(run)
    all_cells = {cell for method in values.values() for cell in method}
    data_names, ratios = (sorted({cell[axis] for cell in all_cells}) for axis in (1, 2))

    def average_by_seed(label: str, name: str, data: list[str] = data_names) -> np.ndarray:
        """Return one mean per seed, which is NaN if a run is missing."""
        return np.array(
            [
                np.mean([values[label].get(cell, {}).get(name, np.nan) for cell in cells])
                for seed in sorted({cell[0] for cell in all_cells})
                for cells in [product([seed], data, ratios)]
            ]
        )

    reference = next((label for label in (OURS, "none") if label in values), None)
    rows: list[dict[str, Any]] = [{"label": label} for label in values]
    columns = [Column("label", "method"), Column("seeds", "seeds")]
    for name in names:
        means = {label: average_by_seed(label, name) for label in values}
        differences = statistics.adjust_p_values(
            [
                statistics.estimate_mean(means[label] - means[reference])
                if reference not in (None, label)
                else None
                for label in values
            ]
        )
        columns.append(Column(name, name.replace("_", " "), format_percent))
        if name in names[:2]:
            columns.append(Column(f"{name} difference", f"minus {reference}", format_test))
        for row, difference in zip(rows, differences, strict=True):
            row[name] = statistics.estimate_mean(means[row["label"]])
            row |= {f"{name} difference": difference, "seeds": row[name] and row[name].seed_count}
    for row, data_name in product(rows, data_names):
        is_complete = ~np.isnan(average_by_seed(row["label"], names[0]))
        means = {name: average_by_seed(row["label"], name, [data_name]) for name in names[:2]}
        if is_complete.any():
            row[data_name] = " / ".join(
                f"{100 * v[is_complete].mean():.1f}" for v in means.values()
            )
    rows.sort(key=lambda row: -(row[names[0]].mean if row[names[0]] else 0))
    return Table(table, columns + [Column(name, name) for name in data_names], rows)


def main(arguments: list[str] | None = None) -> None:
    seed_counts = {
        "tuning": 2,
        "selection": 10,
        "classifier": 5,
        "views": 5,
        "ossl_tuning": 2,
        "ossl": 10,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=seed_counts)
    parser.add_argument("collections", nargs="*", metavar="NAME=DIR:UP_AXIS")
    parser.add_argument("--seeds", type=int, help=f"the number of seeds ({seed_counts})")
    parser.add_argument("--only", nargs="+", metavar="METHOD", help="only these methods")
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.3], help="(%(default)s)")
    parser.add_argument("--out", type=Path, default=Path("results/benchmark"), help="(%(default)s)")
    options = parser.parse_args(arguments)
    path = options.out / f"{options.table}.jsonl"
    runs = read_runs(path)
    if options.collections:
        preset = "views" if options.table == "views" else "instant"
        collections = [Collection(argument, preset) for argument in options.collections]
        methods = [
            method
            for method in list_methods(options.table, options.out)
            if not options.only or method.get("strategy", method.get("adapt")) in options.only
        ]
        path.parent.mkdir(parents=True, exist_ok=True)
        seed_count = options.seeds or seed_counts[options.table]
        for collection, settings in iterate_settings(
            options.table, collections, methods, seed_count, options.ratios
        ):
            if all(run.settings != settings for run in runs):
                run = collection.run_method(settings)
                with path.open("a", encoding="utf-8") as file:
                    file.write(format_compact_line(run))
        write_compact(path, runs := read_runs(path))
    runs = [
        run
        for run in runs
        if run.settings["known_ratio"] in options.ratios
        and run.seed[0] % FIRST_TUNING_SEED < (options.seeds or FIRST_TUNING_SEED)
        and run.method in (options.only or [run.method])
    ]
    if not runs:
        parser.error(f"{path} has no runs; name the collections.")
    print(format_markdown(build_table(options.table, runs)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    main()
