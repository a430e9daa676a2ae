"""Copying of classified files into one directory for each label.

No existing file is overwritten. The only files that are deleted are this module's own copies under
an outdated label, and only while they equal their originals.
"""

import filecmp
import os
import posixpath
import shutil
import unicodedata
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from pc_osal.errors import InputError
from pc_osal.labeling.importers.sample_resolver import split_source
from pc_osal.labeling.names import resolve_path
from pc_osal.labeling.projects.pool_inputs import PoolInputs
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.projects.sorted_copies import (
    Copy,
    add_number,
    exclude_sorted_copies,
    get_directory_names,
    read_copies,
    write_copies,
)
from pc_osal.modality.base import Modality
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list
from pc_osal.runtime.progress import track_progress
from pc_osal.storage.files import compute_file_digest


@dataclass
class SortReport:
    output_directory: Path
    copies: dict[str, Path] = field(default_factory=dict)
    """By source, its file in the output directory."""
    written_count: int = 0
    """The samples whose file was not there yet."""
    removed_count: int = 0
    """Unchanged copies from an earlier call that were deleted, because their label has changed."""
    edited: list[Path] = field(default_factory=list)
    """Copies from an earlier call that were kept, because they differ from their originals."""
    skipped: list[tuple[str, str]] = field(default_factory=list)
    """Each source that was not copied, and the cause."""
    renamed_directories: dict[str, str] = field(default_factory=dict)
    """The directory name of each label that is not a portable name."""

    def __str__(self) -> str:
        lines = [f"Copied {format_count(self.written_count, 'file')} to {self.output_directory}."]
        if present_count := len(self.copies) - self.written_count:
            lines.append(f"Already there: {present_count:,}.")
        if self.removed_count:
            lines.append(f"Deleted earlier copies whose label has changed: {self.removed_count:,}.")
        lines += [
            f"The directory of {label!r} is {name}."
            for label, name in self.renamed_directories.items()
        ]
        if self.edited:
            lines.append(
                "Kept earlier copies that differ from their originals:"
                f"{format_list(self.edited, max_count=10)}"
            )
        if self.skipped:
            causes = [f"{source}: {cause}" for source, cause in self.skipped]
            lines.append(f"Did not copy {format_count(len(causes), 'file')}:{format_list(causes)}")
        return escape_surrogates("\n".join(lines))


def validate_output_directory(output_directory: Path, internal_paths: Iterable[Path]) -> None:
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"output_directory {output_directory} is a file; expected a directory.")
    for path in internal_paths:
        if output_directory.resolve().is_relative_to(path.resolve()):
            raise InputError(
                f"output_directory must be outside the project's data, {path};"
                f" got {output_directory}."
            )
    read_copies(output_directory)


def sort_files(
    labels: Mapping[str, str],
    classes: Sequence[str],
    output_directory: Path,
    modality: Modality,
    input_paths: Iterable[Path] = (),
    progress: bool = False,
) -> SortReport:
    """Copy the file of each source in `labels`, with its side files, to the label's directory.

    As for the readers, side files must lie under the outermost of `input_paths` above the file, or
    else under the file's own directory.
    """
    names = get_directory_names(classes)
    names = {label: names[label] for label in dict.fromkeys(labels.values())}
    for name in names.values():
        if _is_non_directory(path := output_directory / name):
            raise InputError(f"{path} is a file; expected a directory. Nothing was copied.")
    report = SortReport(output_directory)
    report.renamed_directories = {label: name for label, name in names.items() if name != label}
    sources_by_file: dict[Path, dict[str, str]] = defaultdict(dict)
    for source in labels:
        file, member = split_source(source)
        if file is None:
            report.skipped.append((source, "the file does not exist; if it has moved, `add` it"))
        else:
            sources_by_file[resolve_path(file)][member] = source
    files = exclude_sorted_copies(list(sources_by_file))
    roots = set(map(resolve_path, input_paths))
    destination = _Destination(report)
    try:
        for file in track_progress(files, "Copying", progress):
            sources = sources_by_file[file]
            root = next(filter(roots.__contains__, reversed(file.parents)), file.parent)
            try:
                for member, paths in modality.iterate_sample_files(file, list(sources), root):
                    source = sources.pop(member)
                    key = f"{file}#{member}" if member else str(file)
                    report.copies[source] = destination.add_sample(
                        key, paths, names[labels[source]]
                    )
            except InputError as error:
                report.skipped += [(source, str(error)) for source in sources.values()]
    finally:
        write_copies(output_directory, destination.copies)
    return report


def find_changed_sources(
    settings: ProjectMedium, digests: Mapping[str, str], inputs: PoolInputs
) -> set[str]:
    """Return the sources in `digests` whose existing file no longer holds that sample."""
    candidates = {}
    for source, digest in digests.items():
        file, member = split_source(source)
        if file and (member or not os.access(file, os.R_OK) or compute_file_digest(file) != digest):
            candidates[source] = file
    for columns in inputs.layouts:
        if files := list(dict.fromkeys(candidates.values())):
            ingested = settings.bind_inputs(inputs.roots, columns).read_samples(files, False)[0]
            sources = map(escape_surrogates, ingested.sources)
            for source, digest in zip(sources, ingested.digests, strict=True):
                if digests.get(source) == digest:
                    candidates.pop(source, None)
    return set(candidates)


class _Destination:
    """The output directory of `report`. Names are POSIX paths relative to it."""

    def __init__(self, report: SortReport) -> None:
        self._report, self._directory = report, report.output_directory.resolve()
        self.copies = {
            name: copy
            for name, copy in read_copies(self._directory).items()
            if (self._directory / name).is_file()
        }
        self._earlier_names: dict[str, list[str]] = defaultdict(list)
        self._side_file_counts: Counter[str] = Counter()
        for name, copy in self.copies.items():
            self._earlier_names[copy["source"]].append(name)
            self._side_file_counts.update(copy["side_files"])
        # Names that differ only in letter case are one file on macOS and Windows.
        self._spellings = {
            _fold_case(name): name for name in (*self.copies, *self._side_file_counts)
        }
        self._assigned_names: set[str] = set()
        self._last_numbers: Counter[str] = Counter()

    def add_sample(self, source: str, files: list[Path], label_directory: str) -> Path:
        """Copy a sample's file and side files, `files`, and return the path of the first."""
        files = [Path(os.path.normpath(file)) for file in files]
        if files[0].is_relative_to(self._directory / label_directory):
            return files[0]
        earlier_names = self._earlier_names[source]
        candidates = chain(
            (name for name in earlier_names if name.startswith(f"{label_directory}/")),
            self._generate_names(files, label_directory),
        )
        targets = next(
            targets
            for name in candidates
            if self._is_available(source, targets := _get_targets(name, files), label_directory)
        )
        name, *side_names = targets
        written = [target for target in targets if not (self._directory / target).exists()]
        for target in written:
            _copy_exclusively(targets[target], self._directory / target)
        self._assigned_names.add(name)
        self._spellings |= {_fold_case(target): target for target in targets}
        self._report.written_count += name in written
        if name in written or name in self.copies:
            own = [each for each in side_names if each in written or self._side_file_counts[each]]
            self._side_file_counts.update(own)
            self._remove_from_record(name)
            self.copies[name] = Copy(source=source, side_files=own)
        for earlier_name in earlier_names:
            if earlier_name != name:
                self._remove_copy(earlier_name, files)
        return self._report.output_directory / name

    def _generate_names(self, files: list[Path], label_directory: str) -> Iterator[str]:
        """Yield names for `files[0]`. Side files cannot be renamed, so they get a subdirectory."""
        file = files[0]
        is_flat = all(path.is_relative_to(file.parent) for path in files[1:])
        if is_flat:
            yield f"{label_directory}/{file.name}"
        base = file.parent if is_flat else os.path.commonpath(files)
        key = _fold_case(f"{label_directory}/{file.name}")
        while True:
            self._last_numbers[key] += 1
            if len(files) == 1:
                yield f"{label_directory}/{add_number(file.name, self._last_numbers[key] + 1)}"
            else:
                subdirectory = add_number(file.stem.strip(".") or "_", self._last_numbers[key])
                yield f"{label_directory}/{subdirectory}/{file.relative_to(base).as_posix()}"

    def _is_available(self, source: str, targets: dict[str, Path], label_directory: str) -> bool:
        name = next(iter(targets))
        owner = self.copies[name]["source"] if name in self.copies else source
        if name in self._assigned_names or (owner != source and split_source(owner)[0]):
            return False
        for target, file in targets.items():
            path = self._directory / target
            if (
                not target.startswith(f"{label_directory}/")
                or self._spellings.get(_fold_case(target), target) != target
                or (os.path.lexists(path) and not _is_equal(path, file))
                or any(map(_is_non_directory, path.parents[: target.count("/") - 1]))
            ):
                return False
        return True

    def _remove_copy(self, name: str, files: list[Path]) -> None:
        originals = _get_targets(name, files)
        if not self._remove_if_equal(name, files[0]):
            self._report.edited.append(self._report.output_directory / name)
            return
        self._report.removed_count += 1
        for side_name in self._remove_from_record(name):
            if not self._side_file_counts[side_name] and side_name in originals:
                self._remove_if_equal(side_name, originals[side_name])

    def _remove_from_record(self, name: str) -> list[str]:
        """Remove `name` from the record, and return its side files."""
        side_names = self.copies.pop(name)["side_files"] if name in self.copies else []
        self._side_file_counts.subtract(side_names)
        return side_names

    def _remove_if_equal(self, name: str, original: Path) -> bool:
        path = self._directory / name
        if path.resolve() != path or not _is_equal(path, original) or path.samefile(original):
            return False
        path.unlink()
        with suppress(OSError):  # The directory is not empty.
            for directory in path.parents[: name.count("/")]:
                directory.rmdir()
        return True


def _get_targets(name: str, files: list[Path]) -> dict[str, Path]:
    """Return `files` by name in the output directory, given the `name` of the first."""
    targets, directory = {name: files[0]}, posixpath.dirname(name)
    for file in files[1:]:
        reference = file.relative_to(files[0].parent, walk_up=True).as_posix()
        targets[posixpath.normpath(f"{directory}/{reference}")] = file
    return targets


def _copy_exclusively(file: Path, path: Path) -> None:
    """Copy `file` to `path`, which must not exist. An interruption leaves no partial `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}.partial")
    try:
        shutil.copyfile(file, temporary_path)
        status = file.stat()
        os.utime(temporary_path, ns=(status.st_atime_ns, status.st_mtime_ns))
        path.touch(exist_ok=False)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise


def _is_equal(path: Path, file: Path) -> bool:
    filecmp.clear_cache()  # It is keyed by size and modification time, which an edit can preserve.
    return path.is_file() and filecmp.cmp(path, file, shallow=False)


def _is_non_directory(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_dir()


def _fold_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
