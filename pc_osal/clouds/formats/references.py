"""Resolution of the references from a shape file to other files, restricted to the pool."""

from pathlib import Path
from urllib.parse import unquote


def resolve_reference(reference: str, path: Path, root: Path) -> Path | None:
    """Return the regular file under `root` that `reference` in the file `path` names, else None.

    A URL or an absolute path is never resolved. A symbolic link must point into `root`, or into
    the directory of the target of `path`, as in a pool that consists of links.
    """
    for name in dict.fromkeys((unquote(reference), reference)):
        name = name.replace("\\", "/")
        if ":" in name or "\0" in name or name.startswith("/"):
            continue
        candidate = path.parent / name
        try:
            target = candidate.resolve()
            directories = root.resolve(), path.resolve().parent
            if any(map(target.is_relative_to, directories)) and target.is_file():
                return candidate
        except OSError:  # Python 3.12 raises this for a name that is too long.
            continue
    return None
