"""`recognize` on point clouds, with trained and stored models."""

from dataclasses import replace

import numpy as np
import pytest

import pc_osal
from pc_osal.clouds.presets import Network, Preset
from pc_osal.ossl import experiment
from pc_osal.settings import Training

TINY = Preset("tiny", Network(32, [8, 8, 32], [16], False, False), Training(max_steps=5))


def test_repeated_run_and_loaded_model_skip_training(shapes, finished_run, tmp_path, monkeypatch):
    out, first = finished_run
    monkeypatch.delattr(experiment, "train_network")
    repeat = pc_osal.recognize(out, shapes, preset=TINY, known_ratio=0.5)
    loaded = pc_osal.recognize(tmp_path, shapes, model=out)
    for key in "known_classes", "before", "after", "threshold":
        assert first[key] == repeat[key] == loaded[key]


@pytest.mark.parametrize("is_swapped", [False, True])
def test_damaged_or_swapped_models_are_trained_again(shapes, finished_run, tmp_path, is_swapped):
    def recognize():
        settings = {"preset": TINY, "known_ratio": 0.5, "adapt": "none", "seed": 1}
        pc_osal.recognize(tmp_path / "out", shapes, starting_models=tmp_path, **settings)
        return [path.read_bytes() for path in sorted(tmp_path.rglob("*.[nc]*"))]

    expected = recognize()
    other = (finished_run[0] / "model.npz").read_bytes()
    for path in tmp_path.rglob("*.npz"):
        path.write_bytes(other if is_swapped else path.read_bytes()[:-9])
    assert recognize() == expected


@pytest.mark.parametrize("adapt", ["ossl_plus", "ossl", "batchnorm"])
def test_adaptation_does_not_modify_stored_model_file(shapes, tmp_path, adapt):
    run = pc_osal.run(tmp_path / "run", shapes, preset=TINY, known_ratio=0.5, cycles=1, budget=20)
    stored = (tmp_path / "run" / "model.npz").read_bytes()
    results = pc_osal.recognize(tmp_path / "out", shapes, model=tmp_path / "run", adapt=adapt)
    assert results["known_classes"] == run["known_classes"]
    assert results["before"]["accuracy"] == run["cycles"][-1]["accuracy"]
    assert results["stored"]["auroc"] == run["cycles"][-1]["auroc"]
    assert results["adaptation"]["batches_adapted"] == 1
    assert (tmp_path / "run" / "model.npz").read_bytes() == stored


def test_predict_adapted_matches_recorded_scores(shapes, finished_run):
    out, _ = finished_run
    model, clouds = pc_osal.ShapeModel.load(out / "model.npz"), shapes.test.samples
    before = model.predict(clouds)
    prediction, note = model.predict_adapted(clouds)
    written = np.loadtxt(out / "test_scores.csv", delimiter=",", skiprows=1, usecols=3)
    np.testing.assert_allclose(prediction.unknown_score, written, atol=1e-3)
    np.testing.assert_array_equal(model.predict(clouds).unknown_score, before.unknown_score)
    assert note.startswith("Adapted to")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": 1}, "own known classes"),
        ({"validation_share": 0.2}, "may have been trained on"),
        ({"unknowns": {"root": "somewhere"}}, "unknowns.name"),
        ({"unknowns": "folder"}, "Cannot load the unknowns"),
    ],
)
def test_incompatible_settings_are_rejected(shapes, finished_run, tmp_path, settings, message):
    with pytest.raises(pc_osal.InputError, match=message):
        pc_osal.recognize(tmp_path, shapes, model=finished_run[0], **settings)


def test_model_with_other_classes_is_rejected(shapes, finished_run, tmp_path):
    with pytest.raises(pc_osal.InputError, match="lacks"):
        pc_osal.recognize(tmp_path, replace(shapes, classes=list("abcdef")), model=finished_run[0])


def test_undefined_metrics_are_omitted_without_unknowns(shapes, tmp_path):
    results = pc_osal.recognize(tmp_path, shapes, preset=TINY, known_ratio=1.0)
    assert [results["after"][name] for name in ("auroc", "fpr95", "oscr")] == [None] * 3
    assert "ROC curves" not in pc_osal.write_report(tmp_path).read_text(encoding="utf-8")
