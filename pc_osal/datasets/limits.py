"""Checks of a file's declared sizes before allocation. Error messages omit the file path."""

from pc_osal.errors import InputError

MAX_FILE_BYTES = 2 * 2**30
MAX_SAMPLES = 1_000_000
"""The maximum sample count of a project or a file."""


def require_size_within_limit(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"has {size:,} bytes, more than the limit of {MAX_FILE_BYTES / 2**30:g} GiB; split or "
            "simplify it"
        )


def require_declared_count(declared: int, actual: int, unit: str = "points") -> None:
    """Raise `InputError` if the `actual` count of `unit` is below the `declared` count."""
    if actual < declared:
        raise InputError(
            f"is truncated: it declares {declared:,} {unit} but holds {actual:,}; copy or "
            "export it again"
        )
