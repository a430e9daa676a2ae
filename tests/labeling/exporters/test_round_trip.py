"""Round trips: export in each format, annotate, and import."""

import csv
import json
import shutil
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from pc_osal.labeling.project import Project


@pytest.fixture(scope="module")
def queried_project(tmp_path_factory, make_batch, adversarial_classes):
    """One pending shape for each class, one for `unknown` and one to leave unlabeled."""
    directory = tmp_path_factory.mktemp("round-trip")
    clouds = make_batch(len(adversarial_classes) + 2).samples
    (directory / "pool").mkdir()
    for number, cloud in enumerate(clouds):
        np.save(directory / "pool" / f"={number} <b>&.npy", cloud)
    project = Project.init(
        directory / "project",
        directory / "pool",
        adversarial_classes,
        up_axis="z",
        preset="instant",
    )
    project.query(len(clouds))
    return directory / "project"


@pytest.fixture
def project(queried_project, tmp_path):
    return Project(shutil.copytree(queried_project, tmp_path / "project"))


@pytest.fixture
def expected_labels(project):
    ids = [item.sample_id for item in project.pending().items]
    return dict(zip(ids, [*project.classes, "unknown", None], strict=True))


def assert_imported_labels(project, file, expected):
    project.import_labels(file)
    assert {item.sample_id: item.label for item in project.batch().items} == expected
    assert [expected[item.sample_id] for item in project.pending(skipped=True).items] == [None]


def test_spreadsheet_round_trip(project, expected_labels, tmp_path):
    project.export(tmp_path / "out")
    sheet = tmp_path / "out" / "labels.csv"
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    filled = [[sample_id, expected_labels[sample_id], *rest] for sample_id, _, *rest in rows]
    with sheet.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *reversed(filled)])
    assert_imported_labels(project, sheet, expected_labels)


def test_page_round_trip(project, expected_labels, tmp_path, open_page):
    project.export(tmp_path / "out")
    keys = {name: str(key) for key, name in enumerate(project.classes, start=1)}
    keys |= {"unknown": "u", None: "s"}
    page = open_page(tmp_path / "out")
    page.fill("#note", 'label; "odd",\tone')
    page.keyboard.press("Enter")
    for _ in expected_labels:
        page.keyboard.press(keys[expected_labels[page.inner_text("#sample-id")]])
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    assert_imported_labels(project, Path(download.value.path()), expected_labels)
    assert project.status().skipped == 1
    assert list(project.get_notes().values()) == [['label; "odd",\tone']]


def label_and_download_sheet(page, keys):
    for key in keys.split():
        page.keyboard.press(key)
    with page.expect_download() as download:
        page.keyboard.press("Control+s")
    return Path(download.value.path())


@pytest.mark.parametrize("is_reversed", [False, True])
def test_undo_and_skip_retract_a_label_in_any_import_order(
    project, tmp_path, open_page, is_reversed
):
    project.export(tmp_path / "out")
    page = open_page(tmp_path / "out")
    files = [label_and_download_sheet(page, keys) for keys in ("u u u", "Backspace ArrowLeft s")]
    for file in files[::-1] if is_reversed else files:
        project.import_labels(file)
    status = project.status()
    assert (status.unknown, status.skipped, status.pending) == (1, 1, status.samples - 2)


def test_an_undo_does_not_retract_another_browsers_label(project, tmp_path, open_page):
    project.export(tmp_path / "out")
    page = open_page(tmp_path / "out")
    project.import_labels(label_and_download_sheet(page, "u u"))
    page.evaluate("localStorage.clear()")
    page.reload()
    report = project.import_labels(label_and_download_sheet(page, "s 1 Backspace"))
    assert (len(report.superseded), project.status().unknown) == (2, 2)


def test_a_page_exported_again_does_not_restore_a_withdrawn_label(project, tmp_path, open_page):
    project.export(tmp_path / "out")
    page = open_page(tmp_path / "out")
    sample_id = page.inner_text("#sample-id")
    project.import_labels(label_and_download_sheet(page, "1"))
    project.teach({sample_id: None})
    project.export(tmp_path / "out")
    page.reload()
    assert len(project.import_labels(label_and_download_sheet(page, "")).superseded) == 1
    assert project.import_labels(label_and_download_sheet(page, "ArrowLeft 1")).labeled == 1


@pytest.mark.parametrize("export_format", ["JSON", "JSON_MIN", "CSV"])
def test_label_studio_round_trip_through_its_converter(
    project, expected_labels, tmp_path, export_format
):
    sdk = pytest.importorskip("label_studio_sdk.converter")
    project.export(tmp_path / "out", "label-studio")
    tasks = json.loads((tmp_path / "out" / "tasks.json").read_text())
    for number, task in enumerate(tasks, start=1):
        label = expected_labels[task["data"]["sample_id"]]
        region = {"from_name": "label", "to_name": "image", "type": "choices"}
        result = [region | {"value": {"choices": [label]}}] if label else []
        annotation = {"id": number, "completed_by": 1, "was_cancelled": not label, "result": result}
        task.update(id=number, annotations=[annotation])
    (tmp_path / "annotated.json").write_text(json.dumps(tasks))

    config = (tmp_path / "out" / "config.xml").read_text(encoding="utf-8")
    converter = sdk.Converter(config, str(tmp_path), download_resources=False)
    converter.convert(
        str(tmp_path / "annotated.json"), str(tmp_path / "back"), export_format, is_dir=False
    )
    [exported] = (tmp_path / "back").iterdir()
    assert_imported_labels(project, exported, expected_labels)


def test_cvat_round_trip(project, expected_labels, tmp_path):
    project.export(tmp_path / "out", "cvat")
    offered = {label["name"] for label in json.loads((tmp_path / "out/labels.json").read_text())}
    assert offered == set(expected_labels.values()) - {None}
    root = ElementTree.Element("annotations")
    with zipfile.ZipFile(tmp_path / "out" / "images.zip") as archive:
        for index, name in enumerate(archive.namelist()):
            image = ElementTree.SubElement(root, "image", id=str(index), name=name)
            if label := expected_labels[Path(name).stem]:
                ElementTree.SubElement(image, "tag", label=label, source="manual")
    with zipfile.ZipFile(tmp_path / "back.zip", "w") as archive:
        archive.writestr("annotations.xml", ElementTree.tostring(root, "utf-8"))
    assert_imported_labels(project, tmp_path / "back.zip", expected_labels)
