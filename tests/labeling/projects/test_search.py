import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from pc_osal.cli.main import main
from pc_osal.clouds import backbones
from pc_osal.clouds.presets import PRESETS
from pc_osal.errors import InputError
from pc_osal.labeling.cloud_modality import ShapeModality
from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.project import Project
from pc_osal.labeling.projects import duplicate_groups, search_results
from pc_osal.models import duplicates
from pc_osal.models.backbone import Backbone


def get_names(found):
    return [Path(row.source).stem for row in found]


def get_classes(found):
    return [name.partition("_")[0] for name in get_names(found)]


def get_groups(found):
    groups = {}
    for row, name in zip(found, get_names(found), strict=True):
        groups.setdefault(row.group, set()).add(name)
    return sorted(map(sorted, groups.values()))


def is_descending(found):
    scores = [row.score for row in found]
    return scores == sorted(scores, reverse=True)


@pytest.mark.parametrize("fixture", ["project", "labeled_project"])
def test_similar_takes_an_id_a_name_or_a_new_file(fixture, request, shape_files):
    project = request.getfixturevalue(fixture)
    found = project.find_samples("similar:bottle_3.npy")
    assert len(found) == 20
    assert is_descending(found)
    assert (get_names(found)[0], found[0].score) == ("bottle_3", pytest.approx(1, abs=1e-5))
    assert project.find_samples(f"similar:{found[0].sample_id}").rows == found.rows
    new = project.find_samples(f"similar:{shape_files / 'new' / 'airplane_13.npy'}", 5)
    assert get_classes(new) == ["airplane"] * 5


def test_similar_reads_a_file_that_only_shares_a_samples_name(
    project, shape_files, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    x, y, z = np.load(shape_files / "pool" / "airplane_2.npy").T
    np.save("chair_1.npy", 40 * np.stack([x, z, -y], 1))
    assert get_names(project.find_samples("similar:chair_1.npy", 1, up_axis="y")) == ["airplane_2"]


def test_predicted_agrees_with_predict(labeled_project):
    expected = labeled_project.predict().rows
    for name in "chair", "table", "unknown":
        found = labeled_project.find_samples(f"Predicted: {name.upper()}")
        assert {row.source for row in found} == {r.source for r in expected if r.label == name}
        assert {row.prediction for row in found} == {name}
        assert is_descending(found)


def test_labeled_lists_the_stored_labels(labeled_project, get_labels):
    labels = get_labels(labeled_project)
    for name in "chair", "unknown":
        found = labeled_project.find_samples(f"labelled:{name}")
        assert {row.sample_id for row in found} == {key for key in labels if labels[key] == name}
        assert {row.label for row in found} == {name}


def test_uncertain_ranks_the_unlabeled_by_confidence(labeled_project):
    labeled = {record.source for record in labeled_project.records()}
    rows = [row for row in labeled_project.predict().rows if row.source not in labeled]
    expected = sorted(rows, key=lambda row: row.confidence)[:5]
    found = labeled_project.find_samples("uncertain", 5)
    assert [row.source for row in found] == [row.source for row in expected]
    assert [row.score for row in found] == pytest.approx(
        [1 - row.confidence for row in expected], abs=1e-5
    )


def test_mislabeled_ranks_wrong_labels_first(labeled_project):
    labeled_project.teach({"chair_0": "table", "bottle_0": "chair"})
    found = labeled_project.find_samples("mislabeled")
    assert {(Path(row.source).stem, row.label, row.prediction) for row in found.rows[:2]} == {
        ("chair_0", "table", "chair"),
        ("bottle_0", "chair", "unknown"),
    }


def test_duplicates_lists_identical_files_and_transformed_copies(project, shape_files, tmp_path):
    shutil.copy(shape_files / "pool" / "table_1.npy", tmp_path / "identical.npy")
    np.savetxt(tmp_path / "scaled.xyz", 25.4 * np.load(shape_files / "pool" / "chair_2.npy") + 300)
    project.add([tmp_path / "identical.npy", tmp_path / "scaled.xyz"])
    found = project.find_samples("duplicates")
    assert get_groups(found) == [["chair_2", "scaled"], ["identical", "table_1"]]
    assert project.find_samples("duplicates:2").rows == found.rows[2:]
    project.remove_samples("scaled.xyz")
    (tmp_path / "identical.npy").unlink()
    assert project.find_samples("duplicates").rows == []


def test_clusters_separate_the_unknown_classes(labeled_project):
    found = labeled_project.find_samples("clusters")
    unknown = labeled_project.find_samples("predicted:unknown")
    assert sorted(get_names(found)) == sorted(get_names(unknown))
    assert all(len({name[:3] for name in group}) == 1 for group in get_groups(found))
    assert [(r.group, -r.score) for r in found] == sorted((r.group, -r.score) for r in found)
    leaders = {row.group: row for row in reversed(found.rows)}
    assert set(labeled_project.find_samples("clusters", len(leaders))) == set(leaders.values())


def test_removed_samples_never_appear(labeled_project):
    labeled_project.teach({"chair_0": "table"})
    labeled_project.remove_samples([f"{name}_{i}" for name in ("chair", "bottle") for i in (0, 1)])
    for selector in (
        *("similar:chair_2", "predicted:chair", "labeled:table"),
        *("uncertain", "mislabeled", "clusters"),
    ):
        names = get_names(labeled_project.find_samples(selector, 100))
        assert not {"chair_0", "chair_1", "bottle_0", "bottle_1"} & set(names)


def test_text_ranks_by_the_product_with_the_encoded_text(labeled_project, monkeypatch):
    with pytest.raises(InputError, match=r"preset 'instant'.*similar:FILE_OR_ID"):
        labeled_project.find_samples("text:a bottle")
    extractor = backbones.create_descriptor(True)
    sources = sorted(row.source for row in labeled_project.predict().rows)
    features = extractor(torch.tensor(np.stack([*map(np.load, sources)])))
    vector = features[["bottle" in Path(source).name for source in sources]].mean(0)
    vector -= features.mean(0)
    mock = replace(extractor, encode_text=lambda texts: {"a: bottle": vector[None]}[texts[0]])
    monkeypatch.setattr(Backbone, "extractor", mock)
    found = labeled_project.find_samples("text:a: bottle", 8)
    assert get_classes(found) == ["bottle"] * 8
    assert is_descending(found)


def test_mislabeled_is_empty_if_only_class_names_give_a_model(project, monkeypatch):
    monkeypatch.setattr("pc_osal.labeling.projects.learning.LearningSession.has_model", True)
    assert project.find_samples("mislabeled").rows == []
    project.teach({"bottle_0": "unknown"})
    assert project.find_samples("mislabeled").rows == []


def test_every_selector_works_with_a_network(labeled_project, shape_files, monkeypatch):
    monkeypatch.setattr(PRESETS["cpu"].training, "max_steps", 2)
    labeled_project.configure(preset="cpu")
    labeled_project.teach({"chair_0": "table"})
    assert get_names(labeled_project.find_samples("mislabeled", 1)) == ["chair_0"]
    assert get_names(labeled_project.find_samples("similar:table_4", 1)) == ["table_4"]
    assert len(labeled_project.find_samples("uncertain")) == 20
    rejected = {row.source for row in labeled_project.predict().rows if row.label == "unknown"}
    assert {row.source for row in labeled_project.find_samples("clusters")} == rejected


def test_a_project_with_embeddings_searches_those(shape_files, tmp_path):
    files = sorted((shape_files / "pool").iterdir())
    new_file, generator = shape_files / "new" / "chair_12.npy", np.random.default_rng(0)
    vectors = 5 * np.eye(4)[np.arange(48) % 4] + generator.normal(0, 0.3, (48, 4))
    embeddings = Embeddings(vectors, [file.name for file in files])
    project = Project.init(tmp_path / "project", files, "chair", embeddings=embeddings)
    found = project.find_samples(
        f"similar:{new_file}", 12, embeddings=Embeddings(vectors[:1], [new_file.name])
    )
    assert set(get_names(found)) == {file.stem for file in files[::4]}
    assert project.find_samples(f"similar:{files[0]}", 1)[0].source == str(files[0])
    with pytest.raises(InputError, match="--embeddings"):
        project.find_samples(f"similar:{new_file}")
    with pytest.raises(InputError, match="your own embeddings"):
        project.find_samples("text:a chair")


@pytest.mark.parametrize(
    ("selector", "message"),
    [
        ("duplicate", "Did you mean 'duplicates'"),
        ("similar:", "similar:FILE_OR_ID"),
        ("uncertain:5", "Expected the selector uncertain"),
        ("clusters:x", r"clusters\[:GROUP\]"),
        ("clusters:99", "no group 99"),
        ("labeled:chiar", "Did you mean 'chair'"),
        ("labeled:skipped", "not a class"),
        ("similar:missing.ply", "neither an id nor a file"),
        ("predicted:chair", "no model yet"),
        ("mislabeled", "no model yet"),
    ],
)
def test_invalid_selectors_are_rejected(template_project, selector, message):
    with pytest.raises(InputError, match=message):
        template_project.find_samples(selector)


def test_the_table_escapes_formulas_and_replaces_only_find_output(
    labeled_project, tmp_path, capsys
):
    labeled_project.configure(rename_classes={"chair": "=chair"})
    path = tmp_path / "found.csv"
    for _ in range(2):
        main(["find", str(labeled_project.path), "labeled:=chair", "-n", "2", "--out", str(path)])
    header, *rows = csv.reader(path.read_text().splitlines())
    assert header == ["sample_id", "source", "score", "group", "label", "prediction"]
    assert [row[3:] for row in rows] == [["", "'=chair", "'=chair"]] * 2
    main(["find", str(labeled_project.path), "labeled:=chair"])
    assert rows[0][0] in capsys.readouterr().out
    labeled_project.save_labels(tmp_path / "labels.csv")
    with pytest.raises(InputError, match="not an earlier find table"):
        labeled_project.find_samples("uncertain", out=tmp_path / "labels.csv")


@pytest.mark.usefixtures("skip_rendering")
@pytest.mark.parametrize("keep_columns", [True, False])
def test_an_export_of_unqueried_and_labeled_matches_can_be_imported(
    labeled_project, tmp_path, fill_sheet, get_labels, keep_columns
):
    labeled_project.configure(add_classes="bottle", keep_unknown=True)
    batch = labeled_project.export(tmp_path / "export", find="similar:bottle_0", n=12)
    assert {item.label for item in batch.items} == {None, "unknown"}
    labels = {item.sample_id: "bottle" for item in batch.items}
    labels[next(item.sample_id for item in batch.items if not item.label)] = "unknown"
    labeled_project.import_labels(fill_sheet(tmp_path / "export", labels, keep_columns))
    assert get_labels(labeled_project).items() >= labels.items()


def test_a_skip_or_an_undo_keeps_a_matchs_earlier_label(labeled_project, monkeypatch, get_labels):
    expected = get_labels(labeled_project)

    def label_batch(self, batch, record, skip, progress):
        first, second, third = (item.sample_id for item in batch.items)
        skip(first)
        record(second, "table")
        record(second, None)
        record(third, "table")
        expected[third] = "table"

    monkeypatch.setattr(ShapeModality, "label_batch", label_batch)
    main(["label", str(labeled_project.path), "--find", "labeled:chair", "-n", "3"])
    assert get_labels(labeled_project) == expected


def test_view_receives_the_matches_in_order(labeled_project, monkeypatch):
    batches = []
    monkeypatch.setattr(
        ShapeModality, "view_batch", lambda _, batch, *__, **___: batches.append(batch)
    )
    main(["view", str(labeled_project.path), "--find", "clusters", "-n", "6"])
    assert [(item.sample_id, item.group) for item in batches[0].items] == [
        (row.sample_id, row.group) for row in labeled_project.find_samples("clusters", 6)
    ]
    monkeypatch.setattr(search_results, "MAX_BATCH_SIZE", 3)
    for arguments, message in (
        ({"find": "uncertain", "round": 1}, "--find and --round"),
        ({"n": 3}, "--find, which is missing"),
        ({"find": "duplicates"}, "No sample matches duplicates"),
        ({"find": "uncertain"}, "with -n"),
    ):
        with pytest.raises(InputError, match=message):
            labeled_project.view(**arguments)


def test_a_limited_duplicate_search_is_reported_and_can_be_completed(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicate_groups, "MAX_EXHAUSTIVE_COUNT", 0)
    monkeypatch.setattr(duplicates, "MAX_VERIFIED_COUNT", 0)
    mesh = trimesh.creation.box((1, 2, 3))
    mesh.export(tmp_path / "box.stl")
    mesh.subdivide().apply_scale(10).export(tmp_path / "remeshed.obj")
    mesh.copy().apply_scale([1, 1, 1.03]).export(tmp_path / "taller.ply")
    project = Project.init(tmp_path / "project", [*tmp_path.iterdir()], "box", up_axis="y")
    found = project.find_samples("duplicates")
    assert not found.rows
    assert "duplicates:all" in str(found)
    for selector in "duplicates:all", "duplicates":
        found = project.find_samples(selector)
        assert (get_groups(found), found.notes) == ([["box", "remeshed"]], [])
    for path in (project.path / "cache").glob("duplicates.*"):
        path.write_bytes(path.read_bytes().replace(b"[[[0", b"[[[2"))
    assert get_groups(project.find_samples("duplicates:all")) == [["box", "remeshed"]]
