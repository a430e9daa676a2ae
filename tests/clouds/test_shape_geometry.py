import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.sampling import sample_shape
from pc_osal.clouds.shape_geometry import create_geometry, encode_shape, turn_geometry_z_up

UTM_OFFSET = np.array([5e5, 5e6, 100])


def test_a_mesh_is_aligned_with_its_cloud_and_keeps_its_metric_extent():
    box = trimesh.creation.box([2, 3, 5])
    shape = Shape(box.vertices + UTM_OFFSET, np.array(box.faces))
    geometry, cloud = create_geometry(shape), sample_shape(shape, 1024, 0).points
    assert geometry.points.min(axis=0) == pytest.approx(cloud.min(axis=0), abs=1e-4)
    assert geometry.points.max(axis=0) == pytest.approx(cloud.max(axis=0), abs=1e-4)
    assert (geometry.triangles == box.faces).all()
    assert geometry.extent == pytest.approx([2, 3, 5], abs=1e-3)
    assert turn_geometry_z_up(geometry, "y").extent == pytest.approx([2, 5, 3], abs=1e-3)


def test_a_scan_keeps_every_valid_point_with_its_color():
    colors = np.random.default_rng(0).integers(256, size=(3000, 3), dtype=np.uint8)
    points = np.float32(colors)
    points[::3] = np.nan
    shape = Shape(points, colors=colors)
    geometry = create_geometry(shape)
    assert (geometry.colors == colors[np.arange(3000) % 3 > 0]).all()
    metric_points = (geometry.points - geometry.points.min(axis=0)) * geometry.scale
    assert np.abs(metric_points - geometry.colors).max() < 0.01
    assert KDTree(geometry.points).query(sample_shape(shape, 1024, 0).points)[0].max() < 1e-4


def test_triangles_with_an_invalid_point_are_dropped_with_their_colors():
    points = np.array([[np.inf, 0, 0], [0, 0, 0], [1, 0, 0], [0, 1, 0]])
    face_colors = np.uint8([[1, 2, 3], [4, 5, 6]])
    geometry = create_geometry(Shape(points, np.array([[0, 1, 2], [1, 2, 3]]), None, face_colors))
    assert geometry.face_colors.tolist() == [[4, 5, 6]]
    assert geometry.extent == pytest.approx([1, 1, 0], abs=1e-4)


def test_a_sparse_cloud_stores_only_its_scale():
    shape = Shape(np.array([[0, 0, 0], [4, 0, 0], [0, 2, 1.0]]))
    assert len(encode_shape(shape, sample_shape(shape, 1024, 0))) == 8
    assert create_geometry(shape).extent == pytest.approx([4, 2, 1])


def test_more_than_65536_points_are_indexed():
    x, y = np.mgrid[:70_000, :1].reshape(2, -1)
    points = np.stack([x, x % 2 * 1e3, y], axis=1)
    triangles = np.arange(69_998)[:, None] + np.arange(3)
    geometry = create_geometry(Shape(points, triangles))
    metric_points = (geometry.points - geometry.points.min(axis=0)) * geometry.scale
    assert np.abs(metric_points[geometry.triangles] - points[triangles]).max() < 1
