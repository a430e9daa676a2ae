import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_osal.clouds.geometry import normalize, turn_z_up
from pc_osal.errors import InputError


def test_normalize_matches_a_worked_example():
    result = normalize(np.array([[0, 0, 0], [0, 0, 0], [6, 0, 0]]))
    assert result.dtype == np.float32
    np.testing.assert_array_equal(result, [[-0.5, 0, 0], [-0.5, 0, 0], [1, 0, 0]])


@given(offset=st.floats(-1e7, 1e7), scale=st.floats(0.1, 1e6))
def test_normalize_is_invariant_to_offset_and_scale(offset, scale):
    cloud = np.random.default_rng(0).normal(size=(20, 3))
    transformed = cloud * scale + [offset, 0, 0]
    np.testing.assert_allclose(normalize(transformed), normalize(cloud), atol=1e-6)


def test_a_repeated_point_becomes_zeros():
    assert not normalize(np.full((7, 3), 0.1)).any()


def test_batch_is_normalized_per_cloud_without_mutating_the_input(points):
    batch = np.stack([points, 5 * points[::-1] + 3])
    original = batch.copy()
    np.testing.assert_array_equal(normalize(batch), [normalize(cloud) for cloud in batch])
    np.testing.assert_array_equal(batch, original)


@pytest.mark.parametrize("axis", "xyz")
def test_turn_z_up_is_a_rotation_that_maps_the_axis_to_z(axis):
    rotation = turn_z_up(np.eye(3), axis)
    np.testing.assert_array_equal(rotation["xyz".index(axis)], [0, 0, 1])
    np.testing.assert_array_equal(rotation @ rotation.T, np.eye(3))
    assert np.linalg.det(rotation) == pytest.approx(1)


def test_arbitrary_poses_are_not_rotated(points):
    np.testing.assert_array_equal(turn_z_up(points, "none"), points)
    with pytest.raises(InputError, match="up_axis=w"):
        turn_z_up(points, "w")
