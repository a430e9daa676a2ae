"""Measure the coverage of the per-class intervals, and the advice, in simulated projects.

    python tools/evaluation/evaluate_estimates.py modelnet40=DIR:z psb=FILE.npz [--seeds 0 1 2]

The collections and scenarios are those of scenarios.py. After each round, the estimates are
compared with the hidden labels of the pool, and the advice with the next round's gain in test F1.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scenarios import (
    KNOWN_FRACTIONS,
    ROUND_COUNT,
    ROUND_SIZE,
    Collection,
    load_collection,
    sample_scenario,
)
from sklearn.metrics import f1_score

from pc_osal import ActiveLearner
from pc_osal.active.estimates import Estimates, estimate_classes
from pc_osal.data import UNKNOWN


class ClassResult(NamedTuple):
    """1 if an interval holds, 0 if not, and NaN if the estimate or the true value is undefined."""

    precision: float
    recall: float
    remaining_count: float
    width: float
    """Of the interval of `remaining_count`, divided by the class's size in the whole pool."""


def compare_estimates(
    estimates: Estimates, learner: ActiveLearner, samples: np.ndarray, labels: np.ndarray
) -> list[ClassResult]:
    """Compare `estimates` with the true `labels` of the `samples` that `learner` was given."""
    if all(estimate.remaining_count is None for estimate in estimates.classes.values()):
        return [ClassResult(*[np.nan] * 4)] * len(estimates.classes)
    rows = learner.workspace.pool_rows.numpy()
    predicted, actual = np.array(learner.predict(samples[rows]).labels), labels[rows]
    results = []
    for name, estimate in estimates.classes.items():
        correct_count = ((predicted == name) & (actual == name)).sum()
        count = (actual == name).sum()
        with np.errstate(invalid="ignore"):
            values = correct_count / (predicted == name).sum(), correct_count / count, count
        intervals = estimate.precision, estimate.recall, estimate.remaining_count
        is_covered = [
            np.nan
            if interval is None or np.isnan(value)
            else float(interval.lower <= value <= interval.upper)
            for interval, value in zip(intervals, values, strict=True)
        ]
        remaining = estimate.remaining_count
        width = (
            (remaining.upper - remaining.lower) / (labels == name).sum() if remaining else np.nan
        )
        results.append(ClassResult(*is_covered, width))
    return results


def run_trial(
    collection: Collection, known_fraction: float, seed: int
) -> tuple[list[list[ClassResult]], list[tuple[str, float]]]:
    """Return each round's results, and pairs of advice and the next round's gain in F1."""
    samples, class_ids, backbone = collection
    indices, labels, classes = sample_scenario(class_ids, known_fraction, seed)
    pool_size = len(indices) * 2 // 3
    pool, test = np.split(samples[indices], [pool_size])
    labels, test_labels = np.split(labels, [pool_size])
    test_classes = [name for name in classes if name in test_labels]
    learner = ActiveLearner(pool, classes, backbone, seed=seed)
    round_size = min(ROUND_SIZE, pool_size // 8)
    results, advice, f1_curve = [], [], []
    for _ in range(ROUND_COUNT + 1):
        queried = learner.query(round_size)
        learner.teach(queried, labels[queried])
        has_model = len(learner.workspace.known_rows) > 0
        predicted = learner.predict(test).labels if has_model else [UNKNOWN] * len(test)
        f1_curve.append(f1_score(test_labels, predicted, labels=test_classes, average="macro"))
        if len(results) < ROUND_COUNT:
            estimates = estimate_classes(learner, round_size)
            results.append(compare_estimates(estimates, learner, pool, labels))
            usefulness = "likely" if estimates.is_next_round_useful else "unlikely"
            advice.append("too few labels" if estimates.message else usefulness)
    return results, list(zip(advice, np.diff(f1_curve), strict=True))


def format_results(name: str, results: Sequence[ClassResult]) -> str:
    """Return a Markdown table row: the fraction estimated, three coverages and the median width."""
    values = np.array(results)
    fractions = np.isfinite(values[:, 3]).mean(), *np.nanmean(values[:, :3], 0)
    cells = [name, *(f"{value:.0%}" for value in fractions), f"{np.nanmedian(values[:, 3]):.2f}"]
    return f"| {' | '.join(cells)} |"


def evaluate_collections(sources: dict[str, str], seeds: Iterable[int]) -> None:
    groups: dict[tuple[int, str], list[ClassResult]] = defaultdict(list)
    gains: dict[str, list[float]] = defaultdict(list)
    for name, source in sources.items():
        collection = load_collection(source)
        for fraction, seed in product(KNOWN_FRACTIONS, seeds):
            rounds, advice = run_trial(collection, fraction, seed)
            for number, results in enumerate(rounds, 1):
                for key in enumerate(["all", name, f"{fraction:.0%} known", f"round {number}"]):
                    groups[key] += results
            for text, gain in advice:
                gains[text].append(100 * gain)
    print(
        "| | estimated | precision | recall | `remaining_count` | width |\n|---" + "|--:" * 5 + "|"
    )
    for key in sorted(groups, key=lambda key: key[0]):
        print(format_results(key[1], groups[key]))
    print("\n| advice | rounds | mean gain | gained at least 1 point |\n|---|--:|--:|--:|")
    for text, values in gains.items():
        fraction = np.mean(np.array(values) >= 1)
        print(f"| {text} | {len(values)} | {np.mean(values):.1f} | {fraction:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    args = parser.parse_args()
    evaluate_collections(dict(each.split("=", 1) for each in args.collections), args.seeds)
