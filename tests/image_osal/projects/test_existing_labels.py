"""Label files and embeddings that were made without this project."""

import csv
import io
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from image_osal import Project
from image_osal.cli import main
from pc_osal import InputError

NAMES = ["00123.png", "my photo.png", "7.png", "007.png"]
EXPECTED = {"00123.png": "cat", "my photo.png": "dog"}
URLS = ["/data/local-files/?d=photos/00123.png", "/data/upload/3/0a1b2c3d-my_photo.png"]


def create_project(directory, pool):
    names = sorted(path.name for path in pool.iterdir())
    vectors = np.random.default_rng(0).normal(size=(len(names) + 1, 3))
    vectors[-1] = np.nan
    np.savez(directory / "features.npz", embeddings=vectors, ids=[*names, "not in the pool"])
    return Project.init(
        directory / "project", pool, "cat,dog", embeddings=str(directory / "features.npz")
    )


@pytest.fixture
def project(tmp_path):
    (tmp_path / "pool").mkdir()
    for index, name in enumerate(NAMES):
        Image.new("RGB", (8, 8), (index, 0, 0)).save(tmp_path / "pool" / name)
    return create_project(tmp_path, tmp_path / "pool")


def import_text(project, text):
    (path := project.path.parent / "labels").write_text(text)
    project.import_labels(path)
    return {Path(record.source).name: record.label for record in project.records()}


def create_result(name, kind, value):
    return {"from_name": name, "type": kind, "value": {kind.replace("textarea", "text"): value}}


def format_tasks(*result_lists):
    return json.dumps(
        [
            {"data": {"image": url}, "annotations": [{"result": results}]}
            for url, results in zip(URLS, result_lists, strict=False)
        ]
    )


def create_records(*values, **fields):
    return [
        {"image": url, "annotation_id": 1, "batch": "b1", "species": value, **fields}
        for url, value in zip(URLS, values, strict=False)
    ]


def format_csv(records):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
    writer.writeheader()
    for record in records:
        writer.writerow({k: json.dumps(v) if type(v) is list else v for k, v in record.items()})
    return text.getvalue()


TAXONOMIES = [[["animal", "cat"]], [["animal", "dog", "poodle"]]]
QUALITY = create_result("quality", "choices", ["blurred"])
FILES = {
    "json": format_tasks(
        *([QUALITY, create_result("species", "choices", [name])] for name in ("cat", "dog"))
    ),
    "json taxonomy": format_tasks(*([create_result("t", "taxonomy", v)] for v in TAXONOMIES)),
    "min": json.dumps(create_records("cat", "dog")),
    "min taxonomy": json.dumps(create_records(*([{"taxonomy": v}] for v in TAXONOMIES))),
    "csv": format_csv(create_records("cat", "dog")),
    "csv taxonomy": format_csv(create_records(*([{"taxonomy": v}] for v in TAXONOMIES))),
    "cvat": '<annotations><image name="images/00123.png"><tag label="cat"/></image>'
    '<image name="my photo.png"><tag label="dog"/></image></annotations>',
    "filepath": "id,filepath,ground_truth\n1,/other/00123.png,cat\n2,/other/my photo.png,dog\n",
    "unpadded": "filename,label\n123,cat\nMY PHOTO.PNG,dog\n",
}


@pytest.mark.parametrize("kind", FILES)
def test_labels_under_the_original_file_names_are_imported(project, kind):
    assert import_text(project, FILES[kind]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            format_tasks([create_result("box", "rectanglelabels", ["cat"])]),
            "'box' has an unsupported value",
        ),
        (
            format_tasks([create_result("words", "textarea", ["cat"])]),
            "'words' has an unsupported value",
        ),
        (
            format_tasks([create_result("label", "choices", ["cat"])], [QUALITY]),
            "'quality' has an unsupported value",
        ),
        (json.dumps(create_records("cat", [{"rating": 3}])), "'species' has an unsupported value"),
        (json.dumps(create_records("lion")), "one question .* got 'batch', 'species'"),
        (json.dumps(create_records("cat", label="dog")), "one question .* got 'species', 'label'"),
        (
            '<annotations><image name="7.png"><mask/></image></annotations>',
            "<mask> has no 'label' attribute",
        ),
        ("filename,label\n7,cat\n", "'7' matches 2 files"),
    ],
    ids=range(8),
)
def test_ambiguous_annotation_error_names_annotation(project, text, cause):
    with pytest.raises(InputError, match=cause):
        import_text(project, text)
    assert project.history() == []


def test_notes_are_imported_from_label_studio_and_cvat(project):
    note = create_result("why", "textarea", ["whiskers"])
    import_text(project, format_tasks([create_result("label", "choices", ["cat"]), note]))
    import_text(
        project,
        '<annotations><image name="7.png"><tag label="dog"><attribute name="note">far</attribute>'
        "</tag></image></annotations>",
    )
    assert list(project.get_notes().values()) == [["whiskers"], ["far"]]


def test_editing_subcommands_update_the_project(project, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_text(FILES["unpadded"])
    for line in (
        "import project labels.csv",
        "correct project 007 dog",
        "configure project --rename-classes cat=feline dog=canine --add-classes fox,owl",
        "configure project --merge-classes canine=fox --remove-classes owl",
        "remove project 7.png",
        "revert project labels.csv",
        "revert project",
    ):
        main(line.split())
    assert "labels.csv  (reverted)" in capsys.readouterr().out
    status = project.status()
    assert (status.samples, status.classes) == (3, {"feline": 0, "fox": 1})


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("label_studio_renamed/min.json", "cat dog cat dog"),
        ("own_tool_exports/annotations.xml", "cat dog cat dog"),
        ("own_tool_exports/ls.json", "cat dog cat dog"),
        ("fiftyone_csv/labels.csv", "cat dog cat dog"),
        ("leading_zeros/labels.csv", "cat cat dog"),
        ("leading_zeros/shown_padded.xlsx", "cat cat dog"),
    ],
)
def test_reported_label_files_give_the_expected_labels(name, expected, tmp_path):
    path = Path(os.environ.get("PC_OSAL_TEST_DATA", ""), "reported/imports", name)
    if not path.exists():
        pytest.skip("PC_OSAL_TEST_DATA lacks reported/imports")
    project = create_project(tmp_path, shutil.copytree(path.parent / "pool", tmp_path / "pool"))
    project.import_labels(path)
    assert [r.label for r in sorted(project.records(), key=lambda r: r.source)] == expected.split()


def test_labels_move_to_a_project_with_another_image_size(project, tmp_path):
    import_text(project, FILES["unpadded"])
    project.save_labels(tmp_path / "labels.csv")
    pool, embeddings = (tmp_path / "pool").rename(tmp_path / "moved"), tmp_path / "features.npz"
    other = Project.init(tmp_path / "other", pool, "cat,dog", embeddings=embeddings, image_size=16)
    assert import_text(other, (tmp_path / "labels.csv").read_text()) == EXPECTED
