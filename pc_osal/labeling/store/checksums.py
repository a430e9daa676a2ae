"""The checksum of a project's annotations and classes.

SQLite has no checksums, so one changed byte could assign a label to another sample. The CRC-32 runs
over the class tables and then over the annotations in storage order. An appended annotation extends
it without reading the earlier ones, so it cannot mask their corruption.
"""

import json
import sqlite3
import zlib
from typing import Any, NamedTuple

CHECKSUM_SETTING = "answers_seal"

_CLASS_QUERIES = (
    "SELECT name, revision FROM classes ORDER BY position",
    "SELECT * FROM class_changes ORDER BY revision",
    "SELECT number FROM imports WHERE is_reverted ORDER BY number",
)
_VERSION_3_COLUMNS = (
    "a.number, a.sample, a.answer, a.class_revision, a.kind, a.decided_at, a.export_id,"
    " a.import_number, s.id, s.is_removed"
)
_ANNOTATED_SAMPLES = "answers a JOIN samples s ON s.position = a.sample"


class Checksum(NamedTuple):
    last_number: int
    """The number of the last annotation that `crc32` covers."""
    crc32: int


def compute_checksum(connection: sqlite3.Connection, prefix: Checksum | None = None) -> Checksum:
    """Return the checksum of all rows. Those that `prefix` covers are not read."""
    if prefix is None:
        tables = [connection.execute(query).fetchall() for query in _CLASS_QUERIES]
        prefix = Checksum(0, zlib.crc32(_serialize_rows(tables)))
    rows = connection.execute(
        f"SELECT {_VERSION_3_COLUMNS}, a.origin, a.annotator FROM {_ANNOTATED_SAMPLES}"
        " WHERE a.number > ? ORDER BY a.number",
        (prefix.last_number,),
    ).fetchall()
    if not rows:
        return prefix
    # With this separator, the bytes do not depend on how the rows are grouped into calls.
    return Checksum(rows[-1][0], zlib.crc32(_serialize_rows(rows)[1:-1] + b", ", prefix.crc32))


def require_checksum(expected: object, actual: object) -> None:
    if expected != actual:
        raise sqlite3.DatabaseError("the rows of table `answers` do not match their checksum")


def verify_version_2_checksum(connection: sqlite3.Connection, checksum: dict[str, int]) -> None:
    """Verify `checksum`, which covers a prefix of each table.

    Releases that write no checksum append rows after that prefix.
    """
    annotations = connection.execute(
        f"SELECT a.number, a.sample, a.answer, a.class_count, s.id FROM {_ANNOTATED_SAMPLES}"
        " ORDER BY a.number LIMIT ?",
        (checksum["answers"],),
    ).fetchall()
    classes = [name for (name,) in connection.execute("SELECT name FROM classes ORDER BY position")]
    content = _serialize_rows([annotations, classes[: checksum["classes"]]])
    require_checksum(checksum["crc32"], zlib.crc32(content))


def verify_version_3_checksum(connection: sqlite3.Connection, checksum: int) -> None:
    annotations = f"SELECT {_VERSION_3_COLUMNS} FROM {_ANNOTATED_SAMPLES} ORDER BY a.number"
    tables = [connection.execute(query).fetchall() for query in (annotations, *_CLASS_QUERIES)]
    require_checksum(checksum, zlib.crc32(_serialize_rows(tables)))


def _serialize_rows(rows: list[Any]) -> bytes:
    return json.dumps(rows, default=repr).encode()
