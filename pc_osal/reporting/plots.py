"""The figures of a report."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pc_osal.evaluation import metrics

KNOWN_COLOR, UNKNOWN_COLOR = "#0072b2", "#d55e00"
# EKUS's contrastive loss is unbounded below, so its energies span orders of magnitude.
_MAX_LINEAR_RANGE = 200
CURVE_TITLES = {
    "accuracy": "Accuracy on known classes",
    "macro_f1": "Macro-F1, with rejection",
    "query_precision": "Query precision",
    "recall": "Recall of known samples",
}
# User-supplied names are not parsed as math, and publishers reject matplotlib's default PDF fonts.
_RC_PARAMS = {"text.parse_math": False, "text.usetex": False, "pdf.fonttype": 42}


@dataclass(frozen=True)
class Layout:
    width: float
    """In inches."""
    font_size: float
    has_caption: bool = True

    @property
    def line_length(self) -> int:
        """The approximate number of characters that fit the width."""
        return int(125 * self.width / self.font_size)

    def use_style(self) -> AbstractContextManager[None]:
        """Return a context in which figures must be both created and saved."""
        return matplotlib.rc_context(_RC_PARAMS | {"font.size": self.font_size})  # type: ignore[arg-type]


SCREEN, PHONE = Layout(11, 10), Layout(3.8, 9)


class Picture(NamedTuple):
    """The PNG data of one figure in the layouts `SCREEN` and `PHONE`."""

    screen: bytes
    phone: bytes


def render_picture(plot: Callable[[Layout], Figure]) -> Picture:
    images = []
    for layout in SCREEN, PHONE:
        with layout.use_style():
            images.append(encode_png(plot(layout)))
    return Picture(*images)


def make_figure(
    panel_count: int,
    caption: str = "",
    layout: Layout = SCREEN,
    *,
    max_column_count: int = 4,
    min_panel_width: float = 2.6,
    row_height: float | None = None,
    extra_height: float = 0,
    shared: bool = False,
) -> tuple[Figure, list[Axes]]:
    """Return a figure whose label is `caption`, and its panels in as many columns as fit.

    Sizes are in inches at a font size of 10. If `layout` has a caption, it is drawn inside, so that
    copies of the image keep it.
    """
    scale = layout.font_size / 10
    fitting_count = max(1, int(layout.width / (scale * min_panel_width)))
    row_count = math.ceil(panel_count / min(max_column_count, fitting_count))
    column_count = math.ceil(panel_count / row_count)
    lines = textwrap.wrap(caption, int(1.15 * layout.line_length)) if layout.has_caption else []
    row_height = row_height or min(3.6, max(2.5, 0.7 * layout.width / column_count / scale))
    height = scale * (row_count * row_height + extra_height + 0.16 * len(lines))
    figure = Figure((layout.width, height), layout="constrained")
    figure.set_label(caption)
    panels = list(
        figure.subplots(row_count, column_count, squeeze=False, sharex=shared, sharey=shared).flat
    )
    for unused in panels[panel_count:]:
        unused.remove()
    for axes in panels[:panel_count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        axes.set_axisbelow(True)
    if lines:
        figure.supxlabel("\n".join(lines), fontsize="small", color="dimgray", x=0.995, ha="right")
    return figure, panels[:panel_count]


def format_percent_tick(rate: float, _: float) -> str:
    """Format a tick label as a percentage; empty if the axis margin puts it outside [0, 1]."""
    percent = round(100 * rate, 4)
    return f"{percent:g}%" if 0 <= percent <= 100 else ""


def plot_cycle_curves(
    cycles: Sequence[Mapping[str, Any]], caption: str, layout: Layout = SCREEN
) -> Figure:
    titles = {
        metric: title
        for metric, title in CURVE_TITLES.items()
        if metric != "macro_f1" or any(metric in record for record in cycles)
    }
    figure, panels = make_figure(len(titles), caption, layout)
    for axes, (metric, title) in zip(panels, titles.items(), strict=True):
        values = np.array([record.get(metric) for record in cycles], float)
        axes.plot(values, marker="o", color=KNOWN_COLOR, clip_on=False)
        axes.set(title=title, xlabel="cycle", xlim=(-0.3, len(cycles) - 0.7))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(format_percent_tick)
        if metric not in ("accuracy", "macro_f1"):
            axes.set_ylim(0, 1)
    return figure


def plot_roc_curves(
    stages: Mapping[str, tuple[np.ndarray, np.ndarray]], caption: str, layout: Layout = SCREEN
) -> Figure:
    """Plot the ROC curve of each stage's (scores, is_unknown), in full and zoomed in."""
    figure, panels = make_figure(2, caption, layout)
    for axes, x_limit in zip(panels, (1.0, 0.2), strict=True):
        for name, (scores, is_unknown) in stages.items():
            color, line_style = ("dimgray", "--") if name == "before" else (KNOWN_COLOR, "-")
            label = f"{name} (AUROC {metrics.compute_auroc(is_unknown, scores):.1%})"
            axes.plot(
                *metrics.compute_roc_curve(is_unknown, scores), line_style, color=color, label=label
            )
        axes.set(xlabel="knowns rejected", ylabel="unknowns rejected")
        axes.set(xlim=(-0.01 * x_limit, x_limit), ylim=(0, 1.01))
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(5))
            axis.set_major_formatter(format_percent_tick)
    panels[0].legend(frameon=False, loc="lower right")
    return figure


def plot_histograms(
    stages: Mapping[str, tuple[np.ndarray, np.ndarray]],
    thresholds: Mapping[str, float | None],
    score_name: str,
    caption: str,
    layout: Layout = SCREEN,
) -> Figure:
    """Plot the scores of known and of unknown samples for each stage's (scores, is_unknown)."""
    figure, panels = make_figure(len(stages), caption, layout, row_height=3.2)
    for axes, (stage, scores) in zip(panels, stages.items(), strict=True):
        _draw_histograms(axes, *scores, thresholds)
        axes.set(title=stage, xlabel=f"{score_name} (larger is more likely unknown)")
    return figure


def _draw_histograms(
    axes: Axes, scores: np.ndarray, is_unknown: np.ndarray, thresholds: Mapping[str, float | None]
) -> None:
    edges = np.histogram_bin_edges(scores, 50).tolist()
    if np.ptp(scores) > _MAX_LINEAR_RANGE:
        edges = np.sinh(np.histogram_bin_edges(np.arcsinh(scores), 50)).tolist()
        axes.set_xscale("asinh")
    groups = ("known", ~is_unknown, KNOWN_COLOR), ("unknown", is_unknown, UNKNOWN_COLOR)
    for name, mask, color in groups:
        axes.hist(scores[mask], edges, alpha=0.6, color=color, label=f"{name} ({mask.sum():,})")
    for (name, value), style in zip(thresholds.items(), ("--", ":"), strict=False):
        if value is not None:
            axes.axvline(value, color="black", linestyle=style, label=f"{name} ({value:.3g})")
    axes.set_ylabel("test samples")
    axes.margins(y=0.4)
    axes.legend(loc="upper left", framealpha=1, edgecolor="none")


def encode_png(figure: Figure) -> bytes:
    is_narrow = figure.get_figwidth() < SCREEN.width / 2
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=200 if is_narrow else 130)
    return buffer.getvalue()
