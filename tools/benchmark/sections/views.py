"""The `views` preset, from mesh files to features, against a plain loop with the same model."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
import trimesh

from benchmark.baselines.views import BaselineViewEmbedder
from benchmark.options import Options
from benchmark.tables import Table, format_ratio
from benchmark.timing import measure_once
from pc_osal import Backbone, Project, shape_backbone
from pc_osal.clouds.ingest import find_shape_files, read_clouds
from pc_osal.models.pretrained.checkpoint import DEFAULT_IMAGE_TEXT_MODEL, Checkpoint

_ROUND_COUNT = 3
"""The workloads alternate, so that a change in the machine's load affects them equally."""
_LIBRARY = "`views`, including the descriptor"


def run_benchmark(options: Options) -> None:
    round_size = options.select_size(10, 1) * options.scale
    paths = _get_meshes(options, _ROUND_COUNT * round_size + 1)
    backbone = shape_backbone("views", device=options.device)
    directory = Checkpoint(DEFAULT_IMAGE_TEXT_MODEL).fetch_directory()
    baseline = BaselineViewEmbedder(directory, options.device)
    workloads = {
        _LIBRARY: partial(_compute_features, backbone),
        "plain loop": partial(baseline.embed_files, batch_size=1),
        "plain loop, in batches": partial(baseline.embed_files, batch_size=round_size),
    }
    seconds: dict[str, float] = defaultdict(float)
    outputs = defaultdict(list)

    def run_workload(title: str, batch: list[Path]) -> None:
        outputs[title].append(workloads[title](batch))

    for workload in workloads.values():
        workload(paths[:1])  # Loads the weights.
    for index in range(_ROUND_COUNT):
        for title in workloads:
            batch = paths[1 + index :: _ROUND_COUNT]
            seconds[title] += measure_once(partial(run_workload, title, batch), options)
    count = len(paths) - 1
    table = Table(f"{count} meshes, from files", "ms a shape", "shapes a second", "`views` is")
    for title, total in seconds.items():
        ratio = "" if title == _LIBRARY else format_ratio(total, seconds[_LIBRARY])
        table.print_row(title, 1000 * total / count, count / total, ratio)

    def create_project(name: str) -> None:
        Project.init(name, paths, "chair,table,lamp", preset="views", up_axis="z").query(10)

    for name, title in [
        ("first", "`init` and `query`, with cached views but new class names"),
        ("second", "a second project on the same files"),
    ]:
        total = measure_once(partial(create_project, name), options)
        table.print_row(title, 1000 * total / len(paths), len(paths) / total, "")

    exact = torch.cat(outputs["plain loop"])
    cosines = torch.cosine_similarity(torch.cat(outputs[_LIBRARY])[:, : exact.shape[1]], exact)
    print(f"\nCosine to the plain loop: mean {cosines.mean():.3f}, minimum {cosines.min():.3f}.")


def _compute_features(backbone: Backbone, paths: list[Path]) -> torch.Tensor:
    shapes = read_clouds(paths, keep_geometry=True)
    return torch.tensor(backbone.encode_geometries(shapes.clouds, shapes.geometries)[:])


def _get_meshes(options: Options, count: int) -> list[Path]:
    """Return `count` files of `options.folder`, or else write distinct assemblies of cylinders."""
    if options.folder:
        paths = find_shape_files([options.folder])
        return paths[:: max(1, len(paths) // count)][:count]
    generator = np.random.default_rng(0)
    paths = [Path(f"{index:05}.ply").absolute() for index in range(count)]
    for path in paths:
        segments = generator.uniform(-1, 1, (8, 2, 3))
        parts = [trimesh.creation.cylinder(0.1, segment=ends, sections=128) for ends in segments]
        trimesh.util.concatenate(parts).export(path)
    return paths
