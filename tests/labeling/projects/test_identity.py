"""Samples are identified by content, so files may be moved, copied or overwritten."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from pc_osal import InputError, Project
from pc_osal.labeling.embeddings import Embeddings


@pytest.fixture
def pool(shape_files, tmp_path):
    return shutil.copytree(shape_files / "new", tmp_path / "pool")


@pytest.fixture
def project(pool, tmp_path):
    project = Project.init(tmp_path / "project", pool, "chair,table", up_axis="z")
    project.teach({"chair_12": "chair", "table_12": "table", "bottle_12": "unknown"})
    return project


def get_labels_by_name(project):
    return {Path(record.source).name: record.label for record in project.records()}


@pytest.mark.parametrize("is_copied_first", [False, True])
def test_a_moved_pool_has_one_prediction_per_file(project, pool, tmp_path, is_copied_first):
    moved = shutil.copytree(pool, tmp_path / "moved")
    if is_copied_first:
        project.add(moved)
    shutil.rmtree(pool)
    if not is_copied_first:
        report = project.add(moved)
        assert (report.added, report.moved, report.copies) == (0, 16, [])
    assert [row.source for row in project.predict().rows] == sorted(map(str, moved.iterdir()))
    project.teach({"chair_13.npy": "chair"})
    assert project.status().classes["chair"] == 2


def test_labels_follow_swapped_files(project, pool):
    (pool / "chair_12.npy").rename(pool / "swap")
    (pool / "table_12.npy").rename(pool / "chair_12.npy")
    (pool / "swap").rename(pool / "table_12.npy")
    assert project.add(pool).moved == 2
    assert get_labels_by_name(project)["chair_12.npy"] == "table"


def test_overwritten_path_resolves_only_to_new_sample(project, pool, shape_files):
    for name, replacement in ("chair_12", "table_0"), ("chair_13", "table_1"):
        shutil.copy(shape_files / "pool" / f"{replacement}.npy", pool / f"{name}.npy")
    report = project.add(pool)
    assert (report.added, len(report.replaced), report.discarded) == (2, 1, 1)
    project.teach({"chair_12.npy": "table"})
    labels = get_labels_by_name(project)
    assert (labels["chair_12.npy"], labels["chair_12.npy (replaced)"]) == ("table", "chair")
    assert [row.source for row in project.predict().rows] == sorted(map(str, pool.iterdir()))

    shutil.copytree(shape_files / "new", pool, dirs_exist_ok=True)
    assert project.add(pool).restored == 1
    assert get_labels_by_name(project)["chair_12.npy"] == "chair"


@pytest.mark.parametrize("is_added_again", [False, True])
def test_a_recovery_does_not_label_an_overwritten_file(
    project, pool, shape_files, tmp_path, is_added_again
):
    shutil.copy(shape_files / "pool" / "table_0.npy", pool / "chair_12.npy")
    if is_added_again:
        project.add(pool)
    recovered = Project.init(tmp_path / "recovered", pool, "chair,table", up_axis="z")
    report = recovered.import_labels(project.path / "labels.backup.csv")
    assert "chair_12.npy" in report.unmatched[0]
    assert get_labels_by_name(recovered) == {"table_12.npy": "table", "bottle_12.npy": "unknown"}
    recovered.import_labels(project.path / "labels.backup.csv", overwrite=True)
    assert ("chair_12.npy" in get_labels_by_name(recovered)) != is_added_again


def test_a_table_without_digests_matches_moved_files_by_path(project, write_sheet):
    header = ("sample_id", "source", "label", "state")
    rows = [
        ("sbbbbbbbb", "/old/pool/chair_13.npy", "chair", "labeled"),
        ("scccccccc", "C:\\old\\table_13.npy", "", "skipped"),
    ]
    report = project.import_labels(write_sheet(rows, header))
    assert (report.labeled, report.skipped, len(report.relocated)) == (1, 1, 2)
    rows = [(f"/old/{split}/chair_14.npy", "chair") for split in ("train", "test")]
    with pytest.raises(InputError, match="both match"):
        project.import_labels(write_sheet(rows, ("source", "label")))


def test_duplicates_in_a_moved_directory_are_one_sample(project, pool, write_sheet):
    project.add(shutil.copy(pool / "chair_13.npy", pool / "duplicate.npy"))
    rows = {"/old/chair_13.npy": "chair", "/old/duplicate.npy": "chair"}
    assert project.import_labels(write_sheet(rows, ("source", "label"))).labeled == 1


def test_an_existing_file_with_other_content_does_not_match_by_name(
    project, shape_files, write_sheet, tmp_path
):
    other = shutil.copy(shape_files / "pool" / "table_0.npy", tmp_path / "chair_13.npy")
    with pytest.raises(InputError, match="not a file of this project"):
        project.import_labels(write_sheet({other: "table"}, ("source", "label")))


def test_up_axis_applies_to_existing_samples_and_to_no_others(project, pool, tmp_path):
    def get_clouds():
        batch = project.batch(1)
        return {Path(i.source).stem: c for i, c in zip(batch.items, batch.samples, strict=True)}

    project.query(13)
    before, records = get_clouds(), project.records()
    files = [pool / "chair_13.npy", pool / "table_14.npy"]
    assert [project.add(files, up_axis="y").updated for _ in range(2)] == [2, 0]
    assert project.add(pool).updated == 0
    expected = Project.init(tmp_path / "y-up", files, "chair", up_axis="y").query(2)
    before |= {
        Path(i.source).stem: c for i, c in zip(expected.items, expected.samples, strict=True)
    }
    np.testing.assert_equal(get_clouds(), before)
    assert project.records() == records
    assert sum(len(np.load(path)) for path in project.path.glob("samples/*.npy")) == 16


def test_new_embeddings_replace_those_of_existing_samples(pool, tmp_path):
    names = sorted(path.name for path in pool.iterdir())
    embedding_rows = np.random.default_rng(0).normal(size=(2, 16, 4))
    projects = [
        Project.init(tmp_path / name, pool, "chair", embeddings=Embeddings(rows, names))
        for name, rows in zip("ab", embedding_rows, strict=True)
    ]
    for project in projects:
        project.teach({"chair_12": "chair", "chair_13": "chair", "table_12": "unknown"})
    assert projects[0].predict().rows != projects[1].predict().rows
    assert projects[0].add(pool, embeddings=Embeddings(embedding_rows[1], names)).updated == 16
    assert projects[0].predict().rows == projects[1].predict().rows


@pytest.mark.parametrize("subdirectory", ["round1", "."])
def test_exports_and_projects_inside_the_pool_are_not_samples(project, pool, subdirectory):
    project.query(2)
    project.export(pool / subdirectory)
    Project.init(pool / "other", pool, "chair", up_axis="z")
    report = project.add(pool)
    assert (report.added, report.bad) == (0, [])
    assert len(project.predict(pool).rows) == 16
    (pool / subdirectory / ".pc-osal-export.json").unlink()
    assert project.add(pool).added == 0
