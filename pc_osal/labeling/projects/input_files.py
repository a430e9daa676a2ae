"""Discovery and reading of the input files of a command."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from pc_osal.datasets.discovery import DiscoveredFiles, discover_files
from pc_osal.datasets.limits import MAX_SAMPLES
from pc_osal.errors import InputError
from pc_osal.labeling.exporters.destination import read_export_digests
from pc_osal.labeling.names import PREVIEWS_DIRECTORY, SAMPLE_ID, resolve_path
from pc_osal.labeling.projects.add_report import describe_bad_files
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.projects.sorted_copies import exclude_sorted_copies
from pc_osal.labeling.store.arrays import CACHE_DIRECTORY, SAMPLES_DIRECTORY
from pc_osal.labeling.store.database import DATABASE_NAME
from pc_osal.modality.base import Modality

if TYPE_CHECKING:
    from pc_osal.datasets.ingestion import Ingested


def discover_inputs(
    modality: Modality, paths: list[Path], excluded: Iterable[Path]
) -> DiscoveredFiles:
    """Return the files under `paths`, without exports, sorted copies, projects and `excluded`."""
    excluded = {resolve_path(path) for path in excluded}
    get_export_files = cache(read_export_digests)

    @cache
    def resolve_input_directory(directory: Path) -> Path | None:
        resolved = directory.resolve()
        is_project_data = (
            resolved.name in (SAMPLES_DIRECTORY, CACHE_DIRECTORY)
            and (resolved.parent / DATABASE_NAME).exists()
        )
        return (
            resolved
            if excluded.isdisjoint([resolved, *resolved.parents]) and not is_project_data
            else None
        )

    def is_input(file: Path) -> bool:
        directory = resolve_input_directory(file.parent)
        if directory is None or directory / file.name in excluded:
            return False
        if file.name.startswith(DATABASE_NAME):
            return False
        # The name identifies an exported sample even if the hidden record was not copied.
        if directory.name in (PREVIEWS_DIRECTORY, modality.name) and SAMPLE_ID.fullmatch(file.stem):
            return False
        return file.name not in get_export_files(directory) and (
            f"{directory.name}/{file.name}" not in get_export_files(directory.parent)
        )

    formats = modality.get_file_formats()
    files, unread = (list(filter(is_input, group)) for group in discover_files(paths, formats))
    if not files:
        message = (
            f"There is no file of a format that {modality.command} reads in"
            f" {', '.join(map(str, paths))}."
        )
        raise InputError("\n".join([message, *formats.format_unread_files(unread)]))
    return DiscoveredFiles(exclude_sorted_copies(files), unread)


def read_files(
    settings: ProjectMedium, files: list[Path], progress: bool, keep_geometry: bool = False
) -> tuple[Ingested, list[str]]:
    validate_sample_count(len(files))
    read = settings.read_with_geometry if keep_geometry else settings.read_samples
    ingested, notes = read(files, progress)
    if not ingested.sources:
        raise InputError(f"No input file could be read. Found {describe_bad_files(ingested.bad)}")
    return ingested, notes


def validate_sample_count(count: int) -> None:
    if count > MAX_SAMPLES:
        raise InputError(
            f"The sample count must be at most {MAX_SAMPLES:,}; got {count:,}. Use a random"
            " subset for the project, and run `predict` on the remainder in batches."
        )
