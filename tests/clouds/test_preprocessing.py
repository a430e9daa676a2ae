"""A cloud gives the same prediction as a file, as an array, alone and in a batch."""

import json
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pc_osal
from pc_osal import ActiveLearner, InputError, ShapeModel, read_cloud, shape_backbone
from pc_osal.clouds.demo import demo_clouds
from pc_osal.clouds.geometry import normalize, turn_z_up
from pc_osal.clouds.preprocessing import preprocess_clouds
from pc_osal.clouds.presets import Network, Preset, find_preset
from pc_osal.settings import Training
from pc_osal.storage import lazy_rows
from pc_osal.storage.lazy_rows import LazyRows
from pc_osal.storage.streaming import StreamedTensor

CLASSES = ["chair", "table"]
NAMES = [name for name in (*CLASSES, "bottle") for _ in range(4)]
LABELS = [name if name in CLASSES else "unknown" for name in NAMES]
POINT_COUNTS = [90, 230, 1024, 2600]
UTM_OFFSET = np.array([334_000.0, 6_252_000.0, 30.0])
SMALL_POINTNET = Preset("cpu", Network(256, [8, 8, 16], [8], False, False), Training(max_steps=5))


def teach_learner(pool, preset="instant"):
    learner = ActiveLearner(pool, CLASSES, shape_backbone(preset), strategy="entropy")
    learner.teach(range(len(LABELS)), LABELS)
    return learner


def assert_same_prediction(actual, expected, indices=slice(None)):
    assert actual.labels == expected.labels[indices]
    assert_allclose(actual.unknown_score, expected.unknown_score[indices], atol=1e-3)


def save_clouds(directory, clouds):
    paths = [directory / f"cloud{index:02}.npy" for index in range(len(clouds))]
    for path, cloud in zip(paths, clouds, strict=True):
        np.save(path, cloud)
    return paths


@pytest.fixture(scope="module")
def dense_clouds():
    return np.concatenate([demo_clouds(name, 4, num_points=2600) for name in NAMES[::4]])


@pytest.fixture(scope="module")
def scans(dense_clouds):
    """Sparse and dense float64 clouds in UTM coordinates, with an intensity column and NaN."""
    result = []
    for index, cloud in enumerate(dense_clouds):
        points = cloud[: POINT_COUNTS[index % 4]] * 0.8 + UTM_OFFSET
        points = np.column_stack([points, np.arange(len(points))])
        points[index, 1] = points[-1, 3] = np.nan
        result.append(points)
    return result


@pytest.fixture(scope="module")
def file_clouds(scans, tmp_path_factory):
    paths = save_clouds(tmp_path_factory.mktemp("scans"), scans)
    return np.stack([read_cloud(path) for path in paths])


@pytest.fixture(scope="module", params=["instant", SMALL_POINTNET], ids=["descriptor", "pointnet"])
def model(request, file_clouds):
    classifier = teach_learner(file_clouds, request.param).classifier()
    return ShapeModel(classifier, find_preset(request.param), "z")


@given(
    point_count=st.sampled_from([2, 3, 50, 1023, 1024, 1025, 2048, 2049, 4000]),
    column_count=st.integers(3, 9),
    dtype=st.sampled_from(["float64", "float32", "int64", ">f8"]),
    scale=st.sampled_from([1e2, 1e4, 1e7]),
    offset=st.sampled_from([0, -6e6]),
    invalid_value=st.sampled_from([None, np.nan, np.inf, 3.4e38]),
    up_axis=st.sampled_from("xyz"),
    seed=st.integers(0, 2**16),
)
def test_arrays_give_the_same_points_as_their_files(
    point_count, column_count, dtype, scale, offset, invalid_value, up_axis, seed, tmp_path_factory
):
    rng = np.random.default_rng(seed)
    clouds = (rng.normal(size=(2, point_count, column_count)) * scale + offset).astype(dtype)
    if invalid_value is not None and dtype != "int64" and point_count > 2:
        clouds[1, rng.integers(point_count), rng.integers(3)] = invalid_value
    original = clouds.copy()
    paths = save_clouds(tmp_path_factory.mktemp("clouds"), clouds)
    expected = turn_z_up(np.stack([read_cloud(path) for path in paths]), up_axis)

    assert_array_equal(preprocess_clouds(clouds, up_axis), expected)
    assert_array_equal(preprocess_clouds(clouds[1], up_axis), expected[1:])
    assert_array_equal(preprocess_clouds([*clouds, np.eye(3)], up_axis)[:2], expected)
    assert_array_equal(preprocess_clouds(expected), expected)
    assert_array_equal(clouds, original)


def test_a_model_predicts_scans_as_their_files(model, scans, file_clouds):
    expected = model.predict(file_clouds)
    assert_same_prediction(model.predict(scans), expected)
    assert_same_prediction(model.predict(tuple(map(torch.from_numpy, scans))), expected)
    assert_same_prediction(model.predict(np.array(scans, dtype=object)), expected)
    assert_same_prediction(model.predict(np.stack(scans[1::4])), expected, slice(1, None, 4))
    for index in range(4):
        assert_same_prediction(model.predict(scans[index]), expected, slice(index, index + 1))
    assert_same_prediction(model.predict_adapted(scans)[0], model.predict_adapted(file_clouds)[0])


def test_unit_and_offset_do_not_change_a_prediction(model, scans):
    millimeters = [(scan[:, :3] - UTM_OFFSET) * 1000 for scan in scans]
    assert_same_prediction(model.predict(millimeters), model.predict(scans))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_tensors_of_any_precision_are_accepted(dtype, dense_clouds):
    tensor = torch.from_numpy(dense_clouds[:2, :300]).to(dtype).requires_grad_()
    expected = preprocess_clouds(tensor.detach().double().numpy())
    assert_array_equal(preprocess_clouds(tensor), expected)


def test_transposed_and_structured_arrays_are_read_as_in_files(scans, tmp_path):
    points = scans[1][:, :3]
    for array in points.T, np.rec.fromarrays(points.T, names="x,y,z"):
        [path] = save_clouds(tmp_path, [array])
        assert_array_equal(preprocess_clouds(array)[0], read_cloud(path))


@pytest.mark.parametrize("preset", ["instant", SMALL_POINTNET], ids=["descriptor", "pointnet"])
def test_a_pool_of_scans_equals_the_pool_of_their_files(preset, scans, file_clouds):
    actual, expected = teach_learner(scans, preset), teach_learner(file_clouds, preset)
    assert_array_equal(actual.workspace.encoded, expected.workspace.encoded)
    assert_same_prediction(actual.predict(scans), expected.predict(file_clouds))


def test_up_axis_matches_the_files_of_a_y_up_project(scans, tmp_path):
    y_up_scans = [scan[:, [0, 2, 1]] * [1, 1, -1] for scan in scans]
    paths = save_clouds(tmp_path, y_up_scans)
    project = pc_osal.Project.init(tmp_path / "project", paths, CLASSES, up_axis="y")
    project.teach({path.stem: label for path, label in zip(paths, LABELS, strict=True)})
    expected = [row.unknown_score for row in project.predict(paths).rows]
    model = project.model()

    with warnings.catch_warnings(action="error"):
        assert_allclose(model.predict(y_up_scans, up_axis="y").unknown_score, expected, atol=1e-4)
        z_up_clouds = turn_z_up(np.stack([read_cloud(path) for path in paths]), "y")
        assert_allclose(model.predict(z_up_clouds).unknown_score, expected, atol=1e-4)
        assert_allclose(model.predict(y_up_scans).unknown_score, expected, atol=1e-4)
    project.configure(detect_axes=False)
    with pytest.warns(UserWarning, match="up_axis='y'"):
        project.model().predict(y_up_scans)
    with pytest.raises(InputError, match="arbitrary poses"):
        model.predict(y_up_scans, up_axis="none")


def test_critical_points_index_the_input_points(scans, file_clouds):
    classifier = teach_learner(file_clouds, SMALL_POINTNET).classifier()
    model = ShapeModel(classifier, SMALL_POINTNET, "z")
    file_masks = classifier.scorer.network.critical_points(torch.from_numpy(file_clouds)).numpy()
    assert_array_equal(model.critical_points(file_clouds), file_masks)
    masks = model.critical_points(scans)
    for scan, mask, cloud, file_mask in zip(scans, masks, file_clouds, file_masks, strict=True):
        # Normalizing both subsets removes the offset and the scale between them.
        actual = normalize(np.unique(scan[mask, :3], axis=0))
        assert_allclose(actual, normalize(np.unique(cloud[file_mask], axis=0)), atol=1e-5)


def test_preprocessed_clouds_are_not_copied(file_clouds):
    assert preprocess_clouds(file_clouds) is file_clouds


def test_a_data_sets_point_count_is_kept_after_saving(dense_clouds, scans, tmp_path):
    pool = normalize(dense_clouds[:, :128])
    learner = teach_learner(pool)
    features = learner.backbone.encode(pool)
    assert_array_equal(learner.workspace.encoded, features)
    ShapeModel(learner.classifier(), find_preset("instant"), "z").save(tmp_path / "model.npz")
    model = ShapeModel.load(tmp_path / "model.npz")

    assert_same_prediction(model.predict(pool), model.predict(features))
    assert_same_prediction(model.predict(pool + UTM_OFFSET), model.predict(features))
    other_size = normalize(dense_clouds[:, :300])
    assert_same_prediction(model.predict(other_size), model.predict(preprocess_clouds(other_size)))


def test_a_released_model_takes_normalized_clouds_unchanged(request):
    directory = request.config.rootpath / "tests/stored/0.3.0"
    model = ShapeModel.load(directory / "instant/model.npz")
    clouds = normalize(np.load(directory / "clouds.npy")[:, 6])
    assert clouds.shape[1] != 1024
    features = model.classifier.scorer.backbone.encode(clouds)
    assert_same_prediction(model.predict(clouds), model.predict(features))
    expected = json.loads((directory / "expected.json").read_text())["instant_predictions"]
    actual = model.predict(clouds.astype(float) * 2).unknown_score
    assert_allclose(actual, [row[2] for row in expected], atol=0.01)


def test_narrow_feature_matrices_are_not_parsed_as_a_cloud():
    features = np.repeat(np.eye(3), 4, axis=0) + np.random.default_rng(0).normal(0, 0.01, (12, 3))
    for pool in features, features.tolist():
        assert teach_learner(pool).predict(pool).closest_classes[:8] == NAMES[:8]


def test_a_wide_matrix_is_not_preprocessed_as_a_cloud():
    with pytest.raises(InputError, match="feature matrix"):
        preprocess_clouds(np.eye(40))


def test_a_large_pool_is_preprocessed_on_demand(scans, file_clouds, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_rows, "MEMORY_BYTES", 0)
    np.save(tmp_path / "pool.npy", scans[1::4])
    memory_map, read_indices = np.load(tmp_path / "pool.npy", mmap_mode="r"), set()

    def read_rows(indices):
        read_indices.update(indices.tolist())
        return memory_map[indices]

    pools = memory_map, LazyRows(read_rows, np.arange(3))
    learners = [ActiveLearner(pool, CLASSES, shape_backbone(SMALL_POINTNET)) for pool in pools]
    assert read_indices == {0}
    for learner in learners:
        assert isinstance(learner.workspace.encoded, StreamedTensor)
        assert_array_equal(learner.workspace.encoded[:], file_clouds[1::4])


@pytest.mark.parametrize(
    ("clouds", "message"),
    [
        ([], "at least one cloud"),
        (np.zeros((0, 9, 3)), r"got \[0, 9, 3\]"),
        (np.ones((2, 9, 2)), r"C >= 3.*got \[2, 9, 2\]"),
        ([np.eye(3), np.ones((4, 2))], r"clouds\[1\] must be shaped"),
        ([np.eye(3), np.zeros((0, 3))], "index 1 holds no points"),
        ([np.eye(3), np.full((4, 3), np.nan)], "index 1 holds no valid points"),
        (np.ones((9, 3)), "index 0 is degenerate"),
        (["chair.ply"], "must hold real numbers"),
    ],
)
def test_invalid_clouds_are_reported(model, clouds, message):
    with pytest.raises(InputError, match=message):
        model.predict(clouds)
