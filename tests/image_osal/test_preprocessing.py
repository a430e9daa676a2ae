"""An image gives the same prediction as a file, as an array, alone and in a batch."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from image_osal import ImageModel, ImagePreset, image_backbone, read_image
from image_osal.presets import ImageNetwork
from pc_osal import ActiveLearner, InputError, Training

PRESET = ImagePreset(
    "cpu", ImageNetwork(size=16, width=1, stride=2, mixed_precision=False), Training(max_steps=4)
)
SHAPES = [(9, 12, 3), (40, 70, 3), (300, 300, 3), (30, 20), (16, 16, 3), (130, 90, 1)]


def teach_learner(pool):
    learner = ActiveLearner(pool, ["a", "b"], image_backbone(PRESET), strategy="entropy")
    learner.teach(range(6), "aaabbb")
    return learner


@pytest.fixture(scope="module")
def images():
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=shape, dtype=np.uint8) for shape in SHAPES]


@pytest.fixture(scope="module")
def file_images(images, tmp_path_factory):
    path, result = tmp_path_factory.mktemp("images") / "image.png", []
    for image in images:
        Image.fromarray(image.squeeze()).save(path)
        result.append(read_image(path, PRESET.size))
    return np.stack(result)


@pytest.fixture(scope="module")
def model(file_images):
    return ImageModel(teach_learner(file_images).classifier(), PRESET)


def test_a_pool_of_arrays_equals_the_pool_of_their_files(images, file_images):
    assert_array_equal(teach_learner(images).workspace.encoded, file_images)


def test_a_model_predicts_arrays_as_their_files(model, images, file_images):
    expected = model.predict(file_images).unknown_score
    assert_array_equal(model.predict(images).unknown_score, expected)
    for image, score in zip(images, expected, strict=True):
        for samples in image, image[None], torch.from_numpy(image):
            assert_allclose(model.predict(samples).unknown_score, [score], atol=1e-5)


def test_data_set_images_are_resized_as_in_training(model, images):
    batch = np.random.default_rng(1).integers(256, size=(3, 32, 32, 3), dtype=np.uint8)
    expected = model.classifier.scorer(torch.from_numpy(batch)).unknown
    assert_array_equal(model.predict(batch).unknown_score, expected)
    assert_allclose(model.predict([*batch, images[0]]).unknown_score[:3], expected, atol=1e-5)


def test_a_pool_that_is_one_batch_is_unchanged(images):
    pool = np.stack([images[1]] * 6)
    assert_array_equal(teach_learner(pool).workspace.encoded, pool)


@pytest.mark.parametrize(
    "samples", [np.zeros((20, 30, 3)), np.zeros((20, 30, 4), np.uint8), [np.zeros((5, 5, 3))]]
)
def test_unsupported_dtypes_and_channel_counts_are_reported(model, samples):
    with pytest.raises(InputError, match="must be uint8"):
        model.predict(samples)
