import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from pc_osal import Project, ShapeModel, read_cloud
from pc_osal.clouds.geometry import turn_z_up
from pc_osal.labeling import pool_axes


@pytest.fixture(scope="module")
def write_files(shape_files, tmp_path_factory):
    """Return a function that copies the z-up files of `split` with `axes`, in rotation."""

    def write_split(split, axes, suffix=".npy"):
        directory = tmp_path_factory.mktemp(axes)
        for index, file in enumerate(sorted((shape_files / split).iterdir())):
            points = np.load(file) @ np.float32(turn_z_up(np.eye(3), axes[index % len(axes)]).T)
            if suffix == ".npy":
                np.save(directory / file.name, points)
            else:
                trimesh.PointCloud(points).export(directory / f"{file.stem}{suffix}")
        return directory

    return write_split


@pytest.fixture(scope="module")
def find_upright(shape_files):
    """Return a function that tells which samples of a batch equal their z-up originals."""

    def compare_batch(batch):
        files = [next(shape_files.glob(f"*/{Path(item.source).stem}.npy")) for item in batch.items]
        for geometry, cloud in zip(batch.geometries[:], batch.samples, strict=True):
            np.testing.assert_allclose(geometry.points.std(0), cloud.std(0), atol=1e-3)
        return np.abs(batch.samples - [*map(read_cloud, files)]).max((1, 2)) < 1e-4

    return compare_batch


@pytest.fixture(scope="module")
def y_up_template(write_files, get_true_label, tmp_path_factory):
    path = tmp_path_factory.mktemp("y_up") / "project"
    project = Project.init(path, write_files("pool", "y"), ["chair", "table"])
    project.teach({item.sample_id: get_true_label(item.source) for item in project.query(24).items})
    project.model()
    return project


@pytest.fixture
def y_up_project(y_up_template, copy_project):
    return copy_project(y_up_template)


def get_scores(predictions):
    return np.array([row.unknown_score for row in predictions.rows])


@pytest.mark.parametrize(("axes", "max_reference_count"), [("yz", 768), ("zzy", 32)])
def test_mixed_pool_is_turned_upright(
    write_files, find_upright, tmp_path, monkeypatch, axes, max_reference_count
):
    monkeypatch.setattr(pool_axes, "MAX_REFERENCE_COUNT", max_reference_count)
    project = Project.init(tmp_path / "p", write_files("pool", axes), "chair")
    assert "Turned upright" in str(project.init_report)
    assert find_upright(project.query(48)).all()

    stored_features = project._create_learning_session().load_inputs()[:]
    shutil.rmtree(project.path / "cache")
    np.testing.assert_array_equal(project._create_learning_session().load_inputs(), stored_features)


def test_consistent_pool_is_stored_unchanged(y_up_template):
    assert "Turned" not in str(y_up_template.init_report)
    assert [block.options for block in y_up_template._read_snapshot().blocks] == [{}]


def test_prediction_is_independent_of_axis_batch_and_interface(
    y_up_template, write_files, tmp_path
):
    expected = get_scores(y_up_template.predict(write_files("new", "y")))
    directory = write_files("new", "zzy")
    files = sorted(directory.iterdir())
    predictions = y_up_template.predict(directory)
    assert "look z-up instead of y-up: 11 of 16" in str(predictions)
    scores = get_scores(predictions)
    np.testing.assert_allclose(scores, expected, atol=1e-4)

    arrays = [*map(np.load, files)]
    y_up_template.model().save(tmp_path / "model.npz")
    model = pickle.loads(pickle.dumps(ShapeModel.load(tmp_path / "model.npz")))
    for actual in (
        get_scores(y_up_template.predict(files[0])),
        get_scores(y_up_template.predict(arrays)),
        model.predict(arrays, up_axis="y").unknown_score,
        model.predict(arrays).unknown_score,
        model.predict(arrays[0]).unknown_score,
    ):
        np.testing.assert_allclose(actual, scores[: len(actual)], atol=1e-4)


def test_classifier_is_rebuilt_without_the_cache(y_up_project, write_files):
    directory = write_files("new", "zy")
    expected = get_scores(y_up_project.predict(directory))
    shutil.rmtree(y_up_project.path / "cache")
    np.testing.assert_allclose(get_scores(y_up_project.predict(directory)), expected, atol=1e-4)


@pytest.mark.parametrize("count", [1, 16])
def test_added_files_are_turned_upright(y_up_project, write_files, find_upright, count):
    y_up_project.add(sorted(write_files("new", "z").iterdir())[:count])
    assert find_upright(y_up_project.query(24 + count)).all()


def test_adding_a_file_again_with_an_axis_overrides_only_its_detection(
    y_up_project, write_files, find_upright
):
    directory = write_files("new", "zzy")
    y_up_project.add(directory)
    file = sorted(directory.iterdir())[4]
    assert y_up_project.add(file, up_axis="y").updated == 1
    batch = y_up_project.query(40)
    assert find_upright(batch).tolist() == [item.source != str(file) for item in batch.items]


@pytest.mark.parametrize("axis", ["y", "z"])
def test_gltf_files_are_upright_whether_or_not_they_hold_y_up_data(
    labeled_project, write_files, shape_files, axis
):
    expected = get_scores(labeled_project.predict(shape_files / "new"))
    actual = get_scores(labeled_project.predict(write_files("new", axis, ".glb")))
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_declared_axis_is_used_for_a_pool_too_small_for_detection(
    write_files, find_upright, tmp_path
):
    files = sorted(write_files("new", "y", ".glb").iterdir())[::4]
    assert find_upright(Project.init(tmp_path / "p", files, "chair").query(4)).all()


def test_detection_can_be_disabled(y_up_project, write_files, find_upright):
    directory = write_files("new", "z")
    y_up_project.add(directory)
    y_up_project.configure(detect_axes=False)
    assert find_upright(y_up_project.query(40)).sum() == 24
    assert y_up_project.model().axis_classifier is None
    assert "--up-axis gives the axis" in str(y_up_project.predict(directory))


def test_size_features_and_search_use_the_detected_axis(y_up_project, write_files):
    y_up_project.configure(use_size=True)
    upright, turned = (sorted(write_files("new", axis).iterdir())[::4] for axis in "yz")
    expected = get_scores(y_up_project.predict(upright))
    np.testing.assert_allclose(get_scores(y_up_project.predict(turned)), expected, atol=1e-4)
    actual = y_up_project.model().predict([3 * np.load(file) for file in turned], up_axis="y")
    scaled = y_up_project.predict([3 * np.load(file) for file in upright])
    np.testing.assert_allclose(actual.unknown_score, get_scores(scaled), atol=1e-4)
    first, second = (
        y_up_project.find_samples(f"similar:{files[0]}", 3).rows for files in (upright, turned)
    )
    assert [row.source for row in first] == [row.source for row in second]


def test_network_preset_uses_the_detected_axis(y_up_project, write_files, monkeypatch):
    from pc_osal.clouds.presets import PRESETS, Network, Preset
    from pc_osal.settings import Training

    tiny = Preset("cpu", Network(32, [8, 8, 16], [8, 8], False, False), Training(max_steps=2))
    monkeypatch.setitem(PRESETS, "cpu", tiny)
    y_up_project.configure(preset="cpu")
    expected, directory = y_up_project.predict(write_files("new", "y")), write_files("new", "z")
    np.testing.assert_array_equal(get_scores(y_up_project.predict(directory)), get_scores(expected))
    arrays = [*map(np.load, sorted(directory.iterdir()))]
    actual = y_up_project.model().predict(arrays, up_axis="y").unknown_score
    np.testing.assert_allclose(actual, get_scores(expected), atol=1e-5)
