from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.strategies.base import Selection, Strategy, top_scoring
from pc_osal.energy.scores import compute_margin_uncertainty


class Margin(Strategy):
    """Selects the samples with the smallest margin between their two most probable classes."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        return top_scoring(candidates, compute_margin_uncertainty(fit.logits(candidates)), count)
