"""The width of `.bin` tables, and the positions of x, y and z in tables without a header."""

import numpy as np
import pytest

from pc_osal.clouds.formats.options import Columns, ReadOptions
from pc_osal.clouds.geometry import normalize
from pc_osal.clouds.ingest import read_clouds
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError


def create_table(layout, points, seed=0):
    """Return the columns that the words of `layout` name."""
    rng, count = np.random.default_rng(seed), len(points)
    normals = rng.normal(size=(count, 3))
    columns = {
        "xyz": points,
        "normals": normals / np.linalg.norm(normals, axis=1, keepdims=True),
        "zeros": np.zeros((count, 3)),
        "rgb01": rng.random((count, 3)),
        "rgb255": rng.integers(256, size=(count, 3)),
        "reflectance": rng.random(count),
        "intensity": rng.integers(256, size=count),
        "ring": np.arange(count) % 32,
        "label": np.ones(count),
        "epoch": 1.6e9 + np.sort(rng.random(count)),
        "seconds": np.sort(rng.random(count)),
        "azimuth": np.arctan2(points[:, 1], points[:, 0]),
        "range": np.linalg.norm(points, axis=1),
    }
    return np.column_stack([columns[name] for name in layout.split()])


@pytest.mark.parametrize("dtype", ["<f4", "<f8"])
@pytest.mark.parametrize(
    "layout",
    [
        "xyz",
        "xyz reflectance",
        "xyz intensity",
        "xyz intensity ring",
        "xyz reflectance seconds",
        "xyz rgb01",
        "xyz rgb255",
        "xyz normals",
        "xyz rgb255 label",
        "xyz rgb01 normals",
        "xyz normals rgb255 label label",
        "xyz zeros rgb255 label label",
    ],
)
def test_bin_width_is_inferred(layout, dtype, table_points, write_file):
    for count in (120, 601, 1200):
        for offset in ([0, 0, 0], [0, 0, -0.7], [12, 6, 0]):
            table = create_table(layout, table_points[:count] + offset).astype(dtype)
            (shape,) = read_shapes(write_file("a.bin", table.tobytes()))
            np.testing.assert_array_equal(shape.points, table[:, :3], f"{count}, {offset}")


@pytest.mark.parametrize("dtype", ["<f4", "<i4"])
def test_bin_point_count_is_skipped(dtype, table_points, write_file):
    table = create_table("xyz zeros rgb255 label label", table_points).astype("<f4")
    (shape,) = read_shapes(write_file("a.bin", np.array(1200, dtype).tobytes() + table.tobytes()))
    np.testing.assert_array_equal(shape.points, table[:, :3])
    np.testing.assert_array_equal(shape.colors, table[:, 6:9])


@pytest.mark.parametrize("layout", ["xyz", "xyz reflectance", "xyz intensity ring"])
def test_interleaved_lasers_do_not_multiply_the_width(layout, write_file):
    azimuths = np.linspace(0, 2 * np.pi, 300).repeat(16)
    elevations = np.radians(np.tile(np.arange(-15, 16, 2).reshape(2, 8).T.ravel(), 300))
    ranges = np.where(elevations < 0, np.minimum(-1.7 / np.tan(elevations), 20), 20)
    points = ranges[:, None] * np.c_[np.cos(azimuths), np.sin(azimuths), np.tan(elevations)]
    table = create_table(layout, points).astype("<f4")
    assert len(read_shapes(write_file("a.bin", table.tobytes()))[0].points) == len(points)


def test_small_kitti_crops_are_read(table_points, write_file):
    for count in range(5, 40):
        table = create_table("xyz reflectance", table_points[:count], count).astype("<f4")
        assert len(read_shapes(write_file("a.bin", table.tobytes()))[0].points) == count


def test_ambiguous_bin_width_requires_columns(write_file, empty_cache):
    table = np.random.default_rng(0).normal(size=(400, 6)).astype("<f4")
    path = write_file("a.bin", table.tobytes())
    with pytest.raises(InputError, match="set it with --columns"):
        read_cloud(path)
    for columns, positions in [(6, [0, 1, 2]), ("a,b,c,z,y,x", [5, 4, 3])]:
        expected = normalize(table[:, positions])
        np.testing.assert_array_equal(read_cloud(path, 400, columns=columns), expected)
        np.testing.assert_array_equal(read_clouds([path], 400, columns=columns).clouds[0], expected)
    assert len(read_clouds([path], 400).bad) == 1


def test_bin_of_integers_or_planes_is_rejected(table_points, write_file):
    with pytest.raises(InputError, match="not a table of float32 or float64"):
        read_cloud(write_file("a.bin", np.arange(1600, dtype="<u4").tobytes()))
    with pytest.raises(InputError, match="--columns"):
        read_cloud(write_file("a.bin", table_points[:1001].T.astype("<f4").tobytes()))


@pytest.mark.parametrize(
    "layout",
    [
        "xyz reflectance",
        "xyz rgb01",
        "xyz normals rgb255",
        "xyz intensity epoch",
        "epoch xyz",
        "epoch xyz intensity",
        "normals xyz",
        "epoch intensity ring xyz azimuth range",
    ],
)
def test_text_columns_are_inferred(layout, table_points, format_rows, write_file):
    points = table_points + np.array([8, 3, -1])
    (shape,) = read_shapes(write_file("a.txt", format_rows(create_table(layout, points))))
    np.testing.assert_allclose(shape.points, points, atol=1e-6)


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize(
    ("layout", "columns"),
    [
        ("intensity xyz", "2,3,4"),
        ("seconds xyz", "2,3,4"),
        ("label xyz rgb255", "2,3,4"),
        ("intensity ring xyz", "3,4,5"),
        ("rgb255 xyz", "4,5,6"),
        ("seconds intensity ring xyz", "4,5,6"),
    ],
)
def test_ambiguous_text_columns_require_columns(
    layout, columns, offset, table_points, format_rows, write_file
):
    path = write_file("a.csv", format_rows(create_table(layout, table_points + offset), ","))
    with pytest.raises(InputError, match=f"`--columns {columns}`"):
        read_cloud(path)
    (shape,) = read_shapes(path, ReadOptions(path.parent, Columns.from_argument(columns)))
    np.testing.assert_allclose(shape.points, table_points + offset, atol=1e-6)


@pytest.mark.parametrize("layout", ["xyz normals", "xyz rgb01", "xyz reflectance", "xyz rgb255"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda points: np.rint(points * 100),
        lambda points: points * [1, 1, 0],
        lambda points: np.unique(points, axis=0),
        lambda points: (points + 1) / 2,
    ],
)
def test_voxel_planar_sorted_and_unit_clouds_keep_their_columns(
    layout, arrange, table_points, format_rows, write_file
):
    points = arrange(table_points)
    (shape,) = read_shapes(write_file("a.txt", format_rows(create_table(layout, points))))
    np.testing.assert_allclose(shape.points, points, atol=1e-6)


def test_a_header_takes_precedence_over_columns(points, format_rows, write_file):
    path = write_file("a.csv", "z,y,x\n" + format_rows(points, ","))
    np.testing.assert_array_equal(read_cloud(path, 50, columns="1,2,3"), normalize(points[:, ::-1]))


@pytest.mark.parametrize("value", ["2", "0,1,2", "1,1,2", "x,y", "x,x,y,z", ""])
def test_invalid_columns_are_rejected(value):
    with pytest.raises(InputError, match="columns="):
        Columns.from_argument(value)


def test_an_ascii_grid_is_not_a_cloud(write_file):
    with pytest.raises(InputError, match="raster"):
        read_cloud(write_file("a.asc", "ncols 3\nnrows 2\ncellsize 1\n1 2 3\n4 5 7\n"))
