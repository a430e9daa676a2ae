import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pc_osal import ActiveLearner, Backbone
from pc_osal.models.feature_parts import FeatureParts
from pc_osal.models.features import FeatureExtractor

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.arange(4).repeat(50)
SIGNAL = torch.eye(4, 20)[LABELS] + 0.2 * torch.randn(200, 20, generator=GENERATOR)
NOISE = 1000 * torch.randn(200, 3, generator=GENERATOR)


def make_learner(*parts):
    extractor = FeatureExtractor(torch.nn.Flatten(), part_widths=(-1, parts[1].shape[1]))
    return ActiveLearner(torch.cat(parts, 1), list("abcd"), Backbone(extract=extractor))


def test_default_weights_are_fractions_of_the_median_squared_distance():
    features = torch.cat([SIGNAL, NOISE], 1)
    scaled = features * FeatureParts(features, (20, -1)).get_column_scales()
    medians = torch.stack([torch.pdist(part).median() for part in scaled.split([20, 3], 1)])
    assert_close(medians.square(), torch.tensor([2 / 3, 1 / 3]))


@pytest.mark.parametrize("signal_index", [0, 1])
def test_labels_raise_the_weight_of_the_informative_part(signal_index):
    learner = make_learner(*((SIGNAL, NOISE) if signal_index == 0 else (NOISE, SIGNAL)))
    learner.query(5)  # Embeds the pool with the default weights, which the labels must replace.
    names = np.array(list("abcd"))[LABELS]
    learner.teach(range(60), names[:60])
    default_weights = 2 / 3, 1 / 3
    assert learner.workspace.part_weights[signal_index] > default_weights[signal_index] + 0.15
    predicted = learner.predict(learner.workspace.encoded[60:]).closest_classes
    assert np.mean(predicted == names[60:]) > 0.9


@pytest.mark.parametrize("row_count", [1, 200])
def test_constant_part_has_no_influence(row_count):
    learner = make_learner(torch.ones(row_count, 5), SIGNAL[:row_count])
    learner.teach([0], ["a"])
    assert learner.workspace.part_weights[0] == 0
    assert np.isfinite(learner.predict(learner.workspace.encoded).probabilities).all()
