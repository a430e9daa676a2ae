"""`evaluate`, `save-model` and `predict` on a model file."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh
from sklearn import metrics

from pc_osal import InputError, Project, ShapeModel
from pc_osal.cli.main import main
from pc_osal.labeling.embeddings import Embeddings

NAMES = ["chair", "table", "unknown"]


@pytest.fixture(autouse=True)
def test_directory(shape_files, tmp_path, monkeypatch):
    """Create `test/<class>/` with 4 files each. One table is filed under `Chair`."""
    monkeypatch.chdir(tmp_path)
    for file in (shape_files / "new").iterdir():
        directory = Path("test", file.name.partition("_")[0].replace("chair", "Chair"))
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, directory)
    Path("test/table/table_12.npy").rename("test/Chair/<b>table.npy")


def run_command(capsys, *arguments):
    main(list(map(str, arguments)))
    return capsys.readouterr().out


@pytest.mark.parametrize("options", [{}, {"target_recall": 0.5}, {"adapt": True}])
def test_metrics_match_scikit_learn_on_the_output_of_predict(labeled_project, options):
    rows = labeled_project.predict("test", **options).rows
    true = [Path(row.source).parent.name.lower() for row in rows]
    true, predicted = (
        [name if name in NAMES else "unknown" for name in true],
        [r.label for r in rows],
    )
    result = labeled_project.evaluate_model("test", **options).as_json()

    matrix = metrics.confusion_matrix(true, predicted, labels=NAMES)
    assert result["confusion_matrix"] == matrix.tolist()
    assert list(result["classes"]) == NAMES
    expected = metrics.precision_recall_fscore_support(
        true, predicted, average=None, zero_division=np.nan
    )
    actual = np.array([list(each.values()) for each in result["classes"].values()], float)
    np.testing.assert_allclose(actual.T, expected)
    assert result["macro_f1"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))
    scores = [row.unknown_score for row in rows]
    assert result["auroc"] == pytest.approx(
        metrics.roc_auc_score(np.equal(true, "unknown"), scores)
    )
    [point] = [p for p in result["trade_off"] if p["target_recall"] == options.get("target_recall")]
    assert point["miss_count"] == 8 - matrix[0, 0] - matrix[1, 1]
    assert point["false_alarm_count"] == 8 - matrix[2, 2]
    assert len(result["errors"]) == 16 - matrix.trace()
    assert result["errors"][0]["source"].endswith("<b>table.npy")


def test_saved_model_gives_the_results_of_its_project(labeled_project, capsys):
    path = labeled_project.path
    output = run_command(capsys, "save-model", path, "--out", "model", "--target-recall", 0.6)
    assert "Too few labels to guarantee a recall of 60%" in output
    assert ShapeModel.load("model").target_recall == 0.6
    run_command(capsys, "predict", path, "test", "--target-recall", 0.6, "--out", "expected.csv")
    expected = run_command(capsys, "evaluate", path, "test", "--json", "--target-recall", 0.95)
    shutil.rmtree(path)

    run_command(capsys, "predict", "model", "test", "--output-directory", "sorted")
    assert Path("predictions.csv").read_text() == Path("expected.csv").read_text()
    rows = list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))
    assert list(rows[0])[-1] == "closest_class"
    thresholds = ShapeModel.load("model").thresholds
    for row in rows:
        is_rejected = float(row["unknown_score"]) > thresholds[row["closest_class"]]
        assert row["label"] == ("unknown" if is_rejected else row["closest_class"])
        assert Path("sorted", row["label"], Path(row["source"]).name).is_file()

    run_command(capsys, "save-model", "model", "--out", "model", "--target-recall", 0.95)
    actual = json.loads(run_command(capsys, "evaluate", "model", "test", "--json"))
    for key in "classes", "thresholds", "trade_off":
        assert actual[key] == json.loads(expected)[key]
    assert not Path("evaluation.html").exists()


def test_duplicates_of_labeled_samples_are_reported(labeled_project):
    record = next(record for record in labeled_project.records() if record.label == "chair")
    before = labeled_project.evaluate_model("test")
    np.save("test/Chair/copy.npy", 25.4 * np.load(record.source) + 100)
    labeled_project.save_model("model.npz")
    for path, source in (labeled_project.path, record.source), ("model.npz", None):
        evaluation = Project.open_folder(path).evaluate_model("test")
        assert evaluation.duplicates == {str(Path("test/Chair/copy.npy").absolute()): source}
        assert evaluation.macro_f1_without_duplicates == before.macro_f1


def test_page_shows_the_errors_and_replaces_only_a_page(labeled_project, capsys):
    Path("test/bottle/broken.ply").write_text("ply")
    for _ in range(2):
        output = run_command(capsys, "evaluate", labeled_project.path, "test")
    assert "count as unknown: airplane, bottle." in output
    assert "1 bad file" in output
    page = Path("evaluation.html").read_text()
    assert "&lt;b&gt;table.npy" in page
    assert "<b>table.npy" not in page
    error_count = len(labeled_project.evaluate_model("test").errors)
    assert page.count("data:image/png") == error_count + 1
    Path("own.html").write_text("<p>")
    with pytest.raises(InputError, match="not an earlier evaluation page"):
        labeled_project.evaluate_model("test", "own.html")


def test_only_the_test_split_is_used(labeled_project, shape_files):
    shutil.copytree("test", "tree/test")
    shutil.copytree("test", "tree/train")
    assert labeled_project.evaluate_model("tree").confusion_matrix.sum() == 16


def test_invalid_arguments_are_rejected(labeled_project, shape_files):
    with pytest.raises(InputError, match="not an earlier model file"):
        labeled_project.save_model("test/table/table_13.npy")
    for target_recall in 0, 90, float("nan"):
        with pytest.raises(InputError, match="must be a fraction"):
            labeled_project.save_model("model.npz", target_recall)
    with pytest.raises(InputError, match="no subdirectories"):
        labeled_project.evaluate_model(shape_files / "new")
    with pytest.raises(InputError, match="not a pc-osal file"):
        Project.open_folder("test/table/table_13.npy").predict("test")


def test_model_file_of_an_embedding_project_requires_embeddings(get_true_label):
    files = sorted(Path("test").glob("*/*"))
    embeddings = Embeddings(np.random.default_rng(0).normal(size=(16, 20)), files)
    project = Project.init("project", "test", NAMES[:2], embeddings=embeddings, up_axis="z")
    project.teach({str(file): get_true_label(file) for file in files})
    project.save_model("model.npz")
    model_file = Project.open_folder("model.npz")
    expected = project.predict("test", embeddings=embeddings).rows
    assert model_file.predict("test", embeddings=embeddings).rows == expected
    assert model_file.evaluate_model("test", embeddings=embeddings).confusion_matrix.sum() == 16
    with pytest.raises(InputError, match="Pass --embeddings"):
        model_file.predict("test")


def test_error_picture_of_an_archive_member_equals_that_of_its_file(labeled_project):
    for name in ("files/chair", "archive/chair"):
        Path(name).mkdir(parents=True)
    for height in (1, 2):
        trimesh.creation.box([1, 1, height]).export(f"files/chair/{height}.stl")
    shutil.make_archive("archive/chair/boxes", "zip", "files/chair")
    expected, actual = (labeled_project.evaluate_model(name) for name in ("files", "archive"))
    assert "boxes.zip#" in actual.errors[0].source
    assert actual.render_error(0).tobytes() == expected.render_error(0).tobytes()
