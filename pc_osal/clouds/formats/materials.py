"""OBJ's material libraries (MTL)."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.colors import DEFAULT_COLOR, load_texture, repeat_color, sample_texture
from pc_osal.clouds.formats.references import resolve_reference
from pc_osal.clouds.formats.rows import parse_columns
from pc_osal.errors import InputError

_TEXTURE = (
    r"^[ \t]*(?:{})[ \t]+(?:-\w+(?:[ \t]+(?:[-+.\d]+|on|off|[rgbmlz])(?=[ \t]))*[ \t]+)*(.*\S)"
)
_FACE = re.compile(r"\n[ \t]*f[ \t]")
_TEXTURED_FACE = re.compile(r"\n[ \t]*f" + r"[ \t]+\d+/(\d+)\S*" * 3)
_MAX_LIBRARY_BYTES = 2**24


def find_material_libraries(obj_text: str) -> list[str]:
    """Return the candidate file names of the `mtllib` rows, each of which follows a line break."""
    rows = [row.strip() for row in re.findall(r"\nmtllib[ \t]([^\n]*)", obj_text)]
    # A row lists several files, but exporters also write one name that contains spaces.
    return list(dict.fromkeys(name for row in rows for name in (row, *row.split())))


def find_texture_references(mtl_text: str, keyword: str = r"map_\w+|bump|disp|norm") -> list[str]:
    """Return the file names of the texture rows that start with the pattern `keyword`."""
    return re.findall(_TEXTURE.format(keyword), mtl_text, re.IGNORECASE | re.MULTILINE)


def compute_face_colors(obj_text: str, path: Path, root: Path) -> np.ndarray | None:
    """Return uint8 [F, 3], the diffuse color of each `f` row; None if no material has one.

    A texture is sampled at the center of a face's first three corners.
    """
    materials = _read_materials(obj_text, path, root)
    if not materials:
        return None
    load_image = cache(load_texture)

    @cache
    def parse_texture_coordinates() -> np.ndarray:
        return parse_columns(re.findall(r"\nvt[ \t]([^\n]*)", obj_text), range(2))

    first, *others = re.split(r"\n[ \t]*usemtl[ \t]([^\n]*)", obj_text)
    blocks, has_color = [], False
    for name, section in zip(["", *others[::2]], [first, *others[1::2]], strict=True):
        count = len(_FACE.findall(section))
        color, texture_path = materials.get(name.strip(), (None, None))
        block = repeat_color(np.divide(DEFAULT_COLOR, 255) if color is None else color, count)
        has_color |= color is not None
        with suppress(InputError, IndexError, OverflowError):
            corners = _TEXTURED_FACE.findall(section) if texture_path else ()
            if 0 < len(corners) == count and (texture := load_image(texture_path)) is not None:
                uv = parse_texture_coordinates()[np.array(corners, np.int64) - 1].mean(axis=1)
                block, has_color = sample_texture(texture[::-1], uv), True
        blocks.append(block)
    return np.concatenate(blocks) if has_color else None


def _read_materials(
    obj_text: str, path: Path, root: Path
) -> dict[str, tuple[list[float] | None, Path | None]]:
    """Return the diffuse color and the diffuse texture of each material, by name."""
    materials = {}
    for reference in find_material_libraries(obj_text):
        library = resolve_reference(reference, path, root)
        with suppress(OSError, ValueError):
            if library is None or library.stat().st_size > _MAX_LIBRARY_BYTES:
                continue
            text = library.read_text("utf-8-sig", "replace")
            sections = re.split(r"(?m)^[ \t]*newmtl[ \t](.*)", text)
            for name, section in zip(sections[1::2], sections[2::2], strict=True):
                color = re.search(r"(?mi)^[ \t]*Kd((?:[ \t]+[\d.][-\d.e]*){1,3})", section)
                textures = find_texture_references(section, "map_Kd")
                materials[name.strip()] = (
                    [float(value) for value in color[1].split()] if color else None,
                    resolve_reference(textures[0], library, root) if textures else None,
                )
    return materials
