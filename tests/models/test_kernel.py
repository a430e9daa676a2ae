import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.testing import assert_close

from pc_osal.models import kernel


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(600) % 3
    points = 0.3 * torch.randn(600, 3, generator=generator) + kernel.encode_one_hot(labels, 3)
    return points.double(), kernel.encode_one_hot(labels, 3).double()


def test_ridge_agrees_with_scikit_learn(problem):
    points, targets = problem
    weights = torch.linspace(0.1, 1, 500).double()
    reference = KernelRidge(alpha=0.03, kernel="rbf", gamma=1)
    reference.fit(points[:500], targets[:500], sample_weight=weights.numpy())
    head = kernel.RidgeFit(points[:500], targets[:500], 0.03 / weights).head
    np.testing.assert_allclose(head(points[500:]), reference.predict(points[500:]), atol=1e-8)


@pytest.mark.parametrize("row", [0, 301, 599])
def test_held_out_equals_refitting_without_the_sample(problem, row):
    points, targets = problem
    others = torch.arange(600) != row
    refitted = kernel.RidgeFit(points[others], targets[others]).head
    assert_close(kernel.RidgeFit(*problem).held_out[row], refitted(points[[row]])[0])


def test_partitioned_fit_approximates_exact_fit(problem, monkeypatch):
    exact = kernel.RidgeFit(*problem).head(problem[0])
    sizes, cholesky = [], torch.linalg.cholesky
    monkeypatch.setattr(torch.linalg, "cholesky", lambda m: sizes.append(len(m)) or cholesky(m))
    monkeypatch.setattr(kernel, "MAX_EXACT_COUNT", 400)
    partitioned = kernel.RidgeFit(*problem).head(problem[0])
    assert sizes == [200, 200, 200]
    assert (partitioned - exact).abs().mean() < 0.03


def test_space_is_invariant_to_feature_scale_and_offset():
    features = torch.randn(100, 500, generator=torch.Generator().manual_seed(0))
    moved = 1000 * features + 5000
    distances = [torch.pdist(kernel.KernelSpace.fit(each)(each)) for each in (features, moved)]
    assert_close(*distances, rtol=1e-3, atol=1e-3)
    assert distances[0].median() == pytest.approx(1, abs=0.02)


def test_identical_features_give_a_finite_space():
    features = torch.ones(5, 4)
    assert kernel.KernelSpace.fit(features)(features).eq(0).all()
