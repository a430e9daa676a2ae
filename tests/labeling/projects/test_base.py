import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from pc_osal import ActiveLearner, InputError, Project, read_cloud
from pc_osal.clouds import backbones
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.store.database import Store
from pc_osal.viewing import label_window


@pytest.fixture
def call_counts(monkeypatch):
    counts = Counter()

    def count_calls(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *args, **kwargs: counts.update([name]) or original(*args, **kwargs)
        )

    count_calls(backbones, "describe")
    count_calls(ActiveLearner, "classifier")
    return counts


def count_training_labels(project):
    with Store(project.path).begin_read() as tables:
        return Counter(
            Snapshot.from_tables(tables, project.settings_type).get_training_labels().values()
        )


def flip_middle_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def test_first_query_covers_every_class_and_is_deterministic(shape_files, tmp_path):
    batches = [
        Project.init(tmp_path / name, shape_files / "pool", "chair", up_axis="z").query(8).items
        for name in "ab"
    ]
    sources = [[item.source for item in items] for items in batches]
    assert sources[0] == sources[1]
    assert len({Path(source).name.partition("_")[0] for source in sources[0]}) == 4


def test_queries_are_disjoint_and_raise_when_pool_is_exhausted(project, pending_ids):
    project.teach({pending_ids[0]: "chair", pending_ids[1]: "unknown", pending_ids[2]: "skipped"})
    later = [project.query(20).items, project.query(20).items]
    assert [len(items) for items in later] == [20, 4]
    assert len({*pending_ids, *(item.sample_id for items in later for item in items)}) == 48
    with pytest.raises(InputError, match="Every sample"):
        project.query(1)
    with pytest.raises(InputError, match="rounds 1 to 3"):
        project.batch(4)


def test_status_counts_match_expected_values(project, pending_ids):
    project.teach(
        dict(zip(pending_ids, ["chair", "chair", "table", "unknown", "skipped"], strict=False))
    )
    project.query(6)
    status = project.status()
    assert (status.labeled, status.unknown, status.skipped, status.pending) == (3, 1, 1, 25)
    assert (status.samples, status.unlabeled, status.classes) == (48, 18, {"chair": 2, "table": 1})
    assert [(r.queried, r.query_precision) for r in status.rounds] == [(24, 0.75), (6, None)]
    assert status.next_command.startswith("pc-osal label")


@pytest.mark.parametrize(
    "change",
    [
        lambda project, new: project.teach({"chair_0": "table"}),
        lambda project, new: project.add(new),
        lambda project, new: project.configure(up_axis="none"),
        lambda project, new: project.configure(add_classes="bottle"),
    ],
)
def test_a_stale_estimate_is_never_shown(labeled_project, shape_files, change):
    assert labeled_project.estimate_accuracy() == labeled_project.status().accuracy_estimate > 0.5
    change(labeled_project, shape_files / "new")
    status = labeled_project.status()
    assert (status.accuracy_estimate, status.estimate_is_current) == (None, False)
    assert "not estimated since" in str(status)
    assert status.is_next_round_useful is None
    assert not any(any(estimate.values()) for estimate in status.estimates.values())


def test_next_command_depends_on_project_state(
    project, pending_ids, write_sheet, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    project.teach(dict.fromkeys(pending_ids[2:], "unknown"))
    project.export("round 1")
    assert f"import {project.path} ~/Downloads/labels.csv " in project.status().next_command
    assert "downloads" in str(project.import_labels("round 1"))
    shutil.copy(write_sheet({pending_ids[0]: "chair", pending_ids[1]: ""}), "round 1/labels.csv")
    assert project.status().next_command.endswith(f"import {project.path} 'round 1/labels.csv'")
    project.import_labels("round 1")
    assert project.status().next_command.startswith("pc-osal label")
    project.import_labels(write_sheet({pending_ids[1]: "chair"}))
    assert project.status().next_command.startswith(f"pc-osal query {project.path} -n 24")
    assert "No example yet, so never predicted: table" in str(project.status())


def test_status_warns_until_a_sample_is_labeled_unknown(shape_files, tmp_path):
    project = Project.init(tmp_path / "p", shape_files / "new", "chair", up_axis="z")
    project.teach({"chair_12": "chair"})
    assert "can only guess" in str(project.predict())
    project.teach({"table_12": "unknown"})
    assert project.status().get_warnings() == []


def test_history_retains_superseded_annotations(project, pending_ids):
    for annotation in ("chair", "chair", "table", None):
        project.teach({pending_ids[0]: annotation})
    assert [entry.answer for entry in project.history()] == ["chair", "table", "pending"]


def test_teach_is_atomic(project, pending_ids):
    with pytest.raises(InputError, match="neither an id nor a file name"):
        project.teach({pending_ids[0]: "chair", "nothing": "table"})
    assert project.history() == []


def test_outdated_unknowns_are_pending_and_excluded_once_new_class_has_a_label(labeled_project):
    before = count_training_labels(labeled_project)
    labeled_project.configure(add_classes="bottle")
    assert (
        labeled_project.status().pending
        == labeled_project.status().second_looks
        == before["unknown"]
        > 1
    )
    assert count_training_labels(labeled_project) == before

    bottle, other, *_ = sorted(
        labeled_project.pending().items, key=lambda item: "bottle" not in item.source
    )
    labeled_project.teach({bottle.sample_id: "bottle", other.sample_id: "unknown"})
    assert count_training_labels(labeled_project) == {**before, "bottle": 1, "unknown": 1}
    assert "second look" in str(labeled_project.predict())


@pytest.mark.parametrize("is_separate_call", [False, True])
def test_keep_unknown_preserves_unknown_labels(labeled_project, is_separate_call):
    unknown = labeled_project.status().unknown
    labeled_project.configure(add_classes=["sofa"], keep_unknown=not is_separate_call)
    labeled_project.configure(keep_unknown=is_separate_call)
    assert (labeled_project.status().unknown, labeled_project.status().pending) == (unknown, 0)


def test_label_window_saves_each_annotation_immediately(project, pending_ids, monkeypatch):
    def simulate_annotator(batch, record, skip):
        first, second, third = (item.sample_id for item in batch.items[:3])
        record(first, "chair")
        skip(second)
        record(third, "table")
        record(third, None)
        raise KeyboardInterrupt

    monkeypatch.setattr(label_window, "label_in_window", simulate_annotator)
    with pytest.raises(KeyboardInterrupt):
        project.label()
    assert [record.state for record in project.records()[:3]] == ["labeled", "skipped", "pending"]
    assert [item.sample_id for item in project.pending(skipped=True).items] == pending_ids[1:]


def test_a_moved_project_needs_neither_its_pool_nor_its_cache(
    shape_files, tmp_path, get_true_label
):
    pool = shutil.copytree(shape_files / "new", tmp_path / "pool")
    Project.init(tmp_path / "p", pool, "chair,table", up_axis="z").query(8)
    shutil.rmtree(pool)
    shutil.rmtree(tmp_path / "p" / "cache")
    moved = Project((tmp_path / "p").rename(tmp_path / "a ?#%20 é"))
    moved.teach(
        {
            item.sample_id: get_true_label(item.source)
            for item in moved.export(tmp_path / "out").items
        }
    )
    assert len(moved.query(3).items) == 3
    assert len(moved.predict().rows) == 16


def test_predict_writes_one_row_per_file(labeled_project, shape_files, tmp_path):
    new = shutil.copytree(shape_files / "new", tmp_path / "new")
    (new / "empty.ply").touch()
    shutil.copy(new / "chair_12.npy", new / "chair_duplicate.npy")
    for _ in range(2):  # In the second iteration, out.csv is in the input directory.
        predictions = labeled_project.predict(new, new / "out.csv")
    assert "empty.ply" in str(predictions)

    with (new / "out.csv").open() as file:
        *valid_rows, invalid_row = csv.DictReader(file)
    assert invalid_row == {
        "source": str(new / "empty.ply"),
        "label": "",
        "confidence": "",
        "unknown_score": "",
        "closest_class": "",
    }
    assert len(valid_rows) == 17
    direct = labeled_project.model().predict(
        np.stack([read_cloud(row["source"]) for row in valid_rows])
    )
    assert [row["label"] for row in valid_rows] == direct.labels
    assert [float(row["confidence"]) for row in valid_rows] == pytest.approx(
        direct.confidence, abs=1e-4
    )


def test_predict_rejects_missing_model_and_non_csv_output(project, shape_files):
    with pytest.raises(InputError, match="no model yet"):
        project.predict(shape_files / "new")
    with pytest.raises(InputError, match=r"ends in \.csv"):
        project.predict(shape_files / "new", out=shape_files / "new" / "chair_12.npy")


def test_stored_labels_override_pool_predictions(labeled_project):
    labeled_project.teach({"chair_0": "table"})
    rows = {Path(row.source).stem: row for row in labeled_project.predict().rows}
    assert len(rows) == 48
    assert (rows["chair_0"].label, rows["chair_0"].confidence) == ("table", 1)


def test_features_and_model_are_computed_once(labeled_project, call_counts):
    first = labeled_project.predict()
    labeled_project.query(2)
    assert labeled_project.predict() == first
    assert call_counts == {"classifier": 1}
    labeled_project.teach({"chair_0": "table"})
    assert labeled_project.predict() != first
    assert call_counts == {"classifier": 2}
    assert len(list(labeled_project.path.glob("cache/model*"))) == 1


@pytest.mark.parametrize(
    "corrupt", [Path.unlink, flip_middle_byte, lambda path: path.write_bytes(b"x")]
)
def test_corrupt_caches_are_rebuilt(labeled_project, corrupt):
    expected = labeled_project.predict()
    cached = list(labeled_project.path.glob("cache/*"))
    assert len(cached) == 3  # The features, the model and the axis classifier.
    for path in cached:
        corrupt(path)
    assert labeled_project.predict() == expected


def test_feature_cache_is_keyed_by_up_axis_and_descriptor_version(
    labeled_project, call_counts, monkeypatch
):
    labeled_project.model()
    labeled_project.configure(up_axis="y")
    labeled_project.model()
    monkeypatch.setattr(backbones, "DESCRIPTOR_VERSION", backbones.DESCRIPTOR_VERSION + 1)
    labeled_project.model()
    assert call_counts == {"describe": 2, "classifier": 3}
    assert len(list(labeled_project.path.glob("cache/*.npy"))) == 3
    assert len(list(labeled_project.path.glob("cache/*"))) == 5

    monkeypatch.setattr(backbones, "DESCRIPTOR_VERSION", backbones.DESCRIPTOR_VERSION - 1)
    labeled_project.model()
    assert call_counts == {"describe": 2, "classifier": 4}


def test_corrupt_samples_are_reported_and_labels_can_be_saved(labeled_project, tmp_path):
    flip_middle_byte(next(labeled_project.path.glob("samples/*.npy")))
    shutil.rmtree(labeled_project.path / "cache")
    with pytest.raises(InputError, match=r"samples.*damaged"):
        labeled_project.query(1)
    assert labeled_project.save_labels(tmp_path / "labels.csv") == 24
