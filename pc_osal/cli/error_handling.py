"""The conversion of expected exceptions to messages and exit codes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pc_osal.errors import InputError, format_error


@contextmanager
def exit_on_error(command: str) -> Iterator[None]:
    """Exit with one line, prefixed by `command`, on an input or system error or Ctrl+C."""
    try:
        try:
            yield
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # The reading process, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (InputError, OSError, MemoryError) as error:
        sys.exit(f"{command}: {format_error(error)}")
    except KeyboardInterrupt:
        print(f"{command}: interrupted.", file=sys.stderr)
        sys.exit(130)
