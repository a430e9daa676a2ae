"""Measure how accepting suggestions in bulk affects the model, its calibration and the estimates.

    python tools/evaluation/evaluate_bulk_acceptance.py psb=FILE.npz ldraw=DIR:y [--seeds 0 1 2]

The collections and scenarios are those of scenarios.py. The first two rounds get the true labels.
In the others, a simulated annotator corrects a fraction of the wrong suggestions and accepts the
rest in bulk. The estimates are computed with those as ordinary labels, and as a project does it.
"""

import argparse
from collections import defaultdict
from itertools import product

import numpy as np
from evaluate_estimates import compare_estimates
from scenarios import ROUND_COUNT, ROUND_SIZE, Collection, load_collection, sample_scenario
from sklearn.metrics import f1_score

from pc_osal import ActiveLearner
from pc_osal.active.estimates import estimate_classes

KNOWN_FRACTIONS = 0.08, 0.5
CORRECTED_FRACTIONS = 1.0, 0.8, 0.5, 0.0
UNAIDED_ROUND_COUNT = 2


def run_trial(
    collection: Collection, known_fraction: float, corrected_fraction: float, seed: int
) -> dict[str, float]:
    samples, class_ids, backbone = collection
    indices, labels, classes = sample_scenario(class_ids, known_fraction, seed)
    pool_size = len(indices) * 2 // 3
    pool, test = np.split(samples[indices], [pool_size])
    labels, test_labels = np.split(labels, [pool_size])
    learner = ActiveLearner(pool, classes, backbone, seed=seed)
    generator, round_size = np.random.default_rng(seed), min(ROUND_SIZE, pool_size // 8)
    accepted = []
    for number in range(ROUND_COUNT):
        queried = np.array(learner.query(round_size))
        annotations = labels[queried]
        if number >= UNAIDED_ROUND_COUNT and len(learner.workspace.known_rows):
            suggested = np.array(learner.predict(pool[queried]).labels)
            is_accepted = suggested == annotations
            is_accepted |= generator.random(len(queried)) >= corrected_fraction
            annotations = np.where(is_accepted, suggested, annotations)
            accepted += queried[is_accepted].tolist()
        learner.teach(queried, annotations)
    if len(learner.workspace.known_rows) == 0:
        return {}

    prediction = learner.predict(test)
    test_classes = [name for name in classes if name in test_labels]
    accuracy = np.mean(np.array(prediction.labels) == test_labels)
    results = {
        "macro F1": f1_score(test_labels, prediction.labels, labels=test_classes, average="macro"),
        "confidence - accuracy": prediction.confidence.mean() - accuracy,
    }
    for name, omitted in ("as ordinary labels", ()), ("recorded as bulk", accepted):
        estimates = estimate_classes(learner, round_size, omitted)
        is_covered = np.array(compare_estimates(estimates, learner, pool, labels))[:, :3]
        if np.isfinite(is_covered).any():
            results[f"coverage, {name}"] = np.nanmean(is_covered)
    return results


def evaluate_collections(sources: list[str], seeds: list[int]) -> None:
    collections = [load_collection(source.partition("=")[2]) for source in sources]
    for corrected_fraction in CORRECTED_FRACTIONS:
        columns = defaultdict(list)
        for collection, known_fraction, seed in product(collections, KNOWN_FRACTIONS, seeds):
            for name, value in run_trial(
                collection, known_fraction, corrected_fraction, seed
            ).items():
                columns[name].append(value)
        if corrected_fraction == CORRECTED_FRACTIONS[0]:
            print(f"| corrected | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
        cells = [f"{np.mean(values):.1%}" for values in columns.values()]
        print(f"| {corrected_fraction:.0%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    evaluate_collections(args.collections, args.seeds)
