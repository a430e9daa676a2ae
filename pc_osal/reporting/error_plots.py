"""The figure of the page that `evaluate` writes."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pc_osal.reporting.plots import KNOWN_COLOR, UNKNOWN_COLOR, make_figure


def plot_error_trade_off(
    curve: tuple[np.ndarray, np.ndarray],
    points: Mapping[float | None, tuple[int, int]],
    target_recall: float | None,
) -> Figure:
    """Plot misses against false alarms. `points` has both counts by target recall."""
    figure, (axes,) = make_figure(1)
    figure.set_size_inches(4.6, 3.6)
    axes.plot(curve[1], curve[0], color="darkgray", label="one threshold for all classes")
    targets = {target: counts for target, counts in points.items() if target is not None}
    if targets:
        misses, false_alarms = zip(*targets.values(), strict=True)
        axes.plot(false_alarms, misses, "o", color=KNOWN_COLOR, label="target recall")
    # Of the targets with equal counts, the lowest is annotated.
    for counts, target in {counts: target for target, counts in reversed(targets.items())}.items():
        axes.annotate(f"{target:g}", counts[::-1], (4, 4), textcoords="offset points", size="small")
    marker: dict[str, Any] = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": ""}
    axes.plot(*points[target_recall][::-1], color=UNKNOWN_COLOR, label="used", **marker)
    max_misses, max_false_alarms = 1.25 * np.max(list(points.values()), axis=0) + 2
    axes.set(xlabel="false alarms", ylabel="misses", ylim=(0, max_misses))
    axes.set_xlim(-0.03 * max_false_alarms, max_false_alarms)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_locator(MaxNLocator(6, integer=True))
    axes.legend(frameon=False, loc="upper right", fontsize="small")
    return figure
