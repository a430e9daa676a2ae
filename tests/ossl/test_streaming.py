"""`recognize` gives the same results if it reads its samples in blocks."""

from dataclasses import replace

import numpy as np
import pytest
from torch import nn

from pc_osal import Backbone, Training
from pc_osal.ossl.experiment import run_recognition_experiment
from pc_osal.settings import RecognizeSettings
from pc_osal.storage import lazy_rows


def create_network(output_count):
    return nn.Sequential(nn.Linear(12, 8), nn.BatchNorm1d(8), nn.Linear(8, output_count))


@pytest.mark.parametrize("network", [None, create_network])
@pytest.mark.parametrize("method", ["ossl_plus", "ossl", "batchnorm"])
def test_streamed_splits_give_the_same_metrics(
    network, method, vector_dataset, tmp_path, monkeypatch
):
    backbone = Backbone(network, training=Training(max_steps=3), device="cpu")
    settings = RecognizeSettings(adapt=method, known_ratio=0.5, training_length=1)
    expected = run_recognition_experiment(vector_dataset, backbone, settings, tmp_path / "loaded")

    monkeypatch.setattr(lazy_rows, "MEMORY_BYTES", 0)
    monkeypatch.setattr(lazy_rows, "BLOCK_ROWS", 50)
    row_counts = []

    def read_rows(indices):
        row_counts.append(len(indices))
        return vector_dataset.test.samples[indices]

    test = replace(vector_dataset.test, samples=lazy_rows.LazyRows(read_rows, np.arange(180)))
    dataset = replace(vector_dataset, test=test)
    actual = run_recognition_experiment(dataset, backbone, settings, tmp_path / "streamed")
    for stage in "before", "after":
        assert actual[stage] == pytest.approx(expected[stage], abs=1e-3)
    if method == "ossl_plus":  # The others read training batches, which are larger here.
        assert max(row_counts) == 50
