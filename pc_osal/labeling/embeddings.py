"""User-supplied embeddings, which replace the built-in features."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from pc_osal.datasets.array_files import open_arrays
from pc_osal.errors import InputError
from pc_osal.labeling.names import SourceIndex
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list


class Embeddings:
    """User-supplied feature vectors, indexed by file name.

    Args:
        vectors: A numeric array [n, D], stored as float32.
        ids: One id per row: a file's path or its trailing components, with or without the extension
            (`chair_7`, `scans/chair_7.ply`). `many.h5#12` is row 12 of a multi-shape file.
        name: The prefix of error messages.
    """

    def __init__(self, vectors: ArrayLike, ids: Iterable[object], name: str = "embeddings") -> None:
        self.name = name
        self.ids = [
            escape_surrogates(os.fsdecode(id_) if isinstance(id_, bytes) else str(id_))
            for id_ in ids
        ]
        array = np.asarray(vectors)
        if array.ndim != 2 or array.dtype.kind not in "biuf" or not array.size:
            raise InputError(
                f"{name}: expected a non-empty numeric array of shape [samples, width], got dtype"
                f" {array.dtype} and shape {list(array.shape)}."
            )
        if len(array) != len(self.ids):
            raise InputError(
                f"{name}: expected one id per row, got {len(array):,} rows but {len(self.ids):,}"
                " ids."
            )
        with np.errstate(over="ignore"):
            self.vectors = array.astype(np.float32, copy=False)

    @classmethod
    def load(cls, path: str | Path, ids: str | Path | None = None) -> Embeddings:
        """Read an .npz with `embeddings` [n, D] and `ids` [n], or an .npy [n, D] and `ids`.

        `ids` is the path of a UTF-8 text file with one id per line.
        """
        from pc_osal.datasets.ingestion import translate_read_errors

        path = Path(path)
        try:
            with translate_read_errors(path), open_arrays(path) as stored:
                if path.suffix.lower() == ".npy":
                    stored = {"embeddings": stored["points"]}
                arrays = {key: stored[key].load() for key in ("embeddings", "ids") if key in stored}
        except InputError as error:
            raise InputError(
                f"{path} {error}. Expected plain NumPy arrays, as from"
                " numpy.savez(path, embeddings=array, ids=list_of_file_names)."
            ) from error
        if ids is not None:
            try:
                lines = Path(ids).read_text(encoding="utf-8-sig").splitlines()
            except (OSError, UnicodeDecodeError) as error:
                raise InputError(
                    f"The ids file {ids} cannot be read; expected UTF-8 text with one id per line."
                ) from error
            arrays["ids"] = np.array([line.strip() for line in lines if line.strip()])
        if len(arrays) < 2:
            raise InputError(
                f"{path}: expected an .npz with the arrays `embeddings` and `ids`, or an .npy"
                " together with --embedding-ids, a text file with one id per line."
            )
        return cls(arrays["embeddings"], arrays["ids"].ravel().tolist(), str(path))

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def get_vectors(self, sources: Sequence[str]) -> np.ndarray:
        """Return the vectors [len(sources), D]. Ids that match no source are ignored."""
        index = SourceIndex(sources)
        rows = np.full(len(sources), -1)
        for row, id_ in enumerate(self.ids):
            try:
                source_index = index.find_index(id_)
            except InputError as error:
                raise InputError(f"{self.name}: the id {error}") from error
            if source_index is not None:
                if rows[source_index] >= 0:
                    raise InputError(
                        f"{self.name} has two rows for {sources[source_index]}; expected exactly"
                        " one."
                    )
                rows[source_index] = row
        missing = [source for source, row in zip(sources, rows, strict=True) if row < 0]
        if missing:
            raise InputError(
                f"{self.name} has no row for {format_count(len(missing), 'file')}. Its ids, such as"
                f" {self.ids[0]!r}, should be file names or paths:"
                f"{format_list(missing, max_count=10)}"
            )
        return self.get_finite_rows(rows)

    def get_finite_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return `vectors[rows]`; raise InputError if any of them is not finite."""
        vectors = self.vectors[rows]
        if invalid := [self.ids[row] for row in rows[~np.isfinite(vectors).all(axis=1)]]:
            raise InputError(
                f"{self.name}: expected finite values, got NaN or infinity in rows:"
                f"{format_list(invalid)}"
            )
        return vectors


EmbeddingsOrPath = Embeddings | str | Path


def load_embeddings(embeddings: EmbeddingsOrPath | None) -> Embeddings | None:
    if embeddings is None or isinstance(embeddings, Embeddings):
        return embeddings
    if not isinstance(embeddings, str | os.PathLike):
        raise InputError(
            f"embeddings must be a path or Embeddings(array, ids), got {type(embeddings).__name__}."
        )
    return Embeddings.load(embeddings)


def require_width(embeddings: Embeddings | None, width: int | None) -> None:
    """Require `embeddings` with `width` columns, or none if `width` is None (built-in features)."""
    if embeddings is None and width is not None:
        raise InputError(
            f"embeddings is missing: this project uses user-supplied embeddings of width {width},"
            " so new files require them too. Pass --embeddings."
        )
    if embeddings is not None and width is None:
        raise InputError(
            f"{embeddings.name} cannot be used: this project uses built-in features. Only a project"
            " created with --embeddings accepts embeddings."
        )
    if embeddings is not None and embeddings.width != width:
        raise InputError(
            f"{embeddings.name} has width {embeddings.width}; expected the project's width,"
            f" {width}."
        )
