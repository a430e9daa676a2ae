from dataclasses import replace

import numpy as np
import pytest
import trimesh

from pc_osal.rendering import rasterization
from pc_osal.rendering.geometry import Geometry
from pc_osal.rendering.rasterization import DepthBuffer
from pc_osal.rendering.renderer import render_view

SQUARE = np.float32([[-1, 0, -1], [1, 0, -1], [1, 0, 1], [-1, 0, 1]])
SQUARE_TRIANGLES = np.array([[0, 1, 2], [0, 2, 3]])


def get_mask(pixels):
    return (pixels < 255).any(axis=2)


def create_box(*extents):
    box = trimesh.creation.box(extents)
    return Geometry(np.float32(box.vertices), np.array(box.faces))


@pytest.mark.parametrize("max_fragments", [50, 2**17])
def test_triangles_match_a_barycentric_test_of_every_pixel(monkeypatch, max_fragments):
    monkeypatch.setattr(rasterization, "_MAX_FRAGMENTS", max_fragments)
    corners = np.random.default_rng(0).uniform(1, 62, (3, 3, 12)).astype(np.float32)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0], axis=0)
    buffer = DepthBuffer(64)
    buffer.draw_triangles(corners, normals)

    rows, columns = np.mgrid[:64, :64]
    pixels = np.stack([columns.ravel(), rows.ravel(), np.ones(64 * 64)])
    depths = np.zeros((13, 64 * 64))
    for index, (x, y, z) in enumerate(np.moveaxis(corners, 2, 0), start=1):
        weights = np.linalg.solve(np.stack([x, y, np.ones(3)]), pixels)
        depths[index] = np.where((weights >= 0).all(axis=0), z @ weights, -1)
    assert (buffer.get_indices().ravel() == depths.argmax(axis=0)).all()


def test_a_square_fills_nine_tenths_of_the_image_with_the_lit_color():
    pixels = render_view(Geometry(SQUARE, SQUARE_TRIANGLES), 0, 0, 100, (200, 100, 0))
    expected_mask = np.pad(np.ones((90, 90), bool), 5)
    assert (get_mask(pixels) == expected_mask).all()
    brightness = 0.3 + 0.6 * 0.813
    assert np.abs(pixels[expected_mask] - brightness * np.array([200, 100, 0])).max() < 2


def test_the_winding_order_does_not_change_the_image():
    box = create_box(1, 2, 3)
    triangles = box.triangles.copy()
    triangles[::2] = triangles[::2, ::-1]
    flipped = render_view(replace(box, triangles=triangles))
    assert np.abs(flipped.astype(int) - render_view(box)).max() <= 1


@pytest.mark.parametrize("extents", [(1e-5, 1e-5, 1), (1, 1e-5, 1e-5), (1, 1, 0)])
def test_a_part_thinner_than_a_pixel_has_no_gaps(extents):
    mask = get_mask(render_view(create_box(*extents), 0, 0, 100))
    assert mask.sum() >= 90
    assert max(mask.any(axis=0).sum(), mask.any(axis=1).sum()) in (90, 91, 92)


def test_point_colors_are_interpolated_with_x_right_and_z_up():
    colors = np.uint8([[0, 0, 0], [255, 0, 0], [255, 255, 0], [0, 255, 0]])
    pixels = render_view(Geometry(SQUARE, SQUARE_TRIANGLES, colors), 0, 0, 100)
    ramp = (np.arange(90) + 0.5) / 90 * 255 * (0.3 + 0.6 * 0.813)
    assert np.abs(pixels[50, 5:95, 0] - ramp).max() < 2
    assert np.abs(pixels[5:95, 50, 1] - ramp[::-1]).max() < 2


@pytest.mark.parametrize(("azimuth", "channel"), [(0, 0), (180, 2)])
@pytest.mark.parametrize("is_mesh", [True, False])
def test_the_nearer_primitive_hides_the_other(azimuth, channel, is_mesh):
    points = np.concatenate([SQUARE - np.float32([0, 1, 0]), SQUARE + np.float32([0, 1, 0])])
    colors = np.uint8([[255, 0, 0], [0, 0, 255]])
    geometry = Geometry(points, colors=colors.repeat(4, axis=0))
    if is_mesh:
        triangles = np.concatenate([SQUARE_TRIANGLES, SQUARE_TRIANGLES + 4])
        geometry = Geometry(points, triangles, face_colors=colors.repeat(2, axis=0))
    pixels = render_view(geometry, azimuth, 0)
    assert set(pixels[get_mask(pixels)].argmax(axis=1)) == {channel}


def test_a_dense_scan_is_a_closed_surface_with_its_true_normals():
    points = np.random.default_rng(0).normal(size=(20_000, 3)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    scan = Geometry(points)
    assert np.abs((scan.splats.normals * points).sum(axis=1)).min() > 0.98
    assert get_mask(render_view(scan, size=100))[20:80, 20:80].all()


def test_repeated_points_do_not_change_the_image():
    points = np.random.default_rng(0).normal(size=(50, 3)).astype(np.float32)
    assert (render_view(Geometry(np.tile(points, (9, 1)))) == render_view(Geometry(points))).all()


@pytest.mark.parametrize("points", [np.zeros((1, 3)), np.eye(3)[:2], np.outer(range(9), [0, 1, 0])])
def test_degenerate_clouds_are_drawn(points):
    assert get_mask(render_view(Geometry(np.float32(points)), 0, 0, 16)).any()
