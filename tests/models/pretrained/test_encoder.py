import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional

from pc_osal.errors import InputError
from pc_osal.models.int8 import supports_int8
from pc_osal.models.pretrained import loading
from pc_osal.models.pretrained.checkpoint import Checkpoint
from pc_osal.models.pretrained.encoder import PretrainedEncoder, normalize_description
from pc_osal.models.pretrained.quantization import Int8Linear
from pc_osal.models.pretrained.siglip import merge_similar_tokens
from pc_osal.models.pretrained.vector_cache import load_or_compute_vectors
from pc_osal.models.training import use_seed

transformers = pytest.importorskip("transformers")

IMAGES = torch.from_numpy(np.random.default_rng(0).integers(256, size=(7, 48, 48, 3), dtype="u1"))


@torch.no_grad()
def embed_with_transformers(directory, sentences):
    model = transformers.AutoModel.from_pretrained(directory)
    processor = transformers.AutoImageProcessor.from_pretrained(directory)
    tokens = transformers.AutoTokenizer.from_pretrained(directory)(
        sentences, padding="max_length", max_length=64, return_tensors="pt"
    )
    outputs = model(input_ids=tokens["input_ids"], **processor(IMAGES.numpy(), return_tensors="pt"))
    return outputs.image_embeds, outputs.text_embeds


@pytest.mark.parametrize(("use_int8", "tolerance"), [(False, 1e-5), (True, 0.02)])
def test_siglip_matches_transformers(tiny_model, tmp_path, monkeypatch, use_int8, tolerance):
    if not use_int8:  # The path of GPUs and of other processors.
        monkeypatch.setattr(loading, "supports_int8", lambda device: False)
    monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path / "cache"))
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    encoder = PretrainedEncoder(Checkpoint(str(directory)), ("a {}.", "the {}"))
    images, texts = embed_with_transformers(directory, ["a desk lamp.", "the desk lamp"])
    torch.testing.assert_close(encoder.embed_images(IMAGES), images, atol=tolerance, rtol=0)
    expected = functional.normalize(texts.mean(0, keepdim=True))
    actual = encoder.embed_descriptions(["DeskLamp"])
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def test_clip_matches_transformers(tiny_model, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "model")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    sizes["num_hidden_layers"] = 1
    token_ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": ord(".")}
    config = transformers.CLIPConfig(
        text_config={**sizes, **token_ids, "vocab_size": 128},
        vision_config={**sizes, "image_size": 48, "patch_size": 16},
        projection_dim=8,
    )
    with use_seed(0):
        transformers.CLIPModel(config).save_pretrained(directory)
    transformers.CLIPImageProcessor(size=48, crop_size=48).save_pretrained(directory)
    encoder = PretrainedEncoder(Checkpoint(str(directory)), ("a {}.",), merge_tokens=True)
    images, texts = embed_with_transformers(directory, ["a chair."])
    assert encoder.image_size == 48
    torch.testing.assert_close(encoder.embed_images(IMAGES), images)
    torch.testing.assert_close(encoder.embed_descriptions(["chair"]), texts)


def test_embedding_does_not_depend_on_batch(tiny_model):
    encoder = PretrainedEncoder(Checkpoint(str(tiny_model)), merge_tokens=True)
    alone = torch.cat([*map(encoder.embed_images, IMAGES.split(1))])
    torch.testing.assert_close(encoder.embed_images(IMAGES), alone, atol=1e-6, rtol=0)


@pytest.mark.skipif(not supports_int8(torch.device("cpu")), reason="needs an x86 processor")
@pytest.mark.parametrize("outlier", [1, 50])
def test_int8_linear_error_is_below_three_percent(outlier):
    with use_seed(0):
        inputs, weight, bias = torch.randn(2, 5, 96), torch.randn(64, 96), torch.randn(64)
    inputs[..., 7] *= outlier
    inputs[0, 0] = 0
    expected = functional.linear(inputs, weight, bias)
    errors = (Int8Linear(weight, bias)(inputs) - expected).norm(dim=2) / expected.norm(dim=2)
    assert errors.max() < 0.03


def test_merged_token_is_mean_of_its_patches():
    tokens = torch.tensor([[1.0, 0.0], [0.0, 1.0], [4.0, 0.03], [-1.0, 0.0]])
    merged, indices, sizes = merge_similar_tokens(tokens, torch.tensor([0, 1, 0, 2, 3]), 3)
    expected = torch.tensor([[2.0, 0.01], [0, 1], [2, 0.01], [2, 0.01], [-1, 0]])
    torch.testing.assert_close(merged[indices], expected)
    assert sizes[indices].tolist() == [3, 1, 3, 3, 1]


@pytest.mark.parametrize(
    "text", ["potted_plant", "PottedPlant", "POTTED-PLANT", "A potted  plant.", " the Potted Plant"]
)
def test_spellings_of_a_name_are_one_description(text):
    assert normalize_description(text) == "potted plant"


def test_cached_model_is_pinned_and_loaded_without_network(publish_model, embedded_counts):
    first_commit = publish_model(1)
    pinned = Checkpoint("test/tiny").pin_revision()
    assert pinned.revision == first_commit
    expected = PretrainedEncoder(pinned).embed_images_cached(IMAGES)
    publish_model(2)
    assert Checkpoint("test/tiny").key != pinned.key
    updated = PretrainedEncoder(Checkpoint("test/tiny")).embed_images_cached(IMAGES)
    assert not torch.allclose(updated, expected, atol=0.01)
    torch.testing.assert_close(PretrainedEncoder(pinned).embed_images(IMAGES), expected)


def test_invalid_model_names_are_input_errors(tmp_path, publish_model):
    for name in (str(tmp_path / "missing"), "models/missing/directory"):
        with pytest.raises(InputError, match="missing"):
            Checkpoint(name).fetch_directory()


class TestVectorCache:
    @pytest.fixture(autouse=True)
    def use_empty_cache(self, tmp_path, monkeypatch):
        monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path))
        self.path = tmp_path / "embeddings" / "test.sqlite"

    def load_vectors(self, values, interrupt_at=None):
        """Assert that the vectors are correct, and return the values that were computed."""
        computed = []

        def compute_vectors(indices):
            batch = [values[index] for index in indices]
            if interrupt_at in batch:
                raise KeyboardInterrupt
            computed.extend(batch)
            return np.array([[value, 0.5] for value in batch])

        vectors = load_or_compute_vectors("test", [bytes([v]) for v in values], compute_vectors, 2)
        assert vectors.tolist() == [[value, 0.5] for value in values]
        return computed

    def test_interrupted_call_resumes_and_duplicates_are_computed_once(self):
        with pytest.raises(KeyboardInterrupt):
            self.load_vectors([1, 2, 3, 4, 5], interrupt_at=4)
        assert self.load_vectors([5, 1, 2, 3, 5, 4]) == [5, 3, 4]
        assert self.load_vectors([4, 3]) == []

    def test_damaged_vector_and_damaged_file_are_recomputed(self):
        self.load_vectors([1, 2])
        vector = np.array([2, 0.5], "<f4").tobytes()
        self.path.write_bytes(self.path.read_bytes().replace(vector, vector[::-1]))
        assert self.load_vectors([1, 2]) == [2]
        self.path.write_bytes(b"not a database" * 100)
        assert self.load_vectors([1, 2]) == [1, 2]
        assert self.load_vectors([1, 2]) == []

    def test_unusable_directory_only_disables_the_cache(self, caplog):
        self.path.parent.touch()
        assert self.load_vectors([1]) == self.load_vectors([1]) == [1]
        assert "Cannot use the cache directory" in caplog.text
