"""OBJ meshes. trimesh's reader mishandles relative indices and concave faces."""

import re
from contextlib import suppress
from itertools import compress
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.materials import compute_face_colors
from pc_osal.clouds.formats.options import ReadOptions
from pc_osal.clouds.formats.polygons import create_mesh
from pc_osal.clouds.formats.rows import (
    open_text,
    parse_columns,
    parse_vertices,
    require_complete_last_row,
)
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.errors import InputError

_ROW = r"\n[ \t]*{}[ \t]([^\n#]*)"


def read_obj(path: Path, options: ReadOptions) -> list[Shape]:
    with open_text(path) as file:
        text = "\n" + file.read().replace("\\\n", " ")
    require_complete_last_row(text)
    vertex_rows = re.findall(_ROW.format("v"), text)
    face_rows = re.findall(_ROW.format("f"), text)
    require_count_within_limit(len(vertex_rows), "vertices")
    require_count_within_limit(len(face_rows), "faces")
    if ("surf" in text or "curv" in text) and re.search(
        _ROW.format("surf" if face_rows else "(?:surf|curv)"), text
    ):
        raise InputError(
            "has free-form (NURBS) geometry, whose vertices are only control points; export it "
            "as a polygon mesh or as STEP"
        )
    vertices, colors = parse_vertices(vertex_rows, range(3), range(3, 6))
    if not face_rows:
        return [Shape(vertices, colors=colors)]
    groups, row_indices = _parse_faces(face_rows, text)
    face_colors = compute_face_colors(text, path, options.root) if colors is None else None
    shape = create_mesh(
        vertices, groups, colors, None if face_colors is None else face_colors[row_indices]
    )
    is_referenced = np.zeros(len(vertices), bool)
    for faces in groups:
        is_referenced[faces] = True
    # OBJ declares no length. Each condition alone is valid; together they indicate missing faces.
    if re.match(r"[ \t]*f\b", text.rpartition("\n")[2]) and not is_referenced.all():
        raise InputError(
            "is probably truncated: its last face has no line break and "
            f"{np.count_nonzero(~is_referenced):,} vertices are unreferenced; copy or export it "
            "again, or add the line break if the file is complete"
        )
    return [shape]


def _parse_faces(rows: list[str], text: str) -> tuple[list[np.ndarray], np.ndarray]:
    """Parse zero-based face groups from `rows` of `vertex/texture/normal` indices.

    Also returns the index in `rows` of each face of the concatenated groups.
    """
    face_text = "\n".join(rows)
    if "/" in face_text:
        face_text = re.sub(r"/\S*", "", face_text)
        rows = face_text.split("\n")
    if "-" in face_text:
        # A negative index is relative to the last vertex defined before its face.
        is_vertex = np.array(re.findall(r"\n[ \t]*([vf])[ \t]", text)) == "v"
        vertices_before = np.cumsum(is_vertex)[~is_vertex]
    else:
        vertices_before = np.zeros(len(rows), np.int64)
        with suppress(ValueError):
            return [np.loadtxt(rows, np.int64, ndmin=2) - 1], np.arange(len(rows))
    sizes = np.array([len(row.split()) for row in rows])
    groups = []
    for size in np.unique(sizes[sizes >= 3]):
        has_size = sizes == size
        faces = parse_columns(list(compress(rows, has_size.tolist())), range(size), np.int64)
        groups.append(np.where(faces < 0, faces + vertices_before[has_size, None], faces - 1))
    return groups, np.argsort(sizes, kind="stable")[np.count_nonzero(sizes < 3) :]
