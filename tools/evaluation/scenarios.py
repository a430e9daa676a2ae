"""Simulate projects on labeled collections, and compare the library's defaults with baselines.

    python tools/evaluation/scenarios.py open-set psb=DIR:y sydney=DIR:z cifar100=FILE.npz
        [--seeds 0 1 2]
    python tools/evaluation/scenarios.py closed-set psb=DIR:y
        [--strategies random coreset eb_osal_plus]

A collection is NAME=DIRECTORY:UP_AXIS, which is loaded as `data=folder`, or NAME=FILE.npz with
`features` and `labels`. docs/results.md describes the two protocols.
"""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import f1_score

import pc_osal
from pc_osal.data import UNKNOWN

KNOWN_FRACTIONS = 0.08, 0.5, 0.9, 1.0
ROUND_COUNT, ROUND_SIZE, MAX_SAMPLE_COUNT, MIN_CLASS_SIZE = 5, 30, 3000, 16
CLOSED_SET_KNOWN_RATIO, SEED_FRACTION, CYCLE_COUNT, CYCLE_SIZE = 0.4, 0.1, 6, 10


class Collection(NamedTuple):
    samples: np.ndarray
    class_ids: np.ndarray
    backbone: pc_osal.Backbone | None = None
    """None if `samples` are features."""


class Trial(NamedTuple):
    f1_area: float
    confidence: np.ndarray
    """Of the last round's predictions, as is `is_correct`."""
    is_correct: np.ndarray
    novel_rejection_rate: float
    """Of samples whose class the pool does not hold; NaN unless the pool is all known."""


class BaselineLearner:
    """Kernel ridge regression with `unknown` as one more class, and margin sampling."""

    def __init__(self, pool, classes, seed):
        self.pool, self.generator, self.labels = pool, np.random.default_rng(seed), {}
        self.model = KernelRidge(0.03, kernel="rbf", gamma=np.median(pdist(pool[:300])) ** -2)

    def teach(self, indices, labels):
        self.labels.update(zip(indices, labels, strict=True))
        self.names, targets = np.unique([*self.labels.values()], return_inverse=True)
        self.model.fit(self.pool[[*self.labels]], np.eye(len(self.names))[targets])

    def query(self, count):
        candidates = np.setdiff1d(np.arange(len(self.pool)), [*self.labels])
        if len({*self.labels.values()}) < 2:
            return self.generator.permutation(candidates)[:count]
        votes = np.sort(self.model.predict(self.pool[candidates]))
        return candidates[np.argsort(votes[:, -1] - votes[:, -2])[:count]]

    def predict(self, samples):
        votes = self.model.predict(samples)
        return argparse.Namespace(labels=self.names[votes.argmax(1)], confidence=votes.max(1))


def load_collection(source: str, preset: str = "instant") -> Collection:
    if source.endswith(".npz"):
        arrays = np.load(source)
        return Collection(arrays["features"], np.unique(arrays["labels"], return_inverse=True)[1])
    root, _, up_axis = source.rpartition(":")
    dataset = pc_osal.load_dataset("folder", root, up_axis=up_axis)
    clouds = np.concatenate([dataset.train.samples, dataset.test.samples])
    class_ids = np.concatenate([dataset.train.labels, dataset.test.labels])
    backbone = pc_osal.shape_backbone(preset, upright=up_axis != "none")
    if backbone.extractor is None:
        return Collection(clouds, class_ids, backbone)
    return Collection(backbone.encode_cached(clouds).cpu().numpy(), class_ids)


def sample_scenario(class_ids: np.ndarray, known_fraction: float, seed: int):
    """Return shuffled sample indices, their labels, and the names of the known classes."""
    generator = np.random.default_rng(seed)
    eligible_ids = np.flatnonzero(np.bincount(class_ids) >= MIN_CLASS_SIZE)
    class_count = min(4 if known_fraction < 0.3 else 6, len(eligible_ids) * 2 // 3)
    known_ids = generator.choice(eligible_ids, class_count, replace=False)
    is_known = np.isin(class_ids, known_ids)
    groups = [generator.permutation(np.flatnonzero(mask)) for mask in (is_known, ~is_known)]
    parts = [*zip(groups, (known_fraction, 1 - known_fraction), strict=True)]
    size = min(MAX_SAMPLE_COUNT, *(len(group) / fraction for group, fraction in parts if fraction))
    indices = np.concatenate([group[: int(size * fraction)] for group, fraction in parts])
    indices = generator.permutation(indices)
    return indices, name_labels(class_ids[indices], known_ids), [f"c{each}" for each in known_ids]


def name_labels(class_ids: np.ndarray, known_ids: np.ndarray) -> np.ndarray:
    return np.array([f"c{each}" if each in known_ids else UNKNOWN for each in class_ids])


def run_open_set_trial(
    make_learner: Callable, collection: Collection, known_fraction: float, seed: int
) -> Trial:
    samples, class_ids, _ = collection
    indices, labels, classes = sample_scenario(class_ids, known_fraction, seed)
    pool_size = len(indices) * 2 // 3
    learner = make_learner(samples[indices[:pool_size]], classes, seed=seed)
    expected, test_samples = labels[pool_size:], samples[indices[pool_size:]]
    scored_classes = [name for name in classes if name in expected]
    predicted, confidence = np.full_like(expected, UNKNOWN), np.zeros(len(expected))
    f1_scores, has_known_label = [], False
    for _ in range(ROUND_COUNT):
        queried = learner.query(min(ROUND_SIZE, pool_size // 8))
        learner.teach(queried, labels[queried])
        has_known_label |= (labels[queried] != UNKNOWN).any()
        if has_known_label:
            prediction = learner.predict(test_samples)
            predicted, confidence = np.array(prediction.labels), prediction.confidence
        f1_scores.append(
            f1_score(expected, predicted, labels=scored_classes, average="macro", zero_division=0)
        )
    rejection_rate = np.nan
    if known_fraction == 1:
        novel = np.flatnonzero(~np.isin(class_ids, class_ids[indices]))
        novel = np.random.default_rng(seed).permutation(novel)[:300]
        rejection_rate = np.mean(np.array(learner.predict(samples[novel]).labels) == UNKNOWN)
    return Trial(np.mean(f1_scores), confidence, predicted == expected, rejection_rate)


def compute_calibration_error(confidence: np.ndarray, is_correct: np.ndarray) -> float:
    """Return the expected calibration error over ten bins of equal width."""
    bins = (confidence * 10).astype(int).clip(0, 9)
    return np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(confidence)


def run_closed_set_trial(strategy: str, collection: Collection, seed: int) -> float:
    """Return the mean accuracy on known test samples after each cycle."""
    samples, class_ids, backbone = collection
    generator, class_count = np.random.default_rng(seed), class_ids.max() + 1
    indices = generator.permutation(len(samples))[:MAX_SAMPLE_COUNT]
    known_ids = generator.permutation(class_count)[: round(CLOSED_SET_KNOWN_RATIO * class_count)]
    pool, test = np.split(indices, [len(indices) * 2 // 3])
    test = test[np.isin(class_ids[test], known_ids)]
    labels, expected = (name_labels(class_ids[part], known_ids) for part in (pool, test))
    classes = [f"c{each}" for each in known_ids]
    learner = pc_osal.ActiveLearner(samples[pool], classes, backbone, strategy=strategy, seed=seed)
    for name in classes:
        members = np.flatnonzero(labels == name)
        members = members[: max(1, round(SEED_FRACTION * len(members)))]
        learner.teach(members, labels[members])
    accuracies = []
    for _ in range(CYCLE_COUNT):
        queried = learner.query(CYCLE_SIZE)
        learner.teach(queried, labels[queried])
        accuracies.append(np.mean(learner.predict(samples[test]).closest_classes == expected))
    return np.mean(accuracies)


def print_open_set_table(collections: dict[str, Collection], options: argparse.Namespace) -> None:
    print("collection known F1_area baseline calibration_error final_accuracy novel_rejected")
    rows = []
    for name, collection in collections.items():
        library = partial(pc_osal.ActiveLearner, backbone=collection.backbone)
        for fraction in options.fractions:
            run_trial = partial(run_open_set_trial, collection=collection, known_fraction=fraction)
            trials = [run_trial(library, seed=seed) for seed in options.seeds]
            areas, confidence, is_correct, rejection_rates = zip(*trials, strict=True)
            baseline = [np.nan]  # It takes features only.
            if collection.backbone is None:
                baseline = [run_trial(BaselineLearner, seed=seed).f1_area for seed in options.seeds]
            error = compute_calibration_error(*map(np.concatenate, (confidence, is_correct)))
            columns = areas, baseline, error, np.concatenate(is_correct), rejection_rates
            rows.append([100 * np.mean(column) for column in columns])
            print(name, f"{fraction:.0%}", *(f"{value:.1f}" for value in rows[-1]), flush=True)
    print("mean -", *(f"{value:.1f}" for value in np.mean(rows, 0)[:3]))


def print_closed_set_table(collections: dict[str, Collection], options: argparse.Namespace) -> None:
    print("strategy", *collections, "mean", f"difference_from_{options.strategies[0]}")
    reference = None
    for strategy in options.strategies:
        run_trial = partial(run_closed_set_trial, strategy)
        areas = [[run_trial(each, seed) for seed in options.seeds] for each in collections.values()]
        areas = 100 * np.array(areas)
        reference = areas if reference is None else reference
        differences = areas - reference
        standard_error = differences.std(ddof=1) / differences.size**0.5
        means = (f"{value:.1f}" for value in (*areas.mean(1), areas.mean()))
        print(strategy, *means, f"{differences.mean():+.1f}±{standard_error:.1f}", flush=True)


def main() -> None:
    protocols = {"open-set": print_open_set_table, "closed-set": print_closed_set_table}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("protocol", choices=protocols)
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--preset", default="instant")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(6))
    parser.add_argument("--fractions", type=float, nargs="+", default=KNOWN_FRACTIONS)
    parser.add_argument(
        "--strategies", nargs="+", default=["random", "coreset", "eaoa", "eb_osal_plus"]
    )
    options = parser.parse_args()
    sources = dict(argument.split("=", 1) for argument in options.collections)
    collections = {name: load_collection(each, options.preset) for name, each in sources.items()}
    protocols[options.protocol](collections, options)


if __name__ == "__main__":
    main()
