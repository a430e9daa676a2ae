import csv
import json
import os
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import trimesh
from filelock import FileLock
from PIL import Image

from pc_osal.errors import InputError
from pc_osal.labeling.cloud_export import CLOUDS
from pc_osal.labeling.export import export_batch
from pc_osal.labeling.exporters.destination import RECORD_NAME
from pc_osal.labeling.exporters.writer import FORMATS
from pc_osal.rendering.geometry import Geometry
from pc_osal.viewing.preview import render_preview


def read_csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_files(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def test_id_source_shape_and_preview_agree(make_batch, tmp_path):
    batch = make_batch(6)
    export_batch(batch, tmp_path)
    sources = {row["sample_id"]: row["source"] for row in read_csv_rows(tmp_path / "manifest.csv")}
    sheet = {row["sample_id"]: row for row in read_csv_rows(tmp_path / "labels.csv")}
    assert len(sources) == len(sheet) == 6
    for item, cloud in zip(batch.items, batch.samples, strict=True):
        assert sources[item.sample_id] == item.source
        assert sheet[item.sample_id]["label"] == ""
        shape = trimesh.load(tmp_path / "shapes" / f"{item.sample_id}.ply")
        assert np.array_equal(shape.vertices, cloud)
        with Image.open(tmp_path / sheet[item.sample_id]["preview"]) as image:
            assert np.array_equal(
                image.convert("RGB"),
                render_preview(Geometry(cloud)).convert("RGB"),
            )
    header = b"\xef\xbb\xbfsample_id,label,preview,note\r\n"
    assert (tmp_path / "labels.csv").read_bytes().startswith(header)


@pytest.mark.parametrize("format", FORMATS)
def test_only_the_manifest_depends_on_sources_labels_scores_or_order(make_batch, tmp_path, format):
    batch = make_batch()
    labeled_items = [
        replace(item, source="table.off", label="table", prediction="chair", score=0.5)
        for item in batch.items
    ]
    export_batch(batch, tmp_path, format)
    before = read_files(tmp_path)
    export_batch(
        replace(batch, items=labeled_items[::-1], samples=batch.samples[::-1]), tmp_path, format
    )
    after = read_files(tmp_path)
    assert before.keys() == after.keys()
    assert {name for name in before if before[name] != after[name]} == {"manifest.csv", RECORD_NAME}


def test_batch_sorted_by_class_is_shuffled(make_batch, tmp_path):
    export_batch(make_batch(16), tmp_path)
    is_table = [int(row["sample_id"][2:]) >= 8 for row in read_csv_rows(tmp_path / "labels.csv")]
    assert np.count_nonzero(np.diff(is_table)) >= 5


def test_adversarial_file_names_are_escaped_in_the_manifest(make_batch, tmp_path):
    names = {
        "=cmd|' /C calc'!A0.off": "'=cmd|' /C calc'!A0.off",
        'a,"b"\nc.off': 'a,"b"\nc.off',
        "../../椅子.off": "../../椅子.off",
        "caf\udce9.off": "caf\\udce9.off",
    }
    batch = make_batch()
    items = [replace(item, source=name) for item, name in zip(batch.items, names, strict=True)]
    export_batch(replace(batch, items=items), tmp_path)
    assert {row["source"] for row in read_csv_rows(tmp_path / "manifest.csv")} == set(
        names.values()
    )


@pytest.mark.parametrize("sample_id", ["../up", "0042", "=A1", "a b", "s\n", "S-1", ""])
def test_unsafe_or_duplicate_ids_are_rejected(make_batch, tmp_path, sample_id):
    batch = make_batch(2)
    items = [replace(batch.items[0], sample_id=sample_id), batch.items[1]]
    with pytest.raises(InputError, match="sample id"):
        export_batch(replace(batch, items=items), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


def test_invalid_arguments_are_rejected(make_batch, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'label-studio'"):
        export_batch(make_batch(), tmp_path, "labelstudio")
    with pytest.raises(InputError, match="no samples"):
        export_batch(make_batch(0), tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a file"):
        export_batch(make_batch(), tmp_path / "file")


def test_cvat_gets_a_zip_of_previews_and_tag_labels(make_batch, tmp_path, adversarial_classes):
    batch = make_batch(3, adversarial_classes)
    export_batch(batch, tmp_path, "cvat")
    assert json.loads((tmp_path / "labels.json").read_text()) == [
        {"name": name, "type": "tag", "attributes": []}
        for name in [*adversarial_classes, "unknown"]
    ]
    with zipfile.ZipFile(tmp_path / "images.zip") as archive:
        assert sorted(archive.namelist()) == ["s-0.png", "s-1.png", "s-2.png"]
        image = Image.open(archive.open("s-2.png"))
        assert np.array_equal(image, render_preview(Geometry(batch.samples[2])))
    assert "CVAT for images 1.1" in (tmp_path / "README.txt").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("format", "name", "cause"),
    [
        ("cvat", "x" * 65, "truncates"),
        ("cvat", "a\x07", "control"),
        ("label-studio", "a\x00", "control"),
    ],
)
def test_class_names_that_a_tool_would_alter_are_rejected(
    make_batch, tmp_path, format, name, cause
):
    with pytest.raises(InputError, match=cause):
        export_batch(make_batch(1, [name]), tmp_path, format)
    assert list(tmp_path.iterdir()) == []


class TestRepeatedExport:
    def test_unmodified_export_is_replaced_and_other_files_are_kept(self, make_batch, tmp_path):
        (tmp_path / "notes.txt").write_text("mine")
        export_batch(make_batch(2), tmp_path)
        (tmp_path / "previews" / "holiday.png").write_text("mine")
        export_batch(make_batch(1, first=5), tmp_path)
        assert {name for name in read_files(tmp_path) if "/" in name} == {
            "previews/holiday.png",
            "previews/s-5.png",
            "shapes/s-5.ply",
        }
        export_batch(make_batch(1), tmp_path, "cvat")
        assert not (tmp_path / "shapes").exists()
        assert not (tmp_path / "labels.csv").exists()
        assert (tmp_path / "notes.txt").read_text() == "mine"
        assert (tmp_path / "previews" / "holiday.png").read_text() == "mine"

    @pytest.mark.parametrize("format", FORMATS)
    def test_edited_sheet_blocks_the_export_until_moved(self, make_batch, tmp_path, format):
        export_batch(make_batch(2), tmp_path)
        sheet = tmp_path / "labels.csv"
        sheet.write_bytes(sheet.read_bytes().replace(b"s-1,,", b"s-1,chair,"))
        before = read_files(tmp_path)
        with pytest.raises(InputError, match=r"labels.csv has been edited.*pc-osal import"):
            export_batch(make_batch(2), tmp_path, format)
        assert read_files(tmp_path) == before
        sheet.rename(tmp_path / "done.csv")
        export_batch(make_batch(2), tmp_path, format)
        assert (tmp_path / "done.csv").read_bytes() == before["labels.csv"]

    def test_a_sheet_saved_during_the_export_is_kept(self, make_batch, tmp_path):
        def render_during_concurrent_write(cloud):
            (tmp_path / "labels.csv").write_text("work")
            return CLOUDS.render(cloud)

        export_batch(make_batch(1), tmp_path)
        medium = replace(CLOUDS, render=render_during_concurrent_write)
        with pytest.raises(InputError, match="has been edited"):
            export_batch(make_batch(1), tmp_path, medium=medium)
        assert (tmp_path / "labels.csv").read_text() == "work"

    @pytest.mark.parametrize(
        "name", ["labels.csv", "README.txt", "previews", "shapes/s-0.ply", "index.html/inside"]
    )
    def test_conflicting_user_file_blocks_the_export(self, make_batch, tmp_path, name):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError, match="already exists"):
            export_batch(make_batch(1), tmp_path)
        assert read_files(tmp_path) == {name: b"mine"}

    def test_symbolic_links_are_not_followed(self, make_batch, tmp_path):
        for name in ("out", "elsewhere"):
            (tmp_path / name).mkdir()
        (tmp_path / "out" / "previews").symlink_to(tmp_path / "elsewhere")
        with pytest.raises(InputError, match="previews already exists"):
            export_batch(make_batch(1), tmp_path / "out")
        assert read_files(tmp_path) == {}

    @pytest.mark.parametrize(
        "change",
        [
            {"format_version": 2},
            {"files": 7},
            {"files": {"../outside": []}},
            {"files": {"/outside": []}},
            {"files": {"..\\outside": []}},
        ],
    )
    def test_invalid_export_record_is_rejected(self, make_batch, tmp_path, change):
        record = {"format_version": 1, "token": "t", "files": {}} | change
        (tmp_path / RECORD_NAME).write_text(json.dumps(record))
        with pytest.raises(InputError, match="damaged or from another version"):
            export_batch(make_batch(1), tmp_path)

    def test_stale_staging_directory_is_removed_unless_locked(self, make_batch, tmp_path):
        (stale_directory := tmp_path / ".pc-osal-staging-old").mkdir()
        (stale_directory / "manifest.csv").write_text("the files' names")
        with (
            FileLock(stale_directory / "lock"),
            pytest.raises(InputError, match="Another export is writing"),
        ):
            export_batch(make_batch(1), tmp_path)
        export_batch(make_batch(1), tmp_path)
        assert not list(tmp_path.glob(".pc-osal-staging*"))

    @pytest.mark.parametrize("moves_before_failure", [0, 1, 4, 8])
    def test_an_interrupted_export_can_be_repeated(
        self, make_batch, tmp_path, monkeypatch, moves_before_failure
    ):
        export_batch(make_batch(2), tmp_path)
        expected = read_files(tmp_path)
        moves = iter(range(moves_before_failure))

        def replace_file_or_raise(source, target):
            if ".pc-osal-staging" not in str(target) and next(moves, None) is None:
                raise KeyboardInterrupt
            os.replace(source, target)  # noqa: PTH105

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace_file_or_raise)
            with pytest.raises(KeyboardInterrupt):
                export_batch(make_batch(2, first=1), tmp_path)
        export_batch(make_batch(2), tmp_path)
        assert read_files(tmp_path) == expected
