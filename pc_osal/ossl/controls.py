"""The controls: no adaptation, and BatchNorm statistics alone."""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pc_osal.models.scorer import Scores
from pc_osal.ossl.adapter import Adapted, Adapter
from pc_osal.storage.streaming import Inputs

_STATISTICS_BATCH_SIZE = 256


class NoAdaptation(Adapter):
    def _get_skip_reason(self, batch_size: int) -> str:
        return "adapt=none"


class BatchNormStatistics(Adapter):
    """Replaces the running statistics with the batch's: the only effect of OSSL's released code."""

    def _get_skip_reason(self, batch_size: int) -> str | None:
        if self.scorer.network is None or not _find_batch_norms(self.scorer.network):
            return "the model has no BatchNorm layer"
        return super()._get_skip_reason(batch_size)

    @torch.no_grad()
    def _adapt_batch(self, encoded: Inputs, original: Scores, embeddings: Tensor) -> Adapted:
        assert self.scorer.network is not None
        network = copy.deepcopy(self.scorer.network).train()
        for module in network.modules():
            if isinstance(module, nn.modules.dropout._DropoutNd):
                module.eval()
        order = torch.randperm(len(encoded)).to(encoded.device)
        parts = order.tensor_split(math.ceil(len(order) / _STATISTICS_BATCH_SIZE))
        for batch_count, rows in enumerate(parts, 1):
            for layer in _find_batch_norms(network):
                layer.momentum = 1 / batch_count
            network(self.scorer.backbone.prepare(encoded[rows]))
        note = f"Took BatchNorm statistics from {len(encoded):,} samples."
        return Adapted(
            self._score_with_network(network.eval(), encoded), True, note, network=network
        )


def _find_batch_norms(network: nn.Module) -> list[_BatchNorm]:
    return [part for part in network.modules() if isinstance(part, _BatchNorm)]
