"""MQ-Net (Park et al., NeurIPS 2022). Fixed features replace its self-supervised encoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from pc_osal.active.fits import Fit
from pc_osal.active.history import AnsweredQuery
from pc_osal.active.ranking import argsort_by_keys
from pc_osal.active.strategies.base import Selection, Strategy
from pc_osal.energy.scores import compute_least_confidence
from pc_osal.models.calibration import compute_standard_deviation
from pc_osal.models.clustering import find_nearest_centers
from pc_osal.models.training import run_training_loop

_HIDDEN_SIZE = 64
# Fewer, larger steps on the whole query replace the published 10,000 steps at 0.001 on 32 samples.
_STEP_COUNT = 500
_LEARNING_RATE = 0.02


class MqNet(Strategy):
    """Combines purity and informativeness with a small network fitted to the last query."""

    needs_fixed_features = True

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        workspace = fit.workspace
        unit_features = functional.normalize(workspace.kernel_features)
        cosines = (
            1
            - find_nearest_centers(unit_features[candidates], unit_features[workspace.known_rows])[
                0
            ]
            / 2
        )
        uncertainty = compute_least_confidence(fit.logits(candidates))
        # The meta-score is trained on these same values. A query is a biased sample, so
        # normalizing within it would lower the query precision below that of random selection.
        inputs = {
            "informativeness": _normalize_scores(uncertainty),
            "purity": _normalize_scores(cosines),
        }
        if answered := workspace.answered_queries:
            score = fit_meta_score(answered[-1])(inputs).detach()
        else:
            score = uncertainty + inputs["purity"]
        indices = argsort_by_keys(score)[:count]
        scores = {name: values[indices] for name, values in {"score": score, **inputs}.items()}
        return Selection(candidates[indices], scores)


class MetaScore(nn.Module):
    """A network that is non-decreasing in both inputs, because its weights are non-negative."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Parameter(torch.rand(2, _HIDDEN_SIZE))
        self.bias = nn.Parameter(torch.rand(_HIDDEN_SIZE))
        self.second = nn.Parameter(torch.rand(_HIDDEN_SIZE))

    def forward(self, scores: dict[str, Tensor]) -> Tensor:
        inputs = torch.stack([scores["informativeness"], scores["purity"]], 1)
        return (inputs @ self.first.relu() + self.bias).sigmoid() @ self.second.relu()


def fit_meta_score(query: AnsweredQuery) -> MetaScore:
    """Train a `MetaScore` to rank the samples of `query` by their loss, which is 0 if unknown."""
    labels = query.labels.masked_fill(~query.is_known, -1)
    targets = functional.cross_entropy(query.logits, labels, ignore_index=-1, reduction="none")
    network = MetaScore().to(labels.device)

    def compute_step_loss(step: int) -> Tensor:
        scores, partners = network(query.scores), torch.randperm(len(labels), device=labels.device)
        signs = torch.where(targets > targets[partners], 1, -1)
        return functional.margin_ranking_loss(scores, scores[partners], signs, margin=1)

    optimizer = torch.optim.SGD(network.parameters(), _LEARNING_RATE)
    run_training_loop(
        network,
        compute_step_loss,
        optimizer,
        _STEP_COUNT,
        decay=lambda progress: 1 if progress < 0.5 else 0.1,
    )
    return network


def _normalize_scores(values: Tensor) -> Tensor:
    return ((values - values.mean()) / compute_standard_deviation(values)).clamp_max(50).exp()
