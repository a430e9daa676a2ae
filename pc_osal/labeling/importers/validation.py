"""Validating a file's entries against a project. All are checked before any is stored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from pc_osal.errors import InputError
from pc_osal.labeling.importers.conflicts import Proposal, store_proposals
from pc_osal.labeling.importers.entries import Entry
from pc_osal.labeling.importers.report import ImportReport
from pc_osal.labeling.importers.sample_resolver import SampleFinder, source_exists
from pc_osal.labeling.names import (
    PENDING,
    SAMPLE_ID,
    Vocabulary,
    normalize_text,
    resolve_path,
    split_path,
)
from pc_osal.labeling.store.class_history import ClassHistory
from pc_osal.labeling.store.records import UNRECORDED_EXPORT_ID, Record
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list


class LabelParser:
    """Parses labels that may use the class names of an earlier revision."""

    def __init__(self, history: ClassHistory) -> None:
        self._history = history
        self._vocabularies: dict[int | None, tuple[Vocabulary, Mapping[str, str | None]]] = {}

    def parse_label(self, text: str, revision: int) -> str | None:
        """Return the current name of the label `text`; None if its class has been removed."""
        if normalize_text(text) == PENDING:
            return PENDING
        for key in (revision, self._history.revision, None):
            vocabulary, current_names = self._get_vocabulary(key)
            if name := vocabulary.find_label(text):
                return current_names.get(name, name)
        return self.vocabulary.require_label(text)

    def is_label(self, text: str) -> bool:
        keys = self._history.revision, None
        return any(self._get_vocabulary(key)[0].find_label(text) for key in keys)

    def get_addition_revision(self, text: str) -> int:
        """Return the revision that added the current class named `text`; 0 if there is none."""
        return self._history.addition_revisions.get(self.vocabulary.find_label(text) or "", 0)

    @property
    def vocabulary(self) -> Vocabulary:
        return self._get_vocabulary(self._history.revision)[0]

    def _get_vocabulary(self, revision: int | None) -> tuple[Vocabulary, Mapping[str, str | None]]:
        """Return the vocabulary and name mapping of `revision`; of all former names if None."""
        if revision not in self._vocabularies:
            history = self._history
            names = history.map_former_names() if revision is None else history.map_names(revision)
            self._vocabularies[revision] = Vocabulary(list(names)), names
        return self._vocabularies[revision]


def import_entries(
    tables: Transaction, entries: Sequence[Entry], path: Path, modified_at: int, overwrite: bool
) -> ImportReport:
    """Store `entries`, read from `path`, or raise one InputError that lists every error."""
    return _Import(tables, resolve_path(path), modified_at, overwrite).store_entries(entries)


class _Import:
    def __init__(self, tables: Transaction, path: Path, modified_at: int, overwrite: bool) -> None:
        self._tables, self._path, self._overwrite = tables, path, overwrite
        self._modified_at = min(modified_at, tables.get_time())
        self._finder = SampleFinder(tables)
        self._history = tables.get_class_history()
        self._parser = LabelParser(self._history)
        self._report = ImportReport()
        self._errors: list[str] = []
        self._has_label_error = False

    def store_entries(self, entries: Sequence[Entry]) -> ImportReport:
        matches = self._infer_exports(self._match_samples(entries))
        proposals = self._create_proposals(matches)
        if self._errors:
            labels = self._parser.vocabulary
            advice = f"\nThe labels are: {labels}. `configure --add-classes` adds more."
            raise InputError(
                f"{self._path} has {format_count(len(self._errors), 'error')}, so nothing was"
                " imported:"
                f"{format_list(self._errors, max_count=1000)}"
                f"{advice if self._has_label_error else ''}"
            )
        mentioned = {record.position for _, record in matches}
        self._report.blank = len(
            mentioned - {r.position for e, r in matches if normalize_text(e.label)}
        )
        notes = [
            (record, escape_surrogates(line), escape_surrogates(entry.annotator) or None)
            for entry, record in matches
            for line in filter(None, map(str.strip, entry.note.splitlines()))
        ]
        origin = escape_surrogates(str(self._path))
        store_proposals(
            self._tables, proposals, origin, self._modified_at, self._report, self._overwrite, notes
        )
        return self._report

    def _match_samples(self, entries: Sequence[Entry]) -> list[tuple[Entry, Record]]:
        matches, missing = [], []
        for entry in entries:
            is_blank = not normalize_text(entry.label)
            # Empty rows and comments below the table refer to no sample.
            is_optional = is_blank and not SAMPLE_ID.fullmatch(normalize_text(entry.sample_id))
            try:
                record = self._find_sample(entry)
            except InputError as error:
                self._errors += [] if is_optional else [f"{entry.location}: {error}"]
                continue
            if record is not None:
                matches.append((entry, record))
            elif not is_optional:
                missing.append(entry)
        if not matches and any(
            SAMPLE_ID.fullmatch(normalize_text(entry.sample_id)) and not entry.source
            for entry in missing
        ):
            raise InputError(
                f"{self._path}: none of its sample ids, such as {missing[0].sample!r}, belongs to"
                " this project. It was exported from another project; nothing was imported."
            )
        for entry in missing:
            self._report_missing_sample(entry, has_matches=bool(matches))
        self._validate_relocations(matches)
        removed = self._finder.removed_positions
        self._report.unmatched += [
            f"{entry.location}: {record.sample_id} was removed."
            for entry, record in matches
            if record.position in removed and normalize_text(entry.label)
        ]
        return [(entry, record) for entry, record in matches if record.position not in removed]

    def _find_sample(self, entry: Entry) -> Record | None:
        """Match by id, then by digest, then by path."""
        if entry.sample_id and (record := self._finder.find_by_id(entry.sample_id)):
            return record
        if entry.digest:
            record = self._tables.find_record_by_digest(entry.digest)
            # Under the same path, the project can only have different content.
            if record or not self._overwrite:
                return record
        if not entry.source.strip():
            return None
        if record := self._finder.find_by_source(entry.source):
            return record
        is_absolute = bool(PureWindowsPath(entry.source.strip()).root)
        if (is_absolute or entry.has_tool_path) and (
            record := self._finder.find_relocated(entry.source)
        ):
            self._report.relocated.append((entry.source, record.source))
        return record

    def _report_missing_sample(self, entry: Entry, has_matches: bool) -> None:
        if entry.digest:
            # A recovery must not fail because some files were deleted or overwritten.
            if normalize_text(entry.label):
                (self._report.unmatched if has_matches else self._errors).append(
                    f"{entry.location}: no sample has the content that {entry.source!r} had when"
                    " it was labeled (`import --overwrite` matches by path)."
                )
        elif not entry.sample.strip():
            self._errors.append(
                f"{entry.location}: the label {entry.label!r} has no sample_id or source."
            )
        elif not entry.source.strip():
            self._errors.append(f"{entry.location}: {entry.sample!r} is not an id of this project.")
        elif normalize_text(entry.label):
            self._errors.append(
                f"{entry.location}: {entry.source!r} is not a file of this project."
            )

    def _validate_relocations(self, matches: Sequence[tuple[Entry, Record]]) -> None:
        """Reject `train/1.png` beside `test/1.png` where the project has only one such file."""
        self._report.relocated = list(dict.fromkeys(self._report.relocated))
        relocated_names, copies = dict(self._report.relocated), self._tables.get_duplicate_sources()
        names_by_file = defaultdict(set)
        for entry, record in matches if relocated_names else ():
            if entry.source and record.position not in copies:
                names_by_file[record.source, split_path(entry.source)[-1:]].add(entry.source)
        for (source, _), names in names_by_file.items():
            if len(names) > 1 and any(n in relocated_names and not source_exists(n) for n in names):
                first, second = sorted(names)[:2]
                self._errors.append(
                    f"The paths {first!r} and {second!r} both match {source}. Remove one."
                )

    def _infer_exports(self, matches: list[tuple[Entry, Record]]) -> list[tuple[Entry, Record]]:
        """Give each entry that has a sample id, but no export id, the oldest possible export."""
        undated = {r.position for e, r in matches if e.export_id is None and _has_id(e, r)}
        if not undated:
            return matches
        minimum_revision = self._get_used_revisions(matches)[None]
        directories = self._tables.get_export_directories()
        candidates = {
            export_id: self._tables.get_exported_positions(export_id)
            - self._finder.removed_positions
            for export_id in directories
            if export_id <= self._modified_at
        }
        supersets = [key for key, positions in candidates.items() if undated <= positions]
        directory = escape_surrogates(str(self._path.parent))
        preferred = (
            [key for key in reversed(supersets) if directories[key] == directory]
            or [key for key in supersets if key == UNRECORDED_EXPORT_ID]
            or [key for key in supersets if candidates[key] == undated]
            or supersets
        )
        # An export that lacked a class which the file uses is the less likely origin.
        preferred.sort(key=lambda key: self._history.get_revision(key) < minimum_revision)
        export_ids = {
            position: key
            for key in preferred[:1] or sorted(candidates, reverse=True)
            for position in candidates[key]
        }
        return [
            (replace(entry, export_id=export_ids.get(record.position)), record)
            if entry.export_id is None and _has_id(entry, record)
            else (entry, record)
            for entry, record in matches
        ]

    def _get_used_revisions(self, matches: Sequence[tuple[Entry, Record]]) -> dict[int | None, int]:
        """Return, by export id, the revision of the newest class that its entries name."""
        names: dict[int | None, set[tuple[str, ...]]] = defaultdict(set)
        for entry, _ in matches:
            names[entry.export_id].add((entry.label,))
            names[entry.export_id].add(entry.offered_classes)
        return {
            export_id: max(
                self._parser.get_addition_revision(name) for group in groups for name in group
            )
            for export_id, groups in names.items()
        }

    def _create_proposals(self, matches: Sequence[tuple[Entry, Record]]) -> dict[int, Proposal]:
        used_revisions, revisions = self._get_used_revisions(matches), {}
        proposals: dict[int, Proposal] = {}
        locations: dict[Record, dict[str, str]] = defaultdict(dict)
        export_ids = self._tables.get_export_directories().keys()
        for entry, record in matches:
            if not normalize_text(entry.label):
                continue
            created_at = self._modified_at if entry.export_id is None else entry.export_id
            if created_at not in revisions:
                revisions[created_at] = self._history.get_revision(created_at)
            revision = revisions[created_at]
            try:
                label = self._parser.parse_label(entry.label.strip(), revision)
            except InputError as error:
                self._errors.append(f"{entry.location}: {error}")
                self._has_label_error = True
                continue
            if label is None:
                self._report.unmatched.append(
                    f"{entry.location}: the class {entry.label.strip()!r} was removed."
                )
                continue
            if entry.export_id is None:
                revision = min(revision, record.classes_offered)
            decided_at = created_at
            if entry.decided_at is not None:
                # The annotator's clock is trusted only between the export and the last write.
                decided_at = max(entry.export_id or 0, min(entry.decided_at, self._modified_at))
            locations[record].setdefault(label, entry.location)
            proposal = Proposal(
                label,
                decided_at,
                max(revision, used_revisions[entry.export_id]),
                entry.export_id,
                is_from_export=entry.export_id in export_ids,
                has_own_time=entry.decided_at is not None,
                is_prediction=entry.is_prediction,
                annotator=escape_surrogates(entry.annotator.strip()) or None,
            )
            if decided_at >= proposals.get(record.position, proposal).decided_at:
                proposals[record.position] = proposal
        for record, locations_by_label in locations.items():
            if len(locations_by_label) > 1:
                listing = " but ".join(
                    f"{name!r} in {at}" for name, at in locations_by_label.items()
                )
                self._errors.append(
                    f"The sample {record.sample_id} is {listing}; expected one label."
                )
        return proposals


def _has_id(entry: Entry, record: Record) -> bool:
    return normalize_text(entry.sample_id) == record.sample_id
