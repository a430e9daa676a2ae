import pytest
import torch

from pc_osal.ossl.rescaling import Rescaling, select_calibration_indices, subsample_by_class


@pytest.mark.parametrize(("threshold", "rejected"), [(89.0, 10), (93.0, 6), (99.0, 0)])
def test_rescaling_preserves_rejected_count(threshold, rejected):
    original, new = torch.arange(100.0), -torch.arange(100.0).square()
    rescaled = Rescaling.fit(new, original, threshold)(new)
    assert (rescaled > threshold).sum() == rejected
    assert rescaled.std() == pytest.approx(original.std())
    assert torch.equal(rescaled.argsort(), new.argsort())


def test_subsampling_reduces_largest_classes_and_keeps_preferred_rows():
    labels = torch.tensor([0] * 50 + [1] * 4 + [2] * 30)
    rows = subsample_by_class(labels, 24, is_preferred=torch.arange(84) < 5)
    assert labels[rows].bincount().tolist() == [10, 4, 10]
    assert rows[:5].tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(("held_out", "expected_count"), [(25, 25), (5, 40)])
def test_calibration_uses_held_out_knowns_if_there_are_enough(held_out, expected_count):
    labels = torch.tensor([0, 1] * 20 + [2] * 10)
    assert select_calibration_indices(labels, torch.arange(50) < held_out, 2).tolist() == list(
        range(expected_count)
    )
