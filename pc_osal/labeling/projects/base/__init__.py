"""A persistent labeling project, independent of the modality."""

from pathlib import Path
from typing import Self

from pc_osal.errors import InputError
from pc_osal.labeling.projects.base.labels import LabelsMixin
from pc_osal.labeling.projects.base.pool import PoolMixin
from pc_osal.labeling.projects.base.rounds import RoundsMixin
from pc_osal.labeling.projects.stored_results import ExperimentDirectory, ModelFile
from pc_osal.labeling.store.database import DATABASE_NAME


class BaseProject(PoolMixin, RoundsMixin, LabelsMixin):
    """An existing project; `init` creates one. A subclass only sets `settings_type`.

    The object keeps no project state in memory. Each method reads the project directory and commits
    its changes before it returns, so several objects or processes can share a project.
    """

    @classmethod
    def open_folder(
        cls, path: str | Path, progress: bool = False, backbone: str | None = None
    ) -> Self | ExperimentDirectory | ModelFile:
        """Open a project, an experiment or a model file, for `predict` and `evaluate_model`.

        A model that was trained with `backbone=FILE.py:NAME` requires `backbone` again.
        """
        from pc_osal.evaluation.run_directory import RunFolder

        if (Path(path) / DATABASE_NAME).exists():
            if backbone is not None:
                raise InputError(f"{path} is a project, whose backbone is built in; omit backbone.")
            return cls(path, progress)
        if not (RunFolder.is_run_directory(path) or Path(path).is_file()):
            raise InputError(
                f"{path} is neither a project nor an experiment output directory nor a model file."
            )
        directory_type = ModelFile if Path(path).is_file() else ExperimentDirectory
        directory = directory_type(path, cls.settings_type, progress)
        directory.backbone = backbone
        return directory
