"""The row types of a project's database."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

from pc_osal.data import UNKNOWN
from pc_osal.labeling.names import PENDING

LABELED = "labeled"
UNLABELED = "unlabeled"
NO_ANNOTATION = ""
"""The stored value that resets a sample to its state before the first annotation."""
REPLACED_SUFFIX = " (replaced)"
"""The suffix of the source of a sample whose file was overwritten with other content."""
BULK_ORIGIN = "app (accepted in bulk)"
"""The origin of suggestions that were accepted with one action for many samples."""
UNRECORDED_EXPORT_ID = 0
"""Represents all exports from before project format 3, which recorded none."""


@dataclass(frozen=True)
class Block:
    """Consecutive samples that were added together and are kept in one file."""

    name: str
    size: int
    options: dict[str, Any]
    """Settings that apply only to this block's files, such as their up axis."""
    geometry_count: int = 0
    """The number of samples with a stored geometry. If it is 0, there is no geometry file."""


@dataclass(frozen=True)
class Record:
    """The current state of one sample."""

    position: int
    sample_id: str
    source: str
    round: int | None
    prediction: str | None
    score: float | None
    answer: str | None
    """The latest annotation: a class, `unknown`, `skipped` or `pending`."""
    classes_when_answered: int | None
    """The class revision (see `ClassHistory`) of `answer`."""
    classes_offered: int
    """The class revision when the sample was last added, queried or exported."""
    state: str
    """`unlabeled`, `pending`, `labeled`, `unknown` or `skipped`. An `unknown` from before the
    newest class leaves the sample pending, since it may be of that class."""

    @property
    def label(self) -> str | None:
        return self.answer if self.state in (LABELED, UNKNOWN) else None

    @property
    def needs_review(self) -> bool:
        return self.state == PENDING and self.answer == UNKNOWN


class Query(NamedTuple):
    """One sample of a round, with its closest class and its selection score."""

    position: int
    prediction: str | None
    score: float | None


class AnnotationKind(StrEnum):
    DECISION = "decision"
    CONFIRMATION = "confirmation"
    """A decision that repeats the current annotation. It is omitted from the history."""
    DERIVED = "derived"
    """The effect of a class change, a revert or a removal. It supersedes no decision."""


class Annotation(NamedTuple):
    """A row to append to `answers`. Times are microseconds since the Unix epoch."""

    value: str
    kind: AnnotationKind = AnnotationKind.DECISION
    class_revision: int | None = None
    """Default: the current revision."""
    decided_at: int | None = None
    """Default: now."""
    export_id: int | None = None
    annotator: str | None = None
    write_id: str | None = None
    """The writer's own identifier, by which a repeated request is recognized."""


class AnnotationVersion(NamedTuple):
    """Identifies one stored annotation of a sample, so that a write can name what it replaces."""

    version: str
    annotator: str | None
    origin: str


class Decision(NamedTuple):
    """A stored annotation that is neither derived nor part of a reverted import."""

    number: int
    value: str
    """The annotation, with the class names of `class_revision`."""
    class_revision: int
    decided_at: int
    export_id: int | None
    annotator: str | None
    origin: str
    import_number: int | None
    file_modified_at: int | None


class HistoryEntry(NamedTuple):
    sample_id: str
    source: str
    answer: str
    """Empty if a revert or a removal left the sample without an annotation."""
    origin: str
    time: str
    annotator: str | None
    import_number: int | None


class ImportRecord(NamedTuple):
    number: int
    origin: str
    time: str
    answer_count: int
    is_reverted: bool
