"""Measure projects whose files have mixed up axes, through `Project.init` and `predict`.

    python tools/evaluation/evaluate_mixed_axes.py psb=DIR:y sydney=DIR:z

A collection is NAME=DIRECTORY:UP_AXIS, which is loaded as `data=folder`. At most 1,500 shapes are
split 3:2 into a pool and new files. Half of the classes are known, and 150 random pool shapes are
labeled. The result is the macro-F1 over the known classes, averaged over the draws of labels.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation
from sklearn.metrics import f1_score

import pc_osal
from pc_osal.clouds.geometry import turn_z_up

MAX_SHAPE_COUNT, LABEL_COUNT, DRAW_COUNT = 1500, 150, 4
CASES = [
    ("y", ["y", "z"], {"up_axis": "y", "detect_axes": False}),
    ("y", ["y", "z"], {}),
    ("yz", ["yz"], {}),
    ("any", ["any"], {}),
]
"""The axes of the pool, those of each set of new files, and the settings of `init`."""


def apply_axes(clouds: np.ndarray, axes: str, rng: np.random.Generator) -> np.ndarray:
    """Return the z-up `clouds`, each with a random up axis of `axes`, or in `any` pose."""
    if axes == "any":
        return np.float32(clouds @ Rotation.random(len(clouds), rng=rng).as_matrix())
    rotations = np.float32([turn_z_up(np.eye(3), axis).T for axis in axes])
    return clouds @ rotations[rng.integers(len(axes), size=len(clouds))]


def measure_case(clouds, class_ids, pool_axes, new_axes, settings, seed) -> list[float]:
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(clouds))[:MAX_SHAPE_COUNT]
    pool, new = np.split(order, [len(order) * 3 // 5])
    known = rng.permutation(np.unique(class_ids))[::2]
    classes = [f"class{class_id}" for class_id in known]
    labels = np.where(
        np.isin(class_ids, known), np.char.add("class", class_ids.astype(str)), "unknown"
    )
    draws = [rng.permutation(len(pool))[:LABEL_COUNT] for _ in range(DRAW_COUNT)]
    inputs, scores = [apply_axes(clouds[new], axes, rng) for axes in new_axes], []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "pool.npy"
        np.save(path, apply_axes(clouds[pool], pool_axes, rng))
        project = pc_osal.Project.init(Path(directory) / "project", path, classes, **settings)
        for rows in draws:
            label_by_name = {f"pool.npy#{row}": labels[pool[row]] for row in rows}
            project.teach(label_by_name)
            for samples in inputs:
                predicted = [row.label for row in project.predict(samples).rows]
                scores.append(
                    f1_score(
                        labels[new],
                        predicted,
                        labels=classes,
                        average="macro",
                        zero_division=np.nan,
                    )
                )
            project.teach(dict.fromkeys(label_by_name))
    return (100 * np.reshape(scores, (DRAW_COUNT, -1)).mean(0)).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--seed", type=int, default=7)
    args = parser.parse_args()
    for collection in args.collections:
        name, _, source = collection.partition("=")
        root, _, up_axis = source.rpartition(":")
        data = pc_osal.load_dataset("folder", root, up_axis=up_axis)
        clouds = np.concatenate([data.train.samples, data.test.samples])
        class_ids = np.concatenate([data.train.labels, data.test.labels])
        for pool_axes, new_axes, settings in CASES:
            scores = measure_case(clouds, class_ids, pool_axes, new_axes, settings, args.seed)
            for axes, score in zip(new_axes, scores, strict=True):
                print(f"{name}, pool {pool_axes}, new {axes}, {settings or 'default'}: {score:.1f}")


if __name__ == "__main__":
    main()
