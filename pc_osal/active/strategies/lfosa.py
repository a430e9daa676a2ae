"""LfOSA (Ning et al., CVPR 2022)."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.active.fits import Fit
from pc_osal.active.ranking import argsort_by_keys
from pc_osal.active.strategies.base import Selection, Strategy, train_detector
from pc_osal.models.clustering import compute_mixture_log_posteriors
from pc_osal.replay import replayable


@dataclass
class Lfosa(Strategy):
    """Selects the samples that a (K + 1)-way detector most confidently classifies as known."""

    temperature: float = 0.5

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        loss = replayable(partial(_compute_detector_loss, temperature=self.temperature))
        logits = fit.workspace.run(train_detector(fit.workspace, loss), candidates).logits
        score = compute_known_posterior(logits)
        # The largest known-class logit breaks ties among samples predicted as unknown.
        indices = argsort_by_keys(score, logits[:, :-1].amax(1))[:count]
        return Selection(candidates[indices], {"score": score[indices]})


def compute_known_posterior(logits: Tensor) -> Tensor:
    """Return the posterior [n] of the upper activation mode per predicted class; 0 for unknown."""
    activations, classes = logits.max(1)
    posterior = torch.zeros_like(activations, dtype=torch.double)
    for label in range(logits.shape[1] - 1):
        if (is_member := classes == label).sum() >= 2:
            posterior[is_member] = compute_mixture_log_posteriors(activations[is_member], 2)[
                :, 1
            ].exp()
    return posterior


def _compute_detector_loss(logits: Tensor, labels: Tensor, temperature: float) -> Tensor:
    return functional.cross_entropy(logits / temperature, labels)
