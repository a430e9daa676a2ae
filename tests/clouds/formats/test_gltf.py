import base64
import io
import json

import numpy as np
import pytest
import trimesh
from PIL import Image

from pc_osal.clouds.formats.side_files import find_side_files
from pc_osal.clouds.ingest import find_shape_files, read_clouds
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError

TRIANGLE = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], "f4")
QUARTER_TURN = [0, 0, 0.5**0.5, 0.5**0.5]
COMPONENT_TYPES = {"uint8": 5121, "int16": 5122, "uint16": 5123, "float32": 5126}
ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}


def encode_uri(content):
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def create_tree(arrays, primitive=(), node=(), **others):
    """Return a scene of one primitive, in which accessor i is `arrays[i]` and 0 is POSITION."""
    arrays = [array.reshape(len(array), -1) for array in arrays]
    tree = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": encode_uri(a.tobytes()), "byteLength": a.nbytes} for a in arrays],
        "bufferViews": [{"buffer": i, "byteLength": a.nbytes} for i, a in enumerate(arrays)],
        "accessors": [
            {
                "bufferView": index,
                "count": len(array),
                "type": ACCESSOR_TYPES[array.shape[1]],
                "componentType": COMPONENT_TYPES[array.dtype.name],
            }
            for index, array in enumerate(arrays)
        ],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, **dict(primitive)}]}],
        "nodes": [{"mesh": 0, **dict(node)}],
        "scenes": [{"nodes": [0]}],
    }
    return tree | others


@pytest.fixture
def read_tree(write_file):
    return lambda tree: read_shapes(write_file("a.gltf", json.dumps(tree)))[0]


def test_instance_transforms_precede_the_node_transform(read_tree):
    instancing = {"attributes": {"TRANSLATION": 1, "ROTATION": 2, "SCALE": 3}}
    arrays = [[[0, 0, 0], [5, 0, 0]], [[0, 0, 0, 1], QUARTER_TURN], [[1, 1, 1], [2, 1, 1]]]
    node = {"scale": [1, 10, 1], "extensions": {"EXT_mesh_gpu_instancing": instancing}}
    shape = read_tree(create_tree([TRIANGLE, *(np.array(a, "f4") for a in arrays)], node=node))
    expected = [[[0, 0, 0], [1, 0, 0], [0, 10, 0]], [[5, 0, 0], [5, 20, 0], [4, 0, 0]]]
    np.testing.assert_allclose(shape.points[shape.triangles], expected, atol=1e-5)
    assert shape.up_axis == "y"


@pytest.mark.parametrize(("normalized", "scale"), [(True, 1), (False, 32767)])
def test_quantized_positions_are_scaled(normalized, scale, read_tree):
    tree = create_tree([(TRIANGLE * -32767).astype("i2")])
    tree["accessors"][0]["normalized"] = normalized
    np.testing.assert_allclose(read_tree(tree).points, -scale * TRIANGLE)


def test_a_skin_blends_its_joints_and_ignores_the_node_transform(read_tree):
    joints = np.tile(np.array([0, 1, 0, 0], "u1"), (3, 1))
    weights = np.array([[1, 0, 0, 0], [0.5, 0.5, 0, 0], [0, 1, 0, 0]], "f4")
    inverse_matrices = np.array([np.eye(4), np.eye(4)], "f4")
    inverse_matrices[1, 3, 2] = -1  # Column-major: a translation of -1 along z.
    tree = create_tree(
        [TRIANGLE, joints, weights, inverse_matrices],
        {"attributes": {"POSITION": 0, "JOINTS_0": 1, "WEIGHTS_0": 2}},
        {"skin": 0, "scale": [9, 9, 9]},
        skins=[{"joints": [1, 2], "inverseBindMatrices": 3}],
    )
    tree["nodes"] += [{"scale": [4, 1, 1], "children": [2]}, {"translation": [0, 0, 3]}]
    np.testing.assert_allclose(read_tree(tree).points, [[0, 0, 0], [4, 0, 1], [0, 1, 2]])


def test_default_morph_weights_and_sparse_values_are_applied(read_tree):
    arrays = [TRIANGLE, TRIANGLE, np.array([2], "u2"), np.array([[0, 7, 0]], "f4")]
    tree = create_tree(arrays, {"targets": [{"POSITION": 1}]}, {"weights": [0.5]})
    indices = {"bufferView": 2, "componentType": 5123}
    tree["accessors"][0]["sparse"] = {"count": 1, "indices": indices, "values": {"bufferView": 3}}
    np.testing.assert_allclose(read_tree(tree).points, [[0, 0, 0], [1.5, 0, 0], [0, 7.5, 0]])


@pytest.mark.parametrize(
    ("mode", "expected"),
    [(5, [[0, 1, 2], [3, 2, 1], [2, 3, 4]]), (6, [[0, 1, 2], [0, 2, 3], [0, 3, 4]])],
)
def test_strips_and_fans_are_triangulated(mode, expected, points, read_tree):
    tree = create_tree([points[:5].astype("f4")], {"mode": mode})
    assert read_tree(tree).triangles.tolist() == expected


@pytest.mark.parametrize("camera_count", [1, 40])
def test_cameras_beside_a_cloud_are_ignored(camera_count, table_points, write_file):
    cones = [trimesh.creation.cone(0.1, 0.2, 4) for _ in range(camera_count)]
    cameras = [cone.apply_translation([3, index / 9, 1]) for index, cone in enumerate(cones)]
    scene = trimesh.Scene([trimesh.PointCloud(table_points), *cameras])
    (shape,) = read_shapes(write_file("a.glb", scene.export(file_type="glb")))
    np.testing.assert_allclose(shape.points, table_points, atol=1e-6)


@pytest.mark.parametrize(("count", "scale"), [(5, 100), (1200, 1)])
def test_points_on_or_near_a_mesh_are_ignored(count, scale, table_points, write_file):
    cloud = trimesh.PointCloud(table_points[:count] * scale)
    scene = trimesh.Scene([cloud, trimesh.creation.box([2, 1, 1])])
    assert len(read_shapes(write_file("a.glb", scene.export(file_type="glb")))[0].triangles) == 12


def test_base_colors_and_textures_become_vertex_colors(read_tree):
    pixels = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [9, 9, 9]]], "u1")
    Image.fromarray(pixels).save(image := io.BytesIO(), "PNG")
    material = {"baseColorTexture": {"index": 0}, "baseColorFactor": [0.2158605, 1, 1, 1]}
    tree = create_tree(
        [TRIANGLE, TRIANGLE[:, :2].copy()],
        {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "material": 0},
        materials=[{"pbrMetallicRoughness": material}],
        textures=[{"source": 0}],
        images=[{"uri": encode_uri(image.getvalue())}],
    )
    assert read_tree(tree).colors.tolist() == [[128, 0, 0], [0, 255, 0], [0, 0, 255]]
    tree["images"] = [{"uri": "missing.png"}]
    assert read_tree(tree).colors.tolist() == [[128, 255, 255]] * 3


def test_draco_primitives_are_decompressed(write_file, compute_area):
    draco = pytest.importorskip("DracoPy")
    ball = trimesh.creation.icosphere(1)
    content = draco.encode(ball.vertices, ball.faces)
    extension = {"bufferView": 0, "attributes": {"POSITION": 0}}
    primitive = {"indices": 1, "extensions": {"KHR_draco_mesh_compression": extension}}
    tree = create_tree([np.frombuffer(content, "u1")], primitive)
    tree["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    tree["accessors"] = [
        {"count": 42, "type": "VEC3", "componentType": 5126},
        {"count": 240, "type": "SCALAR", "componentType": 5123},
    ]
    for name, data in ("a.gltf", json.dumps(tree)), ("a.drc", content):
        (shape,) = read_shapes(write_file(name, data))
        assert compute_area(shape) == pytest.approx(ball.area, 1e-3)
    tree["buffers"][0]["uri"] = encode_uri(bytes(len(content)))
    with pytest.raises(InputError, match="Draco data that cannot be decompressed"):
        read_cloud(write_file("a.gltf", json.dumps(tree)))


def format_external_scene(uri):
    return json.dumps(create_tree([TRIANGLE], buffers=[{"uri": uri, "byteLength": 36}]))


def test_buffers_outside_the_pool_are_not_read(write_file, tmp_path):
    outside = write_file("outside.bin", TRIANGLE.tobytes())
    write_file("pool/a.gltf", "")
    (tmp_path / "pool/link.bin").symlink_to(outside)
    uris = "../outside.bin", "%2e%2e/outside.bin", "..\\outside.bin", "link.bin"
    for uri in (*uris, str(outside), outside.as_uri()):
        path = write_file("pool/a.gltf", format_external_scene(uri))
        with pytest.raises(InputError, match="missing or outside the pool"):
            read_cloud(path)
        assert find_side_files(path) == []


def test_a_buffer_elsewhere_in_the_pool_is_a_side_file(write_file, tmp_path, empty_cache):
    buffer = write_file("pool/data/a b.bin", TRIANGLE.tobytes())
    path = write_file("pool/scenes/a.gltf", format_external_scene("../data/a%20b.bin"))
    assert find_shape_files([tmp_path / "pool"]) == [path]
    assert [file.resolve() for file in find_side_files(path, tmp_path / "pool")] == [buffer]
    assert len(read_clouds([path], roots=[tmp_path / "pool"]).clouds) == 1


def test_a_changed_buffer_changes_the_sample(write_file, empty_cache):
    path, results = write_file("a.gltf", format_external_scene("data.bin")), []
    for height in (1, 5):
        buffer = write_file("data.bin", (TRIANGLE * np.float32([1, height, 1])).tobytes())
        results.append(read_clouds([path, buffer]))
        np.testing.assert_array_equal(results[-1].clouds, [read_cloud(path)])
        assert "side file" in results[-1].bad[0].cause
    assert results[0].digests != results[1].digests


def test_instances_count_toward_the_limit(read_tree):
    instancing = {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}}
    with pytest.raises(InputError, match="36,000,000 points, more than the limit"):
        read_tree(create_tree([np.ones((6000, 3), "f4")], node={"extensions": instancing}))
