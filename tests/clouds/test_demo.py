import numpy as np
import pytest
from scipy.spatial import KDTree
from trimesh import Trimesh

from pc_osal.clouds.demo import demo_clouds, generate_demo_dataset, generate_demo_meshes
from pc_osal.clouds.demo.surfaces import create_box, revolve_profile, sample_surfaces
from pc_osal.clouds.geometry import normalize


@pytest.fixture(scope="module")
def demo():
    return generate_demo_dataset(num_points=128)


def test_splits_are_balanced_and_named_by_class(demo):
    assert (demo.name, demo.synthetic, demo.up_axis) == ("demo", True, "z")
    assert demo.train.samples.shape == (2000, 128, 3)
    assert demo.train.samples.dtype == np.float32
    for split, count in ((demo.train, 100), (demo.test, 30)):
        assert np.bincount(split.labels).tolist() == [count] * 20
        class_names = [source.rpartition("_")[0] for source in split.sources]
        assert class_names == [demo.classes[label] for label in split.labels]
    assert len({*demo.train.sources, *demo.test.sources}) == 2600


def test_clouds_are_distinct_and_normalized(demo):
    clouds = np.concatenate([demo.train.samples, demo.test.samples])
    assert len({cloud.tobytes() for cloud in clouds}) == len(clouds)
    np.testing.assert_allclose(clouds.mean(axis=1), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(clouds, axis=2).max(axis=1), 1, atol=1e-5)


def test_seed_determines_the_shapes():
    first, repeated, other = (demo_clouds("chair", 3, 64, seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.allclose(first, other)


def test_shapes_are_z_up_with_random_azimuth_unless_aligned():
    assert (demo_clouds("bottle", 30).std(axis=1).argmax(axis=1) == 2).all()
    assert set(demo_clouds("car", 30).std(axis=1).argmax(axis=1)) == {0, 1}
    aligned = demo_clouds("car", 30, aligned=True)
    assert np.abs((aligned[..., 0] * aligned[..., 1]).mean(axis=1)).max() < 0.02


def test_box_faces_are_sampled_in_proportion_to_area():
    [points] = sample_surfaces([create_box((0, 0, 0), (1, 2, 3))], 20_000, np.random.default_rng(0))
    on_face = np.isclose(np.abs(points), [0.5, 1, 1.5])
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([6, 3, 2]) / 11, atol=0.01)


def test_a_cone_is_sampled_uniformly_by_area():
    [points] = sample_surfaces(
        [revolve_profile([(0, 0), (2, 1)])], 20_000, np.random.default_rng(0)
    )
    np.testing.assert_allclose(np.hypot(points[:, 0], points[:, 1]), points[:, 2] / 2, atol=1e-5)
    assert (points[:, 2] < 1).mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("name", ["chair", "lamp", "airplane"])
def test_mesh_has_the_surface_that_the_cloud_samples(name):
    (mesh,), (cloud,) = generate_demo_meshes(name, 1), demo_clouds(name, 1, 4096)
    points = normalize(Trimesh(*mesh, process=False).sample(4096, seed=0))
    for first, second in (points, cloud), (cloud, points):
        assert np.quantile(KDTree(first).query(second)[0], 0.99) < 0.08
