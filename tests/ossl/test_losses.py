from math import log, tanh

import pytest
import torch
from torch import tensor

from pc_osal.ossl import losses


def to_logits(*probabilities):
    return tensor(probabilities).logit()


def test_classifier_loss():
    logits = tensor([[0.8, 0.2], [0.5, 0.5]]).log()
    assert losses.compute_classifier_loss(logits, tensor([0, 1])) == pytest.approx(
        -log(0.8 * 0.5) / 2
    )


def test_discriminator_loss_for_source_and_target():
    outputs, weights = to_logits(0.9, 0.4), tensor([0.5, 1.5])
    source = losses.compute_discriminator_loss(outputs, True, weights)
    assert source == pytest.approx(-(0.5 * log(0.9) + 1.5 * log(0.4)) / 2)
    assert losses.compute_discriminator_loss(outputs, False) == pytest.approx(-log(0.1 * 0.6) / 2)


def test_marginal_logit_loss_sums_over_classes_and_averages_over_samples():
    logits = tensor([[1.0, -3.0, -1.5], [-2.0, -5.0, 0.0]])
    assert losses.compute_marginal_logit_loss(logits, 2) == pytest.approx((3 + 0.5 + 2) / 2)


@pytest.mark.parametrize(
    ("is_source", "temperature", "shifted"),
    [
        # The entropies are 1, 1 and 0.8113 bits, so entropy - d' is 0.8, 0.4 and -0.0887.
        (True, 10, [0.8887, 0.4887, 0]),
        (False, 1, [0, 0.4, 0.8887]),
    ],
)
def test_sample_weights(is_source, temperature, shifted):
    logits = (temperature * tensor([[0, 0], [0, 0], [log(3), 0]])).requires_grad_()
    weights = losses.compute_sample_weights(
        logits, to_logits(0.2, 0.6, 0.9).requires_grad_(), is_source
    )
    assert not weights.requires_grad
    assert weights.tolist() == pytest.approx([3 * w / sum(shifted) for w in shifted], abs=1e-4)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_equal_samples_get_weight_one(count):
    weights = losses.compute_sample_weights(torch.zeros(count, 4), torch.zeros(count), True)
    assert weights.tolist() == [1] * count


def test_terms_over_an_empty_set_are_zero():
    logits = torch.zeros(0, 3)
    assert losses.compute_classifier_loss(logits, torch.zeros(0, dtype=torch.long)) == 0
    assert losses.compute_discriminator_loss(torch.zeros(0), False) == 0
    assert losses.compute_marginal_logit_loss(logits, 2) == 0


def test_gradient_reversal():
    features = tensor([1.0, -2.0], requires_grad=True)
    output = losses.reverse_gradient(features, 0.25)
    output.backward(tensor([4.0, 8.0]))
    assert torch.equal(output, features)
    assert features.grad.tolist() == [-1, -2]


def test_reversal_and_rate_schedules_match_formulas():
    assert losses.compute_reversal_strength(0) == 0
    assert losses.compute_reversal_strength(1000) == pytest.approx(tanh(1.5))
    assert [losses.compute_rate_decay(step) for step in (0, 3000, 16_000)] == pytest.approx(
        [1, 4**-0.75, 11**-0.75]
    )
