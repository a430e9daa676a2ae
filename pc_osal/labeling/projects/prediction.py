"""Prediction with a fitted model, with one output row for each sample or invalid file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.projects.add_report import describe_bad_files
from pc_osal.labeling.projects.input_files import read_files
from pc_osal.labeling.projects.settings import Options, ProjectMedium
from pc_osal.labeling.projects.sorting import SortReport
from pc_osal.labeling.store.output_checks import TableKind
from pc_osal.runtime.messages import escape_surrogates, format_count
from pc_osal.storage.files import write_csv
from pc_osal.storage.lazy_rows import Rows

if TYPE_CHECKING:
    from pc_osal.datasets.ingestion import Ingested
    from pc_osal.datasets.preprocessing import RawSamples
    from pc_osal.modality.stored_model import StoredModel


class PredictedRow(NamedTuple):
    source: str
    label: str
    """A class or `unknown`."""
    confidence: float
    unknown_score: float
    """Larger means more likely unknown."""
    closest_class: str
    """The most probable known class, also if `label` is `unknown`."""


PREDICTIONS_TABLE = TableKind("predictions", PredictedRow._fields[:4], PredictedRow._fields[4:])


@dataclass
class Predictions:
    rows: list[PredictedRow]
    bad: Sequence[tuple[Path, str]] = field(default_factory=list)
    """The path and the error message of each invalid file."""
    notes: list[str] = field(default_factory=list)
    sort_report: SortReport | None = None
    """The copies in `output_directory`, if `predict` was given one."""

    def save(self, path: str | Path) -> None:
        """Write the predictions to the CSV file `path`. An invalid file's row has only `source`."""
        PREDICTIONS_TABLE.require_replaceable(path)
        valid_rows = [(*row[:2], round(row[2], 6), round(row[3], 6), row[4]) for row in self.rows]
        bad_sources = dict.fromkeys(escape_surrogates(str(file)) for file, _ in self.bad)
        invalid_rows = [(source, None, None, None, None) for source in bad_sources]
        write_csv(Path(path), PredictedRow._fields, [*valid_rows, *invalid_rows])

    def __str__(self) -> str:
        counts = Counter(row.label for row in self.rows).most_common()
        summary = ", ".join(f"{count:,} {label}" for label, count in counts)
        lines = [f"Classified {format_count(len(self.rows), 'sample')}: {summary}."]
        if self.bad:
            lines.append(f"Gave no label to {describe_bad_files(self.bad)}")
        if self.sort_report:
            lines.append(str(self.sort_report))
        return "\n".join([*lines, *self.notes])


def classify_inputs(
    model: StoredModel, sources: Sequence[str], inputs: Rows, adapt: bool, progress: bool
) -> Predictions:
    """Classify `inputs`, which has one row of model input for each of `sources`."""
    from pc_osal.modality.stored_model import StoredModel

    # A subclass's methods would prepare the `inputs` a second time.
    if adapt:
        prediction, note = StoredModel.predict_adapted(model, inputs, progress)
    else:
        prediction = StoredModel.predict(model, inputs, progress)
    columns = prediction.labels, prediction.confidence.tolist(), prediction.unknown_score.tolist()
    rows = [
        PredictedRow(*row)
        for row in zip(sources, *columns, prediction.closest_classes, strict=True)
    ]
    return Predictions(rows, notes=[*([note] if adapt else []), *model.recall_warnings])


def predict_arrays(
    model: StoredModel,
    settings: ProjectMedium,
    samples: RawSamples,
    options: Options,
    adapt: bool,
    progress: bool,
) -> Predictions:
    """Classify `samples` as their files would be. Each row's `source` is the sample's index."""
    rows = settings.preprocess_arrays(samples)
    options, inputs, notes = settings.detect_options(model, rows, (), options, progress)
    if inputs is None:
        backbone = model.classifier.scorer.backbone
        geometries = settings.open_array_geometries(samples, options)
        inputs = settings.create_inputs(backbone, rows, geometries, options, progress)
    predictions = classify_inputs(model, [*map(str, range(len(rows)))], inputs, adapt, progress)
    warnings = settings.get_warnings(rows, options) + settings.get_input_warnings(model, inputs)
    predictions.notes[:0] = [*notes, *warnings]
    return predictions


def predict_files(
    model: StoredModel,
    settings: ProjectMedium,
    files: list[Path],
    options: Options,
    embeddings: Embeddings | None,
    adapt: bool,
    progress: bool,
) -> Predictions:
    ingested, inputs, _, notes = read_model_inputs(
        model, settings, files, options, embeddings, progress
    )
    sources = [escape_surrogates(source) for source in ingested.sources]
    predictions = classify_inputs(model, sources, inputs, adapt, progress)
    return Predictions(predictions.rows, ingested.bad, notes + predictions.notes)


def read_model_inputs(
    model: StoredModel,
    settings: ProjectMedium,
    files: list[Path],
    options: Options,
    embeddings: Embeddings | None,
    progress: bool,
    keep_geometry: bool = False,
) -> tuple[Ingested, Rows, Options, list[str]]:
    """Read `files`; return their samples, their inputs to `model`, their options, and notes."""
    if not embeddings:
        settings.require_features(model)
    backbone = model.classifier.scorer.backbone
    uses_geometry = backbone.extractor is not None and backbone.extractor.uses_geometry
    ingested, notes = read_files(settings, files, progress, keep_geometry or uses_geometry)
    if embeddings:
        vectors = embeddings.get_vectors([*map(escape_surrogates, ingested.sources)])
        return ingested, vectors, options, notes
    options, inputs, detection_notes = settings.detect_options(
        model, ingested.rows, ingested.get_up_axes(), options, progress
    )
    if inputs is None:
        geometries = settings.open_geometries(ingested, options)
        inputs = settings.create_inputs(backbone, ingested.rows, geometries, options, progress)
    notes += [*detection_notes, *settings.get_warnings(ingested.rows, options)]
    notes += settings.get_input_warnings(model, inputs)
    return ingested, inputs, options, notes
