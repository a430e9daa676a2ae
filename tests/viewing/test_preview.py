from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_osal.rendering.geometry import Geometry
from pc_osal.viewing.preview import (
    create_point_geometry,
    load_display_geometry,
    render_image,
    render_preview,
)

FRONT, TOP = (0, 0), (0, 90)


def get_mask(image):
    return (np.asarray(image) < 255).any(axis=2)


@pytest.mark.parametrize(
    ("view", "expected"), [(FRONT, (0.3, 0.9)), ((90, 0), (0.6, 0.9)), (TOP, (0.45, 0.9))]
)
def test_views_are_upright_and_not_mirrored(view, expected):
    geometry = create_point_geometry([(0, 0, 0), (0.2, 0.4, 0.6)], [False, True])
    pixels = np.asarray(render_image(geometry, 200, view)).astype(int)
    rows, columns = np.nonzero(pixels[..., 0] > pixels[..., 2])
    center = (columns.mean() - 100) / 100, (100 - rows.mean()) / 100
    assert center == pytest.approx(0.94 * np.array(expected), abs=0.025)


def test_tall_box_is_elongated_in_three_views_and_square_in_the_top_view():
    box = np.random.default_rng(0).uniform(-1, 1, (1024, 3)) * (0.15, 0.15, 1)
    views = np.hsplit(get_mask(render_preview(create_point_geometry(box))), 4)
    aspect_ratios = [view.any(axis=1).sum() / view.any(axis=0).sum() for view in views]
    assert min(aspect_ratios[:3]) > 3
    assert aspect_ratios[3] == pytest.approx(1, abs=0.1)


def test_only_dark_colors_are_lightened(make_batch):
    colors = np.uint8([[0, 0, 0], [200, 150, 10]])
    geometries = np.array([Geometry(np.eye(2, 3), colors=colors)])
    geometry = load_display_geometry(replace(make_batch(1), geometries=geometries), 0)
    assert geometry.colors.tolist() == [[76, 76, 76], [200, 150, 10]]


def test_tone_encodes_the_normal_of_a_plane():
    square = np.random.default_rng(0).random((1024, 3), np.float32)
    tones = [np.median(Geometry(square * (np.arange(3) != axis)).splats.tones) for axis in range(3)]
    assert tones == pytest.approx([0.05, 0.5, 1], abs=0.01)


def test_the_nearer_point_is_brighter():
    pixels = np.asarray(render_image(create_point_geometry([(-1, -1, 0), (1, 1, 0)]), 100, FRONT))
    near, far = (half.min() for half in np.hsplit(pixels[..., 2], 2))
    assert near > far


@given(st.integers(0, 1000), st.floats(-180, 180), st.floats(-90, 90))
def test_silhouette_matches_a_reference_rasterization(seed, azimuth, elevation):
    geometry = Geometry(np.random.default_rng(seed).random((12, 3), np.float32))
    azimuth_radians, elevation_radians = np.radians([azimuth, elevation])
    camera = np.array(
        [
            np.sin(azimuth_radians) * np.cos(elevation_radians),
            -np.cos(azimuth_radians) * np.cos(elevation_radians),
            np.sin(elevation_radians),
        ]
    )
    right = np.array([np.cos(azimuth_radians), np.sin(azimuth_radians), 0])
    centers, radius = (
        geometry.points @ np.c_[right, np.cross(camera, right)],
        geometry.splats.display_radius,
    )
    centers -= (centers.min(axis=0) + centers.max(axis=0)) / 2
    step = (np.ptp(centers, axis=0).max() + 2 * radius) / 0.9 / 400
    x, y = np.meshgrid((np.arange(400) - 199.5) * step, (199.5 - np.arange(400)) * step)
    expected = np.any([np.hypot(x - u, y - v) <= radius for u, v in centers], axis=0)
    actual = get_mask(render_image(geometry, 400, (azimuth, elevation)))
    assert (actual & expected).sum() / (actual | expected).sum() > 0.9


@pytest.mark.parametrize(
    "cloud",
    [
        np.zeros((1, 3)),
        np.ones((1024, 3)),
        np.linspace((-1, 0, 0), (1, 0, 0), 1024),
        np.tile(np.eye(3), (341, 1)),
        np.random.default_rng(0).normal(1000, 50, (5000, 3)),
    ],
    ids=["one point", "coincident", "line", "three points", "large and far"],
)
def test_degenerate_clouds_are_rendered_unclipped(cloud):
    for view in (FRONT, TOP, (35, 25)):
        mask = get_mask(render_image(create_point_geometry(cloud), 70, view))
        assert mask.any()
        assert not mask[[0, -1]].any()
        assert not mask[:, [0, -1]].any()
