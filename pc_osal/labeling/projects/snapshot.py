"""An immutable view of a project's state, and the training labels derived from it."""

import hashlib
import json
from dataclasses import asdict, dataclass

from pc_osal.data import UNKNOWN
from pc_osal.labeling.projects.settings import ProjectMedium
from pc_osal.labeling.store.records import Block, Record
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.version import __version__


@dataclass(frozen=True)
class Snapshot:
    settings: ProjectMedium
    seed: int
    embedding_width: int | None
    """None unless the user's own embeddings are the features."""
    classes: list[str]
    blocks: list[Block]
    records: list[Record]
    """The records of the queried or annotated samples."""
    last_round: int
    class_revisions: dict[str, int]
    removed_positions: frozenset[int]
    """Rows that remain in `blocks`, but are no longer samples of the project."""
    bulk_accepted_positions: frozenset[int] = frozenset()
    """Their labels repeat the model's suggestions, so they are no evidence of its accuracy."""

    @classmethod
    def from_tables(cls, tables: Transaction, settings_type: type[ProjectMedium]) -> Snapshot:
        return cls(
            settings_type(**tables.get_setting(settings_type.modality.name)),
            tables.get_setting("seed"),
            tables.get_setting("embedding_width"),
            tables.get_classes(),
            tables.get_blocks(),
            tables.get_records(),
            tables.get_last_round(),
            tables.get_class_revisions(),
            tables.get_removed_positions(),
            tables.get_bulk_accepted_positions(),
        )

    @property
    def sample_count(self) -> int:
        return sum(block.size for block in self.blocks) - len(self.removed_positions)

    def get_training_labels(self) -> dict[int, str]:
        """Return the training label by sample position.

        An `unknown` that predates a class may belong to that class. It remains a valid negative
        example only until that class has a label, because the model can then predict the class.
        """
        used = {record.label for record in self.records}
        latest_used_revision = max(
            (revision for name, revision in self.class_revisions.items() if name in used), default=1
        )
        training_labels = {}
        for record in sorted(self.records, key=lambda record: record.position):
            if record.label:
                training_labels[record.position] = record.label
            elif (
                record.needs_review and (record.classes_when_answered or 0) >= latest_used_revision
            ):
                training_labels[record.position] = UNKNOWN
        return training_labels

    def get_outdated_unknowns(self) -> dict[int, int]:
        """Return the class revision of each `unknown` that is no training label, by position."""
        training_labels = self.get_training_labels()
        return {
            record.position: record.classes_when_answered or 0
            for record in self.records
            if record.needs_review and record.position not in training_labels
        }

    def compute_fit_key(self, *extra_inputs: object) -> str:
        """Return a digest of every input of a fitted model, and of `extra_inputs`."""
        inputs = [
            __version__,
            asdict(self.settings),
            self.seed,
            self.classes,
            [block.name for block in self.blocks],
            self.get_training_labels(),
            sorted(self.get_outdated_unknowns().items()),
            *sorted(self.removed_positions),
            extra_inputs,
        ]
        return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:24]
