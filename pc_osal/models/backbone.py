"""The model of a modality: a trainable network, or a fixed feature extractor."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from pc_osal.datasets.preprocessing import Preprocessor, RawSamples
from pc_osal.errors import InputError
from pc_osal.models.features import FeatureCache, FeatureExtractor
from pc_osal.models.training import map_batches, resolve_device
from pc_osal.runtime.progress import track_blocks
from pc_osal.settings import Energy, Training
from pc_osal.storage.cache import lock_cache_file
from pc_osal.storage.files import get_cache_directory
from pc_osal.storage.lazy_rows import (
    LazyRows,
    Rows,
    concatenate_rows,
    get_block_slices,
    iterate_blocks,
    iterate_objects,
    select_rows,
)
from pc_osal.storage.spool import Spool
from pc_osal.storage.streaming import (
    Inputs,
    Samples,
    StreamedTensor,
    fits_in_memory,
    is_streamable,
    map_blocks,
    map_blocks_to_tensor,
    require_sample_rows,
    validate_samples,
)

Transform = Callable[[Tensor], Tensor]

_hook_lock = threading.Lock()
"""torch numbers hooks with a counter that is not thread-safe."""


class Outputs(NamedTuple):
    logits: Tensor
    features: Tensor


@dataclass
class Backbone:
    """A `network` to train on the samples or, if None, fixed features for a kernel head.

    Attributes:
        network: Creates a network with the given number of outputs. Its features come from
            its `logits_and_features` method or, without one, are its last `nn.Linear`'s input.
        augment: Applied to each training batch.
        prepare: Applied to each batch that is scored.
        extract: Samples -> fixed features [n, D]. A two-dimensional input is a feature matrix.
            A `FeatureExtractor` also supplies `extractor_name`.
        extractor_name: Identifies `extract` and its settings in the feature cache.
        fixed: The fixed features for strategies that need them in addition to `network`. If
            None, those strategies use the flattened samples.
        preprocessor: Converts what a caller passes to a learner or a model into samples.
        create_model: Wraps a `Classifier` of this backbone in its modality's `StoredModel`. None
            if a model file could not rebuild the backbone.
    """

    network: Callable[[int], nn.Module] | None = None
    augment: Transform = field(default_factory=nn.Identity)
    prepare: Transform = field(default_factory=nn.Identity)
    extract: Transform = field(default_factory=nn.Flatten)
    extractor_name: str | None = None
    training: Training = field(default_factory=Training)
    energy: Energy = field(default_factory=Energy)
    device: str | torch.device = "auto"
    fixed: "Backbone | None" = None
    preprocessor: Preprocessor = field(default_factory=Preprocessor)
    create_model: Callable[[Any], Any] | None = None

    def __post_init__(self) -> None:
        self.device = resolve_device(self.device)
        if isinstance(self.extract, FeatureExtractor):
            self.extractor_name = self.extract.key

    @property
    def extractor(self) -> FeatureExtractor | None:
        """`extract` with its cache key, or None if the backbone trains a `network`."""
        if self.network is not None:
            return None
        if isinstance(self.extract, FeatureExtractor):
            return self.extract
        return FeatureExtractor(self.extract, self.extractor_name)

    def preprocess_pool(self, pool: RawSamples) -> tuple["Backbone", Samples]:
        """Return this backbone with its preprocessor bound to `pool`, and `pool` preprocessed."""
        preprocessor = self.preprocessor.bind_pool(pool)
        is_unchanged = preprocessor is self.preprocessor
        backbone = self if is_unchanged else replace(self, preprocessor=preprocessor)
        # A two-dimensional pool is a feature matrix, never a single sample.
        return backbone, cast(Samples, pool) if _is_matrix(pool) else preprocessor(pool)

    def encode(self, samples: Samples, progress: bool = False) -> Tensor:
        """Return validated `samples` on the device, or their features [n, D] if those are fixed."""
        inputs = validate_samples(samples)
        if extractor := self._get_extractor(inputs):
            return extractor.compute_features(inputs, self.device, progress)
        if isinstance(inputs, Tensor):
            return self._move_to_device(inputs)
        return map_blocks_to_tensor(self._move_to_device, inputs)

    def encode_pool(self, samples: Samples, progress: bool = False) -> Inputs:
        """Call `encode`, but stream lazy or read-only `samples` that do not fit in memory."""
        if is_streamable(samples) and not self._get_extractor(samples):
            device = torch.device(self.device)
            if not fits_in_memory(samples.nbytes, device):
                return StreamedTensor(samples, device, self._dtype)
        return self.encode(samples, progress)

    def encode_geometries(
        self, samples: Rows, geometries: Rows | None, progress: bool = False
    ) -> Rows:
        """Return the features [n, D] if they depend on `geometries`, and otherwise `samples`."""
        extractor = self._get_extractor(samples)
        if geometries is None or extractor is None or not extractor.uses_geometry:
            return samples
        spool = None
        for part in track_blocks(get_block_slices(samples), progress):
            inputs = validate_samples(samples[part])
            block_geometries = select_rows(geometries, range(part.start, part.stop))
            features = extractor.compute_features(inputs, self.device, progress, block_geometries)
            spool = Spool(features.numpy(force=True)) if spool is None else spool
            spool.append(features.numpy(force=True))
        return samples if spool is None else spool.get_rows()

    def encode_cached(self, samples: Rows, progress: bool = False) -> Tensor:
        return self.encode(self.load_cached_inputs(samples, progress), progress)

    def load_cached_inputs(
        self, samples: Rows, progress: bool = False, geometries: Rows | None = None
    ) -> Rows:
        """Return fixed features, cached on disk by block digest; without a key, `samples`."""
        extractor = self._get_extractor(samples)
        if extractor is None or extractor.key is None:
            return self.encode_geometries(samples, geometries, progress)
        cache = FeatureCache(get_cache_directory() / "features", extractor, self.device)

        def load_block(part: slice) -> LazyRows:
            indices = np.arange(part.start, part.stop)
            block_geometries = None if geometries is None else select_rows(geometries, indices)
            content_key = compute_digest(samples[part], *_summarize_geometries(block_geometries))
            with lock_cache_file(cache.get_path(content_key)):  # Concurrent jobs compute it once.
                block = select_rows(samples, indices)
                return cache.load_features(content_key, block, progress, block_geometries)

        parts = get_block_slices(require_sample_rows(samples))
        return concatenate_rows([*map(load_block, track_blocks(parts, progress))])

    def run_network(
        self,
        network: nn.Module,
        inputs: Inputs,
        progress: bool = False,
        at_head: bool = False,
        rows: Tensor | None = None,
    ) -> Outputs:
        """Return logits [n, K] and features [n, D] for `inputs`, or for its `rows` if given.

        `network` runs in evaluation mode, without augmentation. With `at_head`, the features are
        the input of the last `nn.Linear`, even if `network` defines `logits_and_features`.
        """
        forward = compute_logits_and_head_input if at_head else compute_logits_and_features

        def run_block(block: Tensor) -> list[Tensor]:
            return map_batches(lambda batch: forward(network, self.prepare(batch)), block, progress)

        was_training = network.training
        network.eval()
        outputs = map_blocks(run_block, inputs, rows, progress)
        network.train(was_training)
        if not outputs[0].isfinite().all():
            raise InputError(
                "The network's logits contain NaN or infinity, expected finite values: "
                "training diverged. "
                "Lower the learning rate, or check the scale of the samples."
            )
        return Outputs(*outputs)

    @property
    def _dtype(self) -> torch.dtype | None:
        """The input dtype; None for a network, which receives integer samples unconverted."""
        return torch.float32 if self.extractor else None

    def _move_to_device(self, samples: Tensor) -> Tensor:
        return samples.to(self.device, self._dtype)

    def _get_extractor(self, samples: Samples) -> FeatureExtractor | None:
        """Return the extractor to apply to `samples`; None if they are a feature matrix."""
        return self.extractor if samples.ndim > 2 else None


def compute_logits_and_features(network: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
    if method := getattr(network, "logits_and_features", None):
        return method(batch)
    return compute_logits_and_head_input(network, batch)


def find_last_linear(network: nn.Module) -> nn.Linear | None:
    linears = [part for part in network.modules() if isinstance(part, nn.Linear)]
    return linears[-1] if linears else None


def compute_logits_and_head_input(network: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
    head_inputs: list[Tensor] = []
    if (head := find_last_linear(network)) is None:
        return (network(batch),) * 2
    thread_id = threading.get_ident()

    def record_input(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == thread_id:  # Other threads' calls run this hook too.
            head_inputs.append(inputs[0])

    with _hook_lock:
        handle = head.register_forward_pre_hook(record_input)
    with handle:
        logits = network(batch)
    return logits, head_inputs[-1].flatten(1) if head_inputs else logits


def compute_digest(*arrays: Rows) -> str:
    hasher = hashlib.sha256()
    for array in arrays:
        hasher.update(f"{array.shape}{array.dtype}".encode())
        for block in iterate_blocks(array) if array.ndim > 1 else [array]:
            hasher.update(np.ascontiguousarray(block).data)
    return hasher.hexdigest()[:32]


def _summarize_geometries(geometries: Rows | None) -> list[np.ndarray]:
    """Return the values that distinguish `geometries` from others with equal sampled clouds."""
    return [
        np.array([geometry.scale or 0, len(geometry.points), geometry.triangles is None], float)
        for geometry in iterate_objects(() if geometries is None else geometries)
    ]


def _is_matrix(samples: RawSamples) -> bool:
    if isinstance(samples, list | tuple):
        return bool(samples) and np.ndim(samples[0]) == 1
    return getattr(samples, "ndim", None) == 2
