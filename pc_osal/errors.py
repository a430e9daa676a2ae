"""The user-facing exception, error formatting and argument validation."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

DISK_FULL_MESSAGE = (
    "This operation was not saved; earlier operations are intact. Free some disk space and retry."
)
_WINDOWS_SHARING_ERRORS = (5, 32, 33)
"""Access denied, which replacing an open file raises, and sharing and lock violations."""


class InputError(ValueError):
    """Invalid input. The message names the file or setting, the cause and any known remedy."""


def format_error(error: Exception) -> str:
    """Return a user-facing message for an `InputError`, `OSError` or `MemoryError`."""
    if isinstance(error, MemoryError):
        return "There is not enough free memory for this operation. Earlier operations are saved."
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    cause = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{cause} {DISK_FULL_MESSAGE}"
    if getattr(error, "winerror", None) in _WINDOWS_SHARING_ERRORS:
        return f"{cause} If another program has the file open, close it and retry."
    return cause


def summarize_error(error: Exception, max_length: int = 100) -> str:
    """Return the message of a library's `error` on one line, or its type if it has no message."""
    return " ".join(str(error).split())[:max_length] or type(error).__name__


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `choices` to `word`; empty if none is near."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(word.casefold(), choices_by_casefold, n=1)
    return f" Did you mean '{choices_by_casefold[matches[0]]}'?" if matches else ""


def require_choice(setting: str, value: str, choices: Iterable[str]) -> None:
    """Raise `InputError`, naming `setting`, unless `value` is in `choices`."""
    choices = list(choices)
    if value not in choices:
        raise InputError(
            f"{setting}={value} is not one of {', '.join(choices)}."
            f"{format_suggestion(value, choices)}"
        )


def require_at_least(setting: str, value: float, minimum: float) -> None:
    """Raise `InputError`, naming `setting`, if `value` is below `minimum` or is NaN."""
    if not value >= minimum:
        raise InputError(f"{setting} must be at least {minimum}; got {value}.")


def require_format_version(path: object, actual: object, expected: int) -> None:
    """Raise `InputError` unless the `actual` format version of `path` equals `expected`."""
    if actual != expected:
        raise InputError(
            f"{path} has format version {actual}; expected version {expected}. Upgrade pc-osal."
        )
