"""Sequential file readers that use public libraries: the benchmark's baselines."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np


def _load_shape(path: Path) -> Any:
    """Load `path` with trimesh or, for a format that it lacks, with that format's library."""
    import trimesh

    match path.suffix.lower():
        case ".asc" | ".xyzn" | ".xyzrgb":
            points = np.loadtxt(path, usecols=range(3))
        case ".ptx":
            points = np.loadtxt(path, usecols=range(3), skiprows=10)
        case ".bin":
            points = np.fromfile(path, "<f4").reshape(-1, 4)[:, :3]
        case ".npy":
            points = np.load(path)[:, :3]
        case ".las" | ".laz":
            import laspy

            points = laspy.read(path).xyz
        case ".e57":
            import pye57

            with pye57.E57(str(path)) as file:
                fields = file.read_scan(0, ignore_missing_fields=True)
            points = np.column_stack([fields[f"cartesian{axis}"] for axis in "XYZ"])
        case ".drc":
            import DracoPy

            mesh = DracoPy.decode(path.read_bytes())
            return trimesh.Trimesh(mesh.points, mesh.faces, process=False)
        case ".fbx":
            import assimp_py

            steps = assimp_py.Process_Triangulate | assimp_py.Process_PreTransformVertices
            mesh = assimp_py.import_file(str(path), steps).meshes[0]
            arrays = (np.reshape(array, (-1, 3)) for array in (mesh.vertices, mesh.indices))
            return trimesh.Trimesh(*arrays, process=False)
        case _:
            return trimesh.load(path)
    return trimesh.PointCloud(points)


def read_with_trimesh(files: Iterable[Path], num_points: int = 1024) -> np.ndarray:
    import trimesh

    rng = np.random.default_rng(0)
    clouds = []
    for path in files:
        shape = _load_shape(Path(path))
        if isinstance(shape, trimesh.Scene):
            shape = shape.to_mesh()
        if isinstance(shape, trimesh.Trimesh):
            points = shape.sample(num_points)
        else:
            count = len(shape.vertices)
            points = shape.vertices[rng.choice(count, num_points, replace=count < num_points)]
        points = points - points.mean(axis=0)
        clouds.append((points / np.linalg.norm(points, axis=1).max()).astype(np.float32))
    return np.stack(clouds)


def read_with_pillow(files: Iterable[Path], size: int = 224) -> np.ndarray:
    from PIL import Image, ImageOps

    images = []
    for path in files:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            images.append(np.array(image.convert("RGB").resize((size, size))))
    return np.stack(images)
