"""The JSON, buffers and decoded accessors of a glTF 2 file, in text or binary form."""

import io
import json
import struct
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pc_osal.clouds.formats.catalog import require_extra_module
from pc_osal.clouds.formats.references import resolve_reference
from pc_osal.clouds.formats.shape import MAX_POINTS, require_count_within_limit
from pc_osal.datasets.limits import require_declared_count, require_size_within_limit
from pc_osal.errors import InputError

DRACO = "KHR_draco_mesh_compression"

_HEADER = struct.Struct("<4sIII4x")
_UNSUPPORTED_EXTENSIONS = {"EXT_meshopt_compression", "KHR_meshopt_compression"}
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT3": 9}


@dataclass
class GltfDocument:
    tree: dict[str, Any]
    path: Path
    root: Path
    buffers: list[bytes] = field(default_factory=list)
    buffer_files: list[Path] = field(default_factory=list)

    def read_image(self, index: int) -> Path | bytes | None:
        """Return the encoded image `index` or its file; None if that is not in the pool."""
        image = self.tree["images"][index]
        if "uri" in image:
            return self.resolve_uri(image["uri"])
        view = self.tree["bufferViews"][image["bufferView"]]
        start = view.get("byteOffset", 0)
        return self.buffers[view["buffer"]][start : start + view["byteLength"]]

    def resolve_uri(self, uri: str) -> Path | bytes | None:
        if uri.startswith("data:"):
            return b64decode(uri.partition(",")[2])
        return resolve_reference(uri, self.path, self.root)


def load_document(data: bytes, path: Path, root: Path) -> GltfDocument:
    """Parse and validate `data`, the content of `path`, and load its buffers from under `root`."""
    tree, binary_chunk = _split_container(data)
    if str(version := tree.get("asset", {}).get("version", "2"))[:1] != "2":
        raise InputError(f"is glTF {version}; expected version 2, so export it again")
    if extensions := _UNSUPPORTED_EXTENSIONS.intersection(tree.get("extensionsRequired", ())):
        raise InputError(
            f"requires the unsupported extension {min(extensions)}; export it without mesh "
            "compression, or with Draco"
        )
    _validate_accessors(tree.get("accessors", []))
    document, total_size = GltfDocument(tree, path, root), 0
    for buffer in tree.get("buffers", ()):
        content = document.resolve_uri(buffer["uri"]) if "uri" in buffer else binary_chunk
        if content is None:
            raise InputError(
                f"has a buffer in another file, '{buffer['uri'][:100]}', which is missing or "
                "outside the pool; put that file beside it, or export a self-contained GLB"
            )
        if isinstance(content, Path):
            require_size_within_limit(total_size := total_size + content.stat().st_size)
            document.buffer_files.append(content)
            content = content.read_bytes()
        if "uri" in buffer:
            require_declared_count(buffer.get("byteLength", 0), len(content), "buffer bytes")
        document.buffers.append(content)
    return document


def _split_container(data: bytes) -> tuple[dict[str, Any], bytes]:
    """Return the JSON tree, and the binary chunk of a GLB."""
    if not data.startswith(b"glTF"):
        return json.loads(data), b""
    _, version, length, json_length = _HEADER.unpack(data[:20].ljust(_HEADER.size, b"\0"))
    if version != 2:
        raise InputError(f"is not binary glTF 2: expected version 2, got version {version}")
    require_declared_count(max(length, _HEADER.size), len(data), "bytes")
    end = _HEADER.size + json_length
    return json.loads(data[_HEADER.size : end].rstrip(b"\0")), data[end + 8 :]


def _validate_accessors(accessors: list[dict[str, Any]]) -> None:
    for accessor in accessors:
        is_index_list = accessor["type"] == "SCALAR" and 0 <= accessor["count"] <= 3 * MAX_POINTS
        if not is_index_list:
            require_count_within_limit(accessor["count"])
    # Accessors may overlap or have no data, so the size of the file does not bound their total.
    require_size_within_limit(
        sum(4 * item["count"] * _COMPONENT_COUNTS.get(item["type"], 16) for item in accessors)
    )


def decode_accessors(document: GltfDocument) -> list[np.ndarray]:
    """Return each accessor as [count, components], decompressed and with sparse values applied.

    trimesh decodes the buffers. Its own scene lacks sparse values, instances and skins, so the
    accessors are requested as the custom attributes of one additional primitive.
    """
    from trimesh.exchange.gltf import load_gltf

    tree = document.tree
    accessors = list(tree.get("accessors", ()))
    if not accessors:
        return []
    sparse_indices = [index for index, accessor in enumerate(accessors) if "sparse" in accessor]
    first_sparse_part = len(accessors)
    for index in sparse_indices:
        sparse = accessors[index]["sparse"]
        layout = {key: accessors[index][key] for key in ("type", "componentType")}
        accessors.append({**sparse["indices"], "count": sparse["count"], "type": "SCALAR"})
        accessors.append({**sparse["values"], "count": sparse["count"], **layout})
    compressed: list[dict[str, Any]] = [
        {"attributes": item["attributes"], "extensions": {DRACO: item["extensions"][DRACO]}}
        | {key: item[key] for key in item.keys() & {"indices"}}
        | {"mode": -1}  # trimesh decompresses a primitive before it skips an unknown mode.
        for mesh in tree.get("meshes", ())
        for item in mesh["primitives"]
        if DRACO in item.get("extensions", ())
        and "bufferView" not in accessors[item["attributes"]["POSITION"]]
    ]
    if compressed:
        require_extra_module("DracoPy")
    attributes = {f"_{index}": index for index in range(len(accessors))}
    request = {
        "buffers": [{"uri": str(index)} for index in range(len(document.buffers))],
        "bufferViews": tree.get("bufferViews", []),
        "accessors": [*accessors, {"type": "VEC3", "componentType": 5126, "count": 3}],
        "meshes": [
            {"primitives": [*compressed, {"attributes": attributes | {"POSITION": len(accessors)}}]}
        ],
    }
    buffers = {str(index): content for index, content in enumerate(document.buffers)}
    loaded = load_gltf(io.BytesIO(json.dumps(request).encode()), buffers, skip_materials=True)
    (carrier,) = loaded["geometry"].values()
    arrays = [carrier["vertex_attributes"][name] for name in attributes]
    arrays = [array.reshape(len(array), -1) if len(array) else array for array in arrays]
    # trimesh leaves zeros in place of the data that it fails to decompress.
    if not all(arrays[item["attributes"]["POSITION"]].any() for item in compressed):
        raise InputError("has Draco data that cannot be decompressed; copy or export it again")
    parts = iter(arrays[first_sparse_part:])
    for index in sparse_indices:
        rows, values = next(parts), next(parts)
        arrays[index] = arrays[index].copy()
        arrays[index][rows.ravel()] = values
    return [
        np.maximum(array / np.iinfo(array.dtype).max, -1)
        if accessor.get("normalized") and array.dtype.kind in "iu"
        else array
        for accessor, array in zip(accessors[:first_sparse_part], arrays, strict=False)
    ]
