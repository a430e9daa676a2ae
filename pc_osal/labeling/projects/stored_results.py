"""Experiment directories and model files, opened for the operations of a project."""

# `inspect.signature` evaluates annotations, and the model's type is not imported at run time.
from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError
from pc_osal.labeling.projects.result_directory import ResultDirectory
from pc_osal.labeling.projects.settings import ProjectMedium

if TYPE_CHECKING:
    from pc_osal.modality.stored_model import StoredModel


class ExperimentDirectory(ResultDirectory):
    """The output directory of the `run` subcommand. Its rounds are the experiment's cycles."""

    def __init__(
        self, path: str | Path, settings_type: type[ProjectMedium], progress: bool = False
    ) -> None:
        from pc_osal.evaluation.results import read_results
        from pc_osal.evaluation.run_directory import RunFolder

        super().__init__(path, progress)
        self.settings_type = settings_type
        self._run = RunFolder(path)
        config = read_results(self.path).get("config", {})
        self.modality.require_name(self.path, config.get("medium"))

    def batch(self, round: int | None = None) -> QueriedBatch:
        return self.modality.attach_geometries(self._run.batch(round))

    def model(self) -> StoredModel:
        return self.modality.load_model(self._run.model_path, self.backbone)

    def export(
        self, folder: str | Path, format: str = "folder", round: int | None = None
    ) -> QueriedBatch:
        batch = self._run.load_all_queries() if round is None else self._run.batch(round)
        batch = self.modality.attach_geometries(batch)
        self._export_batch(batch, folder, format)
        return batch


class ModelFile(ResultDirectory):
    """A file from `save_model`. It has a model, but no samples to view or export."""

    def __init__(
        self, path: str | Path, settings_type: type[ProjectMedium], progress: bool = False
    ) -> None:
        super().__init__(path, progress)
        self.settings_type = settings_type

    @cached_property
    def _model(self) -> StoredModel:
        return self.modality.load_model(self.path, self.backbone)

    def model(self) -> StoredModel:
        return self._model

    @property
    def embedding_width(self) -> int | None:
        return self._model.embedding_width

    def batch(self, round: int | None = None) -> QueriedBatch:
        raise InputError(
            f"{self.path} is a file, which has no rounds; expected a project or a run."
        )

    def export(
        self, folder: str | Path, format: str = "folder", round: int | None = None
    ) -> QueriedBatch:
        return self.batch(round)
