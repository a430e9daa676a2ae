"""Conflict resolution between imported and stored annotations: the newer decision is kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from pc_osal.data import UNKNOWN
from pc_osal.labeling.importers.report import Difference, ImportReport
from pc_osal.labeling.names import PENDING, SKIPPED
from pc_osal.labeling.store.records import (
    UNRECORDED_EXPORT_ID,
    Annotation,
    AnnotationKind,
    Decision,
    Record,
)
from pc_osal.labeling.store.transaction import Transaction

_NON_LABELS = (SKIPPED, PENDING)


@dataclass(frozen=True)
class Proposal:
    """A validated annotation from a file, and the project state that it was based on."""

    value: str
    decided_at: int
    """The annotation's timestamp, else its export's, else the file's modification time."""
    class_revision: int
    """The newest class revision that its author can be assumed to have seen."""
    export_id: int | None = None
    is_from_export: bool = False
    """Whether `export_id` is an `export` of this project, rather than a table of labels."""
    has_own_time: bool = False
    is_prediction: bool = False
    annotator: str | None = None


def store_proposals(
    tables: Transaction,
    proposals: Mapping[int, Proposal],
    origin: str,
    modified_at: int,
    report: ImportReport,
    overwrite: bool = False,
    notes: Sequence[tuple[Record, str, str | None]] = (),
) -> None:
    """Store the `proposals` (by sample position) that take precedence, and new `notes`.

    They are recorded as one import.
    """
    resolver = _ConflictResolver(tables, proposals, origin, modified_at)
    newest_class_revision = max(tables.get_class_revisions().values())
    annotations = {}
    for position, proposal in proposals.items():
        record, decisions = tables.get_record(position), tables.get_decisions(position)
        value = proposal.value
        annotation = Annotation(
            value,
            decided_at=min(proposal.decided_at, resolver.now),
            export_id=proposal.export_id,
            annotator=proposal.annotator,
        )
        difference = Difference(record.sample_id, record.label or record.state, value)
        is_outdated = value == UNKNOWN and proposal.class_revision < newest_class_revision
        if value == (record.answer or PENDING) and not record.needs_review:
            report.blank += value == PENDING
            report.unchanged += value != PENDING
            is_newer = not decisions or proposal.decided_at > decisions[-1].decided_at
            if proposal.is_from_export and is_newer and not is_outdated:
                annotations[position] = annotation._replace(kind=AnnotationKind.CONFIRMATION)
            continue
        is_superseded = bool(decisions) and resolver.is_superseded(proposal, record, decisions)
        if overwrite and (is_superseded or is_outdated):
            annotation = annotation._replace(decided_at=None, export_id=None)
        elif is_outdated and (not is_superseded or record.needs_review):
            report.outdated.append(difference)
            continue
        elif is_superseded:
            report.superseded.append(difference)
            continue
        annotations[position] = annotation
        _count_change(report, record, difference)

    stored_notes, new_notes = tables.get_notes() if notes else {}, []
    for record, text, annotator in notes:
        if text not in (texts := stored_notes.setdefault(record.position, [])):
            texts.append(text)
            new_notes.append((record.position, text, annotator))
            report.notes.append((record.sample_id, text))
    if annotations or new_notes:
        report.import_number = tables.add_import(origin, modified_at)
        tables.add_annotations(annotations, origin, report.import_number)
        tables.add_notes(new_notes, report.import_number)


def _count_change(report: ImportReport, record: Record, difference: Difference) -> None:
    if record.label:
        report.corrected.append(difference)
    elif difference.imported == UNKNOWN:
        report.unknown += 1
    elif difference.imported == SKIPPED:
        report.skipped += 1
    elif difference.imported == PENDING:
        report.withdrawn += 1
    else:
        report.labeled += 1


class _ConflictResolver:
    def __init__(
        self, tables: Transaction, proposals: Mapping[int, Proposal], origin: str, modified_at: int
    ) -> None:
        self._tables, self._proposals = tables, proposals
        self._origin, self._modified_at = origin, modified_at
        self._history = tables.get_class_history()
        self._contains_import = cache(self._compare_with_import)
        self.now = tables.get_time()

    def is_superseded(
        self, proposal: Proposal, record: Record, decisions: Sequence[Decision]
    ) -> bool:
        """Return whether the last of `decisions` takes precedence over a different `proposal`."""
        current = decisions[-1]
        is_same_export = proposal.export_id is not None and proposal.export_id == current.export_id
        is_same_author = is_same_export and proposal.annotator == current.annotator
        if proposal.is_prediction:
            return True
        # Annotators can retract only their own labels, so their skips block no one else's label.
        can_retract = is_same_author and proposal.export_id != UNRECORDED_EXPORT_ID
        if record.label and not can_retract:
            if proposal.value == SKIPPED:
                return True
            if proposal.value == PENDING and proposal.is_from_export:
                return True
        is_other_annotator = (
            current.export_id is not None and current.annotator != proposal.annotator
        )
        if (
            is_other_annotator
            and current.value in _NON_LABELS
            and proposal.value not in _NON_LABELS
        ):
            return False

        repeated = [
            decision
            for decision in decisions
            if self._history.translate_annotation(decision.value, decision.class_revision)
            == proposal.value
        ]
        if is_same_export and not (
            proposal.has_own_time and proposal.decided_at != current.decided_at
        ):
            # For two versions of a sheet, keep the later unless it repeats an earlier version.
            return self._modified_at < (current.file_modified_at or 0) or any(
                decision.export_id == proposal.export_id and not record.needs_review
                for decision in repeated
            )
        if proposal.export_id == UNRECORDED_EXPORT_ID and not proposal.has_own_time:
            # The export's time is unknown; it may have requested exactly these samples again.
            needs_label = record.needs_review or record.state == SKIPPED
            return not needs_label or (bool(repeated) and not record.needs_review)
        if proposal.decided_at < current.decided_at:
            return True
        if proposal.export_id is not None or proposal.has_own_time:
            return False
        # A modification time does not prove that this row was edited. A pending sample may get
        # its earlier label again, but not from a version of the file that supplied it before.
        return any(
            record.state != PENDING
            or decision.origin == self._origin
            or self._contains_import(decision.import_number)
            for decision in repeated
        )

    def _compare_with_import(self, import_number: int | None) -> bool:
        """Return whether the proposals include every annotation of import `import_number`."""
        return import_number is not None and all(
            position in self._proposals
            and self._proposals[position].value == self._history.translate_annotation(*annotation)
            for position, annotation in self._tables.get_imported_annotations(import_number).items()
        )
