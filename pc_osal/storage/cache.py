"""Cache locking and error logging. A cache failure causes recomputation, never a lost result."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from pc_osal.storage.files import get_cache_directory, remove_partial_files

_log = logging.getLogger(__name__)


@contextmanager
def lock_cache_file(path: Path) -> Iterator[bool]:
    """Lock `path` exclusively and remove its partial files; yield False on `OSError`."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
            remove_partial_files(path.parent, path.stem)
        except OSError as error:
            log_cache_error(error)
            is_usable = False
        else:
            is_usable = True
        yield is_usable


def replace_cache_file(path: Path, write_file: Callable[[Path], object]) -> None:
    """Call `write_file(path)` for a `path` named `KIND.KEY.SUFFIX`, deleting those of other keys.

    An `OSError` is ignored, because a failed write only causes a later recomputation.
    """
    with suppress(OSError):
        for outdated_path in path.parent.glob(f"{path.name.partition('.')[0]}.*"):
            outdated_path.unlink(missing_ok=True)
        write_file(path)


def log_cache_error(error: OSError) -> None:
    """Log `error` as a warning, once per cache directory and cause."""
    _log_cache_error_once(str(get_cache_directory()), error.strerror or str(error))


@cache
def _log_cache_error_once(directory: str, cause: str) -> None:
    _log.warning(
        "Cannot use the cache directory %s (%s). Set PC_OSAL_CACHE to another directory.",
        directory,
        cause,
    )
