"""The labels that a directory tree gives, for `--labeled` and `evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from pc_osal.data import UNKNOWN
from pc_osal.datasets.directory_layout import TEST_SPLITS, LabeledFile, find_labeled_files
from pc_osal.datasets.directory_names import is_container_name
from pc_osal.errors import InputError
from pc_osal.labeling.names import (
    Vocabulary,
    normalize_text,
    resolve_path,
)
from pc_osal.labeling.projects.input_files import discover_inputs
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.runtime.messages import format_list

_log = logging.getLogger(__name__)


class ClassDirectories:
    """A directory with a subdirectory of samples for each class, and optionally for `unknown`."""

    def __init__(self, root: Path, settings: ProjectMedium, project_directory: Path) -> None:
        self.root = resolve_path(root)
        if self.root.is_file():
            raise InputError(
                f"{root} is a file, but --labeled expects a directory with a subdirectory for each"
                f" class. Use `{settings.modality.command} import` for a label file."
            )
        self.files, self.unread = discover_inputs(
            settings.modality, [self.root], [project_directory]
        )

    def find_labeled_files(self, classes: Sequence[str] = ()) -> list[LabeledFile]:
        """Return the files that have a class directory, in any split."""
        files = find_labeled_files(self.root, self.files, [*classes, UNKNOWN])
        if not files:
            raise InputError(
                f"{self.root} has no subdirectories with samples of one class each; expected"
                " <class>/, <split>/<class>/ or <class>/<split>/."
            )
        return files

    def get_classes(self) -> list[str]:
        files = self.find_labeled_files()
        top_name = files[0].path.parts[len(self.root.parts)]
        is_wrapped = files[0].split is None and normalize_text(top_name) != normalize_text(
            files[0].class_name
        )
        if is_wrapped and not is_container_name(top_name) and top_name != self.root.name:
            raise InputError(
                f"The classes of {self.root} are ambiguous: either its only subdirectory,"
                f" {top_name!r}, or the directories below, such as {files[0].class_name!r}. Name"
                " them with --classes."
            )
        return sorted({f.class_name for f in files if normalize_text(f.class_name) != UNKNOWN})

    def get_labels(self, classes: Sequence[str]) -> dict[Path, str]:
        files = self.find_labeled_files(classes)
        vocabulary, label_by_directory, errors = Vocabulary(classes), {}, []
        for name in sorted({file.class_name for file in files}):
            try:
                label_by_directory[name] = vocabulary.require_label(name)
            except InputError as error:
                errors.append(error)
        if errors:
            raise InputError(
                f"Each class directory of {self.root} must be named one of: {vocabulary}. Add the"
                f" class, or move the directory into {UNKNOWN}/:{format_list(errors)}"
            )
        if any(file.split in TEST_SPLITS for file in files):
            _log.warning(
                "%s has test or validation directories, whose files become training labels too. To"
                " evaluate on them later, give --labeled only the training files.",
                self.root,
            )
        return {file.path: label_by_directory[file.class_name] for file in files}
