"""Markdown tables, printed row by row, so that an interrupted run keeps its measurements."""

import math


class Table:
    """A table whose first `text_column_count` columns are text, and the rest numeric."""

    def __init__(self, *headers: str, text_column_count: int = 1) -> None:
        print()
        self.print_row(*headers)
        print(
            "|" + "---|" * text_column_count + "--:|" * (len(headers) - text_column_count),
            flush=True,
        )

    def print_row(self, *cells: str | float) -> None:
        texts = [cell if isinstance(cell, str) else format_number(cell) for cell in cells]
        print(f"| {' | '.join(texts)} |", flush=True)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all of its integer digits."""
    if isinstance(value, int) or value <= 0:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(float(f'{value:.3g}'))))}f}"


def format_ratio(baseline: float, library: float) -> str:
    return f"{baseline / library:,.1f}x" if library > 0 else ""


def format_with_ratio(baseline: float, library: float) -> str:
    return f"{format_number(baseline)} ({format_ratio(baseline, library)})"
