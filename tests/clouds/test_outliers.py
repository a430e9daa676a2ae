import numpy as np
import pytest

from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.ingest import read_clouds
from pc_osal.clouds.preprocessing import preprocess_clouds
from pc_osal.clouds.sampling import sample_shape


def count_dropped_points(*parts):
    return sample_shape(Shape(np.concatenate(parts)), 1024, 0).dropped_points


def create_strays(count, distance):
    directions = np.random.default_rng(0).normal(size=(count, 3))
    return distance * directions / np.linalg.norm(directions, axis=1, keepdims=True)


@pytest.mark.parametrize("distance", [6, 100, 1e9])
@pytest.mark.parametrize(("count", "stray_count"), [(30, 2), (200, 5), (1200, 1), (1200, 40)])
def test_outliers_are_dropped(count, stray_count, distance, table_points):
    points = np.concatenate([create_strays(stray_count, distance), table_points[:count]])
    sample = sample_shape(Shape(points), 1024, 0)
    assert sample.dropped_points == stray_count
    assert sample.source_indices.min() >= stray_count
    expected = sample_shape(Shape(table_points[:count]), 1024, 0)
    np.testing.assert_array_equal(sample.points, expected.points)


def test_a_very_distant_cluster_is_dropped(table_points):
    assert count_dropped_points(table_points, create_strays(30, 0.1) + 50) == 30


@pytest.mark.parametrize(("length", "count"), [(4, 10), (8, 30), (20, 60)])
def test_a_thin_part_is_kept_and_a_distant_outlier_is_dropped(length, count, table_points):
    antenna = np.random.default_rng(0).uniform([0, 0, 0.9], [0.01, 0.01, length], (count, 3))
    antenna[:, 2] = (np.sort(antenna[:, 2]) + np.linspace(0.9, length, count)) / 2
    assert count_dropped_points(table_points, antenna) == 0
    assert count_dropped_points(table_points, antenna, create_strays(3, 500)) == 3


def test_detached_parts_and_near_noise_are_kept(table_points):
    assert count_dropped_points(table_points, create_strays(30, 0.1) + 4) == 0
    assert count_dropped_points(table_points, create_strays(5, 2.5)) == 0
    assert count_dropped_points(table_points, table_points[:200] + 100) == 0


@pytest.mark.parametrize("zero_count", [3, 400, 20_000])
def test_missing_returns_are_dropped(zero_count, table_points):
    assert count_dropped_points(table_points, np.zeros((zero_count, 3))) == zero_count


@pytest.mark.parametrize("repeats", [1, 6])
def test_a_real_point_at_the_origin_is_kept(repeats):
    assert count_dropped_points(*[np.indices((4, 4, 4)).reshape(3, -1).T] * repeats) == 0


@pytest.mark.parametrize("count", [600, 1024])
def test_files_stacks_and_arrays_give_the_same_points(count, table_points, tmp_path, empty_cache):
    clouds = np.stack([table_points[:count] + 3] * 4)
    clouds[1, :5], clouds[2, ::3] = create_strays(5, 80), 0
    clouds[3] = (clouds[1] - clouds[1].mean(axis=0)) / 7
    clouds[3] /= np.linalg.norm(clouds[3], axis=1).max()
    paths = [tmp_path / f"{index}.npy" for index in range(5)]
    for path, array in zip(paths, [*clouds, clouds], strict=True):
        np.save(path, array)
    result = read_clouds(paths)
    assert result.dropped_points[str(paths[1])] == result.dropped_points[f"{paths[4]}#1"] == 5
    np.testing.assert_allclose(result.clouds, [*preprocess_clouds(clouds)] * 2, atol=1e-6)
    np.testing.assert_array_equal(preprocess_clouds(result.clouds), result.clouds)
