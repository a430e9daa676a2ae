"""Fixed features: the extractor that computes them, and the cache that stores them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pc_osal.models.training import use_seed
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.lazy_rows import LazyRows, Rows
from pc_osal.storage.row_files import CorruptFileError, open_row_file, write_row_file
from pc_osal.storage.streaming import Inputs, map_blocks_to_tensor, validate_samples


@dataclass(frozen=True)
class FeatureExtractor:
    """An untrained mapping from samples to features.

    Attributes:
        extract: Maps a batch of samples [n, ...] to features [n, D].
        key: Identifies `extract` and its settings in caches and model files. It must be valid in
            a file name and change whenever the features do. None disables caching.
        part_widths: The widths of consecutive groups of columns, such as a rendered view's and a
            descriptor's, whose weights the labels choose. One width may be -1, for the remaining
            columns. Empty for features that are one group.
        encode_text: Maps n descriptions to [n, D], such that `features @ result.T` is larger for
            a better match. None if the features are not aligned with text.
        rate_parts: Maps some of a pool's features [n, D] to a factor for each part's default
            weight. None means that the default weights suit every pool.
        uses_geometry: Whether `extract` takes each sample's `Geometry` as an optional second
            argument.
        batch_size: The maximum number of samples in a call of `extract`.
    """

    extract: Callable[..., Tensor]
    key: str | None = None
    part_widths: tuple[int, ...] = ()
    encode_text: Callable[[Sequence[str]], Tensor] | None = None
    rate_parts: Callable[[Tensor], Sequence[float]] | None = None
    uses_geometry: bool = False
    batch_size: int = 256

    def __call__(self, samples: Tensor) -> Tensor:
        return self.extract(samples)

    @torch.no_grad()
    def compute_features(
        self,
        samples: Inputs,
        device: str | torch.device,
        progress: bool = False,
        geometries: Rows | None = None,
    ) -> Tensor:
        """Return float32 features [n, D] on `device` for validated `samples`.

        `geometries` has one `Geometry` for each sample, and is only read if `uses_geometry`.
        """
        stop = 0

        def extract_batch(batch: Tensor) -> Tensor:
            nonlocal stop
            start, stop = stop, stop + len(batch)
            if geometries is None or not self.uses_geometry:
                return self.extract(batch.to(device)).float()
            return self.extract(batch.to(device), geometries[start:stop]).float()

        def extract_block(block: Tensor) -> Tensor:
            batches = track_progress(block.split(self.batch_size), "computing features", progress)
            return torch.cat([*map(extract_batch, batches)])

        return map_blocks_to_tensor(extract_block, samples, progress=progress)


@dataclass(frozen=True)
class FeatureCache:
    """The features of `extractor` in `directory`, one file for each block of samples.

    File names include the extractor's key, so extractors share a directory without eviction.
    A `content_key` identifies the samples of a block: a digest, or an immutable block's name.
    """

    directory: Path
    extractor: FeatureExtractor
    device: str | torch.device

    def get_path(self, content_key: str) -> Path:
        return self.directory / f"{content_key}.{self.extractor.key}.npy"

    def load_features(
        self,
        content_key: str,
        samples: Rows,
        progress: bool = False,
        geometries: Rows | None = None,
    ) -> LazyRows:
        """Return the features of `samples`, computing them if the file is missing or damaged.

        If the file cannot be written, the features stay in memory.
        """
        path, row_count = self.get_path(content_key), len(samples)
        rows: Rows = open_row_file(path, row_count)

        def read_rows(indices: np.ndarray) -> np.ndarray:
            nonlocal rows
            with suppress(CorruptFileError, OSError):
                return rows[indices]
            with use_seed("features"):  # A cache miss must not advance the caller's random state.
                inputs = validate_samples(samples[:])
                computed = self.extractor.compute_features(
                    inputs, self.device, progress, geometries
                )
            rows = features = computed.cpu().numpy()
            with suppress(OSError):
                write_row_file(path, features)
                rows = open_row_file(path, row_count)
            return features[indices]

        read_rows(np.arange(0))
        return LazyRows(read_rows, np.arange(row_count))
