"""An open project directory: its store, and the model and estimates derived from it."""

# `inspect.signature` evaluates annotations, and the model's type is not imported at run time.
from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pc_osal.errors import InputError, format_error
from pc_osal.labeling.embeddings import Embeddings, require_width
from pc_osal.labeling.importers.sample_resolver import select_existing_sources
from pc_osal.labeling.projects.add_report import AddReport
from pc_osal.labeling.projects.evaluation import LabeledSamples
from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.labeling.projects.pool_inputs import PoolInputs
from pc_osal.labeling.projects.prediction import Predictions, classify_inputs
from pc_osal.labeling.projects.result_directory import (
    ResultDirectory,
)
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.projects.sorting import find_changed_sources
from pc_osal.labeling.projects.status import (
    Status,
    defer_estimate,
    is_estimate_deferred,
)
from pc_osal.labeling.store.arrays import CACHE_DIRECTORY, SAMPLES_DIRECTORY, BlockFiles
from pc_osal.labeling.store.database import LOCK_NAME, Store
from pc_osal.labeling.store.output_checks import BACKUP_NAME
from pc_osal.storage.lazy_rows import select_rows

if TYPE_CHECKING:
    from pc_osal.modality.stored_model import StoredModel


_log = logging.getLogger(__name__)


class ProjectDirectory(ResultDirectory):
    def __init__(self, path: str | Path, progress: bool = False) -> None:
        super().__init__(path, progress)
        self._store = Store(self.path.absolute())
        self._files = BlockFiles(self.path.absolute())
        self.init_report: AddReport | None = None
        """The ingestion report; set only on the object that `init` returns."""
        if not self._store.is_initialized():
            message = (
                "its `init` did not finish"
                if self._store.path.exists()
                else "not a project directory"
            )
            raise InputError(
                f"{self.path}: {message}. Create one with `{self.modality.command} init`."
            )
        with self._store.begin_read() as tables:
            self.modality.require_name(self.path, tables.get_setting("medium"))

    def status(self, update: bool = True) -> Status:
        """Return the counts, and the stored estimates if they are current.

        It fits a model only if `update` is true and `refresh` has deferred the estimates.
        """
        with self._store.begin_read() as tables:
            snapshot = Snapshot.from_tables(tables, self.settings_type)
            status = Status.from_snapshot(self.path, tables, snapshot)
            is_deferred = update and is_estimate_deferred(tables, snapshot)
        try:
            return self.update_estimates() if is_deferred else status
        except (InputError, OSError, MemoryError) as error:
            _log.warning("The estimates could not be updated: %s", format_error(error))
            return status

    def update_estimates(self) -> Status:
        """Compute and store the estimates unless they are current, and return the status."""
        if (status := self.status(update=False)).estimate_is_current:
            return status
        estimate = self._create_learning_session().compute_estimate()
        with self._store.begin_write() as tables:
            tables.set_setting("estimate", estimate)
        return self.status(update=False)

    def estimate_accuracy(self) -> float | None:
        """Compute and store the cross-validated known-class accuracy; None with too few labels."""
        return self.update_estimates().accuracy_estimate

    def refresh(self, defer: bool = False) -> None:
        """Precompute the features and the estimates, if the preset has fixed features.

        With `defer`, it computes nothing, and the next `status` or `query` stores the estimates.
        """
        if defer:
            with self._store.begin_write() as tables:
                snapshot = Snapshot.from_tables(tables, self.settings_type)
                if snapshot.settings.has_fixed_features:
                    defer_estimate(tables, snapshot)
            return
        session = self._create_learning_session()
        if not session.snapshot.settings.has_fixed_features:
            return  # Cross-validating a network takes minutes.
        from pc_osal.labeling.projects.duplicate_groups import precompute_fingerprints

        precompute_fingerprints(session)
        if self.status(update=False).estimate_is_current:
            session.load_inputs()
        else:
            self.update_estimates()

    def model(self) -> StoredModel:
        """Return the classifier fitted on the current labels; it is cached until they change."""
        return self._create_learning_session().load_or_fit_model()

    @property
    def classes(self) -> list[str]:
        return self._read_snapshot().classes

    @property
    def embedding_width(self) -> int | None:
        return self._read_snapshot().embedding_width

    def _read_snapshot(self) -> Snapshot:
        with self._store.begin_read() as tables:
            return Snapshot.from_tables(tables, self.settings_type)

    def _create_learning_session(self) -> LearningSession:
        self._pin_revision()
        return LearningSession(self._read_snapshot(), self._files, self.progress)

    def _pin_revision(self, record: bool = False) -> None:
        """Fetch the pretrained model of a project that has no revision, as up to release 0.4.0.

        Until `record` stores the cached revision, only the keys of the caches contain it.
        """
        with self._store.begin_read() as tables:
            stored = tables.get_setting(self.modality.name)
            if stored.get("feature_revision") or tables.get_setting("embedding_width") is not None:
                return
        revision = self.settings_type(**stored).pin_revision().feature_revision
        if revision and record:
            with self._store.begin_write() as tables:
                if tables.get_setting(self.modality.name) == stored:
                    tables.set_setting(self.modality.name, {**stored, "feature_revision": revision})

    def _get_model_settings(self, model: StoredModel) -> ProjectMedium:
        return self._read_snapshot().settings

    def _get_internal_paths(self) -> list[Path]:
        return [self.path / name for name in (SAMPLES_DIRECTORY, CACHE_DIRECTORY, BACKUP_NAME)]

    def _get_classes(self) -> list[str]:
        return self.classes

    def _load_pool_inputs(self) -> PoolInputs:
        with self._store.begin_read() as tables:
            return PoolInputs.load(tables)

    def _find_changed_sources(self) -> set[str]:
        with self._store.begin_read() as tables:
            sources, digests = tables.get_sources(), tables.get_all_digests()
        return find_changed_sources(
            self._read_snapshot().settings,
            {source: digests[position] for position in sources for source in sources[position]},
            self._load_pool_inputs(),
        )

    def _load_labeled_samples(self) -> LabeledSamples:
        session = self._create_learning_session()
        records = [record for record in session.snapshot.records if record.label]
        positions, geometries = [record.position for record in records], session.open_geometries()
        return LabeledSamples(
            [record.source for record in records],
            select_rows(session.open_samples(), positions),
            None if geometries is None else select_rows(geometries, positions),
        )

    def _predict_without_files(
        self, embeddings: Embeddings | None, adapt: bool, target_recall: float | None
    ) -> Predictions:
        if embeddings is not None:
            require_width(embeddings, self.embedding_width)
            embedding_rows = embeddings.get_finite_rows(np.arange(len(embeddings.ids)))
            return classify_inputs(
                self._get_model(target_recall), embeddings.ids, embedding_rows, adapt, self.progress
            )
        self._pin_revision()
        with self._store.begin_read() as tables:
            snapshot, sources = (
                Snapshot.from_tables(tables, self.settings_type),
                tables.get_sources(),
            )
        positions = sorted(sources.keys() - snapshot.removed_positions)
        session = LearningSession(snapshot, self._files, self.progress)
        model = session.load_or_fit_model().with_target_recall(target_recall)
        inputs = select_rows(session.load_inputs(), positions)
        predictions = classify_inputs(model, [""] * len(positions), inputs, adapt, self.progress)
        rows = dict(zip(positions, predictions.rows, strict=True))
        # A stored label overrides the prediction.
        for record in snapshot.records:
            if record.label and record.position in rows:
                row = rows[record.position]._replace(label=record.label, confidence=1.0)
                if record.label in snapshot.classes:
                    row = row._replace(closest_class=record.label)
                rows[record.position] = row
        predictions.rows = sorted(
            row._replace(source=source)
            for position, row in rows.items()
            for source in select_existing_sources(sources[position])
        )
        return predictions

    def _get_warnings(self) -> list[str]:
        return self.status(update=False).get_warnings()


@contextmanager
def lock_project(directory: Path) -> Iterator[None]:
    """Lock `directory` exclusively, to serialize `init`, `add`, `query` and `remove_samples`.

    Storing annotations does not acquire this lock, so it never blocks for long.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(directory / LOCK_NAME)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _log.warning("Waiting for another command to release the lock on %s.", directory)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
