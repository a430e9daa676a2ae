"""`ossl`: the published method, on a whole network, on its last layer, or on a kernel head."""

import copy

import torch
from torch import Tensor, nn

from pc_osal.models.backbone import Backbone
from pc_osal.models.scorer import Scores
from pc_osal.ossl.adapter import Adapted, Adapter
from pc_osal.ossl.partition import count_set_sizes, partition_samples
from pc_osal.ossl.self_learning import (
    REFERENCE_STEP_COUNT,
    SelfMatching,
    require_linear_head,
    run_self_learning,
)
from pc_osal.storage.streaming import Inputs, select_inputs


class Ossl(Adapter):
    def _adapt_batch(self, encoded: Inputs, original: Scores, embeddings: Tensor) -> Adapted:
        network = copy.deepcopy(self.scorer.network)
        if network is None:
            scores = self._adapt_kernel_head(original.logits, embeddings)
        else:
            self._adapt_network(network, encoded)
            scores = self._score_with_network(network, encoded)
        sizes = {
            stage: count_set_sizes(partition_samples(logits, self.settings.ossl))
            for stage, logits in (("start", original.logits), ("end", scores.logits))
        }
        at_start = ", ".join(f"{size:,} {name}" for name, size in sizes["start"].items())
        note = f"Adapted by {self._step_count:,} steps of OSSL, starting from {at_start}."
        return Adapted(scores, True, note, {"steps": self._step_count, "set_sizes": sizes}, network)

    def _adapt_network(self, network: nn.Module, encoded: Inputs) -> None:
        backbone = self.scorer.backbone
        inputs, labels, is_held_out = self.labeled
        # Held-out samples are excluded, because they determine the threshold afterwards.
        if not is_held_out.all():
            rows = (~is_held_out).nonzero()[:, 0]
            inputs, labels = select_inputs(inputs, rows), labels[rows]
        if not self.settings.ossl.frozen:
            self._train_network(network, backbone, encoded, inputs, labels)
            return
        features, labeled_features = (
            backbone.run_network(network, part, at_head=True).features for part in (encoded, inputs)
        )
        self._train_head(require_linear_head(network), features, labeled_features, labels)

    def _adapt_kernel_head(self, logits: Tensor, embeddings: Tensor) -> Scores:
        """Adapt a new linear head on [logits, embeddings], initialized to output `logits`.

        Fixed features have no linear head of their own.
        """
        examples, class_count = self.examples, logits.shape[1]
        features = torch.cat([logits, embeddings], 1)
        labeled_features = torch.cat([examples.logits, examples.points], 1)
        head = nn.Linear(features.shape[1], class_count, device=features.device)
        nn.init.eye_(head.weight)
        nn.init.zeros_(head.bias)
        is_known = examples.labels < class_count
        self._train_head(head, features, labeled_features[is_known], examples.labels[is_known])
        rows = self._calibration_indices
        with torch.no_grad():
            return self._compute_rescaled_scores(
                head(features), head(labeled_features[rows]), examples.unknown_scores[rows]
            )

    def _train_head(
        self, head: nn.Linear, features: Tensor, labeled_features: Tensor, labels: Tensor
    ) -> None:
        self._train_network(
            head, Backbone(device=features.device), features, labeled_features, labels
        )

    def _train_network(
        self, network: nn.Module, backbone: Backbone, inputs: Inputs, known: Inputs, labels: Tensor
    ) -> None:
        model = SelfMatching(network, self.settings.ossl)
        run_self_learning(model, backbone, inputs, known, labels, self._step_count, self.progress)

    @property
    def _step_count(self) -> int:
        return (
            self.settings.ossl.steps
            or self.scorer.backbone.training.max_steps
            or REFERENCE_STEP_COUNT
        )
