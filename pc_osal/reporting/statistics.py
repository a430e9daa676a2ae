"""The statistics of a comparison. A seed is one observation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
TOLERANCE = 1e-6
"""Rates that differ by less are equal; one test sample changes a rate by more."""
MIN_SEED_COUNT = 3
MAX_INTERVAL_WIDTH = 0.5
"""A wider interval of a difference in rates is uninformative, and needs more seeds."""

HIGHER, LOWER, WITHIN_NOISE = "higher", "lower", "within noise"


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. For per-seed differences, it is the paired difference."""

    mean: float
    error: float | None
    """The standard error; None for a single seed."""
    seed_count: int
    adjusted_p_value: float | None = None
    """`p_value` after `adjust_p_values`."""

    @property
    def interval(self) -> tuple[float, float] | None:
        """The Student's t interval at level `CONFIDENCE`; None with too few seeds."""
        if self.error is None or self.seed_count < MIN_SEED_COUNT:
            return None
        half_width = float(stdtrit(self.seed_count - 1, (1 + CONFIDENCE) / 2)) * self.error
        if 2 * half_width > MAX_INTERVAL_WIDTH:
            return None
        return self.mean - half_width, self.mean + half_width

    @property
    def p_value(self) -> float | None:
        """The two-sided p-value of the t-test against 0; None below `MIN_SEED_COUNT` seeds."""
        if self.error is None or self.seed_count < MIN_SEED_COUNT:
            return None
        if abs(self.mean) <= TOLERANCE or self.error == 0:
            return float(abs(self.mean) <= TOLERANCE)
        return 2 * float(stdtr(self.seed_count - 1, -abs(self.mean) / self.error))

    @property
    def verdict(self) -> str:
        """The sign of a significant difference, or else the reason that it is not significant."""
        p_value = self.p_value if self.adjusted_p_value is None else self.adjusted_p_value
        if p_value is not None and p_value < 1 - CONFIDENCE:
            return HIGHER if self.mean > 0 else LOWER
        if self.interval is None:
            return "one seed" if self.seed_count == 1 else "too few seeds"
        return WITHIN_NOISE

    def __neg__(self) -> "Estimate":
        return replace(self, mean=-self.mean + 0)

    @property
    def reaches_zero(self) -> bool:
        return self.mean >= -TOLERANCE

    @property
    def reaches_zero_within_error(self) -> bool | None:
        return None if self.error is None else self.mean + self.error >= -TOLERANCE


def estimate_mean(values: Sequence[float] | np.ndarray) -> Estimate | None:
    """Return the mean and standard error of the non-NaN `values`, or None if there are none."""
    values = np.asarray(values, float)
    values = values[~np.isnan(values)]
    if len(values) == 0:
        return None
    error = float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None
    return Estimate(float(values.mean()), error, len(values))


def adjust_p_values(family: Sequence[Estimate | None]) -> list[Estimate | None]:
    """Return `family` with Holm's correction for the number of its tests."""
    tests = sorted(
        (p_value, index)
        for index, estimate in enumerate(family)
        if estimate and (p_value := estimate.p_value) is not None
    )
    adjusted, running_maximum = {}, 0.0
    for rank, (p_value, index) in enumerate(tests):
        running_maximum = max(running_maximum, min(1.0, (len(tests) - rank) * p_value))
        adjusted[index] = running_maximum
    return [
        estimate and replace(estimate, adjusted_p_value=adjusted.get(index))
        for index, estimate in enumerate(family)
    ]


def compute_area_under_curve(queries: np.ndarray, values: np.ndarray) -> float:
    """Return the trapezoidal area divided by the range of `queries`, or NaN if that is 0."""
    span = queries[-1] - queries[0]
    area = np.sum(np.diff(queries) * (values[1:] + values[:-1]) / 2)
    return float(area / span) if span else math.nan
