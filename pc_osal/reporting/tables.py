"""Formatting of tables of estimates as CSV, Markdown and LaTeX."""

import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pc_osal.reporting.statistics import HIGHER, LOWER, WITHIN_NOISE, Estimate
from pc_osal.storage.files import write_csv

Row = dict[str, Any]

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # After a row's closing backslashes, LaTeX would parse these as options.
    "[": "{[}",
    "*": "{*}",
}
_LATEX_PREAMBLE = "% Requires \\usepackage{booktabs,graphicx}."
_CHARACTER_WIDTH, _COLUMN_GAP = 0.055, 0.11
"""In inches, for estimating the width of a LaTeX table."""
DEFAULT_COLUMN_WIDTH = 3.25
# Between letters or digits an underscore is plain text.
_MARKDOWN_SPECIAL_PATTERN = re.compile(
    r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."
)


def format_text(value: Any) -> str:
    return "" if value is None else str(value)


def format_percent(value: Estimate | None) -> str:
    if value is None:
        return ""
    return f"{100 * value.mean:.2f}" + _format_error(value)


def format_gap(value: Estimate | None) -> str:
    if value is None:
        return ""
    return f"{100 * value.mean:+.2f}" + _format_error(value)


def format_difference(value: Estimate | None) -> str:
    """Format a difference with its interval, and with its verdict if it is not significant."""
    if value is None:
        return ""
    cell = f"{100 * value.mean:+.2f}"
    if value.interval is not None:
        cell += " ({:+.2f} to {:+.2f})".format(*(100 * end for end in value.interval))
    return cell if value.verdict in (HIGHER, LOWER) else f"{cell} {value.verdict}"


def format_test(value: Estimate | None) -> str:
    """Format a difference with its adjusted p-value, or with the reason that it has none."""
    if value is None:
        return ""
    is_tested = value.verdict in (HIGHER, LOWER, WITHIN_NOISE)
    return f"{100 * value.mean:+.2f} ({format_p_value(value) if is_tested else value.verdict})"


def format_p_value(value: Estimate) -> str:
    p_value = value.adjusted_p_value or 0
    return "p<0.001" if p_value < 0.001 else f"p={p_value:.3f}"


def format_seconds(value: Estimate | None) -> str:
    return "" if value is None else f"{value.mean:,.{1 if value.mean < 100 else 0}f}"


def _format_error(value: Estimate) -> str:
    return "" if value.error is None else f" ± {100 * value.error:.2f}"


@dataclass(frozen=True)
class Column:
    key: str
    heading: str
    format_cell: Callable[[Any], str] = format_text
    select_best: Callable[..., Any] | None = None
    """`max` or `min`, if LaTeX should set the best of the column's estimates in bold."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    rows: list[Row]
    caption: str = ""

    def format_cells(self, format_best: Callable[[str], str] = str) -> list[list[str]]:
        """Return the header row and the formatted rows, omitting empty columns."""
        columns = []
        for column in self.columns:
            values = [row.get(column.key) for row in self.rows]
            cells = [column.format_cell(value) for value in values]
            if column.select_best and sum(map(bool, values)) > 1:
                best = column.select_best(value.mean for value in values if value)
                cells = [
                    format_best(cell) if value and value.mean == best else cell
                    for cell, value in zip(cells, values, strict=True)
                ]
            if any(cells):
                columns.append([column.heading, *cells])
        return [list(row) for row in zip(*columns, strict=True)]


def format_markdown(table: Table, notes: Sequence[str] = ()) -> str:
    headings, *rows = ([_escape_markdown(cell) for cell in row] for row in table.format_cells())
    lines = [headings, ["---"] + ["--:"] * (len(headings) - 1), *rows]
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"### {_escape_markdown(table.title)}\n\n{body}" + "".join(
        f"\n{_escape_markdown(note)}\n" for note in notes
    )


def format_latex(
    table: Table, label: str, notes: Sequence[str] = (), column_width: float | None = None
) -> str:
    """Return `table` as a booktabs float, across two columns if wider than `column_width`."""
    cells, marked_cells = table.format_cells(), table.format_cells("{}*".format)
    cells[0] = marked_cells[0] = [heading[0].upper() + heading[1:] for heading in cells[0]]
    line_lists = [
        [
            textwrap.wrap(heading, max(9, len(heading) * 2 // 3), break_long_words=False)
            for heading in cells[0]
        ],
        *(
            [[label], *(re.split(r" (?=\()|(?<=\)) ", cell) for cell in row)]
            for label, *row in cells[1:]
        ),
    ]
    width = sum(
        _CHARACTER_WIDTH * max(len(line) for lines in column for line in lines) + _COLUMN_GAP
        for column in zip(*line_lists, strict=True)
    )
    environment = "table*" if width > (column_width or DEFAULT_COLUMN_WIDTH) else "table"
    rows = [
        " & ".join(map(_format_latex_cell, row_lines, map(str.__ne__, row, marked_row))) + r" \\"
        for row_lines, row, marked_row in zip(line_lists, cells, marked_cells, strict=True)
    ]
    lines = [
        _LATEX_PREAMBLE,
        rf"\begin{{{environment}}}[t]",
        r"\centering\small\setlength{\tabcolsep}{4pt}",
        rf"\caption{{{_escape_latex(' '.join([table.caption, *notes]))}}}",
        rf"\label{{tab:{label}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}",
        *(r"\toprule", rows[0], r"\midrule", *rows[1:], r"\bottomrule"),
        r"\end{tabular}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def format_latex_figure(name: str, caption: str, is_wide: bool) -> str:
    """Return a float for the file `name`.pdf; if `is_wide`, it spans two columns."""
    environment = "figure*" if is_wide else "figure"
    lines = [
        rf"\begin{{{environment}}}[t]",
        rf"\centering\includegraphics[width=\linewidth]{{{name}.pdf}}",
        rf"\caption{{{_escape_latex(caption)}}}",
        rf"\label{{fig:{name}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"


def _format_latex_cell(lines: Sequence[str], is_bold: bool) -> str:
    text = r"\\".join(re.sub(r"(?<!\w)-(?=\d)", "$-$", _escape_latex(line)) for line in lines)
    if len(lines) > 1:
        text = rf"\begin{{tabular}}{{@{{}}r@{{}}}}{text}\end{{tabular}}"
    return rf"\textbf{{{text}}}" if is_bold else text


def write_estimates_csv(
    path: Path, rows: Sequence[Row], difference_keys: Sequence[str] = ()
) -> None:
    """Write `rows` unrounded, with each estimate expanded to its mean and standard error.

    An estimate whose key is in `difference_keys` also gets its interval, p-values and verdict.
    """
    flat_rows = []
    for row in rows:
        flat: Row = {}
        for key, value in row.items():
            if not isinstance(value, Estimate):
                flat[key] = value
                continue
            flat |= {key: value.mean, f"{key}_se": value.error}
            if key in difference_keys:
                low, high = value.interval or (None, None)
                flat |= {f"{key}_low": low, f"{key}_high": high, f"{key}_verdict": value.verdict}
                flat |= {f"{key}_p": value.p_value, f"{key}_p_adjusted": value.adjusted_p_value}
        flat_rows.append(flat)
    header = list(dict.fromkeys(key for flat in flat_rows for key in flat))
    write_csv(path, header, ([flat.get(key) for key in header] for flat in flat_rows))


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_PATTERN.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in " ".join(text.split()))
