import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pc_osal import InputError, Project
from pc_osal.labeling.importers.report import Difference


def test_partial_sheet_is_imported_and_blanks_stay_pending(project, pending_ids, write_sheet):
    report = project.import_labels(
        write_sheet(zip(pending_ids, ["Chair ", "UNKNOWN", "", "skip"], strict=False))
    )
    assert (report.labeled, report.unknown, report.blank, report.skipped) == (1, 1, 1, 1)
    status = project.status()
    assert (status.labeled, status.unknown, status.skipped, status.pending) == (1, 1, 1, 21)


def test_all_errors_are_reported_together_and_nothing_is_applied(project, pending_ids, write_sheet):
    rows = [
        (pending_ids[0], "chair"),
        (pending_ids[1], "tabel"),
        ("sbbbbbbbb", "chair"),
        ("", "table"),
        (pending_ids[2], "chair"),
        (pending_ids[2], "table"),
    ]
    with pytest.raises(InputError) as error_info:
        project.import_labels(write_sheet(rows))
    message = str(error_info.value)
    assert "labels.csv has 4 errors" in message
    assert "row 3: 'tabel' is not a class. Did you mean 'table'?" in message
    assert "row 4: 'sbbbbbbbb' is not an id" in message
    assert "row 5: the label 'table' has no sample" in message
    assert f"{pending_ids[2]} is 'chair' in row 6 but 'table' in row 7" in message
    assert project.history() == []


@pytest.mark.parametrize("label", ["chair", ""])
def test_sheet_from_another_project_on_the_same_pool_is_rejected(
    shape_files, pending_ids, write_sheet, tmp_path, label
):
    other = Project.init(tmp_path / "other", shape_files / "pool", "chair,table", up_axis="z")
    with pytest.raises(InputError, match="from another project"):
        other.import_labels(write_sheet(dict.fromkeys(pending_ids, label)))


def test_an_edited_sheet_corrects_and_the_old_one_does_not_undo_it(
    project, pending_ids, write_sheet, get_labels
):
    first, second = pending_ids[:2]
    project.import_labels(write_sheet({first: "chair"}))
    assert project.import_labels(write_sheet({first: "table"})).corrected == [
        Difference(first, "chair", "table")
    ]

    continued = write_sheet({first: "chair", second: "chair"})
    report = project.import_labels(continued)
    assert get_labels(project) == {first: "table", second: "chair"}
    assert f"{first}: stays table, not chair" in str(report)

    project.import_labels(continued, overwrite=True)
    assert get_labels(project)[first] == "chair"


def test_withdrawn_label_is_restored_only_by_a_new_sheet(
    project, pending_ids, write_sheet, get_labels
):
    old = write_sheet({pending_ids[0]: "chair", pending_ids[1]: "table"})
    project.import_labels(old)
    project.teach({pending_ids[0]: None})
    assert len(project.import_labels(old).superseded) == 1
    assert get_labels(project) == {pending_ids[1]: "table"}
    assert project.import_labels(write_sheet({pending_ids[0]: "chair"})).labeled == 1


def test_neither_a_blank_nor_a_skip_erases_a_label(project, pending_ids, write_sheet, get_labels):
    project.teach({pending_ids[0]: "chair", pending_ids[1]: "table"})
    project.import_labels(write_sheet({pending_ids[0]: "", pending_ids[1]: "skipped"}))
    assert get_labels(project) == {pending_ids[0]: "chair", pending_ids[1]: "table"}


def test_unknown_from_before_a_new_class_needs_a_sheet_made_after_it(
    project, pending_ids, write_sheet, tmp_path
):
    project.teach(dict.fromkeys(pending_ids[3:], "skipped"))
    old = write_sheet({pending_ids[0]: "unknown", pending_ids[1]: "chair"})
    project.import_labels(old)
    project.configure(add_classes="bottle")

    assert len(project.import_labels(write_sheet({pending_ids[2]: "unknown"})).outdated) == 1
    project.export(tmp_path / "again")
    repeated_report = project.import_labels(old)
    assert (repeated_report.changed, len(repeated_report.outdated), repeated_report.superseded) == (
        0,
        1,
        [],
    )
    assert project.status().pending == 2
    assert (
        project.import_labels(
            write_sheet({pending_ids[0]: "unknown", pending_ids[2]: "unknown"})
        ).unknown
        == 2
    )


def test_unknowns_of_a_sheet_that_uses_the_new_class_are_final(project, pending_ids, write_sheet):
    new_class_sheet = write_sheet({pending_ids[0]: "bottle", pending_ids[1]: "unknown"})
    with pytest.raises(InputError, match="--add-classes"):
        project.import_labels(new_class_sheet)
    project.configure(add_classes="bottle")
    assert project.import_labels(new_class_sheet).changed == 2


def test_labels_by_file_name_need_no_query(project, write_sheet):
    rows = [("chair_3.npy", "chair"), ("pool/table_4", "table"), ("elsewhere.ply", "")]
    project.import_labels(write_sheet(rows, header=("File name", "label")))
    actual = {r.source.rpartition("/")[2]: r.label for r in project.records() if r.label}
    assert actual == {"chair_3.npy": "chair", "table_4.npy": "table"}


def test_adversarial_classes_round_trip_through_an_export(shape_files, tmp_path, get_labels):
    classes = ["=1+1", "-x", '<b>"a"; b', "a,b"]
    project = Project.init(tmp_path / "p", shape_files / "new", classes, up_axis="z")
    expected = {
        item.sample_id: name for item, name in zip(project.query(4).items, classes, strict=True)
    }
    project.export(tmp_path / "out")
    project.teach(expected)
    (tmp_path / "out" / "labels.csv").unlink()
    project.save_labels(tmp_path / "out" / "labels.csv")
    with (tmp_path / "out" / "labels.csv").open(encoding="utf-8-sig") as file:
        assert "'=1+1" in [row["label"] for row in csv.DictReader(file)]

    project.teach(dict.fromkeys(expected))
    assert len(project.import_labels(tmp_path / "out").superseded) == 4
    project.import_labels(tmp_path / "out", overwrite=True)
    assert get_labels(project) == expected


SPELLINGS = st.sampled_from([str, str.upper, str.title, " {} ".format])
LABELS = st.dictionaries(st.integers(0, 23), st.sampled_from(["chair", "table", "unknown", ""]))


@given(
    labels=LABELS,
    transform=SPELLINGS,
    random=st.randoms(use_true_random=False),
    has_error=st.booleans(),
)
def test_imports_are_atomic_and_idempotent_in_any_order(
    template_project,
    copy_project,
    pending_ids,
    write_sheet,
    get_labels,
    labels,
    transform,
    random,
    has_error,
):
    project = copy_project(template_project)
    rows = [(transform(pending_ids[index]), transform(label)) for index, label in labels.items()]
    rows += [*rows[:2], ("", ""), ("Total: some", "")] + [(pending_ids[0], "sofa")] * has_error
    random.shuffle(rows)
    if has_error:
        with pytest.raises(
            InputError, match=f"row {rows.index((pending_ids[0], 'sofa')) + 2}: 'sofa'"
        ):
            project.import_labels(write_sheet(rows))
        assert project.history() == []
        return
    project.import_labels(write_sheet(rows))
    expected = {pending_ids[index]: label for index, label in labels.items() if label}
    assert get_labels(project) == expected
    assert project.import_labels(write_sheet(reversed(rows))).changed == 0
    assert len(project.history()) == len(expected)
