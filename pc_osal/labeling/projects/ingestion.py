"""The addition of files to a project: deduplication, storage in blocks and registration."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pc_osal.errors import InputError
from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.importers.conflicts import Proposal, store_proposals
from pc_osal.labeling.importers.report import ImportReport
from pc_osal.labeling.importers.sample_resolver import source_exists, strip_row_suffix
from pc_osal.labeling.names import generate_sample_ids, resolve_path
from pc_osal.labeling.projects import editing
from pc_osal.labeling.projects.add_report import AddReport
from pc_osal.labeling.projects.block_updates import create_block, update_blocks
from pc_osal.labeling.projects.class_directories import ClassDirectories
from pc_osal.labeling.projects.input_files import discover_inputs, read_files, validate_sample_count
from pc_osal.labeling.projects.pool_inputs import PoolInputs
from pc_osal.labeling.projects.settings import Detection, ProjectMedium, StoredPool, select_options
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.records import UNLABELED, Block
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import escape_surrogates, format_list
from pc_osal.storage.lazy_rows import get_block_slices, iterate_objects, select_rows


class Ingestion:
    """Files that have been read and validated.

    The blocks from `write_blocks` belong to the project only after `register_samples` is committed.
    """

    def __init__(
        self,
        settings: ProjectMedium,
        project_directory: Path,
        paths: Sequence[Path],
        labeled: ClassDirectories | None,
        classes: Sequence[str],
        embeddings: Embeddings | None,
        progress: bool,
        columns: str | int | None = None,
    ) -> None:
        label_by_path = labeled.get_labels(classes) if labeled else {}
        self._named_paths = {resolve_path(path) for path in paths}
        pool, unread = (
            discover_inputs(settings.modality, sorted(self._named_paths), [project_directory])
            if paths
            else ([], [])
        )
        files = list(dict.fromkeys([*pool, *(labeled.files if labeled else [])]))
        self.settings, setting_notes = settings.resolve_read_settings(files)
        if not embeddings:
            self.settings.require_features()
        roots = [*self._named_paths, *([labeled.root] if labeled else [])]
        self._inputs = PoolInputs([*filter(Path.is_dir, roots)], [columns])
        bound_settings = self.settings.bind_inputs(roots, columns)
        self.ingested, notes = read_files(bound_settings, files, progress, keep_geometry=True)
        self._sources = [escape_surrogates(source) for source in self.ingested.sources]
        self._labels = self._get_labels_by_digest(label_by_path)
        self._progress = progress
        self._origin = str(labeled.root) if labeled else None
        self._embeddings = embeddings.get_vectors(self._sources) if embeddings else None
        self.report = AddReport(bad=self.ingested.bad, notes=[*notes, *setting_notes])
        if labeled and (
            unlabeled_files := set(labeled.files).intersection(self.ingested.paths)
            - label_by_path.keys()
        ):
            self.report.notes.append(
                "Not in a class directory, so left unlabeled:"
                f"{format_list(sorted(unlabeled_files), max_count=10)}"
            )
        unread = sorted({*unread, *(labeled.unread if labeled else [])})
        self.report.unread = settings.modality.get_file_formats().format_unread_files(unread)
        self._position_by_digest: dict[str, int] = {}
        self._blocks: list[Block] = []
        self._new_rows: list[int] = []

    def _get_labels_by_digest(self, label_by_path: dict[Path, str]) -> dict[str, str]:
        sources_by_label: dict[str, dict[str, str]] = defaultdict(dict)
        for row, path in enumerate(self.ingested.paths):
            if path in label_by_path:
                sources_by_label[self.ingested.digests[row]][label_by_path[path]] = self._sources[
                    row
                ]
        conflicts = [
            " = ".join(sources.values())
            for sources in sources_by_label.values()
            if len(sources) > 1
        ]
        if conflicts:
            raise InputError(
                "--labeled has identical samples in the directories of two classes; expected one"
                f" class for each sample. Keep one file of each group:{format_list(conflicts)}"
            )
        return {digest: next(iter(labels)) for digest, labels in sources_by_label.items()}

    def write_blocks(
        self,
        files: BlockFiles,
        options: dict[str, Any],
        known_digests: Sequence[str] = (),
        known_blocks: Sequence[Block] = (),
    ) -> None:
        """Write the new samples, and apply `options` and the embeddings to the existing ones."""
        self._position_by_digest = {
            digest: position for position, digest in enumerate(known_digests)
        }
        first_rows: dict[int, int] = {}
        for row, digest in enumerate(self.ingested.digests):
            first_rows.setdefault(
                self._position_by_digest.setdefault(digest, len(self._position_by_digest)), row
            )
        validate_sample_count(len(self._position_by_digest))
        self._new_rows = [row for p, row in first_rows.items() if p >= len(known_digests)]
        self.report.added = len(self._new_rows)
        geometries = self.ingested.encoded_geometries
        self._blocks, self.report.updated = update_blocks(
            files, self.settings, known_blocks, first_rows, options, self._embeddings, geometries
        )
        samples = select_rows(self.ingested.rows, self._new_rows)
        detection = Detection(options)
        if self._new_rows and self._embeddings is None:
            declared_axes = self.ingested.get_up_axes(self._new_rows)
            pool = StoredPool(files, self._blocks)
            detection = self.settings.detect_options(
                pool, samples, declared_axes, options, self._progress, joins_pool=True
            )
            self.report.notes += detection.notes
        for part in get_block_slices(samples) if self._new_rows else ():
            rows = self._new_rows[part]
            blobs = () if geometries is None else select_rows(geometries, rows)
            block_options = select_options(detection.options, range(part.start, part.stop))
            block = create_block(len(rows), block_options, len(blobs))
            files.write_block(
                block,
                samples[part],
                None if self._embeddings is None else self._embeddings[rows],
                iterate_objects(blobs),
            )
            if detection.features is not None:
                key = self.settings.get_input_key(block.options)
                files.cache_features(block, key, detection.features[part])
            self._blocks.append(block)

    def register_samples(self, tables: Transaction) -> None:
        stored_sources, digests = tables.get_sources(), self.ingested.digests
        ids = generate_sample_ids(len(self._new_rows), existing_ids=tables.get_sample_ids())
        tables.set_blocks(self._blocks)
        self._inputs.merge_into(tables)
        tables.add_samples(
            (self._position_by_digest[digests[row]], sample_id, digests[row], self._sources[row])
            for sample_id, row in zip(ids, self._new_rows, strict=True)
        )
        found_sources = defaultdict(list)
        for digest, source in zip(digests, self._sources, strict=True):
            found_sources[self._position_by_digest[digest]].append(source)
        self._restore_removed_samples(tables, stored_sources, found_sources)
        self._update_sources(tables, stored_sources, found_sources)
        if self._origin is not None:
            now, revisions = tables.get_time(), tables.get_class_history().addition_revisions
            removed = tables.get_removed_positions()
            used_revision = max(
                (revisions.get(name, 0) for name in self._labels.values()), default=0
            )
            proposals = {
                position: Proposal(
                    label, now, max(used_revision, tables.get_record(position).classes_offered)
                )
                for digest, label in self._labels.items()
                if (position := self._position_by_digest[digest]) not in removed
            }
            self.report.labels = ImportReport()
            store_proposals(
                tables, proposals, escape_surrogates(self._origin), now, self.report.labels
            )

    def _restore_removed_samples(
        self, tables: Transaction, stored: dict[int, list[str]], found: dict[int, list[str]]
    ) -> None:
        """Restore removed samples that are named explicitly, or whose content has returned."""
        named_files = {escape_surrogates(str(path)) for path in self._named_paths}
        positions = []
        for position in sorted(tables.get_removed_positions() & found.keys()):
            is_named = not named_files.isdisjoint(map(strip_row_suffix, found[position]))
            if is_named or (position not in stored and not tables.get_decisions(position)):
                positions.append(position)
            else:
                self.report.still_removed += found[position]
        editing.restore_samples(tables, positions)
        self.report.restored = len(positions)

    def _update_sources(
        self, tables: Transaction, stored: dict[int, list[str]], found: dict[int, list[str]]
    ) -> None:
        """Assign each path that was read to the sample with its content, and to no other."""
        read_paths = {escape_surrogates(str(path)) for path in self.ingested.paths}
        first_new_position = len(self._position_by_digest) - len(self._new_rows)
        removed = tables.get_removed_positions()
        for position in sorted(stored.keys() | found.keys()):
            old, current = stored.get(position, []), found.get(position, [])
            old_set, current_set = set(old), set(current)
            kept = [
                source
                for source in old
                if source in current_set
                or (
                    strip_row_suffix(source) not in read_paths
                    and (not current or source_exists(source))
                )
            ]
            added = [source for source in current if source not in old_set]
            sources = kept + added
            if sources != (current[:1] if position >= first_new_position else old):
                tables.set_sources(position, sources)
            if position in removed:
                continue
            self.report.already_present += len(current) - len(added)
            moved_count = min(len(old) - len(kept), len(added))
            self.report.moved += bool(moved_count)
            copies = added[max(moved_count, not kept) :]
            self.report.copies += [(source, sources[0]) for source in copies]
            if not sources:
                record = tables.get_record(position)
                if record.state == UNLABELED:
                    editing.remove_samples(tables, [position])
                    self.report.discarded += 1
                else:
                    self.report.replaced.append(record.sample_id)
