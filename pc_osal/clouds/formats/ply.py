"""PLY clouds and meshes.

trimesh's reader accepts a truncated text file and rejects a binary file with mixed polygons.
"""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors, find_channel_names
from pc_osal.clouds.formats.polygons import create_mesh, parse_faces, triangulate_strip
from pc_osal.clouds.formats.rows import parse_columns, split_content_rows
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit, require_no_trailing_data
from pc_osal.datasets.limits import require_declared_count
from pc_osal.errors import InputError

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_CODES = {
    name: code
    for code, names in {
        "b": "char int8",
        "B": "uchar uint8 bool",
        "h": "short int16",
        "H": "ushort uint16",
        "i": "int int32",
        "I": "uint uint32",
        "q": "int64",
        "Q": "uint64",
        "e": "float16",
        "f": "float float32",
        "d": "double float64",
    }.items()
    for name in names.split()
}
_INDEX_LIST_NAMES = ("vertex_indices", "vertex_index")
_MAX_HEADER_BYTES = 2**20
_SPLAT_COLOR_NAMES = ("f_dc_0", "f_dc_1", "f_dc_2")
_SPHERICAL_HARMONIC_0 = 0.28209479
_MIN_SPLAT_OPACITY = 0.1


@dataclass(frozen=True)
class _Property:
    name: str
    code: str
    """The type code of the value or of a list's items, valid in both `struct` and NumPy."""
    length_code: str | None = None
    """The type code of a list's length; None for a scalar."""


@dataclass(frozen=True)
class _Element:
    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [item.name for item in self.properties]

    def find_column(self, *names: str) -> int:
        """Return the index of the first property whose name is in `names`."""
        for index, candidate in enumerate(self.properties):
            if candidate.name in names:
                return index
        raise InputError(
            f"has no property '{names[0]}' in its {self.name} element; got {self.names[:8]}"
        )


def read_ply(path: Path) -> list[Shape]:
    with path.open("rb") as file:
        is_text, elements = _read_header(file)
        body = file.read()
    if not any(element.name == "vertex" for element in elements):
        raise InputError("holds no points; expected a non-empty 'vertex' element")
    return [_read_text(body, elements) if is_text else _read_binary(body, elements)]


def _read_header(file: BinaryIO) -> tuple[bool, list[_Element]]:
    """Return whether the body is text, and the elements that have at least one record."""
    lines = iter(_iterate_header_lines(file))
    if next(lines, b"").decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise InputError("does not start with 'ply', the expected first line of a PLY header")
    byte_order = ""
    elements: list[_Element] = []
    for line in lines:
        match line.decode("ascii", "replace").lower().split():
            case ["end_header"]:
                return not byte_order, [element for element in elements if element.count]
            case ["format", encoding, *_] if encoding in _BYTE_ORDERS:
                byte_order = _BYTE_ORDERS[encoding]
            case ["element", name, count]:
                require_count_within_limit(int(count), f"{name} records")
                elements.append(_Element(name, int(count)))
            case ["property", "list", length, type_name, name] if {
                length,
                type_name,
            } <= _TYPE_CODES.keys():
                codes = byte_order + _TYPE_CODES[type_name], byte_order + _TYPE_CODES[length]
                elements[-1].properties.append(_Property(name, *codes))
            case ["property", type_name, name] if type_name in _TYPE_CODES:
                elements[-1].properties.append(_Property(name, byte_order + _TYPE_CODES[type_name]))
            case ["format" | "element" | "property", *_] as tokens:
                raise InputError(
                    f"has an invalid or truncated header line '{' '.join(tokens)[:60]}'"
                )
    raise InputError("is truncated: expected 'end_header' in its header; copy or export it again")


def _iterate_header_lines(file: BinaryIO) -> Iterable[bytes]:
    """Yield the lines of `file`, and leave it positioned after the last one yielded."""
    first_line = file.readline(16)
    file.seek(0)
    # Rhino ends lines with a carriage return alone.
    if b"\r" not in first_line.rstrip():
        yield from iter(lambda: file.readline(_MAX_HEADER_BYTES), b"")
        return
    offset = 0
    for line in file.read(_MAX_HEADER_BYTES).split(b"\r"):
        file.seek(offset := offset + len(line) + 1)
        yield line


def _read_text(body: bytes, elements: list[_Element]) -> Shape:
    rows = split_content_rows(body.decode("ascii", "replace"))
    faces: list[np.ndarray] = []
    strips: list[np.ndarray] = []
    face_colors = None
    for element in elements:
        require_declared_count(element.count, len(rows), f"{element.name} records")
        element_rows, rows = rows[: element.count], rows[element.count :]
        if element.name == "vertex":
            names = _select_vertex_properties(element)
            table = parse_columns(element_rows, [_find_text_column(element, n) for n in names])
            vertices = dict(zip(names, table.T, strict=True))
        elif element.name == "face":
            column = _find_text_column(element, *_INDEX_LIST_NAMES)
            following = takewhile(
                lambda item: not item.length_code, element.properties[column + 1 :]
            )
            names = [item.name for item in following]
            offsets = [names.index(name) for name in find_channel_names(names)]
            faces, face_colors = parse_faces(element_rows, column, offsets)
        elif element.name == "tristrips":
            column = _find_text_column(element, *_INDEX_LIST_NAMES)
            for row in element_rows:
                count, *indices = row.split()[column:]
                require_declared_count(int(count), len(indices), "strip indices")
                strips.append(np.array([*indices[: int(count)], -1], np.int64))
    require_no_trailing_data("".join(rows[:1]).encode())
    return _create_shape(vertices, faces, face_colors, strips)


def _select_vertex_properties(element: _Element) -> Sequence[str]:
    scalars = [item.name for item in takewhile(lambda p: not p.length_code, element.properties)]
    is_splat = "opacity" in scalars and not {"scale_0", "f_dc_0"}.isdisjoint(scalars)
    channels: Sequence[str] = find_channel_names(scalars)
    if not channels and set(_SPLAT_COLOR_NAMES) <= set(scalars):
        channels = _SPLAT_COLOR_NAMES
    return ["x", "y", "z", *channels, *["opacity"] * is_splat]


def _create_shape(
    vertices: dict[str, np.ndarray],
    faces: list[np.ndarray],
    face_colors: np.ndarray | None,
    strips: list[np.ndarray],
) -> Shape:
    """Return the shape for the columns `vertices`, named by `_select_vertex_properties`."""
    opacities = vertices.pop("opacity", None)
    columns = list(vertices.values())
    points, colors = np.stack(columns[:3], axis=1), None
    if columns[3:]:
        channels = np.stack(columns[3:], axis=1)
        if _SPLAT_COLOR_NAMES[0] in vertices:
            channels = (0.5 + _SPHERICAL_HARMONIC_0 * channels).clip(0, 1)
        colors = convert_colors(channels)
    if strips:
        faces, face_colors = [*faces, triangulate_strip(np.concatenate(strips))], None
    if faces or opacities is None:
        return create_mesh(points, faces, colors, face_colors)
    # Gaussian splats store the logit of their opacity, although a few programs store the value.
    if ((opacities < 0) | (opacities > 1)).any() or not opacities.any():
        opacities = 1 / (1 + np.exp(-opacities.astype(np.float64)))
    is_visible = opacities >= _MIN_SPLAT_OPACITY * min(1, 2 * np.fmax.reduce(opacities))
    return Shape(points[is_visible], colors=None if colors is None else colors[is_visible])


def _find_text_column(element: _Element, *names: str) -> int:
    column = element.find_column(*names)
    if any(previous.length_code for previous in element.properties[:column]):
        raise InputError(
            f"has a list property before '{names[0]}' in its {element.name} element, which is "
            "unsupported in text PLY; export it as binary PLY"
        )
    return column


def _read_binary(body: bytes, elements: list[_Element]) -> Shape:
    offset = 0
    faces: list[np.ndarray] = []
    strips: list[np.ndarray] = []
    face_colors = None
    for element in elements:
        groups, offset = _read_records(body, offset, element)
        if element.name == "vertex":
            names = _select_vertex_properties(element)
            vertices = {name: groups[0][f"f{element.find_column(name)}"] for name in names}
            if len(groups) > 1:
                raise InputError(
                    "has variable-length list properties in its vertex element; expected "
                    "fixed-size records, so export it without those properties"
                )
        elif element.name == "face":
            faces = [records[f"f{element.find_column(*_INDEX_LIST_NAMES)}"] for records in groups]
            scalars = [item.name for item in element.properties if not item.length_code]
            if fields := [f"f{element.find_column(name)}" for name in find_channel_names(scalars)]:
                channels = [np.concatenate([records[key] for records in groups]) for key in fields]
                face_colors = convert_colors(np.stack(channels, axis=1))
        elif element.name == "tristrips":
            for records in groups:
                # The cast turns an unsigned restart index into -1.
                indices = records[f"f{element.find_column(*_INDEX_LIST_NAMES)}"].astype(np.int32)
                strips.append(np.pad(indices, [(0, 0), (0, 1)], constant_values=-1).ravel())
    require_no_trailing_data(body[offset:])
    return _create_shape(vertices, faces, face_colors, strips)


def _read_records(body: bytes, offset: int, element: _Element) -> tuple[list[np.ndarray], int]:
    """Return the records of `element`, grouped by their list lengths, and the end offset."""
    item_name = f"{element.name} records"
    lengths, end = _measure_record(body, offset, element)
    if end > len(body):
        require_declared_count(element.count, 0, item_name)
    dtype = _create_record_dtype(element, lengths)
    available_count = min(element.count, (len(body) - offset) // dtype.itemsize)
    records = np.frombuffer(body, dtype, available_count, offset)
    length_fields = [name for name in dtype.names or () if name.startswith("length")]
    if available_count == element.count or not length_fields:
        require_declared_count(element.count, available_count, item_name)
        if all((records[name] == records[name][0]).all() for name in length_fields):
            return [records], offset + records.nbytes
    records_by_lengths: dict[tuple[int, ...], bytearray] = {}
    for index in range(element.count):
        lengths, end = _measure_record(body, offset, element)
        if end > len(body):
            require_declared_count(element.count, index, item_name)
        records_by_lengths.setdefault(lengths, bytearray()).extend(body[offset:end])
        offset = end
    return [
        np.frombuffer(records_by_lengths[key], _create_record_dtype(element, key))
        for key in sorted(records_by_lengths)
    ], offset


def _measure_record(body: bytes, offset: int, element: _Element) -> tuple[tuple[int, ...], int]:
    """Return the list lengths and the end offset of the record at `offset`."""
    lengths = []
    for item in element.properties:
        length = 1
        if item.length_code:
            start, offset = offset, offset + struct.calcsize(item.length_code)
            if offset > len(body):
                break
            length = abs(struct.unpack_from(item.length_code, body, start)[0])
            lengths.append(length)
        offset += length * struct.calcsize(item.code)
    return tuple(lengths), offset


def _create_record_dtype(element: _Element, lengths: tuple[int, ...]) -> np.dtype:
    """Return a record dtype whose fields are named by index, since property names may repeat."""
    fields: list[tuple] = []
    remaining = iter(lengths)
    for index, item in enumerate(element.properties):
        if item.length_code:
            fields.append((f"length{index}", item.length_code))
        fields.append((f"f{index}", item.code, (next(remaining),) if item.length_code else ()))
    return np.dtype(fields)
