"""The open-set model's prior mean, from the similarity of features to the class names."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pc_osal.models.kernel import KernelRidge, RidgeFit

BACKGROUND_NAMES = (
    *("airplane", "apple", "ball", "bed", "bicycle", "bird", "boat", "book", "bottle", "bowl"),
    *("box", "bracket", "building", "cabinet", "camera", "car", "chair", "computer", "cylinder"),
    *("dog", "fence", "fish", "flower", "gear", "guitar", "hammer", "hat", "insect", "knife"),
    *("lamp", "person", "pipe", "plate", "pole", "robot", "rock", "screw", "shirt", "shoe"),
    *("sign", "statue", "table", "tower", "toy", "tree", "truck", "wall", "window"),
)
"""Everyday objects. A sample matches a class if the class name describes it better than these."""

PLACEHOLDER_NAMES = ("type a", "class 1", "category b", "group 2", "label", "object", "c3", "xyz")
"""A class name that is more like these than like `BACKGROUND_NAMES` describes nothing."""

_SYNONYM_COUNT = 5
"""The background names nearest to a class name may describe the class, so they do not compete."""
_MATCH_LOG_ODDS = 0.7
"""The log-odds of a name that is as similar as all of its competitors together."""
_SHRINKAGE = 1.0
"""The weight of the default, in labels whose leave-one-out prediction a name changes by 1."""


class NamePrior(NamedTuple):
    """Maps features [n, D] to prior outputs [n, K]: `weights` times each name's probability."""

    directions: Tensor
    """[K + B, D]: the encoded class names, followed by the background names."""
    synonyms: Tensor
    """[K, S]: for each class, indices of background names."""
    weights: Tensor
    """[K]: the regression coefficient of each name, near 0 if the labels contradict it, and
    exactly 0 for a placeholder."""

    @classmethod
    def from_descriptions(
        cls, encode_text: Callable[[Sequence[str]], Tensor], descriptions: Sequence[str]
    ) -> "NamePrior | None":
        """Return the prior for one description of each class, or None if all are placeholders."""
        groups = descriptions, BACKGROUND_NAMES, PLACEHOLDER_NAMES
        encoded = encode_text([text for group in groups for text in group]).float()
        names, background, placeholders = encoded.split([*map(len, groups)])
        centers = torch.stack([background.mean(0), placeholders.mean(0)])
        is_meaningful = torch.cdist(names, centers).argmin(1) == 0
        synonyms = (names @ background.mT).topk(_SYNONYM_COUNT).indices
        prior = cls(torch.cat([names, background]), synonyms, is_meaningful.float())
        return prior if is_meaningful.any() else None

    def __call__(self, features: Tensor) -> Tensor:
        return torch.cat([*map(self._compute_block, features.split(1024))])

    def _compute_block(self, features: Tensor) -> Tensor:
        names, background = (features @ self.directions.mT).tensor_split([len(self.weights)], 1)
        # Similarities are in units of the background's deviation, which suits any pretrained model.
        variances = (background - background.mean(1, keepdim=True)).square().mean(1, keepdim=True)
        scales = variances.clamp_min(1e-12).rsqrt()
        competitors = (scales * background)[:, None].repeat(1, len(self.weights), 1)
        competitors.scatter_(2, self.synonyms.expand(len(features), -1, -1), -torch.inf)
        logits = scales * names - competitors.logsumexp(2) + _MATCH_LOG_ODDS
        logits.masked_fill_(self.weights == 0, -torch.inf)
        return self.weights * functional.pad(logits, (0, 1)).softmax(1)[:, :-1]


class PriorRidgeFit:
    """A `RidgeFit` of `targets` [n, K] minus a weighted prior mean, `priors` [n, K].

    A prediction is `head(embeddings) + weights * priors`. Each weight minimizes the leave-one-out
    error, shrunk towards a weight for all classes, which is shrunk towards 1.
    """

    def __init__(self, embeddings: Tensor, targets: Tensor, ridges: Tensor, priors: Tensor) -> None:
        fit = RidgeFit(embeddings, torch.cat([targets, priors], 1), ridges)
        without_prior, smoothed_priors = fit.held_out.chunk(2, 1)
        changes = priors - smoothed_priors
        gains, norms = (changes * (targets - without_prior)).sum(0), changes.square().sum(0)
        shared = (_SHRINKAGE + gains.sum()) / (_SHRINKAGE + norms.sum())
        # A weight of exactly 0 would remove its name from the others' normalization.
        self.weights = ((_SHRINKAGE * shared + gains) / (_SHRINKAGE + norms)).clamp_min(1e-9)
        self.held_out = without_prior + self.weights * changes
        coefficients = fit.head.coefficients.chunk(2, 1)
        self.head = KernelRidge(embeddings, coefficients[0] - self.weights * coefficients[1])
