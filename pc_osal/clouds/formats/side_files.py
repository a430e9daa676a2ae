"""The files that belong to a shape file: materials, textures, buffers and attribute arrays."""

import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from html import unescape
from pathlib import Path

from pc_osal.clouds.formats.materials import find_material_libraries, find_texture_references
from pc_osal.clouds.formats.references import resolve_reference
from pc_osal.datasets.limits import MAX_FILE_BYTES

POSITION_NAMES = ("coord", "coords", "coordinates", "points", "xyz", "pos", "positions", "vertices")
_ATTRIBUTE = (
    r"(colou?r|rgb|normal|intensity|strength|segment|instance|label|feat|feature|face|triangle)"
    r"s?\d*"
)
_ATTRIBUTE_STEM = re.compile(rf"(.*[-_.])?{_ATTRIBUTE}", re.IGNORECASE)
_DAE_IMAGE = re.compile(rb"<init_from>\s*(?:<ref>)?([^<]+)<")
_FBX_IMAGE = re.compile(rb'RelativeFilename(?:S.{4}|: *")([^"\x00-\x1f]{1,400}\.\w{3,4})\b', re.S)


def exclude_side_files(files: Iterable[Path]) -> list[Path]:
    """Return `files` without attribute arrays and without the buffers of its glTF files."""
    files = list(files)
    has_buffers = any(path.suffix.lower() == ".bin" for path in files)
    buffers = _find_buffers(files) if has_buffers else {}
    return [
        path
        for path in files
        if not (buffers and _normalize_path(path) in buffers) and not _find_position_file(path)
    ]


def find_main_file(path: Path) -> Path | None:
    """Return the shape file near `path` whose buffer or attribute array `path` is, else None."""
    if path.suffix.lower() != ".bin":
        return _find_position_file(path)
    directory = path.absolute().parent
    return _find_directory_buffers(directory, directory.stat().st_mtime_ns).get(
        _normalize_path(path)
    )


@lru_cache(maxsize=16)
def _find_directory_buffers(directory: Path, _modification_time: int) -> dict[str, Path]:
    return _find_buffers(directory.glob("*.[gG][lL][tT][fF]"))


def _find_buffers(files: Iterable[Path]) -> dict[str, Path]:
    """Return the glTF file among `files` that refers to each side file."""
    return {
        _normalize_path(side_file): path
        for path in files
        if path.suffix.lower() in (".gltf", ".glb")
        for side_file in find_side_files(path, Path(path.absolute().anchor))
    }


def _normalize_path(path: Path) -> str:
    return os.path.normpath(path.absolute())


def _find_position_file(path: Path) -> Path | None:
    """Return the NPY file of the points whose colors, normals or labels `path` holds, else None.

    Examples are `coord.npy` for `color.npy`, `a.npy` or `a_points.npy` for `a_normals.npy`, and
    `points/a.npy` for `normals/a.npy`.
    """
    if path.suffix.lower() != ".npy":
        return None
    candidates = []
    if match := _ATTRIBUTE_STEM.fullmatch(path.stem):
        prefix = match[1] or ""
        stems = [prefix + name for name in POSITION_NAMES] + [prefix[:-1]] * (len(prefix) > 1)
        candidates += [path.with_name(stem + path.suffix) for stem in stems]
    if re.fullmatch(_ATTRIBUTE, path.parent.name, re.IGNORECASE):
        candidates += [path.parent.with_name(name) / path.name for name in POSITION_NAMES]
    return next(filter(Path.is_file, candidates), None)


def find_side_files(path: Path, root: Path | None = None) -> list[Path]:
    """Return the existing files under `root` that the shape file `path` refers to.

    These are the materials and textures of OBJ, the buffers and images of glTF, and the textures
    of DAE and FBX. `root` is the pool directory, by default the directory of `path`. Each result
    is `path.parent` joined with a relative path, which may contain `..`. A malformed file has none.
    """
    root = root or path.parent
    side_files = _resolve_references(path, root)
    if path.suffix.lower() == ".obj":
        side_files += [file for mtl in side_files for file in _resolve_references(mtl, root)]
    return list(dict.fromkeys(side_files))


def _resolve_references(path: Path, root: Path) -> list[Path]:
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError, struct.error):
        if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES:
            resolved = (resolve_reference(name, path, root) for name in _iterate_references(path))
            return list(filter(None, resolved))
    return []


def _iterate_references(path: Path) -> Iterator[str]:
    match path.suffix.lower():
        case ".obj":
            yield from find_material_libraries("\n" + path.read_text("utf-8-sig", "replace"))
        case ".mtl":
            yield from find_texture_references(path.read_text("utf-8-sig", "replace"))
        case ".gltf" | ".glb":
            with path.open("rb") as file:
                head = file.read(20)
                is_binary = head[:4] == b"glTF"
                length = struct.unpack_from("<I", head, 12)[0] if is_binary else MAX_FILE_BYTES
                file.seek(20 * is_binary)
                document = json.loads(file.read(min(length, path.stat().st_size)))
            items = [*document.get("buffers", ()), *document.get("images", ())]
            uris = (item.get("uri", "data:") for item in items)
            yield from (uri for uri in uris if not uri.startswith("data:"))
        case ".dae" | ".fbx" as suffix:
            names = (_DAE_IMAGE if suffix == ".dae" else _FBX_IMAGE).findall(path.read_bytes())
            yield from (unescape(name.decode(errors="replace")).strip() for name in names)
