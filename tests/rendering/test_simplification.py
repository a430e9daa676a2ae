import numpy as np
import pytest
import trimesh

from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.simplification import simplify_geometry

SPHERE = trimesh.creation.icosphere(5)


def convert_mesh(mesh, **colors):
    return Geometry(np.float32(mesh.vertices), np.array(mesh.faces), **colors)


def test_a_large_mesh_keeps_its_surface_and_colors_within_the_budget():
    colors = np.uint8(127 + 127 * SPHERE.vertices)
    result = simplify_geometry(convert_mesh(SPHERE, colors=colors), 2000)
    assert 1200 < len(result.triangles) <= 2000
    assert trimesh.Trimesh(result.points, result.triangles).area == pytest.approx(4 * np.pi, 0.03)
    assert np.abs(result.colors - (127 + 127 * result.points)).max() < 2


def test_face_colors_follow_their_triangles():
    face_colors = np.uint8(127 + 127 * SPHERE.triangles_center)
    result = simplify_geometry(convert_mesh(SPHERE, face_colors=face_colors), 2000)
    centers = result.points[result.triangles].mean(axis=1)
    assert np.abs(result.face_colors - (127 + 127 * centers)).max() < 20


def test_a_wire_thinner_than_a_cell_is_preserved():
    wire = trimesh.creation.cylinder(0.01, 3, sections=6)
    wire.apply_translation([0.33, 0.33, 0])
    result = simplify_geometry(convert_mesh(SPHERE + wire), 2000)
    assert result.points[:, 2].max() == pytest.approx(1.5)
    assert result.points[:, 2].min() == pytest.approx(-1.5)


def test_a_small_mesh_only_loses_unused_and_duplicate_points():
    corners = np.float32(trimesh.creation.box().triangles)
    points = np.concatenate([corners.reshape(-1, 3), np.float32([[9, 9, 9]])])
    result = simplify_geometry(Geometry(points, np.arange(36).reshape(12, 3)))
    assert len(result.points) == 8
    assert (result.points[result.triangles] == corners).all()


@pytest.mark.parametrize("triangle_size", [1e-7, 1e-2, 1])
def test_unconnected_triangles_fit_the_budget(triangle_size):
    rng = np.random.default_rng(0)
    corners = rng.random((3000, 1, 3)) + triangle_size * rng.random((3000, 3, 3))
    mesh = Geometry(np.float32(corners).reshape(-1, 3), np.arange(9000).reshape(-1, 3))
    assert 50 < len(simplify_geometry(mesh, 500).triangles) <= 500


def test_a_large_cloud_keeps_distinct_points_with_their_colors():
    colors = np.arange(250, dtype=np.uint8)[:, None].repeat(3, axis=1)
    result = simplify_geometry(Geometry(np.float32(colors), colors=colors), max_point_count=100)
    assert len(np.unique(result.points, axis=0)) == 100
    assert (result.points == result.colors).all()
