"""The CSV backup of a project's labels: a log, in which a sample's latest row is in effect."""

import csv
import io
import os
import zlib
from pathlib import Path
from typing import NamedTuple

from pc_osal.labeling.store.label_tables import BACKUP_COLUMNS, get_backup_rows
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.storage.files import escape_spreadsheet_cell, remove_partial_files, write_csv

_CRC_SETTING = "backup_crc32"
"""The CRC-32 that the file has if it is up to date and intact."""


class BackupExtension(NamedTuple):
    content: bytes
    expected_crc32: int
    """The CRC-32 of the file to which `content` can be appended."""


class LabelBackup:
    """The caller of each method must hold the database's write lock."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def prepare_extension(self, tables: Transaction) -> BackupExtension | None:
        """Return the rows to append after `tables` commits; None if the file needs a rewrite."""
        expected_crc32 = tables.get_setting(_CRC_SETTING)
        if tables.has_global_changes or expected_crc32 is None:
            tables.set_setting(_CRC_SETTING, None)
            return None
        text = io.StringIO(newline="")
        rows = get_backup_rows(tables, tables.changed_positions)
        csv.writer(text).writerows(map(escape_spreadsheet_cell, row) for row in rows)
        content = text.getvalue().encode()
        tables.set_setting(_CRC_SETTING, zlib.crc32(content, expected_crc32))
        return BackupExtension(content, expected_crc32)

    def append_rows(self, extension: BackupExtension) -> bool:
        """Append `extension`; return False if the file is missing, outdated or damaged."""
        if self._compute_crc32() != extension.expected_crc32:
            return False
        size = self.path.stat().st_size
        try:
            with self.path.open("ab") as file:
                file.write(extension.content)
                file.flush()
                os.fsync(file.fileno())
        except OSError:
            os.truncate(self.path, size)  # A full disk may leave part of a row.
            raise
        return True

    def rewrite_file(self, tables: Transaction) -> None:
        remove_partial_files(self.path.parent, self.path.stem)
        if (rows := get_backup_rows(tables)) or self.path.exists():
            write_csv(self.path, BACKUP_COLUMNS, rows, encoding="utf-8-sig")
            tables.set_setting(_CRC_SETTING, self._compute_crc32())

    def _compute_crc32(self) -> int | None:
        return zlib.crc32(self.path.read_bytes()) if self.path.exists() else None
