"""The selectors of `find`, evaluated on one state of a project."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.active.label_errors import find_label_errors
from pc_osal.active.workspace import CLASSIFIER
from pc_osal.data import UNKNOWN, Prediction
from pc_osal.errors import InputError, require_at_least
from pc_osal.labeling.embeddings import Embeddings, require_width
from pc_osal.labeling.importers.sample_resolver import SampleFinder, select_existing_sources
from pc_osal.labeling.names import SKIPPED, Vocabulary, resolve_path
from pc_osal.labeling.projects.duplicate_groups import load_duplicate_groups
from pc_osal.labeling.projects.input_files import read_files
from pc_osal.labeling.projects.learning import LearningSession
from pc_osal.labeling.projects.pool_inputs import PoolInputs
from pc_osal.labeling.projects.search_results import (
    EXHAUSTIVE,
    SELECTORS,
    FoundSample,
    FoundSamples,
    Selector,
)
from pc_osal.labeling.projects.settings import TEXT_PRESET, Options
from pc_osal.labeling.store.database import Store
from pc_osal.models.classifier import Classifier
from pc_osal.models.clustering import discover_clusters
from pc_osal.models.embedding import Embedder
from pc_osal.models.scorer import Scores
from pc_osal.runtime.messages import escape_surrogates
from pc_osal.storage.lazy_rows import Rows, select_rows
from pc_osal.storage.streaming import map_blocks_to_tensor, validate_samples


class _Match(NamedTuple):
    position: int
    score: float
    group: int | None = None
    source: str | None = None
    """Default: the sample's first existing source."""
    prediction: str | None = None
    """Default: the label that `predict` gives."""


class SampleSearch:
    """Evaluates selectors for the snapshot of `session`, whose project has the database `store`.

    It keeps the model's outputs for the pool, so further selectors are fast. Create a new one when
    the samples, the labels or the settings change.
    """

    def __init__(self, session: LearningSession, store: Store, progress: bool = False) -> None:
        self._session, self._store, self._progress = session, store, progress
        self._snapshot = snapshot = session.snapshot
        self._labels = {r.position: r.label for r in snapshot.records if r.label}
        with store.begin_read() as tables:
            self._ids, self._sources = tables.get_sample_ids(), tables.get_sources()
            row_count = sum(block.size for block in snapshot.blocks)
            self._positions = np.array(
                sorted(
                    p for p in self._sources.keys() - snapshot.removed_positions if p < row_count
                ),
                np.int64,
            )

    def find_samples(
        self,
        selector: str,
        n: int | None = None,
        embeddings: Embeddings | None = None,
        columns: str | int | None = None,
        **options: Any,
    ) -> FoundSamples:
        """Return the matches of `selector`; see `BaseProject.find_samples`."""
        kind, argument = parsed = Selector.parse_text(selector)
        if n is not None:
            require_at_least("The number of samples to find (n)", n, 1)
        n = n or SELECTORS[kind].default_count
        options = self._snapshot.settings.validate_options(**options)
        if (embeddings or options or columns) and kind != "similar":
            flag = next(iter(options), "embeddings" if embeddings else "columns").replace("_", "-")
            raise InputError(f"--{flag} applies only to similar:FILE; the selector is {parsed}.")
        notes: list[str] = []
        match kind:
            case "similar":
                reference = self._resolve_reference(argument, embeddings, columns, options)
                matches = self._find_similar(reference, n)
            case "text":
                matches = self._find_by_text(argument, n)
            case "predicted" | "labeled":
                matches = self._find_by_class(argument, is_labeled=kind == "labeled", count=n)
            case "uncertain":
                matches = self._find_uncertain(n)
            case "mislabeled":
                matches = self._mislabeled[:n]
            case "duplicates":
                matches, notes = self._find_duplicates(parsed == EXHAUSTIVE)
                matches = _select_group(matches, parsed)[:n]
            case _:
                matches = _select_leading_members(_select_group(self._clusters, parsed), n)
        return FoundSamples(
            parsed, self._create_rows(matches), [m.position for m in matches], notes
        )

    # Selectors.

    def _find_similar(self, reference: int | Rows, count: int | None) -> list[_Match]:
        pool = self._pool_embeddings
        query = pool[reference] if isinstance(reference, int) else self._embed_inputs(reference)[0]
        cosines = pool @ functional.normalize(query, dim=0) / pool.norm(dim=1).clamp_min(1e-12)
        return _rank_positions(self._positions, cosines.cpu().numpy(), count)

    def _find_by_text(self, text: str, count: int | None) -> list[_Match]:
        settings = self._snapshot.settings
        has_embeddings = self._snapshot.embedding_width is not None
        extractor = None if has_embeddings else settings.backbone.extractor
        if extractor is None or extractor.encode_text is None:
            cause = "your own embeddings" if has_embeddings else f"the preset '{settings.preset}'"
            step = "init NEW_PROJECT" if has_embeddings else "configure PROJECT"
            raise InputError(
                f"text: requires features with a text encoder, but this project uses {cause}."
                " Search by example with similar:FILE_OR_ID, or use"
                f" `{settings.modality.command} {step} --preset {TEXT_PRESET}`."
            )
        vector = extractor.encode_text([text])[0].float().cpu()
        features = validate_samples(self._session.load_inputs())
        scores = map_blocks_to_tensor(lambda block: block @ vector, features)
        return _rank_positions(self._positions, scores.numpy(), count)

    def _find_by_class(self, text: str, is_labeled: bool, count: int | None) -> list[_Match]:
        classes = self._snapshot.classes
        if (name := Vocabulary(classes).require_label(text)) == SKIPPED:
            raise InputError(f"{text!r} is not a class; expected one of {Vocabulary(classes)}.")
        column = [*classes, UNKNOWN].index(name)
        if not is_labeled:
            probabilities = self._pool_prediction.probabilities[:, column]
            return _rank_positions(self._select_predicted(name), probabilities, count)
        positions = sorted(position for position, label in self._labels.items() if label == name)
        scores = np.ones(len(self._ids))
        if positions and self._session.has_model:
            scores[positions] = self._predict_positions(positions).probabilities[:, column]
        return _rank_positions(np.array(positions, np.int64), scores, count)

    def _find_uncertain(self, count: int | None) -> list[_Match]:
        skipped = [record.position for record in self._snapshot.records if record.state == SKIPPED]
        positions = np.setdiff1d(self._positions, [*self._labels, *skipped])
        return _rank_positions(positions, 1 - self._pool_prediction.confidence, count)

    @cached_property
    def _mislabeled(self) -> list[_Match]:
        if not self._session.has_model:
            self._session.require_known_label()
        if set(self._labels.values()) <= {UNKNOWN}:  # The model has only the class names.
            return []
        errors = find_label_errors(self._session.learner.workspace)
        names = [*self._snapshot.classes, UNKNOWN]
        matches = [
            _Match(position, score, prediction=names[prediction])
            for position, prediction, score in zip(*(v.tolist() for v in errors), strict=True)
            if position in self._labels
        ]
        return sorted(matches, key=lambda match: -match.score)

    def _find_duplicates(self, is_exhaustive: bool) -> tuple[list[_Match], list[str]]:
        """Return the matches, and a note if the search was not complete."""
        groups, unchecked_count = load_duplicate_groups(
            self._session, self._positions, is_exhaustive, self._progress
        )
        ungrouped = set(self._positions.tolist()).difference(*groups)
        groups += [{p: 1.0} for p in sorted(ungrouped) if len(self._get_sources(p)) > 1]
        groups.sort(key=lambda group: (-min(group.values()), min(group)))
        matches = [
            _Match(position, group[position], number, source)
            for number, group in enumerate(groups, 1)
            for position in sorted(group, key=lambda position: (-group[position], position))
            for source in self._get_sources(position)
        ]
        note = (
            f"To limit the time, the {unchecked_count:,} least likely pairs were not compared. The"
            " selector duplicates:all compares them too, and later searches reuse its result."
        )
        return matches, [note] if unchecked_count else []

    @cached_property
    def _clusters(self) -> list[_Match]:
        positions = self._select_predicted(UNKNOWN) if self._session.has_model else self._positions
        if len(positions) == 0:
            return []
        embeddings = self._pool_embeddings[torch.from_numpy(positions)]
        clusters, scores = (values.cpu().numpy() for values in discover_clusters(embeddings))
        numbers = (-np.bincount(clusters)).argsort(stable=True).argsort()[clusters] + 1
        order = np.lexsort((-scores, numbers))
        columns = (values[order].tolist() for values in (positions, scores, numbers))
        return [*map(_Match, *columns, strict=True)]

    # The model's outputs.

    @cached_property
    def _classifier(self) -> Classifier:
        return self._session.load_or_fit_model().classifier

    @cached_property
    def _pool_outputs(self) -> tuple[Scores, Tensor]:
        return self._score_inputs(self._session.load_inputs())

    @cached_property
    def _pool_prediction(self) -> Prediction:
        return self._classifier.predict_from_scores(self._pool_outputs[0])

    @cached_property
    def _pool_embeddings(self) -> Tensor:
        if self._session.has_model:
            return self._pool_outputs[1]
        return self._untrained_embedding[1]

    @cached_property
    def _untrained_embedding(self) -> tuple[Embedder, Tensor]:
        return self._session.learner.workspace.embed_pool()

    def _score_inputs(self, inputs: Rows) -> tuple[Scores, Tensor]:
        return self._classifier.score_inputs(validate_samples(inputs), self._progress)

    def _embed_inputs(self, inputs: Rows) -> Tensor:
        if self._session.has_model:
            return self._score_inputs(inputs)[1]
        workspace = self._session.learner.workspace
        features = workspace.backbone.encode(inputs)
        if not workspace.has_fixed_features:
            network = workspace.get_network(CLASSIFIER)
            features = workspace.backbone.run_network(network, features).features
        return self._untrained_embedding[0](features)

    def _predict_positions(self, positions: Sequence[int]) -> Prediction:
        if "_pool_outputs" in vars(self):
            scores = self._pool_outputs[0].select_rows(torch.tensor(positions))
        else:
            scores = self._score_inputs(select_rows(self._session.load_inputs(), positions))[0]
        return self._classifier.predict_from_scores(scores)

    def _select_predicted(self, name: str) -> np.ndarray:
        """Return the positions to which `predict` gives the label `name`."""
        predicted = self._pool_prediction.labels
        is_match = [self._labels.get(p, predicted[p]) == name for p in self._positions.tolist()]
        return self._positions[np.array(is_match, bool)]

    # Samples and their files.

    def _get_sources(self, position: int) -> list[str]:
        if position in self._sources:
            return select_existing_sources(self._sources[position])
        with self._store.begin_read() as tables:  # The sample's file was replaced.
            return [tables.get_record(position).source]

    def _resolve_reference(
        self, name: str, embeddings: Embeddings | None, columns: str | int | None, options: Options
    ) -> int | Rows:
        """Return the position of the sample `name`, or the model input [1, ...] of its file."""
        settings, path = self._snapshot.settings, Path(os.path.expanduser(name))  # noqa: PTH111
        with self._store.begin_read() as tables:
            finder = SampleFinder(tables)
            if finder.find_by_id(name) or not os.path.isfile(path):  # noqa: PTH113
                return finder.require_sample(name).position
            reader = settings.bind_inputs(PoolInputs.load(tables).roots, columns)
        ingested = read_files(reader, [resolve_path(path)], progress=False, keep_geometry=True)[0]
        if len(ingested.sources) > 1:
            example = path.name + ingested.sources[0].removeprefix(str(ingested.paths[0]))
            raise InputError(
                f"{path} holds {len(ingested.sources):,} samples; similar: requires one. Specify a"
                f" sample of the project, such as {example}, or a file with one sample."
            )
        with self._store.begin_read() as tables:
            record = tables.find_record_by_digest(ingested.digests[0])
        if record and not (embeddings or options):
            return record.position
        require_width(embeddings, self._snapshot.embedding_width)
        if embeddings:
            return embeddings.get_vectors([escape_surrogates(ingested.sources[0])])
        options = settings.detect_options(
            self._session.stored_pool, ingested.rows, ingested.get_up_axes(), options, False
        ).options
        geometries = settings.open_geometries(ingested, options)
        inputs = settings.create_inputs(
            settings.backbone, ingested.rows, geometries, options, False
        )
        return (
            inputs[:]
            if settings.has_fixed_features
            else settings.prepare_training_inputs(inputs[:])
        )

    def _create_rows(self, matches: list[_Match]) -> list[FoundSample]:
        predictions = dict(self._labels) if self._session.has_model else {}
        unlabeled = sorted({match.position for match in matches} - self._labels.keys())
        if unlabeled and self._session.has_model:
            predictions.update(
                zip(unlabeled, self._predict_positions(unlabeled).labels, strict=True)
            )
        return [
            FoundSample(
                self._ids[position],
                source or self._get_sources(position)[0],
                score,
                group,
                self._labels.get(position),
                prediction or predictions.get(position),
            )
            for position, score, group, source, prediction in matches
        ]


def _rank_positions(positions: np.ndarray, scores: np.ndarray, count: int | None) -> list[_Match]:
    """Return the `count` of `positions` with the largest `scores`, which are by position."""
    best = positions[(-scores[positions]).argsort(stable=True)[:count]]
    return [*map(_Match, best.tolist(), scores[best].tolist(), strict=True)]


def _select_group(matches: list[_Match], selector: Selector) -> list[_Match]:
    if not selector.argument.isdecimal():
        return matches
    if not (members := [match for match in matches if match.group == int(selector.argument)]):
        raise InputError(
            f"{selector.kind} has no group {selector.argument}; the number of groups is"
            f" {matches[-1].group if matches else 0}."
        )
    return members


def _select_leading_members(matches: list[_Match], count: int | None) -> list[_Match]:
    """Return `count` of `matches`, which are sorted by group, taking from each group in turn."""
    groups = np.array([match.group for match in matches])
    ranks = np.arange(len(groups)) - np.searchsorted(groups, groups)
    return [matches[index] for index in np.sort(ranks.argsort(stable=True)[:count]).tolist()]
