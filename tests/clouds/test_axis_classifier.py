import numpy as np
import pytest
import torch

from pc_osal.clouds.axis_classifier import AxisRegression, describe_upright
from pc_osal.clouds.demo import demo_clouds
from pc_osal.clouds.geometry import turn_each_z_up, turn_z_up
from pc_osal.models.kernel import RIDGE

CLASSES = ("chair", "table", "lamp", "car")


def create_clouds(axes, first=0):
    """Return demo shapes of alternating classes, stored with the up axes `axes`."""
    count = first + len(axes) // len(CLASSES)
    clouds = np.stack([demo_clouds(name, count, 256)[first:] for name in CLASSES], 1)
    rotations = np.float32([turn_z_up(np.eye(3), axis).T for axis in axes])
    return clouds.reshape(-1, 256, 3) @ rotations


def infer_axes(clouds, up_axis):
    is_free, priors = np.ones(len(clouds), bool), np.full(len(clouds), 0.2)
    return AxisRegression(clouds, up_axis).infer_axes(~is_free, is_free, priors)


@pytest.fixture(scope="module")
def regression():
    return AxisRegression(create_clouds("y" * 32), "y")


@pytest.fixture(scope="module")
def classifier(regression):
    return regression.fit_classifier(np.zeros(32, bool))


def test_each_cloud_is_turned_by_its_own_axis():
    axes = np.array([*"xyzy"])
    np.testing.assert_array_equal(turn_each_z_up(create_clouds(axes), axes), create_clouds("zzzz"))


def test_regression_equals_the_system_of_all_four_poses(regression, classifier):
    support = classifier.support.double()
    system = (-(torch.cdist(support, support) ** 2)).exp() + RIDGE * torch.eye(len(support))
    targets = torch.tensor([1.0, 0] * 32 + [0.5, 0] * 32).double()
    expected = torch.linalg.solve(system, targets)
    np.testing.assert_allclose(classifier.coefficients[:, 0], expected, atol=2e-3)

    is_kept = np.arange(128) // 2 % 32 != 5
    held_out = system[10:12, is_kept] @ torch.linalg.solve(
        system[is_kept][:, is_kept], targets[is_kept]
    )
    advantage = regression._compute_held_out_advantages(np.zeros(32))[5]
    assert advantage == pytest.approx(float(held_out[1] - held_out[0]), abs=1e-3)


@pytest.mark.parametrize("up_axis", ["y", "z"])
@pytest.mark.parametrize("z_fraction", [0.3, 0.6])
def test_axes_of_a_mixed_pool_are_inferred(up_axis, z_fraction):
    axes = np.where(np.random.default_rng(0).random(48) < z_fraction, "z", "y")
    assert (infer_axes(create_clouds(axes), up_axis) == (axes != up_axis)).mean() > 0.95


def test_consistent_pool_is_unchanged():
    assert not infer_axes(create_clouds("z" * 32), "z").any()


@pytest.mark.parametrize("assumed_axis", ["y", "z"])
def test_new_clouds_get_their_axis_and_descriptor_alone_and_in_a_batch(classifier, assumed_axis):
    expected = np.array([*"yzzyzyyz"])
    clouds = create_clouds(expected, first=8)
    axes, descriptors = classifier.detect_axes(clouds, assumed_axis)
    np.testing.assert_array_equal(axes, expected)
    np.testing.assert_array_equal(descriptors, describe_upright(clouds, expected))
    for index in 0, 1:
        alone = classifier.detect_axes(clouds[index, None], assumed_axis)
        assert alone[0] == expected[index]
        np.testing.assert_allclose(alone[1][0], descriptors[index], atol=1e-5)


def test_detected_axis_overrides_the_declared_axis_unless_it_is_x(classifier):
    clouds, declared = create_clouds("zyzx", first=8), np.array([*"yyzx"])
    assert classifier.detect_axes(clouds, "z", declared)[0].tolist() == [*"zyzx"]


def test_declared_axis_needs_no_margin(classifier, monkeypatch):
    outputs = iter([np.full(2, 0.3), np.full(2, 0.4)])
    monkeypatch.setattr(type(classifier), "score_poses", lambda *_: (next(outputs), np.zeros(2)))
    axes = classifier.detect_axes(create_clouds("zzzz")[:2], "z", np.array([*"yz"]))[0]
    assert axes.tolist() == [*"yz"]


def test_identical_round_shapes_keep_their_axis():
    points = np.random.default_rng(0).normal(size=(1, 256, 3)).astype(np.float32)
    spheres = (points / np.linalg.norm(points, axis=2, keepdims=True)).repeat(10, 0)
    assert not infer_axes(spheres, "z").any()
