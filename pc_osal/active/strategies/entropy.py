from torch import Tensor

from pc_osal.active.fits import Fit
from pc_osal.active.strategies.base import Selection, Strategy, top_scoring
from pc_osal.energy.scores import compute_entropy


class Entropy(Strategy):
    """Selects the samples whose predicted class distribution has the highest entropy."""

    def select(self, fit: Fit, candidates: Tensor, count: int) -> Selection:
        return top_scoring(candidates, compute_entropy(fit.logits(candidates)), count)
