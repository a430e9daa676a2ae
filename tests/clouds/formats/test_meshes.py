import json
import struct

import numpy as np
import pytest
import trimesh
from PIL import Image

from pc_osal.clouds.formats.options import ReadOptions
from pc_osal.clouds.formats.side_files import find_side_files
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError

SQUARE = "0 0 0\n1 0 0\n1 1 0\n0 1 0\n"
SQUARE_FACES = "3 0 1 2\n3 0 2 3\n"
# A triangle of area 1, a square of area 4, and an L of area 3 that a fan cannot triangulate from
# its first vertex.
VERTICES = [
    *[(0, 0, 0), (2, 0, 0), (0, 1, 0)],
    *[(0, 0, 1), (2, 0, 1), (2, 2, 1), (0, 2, 1)],
    *[(2, 3, 1), (1, 3, 1), (1, 3, 2), (0, 3, 2), (0, 3, 0), (2, 3, 0)],
]
POLYGONS = [[0, 1, 2], [3, 4, 5, 6], [7, 8, 9, 10, 11, 12]]
EXPORTS = {
    "off": ("off", {}),
    "obj": ("obj", {}),
    "ply": ("ply", {}),
    "text.ply": ("ply", {"encoding": "ascii"}),
    "stl": ("stl", {}),
    "text.stl": ("stl_ascii", {}),
    "glb": ("glb", {}),
}


def format_lines(rows, prefix=""):
    return "".join(prefix + " ".join(map(str, row)) + "\n" for row in rows)


def create_ply_header(encoding, vertices=13, faces=3):
    return (
        f"ply\nformat {encoding} 1.0\ncomment element vertex 1\nelement vertex {vertices}\n"
        "property float x\nproperty float y\nproperty float z\n"
        f"element face {faces}\nproperty uchar flags\nproperty list uchar int vertex_indices\n"
        "end_header\n"
    )


def create_binary_ply(order):
    header = create_ply_header("binary_little_endian" if order == "<" else "binary_big_endian")
    faces = [struct.pack(f"{order}BB{len(face)}i", 9, len(face), *face) for face in POLYGONS]
    return header.encode() + np.array(VERTICES, f"{order}f4").tobytes() + b"".join(faces)


POLYGON_FILES = {
    "a.off": "OFF\n13 3 0\n"
    + format_lines(VERTICES)
    + format_lines([len(face), *face] for face in POLYGONS),
    "a.obj": format_lines(VERTICES, "v ")
    + format_lines(([i + 1 for i in face] for face in POLYGONS), "f "),
    "text.ply": create_ply_header("ascii")
    + format_lines(VERTICES + [[9, len(f), *f] for f in POLYGONS]),
    "little.ply": create_binary_ply("<"),
    "big.ply": create_binary_ply(">"),
}


@pytest.fixture
def ellipsoid():
    return trimesh.creation.icosphere(1).apply_scale([1, 2, 3])


def export_mesh(mesh, kind):
    file_type, options = EXPORTS[kind]
    data = mesh.export(file_type=file_type, **options)
    return data if isinstance(data, bytes) else data.encode()


@pytest.mark.parametrize("kind", EXPORTS)
def test_trimesh_exports_round_trip(kind, ellipsoid, write_file):
    (shape,) = read_shapes(write_file(f"ball.{kind.upper()}", export_mesh(ellipsoid, kind)))
    np.testing.assert_allclose(shape.points[shape.triangles], ellipsoid.triangles, atol=1e-6)


@pytest.mark.parametrize("kind", sorted(EXPORTS.keys() - {"obj"}))
def test_truncation_at_any_offset_is_rejected(kind, ellipsoid, write_file):
    data = export_mesh(ellipsoid, kind)
    for length in range(1, len(data) - 15, 37):
        with pytest.raises(InputError, match=r"cut\."):
            read_cloud(write_file(f"cut.{kind}", data[:length]))


@pytest.mark.parametrize("ending", ["v 0.5", "v 0.500000 0.500000 0.5", "f 1 2", "f 1 2 3"])
def test_obj_truncated_within_a_line_is_rejected(ending, points, format_rows, write_file):
    text = "".join(f"v {row}\n" for row in format_rows(points).splitlines())
    with pytest.raises(InputError, match="truncated"):
        read_cloud(write_file("cut.obj", text + ("f 4 5 6\n" if ending[0] == "f" else "") + ending))


@pytest.mark.parametrize("name", POLYGON_FILES)
def test_mixed_and_concave_polygons_keep_their_area(name, write_file, compute_area):
    assert compute_area(read_shapes(write_file(name, POLYGON_FILES[name]))[0]) == pytest.approx(
        1 + 4 + 3
    )


@pytest.mark.parametrize(
    "text",
    [
        "OFF4 2 0\n" + SQUARE + SQUARE_FACES,
        "OFF 4 2 0\n" + SQUARE + SQUARE_FACES,
        "# made by hand\nOFF\n\n# counts\n4 2 0\n\n" + SQUARE + "# faces\n" + SQUARE_FACES,
        ("OFF\n4 2 0\n" + SQUARE + SQUARE_FACES).replace("\n", "\r\n"),
        "\ufeffOFF\n4 1 0\n" + SQUARE + "4 0 1 2 3",
        "COFF\n4 2 0\n" + (SQUARE + SQUARE_FACES).replace("\n", " 0.5 0.5 0.5 1\n"),
    ],
)
def test_off_variants_give_the_same_cloud(text, write_file):
    plain = read_cloud(write_file("plain.off", "OFF\n4 2 0\n" + SQUARE + SQUARE_FACES))
    np.testing.assert_array_equal(read_cloud(write_file("other.off", text)), plain)


def test_obj_relative_indices_resolve_against_preceding_vertices(write_file):
    first, second = format_lines(VERTICES[:3], "v "), format_lines(VERTICES[3:6], "v\t")
    text = f"o a\n{first}vt 0 0\nf -3/1 -2/1 -1/1\no b\n{second}f -3//1 \\\n-2//1 -1//1 # top\n"
    (shape,) = read_shapes(write_file("two.obj", text))
    np.testing.assert_array_equal(shape.triangles, [[0, 1, 2], [3, 4, 5]])
    np.testing.assert_array_equal(shape.points, VERTICES[:6])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.off", "OFF\n13 0 0\n" + format_lines(VERTICES)),
        ("a.obj", format_lines(VERTICES, "v ")),
        ("a.ply", create_ply_header("ascii", faces=0) + format_lines(VERTICES)),
    ],
)
def test_a_mesh_format_without_faces_is_a_cloud(name, text, write_file):
    (shape,) = read_shapes(write_file(name, text))
    assert shape.triangles is None
    np.testing.assert_array_equal(shape.points, VERTICES)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.off", "OFF\n4 2 0\n" + SQUARE + "3 0 1 2\n", "declares 2 faces but holds 1"),
        ("a.off", "OFF\n4 1 0\n" + SQUARE + "3 0 1 4\n", "not among its 4 vertices"),
        ("a.off", "OFF\n4 1 0\n" + SQUARE + "3 0 1 -1\n", "not among its 4 vertices"),
        ("a.off", "OFF\n4 1 0\n" + SQUARE + "999999999 0 1 2\n", "declares 999,999,999 vertices"),
        ("a.off", "OFF\n3 1 0\n.1 .2 .3\n.2 .4 .6\n.7 1.4 2.1\n3 0 1 2\n", "no area"),
        ("a.off", "<html>", "does not start with OFF"),
        ("a.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 0 1 2\n", "not among its 3 vertices"),
        (
            "a.ply",
            create_ply_header("ascii", 4, 0) + "0 0 0\n1 1 1\n",
            "declares 4 vertex .* holds 2",
        ),
        ("a.ply", create_ply_header("ascii", 3, 0) + SQUARE, "more data than its header"),
        ("a.ply", create_binary_ply("<")[:-3], "declares 3 face records but holds 2"),
        (
            "a.ply",
            create_ply_header("ascii").replace("float x", "float u") + SQUARE * 4,
            "property 'x'",
        ),
        ("a.stl", bytes(84), "no triangles"),
    ],
)
def test_invalid_meshes_report_the_cause(name, content, cause, write_file):
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_cloud(write_file(name, content))


def test_binary_stl_may_start_with_solid(ellipsoid, write_file):
    data = b"solid ball".ljust(80) + export_mesh(ellipsoid, "stl")[80:]
    assert len(read_shapes(write_file("a.stl", data))[0].triangles) == len(ellipsoid.faces)


def test_text_stl_normals_are_ignored(ellipsoid, write_file, compute_area, caplog):
    text = ellipsoid.export(file_type="stl_ascii").replace("facet normal", "facet normal -1.#IND")
    assert compute_area(read_shapes(write_file("a.stl", text))[0]) == pytest.approx(ellipsoid.area)
    assert not caplog.records


def test_text_stl_truncated_in_its_second_solid_is_rejected(ellipsoid, write_file):
    solid = export_mesh(ellipsoid, "text.stl") + b"\n"
    assert len(read_shapes(write_file("two.stl", solid * 2))[0].triangles) == 2 * len(
        ellipsoid.faces
    )
    with pytest.raises(InputError, match="truncated"):
        read_cloud(write_file("cut.stl", solid + solid[:900]))


def test_glb_face_index_out_of_range_is_rejected(ellipsoid, write_file):
    data = export_mesh(ellipsoid, "glb")
    indices = ellipsoid.faces.astype("<u4").tobytes()
    with pytest.raises(InputError, match="not among its 42 vertices"):
        read_cloud(write_file("a.glb", data.replace(indices, b"\xff" + indices[1:])))


def test_glb_node_transforms_are_applied(write_file, compute_area):
    scene = trimesh.Scene()
    scene.add_geometry(trimesh.creation.box(), geom_name="cube")
    transform = np.diag([2.0, 2, 2, 1])
    transform[0, 3] = 10
    scene.graph.update("copy", matrix=transform, geometry="cube")
    (shape,) = read_shapes(write_file("scene.glb", scene.export(file_type="glb")))
    assert compute_area(shape) == pytest.approx(6 + 24)
    assert shape.points[:, 0].max() == pytest.approx(11)


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"extensionsRequired": ["EXT_meshopt_compression"]}, "without mesh compression"),
        ({"buffers": [{"uri": "other.bin"}]}, "another file"),
        ({"accessors": [{"type": "VEC3", "count": 10**9}]}, "limit"),
    ],
)
def test_unsupported_glb_is_rejected(description, cause, write_file):
    text = json.dumps(description).encode()
    data = struct.pack("<4sIII4s", b"glTF", 2, 20 + len(text), len(text), b"JSON") + text
    with pytest.raises(InputError, match=cause):
        read_cloud(write_file("a.glb", data))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian"])
def test_ply_strips_restart_at_minus_one(encoding, points, write_file):
    header = create_ply_header(encoding, 8, 1).replace("face", "tristrips")
    header = header.replace("property uchar flags\n", "").replace("list uchar", "list int")
    strip = np.array([8, 0, 1, 2, -1, 4, 5, 6, 7], "<i4")
    body = points[:8].astype("<f4").tobytes() + strip.tobytes()
    if encoding == "ascii":
        body = format_lines([*points[:8], strip]).encode()
    (shape,) = read_shapes(write_file("a.ply", header.encode() + body))
    assert shape.triangles.tolist() == [[0, 1, 2], [4, 5, 6], [7, 6, 5]]


def test_ply_header_may_end_lines_with_carriage_returns(write_file, compute_area):
    header, _, body = create_binary_ply("<").partition(b"end_header\n")
    content = header.replace(b"\n", b"\r").replace(b"uchar flags", b"bool flags")
    (shape,) = read_shapes(write_file("a.ply", content + b"end_header\r" + body))
    assert compute_area(shape) == pytest.approx(8)


@pytest.mark.parametrize(("visible", "invisible"), [(3, -4), (0.9, 0.02)])
def test_invisible_splats_are_removed(visible, invisible, points, write_file):
    names = "x", "y", "z", "f_dc_0", "f_dc_1", "f_dc_2", "opacity"
    header = "ply\nformat ascii 1.0\nelement vertex 50\n" + format_lines(
        zip(names), "property float "
    )
    opacities = np.where(np.arange(50) < 20, invisible, visible)
    table = np.column_stack([points, np.tile([9, -9, 0.709], (50, 1)), opacities])
    (shape,) = read_shapes(write_file("a.ply", f"{header}end_header\n{format_lines(table)}"))
    np.testing.assert_array_equal(shape.points, points[20:])
    assert shape.colors.tolist() == [[255, 0, 179]] * 30


@pytest.mark.parametrize("rows", ["surf 0 1 0 1 1 2 3 4", "curv 0 1 1 2", "f 1 2 3\nsurf 0 1"])
def test_free_form_obj_is_rejected(rows, write_file):
    with pytest.raises(InputError, match="NURBS"):
        read_cloud(write_file("a.obj", f"{format_lines(VERTICES, 'v ')}cstype bspline\n{rows}\n"))


@pytest.mark.parametrize("ending", [b"\x1a", b"\r\n\0\0", b" \xe9\n"])
def test_text_stl_may_end_with_padding_or_latin_1(ending, ellipsoid, write_file):
    data = export_mesh(ellipsoid, "text.stl").rstrip().replace(b"solid", b"solid \xe9", 1)
    assert len(read_shapes(write_file("a.stl", data + ending))[0].triangles) == 80


@pytest.mark.parametrize("kind", ["ply", "text.ply", "obj", "glb"])
def test_vertex_colors_round_trip(kind, ellipsoid, write_file):
    ellipsoid.visual.vertex_colors = colors = np.arange(126, dtype=np.uint8).reshape(42, 3)
    (shape,) = read_shapes(write_file(f"a.{kind}", export_mesh(ellipsoid, kind)))
    np.testing.assert_array_equal(shape.colors, colors)


@pytest.mark.parametrize("name", ["a.off", "a.ply", "a.obj"])
def test_face_colors_follow_their_triangles(name, write_file):
    faces, colors = POLYGONS[::-1], 255 * np.eye(3, dtype=int)
    rows = [[len(face), *face, *color] for face, color in zip(faces, colors, strict=True)]
    header = create_ply_header("ascii").replace("property uchar flags\n", "")
    channels = format_lines(zip(["red", "green", "blue"]), "property uchar ")
    write_file("a.mtl", "newmtl 0\nKd 1 0 0\nnewmtl 1\nKd 0 1 0\nnewmtl 2\nKd 0 0 1\n")
    content = {
        "a.off": "OFF\n13 3 0\n" + format_lines(VERTICES + rows),
        "a.ply": header.replace("end_", channels + "end_") + format_lines(VERTICES + rows),
        "a.obj": f"mtllib a.mtl\n{format_lines(VERTICES, 'v ')}"
        + "".join(f"usemtl {i}\n{format_lines([np.add(f, 1)], 'f ')}" for i, f in enumerate(faces)),
    }
    (shape,) = read_shapes(write_file(name, content[name]))
    expected = [colors[[t[0] in face for face in faces].index(True)] for t in shape.triangles]
    np.testing.assert_array_equal(shape.face_colors, expected)


def test_obj_textures_are_sampled_and_listed_inside_the_pool_only(write_file, tmp_path):
    Image.fromarray(np.array([[[9, 0, 0]], [[0, 9, 0]]], np.uint8)).save(tmp_path / "a b.png")
    library = write_file("pool/a.mtl", "newmtl m\nKd 0 0 1\nmap_Kd -bm 1 ..\\a b.png\n")
    text = f"mtllib a.mtl\n{format_lines(VERTICES[:3], 'v ')}vt 0.5 0.9\nusemtl m\nf 1/1 2/1 3/1\n"
    path = write_file("pool/a.obj", text)
    assert read_shapes(path)[0].face_colors.tolist() == [[0, 0, 255]]
    assert find_side_files(path) == [library]
    assert read_shapes(path, ReadOptions(tmp_path))[0].face_colors.tolist() == [[9, 0, 0]]
    assert find_side_files(path, tmp_path) == [library, tmp_path / "pool/../a b.png"]


@pytest.mark.parametrize(
    ("header", "attribute", "expected"),
    [(b"", 0x801F, [0, 0, 255]), (b"COLOR=abcd", 31, [255, 0, 0]), (b"", 0x2020, None)],
)
def test_binary_stl_colors_follow_their_convention(header, attribute, expected, write_file):
    data = header.ljust(80) + struct.pack("<I12fH", 1, *range(12), attribute)
    colors = read_shapes(write_file("a.stl", data))[0].face_colors
    assert expected == (None if colors is None else colors[0].tolist())
