import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from image_osal import ImageModel, find_preset, image_backbone, load_dataset, presets, run
from image_osal.pretrained import PretrainedFeatures
from pc_osal.errors import InputError
from pc_osal.models.pretrained import checkpoint, loading
from pc_osal.models.training import use_seed

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """Save a small classifier with custom normalization and no pooler weights."""
    path = tmp_path_factory.mktemp("model")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, patch_size=8, intermediate_size=16, **sizes)
    with use_seed(0):
        transformers.ViTForImageClassification(config).save_pretrained(path)
    transformers.ViTImageProcessor(size=32, image_mean=[0.1, 0.5, 0.9]).save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def images():
    return load_dataset("demo").test.samples[::100]


def make_instant_preset(model, size=32):
    preset = find_preset("instant")
    preset.features = presets.Features(str(model), size)
    return preset


def test_local_model_features_match_transformers(model_directory, images):
    inputs = transformers.AutoImageProcessor.from_pretrained(model_directory)(
        images, return_tensors="pt"
    )
    model = transformers.ViTForImageClassification.from_pretrained(model_directory).vit
    expected = functional.normalize(model(**inputs).last_hidden_state[:, 0])
    torch.testing.assert_close(
        image_backbone(make_instant_preset(model_directory), "cpu").encode(images), expected
    )


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
def test_hub_model_features_match_transformers(name, images):
    try:
        model = transformers.AutoModel.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    # With a uniform border, the processors' center crop and the uncropped image are nearly equal.
    image = np.pad(images[0], [(4, 4), (4, 4), (0, 0)], "edge")
    with torch.no_grad():
        expected = model(**processor(Image.fromarray(image), return_tensors="pt")).pooler_output
    actual = image_backbone(make_instant_preset(name, 224), "cpu").encode(np.stack([image]))
    assert functional.cosine_similarity(actual, expected).item() > 0.9


def test_run_records_pretrained_model_and_load_detects_changed_weights(
    model_directory, images, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_directory, "weights")
    results = run("out", preset=make_instant_preset("weights"), cycles=0, strategy="random")
    assert results["config"]["pretrained"] == str(tmp_path / "weights")
    monkeypatch.chdir(model_directory)
    assert len(ImageModel.load(tmp_path / "out/model.npz").predict(images).labels) == len(images)
    with (tmp_path / "weights/model.safetensors").open("r+b") as weights:
        weights.seek(-4, 2)
        weights.write(b"\1\2\3\4")
    with pytest.raises(InputError, match="restore that model"):
        ImageModel.load(tmp_path / "out/model.npz")


def test_pickled_weights_and_invalid_size_are_rejected(model_directory, images, tmp_path):
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(InputError, match="pickles, and not loaded"):
        image_backbone(make_instant_preset(tmp_path))
    with pytest.raises(InputError, match=r"Set preset\.features\.size"):
        image_backbone(make_instant_preset(model_directory, 48)).encode(images)


def test_without_the_extra_only_extraction_fails(images, monkeypatch):
    loading._load_image_tower.cache_clear()
    monkeypatch.setattr(checkpoint, "find_spec", lambda _: None)
    backbone = image_backbone("cpu")
    assert isinstance(backbone.fixed.extract, PretrainedFeatures)
    with pytest.raises(InputError, match=r"pc-osal\[pretrained\]"):
        backbone.fixed.encode(images)
