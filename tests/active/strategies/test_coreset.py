"""Coreset's shortlist and stale bounds must not change the selection."""

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from pc_osal.active.strategies import coreset


@pytest.fixture(autouse=True)
def small_shortlist(monkeypatch):
    monkeypatch.setattr(coreset, "_SHORTLIST_SIZE", 9)
    monkeypatch.setattr(coreset, "_INITIAL_CENTER_COUNT", 4)


@pytest.mark.parametrize("seed", range(12))
def test_the_selection_equals_the_naive_greedy_algorithm(seed):
    rng = np.random.default_rng(seed)
    width, labeled_count = rng.choice([2, 30]), [1, 4, 5, 60][seed % 4]
    features, covered = np.split(1000 + rng.normal(size=(150 + labeled_count, width)), [150])
    indices, actual_distances = coreset.select_farthest_first(
        torch.tensor(features), torch.tensor(covered), 40
    )
    for step in range(40):
        distances = cdist(features, np.vstack([covered, features[indices[:step]]])).min(1)
        assert indices[step] == distances.argmax()
        assert actual_distances[step] == pytest.approx(distances.max())


def test_duplicates_are_each_selected_once():
    features = torch.tensor([[0.0], [3.0]]).repeat(15, 1)
    indices, actual_distances = coreset.select_farthest_first(features, torch.zeros(6, 1), 30)
    assert sorted(indices) == list(range(30))
    assert actual_distances.tolist() == [3] + [0] * 29
