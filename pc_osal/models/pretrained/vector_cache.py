"""A persistent cache of embeddings, keyed by the content of each image or text."""

import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from operator import methodcaller

import numpy as np

from pc_osal.storage.cache import log_cache_error
from pc_osal.storage.files import get_cache_directory

_TIMEOUT_SECONDS = 30
_SCHEMA = "CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB, crc INTEGER)"
_INSERT = "INSERT OR REPLACE INTO vectors VALUES (?, ?, ?)"


def load_or_compute_vectors(
    name: str,
    contents: Sequence[bytes],
    compute_vectors: Callable[[list[int]], np.ndarray],
    batch_size: int,
) -> np.ndarray:
    """Return float32 [n, D], one vector for each of `contents`, computing only the missing ones.

    Each batch is committed when it is complete, so an interrupted call loses at most one.

    Args:
        name: Identifies `compute_vectors`; the name of the cache file.
        compute_vectors: Maps up to `batch_size` indices into `contents` to their vectors.
    """
    digests = [hashlib.sha256(content).digest() for content in contents]
    vectors: dict[bytes, np.ndarray] = {}

    def read_vectors(connection: sqlite3.Connection) -> None:
        query = "SELECT vector, crc FROM vectors WHERE digest = ?"
        for digest in digests:
            for data, crc in connection.execute(query, [digest]):
                if isinstance(data, bytes) and zlib.crc32(digest + data) == crc:
                    vectors[digest] = np.frombuffer(data, "<f4")

    _run_transaction(name, read_vectors)
    missing = [*{digest: i for i, digest in enumerate(digests) if digest not in vectors}.values()]
    for start in range(0, len(missing), batch_size):
        indices = missing[start : start + batch_size]
        rows = []
        for index, vector in zip(indices, compute_vectors(indices).astype("<f4"), strict=True):
            digest, data = digests[index], vector.tobytes()
            vectors[digest] = vector
            rows.append((digest, data, zlib.crc32(digest + data)))
        _run_transaction(name, methodcaller("executemany", _INSERT, rows))
    return np.stack([vectors[digest] for digest in digests])


def _run_transaction(name: str, operation: Callable[[sqlite3.Connection], object]) -> None:
    """Apply `operation` to the cache unless it is unusable. A corrupt cache file is deleted."""
    path = get_cache_directory() / "embeddings" / f"{name}.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=_TIMEOUT_SECONDS)) as connection, connection:
            connection.execute(_SCHEMA)
            operation(connection)
    except (OSError, sqlite3.OperationalError) as error:
        log_cache_error(OSError(str(error)))
    except sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()
