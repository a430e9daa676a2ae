"""The exchange with one browser tab: store its writes, lease samples to it, report the state."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from filelock import FileLock, Timeout

from pc_osal.data import UNKNOWN
from pc_osal.errors import InputError
from pc_osal.labeling.app.background import BackgroundLearner
from pc_osal.labeling.app.leases import LEASE_SECONDS, Leases
from pc_osal.labeling.app.messages import ClientMessage, LabelMessage, SyncMessage
from pc_osal.labeling.app.project_index import ProjectIndex
from pc_osal.labeling.app.worker import Proposal
from pc_osal.labeling.names import PENDING, SKIPPED, format_export_id
from pc_osal.labeling.projects.base import BaseProject
from pc_osal.labeling.projects.label_writes import LabelWrite, apply_write, validate_annotator
from pc_osal.labeling.store.arrays import CACHE_DIRECTORY
from pc_osal.labeling.store.database import LOCK_NAME, Store
from pc_osal.labeling.store.records import BULK_ORIGIN, NO_ANNOTATION, UNLABELED, Query, Record
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.viewing.key_bindings import assign_class_keys

_ORIGIN_BY_METHOD = {
    "single": "app",
    "grid": "app (grid)",
    "bulk": BULK_ORIGIN,
    "undo": "app (undo)",
}
_ROUND_LOOKAHEAD = 2
"""The next round is stored when a tab can lease no more than this number of samples."""


class Synchronizer:
    """Serves the tabs of one server. Other servers and commands may write to the project too.

    Args:
        round_size: The size of new rounds; None starts neither rounds nor a background learner.
        batch_ids: If given, only these samples are leased.
    """

    def __init__(
        self, project: BaseProject, round_size: int | None, batch_ids: Sequence[str] | None = None
    ) -> None:
        self._directory, self._batch_ids = project.path.absolute(), batch_ids
        self.store = Store(self._directory)
        self.store.is_initialized()
        self._leases = Leases(self._directory / CACHE_DIRECTORY)
        self._lock = threading.Lock()
        self._last_sync_times: dict[str, float] = {}
        self._closed_client_ids: set[str] = set()
        with self.store.begin_write() as tables:  # Migrates an earlier format once.
            self.index = ProjectIndex(tables, project.settings_type)
        self.learner = None
        if round_size is not None:
            self.learner = BackgroundLearner(project, round_size, self._store_estimate)
            self.learner.notify_state(self.index.state_key)

    def close(self) -> None:
        if self.learner:
            self.learner.close()

    def synchronize_tab(self, message: SyncMessage) -> dict[str, Any]:
        """Return the outcome of each label of `message`, after the transaction has committed."""
        with self._lock:
            outcomes = self._store_writes(message)
            if message.client_id in self._closed_client_ids:  # Its last request arrived late.
                raise InputError(f"The tab {message.client_id!r} has been closed.")
            self._last_sync_times[message.client_id] = time.monotonic()
            assigned_ids = self._assign_samples(message)
            is_low = message.queue_size > 0 and len(assigned_ids) <= _ROUND_LOOKAHEAD
            if is_low and self._start_round():
                assigned_ids = self._assign_samples(message)
            if self.learner:
                self.learner.is_report_requested |= message.includes_report
                self.learner.notify_state(self.index.state_key)
            written_ids = [label.sample_id for label in message.labels]
            written_ids += [note.sample_id for note in message.notes]
            with self.store.begin_read() as tables:
                self.index.refresh_records(tables)
                sample_ids = {*assigned_ids, *message.held_ids, *message.watched_ids, *written_ids}
                return {
                    "outcomes": outcomes,
                    "assignedIds": assigned_ids,
                    "samples": self._describe_samples(tables, sample_ids),
                    "project": self._describe_project(tables, message.includes_report),
                }

    def remove_client(self, message: ClientMessage) -> bool:
        """End a tab's leases, and return whether no other tab is active."""
        with self._lock:
            self._leases.assign_samples(message.client_id, (), (), 0)
            self._closed_client_ids.add(message.client_id)
            self._last_sync_times.pop(message.client_id, None)
            expiry_time = time.monotonic() - LEASE_SECONDS
            return all(last_time < expiry_time for last_time in self._last_sync_times.values())

    def list_samples(self, selector: str) -> list[str] | None:
        """Return the ids for `recent`, `skipped` or `noted`; None for a selector of `find`."""
        with self._lock, self.store.begin_read() as tables:
            self.index.refresh_records(tables)
            if selector == "recent":
                records = [self.index.records.get(p) for p in tables.get_recent_positions()]
                return [r.sample_id for r in records if r and r.state not in (PENDING, UNLABELED)]
            if selector == SKIPPED:
                return [r.sample_id for r in self.index.records.values() if r.state == SKIPPED]
            if selector == "noted":
                positions = tables.get_notes().keys() - self.index.layout.removed_positions
                return [tables.get_record(position).sample_id for position in sorted(positions)]
        return None

    def _store_writes(self, message: SyncMessage) -> dict[str, str]:
        if not (message.labels or message.notes):
            return {}
        with self.store.begin_write() as tables:
            outcomes = {label.write_id: _store_label(tables, label) for label in message.labels}
            notes = [
                (record.position, note.note, validate_annotator(note.annotator))
                for note in message.notes
                if (record := tables.find_record_by_id(note.sample_id))
            ]
            if notes:
                tables.add_notes(notes)
        return outcomes

    def _assign_samples(self, message: SyncMessage) -> list[str]:
        with self.store.begin_read() as tables:
            self.index.refresh_records(tables)
        open_ids = self.index.pending_ids
        if self._batch_ids is not None:
            open_ids = dict.fromkeys(id_ for id_ in self._batch_ids if id_ in open_ids)
        held_ids = [sample_id for sample_id in message.held_ids if sample_id in open_ids]
        return self._leases.assign_samples(
            message.client_id, held_ids, open_ids, message.queue_size
        )

    def _start_round(self) -> bool:
        """Store the learner's proposal as a round, without the samples that were used since."""
        proposal = self.learner and self.learner.proposal
        if not proposal or not self._select_unused_queries(proposal):
            return False
        # A running `query` holds the lock, and may select the same samples.
        with (
            suppress(Timeout),
            FileLock(self._directory / LOCK_NAME, blocking=False),
            self.store.begin_write() as tables,
        ):
            self.index.refresh_records(tables)
            queries = self._select_unused_queries(proposal)
            if queries and proposal.class_revision == tables.get_class_revision():
                return bool(tables.add_round(queries))
        return False

    def _select_unused_queries(self, proposal: Proposal) -> list[Query]:
        rounds = (
            [query for query in queries if self._is_unlabeled(query.position)]
            for queries in proposal.rounds
        )
        return next(filter(None, rounds), [])

    def _is_unlabeled(self, position: int) -> bool:
        record = self.index.records.get(position)
        is_removed = position in self.index.layout.removed_positions
        return not is_removed and (record is None or record.state == UNLABELED)

    def _store_estimate(self, estimate: dict[str, Any]) -> None:
        with self._lock, self.store.begin_write() as tables:
            tables.set_setting("estimate", estimate)

    def _describe_samples(self, tables: Transaction, sample_ids: set[str]) -> list[dict[str, Any]]:
        proposal, notes = self.learner and self.learner.proposal, tables.get_notes()
        is_current = proposal and proposal.class_revision == tables.get_class_revision()
        suggestions = proposal.suggestions if proposal and is_current else {}
        return [
            _describe_record(tables, record)
            | {
                "suggestion": suggestions.get(record.position),
                "notes": notes.get(record.position, []),
            }
            for record in filter(None, map(tables.find_record_by_id, sample_ids))
            if record.position not in self.index.layout.removed_positions
        ]

    def _describe_project(self, tables: Transaction, includes_report: bool) -> dict[str, Any]:
        index, learner, last_round = self.index, self.learner, tables.get_last_round()
        counts, sample_count = index.counts, index.layout.sample_count
        return {
            "classes": [
                {"key": key, "name": name, "count": counts[name]}
                for key, name in assign_class_keys(index.layout.classes).items()
            ],
            "classRevision": tables.get_class_revision(),
            "counts": {state: counts[state] for state in (UNKNOWN, SKIPPED, PENDING)}
            | {UNLABELED: sample_count - counts.total(), "total": sample_count},
            "round": {
                "number": last_round,
                "doneCount": index.round_counts[last_round, False],
                "pendingCount": index.round_counts[last_round, True],
            },
            "exportId": format_export_id(tables.get_time()),
            "mediaKey": index.media_key,
            "isLearning": bool(learner and learner.is_learning),
            "learningError": learner and learner.error,
            "report": learner.report if learner and includes_report else None,
        }


def _store_label(tables: Transaction, label: LabelMessage) -> str:
    write = LabelWrite(
        label.write_id, label.sample_id, label.value, label.replaces, label.class_revision
    )
    try:
        return apply_write(
            tables, write, _ORIGIN_BY_METHOD[label.method], validate_annotator(label.annotator)
        )
    except InputError:  # An error response would block the tab's later writes.
        return "invalid"


def _describe_record(tables: Transaction, record: Record) -> dict[str, Any]:
    versions = tables.get_versions(record.position)
    version, annotator, origin = versions[-1] if versions else (None, None, None)
    initial_value = PENDING if record.state == PENDING else NO_ANNOTATION
    return {
        "id": record.sample_id,
        "source": record.source,
        "value": SKIPPED if record.state == SKIPPED else record.label,
        "version": version,
        "annotator": annotator,
        "origin": origin,
        # A write of these fields restores the current state.
        "undo": {
            "value": record.answer or initial_value,
            "classRevision": record.classes_when_answered,
        },
    }
