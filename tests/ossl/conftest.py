from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn

import pc_osal
from pc_osal.clouds.demo import generate_demo_dataset
from pc_osal.clouds.presets import Network, Preset
from pc_osal.data import Dataset, Split
from pc_osal.evaluation.protocol import select_split_rows
from pc_osal.settings import Training

KNOWN_CLASSES = 3
CLASSES = 6
FEATURES = 12


class Blobs(NamedTuple):
    """Gaussian clusters, of which the first three are known, and a network trained on those."""

    extractor: nn.Module
    head: nn.Linear
    labeled: torch.Tensor
    labels: torch.Tensor
    batch: torch.Tensor
    batch_classes: torch.Tensor

    @property
    def is_unknown(self):
        return (self.batch_classes >= KNOWN_CLASSES).numpy()

    @property
    def arguments(self):
        return self.extractor, self.head, self.batch, self.labeled, self.labels


def sample_blobs(per_class, class_count, seed):
    centers = torch.randn(CLASSES, FEATURES, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(class_count).repeat_interleave(per_class)
    noise = torch.randn(len(labels), FEATURES, generator=torch.Generator().manual_seed(seed))
    return centers[labels] + 0.5 * noise, labels


@pytest.fixture(scope="session")
def draw_blobs():
    return sample_blobs


@pytest.fixture(scope="session")
def blobs():
    labeled, labels = sample_blobs(80, KNOWN_CLASSES, seed=1)
    torch.manual_seed(0)
    extractor = nn.Sequential(nn.Linear(FEATURES, 32), nn.BatchNorm1d(32), nn.ReLU())
    head = nn.Linear(32, KNOWN_CLASSES)
    network = nn.Sequential(extractor, head)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(60):
        nn.functional.cross_entropy(network(labeled), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
    network.eval()
    return Blobs(extractor, head, labeled, labels, *sample_blobs(40, CLASSES, seed=2))


@pytest.fixture(scope="session")
def vector_dataset():
    def make_split(name, per_class, seed):
        samples, labels = sample_blobs(per_class, CLASSES, seed)
        sources = [f"{name}_{row}" for row in range(len(labels))]
        return Split(samples.numpy(), labels.numpy().astype(np.int64), sources)

    return Dataset("blobs", list("abcdef"), make_split("train", 80, 1), make_split("test", 30, 2))


TINY = Preset("tiny", Network(32, [8, 8, 32], [16], False, False), Training(max_steps=5))


@pytest.fixture(scope="module")
def shapes():
    dataset = generate_demo_dataset(num_points=64)
    train, test = (
        select_split_rows(part, np.flatnonzero(part.labels < 6))
        for part in (dataset.train, dataset.test)
    )
    return replace(dataset, classes=dataset.classes[:6], train=train, test=test)


@pytest.fixture(scope="module")
def finished_run(shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("recognize")
    return out, pc_osal.recognize(out, shapes, preset=TINY, known_ratio=0.5)
