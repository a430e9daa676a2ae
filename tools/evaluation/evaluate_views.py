"""Compare the presets `views` and `instant` on labeled collections, with few or no labels.

Example: python tools/evaluation/evaluate_views.py psb:y ldraw:y:500 sydney:z
"""

import argparse
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pc_osal import ActiveLearner, Backbone, Split, find_preset, load_dataset, shape_backbone
from pc_osal.data import UNKNOWN
from pc_osal.evaluation.metrics import compute_class_accuracy
from pc_osal.evaluation.protocol import sample_stratified_mask, select_split_rows
from pc_osal.evaluation.split_features import get_split_inputs
from pc_osal.storage.lazy_rows import concatenate_rows

RARE_CLASS_COUNT = 4
MIN_RARE_CLASS_SIZE = 10
HELD_OUT_FRACTION = 1 / 3
ROUND_SIZE = 30


@dataclass(frozen=True)
class Variant:
    """One preset's features of a collection."""

    backbone: Backbone
    features: np.ndarray
    prompts: Mapping[str, str]

    def create_learner(self, rows: np.ndarray, classes: list[str], seed: int) -> ActiveLearner:
        prompts = {name: self.prompts[name] for name in classes if name in self.prompts}
        return ActiveLearner(
            self.features[rows], classes, self.backbone, ids=rows, seed=seed, class_prompts=prompts
        )


def load_collection(argument: str) -> tuple[Split, list[str], np.ndarray | None]:
    """Return the samples, the classes, and the mask of a complete official test split or None."""
    root, up_axis, *max_count = argument.split(":")
    dataset = load_dataset("folder", root, up_axis)
    train, test = dataset.train, dataset.test
    split, is_test = train, None
    if train.geometries is not None and test.geometries is not None:
        split = Split(
            concatenate_rows([train.samples, test.samples]),
            np.concatenate([train.labels, test.labels]),
            train.sources + test.sources,
        ).with_geometries(concatenate_rows([train.geometries, test.geometries]))
        paths = [*map(Path, split.sources)]
        split = select_split_rows(split, np.array(sorted(range(len(paths)), key=paths.__getitem__)))
        is_test = np.array([Path(source).parent.name == "test" for source in split.sources])
    if max_count:
        ranks = draw_ranks(split.labels, 0)
        rows = np.sort(np.argsort(ranks, kind="stable")[: int(max_count[0])])
        return select_split_rows(split, rows), dataset.classes, None
    return split, dataset.classes, is_test if is_test is not None and is_test.any() else None


def draw_ranks(labels: np.ndarray, seed: int) -> np.ndarray:
    """Return each sample's position in a random order of its class."""
    generator, ranks = np.random.default_rng(seed), np.zeros(len(labels), int)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        ranks[generator.permutation(rows)] = np.arange(len(rows))
    return ranks


def create_variants(
    split: Split, classes: list[str], use_size: bool
) -> Iterator[tuple[str, Variant]]:
    placeholders = {name: f"type_{index}" for index, name in enumerate(classes)}
    for name in ("instant", "views"):
        for has_size in (False, True) if use_size else (False,):
            backbone = shape_backbone(replace(find_preset(name), use_size=has_size))
            features = np.asarray(get_split_inputs(backbone, split, progress=True))
            yield name + has_size * " with size", Variant(backbone, features, {})
            if name == "views" and not has_size:
                yield "views, meaningless names", Variant(backbone, features, placeholders)


def classify_unlabeled(
    variant: Variant, names: np.ndarray, is_labeled: np.ndarray, seed: int
) -> np.ndarray | None:
    """Return the closest class of each unlabeled sample, with every class known."""
    learner = variant.create_learner(np.arange(len(names)), np.unique(names).tolist(), seed)
    learner.teach(np.flatnonzero(is_labeled), names[is_labeled])
    if not learner.can_predict:
        return None
    return np.array(learner.predict(variant.features[~is_labeled]).closest_classes)


def measure_few_shot_accuracy(variant: Variant, names: np.ndarray, count: int, seed: int) -> float:
    """Return the mean accuracy of the classes with `count` labels of each."""
    is_labeled = draw_ranks(names, seed) < count
    if (predicted := classify_unlabeled(variant, names, is_labeled, seed)) is None:
        return np.nan
    return compute_class_accuracy(names[~is_labeled], predicted)


def compute_macro_f1(expected: np.ndarray, predicted: np.ndarray, classes: list[str]) -> float:
    is_expected, is_predicted = (labels[:, None] == classes for labels in (expected, predicted))
    totals = is_expected.sum(0) + is_predicted.sum(0)
    return float(np.mean(2 * (is_expected & is_predicted).sum(0) / totals))


def simulate_project(
    variant: Variant, names: np.ndarray, label_counts: list[int], seed: int
) -> np.ndarray:
    """Return the F1 of rare classes, [held out or pool, `label_counts`]; NaN without a model.

    On the pool, a label overrides the prediction, as in the output of `predict`.
    """
    generator = np.random.default_rng(seed)
    candidates, sizes = np.unique(names, return_counts=True)
    candidates, sizes = (
        candidates[sizes >= MIN_RARE_CLASS_SIZE],
        sizes[sizes >= MIN_RARE_CLASS_SIZE],
    )
    rare = candidates[sizes <= np.median(sizes)]
    classes = generator.choice(rare, RARE_CLASS_COUNT, replace=False).tolist()
    expected = np.where(np.isin(names, classes), names, UNKNOWN)
    is_held_out = sample_stratified_mask(names, HELD_OUT_FRACTION, generator)
    learner = variant.create_learner(np.flatnonzero(~is_held_out), classes, seed)
    labeled: list[int] = []
    scores = np.full((2, len(label_counts)), np.nan)
    for column, label_count in enumerate(label_counts):
        while len(labeled) < label_count and (rows := learner.query(ROUND_SIZE)):
            learner.teach(rows, expected[rows])
            labeled += rows
        if learner.can_predict:
            predicted = np.array(learner.predict(variant.features).labels, expected.dtype)
            predicted[labeled] = expected[labeled]
            for row, mask in enumerate([is_held_out, ~is_held_out]):
                scores[row, column] = compute_macro_f1(expected[mask], predicted[mask], classes)
    return scores


def evaluate_collection(
    argument: str, seeds: range, label_counts: list[int], use_size: bool
) -> None:
    split, classes, is_test = load_collection(argument)
    names = np.array(classes)[split.labels]
    print(f"\n## {argument}: {len(names):,} shapes, {len(classes)} classes\n")
    columns = ["preset", "no label", "1 label a class", "5", "official split"]
    columns += [f"F1 at {count}: held out (pool)" for count in label_counts]
    print("|", " | ".join(columns), "|\n|---" + "|--:" * (len(columns) - 1) + "|")
    for title, variant in create_variants(
        split, classes, use_size and split.geometries is not None
    ):
        accuracies = [
            np.mean([measure_few_shot_accuracy(variant, names, count, seed) for seed in draws])
            for count, draws in [(0, seeds[:1]), (1, seeds), (5, seeds)]
        ]
        accuracies.append(
            np.nan
            if is_test is None
            else np.mean(classify_unlabeled(variant, names, ~is_test, 0) == names[is_test])
        )
        scores = np.array([simulate_project(variant, names, label_counts, seed) for seed in seeds])
        cells = [f"{100 * accuracy:.1f}" for accuracy in accuracies]
        # A project without a model predicts no class, which is an F1 of 0.
        cells += [f"{held:.2f} ({pool:.2f})" for held, pool in np.nan_to_num(scores).mean(0).T]
        print("|", " | ".join([title, *cells]).replace("nan", "-"), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "collections",
        nargs="+",
        metavar="DIR:UP_AXIS[:COUNT]",
        help="a root of data=folder; COUNT selects a class-balanced subset",
    )
    parser.add_argument("--seeds", type=int, default=6, help="their number (%(default)s)")
    parser.add_argument(
        "--label-counts",
        nargs="+",
        type=int,
        default=[0, 30, 60, 150, 300],
        metavar="N",
        help="at which to evaluate a project with rare classes, in rounds of 30 (%(default)s)",
    )
    parser.add_argument("--use-size", action="store_true", help="also evaluate with metric size")
    args = parser.parse_args()
    for argument in args.collections:
        evaluate_collection(argument, range(args.seeds), sorted(args.label_counts), args.use_size)


if __name__ == "__main__":
    main()
