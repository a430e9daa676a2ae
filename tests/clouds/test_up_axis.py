import io
import tarfile

import h5py
import numpy as np
import pytest

from pc_osal.clouds.demo import GENERATORS, demo_clouds
from pc_osal.clouds.geometry import turn_z_up
from pc_osal.clouds.preprocessing import preprocess_clouds
from pc_osal.clouds.up_axis import guess_up_axis, guess_usual_axis


def create_collection(classes=GENERATORS, count=3, aligned=False):
    return np.concatenate([demo_clouds(name, count, aligned=aligned) for name in classes])


def set_up_axis(clouds, axis):
    return clouds @ turn_z_up(np.eye(3), axis).T


def rotate_randomly(clouds):
    return clouds @ np.linalg.qr(np.random.default_rng(0).normal(size=(len(clouds), 3, 3))).Q


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("axis", ["x", "y", "z"])
def test_finds_the_up_axis(axis, aligned):
    assert guess_up_axis(set_up_axis(create_collection(aligned=aligned), axis)) == axis


@pytest.mark.parametrize("classes", [["chair"], ["bowl", "vase"], ["airplane", "car"]])
def test_small_collections_are_sufficient(classes):
    assert guess_up_axis(set_up_axis(create_collection(classes, count=12), "y")) == "y"


def test_estimate_is_invariant_to_offset_and_scale():
    assert guess_up_axis(create_collection(count=1).astype(float) * 40 + 5_400_000) == "z"


def test_arbitrary_poses_have_no_up_axis():
    assert guess_up_axis(rotate_randomly(create_collection())) == "none"


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("rotate", [rotate_randomly, lambda clouds: set_up_axis(clouds, "y")])
def test_mixed_poses_have_no_up_axis(rotate, aligned):
    clouds = create_collection(count=4, aligned=aligned)
    clouds[::2] = rotate(clouds[::2])
    assert guess_up_axis(clouds) == "none"


def test_axis_aligned_boxes_are_ambiguous():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(40, 1024, 3))
    boxes = points / np.abs(points).max(axis=2, keepdims=True) * rng.uniform(1, 2, (40, 1, 3))
    assert guess_up_axis(boxes) == "none"


@pytest.mark.parametrize("shape", [(0, 1024, 3), (3, 1024, 3), (20, 5, 3), (20, 100, 3)])
def test_insufficient_data_gives_none(shape):
    assert guess_up_axis(np.ones(shape)) == "none"


@pytest.mark.parametrize("axis", ["y", "z"])
def test_finds_the_up_axis_of_modelnet40(real_data, axis):
    with h5py.File(real_data / "modelnet40" / "train.h5") as file:
        assert guess_up_axis(set_up_axis(file["data"][::60], axis)) == axis


def test_finds_the_up_axis_of_lidar_objects(real_data):
    with tarfile.open(real_data / "collections" / "sydney.tar.xz") as archive:
        contents = [archive.extractfile(m).read() for m in archive if m.name.endswith(".npy")]
    clouds = preprocess_clouds([np.load(io.BytesIO(content)) for content in contents[::3]])
    assert guess_up_axis(clouds) == "z"


@pytest.mark.parametrize(("axes", "expected"), [("yyz", "y"), ("zzy", "z"), ("xyz", "none")])
def test_usual_axis_of_a_mixture(axes, expected):
    clouds = create_collection()
    for index, axis in enumerate(axes):
        clouds[index::3] = set_up_axis(clouds[index::3], axis)
    assert guess_usual_axis(clouds) == expected


def test_expected_axis_is_used_only_if_scores_are_inconclusive():
    clouds = create_collection(count=2)
    assert guess_usual_axis(clouds[:3], "y") == "y"
    assert guess_usual_axis(clouds, "y") == "z"
    assert guess_usual_axis(rotate_randomly(clouds), "y") == "none"
    clouds[::2] = set_up_axis(clouds[::2], "y")
    assert [guess_usual_axis(clouds, axis) for axis in "yz"] == ["y", "z"]
