"""Resolution of a published data set's files from any of its directories."""

import os
from pathlib import Path

from pc_osal.errors import InputError


def require_release(name: str, root: Path, *candidate_paths: str) -> Path:
    """Return the first of `candidate_paths` that exists.

    `root` is the directory that a candidate is relative to, or any directory along the candidate.
    """
    directory = Path(os.path.normpath(root.absolute()))
    for parts in (Path(candidate).parts for candidate in candidate_paths):
        for depth in range(len(parts) + 1):
            path = directory.joinpath(*parts[depth:])
            if directory.parts[len(directory.parts) - depth :] == parts[:depth] and path.exists():
                return path
    raise InputError(
        f"{root} contains no release of {name}: expected {candidate_paths[0]}. Omit the root to "
        "download it. For custom images, use the data set 'folder'."
    )
