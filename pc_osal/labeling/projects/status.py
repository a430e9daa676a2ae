"""A project's counts, estimates and suggested next command."""

import itertools
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pc_osal.data import UNKNOWN
from pc_osal.labeling.exporters.destination import is_edited_export_file
from pc_osal.labeling.names import PENDING, SKIPPED
from pc_osal.labeling.projects.settings import TEXT_PRESET
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.store.records import LABELED
from pc_osal.labeling.store.transaction import Transaction
from pc_osal.runtime.messages import format_count, format_table
from pc_osal.runtime.shell import quote_argument

_JSON_VERSION = 1
DEFAULT_QUERY_SIZE = 50
_DEFERRED_KEY_SETTING = "deferred_estimate_key"
_ESTIMATE_FORMATS = {"precision": ".0%", "recall": ".0%", "remaining_count": ","}


@dataclass(frozen=True)
class RoundStatus:
    round: int
    queried: int
    labeled: int
    unknown: int
    query_precision: float | None
    """`labeled` over `labeled + unknown`; None while the round has neither."""


@dataclass(frozen=True)
class Status:
    """`labeled`, `unknown`, `pending`, `skipped` and `unlabeled` add up to `samples`."""

    samples: int
    labeled: int
    """Samples labeled with a known class."""
    unknown: int
    pending: int
    skipped: int
    unlabeled: int
    """Samples that were neither queried nor annotated."""
    second_looks: int
    """Pending samples that were `unknown` before the newest class was added."""
    classes: dict[str, int]
    rounds: list[RoundStatus]
    accuracy_estimate: float | None
    """Cross-validated on the labeled samples. None if they are too few, or it is not current."""
    estimates: dict[str, dict[str, dict[str, float] | None]]
    """By class: `precision`, `recall` and `remaining_count`, each None or a 90% interval."""
    estimates_message: str | None
    """A sentence that says why classes lack `estimates`, if any do."""
    is_next_round_useful: bool | None
    """None if the estimates are not current."""
    estimate_is_current: bool
    settings: dict[str, Any]
    next_command: str

    @classmethod
    def from_snapshot(cls, directory: Path, tables: Transaction, snapshot: Snapshot) -> Status:
        estimate = tables.get_setting("estimate")
        states = Counter(record.state for record in snapshot.records)
        labels = Counter(record.label for record in snapshot.records)
        unlabeled = snapshot.sample_count - len(snapshot.records)
        is_current = bool(estimate) and estimate["key"] == get_estimate_key(snapshot)
        if not is_current:
            estimate = _get_missing_estimate(snapshot, has_known_label=states[LABELED] > 0)
        is_useful = estimate["is_next_round_useful"]
        return cls(
            samples=snapshot.sample_count,
            labeled=states[LABELED],
            unknown=states[UNKNOWN],
            pending=states[PENDING],
            skipped=states[SKIPPED],
            unlabeled=unlabeled,
            second_looks=sum(record.needs_review for record in snapshot.records),
            classes={name: labels[name] for name in snapshot.classes},
            rounds=summarize_rounds(snapshot),
            accuracy_estimate=estimate["accuracy"],
            estimates=estimate["classes"],
            estimates_message=estimate["message"],
            is_next_round_useful=is_useful,
            estimate_is_current=is_current or not states[LABELED],
            settings={
                **{
                    name: value
                    for name, value in asdict(snapshot.settings).items()
                    if value is not None
                },
                "seed": snapshot.seed,
                "embedding_width": snapshot.embedding_width,
            },
            next_command=_get_next_command(
                directory, snapshot, states, unlabeled, tables.get_setting("awaited"), is_useful
            ),
        )

    def as_json(self) -> dict[str, Any]:
        return {"format_version": _JSON_VERSION, **asdict(self)}

    def get_warnings(self) -> list[str]:
        """Return warnings about conditions that limit the model's accuracy."""
        warnings = []
        missing = [name for name, count in self.classes.items() if not count]
        if missing and self.settings["preset"] == TEXT_PRESET:
            warnings.append(
                f"No example yet, so known by name alone: {', '.join(missing)}. A round of `query`"
                " searches for examples."
            )
        elif missing and self.labeled + self.unknown:
            warnings.append(
                f"No example yet, so never predicted: {', '.join(missing)}. If you know of one,"
                " `correct PROJECT FILE CLASS` or `add --labeled` helps the search."
            )
        if self.labeled and self.unlabeled and not self.rounds and not self.unknown:
            warnings.append(
                "No sample is labeled `unknown`, so the model can only guess where the classes end."
                " A round of `query` teaches it."
            )
        if self.second_looks:
            warnings.append(
                "Pending for a second look, as the classes have changed since their annotation:"
                f" {self.second_looks:,} unknown. The model rejects better once they are relabeled."
            )
        return warnings

    def __str__(self) -> str:
        settings = [f"{name} {value}" for name, value in self.settings.items() if value is not None]
        lines = [
            f"{format_count(self.samples, 'sample')}: {self.labeled:,} labeled,"
            f" {self.unknown:,} unknown, {self.pending:,} pending, {self.skipped:,} skipped,"
            f" {self.unlabeled:,} unlabeled",
            f"Settings: {', '.join(settings).replace('_', ' ')}",
            "",
        ]
        lines += self._format_class_table()
        if self.rounds:
            lines += ["", "round  queried  labeled  unknown  precision"]
        for row in self.rounds:
            precision = "-" if row.query_precision is None else f"{row.query_precision:.0%}"
            counts = f"{row.queried:>7,}  {row.labeled:>7,}  {row.unknown:>7,}"
            lines.append(f"{row.round:>5}  {counts}  {precision:>9}")
        lines += ["", *self._describe_estimates()]
        return "\n".join([*lines, *self.get_warnings(), f"Next: {self.next_command}"])

    @property
    def _has_estimates(self) -> bool:
        return any(any(estimate.values()) for estimate in self.estimates.values())

    def _format_class_table(self) -> list[str]:
        formats = _ESTIMATE_FORMATS if self._has_estimates else {}
        rows = [["class", "labeled", *(key.removesuffix("_count") for key in formats)]]
        for name, count in self.classes.items():
            cells = [_format_interval(self.estimates[name][key], formats[key]) for key in formats]
            rows.append([name, f"{count:,}", *cells])
        return format_table(rows).splitlines()

    def _describe_estimates(self) -> list[str]:
        if self.labeled + self.unknown == self.samples:
            return ["Every sample has a label, so there is nothing to estimate."]
        lines = []
        if self._has_estimates:
            lines.append("The estimates are for the samples without a label, with 90% intervals.")
        if self.estimates_message:
            lines.append(self.estimates_message)
        if self.is_next_round_useful is not None and self.unlabeled + self.pending:
            likelihood = "likely" if self.is_next_round_useful else "unlikely"
            lines.append(f"Another round is {likelihood} to help.")
        return lines


def get_estimate_key(snapshot: Snapshot) -> str:
    """Return the digest that identifies a current `estimate` setting."""
    return snapshot.compute_fit_key(*_ESTIMATE_FORMATS, *sorted(snapshot.bulk_accepted_positions))


def defer_estimate(tables: Transaction, snapshot: Snapshot) -> None:
    """Request an estimate for `snapshot`. A change of the model's inputs cancels it."""
    tables.set_setting(_DEFERRED_KEY_SETTING, get_estimate_key(snapshot))


def is_estimate_deferred(tables: Transaction, snapshot: Snapshot) -> bool:
    """Return whether `defer_estimate` requested an estimate that is not stored yet."""
    deferred_key, estimate = map(tables.get_setting, (_DEFERRED_KEY_SETTING, "estimate"))
    if deferred_key is None or (estimate and estimate["key"] == deferred_key):
        return False
    return deferred_key == get_estimate_key(snapshot)


def _get_missing_estimate(snapshot: Snapshot, has_known_label: bool) -> dict[str, Any]:
    """Return the substitute for an `estimate` setting that is absent or not current."""
    stale = "The classes are not estimated since the last change; `status --estimate` does it."
    return {
        "accuracy": None,
        "classes": {name: dict.fromkeys(_ESTIMATE_FORMATS) for name in snapshot.classes},
        "message": stale if has_known_label else "Too few labels for estimates.",
        "is_next_round_useful": None if has_known_label else True,
    }


def _format_interval(interval: dict[str, float] | None, format_spec: str) -> str:
    if interval is None:
        return "-"
    value, lower, upper = (
        format(interval[key], format_spec) for key in ("value", "lower", "upper")
    )
    return f"{value} ({lower.removesuffix('%')}-{upper})"


def summarize_rounds(snapshot: Snapshot) -> list[RoundStatus]:
    states: dict[int, Counter[str]] = defaultdict(Counter)
    for record in snapshot.records:
        if record.round is not None:
            states[record.round][record.state] += 1
    rounds = []
    for number, counts in sorted(states.items()):
        annotated_count = counts[LABELED] + counts[UNKNOWN]
        precision = counts[LABELED] / annotated_count if annotated_count else None
        rounds.append(
            RoundStatus(number, counts.total(), counts[LABELED], counts[UNKNOWN], precision)
        )
    return rounds


def _get_next_command(
    directory: Path,
    snapshot: Snapshot,
    states: Counter[str],
    unlabeled: int,
    awaited_import: dict[str, Any] | None,
    is_next_round_useful: bool | None,
) -> str:
    command, project = snapshot.settings.modality.command, quote_argument(directory)
    last_round = snapshot.last_round
    if states[PENDING] and awaited_import and awaited_import["round"] == last_round:
        return f"{command} import {project} {_format_import_argument(Path(awaited_import['file']))}"
    if states[PENDING]:
        names = (f"round{last_round}" + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        export = f"{command} export {project} --to {next(n for n in names if not Path(n).exists())}"
        return f"{command} label {project}   # or: {export}, and then import"
    predict = f"{command} predict {project} --out predictions.csv"
    can_predict = states[LABELED] or snapshot.settings.preset == TEXT_PRESET
    if unlabeled:
        query = f"{command} query {project} -n {min(DEFAULT_QUERY_SIZE, unlabeled)}"
        if is_next_round_useful is False:
            return f"{predict}   # or: {query}"
        return f"{query}   # or: {predict}" if can_predict else query
    return predict if states[LABELED] else f"{command} add {project} MORE_FILES"


def _format_import_argument(sheet: Path) -> str:
    """Return the argument of `import` after an export, with a shell comment."""
    if sheet.name != "labels.csv":
        return f"{sheet}   # once it is annotated"
    is_edited = is_edited_export_file(sheet)
    sheet = sheet.relative_to(Path.cwd()) if sheet.is_relative_to(Path.cwd()) else sheet
    if is_edited:
        return quote_argument(sheet)
    return "~/Downloads/labels.csv   # the file that the page saves, or the filled-in sheet"
