"""Opening a project's SQLite database: transactions, migration, errors and the label backup."""

import json
import logging
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from pc_osal.errors import DISK_FULL_MESSAGE, InputError, require_format_version
from pc_osal.labeling.store.backup import BackupExtension, LabelBackup
from pc_osal.labeling.store.checksums import Checksum
from pc_osal.labeling.store.output_checks import BACKUP_NAME
from pc_osal.labeling.store.schema import FORMAT_VERSION
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.storage.files import get_file_signature
from pc_osal.storage.paths import format_sqlite_uri

DATABASE_NAME = "project.sqlite"
LOCK_NAME = ".lock"
"""Held while samples are added, removed or queried."""

_BUSY_TIMEOUT_SECONDS = 60

_log = logging.getLogger(__name__)


class Store:
    """A database that is opened once for each transaction, so no connection stays open.

    With `reads_in_memory`, each read transaction uses a copy, so that slow queries block no writer.
    """

    def __init__(self, directory: Path, reads_in_memory: bool = False) -> None:
        self._reads_in_memory = reads_in_memory
        self.path = directory / DATABASE_NAME
        self._backup = LabelBackup(directory / BACKUP_NAME)
        self._verified_checksum: Checksum | None = None
        self._verified_signature: list[int] | None = None

    def is_initialized(self) -> bool:
        """Return whether `init` has finished; raise InputError if the database is unusable."""
        version = 0
        if self.path.is_file():
            with self.begin_read() as tables:
                if tables.is_foreign_database():
                    raise InputError(
                        f"{self.path} belongs to another program: its `application_id` is not that"
                        " of a project database."
                    )
                if version := tables.get_format_version():
                    require_format_version(self.path, version, FORMAT_VERSION)
                    tables.verify_integrity()
                    self._set_verified(tables.verified_checksum)
        if not version and self._backup.path.exists():
            raise InputError(
                f"{self.path} is missing or empty. {self._get_recovery_instructions()}"
            )
        return version > 0

    @contextmanager
    def begin_read(self) -> Iterator[Transaction]:
        """Yield a read transaction. An earlier format is migrated in memory, without writing."""
        with ExitStack() as stack:
            connection = stack.enter_context(self._open_transaction("BEGIN"))
            tables = Transaction(connection)
            if (needs_migration := tables.needs_migration()) or self._reads_in_memory:
                memory_connection = stack.enter_context(closing(sqlite3.connect(":memory:")))
                connection.backup(memory_connection)
                connection.commit()
                tables = Transaction(memory_connection)
            if needs_migration:
                tables.migrate_tables()
            yield tables

    @contextmanager
    def begin_write(self) -> Iterator[Transaction]:
        """Yield a write transaction, and commit its changes and any migration atomically."""
        with self._open_transaction("BEGIN IMMEDIATE") as connection:
            tables = Transaction(connection)
            if tables.needs_migration():
                tables.migrate_tables()
            elif self._is_verified(tables):
                tables.verified_checksum = self._verified_checksum
            yield tables
            if has_changes := tables.has_global_changes or bool(tables.changed_positions):
                tables.write_checksum()
                extension = self._backup.prepare_extension(tables)
        self._set_verified(tables.verified_checksum)
        if has_changes:
            self._back_up_labels(extension)

    def _set_verified(self, checksum: Checksum | None) -> None:
        self._verified_checksum, self._verified_signature = checksum, get_file_signature(self.path)

    def _is_verified(self, tables: Transaction) -> bool:
        """Return whether the file is unmodified since it was verified, except by a `Store`."""
        return self._verified_checksum is not None and (
            get_file_signature(self.path) == self._verified_signature
            or tables.get_checksum() != self._verified_checksum
        )

    def _back_up_labels(self, extension: BackupExtension | None) -> None:
        """Update the CSV backup of the labels, the only data that cannot be recomputed."""
        try:
            # BEGIN IMMEDIATE excludes other writers.
            with self._open_transaction("BEGIN IMMEDIATE") as connection:
                if extension and self._backup.append_rows(extension):
                    return
                self._backup.rewrite_file(Transaction(connection))
            self._set_verified(self._verified_checksum)
        except InputError, OSError:
            _log.warning(
                "The labels are saved, but the backup %s was not updated.", self._backup.path
            )

    def _get_recovery_instructions(self) -> str:
        if not self._backup.path.exists():
            return "Restore it from a backup."
        return (
            "Restore it from a backup, or create a new project from the same files and `import`"
            f" {self._backup.path}, which contains the labels."
        )

    @contextmanager
    def _open_transaction(self, begin_statement: str) -> Iterator[sqlite3.Connection]:
        try:
            with closing(self._open_connection()) as connection:
                # The rollback journal, unlike WAL, works on network drives and leaves one file.
                # EXTRA also syncs the journal's removal, so that commits survive power loss.
                connection.execute("PRAGMA synchronous = EXTRA")
                connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync is not durable.
                connection.execute("PRAGMA foreign_keys = ON")
                connection.execute(begin_statement)
                yield connection
                connection.commit()
        except sqlite3.ProgrammingError, sqlite3.IntegrityError:
            raise
        except (sqlite3.DatabaseError, json.JSONDecodeError, UnicodeDecodeError) as error:
            if remedy := _REMEDY_BY_ERROR_CODE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF):
                raise InputError(f"{self.path}: {error}. {remedy}") from error
            raise InputError(
                f"{self.path} is damaged ({error}). {self._get_recovery_instructions()}"
            ) from error

    def _open_connection(self) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{format_sqlite_uri(self.path.absolute())}?mode=rw",
            uri=True,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
        )


_REMEDY_BY_ERROR_CODE = {
    sqlite3.SQLITE_FULL: DISK_FULL_MESSAGE,
    sqlite3.SQLITE_IOERR: DISK_FULL_MESSAGE,
    sqlite3.SQLITE_BUSY: "Another process has locked it. Close that process and retry.",
    sqlite3.SQLITE_READONLY: "Make the project directory writable, or use a copy.",
    sqlite3.SQLITE_CANTOPEN: "Check that the project exists, is writable and has disk space.",
}
