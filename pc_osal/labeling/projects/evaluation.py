"""Evaluation of a model on a directory with a subdirectory for each class."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pc_osal.data import UNKNOWN, QueriedBatch, QueriedSample
from pc_osal.datasets.directory_layout import TEST_SPLITS
from pc_osal.errors import InputError, format_suggestion
from pc_osal.evaluation import confusion, metrics
from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.names import Vocabulary, normalize_text
from pc_osal.labeling.projects.class_directories import ClassDirectories
from pc_osal.labeling.projects.evaluation_report import (
    Evaluation,
    Misclassification,
    OperatingPoint,
)
from pc_osal.labeling.projects.prediction import read_model_inputs
from pc_osal.labeling.projects.settings import Options, ProjectMedium
from pc_osal.labeling.projects.sorted_copies import get_directory_names
from pc_osal.runtime.messages import escape_surrogates, format_count, format_names
from pc_osal.storage.lazy_rows import Rows, select_rows

if TYPE_CHECKING:
    from PIL.Image import Image
    from torch import Tensor

    from pc_osal.datasets.ingestion import Ingested
    from pc_osal.modality.stored_model import StoredModel
    from pc_osal.models.classifier import Classifier
    from pc_osal.models.scorer import Scores

_TARGET_RECALLS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_COPY_RADIUS = 0.01
"""In units of the median distance between embeddings. It covers rounding errors."""
_PICTURE_SIZE = 224
_MAX_LISTED_NAMES = 12


class LabeledSamples(NamedTuple):
    """The prepared samples that a model was fitted to."""

    sources: list[str]
    rows: Rows
    geometries: Rows | None


def evaluate_directory(
    model: StoredModel,
    settings: ProjectMedium,
    directories: ClassDirectories,
    options: Options,
    embeddings: Embeddings | None,
    labeled: LabeledSamples | None,
    adapt: bool,
    progress: bool,
) -> Evaluation:
    """Score `model` on `directories`. Without `labeled`, only copies count as duplicates."""
    from pc_osal.ossl.plus import adapt_scores

    classifier, names = model.classifier, [*model.classes, UNKNOWN]
    directory_by_file, label_by_directory, notes = _assign_labels(directories, model.classes)
    ingested, inputs, options, read_notes = read_model_inputs(
        model, settings, list(directory_by_file), options, embeddings, progress, keep_geometry=True
    )
    sources = list(map(escape_surrogates, ingested.sources))
    class_directories = [directory_by_file[path] for path in ingested.paths]
    labels = np.array([label_by_directory[name] for name in class_directories])
    scores, test_embeddings = classifier.score_samples(inputs, progress)
    if adapt:
        scores, note = adapt_scores(classifier, scores, test_embeddings)
        notes.append(note)
    prediction = classifier.predict_from_scores(scores)
    predicted, closest = (
        _encode_labels(each, names) for each in (prediction.labels, prediction.closest_classes)
    )
    matrix = confusion.compute_confusion_matrix(labels, predicted, len(names))
    label_probabilities = prediction.probabilities[np.arange(len(labels)), labels]
    error_rows = [
        row for row in label_probabilities.argsort(stable=True) if labels[row] != predicted[row]
    ]
    if labeled is None:
        duplicates = _find_copies(classifier, test_embeddings)
    else:
        duplicates = _find_duplicates(settings, ingested, options, labeled)
    is_distinct = ~np.isin(np.arange(len(labels)), list(duplicates))
    is_unknown = labels == len(model.classes)

    def render_error(index: int) -> Image:
        row = error_rows[index]
        sample = settings.open_prepared_samples(ingested.rows, options)[[row]]
        geometries = settings.open_geometries(ingested, options)
        batch = QueriedBatch(
            model.classes,
            [QueriedSample("", sources[row], 0)],
            sample,
            geometries=None if geometries is None else select_rows(geometries, [row]),
        )
        return settings.modality.medium.render_thumbnail(batch, 0, _PICTURE_SIZE)

    return Evaluation(
        classes=dict(zip(names, confusion.compute_class_metrics(matrix), strict=True)),
        macro_f1=metrics.compute_macro_f1(labels, predicted),
        confusion_matrix=matrix,
        auroc=metrics.compute_auroc(is_unknown, prediction.unknown_score),
        target_recall=model.target_recall,
        thresholds=model.thresholds,
        trade_off=_compute_trade_off(classifier, scores, labels, closest),
        error_curve=confusion.compute_error_curve(
            is_unknown, prediction.unknown_score, closest == labels
        ),
        errors=[
            Misclassification(
                sources[row],
                escape_surrogates(class_directories[row]),
                names[labels[row]],
                names[predicted[row]],
                float(label_probabilities[row]),
            )
            for row in error_rows
        ],
        duplicates={sources[row]: source for row, source in duplicates.items()},
        macro_f1_without_duplicates=metrics.compute_macro_f1(
            labels[is_distinct], predicted[is_distinct]
        ),
        render_error=render_error,
        bad=ingested.bad,
        notes=[
            *map(escape_surrogates, notes),
            *read_notes,
            *settings.modality.get_file_formats().format_unread_files(directories.unread),
            *model.recall_warnings,
        ],
    )


def _assign_labels(
    directories: ClassDirectories, classes: Sequence[str]
) -> tuple[dict[Path, str], dict[str, int], list[str]]:
    """Return each test file's class directory, each directory's label index, and notes."""
    sorted_names = get_directory_names(classes)
    files = directories.find_labeled_files([sorted_names[name] for name in classes])
    notes = []
    if unlabeled_count := len(directories.files) - len(files):
        notes.append(f"Left out {format_count(unlabeled_count, 'file')} in no class directory.")
    splits = {file.split for file in files}
    if len(splits) > 1:
        split = next(name for name in (*TEST_SPLITS, None) if name in splits)
        notes.append(f"{directories.root} has splits, so only the {split} files were used.")
        files = [file for file in files if file.split == split]
    vocabulary = Vocabulary(list(map(str, classes)))
    indices = {str(name): index for index, name in enumerate(classes)}
    sorted_indices = {sorted_names[name]: index for index, name in enumerate(classes)}
    label_by_directory = {
        name: sorted_indices.get(name, indices.get(vocabulary.find_label(name) or "", len(classes)))
        for name in sorted({file.class_name for file in files})
    }
    others = [
        name
        for name, label in label_by_directory.items()
        if label == len(classes) and normalize_text(name) != UNKNOWN
    ]
    present = set(label_by_directory.values())
    missing = [str(name) for index, name in enumerate(classes) if index not in present]
    if others:
        notes.append(
            f"Directories that count as {UNKNOWN}: {format_names(others, _MAX_LISTED_NAMES)}."
        )
    if missing:
        hint = next(filter(None, (format_suggestion(name, others) for name in missing)), "")
        names = format_names(missing, _MAX_LISTED_NAMES)
        notes.append(f"Classes without a directory of test files: {names}.{hint}")
    return {file.path: file.class_name for file in files}, label_by_directory, notes


def _compute_trade_off(
    classifier: Classifier, scores: Scores, labels: np.ndarray, closest: np.ndarray
) -> list[OperatingPoint]:
    points, class_count = [], len(classifier.classes)
    for target in None, *sorted({*_TARGET_RECALLS, classifier.target_recall or _TARGET_RECALLS[0]}):
        try:
            thresholds = classifier.with_target_recall(target).get_thresholds(scores)
        except InputError:  # The model has no held-out labels.
            break
        predicted = np.where((scores.unknown > thresholds).cpu(), class_count, closest)
        matrix = confusion.compute_confusion_matrix(labels, predicted, class_count + 1)
        macro_f1 = metrics.compute_macro_f1(labels, predicted)
        points.append(OperatingPoint(target, confusion.count_errors(matrix), macro_f1))
    return points


def _find_duplicates(
    settings: ProjectMedium, ingested: Ingested, options: Options, labeled: LabeledSamples
) -> Mapping[int, str | None]:
    from pc_osal.models.duplicates import match_duplicates

    matches = match_duplicates(
        settings.duplicate_test,
        settings.open_prepared_samples(ingested.rows, options),
        labeled.rows,
        settings.open_geometries(ingested, options),
        labeled.geometries,
    ).tolist()
    return {row: labeled.sources[match] for row, match in enumerate(matches) if match >= 0}


def _find_copies(classifier: Classifier, embeddings: Tensor) -> Mapping[int, str | None]:
    from pc_osal.models.clustering import find_neighbors

    if classifier.examples is None or len(classifier.examples.points) == 0:
        return {}
    distances = find_neighbors(embeddings, classifier.examples.points, 1)[0][:, 0]
    return dict.fromkeys((distances < _COPY_RADIUS).nonzero()[:, 0].tolist())


def _encode_labels(labels: list[str], names: list[str]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(names)}
    return np.array([indices[label] for label in labels])
