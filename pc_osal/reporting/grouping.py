"""Grouping of runs, so that only repeats are averaged and only equal problems are compared."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pc_osal.errors import InputError
from pc_osal.evaluation.identity import CODE_PREFIX
from pc_osal.reporting.groups import (
    Chapter,
    Group,
    Section,
    format_group_label,
    format_known_label,
    format_seeds,
    get_known_ratio,
    get_primary_metric,
)
from pc_osal.reporting.runs import TIME_MEASURES, Run
from pc_osal.reporting.statistics import (
    TOLERANCE,
)

_REPEAT_KEYS = ("seed", "split")
_PROBLEM_KEY_PATTERN = re.compile(
    r"(data|unknowns)\..*|preset\.name|model_digest|known_ratio|validation_share"
    r"|cycles|budget|seed_share|known_classes|test_shift"
)


def group_runs(runs: Sequence[Run], names: Mapping[str, str]) -> tuple[list[Chapter], list[str]]:
    """Return the chapters of `runs`, and notes on the duplicates that were removed.

    `names` maps methods, group labels and data sets to display names.
    """
    runs, notes = _remove_duplicates(runs)
    parts = _partition_by_key(runs, lambda run: _get_problem_settings(run) | {"known_ratio": None})
    titles = _build_chapter_titles([part[0] for part in parts])
    chapters = []
    for title, part in zip(titles, parts, strict=True):
        by_ratio = sorted(
            _partition_by_key(part, _get_problem_settings),
            key=lambda part: get_known_ratio(part[0]),
        )
        chapters.append(Chapter(title, [_build_section(title, part, names) for part in by_ratio]))
    return sorted(chapters, key=lambda chapter: chapter.title), notes


def _get_problem_settings(run: Run) -> dict[str, Any]:
    keys = {
        key: value for key, value in run.settings.items() if _PROBLEM_KEY_PATTERN.fullmatch(key)
    }
    return keys | {"verb": run.verb, "digest": run.data, "fixed splits": "split" in run.settings}


def _get_method_settings(run: Run) -> dict[str, Any]:
    return {
        key: value
        for key, value in run.settings.items()
        if key not in _REPEAT_KEYS and not _PROBLEM_KEY_PATTERN.fullmatch(key)
    }


def _to_canonical_json(value: Any) -> str:
    """Serialize `value` with integers as floats: Python's -10 equals the command line's -10.0."""
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _partition_by_key[Item](items: Iterable[Item], key: Callable[[Item], Any]) -> list[list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[_to_canonical_json(key(item))].append(item)
    return list(parts.values())


def _find_varied_keys(records: Sequence[Mapping[str, Any]]) -> list[str]:
    keys = sorted({key for record in records for key in record})
    return [
        key for key in keys if len({_to_canonical_json(record.get(key)) for record in records}) > 1
    ]


def _remove_duplicates(runs: Sequence[Run]) -> tuple[list[Run], list[str]]:
    kept, notes, copy_count = [], [], 0
    for first, *others in _partition_by_key(runs, lambda run: [run.verb, run.data, run.settings]):
        kept.append(first)
        for other in others:
            if _has_same_measures(first, other):
                copy_count += 1
            else:
                notes.append(
                    f"Left out: {other.origin} has the settings and seed of {first.origin}, which "
                    "was read first, but different results."
                )
    if copy_count:
        notes.append(f"Copies of another run, counted once: {copy_count}.")
    return kept, notes


def _has_same_measures(run: Run, other: Run) -> bool:
    pairs = [
        (run.get_values(name), other.get_values(name))
        for name in run.measures
        if name not in TIME_MEASURES
    ]
    return all(
        values.shape == other_values.shape
        and np.allclose(values, other_values, 0, TOLERANCE, equal_nan=True)
        for values, other_values in pairs
    )


def _build_chapter_titles(runs: Sequence[Run]) -> list[str]:
    """Return a title per run: its data, then the settings that distinguish equal titles."""
    base_titles = [_build_base_title(run) for run in runs]
    titles = []
    for title, run in zip(base_titles, runs, strict=True):
        same_title_problems = [
            _get_problem_settings(other)
            for name, other in zip(base_titles, runs, strict=True)
            if name == title
        ]
        problem = _get_problem_settings(run)
        keys = [
            key
            for key in _find_varied_keys(same_title_problems)
            if key not in ("known_ratio", "test_shift")
        ]
        texts = {key: str(problem.get(key)) for key in keys}
        details = [f"{key}={text[:9] if 'digest' in key else text}" for key, text in texts.items()]
        titles.append(", ".join([title, *details]))
    return titles


def _build_base_title(run: Run) -> str:
    settings = run.settings
    parts = [
        f"{run.verb} on {settings.get('data.name', 'own data')}" + " (synthetic)" * run.synthetic,
        settings.get("data.subset") and "a subset",
        "unknowns.name" in settings and f"unknowns from {settings['unknowns.name']}",
        "preset.name" in settings and f"preset={settings['preset.name']}",
        any(key.endswith("pretrained") and value for key, value in settings.items())
        and "pretrained",
        "test_shift" in settings and f"test_shift={settings['test_shift']}",
        settings.get("validation_share") and "validation cut",
    ]
    return ", ".join(part for part in parts if part)


def _build_section(chapter_title: str, runs: Sequence[Run], names: Mapping[str, str]) -> Section:
    first, notes = runs[0], []
    queries = np.empty(0)
    if first.verb == "run":
        query_counts = [run.get_values("queries_spent") for run in runs]
        queries = min(query_counts, key=lambda values: values[-1])
        if any(values[-1] > queries[-1] for values in query_counts):
            notes.append(
                f"The pool was exhausted at different query counts, so every run is truncated to "
                f"{queries[-1]:,.0f} queries."
            )
    parts = _partition_by_key(runs, _get_method_settings)
    varied = _find_varied_keys([_get_method_settings(part[0]) for part in parts])
    varied = [key for key in varied if key != first.method_key]
    firsts = [part[0] for part in parts]
    groups = [
        Group(
            names.get(label, display_label),
            {run.seed: run for run in sorted(part, key=lambda run: run.seed)},
            queries,
            label,
        )
        for part, label, display_label in zip(
            parts,
            _build_labels(firsts, varied, {}),
            _build_labels(firsts, varied, names),
            strict=True,
        )
    ]
    if len(labels := [group.label for group in groups]) > len(set(labels)):
        raise InputError(f"names must keep the groups of {chapter_title} distinct; got {labels}.")
    groups.sort(
        key=lambda group: (-_get_mean_or_zero(group, get_primary_metric(first)), group.label)
    )
    title, description = (
        f"{chapter_title}, {format_known_label(first)}",
        _describe_data(first, names),
    )
    return Section(title, groups, varied, notes + _get_warnings(groups), description)


def _describe_data(run: Run, names: Mapping[str, str]) -> str:
    data_name, shift = run.settings.get("data.name", "own data"), run.settings.get("test_shift")
    parts = [
        names.get(data_name, data_name),
        run.synthetic and "(synthetic)",
        run.settings.get("data.subset") and "(a subset)",
        run.settings.get("validation_share") and "(validation cut)",
        f"with {len(run.known_classes)} known classes",
        shift and f"and the test shift {shift}",
    ]
    return " ".join(part for part in parts if part)


def _build_labels(
    runs: Sequence[Run], varied: Sequence[str], names: Mapping[str, str]
) -> list[str]:
    """Return a label per run, with the code's version only where the settings are equal."""
    keys = [key for key in varied if not key.startswith(CODE_PREFIX)]
    labels = [format_group_label(run, keys, names.get(run.method)) for run in runs]
    versioned = []
    for run, label in zip(runs, labels, strict=True):
        equals = [other.settings for other, name in zip(runs, labels, strict=True) if name == label]
        code_keys = [key for key in _find_varied_keys(equals) if key.startswith(CODE_PREFIX)]
        version = "-".join(str(run.settings.get(key, 1)) for key in code_keys)
        versioned.append(f"{label} code={version}" if version else label)
    return versioned


def _get_mean_or_zero(group: Group, name: str) -> float:
    mean = group.estimate_metric(name)
    return round(mean.mean, 6) if mean else 0


def _get_warnings(groups: Sequence[Group]) -> list[str]:
    notes = []
    by_seeds = _partition_by_key(groups, lambda group: list(group.runs))
    if len(by_seeds) > 1:
        listed = "; ".join(
            f"{', '.join(group.label for group in part)}: {format_seeds(part[0].runs)}"
            for part in by_seeds
        )
        notes.append(
            "The seeds are unequal, and the difficulty depends on the seed. Compare by the "
            f"paired differences, which use shared seeds only, not by means or curves. {listed}."
        )
    runs = [run for group in groups for run in group.runs.values()]
    unpaired = [
        same_seed[0].seed
        for same_seed in _partition_by_key(runs, lambda run: run.seed)
        if len(_partition_by_key(same_seed, lambda run: [run.data_digest, run.known_classes])) > 1
    ]
    if unpaired:
        notes.append(
            f"Runs of one seed ({format_seeds(unpaired)}) had different samples or known classes, "
            "so they are not paired."
        )
    for key in "pc_osal", "torch", "device", "threads":
        values = {str(run.environment[key]) for run in runs if run.environment.get(key)}
        if len(values) > 1:
            notes.append(f"These runs differ in {key}: {', '.join(sorted(values))}.")
    return notes
