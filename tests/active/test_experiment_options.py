import csv
import json
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score

from pc_osal import Backbone, InputError, Strategy
from pc_osal.active import held_out
from pc_osal.active.experiment import Simulation, run_experiment
from pc_osal.active.strategies.base import Selection, top_scoring
from pc_osal.evaluation import identity
from pc_osal.settings import RunSettings

SETTINGS = RunSettings(known_ratio=0.25, cycles=2, budget=15, strategy="random")


@dataclass
class Strided(Strategy):
    stride: int = 1

    def select(self, fit, candidates, count):
        return candidates[:: self.stride][:count].tolist()


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def run_with(blobs, out, backbone=None, **settings):
    return run_experiment(blobs, backbone or Backbone(), replace(SETTINGS, **settings), out)


def test_macro_f1_is_that_of_the_final_model_and_is_estimated_before(blobs, backbone, tmp_path):
    short, long = (run_with(blobs, tmp_path / str(n), backbone, cycles=n) for n in (1, 2))
    rows, threshold = read_rows(tmp_path / "1/test_scores.csv"), short["final"]["threshold"]
    expected = f1_score(
        [row["true_class"] if row["true_class"] in short["known_classes"] else "" for row in rows],
        ["" if float(row["unknown_score"]) > threshold else row["predicted_class"] for row in rows],
        average="macro",
    )
    assert short["cycles"][1]["macro_f1"] == pytest.approx(expected)
    intermediate = long["cycles"][1]["macro_f1"]
    assert (
        intermediate > expected - 0.1
        if backbone.network
        else intermediate == pytest.approx(expected)
    )


@pytest.mark.parametrize("strategy", ["entropy", "eb_osal", "eb_osal_plus"])
def test_classifier_changes_the_scores_and_not_the_queries(blobs, backbone, strategy, tmp_path):
    backbone.training.max_steps = 5
    names = {}
    for classifier in "strategy", "cross_entropy", "kernel":
        out = tmp_path / classifier
        results = run_with(blobs, out, backbone, strategy=strategy, classifier=classifier)
        names[classifier] = results["final"]["unknown_score"]
        assert read_rows(out / "queries.csv") == read_rows(tmp_path / "strategy/queries.csv")
    assert (names["cross_entropy"], names["kernel"]) == ("free energy", "vote margin")


def test_only_the_last_cycle_trains_folds(blobs, backbone, tmp_path, monkeypatch):
    calls, score_folds = [], held_out._score_folds
    monkeypatch.setattr(
        held_out, "_score_folds", lambda *args: calls.append(1) or score_folds(*args)
    )
    run_with(blobs, tmp_path, backbone)
    assert len(calls) == (backbone.network is not None)


def test_a_separate_classifier_resumes_to_the_same_scores(blobs, backbone, tmp_path, monkeypatch):
    settings = {"strategy": "eb_osal_plus", "classifier": "cross_entropy"}
    run_with(blobs, tmp_path / "a", backbone, **settings)
    run_query = Simulation.run_query
    with monkeypatch.context() as patch:
        patch.setattr(Simulation, "run_query", lambda self, n: run_query(self, n // (2 - n)))
        with pytest.raises(ZeroDivisionError):
            run_with(blobs, tmp_path / "b", backbone, **settings)
    run_with(blobs, tmp_path / "b", backbone, **settings)
    assert read_rows(tmp_path / "a/test_scores.csv") == read_rows(tmp_path / "b/test_scores.csv")


def test_an_instance_is_identified_by_its_options_and_code(blobs, tmp_path, monkeypatch):
    config = run_with(blobs, tmp_path, strategy=Strided(2))["config"]
    assert (config["strategy"], config["strategy_options"]) == ("Strided", {"stride": 2})
    assert run_with(blobs, tmp_path, strategy=Strided(2))["config"] == config
    with pytest.raises(InputError, match="stride is 2 there and 3 here"):
        run_with(blobs, tmp_path, strategy=Strided(3))
    monkeypatch.setattr(Strided, "select", lambda self, fit, candidates, count: candidates[-count:])
    with pytest.raises(InputError, match="code of its strategy has changed"):
        run_with(blobs, tmp_path, strategy=Strided(2))


def test_a_new_version_of_a_built_in_method_is_another_experiment(blobs, tmp_path, monkeypatch):
    run_with(blobs, tmp_path)
    monkeypatch.setitem(identity.METHOD_VERSIONS, "random", 2)
    with pytest.raises(InputError, match="strategy has changed, from version 1 to 2"):
        run_with(blobs, tmp_path)


def test_an_unversioned_run_keeps_its_identity_and_is_not_resumed(blobs, tmp_path):
    results, path = run_with(blobs, tmp_path, strategy="eb_osal_plus"), tmp_path / "results.json"
    del results["config"]["code"]
    path.write_text(json.dumps(results))
    assert (
        run_with(blobs, tmp_path, strategy="eb_osal_plus")
        == json.loads(path.read_text())
        == results
    )
    path.write_text(json.dumps(results | {"final": None}))
    with pytest.raises(InputError, match="code of its strategy has changed"):
        run_with(blobs, tmp_path, strategy="eb_osal_plus")


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda rows, n: top_scoring(rows, (rows - 100.0).sqrt(), n), "'score' is NaN"),
        (lambda rows, n: Selection(rows[:n], {"score": torch.full((n,), np.nan)}), "is NaN"),
        (lambda rows, n: rows[:n].float(), "integer rows"),
        (lambda rows, n: None, "integer rows"),
        (lambda rows, n: np.zeros(n, int), "15 distinct rows"),
    ],
)
def test_an_invalid_selection_is_an_error(blobs, tmp_path, monkeypatch, select, message):
    monkeypatch.setattr(Strided, "select", lambda self, fit, *arguments: select(*arguments))
    with pytest.raises(InputError, match=message):
        run_with(blobs, tmp_path, strategy=Strided())


def test_known_classes_are_used_in_any_order(blobs, tmp_path):
    for names in ["g", "b", "c"], ["c", "b", "g"]:
        assert run_with(blobs, tmp_path, known_classes=names)["known_classes"] == ["b", "c", "g"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"known_classes": ["a", "B"]}, "Did you mean 'b'"),
        ({"known_classes": ["a", "a"]}, "at least 2 classes"),
        ({"known_classes": ["a", "b"], "split": 0}, "conflicts"),
        ({"strategy": "eaoa", "strategy_options": {"k": 1}}, "options are: target_precision"),
        ({"strategy": Strided(), "strategy_options": {"stride": 1}}, "to its constructor"),
        ({"test_shift": "crop"}, "applies to the point clouds"),
    ],
)
def test_invalid_settings_are_reported(blobs, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run_with(blobs, tmp_path, **settings)
