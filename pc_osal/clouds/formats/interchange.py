"""Meshes and scenes that a library reads in full: 3MF, COLLADA, FBX, STEP and Draco."""

import io
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pc_osal.clouds.formats.archives import require_members_within_limits
from pc_osal.clouds.formats.colors import (
    convert_colors,
    load_texture,
    repeat_color,
    sample_texture,
)
from pc_osal.clouds.formats.gltf import merge_scene
from pc_osal.clouds.formats.gltf_document import GltfDocument, decode_accessors, load_document
from pc_osal.clouds.formats.options import ReadOptions
from pc_osal.clouds.formats.polygons import create_mesh
from pc_osal.clouds.formats.references import resolve_reference
from pc_osal.clouds.formats.scenes import merge_parts, transform_points
from pc_osal.clouds.formats.shape import Shape
from pc_osal.errors import InputError

_COLLADA_APPEARANCE_TAGS = (
    "library_images library_effects library_materials library_animations library_lights"
    " library_cameras bind_material instance_light instance_camera"
)
_STEP_EXTERNAL_REFERENCE = re.compile(
    rb"\b(DOCUMENT_FILE|DCMFL|PRODUCT_DEFINITION_WITH_ASSOCIATED_DOCUMENTS|PDWAD)\s*(\(|/\*)"
)
_STEP_FACE = re.compile(rb"=\s*(?:ADVANCED_FACE|ADVFC|FACE_SURFACE|FCSRF)\s*\(")
_STEP_LINEAR_TOLERANCE = 0.005
"""The tessellation error as a fraction of each edge's length, independent of the unit."""
_STEP_ANGULAR_TOLERANCE = 0.3

_TextureLoader = Callable[[str], np.ndarray | None]


def read_3mf(path: Path) -> list[Shape]:
    from trimesh.exchange.threemf import load_3MF, log

    with zipfile.ZipFile(path) as archive:
        require_members_within_limits(archive)
    # trimesh only logs an object that it cannot find, and returns the others.
    log.addFilter(_reject_undefined_object)
    try:
        with path.open("rb") as file:
            scene = load_3MF(file, postprocess=False)
    finally:
        log.removeFilter(_reject_undefined_object)
    meshes = ((scene["geometry"][node["geometry"]], node["matrix"]) for node in scene["graph"])
    parts = (
        create_mesh(transform_points(mesh["vertices"], matrix), [mesh["faces"]])
        for mesh, matrix in meshes
    )
    return [merge_parts(parts, "z")]


def _reject_undefined_object(record: logging.LogRecord) -> bool:
    if "not defined" in str(record.msg):
        raise InputError("references an object that it does not define; export it again, or as STL")
    return True


def read_collada(path: Path, options: ReadOptions) -> list[Shape]:
    # pycollada uses deprecated NumPy features.
    with warnings.catch_warnings(action="ignore"):
        document = _load_collada_document(path.read_bytes())
        scene = document.scene or next(iter(document.scenes), None)
        load_image = _create_texture_loader(path, options)
        parts = _iterate_collada_parts(scene, load_image) if scene else ()
        return [merge_parts(parts, document.assetInfo.upaxis[0].lower())]


def _load_collada_document(data: bytes) -> Any:
    """Load `data` in full or, if that fails, without its appearance.

    pycollada's own option to ignore errors would also leave out the parts that they affect.
    """
    from collada import Collada, DaeError
    from lxml import etree

    if zipfile.is_zipfile(io.BytesIO(data)):  # pycollada would unpack it without a size limit.
        raise InputError("is a ZIP archive, not COLLADA; rename it to .zip")
    with suppress(DaeError):
        return Collada(io.BytesIO(data))
    root = etree.fromstring(data, etree.XMLParser(resolve_entities=False, huge_tree=True))
    etree.strip_elements(root, *(f"{{*}}{tag}" for tag in _COLLADA_APPEARANCE_TAGS.split()))
    return Collada(io.BytesIO(etree.tostring(root)))


def _iterate_collada_parts(scene: Any, load_image: _TextureLoader) -> Iterator[Shape]:
    for kind in ("geometry", "controller"):
        for item in scene.objects(kind):
            geometry = item if kind == "geometry" else getattr(item, "geometry", None)
            if geometry is None:  # A morph, whose base is the shape.
                geometry = item.original.source_geometry.bind(item.matrix, {})
            for primitive in geometry.primitives():
                if primitive.vertex is not None and (groups := _group_corners(primitive)):
                    # Colors belong to the corners of faces, so each corner becomes a point.
                    points = primitive.vertex[primitive.vertex_index.ravel()].astype(np.float64)
                    colors = None
                    with suppress(LookupError, AttributeError, TypeError, ValueError):
                        colors = _get_collada_colors(primitive, len(points), load_image)
                    yield create_mesh(points, groups, colors)


def _group_corners(primitive: Any) -> list[np.ndarray]:
    """Return the face groups of `primitive` as indices of its corners; none for lines."""
    if hasattr(primitive, "ntriangles"):
        return [np.arange(3 * primitive.ntriangles).reshape(-1, 3)]
    if not hasattr(primitive, "polyindex"):
        return []
    starts, ends = np.reshape(primitive.polyindex, (-1, 2)).T
    sizes = ends - starts
    return [starts[sizes == size, None] + np.arange(size) for size in np.unique(sizes[sizes >= 3])]


def _get_collada_colors(
    primitive: Any, count: int, load_image: _TextureLoader
) -> np.ndarray | None:
    if inputs := primitive.original.sources.get("COLOR"):
        offset, *_, source = inputs[0]
        return convert_colors(source.data[primitive.index[..., offset].ravel(), :3])
    diffuse = primitive.material.effect.diffuse
    if isinstance(diffuse, tuple):
        return repeat_color(diffuse[:3], count)
    uv = primitive.texcoordset[0][primitive.texcoord_indexset[0].ravel(), :2]
    texture = load_image(diffuse.sampler.surface.image.path)
    return None if texture is None else sample_texture(texture[::-1], uv)


def _create_texture_loader(path: Path, options: ReadOptions) -> _TextureLoader:
    return cache(lambda name: load_texture(resolve_reference(name, path, options.root)))


def read_fbx(path: Path, options: ReadOptions) -> list[Shape]:
    """Read an FBX scene. Assimp rotates it from the axes that it declares to y-up."""
    import assimp_py

    steps = assimp_py.Process_Triangulate | assimp_py.Process_PreTransformVertices
    scene = assimp_py.import_file(str(path), steps | assimp_py.Process_SortByPType)
    load_image = _create_texture_loader(path, options)

    def convert_mesh(mesh: Any) -> Shape:
        points, material = np.array(mesh.vertices).reshape(-1, 3), materials[mesh.material_index]
        names = material.get("TEXTURES", {}).get(assimp_py.TextureType_DIFFUSE)
        colors = None
        if names and mesh.texcoords and (texture := load_image(names[0])) is not None:
            uv = np.array(mesh.texcoords[0]).reshape(len(points), -1)[:, :2]
            colors = sample_texture(texture[::-1], uv)
        elif mesh.colors:
            colors = convert_colors(np.array(mesh.colors[0]).reshape(len(points), -1)[:, :3])
        elif "COLOR_DIFFUSE" in material and material.get("NAME") != "DefaultMaterial":
            colors = repeat_color(material["COLOR_DIFFUSE"][:3], len(points))
        return create_mesh(points, [np.array(mesh.indices).reshape(-1, 3)], colors)

    materials = scene.materials
    meshes = (mesh for mesh in scene.meshes if 0 < mesh.num_indices == 3 * mesh.num_faces)
    return [merge_parts(map(convert_mesh, meshes), "y")]


def read_step(path: Path) -> list[Shape]:
    """Tessellate a STEP model, in meters. The format declares no up axis."""
    import cascadio

    data = path.read_bytes()
    text = data.upper().translate(None, b"\r\n")
    if b"ISO-10303-21" not in text[:4096]:
        raise InputError("does not start with 'ISO-10303-21', the expected first line of STEP")
    if b"END-ISO-10303-21" not in text:
        raise InputError("is truncated: expected 'END-ISO-10303-21'; copy or export it again")
    # Open CASCADE would open the files that these entities name, wherever they are.
    if _STEP_EXTERNAL_REFERENCE.search(text):
        raise InputError("refers to parts in other files; export the assembly as one STEP file")
    converted = cascadio.load(
        data,
        tol_linear=_STEP_LINEAR_TOLERANCE,
        tol_angular=_STEP_ANGULAR_TOLERANCE,
        tol_relative=True,
        use_parallel=False,
    )
    if not converted:
        raise InputError("has no surfaces that can be tessellated; export it again, or as STL")
    document = load_document(converted, path, path.parent)
    shape, face_count = replace(merge_scene(document), up_axis=None), len(_STEP_FACE.findall(text))
    if (missing_count := face_count - _count_tessellated_faces(document)) > 0:
        omission = f"{missing_count:,} of its {face_count:,} faces could not be tessellated"
        shape = replace(shape, omission=omission)
    return [shape]


def _count_tessellated_faces(document: GltfDocument) -> int:
    """Count the faces in Open CASCADE's output, where each has its own range of vertices."""
    arrays, count = decode_accessors(document), 0
    primitives = (item for mesh in document.tree["meshes"] for item in mesh["primitives"])
    for index in {item["indices"] for item in primitives if item.get("mode", 4) == 4}:
        triangles = arrays[index].reshape(-1, 3)
        earlier_maxima = np.maximum.accumulate(triangles.max(axis=1))[:-1]
        later_minima = np.minimum.accumulate(triangles.min(axis=1)[::-1])[::-1][1:]
        count += 1 + int((earlier_maxima < later_minima).sum())
    return count


def read_draco(path: Path) -> list[Shape]:
    import DracoPy

    decoded = DracoPy.decode(path.read_bytes())
    colors = None if decoded.colors is None else convert_colors(decoded.colors[:, :3])
    faces = np.reshape(getattr(decoded, "faces", ()), (-1, 3))
    return [merge_parts([create_mesh(np.reshape(decoded.points, (-1, 3)), [faces], colors)])]
