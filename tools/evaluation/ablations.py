"""`eb_osal_plus` without each of its parts.

pc-osal run strategy=tools/evaluation/ablations.py:NoSpread
"""

from typing import override

import torch

from pc_osal.active.strategies.eb_osal_plus import EbOsalPlus
from pc_osal.active.strategies.random import Random


class NoChance(EbOsalPlus):
    @override
    def compute_known_probability(self, votes):
        return torch.ones_like(votes[:, 0])


class NoWorth(EbOsalPlus):
    @override
    def compute_informativeness(self, votes, class_counts):
        return torch.ones_like(votes[:, 0])


class NoSpread(EbOsalPlus):
    @override
    def select_diverse_batch(self, fit, points, score, count):
        return score.topk(count).indices


class NoSelection(EbOsalPlus):
    """Random queries, so that only its way of training and classifying is left."""

    select = Random.select
