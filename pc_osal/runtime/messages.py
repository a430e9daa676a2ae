"""Formatting of counts, lists, tables and file names in messages."""

from collections.abc import Callable, Sequence

_MAX_LISTED_LINES = 50


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(lines: Sequence[object], max_count: int | None = _MAX_LISTED_LINES) -> str:
    """Return the first `max_count` of `lines`, indented, to append after a colon."""
    formatted = [f"\n  {line}" for line in lines[:max_count]]
    if len(formatted) < len(lines):
        formatted.append(f"\n  and {len(lines) - len(formatted):,} more")
    return "".join(formatted)


def format_names(names: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `names` on one line, and the number of the others."""
    remainder = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_table(
    rows: Sequence[Sequence[str]], justify_cell: Callable[[str, int], str] = str.rjust
) -> str:
    """Align the columns of `rows`: the first on the left, and the others by `justify_cell`."""
    name_width, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join(
        "  ".join([name.ljust(name_width), *map(justify_cell, cells, widths)]).rstrip()
        for name, *cells in rows
    )


def escape_surrogates(source: str) -> str:
    """Backslash-escape the surrogates that represent a file name's undecodable bytes."""
    return source.encode("utf-8", "backslashreplace").decode()
