"""The distribution shifts of `test_shift`, for clouds in the unit sphere."""

from collections.abc import Callable

import numpy as np

from pc_osal.clouds.geometry import normalize
from pc_osal.data import Split
from pc_osal.storage.lazy_rows import LazyRows, load_if_small

CROPPED_FRACTION = 0.25
NOISE_SIGMA = 0.02
SPARSE_POINT_COUNT = 256


def crop_cloud(points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    heights = points @ generator.normal(size=3)
    return points[heights <= np.quantile(heights, 1 - CROPPED_FRACTION)]


def add_noise(points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return points + generator.normal(0, NOISE_SIGMA, points.shape)


def subsample_cloud(points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return generator.permutation(points)[:SPARSE_POINT_COUNT]


def rotate_cloud(points: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    from scipy.spatial.transform import Rotation  # It is slow to import.

    return points @ Rotation.from_quat(generator.normal(size=4)).as_matrix()


SHIFTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "crop": crop_cloud,
    "noise": add_noise,
    "sparse": subsample_cloud,
    "rotate": rotate_cloud,
}


def shift_clouds(split: Split, shift: str, seed: int) -> Split:
    """Return `split` with `SHIFTS[shift]` applied to each cloud, seeded by `seed` and its index.

    As when a file is read, points are repeated up to the original count, and the cloud is
    normalized. The result has no `geometries`.
    """

    def read_rows(indices: np.ndarray) -> np.ndarray:
        clouds = np.array(split.samples[indices], np.float32)
        for cloud, index in zip(clouds, indices, strict=True):
            generator = np.random.default_rng([seed, index, *shift.encode()])
            cloud[:] = normalize(np.resize(SHIFTS[shift](cloud, generator), cloud.shape))
        return clouds

    samples = load_if_small(LazyRows(read_rows, np.arange(len(split.labels))))
    return Split(samples, split.labels, split.sources)
