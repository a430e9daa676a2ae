"""glTF scenes. The default scene, in its default pose, is merged into one shape."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pc_osal.clouds.formats.colors import encode_srgb, load_texture, sample_texture
from pc_osal.clouds.formats.gltf_document import (
    DRACO,
    GltfDocument,
    decode_accessors,
    load_document,
)
from pc_osal.clouds.formats.options import ReadOptions
from pc_osal.clouds.formats.polygons import create_mesh, triangulate_strip
from pc_osal.clouds.formats.scenes import merge_parts, transform_points
from pc_osal.clouds.formats.shape import Shape, require_count_within_limit
from pc_osal.clouds.workers import call_native_reader
from pc_osal.errors import InputError

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_INSTANCING = "EXT_mesh_gpu_instancing"
_SPECULAR_GLOSSINESS = "KHR_materials_pbrSpecularGlossiness"

_Json = dict[str, Any]


def read_gltf(path: Path, options: ReadOptions) -> list[Shape]:
    document = load_document(path.read_bytes(), path, options.root)
    extensions = [*document.tree.get("extensionsUsed", ())]
    if DRACO in extensions + document.tree.get("extensionsRequired", []):
        return [call_native_reader(sum(map(len, document.buffers)), merge_scene, document)]
    return [merge_scene(document)]


def merge_scene(document: GltfDocument) -> Shape:
    shape = merge_parts(_Scene(document).iterate_parts(), "y")
    return replace(shape, buffer_files=tuple(document.buffer_files))


class _Scene:
    def __init__(self, document: GltfDocument) -> None:
        self._tree, self._arrays = document.tree, decode_accessors(document)
        self._load_image = cache(lambda index: load_texture(document.read_image(index)))
        self._nodes = self._tree.get("nodes", [])
        children = {child for node in self._nodes for child in node.get("children", ())}
        self._roots = [index for index in range(len(self._nodes)) if index not in children]

    def iterate_parts(self) -> Iterator[Shape]:
        roots = self._roots
        if scenes := self._tree.get("scenes"):
            roots = scenes[self._tree.get("scene", 0)].get("nodes", [])
        templates: dict[int, Shape] = {}
        matrices = self._compute_world_matrices(roots)
        # Some exporters leave the joints out of the scene.
        joint_matrices = self._compute_world_matrices(self._roots) | matrices
        for index, matrix in matrices.items():
            node = self._nodes[index]
            if "mesh" not in node:
                continue
            mesh = self._tree["meshes"][node["mesh"]]
            for primitive in mesh["primitives"]:
                mode = primitive.get("mode", _TRIANGLES)
                if mode in (1, 2, 3) or "POSITION" not in primitive["attributes"]:  # Lines.
                    continue
                points = self._morph_points(primitive, node.get("weights", mesh.get("weights", ())))
                is_skinned = "skin" in node and "JOINTS_0" in primitive["attributes"]
                if is_skinned:
                    points = self._skin_points(points, primitive, node["skin"], joint_matrices)
                if id(primitive) not in templates:
                    templates[id(primitive)] = self._create_template(primitive, mode)
                if mode == _POINTS and "indices" in primitive:
                    points = points[self._arrays[primitive["indices"]].ravel()]
                template = templates[id(primitive)]
                if mode == _POINTS or template.triangles is not None:
                    # The joints alone position a skinned mesh.
                    instances = self._get_instances(node, np.eye(4) if is_skinned else matrix)
                    yield _repeat_part(replace(template, points=points), instances)

    def _compute_world_matrices(self, roots: list[int]) -> dict[int, np.ndarray]:
        matrices: dict[int, np.ndarray] = {}
        pending = [(index, np.eye(4)) for index in roots]
        while pending:
            index, parent_matrix = pending.pop()
            if index in matrices:  # A node has one parent, so the graph is malformed.
                continue
            node = self._nodes[index]
            if "matrix" in node:
                matrices[index] = parent_matrix @ np.reshape(node["matrix"], (4, 4)).T
            elif properties := node.keys() & {"translation", "rotation", "scale"}:
                local = _compose_matrices(1, **{key: np.array([node[key]]) for key in properties})
                matrices[index] = parent_matrix @ local[0]
            else:
                matrices[index] = parent_matrix
            pending += [(child, matrices[index]) for child in node.get("children", ())]
        return matrices

    def _get_instances(self, node: _Json, matrix: np.ndarray) -> np.ndarray:
        """Return the world matrices [n, 4, 4] of the instances of `node`."""
        attributes = node.get("extensions", {}).get(_INSTANCING, {}).get("attributes")
        if not attributes:
            return matrix[None]
        count = len(self._arrays[next(iter(attributes.values()))])
        require_count_within_limit(3 * count)
        properties = attributes.keys() & {"TRANSLATION", "ROTATION", "SCALE"}
        arrays = {name.lower(): self._arrays[attributes[name]] for name in properties}
        return matrix @ _compose_matrices(count, **arrays)

    def _morph_points(self, primitive: _Json, weights: list[float]) -> np.ndarray:
        points = self._arrays[primitive["attributes"]["POSITION"]].astype(np.float64).reshape(-1, 3)
        for weight, target in zip(weights, primitive.get("targets", ()), strict=False):
            if weight and "POSITION" in target:
                points += float(weight) * self._arrays[target["POSITION"]]
        return points

    def _skin_points(
        self, points: np.ndarray, primitive: _Json, skin_index: int, matrices: dict[int, np.ndarray]
    ) -> np.ndarray:
        skin, attributes = self._tree["skins"][skin_index], primitive["attributes"]
        joints = np.array([matrices[index] for index in skin["joints"]])
        if "inverseBindMatrices" in skin:
            inverse_matrices = self._arrays[skin["inverseBindMatrices"]].reshape(-1, 4, 4)
            joints = joints @ inverse_matrices[: len(joints)].swapaxes(1, 2)
        posed, weight_sums = np.zeros_like(points), np.zeros((len(points), 1))
        for name in sorted(name for name in attributes if name.startswith("JOINTS_")):
            indices = self._arrays[attributes[name]].astype(np.intp)
            weights = self._arrays[attributes[name.replace("JOINTS", "WEIGHTS")]]
            for index, weight in zip(indices.T, weights.T[..., None], strict=True):
                rows = joints[np.where(weight[:, 0] > 0, index, 0), :3]
                posed += weight * (np.einsum("nij,nj->ni", rows[..., :3], points) + rows[..., 3])
                weight_sums += weight
        return np.where(weight_sums > 0, posed / weight_sums, points)

    def _create_template(self, primitive: _Json, mode: int) -> Shape:
        """Return the triangles and colors of `primitive`, which its instances share."""
        points = self._arrays[primitive["attributes"]["POSITION"]]
        indices = np.arange(len(points))
        if "indices" in primitive:
            indices = self._arrays[primitive["indices"]].ravel().astype(np.int64)
        colors = None
        with suppress(LookupError, TypeError, ValueError):
            colors = self._compute_colors(primitive, len(points))
        if mode == _POINTS:
            return Shape(points, colors=None if colors is None else colors[indices])
        if mode == _STRIP:
            triangles = triangulate_strip(indices)
        elif mode == _FAN:
            triangles = np.stack(np.broadcast_arrays(indices[:1], indices[1:-1], indices[2:]), 1)
        elif mode == _TRIANGLES:
            triangles = indices.reshape(-1, 3)
        else:
            raise InputError(f"has a primitive with mode {mode}; expected a mode from 0 to 6")
        return create_mesh(points, [triangles], colors)

    def _compute_colors(self, primitive: _Json, count: int) -> np.ndarray | None:
        attributes = primitive["attributes"]
        material = self._tree["materials"][primitive["material"]] if "material" in primitive else {}
        model = material.get("extensions", {}).get(_SPECULAR_GLOSSINESS)
        model = model or material.get("pbrMetallicRoughness", {})
        factor = model.get("baseColorFactor", model.get("diffuseFactor"))
        layers = [] if factor is None else [encode_srgb(np.array(factor[:3], float))]
        if "COLOR_0" in attributes:
            values = self._arrays[attributes["COLOR_0"]][:, :3]
            # The specification says linear, but exporters of 8-bit colors write sRGB.
            accessor = self._tree["accessors"][attributes["COLOR_0"]]
            values = values / 255 if values.dtype == np.uint8 else values
            layers.append(values if accessor["componentType"] == 5121 else encode_srgb(values))
        if reference := model.get("baseColorTexture", model.get("diffuseTexture")):
            uv_index = attributes.get(f"TEXCOORD_{reference.get('texCoord', 0)}")
            source = self._tree["textures"][reference["index"]].get("source")
            if None not in (uv_index, source) and (texture := self._load_image(source)) is not None:
                mapping = reference.get("extensions", {}).get("KHR_texture_transform", {})
                uv = self._arrays[uv_index] * mapping.get("scale", 1) + mapping.get("offset", 0)
                layers.append(sample_texture(texture, uv) / 255)
        if not layers:
            return None
        colors = np.full((count, 3), 255.0)
        for layer in layers:
            colors *= layer
        return np.rint(colors).astype(np.uint8)


def _repeat_part(part: Shape, matrices: np.ndarray) -> Shape:
    count, triangles = len(matrices), part.triangles
    require_count_within_limit(count * len(part.points))
    if triangles is not None:
        require_count_within_limit(count * len(triangles), "triangles")
        triangles = (triangles + len(part.points) * np.arange(count)[:, None, None]).reshape(-1, 3)
    colors = None if part.colors is None else np.tile(part.colors, (count, 1))
    return Shape(transform_points(part.points, matrices).reshape(-1, 3), triangles, colors)


def _compose_matrices(
    count: int,
    translation: np.ndarray | None = None,
    rotation: np.ndarray | None = None,
    scale: np.ndarray | None = None,
) -> np.ndarray:
    """Return [count, 4, 4] for `translation`, `scale` and the xyzw quaternions `rotation`."""
    from trimesh.transformations import quaternion_matrix

    matrices = np.tile(np.eye(4), (count, 1, 1))
    if rotation is not None:
        matrices[:] = quaternion_matrix(rotation[:, [3, 0, 1, 2]])
    if scale is not None:
        matrices[:, :3, :3] *= scale[:, None]
    if translation is not None:
        matrices[:, :3, 3] = translation
    return matrices
