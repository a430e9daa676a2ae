"""Every public Python call of both packages in the order of use, on a small and a large pool."""

import logging
from collections.abc import Iterator
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import numpy as np
from torch import Tensor

import image_osal
import pc_osal
from benchmark.inputs import (
    IMAGES,
    KNOWN_CLASSES,
    SHAPES,
    BenchmarkModality,
    annotate_export,
    get_true_label,
    load_pretrained_model,
    write_collections,
)
from benchmark.options import Options
from benchmark.tables import Table
from benchmark.timing import Workload, measure_once
from pc_osal.models.backbone import compute_logits_and_head_input, find_last_linear

Calls = Iterator[tuple[str, Workload]]
"""Pairs of title and workload. Each workload must run before the next pair is requested."""


def run_benchmark(options: Options) -> None:
    logging.getLogger("pc_osal").setLevel(logging.ERROR)
    for modality in SHAPES, IMAGES:
        sizes = modality.get_pool_sizes(options)
        directories = [Path(f"{modality.noun}{size}").absolute() for size in sizes]
        for directory, size in zip(directories, sizes, strict=True):
            write_collections(directory, modality, size)
        _preload_modules(modality)
        table = Table(f"`{modality.package}`", *(f"{size:,} {modality.noun}, s" for size in sizes))
        timings = [_time_calls(modality, directory, options) for directory in directories]
        for results in zip(*timings, strict=True):
            table.print_row(results[0][0], *(seconds for _, seconds in results))


def _preload_modules(modality: BenchmarkModality) -> None:
    """Import all modules, to exclude start-up from the small pool's timings; `verbs` times it."""
    package = import_module(modality.package)
    for name in package.__all__:
        getattr(package, name)
    import_module("torch._dynamo")
    if modality == IMAGES:
        load_pretrained_model()


def _time_calls(
    modality: BenchmarkModality, directory: Path, options: Options
) -> Iterator[tuple[str, float]]:
    for generate_calls in (
        _generate_project_calls,
        _generate_array_calls,
        _generate_experiment_calls,
    ):
        calls = generate_calls(modality, options)
        while True:
            with chdir(directory):
                if (call := next(calls, None)) is None:
                    break
                seconds = measure_once(call[1], options)
            yield call[0], seconds


def _generate_project_calls(modality: BenchmarkModality, options: Options) -> Calls:
    package, budget = import_module(modality.package), options.select_size(50, 12)
    read = pc_osal.read_cloud if modality == SHAPES else image_osal.read_image
    model_type = pc_osal.ShapeModel if modality == SHAPES else image_osal.ImageModel
    new_files = sorted(Path("new").glob("*/*"))

    yield "`Project.init`", lambda: package.Project.init("project", "pool", KNOWN_CLASSES)
    yield "`.open_folder`", lambda: package.Project.open_folder("project")
    project = package.Project("project")
    yield "`.refresh`: the features", project.refresh
    yield "`.query`, with no label yet", lambda: project.query(budget)
    yield "`.view`, to a file", lambda: project.view(save="sheet.png")
    yield "`.export`", lambda: project.export("round")
    annotate_export(Path("round"))
    yield "`.import_labels`", lambda: project.import_labels("round/labels.csv")
    yield "`.query`", lambda: project.query(budget)
    yield "`.batch`", project.batch
    yield "`.pending`", project.pending
    annotations = {item.sample_id: get_true_label(item.source) for item in project.pending().items}
    yield "`.teach`", lambda: project.teach(annotations)
    yield "`.status`", project.status
    yield "`.records`", project.records
    yield "`.history`", project.history
    yield "`.estimate_accuracy`", project.estimate_accuracy
    yield "`.update_estimates`", project.update_estimates
    yield "`.get_notes`", project.get_notes
    yield "`.list_imports`", project.list_imports
    yield "`.model`", project.model
    yield "`.find_samples`, similar", lambda: project.find_samples(f"similar:{new_files[0]}")
    yield "`.find_samples`, duplicates", lambda: project.find_samples("duplicates")
    yield "`.predict`, of the pool", project.predict
    yield "`.predict`, adapting to the pool", lambda: project.predict(adapt=True)
    yield "`.predict`, sorting the pool", lambda: project.predict(output_directory="sorted")
    yield "`.evaluate_model`", lambda: project.evaluate_model("new", "evaluation.html")
    yield "`.save_model`", lambda: project.save_model("saved.npz", 0.9)
    yield "`.save_labels`", lambda: project.save_labels("labels.csv")
    fitted = project.model()
    yield "`.add`", lambda: project.add("more")
    yield "`.configure`", lambda: project.configure(add_classes="bottle")
    yield "`.revert_import`", lambda: project.revert_import(1)
    yield "`.remove_samples`", lambda: project.remove_samples(list(annotations))
    yield f"`{read.__name__}`, of each new file", lambda: list(map(read, new_files))
    yield f"`{model_type.__name__}.save`", lambda: fitted.save("model.npz")
    yield "`.load`", lambda: model_type.load("model.npz")
    model, samples = model_type.load("model.npz"), np.stack(list(map(read, new_files)))
    yield "`.predict`, of the new files", lambda: model.predict(samples)
    yield "`.with_target_recall`", lambda: model.with_target_recall(0.9).thresholds
    yield "`.predict_adapted`", lambda: model.predict_adapted(samples)


def _generate_array_calls(modality: BenchmarkModality, options: Options) -> Calls:
    package, preset = import_module(modality.package), _make_short_preset(modality, options)
    make_backbone = pc_osal.shape_backbone if modality == SHAPES else image_osal.image_backbone
    loaded, learners = [], []

    yield "`load_dataset`", lambda: loaded.append(package.load_dataset("folder", "pool"))
    train, test = loaded[0].train, loaded[0].test
    true_labels = np.array([get_true_label(source) for source in train.sources])
    seed_set = np.flatnonzero(true_labels != "unknown")[::2]

    def make_learner() -> None:
        learners.append(pc_osal.ActiveLearner(train.samples, KNOWN_CLASSES, make_backbone(preset)))

    yield f"`{make_backbone.__name__}`, `ActiveLearner`", make_learner
    learner = learners[0]
    yield "`.teach`", lambda: learner.teach(seed_set, true_labels[seed_set])
    yield "`.query`", lambda: learner.query(options.select_size(50, 12))
    yield "`.score_held_out`", learner.score_held_out
    yield "`estimate_classes`", lambda: pc_osal.estimate_classes(learner)
    yield "`.estimate_accuracy`", learner.estimate_accuracy
    yield "`.predict`", lambda: learner.predict(test.samples)
    yield "`.classifier`", learner.classifier
    yield "`.save_model`", lambda: learner.save_model("learner.npz")
    yield "`.state_dict`", learner.state_dict
    classifier, state = learner.classifier(), learner.state_dict()
    yield "`.load_state_dict`", lambda: learner.load_state_dict(state)
    if modality == SHAPES:
        model = pc_osal.ShapeModel(classifier, preset, "z")
        yield "`ShapeModel.critical_points`", lambda: model.critical_points(test.samples)

    network = classifier.scorer.network

    def extract_features(batch: Tensor) -> Tensor:
        return compute_logits_and_head_input(network, batch)[1]

    labeled, unlabeled = (
        learner.backbone.prepare(learner.backbone.encode(samples))
        for samples in (train.samples[seed_set], test.samples)
    )
    labels = [KNOWN_CLASSES.index(name) for name in true_labels[seed_set]]
    yield (
        "`adapt`",
        lambda: pc_osal.adapt(
            extract_features, find_last_linear(network), unlabeled, labeled, labels
        ),
    )


def _generate_experiment_calls(modality: BenchmarkModality, options: Options) -> Calls:
    package, budget = import_module(modality.package), options.select_size(50, 12)
    shared = {"root": "pool", "preset": _make_short_preset(modality, options), "known_ratio": 0.3}
    yield "`run`", lambda: package.run("run", "folder", cycles=1, budget=budget, **shared)
    yield "`recognize`", lambda: package.recognize("other", "folder", training_length=1, **shared)
    yield "`write_report`", lambda: pc_osal.write_report("run")
    yield "`report`", lambda: pc_osal.report("run")


def _make_short_preset(modality: BenchmarkModality, options: Options) -> object:
    preset = import_module(modality.package).find_preset("cpu")
    preset.training.max_steps = options.select_size(10, 1)
    return preset
