import torch
from torch.testing import assert_close

from pc_osal.clouds.augmentation import augment_clouds, sample_rotations, subsample_points
from pc_osal.models.training import use_seed


def test_upright_augmentation_preserves_heights_and_radii_with_independent_azimuths():
    with use_seed(0):
        clouds = (torch.rand(1, 500, 3) * torch.tensor([0.2, 0.2, 1])).expand(64, -1, -1)
        augmented = augment_clouds(clouds, 500, upright=True)
    height_change = augmented[..., 2] - clouds[..., 2]
    assert height_change.abs().max() <= 0.0501
    assert abs(height_change.std() - 0.01) < 0.001
    assert_close(augmented[..., :2].norm(dim=2), clouds[..., :2].norm(dim=2), atol=0.071, rtol=0)
    assert augmented[..., :2].mean((0, 1)).norm() < 0.3 * clouds[..., :2].mean((0, 1)).norm()


def test_unconstrained_rotations_are_proper_and_uniform():
    with use_seed(0):
        rotations = sample_rotations(5000, upright=False)
    assert_close(rotations @ rotations.mT, torch.eye(3).expand(5000, 3, 3), atol=1e-4, rtol=0)
    assert rotations.det().min() > 0.999
    assert rotations.mean(0).abs().max() < 0.04
    assert (rotations.square().mean(0) - 1 / 3).abs().max() < 0.02


def test_subsample_is_repeatable_and_covers_a_sorted_cloud():
    cloud = torch.linspace(0, 1, 1024).expand(1, 3, -1).mT
    selected = subsample_points(cloud, 256)
    assert torch.equal(selected, subsample_points(cloud, 256))
    assert len(selected.unique()) == 256
    assert abs(selected.mean() - 0.5) < 0.05
