"""The figures of a comparison."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from itertools import cycle, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from pc_osal.evaluation.identity import CODE_PREFIX
from pc_osal.reporting import plots
from pc_osal.reporting.comparison_tables import COMPARED_METRICS
from pc_osal.reporting.groups import Chapter, Group, Section, format_group_label
from pc_osal.reporting.plots import Layout
from pc_osal.reporting.statistics import CONFIDENCE, HIGHER, LOWER, Estimate

Style = dict[str, Any]

# Seven colors, five markers and three dash patterns give 105 distinct line styles.
_COLORS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a"
_MARKERS, _DASHES = "os^Dv", ("-", "--", ":")
_MAX_BAND_COUNT = 4
_MAX_COLUMN_COUNT = 3
_PLOTTED_METRICS = {
    "run": ("area", "f1_area", "final_accuracy"),
    "recognize": ("auroc", "macro_f1", "accuracy"),
}


def plot_chapter(
    chapter: Chapter, reference: str | None, layout: Layout
) -> Iterator[tuple[Section | None, str, Figure]]:
    """Yield (section, name, figure); the section is None if the figure covers the chapter."""
    sections = chapter.sections
    if sections[0].first.verb == "run":
        curves = {
            "accuracy": ["accuracy"],
            "f1": ["macro_f1"],
            "queries": ["query_precision", "recall"],
        }
        for name, rates in curves.items():
            if name != "f1" or any(section.has_metric("final_macro_f1") for section in sections):
                yield None, name, _plot_curves(sections, rates, reference, layout)
    for section in sections:
        if section.first.verb == "recognize":
            yield section, "scores", _plot_before_and_after(section, layout)
        elif len(section.groups) > _MAX_BAND_COUNT:
            yield section, "spread", _plot_small_multiples(section, reference, layout)
        if len(section.groups) > 1:
            reference_group = section.select_reference(reference)
            yield section, "differences", _plot_differences(section, reference_group, layout)
        if figure := _plot_settings_grid(section, layout):
            yield section, "grid", figure


def _assign_styles(sections: Sequence[Section]) -> dict[str, Style]:
    """Return line styles by label, in order of first appearance so that the best is first."""
    labels = dict.fromkeys(group.label for section in sections for group in section.groups)
    baselines = {section.baseline.label for section in sections if section.baseline}
    others = [label for label in labels if label not in baselines]
    combinations = zip(others, cycle(_COLORS), cycle(_MARKERS))
    styles: dict[str, Style] = {
        label: {"color": color, "marker": marker, "linestyle": _DASHES[index // len(_COLORS) % 3]}
        for index, (label, color, marker) in enumerate(combinations)
    }
    baseline_style = {"color": "black", "marker": "x", "linestyle": "-."}
    return {label: styles.get(label, baseline_style) for label in labels}


def _plot_curves(
    sections: Sequence[Section], rates: Sequence[str], reference: str | None, layout: Layout
) -> Figure:
    styles, subplots = _assign_styles(sections), list(product(rates, sections))
    has_bands = 1 < len(styles) <= _MAX_BAND_COUNT
    titles = " and ".join(
        [plots.CURVE_TITLES[rates[0]], *(plots.CURVE_TITLES[rate].lower() for rate in rates[1:])]
    )
    caption = (
        f"{titles} ({'; '.join(section.description for section in sections)}): means over seeds."
    )
    if has_bands:
        anchors = dict.fromkeys(_select_anchor(section, reference).label for section in sections)
        caption += (
            f" Bands are the standard error of the paired difference from {' or '.join(anchors)}."
        )
    legend_columns = _count_legend_columns(list(styles), layout)
    figure, panels = plots.make_figure(
        len(subplots),
        caption,
        layout,
        max_column_count=min(len(sections), _MAX_COLUMN_COUNT) if sections[1:] else len(rates),
        extra_height=0.22 * math.ceil(len(styles) / legend_columns) + 0.1,
    )
    for axes, (rate, section) in zip(panels, subplots, strict=True):
        anchor = _select_anchor(section, reference)
        for index, group in enumerate(section.groups):
            z_offset = 1 if group is section.baseline else 1 / (1 + index)
            style = styles[group.label] | {"zorder": 2 + z_offset}
            means = _unpack_estimates(group.estimate_curve(rate))[0]
            errors = _unpack_estimates(group.estimate_curve_difference(anchor, rate))[1]
            _draw_curve(axes, group.queries, means, errors if has_bands else None, style)
        counts = sorted({len(group.runs) for group in section.groups})
        seeds = f"{counts[0]}" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        title = (
            f"{len(section.first.known_classes)} known classes, {seeds} seed{'s' * (seeds != '1')}"
        )
        axes.set_title(title, fontsize="medium")
        axes.set(xlabel="Queries", ylabel=plots.CURVE_TITLES[rate])
        axes.yaxis.set_major_formatter(plots.format_percent_tick)
    handles = [Line2D([], [], markersize=4, **style) for style in styles.values()]
    _add_legend(figure, handles, list(styles), layout)
    return figure


def _plot_small_multiples(section: Section, reference: str | None, layout: Layout) -> Figure:
    anchor = _select_anchor(section, reference)
    groups = [group for group in section.groups if group is not anchor]
    caption = (
        f"Accuracy minus that of {anchor.label} on {section.description}, in points, paired by"
        " seed, ± one standard error. The other methods are gray."
    )
    figure, panels = plots.make_figure(
        len(groups),
        caption,
        layout,
        max_column_count=5,
        min_panel_width=1.3,
        row_height=1.5,
        extra_height=0.3,
        shared=True,
    )
    curves = 100 * np.array(
        [_unpack_estimates(group.estimate_curve_difference(anchor, "accuracy")) for group in groups]
    )
    column_count = _count_columns(panels[0])
    for index, (axes, group, curve) in enumerate(zip(panels, groups, curves, strict=True)):
        axes.plot(group.queries, curves[:, 0].T, color="silver", linewidth=0.6, zorder=1)
        axes.axhline(0, color="black", linewidth=0.8)
        _draw_curve(axes, group.queries, curve[0], curve[1], {"color": plots.KNOWN_COLOR})
        axes.set_title(
            textwrap.fill(group.label, layout.line_length // column_count), fontsize="small"
        )
        axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
        if index % column_count == 0:
            axes.set_ylabel("Points")
        if index >= len(groups) - column_count:
            axes.set_xlabel("Queries")
            axes.tick_params(labelbottom=True)
    return figure


def _plot_differences(section: Section, reference: Group, layout: Layout) -> Figure:
    others = [group for group in section.groups if group is not reference]
    caption = (
        f"{reference.label} minus each other method on {section.description}, paired by seed, with "
        f"{CONFIDENCE:.0%} intervals. Filled markers are significant after Holm's correction."
    )
    headings = _get_plotted_headings(section)
    figure, panels = _make_group_panels(others, len(headings), caption, layout)
    for axes, (name, heading) in zip(panels, headings.items(), strict=True):
        axes.axvline(0, color="black", linewidth=0.8)
        for index, other in enumerate(others):
            if (difference := section.estimate_difference(reference, other, name)) is None:
                continue
            axes.errorbar(
                100 * difference.mean,
                index,
                xerr=difference.interval and 100 * (difference.interval[1] - difference.mean),
                marker="o",
                markersize=layout.font_size / 2,
                color=plots.KNOWN_COLOR,
                markerfacecolor=None if difference.verdict in (HIGHER, LOWER) else "white",
            )
        axes.set_xlabel(f"Difference in {heading}, points")
    return figure


def _plot_before_and_after(section: Section, layout: Layout) -> Figure:
    caption = (
        f"Before (gray) and after adaptation (blue) on {section.description}. Bars are the "
        "standard error of the paired change."
    )
    headings = _get_plotted_headings(section)
    figure, panels = _make_group_panels(section.groups, len(headings), caption, layout)
    for axes, (name, heading) in zip(panels, headings.items(), strict=True):
        before, after = (
            _unpack_estimates([group.estimate_metric(key) for group in section.groups])[0]
            for key in (f"{name}_before", name)
        )
        gains = [group.estimate_adaptation_gain(name) for group in section.groups]
        rows = np.arange(len(gains))
        axes.plot(before, rows - 0.12, "o", color="gray")
        axes.errorbar(
            after, rows + 0.12, xerr=_unpack_estimates(gains)[1], fmt="o", color=_COLORS[0]
        )
        axes.set_xlabel(heading)
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.xaxis.set_major_formatter(plots.format_percent_tick)
    return figure


def _plot_settings_grid(section: Section, layout: Layout) -> Figure | None:
    """Plot metrics against a varied numeric setting, one line per combination of the others.

    Return None if no numeric setting is varied, or if every line would have one point.
    """
    values = {
        key: [group.first.settings.get(key) for group in section.groups] for key in section.varied
    }
    numeric = {
        key: sorted(set(key_values))  # type: ignore[type-var]
        for key, key_values in values.items()
        if not key.startswith(CODE_PREFIX)
        and all(type(value) in (int, float) for value in key_values)
    }
    if not numeric:
        return None
    key = max(numeric, key=lambda key: len(numeric[key]))
    lines: dict[str, list[Group]] = {}
    for group in sorted(section.groups, key=lambda group: group.first.settings[key]):
        other_keys = [other for other in section.varied if other != key]
        lines.setdefault(format_group_label(group.first, other_keys), []).append(group)
    if len(lines) == len(section.groups):
        return None
    headings = dict(list(_get_plotted_headings(section).items())[:2])
    caption = f"The effect of {key} on {section.description}: means ± one standard error."
    legend_height = 0.22 * math.ceil(len(lines) / _count_legend_columns(list(lines), layout))
    figure, panels = plots.make_figure(len(headings), caption, layout, extra_height=legend_height)
    for axes, (name, heading) in zip(panels, headings.items(), strict=True):
        combinations = zip(sorted(lines.items()), cycle(_COLORS), cycle(_MARKERS))
        for index, ((label, groups), color, marker) in enumerate(combinations):
            # Space evenly, as grids span wide ranges; offset so that error bars do not overlap.
            shift = 0.15 * (index - (len(lines) - 1) / 2) / len(lines)
            positions = [numeric[key].index(group.first.settings[key]) + shift for group in groups]
            means, errors = _unpack_estimates([group.estimate_metric(name) for group in groups])
            axes.errorbar(positions, means, errors, color=color, marker=marker, label=label)
        axes.set_xticks(range(len(numeric[key])), [f"{value:g}" for value in numeric[key]])
        axes.set(xlabel=key, ylabel=heading)
        axes.yaxis.set_major_formatter(plots.format_percent_tick)
    _add_legend(figure, panels[0].containers, sorted(lines), layout)
    return figure


def _select_anchor(section: Section, reference: str | None) -> Group:
    """Return the group with which curves are paired."""
    return section.baseline or section.select_reference(reference)


def _get_plotted_headings(section: Section) -> dict[str, str]:
    subcommand = section.first.verb
    names = [name for name in _PLOTTED_METRICS[subcommand] if section.has_metric(name)]
    return {name: COMPARED_METRICS[subcommand][name] for name in names or [section.primary_metric]}


def _draw_curve(
    axes: Axes, queries: np.ndarray, means: np.ndarray, errors: np.ndarray | None, style: Style
) -> None:
    axes.plot(queries, means, linewidth=1.2, markersize=3, **style)
    if errors is not None:
        low, high = means - errors, means + errors
        axes.fill_between(queries, low, high, color=style["color"], alpha=0.16, linewidth=0)


def _count_legend_columns(labels: Sequence[str], layout: Layout) -> int:
    return max(1, min(len(labels), layout.line_length // (max(map(len, labels)) + 7)))


def _add_legend(figure: Figure, handles: list[Any], labels: list[str], layout: Layout) -> None:
    figure.legend(
        handles,
        [textwrap.fill(label, layout.line_length - 8) for label in labels],
        loc="outside upper center",
        ncols=_count_legend_columns(labels, layout),
        frameon=False,
        handlelength=2.5,
        columnspacing=1,
    )


def _count_columns(axes: Axes) -> int:
    specification = axes.get_subplotspec()
    return specification.get_geometry()[1] if specification else 1


def _unpack_estimates(estimates: Sequence[Estimate | None]) -> tuple[np.ndarray, np.ndarray]:
    means = np.array([value and value.mean for value in estimates], float)
    return means, np.array([value and value.error for value in estimates], float)


def _make_group_panels(
    groups: Sequence[Group], panel_count: int, caption: str, layout: Layout
) -> tuple[Figure, list[Axes]]:
    labels = [textwrap.fill(group.label, layout.line_length // 3) for group in groups]
    line_count = 1 + max(label.count("\n") for label in labels)
    row_height = 0.8 + (0.06 + 0.16 * line_count) * len(groups)
    figure, panels = plots.make_figure(
        panel_count, caption, layout, min_panel_width=2.9, row_height=row_height
    )
    for index, axes in enumerate(panels):
        is_leftmost = index % _count_columns(axes) == 0
        axes.set_yticks(range(len(groups)), labels if is_leftmost else [""] * len(groups))
        axes.set_ylim(len(groups) - 0.5, -0.5)
    return figure, panels
