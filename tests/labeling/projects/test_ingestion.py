import os
import shutil

import numpy as np
import pytest

from pc_osal import InputError, Project
from pc_osal.labeling.projects import input_files


@pytest.fixture
def pool(shape_files, tmp_path):
    return shutil.copytree(shape_files / "new", tmp_path / "pool")


@pytest.fixture
def create_class_directories(shape_files, tmp_path):
    def create_directories(files):
        for name, original in files.items():
            (tmp_path / "labeled" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(shape_files / original, tmp_path / "labeled" / name)
        return tmp_path / "labeled"

    return create_directories


def test_invalid_files_are_reported_and_duplicates_count_once(pool, tmp_path):
    (pool / "cut.ply").write_text("ply\nformat ascii 1.0\nelement vertex 4\n")
    (pool / ".DS_Store").write_bytes(b"\0")
    shutil.copy(pool / "chair_12.npy", pool / "duplicate.npy")
    project = Project.init(tmp_path / "p", pool, "chair", up_axis="z")

    report = project.init_report
    assert (report.added, project.status().samples) == (16, 16)
    assert [path.name for path, _ in report.bad] == ["cut.ply"]
    assert report.copies == [(str(pool / "duplicate.npy"), str(pool / "chair_12.npy"))]
    assert "cut.ply" in str(report)

    second_report = project.add(pool)
    assert (second_report.added, second_report.already_present, second_report.copies) == (0, 17, [])


def test_adding_keeps_ids_and_labels(labeled_project, shape_files):
    before = labeled_project.records()
    assert labeled_project.add(shape_files / "new").added == 16
    assert labeled_project.records() == before
    assert len(labeled_project.query(100).items) == 64 - 24


def test_sample_ids_match_source_files_across_blocks(pool, tmp_path, monkeypatch):
    from pc_osal import read_cloud

    monkeypatch.setattr("pc_osal.storage.lazy_rows.BLOCK_ROWS", 5)
    project = Project.init(tmp_path / "p", pool, "chair", up_axis="z")
    batch = project.query(16)
    for item, cloud in zip(batch.items, batch.samples, strict=True):
        np.testing.assert_array_equal(cloud, read_cloud(item.source))


def test_class_directories_label_new_files_and_pool_duplicates(
    pool, create_class_directories, tmp_path
):
    labeled = create_class_directories(
        {
            "Chair/deep/a.npy": "new/chair_12.npy",
            "Table/b.npy": "pool/table_0.npy",
            "Unknown/c.npy": "pool/bottle_0.npy",
            "loose.npy": "pool/bottle_1.npy",
        }
    )
    project = Project.init(tmp_path / "p", pool, "chair,table", labeled=labeled, up_axis="z")
    status = project.status()
    assert (status.samples, status.classes, status.unknown) == (19, {"chair": 1, "table": 1}, 1)
    assert "loose.npy" in str(project.init_report)
    assert len(project.query(50).items) == 16

    project.teach({"b.npy": "chair"})
    assert len(project.add(labeled=labeled).labels.superseded) == 1
    assert Project.init(tmp_path / "q", pool, labeled=labeled).classes == ["Chair", "Table"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"chairs/a.npy": "pool/chair_0.npy"}, "Did you mean 'chair'"),
        ({"chair/a.npy": "pool/chair_0.npy", "table/b.npy": "pool/chair_0.npy"}, "two classes"),
        ({"a.npy": "pool/chair_0.npy"}, "no subdirectories"),
    ],
)
def test_invalid_class_directories_create_no_project(
    pool, create_class_directories, tmp_path, files, message
):
    with pytest.raises(InputError, match=message):
        Project.init(tmp_path / "p", pool, "chair,table", labeled=create_class_directories(files))
    assert not (tmp_path / "p").exists()


def test_init_rejects_existing_project_and_nonempty_directory(labeled_project, pool):
    history = labeled_project.history()
    with pytest.raises(InputError, match="project already"):
        Project.init(labeled_project.path, pool, "chair")
    with pytest.raises(InputError, match="in use"):
        Project.init(pool, pool, "chair")
    assert labeled_project.history() == history


def test_pool_without_valid_files_is_rejected(tmp_path):
    (tmp_path / "pool").mkdir()
    with pytest.raises(InputError, match="no file of a format"):
        Project.init(tmp_path / "p", tmp_path / "pool", "chair")
    (tmp_path / "pool" / "empty.off").touch()
    with pytest.raises(InputError, match=r"empty\.off"):
        Project.init(tmp_path / "p", tmp_path / "pool", "chair")


def test_a_project_inside_its_pool_does_not_read_itself(pool):
    report = Project.init(pool / "p", pool, "chair", up_axis="z").add(pool)
    assert (report.added, report.bad) == (0, [])


def test_sample_limit_includes_existing_samples(project, pool, monkeypatch):
    monkeypatch.setattr(input_files, "MAX_SAMPLES", 60)
    with pytest.raises(InputError, match="at most 60; got 64"):
        project.add(pool)
    assert project.status().samples == 48


def test_non_utf8_file_name_is_accepted(pool, tmp_path):
    (pool / "chair_12.npy").rename(pool / os.fsdecode(b"caf\xe9.npy"))
    project = Project.init(tmp_path / "p", pool, "chair", up_axis="z")
    assert sum("caf" in item.source for item in project.query(16).items) == 1
