"""The rows of the CSV tables of a project's labels: `labels --out`, its history, and the backup."""

from collections.abc import Iterable, Iterator

from pc_osal.labeling.names import PENDING, format_export_id
from pc_osal.labeling.store.output_checks import TableKind
from pc_osal.labeling.store.records import HistoryEntry, Record
from pc_osal.labeling.store.transaction import Transaction

_RECOVERY_COLUMNS = ("note", "digest", "export_id")
LABELS_TABLE = TableKind(
    "labels", ("sample_id", "source", "label", "state", "round"), _RECOVERY_COLUMNS
)
BACKUP_COLUMNS = ("source", "label", *_RECOVERY_COLUMNS)
HISTORY_TABLE = TableKind("history", HistoryEntry._fields[:5], HistoryEntry._fields[5:])

Row = tuple[object, ...]


def get_label_rows(tables: Transaction) -> list[Row]:
    """Return the rows of `LABELS_TABLE`."""
    return [
        (record.sample_id, record.source, record.label, record.state, record.round, *cells)
        for record, cells in _iterate_records(tables)
    ]


def get_backup_rows(tables: Transaction, positions: Iterable[int] | None = None) -> list[Row]:
    """Return the rows of `BACKUP_COLUMNS` for `positions`; by default, all that are not empty."""
    return [
        (record.source, None if record.state == PENDING else record.answer, note, *cells)
        for record, (note, *cells) in _iterate_records(tables, positions)
        if record.state != PENDING or note or positions is not None
    ]


def _iterate_records(
    tables: Transaction, positions: Iterable[int] | None = None
) -> Iterator[tuple[Record, Row]]:
    """Yield the records of `positions`, each with its cells of `_RECOVERY_COLUMNS`.

    The default is every record that has a state or a note.
    """
    records, notes = tables.get_records() if positions is None else [], tables.get_notes()
    if positions is None:
        positions = notes.keys() - {r.position for r in records} - tables.get_removed_positions()
    export_id = format_export_id(tables.get_time())
    records += map(tables.get_record, sorted(positions))
    digests = tables.get_digests(record.position for record in records)
    for record in records:
        # The prefix keeps a spreadsheet from converting the digest to a number.
        digest = f"sha256:{digests[record.position]}"
        yield record, ("\n".join(notes.get(record.position, ())), digest, export_id)
