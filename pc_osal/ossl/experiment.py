"""Open-set recognition before and after adaptation. Only the metrics read the test labels."""

import json
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from pc_osal.data import Dataset
from pc_osal.errors import InputError
from pc_osal.evaluation import metrics
from pc_osal.evaluation.protocol import (
    ShiftFunction,
    apply_test_shift,
    apply_validation_split,
    choose_known_classes,
    get_open_set_labels,
    make_random_generator,
    replace_unknown_samples,
    sample_stratified_mask,
)
from pc_osal.evaluation.results import (
    MODEL_FILE,
    TEST_SCORES_BEFORE_FILE,
    TEST_SCORES_FILE,
    Results,
    create_results,
    is_file_intact,
    lock_output_directory,
    read_results,
    read_unversioned_results,
    record_file_digests,
    write_results,
    write_test_scores,
)
from pc_osal.evaluation.run_directory import RunFolder
from pc_osal.evaluation.split_features import get_split_inputs
from pc_osal.models.backbone import Backbone, compute_digest
from pc_osal.models.classifier import Classifier
from pc_osal.models.scorer import Scores
from pc_osal.ossl.adapter import Adapted, Adapter
from pc_osal.ossl.closed_set import (
    Labeled,
    make_closed_set_classifier,
    make_max_logit_classifier,
    train_network,
)
from pc_osal.ossl.methods import make_adapter
from pc_osal.settings import RecognizeSettings
from pc_osal.storage.archives import require_original_name
from pc_osal.storage.lazy_rows import select_rows
from pc_osal.storage.streaming import Inputs, select_inputs

HELD_OUT_FRACTION = 0.1
"""The fraction of each known class's training samples on which a network's threshold is fitted."""

# The data and the known classes enter the training key by content instead.
_NON_TRAINING_KEYS = {"adapt", "adapt_batch", "score", "ossl", "unknowns"} | {
    "data",
    "split",
    "out",
    "code",
    "test_shift",
}

_log = logging.getLogger(__name__)


def run_recognition_experiment(
    dataset: Dataset,
    backbone: Backbone,
    settings: RecognizeSettings,
    out: Path,
    *,
    unknowns: Dataset | None = None,
    stored: Classifier | None = None,
    config: Mapping[str, Any] | None = None,
    save_model: Callable[[Classifier, Path], None] | None = None,
    load_model: Callable[[Path], Classifier] | None = None,
    starting_models: Path | None = None,
    shift_split: ShiftFunction | None = None,
    progress: bool = False,
) -> Results:
    """Run the experiment in `out`, and return the content of its results.json.

    Args:
        unknowns: A second data set, whose test split replaces the unknown test samples.
        stored: A trained model to use instead of training one. It determines the known classes.
        config: The data and backbone settings, which are recorded and identify the experiment.
        save_model, load_model: Keep the unadapted model, so that a repeat need not train it.
        starting_models: A cache directory for experiments that would train the same model.
        shift_split: Applies `settings.test_shift`.
    """
    source, dataset = dataset, apply_validation_split(dataset, settings)
    classes = _resolve_known_classes(dataset, settings, stored)
    if unknowns is not None:
        dataset = replace_unknown_samples(dataset, unknowns, classes)
    dataset = apply_test_shift(dataset, settings, shift_split)
    results = create_results(dataset, classes, {**(config or {}), **asdict(settings)}, source)
    results |= {"before": None, "after": None, "files": {}}
    if unversioned := read_unversioned_results(out, results):
        return unversioned
    with lock_output_directory(out, results):
        files = TEST_SCORES_FILE, TEST_SCORES_BEFORE_FILE, *([MODEL_FILE] if save_model else [])
        previous = read_results(out)
        if previous["after"] and all(is_file_intact(out, previous, name) for name in files):
            return previous
        labeled = encode_labeled_knowns(dataset, classes, backbone, settings.seed, progress)
        # A model file that exists before any file was recorded belongs to another experiment.
        has_model = previous.get("files") != {} and is_file_intact(out, previous, MODEL_FILE)
        if stored is not None:
            classifier = make_max_logit_classifier(stored)
        elif load_model is not None and has_model:
            classifier = load_model(out / MODEL_FILE)
        elif starting_models and load_model and save_model:
            path = starting_models / f"{_compute_training_key(dataset, results)}.npz"
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock")):
                try:
                    require_original_name(path)
                    classifier = load_model(path)
                except InputError:  # It is missing or damaged.
                    save_model(
                        _train_classifier(backbone, labeled, classes, settings, progress), path
                    )
                    classifier = load_model(path)
        else:
            classifier = _train_classifier(backbone, labeled, classes, settings, progress)
        if save_model is not None:
            save_model(classifier, out / MODEL_FILE)
            record_file_digests(out, results, MODEL_FILE)
            write_results(out, results)

        labels = get_open_set_labels(dataset, dataset.test, classes)
        encoded = backbone.encode_pool(get_split_inputs(backbone, dataset.test, progress), progress)
        before, embeddings = classifier.score_inputs(encoded, progress)
        start = time.perf_counter()
        adapter = make_adapter(classifier, settings, labeled, progress)
        after, outcomes = adapt_in_batches(
            adapter, encoded, before, embeddings, settings.adapt_batch
        )
        results["adaptation"] = _summarize_outcomes(outcomes) | {
            "seconds": time.perf_counter() - start
        }
        results["threshold"] = classifier.threshold
        _log.info(results["adaptation"]["note"])

        if stored is not None:
            results["stored"] = compute_metrics(
                stored, stored.score_inputs(encoded, progress)[0], labels
            )
        stages = ("before", before, TEST_SCORES_BEFORE_FILE), ("after", after, TEST_SCORES_FILE)
        for stage, scores, file_name in stages:
            results[stage] = compute_metrics(classifier, scores, labels)
            prediction = classifier.predict_from_scores(scores)
            write_test_scores(
                out, dataset, prediction.closest_classes, prediction.unknown_score, file_name
            )
            _log.info(_format_metrics(stage, results[stage]))
        record_file_digests(out, results, TEST_SCORES_FILE, TEST_SCORES_BEFORE_FILE)
        write_results(out, results)
    return results


def resolve_model_path(model: Path, out: Path, settings: RecognizeSettings) -> Path:
    """Return the model file for `model`, which is an experiment's directory or a file."""
    path = RunFolder(model).model_path if model.is_dir() else model
    if path.resolve() == (out / MODEL_FILE).resolve():
        raise InputError(
            f"out={out} would overwrite the model {path}. Set out= to another directory."
        )
    split_settings = {"validation_share": settings.validation_share, "seed": settings.seed}
    if settings.validation_share and not (
        model.is_dir() and split_settings.items() <= read_results(model)["config"].items()
    ):
        raise InputError(
            f"model={model} may have been trained on the samples that "
            f"validation_share={settings.validation_share} holds out. Set model= to the directory "
            f"of an experiment with the same validation_share and seed={settings.seed}."
        )
    return path


def encode_labeled_knowns(
    dataset: Dataset, classes: list[str], backbone: Backbone, seed: int, progress: bool = False
) -> Labeled:
    labels = get_open_set_labels(dataset, dataset.train, classes)
    is_known = labels < len(classes)
    # The whole split is encoded, so that every choice of classes uses the same cache file.
    rows = select_rows(get_split_inputs(backbone, dataset.train, progress), is_known.nonzero()[0])
    inputs = backbone.encode_pool(rows, progress)
    labels = labels[is_known]
    is_held_out = np.zeros(len(labels), bool)
    if backbone.network is not None:
        is_held_out = sample_stratified_mask(
            labels, HELD_OUT_FRACTION, make_random_generator(seed, "held out")
        )
        is_held_out &= np.bincount(labels)[labels] > 1
    return Labeled(
        inputs, *(torch.from_numpy(values).to(inputs.device) for values in (labels, is_held_out))
    )


def adapt_in_batches(
    adapter: Adapter, encoded: Inputs, original: Scores, embeddings: Tensor, batch_size: int | None
) -> tuple[Scores, list[Adapted]]:
    """Adapt to random batches; return the scores in input order, and each batch's outcome."""
    # Data sets are sorted by class, so unshuffled batches would leak the labels.
    order = make_random_generator(adapter.settings.seed, "batches").permutation(len(encoded))
    shuffled = torch.from_numpy(order).to(encoded.device)
    outcomes = [
        replace(
            adapter.adapt_scores(
                select_inputs(encoded, rows), original.select_rows(rows), embeddings[rows]
            ),
            network=None,
        )
        for rows in shuffled.split(batch_size or len(shuffled))
    ]
    pooled = zip(*(outcome.scores for outcome in outcomes), strict=True)
    return Scores(*map(torch.cat, pooled)).select_rows(shuffled.argsort()), outcomes


def compute_metrics(
    classifier: Classifier, scores: Scores, labels: np.ndarray
) -> dict[str, float | None]:
    indices = {name: label for label, name in enumerate(classifier.classes)}
    prediction = classifier.predict_from_scores(scores)
    closest = np.array([indices[name] for name in prediction.closest_classes])
    predicted = np.array([indices.get(name, len(indices)) for name in prediction.labels])
    is_unknown, unknown_scores = labels == len(indices), prediction.unknown_score
    return {
        "accuracy": metrics.compute_accuracy(labels[~is_unknown], closest[~is_unknown]),
        "auroc": metrics.compute_auroc(is_unknown, unknown_scores),
        "fpr95": metrics.compute_fpr95(is_unknown, unknown_scores),
        "oscr": metrics.compute_oscr(is_unknown, unknown_scores, closest == labels),
        "macro_f1": metrics.compute_macro_f1(labels, predicted),
        "knowns_accepted_right": metrics.compute_accuracy(
            labels[~is_unknown], predicted[~is_unknown]
        ),
        "unknowns_rejected": metrics.compute_accuracy(labels[is_unknown], predicted[is_unknown]),
    }


def _resolve_known_classes(
    dataset: Dataset, settings: RecognizeSettings, stored: Classifier | None
) -> list[str]:
    if stored is None:
        return choose_known_classes(dataset, settings)
    if settings.split is not None:
        raise InputError(
            f"split={settings.split} conflicts with model=, because a stored model defines its "
            "own known classes. Omit split."
        )
    if settings.known_classes and set(settings.known_classes) != set(stored.classes):
        raise InputError(
            f"known_classes={settings.known_classes} conflicts with model=, whose classes are "
            f"{stored.classes}. Omit known_classes."
        )
    if stored.examples is None or sum(stored.has_examples) < 2:
        raise InputError(
            "The stored model must contain labeled samples of at least 2 classes, "
            f"got {0 if stored.examples is None else sum(stored.has_examples)}."
        )
    trained = {dataset.classes[label] for label in np.unique(dataset.train.labels)}
    if missing := [name for name in stored.classes if name not in trained]:
        raise InputError(
            f"The training split of data={dataset.name} lacks classes of the stored model: "
            f"{', '.join(missing[:5])}. Set data= to the data set that the model was trained on."
        )
    return stored.classes


def _train_classifier(
    backbone: Backbone,
    labeled: Labeled,
    classes: list[str],
    settings: RecognizeSettings,
    progress: bool,
) -> Classifier:
    network = None
    if backbone.network is not None:
        network = train_network(backbone, labeled, len(classes), settings, progress)
    return make_closed_set_classifier(backbone, network, labeled, classes, progress)


def _compute_training_key(dataset: Dataset, results: Results) -> str:
    """Return a digest of every input on which the closed-set model may depend."""
    config = {
        key: value for key, value in results["config"].items() if key not in _NON_TRAINING_KEYS
    }
    config["code"] = results["config"]["code"].get("backbone")
    dependencies = [config, dataset.up_axis, results["known_classes"], results["versions"]]
    text = json.dumps(dependencies, sort_keys=True)
    return compute_digest(
        np.frombuffer(text.encode(), np.uint8), dataset.train.samples, dataset.train.labels
    )


def _summarize_outcomes(outcomes: list[Adapted]) -> dict[str, Any]:
    adapted_count = sum(outcome.is_adapted for outcome in outcomes)
    note = outcomes[0].note
    if len(outcomes) > 1:
        reasons = dict.fromkeys(outcome.note for outcome in outcomes if not outcome.is_adapted)
        note = " ".join([f"Adapted to {adapted_count:,} of {len(outcomes):,} batches.", *reasons])
    return {
        "batches": len(outcomes),
        "batches_adapted": adapted_count,
        "note": note,
        "details": [outcome.details for outcome in outcomes if outcome.details],
    }


def _format_metrics(stage: str, values: Mapping[str, float | None]) -> str:
    names = "accuracy", "auroc", "fpr95", "oscr", "macro_f1"
    return f"{stage:6}  {metrics.format_rates(values, names)}"
