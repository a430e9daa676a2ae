"""The active learner that simulated experiments and labeling projects share."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pc_osal.active.first_batch import select_first_batch
from pc_osal.active.fits import Fit, HeldOut, KernelFit
from pc_osal.active.held_out import compute_held_out_scores
from pc_osal.active.recall_curves import fit_recall_curves
from pc_osal.active.strategies.base import Strategy, validate_selection
from pc_osal.active.strategies.registry import find_strategy
from pc_osal.active.workspace import Workspace
from pc_osal.data import UNKNOWN, Prediction
from pc_osal.datasets.preprocessing import RawSamples
from pc_osal.errors import InputError, format_suggestion, require_at_least, require_choice
from pc_osal.models.backbone import Backbone
from pc_osal.models.classifier import Classifier, mask_unseen_classes
from pc_osal.models.name_prior import NamePrior
from pc_osal.models.scorer import NETWORK_FIELDS
from pc_osal.models.training import use_seed


@dataclass(frozen=True)
class Query:
    ids: list[Any] = field(default_factory=list)
    predictions: list[str | None] = field(default_factory=list)
    """The most probable class of each sample; None until there is a model."""
    scores: dict[str, np.ndarray] = field(default_factory=lambda: {"score": np.zeros(0)})
    """Arrays [n]: `score` (larger means higher priority), and any others from the strategy."""
    likely_known: int | None = None
    """The number of candidates that passed the strategy's threshold; None if it has none."""


class ActiveLearner:
    """Selects samples to label, trains on the labels, and classifies or rejects new samples.

    Training is lazy: it runs when a query or a prediction first requires it.

    Args:
        samples: The pool [N, ...], one sample per row. A large read-only memory map is not loaded.
        classes: The names of the K known classes.
        backbone: A `Backbone`; or a function from an output count to a new `nn.Module`; or None, if
            the samples are feature vectors.
        ids: One unique id per sample; the row indices by default.
        strategy: A `Strategy`, the name of a built-in one, `file.py:Class` or `module:Class`.
        class_prompts: Descriptions that replace the names of some classes. If the backbone's
            features are aligned with text, names and descriptions are the model's prior.
        seed: The seed for training and queries.
        progress: Whether to show progress bars.
    """

    def __init__(
        self,
        samples: RawSamples,
        classes: Sequence[str],
        backbone: Backbone | Callable[[int], nn.Module] | None = None,
        *,
        ids: Iterable[Hashable] | None = None,
        strategy: str | Strategy = "eb_osal_plus",
        class_prompts: Mapping[str, str] | None = None,
        seed: int = 0,
        progress: bool = False,
    ) -> None:
        if isinstance(backbone, nn.Module):
            raise InputError(
                f"backbone must be a Backbone or a network factory, got a {type(backbone).__name__}"
                " instance. Some strategies train several networks, so pass a function that makes"
                " one: lambda outputs: MyNetwork(outputs)."
            )
        backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone)
        self.strategy = find_strategy(strategy)
        self.classes = _to_python_values(classes)
        if isinstance(classes, str) or not self.classes or UNKNOWN in self.classes:
            raise InputError(
                f"classes must list at least one name, and not '{UNKNOWN}'; got {classes!r}."
            )
        for name in class_prompts or ():
            require_choice("a key of class_prompts", name, self.classes)
        self.class_prompts = dict(class_prompts or {})
        self.backbone, pool = backbone.preprocess_pool(samples)
        encoded = self.backbone.encode_pool(pool, progress)
        self.ids = _to_python_values(range(len(encoded)) if ids is None else ids)
        if len(self.ids) != len(encoded):
            raise InputError(
                "ids must have one entry per sample; "
                f"got {len(self.ids)} ids for {len(encoded)} samples."
            )
        self._row_by_id = _build_index(self.ids, "ids")
        self._label_by_name = _build_index([*self.classes, UNKNOWN], "classes")
        self.workspace = Workspace(encoded, len(self.classes), self.backbone, seed, progress)
        extractor = self.backbone.extractor
        if extractor and (encode_text := extractor.encode_text):
            self.workspace.prior = NamePrior.from_descriptions(
                lambda texts: encode_text(texts).to(encoded.device),
                [self.class_prompts.get(name, str(name)) for name in self.classes],
            )
        self.last_query = Query()

    @property
    def can_predict(self) -> bool:
        """Whether there is a model: a class has a label, or the class names are a prior."""
        return bool(self.workspace.is_predictable.any())

    def teach(self, ids: Iterable[Hashable], labels: Iterable[str]) -> None:
        """Store a label (a class name or "unknown") for each id, replacing any earlier one."""
        ids, labels = _to_python_values(ids), _to_python_values(labels)
        if len(ids) != len(labels):
            raise InputError(
                f"labels must have one entry per id; got {len(labels)} labels for {len(ids)} ids."
            )
        label_by_row: dict[int, int] = {}
        for sample_id, row, label in zip(ids, self._get_rows(ids), labels, strict=True):
            if label not in self._label_by_name:
                hint = format_suggestion(str(label), map(str, self._label_by_name))
                raise InputError(f"labels must be class names or '{UNKNOWN}', got {label!r}.{hint}")
            if (
                label_by_row.setdefault(row, self._label_by_name[label])
                != self._label_by_name[label]
            ):
                raise InputError(
                    f"The id {sample_id!r} has two different labels in `labels`, "
                    f"{labels[ids.index(sample_id)]!r} and {label!r}; expected one."
                )
        if label_by_row:
            self.workspace.set_labels(
                self._to_tensor(label_by_row), self._to_tensor(label_by_row.values())
            )
            self._invalidate_fit()

    def query(self, n: int, exclude: Iterable[Hashable] = ()) -> list[Any]:
        """Return the ids of the next `n` samples to label, or fewer if the pool is exhausted.

        Until a known class has a label, the batch is diverse and representative of the pool, apart
        from any matches of the class names. The scores are stored in `last_query`.

        Args:
            n: The batch size.
            exclude: Ids that must not be selected, such as those of samples pending annotation.
        """
        require_at_least("The number of samples to query (n)", n, 0)
        workspace, excluded = (
            self.workspace,
            self._to_tensor(self._get_rows(_to_python_values(exclude))),
        )
        candidates = workspace.pool_rows[~torch.isin(workspace.pool_rows, excluded)]
        count = min(n, len(candidates))
        if count == 0:
            self.last_query = Query()
            return []
        predictions: list[str | None] = [None] * count
        with use_seed(*workspace.get_random_key("query")):
            if len(workspace.known_rows) == 0:
                selection = select_first_batch(workspace, candidates, excluded, count)
                workspace.is_prototype[selection.rows] = True
            else:
                selected = self.strategy.select(self.fit, candidates, count)
                selection = validate_selection(selected, candidates, count)
        if self.can_predict:
            logits, label_count = self.fit.logits(selection.rows), len(workspace.labeled_rows)
            if len(workspace.known_rows):
                workspace.history.record_query(
                    label_count, selection.rows, logits, selection.scores
                )
            closest = self._predict_closest_classes(logits)
            predictions = [self.classes[label] for label in closest.tolist()]
        self.last_query = Query(
            [self.ids[row] for row in selection.rows.tolist()],
            predictions,
            {name: values.cpu().numpy() for name, values in selection.scores.items()},
            selection.likely_known,
        )
        return list(self.last_query.ids)

    def predict(self, samples: RawSamples) -> Prediction:
        """Classify or reject `samples` [n, ...]. Larger `unknown_score`s indicate unknowns."""
        return self._classifier.predict(samples, self.workspace.progress)

    def classifier(self) -> Classifier:
        """Return the current model, with its threshold calibrated on held-out labels.

        The result is a snapshot: later calls to `teach` do not change it.
        """
        scorer = self._classifier.scorer
        networks = copy.deepcopy({name: getattr(scorer, name) for name in NETWORK_FIELDS})
        return replace(self._classifier, scorer=replace(scorer, **networks))

    def save_model(self, path: str | Path, target_recall: float | None = None) -> Any:
        """Write the current model to the file `path`, as `Project.save_model` does, and return it.

        The result is a `ShapeModel` or an `ImageModel`. With `target_recall` in (0, 1], its
        thresholds accept that fraction of each class.
        """
        if self.backbone.create_model is None:
            raise InputError(
                "save_model requires a backbone from shape_backbone or image_backbone, which the"
                " model file can rebuild. For feature vectors, pass shape_backbone('instant');"
                " for another network, use classifier()."
            )
        model = self.backbone.create_model(self.classifier().with_target_recall(target_recall))
        model.save(path)
        return model

    def estimate_accuracy(self) -> float | None:
        """Return the cross-validated closed-set accuracy on the labeled known samples.

        The result is None if there are too few. Queries favor hard samples, so it tends to
        underestimate the accuracy on new samples.
        """
        workspace = self.workspace
        if (workspace.class_counts > 0).sum() < min(2, len(self.classes)):
            return None
        if workspace.has_fixed_features:
            # The logits depend on no unlabeled sample, and projecting a large pool is slow.
            workspace = workspace.select_rows(workspace.labeled_rows)
            held_out = compute_held_out_scores(KernelFit(workspace), self.strategy)
        else:
            held_out = self._held_out
        if held_out is None:
            return None
        rows, scores = held_out
        labels = workspace.labels[rows]
        is_correct = self._predict_closest_classes(scores.logits) == labels
        return is_correct[labels < len(self.classes)].float().mean().item()

    def score_held_out(self) -> HeldOut | None:
        """Return labeled rows and their held-out scores, or None if no class has two labels."""
        return self._held_out

    @cached_property
    def fit(self) -> Fit:
        """The model fitted to the current labels, before calibration."""
        if not self.can_predict:
            raise InputError(
                f"No sample is labeled with one of the classes {self.classes}; "
                "fitting requires at least one. Label samples first."
            )
        if self.workspace.has_fixed_features:
            return KernelFit(self.workspace).add_pseudo_unknowns()
        return self.strategy.fit(self.workspace)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the labels and weights from which a learner with the same arguments can resume."""
        return self.workspace.state_dict()

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.workspace = self.workspace.copy_with_state(state)
        self._invalidate_fit()

    @cached_property
    def _held_out(self) -> HeldOut | None:
        return compute_held_out_scores(self.fit, self.strategy)

    @cached_property
    def _classifier(self) -> Classifier:
        fit, calibration = self.fit, self.fit.fit_calibration(self._held_out)
        has_examples = self.workspace.is_predictable.tolist()
        scorer = replace(fit.scorer, space=fit.embedder)
        examples, curves = fit.build_examples(), fit_recall_curves(fit, self._held_out, calibration)
        return Classifier(scorer, self.classes, has_examples, calibration, examples, curves)

    def _invalidate_fit(self) -> None:
        for name in "fit", "_held_out", "_classifier":
            vars(self).pop(name, None)

    def _predict_closest_classes(self, logits: Tensor) -> Tensor:
        return mask_unseen_classes(logits, self.workspace.is_predictable).argmax(1)

    def _get_rows(self, ids: list[Any]) -> list[int]:
        try:
            return [self._row_by_id[sample_id] for sample_id in ids]
        except KeyError as error:
            raise InputError(
                f"No sample has the id {error.args[0]!r}; expected one of the learner's `ids`."
            ) from None

    def _to_tensor(self, values: Iterable[int]) -> Tensor:
        return torch.tensor(list(values), dtype=torch.long, device=self.workspace.labels.device)


def _to_python_values(values: Iterable[Any]) -> list[Any]:
    """Convert tensor and NumPy scalars to Python values; tensors do not hash by value."""
    return [value.item() if isinstance(value, Tensor | np.generic) else value for value in values]


def _build_index(values: list[Any], parameter_name: str) -> dict[Any, int]:
    indices = {value: index for index, value in enumerate(values)}
    if len(indices) < len(values):
        raise InputError(
            f"{parameter_name} must be unique, but "
            f"{Counter(values).most_common(1)[0][0]!r} is given twice."
        )
    return indices
