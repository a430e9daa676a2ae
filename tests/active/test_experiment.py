import csv
import json
import os
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
from filelock import FileLock
from sklearn.metrics import roc_auc_score

from pc_osal import Backbone, InputError
from pc_osal.active.experiment import Simulation, run_experiment
from pc_osal.evaluation.run_directory import RunFolder
from pc_osal.settings import RunSettings

SETTINGS = RunSettings(known_ratio=0.25, cycles=2, budget=15)


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_outputs(directory):
    results = json.loads((directory / "results.json").read_text())
    for record in results["cycles"]:
        del record["seconds"], record["processor_seconds"]
    return results, read_csv(directory / "queries.csv"), read_csv(directory / "test_scores.csv")


def test_the_metrics_can_be_recomputed_from_the_csv_files(blobs, backbone, tmp_path):
    run_experiment(blobs, backbone, SETTINGS, tmp_path)
    results, queries, scores = read_outputs(tmp_path)
    known, (first, _, last) = results["known_classes"], results["cycles"]

    for row in queries:
        true_class = blobs.classes[int(row["source"].removeprefix("train")) // 40]
        assert row["label"] == (true_class if true_class in known else "unknown")
    is_known = [row["label"] in known for row in queries]
    assert (first["labeled_known"], first["query_precision"], first["recall"]) == (8, None, 0.1)
    assert last["queries_spent"] == len(queries) == 30
    assert last["query_precision"] == np.mean(is_known[15:])
    assert last["recall"] == (8 + sum(is_known)) / 80
    assert last["accuracy"] == np.mean(
        [
            row["true_class"] == row["predicted_class"]
            for row in scores
            if row["true_class"] in known
        ]
    )
    assert last["auroc"] == pytest.approx(
        roc_auc_score(
            [row["true_class"] not in known for row in scores],
            [float(row["unknown_score"]) for row in scores],
        )
    )


@pytest.mark.parametrize("strategy", ["eb_osal", "eb_osal_plus"])
def test_a_run_interrupted_at_any_write_resumes_to_the_same_results(
    blobs, backbone, strategy, tmp_path, monkeypatch
):
    settings, fsync = replace(SETTINGS, strategy=strategy), os.fsync
    backbone.training.max_steps = 5
    run_experiment(blobs, backbone, settings, tmp_path / "uninterrupted")

    for interrupted_write in count():
        writes, out = count(), tmp_path / str(interrupted_write)

        def interrupt_fsync(descriptor, writes=writes, interrupted_write=interrupted_write):
            if next(writes) == interrupted_write:
                raise KeyboardInterrupt
            fsync(descriptor)

        monkeypatch.setattr(os, "fsync", interrupt_fsync)
        try:
            run_experiment(blobs, backbone, settings, out)
            break
        except KeyboardInterrupt:
            run_experiment(blobs, backbone, settings, out)
        assert read_outputs(out) == read_outputs(tmp_path / "uninterrupted")
    assert interrupted_write > 10


def test_queries_and_threshold_do_not_depend_on_test_labels(blobs, backbone, tmp_path):
    relabeled = replace(blobs, test=replace(blobs.test, labels=blobs.test.labels[::-1].copy()))
    original = run_experiment(blobs, backbone, SETTINGS, tmp_path / "a")
    other = run_experiment(relabeled, backbone, SETTINGS, tmp_path / "b")
    assert read_outputs(tmp_path / "a")[1] == read_outputs(tmp_path / "b")[1]
    assert original["final"] == other["final"]


def test_every_strategy_starts_from_the_same_classes_and_seed_set(blobs):
    starts = [
        Simulation(blobs, Backbone(), replace(SETTINGS, strategy=name, seed=seed, seed_share=0))
        for name, seed in [("random", 1), ("eb_osal", 1), ("random", 2)]
    ]
    labels = [start.learner.workspace.labels.tolist() for start in starts]
    assert labels[0] == labels[1] != labels[2]
    assert starts[0].learner.workspace.class_counts.tolist() == [1, 1]


def test_a_directory_with_another_experiment_is_rejected(blobs, tmp_path):
    run_experiment(blobs, Backbone(), SETTINGS, tmp_path)
    before = read_outputs(tmp_path)
    other_data = replace(blobs, train=replace(blobs.train, samples=-blobs.train.samples))
    with pytest.raises(InputError, match="budget is 15 there and 16 here"):
        run_experiment(blobs, Backbone(), replace(SETTINGS, budget=16), tmp_path)
    with pytest.raises(InputError, match="the data has changed"):
        run_experiment(other_data, Backbone(), SETTINGS, tmp_path)
    with FileLock(tmp_path / ".lock"), pytest.raises(InputError, match="Another process"):
        run_experiment(blobs, Backbone(), SETTINGS, tmp_path)
    assert read_outputs(tmp_path) == before


def test_a_corrupt_checkpoint_is_named_in_the_error(blobs, tmp_path):
    run_experiment(blobs, Backbone(), SETTINGS, tmp_path)
    checkpoint = tmp_path / "checkpoint.npz"
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"checkpoint\.npz is damaged"):
        run_experiment(blobs, Backbone(), SETTINGS, tmp_path)


def test_another_runs_checkpoint_is_not_resumed(blobs, tmp_path):
    run_experiment(blobs, Backbone(), SETTINGS, tmp_path)
    (tmp_path / "results.json").unlink()
    with pytest.raises(
        InputError, match=r"checkpoint\.npz belongs to a different.*budget is 15 there"
    ):
        run_experiment(blobs, Backbone(), replace(SETTINGS, budget=16), tmp_path)


def test_repeating_a_run_restores_missing_or_replaced_files(blobs, backbone, tmp_path):
    def run_and_read_files():
        def save_model(classifier, path):
            path.write_text(repr(classifier.calibration))

        run_experiment(blobs, backbone, SETTINGS, tmp_path, save_model=save_model)
        return {path: path.read_bytes() for path in tmp_path.rglob("*.*")}

    expected = run_and_read_files()
    (tmp_path / "model.npz").write_text("another run's")
    (tmp_path / "queried/cycle_001.npz").replace(tmp_path / "queried/cycle_002.npz")
    for read_output in RunFolder(tmp_path).batch, lambda: RunFolder(tmp_path).model_path:
        with pytest.raises(InputError, match="Repeat the run's command"):
            read_output()
    assert run_and_read_files() == expected


def test_the_run_stops_when_the_pool_is_exhausted(blobs, backbone, tmp_path):
    results = run_experiment(blobs, backbone, replace(SETTINGS, cycles=9, budget=200), tmp_path)
    assert [record["queries_spent"] for record in results["cycles"]] == [0, 200, 312]
    assert results["cycles"][-1]["recall"] == 1


def test_the_run_directory_returns_the_queried_samples(blobs, tmp_path):
    run_experiment(blobs, Backbone(), SETTINGS, tmp_path)
    batch = RunFolder(tmp_path).batch()
    rows = [blobs.train.sources.index(item.source) for item in batch.items]
    assert {item.round for item in batch.items} == {2}
    np.testing.assert_array_equal(batch.samples, blobs.train.samples[rows])
    assert len(RunFolder(tmp_path).load_all_queries().items) == 30


def test_the_validation_split_uses_only_training_samples(blobs):
    data = Simulation(blobs, Backbone(), replace(SETTINGS, validation_share=0.25)).dataset
    assert sorted(data.train.sources + data.test.sources) == sorted(blobs.train.sources)
    assert np.bincount(data.test.labels).tolist() == [10] * 8


def test_a_fixed_split_does_not_depend_on_the_seed(blobs):
    settings = [replace(SETTINGS, split=1, seed=seed) for seed in range(4)]
    assert (
        len(
            {
                tuple(Simulation(blobs, Backbone(), run_settings).classes)
                for run_settings in settings
            }
        )
        == 1
    )


def test_saving_a_cycle_removes_partial_files(tmp_path):
    (tmp_path / "queried").mkdir()
    (tmp_path / "queried" / ".cycle_001.0123abcd.partial.npz").write_bytes(b"PK")
    RunFolder(tmp_path).save_cycle(1, [], np.zeros((1, 8)))
    assert [path.name for path in (tmp_path / "queried").iterdir()] == ["cycle_001.npz"]
