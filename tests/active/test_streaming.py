"""A streamed pool must give the same results as an in-memory pool."""

import numpy as np
import pytest
import torch

from pc_osal import ActiveLearner, InputError
from pc_osal.active.strategies.registry import STRATEGIES
from pc_osal.storage import lazy_rows
from pc_osal.storage.lazy_rows import LazyRows
from pc_osal.storage.streaming import StreamedTensor


def force_streaming(monkeypatch):
    monkeypatch.setattr(lazy_rows, "MEMORY_BYTES", 0)
    monkeypatch.setattr(lazy_rows, "BLOCK_ROWS", 100)


def run_two_rounds(samples, blobs, backbone, strategy):
    learner, queried = ActiveLearner(samples, ["a", "b"], backbone, strategy=strategy), []
    rows = [0, 1, 2, 40, 41]
    for _ in range(2):
        learner.teach(rows, [["a", "b", "unknown"][min(row // 40, 2)] for row in rows])
        queried.append(rows := learner.query(10))
    return learner, queried


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_returns_the_same_queries_for_a_streamed_pool(
    blobs, backbone, strategy, monkeypatch
):
    backbone.device, backbone.training.max_steps = torch.device("cpu"), 6
    _, expected = run_two_rounds(blobs.train.samples, blobs, backbone, strategy)
    force_streaming(monkeypatch)
    pool = LazyRows(blobs.train.samples.__getitem__, np.arange(320))
    learner, actual = run_two_rounds(pool, blobs, backbone, strategy)
    assert isinstance(learner.workspace.encoded, StreamedTensor)
    assert actual == expected


def test_a_memory_map_is_not_loaded_and_gives_the_same_predictions(
    blobs, backbone, tmp_path, monkeypatch
):
    backbone.device, samples = torch.device("cpu"), blobs.train.samples
    np.save(tmp_path / "pool.npy", samples)
    mapped = np.load(tmp_path / "pool.npy", mmap_mode="r")
    learner, _ = run_two_rounds(mapped, blobs, backbone, "eb_osal_plus")
    assert isinstance(learner.workspace.inputs, torch.Tensor)  # It is below the memory limit.
    expected = learner.predict(samples)

    force_streaming(monkeypatch)
    learner, _ = run_two_rounds(mapped, blobs, backbone, "eb_osal_plus")
    assert isinstance(learner.workspace.encoded, StreamedTensor)
    prediction = learner.predict(mapped)
    assert prediction.labels == expected.labels
    np.testing.assert_allclose(prediction.unknown_score, expected.unknown_score, atol=1e-3)


def test_a_nan_row_is_reported_by_its_index_in_the_whole_pool(blobs, monkeypatch):
    force_streaming(monkeypatch)
    samples = blobs.train.samples.copy()
    samples[257, 3], samples.flags.writeable = np.nan, False
    with pytest.raises(InputError, match="row 257 holds NaN"):
        ActiveLearner(samples, ["a", "b"]).query(5)
