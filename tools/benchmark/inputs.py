"""Synthetic inputs. Imports are local, to keep the memory of a measuring process low."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from benchmark.options import Options

if TYPE_CHECKING:
    import numpy as np
    from PIL.Image import Image

CLASS_NAMES = ("chair", "table", "lamp", "bottle", "bed", "bowl", "car", "cup", "sofa", "vase")
"""Demo shape classes. The synthetic image classes reuse these names."""
KNOWN_CLASSES = CLASS_NAMES[:3]
EMBEDDING_WIDTH, CLUSTER_COUNT, CLASS_COUNT = 256, 40, 8
"""Parameters of the synthetic embeddings."""
SMOKE_POOL_SIZE = 50

_MESH_FORMATS = (
    (".off", {}),
    (".obj", {}),
    (".ply", {"encoding": "ascii"}),
    (".ply", {}),
    (".stl", {}),
    (".glb", {}),
)
_CLOUD_FORMATS = ((".ply", {}), (".xyz", {}))


@dataclass(frozen=True)
class BenchmarkModality:
    noun: str
    package: str
    default_pool_sizes: tuple[int, int]
    """The sizes of the small and the large pool."""

    @property
    def command(self) -> str:
        return self.package.replace("_", "-")

    def get_pool_sizes(self, options: Options) -> Sequence[int]:
        return options.pools or options.select_size(self.default_pool_sizes, (SMOKE_POOL_SIZE,))


SHAPES = BenchmarkModality("shapes", "pc_osal", (200, 4000))
IMAGES = BenchmarkModality("images", "image_osal", (200, 1000))


def generate_clouds(count: int, seed: int) -> tuple["np.ndarray", "np.ndarray"]:
    """Return clouds [count, 1024, 3] in round-robin class order, and their class indices."""
    import numpy as np

    from pc_osal.clouds.demo import demo_clouds

    count_per_class = -(-count // len(CLASS_NAMES))
    by_class = np.stack(
        [demo_clouds(class_name, count_per_class, seed=seed) for class_name in CLASS_NAMES], axis=1
    )
    return by_class.reshape(-1, 1024, 3)[:count], np.arange(count) % len(CLASS_NAMES)


def generate_embeddings(count: int) -> tuple["np.ndarray", "np.ndarray"]:
    """Return embeddings from overlapping Gaussian clusters, round-robin, and their cluster ids."""
    import numpy as np

    rng, clusters = np.random.default_rng(0), np.arange(count) % CLUSTER_COUNT
    embeddings = rng.standard_normal((count, EMBEDDING_WIDTH), np.float32)
    embeddings += 0.5 * rng.standard_normal((CLUSTER_COUNT, EMBEDDING_WIDTH), np.float32)[clusters]
    return embeddings, clusters


def load_pretrained_model() -> None:
    """Load the default image model, so that no timing includes its download."""
    import numpy as np

    from image_osal import image_backbone

    image_backbone("instant").encode(np.zeros((1, 32, 32, 3), np.uint8))


def generate_image(class_index: int, size: tuple[int, int], seed: int) -> "Image":
    """Return a noisy color field whose mean depends on `class_index`."""
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng([class_index, seed])
    colors = np.random.default_rng(class_index).uniform(40, 200, (6, 8, 3)) + rng.normal(
        0, 25, (6, 8, 3)
    )
    field = Image.fromarray(colors.clip(0, 240).astype(np.uint8)).resize(size)
    noise = rng.integers(0, 12, (size[1], size[0], 1), np.uint8)
    return Image.fromarray(np.minimum(np.array(field), 240) + noise)


def write_collections(directory: Path, modality: BenchmarkModality, count: int) -> None:
    """Write `count` files to `pool` and a tenth as many to `new` and `more`, grouped by class."""
    import numpy as np

    extra = max(count // 10, len(CLASS_NAMES))
    parts = ["pool"] * count + ["new"] * extra + ["more"] * extra
    shapes = generate_clouds(len(parts), seed=count)[0] if modality == SHAPES else None
    for index, part in enumerate(parts):
        class_index = index % len(CLASS_NAMES)
        path = directory / part / CLASS_NAMES[class_index] / f"{index:05}"
        path.parent.mkdir(parents=True, exist_ok=True)
        if shapes is None:
            generate_image(class_index, (128, 96), count + index).save(path.with_suffix(".jpg"))
        else:
            np.save(path.with_suffix(".npy"), shapes[index])


def get_true_label(source: str) -> str:
    class_name = Path(source).parent.name
    return class_name if class_name in KNOWN_CLASSES else "unknown"


def annotate_export(export_directory: Path) -> None:
    """Write the true labels to labels.csv in `export_directory`."""
    with (export_directory / "manifest.csv").open(encoding="utf-8-sig") as manifest:
        rows = [
            f"{r['sample_id']},{get_true_label(r['source'])}\n" for r in csv.DictReader(manifest)
        ]
    (export_directory / "labels.csv").write_text("sample_id,label\n" + "".join(rows))


def write_mixed_shapes(directory: Path, count: int) -> None:
    """Write meshes (320 to 20,480 faces) and clouds (2,048 to 50,000 points) in trimesh formats."""
    import numpy as np
    import trimesh

    rng = np.random.default_rng(0)
    originals = []
    for subdivisions, points in ((2, 2048), (3, 2048), (4, 10_000), (5, 50_000)):
        mesh = trimesh.creation.icosphere(subdivisions)
        mesh.vertices *= rng.uniform(0.9, 1.1, (len(mesh.vertices), 1))
        cloud = trimesh.PointCloud(trimesh.sample.sample_surface(mesh, points, seed=0)[0])
        for shape, formats in ((mesh, _MESH_FORMATS), (cloud, _CLOUD_FORMATS)):
            for suffix, options in formats:
                data = shape.export(file_type=suffix[1:], **options)
                originals.append((suffix, data if isinstance(data, bytes) else data.encode()))
        if len(originals) >= count:
            break
    directory.mkdir()
    for index in range(count):
        # No reader deduplicates files, so copies take as long to read as distinct shapes.
        suffix, data = originals[index % len(originals)]
        (directory / f"{index:05}{suffix}").write_bytes(data)
