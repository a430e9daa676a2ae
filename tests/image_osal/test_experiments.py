from dataclasses import replace

import numpy as np
import pytest

import image_osal
import pc_osal
from image_osal import ImageModel, find_preset
from image_osal.presets import ImageNetwork
from pc_osal.ossl import experiment


@pytest.fixture(scope="module")
def demo():
    return image_osal.load_dataset("demo")


def make_small_preset(steps):
    training = replace(
        find_preset("cpu").training, learning_rate=0.01, max_steps=steps, batch_size=16
    )
    return replace(find_preset("cpu"), network=ImageNetwork(size=16, width=8), training=training)


def test_run_learns_and_stored_model_reproduces_scores(demo, tmp_path):
    settings = {"strategy": "random", "seed_share": 0.5, "cycles": 1}
    results = image_osal.run(tmp_path, demo, preset=make_small_preset(40), **settings)
    assert len(results["known_classes"]) == 3
    assert results["cycles"][-1]["accuracy"] > 0.6
    assert "pretrained" not in results["config"]
    written = np.loadtxt(tmp_path / "test_scores.csv", delimiter=",", skiprows=1, usecols=3)
    prediction = ImageModel.load(tmp_path / "model.npz").predict(demo.test.samples)
    np.testing.assert_allclose(prediction.unknown_score, written, atol=1e-5)
    with pytest.raises(
        pc_osal.InputError, match=r"model of images; expected a model of shapes\. Use image-osal"
    ):
        pc_osal.ShapeModel.load(tmp_path / "model.npz")


def test_starting_model_is_shared_only_for_equal_training_settings(demo, tmp_path, monkeypatch):
    trained, train = [], experiment.train_network
    monkeypatch.setattr(experiment, "train_network", lambda *a: trained.append(a) or train(*a))

    def get_threshold(out, **settings):
        settings = {
            "preset": make_small_preset(2),
            "adapt": "none",
            "starting_models": tmp_path,
        } | settings
        return image_osal.recognize(tmp_path / out, demo, **settings)["threshold"]

    first = get_threshold("first")
    assert get_threshold("other", adapt="batchnorm", unknowns="noise") == first
    assert len(trained) == 1
    assert get_threshold("unshared", starting_models=None) == first
    assert get_threshold("longer", preset=make_small_preset(3)) != first
    assert get_threshold("smoothed", label_smoothing=0.5) != first


def test_subsets_and_mixtures_reuse_cached_split_features(
    demo, extracted_batch_sizes, tmp_path, monkeypatch
):
    def get_initial_metrics(out, **settings):
        settings |= {"preset": "instant", "adapt": "none"}
        return image_osal.recognize(tmp_path / out, demo, **settings)["before"]

    unknowns = {"name": "demo", "classes": 8}
    get_initial_metrics("whole")
    del extracted_batch_sizes[:]
    mixed = get_initial_metrics("mixed", validation_share=0.2, unknowns=unknowns)
    assert not extracted_batch_sizes
    with monkeypatch.context() as patch:
        patch.setattr(experiment, "get_split_inputs", lambda _, split, progress: split.samples)
        assert get_initial_metrics("afresh", validation_share=0.2, unknowns=unknowns) == mixed
