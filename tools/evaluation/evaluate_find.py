"""Measure the selectors of `find` against labeled collections.

    python tools/evaluation/evaluate_find.py mislabeled|clusters|estimates psb=DIR:y cifar=FILE.npz
    python tools/evaluation/evaluate_find.py duplicates psb=DIR:y ldraw=DIR:y
    python tools/evaluation/evaluate_find.py image-duplicates cifar=FILE.npz
    python tools/evaluation/evaluate_find.py scale modelnet40=DIR:z [--size 100000]

The collections and scenarios are those of scenarios.py; `image-duplicates` reads the array
`images`. Decimated copies need Open3D. Projects are written to a temporary directory.
"""

import argparse
import csv
import io
import shutil
import sys
from collections import Counter, defaultdict
from itertools import combinations, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh
from evaluate_estimates import compare_estimates
from scenarios import load_collection, sample_scenario
from scipy.spatial.transform import Rotation
from sklearn.metrics import f1_score

import pc_osal
from pc_osal.data import UNKNOWN
from pc_osal.labeling.embeddings import Embeddings

KNOWN_FRACTIONS = 0.08, 0.5, 1.0
MAX_POOL_SIZE, ROUND_COUNT, ROUND_SIZE = 1500, 4, 40
ERROR_COUNT, INSPECTED_COUNT, CORRUPTION_COUNT = 8, 16, 5
SHOWN_COUNT, RECOGNIZED_COUNT, MIN_NEW_CLASS_SIZE, NEW_LABEL_COUNT = 10, 7, 12, 20
COPIES_PER_KIND = 20


class Simulation:
    """A project on a scenario's features, after `round_count` correctly labeled rounds."""

    def __init__(self, directory, collection, known_fraction, seed, round_count=ROUND_COUNT):
        indices, labels, self.classes = sample_scenario(collection.class_ids, known_fraction, seed)
        indices, self.labels = indices[:MAX_POOL_SIZE], labels[:MAX_POOL_SIZE]
        self.features, self.class_ids = collection.samples[indices], collection.class_ids[indices]
        self.generator = np.random.default_rng(seed)
        self.sources = [f"pool.npy#{index}" for index in range(len(indices))]
        shutil.rmtree(directory / "project", ignore_errors=True)
        np.save(directory / "pool.npy", self.generator.normal(size=(len(indices), 16, 3)))
        self.project = pc_osal.Project.init(
            directory / "project",
            directory / "pool.npy",
            self.classes,
            embeddings=Embeddings(self.features, self.sources),
            seed=seed,
            up_axis="z",
        )
        for _ in range(round_count if len(indices) > ROUND_COUNT * ROUND_SIZE else 0):
            self.teach_labels(self.project.query(ROUND_SIZE).items)

    def teach_labels(self, rows):
        self.project.teach({row.sample_id: self.labels[get_index(row)] for row in rows})

    def compute_f1(self, classes, indices):
        predicted = np.array(self.project.model().predict(self.features[indices]).labels)
        return f1_score(
            self.labels[indices], predicted, labels=classes, average="macro", zero_division=0
        )


def get_index(row):
    return int(row.source.rpartition("#")[2])


def measure_mislabeled(directory, source, args):
    """The fraction of 8 wrong labels among 160 that is in the first 16 matches."""
    collection = load_collection(source)
    for fraction in KNOWN_FRACTIONS:
        recalls = []
        for seed in args.seeds:
            simulation = Simulation(directory, collection, fraction, seed)
            project, generator = simulation.project, simulation.generator
            labels = {record.sample_id: record.label for record in project.records()}
            for _ in range(CORRUPTION_COUNT if labels else 0):
                wrong = {
                    key: generator.choice(sorted({*simulation.labels} - {labels[key]}))
                    for key in generator.choice(list(labels), ERROR_COUNT, replace=False)
                }
                project.teach(labels | wrong)
                found = project.find_samples("mislabeled", INSPECTED_COUNT)
                recalls.append(sum(row.sample_id in wrong for row in found) / ERROR_COUNT)
        if recalls:
            print(f"  known fraction {fraction}: {np.mean(recalls):.2f} of the errors")


def measure_clusters(directory, source, args):
    """Add the class of the first recognizable cluster, and label 20 of that cluster's members."""
    collection, results = load_collection(source), defaultdict(list)
    for fraction, seed in product(KNOWN_FRACTIONS[:2], args.seeds):
        simulation = Simulation(directory, collection, fraction, seed, round_count=3)
        project, class_ids, groups = simulation.project, simulation.class_ids, defaultdict(list)
        for row in project.find_samples("clusters"):
            groups[row.group].append(row)
        sizes = Counter(class_ids[simulation.labels == UNKNOWN])
        eligible = {class_id for class_id in sizes if sizes[class_id] >= MIN_NEW_CLASS_SIZE}
        discovered = {}
        for rows in groups.values():
            shown = class_ids[[*map(get_index, rows[:SHOWN_COUNT])]]
            [(class_id, count)] = Counter(shown).most_common(1)
            results["purity of the first 10"].append(count / len(shown))
            if count >= RECOGNIZED_COUNT and class_id in eligible:
                discovered.setdefault(class_id, rows[:NEW_LABEL_COUNT])
        results["clusters"].append(len(groups))
        results["classes discovered"] += [class_id in discovered for class_id in eligible]
        if not discovered or not project.records():
            continue
        class_id, rows = next(iter(discovered.items()))
        labeled = [*map(get_index, [*project.records(), *rows])]
        unlabeled = np.setdiff1d(np.arange(len(class_ids)), labeled)
        before = simulation.compute_f1(simulation.classes, unlabeled)
        project.configure(add_classes="new")
        simulation.labels[class_ids == class_id] = "new"
        simulation.teach_labels(rows)
        results["change in old F1"].append(
            simulation.compute_f1(simulation.classes, unlabeled) - before
        )
        results["new F1"].append(simulation.compute_f1(["new"], unlabeled))
    for name, values in results.items():
        print(f"  {name}: mean {np.mean(values):.3f}, minimum {float(min(values)):.3f}")


def measure_estimates(directory, source, args):
    """The coverage of the 90% intervals after 80 queried labels and 60 from a selector."""
    collection, results = load_collection(source), defaultdict(list)
    for fraction, seed in product(KNOWN_FRACTIONS[:2], args.seeds):
        simulation = Simulation(directory, collection, fraction, seed, round_count=2)
        project, labels = simulation.project, simulation.labels
        if not (queried := [*map(get_index, project.records())]):
            continue
        selectors = {
            "none": [],
            "uncertain": ["uncertain"],
            "predicted": [f"predicted:{name}" for name in simulation.classes[:3]],
            "similar": [f"similar:{simulation.sources[index]}" for index in queried[:3]],
            "clusters": ["clusters"],
        }
        for kind, texts in selectors.items():
            rows = [row for text in texts for row in project.find_samples(text, 60 // len(texts))]
            supplied = sorted({*map(get_index, rows)} - {*queried})
            learner = pc_osal.ActiveLearner(simulation.features, simulation.classes, seed=seed)
            learner.teach(queried + supplied, labels[queried + supplied])
            estimates = pc_osal.estimate_classes(learner, supplied=supplied)
            results[kind] += compare_estimates(estimates, learner, simulation.features, labels)
    for kind, values in results.items():
        precision, recall, count, _ = np.nanmean(values, 0)
        print(f"  {kind}: precision {precision:.2f}, recall {recall:.2f}, remaining {count:.2f}")


def decimate_mesh(mesh):
    import open3d

    vertices = open3d.utility.Vector3dVector(np.array(mesh.vertices))
    other = open3d.geometry.TriangleMesh(vertices, open3d.utility.Vector3iVector(mesh.faces))
    other = other.remove_duplicated_vertices().simplify_quadric_decimation(
        len(mesh.faces) * 7 // 10
    )
    return trimesh.Trimesh(np.asarray(other.vertices), np.asarray(other.triangles), process=False)


def write_copy(kind, original, path, generator):
    """Write a copy of the mesh file `original`. All but the identical one are scaled and moved."""
    if kind == "identical":
        shutil.copy(original, path.with_suffix(original.suffix))
        return
    mesh = trimesh.load_mesh(original, process=False)
    mesh.apply_scale(generator.lognormal(0, 2))
    mesh.apply_translation(generator.normal(0, 5 * mesh.scale, 3))
    if kind.startswith("cloud"):
        count, seed = int(kind.split("-")[1]), generator.integers(2**31)
        np.savetxt(
            path.with_suffix(".xyz"), trimesh.sample.sample_surface(mesh, count, seed=seed)[0]
        )
        return
    if kind == "subdivided":
        mesh = mesh.subdivide()
    elif kind == "decimated":
        mesh = decimate_mesh(mesh)
    elif kind == "reordered":
        mesh.faces = generator.permutation(mesh.faces)
    mesh.export(path.with_suffix(f".{kind}" if kind in ("stl", "obj", "glb") else ".ply"))


def measure_duplicates(directory, source, args):
    root, _, up_axis = source.rpartition(":")
    files = sorted(path for path in Path(root).resolve().rglob("*") if path.is_file())
    kinds = ["identical", "rescaled", "stl", "obj", "glb", "reordered", "subdivided", "decimated"]
    kinds += ["cloud-512", "cloud-2048", "cloud-20000"]
    generator, planted = np.random.default_rng(args.seeds[0]), {}
    (directory / "copies").mkdir()
    for number, index in enumerate(
        generator.permutation(len(files))[: len(kinds) * COPIES_PER_KIND]
    ):
        kind = kinds[number % len(kinds)]
        write_copy(kind, files[index], directory / "copies" / f"copy{number}", generator)
        planted[f"copy{number}"] = kind, files[index].stem
    pool = [root, directory / "copies"]
    project = pc_osal.Project.init(directory / "project", pool, "any", up_axis=up_axis)
    groups = defaultdict(list)
    for row in project.find_samples("duplicates"):
        groups[row.group].append(Path(row.source).stem)
    print_duplicate_figures(list(groups.values()), planted, len(files))


def measure_image_duplicates(directory, source, args):
    from PIL import Image, ImageEnhance

    import image_osal

    def compress_image(image):
        image.save(buffer := io.BytesIO(), "jpeg", quality=75)
        return Image.open(buffer)

    transforms = {
        "enlarged": lambda image: image.resize((2 * image.width, 2 * image.height)),
        "reduced": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
        "jpeg": compress_image,
        "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.9),
    }
    images = [Image.fromarray(pixels.squeeze()) for pixels in np.load(source)["images"][:3000]]
    order, planted = np.random.default_rng(args.seeds[0]).permutation(len(images)), {}
    for index, image in enumerate(images):
        image.save(directory / f"{index}.png")
    for index, kind in zip(order, [*transforms] * COPIES_PER_KIND, strict=False):
        transforms[kind](images[index]).save(directory / f"copy{index}.png")
        planted[f"copy{index}"] = kind, str(index)
    project = image_osal.Project.init(directory / "project", directory, "any", preset="cpu")
    groups = defaultdict(list)
    for row in project.find_samples("duplicates"):
        groups[row.group].append(Path(row.source).stem)
    print_duplicate_figures(list(groups.values()), planted, len(images))


def print_duplicate_figures(groups, planted, original_count):
    """`planted` maps a copy's name to its kind and its original's name."""
    pairs = {frozenset(pair) for group in groups for pair in combinations(group, 2)}
    by_kind = defaultdict(list)
    for name, (kind, original) in planted.items():
        by_kind[kind].append(frozenset((name, original)) in pairs)
    found_count = sum(map(sum, by_kind.values()))
    print(f"  recall {found_count / len(planted):.3f} of {len(planted)} copies:")
    print("   ", ", ".join(f"{kind} {np.mean(hits):.2f}" for kind, hits in by_kind.items()))
    originals = [sorted({planted.get(name, ("", name))[1] for name in group}) for group in groups]
    others = [names for names in originals if len(names) > 1]
    print(
        f"  precision {1 - len(others) / len(groups):.3f} of {len(groups)} groups, if every group"
    )
    print(f"  of different files is false. Of {original_count} originals, those groups hold:")
    print("   ", ", ".join("=".join(names) for names in others))


def write_large_project(directory, source, size):
    """Repeat a collection, stretched and turned, with 1,000 rescaled and shuffled copies."""
    root, _, up_axis = source.rpartition(":")
    split = pc_osal.load_dataset("folder", root, up_axis=up_axis).train
    clouds, generator = np.asarray(split.samples), np.random.default_rng(0)
    described = generator.permutation(len(clouds))[:1000]
    features = pc_osal.shape_backbone("instant").encode(clouds[described]).numpy()
    rows = generator.integers(len(clouds), size=size)
    (directory / "pool").mkdir()
    names = []
    for part, indices in enumerate(np.array_split(rows, 10)):
        angles = generator.uniform(0, 360, (len(indices), 1))
        poses = Rotation.from_euler("z", angles, degrees=True).as_matrix()
        poses *= generator.lognormal(0, 0.1, (len(indices), 3, 1))
        block = clouds[indices] @ poses.astype(np.float32)
        block[-100:] = 3 * block[:100, generator.permutation(block.shape[1])]
        np.save(directory / "pool" / f"{part}.npy", block)
        names += [f"{part}.npy#{index}" for index in range(len(indices))]
    # Stored embeddings cost a query as much as cached features do, and take no time to compute.
    rows, class_ids = rows % len(described), split.labels[described]
    vectors = features[rows] + 0.3 * features.std(0) * generator.standard_normal(
        (size, features.shape[1]), np.float32
    )
    project = pc_osal.Project.init(
        directory / "project",
        directory / "pool",
        "c0,c1,c2,c3",
        embeddings=Embeddings(vectors, names),
        up_axis="z",
    )
    project.refresh()  # As `init` does on the command line.
    labels = [f"c{each % 10}" if each % 10 < 4 else UNKNOWN for each in class_ids[rows[:300]]]
    project.teach(dict(zip(names, labels, strict=False)))


def measure_scale(directory, source, args):
    """Processor time and peak memory of each command, without a cached model."""
    sys.path.append(str(Path(__file__).parents[1]))
    from benchmark.measure_scale import measure_command
    from benchmark.processes import run_in_subprocess

    run_in_subprocess(write_large_project, directory, source, args.size)
    selectors = (
        "duplicates",
        "clusters",
        "similar:0.npy#7",
        "mislabeled",
        "uncertain",
        "predicted:c0",
    )
    lines = [f"find project {each} --out {each[:5]}.csv" for each in selectors]
    query_seconds = None
    for line in "query project -n 300", *lines:
        for path in (directory / "project" / "cache").glob("model.*"):
            path.unlink()
        cost = measure_command(line, directory)
        query_seconds = query_seconds or cost["processor"]
        ratio = cost["processor"] / query_seconds
        print(
            f"  {line}: {cost['processor']:.1f} s, {ratio:.2f} queries, {cost['gigabytes']:.2f} GB"
        )
    with (directory / "dupli.csv").open() as file:
        groups = defaultdict(set)
        for row in csv.DictReader(file):
            name, _, index = Path(row["source"]).name.partition("#")
            groups[row["group"]].add((name, int(index)))
    offset = args.size // 10 - 100
    count = sum((n, i + offset) in group for group in groups.values() for n, i in group if i < 100)
    print(f"  duplicates: {count} of 1,000 planted copies, {len(groups):,} groups")


MEASUREMENTS = {
    "mislabeled": measure_mislabeled,
    "clusters": measure_clusters,
    "estimates": measure_estimates,
    "duplicates": measure_duplicates,
    "image-duplicates": measure_image_duplicates,
    "scale": measure_scale,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measurement", choices=MEASUREMENTS)
    parser.add_argument("collections", nargs="+", metavar="NAME=SOURCE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--size", type=int, default=100_000, help="of `scale`; a multiple of 10")
    args = parser.parse_args()
    for collection in args.collections:
        name, _, source = collection.partition("=")
        print(name, flush=True)
        with TemporaryDirectory() as directory:
            MEASUREMENTS[args.measurement](Path(directory), source, args)


if __name__ == "__main__":
    main()
