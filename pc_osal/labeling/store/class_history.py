"""Mapping the class names of an earlier revision to the current ones."""

from collections.abc import Sequence
from typing import NamedTuple


class ClassChange(NamedTuple):
    """An addition has no `old_name`, and a removal no `new_name`."""

    old_name: str | None
    new_name: str | None
    changed_at: int


class ClassHistory:
    """Revision `n` is the class list after the first `n` changes."""

    def __init__(self, changes: Sequence[ClassChange]) -> None:
        self._changes = changes
        self._names_by_revision: dict[int, dict[str, str | None]] = {}
        self.revision = len(changes)
        self.addition_revisions = {
            change.new_name: revision
            for revision, change in enumerate(changes, 1)
            if change.old_name is None
        }

    def get_revision(self, time: int) -> int:
        """Return the revision that was current at `time`."""
        return sum(change.changed_at <= max(time, 0) for change in self._changes)

    def map_names(self, revision: int) -> dict[str, str | None]:
        """Return the current name of each class of `revision`; None if it has been removed."""
        if revision not in self._names_by_revision:
            names: dict[str, str | None] = {}
            for old_name, new_name, _ in self._changes[:revision]:
                if old_name is not None:
                    del names[old_name]
                if new_name is not None:
                    names[new_name] = new_name
            for old_name, new_name, _ in self._changes[revision:]:
                if old_name is not None:
                    names |= {key: new_name for key, name in names.items() if name == old_name}
            self._names_by_revision[revision] = names
        return self._names_by_revision[revision]

    def map_former_names(self) -> dict[str, str | None]:
        """Return the current name for the last use of each renamed, merged or removed class
        name."""
        return {
            change.old_name: self.map_names(revision)[change.old_name]
            for revision, change in enumerate(self._changes)
            if change.old_name is not None
        }

    def translate_annotation(self, annotation: str, revision: int) -> str | None:
        """Return `annotation` with its current class name; None if its class has been removed."""
        return self.map_names(revision).get(annotation, annotation)
