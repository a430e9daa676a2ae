"""All SQL queries of a project. Annotations are append-only; a sample's latest is in effect."""

import json
import sqlite3
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pc_osal.data import UNKNOWN
from pc_osal.labeling.names import PENDING, SKIPPED
from pc_osal.labeling.store import schema
from pc_osal.labeling.store.checksums import (
    CHECKSUM_SETTING,
    Checksum,
    compute_checksum,
    require_checksum,
)
from pc_osal.labeling.store.class_history import ClassChange, ClassHistory
from pc_osal.labeling.store.records import (
    BULK_ORIGIN,
    LABELED,
    NO_ANNOTATION,
    REPLACED_SUFFIX,
    UNLABELED,
    Annotation,
    AnnotationKind,
    AnnotationVersion,
    Block,
    Decision,
    HistoryEntry,
    ImportRecord,
    Record,
)

_CHECKSUM_SUFFIX = ":crc32"

_RECORDS_QUERY = f"""
SELECT s.position, s.id, s.source, q.round, q.prediction, q.score, a.answer, a.class_revision,
       s.classes_offered,
       CASE WHEN a.answer IS NULL AND q.round IS NULL THEN '{UNLABELED}'
            WHEN a.answer IS NULL THEN '{PENDING}'
            WHEN a.answer = '{UNKNOWN}' AND a.class_revision < (SELECT max(revision) FROM classes)
                 THEN '{PENDING}'
            WHEN a.answer IN ('{UNKNOWN}', '{SKIPPED}', '{PENDING}') THEN a.answer
            ELSE '{LABELED}' END AS state
FROM samples s
LEFT JOIN queries q ON q.sample = s.position
LEFT JOIN answers a ON a.number = (SELECT max(number) FROM answers WHERE sample = s.position)
                   AND a.answer != '{NO_ANNOTATION}'
"""


class Transaction:
    """Access to a project's tables within one transaction.

    Args:
        verified_checksum: The checksum of annotations that were verified earlier. Appending an
            annotation then verifies only the later ones.
    """

    def __init__(
        self, connection: sqlite3.Connection, verified_checksum: Checksum | None = None
    ) -> None:
        self._connection = connection
        self._execute = connection.execute
        self._execute_many = connection.executemany
        self.verified_checksum = verified_checksum
        self.changed_positions: set[int] = set()
        """The samples that received an annotation or a note."""
        self.has_global_changes = False
        """Whether the checksum and the backup must be recomputed, rather than extended."""

    def _fetch_column(self, query: str, *values: object) -> list[Any]:
        return [row[0] for row in self._execute(query, values)]

    # Format and integrity.

    def get_format_version(self) -> int:
        """Return the format version; 0 until `init` has finished."""
        return self._fetch_column("PRAGMA user_version")[0]

    def is_foreign_database(self) -> bool:
        has_tables = bool(self._fetch_column("SELECT name FROM sqlite_master LIMIT 1"))
        return has_tables and self._fetch_column("PRAGMA application_id") != [schema.APPLICATION_ID]

    def needs_migration(self) -> bool:
        return (
            self.get_format_version() in schema.MIGRATED_VERSIONS and not self.is_foreign_database()
        )

    def create_tables(self) -> None:
        schema.create_tables(self._connection)

    def migrate_tables(self) -> None:
        self._verify_structure()
        schema.migrate_tables(
            self._connection, self.get_format_version(), self.get_setting(CHECKSUM_SETTING)
        )
        self.has_global_changes = True
        self.write_checksum()

    def verify_integrity(self) -> None:
        """Raise DatabaseError if the structure or a checksum is invalid."""
        self._verify_structure()
        actual = compute_checksum(self._connection)
        require_checksum(self.get_checksum() or actual, actual)
        self.verified_checksum = actual

    def get_checksum(self) -> Checksum | None:
        stored = self.get_setting(CHECKSUM_SETTING)
        if stored is not None and not (isinstance(stored, list) and len(stored) == 2):
            raise sqlite3.DatabaseError(f"the checksum {stored!r} is not a pair of numbers")
        return Checksum(*stored) if stored else None

    def write_checksum(self) -> None:
        prefix = None if self.has_global_changes else self.verified_checksum
        self.verified_checksum = compute_checksum(self._connection, prefix)
        self.set_setting(CHECKSUM_SETTING, self.verified_checksum)

    def _verify_structure(self) -> None:
        for table in "settings", "classes", "blocks", "queries", "answers":
            if self._fetch_column(f"PRAGMA integrity_check({table})") != ["ok"]:
                raise sqlite3.DatabaseError(f"table `{table}` failed the integrity check")
        # An earlier release may have replaced a setting, which then follows its checksum.
        for text, checksum in self._execute(
            "SELECT CAST(s.json AS BLOB), c.json FROM settings s"
            f" JOIN settings c ON c.name = s.name || '{_CHECKSUM_SUFFIX}' AND c.rowid > s.rowid"
        ):
            if checksum != str(zlib.crc32(text)):
                raise sqlite3.DatabaseError(
                    f"CRC-32 mismatch in table `settings`: expected {checksum},"
                    f" got {zlib.crc32(text)}"
                )

    def _begin_append(self, positions: Iterable[int]) -> None:
        if not self.changed_positions and not self.has_global_changes:
            prefix, expected = self.verified_checksum, self.get_checksum()
            if prefix and compute_checksum(self._connection, prefix) == expected:
                self.verified_checksum = expected
            else:
                self.verify_integrity()
        self.changed_positions.update(positions)

    def _begin_global_change(self) -> None:
        if not self.has_global_changes:
            if self.changed_positions:
                self.write_checksum()
            self.verify_integrity()  # A recomputed checksum would mask existing corruption.
            self.has_global_changes = True

    # Settings and the clock.

    def get_setting(self, name: str) -> Any:
        values = self._fetch_column("SELECT json FROM settings WHERE name = ?", name)
        return json.loads(values[0]) if values else None

    def set_setting(self, name: str, value: object) -> None:
        text = json.dumps(value)
        rows = (name, text), (name + _CHECKSUM_SUFFIX, str(zlib.crc32(text.encode())))
        self._execute_many("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def get_time(self) -> int:
        """Return microseconds since the Unix epoch; never less than a stored time."""
        return max(time.time_ns() // 1000, self.get_setting("clock") or 0)

    def advance_clock(self) -> int:
        """Return a time later than every stored one, even if the system clock was set back."""
        self.set_setting("clock", now := self.get_time() + 1)
        return now

    # Classes.

    def get_classes(self) -> list[str]:
        return list(self.get_class_revisions())

    def get_class_revisions(self) -> dict[str, int]:
        """Return, for each class, the first revision in which `unknown` excludes it."""
        return dict(self._execute("SELECT name, revision FROM classes ORDER BY position"))

    def get_class_revision(self) -> int:
        return self._fetch_column("SELECT count(*) FROM class_changes")[0]

    def get_class_history(self) -> ClassHistory:
        query = "SELECT old_name, new_name, changed_at FROM class_changes ORDER BY revision"
        return ClassHistory([ClassChange(*row) for row in self._execute(query)])

    def add_classes(self, names: Iterable[str]) -> None:
        # The initial classes are dated 0, so that no imported file predates them.
        changed_at = self.advance_clock() if self.get_class_revision() else 0
        for name in names:
            revision = self._log_class_change(ClassChange(None, name, changed_at))
            self._execute("INSERT INTO classes (name, revision) VALUES (?, ?)", (name, revision))

    def replace_class(self, old_name: str, new_name: str | None) -> None:
        """Rename `old_name`, merge it into an existing `new_name`, or remove it (None)."""
        self._log_class_change(ClassChange(old_name, new_name, self.advance_clock()))
        revisions, names = self.get_class_revisions(), (new_name, old_name)
        if new_name is None or new_name in revisions:
            self._execute("DELETE FROM classes WHERE name = ?", (old_name,))
            self._execute(
                "UPDATE classes SET revision = max(revision, ?) WHERE name = ?",
                (revisions[old_name], new_name),
            )
        else:
            self._execute("UPDATE classes SET name = ? WHERE name = ?", names)
        self._execute("UPDATE queries SET prediction = ? WHERE prediction = ?", names)

    def _log_class_change(self, change: ClassChange) -> int:
        self._begin_global_change()
        revision = self.get_class_revision() + 1
        self._execute("INSERT INTO class_changes VALUES (?, ?, ?, ?)", (revision, *change))
        return revision

    # Samples and their files.

    def get_blocks(self) -> list[Block]:
        rows = self._execute(
            "SELECT name, size, options, geometry_count FROM blocks ORDER BY position"
        )
        return [
            Block(name, size, json.loads(options), count) for name, size, options, count in rows
        ]

    def set_blocks(self, blocks: Iterable[Block]) -> None:
        self._execute("DELETE FROM blocks")
        self._execute_many(
            "INSERT INTO blocks (name, size, options, geometry_count) VALUES (?, ?, ?, ?)",
            [(b.name, b.size, json.dumps(b.options), b.geometry_count) for b in blocks],
        )

    def get_sample_ids(self) -> list[str]:
        return self._fetch_column("SELECT id FROM samples ORDER BY position")

    def get_all_digests(self) -> list[str]:
        return self._fetch_column("SELECT digest FROM samples ORDER BY position")

    def get_digests(self, positions: Iterable[int]) -> dict[int, str]:
        query = "SELECT position, digest FROM samples JOIN json_each(?) ON position = value"
        return dict(self._execute(query, (json.dumps(list(positions)),)))

    def get_sources(self) -> dict[int, list[str]]:
        """Return the sources of each sample position that has any, primary source first."""
        query = "SELECT position, source FROM samples WHERE NOT is_replaced ORDER BY position"
        sources = {position: [source] for position, source in self._execute(query)}
        for position, copies in self.get_duplicate_sources().items():
            sources.setdefault(position, []).extend(copies)
        return sources

    def get_duplicate_sources(self) -> dict[int, list[str]]:
        """Return the additional sources of each sample that has any, by position."""
        sources: dict[int, list[str]] = {}
        for position, source in self._execute("SELECT sample, source FROM copies ORDER BY rowid"):
            sources.setdefault(position, []).append(source)
        return sources

    def add_samples(self, samples: Iterable[tuple[int, str, str, str]]) -> None:
        """Insert `samples`, each a position, an id, a digest and a source."""
        revision = self.get_class_revision()
        self._execute_many(
            "INSERT INTO samples (position, id, digest, source, classes_offered)"
            " VALUES (?, ?, ?, ?, ?)",
            [(*sample, revision) for sample in samples],
        )

    def set_sources(self, position: int, sources: Sequence[str]) -> None:
        """Replace a sample's sources. With none, the sample is marked as replaced."""
        self._begin_global_change()
        self._execute("DELETE FROM copies WHERE sample = ?", (position,))
        self._execute_many("INSERT INTO copies VALUES (?, ?)", [(position, s) for s in sources[1:]])
        if sources:
            query = "UPDATE samples SET is_replaced = 0, source = ? WHERE position = ?"
            self._execute(query, (sources[0], position))
        else:
            self._execute(
                "UPDATE samples SET is_replaced = 1, source = source || ?"
                " WHERE position = ? AND NOT is_replaced",
                (REPLACED_SUFFIX, position),
            )

    def get_removed_positions(self) -> frozenset[int]:
        return frozenset(self._fetch_column("SELECT position FROM samples WHERE is_removed"))

    def set_removed(self, positions: Iterable[int], is_removed: bool) -> None:
        if rows := [(is_removed, position) for position in positions]:
            self._begin_global_change()
            self._execute_many("UPDATE samples SET is_removed = ? WHERE position = ?", rows)

    def get_records(self) -> list[Record]:
        """Return the records of queried or annotated samples that are not removed, in query
        order."""
        rows = self._execute(
            f"{_RECORDS_QUERY} WHERE s.position IN"
            " (SELECT sample FROM queries UNION SELECT sample FROM answers)"
            f" AND NOT s.is_removed AND state != '{UNLABELED}' ORDER BY q.number, s.id"
        )
        return [Record(*row) for row in rows]

    def get_record(self, position: int) -> Record:
        return Record(
            *self._execute(f"{_RECORDS_QUERY} WHERE s.position = ?", (position,)).fetchone()
        )

    def find_record_by_id(self, sample_id: str) -> Record | None:
        row = self._execute(f"{_RECORDS_QUERY} WHERE s.id = ?", (sample_id,)).fetchone()
        return Record(*row) if row else None

    def find_record_by_digest(self, digest: str) -> Record | None:
        row = self._execute(f"{_RECORDS_QUERY} WHERE s.digest = ?", (digest,)).fetchone()
        return Record(*row) if row else None

    # Rounds and exports.

    def get_last_round(self) -> int:
        return self._fetch_column("SELECT coalesce(max(round), 0) FROM queries")[0]

    def add_round(self, queries: Sequence[tuple[int, str | None, float | None]]) -> int:
        """Insert `queries`, each a position, a prediction and a score; return the round number."""
        number = self.get_last_round() + 1
        self._execute_many(
            "INSERT INTO queries (round, sample, prediction, score) VALUES (?, ?, ?, ?)",
            [(number, *query) for query in queries],
        )
        self._set_classes_offered(
            [position for position, _, _ in queries], self.get_class_revision()
        )
        return number

    def add_export(self, export_id: int, directory: str, positions: Sequence[int]) -> None:
        """Insert an export. `export_id` is the time at which the export read the project."""
        self._execute("INSERT INTO exports VALUES (?, ?)", (export_id, directory))
        self._execute_many(
            "INSERT INTO exported_samples VALUES (?, ?)", [(export_id, p) for p in positions]
        )
        self._set_classes_offered(positions, self.get_class_history().get_revision(export_id))

    def get_export_directories(self) -> dict[int, str]:
        return dict(self._execute("SELECT id, directory FROM exports ORDER BY id"))

    def get_exported_positions(self, export_id: int) -> set[int]:
        query = "SELECT sample FROM exported_samples WHERE export_id = ?"
        return set(self._fetch_column(query, export_id))

    def _set_classes_offered(self, positions: Iterable[int], revision: int) -> None:
        self._execute_many(
            "UPDATE samples SET classes_offered = ? WHERE position = ?",
            [(revision, position) for position in positions],
        )

    # Annotations, imports and notes.

    def add_annotations(
        self, annotations: Mapping[int, Annotation], origin: str, import_number: int | None = None
    ) -> None:
        if not annotations:
            return
        if any(annotation.kind == AnnotationKind.DERIVED for annotation in annotations.values()):
            self._begin_global_change()
        self._begin_append(annotations)
        defaults = self.get_class_revision(), self.advance_clock()
        self._execute_many(
            "INSERT INTO answers (sample, answer, kind, class_revision, decided_at, export_id,"
            " annotator, write_id, origin, import_number)"
            " VALUES (?1, ?2, ?3, coalesce(?4, ?11), coalesce(?5, ?12), ?6, ?7, ?8, ?9, ?10)",
            [
                (position, *annotation, origin, import_number, *defaults)
                for position, annotation in annotations.items()
            ],
        )

    def get_versions(self, position: int) -> list[AnnotationVersion]:
        """Return the versions of a sample's annotation in storage order. The last is in effect."""
        rows = self._execute(
            "SELECT coalesce(write_id, CAST(number AS TEXT)), annotator, origin FROM answers"
            " WHERE sample = ? ORDER BY number",
            (position,),
        )
        return [AnnotationVersion(*row) for row in rows]

    def get_last_row_numbers(self) -> tuple[int, int]:
        """Return the numbers of the last annotation and the last query."""
        return self._execute(
            "SELECT (SELECT coalesce(max(number), 0) FROM answers),"
            " (SELECT coalesce(max(number), 0) FROM queries)"
        ).fetchone()

    def get_positions_changed_after(self, annotation_number: int, query_number: int) -> set[int]:
        query = (
            "SELECT sample FROM answers WHERE number > ?"
            " UNION ALL SELECT sample FROM queries WHERE number > ?"
        )
        return set(self._fetch_column(query, annotation_number, query_number))

    def get_recent_positions(self) -> list[int]:
        """Return the positions of the samples that have a decision, the latest decision first."""
        query = "SELECT sample FROM answers WHERE kind != ? ORDER BY number DESC"
        return list(dict.fromkeys(self._fetch_column(query, AnnotationKind.DERIVED)))

    def get_bulk_accepted_positions(self) -> frozenset[int]:
        """Return the samples whose latest decision is a suggestion that was accepted in bulk."""
        query = (
            "SELECT sample FROM answers a WHERE origin = ? AND number ="
            " (SELECT max(number) FROM answers WHERE sample = a.sample AND kind != ?)"
        )
        return frozenset(self._fetch_column(query, BULK_ORIGIN, AnnotationKind.DERIVED))

    def get_decisions(self, position: int) -> list[Decision]:
        """Return the decisions on a sample in storage order. The last is in effect."""
        rows = self._execute(
            "SELECT a.number, a.answer, a.class_revision, a.decided_at, a.export_id, a.annotator,"
            " a.origin, a.import_number, i.file_modified_at"
            " FROM answers a LEFT JOIN imports i ON i.number = a.import_number"
            f" WHERE a.sample = ? AND a.kind != '{AnnotationKind.DERIVED}'"
            " AND NOT coalesce(i.is_reverted, 0) ORDER BY a.number",
            (position,),
        )
        return [Decision(*row) for row in rows]

    def get_kept_unknown_revision(self, position: int, decision_number: int) -> int:
        """Return the last revision at which a decision was kept as `unknown`; 0 if it never was."""
        revision = 0
        for annotation, kind, class_revision in self._execute(
            "SELECT answer, kind, class_revision FROM answers WHERE sample = ? AND number > ?"
            " ORDER BY number",
            (position, decision_number),
        ).fetchall():
            if kind != AnnotationKind.DERIVED:
                break
            if annotation == UNKNOWN:
                revision = class_revision
        return revision

    def get_history(self) -> list[HistoryEntry]:
        rows = self._execute(
            "SELECT s.id, s.source, a.answer, a.origin, a.time, a.annotator, a.import_number"
            " FROM answers a JOIN samples s ON s.position = a.sample"
            f" WHERE a.kind != '{AnnotationKind.CONFIRMATION}' ORDER BY a.number"
        )
        return [HistoryEntry(*row) for row in rows]

    def add_import(self, origin: str, file_modified_at: int) -> int:
        query = "INSERT INTO imports (origin, file_modified_at) VALUES (?, ?) RETURNING number"
        return self._fetch_column(query, origin, file_modified_at)[0]

    def get_imports(self) -> list[ImportRecord]:
        rows = self._execute(
            "SELECT number, origin, time,"
            " (SELECT count(*) FROM answers WHERE import_number = imports.number), is_reverted"
            " FROM imports ORDER BY number"
        )
        return [ImportRecord(*row)._replace(is_reverted=bool(row[-1])) for row in rows]

    def get_imported_annotations(self, import_number: int) -> dict[int, tuple[str, int]]:
        """Return the annotation and its class revision for each sample position of an import."""
        query = "SELECT sample, answer, class_revision FROM answers WHERE import_number = ?"
        return {row[0]: row[1:] for row in self._execute(query, (import_number,))}

    def mark_import_reverted(self, import_number: int) -> None:
        self._begin_global_change()
        self._execute("UPDATE imports SET is_reverted = 1 WHERE number = ?", (import_number,))

    def add_notes(
        self, notes: Sequence[tuple[int, str, str | None]], import_number: int | None = None
    ) -> None:
        """Insert `notes`, each a sample position, a text and an annotator."""
        self._begin_append(position for position, _, _ in notes)
        self._execute_many(
            "INSERT INTO notes (sample, text, annotator, import_number) VALUES (?, ?, ?, ?)",
            [(*note, import_number) for note in notes],
        )

    def get_notes(self) -> dict[int, list[str]]:
        """Return the distinct notes by sample position, without those of reverted imports."""
        notes = defaultdict(list)
        for position, text in self._execute(
            "SELECT n.sample, n.text FROM notes n LEFT JOIN imports i ON i.number = n.import_number"
            " WHERE NOT coalesce(i.is_reverted, 0) GROUP BY 1, 2 ORDER BY min(n.number)"
        ):
            notes[position].append(text)
        return dict(notes)
