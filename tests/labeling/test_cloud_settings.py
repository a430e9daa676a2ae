import numpy as np
import pytest

from pc_osal import InputError, Project, read_cloud


@pytest.fixture(scope="module")
def y_up_files(shape_files, tmp_path_factory):
    root = tmp_path_factory.mktemp("y_up")
    for file in shape_files.glob("*/*.npy"):
        x, y, z = np.load(file).T
        (root / file.parent.name).mkdir(exist_ok=True)
        np.save(root / file.parent.name / file.name, np.stack([x, z, -y], axis=1))
    return root


def assert_upright(batch, shape_files):
    for item, cloud in zip(batch.items, batch.samples, strict=True):
        original = shape_files.joinpath(*item.source.split("/")[-2:])
        np.testing.assert_allclose(cloud, read_cloud(original), atol=1e-5)


def test_missing_up_axis_is_detected_and_reported(y_up_files, shape_files, tmp_path):
    project = Project.init(tmp_path / "p", y_up_files / "pool", "chair")
    assert "look y-up" in str(project.init_report)
    assert_upright(project.query(3), shape_files)


def test_mismatched_up_axis_warns_and_can_be_changed(y_up_files, shape_files, tmp_path):
    project = Project.init(tmp_path / "p", y_up_files / "pool", "chair", up_axis="z")
    assert "taken to be z, but the shapes look y-up" in str(project.init_report)
    before = project.query(3).items
    project.configure(up_axis="y")
    assert project.batch().items == before
    assert_upright(project.batch(), shape_files)


def test_added_files_can_have_their_own_axis(project, y_up_files, shape_files):
    assert project.add(y_up_files / "new", up_axis="y").notes == []
    assert_upright(project.query(40), shape_files)


def test_predict_defaults_to_the_project_up_axis(labeled_project, y_up_files, shape_files):
    expected = [row.unknown_score for row in labeled_project.predict(shape_files / "new").rows]
    rotated = labeled_project.predict(y_up_files / "new", up_axis="y")
    assert [row.unknown_score for row in rotated.rows] == pytest.approx(expected, abs=0.02)
    assert "look y-up" in str(labeled_project.predict(y_up_files / "pool"))
    with pytest.raises(InputError, match="upright"):
        labeled_project.predict(y_up_files / "new", up_axis="none")


def test_preset_switches_the_project_to_pointnet(
    labeled_project, shape_files, tmp_path, monkeypatch
):
    from pc_osal.clouds.presets import PRESETS, Network, Preset
    from pc_osal.settings import Training

    with pytest.raises(InputError, match="PointNet"):
        labeled_project.view(save=tmp_path / "sheet.png", critical_points=True)
    tiny = Preset("cpu", Network(32, [8, 8, 16], [8, 8], False, False), Training(max_steps=2))
    monkeypatch.setitem(PRESETS, "cpu", tiny)
    labeled_project.configure(preset="cpu")
    assert len(labeled_project.query(2).items) == 2
    assert len(labeled_project.predict(shape_files / "new").rows) == 16
    assert labeled_project.model().preset == tiny
    labeled_project.view(save=tmp_path / "sheet.png", critical_points=True)
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")
