from uuid import uuid4

import pytest

from pc_osal import InputError
from pc_osal.labeling.projects.label_writes import LabelWrite, apply_write
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.records import BULK_ORIGIN
from pc_osal.viewing import label_window


@pytest.fixture
def write_label(project, pending_ids):
    def commit_write(value, replaces=None, write_id=None, class_revision=2):
        request = LabelWrite(
            write_id or uuid4().hex, pending_ids[0], value, replaces, class_revision
        )
        with Store(project.path).begin_write() as tables:
            return apply_write(tables, request, "app", "ann")

    return commit_write


def get_first_state(project):
    record = project.records()[0]
    return record.label or record.state


def test_a_write_requires_the_current_version(project, write_label):
    assert write_label("chair", write_id="first") == "stored"
    assert write_label("table") == "conflict"
    assert write_label("chair") == "unchanged"
    assert write_label("table", replaces="first") == "stored"
    assert write_label("pending", replaces="first") == "conflict"
    assert write_label("chair", write_id="first") == "stored"
    assert [(e.answer, e.annotator) for e in project.history()] == [
        ("chair", "ann"),
        ("table", "ann"),
    ]


def test_a_label_replaces_a_withdrawn_one(project, pending_ids, write_label):
    project.teach({pending_ids[0]: "chair"})
    project.teach({pending_ids[0]: None})
    assert (write_label("table"), get_first_state(project)) == ("stored", "table")


@pytest.mark.parametrize(
    ("change", "value", "outcome", "state"),
    [
        ({"add_classes": "sofa"}, "unknown", "outdated", "pending"),
        ({"add_classes": "sofa"}, "chair", "stored", "chair"),
        ({"rename_classes": {"chair": "seat"}}, "chair", "stored", "seat"),
        ({"rename_classes": {"chair": "seat"}}, "unknown", "stored", "unknown"),
        ({"remove_classes": "chair"}, "chair", "class_removed", "pending"),
    ],
)
def test_a_write_uses_the_classes_that_were_shown(
    project, write_label, change, value, outcome, state
):
    project.configure(**change)
    assert (write_label(value), get_first_state(project)) == (outcome, state)


def test_invalid_writes_store_nothing(project, pending_ids, write_label):
    for arguments in {"value": "sofa"}, {"value": "chair", "class_revision": 3}:
        with pytest.raises(InputError, match="revision"):
            write_label(**arguments)
    project.remove_samples(pending_ids[0])
    assert write_label("chair") == "sample_removed"
    assert project.history() == []


def test_the_window_does_not_overwrite_a_concurrent_label(
    project, pending_ids, get_labels, monkeypatch, caplog
):
    def simulate_annotator(batch, record, skip, **options):
        project.teach({pending_ids[0]: "table"}, annotator="bob")
        record(pending_ids[0], "chair")
        record(pending_ids[0], None)
        record(pending_ids[1], "chair")

    monkeypatch.setattr(label_window, "label_in_window", simulate_annotator)
    project.label(annotator=" ann ")
    assert get_labels(project) == {pending_ids[0]: "table", pending_ids[1]: "chair"}
    assert [entry.annotator for entry in project.history()] == ["bob", "ann"]
    assert "another command has changed the label" in caplog.text


def test_import_records_the_annotator_of_rows_without_a_name(project, pending_ids, write_sheet):
    rows = zip(pending_ids, ["chair"] * 3, ["", "browser-1x2y", "bob"], strict=False)
    project.import_labels(write_sheet(rows, ("sample_id", "label", "annotator")), annotator="ann")
    assert [entry.annotator for entry in project.history()] == ["ann", "ann", "bob"]


def test_an_unprintable_annotator_is_rejected(project, pending_ids):
    with pytest.raises(InputError, match="`annotator` must"):
        project.teach({pending_ids[0]: "chair"}, annotator="a\0")


def test_bulk_accepted_labels_are_treated_as_supplied_in_estimates(project, get_true_label):
    labels = {item.sample_id: get_true_label(item.source) for item in project.pending().items}
    project.teach(labels, BULK_ORIGIN)
    project.configure(rename_classes={"chair": "seat"})
    assert project.update_estimates().estimates["table"]["precision"] is None
    project.teach({record.sample_id: record.label for record in project.records()})
    assert project.update_estimates().estimates["table"]["precision"] is not None
