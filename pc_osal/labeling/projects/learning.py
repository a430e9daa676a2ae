"""Creation of a learner and a model from a project snapshot, using the project's caches."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pc_osal.data import UNKNOWN, QueriedBatch, QueriedSample
from pc_osal.errors import InputError
from pc_osal.labeling.projects.geometry import open_geometries
from pc_osal.labeling.projects.settings import TEXT_PRESET, StoredPool
from pc_osal.labeling.projects.snapshot import Snapshot
from pc_osal.labeling.projects.status import DEFAULT_QUERY_SIZE, get_estimate_key
from pc_osal.labeling.store.arrays import BlockFiles
from pc_osal.labeling.store.records import Block, Query
from pc_osal.runtime.progress import track_blocks
from pc_osal.storage.archives import require_original_name
from pc_osal.storage.cache import replace_cache_file
from pc_osal.storage.lazy_rows import LazyRows, concatenate_rows, map_rows, select_rows

if TYPE_CHECKING:
    from pc_osal.active.learner import ActiveLearner
    from pc_osal.modality.stored_model import StoredModel
    from pc_osal.models.features import FeatureExtractor


class LearningSession:
    def __init__(self, snapshot: Snapshot, files: BlockFiles, progress: bool) -> None:
        self.snapshot = snapshot
        self._settings = snapshot.settings
        self._files = files
        self._progress = progress

    @property
    def cache_directory(self) -> Path:
        return self._files.cache_directory

    def open_samples(self) -> LazyRows:
        return concatenate_rows([*map(self._load_block_samples, self.snapshot.blocks)])

    def open_geometries(self) -> LazyRows | None:
        return open_geometries(self.snapshot, self._files)

    def load_samples(self, positions: Sequence[int]) -> np.ndarray:
        return self.open_samples()[positions]

    def create_batch(self, items: list[QueriedSample], positions: Sequence[int]) -> QueriedBatch:
        """Return the batch of `items`, the samples at `positions`. It reads only their rows."""
        geometries = self.open_geometries()
        return QueriedBatch(
            self.snapshot.classes,
            items,
            self.load_samples(positions),
            geometries=None if geometries is None else select_rows(geometries, positions),
        )

    @property
    def stored_pool(self) -> StoredPool:
        return StoredPool(self._files, self.snapshot.blocks)

    def open_stored_samples(self) -> LazyRows:
        """Return all samples as they were read, without the settings' transforms."""
        return concatenate_rows([*map(self._files.open_samples, self.snapshot.blocks)])

    def load_stored_features(self, extractor: FeatureExtractor) -> LazyRows:
        """Return the cached features of `open_stored_samples`."""
        from pc_osal.models.features import FeatureCache

        cache = FeatureCache(self._files.cache_directory, extractor, "cpu")
        blocks = track_blocks(self.snapshot.blocks, self._progress)
        return concatenate_rows(
            [cache.load_features(block.name, self._files.open_samples(block)) for block in blocks]
        )

    def load_inputs(self) -> LazyRows:
        """Return the model inputs: samples, or features, which are computed now if not cached."""
        blocks = track_blocks(self.snapshot.blocks, self._progress)
        return concatenate_rows([self._load_block_inputs(block) for block in blocks])

    def _load_block_samples(self, block: Block) -> LazyRows:
        return self._settings.open_prepared_samples(self._files.open_samples(block), block.options)

    def _load_block_inputs(self, block: Block) -> LazyRows:
        from pc_osal.models.features import FeatureCache

        if self.snapshot.embedding_width is not None:
            return self._files.open_embeddings(block)
        settings, samples = self._settings, self._load_block_samples(block)
        if (extractor := settings.backbone.extractor) is None:
            return map_rows(samples, settings.prepare_training_inputs)
        # A block's options, such as its up axis, change the samples that the extractor receives.
        extractor = replace(extractor, key=settings.get_input_key(block.options))
        cache = FeatureCache(self._files.cache_directory, extractor, settings.backbone.device)
        geometries = (
            open_geometries(self.snapshot, self._files) if extractor.uses_geometry else None
        )
        if geometries is not None:
            blocks = self.snapshot.blocks
            start = sum(earlier.size for earlier in blocks[: blocks.index(block)])
            geometries = select_rows(geometries, range(start, start + block.size))
        return cache.load_features(block.name, samples, self._progress, geometries)

    @cached_property
    def learner(self) -> ActiveLearner:
        """The learner with the snapshot's labels. Its ids are the sample positions."""
        from pc_osal.active.learner import ActiveLearner

        snapshot = self.snapshot
        learner = ActiveLearner(
            self.load_inputs(),
            snapshot.classes,
            self._settings.backbone,
            seed=snapshot.seed,
            progress=self._progress,
            class_prompts=self._settings.class_prompts,
        )
        training_labels = snapshot.get_training_labels()
        learner.teach(list(training_labels), list(training_labels.values()))
        # A query before the first known label has no predictions, except those of the class names.
        has_prior = learner.workspace.prior is not None
        prototypes = [
            record.position
            for record in snapshot.records
            if record.round and (record.prediction is None or (has_prior and record.round == 1))
        ]
        learner.workspace.is_prototype[prototypes] = True
        if outdated := snapshot.get_outdated_unknowns():
            self._teach_outdated_unknowns(learner, outdated)
        return learner

    def _teach_outdated_unknowns(self, learner: ActiveLearner, revisions: dict[int, int]) -> None:
        """Label each sample `unknown`, unless it is predicted as a class added after its revision.

        Without these samples the model would lose the decision boundaries of the earlier classes.
        """
        class_revisions = self.snapshot.class_revisions
        predicted = learner.predict(learner.workspace.encoded[list(revisions)]).labels
        positions = [
            position
            for (position, revision), label in zip(revisions.items(), predicted, strict=True)
            if label == UNKNOWN or class_revisions[label] <= revision
        ]
        learner.teach(positions, [UNKNOWN] * len(positions))

    def select_queries(self, count: int, exclude: Sequence[int] = ()) -> list[Query]:
        """Select up to `count` samples that have no record and whose position is not `exclude`d."""
        recorded = [record.position for record in self.snapshot.records]
        excluded = [*recorded, *self.snapshot.removed_positions, *exclude]
        positions, query = self.learner.query(count, exclude=excluded), self.learner.last_query
        scores = [s if math.isfinite(s) else None for s in query.scores["score"].tolist()]
        return [*map(Query, positions, query.predictions, scores, strict=True)]

    def compute_estimate(self) -> dict[str, Any]:
        """Return the value of the `estimate` setting, which `Status` reads."""
        from pc_osal.active.estimates import estimate_classes

        snapshot, learner = self.snapshot, self.learner
        supplied = [record.position for record in snapshot.records if record.round is None]
        supplied += snapshot.bulk_accepted_positions
        estimates = estimate_classes(
            learner, DEFAULT_QUERY_SIZE, supplied, snapshot.removed_positions
        )
        accuracy = learner.estimate_accuracy()
        return {"key": get_estimate_key(snapshot), "accuracy": accuracy, **asdict(estimates)}

    @property
    def _has_known_label(self) -> bool:
        return any(label != UNKNOWN for label in self.snapshot.get_training_labels().values())

    @cached_property
    def has_model(self) -> bool:
        """Whether a class has a label, or the class names are a prior."""
        uses_names = self._settings.preset == TEXT_PRESET
        return self._has_known_label or (uses_names and self.learner.can_predict)

    def require_known_label(self) -> None:
        if not self._has_known_label:
            uses_names = self._settings.preset == TEXT_PRESET
            hint = " If a name describes no object, --class-prompt can." if uses_names else ""
            raise InputError(
                "There is no model yet, because no sample is labeled with one of the classes"
                f" {self.snapshot.classes}.{hint}"
                f" `{self._settings.modality.command} status` shows the next step."
            )

    def load_or_fit_model(self) -> StoredModel:
        if not self.has_model:
            self.require_known_label()
        key = self.snapshot.compute_fit_key(self._settings.get_input_key({}))
        path = self._files.cache_directory / f"model.{key}.npz"
        with suppress(InputError, OSError):  # The cached model is missing or corrupt.
            require_original_name(path)
            return self._settings.modality.load_model(path)
        model = self._settings.create_model(self.learner.classifier())
        model.embedding_width = self.snapshot.embedding_width
        if model.embedding_width is None:
            model = self._settings.complete_model(
                model, self.stored_pool, self.learner.workspace.encoded
            )
        replace_cache_file(path, model.save)
        return model
