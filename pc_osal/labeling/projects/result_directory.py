"""Operations common to projects, experiment directories and model files."""

# `inspect.signature` evaluates annotations, and the model's type is not imported at run time.
from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError
from pc_osal.labeling.embeddings import Embeddings, EmbeddingsOrPath, load_embeddings, require_width
from pc_osal.labeling.projects.class_directories import ClassDirectories
from pc_osal.labeling.projects.evaluation import LabeledSamples, evaluate_directory
from pc_osal.labeling.projects.evaluation_report import Evaluation, require_replaceable_page
from pc_osal.labeling.projects.input_files import discover_inputs
from pc_osal.labeling.projects.pool_inputs import PoolInputs
from pc_osal.labeling.projects.prediction import (
    PREDICTIONS_TABLE,
    Predictions,
    predict_arrays,
    predict_files,
)
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.projects.sorting import SortReport, sort_files, validate_output_directory
from pc_osal.labeling.store.output_checks import (
    register_sheet,
    require_replaceable_model,
    require_replaceable_sheet,
)
from pc_osal.modality.base import Modality

if TYPE_CHECKING:
    from pc_osal.datasets.preprocessing import RawSamples
    from pc_osal.modality.stored_model import StoredModel

Paths = str | Path | Iterable[str | Path]


def normalize_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]


def _contains_arrays(inputs: Any) -> bool:
    """Return whether `inputs` is an array or a list of arrays, as opposed to paths."""
    if hasattr(inputs, "shape") and 0 in inputs.shape:
        return True
    if not (isinstance(inputs, Sequence) or hasattr(inputs, "shape")) or len(inputs) == 0:
        return False
    return not isinstance(next(iter(inputs)), str | os.PathLike)


class ResultDirectory(ABC):
    settings_type: type[ProjectMedium]
    backbone: str | None = None
    """The `FILE.py:NAME` that a run or a model file with a user's network may execute."""

    def __init__(self, path: str | Path, progress: bool = False) -> None:
        self.path = Path(path)
        self.progress = progress

    @abstractmethod
    def batch(self, round: int | None = None) -> QueriedBatch:
        """Return the samples that were queried in `round`; by default, in the last round."""

    @abstractmethod
    def model(self) -> StoredModel:
        """Return the classifier; its `save` method writes a standalone model file."""

    @abstractmethod
    def export(
        self, folder: str | Path, format: str = "folder", round: int | None = None
    ) -> QueriedBatch:
        """Export samples for annotation. `format` is `folder`, `label-studio` or `cvat`."""

    @property
    def modality(self) -> Modality:
        return self.settings_type.modality

    @property
    def embedding_width(self) -> int | None:
        return None

    def view(
        self,
        round: int | None = None,
        save: str | Path | None = None,
        *,
        find: str | None = None,
        n: int | None = None,
        **options: Any,
    ) -> Path | None:
        """Display `round`, or render it to the image file `save`; return the written path, if any.

        With `find`, a selector of `find_samples`, a project shows its first `n` matches instead.
        For shapes, `critical_points=True` colors PointNet's critical points.
        """
        path = None if save is None else Path(save)
        if path is not None:
            require_replaceable_sheet(path)
        batch = self._find_batch(find, n, round=round) or self.batch(round)
        written_path = self.modality.view_batch(batch, path, self.model, self.progress, **options)
        if path is not None:
            register_sheet(path)
        return written_path

    def predict(
        self,
        paths: Paths | RawSamples = (),
        out: str | Path | None = None,
        *,
        embeddings: EmbeddingsOrPath | None = None,
        adapt: bool = False,
        target_recall: float | None = None,
        output_directory: str | Path | None = None,
        **options: Any,
    ) -> Predictions:
        """Predict a class or `unknown` for each input.

        Args:
            paths: Files or directories, or arrays as `model().predict` accepts them. Arrays are
                treated as files, with the same up axis, and each row's `source` is the sample's
                index. If omitted, a project classifies the rows of `embeddings` if given, and
                otherwise its own samples.
            out: A CSV file to which the predictions are also written.
            embeddings: The features of the inputs, for a project that uses embeddings.
            adapt: Whether to adapt the rejection of unknowns to this batch. The stored model is not
                modified.
            target_recall: The fraction of each class to accept, in (0, 1]. It replaces the default
                threshold, or the target recall of a model file, for this call.
            output_directory: Receives a copy of each file, with its side files, in a subdirectory
                for its label. No file is overwritten. A repeated call deletes only its own
                unchanged copies whose label has changed.
            options: Settings of these inputs. For shapes, `up_axis` defaults to that of the
                training data, and `columns` is as for `read_cloud`.

        Returns:
            One row for each sample. A larger `unknown_score` means more likely unknown.
        """
        if out is not None:
            PREDICTIONS_TABLE.require_replaceable(out)
        embeddings, input_paths = load_embeddings(embeddings), []
        if not (has_arrays := _contains_arrays(paths)):
            input_paths = normalize_paths(cast(Paths, paths))
        if output_directory is not None:
            if has_arrays or (embeddings and not input_paths):
                raise InputError(
                    "output_directory receives copies of files, but the inputs are arrays or"
                    " embeddings. Name the files or directories."
                )
            validate_output_directory(Path(output_directory), self._get_internal_paths())
        if has_arrays:
            if embeddings or self.embedding_width is not None:
                raise InputError(
                    "`paths` contains arrays, which cannot be combined with embeddings. Pass file"
                    " paths, or pass the embedding matrix to model().predict."
                )
            model = self._get_model(target_recall)
            settings = self._get_model_settings(model)
            samples = cast("RawSamples", paths)
            predictions = predict_arrays(
                model, settings, samples, settings.validate_options(**options), adapt, self.progress
            )
        elif input_paths:
            require_width(embeddings, self.embedding_width)
            files, unread = discover_inputs(
                self.modality, input_paths, self._get_internal_paths() + normalize_paths(out or ())
            )
            model = self._get_model(target_recall)
            settings = self._get_model_settings(model)
            settings = settings.bind_inputs(input_paths, options.pop("columns", None))
            predictions = predict_files(
                model,
                settings,
                files,
                settings.validate_options(**options),
                embeddings,
                adapt,
                self.progress,
            )
            predictions.notes += self.modality.get_file_formats().format_unread_files(unread)
        elif option_names := [name for name, value in options.items() if value is not None]:
            flag = f"--{option_names[0].replace('_', '-')}"
            raise InputError(f"{flag} applies only to input files, but none were named.")
        else:
            predictions = self._predict_without_files(embeddings, adapt, target_recall)
        predictions.notes += self._get_warnings()
        if out is not None:
            predictions.save(out)
        if output_directory is not None:
            predictions.sort_report = self._sort_files(
                predictions, Path(output_directory), input_paths
            )
        return predictions

    def evaluate_model(
        self,
        directory: str | Path,
        out: str | Path | None = None,
        *,
        embeddings: EmbeddingsOrPath | None = None,
        adapt: bool = False,
        target_recall: float | None = None,
        **options: Any,
    ) -> Evaluation:
        """Score the model on labeled files. The project and the model are not modified.

        Args:
            directory: Has a subdirectory for each class; any other subdirectory counts as
                `unknown`. Of a tree with training and test splits, only the test files are used.
            out: An HTML file to which a page with pictures of the worst errors is written.
            embeddings, adapt, target_recall, options: As for `predict`.

        Returns:
            The metrics; `as_json()` returns what `evaluate --json` prints.
        """
        if out is not None:
            require_replaceable_page(Path(out))
        if not Path(directory).is_dir():
            raise InputError(
                f"{directory} is not a directory; expected one with a subdirectory for each class."
            )
        embeddings = load_embeddings(embeddings)
        require_width(embeddings, self.embedding_width)
        model = self._get_model(target_recall)
        settings = self._get_model_settings(model)
        directories = ClassDirectories(Path(directory), settings, self.path)
        settings = settings.bind_inputs([directories.root], options.pop("columns", None))
        evaluation = evaluate_directory(
            model,
            settings,
            directories,
            settings.validate_options(**options),
            embeddings,
            self._load_labeled_samples(),
            adapt,
            self.progress,
        )
        evaluation.notes += self._get_warnings()
        if out is not None:
            evaluation.save_page(out)
        return evaluation

    def save_model(self, out: str | Path, target_recall: float | None = None) -> StoredModel:
        """Write the model to the file `out`, which `predict` and `load` take alone, and return it.

        `target_recall`, in (0, 1], is stored with it; see the result's `thresholds` and
        `recall_warnings`. An existing `out` is replaced only if it is a model file.
        """
        require_replaceable_model(Path(out))
        model = self._get_model(target_recall)
        model.save(out)
        return model

    def _get_model(self, target_recall: float | None) -> StoredModel:
        model = self.model()
        return model if target_recall is None else model.with_target_recall(target_recall)

    def _sort_files(
        self, predictions: Predictions, output_directory: Path, input_paths: list[Path]
    ) -> SortReport:
        changed = set() if input_paths else self._find_changed_sources()
        labels = {row.source: row.label for row in predictions.rows if row.source not in changed}
        roots = input_paths or self._load_pool_inputs().roots
        report = sort_files(
            labels, self._get_classes(), output_directory, self.modality, roots, self.progress
        )
        cause = "the file has changed since it was added; `add` it again"
        report.skipped += [(row.source, cause) for row in predictions.rows if row.source in changed]
        return report

    def _get_classes(self) -> list[str]:
        return self.model().classes

    def _load_pool_inputs(self) -> PoolInputs:
        return PoolInputs([], [None])

    def _find_changed_sources(self) -> set[str]:
        return set()

    def _load_labeled_samples(self) -> LabeledSamples | None:
        return None

    def _find_batch(
        self, selector: str | None, count: int | None, **alternatives: object
    ) -> QueriedBatch | None:
        """Return the matches of `selector`, or None without one. It excludes `alternatives`."""
        if selector is None:
            if count is not None:
                raise InputError(f"-n {count} limits the matches of --find, which is missing.")
            return None
        for name, value in alternatives.items():
            if value:
                raise InputError(f"--find and --{name} both select the samples; specify only one.")
        return self._load_matches(selector, count)

    def _load_matches(self, selector: str, count: int | None) -> QueriedBatch:
        raise InputError(f"--find requires a project, but {self.path} is not one.")

    def _get_model_settings(self, model: StoredModel) -> ProjectMedium:
        return self.settings_type.from_model(model)

    def _export_batch(
        self, batch: QueriedBatch, folder: str | Path, format: str, export_id: int | None = None
    ) -> None:
        from pc_osal.labeling.exporters.writer import write_export

        write_export(batch, folder, format, self.progress, self.modality.medium, export_id)

    def _get_internal_paths(self) -> list[Path]:
        return []

    def _predict_without_files(
        self, embeddings: Embeddings | None, adapt: bool, target_recall: float | None
    ) -> Predictions:
        raise InputError(
            f"Name the files or directories to classify; `paths` is required for {self.path}."
        )

    def _get_warnings(self) -> list[str]:
        return []
