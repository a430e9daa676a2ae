"""Checks that an output replaces only an earlier output of the same kind."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pc_osal.errors import InputError
from pc_osal.storage.archives import read_description
from pc_osal.storage.files import compute_file_digest, get_cache_directory

BACKUP_NAME = "labels.backup.csv"
_MAX_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class TableKind:
    """A kind of CSV output, recognized by its header."""

    name: str
    required_columns: tuple[str, ...]
    """The columns that every release has written."""
    optional_columns: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.required_columns + self.optional_columns

    def require_replaceable(self, path: str | Path) -> None:
        """Raise InputError unless `path` is a CSV name that is unused or holds this kind."""
        path = Path(path)
        if path.is_dir() or path.suffix.lower() != ".csv":
            raise InputError(f"The table path must be a file name that ends in .csv; got {path}.")
        if path.name.lower() == BACKUP_NAME:
            raise InputError(
                f"{path}: {BACKUP_NAME} is reserved for the label backup."
                " Specify another file name."
            )
        if _has_content(path):
            with path.open("rb") as file:
                line = file.readline(_MAX_HEADER_BYTES).decode("utf-8-sig", "replace")
            if not set(self.required_columns) <= set(line.strip().split(",")) <= set(self.columns):
                raise _create_overwrite_error(path, f"{self.name} table")


def require_replaceable_model(path: Path) -> None:
    """Raise InputError if `path` holds anything but a model file, or is an experiment's model."""
    from pc_osal.evaluation.results import MODEL_FILE, RESULTS_FILE

    if path.is_dir():
        raise InputError(f"The model path must be a file name, such as model.npz; got {path}.")
    if path.name == MODEL_FILE and path.with_name(RESULTS_FILE).exists():
        raise InputError(
            f"{path} belongs to the experiment in its directory. Specify another file."
        )
    with suppress(InputError):
        if not _has_content(path) or "calibration" in read_description(path):
            return
    raise _create_overwrite_error(path, "model file")


def require_replaceable_sheet(path: Path) -> None:
    """Raise InputError if `path` holds anything but a contact sheet from `register_sheet`."""
    if _has_content(path) and not _get_sheet_marker(path).exists():
        raise _create_overwrite_error(path, "contact sheet")


def register_sheet(path: Path) -> None:
    """Record the digest of the contact sheet `path` in the user's cache."""
    with suppress(OSError):  # An unregistered sheet is merely protected from replacement.
        marker = _get_sheet_marker(path)
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _get_sheet_marker(path: Path) -> Path:
    return get_cache_directory() / "contact-sheets" / compute_file_digest(path)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _create_overwrite_error(path: Path, kind: str) -> InputError:
    return InputError(
        f"{path} exists and is not an earlier {kind}, so it was not replaced. Specify another"
        " file, or delete this one first."
    )
