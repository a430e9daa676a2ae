"""The methods that store, import and list annotations."""

from collections.abc import Mapping
from pathlib import Path

from pc_osal.errors import InputError
from pc_osal.labeling.importers.annotation_files import read_entries
from pc_osal.labeling.importers.report import ImportReport
from pc_osal.labeling.importers.sample_resolver import SampleFinder
from pc_osal.labeling.importers.validation import LabelParser, import_entries
from pc_osal.labeling.names import (
    PENDING,
    Vocabulary,
    normalize_text,
)
from pc_osal.labeling.projects import editing
from pc_osal.labeling.projects.base.directory import ProjectDirectory
from pc_osal.labeling.projects.label_writes import validate_annotator
from pc_osal.labeling.store.label_tables import HISTORY_TABLE, LABELS_TABLE, get_label_rows
from pc_osal.labeling.store.records import (
    Annotation,
    AnnotationKind,
    HistoryEntry,
    ImportRecord,
    Record,
)
from pc_osal.storage.files import write_csv


class LabelsMixin(ProjectDirectory):
    def teach(
        self, answers: Mapping[str, str | None], origin: str = "teach", annotator: str | None = None
    ) -> None:
        """Store `answers` atomically, superseding earlier annotations of the same samples.

        Args:
            answers: Maps a sample id or file name to a class, `unknown` or `skipped`. None or
                `pending` withdraws the annotation.
            origin: The origin to record in the history.
            annotator: The name to record in the history.
        """
        annotator = validate_annotator(annotator)
        with self._store.begin_write() as tables:
            finder, vocabulary = SampleFinder(tables), Vocabulary(tables.get_classes())
            annotation_by_record: dict[Record, str] = {}
            for name, text in answers.items():
                is_withdrawn = text is None or normalize_text(str(text)) == PENDING
                annotation = PENDING if is_withdrawn else vocabulary.require_label(str(text))
                if (
                    annotation_by_record.setdefault(finder.require_sample(str(name)), annotation)
                    != annotation
                ):
                    raise InputError(
                        f"`answers` has two different labels for sample {name!r}; expected one."
                    )
            rows = {}
            for record, annotation in annotation_by_record.items():
                is_change = annotation != record.answer or record.needs_review
                kind = AnnotationKind.DECISION if is_change else AnnotationKind.CONFIRMATION
                rows[record.position] = Annotation(annotation, kind, annotator=annotator)
            tables.add_annotations(rows, origin)

    def import_labels(
        self,
        path: str | Path,
        overwrite: bool = False,
        accept_predictions: bool = False,
        annotator: str | None = None,
    ) -> ImportReport:
        """Import the annotations of a sheet, a Label Studio export or a CVAT export atomically.

        An annotation that is older than the project's decision is skipped and reported, unless
        `overwrite` is true. An output of `predict` is rejected, unless `accept_predictions` is
        true. `annotator` is recorded in the history for the rows that name no annotator.
        """
        path = Path(path) / "labels.csv" if Path(path).is_dir() else Path(path)
        with self._store.begin_read() as tables:
            parser = LabelParser(tables.get_class_history())
        entries = read_entries(path, parser.is_label)
        if annotator := validate_annotator(annotator):
            entries = [entry.with_default_annotator(annotator) for entry in entries]
        if not accept_predictions and any(entry.is_prediction for entry in entries):
            raise InputError(
                f"{path} contains model predictions instead of labels; nothing was imported. If you"
                " have verified every row, pass --accept-predictions."
            )
        modified_at = path.stat().st_mtime_ns // 1000
        with self._store.begin_write() as tables:
            report = import_entries(tables, entries, path, modified_at, overwrite)
            if report.changed:
                tables.set_setting("awaited", None)
        return report

    def list_imports(self) -> list[ImportRecord]:
        """Return every import that stored something, including `labeled` directories."""
        with self._store.begin_read() as tables:
            return tables.get_imports()

    def revert_import(self, number_or_path: int | str | Path) -> editing.RevertReport:
        """Revert the annotations and notes of one import. Later decisions stay in effect."""
        with self._store.begin_write() as tables:
            return editing.revert_import(tables, number_or_path)

    def get_notes(self) -> dict[str, list[str]]:
        """Return the annotators' notes by sample id."""
        with self._store.begin_read() as tables:
            notes = tables.get_notes()
            return {tables.get_record(position).sample_id: notes[position] for position in notes}

    def records(self) -> list[Record]:
        """Return the current state of each queried or annotated sample."""
        return self._read_snapshot().records

    def history(self) -> list[HistoryEntry]:
        """Return every stored annotation, oldest first."""
        with self._store.begin_read() as tables:
            return tables.get_history()

    def save_labels(self, out: str | Path, history: bool = False) -> int:
        """Write the current labels, or the whole history, as a CSV; return the number of rows."""
        kind = HISTORY_TABLE if history else LABELS_TABLE
        kind.require_replaceable(out)
        with self._store.begin_read() as tables:
            rows = tables.get_history() if history else get_label_rows(tables)
        write_csv(Path(out), kind.columns, rows, encoding="utf-8-sig")
        return len(rows)
