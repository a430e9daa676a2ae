"""Triangulation of polygonal faces.

Faces are represented as groups: one integer array [F, K] for each vertex count K.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import compress

import numpy as np

from pc_osal.clouds.formats.colors import convert_colors
from pc_osal.clouds.formats.rows import parse_columns
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.errors import InputError


def parse_faces(
    rows: list[str], first_column: int = 0, color_offsets: Sequence[int] = ()
) -> tuple[list[np.ndarray], np.ndarray | None]:
    """Parse face groups from `rows` like `4 0 1 2 3`, with the vertex count at `first_column`.

    Also returns the faces' colors, in the order of the groups, if every row has numbers at
    `color_offsets` after its last index.
    """
    groups = _parse_face_groups(rows, first_column)
    with suppress(InputError):
        if color_offsets and groups:
            colors = [
                parse_columns(
                    matching, [first_column + 1 + faces.shape[1] + n for n in color_offsets]
                )
                for faces, matching in groups
            ]
            return [faces for faces, _ in groups], convert_colors(np.concatenate(colors))
    return [faces for faces, _ in groups], None


def _parse_face_groups(rows: list[str], first_column: int) -> list[tuple[np.ndarray, list[str]]]:
    with suppress(InputError):
        table = parse_columns(rows, range(first_column, first_column + 4), np.int64)
        if (table[:, 0] == 3).all():
            return [(table[:, 1:], rows)]
    sizes = parse_columns(rows, [first_column], np.int64)[:, 0]
    groups = []
    for size in np.unique(sizes[sizes >= 3]):
        matching_rows = list(compress(rows, (sizes == size).tolist()))
        if size > len(matching_rows[0]):
            raise InputError(
                f"has a face that declares {size:,} vertices, more than its row contains "
                f"('{matching_rows[0][:60]}')"
            )
        columns = range(first_column + 1, first_column + 1 + size)
        groups.append((parse_columns(matching_rows, columns, np.int64), matching_rows))
    return groups


def triangulate_strip(indices: np.ndarray) -> np.ndarray:
    """Return the triangles [F, 3] of the strip `indices`, in which -1 starts a new strip."""
    triangles = np.stack([indices[:-2], indices[1:-1], indices[2:]], axis=1)
    positions = np.arange(len(triangles))
    strip_starts = np.maximum.accumulate(np.where(indices[:-2] == -1, positions + 1, 0))
    is_reversed = (positions - strip_starts) % 2 == 1
    triangles[is_reversed] = triangles[is_reversed, ::-1]
    return triangles[(triangles != -1).all(axis=1)]


def create_mesh(
    vertices: np.ndarray,
    groups: list[np.ndarray],
    colors: np.ndarray | None = None,
    face_colors: np.ndarray | None = None,
) -> Shape:
    """Return a triangle mesh, or a cloud if `groups` contains no faces.

    `face_colors` has a row for each face of the concatenated `groups`.
    """
    offsets = np.cumsum([0, *map(len, groups)])
    valid_groups = [
        (faces.astype(np.int64), offset)
        for faces, offset in zip(groups, offsets, strict=False)
        if len(faces) and faces.shape[1] >= 3
    ]
    if not valid_groups:
        return Shape(vertices, colors=colors)
    require_count_within_limit(sum(faces[:, 2:].size for faces, _ in valid_groups), "triangles")
    if any(faces.min() < 0 or faces.max() >= len(vertices) for faces, _ in valid_groups):
        raise InputError(
            f"has a face index that is not among its {len(vertices)} vertices; export it again"
        )
    results = [(*_triangulate_faces(vertices, faces), offset) for faces, offset in valid_groups]
    if face_colors is not None:
        face_colors = face_colors[np.concatenate([rows + offset for _, rows, offset in results])]
    return Shape(vertices, np.concatenate([result[0] for result in results]), colors, face_colors)


def _triangulate_faces(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the triangles [T, 3], and for each the index of its face."""
    if faces.shape[1] == 3:
        return faces, np.arange(len(faces))
    fans = np.stack(np.broadcast_arrays(faces[:, :1], faces[:, 1:-1], faces[:, 2:]), axis=-1)
    fan_edges = vertices[faces[:, 1:]].astype(np.float64) - vertices[faces[:, :1]]
    fan_normals = np.cross(fan_edges[:, :-1], fan_edges[:, 1:])
    normals = fan_normals.sum(axis=1)
    # Fan triangulation of a concave face can produce a triangle with a reversed normal.
    min_alignment = np.einsum("fti,fi->ft", fan_normals, normals).min(axis=1)
    is_concave = min_alignment < -1e-6 * np.einsum("fi,fi->f", normals, normals)
    clipped = [
        _clip_ears(vertices, face, normal)
        for face, normal in zip(faces[is_concave], normals[is_concave], strict=True)
    ]
    rows = [
        np.flatnonzero(~is_concave).repeat(fans.shape[1]),
        np.flatnonzero(is_concave).repeat(np.array([*map(len, clipped)], int)),
    ]
    return np.concatenate([fans[~is_concave].reshape(-1, 3), *clipped]), np.concatenate(rows)


def _clip_ears(vertices: np.ndarray, face: np.ndarray, normal: np.ndarray) -> np.ndarray:
    from mapbox_earcut import triangulate_float64

    outline = np.delete(vertices[face], np.abs(normal).argmax(), axis=1)
    outline = np.ascontiguousarray(outline, np.float64)
    return face[triangulate_float64(outline, np.array([len(face)], np.uint32))].reshape(-1, 3)
