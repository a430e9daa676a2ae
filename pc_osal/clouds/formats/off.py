"""OFF meshes. trimesh's reader accepts a truncated face list and fails on mixed polygons."""

import re
from pathlib import Path

from pc_osal.clouds.formats.polygons import create_mesh, parse_faces
from pc_osal.clouds.formats.rows import open_text, parse_vertices, split_content_rows
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.datasets.limits import require_declared_count
from pc_osal.errors import InputError

# Many ModelNet files omit the line break between the keyword and the counts: `OFF3514 3546 0`.
_KEYWORD = re.compile(r"\s*(?:ST)?(?P<color>C)?(?P<normal>N)?OFF(?P<counts>.*)", re.IGNORECASE)


def read_off(path: Path) -> list[Shape]:
    with open_text(path) as file:
        header = (row for line in file for row in split_content_rows(line))
        keyword = _KEYWORD.match(next(header, ""))
        if not keyword:
            raise InputError(
                "does not start with OFF; expected a header keyword such as OFF, COFF or NOFF"
            )
        counts = re.match(r"\s*(\d+)\s+(\d+)", keyword["counts"].strip() or next(header, ""))
        if not counts:
            raise InputError(
                "has an invalid header: expected the vertex count and the face count after OFF"
            )
        vertex_count, face_count = map(int, counts.groups())
        require_count_within_limit(vertex_count, "vertices")
        require_count_within_limit(face_count, "faces")
        rows = split_content_rows(file.read())
    require_declared_count(vertex_count, len(rows), "vertices")
    require_declared_count(face_count, len(rows) - vertex_count, "faces")
    color_columns = (range(6, 9) if keyword["normal"] else range(3, 6)) if keyword["color"] else ()
    vertices, colors = parse_vertices(rows[:vertex_count], range(3), color_columns)
    groups, face_colors = parse_faces(rows[vertex_count:][:face_count], color_offsets=range(3))
    return [create_mesh(vertices, groups, colors, face_colors)]
