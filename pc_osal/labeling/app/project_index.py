"""An in-memory index of a project's records, which reads only the rows that were appended."""

import zlib
from collections import Counter
from dataclasses import replace

from pc_osal.labeling.names import PENDING
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.store.records import UNLABELED, Record
from pc_osal.labeling.store.transaction import Transaction


class ProjectIndex:
    layout: Snapshot
    _last_numbers: tuple[int, int]

    def __init__(self, tables: Transaction, settings_type: type[ProjectMedium]) -> None:
        self._settings_type = settings_type
        self._load_all(tables)

    @property
    def state_key(self) -> object:
        """Changes whenever an input of the model or of a query changes."""
        return self._structure, self._last_numbers

    def refresh_records(self, tables: Transaction) -> None:
        last_numbers = tables.get_last_row_numbers()
        if self._read_structure(tables) != self._structure or last_numbers < self._last_numbers:
            self._load_all(tables)
        elif last_numbers != self._last_numbers:
            positions = tables.get_positions_changed_after(*self._last_numbers)
            self._add_records([*map(tables.get_record, positions - self.layout.removed_positions)])
            self._last_numbers = last_numbers

    def _read_structure(self, tables: Transaction) -> object:
        return (
            tables.get_class_revision(),
            tables.get_blocks(),
            tables.get_removed_positions(),
            tables.get_setting(self._settings_type.modality.name),
        )

    def _load_all(self, tables: Transaction) -> None:
        self._structure = self._read_structure(tables)
        self._last_numbers = tables.get_last_row_numbers()
        snapshot = Snapshot.from_tables(tables, self._settings_type)
        self.layout = replace(snapshot, records=[])
        """The settings, classes and blocks, without the records."""
        self.media_key = zlib.crc32(repr((snapshot.settings, snapshot.blocks)).encode())
        """Changes with the rendering of the samples, for example with their up axis."""
        self.records: dict[int, Record] = {}
        self.pending_ids: dict[str, None] = {}
        """An ordered set, by round. In a round, the order of the random ids hides the scores."""
        self.counts: Counter[str] = Counter()
        """The number of records by label, or by state if they have no label."""
        self.round_counts: Counter[tuple[int | None, bool]] = Counter()
        """The number of records by round and by whether they are pending."""
        self._add_records(snapshot.records)

    def _add_records(self, records: list[Record]) -> None:
        for record in sorted(records, key=lambda record: (record.round or 0, record.sample_id)):
            if previous := self.records.get(record.position):
                self._count_record(previous, -1)
            self.records[record.position] = record
            self._count_record(record, 1)
            if record.state == PENDING:
                self.pending_ids[record.sample_id] = None
            else:
                self.pending_ids.pop(record.sample_id, None)

    def _count_record(self, record: Record, increment: int) -> None:
        if record.state != UNLABELED:  # It is not a reserved name, so a class may have it.
            self.counts[record.label or record.state] += increment
        self.round_counts[record.round, record.state == PENDING] += increment
