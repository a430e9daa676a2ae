"""A project's arrays: immutable, checksummed files for each block."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from pc_osal.labeling.store.records import Block
from pc_osal.storage.blobs import open_blob_file, write_blob_file
from pc_osal.storage.files import remove_partial_files
from pc_osal.storage.lazy_rows import LazyRows, create_lazy_objects
from pc_osal.storage.row_files import open_row_file, write_row_file

SAMPLES_DIRECTORY = "samples"
CACHE_DIRECTORY = "cache"

_GEOMETRY_EXTENSION = "geometry"
_UNRECORDED_SUFFIX = ".unrecorded"
"""The suffix of a marker file that exists from before a block is written until it is registered."""
_REMEDY = (
    "Restore it from a backup, or save the labels with `labels --out` and import them into a new"
    " project."
)


class BlockFiles:
    """A project's block files. `samples/` is its copy of the input; `cache/` is disposable."""

    def __init__(self, directory: Path) -> None:
        self.project_directory = directory
        self._samples_directory = directory / SAMPLES_DIRECTORY
        self.cache_directory = directory / CACHE_DIRECTORY

    def write_block(
        self,
        block: Block,
        samples: np.ndarray,
        embeddings: np.ndarray | None,
        geometries: Iterable[bytes] = (),
    ) -> None:
        """Write `block`. `remove_orphaned_files` deletes it unless it is in the database by
        then."""
        self._samples_directory.mkdir(exist_ok=True)
        self.mark_unrecorded(block)
        write_row_file(self._samples_directory / f"{block.name}.npy", samples)
        if embeddings is not None:
            write_row_file(self._samples_directory / f"{block.name}.embeddings.npy", embeddings)
        if block.geometry_count:
            write_blob_file(self._get_geometry_path(block), geometries, block.name.encode())

    def cache_features(self, block: Block, key: str, features: np.ndarray) -> None:
        """Store the `features` of `block` where a `FeatureCache` for the extractor `key` reads."""
        with suppress(OSError):  # A failed cache write only causes a later recomputation.
            write_row_file(self.cache_directory / f"{block.name}.{key}.npy", features)

    def mark_unrecorded(self, block: Block) -> None:
        """Let `remove_orphaned_files` delete `block` if the database does not hold it."""
        (self._samples_directory / f"{block.name}{_UNRECORDED_SUFFIX}").touch()

    def open_samples(self, block: Block) -> LazyRows:
        return self._open_rows(block, "npy")

    def open_embeddings(self, block: Block) -> LazyRows:
        return self._open_rows(block, "embeddings.npy")

    def open_geometries(self, block: Block) -> LazyRows:
        """Return the `bytes` of each sample's encoded geometry; empty if none is stored."""
        if not block.geometry_count:
            return create_lazy_objects(lambda index: b"", block.size)
        path = self._get_geometry_path(block)
        return open_blob_file(path, block.size, block.name.encode(), _REMEDY)

    def has_recorded_blocks(self) -> bool:
        names = {path.name.partition(".")[0] for path in self._samples_directory.glob("[!.]*.npy")}
        return bool(
            names - {path.stem for path in self._samples_directory.glob(f"*{_UNRECORDED_SUFFIX}")}
        )

    def remove_orphaned_files(self, recorded: Iterable[Block]) -> None:
        """Delete the files of interrupted commands. The caller must hold the project lock.

        An unmarked block is kept even if it is not in `recorded`, because the database may be
        outdated.
        """
        names = {block.name for block in recorded}
        with suppress(OSError):  # Orphaned files only consume disk space.
            for marker in self._samples_directory.glob(f"*{_UNRECORDED_SUFFIX}"):
                for directory in (
                    () if marker.stem in names else (self._samples_directory, self.cache_directory)
                ):
                    for pattern in ("*npy", _GEOMETRY_EXTENSION):
                        for path in directory.glob(f"{marker.stem}.{pattern}"):
                            path.unlink()
                marker.unlink()
            remove_partial_files(self._samples_directory)
            remove_partial_files(self.cache_directory)

    def _get_geometry_path(self, block: Block) -> Path:
        return self._samples_directory / f"{block.name}.{_GEOMETRY_EXTENSION}"

    def _open_rows(self, block: Block, suffix: str) -> LazyRows:
        path = self._samples_directory / f"{block.name}.{suffix}"
        return open_row_file(path, block.size, _REMEDY, allow_unkeyed_checksums=True)
