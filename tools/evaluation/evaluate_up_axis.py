"""Measure the accuracy of `guess_up_axis`."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from pc_osal.clouds.datasets.loading import load_dataset
from pc_osal.clouds.geometry import turn_z_up
from pc_osal.clouds.up_axis import guess_up_axis

COLLECTIONS = {"all classes, 160": (None, 160), "4 classes, 60": (4, 60), "1 class, 20": (1, 20)}
POSES = ["as stored", "any heading", "any heading, noisy and cut", "any pose", "half and half"]


def apply_pose(
    clouds: np.ndarray, pose: str, axis: int, rng: np.random.Generator
) -> tuple[np.ndarray, str]:
    """Return the z-up `clouds` in `pose` with the up axis `axis`, and the expected result."""
    if pose == "any pose":
        return clouds @ np.linalg.qr(rng.normal(size=(len(clouds), 3, 3))).Q, "none"
    if pose.startswith("any heading"):
        rotation = np.exp(2j * np.pi * rng.random((len(clouds), 1)))
        horizontal = (clouds[..., 0] + 1j * clouds[..., 1]) * rotation
        clouds = np.stack([horizontal.real, horizontal.imag, clouds[..., 2]], axis=-1)
    if pose.endswith("noisy and cut"):
        order = (clouds @ rng.normal(size=(len(clouds), 3, 1))).argsort(axis=1)
        clouds = np.take_along_axis(clouds, order[:, : 3 * clouds.shape[1] // 4], axis=1)
        clouds = clouds + rng.normal(0, 0.02, clouds.shape)
    up, other_up = (turn_z_up(np.eye(3), "xyz"[value % 3]).T for value in (axis, axis + 1))
    if pose == "half and half":
        return np.concatenate([clouds[::2] @ up, clouds[1::2] @ other_up]), "none"
    return clouds @ up, "xyz"[axis]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, help="ModelNet40; without it, the demo shapes")
    parser.add_argument("--trials", type=int, default=15)
    args = parser.parse_args()
    data = load_dataset("modelnet40" if args.root else "demo", args.root)
    print("right / none / wrong\n| poses |", " | ".join(COLLECTIONS), "|")
    for pose in POSES:
        cells = []
        for classes, size in COLLECTIONS.values():
            outcomes: Counter[str] = Counter()
            for seed in range(args.trials):
                rng = np.random.default_rng(seed)
                is_selected = np.isin(
                    data.test.labels, rng.permutation(len(data.classes))[:classes]
                )
                indices = rng.permutation(np.flatnonzero(is_selected))[:size]
                clouds, expected = apply_pose(data.test.samples[indices], pose, seed % 3, rng)
                actual = guess_up_axis(clouds)
                outcomes[
                    "right" if actual == expected else "none" if actual == "none" else "wrong"
                ] += 1
            cells.append(" / ".join(str(outcomes[value]) for value in ("right", "none", "wrong")))
        print(f"| {pose} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
