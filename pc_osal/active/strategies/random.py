import torch
from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.strategies.base import Selection, Strategy, top_scoring


class Random(Strategy):
    """Selects samples uniformly at random."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        return top_scoring(candidates, torch.rand(len(candidates)).to(candidates.device), count)
