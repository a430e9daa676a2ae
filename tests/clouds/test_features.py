import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import pc_osal
from pc_osal.clouds.demo import demo_clouds
from pc_osal.clouds.features import compute_log_sizes
from pc_osal.clouds.presets import Features
from pc_osal.errors import InputError
from pc_osal.evaluation.protocol import select_split_view
from pc_osal.evaluation.split_features import get_split_inputs
from pc_osal.models.feature_parts import FeatureParts

CLASSES = ["bottle", "chair", "table"]


@pytest.fixture(scope="module")
def preset(tiny_model):
    return replace(pc_osal.find_preset("views"), features=Features(str(tiny_model)), use_size=True)


@pytest.fixture(scope="module")
def dense_clouds():
    """Return 4 y-up clouds of each class, with 1,500 points and a size that depends on it."""
    return {
        name: demo_clouds(name, 4, 1500)[..., [1, 2, 0]] * 3**index + 10
        for index, name in enumerate(CLASSES)
    }


@pytest.fixture(scope="module")
def root(dense_clouds, tmp_path_factory):
    root = tmp_path_factory.mktemp("dense")
    for name, clouds in dense_clouds.items():
        for index, cloud in enumerate(clouds):
            directory = root / name / ("train" if index else "test")
            directory.mkdir(parents=True, exist_ok=True)
            np.save(directory / f"{index}.npy", cloud)
    return root


def test_log_sizes_of_a_box():
    corners = np.array([*itertools.product([-0.2, 0.2], [-0.7, 0.7], [-0.5, 0.5])])
    turned = corners @ np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    upright = np.exp(compute_log_sizes(np.stack([corners, turned]), [1, 10], True))
    np.testing.assert_allclose(upright, [[1.01, 0.71, 0.21], [10.1, 7.1, 2.1]], rtol=1e-5)
    any_pose = np.exp(compute_log_sizes(turned[None, :, [2, 0, 1]], [1], False))
    np.testing.assert_allclose(any_pose, [[0.71, 0.51, 0.21]], rtol=1e-5)


def test_parts_are_view_descriptor_and_size(preset, dense_clouds):
    backbone = pc_osal.shape_backbone(preset, device="cpu")
    cloud = dense_clouds["chair"][0].astype(float)
    features = backbone.preprocess_pool([cloud, 8 * cloud])[1]
    instant = pc_osal.shape_backbone("instant", device="cpu")
    descriptor = instant.encode(instant.preprocess_pool([cloud])[1])[0]
    assert backbone.extractor.part_widths == (-1, len(descriptor), 3)
    torch.testing.assert_close(features[0, 33:-3], descriptor)
    torch.testing.assert_close(features[1, :-3], features[0, :-3])
    torch.testing.assert_close(features[1, -3:] - features[0, -3:], torch.full([3], 8.0).log())
    text = backbone.extractor.encode_text(["chair"])
    assert text.shape == features[:1].shape
    assert (text[0, :32].norm().item(), text[0, 32:].any().item()) == (pytest.approx(1), False)


@pytest.mark.parametrize(("point_count", "factor"), [(500, 0.01), (5793, 0.1), (20_000, 1)])
def test_view_has_less_default_weight_for_sparse_clouds(preset, point_count, factor):
    backbone = pc_osal.shape_backbone(replace(preset, use_size=False), device="cpu")
    features = backbone.preprocess_pool([demo_clouds(name, 1, point_count)[0] for name in CLASSES])[
        1
    ]
    scaled = (
        features * FeatureParts.from_extractor(backbone.extractor, features).get_column_scales()
    )
    view, descriptor = (
        torch.pdist(part.contiguous()).median() for part in scaled.tensor_split([33], 1)
    )
    assert (view / descriptor).square().item() == pytest.approx(2 * factor, rel=0.01)


def test_run_stores_a_model_that_treats_arrays_as_files(preset, root, dense_clouds, tmp_path):
    arguments = {"root": root, "up_axis": "y", "preset": preset, "known_ratio": 0.67}
    pc_osal.run(tmp_path, "folder", **arguments, cycles=1, budget=4)
    model = pickle.loads(pickle.dumps(pc_osal.ShapeModel.load(tmp_path / "model.npz")))
    backbone = model.classifier.scorer.backbone
    test = pc_osal.load_dataset("folder", root, "y").test
    features = get_split_inputs(backbone, test)[:]
    subset = get_split_inputs(backbone, select_split_view(test, np.array([2, 0])))[:]
    np.testing.assert_allclose(subset, features[[2, 0]], atol=1e-5)
    expected = model.predict(features).probabilities
    clouds = [dense_clouds[name][0] for name in CLASSES]
    np.testing.assert_allclose(
        model.predict(clouds, up_axis="y").probabilities, expected, atol=1e-5
    )
    alone = model.predict(clouds[1], up_axis="y").probabilities
    np.testing.assert_allclose(alone, expected[1:2], atol=1e-5)
    with pytest.warns(UserWarning, match="uses metric size"):
        model.predict(test.samples)


def test_recognize_records_the_revision(publish_model, root, tmp_path):
    commit = publish_model(3)
    preset = replace(pc_osal.find_preset("views"), features=Features("test/tiny"))
    results = pc_osal.recognize(
        tmp_path / "out", "folder", root=root, up_axis="y", preset=preset, known_ratio=0.67
    )
    assert results["config"]["preset"]["features"] == {"model": "test/tiny", "revision": commit}
    publish_model(4)
    assert pc_osal.ShapeModel.load(tmp_path / "out/model.npz").preset.features.revision == commit


def test_copy_of_a_split_has_no_geometries(root):
    split = pc_osal.load_dataset("folder", root, "y").test
    assert len(split.geometries[0].points) == 1500
    assert replace(split, samples=-split.samples).geometries is None
    assert pickle.loads(pickle.dumps(split)).sources == split.sources


def test_use_size_is_rejected_without_sizes_or_fixed_features():
    backbone = pc_osal.shape_backbone(replace(pc_osal.find_preset("instant"), use_size=True))
    with pytest.raises(InputError, match="only available normalized"):
        backbone.encode(demo_clouds("chair", 1))
    with pytest.raises(InputError, match="use_size requires a preset with fixed features"):
        replace(pc_osal.find_preset("cpu"), use_size=True)
