import numpy as np
import pytest
from scipy.spatial.distance import pdist

from pc_osal import Split
from pc_osal.clouds.geometry import is_normalized, normalize
from pc_osal.clouds.shifts import SHIFTS, add_noise, shift_clouds

CLOUDS = normalize(np.random.default_rng(0).normal(size=(3, 400, 3)))
SPLIT = Split(CLOUDS.copy(), np.arange(3), list("abc"))


@pytest.mark.parametrize(
    ("shift", "point_count"), [("crop", 300), ("noise", 400), ("sparse", 256), ("rotate", 400)]
)
def test_shift_is_seeded_normalized_and_keeps_the_expected_points(shift, point_count):
    first, repeated, other = (shift_clouds(SPLIT, shift, seed).samples for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, repeated)
    np.testing.assert_array_equal(SPLIT.samples, CLOUDS)
    assert not np.allclose(first, other)
    assert is_normalized(first).all()
    assert [len(np.unique(cloud, axis=0)) for cloud in first] == [point_count] * 3


def test_noise_has_its_deviation_and_rotation_keeps_distances():
    generator = np.random.default_rng(0)
    assert np.std(add_noise(CLOUDS, generator) - CLOUDS) == pytest.approx(0.02, rel=0.05)
    rotated = SHIFTS["rotate"](CLOUDS[0], generator)
    np.testing.assert_allclose(pdist(rotated), pdist(CLOUDS[0]), atol=1e-6)
    assert not np.allclose(rotated[:, 2], CLOUDS[0, :, 2], atol=0.01)
