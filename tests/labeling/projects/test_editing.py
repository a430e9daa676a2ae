"""Renaming, merging and removing classes, and removing samples."""

from pathlib import Path

import numpy as np
import pytest

from pc_osal import InputError


def test_a_rename_changes_labels_predictions_and_older_sheets(
    project, pending_ids, fill_sheet, get_labels, tmp_path, skip_rendering
):
    project.teach({pending_ids[0]: "chair", pending_ids[1]: "table", pending_ids[2]: "unknown"})
    project.query(4)
    project.export(tmp_path / "out")
    project.configure(rename_classes={"Chair": "seat", "table": "chair"})
    project.import_labels(
        fill_sheet(tmp_path / "out", {pending_ids[3]: "chair", pending_ids[4]: "unknown"})
    )
    expected = ["seat", "chair", "unknown", "seat", "unknown"]
    assert get_labels(project) == dict(zip(pending_ids, expected, strict=False))
    assert {item.prediction for item in project.batch().items} <= {"seat", "chair"}
    assert {row.label for row in project.predict().rows} == {"seat", "chair", "unknown"}
    assert [(e.answer, e.origin) for e in project.history() if e.sample_id == pending_ids[0]] == [
        ("chair", "teach"),
        ("seat", "rename chair"),
    ]


def test_a_merge_adds_the_labels_and_keeps_unknowns(labeled_project):
    before = labeled_project.status()
    labeled_project.configure(merge_classes={"table": "chair"})
    after = labeled_project.status()
    assert (after.classes, after.unknown) == ({"chair": before.labeled}, before.unknown)


def test_removing_a_mistyped_class_restores_the_unknowns(labeled_project):
    before = labeled_project.records()
    labeled_project.configure(add_classes="sofs")
    labeled_project.configure(remove_classes="sofs")
    assert labeled_project.records() == before


@pytest.mark.parametrize("is_separate", [False, True])
def test_labels_of_a_removed_class_are_pending_until_kept_as_unknown(
    labeled_project, pending_ids, write_sheet, is_separate
):
    before = labeled_project.status()
    labeled_project.configure(remove_classes="table", keep_unknown=not is_separate)
    if is_separate:
        assert labeled_project.status().pending == before.classes["table"]
        labeled_project.configure(keep_unknown=True)
    assert labeled_project.status().unknown == before.unknown + before.classes["table"]
    assert "'table' was removed" in str(
        labeled_project.import_labels(write_sheet({pending_ids[0]: "table"}))
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"rename_classes": {"chiar": "seat"}}, "Did you mean 'chair'"),
        ({"rename_classes": {"chair": "Table"}}, "--merge-classes"),
        ({"rename_classes": {"chair": "unknown"}}, "cannot be a class"),
        ({"merge_classes": {"chair": "chair"}}, "both 'chair'"),
        ({"remove_classes": "chair,table"}, "at least one class"),
    ],
)
def test_an_invalid_class_edit_changes_nothing(labeled_project, edit, message):
    before = labeled_project.history()
    with pytest.raises(InputError, match=message):
        labeled_project.configure(**edit)
    assert (labeled_project.classes, labeled_project.history()) == (["chair", "table"], before)


def test_removed_samples_are_not_counted_queried_predicted_or_imported(
    labeled_project, shape_files, write_sheet
):
    labeled = next(record for record in labeled_project.records() if record.label == "chair")
    annotated = {record.source for record in labeled_project.records()}
    unlabeled = next(p for p in sorted((shape_files / "pool").iterdir()) if str(p) not in annotated)
    labeled_project.remove_samples([labeled.sample_id, unlabeled.name])
    assert (labeled_project.status().samples, len(labeled_project.records())) == (46, 23)
    removed = {labeled.source, str(unlabeled)}
    for sources in (
        [row.source for row in labeled_project.predict().rows],
        [item.source for item in labeled_project.query(100).items + labeled_project.batch(1).items],
    ):
        assert (len(sources), removed & set(sources)) == (46, set())
    assert "was removed" in str(
        labeled_project.import_labels(write_sheet({labeled.sample_id: "table"}))
    )
    with pytest.raises(InputError, match="was removed"):
        labeled_project.teach({labeled.sample_id: "table"})
    assert [e.answer for e in labeled_project.history() if e.sample_id == labeled.sample_id] == [
        "chair",
        "",
    ]

    assert set(labeled_project.add(shape_files / "pool").still_removed) == removed
    assert labeled_project.add(labeled.source).restored == 1
    assert labeled in labeled_project.records()


def test_remove_accepts_directory_or_multi_sample_file_and_is_atomic(
    project, shape_files, tmp_path
):
    clouds = [np.load(path) for path in sorted((shape_files / "new").iterdir())[:3]]
    np.save(tmp_path / "stack.npy", clouds)
    project.add([shape_files / "new", tmp_path / "stack.npy"])
    with pytest.raises(InputError, match="neither an id"):
        project.remove_samples([shape_files / "new", "missing"])
    assert len(project.remove_samples([shape_files / "new", tmp_path / "stack.npy"])) == 16 + 3
    with pytest.raises(InputError, match="Cannot remove all 48"):
        project.remove_samples(shape_files / "pool")
    assert Path(tmp_path / "stack.npy").exists()
