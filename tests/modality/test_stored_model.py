"""Stored models can be pickled, called from threads, and given a target recall."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import image_osal
import pc_osal
from pc_osal.clouds.demo import demo_clouds
from pc_osal.clouds.presets import Network, Preset

CLASSES = ["chair", "table"]
LABELS = np.repeat([*CLASSES, "unknown"], 16)
TINY_PRESET = Preset(
    "tiny", Network(32, [8, 8, 16], [8], False, False), pc_osal.Training(max_steps=3)
)


def create_learner(name):
    if name == "images":
        preset = image_osal.find_preset("cpu")
        preset.training.max_steps, preset.training.batch_size = 1, 4
        backbone = image_osal.image_backbone(preset)
        samples = np.random.default_rng(0).integers(256, size=(48, 8, 8, 3), dtype=np.uint8)
    else:
        backbone = pc_osal.shape_backbone(TINY_PRESET if name == "pointnet" else name)
        samples = np.concatenate([demo_clouds(each, 16, 128) for each in [*CLASSES, "bottle"]])
    learner = pc_osal.ActiveLearner(samples, CLASSES, backbone)
    learner.teach(range(40), LABELS[:40])
    return learner, samples


@pytest.fixture(scope="module", params=["instant", "pointnet", "images"])
def fitted(request):
    learner, samples = create_learner(request.param)
    return learner, learner.backbone.create_model(learner.classifier()), samples


def assert_same_prediction(actual, expected):
    assert actual.labels == expected.labels
    np.testing.assert_allclose(actual.unknown_score, expected.unknown_score, rtol=1e-4, atol=1e-5)


def test_pickled_model_and_classifier_predict_as_the_original(fitted):
    _, model, samples = fitted
    for original in model, model.classifier:
        restored = pickle.loads(pickle.dumps(original))
        assert_same_prediction(restored.predict(samples[::4]), original.predict(samples[::4]))


def test_learner_exports_a_file_that_keeps_its_target_recall(fitted, tmp_path):
    learner, model, samples = fitted
    expected = learner.save_model(tmp_path / "model.npz", target_recall=0.5)
    loaded = type(model).load(tmp_path / "model.npz")
    assert (loaded.target_recall, loaded.thresholds) == (0.5, expected.thresholds)
    assert_same_prediction(loaded.predict(samples[::4]), expected.predict(samples[::4]))
    restored = loaded.with_target_recall(None)
    assert_same_prediction(restored.predict(samples[::4]), learner.predict(samples[::4]))


def test_concurrent_predictions_equal_sequential_predictions(fitted):
    _, model, samples = fitted
    calls = [lambda index=index: model.predict(samples[index : index + 2]) for index in range(24)]
    calls[::8] = [lambda: model.predict_adapted(samples[::2])[0]] * 3
    expected, random_state = [call() for call in calls], torch.get_rng_state()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(6) as pool:
            actual = list(pool.map(lambda call: call(), calls))
    finally:
        sys.setswitchinterval(interval)
    for pair in zip(actual, expected, strict=True):
        assert_same_prediction(*pair)
    assert torch.equal(torch.get_rng_state(), random_state)
