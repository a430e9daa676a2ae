"""Run the commands and examples of the README, the tutorial and the guides as they are written."""

import csv
import io
import json
import re
import runpy
import shlex
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from wsgiref import simple_server

import numpy as np
import pytest
from sklearn.metrics import f1_score

import pc_osal
from pc_osal.cli.main import main
from pc_osal.labeling.app import server

ROOT = Path(__file__).parents[2]
CLASSES = ["chair", "table", "lamp"]
VIEWS_SECTION = "Predict from class names alone"


def read_sections(page):
    """Return the language and code of each example of `page`, by second-level heading."""
    sections = (ROOT / page).read_text("utf-8").split("\n## ")[1:]
    return {
        text.partition("\n")[0]: re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
        for text in sections
    }


def run_examples(examples):
    for language, code in examples:
        if language == "python":
            exec(code, {})
        else:
            run_shell_block(code)


def run_shell_block(block):
    """Run `block` in-process, because each `pc-osal` subprocess would import torch again."""
    lines = iter(block.splitlines())
    for line in lines:
        match shlex.split(line, comments=True):
            case ["pc-osal", *arguments]:
                main(arguments)
            case ["python", *arguments]:
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(sys, "argv", arguments)
                    runpy.run_path(arguments[0])
            case ["cat", ">", name, "<<END"]:
                Path(name).write_text("\n".join(iter(lines.__next__, "END")))
            case _:
                raise AssertionError(f"Expected a pc-osal, python or cat command, got {line!r}.")


def get_true_label(source):
    kind = Path(source).stem.rpartition("_")[0]
    return kind if kind in CLASSES else "unknown"


def read_predictions(name):
    with Path(name).open() as file:
        return {row["source"]: row["label"] for row in csv.DictReader(file)}


def compute_macro_f1(predictions):
    return f1_score([*map(get_true_label, predictions)], [*predictions.values()], average="macro")


def count_sorted_files(directory):
    return Counter(path.parent.name for path in Path(directory).glob("*/*.ply"))


@pytest.fixture(autouse=True)
def simulated_annotator(tmp_path, monkeypatch):
    """Replace the app, which has browser tests, with an annotator who labels one round."""

    def label_round(project, annotator, *, port, round_size):
        items = project.query(round_size).items
        project.teach({item.sample_id: get_true_label(item.source) for item in items})

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(server, "run_app", label_round)


def test_readme_sorts_a_directory():
    ((_, block),) = read_sections("README.md")["Sort a directory"]
    run_shell_block(block.replace("demo-shapes shapes", "demo-shapes shapes --per-class 6"))
    predictions = read_predictions("predictions.csv")
    assert count_sorted_files("sorted") == Counter(predictions.values())
    assert len(predictions) == 120
    assert compute_macro_f1(predictions) > 0.7


def test_tutorial_predicts_from_class_names():
    pytest.importorskip("transformers")
    main(["demo-shapes", "shapes", "--per-class", "1"])
    run_examples(read_sections("docs/tutorial.md")[VIEWS_SECTION])
    predictions = read_predictions("by-name.csv")
    labels = {Path(source).stem.rpartition("_")[0]: label for source, label in predictions.items()}
    assert len(labels) == 20
    assert [labels[kind] for kind in (*CLASSES, "airplane")] == [*CLASSES, "unknown"]


def test_tutorial_and_guides_train_and_deploy_an_accurate_classifier(monkeypatch):
    for heading, examples in read_sections("docs/tutorial.md").items():
        if heading != VIEWS_SECTION:
            run_examples(examples)
    status = pc_osal.Project("furniture").status()
    assert [record.queried for record in status.rounds] == [40, 40, 40]
    assert (status.samples, status.pending) == (600, 0)
    assert count_sorted_files("sorted") == Counter(read_predictions("predictions.csv").values())
    assert count_sorted_files("sorted").total() == 600
    assert pc_osal.ShapeModel.load("furniture.npz").target_recall == 0.9
    assert len(read_predictions("new.csv")) == 120

    applications = []
    monkeypatch.setattr(
        simple_server,
        "make_server",
        lambda *args: SimpleNamespace(serve_forever=lambda: applications.append(args[2])),
    )
    for examples in read_sections("docs/deployment.md").values():
        run_examples(examples)
    assert compute_macro_f1(read_predictions("new.csv")) > 0.7
    np.save("chair.npy", pc_osal.read_cloud("shapes/new/chair_031.ply"))
    body = Path("chair.npy").read_bytes()
    request = {"wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": len(body)}
    assert json.loads(*applications[0](request, lambda *_: None)) == ["chair"]

    run_examples(read_sections("docs/labeling.md")["Use Python"])
    assert read_predictions("from-python.csv") == read_predictions("new.csv")
