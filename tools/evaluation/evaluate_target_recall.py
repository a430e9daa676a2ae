"""Measure how close the recall on new samples comes to `target_recall` in simulated projects.

    python tools/evaluation/evaluate_target_recall.py modelnet40=DIR:z psb=FILE.npz [--seeds 0 1 2]

The collections and scenarios are those of scenarios.py, with 160 labels from four queries. A class
counts if it has 10 test samples. The error is its recall minus the target, or minus its recall
without rejection if that is lower. "Labels alone" sets the thresholds without the unlabeled pool.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scenarios import KNOWN_FRACTIONS, Collection, load_collection, sample_scenario

from pc_osal import ActiveLearner
from pc_osal.models.recall import MIN_LABEL_COUNT, count_required_labels

TARGET_RECALLS = (0.7, 0.8, 0.9, 0.95)
ROUND_COUNT, ROUND_SIZE = 4, 40
MIN_TEST_COUNT = 10


class ClassResult(NamedTuple):
    recall: float
    error: float
    error_of_labels_alone: float
    precision: float
    has_warning: bool


def run_trial(
    collection: Collection, known_fraction: float, seed: int
) -> Iterator[tuple[float, ClassResult]]:
    samples, class_ids, backbone = collection
    indices, labels, classes = sample_scenario(class_ids, known_fraction, seed)
    pool, test = np.split(samples[indices], [len(indices) * 2 // 3])
    labels, test_labels = np.split(labels, [len(pool)])
    learner = ActiveLearner(pool, classes, backbone, seed=seed)
    for _ in range(ROUND_COUNT):
        queried = learner.query(ROUND_SIZE)
        learner.teach(queried, labels[queried])
    classifier = learner.classifier()
    curves, scores = classifier.recall_curves, classifier.score_samples(test)[0]
    closest = np.array(classifier.predict_from_scores(scores).closest_classes)
    for target in TARGET_RECALLS:
        predicted, alternative = (
            np.array(each.with_target_recall(target).predict_from_scores(scores).labels)
            for each in (classifier, replace(classifier, recall_curves=None))
        )
        for name, attainable, label_count in zip(classes, *curves[1:], strict=True):
            is_member = test_labels == name
            if is_member.sum() < MIN_TEST_COUNT or label_count < MIN_LABEL_COUNT:
                continue
            recall, other_recall, limit = (
                np.mean(each[is_member] == name) for each in (predicted, alternative, closest)
            )
            expected = min(target, limit)
            precision = recall * is_member.sum() / max(1, np.sum(predicted == name))
            has_warning = bool(label_count < count_required_labels(target) or attainable < target)
            errors = recall - expected, other_recall - expected
            yield target, ClassResult(recall, *errors, precision, has_warning)


def format_results(name: str, target: float, results: list[ClassResult]) -> str:
    recalls, errors, other_errors, precisions, has_warning = np.array(results).T
    unwarned = recalls[has_warning == 0]
    cells = [
        name,
        target,
        len(results),
        f"{recalls.mean():.1%}",
        f"{precisions.mean():.1%}",
        *(
            f"{100 * each.mean():+.1f} / {100 * abs(each).mean():.1f}"
            for each in (errors, other_errors)
        ),
        f"{np.sum(unwarned >= target - 0.1)} of {len(unwarned)}",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def evaluate_collections(sources: dict[str, str], seeds: Iterable[int]) -> None:
    groups: dict[tuple[str, float], list[ClassResult]] = defaultdict(list)
    for name, source in sources.items():
        collection = load_collection(source)
        for fraction, seed in product(KNOWN_FRACTIONS, seeds):
            for target, result in run_trial(collection, fraction, seed):
                groups["all", target].append(result)
                groups[name, target].append(result)
    print(
        "| | target | classes | recall | precision | error: mean / absolute | labels alone |"
        " without a warning: within 10 points |\n|---" + "|--:" * 7 + "|"
    )
    for name, target in product(["all", *sources], TARGET_RECALLS):
        print(format_results(name, target, groups[name, target]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    args = parser.parse_args()
    evaluate_collections(dict(each.split("=", 1) for each in args.collections), args.seeds)
