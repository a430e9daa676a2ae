"""Extraction of ZIP archives within the size limits."""

import shutil
import zipfile
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from pc_osal.clouds.formats.catalog import SIDE_FILE_SUFFIXES
from pc_osal.clouds.formats.side_files import exclude_side_files
from pc_osal.datasets.discovery import FileFormats, discover_files, is_ignored_name
from pc_osal.datasets.limits import MAX_FILE_BYTES
from pc_osal.errors import InputError, summarize_error

MAX_MEMBERS = 100_000


class ShapeArchive(NamedTuple):
    directory: Path
    files: dict[str, Path]
    """The extracted shape files, by their name in the archive."""
    errors: list[str]
    """The causes for the members that are damaged or of another format."""


@contextmanager
def open_shape_archive(path: Path, suffixes: Container[str]) -> Iterator[ShapeArchive]:
    """Extract the ZIP file `path`, which must have a shape file with one of `suffixes`."""
    causes: dict[str, str] = {}
    with extract_archive(path, causes) as directory:
        formats = FileFormats(suffixes, "", {}, SIDE_FILE_SUFFIXES, exclude_side_files)
        files, unread = discover_files([directory], formats)
        errors = [f"member {name!r} {cause}" for name, cause in causes.items()]
        if counts := Counter(file.suffix.lower() or "without an extension" for file in unread):
            summary = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(8))
            errors.append(
                f"has members of formats that are not read ({summary}); unpack it, and convert "
                "any shapes among them to PLY, OBJ, STL or GLB"
            )
        if not files:
            raise InputError(errors[0] if errors else "holds no shape files")
        names = (file.relative_to(directory).as_posix() for file in files)
        yield ShapeArchive(directory, dict(zip(names, files, strict=True)), errors)


def require_members_within_limits(archive: zipfile.ZipFile) -> None:
    """Validate the declared sizes, beyond which `zipfile` does not decompress a member."""
    members = archive.infolist()
    if (size := sum(member.file_size for member in members)) > MAX_FILE_BYTES:
        raise InputError(
            f"has {size:,} bytes when unpacked, more than the limit of "
            f"{MAX_FILE_BYTES / 2**30:g} GiB; unpack or split it"
        )
    if len(members) > MAX_MEMBERS:
        raise InputError(
            f"has {len(members):,} members, more than the limit of {MAX_MEMBERS:,}; unpack it"
        )


@contextmanager
def extract_archive(path: Path, errors: dict[str, str] | None = None) -> Iterator[Path]:
    """Yield a temporary directory with the members of the ZIP file `path`.

    No member is a link or lies outside the directory. A damaged or encrypted member is left out,
    and its cause is stored in `errors` under its name.
    """
    with zipfile.ZipFile(path) as archive, TemporaryDirectory(prefix="pc-osal-") as name:
        require_members_within_limits(archive)
        for member in archive.infolist():
            # Some Windows programs separate directories with backslashes.
            parts = member.filename.replace("\\", "/").split("/")
            target = Path(name, *(part.replace(":", "_") for part in parts if part != ".."))
            if not parts[-1] or any(is_ignored_name(part) for part in parts if part.strip(".")):
                continue
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as destination:
                    shutil.copyfileobj(source, destination)
            except Exception as error:  # Each decompressor has its own exception types.
                if target.is_file():
                    target.unlink()
                if errors is not None:
                    cause = f"is damaged or cannot be unpacked ({summarize_error(error)})"
                    errors[member.filename] = "is encrypted" if member.flag_bits & 1 else cause
        yield Path(name)
