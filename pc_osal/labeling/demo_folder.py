"""A directory of generated shapes on which to try a project."""

from pathlib import Path

from pc_osal.labeling.projects.demo_files import write_demo_directory


def write_demo_shapes(folder: str | Path, per_class: int = 30, seed: int = 0) -> list[str]:
    """Write a demo pool, and a set of new files to predict, as z-up PLY meshes.

    Args:
        folder: The output directory, which receives `pool`, `new` and `test`.
        per_class: The number of shapes per class in `pool`.
        seed: The seed of the shape generator.

    Returns:
        The class names.
    """
    from trimesh import Trimesh

    from pc_osal.clouds.demo import GENERATORS, generate_demo_meshes

    return write_demo_directory(
        folder,
        per_class,
        GENERATORS,
        lambda name, count: generate_demo_meshes(name, count, seed),
        lambda mesh, path: Trimesh(*mesh, process=False).export(path.with_suffix(".ply")),
    )
