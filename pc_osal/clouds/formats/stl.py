"""STL meshes, text (through trimesh) and binary."""

import io
from pathlib import Path

import numpy as np

from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.datasets.limits import require_declared_count
from pc_osal.errors import InputError

_HEADER_BYTES = 84
_TRIANGLE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])
_TRIANGLE_BYTES = _TRIANGLE.itemsize
_END_PADDING = b"\0\x1a \t\r\n"
_NON_ASCII = bytes(range(128, 256))


def read_stl(path: Path) -> list[Shape]:
    with path.open("rb") as file:
        head = file.read(512)
    # Binary files often start with "solid" too, but the high byte of a triangle count within the
    # limit is 0 or 1.
    if b"solid" in head.lower() and head[_HEADER_BYTES - 1 : _HEADER_BYTES] not in (b"\0", b"\1"):
        from trimesh.exchange.stl import load_stl_ascii

        # Only the name of a solid may contain other characters, in an unknown encoding.
        data = path.read_bytes().rstrip(_END_PADDING).translate(None, _NON_ASCII)
        if b"endsolid" not in data.rpartition(b"\n")[2].lower():
            raise InputError(
                "is truncated: expected 'endsolid' on the last line; copy or export it again"
            )
        require_count_within_limit(data.count(b"endfacet"), "triangles")
        # Normals are not needed, and trimesh prints a traceback for one such as `-1.#IND`.
        loaded = load_stl_ascii(io.BytesIO(data.lower().replace(b"normal", b"")))
        solids = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
        vertices = np.concatenate([np.empty((0, 3)), *(solid["vertices"] for solid in solids)])
        face_colors = None
    else:
        require_declared_count(_HEADER_BYTES, len(head), "header bytes")
        count = int.from_bytes(head[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
        require_count_within_limit(count, "triangles")
        data = path.read_bytes()
        require_declared_count(count, (len(data) - _HEADER_BYTES) // _TRIANGLE_BYTES, "triangles")
        length = _HEADER_BYTES + count * _TRIANGLE_BYTES
        if len(data) - length >= _TRIANGLE_BYTES:
            raise InputError(
                f"holds more than the {count:,} triangles it declares: expected {length:,} bytes, "
                f"got {len(data):,}; export it again"
            )
        records = np.frombuffer(data, _TRIANGLE, count, _HEADER_BYTES)
        vertices = records["vertices"].reshape(-1, 3)
        face_colors = _decode_colors(records["attribute"], head[: _HEADER_BYTES - 4])
    if not len(vertices):
        raise InputError("holds no triangles; expected at least 1")
    return [Shape(vertices, np.arange(len(vertices)).reshape(-1, 3), face_colors=face_colors)]


def _decode_colors(attributes: np.ndarray, header: bytes) -> np.ndarray | None:
    """Return the 15-bit face colors in the convention of Materialise Magics or of VisCAM."""
    has_flag = attributes >= 0x8000
    default_color = header.partition(b"COLOR=")[2][:3]
    if not attributes.any() or not (len(default_color) == 3 or has_flag.all()):
        return None
    colors = ((attributes[:, None] >> [0, 5, 10] & 31) * 255 // 31).astype(np.uint8)
    if len(default_color) < 3:
        return colors[:, ::-1]
    colors[has_flag] = list(default_color)
    return colors
