"""Write the fixtures of test_stored.py: `python write_fixtures.py NEW_DIRECTORY`.

Run it once for each release that changes a format, with that release's code. The fixtures of an
earlier release are never regenerated.
"""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from PIL import Image
from trimesh import Trimesh

import image_osal
import pc_osal
from image_osal.presets import ImageNetwork
from pc_osal.active.experiment import Simulation
from pc_osal.clouds.demo import demo_clouds, generate_demo_meshes
from pc_osal.clouds.presets import Network, Preset
from pc_osal.data import Dataset, Split
from pc_osal.labeling.embeddings import Embeddings
from pc_osal.labeling.project import open_folder
from pc_osal.settings import Training
from pc_osal.storage.files import write_csv

CLASSES = ["airplane", "bottle", "chair", "table"]
IMAGE_CLASSES = ["bars", "checks", "crescent", "cross"]
SETTINGS = {"known_ratio": 0.5, "cycles": 2, "budget": 3, "seed_share": 0.4}
TINY_PRESET = Preset("cpu", Network(32, [4, 4, 8], [8, 4], False, False), Training(max_steps=4))


def create_small_dataset(clouds, classes=CLASSES, up_axis="z"):
    """Create a dataset from `clouds` of shape [class, 7, points, 3]."""

    def create_split(rows):
        samples = clouds[:, rows].reshape(-1, *clouds.shape[2:])
        sources = [f"{name}_{row}" for name in classes for row in rows]
        return Split(samples, np.arange(len(classes)).repeat(len(rows)), sources)

    return Dataset(
        "demo", classes, create_split(range(5)), create_split(range(5, 7)), True, up_axis
    )


def load_small_images():
    """Load a dataset from images.npy, of shape [class, 7, side, side, 3]."""
    return create_small_dataset(np.load("images.npy"), IMAGE_CLASSES, None)


def run_image_experiment(out):
    network = ImageNetwork(size=16, width=1, stride=2, mixed_precision=False)
    preset = image_osal.ImagePreset("cpu", network, Training(max_steps=4))
    return image_osal.run(out, load_small_images(), preset=preset, strategy="coreset", **SETTINGS)


def write_images(pool):
    demo = image_osal.load_dataset("demo").train
    images = [
        demo.samples[demo.labels == label][:7, ::2, ::2] for label in range(len(IMAGE_CLASSES))
    ]
    np.save("images.npy", images)
    return {"image_project": write_image_project(pool), "image_run": write_image_runs()}


def write_project(pool):
    for name in CLASSES[1:]:
        for number, cloud in enumerate(demo_clouds(name, 3)):
            np.save(pool / f"{name}_{number}.npy", cloud)
    project = pc_osal.Project.init("project", pool, ["chair", "table"], up_axis="z")
    project.teach({"chair_0": "chair", "chair_1": "chair", "table_0": "table"})
    project.teach({"table_1": "table", "bottle_0": "unknown", "bottle_1": "skipped"})
    pending = project.query(2).items
    class_names = [Path(item.source).name.partition("_")[0] for item in pending]
    labels = [
        class_name if class_name in project.classes else "unknown" for class_name in class_names
    ]
    ids = [item.sample_id for item in pending]
    write_csv(Path("answers.csv"), ["sample_id", "label"], zip(ids, labels, strict=True))
    return finalize_project_fixture(project, pool)


def write_mesh_project():
    """Write the formats since 0.5.0: geometry, a model with a target recall, and sorted files."""
    pool = Path("pool").resolve()
    pool.mkdir()
    for name in "bed", "bookshelf", "dresser":
        for number, mesh in enumerate(generate_demo_meshes(name, 4)):
            Trimesh(*mesh).export(pool / f"{name}_{number}.ply")
    project = pc_osal.Project.init("mesh-project", pool, ["bed", "bookshelf"], up_axis="z")
    labels = {path.name: path.name.partition("_")[0] for path in sorted(pool.iterdir())[:-1]}
    labels = {name: label.replace("dresser", "unknown") for name, label in labels.items()}
    project.teach(labels, annotator="first")
    project.query(1)
    model = project.save_model("recall.npz", target_recall=0.9)
    project.predict(output_directory="sorted")
    record = Path("sorted/.pc-osal-sorted.json")
    record.write_bytes(record.read_bytes().replace(bytes(pool), b"pool"))
    expected = finalize_project_fixture(project, pool)
    shutil.rmtree(project.path / "cache")
    pool.rename("meshes")
    return expected | {
        "thresholds": model.thresholds,
        "scores": model.predict(np.load("clouds.npy")[:, 6]).unknown_score.tolist(),
    }


def write_image_project(pool):
    """Write an image project that uses embeddings, to avoid downloading a pretrained model."""
    images = load_small_images().train
    names = [f"{source}.png" for source in images.sources[::2]]
    for name, image in zip(names, images.samples[::2], strict=True):
        Image.fromarray(image).save(pool / name)
    embeddings = Embeddings(images.samples[::2, ::4, ::4].mean(-1).reshape(len(names), -1), names)
    project = image_osal.Project.init(
        "image-project", pool, ["bars", "checks"], embeddings=embeddings, image_size=16
    )
    class_names = {name: name.partition("_")[0] for name in names[:7]}
    project.teach(
        {
            name: class_name.replace("crescent", "unknown")
            for name, class_name in class_names.items()
        }
    )
    project.query(2)
    return finalize_project_fixture(project, pool)


def finalize_project_fixture(project, pool):
    """Compact the database, remove absolute paths from it, and return the expected results."""
    with project._store.begin_write() as tables:
        tables.set_setting("inputs", tables.get_setting("inputs") | {"roots": ["pool"]})
    with closing(
        sqlite3.connect(project.path / "project.sqlite", isolation_level=None)
    ) as database:
        database.execute("UPDATE samples SET source = replace(source, ?, 'pool')", [str(pool)])
        database.execute("PRAGMA page_size = 512")
        database.execute("VACUUM")
    for sheet in project.path.glob("*.csv"):
        sheet.write_bytes(sheet.read_bytes().replace(bytes(pool), b"pool"))
    project.refresh()
    return {
        "status": project.status().as_json(),
        "records": [asdict(record) for record in project.records()],
        "predictions": project.predict().rows,
    }


@contextmanager
def interrupt_second_cycle():
    query = Simulation.run_query

    def query_or_interrupt(simulation, cycle):
        if cycle == 2:
            raise KeyboardInterrupt
        return query(simulation, cycle)

    with patch.object(Simulation, "run_query", query_or_interrupt), suppress(KeyboardInterrupt):
        yield


def write_image_runs():
    finished = run_image_experiment("image-run")
    with interrupt_second_cycle():
        run_image_experiment("image-stopped")
    model = image_osal.ImageModel.load("image-run/model.npz")
    return {
        "cycles": finished["cycles"],
        "queries": [
            item.source for item in image_osal.Project.open_folder("image-run").batch().items
        ],
        "scores": model.predict(load_small_images().test.samples).unknown_score.tolist(),
    }


def write_runs(temporary_directory):
    clouds = np.stack([demo_clouds(name, 7, 64) for name in CLASSES])
    np.save("clouds.npy", clouds)
    np.save(temporary_directory / "new.npy", clouds[:, 6])
    dataset = create_small_dataset(clouds)
    pc_osal.run("instant", dataset, preset="instant", **SETTINGS)
    uninterrupted = pc_osal.run(
        temporary_directory / "unbroken",
        dataset,
        preset=TINY_PRESET,
        strategy="eb_osal",
        **SETTINGS,
    )
    with interrupt_second_cycle():
        pc_osal.run("stopped", dataset, preset=TINY_PRESET, strategy="eb_osal", **SETTINGS)
    resumed = open_folder(temporary_directory / "unbroken")
    return {
        "instant_predictions": [
            r[1:4] for r in open_folder("instant").predict(temporary_directory / "new.npy").rows
        ],
        "resumed_cycles": uninterrupted["cycles"],
        "resumed_queries": [item.source for item in resumed.batch().items],
        "resumed_predictions": [
            row[1:4] for row in resumed.predict(temporary_directory / "new.npy").rows
        ],
    }


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    with TemporaryDirectory() as pool, TemporaryDirectory() as temporary_directory:
        expected = write_project(Path(pool).resolve()) | write_runs(Path(temporary_directory))
    with TemporaryDirectory() as pool:
        expected |= write_images(Path(pool).resolve())
    expected["mesh_project"] = write_mesh_project()
    Path("expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    for lock in Path().rglob(".lock"):
        lock.unlink()
