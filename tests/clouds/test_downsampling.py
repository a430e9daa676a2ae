import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pc_osal.clouds import segments
from pc_osal.clouds.downsampling import Patches, find_central_indices, partition_into_patches
from pc_osal.clouds.segments import reduce_segments


def downsample_points(points, count):
    return points[
        find_central_indices(
            points, partition_into_patches(points, count, np.random.default_rng(0))
        )
    ]


def compute_max_gap(points, selected):
    return torch.cdist(torch.tensor(points), torch.tensor(selected)).min(dim=1).values.max()


@pytest.fixture
def scan():
    """A unit square with 95% of its points in the 1% of its area nearest to the scanner."""
    rng = np.random.default_rng(0)
    flat = np.concatenate([rng.random((5000, 2)), 0.1 * rng.random((95_000, 2))])
    return np.column_stack([flat, np.zeros(len(flat))])


@pytest.fixture(params=["numpy", "torch_scatter"])
def backend(request, monkeypatch):
    if request.param == "torch_scatter":
        pytest.importorskip("torch_scatter")
    monkeypatch.setattr(segments, "has_torch_scatter", lambda: request.param == "torch_scatter")


@pytest.mark.usefixtures("backend")
def test_segment_reductions_match_a_worked_example():
    values = np.array([[1, -5], [2, -7], [4, 4], [3, -1], [9, -2], [5, -3]])
    offsets = np.array([0, 2, 3, 6])
    assert reduce_segments(values, offsets, "sum").tolist() == [[3, -12], [4, 4], [17, -6]]
    assert reduce_segments(values, offsets, "min").tolist() == [[1, -7], [4, 4], [3, -3]]


@pytest.mark.usefixtures("backend")
def test_each_patch_keeps_the_point_nearest_its_centroid():
    points = np.array(
        [[0.0, 0, 0], [9, 0, 0], [4, 0, 0], [7, 7, 7], [0, 1, 0], [0, 3, 0], [0, 2, 0]]
    )
    selected = points[find_central_indices(points, Patches(np.arange(7), np.array([0, 3, 4, 7])))]
    np.testing.assert_array_equal(selected, [[4, 0, 0], [7, 7, 7], [0, 2, 0]])


def test_torch_scatter_selects_identical_points(scan, monkeypatch):
    pytest.importorskip("torch_scatter")
    assert segments.has_torch_scatter()
    with_scatter = downsample_points(scan, 1024)
    monkeypatch.setattr(segments, "has_torch_scatter", lambda: False)
    np.testing.assert_array_equal(downsample_points(scan, 1024), with_scatter)


def test_selection_is_uniform_by_area_despite_density(scan):
    selected = downsample_points(scan, 512)
    assert (selected[:, :2] < 0.1).all(axis=1).mean() < 0.03
    quadrants = np.histogram2d(*selected[:, :2].T, bins=2, range=[[0, 1], [0, 1]])[0]
    np.testing.assert_allclose(quadrants, 128, rtol=0.12)
    uniform_points = scan[:5000]
    assert compute_max_gap(uniform_points, selected) < 0.75 * compute_max_gap(
        uniform_points, uniform_points[:512]
    )


def test_a_prefix_of_the_result_covers_the_whole_shape(scan):
    assert np.ptp(downsample_points(scan, 512)[:64, :2], axis=0).min() > 0.8


def test_geo_referenced_scans_keep_the_same_points(scan):
    offset = np.array([665_000, 5_400_000, 200])
    np.testing.assert_allclose(
        downsample_points(scan + offset, 256) - offset, downsample_points(scan, 256), atol=1e-6
    )


@given(
    count=st.integers(2, 200),
    extra=st.integers(1, 2000),
    extents=st.sampled_from([(1, 1, 1), (1, 1, 0), (1, 0, 0), (1e-9, 1e-9, 1e-9)]),
    outlier=st.sampled_from([0, 1e9]),
)
def test_result_is_count_distinct_input_points(count, extra, extents, outlier):
    points = np.random.default_rng(extra).normal(size=(count + extra, 3)) * extents
    points[0] += outlier
    selected = set(map(tuple, downsample_points(points, count)))
    assert len(selected) == count
    assert selected <= set(map(tuple, points))


def test_every_distinct_point_is_kept_despite_duplicates(points):
    assert (
        len(np.unique(downsample_points(np.repeat(points, [5000] + [1] * 49, axis=0), 128), axis=0))
        == 50
    )
