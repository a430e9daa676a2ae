"""The groups of runs in a comparison, and their estimates.

A group is one method with one set of settings, over seeds. A section contains the groups with the
same data and protocol. A chapter contains the sections that differ only in `known_ratio`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np

from pc_osal.evaluation.identity import ARCHITECTURE_KEY
from pc_osal.reporting.runs import RECOGNITION_RATES, TIME_MEASURES, Run
from pc_osal.reporting.statistics import (
    Estimate,
    adjust_p_values,
    compute_area_under_curve,
    estimate_mean,
)

Seed = tuple[int, int]

_BASELINES = ("random", "none")


@dataclass(eq=False)
class Group:
    label: str
    runs: dict[Seed, Run]
    queries: np.ndarray
    """The query counts at which the section's curves are interpolated; empty for `recognize`."""
    setting_label: str
    """`label` before display names are applied."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names that refer to this group, the most specific first."""
        return self.label, self.setting_label, self.first.method

    @property
    def first(self) -> Run:
        return next(iter(self.runs.values()))

    def interpolate_curve(self, rate: str, seed: Seed) -> np.ndarray:
        run = self.runs[seed]
        return np.interp(self.queries, run.get_values("queries_spent"), run.get_values(rate))

    def estimate_curve(self, rate: str) -> list[Estimate | None]:
        by_seed = np.array([self.interpolate_curve(rate, seed) for seed in self.runs])
        return [estimate_mean(values) for values in by_seed.T]

    @cached_property
    def metrics(self) -> dict[Seed, dict[str, float]]:
        """The scalar metrics of each run, by seed and name."""
        return {seed: self._compute_metrics(seed) for seed in self.runs}

    def estimate_metric(self, name: str) -> Estimate | None:
        return estimate_mean([metrics[name] for metrics in self.metrics.values()])

    def find_shared_seeds(self, other: "Group") -> list[Seed]:
        """Return the seeds for which both groups have the same samples and known classes."""
        return [
            seed
            for seed, run in self.runs.items()
            if (other_run := other.runs.get(seed))
            and (other_run.data_digest, other_run.known_classes)
            == (run.data_digest, run.known_classes)
        ]

    def estimate_difference(self, other: "Group", name: str) -> Estimate | None:
        seeds = self.find_shared_seeds(other)
        return estimate_mean(
            [self.metrics[seed][name] - other.metrics[seed][name] for seed in seeds]
        )

    def estimate_curve_difference(self, other: "Group", rate: str) -> list[Estimate | None]:
        """Return this group's `rate` minus that of `other`, paired, per query count."""
        differences = [
            self.interpolate_curve(rate, seed) - other.interpolate_curve(rate, seed)
            for seed in self.find_shared_seeds(other)
        ]
        return [*map(estimate_mean, np.reshape(differences, (-1, len(self.queries))).T)]

    def estimate_adaptation_gain(self, rate: str) -> Estimate | None:
        values = self.metrics.values()
        return estimate_mean([metrics[rate] - metrics[f"{rate}_before"] for metrics in values])

    def estimate_gaps_to_final(self, other: "Group") -> list[Estimate | None]:
        """Return this group's accuracy minus the final one of `other`, paired, per query count."""
        gaps = [
            self.interpolate_curve("accuracy", seed) - other.metrics[seed]["final_accuracy"]
            for seed in self.find_shared_seeds(other)
        ]
        return [estimate_mean(values) for values in np.reshape(gaps, (-1, len(self.queries))).T]

    def _compute_metrics(self, seed: Seed) -> dict[str, float]:
        run = self.runs[seed]
        metrics = {name: run.get_values(name).sum() for name in TIME_MEASURES}
        if run.verb == "recognize":
            for rate in RECOGNITION_RATES:
                metrics[f"{rate}_before"], metrics[rate] = run.get_values(rate)
            return metrics
        for rate in "accuracy", "class_accuracy", "recall", "auroc", "macro_f1":
            metrics[f"final_{rate}"] = self.interpolate_curve(rate, seed)[-1]
        known_count = np.diff(self.queries) @ self.interpolate_curve("query_precision", seed)[1:]
        return metrics | {
            "area": compute_area_under_curve(
                self.queries, self.interpolate_curve("accuracy", seed)
            ),
            "f1_area": compute_area_under_curve(
                self.queries, self.interpolate_curve("macro_f1", seed)
            ),
            "query_precision": known_count / self.queries[-1] if self.queries[-1] else np.nan,
        }


@dataclass
class Section:
    title: str
    groups: list[Group]
    """In descending order of the primary metric."""
    varied: list[str]
    """The settings in which its groups differ, besides the method."""
    notes: list[str]
    description: str
    """The data and the known classes, as a phrase for captions."""
    _differences: dict[str, dict[tuple[Group, Group], Estimate | None]] = field(
        default_factory=dict
    )

    def estimate_difference(self, group: Group, other: Group, name: str) -> Estimate | None:
        """Return `group` minus `other`, with a p-value adjusted for all the section's pairs.

        All pairs count, because the best group is known only after they are compared.
        """
        if name not in self._differences:
            pairs = list(combinations(self.groups, 2))
            family = adjust_p_values(
                [left.estimate_difference(right, name) for left, right in pairs]
            )
            self._differences[name] = dict(zip(pairs, family, strict=True)) | {
                pair[::-1]: value and -value for pair, value in zip(pairs, family, strict=True)
            }
        return self._differences[name][group, other]

    def has_metric(self, name: str) -> bool:
        return any(group.estimate_metric(name) for group in self.groups)

    @property
    def known_label(self) -> str:
        return format_known_label(self.first)

    @property
    def first(self) -> Run:
        return self.groups[0].first

    @property
    def ratio(self) -> float:
        return get_known_ratio(self.first)

    @property
    def primary_metric(self) -> str:
        return get_primary_metric(self.first)

    @property
    def baseline(self) -> Group | None:
        baselines = [group for group in self.groups if group.first.method in _BASELINES]
        return baselines[0] if len(baselines) == 1 else None

    def select_reference(self, name: str | None) -> Group:
        """Return the group labeled `name`, else the best with method `name`, else the best."""
        return min(self.groups, key=lambda group: [name != own for own in group.names])


@dataclass
class Chapter:
    title: str
    sections: list[Section]


def format_seeds(seeds: Iterable[Seed]) -> str:
    return ", ".join(
        str(seed) if split < 0 else f"{seed} on split {split}" for seed, split in sorted(seeds)
    )


def get_known_ratio(run: Run) -> float:
    return run.settings.get("known_ratio", 0)


def get_primary_metric(run: Run) -> str:
    return "area" if run.verb == "run" else "auroc"


def format_known_label(run: Run) -> str:
    if classes := run.settings.get("known_classes"):
        return f"known_classes={','.join(classes)}"
    return f"known_ratio={get_known_ratio(run)}"


def format_group_label(run: Run, varied: Sequence[str], method_name: str | None = None) -> str:
    suffixes = ["backbone" if key == ARCHITECTURE_KEY else key.rpartition(".")[2] for key in varied]
    names = suffixes if len(set(suffixes)) == len(varied) else varied
    parts = [method_name or run.method]
    for name, key in zip(names, varied, strict=True):
        if key in run.settings:
            value = run.settings[key]
            parts.append(
                f"{name}={int(value) if type(value) is float and value % 1 == 0 else value}"
            )
    return " ".join(parts)
