"""The outcome of an import."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from pc_osal.data import UNKNOWN
from pc_osal.labeling.names import SKIPPED
from pc_osal.runtime.messages import format_count, format_list


@dataclass(frozen=True)
class Difference:
    sample_id: str
    stored: str
    """The label or state before the import."""
    imported: str
    """The label or state in the imported file."""


@dataclass
class ImportReport:
    labeled: int = 0
    """Samples that had no label and now have a class."""
    unknown: int = 0
    skipped: int = 0
    withdrawn: int = 0
    """Samples that had an annotation but no label, and are now pending."""
    unchanged: int = 0
    blank: int = 0
    corrected: list[Difference] = field(default_factory=list)
    """Labels that were replaced or withdrawn."""
    superseded: list[Difference] = field(default_factory=list)
    """Not applied: the stored decision is newer, or this annotation cannot replace it."""
    outdated: list[Difference] = field(default_factory=list)
    """Not applied: the label is `unknown`, but the file predates the newest class."""
    unmatched: list[str] = field(default_factory=list)
    """Not applied: the sample or the class is not in the project. Each item gives the cause."""
    relocated: list[tuple[str, str]] = field(default_factory=list)
    """Each path that matched a source in another directory, and that source."""
    notes: list[tuple[str, str]] = field(default_factory=list)
    """The sample id and the text of each new note."""
    import_number: int | None = None
    """The argument of `revert`; None if nothing was stored."""

    @property
    def changed(self) -> int:
        return self.labeled + self.unknown + self.skipped + self.withdrawn + len(self.corrected)

    def __str__(self) -> str:
        counts = {
            "labeled": self.labeled,
            UNKNOWN: self.unknown,
            SKIPPED: self.skipped,
            "withdrawn": self.withdrawn,
            "corrected": len(self.corrected),
            "already stored": self.unchanged,
            "left blank": self.blank,
        }
        summary = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
        lines = [f"{'Answers' if self.changed else 'Nothing new'}: {summary or 'none taken'}."]

        def append_list(heading: str, items: Sequence[str], max_count: int = 1000) -> None:
            if items:
                lines.append(f"{heading}:{format_list(items, max_count)}")

        append_list(
            "Corrected", [f"{d.sample_id}: {d.stored} -> {d.imported}" for d in self.corrected], 50
        )
        append_list(
            f"Left out {format_count(len(self.superseded), 'answer')} in conflict with the"
            " project's decision (`import --overwrite` takes the file's)",
            [f"{d.sample_id}: stays {d.stored}, not {d.imported}" for d in self.superseded],
        )
        if self.outdated:
            lines.append(
                f"Left out {format_count(len(self.outdated), '`unknown` answer')} that may predate"
                " the newest class. Export again, or use `import --overwrite` if none of them is"
                " of that class."
            )
        append_list(f"Left out {format_count(len(self.unmatched), 'answer')}", self.unmatched)
        append_list(
            f"Matched {format_count(len(self.relocated), 'file')} in another directory",
            [f"{name} = {source}" for name, source in self.relocated],
            3,
        )
        append_list(
            f"Stored {format_count(len(self.notes), 'note')} (`labels --out` has all)",
            [f"{sample_id}: {text!r}" for sample_id, text in self.notes],
            50,
        )
        if self.import_number is not None:
            number = self.import_number
            lines.append(f"This is import {number}; `revert PROJECT {number}` undoes it.")
        elif self.blank and not (self.unchanged or len(lines) > 1):
            lines.append("The page saves its answers as labels.csv among the browser's downloads.")
        return "\n".join(lines)
