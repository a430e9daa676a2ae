"""The Point Cloud Library's PCD: ascii, binary and binary_compressed."""

import struct
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.clouds.formats.rows import parse_columns, split_content_rows
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit, require_no_trailing_data
from pc_osal.datasets.limits import require_declared_count, require_size_within_limit
from pc_osal.errors import InputError

_BLOCK_SIZES = struct.Struct("<II")
_MAX_LZF_RATIO = 88
_MAX_HEADER_LINES = 1000


def read_pcd(path: Path) -> list[Shape]:
    with path.open("rb") as file:
        header = _read_header(file)
        count = _get_point_count(header)
        require_count_within_limit(count)
        body = file.read()
    fields = header.get("fields", [])
    if not {"x", "y", "z"} <= set(fields):
        raise InputError(
            f"has the fields '{' '.join(fields)[:60]}'; expected x, y and z among them"
        )
    if count == 0:
        raise InputError("holds no points: its header declares a point count of 0")
    axes = [fields.index(axis) for axis in "xyz"]
    element_counts = np.array(header.get("count", [1] * len(fields)), np.int64)
    color_field = next(
        (index for index, name in enumerate(fields) if name in ("rgb", "rgba")), None
    )
    colors = None
    encoding = " ".join(header["data"])
    if encoding == "ascii":
        rows = split_content_rows(body.decode("ascii", "replace"))
        require_declared_count(count, len(rows))
        require_no_trailing_data("".join(rows[count : count + 1]).encode())
        first_columns = np.cumsum([0, *element_counts]).tolist()
        with suppress(InputError, LookupError):
            if color_field is not None:
                packed = parse_columns(rows, [first_columns[color_field]])[:, 0]
                # PCL writes the bits as an integer even if the declared type is float.
                is_integer = (packed == np.rint(packed)).all() and np.abs(packed).max() < 2**32
                colors = _unpack_colors(packed.astype("<u4" if is_integer else "<f4"))
        return [Shape(parse_columns(rows, [first_columns[axis] for axis in axes]), colors=colors)]

    sizes = np.array(header["size"], np.int64)
    *offsets, point_bytes = np.cumsum([0, *(sizes * element_counts)]).tolist()
    if encoding == "binary":
        require_declared_count(count, len(body) // point_bytes)
        require_no_trailing_data(body[count * point_bytes :])
        strides = [point_bytes] * len(fields)
    elif encoding == "binary_compressed":
        # The decompressed data is field-major: each field is contiguous across all points.
        body = _decompress_body(body, count * point_bytes)
        offsets, strides = [offset * count for offset in offsets], (sizes * element_counts).tolist()
    else:
        raise InputError(
            f"has the unknown encoding 'DATA {encoding[:30]}'; expected ascii, binary or "
            "binary_compressed"
        )
    types = [f"<{kind}{size}" for kind, size in zip(header["type"], sizes, strict=True)]
    columns = [np.ndarray(count, types[axis], body, offsets[axis], strides[axis]) for axis in axes]
    if color_field is not None and sizes[color_field] * element_counts[color_field] == 4:
        colors = _unpack_colors(
            np.ndarray(count, "<u4", body, offsets[color_field], strides[color_field])
        )
    return [Shape(np.stack(columns, axis=1), colors=colors)]


def _unpack_colors(packed: np.ndarray) -> np.ndarray | None:
    """Return the colors of 4-byte values [N] whose bytes are blue, green, red and alpha."""
    return convert_colors(np.ascontiguousarray(packed).view(np.uint8).reshape(-1, 4)[:, 2::-1])


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for _ in range(_MAX_HEADER_LINES):
        tokens = file.readline(65536).decode("utf-8-sig", "replace").lower().split()
        if tokens:
            header[tokens[0]] = tokens[1:]
        if "data" in header:
            return header
    raise InputError(
        f"has no PCD header: expected a DATA line within the first {_MAX_HEADER_LINES:,} lines; it "
        "is truncated or in another format"
    )


def _get_point_count(header: dict[str, list[str]]) -> int:
    if "points" in header:
        return int(header["points"][0])
    return int(header["width"][0]) * int(header.get("height", ["1"])[0])


def _decompress_body(body: bytes, expected_size: int) -> bytes:
    import lzf

    require_size_within_limit(expected_size)
    require_declared_count(_BLOCK_SIZES.size, len(body), "bytes")
    compressed_size, _ = _BLOCK_SIZES.unpack_from(body)
    require_declared_count(compressed_size, len(body) - _BLOCK_SIZES.size, "compressed bytes")
    max_size = min(expected_size, compressed_size * _MAX_LZF_RATIO)
    data = lzf.decompress(body[_BLOCK_SIZES.size :][:compressed_size], max_size)
    if data is None or len(data) != expected_size:
        raise InputError(
            f"has compressed data that does not match its header: expected {expected_size:,} "
            f"decompressed bytes, got {len(data or b''):,}; export it again"
        )
    return data
