"""The query that precedes the first label of a known class, whatever the strategy."""

import torch
from torch import Tensor

from pc_osal.active.diversity import select_by_coverage
from pc_osal.active.strategies.base import Selection
from pc_osal.active.workspace import Workspace
from pc_osal.storage.streaming import map_blocks_to_tensor

_MATCHES_PER_QUERY = 2
"""At most one in this many matches of a name is queried, so a name with few costs few labels."""


def select_first_batch(
    workspace: Workspace, candidates: Tensor, excluded: Tensor, count: int
) -> Selection:
    """Return `count` of the rows `candidates` that represent the pool, given the `excluded` rows.

    With a prior, up to half of the batch represents the matches of each class name. The best
    matches alone would be alike, and would bias the model if a name misleads.
    """
    embeddings = workspace.embed_pool()[1]
    covered, selected, scores = torch.cat([workspace.labeled_rows, excluded]), candidates[:0], []

    def select_rows(rows: Tensor, row_count: int) -> None:
        nonlocal selected
        indices, gains = select_by_coverage(
            embeddings[rows], embeddings[torch.cat([covered, selected])], row_count
        )
        selected = torch.cat([selected, rows[indices]])
        scores.append(gains)

    match_count = int(workspace.prior_reliability * count) // 2
    if match_count and (prior := workspace.prior) is not None:
        probabilities = map_blocks_to_tensor(prior.__call__, workspace.encoded)[candidates]
        named = probabilities.amax(0).argsort(descending=True)[: prior.weights.count_nonzero()]
        for index, column in enumerate(probabilities.mT[named[:match_count]]):
            quota = len(range(index, match_count, len(named)))
            column = column.masked_fill(torch.isin(candidates, selected), -1)
            matches = candidates[(column > 0.5) | (column == column.max())]
            select_rows(matches, max(1, min(quota, len(matches) // _MATCHES_PER_QUERY)))
    select_rows(candidates[~torch.isin(candidates, selected)], count - len(selected))
    return Selection(selected, {"score": torch.cat(scores)})
