import io
import zipfile

import numpy as np
import pytest
import trimesh

from pc_osal.clouds.formats import archives
from pc_osal.clouds.ingest import read_clouds
from pc_osal.clouds.reading import read_cloud
from pc_osal.clouds.sample_files import iterate_shape_files
from pc_osal.errors import InputError

pytestmark = pytest.mark.usefixtures("empty_cache")
COMPRESSIONS = [
    getattr(zipfile, f"ZIP_{name}")
    for name in ("DEFLATED", "BZIP2", "LZMA", "ZSTANDARD")
    if hasattr(zipfile, f"ZIP_{name}")
]


def create_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def encode_npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_zip_of_one_model_equals_that_model(compression, write_file):
    members = trimesh.creation.box([1, 2, 3]).scene().export(file_type="gltf")
    for name, content in members.items():
        write_file(name, content)
    others = {"license.txt": "MIT", "textures/a.png": "", "__MACOSX/._model.gltf": ""}
    path = write_file("a.ZIP", create_zip(members | others, compression))
    result = read_clouds([path, path.with_name("model.gltf")])
    assert (result.sources[0], result.bad, result.digests[0]) == (str(path), [], result.digests[1])
    np.testing.assert_array_equal(result.clouds, [read_cloud(path)] * 2)


def test_each_member_is_a_sample_or_is_reported(points, create_box_off, write_file):
    members = {
        "parts\\box.off": create_box_off(1, 2, 3),
        "stack.npy": encode_npy([points, -points]),
        "bad.ply": "junk",
        "scene.blend": "",
        "inner.zip": "",
    }
    result = read_clouds([path := write_file("a.zip", create_zip(members))])
    names = "parts/box.off", "stack.npy#0", "stack.npy#1"
    assert result.sources == [f"{path}#{name}" for name in names]
    assert "(1 .zip, 1 .blend)" in result.bad[0].cause
    assert result.bad[1].cause.startswith("member 'bad.ply' does not start with 'ply'")
    with pytest.raises(InputError, match="holds at least 3 clouds"):
        read_cloud(path)


def test_members_are_extracted_with_their_side_files(points, write_file, tmp_path):
    members = {"a#1/b.obj": "mtllib b.mtl", "a#1/b.mtl": "", "c.npy": encode_npy([points] * 2)}
    path = write_file("a.zip", create_zip(members))
    results = iterate_shape_files(path, ["a#1/b.obj", "c.npy#1"], tmp_path)
    assert {member: [file.name for file in files] for member, files in results} == {
        "a#1/b.obj": ["b.obj", "b.mtl"],
        "c.npy#1": ["c_1.npy"],
    }


def test_members_stay_in_the_temporary_directory(write_file, tmp_path):
    names = "../../a.off", str(tmp_path / "b.off"), "..\\c.off"
    with archives.extract_archive(
        write_file("a.zip", create_zip(dict.fromkeys(names, "")))
    ) as root:
        assert sorted(path.name for path in root.rglob("*.off")) == ["a.off", "b.off", "c.off"]
    assert not root.exists()


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("suffix", ["zip", "npz"])
def test_a_corrupt_member_has_a_one_line_error(suffix, compression, points, write_file):
    content = create_zip({"points.npy": encode_npy(points)}, compression)
    for offset in [*range(40, 52, 2), 300]:
        damaged = content[:offset] + b"\xff" * 24 + content[offset + 24 :]
        with pytest.raises(InputError, match=r"\A.*damaged.*\Z"):
            read_cloud(write_file(f"a.{suffix}", damaged))


def test_a_corrupt_member_does_not_affect_other_members(points, write_file):
    content = create_zip({"a.npy": encode_npy(points), "b.npy": encode_npy(-points)})
    path = write_file("a.zip", content[:200] + bytes(9) + content[209:])
    result = read_clouds([path], 50)
    assert result.sources == [f"{path}#b.npy"]
    assert result.bad[0].cause.startswith("member 'a.npy' is damaged")


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILE_BYTES", 1500), ("MAX_MEMBERS", 1)])
def test_limits_apply_to_all_members_together(limit, value, write_file, monkeypatch):
    monkeypatch.setattr(archives, limit, value)
    path = write_file("a.zip", create_zip(dict.fromkeys(["a.xyz", "b.xyz"], bytes(1000))))
    assert "more than the limit" in read_clouds([path]).bad[0].cause
