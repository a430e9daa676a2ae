import os
import shutil
import socket
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from pc_osal.models.training import use_seed

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported


@pytest.fixture(autouse=True, scope="session")
def isolated_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PC_OSAL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PC_OSAL_TEST_DATA"):
        pytest.skip("PC_OSAL_TEST_DATA does not point at the real data")
    return Path(os.environ["PC_OSAL_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Return the directory of a small, random SigLIP with a character tokenizer."""
    transformers = pytest.importorskip("transformers")
    from tokenizers import Tokenizer, models

    path = tmp_path_factory.mktemp("tiny-siglip")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    token_ids = {"pad_token_id": 0, "bos_token_id": None, "eos_token_id": None}
    config = transformers.SiglipConfig(
        text_config={**sizes, **token_ids, "num_hidden_layers": 1, "vocab_size": 128},
        vision_config={**sizes, "num_hidden_layers": 4, "image_size": 48, "patch_size": 8},
    )
    with use_seed(0):
        transformers.SiglipModel(config).save_pretrained(path)
    transformers.SiglipImageProcessor(size={"height": 48, "width": 48}).save_pretrained(path)
    tokenizer = Tokenizer(models.BPE({chr(code): code for code in range(128)}, [], unk_token="?"))
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="\0"
    ).save_pretrained(path)
    return path


@pytest.fixture
def publish_model(tiny_model, tmp_path, monkeypatch):
    """Return a function that caches a new commit of the hub model `test/tiny`, and returns it.

    Any request to the hub fails the test.
    """
    import huggingface_hub
    from safetensors.torch import load_file, save_file

    repository = tmp_path / "hub" / "models--test--tiny"
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **_: pytest.fail(f"request: {args}"))

    def publish_revision(number):
        commit = str(number) * 40
        snapshot = shutil.copytree(tiny_model, repository / "snapshots" / commit)
        weights = load_file(tiny_model / "model.safetensors")
        weights["vision_model.head.mlp.fc2.bias"] = torch.full([32], float(number))
        save_file(weights, snapshot / "model.safetensors")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)
        return commit

    return publish_revision


@pytest.fixture
def embedded_counts(monkeypatch, tmp_path):
    """Use an empty cache, and count the `images` and `texts` that a pretrained model embeds."""
    from pc_osal.models.pretrained.encoder import PretrainedEncoder

    monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path / "cache"))
    counts = Counter()

    def count_inputs(kind, name):
        embed = getattr(PretrainedEncoder, name)

        def embed_and_count(encoder, inputs):
            counts[kind] += len(inputs)
            return embed(encoder, inputs)

        monkeypatch.setattr(PretrainedEncoder, name, embed_and_count)

    count_inputs("images", "_embed_image_batch")
    count_inputs("texts", "_embed_sentences")
    return counts
