"""Loading of a checkpoint with transformers, once in a process."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from pc_osal.errors import InputError
from pc_osal.models.int8 import supports_int8
from pc_osal.models.pretrained.checkpoint import Checkpoint, require_pretrained_extra
from pc_osal.models.pretrained.siglip import FastEncoder
from pc_osal.models.training import use_seed

_lock = threading.Lock()


class ImageTower(NamedTuple):
    model: Any
    mean: Sequence[float]
    std: Sequence[float]
    has_pooler: bool


class TextTower(NamedTuple):
    model: Any
    tokenizer: Any


def load_image_tower(
    checkpoint: Checkpoint, device: torch.device, merge_tokens: bool = False
) -> ImageTower:
    """Return the model of `checkpoint` on `device`, without its text tower if it has one."""
    with _lock:
        return _load_image_tower(checkpoint, checkpoint.key, device, merge_tokens)


def load_text_tower(checkpoint: Checkpoint) -> TextTower:
    """Return the model of `checkpoint` on the CPU, without its image tower, and its tokenizer."""
    with _lock:
        return _load_text_tower(checkpoint, checkpoint.key)


@lru_cache(maxsize=4)
def _load_image_tower(
    checkpoint: Checkpoint, key: str | None, device: torch.device, merge_tokens: bool
) -> ImageTower:
    """`key` invalidates the cached result when the files of a local model change."""
    with _prepare_loading(checkpoint) as directory:
        from transformers import AutoImageProcessor

        model, has_pooler = _load_model(checkpoint, "text_model")
        processor = AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    if model.config.model_type == "siglip":
        tower = model.vision_model
        tower.encoder = FastEncoder(tower.encoder, supports_int8(device), merge_tokens)
    if timm_config := getattr(processor, "data_config", None):
        mean, std = timm_config["mean"], timm_config["std"]
    elif processor.do_normalize:
        mean, std = processor.image_mean, processor.image_std
    else:
        mean, std = (0, 0, 0), (1, 1, 1)
    return ImageTower(model.to(device), mean, std, has_pooler)


@lru_cache(maxsize=2)
def _load_text_tower(checkpoint: Checkpoint, key: str | None) -> TextTower:
    with _prepare_loading(checkpoint) as directory:
        from transformers import AutoTokenizer

        model, _ = _load_model(checkpoint, "vision_model")
        tokenizer = AutoTokenizer.from_pretrained(directory, trust_remote_code=False)
    if model.config.model_type == "siglip" and supports_int8(torch.device("cpu")):
        tower = model.text_model
        tower.encoder = FastEncoder(tower.encoder, use_int8=True, merge_tokens=False)
    return TextTower(model, tokenizer)


def _load_model(checkpoint: Checkpoint, unused_tower: str) -> tuple[Any, bool]:
    """Return the model, and whether it has a trained pooler.

    The weights are memory-mapped, so those of `unused_tower` are never read.
    """
    from transformers import AutoModel

    model, loading_info = AutoModel.from_pretrained(
        checkpoint.fetch_directory(),
        dtype=torch.float32,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    # Missing weights are initialized randomly. A classifier checkpoint omits only the pooler.
    if missing := sorted(key for key in loading_info["missing_keys"] if "pooler." not in key):
        raise InputError(
            f"The checkpoint of the pretrained model {checkpoint.name} is incomplete: expected the "
            f"parameter {missing[0]} ({len(missing)} missing in total)."
        )
    if hasattr(model, "get_text_features"):
        setattr(model, unused_tower, None)
    return model.eval(), not loading_info["missing_keys"]


@contextmanager
def _prepare_loading(checkpoint: Checkpoint) -> Iterator[str]:
    """Yield the model's directory; silence transformers, and translate its errors."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    require_pretrained_extra()
    directory = checkpoint.fetch_directory()
    from transformers.utils import logging

    # The warning about unused weights, such as a classification head, resembles an error.
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    hook = logging.set_tqdm_hook(
        lambda bar, items, options: bar(*items, **options | {"disable": True})
    )
    try:
        # Loading may consume random numbers and occurs only on a cache miss, so isolate the RNG.
        with use_seed("pretrained model"):
            yield str(directory)
    except InputError:
        raise
    except Exception as error:  # File and model errors share no base class.
        raise checkpoint.create_load_error(error) from error
    finally:
        logging.set_verbosity(verbosity)
        logging.set_tqdm_hook(hook)
