"""The differences between POSIX shells and those of Windows."""

import glob
import os
import re
import shlex
import sys
from collections.abc import Iterable

IS_WINDOWS = sys.platform == "win32"


def quote_argument(argument: object) -> str:
    """Quote `argument` for a command that the user pastes into this platform's shell."""
    text = str(argument)
    if not IS_WINDOWS:
        return shlex.quote(text)
    # cmd.exe does not recognize single quotes, and a Windows path cannot contain double quotes.
    if re.fullmatch(r"[\w.:\\/+-]+", text):
        return text
    # Backslashes before the closing quote would escape it.
    return '"{}"'.format(re.sub(r"\\+$", r"\g<0>\g<0>", text))


def expand_arguments(arguments: Iterable[str]) -> list[str]:
    """Expand `~` and wildcards on Windows, whose shells leave that to the program."""
    if not IS_WINDOWS:
        return list(arguments)
    expanded = []
    for argument in arguments:
        path = os.path.expanduser(argument) if argument[:2] in ("~/", "~\\") else argument  # noqa: PTH111
        # Brackets are ordinary characters in Windows wildcards.
        matches = glob.glob(path.replace("[", "[[]")) if {"*", "?"} & set(path) else []  # noqa: PTH207
        expanded += sorted(matches) or [path]
    return expanded
