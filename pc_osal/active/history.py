"""The query history, for strategies that adapt to the outcomes of earlier queries."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from pc_osal.storage.archives import add_key_prefix, select_key_prefix


class AnsweredQuery(NamedTuple):
    """The samples of one query that have since been labeled."""

    labels: Tensor
    logits: Tensor
    """[n, K], from the classifier at query time, before it was fitted to these labels."""
    scores: dict[str, Tensor]

    @property
    def is_known(self) -> Tensor:
        return self.labels < self.logits.shape[1]

    @property
    def precision(self) -> float:
        return self.is_known.float().mean().item()


class History:
    """Queries keyed by the label count at query time, so a repeated query is stored once."""

    def __init__(self, tensors: Mapping[str, Tensor] | None = None) -> None:
        self.tensors = dict(tensors or {})

    def record_query(
        self, label_count: int, rows: Tensor, logits: Tensor, scores: dict[str, Tensor]
    ) -> None:
        self.tensors |= add_key_prefix(
            str(label_count), {"rows": rows, "logits": logits, **add_key_prefix("scores", scores)}
        )

    def get_answered_queries(self, labels: Tensor) -> list[AnsweredQuery]:
        """Return the labeled part of each query, oldest first.

        `labels` has one value per pool row, which is negative if the row is unlabeled.
        """
        answered = []
        for label_count in sorted({int(name.partition("/")[0]) for name in self.tensors}):
            query = select_key_prefix(str(label_count), self.tensors)
            query = {name: values.to(labels.device) for name, values in query.items()}
            query_labels = labels[query["rows"]]
            if (is_labeled := query_labels >= 0).any():
                scores = {
                    name: values[is_labeled]
                    for name, values in select_key_prefix("scores", query).items()
                }
                answered.append(
                    AnsweredQuery(query_labels[is_labeled], query["logits"][is_labeled], scores)
                )
        return answered
