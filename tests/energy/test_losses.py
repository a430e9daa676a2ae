from math import log

import pytest
import torch
from torch import tensor

from pc_osal.energy import losses, scores
from pc_osal.settings import Energy


def make_logits(*weights):
    """Return logits whose exponentials are `weights`, so the energy is -log of a row's sum."""
    return tensor(weights, dtype=torch.double).log()


def test_free_energy():
    assert scores.compute_free_energy(make_logits([1, 3], [5, 5])).tolist() == pytest.approx(
        [-log(4), -log(10)]
    )


def test_hinge_loss_penalizes_each_group_beyond_its_margin():
    loss = losses.compute_hinge_loss(tensor([-12.0, -7.0]), tensor([-6.0, -1.0, -3.0]), -10, -2)
    assert loss.item() == pytest.approx((0 + 9) / 2 + (16 + 0 + 1) / 3)


def test_contrastive_loss_is_the_mean_pairwise_energy_difference():
    assert losses.compute_contrastive_loss(tensor([-12.0, -8.0]), tensor([-6.0, -1.0, -2.0])) == -7


def test_negative_learning_loss():
    loss = losses.compute_negative_learning_loss(make_logits([1, 3], [9, 1]), tensor([0, 0]))
    assert loss.item() == pytest.approx(-(log(3 / 4) + log(1 / 10)) / 2)


def test_negative_learning_gradient_is_finite_at_probability_one():
    logits = tensor([[200.0, 0.0]], requires_grad=True)
    losses.compute_negative_learning_loss(logits, tensor([0])).backward()
    assert logits.grad.tolist() == [[1, -1]]


@pytest.mark.parametrize("cross_entropy_weight", [0, 1])
def test_ekus_loss(cross_entropy_weight):
    loss = losses.compute_ekus_loss(
        known=make_logits([1, 3]),
        labels=tensor([1]),
        pseudo_unknown=make_logits([10, 10]),
        unlabeled=make_logits([4, 1]),
        complementary_labels=tensor([0]),
        settings=Energy(negative_learning_weight=0.3, cross_entropy_weight=cross_entropy_weight),
    )
    hinge = (10 - log(4)) ** 2 + (log(20) - 2) ** 2
    expected = hinge + 0.2 * log(5) + 0.3 * log(5) + cross_entropy_weight * log(4 / 3)
    assert loss.item() == pytest.approx(expected)


def test_ekus_loss_of_an_empty_pool_has_only_the_known_terms():
    empty_logits, empty_labels = torch.zeros(0, 2), torch.zeros(0, dtype=torch.long)
    loss = losses.compute_ekus_loss(
        make_logits([1, 3]), tensor([1]), empty_logits, empty_logits, empty_labels, Energy()
    )
    assert loss.item() == pytest.approx((10 - log(4)) ** 2 + log(4 / 3))


def test_ess_loss():
    loss = losses.compute_ess_loss(make_logits([1, 3], [5000, 5000]), tensor([0, 1]), Energy())
    assert loss.item() == pytest.approx((log(4) + log(2)) / 2 + 0.1 * (8 - log(4)) ** 2 / 2)


def test_informativeness_is_entropy_plus_weighted_energy():
    score = scores.compute_informativeness(make_logits([1, 3]), 0.1)
    assert score.item() == pytest.approx(log(4) / 4 + 3 / 4 * log(4 / 3) - 0.1 * log(4))


def test_margin_uncertainty():
    uncertainty = scores.compute_margin_uncertainty(make_logits([1, 6, 3], [2, 2, 1]))
    assert uncertainty.tolist() == pytest.approx([0.7, 1])
