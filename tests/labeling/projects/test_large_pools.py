"""Streaming under minimal memory limits must give the same results as in-memory processing."""

import shutil

import numpy as np
import pytest

import pc_osal
from pc_osal import InputError, Project
from pc_osal.clouds import presets
from pc_osal.clouds.demo import demo_clouds
from pc_osal.labeling.projects.ingestion import Ingestion
from pc_osal.storage import lazy_rows
from pc_osal.storage.lazy_rows import LazyRows

CLASS_NAMES = ["chair", "table", "bottle"]
TINY_PRESET = presets.Preset(
    "cpu", presets.Network(32, [8, 8, 16], [8], False, False), presets.Training(max_steps=3)
)


@pytest.fixture
def force_streaming(monkeypatch, tmp_path):
    def set_minimal_limits():
        monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path / "second cache"))
        for name, value in {"MEMORY_BYTES": 0, "ARRAY_BYTES": 0, "BLOCK_ROWS": 7}.items():
            monkeypatch.setattr(lazy_rows, name, value)

    return set_minimal_limits


@pytest.mark.parametrize("preset", ["instant", "cpu"])
def test_streamed_project_matches_in_memory_project(
    preset, shape_files, get_true_label, tmp_path, force_streaming, monkeypatch
):
    monkeypatch.setitem(presets.PRESETS, "cpu", TINY_PRESET)
    np.save(stack := tmp_path / "cup_all.npy", demo_clouds("cup", 9))

    def run_project_workflow(name):
        project = Project.init(
            tmp_path / name, [shape_files / "new", stack], CLASS_NAMES, preset=preset
        )
        files = sorted((shape_files / "new").iterdir())
        project.teach({file.name: get_true_label(file, CLASS_NAMES) for file in files[::2]})
        batch = project.query(4)
        rows = project.predict().rows + project.predict([stack, *files[:3]]).rows
        return [item.source for item in batch.items], batch.samples, rows

    sources, samples, rows = run_project_workflow("whole")
    force_streaming()
    for name in ("cold", "cached"):
        streamed = run_project_workflow(name)
        assert streamed[0] == sources
        np.testing.assert_array_equal(streamed[1], samples)
        assert streamed[2] == [pytest.approx(row, abs=1e-3) for row in rows]


@pytest.mark.parametrize("preset", ["instant", TINY_PRESET])
def test_streamed_experiment_matches_in_memory_experiment(preset, tmp_path, force_streaming):
    clouds = np.stack([demo_clouds(class_name, 10) for class_name in CLASS_NAMES])
    for split, part in {"train": clouds[:, :8], "test": clouds[:, 8:]}.items():
        labels = np.repeat(CLASS_NAMES, part.shape[1])
        np.savez(tmp_path / split, points=part.reshape(-1, 1024, 3), labels=labels, up_axis="y")

    def run_experiment(name, expected_type):
        data = pc_osal.load_dataset("folder", tmp_path)
        assert type(data.train.samples) is expected_type
        settings = {"known_ratio": 0.6, "seed_share": 0.3, "cycles": 1, "budget": 4}
        results = pc_osal.run(tmp_path / name, data, preset=preset, device="cpu", **settings)
        queries = (tmp_path / name / "queries.csv").read_text().splitlines()
        metrics = [(cycle["accuracy"], cycle["auroc"]) for cycle in results["cycles"]]
        return [line.split(",")[:5] for line in queries], metrics

    expected = run_experiment("whole", np.ndarray)
    force_streaming()
    assert run_experiment("streamed", LazyRows) == expected


def test_outdated_database_does_not_cause_block_deletion(project, shape_files):
    database = project.path / "project.sqlite"
    older = database.read_bytes()
    project.add(shape_files / "new")
    blocks, newer = sorted(project.path.glob("samples/*")), database.read_bytes()
    database.write_bytes(older)
    project._files.remove_orphaned_files([])
    assert sorted(project.path.glob("samples/*")) == blocks
    database.write_bytes(b"")
    with pytest.raises(InputError):
        Project.init(project.path, shape_files / "new", "chair")
    database.write_bytes(newer)
    assert len(project.query(100).items) == 64 - 24


def test_the_blocks_of_an_interrupted_add_are_removed(project, shape_files, monkeypatch):
    blocks = sorted(project.path.glob("samples/*"))
    with monkeypatch.context() as patch:
        patch.setattr(Ingestion, "register_samples", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            project.add(shape_files / "new")
    assert sorted(project.path.glob("samples/*")) != blocks
    project.query(1)
    assert sorted(project.path.glob("samples/*")) == blocks


def test_cached_model_of_different_labels_is_ignored(labeled_project, tmp_path):
    labeled_project.predict()
    shutil.copy(next(labeled_project.path.glob("cache/model*")), tmp_path / "older")
    labeled_project.teach({"chair_0": "table", "table_0": "chair"})
    expected = labeled_project.predict()
    shutil.copy(tmp_path / "older", next(labeled_project.path.glob("cache/model*")))
    assert labeled_project.predict() == expected
