import struct

import laspy
import lzf
import numpy as np
import pytest

from pc_osal.clouds.geometry import normalize
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError

ENCODINGS = ("ascii", "binary", "binary_compressed")


def encode_pcd(points, encoding, declared=None):
    """Encode a PCD file with fields of several sizes and counts around the coordinates."""
    fields = [("normal", "<f4", 3), ("x", "<f8"), ("ring", "<u2"), ("y", "<f8"), ("z", "<f8")]
    records = np.ones(len(points), fields)
    records["x"], records["y"], records["z"] = points.T
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS normal x ring y z\nSIZE 4 8 2 8 8\nTYPE F F U F F\n"
        f"COUNT 3 1 1 1 1\nWIDTH {len(points)}\nHEIGHT 1\nPOINTS {declared or len(points)}\n"
        f"DATA {encoding}\n"
    ).encode()
    if encoding == "ascii":
        return header + "".join(f"1 1 1 {x} 1 {y} {z}\n" for x, y, z in points).encode()
    if encoding == "binary":
        return header + records.tobytes()
    compressed = lzf.compress(b"".join(records[name].tobytes() for name in records.dtype.names))
    return header + struct.pack("<II", len(compressed), records.nbytes) + compressed


def write_las(path, points):
    scan = laspy.create(point_format=3)
    scan.header.offsets, scan.header.scales = points.min(axis=0).round(), [1e-6] * 3
    scan.x, scan.y, scan.z = points.T
    scan.write(path)
    return path


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pcd_encodings_round_trip(encoding, points, write_file):
    points[7] = np.nan
    np.testing.assert_array_equal(
        read_shapes(write_file("a.pcd", encode_pcd(points, encoding)))[0].points, points
    )


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pcd_inconsistent_with_its_header_is_rejected(encoding, points, write_file):
    content = encode_pcd(points, encoding)
    truncated = [content[:length] for length in range(1, len(content) - 15, 23)]
    for data in [
        *truncated,
        encode_pcd(points, encoding, declared=52),
        encode_pcd(points, encoding, declared=48),
    ]:
        with pytest.raises(InputError, match=r"a\.pcd"):
            read_cloud(write_file("a.pcd", data))


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_georeferenced_las_keeps_its_precision(suffix, points, tmp_path):
    path = write_las(tmp_path / f"a.{suffix}", points + np.array([665_000, 5_400_000, 200]))
    np.testing.assert_allclose(read_cloud(path, len(points)), normalize(points), atol=1e-6)


@pytest.mark.parametrize("suffix", ["las", "laz"])
def test_las_truncated_at_any_offset_is_rejected(suffix, points, tmp_path, write_file):
    content = write_las(tmp_path / f"a.{suffix}", points).read_bytes()
    for length in range(1, len(content) - 20, 17):
        with pytest.raises(InputError, match=r"cut\."):
            read_cloud(write_file(f"cut.{suffix}", content[:length]))


def test_las_point_count_above_the_limit_is_rejected(points, tmp_path, write_file):
    data = bytearray(write_las(tmp_path / "a.las", points).read_bytes())
    struct.pack_into("<I", data, 107, 10**9)
    with pytest.raises(InputError, match="1,000,000,000 points, more than the limit"):
        read_cloud(write_file("a.las", bytes(data)))


def test_kitti_round_trips_and_rejects_truncation(points, write_file):
    scan = np.column_stack([points, np.linspace(0, 1, len(points))]).astype("<f4")
    np.testing.assert_array_equal(
        read_shapes(write_file("a.bin", scan.tobytes()))[0].points, scan[:, :3]
    )
    with pytest.raises(InputError, match="truncated"):
        read_cloud(write_file("a.bin", scan.tobytes()[:-4]))


@pytest.mark.parametrize("suffix", ["las", "laz"])
@pytest.mark.parametrize("point_format", [3, 7])
def test_withheld_las_points_are_deleted(suffix, point_format, points, tmp_path):
    scan = laspy.create(point_format=point_format)
    scan.header.scales = [1e-6] * 3
    scan.x, scan.y, scan.z = points.T
    scan.withheld = np.arange(50) % 5 == 0
    scan.red = np.arange(50) * 257 * 5
    scan.write(tmp_path / f"a.{suffix}")
    (shape,) = read_shapes(tmp_path / f"a.{suffix}")
    kept = np.flatnonzero(np.arange(50) % 5)
    np.testing.assert_allclose(shape.points, points[kept], atol=1e-6)
    assert shape.colors.tolist() == [[5 * index, 0, 0] for index in kept]
    assert shape.up_axis == "z"


def test_laz_without_chunks_equals_its_uncompressed_file(real_data):
    pytest.importorskip("laszip")
    (shape,) = read_shapes(real_data / "reported/public/old_laszip.laz")
    np.testing.assert_allclose(shape.points, laspy.read(real_data / "formats/las/simple.las").xyz)


@pytest.mark.parametrize("encoding", ["integer", "float", "binary"])
def test_pcd_packed_colors_are_unpacked(encoding, write_file):
    packed = np.array([0xFF8000, 0x0102FF], "<u4")
    table = np.column_stack([np.eye(2, 3, dtype="<f4"), packed.view("<f4")])
    values = packed if encoding == "integer" else table[:, 3]
    text = "".join(f"1 2 {index} {value}\n" for index, value in enumerate(values))
    body = b"binary\n" + table.tobytes() if encoding == "binary" else f"ascii\n{text}".encode()
    header = b"FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA "
    (shape,) = read_shapes(write_file("a.pcd", header + body))
    assert shape.colors.tolist() == [[255, 128, 0], [1, 2, 255]]


def test_e57_scans_are_posed_without_their_invalid_points(points, tmp_path):
    pye57 = pytest.importorskip("pye57")
    fields = {f"cartesian{axis}": column for axis, column in zip("XYZ", points.T, strict=True)}
    colors = {f"color{name}": np.full(50, 9, np.uint8) for name in ("Red", "Green", "Blue")}
    is_invalid = np.arange(50) < 10
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        file.write_scan_raw(fields | colors)
        file.write_scan_raw(
            fields | {"cartesianInvalidState": 2 * is_invalid.astype(np.int8)},
            rotation=np.array([0.5**0.5, 0, 0, 0.5**0.5]),
            translation=np.array([10.0, 0, 0]),
        )
    (shape,) = read_shapes(tmp_path / "a.e57")
    x, y, z = points[10:].T
    np.testing.assert_allclose(shape.points, [*points, *np.c_[10 - y, x, z]], atol=1e-5)
    assert shape.colors[0].tolist() == [9, 9, 9]


def test_ptx_scans_are_posed_without_their_missing_returns(write_file):
    header = "3\n1\n0 0 0\n1 0 0\n0 1 0\n0 0 1\n"
    rows = "1 2 3 0.5 10 20 30\n0 0 0 0.5\n0 0 0.5 0.5 1 2 3\n"
    identity = "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"
    quarter_turn = "0 1 0 0\n-1 0 0 0\n0 0 1 0\n10 0 0 1\n"
    text = header + identity + rows + header + quarter_turn + rows
    (shape,) = read_shapes(write_file("a.ptx", text))
    assert shape.points.tolist() == [[1, 2, 3], [0, 0, 0.5], [8, 1, 3], [10, 0, 0.5]]
    assert shape.colors.tolist() == [[10, 20, 30], [1, 2, 3]] * 2
    with pytest.raises(InputError, match="declares 3 points but holds 2"):
        read_cloud(write_file("a.ptx", text[: text.rindex("0 0 0.5 0.5")]))
