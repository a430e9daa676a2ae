"""A file with any content or declared size is read or rejected within a memory limit."""

import io
import json
import struct
import zipfile
import zlib

import h5py
import laspy
import lzf
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from image_osal import read_image
from pc_osal import InputError, ShapeModel, read_cloud
from pc_osal.clouds.formats.shape import MAX_POINTS
from pc_osal.clouds.reading import read_shapes
from pc_osal.labeling.embeddings import Embeddings

POINTS = (np.random.default_rng(0).normal(size=(40, 3)) * 64).round().astype("<f4") / 64
ROWS = "".join(f"{x} {y} {z}\n" for x, y, z in POINTS).encode()
SPHERE = trimesh.creation.icosphere(1)


def encode_ply(encoding, count):
    axes = "".join(f"property float {axis}\n" for axis in "xyz")
    header = f"ply\nformat {encoding} 1.0\nelement vertex {count}\n{axes}end_header\n"
    return header.encode() + (ROWS if encoding == "ascii" else POINTS.tobytes())


def encode_pcd(encoding, count):
    header = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {count}\nDATA {encoding}\n"
    packed = lzf.compress(POINTS.T.tobytes(), 2 * POINTS.nbytes)
    bodies = {
        "ascii": ROWS,
        "binary": POINTS.tobytes(),
        "binary_compressed": struct.pack("<II", len(packed), count * 12 % 2**32) + packed,
    }
    return header.encode() + bodies[encoding]


def encode_npy(count):
    header = {"descr": "<f4", "fortran_order": False, "shape": (count, 3)}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + POINTS.tobytes()


def encode_zip(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, compression)
    return file.getvalue()


def encode_hdf5(count):
    with h5py.File(file := io.BytesIO(), "w") as arrays:
        points = arrays.create_dataset(
            "points", (count, 3), "f4", chunks=POINTS.shape, compression="gzip"
        )
        points[: len(POINTS)] = POINTS
    return file.getvalue()


def encode_las(count, compress, point_format=0):
    scan = laspy.create(point_format=point_format)
    scan.header.scales = [1 / 64] * 3
    scan.x, scan.y, scan.z = POINTS.T
    scan.write(file := io.BytesIO(), do_compress=compress)
    return patch_bytes(file.getvalue(), 107 if point_format < 6 else 247, "<I", count)


def encode_glb(count):
    original = trimesh.PointCloud(POINTS).export(file_type="glb")
    end = 20 + int.from_bytes(original[12:16], "little")
    description = json.loads(original[20:end])
    for accessor in description["accessors"]:
        accessor["count"] = count
    text = json.dumps(description).encode().ljust(2048)
    sizes = 20 + len(text) + len(original) - end, len(text)
    return struct.pack("<4sIII4s", b"glTF", 2, *sizes, b"JSON") + text + original[end:]


def patch_bytes(content, offset, layout, *values):
    return (
        content[:offset]
        + struct.pack(layout, *values)
        + content[offset + struct.calcsize(layout) :]
    )


CLOUDS = {
    "a.off": lambda count: f"OFF\n{count} 0 0\n".encode() + ROWS,
    "a.pts": lambda count: f"{count}\n".encode() + ROWS,
    "text.ply": lambda count: encode_ply("ascii", count),
    "binary.ply": lambda count: encode_ply("binary_little_endian", count),
    "text.pcd": lambda count: encode_pcd("ascii", count),
    "binary.pcd": lambda count: encode_pcd("binary", count),
    "packed.pcd": lambda count: encode_pcd("binary_compressed", count),
    "a.npy": encode_npy,
    "a.npz": lambda count: encode_zip({"points.npy": encode_npy(count)}),
    "packed.npz": lambda count: encode_zip({"points.npy": encode_npy(count)}, zipfile.ZIP_DEFLATED),
    "a.h5": encode_hdf5,
    "a.las": lambda count: encode_las(count, compress=False),
    "a.laz": lambda count: encode_las(count, compress=True),
    "layered.laz": lambda count: encode_las(count, compress=True, point_format=6),
    "a.glb": encode_glb,
}
"""Each encodes `POINTS` with a header that declares `count` points."""


def encode_mesh(kind, **options):
    content = SPHERE.export(file_type=kind, **options)
    return content if isinstance(content, bytes) else content.encode()


def encode_image(kind):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 16, 3), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind)
    return file.getvalue()


SHAPES = {
    **{name: encode(len(POINTS)) for name, encode in CLOUDS.items()},
    **{f"ball.{kind}": encode_mesh(kind) for kind in ("off", "obj", "ply", "stl", "glb", "3mf")},
    "ball.gltf": SPHERE.scene().export(file_type="gltf", embed_buffers=True)["model.gltf"],
    "ball.zip": encode_zip({"ball.stl": encode_mesh("stl")}, zipfile.ZIP_LZMA),
    "a.ptx": b"40\n1\n" + b"0 0 0\n" * 4 + b"1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n" + ROWS,
    "text-ball.stl": encode_mesh("stl_ascii"),
    "text-ball.ply": encode_mesh("ply", encoding="ascii"),
    "a.csv": b"x,y,z\n" + ROWS.replace(b" ", b","),
    "a.bin": np.column_stack([POINTS, np.ones(len(POINTS), "<f4")]).tobytes(),
}
IMAGES = {f"a.{kind}": encode_image(kind) for kind in ("png", "jpeg", "gif", "bmp", "tiff", "webp")}


def is_caused_by_memory_error(error):
    return bool(error) and (
        isinstance(error, MemoryError) or is_caused_by_memory_error(error.__cause__)
    )


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_bytes(name, content):
        (directory / name).unlink(missing_ok=True)
        (directory / name).write_bytes(content)
        return directory / name

    return write_bytes


@pytest.mark.parametrize("count", [10**9, MAX_POINTS])
@pytest.mark.parametrize("name", CLOUDS)
def test_oversized_point_count_is_rejected_within_memory_limit(
    name, count, write_file, limit_memory
):
    (valid_shape,) = read_shapes(write_file(name, SHAPES[name]))
    np.testing.assert_array_equal(valid_shape.points, POINTS)
    path = write_file(name, CLOUDS[name](count))
    cause = "more than the limit" if count > MAX_POINTS else "truncated|not match"
    with limit_memory(), pytest.raises(InputError, match=cause) as raised:
        read_cloud(path)
    assert not is_caused_by_memory_error(raised.value)


@pytest.mark.parametrize("count", [10**9, MAX_POINTS])
def test_oversized_triangle_or_value_count_is_rejected(count, write_file, limit_memory):
    stl = write_file("a.stl", patch_bytes(SHAPES["ball.stl"], 80, "<I", count))
    embeddings = write_file("features.npy", encode_npy(count))
    description = json.dumps({"format_version": 1, "calibration": {}})
    model = write_file(
        "model.npz", encode_zip({"weight.npy": encode_npy(count), "description.json": description})
    )
    for read, path in (read_cloud, stl), (Embeddings.load, embeddings), (ShapeModel.load, model):
        with limit_memory(), pytest.raises(InputError, match=path.name) as raised:
            read(path)
        assert not is_caused_by_memory_error(raised.value)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_oversized_laz_chunk_count_is_rejected(is_streamed, write_file, limit_memory):
    content = SHAPES["a.laz"]
    (start,) = struct.unpack_from("<I", content, 96)
    (table,) = struct.unpack_from("<q", content, start)
    if is_streamed:
        content = patch_bytes(content, start, "<q", -1) + struct.pack("<q", table)
    np.testing.assert_array_equal(read_shapes(write_file("a.laz", content))[0].points, POINTS)
    with limit_memory(), pytest.raises(InputError, match="declares 1,000,000,000"):
        read_cloud(write_file("a.laz", patch_bytes(content, table + 4, "<I", 10**9)))


@pytest.mark.parametrize("point_format", range(6, 11))
def test_oversized_laz_layer_in_a_later_chunk_is_rejected(point_format, write_file, limit_memory):
    scan = laspy.create(point_format=point_format)
    scan.add_extra_dim(laspy.ExtraBytesParams("width", "u2"))
    scan.x = scan.y = scan.z = np.arange(50_003)  # A chunk has 50,000.
    scan.write(path := write_file("a.laz", b""))
    assert len(read_shapes(path)[0].points) == 50_003
    chunk_first_point = scan.points.array[50_000].tobytes()
    first_layer = path.read_bytes().index(chunk_first_point) + len(chunk_first_point) + 4
    write_file("a.laz", patch_bytes(path.read_bytes(), first_layer, "<I", 10**9))
    with limit_memory(), pytest.raises(InputError, match="declares 1,000,0"):
        read_cloud(path)


def test_oversized_pixel_count_is_rejected(write_file, limit_memory):
    side = 32_000
    png = patch_bytes(IMAGES["a.png"], 16, ">II", side, side)
    jpeg = IMAGES["a.jpeg"]
    oversized_files = {
        "a.png": patch_bytes(png, 29, ">I", zlib.crc32(png[12:29])),
        "a.jpeg": patch_bytes(jpeg, jpeg.index(b"\xff\xc0") + 5, ">HH", side, side),
        "a.gif": patch_bytes(IMAGES["a.gif"], 6, "<HH", side, side),
        "a.bmp": patch_bytes(IMAGES["a.bmp"], 18, "<II", side, side),
        "a.ppm": f"P6 {side} {side} 255\n".encode() + bytes(99),
    }
    for name, content in oversized_files.items():
        with limit_memory(), pytest.raises(InputError, match="than the limit of 80 megapixels"):
            read_image(write_file(name, content))


@st.composite
def corrupt_bytes(draw, content):
    # The first 400 bytes are oversampled, because they contain the header.
    offset = draw(st.integers(0, min(len(content), draw(st.sampled_from([400, 10**6]))) - 1))
    large = st.sampled_from([b"\xff", b"\xff\xff\xff\x7f", b"\0\0\0\0", b"99999999", b"-", b"nan"])
    new = draw(large | st.binary(max_size=4))
    replaced = draw(st.sampled_from([len(new), 0, 7]))
    return content[:offset] + new + content[offset + replaced :]


@pytest.mark.parametrize("name", [*SHAPES, *IMAGES])
@given(data=st.data())
def test_corrupt_file_is_read_or_rejected(name, data, write_file):
    read = read_cloud if name in SHAPES else read_image
    path = write_file(name, data.draw(corrupt_bytes((SHAPES | IMAGES)[name])))
    try:
        outcome = read(path, 32)
    except InputError as error:
        outcome = error
    if isinstance(outcome, InputError):
        assert str(outcome).startswith(f"{path}: ")
        assert not is_caused_by_memory_error(outcome)
    elif name in SHAPES:
        assert outcome.shape == (32, 3)
        assert np.linalg.norm(outcome, axis=1).max() == pytest.approx(1, abs=1e-5)
    else:
        assert (outcome.shape, outcome.dtype) == ((32, 32, 3), np.uint8)
