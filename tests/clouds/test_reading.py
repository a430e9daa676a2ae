import os

import numpy as np
import pytest
import trimesh

from pc_osal.clouds.formats import shape as limits
from pc_osal.clouds.geometry import normalize
from pc_osal.clouds.reading import READERS, read_cloud, read_shapes
from pc_osal.datasets.limits import MAX_FILE_BYTES
from pc_osal.errors import InputError

BILLION = 10**9


@pytest.mark.parametrize("count", [5, 900, 1024, 1500, 50_000])
def test_any_size_gives_a_repeatable_cloud_in_the_unit_sphere(count, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(count, 3)) + 100)
    cloud = read_cloud(str(tmp_path / "a.npy"))
    assert (cloud.shape, cloud.dtype) == ((1024, 3), np.float32)
    np.testing.assert_allclose(cloud.mean(axis=0), 0, atol=1e-6)
    assert np.linalg.norm(cloud, axis=1).max() == pytest.approx(1)
    repeats = np.unique(cloud, axis=0, return_counts=True)[1]
    assert len(repeats) == min(count, 1024)
    assert np.ptp(repeats) <= 1
    np.testing.assert_array_equal(read_cloud(tmp_path / "a.npy"), cloud)
    assert np.array_equal(read_cloud(tmp_path / "a.npy", seed=1), cloud) == (count == 1024)


def test_meshes_are_sampled_by_area(write_file):
    # Two triangles with areas 1 and 9, at z = 0 and z = 1.
    text = "OFF\n6 2 0\n0 0 0\n2 0 0\n0 1 0\n0 0 1\n6 0 1\n0 3 1\n3 0 1 2\n3 3 4 5\n"
    cloud = read_cloud(write_file("a.off", text), 10_000)
    assert (cloud[:, 2] > 0).mean() == pytest.approx(0.9, abs=0.01)


@pytest.mark.parametrize("offset", [-0.5, 100, 5_400_000.123])
def test_mesh_sampling_is_translation_invariant(offset, create_box_off, write_file):
    translated = trimesh.creation.box().apply_translation([offset] * 3).export(file_type="off")
    np.testing.assert_allclose(
        read_cloud(write_file("moved.off", translated)),
        read_cloud(write_file("a.off", create_box_off(1, 1, 1))),
        atol=1e-6,
    )


def test_invalid_returns_are_dropped(points, format_rows, write_file):
    text = "nan nan nan\n" + format_rows(points) + "1 inf 2\n3.4028235e38 0 0\n"
    np.testing.assert_array_equal(read_cloud(write_file("a.xyz", text), 50), normalize(points))


def test_faces_with_a_nan_vertex_are_dropped(write_file):
    clean = write_file("clean.off", "OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")
    corrupted = write_file("a.off", "OFF\n4 2 0\nnan 0 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n3 1 2 3\n")
    np.testing.assert_array_equal(read_cloud(corrupted), read_cloud(clean))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xyz", "0.1 0.2 0.3\n" * 9, "same point"),
        ("a.xyz", "1,2,3", "same point"),
        ("a.xyz", "nan nan nan\n" * 9, "no valid points"),
        ("a.off", "OFF\n0 0 0\n", "no points"),
        ("a.blend", "BLENDER", "not of a supported format"),
        ("a.off", f"OFF{BILLION} 0 0\n", "more than the limit"),
        ("a.off", f"OFF\n3 {BILLION} 0\n", "more than the limit"),
        ("a.ply", f"ply\nformat ascii 1.0\nelement vertex {BILLION}\n", "more than the limit"),
        ("a.pcd", f"FIELDS x y z\nPOINTS {BILLION}\nDATA binary\n", "more than the limit"),
        ("a.stl", bytes(80) + BILLION.to_bytes(4, "little"), "more than the limit"),
    ],
)
def test_invalid_files_report_the_cause(name, content, cause, write_file):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_cloud(write_file(name, content))


@pytest.mark.parametrize("suffix", READERS)
def test_empty_and_malformed_files_are_rejected(suffix, write_file):
    for content in (
        b"",
        b"<html>Not found</html>\n",
        np.random.default_rng(0).bytes(4096),
        bytes(4096),
    ):
        with pytest.raises(InputError, match=f"junk{suffix}: "):
            read_cloud(write_file(f"junk{suffix}", content))


def test_missing_file_and_directory_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"gone\.ply: cannot be read: No such file"):
        read_cloud(tmp_path / "gone.ply")
    with pytest.raises(InputError, match="is not a file"):
        read_cloud(tmp_path)


def test_limits_apply_without_a_header(points, format_rows, write_file, monkeypatch):
    sparse = write_file("huge.ply", "ply\n")
    os.truncate(sparse, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2 GiB"):
        read_cloud(sparse)
    monkeypatch.setattr(limits, "MAX_POINTS", len(points) - 1)
    with pytest.raises(InputError, match="50 rows, more than the limit of 49"):
        read_cloud(write_file("a.xyz", format_rows(points)))


@pytest.mark.parametrize("setting", [{"num_points": 0}, {"seed": -1}])
def test_invalid_settings_are_rejected(setting, points, format_rows, write_file):
    with pytest.raises(InputError, match=next(iter(setting))):
        read_cloud(write_file("a.xyz", format_rows(points)), **setting)


def test_real_meshes_agree_with_trimesh(real_data, compute_area):
    kinds = ("off", "obj", "ply", "stl", "glb")
    paths = [path for kind in kinds for path in (real_data / "formats" / kind).rglob("*.*")]
    assert len(paths) == 18
    for path in paths:
        (shape,), expected = read_shapes(path), trimesh.load_scene(path, process=False)
        bounds = [shape.points.min(axis=0), shape.points.max(axis=0)]
        np.testing.assert_allclose(bounds, expected.bounds, atol=1e-5, err_msg=path.name)
        if shape.triangles is not None:
            assert compute_area(shape) == pytest.approx(expected.to_mesh().area, rel=0.01), (
                path.name
            )
        assert np.isfinite(read_cloud(path)).all()


def test_real_scans_agree_with_open3d(real_data):
    open3d = pytest.importorskip("open3d", exc_type=ImportError)
    paths = [path for kind in ("pcd", "pts", "xyz") for path in real_data.glob(f"formats/{kind}/*")]
    assert len(paths) == 9
    for path in paths:
        expected = np.asarray(open3d.io.read_point_cloud(str(path)).points)
        np.testing.assert_allclose(read_shapes(path)[0].points, expected, 1e-7, err_msg=path.name)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("kitti/000000.bin", 115_384),
        ("las/autzen_trim.laz", 110_000),
        ("las/simple.las", 1065),
        ("las/simple.laz", 1065),
        ("las/vegetation_1_3.las", 10_683),
        ("npy/chair_0890.npy", 1024),
        ("modelnet40_normal_resampled/airplane/airplane_0001.txt", 10_000),
    ],
)
def test_real_files_have_the_expected_point_count(name, count, real_data):
    path = real_data / "formats" / name
    assert read_shapes(path)[0].points.shape == (count, 3)
    assert len(np.unique(read_cloud(path), axis=0)) == 1024


def test_real_las_points_span_the_bounds_in_their_headers(real_data):
    paths = list(real_data.glob("formats/las/*"))
    assert len(paths) == 4
    for path in paths:
        points = read_shapes(path)[0].points
        bounds = np.fromfile(path, "<f8", count=6, offset=179).reshape(3, 2).T
        np.testing.assert_allclose([points.max(axis=0), points.min(axis=0)], bounds, 0, 0.01)
