"""The methods that select samples and present them for annotation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.errors import InputError, require_at_least
from pc_osal.labeling.embeddings import EmbeddingsOrPath, load_embeddings
from pc_osal.labeling.importers.sample_resolver import SampleFinder, select_existing_sources
from pc_osal.labeling.names import PENDING, SKIPPED, resolve_path
from pc_osal.labeling.projects.base.directory import ProjectDirectory, lock_project
from pc_osal.labeling.projects.label_writes import BatchWriter
from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.labeling.projects.search_results import RESULTS_TABLE, FoundSamples, Selector
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.projects.status import (
    DEFAULT_QUERY_SIZE,
    is_estimate_deferred,
)
from pc_osal.labeling.store.records import (
    Record,
)
from pc_osal.runtime.messages import escape_surrogates


class RoundsMixin(ProjectDirectory):
    def query(self, n: int = DEFAULT_QUERY_SIZE) -> QueriedBatch:
        """Start a round: select the `n` most informative samples and mark them as pending."""
        require_at_least("The number of samples to query", n, 1)
        with lock_project(self._store.path.parent):
            self._pin_revision(record=True)
            session = self._create_learning_session()
            if len(session.snapshot.records) == session.snapshot.sample_count:
                raise InputError(
                    f"Every sample of {self.path} has been queried or labeled."
                    f" Add samples with `{self.modality.command} add`."
                )
            self._files.remove_orphaned_files(session.snapshot.blocks)
            queries = session.select_queries(n)
            # Detect corruption before marking as pending.
            session.load_samples([position for position, _, _ in queries])
            with self._store.begin_read() as tables:
                is_deferred = is_estimate_deferred(tables, session.snapshot)
            estimate = session.compute_estimate() if is_deferred else None  # It reuses the fit.
            with self._store.begin_write() as tables:
                if estimate:
                    tables.set_setting("estimate", estimate)
                number = tables.add_round(queries)
        return self.batch(number)

    def batch(self, round: int | None = None) -> QueriedBatch:
        snapshot = self._read_snapshot()
        if not snapshot.last_round:
            raise InputError(
                f"{self.path} has no round yet. Start one with `{self.modality.command} query`."
            )
        round = snapshot.last_round if round is None else round
        if not 1 <= round <= snapshot.last_round:
            raise InputError(
                f"`round` must be one of the rounds 1 to {snapshot.last_round} of {self.path};"
                f" got {round}."
            )
        return self._create_batch(snapshot, [r for r in snapshot.records if r.round == round])

    def pending(self, skipped: bool = False) -> QueriedBatch:
        """Return the pending samples, if any, and the skipped ones if `skipped` is true."""
        snapshot = self._read_snapshot()
        states = (PENDING, SKIPPED) if skipped else (PENDING,)
        return self._create_batch(snapshot, [r for r in snapshot.records if r.state in states])

    def find_samples(
        self,
        selector: str,
        n: int | None = None,
        out: str | Path | None = None,
        *,
        embeddings: EmbeddingsOrPath | None = None,
        **options: Any,
    ) -> FoundSamples:
        """Return the samples that match `selector`, best first. No sample changes its state.

        Args:
            selector: `similar:FILE_OR_ID`, `text:TEXT`, `predicted:CLASS`, `labeled:CLASS`,
                `uncertain`, `mislabeled`, `duplicates` or `clusters`. `unknown` counts as a class.
                `duplicates:GROUP` and `clusters:GROUP` select one group by its number.
            n: The maximum number of rows; by default 20 for `similar`, `text` and `uncertain`, and
                otherwise no limit. For `clusters`, it is shared equally among the groups.
            out: A CSV file to which the rows are also written.
            embeddings: The features of the file of `similar`, in a project that uses embeddings.
            options: Settings of the file of `similar`, such as `up_axis` and `columns`.

        Returns:
            Rows with `sample_id`, `source`, `score` (larger means a better match), `group`,
            `label` and `prediction`.
        """
        Selector.parse_text(selector)  # Rejects a misspelling before the slow import of torch.
        from pc_osal.labeling.projects.search import SampleSearch

        if out is not None:
            RESULTS_TABLE.require_replaceable(out)
        search = SampleSearch(self._create_learning_session(), self._store, self.progress)
        found = search.find_samples(selector, n, load_embeddings(embeddings), **options)
        if out is not None:
            found.save(out)
        return found

    def label(
        self,
        skipped: bool = False,
        *,
        annotator: str | None = None,
        find: str | None = None,
        n: int | None = None,
    ) -> None:
        """Label the pending samples interactively. Each annotation is saved immediately.

        A label that another command stores meanwhile is kept. The history records `annotator`.
        With `find`, a selector of `find_samples`, its first `n` matches are labeled instead.
        """
        batch = self._find_batch(find, n, skipped=skipped)
        self._label_batch(batch or self._require_pending_samples(self.pending(skipped)), annotator)

    def export(
        self,
        folder: str | Path,
        format: str = "folder",
        round: int | None = None,
        skipped: bool = False,
        *,
        find: str | None = None,
        n: int | None = None,
    ) -> QueriedBatch:
        """Export the pending samples to `folder`, or all samples of `round` for reannotation.

        With `find`, a selector of `find_samples`, its first `n` matches are exported instead.
        """
        with self._store.begin_write() as tables:
            export_id = tables.advance_clock()
        batch = self._find_batch(find, n, round=round, skipped=skipped) or (
            self._require_pending_samples(self.pending(skipped))
            if round is None
            else self.batch(round)
        )
        self._export_batch(batch, folder, format, export_id)
        import_file = (
            str(resolve_path(folder) / "labels.csv") if format == "folder" else "EXPORTED_FILE"
        )
        with self._store.begin_write() as tables:
            finder = SampleFinder(tables)
            records = filter(None, (finder.find_by_id(item.sample_id) for item in batch.items))
            positions = [record.position for record in records]
            tables.add_export(export_id, escape_surrogates(str(resolve_path(folder))), positions)
            tables.set_setting(
                "awaited",
                {"file": escape_surrogates(import_file), "round": tables.get_last_round()},
            )
        return batch

    def _create_batch(self, snapshot: Snapshot, records: Sequence[Record]) -> QueriedBatch:
        with self._store.begin_read() as tables:
            copies = tables.get_duplicate_sources()
        paths = ([record.source, *copies.get(record.position, ())] for record in records)
        sources = (select_existing_sources(group)[0] for group in paths)
        items = [
            QueriedSample(r.sample_id, source, r.round or 0, r.label, r.prediction, r.score)
            for r, source in zip(records, sources, strict=True)
        ]
        session = LearningSession(snapshot, self._files, self.progress)
        return session.create_batch(items, [r.position for r in records])

    def _load_matches(self, selector: str, count: int | None) -> QueriedBatch:
        found = self.find_samples(selector, count)
        with self._store.begin_read() as tables:
            snapshot, records = (
                Snapshot.from_tables(tables, self.settings_type),
                found.get_records(tables),
            )
        return found.describe_batch(self._create_batch(snapshot, records))

    def _label_batch(self, batch: QueriedBatch, annotator: str | None) -> None:
        sample_ids = [item.sample_id for item in batch.items]
        writer = BatchWriter(self._store, sample_ids, "window", annotator)
        self.modality.label_batch(
            batch,
            record=writer.store_label,
            skip=lambda sample_id: writer.store_label(sample_id, SKIPPED),
            progress=self.progress,
        )

    def _require_pending_samples(self, pending: QueriedBatch) -> QueriedBatch:
        if not pending.items:
            raise InputError(
                f"No sample is pending. Next: {self.status(update=False).next_command}"
            )
        return pending
