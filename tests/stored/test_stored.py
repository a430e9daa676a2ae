"""Directories written by earlier releases must open and reproduce their stored results."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

import image_osal
import pc_osal
from pc_osal.active.learner import ActiveLearner
from pc_osal.labeling.project import open_folder

FIXTURE_DIRECTORY = Path(__file__).parent
writer = SimpleNamespace(**runpy.run_path(str(FIXTURE_DIRECTORY / "write_fixtures.py")))
RELEASES = sorted(path.parent.name for path in FIXTURE_DIRECTORY.glob("*/expected.json"))
WITH_IMAGES = pytest.mark.parametrize("expected", RELEASES[1:], indirect=True)
WITH_MESHES = pytest.mark.parametrize("expected", RELEASES[4:], indirect=True)
BEFORE_PROJECT_FORMAT_3 = pytest.mark.parametrize("expected", RELEASES[:3], indirect=True)


@pytest.fixture(params=RELEASES)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY / request.param, tmp_path / "stored"))
    np.save("new.npy", np.load("clouds.npy")[:, 6])
    return json.loads(Path("expected.json").read_text())


def assert_same_rows(rows, expected, tolerance=2e-3):
    assert [list(row) for row in rows] == [pytest.approx(row, abs=tolerance) for row in expected]


def assert_same_cycle(record, expected):
    untimed = {name: value for name, value in expected.items() if "seconds" not in name}
    assert {name: record[name] for name in untimed} == pytest.approx(untimed)


def predict_new_samples(directory):
    return [row[1:4] for row in open_folder(directory).predict("new.npy").rows]


def run_experiment(out, **settings):
    dataset = writer.create_small_dataset(np.load("clouds.npy"))
    return pc_osal.run(out, dataset, **settings, **writer.SETTINGS)


def test_a_project_has_its_status_and_labels(expected):
    project = pc_osal.Project("project")
    status = project.status().as_json()
    assert [asdict(record) for record in project.records()] == expected["records"]
    # A stored estimate is valid for one library version, and is then recomputed.
    if not status["estimate_is_current"]:
        project.estimate_accuracy()
    status = project.status().as_json()
    assert {key: status[key] for key in expected["status"]} == expected["status"]
    assert status["estimates"].keys() == status["classes"].keys()


@pytest.mark.parametrize("cached", [True, False])
def test_project_reproduces_stored_predictions(cached, expected):
    """Compare only labels: each version refits the model, so its scores may differ."""
    if not cached:
        shutil.rmtree("project/cache")
    rows = pc_osal.Project("project").predict().rows
    assert [list(row[:2]) for row in rows] == [row[:2] for row in expected["predictions"]]


def test_a_project_is_migrated_by_its_first_write_and_not_by_reading(expected):
    database = Path("project/project.sqlite")
    content = database.read_bytes()
    project = pc_osal.Project("project")
    history, before = project.history(), [row[:2] for row in project.predict().rows]
    project.save_labels("labels.csv")
    assert database.read_bytes() == content
    project.add("new.npy")
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (4,)
    assert [asdict(record) for record in project.records()] == expected["records"]
    assert project.history() == history
    assert "sha256:" in Path("project/labels.backup.csv").read_text()
    shutil.rmtree("project/cache")
    after = [row[:2] for row in pc_osal.Project("project").predict().rows]
    assert len(after) == len(before) + len(np.load("new.npy"))
    assert {source for source, _ in before} < {source for source, _ in after}


def test_pending_round_can_be_completed(expected):
    project = pc_osal.Project("project")
    assert len(project.export("round1").items) == 2
    assert project.import_labels("answers.csv").changed == 2
    assert project.status().pending == 0
    assert project.add("new.npy").added == 4
    assert [item.round for item in project.query(3).items] == [2, 2, 2]


def execute_as_earlier_release(*statements):
    with closing(sqlite3.connect("project/project.sqlite", isolation_level=None)) as connection:
        for statement in statements:
            connection.execute(statement)


@pytest.mark.parametrize("annotation", ["pending", "unknown", "table"])
@BEFORE_PROJECT_FORMAT_3
def test_an_unversioned_sheet_does_not_override_a_later_correction(expected, annotation):
    project = pc_osal.Project("project")
    first, second = (item.sample_id for item in project.pending().items)
    project.teach({first: annotation})
    Path("old.csv").write_text(f"sample_id,label,preview,note\n{first},chair,,\n{second},chair,,")
    report = project.import_labels("old.csv")
    assert ([item.sample_id for item in report.superseded], report.labeled) == ([first], 1)


@pytest.mark.parametrize("is_added_after_migration", [False, True])
@BEFORE_PROJECT_FORMAT_3
def test_an_unversioned_sheet_cannot_finalize_an_outdated_unknown(
    expected, is_added_after_migration
):
    project = pc_osal.Project("project")
    ids = [item.sample_id for item in project.pending().items]
    if is_added_after_migration:
        project.configure(add_classes="sofa", keep_unknown=True)
        project.export("again")
    else:
        execute_as_earlier_release(
            "INSERT INTO classes (name) VALUES ('sofa')",
            "UPDATE samples SET classes_offered = 3 WHERE position IN (SELECT sample FROM queries)",
        )
    Path("old.csv").write_text(f"sample_id,label\n{ids[0]},unknown\n{ids[1]},chair\n")
    report = project.import_labels("old.csv")
    assert (report.labeled, report.unknown, len(report.outdated)) == (1, 0, 1)


@BEFORE_PROJECT_FORMAT_3
def test_an_import_of_an_earlier_release_can_be_reverted(expected):
    execute_as_earlier_release(
        "INSERT INTO answers (sample, answer, class_count, origin)"
        " SELECT position, 'table', 2, '/data/predictions.csv' FROM samples"
    )
    project = pc_osal.Project("project")
    assert project.revert_import("/data/predictions.csv").restored_count == 9
    assert [asdict(record) for record in project.records()] == expected["records"]


@BEFORE_PROJECT_FORMAT_3
def test_migration_assigns_shared_path_to_newest_sample(expected):
    execute_as_earlier_release(
        "UPDATE samples SET source = 'pool/chair_0.npy' WHERE source = 'pool/table_2.npy'"
    )
    project = pc_osal.Project("project")
    project.teach({"chair_0.npy": "table"})
    assert {r.source: r.label for r in project.records() if "chair_0" in r.source} == {
        "pool/chair_0.npy": "table",
        "pool/chair_0.npy (replaced)": "chair",
    }


def test_finished_run_is_reused_and_reproduces_predictions(expected, monkeypatch):
    stored = json.loads(Path("instant/results.json").read_text())
    monkeypatch.delattr(ActiveLearner, "query")
    assert run_experiment("instant", preset="instant")["cycles"] == stored["cycles"]
    assert_same_rows(predict_new_samples("instant"), expected["instant_predictions"])
    assert len(open_folder("instant").export("queried").items) == 6


def test_resumed_run_matches_uninterrupted_run(expected):
    before = json.loads(Path("stopped/results.json").read_text())["cycles"]
    cycles = run_experiment("stopped", preset=writer.TINY_PRESET, strategy="eb_osal")["cycles"]
    assert cycles[:-1] == before
    assert_same_cycle(cycles[-1], expected["resumed_cycles"][-1])
    queried = [item.source for item in open_folder("stopped").batch().items]
    assert queried == expected["resumed_queries"]
    # This model is trained here, where the CPU and the number of threads may round differently.
    # Calibrating the confidence on so few labels magnifies that about tenfold.
    actual_rows, expected_rows = predict_new_samples("stopped"), expected["resumed_predictions"]
    assert_same_rows(
        [row[::2] for row in actual_rows], [row[::2] for row in expected_rows], tolerance=0.015
    )
    assert_same_rows(actual_rows, expected_rows, tolerance=0.1)


@WITH_IMAGES
def test_image_project_preserves_labels_and_can_be_continued(expected):
    project, expected = image_osal.Project("image-project"), expected["image_project"]
    assert [asdict(record) for record in project.records()] == expected["records"]
    rows = project.predict().rows
    assert [list(row[:2]) for row in rows] == [row[:2] for row in expected["predictions"]]
    batch, images = project.pending(), writer.load_small_images().train
    pending = [images.sources.index(Path(item.source).stem) for item in batch.items]
    np.testing.assert_array_equal(batch.samples, images.samples[pending])
    project.teach({item.sample_id: "unknown" for item in batch.items})
    assert [item.round for item in project.query(1).items] == [2]


@WITH_IMAGES
def test_image_run_reproduces_predictions_and_resumes(expected):
    expected = expected["image_run"]
    model = image_osal.ImageModel.load("image-run/model.npz")
    scores = model.predict(writer.load_small_images().test.samples).unknown_score
    np.testing.assert_allclose(scores, expected["scores"], atol=2e-3)

    before = json.loads(Path("image-stopped/results.json").read_text())["cycles"]
    cycles = writer.run_image_experiment("image-stopped")["cycles"]
    assert cycles[:-1] == before
    assert_same_cycle(cycles[-1], expected["cycles"][-1])
    batch = image_osal.Project.open_folder("image-stopped").batch()
    assert [item.source for item in batch.items] == expected["queries"]


@WITH_MESHES
def test_mesh_project_has_its_geometry_without_the_source_files(expected):
    project = pc_osal.Project("mesh-project")
    assert [asdict(record) for record in project.records()] == expected["mesh_project"]["records"]
    batch = project.pending()
    mesh = trimesh.load_mesh(Path("meshes", Path(batch.items[0].source).name))
    geometry = batch.get_geometry(0)
    stored_area = trimesh.Trimesh(geometry.points, geometry.triangles).area * geometry.scale**2
    assert stored_area == pytest.approx(mesh.area, rel=1e-3)


@WITH_MESHES
def test_saved_model_keeps_its_target_recall_and_scores(expected):
    model, expected = pc_osal.ShapeModel.load("recall.npz"), expected["mesh_project"]
    assert (model.target_recall, model.thresholds) == (0.9, pytest.approx(expected["thresholds"]))
    scores = model.predict(np.load("new.npy")).unknown_score
    np.testing.assert_allclose(scores, expected["scores"], atol=2e-3)


@WITH_MESHES
def test_sorting_again_removes_a_copy_whose_label_has_changed(expected):
    # The fixture has relative paths in place of the absolute ones.
    pool, record = Path("meshes").rename("pool").resolve(), Path("sorted/.pc-osal-sorted.json")
    record.write_text(record.read_text().replace('"pool/', f'"{pool}/'))
    project = pc_osal.Project("mesh-project")
    project.add(pool)
    project.teach({"bed_0": "unknown"})
    project.predict(output_directory="sorted")
    assert [path.parent.name for path in Path("sorted").glob("*/bed_0*")] == ["unknown"]
