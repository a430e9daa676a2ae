"""The unadapted model: a classifier of the known classes that rejects by its maximum logit."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.errors import InputError
from pc_osal.models.backbone import Backbone
from pc_osal.models.calibration import Calibration
from pc_osal.models.classifier import Classifier
from pc_osal.models.examples import Examples
from pc_osal.models.feature_parts import FeatureParts
from pc_osal.models.kernel import RIDGE, KernelSpace, RidgeFit, encode_one_hot
from pc_osal.models.scorer import LOGIT_SCORES, RIDGE_TO_LOGITS, Scorer, Scores
from pc_osal.models.training import (
    compute_cosine_with_restarts,
    iterate_labeled_batches,
    make_optimizer,
    run_training_loop,
    use_seed,
)
from pc_osal.ossl.rescaling import Rescaling, select_calibration_indices, subsample_by_class
from pc_osal.replay import BatchLoss, replayable
from pc_osal.settings import RecognizeSettings
from pc_osal.storage.streaming import Inputs, map_blocks_to_tensor

MAX_EXAMPLES = 4000
"""The maximum number of labeled samples that a classifier stores and `ossl_plus` uses."""


class Labeled(NamedTuple):
    """Samples of the known classes, as `Backbone.encode_pool` returns them."""

    inputs: Inputs
    labels: Tensor
    is_held_out: Tensor
    """Whether the sample is excluded from the network's training."""


def train_network(
    backbone: Backbone,
    labeled: Labeled,
    num_classes: int,
    settings: RecognizeSettings,
    progress: bool = False,
) -> nn.Module:
    """Train by cross-entropy for the backbone's epochs or `training_length` * `max_steps`."""
    assert backbone.network is not None
    training, length = backbone.training, settings.training_length
    training = replace(training, max_steps=training.max_steps and length * training.max_steps)
    # torch distributes the smoothing mass over all classes, including the true one.
    smoothing = (settings.label_smoothing or 0) * num_classes / (num_classes - 1)
    if smoothing >= 1:
        raise InputError(
            f"label_smoothing={settings.label_smoothing} makes an incorrect class the most "
            f"probable of the {num_classes} known classes. Set it below {1 - 1 / num_classes:.3g}."
        )
    decay = partial(
        compute_cosine_with_restarts,
        restarts=settings.restarts or 0,
        warmup_share=settings.warmup_share or 0,
    )
    rows = (~labeled.is_held_out).nonzero()[:, 0]
    with use_seed(settings.seed, "closed set"):
        network = backbone.network(num_classes).to(backbone.device)
        stream = iterate_labeled_batches(rows, labeled.labels, training.batch_size)
        loss = replayable(partial(functional.cross_entropy, label_smoothing=smoothing))
        optimizer = make_optimizer(network.parameters(), training)
        steps = training.count_steps(len(rows), training.batch_size)
        run_training_loop(
            network,
            BatchLoss(network, labeled.inputs, backbone.augment, lambda step: next(stream), loss),
            optimizer,
            steps,
            decay=decay,
            name="closed-set network",
            progress=progress,
        )
    return network


def make_closed_set_classifier(
    backbone: Backbone,
    network: nn.Module | None,
    labeled: Labeled,
    classes: list[str],
    progress: bool = False,
) -> Classifier:
    """Return a classifier for the trained `network`, or for a new kernel head if that is None."""
    kept = subsample_by_class(labeled.labels, MAX_EXAMPLES, is_preferred=labeled.is_held_out)
    if network is None:
        parts = FeatureParts.from_extractor(backbone.extractor, labeled.inputs)
        scales = parts.get_column_scales() if parts else None
        space = KernelSpace.fit(cast(Tensor, labeled.inputs), scales)  # It only indexes them.
        embeddings = map_blocks_to_tensor(space.__call__, labeled.inputs)
        fit = RidgeFit(embeddings, encode_one_hot(labeled.labels, len(classes)))
        scorer = Scorer(backbone, space=space, class_head=fit.head, logit_score="max_logit")
        logits, embeddings = RIDGE_TO_LOGITS * fit.held_out[kept], embeddings[kept]
    else:
        logits, features = backbone.run_network(network, labeled.inputs, progress, rows=kept)
        space = KernelSpace.fit(features)
        scorer = Scorer(backbone, network, space=space, logit_score="max_logit")
        embeddings = space(features)
    scores = Scores(logits, LOGIT_SCORES["max_logit"](logits))
    labels, is_held_out = labeled.labels[kept], labeled.is_held_out[kept]
    ridges = torch.full_like(scores.unknown, RIDGE)
    rows = select_calibration_indices(labels, is_held_out, len(classes))
    return Classifier(
        scorer,
        classes,
        [True] * len(classes),
        Calibration.fit(scores.select_rows(rows), labels[rows]),
        Examples(embeddings, labels, ridges, *scores, is_held_out),
    )


def make_max_logit_classifier(classifier: Classifier) -> Classifier:
    """Return `classifier` with its unknown score replaced by the negated maximum logit."""
    examples, calibration = classifier.examples, classifier.calibration
    assert examples is not None
    scorer = replace(
        classifier.scorer, separator=None, energy_network=None, logit_score="max_logit"
    )
    scores = LOGIT_SCORES["max_logit"](examples.logits)
    rows = select_calibration_indices(
        examples.labels, examples.is_held_out, len(classifier.classes)
    )
    rescaling = Rescaling.fit(scores[rows], examples.unknown_scores[rows], calibration.threshold)
    calibration = calibration._replace(
        threshold=rescaling.threshold, slope=calibration.slope * rescaling.scale
    )
    examples = examples._replace(unknown_scores=scores)
    return Classifier(scorer, classifier.classes, classifier.has_examples, calibration, examples)
