"""Conditional label writes: each names the annotation that it replaces."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from uuid import uuid4

from pc_osal.data import UNKNOWN
from pc_osal.errors import InputError
from pc_osal.labeling.names import PENDING, SKIPPED
from pc_osal.labeling.store.database import Store
from pc_osal.labeling.store.records import NO_ANNOTATION, UNLABELED, Annotation
from pc_osal.labeling.store.transaction import Transaction

MAX_ANNOTATOR_LENGTH = 100
_RESERVED_VALUES = (UNKNOWN, SKIPPED, PENDING, NO_ANNOTATION)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelWrite:
    write_id: str
    """Unique to this write. It becomes the version of the sample's annotation."""
    sample_id: str
    value: str
    """A class of `class_revision`, `unknown`, `skipped`, `pending`, or empty for no annotation."""
    replaces: str | None
    """The version that the annotator saw; None if the sample had no annotation."""
    class_revision: int
    """The revision of the class list that the annotator saw."""


class WriteOutcome(StrEnum):
    STORED = "stored"
    UNCHANGED = "unchanged"
    """Another write has already stored the same value."""
    OUTDATED = "outdated"
    """Stored, but still pending: the value is `unknown`, and a class has been added since."""
    CONFLICT = "conflict"
    """Not stored: the sample has another annotation than the one that the write replaces."""
    CLASS_REMOVED = "class_removed"
    SAMPLE_REMOVED = "sample_removed"


_WARNINGS = {
    WriteOutcome.OUTDATED: "leaves the sample pending, because a class has been added",
    WriteOutcome.CONFLICT: "was not stored, because another command has changed the label",
    WriteOutcome.CLASS_REMOVED: "was not stored, because the class has been removed",
    WriteOutcome.SAMPLE_REMOVED: "was not stored, because the sample has been removed",
}


def validate_annotator(name: str | None) -> str | None:
    """Return `name` without surrounding whitespace; None if it is empty."""
    name = " ".join((name or "").split())
    if len(name) > MAX_ANNOTATOR_LENGTH or not name.isprintable():
        raise InputError(
            f"`annotator` must have at most {MAX_ANNOTATOR_LENGTH} printable characters;"
            f" got {name!r}."
        )
    return name or None


def get_current_version(tables: Transaction, position: int) -> str | None:
    versions = tables.get_versions(position)
    return versions[-1].version if versions else None


def apply_write(
    tables: Transaction, write: LabelWrite, origin: str, annotator: str | None
) -> WriteOutcome:
    """Store `write` unless it conflicts. Repeating a stored write changes nothing."""
    record = tables.find_record_by_id(write.sample_id)
    if record is None or record.position in tables.get_removed_positions():
        return WriteOutcome.SAMPLE_REMOVED
    history = tables.get_class_history()
    if not 0 <= write.class_revision <= history.revision:
        raise InputError(
            f"`class_revision` must be 0 to {history.revision}; got {write.class_revision}."
        )
    if write.value not in (*history.map_names(write.class_revision), *_RESERVED_VALUES):
        raise InputError(f"{write.value!r} is not a class of revision {write.class_revision}.")
    versions = [stored.version for stored in tables.get_versions(record.position)]
    if write.write_id in versions:
        return WriteOutcome.STORED
    value = history.translate_annotation(write.value, write.class_revision)
    if value is None:
        return WriteOutcome.CLASS_REMOVED
    if write.replaces != (versions[-1] if versions else None):
        if value == record.answer and not record.needs_review:
            return WriteOutcome.UNCHANGED
        # A label may replace a withdrawn one that the annotator has not seen.
        if record.answer not in (None, PENDING):
            return WriteOutcome.CONFLICT
    annotation = Annotation(
        value,
        class_revision=write.class_revision if value == UNKNOWN else None,
        annotator=annotator,
        write_id=write.write_id,
    )
    tables.add_annotations({record.position: annotation}, origin)
    is_outdated = tables.get_record(record.position).needs_review
    return WriteOutcome.OUTDATED if is_outdated else WriteOutcome.STORED


class BatchWriter:
    """Stores the labels of `sample_ids`, relative to the project's state at construction."""

    def __init__(
        self, store: Store, sample_ids: Iterable[str], origin: str, annotator: str | None
    ) -> None:
        self._store, self._origin, self._annotator = store, origin, validate_annotator(annotator)
        with store.begin_read() as tables:
            self._class_revision = tables.get_class_revision()
            records = [*filter(None, map(tables.find_record_by_id, sample_ids))]
            self._versions = {r.sample_id: get_current_version(tables, r.position) for r in records}
        self._initial_records = {record.sample_id: record for record in records}

    def store_label(self, sample_id: str, label: str | None) -> None:
        """Store a class, `unknown` or `skipped`. None withdraws the annotation.

        Neither a skip nor a withdrawal discards a label that the sample had at construction.
        """
        initial = self._initial_records[sample_id]
        if initial.label and label in (None, SKIPPED):
            label = initial.label
        elif label is None:
            label = NO_ANNOTATION if initial.state == UNLABELED else PENDING
        write = LabelWrite(
            uuid4().hex,
            sample_id,
            label,
            self._versions[sample_id],
            self._class_revision,
        )
        with self._store.begin_write() as tables:
            outcome = apply_write(tables, write, self._origin, self._annotator)
        if outcome in (WriteOutcome.STORED, WriteOutcome.OUTDATED):
            self._versions[sample_id] = write.write_id
        if outcome in _WARNINGS:
            _log.warning("%s: '%s' %s.", sample_id, write.value, _WARNINGS[outcome])
