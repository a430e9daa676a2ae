"""Simulated active learning. The ground-truth labels are never passed to a strategy."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pc_osal.active.evaluator import create_evaluator
from pc_osal.active.fits import NetworkFit
from pc_osal.active.interim_threshold import estimate_accepted_fraction, estimate_threshold
from pc_osal.active.learner import ActiveLearner
from pc_osal.active.strategies.registry import describe_strategy, find_strategy
from pc_osal.data import UNKNOWN, Dataset, Split
from pc_osal.errors import InputError
from pc_osal.evaluation import metrics
from pc_osal.evaluation.identity import get_code_versions
from pc_osal.evaluation.protocol import (
    ShiftFunction,
    apply_test_shift,
    apply_validation_split,
    choose_known_classes,
    get_open_set_labels,
    make_random_generator,
    sample_stratified_mask,
)
from pc_osal.evaluation.results import (
    MODEL_FILE,
    TEST_SCORES_FILE,
    Results,
    count_test_samples,
    create_results,
    describe_differences,
    is_file_intact,
    lock_output_directory,
    read_unversioned_results,
    record_file_digests,
    write_results,
    write_test_scores,
)
from pc_osal.evaluation.run_directory import RunFolder, get_cycle_file_name
from pc_osal.evaluation.split_features import get_split_inputs
from pc_osal.models.backbone import Backbone
from pc_osal.models.classifier import Classifier
from pc_osal.models.scorer import Scorer, Scores
from pc_osal.runtime.progress import track_progress
from pc_osal.settings import RunSettings
from pc_osal.storage.archives import add_key_prefix, load_archive, save_archive, select_key_prefix
from pc_osal.storage.lazy_rows import select_rows
from pc_osal.storage.streaming import map_blocks

CHECKPOINT_FILE = "checkpoint.npz"
CHECKPOINT_VERSION = 1

_log = logging.getLogger(__name__)


class Simulation:
    """A learner and a simulated annotator. The constructor trains no network."""

    def __init__(
        self,
        dataset: Dataset,
        backbone: Backbone,
        settings: RunSettings,
        progress: bool = False,
        shift_split: ShiftFunction | None = None,
    ) -> None:
        strategy = find_strategy(settings.strategy, settings.strategy_options)
        self.settings = settings
        dataset = apply_validation_split(dataset, settings)
        self.dataset = dataset = apply_test_shift(dataset, settings, shift_split)
        self.classes = choose_known_classes(dataset, settings)

        # Data sets are sorted by class, so their row order would leak the labels.
        order = make_random_generator(settings.seed, "pool").permutation(len(dataset.train.labels))
        train = dataset.train
        sources = [train.sources[row] for row in order]
        self.pool = Split(select_rows(train.samples, order), train.labels[order], sources)
        self.hidden_labels = get_open_set_labels(dataset, self.pool, self.classes)
        self.test_labels = get_open_set_labels(dataset, dataset.test, self.classes)
        test = get_split_inputs(backbone, dataset.test, progress)
        pool_inputs = select_rows(get_split_inputs(backbone, train, progress), order)
        self._row_by_id = {f"s{row:06}": row for row in range(len(order))}
        self.learner = ActiveLearner(
            pool_inputs,
            self.classes,
            backbone,
            ids=self._row_by_id,
            strategy=strategy,
            seed=settings.seed,
            progress=progress,
        )
        if strategy.needs_fixed_features and backbone.fixed is not None:
            fixed = select_rows(get_split_inputs(backbone.fixed, train, progress), order)
            self.learner.workspace.fixed_features = backbone.fixed.encode_pool(fixed, progress)
        self.evaluator, self._test_inputs = create_evaluator(
            self.learner, pool_inputs, backbone.encode_pool(test, progress), settings.classifier
        )
        self._accepted_fraction: float | None = None
        self._is_known = self.hidden_labels < len(self.classes)
        generator = make_random_generator(settings.seed, "seed set")
        is_seed = sample_stratified_mask(self.hidden_labels, settings.seed_share, generator)
        self.reveal_labels(
            [self.learner.ids[row] for row in np.flatnonzero(is_seed & self._is_known)]
        )
        self._seed_count = len(self.learner.workspace.labeled_rows)

    def reveal_labels(self, ids: list[str]) -> list[str]:
        """Pass the ground-truth labels of `ids` to the learner, and return them."""
        names = [*self.classes, UNKNOWN]
        labels = [names[label] for label in self.hidden_labels[self.get_rows(ids)]]
        for learner in dict.fromkeys([self.learner, self.evaluator]):
            learner.teach(ids, labels)
        return labels

    def state_dict(self) -> dict[str, Tensor]:
        own_state = {} if self.evaluator is self.learner else self.evaluator.state_dict()
        return self.learner.state_dict() | add_key_prefix("evaluator", own_state)

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.learner.load_state_dict(state)
        if self.evaluator is not self.learner:
            self.evaluator.load_state_dict(select_key_prefix("evaluator", state))

    def get_rows(self, ids: list[str]) -> list[int]:
        return [self._row_by_id[sample_id] for sample_id in ids]

    def run_cycle(self, cycle: int) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Return the record of `cycle` and its queries. Cycle 0 evaluates the seed set."""
        start, processor_start = time.perf_counter(), time.process_time()
        queried = self.run_query(cycle) if cycle else []
        is_final = cycle == self.settings.cycles or len(self.learner.workspace.pool_rows) == 0
        known_count = sum(row["label"] != UNKNOWN for row in queried)
        record = {
            "cycle": cycle,
            "queries_spent": len(self.learner.workspace.labeled_rows) - self._seed_count,
            **self.compute_metrics(is_final),
            "query_precision": known_count / len(queried) if queried else None,
            "likely_known": self.learner.last_query.likely_known,
        }
        record["seconds"] = time.perf_counter() - start
        record["processor_seconds"] = time.process_time() - processor_start
        return record, queried

    def run_query(self, cycle: int) -> list[dict[str, Any]]:
        """Query and label `settings.budget` samples, and return their rows of queries.csv."""
        if isinstance(fit := self.learner.fit, NetworkFit):
            # Calibration caches these outputs. Recomputed logits could round differently, and make
            # the queries depend on `classifier` or on resumption.
            fit.compute_unknown_scores(fit.workspace.known_rows)
        ids = self.learner.query(self.settings.budget)
        query, rows, to_tensor = (
            self.learner.last_query,
            self.get_rows(ids),
            fit.workspace.labels.new_tensor,
        )
        self._accepted_fraction = estimate_accepted_fraction(
            self.evaluator.fit, to_tensor(rows), to_tensor(self.hidden_labels[rows])
        )
        labels = self.reveal_labels(ids)
        return [
            {
                "cycle": cycle,
                "sample_id": ids[index],
                "source": self.pool.sources[rows[index]],
                "label": labels[index],
                "prediction": query.predictions[index],
                **{name: float(values[index]) for name, values in query.scores.items()},
            }
            for index in range(len(ids))
        ]

    def compute_test_scores(self, scorer: Scorer) -> Scores:
        scores = Scores(*map_blocks(scorer, self._test_inputs))
        if nan_count := int((scores.logits.isnan().any(1) | scores.unknown.isnan()).sum()):
            raise InputError(
                f"The classifier's scores are NaN for {nan_count} of {len(scores.unknown)} test "
                "samples; expected numbers."
            )
        return scores

    def compute_metrics(self, is_final: bool) -> dict[str, Any]:
        fit = self.evaluator.fit
        scores = self.compute_test_scores(fit.scorer)
        if is_final or fit.workspace.has_fixed_features:
            threshold = fit.fit_calibration(self.evaluator.score_held_out()).threshold
        else:
            threshold = estimate_threshold(fit, self._accepted_fraction)
        closest = scores.logits.argmax(1)
        with_rejection = closest.masked_fill(scores.unknown > threshold, len(self.classes))
        is_known = self.test_labels < len(self.classes)
        labels, predicted = self.test_labels[is_known], closest.cpu().numpy()[is_known]
        labeled_known = len(self.learner.workspace.known_rows)
        return {
            "labeled_known": labeled_known,
            "accuracy": metrics.compute_accuracy(labels, predicted),
            "class_accuracy": metrics.compute_class_accuracy(labels, predicted),
            "recall": labeled_known / int(self._is_known.sum()),
            "auroc": metrics.compute_auroc(~is_known, scores.unknown.cpu().numpy()),
            "macro_f1": metrics.compute_macro_f1(self.test_labels, with_rejection.cpu().numpy()),
        }


def run_experiment(
    dataset: Dataset,
    backbone: Backbone,
    settings: RunSettings,
    out: Path,
    *,
    config: Mapping[str, Any] | None = None,
    save_model: Callable[[Classifier, Path], None] | None = None,
    shift_split: ShiftFunction | None = None,
    progress: bool = False,
) -> Results:
    """Run or resume an experiment, and return the contents of its results.json.

    Args:
        dataset: The training split is the pool, and the test split is used for evaluation.
        backbone: The network to train, or the feature extractor.
        settings: The strategy, seed, known classes and query budget.
        out: The output directory. A checkpoint in it is resumed.
        config: A description of the data and the backbone. It is stored, and compared with the
            stored one on resumption.
        save_model: Called with the final classifier and the path to write it to.
        shift_split: Applies `settings.test_shift`.
        progress: Whether to show progress bars.
    """
    config = {**(config or {}), **_describe_settings(settings, config or {})}
    simulation = Simulation(dataset, backbone, settings, progress, shift_split)
    learner, run_directory = simulation.learner, RunFolder(out)
    results = create_results(dataset, simulation.classes, config)
    results |= {
        "test_counts": count_test_samples(simulation.dataset, simulation.classes),
        "cycles": [],
    }
    if unversioned := read_unversioned_results(out, results):
        return unversioned
    with lock_output_directory(out, results):
        state: dict[str, Any] = {"cycles": [], "queries": [], "final": None, "files": {}}
        state |= _load_checkpoint(out, results, simulation)
        state["experiment"] = {key: results[key] for key in ("config", "data_digest")}
        records, queries = state["cycles"], state["queries"]

        def save_state() -> None:
            # Only the checkpoint records progress; the other files are derived from it.
            save_archive(out / CHECKPOINT_FILE, CHECKPOINT_VERSION, state, simulation.state_dict())
            run_directory.write_queries(queries)
            results.update(cycles=records, final=state["final"], files=state["files"])
            write_results(out, results)

        def save_queried_samples(cycle: int, queried: list[dict[str, Any]]) -> None:
            rows = simulation.get_rows([row["sample_id"] for row in queried])
            run_directory.save_cycle(cycle, queried, simulation.pool.samples[rows])
            record_file_digests(out, state, get_cycle_file_name(cycle))

        for cycle in range(1, len(records)):
            if not is_file_intact(out, state, get_cycle_file_name(cycle)):
                save_queried_samples(cycle, [row for row in queries if row["cycle"] == cycle])

        for cycle in track_progress(range(len(records), settings.cycles + 1), "cycles", progress):
            if cycle and len(learner.workspace.pool_rows) == 0:
                _log.info("The pool was exhausted after cycle %d.", cycle - 1)
                break
            record, queried = simulation.run_cycle(cycle)
            if queried:
                save_queried_samples(cycle, queried)
            queries += queried
            records.append(record)
            save_state()
            _log.info(_format_cycle_line(records[-1]))

        final_files = [TEST_SCORES_FILE, MODEL_FILE] if save_model else [TEST_SCORES_FILE]
        if state["final"] is None or not all(
            is_file_intact(out, state, name) for name in final_files
        ):
            state["final"] = _write_final_outputs(simulation, out, save_model)
            record_file_digests(out, state, *final_files)
        save_state()
    return results


def _describe_settings(settings: RunSettings, config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the versions of the code, which must be read before it is executed."""
    described = {field.name: getattr(settings, field.name) for field in fields(settings)}
    if not isinstance(settings.strategy, str):
        described |= describe_strategy(find_strategy(settings.strategy, settings.strategy_options))
    code = get_code_versions({**config, **described}) | config.get("code", {})
    return described | {"code": code | described.get("code", {})}


def _load_checkpoint(
    output_directory: Path, results: Results, simulation: Simulation
) -> dict[str, Any]:
    path = output_directory / CHECKPOINT_FILE
    if not path.exists():
        return {}
    try:
        state, tensors = load_archive(path, CHECKPOINT_VERSION)
        if "cycles" not in state:
            raise InputError(
                f"{path} is not a checkpoint: expected key 'cycles', got {list(state)}."
            )
        if mismatches := describe_differences(state.get("experiment", results), results):
            raise InputError(f"{path} belongs to a different experiment: {mismatches}.")
    except InputError as error:
        raise InputError(f"{error}\nDelete it to restart the experiment.") from error
    simulation.load_state_dict(tensors)
    _log.info("Resuming after cycle %d.", state["cycles"][-1]["cycle"])
    return state


def _write_final_outputs(
    simulation: Simulation,
    output_directory: Path,
    save_model: Callable[[Classifier, Path], None] | None,
) -> dict[str, Any]:
    learner, evaluator = simulation.learner, simulation.evaluator
    classifier = evaluator.classifier()
    prediction = classifier.predict_from_scores(simulation.compute_test_scores(classifier.scorer))
    write_test_scores(
        output_directory, simulation.dataset, prediction.closest_classes, prediction.unknown_score
    )
    if save_model is not None:
        # A model file cannot hold a network on fixed features, so it gets their kernel model.
        is_storable = evaluator.workspace.has_fixed_features == learner.workspace.has_fixed_features
        save_model(
            classifier if is_storable else learner.classifier(), output_directory / MODEL_FILE
        )
    return {
        "unknown_score": classifier.scorer.unknown_score_name,
        "threshold": classifier.threshold,
        "filter_threshold": evaluator.strategy.get_filter_threshold(evaluator.workspace),
    }


def _format_cycle_line(record: Mapping[str, Any]) -> str:
    names = "accuracy", "macro_f1", "query_precision", "recall", "auroc"
    rates = metrics.format_rates(record, names)
    prefix = f"cycle {record['cycle']:2}  queries {record['queries_spent']:5}"
    return f"{prefix}  {rates}  {record['seconds']:.0f} s"
