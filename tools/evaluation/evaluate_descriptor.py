"""Measure the descriptor's accuracy, its parts' contributions, and its robustness to damage."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from pc_osal.clouds.datasets.loading import load_dataset
from pc_osal.data import Dataset
from pc_osal.models.descriptor import describe, describe_parts
from pc_osal.models.kernel import RIDGE, KernelSpace, RidgeFit, encode_one_hot

SEEDS = range(5)
VALIDATION_SEED = 100
VALIDATION_PER_CLASS = 80
FEW_SHOT_PER_CLASS = 5


def rotate_randomly(clouds: Tensor) -> Tensor:
    rotations = torch.linalg.qr(torch.randn(len(clouds), 3, 3)).Q
    rotations = rotations * torch.randn(len(clouds), 1, 3).sign()
    return clouds @ (rotations * rotations.det()[:, None, None])


def add_noise(clouds: Tensor, deviation: float) -> Tensor:
    return clouds + deviation * torch.randn_like(clouds)


def add_outliers(clouds: Tensor, count: int = 20) -> Tensor:
    return torch.cat([clouds[:, count:], 2 * torch.rand_like(clouds[:, :count]) - 1], 1)


def crop_clouds(clouds: Tensor, kept_fraction: float) -> Tensor:
    order = (clouds @ torch.randn(len(clouds), 3, 1)).argsort(1)
    return clouds.take_along_dim(order[:, : round(kept_fraction * clouds.shape[1])], 1)


def resample_nonuniformly(clouds: Tensor) -> Tensor:
    position = (clouds @ torch.randn(len(clouds), 3, 1))[..., 0]
    position = position - position.amin(1, keepdim=True)
    density = 10 ** (position / position.amax(1, keepdim=True))
    indices = torch.multinomial(density, clouds.shape[1], replacement=True)
    return clouds.take_along_dim(indices[..., None], 1)


CORRUPTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda clouds: clouds,
    "noise, 0.02 of the radius": partial(add_noise, deviation=0.02),
    "20 stray points": add_outliers,
    "a quarter cut off": partial(crop_clouds, kept_fraction=0.75),
    "half cut off": partial(crop_clouds, kept_fraction=0.5),
    "density varying tenfold": resample_nonuniformly,
    "256 points": lambda clouds: clouds[:, torch.randperm(clouds.shape[1])[:256]],
}


def compute_percent_correct(scores: Tensor, labels: Tensor) -> float:
    return 100 * (scores.argmax(1) == labels).float().mean().item()


def encode_targets(labels: Tensor) -> Tensor:
    return encode_one_hot(labels, int(labels.max()) + 1)


def sample_per_class(labels: Tensor, count: int, seed: int) -> Tensor:
    shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    return torch.cat([shuffled[labels[shuffled] == label][:count] for label in labels.unique()])


def evaluate_leave_one_out(embeddings: Tensor, labels: Tensor) -> float:
    return compute_percent_correct(RidgeFit(embeddings, encode_targets(labels)).held_out, labels)


def evaluate_few_shot(embeddings: Tensor, labels: Tensor) -> float:
    total = 0.0
    for seed in SEEDS:
        is_labeled = torch.zeros(len(labels), dtype=torch.bool)
        is_labeled[sample_per_class(labels, FEW_SHOT_PER_CLASS, seed)] = True
        head = RidgeFit(embeddings[is_labeled], encode_targets(labels[is_labeled])).head
        total += compute_percent_correct(head(embeddings[~is_labeled]), labels[~is_labeled])
    return total / len(SEEDS)


def report_accuracy(data: Dataset, upright: bool, damage: bool) -> None:
    pose = (lambda clouds: clouds) if upright else rotate_randomly
    train, test = torch.tensor(data.train.samples), torch.tensor(data.test.samples)
    labels, test_labels = torch.tensor(data.train.labels), torch.tensor(data.test.labels)
    torch.manual_seed(0)
    features = describe(pose(train), upright)
    space = KernelSpace.fit(features)
    class_size = labels.bincount() / labels.bincount().float().mean()
    ridges = {"flat ridge": RIDGE, "ridge by class size": 0.1 * class_size[labels]}
    heads = {
        name: RidgeFit(space(features), encode_targets(labels), r).head
        for name, r in ridges.items()
    }

    for seed in [0] if upright else SEEDS:
        torch.manual_seed(seed)
        embeddings = space(describe(pose(test), upright))
        for name, head in heads.items():
            scores = head(embeddings)
            by_class = [
                compute_percent_correct(scores[test_labels == c], test_labels[test_labels == c])
                for c in test_labels.unique()
            ]
            print(
                f"seed {seed}, {name}: accuracy {compute_percent_correct(scores, test_labels):.2f},"
                f" class mean {sum(by_class) / len(by_class):.2f}"
            )
    if damage:
        print("| damage | labels on clean shapes | labels on damaged shapes |")
        for name, corrupt in CORRUPTIONS.items():
            torch.manual_seed(0)
            corrupted = describe(pose(corrupt(test)), upright)
            clean = " / ".join(
                f"{compute_percent_correct(h(space(corrupted)), test_labels):.1f}"
                for h in heads.values()
            )
            matched = evaluate_leave_one_out(KernelSpace.fit(corrupted)(corrupted), test_labels)
            print(f"| {name} | {clean} | {matched:.1f} |")


def report_ablation(data: Dataset, upright: bool) -> None:
    indices = sample_per_class(
        torch.tensor(data.train.labels), VALIDATION_PER_CLASS, VALIDATION_SEED
    )
    clouds, labels = (
        torch.tensor(data.train.samples)[indices],
        torch.tensor(data.train.labels)[indices],
    )
    chunks = [describe_parts(chunk, upright) for chunk in clouds.split(16)]
    parts = {name: torch.cat([chunk[name] for chunk in chunks]) for name in chunks[0]}
    print(f"| without | values | leave-one-out | {FEW_SHOT_PER_CLASS} labels a class |")
    for dropped in ["nothing", *parts]:
        features = torch.cat([values for name, values in parts.items() if name != dropped], 1)
        embeddings = KernelSpace.fit(features)(features)
        leave_one_out, few_shot = (
            evaluate_leave_one_out(embeddings, labels),
            evaluate_few_shot(embeddings, labels),
        )
        print(f"| {dropped} | {features.shape[1]} | {leave_one_out:.1f} | {few_shot:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["accuracy", "robustness", "ablation"])
    parser.add_argument("--root", type=Path, help="ModelNet40; without it, the demo shapes")
    args = parser.parse_args()
    data = load_dataset("modelnet40" if args.root else "demo", args.root)
    for upright in (True, False):
        print(f"\n{data.name}, {'upright' if upright else 'any pose'}")
        if args.table == "ablation":
            report_ablation(data, upright)
        else:
            report_accuracy(data, upright, damage=args.table == "robustness")


if __name__ == "__main__":
    main()
