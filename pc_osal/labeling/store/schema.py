"""The tables of a project's database, and their migration from earlier format versions."""

import sqlite3
from collections import defaultdict
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from pc_osal.labeling.store.checksums import verify_version_2_checksum, verify_version_3_checksum
from pc_osal.labeling.store.records import REPLACED_SUFFIX, UNRECORDED_EXPORT_ID, AnnotationKind

FORMAT_VERSION = 4
MIGRATED_VERSIONS = (1, 2, 3)
"""Versions 1 and 2 have identical tables; they differ in the checksums of block files."""
APPLICATION_ID = int.from_bytes(b"OSAL")

_TIMESTAMP = "TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))"

_VERSION_2_TABLES = f"""
CREATE TABLE settings (name TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE classes (position INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE blocks (
    position INTEGER PRIMARY KEY, name TEXT NOT NULL, size INTEGER NOT NULL, options TEXT NOT NULL
);
CREATE TABLE samples (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, digest TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL, classes_offered INTEGER NOT NULL
);
CREATE TABLE copies (
    sample INTEGER NOT NULL REFERENCES samples, source TEXT NOT NULL, UNIQUE (sample, source)
);
CREATE TABLE queries (
    number INTEGER PRIMARY KEY, sample INTEGER NOT NULL UNIQUE REFERENCES samples,
    round INTEGER NOT NULL, prediction TEXT, score REAL
);
CREATE TABLE answers (
    number INTEGER PRIMARY KEY, sample INTEGER NOT NULL REFERENCES samples, answer TEXT NOT NULL,
    class_count INTEGER NOT NULL, origin TEXT NOT NULL, time {_TIMESTAMP}
);
CREATE INDEX answers_by_sample ON answers (sample)
"""

_VERSION_3_CHANGES = f"""
DROP TABLE IF EXISTS imports;
CREATE TABLE imports (
    number INTEGER PRIMARY KEY, origin TEXT NOT NULL, file_modified_at INTEGER NOT NULL,
    is_reverted INTEGER NOT NULL DEFAULT 0, time {_TIMESTAMP}
);
CREATE TABLE exports (id INTEGER PRIMARY KEY, directory TEXT NOT NULL);
CREATE TABLE exported_samples (
    export_id INTEGER NOT NULL REFERENCES exports, sample INTEGER NOT NULL REFERENCES samples,
    PRIMARY KEY (export_id, sample)
) WITHOUT ROWID;
CREATE TABLE class_changes (
    revision INTEGER PRIMARY KEY, old_name TEXT, new_name TEXT, changed_at INTEGER NOT NULL
);
CREATE TABLE notes (
    number INTEGER PRIMARY KEY, sample INTEGER NOT NULL REFERENCES samples, text TEXT NOT NULL,
    annotator TEXT, import_number INTEGER REFERENCES imports, time {_TIMESTAMP}
);
ALTER TABLE classes ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
ALTER TABLE samples ADD COLUMN is_removed INTEGER NOT NULL DEFAULT 0;
ALTER TABLE samples ADD COLUMN is_replaced INTEGER NOT NULL DEFAULT 0;
CREATE INDEX removed_samples ON samples (position) WHERE is_removed;
ALTER TABLE answers RENAME COLUMN class_count TO class_revision;
ALTER TABLE answers ADD COLUMN kind TEXT NOT NULL DEFAULT '{AnnotationKind.DECISION}';
ALTER TABLE answers ADD COLUMN decided_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE answers ADD COLUMN export_id INTEGER;
ALTER TABLE answers ADD COLUMN annotator TEXT;
ALTER TABLE answers ADD COLUMN import_number INTEGER REFERENCES imports;
CREATE INDEX answers_by_import ON answers (import_number)
"""

_VERSION_4_CHANGES = f"""
ALTER TABLE answers ADD COLUMN write_id TEXT;
ALTER TABLE blocks ADD COLUMN geometry_count INTEGER NOT NULL DEFAULT 0;
PRAGMA user_version = {FORMAT_VERSION}
"""

# Classes could only be appended, so a class count equals a class revision. A class that some
# sample was added without is dated just after the unrecorded exports, which may predate it.
_VERSION_3_ROWS = f"""
UPDATE classes SET revision = (SELECT count(*) FROM classes c WHERE c.position <= classes.position);
INSERT INTO class_changes
    SELECT revision, NULL, name, {UNRECORDED_EXPORT_ID} + (revision > (
        SELECT min(revision) FROM (
            SELECT classes_offered AS revision FROM samples UNION SELECT class_revision FROM answers
        )
    )) FROM classes;
UPDATE answers SET decided_at = coalesce(strftime('%s', time), 0) * 1000000;
UPDATE answers SET kind = '{AnnotationKind.DERIVED}' WHERE origin = 'keep-unknown';
INSERT INTO exports SELECT {UNRECORDED_EXPORT_ID}, '' FROM queries LIMIT 1;
INSERT INTO exported_samples SELECT {UNRECORDED_EXPORT_ID}, sample FROM queries
"""


def create_tables(connection: sqlite3.Connection) -> None:
    _execute_statements(connection, _VERSION_2_TABLES)
    _execute_statements(connection, _VERSION_3_CHANGES)
    _execute_statements(connection, _VERSION_4_CHANGES)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")


def migrate_tables(connection: sqlite3.Connection, version: int, checksum: Any) -> None:
    """Convert `version` to `FORMAT_VERSION`, after verifying `answers` against `checksum`."""
    try:
        if checksum is not None:
            verify = verify_version_3_checksum if version == 3 else verify_version_2_checksum
            verify(connection, checksum)
        if version < 3:
            _execute_statements(connection, _VERSION_3_CHANGES)
            _execute_statements(connection, _VERSION_3_ROWS)
            _group_annotations_into_imports(connection)
            _assign_shared_sources(connection)
        _execute_statements(connection, _VERSION_4_CHANGES)
    except (sqlite3.IntegrityError, TypeError) as error:
        raise sqlite3.DatabaseError(
            f"migration to format {FORMAT_VERSION} failed: {error}"
        ) from error


def _execute_statements(connection: sqlite3.Connection, statements: str) -> None:
    # executescript would commit the enclosing transaction.
    for statement in statements.split(";"):
        connection.execute(statement)


def _group_annotations_into_imports(connection: sqlite3.Connection) -> None:
    """Create one import for consecutive annotations with the same absolute path and time."""
    previous, import_number = None, None
    for number, origin, time, decided_at in connection.execute(
        "SELECT number, origin, time, decided_at FROM answers ORDER BY number"
    ).fetchall():
        if (origin, time) != previous:
            previous, import_number = (origin, time), None
            if PurePosixPath(origin).is_absolute() or PureWindowsPath(origin).is_absolute():
                import_number = connection.execute(
                    "INSERT INTO imports (origin, file_modified_at, time) VALUES (?, ?, ?)",
                    (origin, decided_at, time),
                ).lastrowid
        connection.execute(
            "UPDATE answers SET import_number = ? WHERE number = ?", (import_number, number)
        )


def _assign_shared_sources(connection: sqlite3.Connection) -> None:
    """Assign a source that several samples share to the newest sample."""
    files = "SELECT position, source FROM samples UNION ALL SELECT sample, source FROM copies"
    positions_by_source = defaultdict(list)
    for position, source in connection.execute(
        f"WITH files AS ({files}) SELECT * FROM files WHERE source IN"
        " (SELECT source FROM files GROUP BY source HAVING count(*) > 1) ORDER BY position"
    ):
        positions_by_source[source].append(position)
    for source, positions in positions_by_source.items():
        for position in positions[:-1]:
            key = position, source
            connection.execute("DELETE FROM copies WHERE sample = ? AND source = ?", key)
            connection.execute(
                f"UPDATE samples SET is_replaced = 1, source = source || '{REPLACED_SUFFIX}'"
                " WHERE position = ? AND source = ?",
                key,
            )
