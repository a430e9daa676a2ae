"""The rows and columns of a comparison's tables."""

from collections.abc import Callable, Sequence
from itertools import permutations

import numpy as np

from pc_osal.reporting import tables
from pc_osal.reporting.groups import Group, Section, format_seeds
from pc_osal.reporting.runs import CYCLE_RATES
from pc_osal.reporting.statistics import TOLERANCE, Estimate, estimate_mean
from pc_osal.reporting.tables import Column, Row, Table

NEVER = "never"
METRIC_HEADINGS = {
    "run": {
        "area": "area",
        "f1_area": "F1 area",
        "final_accuracy": "final accuracy",
        "final_macro_f1": "final macro-F1",
        "query_precision": "query precision",
        "final_recall": "final recall",
        "final_auroc": "final AUROC",
    },
    "recognize": {
        "auroc_before": "AUROC before",
        "auroc": "AUROC",
        "accuracy": "accuracy",
        "macro_f1": "macro-F1",
        "oscr": "OSCR",
        "fpr95": "FPR95",
    },
}
COMPARED_METRICS = {
    "run": METRIC_HEADINGS["run"] | {"final_class_accuracy": "final class accuracy"},
    "recognize": {
        key: text for key, text in METRIC_HEADINGS["recognize"].items() if "before" not in key
    },
}
_AREA_DEFINITION = (
    " The area is the accuracy on known classes, and the F1 area the macro-F1 with rejection, each"
    " averaged over the queries."
)
DIFFERENCE_KEYS = ("over_baseline", "difference", "gap_at_half")


def build_csv_rows(section: Section, accuracies: Sequence[float]) -> dict[str, list[Row]]:
    """Return the rows of `section` for each CSV file, keyed by file stem."""
    pairs = list(permutations(section.groups, 2))
    rows = {
        "summary": [_build_summary_row(section, group, accuracies) for group in section.groups],
        "differences": [
            _build_pair_row(group, other)
            | {"measure": name, "difference": section.estimate_difference(group, other, name)}
            for group, other in pairs
            for name in COMPARED_METRICS[section.first.verb]
        ],
    }
    if section.first.verb == "run":
        rows["reach"] = [_build_reach_row(group, other) for group, other in pairs]
        rows["curves"] = [row for group in section.groups for row in _build_curve_rows(group)]
    section_columns = {"section": section.title, "known_ratio": section.ratio}
    return {name: [section_columns | row for row in file_rows] for name, file_rows in rows.items()}


def build_summary_table(section: Section, rows: list[Row]) -> Table:
    headings = METRIC_HEADINGS[section.first.verb]
    columns = [Column("group", section.first.method_key), Column("seeds", "seeds")]
    for name, heading in headings.items():
        columns.append(
            Column(name, heading, tables.format_percent, min if name == "fpr95" else max)
        )
        if name == section.primary_metric and section.baseline:
            baseline_heading = f"over {section.baseline.label}"
            columns.append(Column("over_baseline", baseline_heading, tables.format_difference))
    caption = (
        f"Results on {section.description}, in percent: means over seeds ± one standard error, with"
        " the best in bold."
        + _AREA_DEFINITION * (section.first.verb == "run")
        + " Parentheses hold the 95% interval of the paired difference." * bool(section.baseline)
    )
    return Table(section.title, columns, rows, caption)


def build_cost_table(section: Section, rows: list[Row], accuracies: Sequence[float]) -> Table:
    columns = [Column("group", section.first.method_key)]
    columns += [
        Column(_format_reach_key(accuracy), f"queries to {100 * accuracy:g}%")
        for accuracy in accuracies
    ]
    columns.append(Column("seconds", "seconds", tables.format_seconds))
    columns.append(Column("processor_seconds", "processor seconds", tables.format_seconds))
    return Table(
        f"{section.title}: what a run costs",
        columns,
        rows,
        f"The mean cost of a run on {section.description}.",
    )


def build_differences_table(section: Section, reference: Group) -> Table:
    subcommand = section.first.verb
    rows = [
        _build_pair_row(reference, other)
        | {
            name: section.estimate_difference(reference, other, name)
            for name in COMPARED_METRICS[subcommand]
        }
        for other in section.groups
        if other is not reference
    ]
    columns = [
        Column(name, heading, tables.format_test)
        for name, heading in COMPARED_METRICS[subcommand].items()
    ]
    title = f"{section.title}: {reference.label} minus each of the others"
    caption = (
        f"{reference.label} minus each other method on {section.description}, in percentage points."
        " The p-values are of paired t-tests over seeds, with Holm's correction for all pairs of"
        " methods."
    )
    columns = [Column("other", "other"), Column("seeds", "shared seeds"), *columns]
    return Table(title, columns, rows, caption)


def build_reach_table(section: Section, rows: list[Row], reference: Group) -> Table:
    columns = [
        Column("other", "other"),
        Column("seeds", "shared seeds"),
        Column("target", "its final accuracy", tables.format_percent),
        Column("queries", "queries to reach it"),
        Column("queries_within_se", "to come within one SE"),
        Column("gap_at_half", f"gap at {rows[0]['half']} queries", tables.format_gap),
        Column("within_se_at_half", "reached there, within one SE"),
    ]
    title = f"{section.title}: when {reference.label} reaches the others' final accuracy"
    caption = (
        f"The queries with which {reference.label} reaches each other method's final accuracy on"
        f" {section.description}. SE is the standard error of the paired gap."
    )
    return Table(title, columns, [row for row in rows if row["group"] == reference.label], caption)


def build_reach_matrix(section: Section, rows: list[Row]) -> Table:
    """Return the query counts for all pairs. Columns are numbered, as labels are too wide."""
    numbers = {group.label: str(number) for number, group in enumerate(section.groups, 1)}
    matrix = {label: {"group": f"{number}: {label}"} for label, number in numbers.items()}
    for row in rows:
        matrix[row["group"]][numbers[row["other"]]] = row["queries"]
    columns = [
        Column("group", "strategy"),
        *(Column(number, number) for number in numbers.values()),
    ]
    title = f"{section.title}: queries for each row to reach each column's final accuracy"
    caption = (
        f"Queries for each row to reach each column's final accuracy on {section.description}."
    )
    return Table(title, columns, list(matrix.values()), caption)


def _build_summary_row(section: Section, group: Group, accuracies: Sequence[float]) -> Row:
    first = group.first
    row: Row = {"group": group.label, "method": first.method}
    row |= {key: first.settings.get(key) for key in section.varied}
    row |= {"seeds": len(group.runs), "seed_list": format_seeds(group.runs)}
    row |= {name: group.estimate_metric(name) for name in group.metrics[first.seed]}
    if (baseline := section.baseline) and baseline is not group:
        row["over_baseline"] = section.estimate_difference(group, baseline, section.primary_metric)
    if first.verb == "run":
        row |= {
            _format_reach_key(accuracy): _count_queries_to_accuracy(accuracy, group)
            for accuracy in accuracies
        }
    return row


def _count_queries_to_accuracy(accuracy: float, group: Group) -> int | str | None:
    curve = group.estimate_curve("accuracy")
    return _find_first_query_count(
        group.queries, curve, lambda point: point.mean >= accuracy - TOLERANCE
    )


def _format_reach_key(accuracy: float) -> str:
    return f"queries_to_{accuracy:g}"


def _build_pair_row(group: Group, other: Group) -> Row:
    return {
        "group": group.label,
        "other": other.label,
        "seeds": len(group.find_shared_seeds(other)),
    }


def _build_reach_row(group: Group, other: Group) -> Row:
    queries, gaps, seeds = (
        group.queries,
        group.estimate_gaps_to_final(other),
        group.find_shared_seeds(other),
    )
    half_index = int(np.flatnonzero(queries <= queries[-1] / 2)[-1])
    row = _build_pair_row(group, other) | {
        "target": estimate_mean([other.metrics[seed]["final_accuracy"] for seed in seeds]),
        "queries": _find_first_query_count(queries, gaps, lambda gap: gap.reaches_zero),
        "half": int(queries[half_index]),
        "gap_at_half": gaps[half_index],
    }
    if (gap := gaps[half_index]) and gap.error is not None:
        row["queries_within_se"] = _find_first_query_count(
            queries, gaps, lambda gap: gap.reaches_zero_within_error
        )
        row["within_se_at_half"] = "yes" if gap.reaches_zero_within_error else "no"
    return row


def _find_first_query_count(
    queries: np.ndarray,
    estimates: Sequence[Estimate | None],
    is_reached: Callable[[Estimate], bool | None],
) -> int | str | None:
    if not any(estimates):
        return None
    points = zip(queries, estimates, strict=True)
    return next(
        (int(query_count) for query_count, value in points if value and is_reached(value)), NEVER
    )


def _build_curve_rows(group: Group) -> list[Row]:
    curves = {rate: group.estimate_curve(rate) for rate in CYCLE_RATES}
    return [
        {"group": group.label, "seeds": len(group.runs), "queries": int(query_count)}
        | {rate: curve[index] for rate, curve in curves.items()}
        for index, query_count in enumerate(group.queries)
    ]
