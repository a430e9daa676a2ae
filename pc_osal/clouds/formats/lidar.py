"""Laser scans: LAS and LAZ through laspy, E57 through pye57, and PTX."""

import struct
from collections.abc import Iterator
from itertools import compress, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pc_osal.clouds.formats.catalog import require_extra_module
from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.clouds.formats.rows import open_text, parse_columns, parse_vertices
from pc_osal.clouds.formats.scenes import merge_parts, transform_points
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.datasets.limits import require_declared_count
from pc_osal.errors import InputError

if TYPE_CHECKING:
    from laspy import LasHeader

_LAS_LAYOUT = struct.Struct("<4s92xII")
"""The file signature, the point data offset and the number of variable-length records."""
_LAS_RECORD_HEADER_BYTES = 54
_LAZ_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}
"""The number of compression layers for each point format of LAS 1.4."""
_LAZ_POINTWISE_COMPRESSOR = b"\1\0"
"""LASzip before 2.0 wrote no chunks, which lazrs cannot decode."""


def read_las(path: Path) -> list[Shape]:
    import laspy

    size = path.stat().st_size
    _validate_las_layout(path, size)
    # The parallel LAZ decoder allocates buffers from a chunk table that may be corrupt.
    with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
        header = reader.header
        require_count_within_limit(header.point_count)
        records = header.vlrs.get("LasZipVlr")
        if records and records[0].record_data[:2] == _LAZ_POINTWISE_COMPRESSOR:
            require_extra_module("laszip")
            reader.laz_backend = laspy.LazBackend.Laszip
        elif header.are_points_compressed:
            _validate_laz_sizes(path, size, header)
        else:
            actual_count = (size - header.offset_to_point_data) // header.point_format.size
            require_declared_count(header.point_count, actual_count)
        points, channels = [np.empty((0, 3))], [np.empty((0, 3), np.uint16)]
        has_colors = "red" in header.point_format.dimension_names
        for chunk in reader.chunk_iterator(2**18):
            # The specification treats withheld points as deleted.
            is_withheld = np.asarray(chunk.withheld, bool)
            rows = ~is_withheld if is_withheld.any() else slice(None)
            points.append(np.stack([chunk.x, chunk.y, chunk.z], axis=1)[rows])
            if has_colors:
                channels.append(np.stack([chunk.red, chunk.green, chunk.blue], axis=1)[rows])
    colors = convert_colors(np.concatenate(channels))
    return [Shape(np.concatenate(points), colors=colors, up_axis="z")]


def _validate_las_layout(path: Path, size: int) -> None:
    """Validate the header's offset and record count against `size`, which laspy does not do."""
    with path.open("rb") as file:
        head = file.read(_LAS_LAYOUT.size).ljust(_LAS_LAYOUT.size, b"\0")
    signature, points_offset, record_count = _LAS_LAYOUT.unpack(head)
    if signature == b"LASF":
        require_declared_count(points_offset, size, "header bytes")
        require_declared_count(
            record_count, points_offset // _LAS_RECORD_HEADER_BYTES, "header records"
        )


def _validate_laz_sizes(path: Path, size: int, header: "LasHeader") -> None:
    """Validate the declared chunk sizes: the LAZ decoder aborts if it cannot allocate them."""
    start, point_format = header.offset_to_point_data, header.point_format
    with path.open("rb") as file:

        def read_integer(offset: int, length: int = 4) -> int:
            file.seek(offset)
            return int.from_bytes(file.read(length), "little")

        # A writer that cannot seek stores the chunk table offset at the end of the file.
        table_offsets = [
            offset
            for offset in (read_integer(start, 8), read_integer(size - 8, 8))
            if start < offset < size
        ]
        if table_offsets:
            require_declared_count(read_integer(table_offsets[0] + 4), size, "bytes or more")
        if point_format.id not in _LAZ_LAYERS:
            return
        if not table_offsets:
            raise InputError(
                f"is truncated: expected a chunk table offset between {start:,} and {size:,}; copy "
                "or export it again"
            )
        # A chunk is one uncompressed point, a point count, the layer sizes and the layers.
        layer_count, chunk_offset, point_count = (
            _LAZ_LAYERS[point_format.id] + point_format.num_extra_bytes,
            start + 8,
            0,
        )
        while point_count < header.point_count:
            count_offset = chunk_offset + point_format.size
            point_count += read_integer(count_offset)
            chunk_offset = (
                count_offset
                + 4
                + sum(4 + read_integer(count_offset + 4 * (1 + n)) for n in range(layer_count))
            )
            require_declared_count(chunk_offset, size, "bytes or more")


def read_e57(path: Path) -> list[Shape]:
    """Read all scans of an E57 file in its common frame, without their invalid points."""
    import pye57

    try:
        file = pye57.E57(str(path))
    except NameError as error:  # Its error handler names `WindowsError` on every platform.
        while error.__context__:
            error = error.__context__  # type: ignore[assignment]
        raise ValueError(str(error).strip().partition("\n")[0]) from None

    def read_scan(index: int) -> Shape:
        try:
            fields = file.read_scan(index, colors=True, ignore_missing_fields=True)
        except pye57.libe57.E57Exception:  # It cannot read colors of more than 8 bits.
            fields = file.read_scan(index, ignore_missing_fields=True)
        points = np.stack([fields[f"cartesian{axis}"] for axis in "XYZ"], axis=1)
        channels = [fields.get(f"color{name}") for name in ("Red", "Green", "Blue")]
        has_colors = all(channel is not None for channel in channels)
        return Shape(points, colors=convert_colors(np.stack(channels, 1)) if has_colors else None)

    with file:
        counts = [file.get_header(index).point_count for index in range(file.scan_count)]
        require_count_within_limit(sum(counts))
        return [merge_parts((read_scan(i) for i, count in enumerate(counts) if count), "z")]


def read_ptx(path: Path) -> list[Shape]:
    """Read all scans of a Leica PTX file in its common frame."""
    with open_text(path) as file:
        return [merge_parts(_iterate_ptx_scans(filter(str.strip, file)), "z")]


def _iterate_ptx_scans(rows: Iterator[str]) -> Iterator[Shape]:
    # A header has the column and row counts, the scanner's position and axes, and a matrix.
    while header := list(islice(rows, 10)):
        require_declared_count(10, len(header), "header rows")
        count = int(header[0]) * int(header[1])
        require_count_within_limit(count)
        body = list(islice(rows, count))
        require_declared_count(count, len(body))
        points, colors = parse_vertices(body, range(3), range(4, 7))
        # A missing return is `0 0 0` in the scanner's frame, and may lack the color columns.
        if not (is_return := (points != 0) @ np.ones(3, bool)).all():
            if colors is None and is_return.any() and len(body[is_return.argmax()].split()) >= 7:
                colors = parse_vertices([*compress(body, is_return)], range(3), range(4, 7))[1]
            elif colors is not None:
                colors = colors[is_return]
            points = points[is_return]
        yield Shape(transform_points(points, parse_columns(header[6:], range(4)).T), colors=colors)
