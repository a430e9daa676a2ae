"""The result of `init` and `add`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pc_osal.labeling.importers.report import ImportReport
from pc_osal.runtime.messages import escape_surrogates, format_count, format_list


@dataclass
class AddReport:
    added: int = 0
    already_present: int = 0
    """Files that an earlier command added."""
    copies: list[tuple[str, str]] = field(default_factory=list)
    """The source of each duplicate file, and that of the sample with the same content."""
    bad: Sequence[tuple[Path, str]] = field(default_factory=list)
    """The path and the error message of each invalid file."""
    labels: ImportReport | None = None
    notes: list[str] = field(default_factory=list)
    moved: int = 0
    """Samples that were found under a new path, and no longer exist under an old one."""
    updated: int = 0
    """Existing samples whose options or embeddings changed."""
    replaced: list[str] = field(default_factory=list)
    """The ids of samples whose only file now has other content."""
    discarded: int = 0
    """Unlabeled samples that were removed because their only file now has other content."""
    restored: int = 0
    still_removed: list[str] = field(default_factory=list)
    """The files of removed samples that were found in a directory, and not named explicitly."""
    unread: list[str] = field(default_factory=list)
    """The message that counts, by extension, the files without a reader, if there are any."""

    def __str__(self) -> str:
        lines = [f"Added {format_count(self.added, 'sample')}."]
        if self.already_present:
            lines.append(f"Already in the project: {format_count(self.already_present, 'file')}.")
        if self.moved:
            lines.append(f"Updated the path of {format_count(self.moved, 'moved sample')}.")
        if self.updated:
            lines.append(
                f"Applied the given settings or embeddings to"
                f" {format_count(self.updated, 'existing sample')}."
            )
        if self.replaced:
            lines.append(
                f"The file of {format_count(len(self.replaced), 'sample')} now has other content."
                " An annotation stays with the old content, under its id; `remove` deletes it:"
                f"{format_list(self.replaced, max_count=10)}"
            )
        if self.discarded:
            count = format_count(self.discarded, "unlabeled sample")
            lines.append(f"Removed {count} whose file now has other content.")
        if self.restored:
            lines.append(f"Restored {format_count(self.restored, 'removed sample')}.")
        if self.still_removed:
            lines.append(
                f"Left out {format_count(len(self.still_removed), 'removed file')}; name a file"
                f" itself to restore it:{format_list(self.still_removed, max_count=10)}"
            )
        if self.copies:
            pairs = [f"{copy} = {original}" for copy, original in self.copies]
            lines.append(
                f"Found {format_count(len(pairs), 'duplicate')}; each counts as the sample it"
                f" repeats:{format_list(pairs, max_count=10)}"
            )
        if self.bad:
            lines.append(f"Left out {describe_bad_files(self.bad)}")
        if self.labels:
            lines.append(str(self.labels))
        return "\n".join([*lines, *self.notes, *self.unread])


def describe_bad_files(bad: Sequence[tuple[Path, str]]) -> str:
    causes = [escape_surrogates(f"{path}: {cause}") for path, cause in bad]
    return f"{format_count(len(bad), 'bad file')}:{format_list(causes, max_count=None)}"
