"""Detection of wrong labels, from the open-set model's leave-one-out predictions."""

from typing import NamedTuple

import torch
from torch import Tensor

from pc_osal.active.fits import KernelFit
from pc_osal.active.workspace import Workspace
from pc_osal.models.backbone import Backbone
from pc_osal.models.embedding import REFERENCE_COUNT
from pc_osal.models.kernel import RidgeFit
from pc_osal.models.open_set import OpenSetRule, encode_targets
from pc_osal.models.training import draw_permutation

_RIDGE = 0.3
"""Larger than the classifier's, so that a wrong label does not make its neighbors suspect."""


class LabelErrors(NamedTuple):
    rows: Tensor
    """[n]: the labeled rows for which the other labels predict another class."""
    predictions: Tensor
    """[n]: the index of that class; the number of classes stands for `unknown`."""
    scores: Tensor
    """[n]: half the vote for that class minus the label's. Larger means more likely wrong."""


def find_label_errors(workspace: Workspace) -> LabelErrors:
    """Return the suspect labels of `workspace`. A class's only label cannot be checked."""
    rows = workspace.labeled_rows
    labels, label_counts = workspace.labels[rows], workspace.label_counts
    targets = encode_targets(labels, workspace.num_classes)
    outputs = RidgeFit(_embed_labeled_rows(workspace), targets, _RIDGE).held_out
    votes = OpenSetRule.from_counts(label_counts).compute_votes(outputs)
    best_votes, predictions = votes.masked_fill(label_counts == 0, -torch.inf).max(1)
    # A label that lies between two classes has some votes, and a wrong label has none.
    scores = best_votes / 2 - votes.gather(1, labels[:, None])[:, 0]
    is_suspect = (predictions != labels) & workspace.can_hold_out(rows)
    return LabelErrors(rows[is_suspect], predictions[is_suspect], scores[is_suspect])


def _embed_labeled_rows(workspace: Workspace) -> Tensor:
    """A network memorizes wrong labels, so its backbone's fixed features are embedded instead."""
    if not workspace.has_fixed_features:
        order = draw_permutation(len(workspace.pool_rows), workspace.seed, "label errors")
        rows = torch.cat([workspace.labeled_rows, workspace.pool_rows[order[:REFERENCE_COUNT]]])
        fixed = workspace.backbone.fixed or Backbone(device=workspace.backbone.device)
        features, labels = (
            fixed.encode(workspace.encoded[rows], workspace.progress),
            workspace.labels[rows],
        )
        workspace = Workspace(features, workspace.num_classes, fixed, workspace.seed, False)
        workspace.labels = labels
    return KernelFit(workspace.select_rows(workspace.labeled_rows)).embeddings
