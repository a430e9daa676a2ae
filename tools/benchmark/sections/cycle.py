"""One complete `eb_osal` cycle, compared with the conventional implementation."""

from typing import NamedTuple

import numpy as np
import torch

from benchmark import inputs
from benchmark.baselines.cycle import BaselineCycle
from benchmark.options import Options
from benchmark.tables import Table, format_ratio
from benchmark.timing import measure_once
from pc_osal import ActiveLearner, Preset, find_preset, shape_backbone
from pc_osal.active.strategies.eb_osal import EKUS
from pc_osal.clouds.geometry import normalize


class CycleSize(NamedTuple):
    steps: int
    """Training steps for each of the two networks."""
    clouds: int
    queries: int
    test: int


# For each step, the `cpu` preset on ModelNet40 has 20 clouds, 0.6 queries and 5 test clouds.
SIZES = {"paper": CycleSize(5, 100, 3, 25), "cpu": CycleSize(100, 2000, 60, 500)}
GPU_SIZES = dict.fromkeys(SIZES, CycleSize(200, 4000, 120, 1000))
PARTS = ("training", "query", "evaluation")

_SMOKE = CycleSize(1, 20, 2, 2)
_GPU_WARM_UP = CycleSize(20, 400, 12, 100)
"""Large enough to compile the kernels at their real sizes and to record a CUDA graph."""


class Case(NamedTuple):
    preset: Preset
    clouds: np.ndarray
    labels: np.ndarray
    """-1 for unlabeled clouds."""
    queries: int
    test: np.ndarray


def run_benchmark(options: Options) -> None:
    table = Table("network", "part", "usual, s", "ours, s", "ratio", text_column_count=2)
    is_on_cpu = options.device == "cpu"
    for name, size in (SIZES if is_on_cpu else GPU_SIZES).items():
        warm_up_case = (
            make_case(name, _SMOKE, points=16) if is_on_cpu else make_case(name, _GPU_WARM_UP)
        )
        rounds = [_time_both_cycles(warm_up_case, options)]
        if not options.smoke:  # The first round was the warm-up.
            case = make_case(name, CycleSize(*(options.scale * value for value in size)))
            rounds = [_time_both_cycles(case, options) for _ in range(options.repeats)]
        baseline, library = np.median(rounds, axis=0)
        rows = zip(
            ("whole cycle", *PARTS),
            (sum(baseline), *baseline),
            (sum(library), *library),
            strict=True,
        )
        for index, (part, baseline_seconds, library_seconds) in enumerate(rows):
            table.print_row(
                "" if index else f"`{name}`",
                part,
                baseline_seconds,
                library_seconds,
                format_ratio(baseline_seconds, library_seconds),
            )


def make_case(name: str, size: CycleSize, points: int | None = None) -> Case:
    """Return a case in which a third of the clouds of known classes are labeled."""
    preset = find_preset(name)
    preset.training.max_steps = preset.training.epochs = size.steps
    preset.network.points = points or preset.network.points
    clouds, class_indices = inputs.generate_clouds(size.clouds + size.test, seed=1)
    clouds = normalize(clouds[:, :points])
    is_labeled = (class_indices < len(inputs.KNOWN_CLASSES)) & (
        np.arange(len(class_indices)) < size.clouds // 3
    )
    labels = np.where(is_labeled, class_indices, -1)[: size.clouds]
    return Case(preset, clouds[: size.clouds], labels, size.queries, clouds[size.clouds :])


def time_library_cycle(case: Case, options: Options) -> tuple[ActiveLearner, list[float]]:
    backbone = shape_backbone(case.preset, device=options.device)
    learner = ActiveLearner(case.clouds, inputs.KNOWN_CLASSES, backbone, strategy="eb_osal")
    rows = np.flatnonzero(case.labels >= 0)
    learner.teach(rows, [inputs.KNOWN_CLASSES[label] for label in case.labels[rows]])
    test = backbone.encode(case.test)
    learner.workspace.compute_outputs(EKUS)  # In a run, the previous query has cached these scores.
    parts = (
        lambda: learner.fit,
        lambda: learner.query(case.queries),
        lambda: learner.fit.scorer(test),
    )
    return learner, [measure_once(part, options) for part in parts]


def time_baseline_cycle(
    case: Case, likely_known: int, options: Options
) -> tuple[BaselineCycle, list[float]]:
    """Time the baseline. ESS scores `likely_known` clouds, so that both workloads are equal."""
    torch.manual_seed(0)
    cycle = BaselineCycle(case.clouds, case.labels, case.preset, options.device, options.workers)
    cycle.score_pool()
    parts = (
        cycle.train_networks,
        lambda: cycle.query(case.queries, max(case.queries, likely_known)),
        lambda: cycle.score_clouds(case.test),
    )
    return cycle, [measure_once(part, options) for part in parts]


def _time_both_cycles(case: Case, options: Options) -> tuple[list[float], list[float]]:
    learner, library = time_library_cycle(case, options)
    return time_baseline_cycle(case, learner.last_query.likely_known, options)[1], library
