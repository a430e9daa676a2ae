from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from pc_osal.rendering.geometry import Geometry
from pc_osal.storage.lazy_rows import create_lazy_objects
from pc_osal.viewing.grid import Grid
from pc_osal.viewing.window import WINDOW_BUDGET


def test_paging_visits_every_shape_once_and_stops_at_both_ends(make_batch):
    grid = Grid(make_batch(300))
    assert not grid.handle_key("page up")
    visited = list(grid.visible_indices)
    while grid.handle_key("page down"):
        visited += grid.visible_indices
    assert visited == list(range(300))
    while grid.handle_key("page up"):
        pass
    assert grid.visible_indices == range(18)


def test_zooming_keeps_the_first_shape(make_batch):
    grid = Grid(make_batch(40))
    for key in ("page down", *"====="):
        grid.handle_key(key)
    assert grid.visible_indices == range(18, 19)


@pytest.mark.parametrize(("count", "size"), [(1, (1280, 800)), (7, (500, 900)), (18, (1280, 800))])
def test_shapes_are_disjoint_and_inside_the_window(make_batch, count, size):
    _, shapes = Grid(make_batch(count)).render_page(size, 1)
    assert len(shapes) == count
    for shape in shapes:
        assert min(*shape.center, *np.subtract(size, shape.center)) >= shape.radius
    for first, second in combinations(shapes, 2):
        assert np.hypot(*np.subtract(first.center, second.center)) >= 2 * first.radius


def test_highlights_match_their_shape_and_can_be_disabled(make_batch):
    batch = make_batch(20)
    highlights = np.eye(20, 1024, dtype=bool)
    grid = Grid(batch, highlights)
    grid.handle_key("page down")
    _, shapes = grid.render_page((640, 400), 1)
    assert [shape.geometry.colors[:, 0].argmax() for shape in shapes] == [18, 19]
    grid.handle_key("c")
    assert all(shape.geometry.colors is None for shape in grid.render_page((640, 400), 1)[1])


def test_a_page_reads_only_its_geometries_and_fits_them_into_the_budget(make_batch):
    scan, indices = Geometry(np.random.default_rng(0).random((50_000, 3), np.float32)), []
    geometries = create_lazy_objects(lambda index: indices.append(index) or scan, 40)
    _, shapes = Grid(replace(make_batch(40), geometries=geometries)).render_page((640, 400), 1)
    assert indices == list(range(18))
    assert {len(shape.geometry.points) for shape in shapes} == {WINDOW_BUDGET // 18}
