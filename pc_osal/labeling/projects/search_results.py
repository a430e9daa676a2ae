"""The selectors of `find`, and its results. Does not import torch."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pc_osal.data import QueriedBatch
from pc_osal.errors import InputError, format_suggestion
from pc_osal.labeling.store.output_checks import TableKind
from pc_osal.labeling.store.records import Record
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import format_count, format_table
from pc_osal.storage.files import write_csv

DEFAULT_RESULT_COUNT = 20
MAX_BATCH_SIZE = 10_000
_MAX_PRINTED_ROWS = 200


class SelectorKind(NamedTuple):
    usage: str
    summary: str
    default_count: int | None = None
    """The number of results without `n`; None for all that qualify."""


SELECTORS = {
    "similar": SelectorKind(
        "similar:FILE_OR_ID",
        "nearest to that sample, which need not be in the pool",
        DEFAULT_RESULT_COUNT,
    ),
    "text": SelectorKind("text:TEXT", "best matches of a description", DEFAULT_RESULT_COUNT),
    "predicted": SelectorKind("predicted:CLASS", "so predicted; unknown counts as a class"),
    "labeled": SelectorKind("labeled:CLASS", "so labeled; unknown counts as a class"),
    "uncertain": SelectorKind(
        "uncertain", "unlabeled, least confident first", DEFAULT_RESULT_COUNT
    ),
    "mislabeled": SelectorKind(
        "mislabeled", "labeled, where the other labels predict another class"
    ),
    "duplicates": SelectorKind(
        "duplicates[:GROUP]",
        "exact and near duplicates, in groups; duplicates:all lifts a large pool's time limit",
    ),
    "clusters": SelectorKind(
        "clusters[:GROUP]", "those predicted unknown, in groups, typical members first"
    ),
}

EXHAUSTIVE = "duplicates", "all"


class Selector(NamedTuple):
    kind: str
    """A key of `SELECTORS`."""
    argument: str

    @classmethod
    def parse_text(cls, text: str) -> Selector:
        """Parse `KIND` or `KIND:ARGUMENT`. The kind ignores letter case and British spelling."""
        kind, _, argument = map(str.strip, text.partition(":"))
        kind = kind.casefold().replace("labelled", "labeled")
        if kind not in SELECTORS:
            usages = ", ".join(selector.usage for selector in SELECTORS.values())
            raise InputError(
                f"{text!r} is not a selector; expected one of {usages}."
                f"{format_suggestion(kind, SELECTORS)}"
            )
        usage = SELECTORS[kind].usage
        if "[" in usage:
            is_valid = not argument or argument.isdecimal() or (kind, argument) == EXHAUSTIVE
        else:
            is_valid = bool(argument) == (":" in usage)
        if not is_valid:
            raise InputError(f"Expected the selector {usage}; got {text!r}.")
        return cls(kind, argument)

    def __str__(self) -> str:
        return f"{self.kind}:{self.argument}" if self.argument else self.kind


class FoundSample(NamedTuple):
    sample_id: str
    source: str
    score: float
    """Larger means a better match of the selector."""
    group: int | None
    """From 1 for `duplicates` and `clusters`; otherwise None."""
    label: str | None
    """The stored class or `unknown`; None if the sample has no label."""
    prediction: str | None
    """The label that `predict` gives; for `mislabeled`, that which the other labels predict. None
    until a class has a label."""


RESULTS_TABLE = TableKind("find", FoundSample._fields)


@dataclass
class FoundSamples:
    """The result of `find_samples`. It can be iterated and indexed like its `rows`."""

    selector: Selector
    rows: list[FoundSample]
    """Best first; with groups, by group."""
    positions: list[int] = field(repr=False)
    """The sample position of each row. Byte-identical files in `duplicates` share one."""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[FoundSample]:
        return iter(self.rows)

    def __getitem__(self, index: int) -> FoundSample:
        return self.rows[index]

    def save(self, path: str | Path) -> None:
        """Write the rows to the CSV file `path`, which can replace only an earlier such table."""
        RESULTS_TABLE.require_replaceable(path)
        rows = (row._replace(score=round(row.score, 6)) for row in self.rows)
        write_csv(Path(path), RESULTS_TABLE.columns, rows)

    def get_records(self, tables: Transaction) -> list[Record]:
        """Return one record for each sample to show; raise InputError if none, or too many."""
        positions = dict.fromkeys(self.positions)
        if not positions:
            raise InputError(f"No sample matches {self.selector}.")
        if len(positions) > MAX_BATCH_SIZE:
            raise InputError(
                f"{len(positions):,} samples match {self.selector}, and the limit for viewing,"
                f" labeling and exporting is {MAX_BATCH_SIZE:,}. Select the best ones with -n."
            )
        return [*map(tables.get_record, positions)]

    def describe_batch(self, batch: QueriedBatch) -> QueriedBatch:
        """Return `batch` with this selector, and its scores, groups and predictions."""
        rows = {row.sample_id: row for row in self.rows}
        items = [
            replace(item, score=row.score, prediction=row.prediction, group=row.group)
            for item in batch.items
            for row in [rows[item.sample_id]]
        ]
        return replace(batch, items=items, selector=str(self.selector))

    def format_summary(self) -> str:
        groups = {row.group for row in self.rows} - {None}
        suffix = f" in {format_count(len(groups), 'group')}" if groups else ""
        summary = f"Found {format_count(len(self.rows), 'sample')}{suffix} for {self.selector}."
        return "\n".join([summary, *self.notes])

    def __str__(self) -> str:
        """Return a table of the first rows, without empty columns, and the summary."""
        rows = [
            row._asdict() | {"score": f"{row.score:.3f}"} for row in self.rows[:_MAX_PRINTED_ROWS]
        ]
        names = "group", "sample_id", "score", "label", "prediction", "source"
        columns = [
            [name, *(str(row[name] or "-") for row in rows)]
            for name in names
            if any(row[name] for row in rows)
        ]
        lines = [format_table([*zip(*columns, strict=True)], str.ljust)] if rows else []
        if len(rows) < len(self.rows):
            lines.append(f"and {len(self.rows) - len(rows):,} more; --out CSV writes all of them.")
        return "\n".join([*lines, self.format_summary()])
