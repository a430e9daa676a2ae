"""A synthetic data set that requires no download."""

from random import Random

import numpy as np

from pc_osal.clouds.demo.classes import GENERATORS
from pc_osal.clouds.demo.surfaces import Patch, sample_surfaces, tessellate_surfaces
from pc_osal.clouds.geometry import normalize
from pc_osal.data import Dataset, Split

TRAIN_PER_CLASS = 100
TEST_PER_CLASS = 30


def generate_demo_dataset(num_points: int = 1024, seed: int = 0) -> Dataset:
    """Generate 20 classes of z-up shapes with random azimuths, sorted by class."""
    classes = sorted(GENERATORS)
    count = TRAIN_PER_CLASS + TEST_PER_CLASS
    clouds = np.stack([demo_clouds(name, count, num_points, seed) for name in classes])

    def create_split(start: int, stop: int) -> Split:
        return Split(
            samples=clouds[:, start:stop].reshape(-1, num_points, 3),
            labels=np.arange(len(classes), dtype=np.int64).repeat(stop - start),
            sources=[f"{name}_{index + 1:04d}" for name in classes for index in range(start, stop)],
        )

    train, test = create_split(0, TRAIN_PER_CLASS), create_split(TRAIN_PER_CLASS, count)
    return Dataset("demo", classes, train, test, synthetic=True, up_axis="z")


def demo_clouds(
    name: str, count: int, num_points: int = 1024, seed: int = 0, aligned: bool = False
) -> np.ndarray:
    """Generate z-up float32 clouds [count, num_points, 3] of the class `name`.

    If `aligned`, all shapes have the same azimuth. The geometry depends only on `name` and `seed`;
    `num_points` affects only the sampling.
    """
    shapes, transforms, rng = _generate_shapes(name, count, seed, aligned)
    return normalize(sample_surfaces(shapes, num_points, rng) @ transforms)


def generate_demo_meshes(
    name: str, count: int, seed: int = 0
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the vertices and triangles of the shapes that `demo_clouds` samples."""
    shapes, transforms, _ = _generate_shapes(name, count, seed, aligned=False)
    return [
        (vertices @ transform, triangles)
        for (vertices, triangles), transform in zip(
            map(tessellate_surfaces, shapes), transforms, strict=True
        )
    ]


def _generate_shapes(
    name: str, count: int, seed: int, aligned: bool
) -> tuple[list[list[Patch]], np.ndarray, np.random.Generator]:
    """Return the shapes, their transforms [count, 3, 3], and a generator for sampling them."""
    shape_rng = Random(f"{name} {seed}")
    rng = np.random.default_rng(shape_rng.getrandbits(64))
    shapes, transforms = [], []
    for _ in range(count):
        shapes.append(GENERATORS[name](shape_rng))
        azimuth = shape_rng.uniform(0, 2 * np.pi)
        cos, sin = (1, 0) if aligned else (np.cos(azimuth), np.sin(azimuth))
        scaling = np.diag([shape_rng.lognormvariate(0, 0.1) for _ in range(3)])
        transforms.append(scaling @ [[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
    return shapes, np.array(transforms, dtype=np.float32), rng
