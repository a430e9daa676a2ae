"""`predict --output-directory` copies every file, and never loses or overwrites one."""

import json
import ntpath
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_osal import InputError, Project
from pc_osal.labeling.cloud_modality import SHAPES
from pc_osal.labeling.projects.sorted_copies import RECORD_NAME, get_directory_names
from pc_osal.labeling.projects.sorting import sort_files
from pc_osal.runtime.messages import escape_surrogates


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def read_tree(root):
    paths = (path for path in Path(root).rglob("*") if path.is_file() and path.name != RECORD_NAME)
    return {path.relative_to(root).as_posix(): path.read_text("latin-1") for path in paths}


def sort_by_label(labels, *input_paths):
    return sort_files(labels, ["a", "b"], Path("out"), SHAPES, map(Path, input_paths))


def test_equal_names_are_numbered_and_a_repeat_changes_nothing():
    files = {"1/x.ply": "1", "2/x.ply": "2", "3/X.PLY": "3", "4/x.ply": "1", "5/x-2.ply": "5"}
    write_files(files | {"out/a/x-3.ply": "the user's"})
    expected = {"x.ply": "1", "x-2.ply": "2", "X-3.PLY": "3", "x-4.ply": "1", "x-2-2.ply": "5"}
    for written_count in 5, 0:
        report = sort_by_label(dict.fromkeys(files, "a"))
        assert report.written_count == written_count
        assert sorted(read_tree("out/a").values()) == sorted([*expected.values(), "the user's"])
        assert all(report.copies[name].read_text() == text for name, text in files.items())
    assert Path("out/a/x-3.ply").read_text() == "the user's"


def test_repeat_deletes_only_its_own_copies_that_equal_their_originals():
    names = ["relabeled.ply", "edited.ply", "deleted.ply", "own.ply", "changed.ply"]
    write_files({name: name for name in names} | {"out/a/own.ply": "own.ply"})
    sort_by_label(dict.fromkeys(names, "a"))
    write_files({"out/a/edited.ply": "EDITED.ply", "changed.ply": "new"})
    Path("deleted.ply").unlink()
    report = sort_by_label(dict.fromkeys(names, "b"))
    assert read_tree("out/a") == {
        "edited.ply": "EDITED.ply",
        "deleted.ply": "deleted.ply",
        "own.ply": "own.ply",
        "changed.ply": "changed.ply",
    }
    assert read_tree("out/b").keys() == {*names} - {"deleted.ply"}
    assert (report.removed_count, len(report.edited), len(report.skipped)) == (1, 2, 1)


def test_side_files_keep_their_relative_paths():
    obj = "mtllib m.mtl\n"
    write_files(
        {"pool/1/x.obj": obj, "pool/1/y.obj": obj, "pool/1/m.mtl": "map_Kd maps/t.png\n"}
        | {"pool/1/maps/t.png": "1", "pool/textures/t.png": "2", "outside.png": "private"}
        | {"pool/2/x.obj": obj, "pool/2/m.mtl": "map_Kd ../textures/t.png\n"}
        | {"pool/3/z.obj": obj, "pool/3/m.mtl": "map_Kd ../../outside.png\n"}
    )
    labels = {f"pool/{name}.obj": "a" for name in ("1/x", "1/y", "2/x", "3/z")}
    sort_by_label(labels, "pool")
    shared = {"m.mtl", "maps/t.png"}
    others = {"x/2/x.obj", "x/2/m.mtl", "x/textures/t.png", "z/z.obj", "z/m.mtl"}
    assert read_tree("out/a").keys() == {"x.obj", "y.obj"} | shared | others
    sort_by_label(labels | {"pool/1/x.obj": "b"}, "pool")
    assert read_tree("out/a").keys() == {"y.obj"} | shared | others
    assert read_tree("out/b").keys() == {"x.obj"} | shared
    sort_by_label(dict.fromkeys(labels, "b"), "pool")
    assert not Path("out/a").exists()


def test_side_files_between_two_input_directories_are_not_copied():
    obj = "mtllib m.mtl\nv 0 0 0\n"
    write_files({"1/x.obj": obj, "1/m.mtl": "map_Kd ../t.png\n", "t.png": "private", "2/y.ply": ""})
    sort_by_label({"1/x.obj": "a", "2/y.ply": "a"}, "1", "2")
    assert read_tree("out/a").keys() == {"x.obj", "m.mtl", "y.ply"}


def test_row_of_an_array_file_becomes_a_file():
    clouds = np.random.default_rng(0).normal(size=(3, 5, 3))
    np.save("scans#1.npy", clouds)
    for _ in range(2):
        sort_by_label({"scans#1.npy#2": "a", "scans#1.npy#0": "unknown"})
    assert read_tree("out").keys() == {"a/scans#1_2.npy", "unknown/scans#1_0.npy"}
    np.testing.assert_array_equal(np.load("out/a/scans#1_2.npy"), clouds[2])


def test_members_of_archives_are_extracted(labeled_project):
    clouds, mesh = (
        np.random.default_rng(0).normal(size=(2, 30, 3)),
        "v 0 0 0\nv 1 0 0\nv 0 1 1\nf 1 2 3",
    )
    np.save("stack.npy", clouds)
    members = {"d/x.obj": f"mtllib m.mtl\n{mesh}", "d/m.mtl": "newmtl m", "e/y#1.obj": mesh}
    stack = {"stack.npy": Path("stack.npy").read_bytes()}
    archives = {
        "many": members | stack,
        "one": {"z.obj": mesh},
        "rows": {"s.npy": stack["stack.npy"]},
    }
    Path("pool").mkdir()
    for name, files in archives.items():
        with zipfile.ZipFile(f"pool/{name}.zip", "w") as archive:
            for member, content in files.items():
                archive.writestr(member, content)
    for written_count in 7, 0:
        report = labeled_project.predict("pool", output_directory="out").sort_report
        assert (report.written_count, report.skipped) == (written_count, [])
    rows = [f"{stem}_{row}.npy" for stem in ("stack", "s") for row in (0, 1)]
    assert {Path(name).name for name in read_tree("out")} == {
        "x.obj",
        "m.mtl",
        "y#1.obj",
        "one.zip",
        *rows,
    }
    np.testing.assert_array_equal(np.load(report.copies["pool/many.zip#stack.npy#1"]), clouds[1])


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems require Unicode names")
def test_undecodable_and_longest_names_are_copied():
    names = [f"{index}/{stem}.ply" for index in "12" for stem in ("\udcff", "é" * 125)]
    write_files({name: name[0] for name in names})
    sort_by_label({escape_surrogates(name): "a" for name in names})
    assert sorted(read_tree("out").values()) == list("1122")


def test_non_portable_class_names_have_expected_directories():
    expected = {"a/b": "a_b-2", "a_b": "a_b", "..": "__", "CON": "_CON", "Cat": "Cat"}
    expected |= {"cat": "cat-2", "Unknown.": "Unknown_", "nul.x": "_nul.x", "unknown": "unknown"}
    assert get_directory_names(expected) == expected


@given(st.lists(st.text("aA./\\: é\U0001f600", max_size=100), unique=True))
def test_directory_names_are_portable_and_distinct(classes):
    names = get_directory_names(classes).values()
    assert len({name.casefold() for name in names}) == len(classes) + 1
    for name in names:
        assert not ntpath.isreserved(name)
        assert len(name.encode()) in range(1, 256)
        assert name[0] != "."
        assert {*name}.isdisjoint("/\\")


def test_record_cannot_name_a_file_outside_the_directory():
    copies = {"../x.ply": {"source": str(Path("x.ply").absolute()), "side_files": []}}
    record = json.dumps({"format_version": 1, "copies": copies})
    write_files({"x.ply": "x", f"out/{RECORD_NAME}": record})
    with pytest.raises(InputError, match="is damaged"):
        sort_by_label({"x.ply": "a"})


@pytest.mark.parametrize("output_directory", ["pool/sorted", "pool"])
def test_copies_inside_the_pool_are_not_read_again(output_directory, shape_files, get_true_label):
    pool = shutil.copytree(shape_files / "new", "pool")
    originals = read_tree(pool)
    project = Project.init("project", pool, ["chair", "table"], up_axis="z")
    project.teach({name: get_true_label(name) for name in originals})
    expected = {f"{get_true_label(name)}/{name}": text for name, text in originals.items()}
    assert project.predict(output_directory=output_directory).sort_report.written_count == 16
    assert expected.items() <= read_tree(output_directory).items()
    assert originals.items() <= read_tree(pool).items()
    assert len(project.predict(pool).rows) == project.add(pool).already_present == 16
    assert len(project.predict(f"{output_directory}/chair").rows) == 4

    shutil.copy("pool/table_12.npy", "pool/chair_12.npy")
    report = project.predict(output_directory="again").sort_report
    assert [Path(source).name for source, _ in report.skipped] == ["chair_12.npy"]
    assert len(read_tree("again")) == 15


def test_invalid_output_directory_is_rejected(labeled_project):
    write_files({"file": "", "out/chair": "the user's"})
    for name, message in {
        "file": "is a file",
        "out": "chair is a file",
        labeled_project.path / "cache" / "x": "outside the project's data",
    }.items():
        with pytest.raises(InputError, match=message):
            labeled_project.predict(output_directory=name)
    with pytest.raises(InputError, match="inputs are arrays"):
        labeled_project.predict(np.eye(3), output_directory="new")
