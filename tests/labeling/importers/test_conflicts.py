"""Conflict resolution between two decisions on a sample, and reverting an import."""

import csv
import json
import os
import shutil
from datetime import UTC, datetime

import pytest

from pc_osal import InputError

pytestmark = pytest.mark.usefixtures("skip_rendering")
WITH_AND_WITHOUT_EXPORT_ID = pytest.mark.parametrize("keep_columns", [True, False])


@WITH_AND_WITHOUT_EXPORT_ID
def test_a_second_export_does_not_validate_the_first_sheets_unknowns(
    project, pending_ids, fill_sheet, tmp_path, keep_columns
):
    project.export(tmp_path / "first")
    project.configure(add_classes="sofa")
    project.export(tmp_path / "second")
    labels = {pending_ids[0]: "unknown", pending_ids[1]: "chair"}
    report = project.import_labels(fill_sheet(tmp_path / "first", labels, keep_columns))
    assert (report.labeled, report.unknown, len(report.outdated)) == (1, 0, 1)

    shutil.copy(fill_sheet(tmp_path / "second", labels, keep_columns), tmp_path / "second")
    assert project.import_labels(tmp_path / "second").unknown == 1


@WITH_AND_WITHOUT_EXPORT_ID
@pytest.mark.parametrize("correction", ["table", "unknown", "skipped", "pending"])
def test_an_older_sheet_does_not_override_a_correction(
    project, pending_ids, fill_sheet, tmp_path, keep_columns, correction
):
    project.export(tmp_path / "out")
    project.teach({pending_ids[0]: correction})
    path = fill_sheet(
        tmp_path / "out", {pending_ids[0]: "chair", pending_ids[1]: "chair"}, keep_columns
    )
    report = project.import_labels(path)
    assert f"{pending_ids[0]}: stays {correction}, not chair" in str(report)
    assert [record.answer for record in project.records()[:2]] == [correction, "chair"]
    project.import_labels(path, overwrite=True)
    assert project.records()[0].answer == "chair"


@WITH_AND_WITHOUT_EXPORT_ID
def test_only_a_later_export_restores_a_withdrawn_label(
    project, pending_ids, fill_sheet, get_labels, tmp_path, keep_columns
):
    project.export(tmp_path / "first")
    labels = {pending_ids[0]: "chair", pending_ids[1]: "table"}
    project.import_labels(fill_sheet(tmp_path / "first", labels, keep_columns))
    project.teach({pending_ids[0]: None})
    project.export(tmp_path / "second")
    project.import_labels(
        fill_sheet(tmp_path / "first", labels | {pending_ids[2]: "chair"}, keep_columns)
    )
    assert get_labels(project) == {pending_ids[1]: "table", pending_ids[2]: "chair"}
    assert project.import_labels(fill_sheet(tmp_path / "second", labels, keep_columns)).labeled == 1


def test_an_extended_list_of_file_names_does_not_restore_a_withdrawn_label(project, write_sheet):
    header = ("file", "label")
    project.import_labels(write_sheet({"chair_0": "chair"}, header))
    project.teach({"chair_0": None})
    report = project.import_labels(write_sheet({"chair_0": "chair", "chair_1": "chair"}, header))
    assert (report.labeled, len(report.superseded)) == (1, 1)


def test_a_file_written_before_a_correction_is_older(project, write_sheet):
    path = write_sheet({"chair_0": "table"}, ("file", "label"))
    project.teach({"chair_0": "chair"})
    assert len(project.import_labels(path).superseded) == 1


def test_later_version_of_a_sheet_takes_precedence(
    project, pending_ids, fill_sheet, get_labels, tmp_path
):
    project.export(tmp_path / "out")
    paths = [
        fill_sheet(tmp_path / "out", {pending_ids[0]: label}) for label in ("unknown", "chair")
    ]
    os.utime(paths[0], (0, paths[1].stat().st_mtime - 1))
    project.import_labels(paths[1])
    project.import_labels(paths[0])
    assert get_labels(project) == {pending_ids[0]: "chair"}
    project.import_labels(fill_sheet(tmp_path / "out", {pending_ids[0]: "table"}))
    assert get_labels(project) == {pending_ids[0]: "table"}
    project.import_labels(fill_sheet(tmp_path / "out", {pending_ids[0]: "pending"}))
    assert get_labels(project) == {}


def test_label_studio_annotations_are_dated_individually(
    project, pending_ids, get_labels, tmp_path
):
    project.export(tmp_path / "out", "label-studio")
    tasks = json.loads((tmp_path / "out" / "tasks.json").read_text())
    data = {task["data"]["sample_id"]: task["data"] for task in tasks}

    def create_annotation(sample_id):
        return data[sample_id] | {"label": "chair", "updated_at": datetime.now(UTC).isoformat()}

    earlier = create_annotation(pending_ids[0])
    project.teach(dict.fromkeys(pending_ids[:2], "table"))
    later = create_annotation(pending_ids[1])
    project.status()
    (tmp_path / "min.json").write_text(json.dumps([earlier, later]))
    project.import_labels(tmp_path / "min.json")
    assert get_labels(project) == {pending_ids[0]: "table", pending_ids[1]: "chair"}


def test_an_edited_table_of_labels_corrects_only_what_has_not_changed_since(
    project, pending_ids, get_labels, tmp_path
):
    project.teach(dict.fromkeys(pending_ids[:2], "table"))
    project.teach(dict.fromkeys(pending_ids[:2], "chair"))
    project.save_labels(path := tmp_path / "labels.csv")
    project.teach({pending_ids[1]: "unknown"})
    path.write_bytes(path.read_bytes().replace(b",chair,", b",table,"))
    project.import_labels(path)
    assert get_labels(project) == {pending_ids[0]: "table", pending_ids[1]: "unknown"}


def test_predictions_are_rejected_and_an_accepted_import_can_be_reverted(
    labeled_project, pending_ids, tmp_path
):
    labeled_project.predict(out=(path := tmp_path / "predictions.csv"))
    labeled_project.teach({pending_ids[0]: "skipped"})
    before = labeled_project.records()
    with pytest.raises(InputError, match=r"predictions.*--accept-predictions"):
        labeled_project.import_labels(path)
    report = labeled_project.import_labels(path, accept_predictions=True)
    assert (report.changed, len(report.superseded), labeled_project.status().unlabeled) == (
        24,
        1,
        0,
    )
    assert labeled_project.revert_import(path).restored_count == 24
    assert labeled_project.records() == before
    assert len(labeled_project.query(100).items) == 24


def test_a_revert_keeps_later_decisions_and_the_history(
    project, pending_ids, write_sheet, get_labels
):
    project.teach({pending_ids[0]: "table"})
    project.status()
    header = ("sample_id", "label", "note")
    project.import_labels(
        write_sheet([(key, "chair", "a note") for key in pending_ids[:3]], header)
    )
    project.teach({pending_ids[1]: "unknown"})
    project.configure(rename_classes={"table": "desk"})
    report = project.revert_import(1)
    assert (report.restored_count, report.superseded_count) == (2, 1)
    assert get_labels(project) == {pending_ids[0]: "desk", pending_ids[1]: "unknown"}
    assert project.get_notes() == {}
    assert [
        (e.answer, e.import_number) for e in project.history() if e.sample_id == pending_ids[0]
    ] == [
        ("table", None),
        ("chair", 1),
        ("desk", None),
    ]
    for number, cause in (1, "already reverted"), (2, "no import '2'"):
        with pytest.raises(InputError, match=cause):
            project.revert_import(number)


def test_notes_are_stored_once_and_shown(project, pending_ids, write_sheet, tmp_path):
    rows = [(pending_ids[0], "chair", "'=broken leg"), (pending_ids[1], "", "two objects")]
    path = write_sheet(rows, ("sample_id", "label", "Note"))
    assert f"{pending_ids[1]}: 'two objects'" in str(project.import_labels(path))
    project.save_labels(tmp_path / "labels.csv")
    for repeated in path, tmp_path / "labels.csv":
        assert project.import_labels(repeated).import_number is None
    assert project.get_notes() == {pending_ids[0]: ["=broken leg"], pending_ids[1]: ["two objects"]}
    with (tmp_path / "labels.csv").open(encoding="utf-8-sig") as file:
        notes = [row["note"] for row in csv.DictReader(file)]
    assert notes[:3] == ["'=broken leg", "two objects", ""]
