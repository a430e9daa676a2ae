"""`pc-osal report`: a comparison of runs, as a page, figures, tables and one compact file."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pc_osal.errors import InputError, require_choice
from pc_osal.reporting import comparison_tables, plots, tables
from pc_osal.reporting.comparison_plots import plot_chapter
from pc_osal.reporting.conclusions import describe_section
from pc_osal.reporting.grouping import group_runs
from pc_osal.reporting.groups import Chapter, Section
from pc_osal.reporting.pages import render_template
from pc_osal.reporting.runs import find_runs, write_compact
from pc_osal.reporting.tables import Row, Table
from pc_osal.storage.files import write_atomically, write_text

PAGE_FILE = "comparison.html"
COMPACT_FILE = "runs.jsonl"

MAX_GROUP_COUNT = 100
"""The limit per section, because every pair of groups is compared."""

_INCHES_PER_UNIT = {"in": 1, "cm": 1 / 2.54, "mm": 1 / 25.4, "pt": 1 / 72.27}
_MIN_COLUMN_WIDTH, _MAX_COLUMN_WIDTH = 2, 20
_PAPER_FONT_SIZE = 8

_log = logging.getLogger(__name__)


def report(
    *paths: str | Path,
    out: str | Path | None = None,
    accuracies: Sequence[float] = (),
    reference: str | None = None,
    names: Mapping[str, str] | None = None,
    column_width: float | str | None = None,
) -> Path:
    """Compare the finished runs under `paths`, and return the path of the HTML page.

    Args:
        paths: Directories to search, or the `runs.jsonl` files of earlier reports.
        out: The output directory. By default it is `report` inside the input directory if there is
            only one, and otherwise inside the working directory.
        accuracies: Target accuracies in (0, 1]; a table gives the query count that reaches each.
        reference: The method or group label that the others are compared with; by default the best.
        names: Display names for methods, group labels and data sets, such as `{"badge": "BADGE"}`.
        column_width: The width of a paper's column, in inches or as a string in `in`, `cm`, `mm` or
            `pt`. The figure files then have that width, 8-point text and no caption of their own.
    """
    sources = [Path(path).expanduser() for path in paths]
    for accuracy in accuracies:
        if not 0 < accuracy <= 1:
            raise InputError(
                f"accuracies must be fractions in (0, 1], such as 0.9; got {accuracy:g}."
            )
    width = None if column_width is None else _parse_column_width(column_width)
    chapters, notes = _load_chapters(sources, reference, names or {})
    if out is None:
        out = sources[0] / "report" if len(sources) == 1 and sources[0].is_dir() else "report"
    output_directory = Path(out).expanduser()
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"out={output_directory} is a file; expected a directory for the report.")
    sections = [section for chapter in chapters for section in chapter.sections]
    for note in notes + [
        f"{section.title}: {note}" for section in sections for note in section.notes
    ]:
        _log.warning("%s", note)

    runs = [run for section in sections for group in section.groups for run in group.runs.values()]
    write_compact(output_directory / COMPACT_FILE, runs)
    conclusions = {section.title: describe_section(section, reference) for section in sections}
    stems = _build_file_stems(chapters)
    tables_by_title = _write_tables(
        output_directory, sections, accuracies, reference, conclusions, stems, width
    )
    images_by_title = _write_figures(output_directory, chapters, reference, stems, width)
    page = render_template(
        "comparison.html",
        chapters=chapters,
        runs=runs,
        notes=notes,
        conclusions=conclusions,
        tables_by_title=tables_by_title,
        images_by_title=images_by_title,
        get_shared_settings=_get_shared_settings,
    )
    write_text(output_directory / PAGE_FILE, page)
    return output_directory / PAGE_FILE


def _parse_column_width(value: float | str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *(in|cm|mm|pt)?", str(value).strip().lower())
    width = float(match[1]) * _INCHES_PER_UNIT[match[2] or "in"] if match else 0
    if not _MIN_COLUMN_WIDTH <= width <= _MAX_COLUMN_WIDTH:
        raise InputError(
            f"column_width must be from {_MIN_COLUMN_WIDTH} to {_MAX_COLUMN_WIDTH} inches, as in "
            f"3.25, 8.5cm or 241pt; got {value}."
        )
    return width


def _load_chapters(
    sources: list[Path], reference: str | None, names: Mapping[str, str]
) -> tuple[list[Chapter], list[str]]:
    runs, skip_notes = find_runs(sources)
    if not runs:
        locations = ", ".join(map(str, sources[:3])) or "an empty list of paths"
        hint = (
            skip_notes[0]
            if skip_notes
            else f"Expected run directories, or a report's {COMPACT_FILE}."
        )
        raise InputError(f"Found no finished run in {locations}. {hint}")
    chapters, duplicate_notes = group_runs(runs, names)
    sections = [section for chapter in chapters for section in chapter.sections]
    for section in sections:
        if len(section.groups) > MAX_GROUP_COUNT:
            raise InputError(
                f"{section.title} has {len(section.groups)} groups of settings; a report "
                f"compares at most {MAX_GROUP_COUNT}. Pass fewer run directories."
            )
    groups = [group for section in sections for group in section.groups]
    group_names = dict.fromkeys(name for group in groups for name in group.names)
    if reference is not None:
        require_choice("reference", reference, group_names)
    data_names = dict.fromkeys(run.settings.get("data.name", "own data") for run in runs)
    for name in names:
        require_choice("a key of names", name, group_names | data_names)
    return chapters, skip_notes + duplicate_notes


def _write_tables(
    output_directory: Path,
    sections: list[Section],
    accuracies: Sequence[float],
    reference: str | None,
    conclusions: dict[str, list[str]],
    stems: dict[str, str],
    column_width: float | None,
) -> dict[str, dict[str, Table]]:
    """Write the CSV, Markdown and LaTeX files; return the tables by section title and name."""
    rows_by_file: dict[str, list[Row]] = defaultdict(list)
    tables_by_title = {}
    for section in sections:
        rows = comparison_tables.build_csv_rows(section, accuracies)
        for name, file_rows in rows.items():
            rows_by_file[name] += file_rows
        reference_group = section.select_reference(reference)
        section_tables = {
            "summary": comparison_tables.build_summary_table(section, rows["summary"]),
            "cost": comparison_tables.build_cost_table(section, rows["summary"], accuracies),
        }
        if rows["differences"]:
            section_tables["differences"] = comparison_tables.build_differences_table(
                section, reference_group
            )
        if rows.get("reach"):
            section_tables["reach"] = comparison_tables.build_reach_table(
                section, rows["reach"], reference_group
            )
            section_tables["reach_matrix"] = comparison_tables.build_reach_matrix(
                section, rows["reach"]
            )
        tables_by_title[section.title] = section_tables

    for name, file_rows in rows_by_file.items():
        if file_rows:
            tables.write_estimates_csv(
                output_directory / f"{name}.csv", file_rows, comparison_tables.DIFFERENCE_KEYS
            )
    for name in {name for section_tables in tables_by_title.values() for name in section_tables}:
        markdown, latex = [], []
        for section in sections:
            if table := tables_by_title[section.title].get(name):
                notes = section.notes if name == "summary" else []
                paragraphs = conclusions[section.title] if name == "summary" else []
                markdown.append(tables.format_markdown(table, paragraphs + notes))
                label = f"{stems[section.title]}-{name}"
                latex.append(tables.format_latex(table, label, notes, column_width))
        write_text(output_directory / f"{name}.md", "\n".join(markdown))
        write_text(output_directory / f"{name}.tex", "\n".join(latex))
    return tables_by_title


def _build_file_stems(chapters: list[Chapter]) -> dict[str, str]:
    """Return a distinct prefix for file names and LaTeX labels, by chapter and section title."""
    stems, counts = {}, Counter[str]()
    for chapter in chapters:
        first = chapter.sections[0].first
        keys = "data.name", "unknowns.name", "preset.name", "test_shift"
        parts = first.verb, *map(first.settings.get, keys)
        stem = re.sub(r"[^\w-]", "_", "-".join(str(part) for part in parts if part))[:100]
        counts[stem] += 1
        stems[chapter.title] = stem = f"{stem}-{counts[stem]}" if counts[stem] > 1 else stem
        for section in chapter.sections:
            stems[section.title] = f"{stem}-{section.ratio or 'named'}"
    return stems


def _write_figures(
    output_directory: Path,
    chapters: list[Chapter],
    reference: str | None,
    stems: dict[str, str],
    column_width: float | None,
) -> dict[str, dict[str, plots.Picture]]:
    """Write the PNG, PDF and LaTeX files; return the pictures by chapter or section, and name."""
    file_layout = (
        plots.Layout(column_width, _PAPER_FONT_SIZE, False) if column_width else plots.SCREEN
    )
    images: dict[tuple[str, str], dict[plots.Layout, bytes]] = defaultdict(dict)
    floats = []
    for layout, chapter in product(
        dict.fromkeys([plots.SCREEN, plots.PHONE, file_layout]), chapters
    ):
        with layout.use_style():
            for section, kind, figure in plot_chapter(chapter, reference, layout):
                title = (section or chapter).title
                name = f"{stems[title]}-{kind}"
                images[title, name][layout] = png = plots.encode_png(figure)
                if layout is file_layout:
                    _write_figure_files(output_directory, name, figure, png)
                    floats.append(
                        tables.format_latex_figure(name, str(figure.get_label()), not column_width)
                    )
    write_text(output_directory / "figures.tex", "\n".join(floats))
    pictures: dict[str, dict[str, plots.Picture]] = defaultdict(dict)
    for (title, name), pngs in images.items():
        pictures[title][name] = plots.Picture(pngs[plots.SCREEN], pngs[plots.PHONE])
    return pictures


def _write_figure_files(output_directory: Path, name: str, figure: Figure, png: bytes) -> None:
    with write_atomically(output_directory / f"{name}.png") as temporary_path:
        temporary_path.write_bytes(png)
    # Reuse the layout of the PNG, because computing it takes most of the time.
    figure.set_layout_engine("none")
    with write_atomically(output_directory / f"{name}.pdf") as temporary_path:
        figure.savefig(temporary_path, metadata={"CreationDate": None})


def _get_shared_settings(section: Section) -> dict[str, Any]:
    varying_keys = {*section.varied, section.first.method_key, "seed", "split"}
    return {key: value for key, value in section.first.settings.items() if key not in varying_keys}
