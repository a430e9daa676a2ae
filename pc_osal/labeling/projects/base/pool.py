"""The methods that create a project and change its samples, classes and settings."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

from pc_osal.errors import InputError, require_at_least
from pc_osal.labeling.embeddings import EmbeddingsOrPath, load_embeddings, require_width
from pc_osal.labeling.importers.sample_resolver import SampleFinder
from pc_osal.labeling.names import (
    validate_classes,
)
from pc_osal.labeling.projects import editing
from pc_osal.labeling.projects.add_report import AddReport
from pc_osal.labeling.projects.base.directory import ProjectDirectory, lock_project
from pc_osal.labeling.projects.class_directories import ClassDirectories
from pc_osal.labeling.projects.class_prompts import merge_class_prompts, update_class_prompts
from pc_osal.labeling.projects.geometry import get_missing_geometry_warnings
from pc_osal.labeling.projects.ingestion import Ingestion
from pc_osal.labeling.projects.result_directory import (
    Paths,
    normalize_paths,
)
from pc_osal.labeling.projects.settings import TEXT_PRESET
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.database import DATABASE_NAME, Store
from pc_osal.labeling.store.records import (
    Record,
)


class PoolMixin(ProjectDirectory):
    @classmethod
    def init(
        cls,
        path: str | Path,
        pool: Paths,
        classes: str | Iterable[str] | None = None,
        *,
        labeled: str | Path | None = None,
        embeddings: EmbeddingsOrPath | None = None,
        seed: int = 0,
        progress: bool = False,
        columns: str | int | None = None,
        **settings: Any,
    ) -> Self:
        """Create a project with its own copy of the samples.

        Args:
            path: A new or empty directory.
            pool: Files, or directories to search. Invalid files are skipped and listed in
                `init_report`.
            classes: The classes of interest; by default, the subdirectories of `labeled`.
            labeled: A directory with a subdirectory of samples for each class, or for `unknown`.
            embeddings: Features that replace the built-in ones.
            seed: The non-negative seed of queries and training.
            progress: Whether to show progress bars.
            columns: For shapes, the layout of `.bin` files and of text clouds without a header, as
                in `read_cloud`. It applies only to this call.
            settings: Fields of `settings_type`. `preset` is `instant` (fixed features), `views`
                (an image-text model, for which class names are a prior), `cpu` or `paper`.
        """
        path, project_settings = Path(path), cls.settings_type(**settings)
        embeddings = load_embeddings(embeddings)
        require_at_least("seed", seed, 0)
        cls._require_unused_directory(path)
        class_directories = (
            None if labeled is None else ClassDirectories(Path(labeled), project_settings, path)
        )
        if classes is None:
            classes = class_directories.get_classes() if class_directories else []
        classes = validate_classes(classes)
        prompts = merge_class_prompts(None, project_settings.class_prompts, classes)
        project_settings = replace(project_settings, class_prompts=prompts)
        project_settings.validate_changes(settings, embeddings is not None)
        ingestion = Ingestion(
            project_settings,
            path,
            _require_input_paths(pool, class_directories),
            class_directories,
            classes,
            embeddings,
            progress,
            columns,
        )
        project_settings, notes = ingestion.settings.infer_settings(ingestion.ingested)
        ingestion.report.notes += notes
        if embeddings is None:
            project_settings = project_settings.pin_revision()
            ingestion.report.notes += project_settings.get_recommendations(ingestion.ingested)

        path.mkdir(parents=True, exist_ok=True)
        with lock_project(path):
            cls._require_unused_directory(path)
            store, files = Store(path), BlockFiles(path)
            store.path.touch()  # Lets a repeated `init` recognize an interrupted one.
            files.remove_orphaned_files([])
            ingestion.settings = project_settings
            ingestion.write_blocks(files, {})
            with store.begin_write() as tables:
                tables.create_tables()
                tables.set_setting("medium", project_settings.modality.name)
                tables.set_setting(project_settings.modality.name, asdict(project_settings))
                tables.set_setting("seed", int(seed))
                tables.set_setting("embedding_width", embeddings and embeddings.width)
                tables.add_classes(classes)
                ingestion.register_samples(tables)
                blocks = tables.get_blocks()
            files.remove_orphaned_files(blocks)
        project = cls(path, progress)
        project.init_report = ingestion.report
        return project

    def add(
        self,
        paths: Paths = (),
        *,
        labeled: str | Path | None = None,
        embeddings: EmbeddingsOrPath | None = None,
        columns: str | int | None = None,
        **options: Any,
    ) -> AddReport:
        """Add files to the pool. `options`, such as `up_axis`, apply only to these files.

        For files that are already samples, the path, `options` and `embeddings` are updated.
        `columns` is as for `init`.
        """
        snapshot = self._read_snapshot()
        project_settings, options = snapshot.settings, snapshot.settings.validate_options(**options)
        embeddings = load_embeddings(embeddings)
        require_width(embeddings, snapshot.embedding_width)
        class_directories = (
            None
            if labeled is None
            else ClassDirectories(Path(labeled), project_settings, self.path)
        )
        paths = _require_input_paths(paths, class_directories)
        ingestion = Ingestion(
            project_settings,
            self.path,
            paths,
            class_directories,
            snapshot.classes,
            embeddings,
            self.progress,
            columns,
        )
        ingestion.report.notes += project_settings.get_warnings(ingestion.ingested.rows, options)
        with lock_project(self._store.path.parent):
            with self._store.begin_read() as tables:
                blocks, digests = tables.get_blocks(), tables.get_all_digests()
            self._files.remove_orphaned_files(blocks)
            ingestion.write_blocks(self._files, options, digests, blocks)
            with self._store.begin_write() as tables:
                if class_directories and tables.get_classes() != snapshot.classes:
                    raise InputError(
                        f"The classes of {self.path} changed from {snapshot.classes} to"
                        f" {tables.get_classes()} during `add`. Repeat the command."
                    )
                ingestion.register_samples(tables)
                blocks = tables.get_blocks()
            self._files.remove_orphaned_files(blocks)
        return ingestion.report

    def configure(
        self,
        *,
        add_classes: str | Iterable[str] | None = None,
        rename_classes: Mapping[str, str] | None = None,
        merge_classes: Mapping[str, str] | None = None,
        remove_classes: str | Iterable[str] | None = None,
        keep_unknown: bool = False,
        **settings: Any,
    ) -> list[str]:
        """Edit the classes or change `settings` of `init`; return a message for each class edit.

        `rename_classes` maps an old name to a new one, and `merge_classes` to an existing one.
        `class_prompts` changes the prompts of the classes that it names, by their new names.

        A sample labeled `unknown` may belong to an added class, and a sample of a removed class may
        belong to a remaining one. Both become pending unless `keep_unknown` confirms them as
        unknown. `keep_unknown` can also be passed alone in a later call.
        """
        before = self._read_snapshot()
        changes, prompts = dict(settings), settings.pop("class_prompts", None)
        project_settings = before.settings.replace_settings(**settings)
        # These steps may download a model, so they run outside the transaction.
        project_settings.validate_changes(changes, before.embedding_width is not None)
        if project_settings != before.settings and before.embedding_width is None:
            project_settings.require_features()
            settings["feature_revision"] = project_settings.pin_revision().feature_revision
        with self._store.begin_write() as tables:
            old = Snapshot.from_tables(tables, self.settings_type)
            tables.set_setting(
                project_settings.modality.name, asdict(old.settings.replace_settings(**settings))
            )
            messages = editing.edit_classes(
                tables,
                add_classes,
                rename_classes or {},
                merge_classes or {},
                remove_classes or (),
                keep_unknown,
            )
            update_class_prompts(tables, prompts)
        if changes.get("preset") == TEXT_PRESET and project_settings.has_geometry:
            messages += get_missing_geometry_warnings(before)
        return messages

    def remove_samples(self, samples: Paths) -> list[Record]:
        """Remove `samples` atomically, and return their last records.

        Each is an id, a file name or a directory. Their files and their history are kept.
        """
        names = [samples] if isinstance(samples, str | Path) else samples
        with lock_project(self._store.path.parent), self._store.begin_write() as tables:
            records = SampleFinder(tables).require_samples(map(str, names))
            if len(records) == Snapshot.from_tables(tables, self.settings_type).sample_count:
                raise InputError(
                    f"Cannot remove all {len(records):,} samples of {self.path}:"
                    " at least one must remain."
                )
            editing.remove_samples(tables, [record.position for record in records])
        return records

    @classmethod
    def _require_unused_directory(cls, directory: Path) -> None:
        if Store(directory).is_initialized():
            raise InputError(
                f"{directory} is a project already; expected a new or empty directory."
                f" Add files to it with `{cls(directory).modality.command} add`."
            )
        if (directory / DATABASE_NAME).exists():
            if BlockFiles(directory).has_recorded_blocks():
                raise InputError(
                    f"{directory} contains project samples, and was not modified. Restore its"
                    f" {DATABASE_NAME}, or specify a new or empty directory."
                )
        elif directory.exists() and (
            not directory.is_dir()
            or any(not path.name.startswith(".") for path in directory.iterdir())
        ):
            raise InputError(
                f"{directory} is in use; the project path must be a new or empty directory."
            )


def _require_input_paths(paths: Paths, class_directories: ClassDirectories | None) -> list[Path]:
    if not (paths := normalize_paths(paths)) and class_directories is None:
        raise InputError("No input path was specified; expected files or directories to add.")
    return paths
