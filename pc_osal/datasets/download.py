"""Atomic, checksum-verified downloads of data sets into the cache."""

import shutil
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from pc_osal.errors import InputError
from pc_osal.storage.files import get_cache_directory


@dataclass(frozen=True)
class Archive:
    """A downloadable .zip or .tar.gz file."""

    name: str
    url: str
    checksum: str
    algorithm: str = "sha256"


def download_archive(archive: Archive, progress: bool = False) -> Path:
    """Download and extract `archive` unless it is cached, and return its directory."""

    def fetch_archive(directory: Path) -> None:
        import pooch

        unpack = pooch.Unzip if archive.url.endswith(".zip") else pooch.Untar
        checksum = f"{archive.algorithm}:{archive.checksum}"
        processor = unpack(extract_dir=directory.name)
        pooch.retrieve(
            archive.url, checksum, "archive", directory.parent, processor, None, progress
        )

    manual_instructions = (
        f"Fetch {archive.url} by hand ({archive.algorithm.upper()} {archive.checksum}), unpack it"
    )
    return ensure_downloaded(archive.name, fetch_archive, manual_instructions)


def ensure_downloaded(name: str, fetch: Callable[[Path], object], manual_instructions: str) -> Path:
    """Return the download directory `name`, creating it with `fetch` if it does not exist.

    Args:
        fetch: Creates the directory that it is passed, and verifies the contents.
        manual_instructions: Included in the error message if `fetch` fails.
    """
    directory = get_cache_directory() / "downloads" / name
    if directory.is_dir():
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging = directory.with_name(f".{name}.partial")
    with FileLock(get_cache_directory() / "downloads.lock"):
        if directory.is_dir():
            return directory
        shutil.rmtree(staging, ignore_errors=True)
        try:
            fetch(staging / "unpacked")
            (staging / "unpacked").rename(directory)
        except (OSError, ValueError, RuntimeError, zipfile.BadZipFile, tarfile.TarError) as error:
            raise InputError(
                f"Could not download {name}: {error}\n{manual_instructions}, and pass that "
                "directory as data.root."
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return directory
