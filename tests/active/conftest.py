import numpy as np
import pytest
from torch import nn

from pc_osal import Backbone, Training
from pc_osal.data import Dataset, Split


def make_small_network(output_count):
    return nn.Sequential(
        nn.Linear(8, 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(32, output_count),
    )


@pytest.fixture(params=["network", "fixed features"])
def backbone(request):
    network = make_small_network if request.param == "network" else None
    return Backbone(network, training=Training(learning_rate=0.03, max_steps=25))


@pytest.fixture(scope="session")
def blobs():
    """Eight well-separated classes of 8-d vectors, sorted by class as real data sets are."""
    generator = np.random.default_rng(0)

    def make_split(name, class_size):
        labels = np.repeat(np.arange(8), class_size)
        samples = 6 * np.eye(8)[labels] + generator.normal(size=(len(labels), 8))
        sources = [f"{name}{row}" for row in range(len(labels))]
        return Split(samples.astype(np.float32), labels, sources)

    return Dataset(
        "blobs", list("abcdefgh"), make_split("train", 40), make_split("test", 10), synthetic=True
    )
