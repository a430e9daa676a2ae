import shutil
from statistics import mode

import numpy as np
import pytest
import torch
import trimesh

import pc_osal
from pc_osal import Project
from pc_osal.cli.main import main
from pc_osal.clouds.demo import demo_clouds
from pc_osal.clouds.features import create_view_encoder, render_gray_view
from pc_osal.clouds.ingest import read_clouds
from pc_osal.errors import InputError
from pc_osal.models.pretrained.checkpoint import DEFAULT_IMAGE_TEXT_MODEL, Checkpoint

LABELS = {
    "chair_0.ply": "chair",
    "chair_1.ply": "chair",
    "table_0.ply": "table",
    "ring_0.ply": "unknown",
}


def create_furniture(width, depth, height, back_height=0):
    boxes = [((width, depth, 0.04), (0, 0, height))]
    for x in (0.03 - width / 2, width / 2 - 0.03):
        boxes += [((0.05, 0.05, height), (x, y * (depth / 2 - 0.03), height / 2)) for y in (-1, 1)]
    if back_height:
        boxes.append(((width, 0.04, back_height), (0, depth / 2 - 0.02, height + back_height / 2)))
    return trimesh.util.concatenate(
        [trimesh.creation.box(extents).apply_translation(center) for extents, center in boxes]
    )


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    """Return a directory with three z-up meshes each of chairs, tables and rings."""
    directory = tmp_path_factory.mktemp("meshes")
    for index in range(3):
        change = index / 20
        create_furniture(0.45 + change, 0.45, 0.45, 0.5).export(directory / f"chair_{index}.ply")
        create_furniture(1.5, 0.9 - 2 * change, 0.75).export(directory / f"table_{index}.ply")
        trimesh.creation.torus(1, 0.2 + change).export(directory / f"ring_{index}.ply")
    return directory


@pytest.fixture
def create_project(meshes, tiny_model, tmp_path):
    def init_project(name="project", pool=meshes, **settings):
        settings = {"preset": "views", "feature_model": tiny_model, "up_axis": "z", **settings}
        return Project.init(tmp_path / name, pool, "chair,table", **settings)

    return init_project


def get_scores(predictions):
    return [row.unknown_score for row in predictions.rows]


def test_second_project_embeds_nothing(create_project, meshes, tmp_path, embedded_counts):
    create_project().query(2)
    assert embedded_counts["images"] == 9 + 1  # `init` checks the model with a blank image.
    embedded_counts.clear()
    create_project("second", shutil.copytree(meshes, tmp_path / "copy"), use_size=True).query(2)
    assert not embedded_counts


def test_pool_files_and_stored_model_give_one_prediction(create_project, meshes, tmp_path):
    pool, paths = shutil.copytree(meshes, tmp_path / "pool"), sorted(meshes.iterdir())
    project = create_project(pool=sorted(pool.iterdir())[:5], use_size=True)
    project.add(pool)
    project.teach(LABELS)
    shutil.rmtree(pool)
    expected = get_scores(project.predict())
    np.testing.assert_allclose(get_scores(project.predict(paths)), expected, atol=1e-5)
    project.save_model(tmp_path / "model.npz")
    stored = Project.open_folder(tmp_path / "model.npz")
    np.testing.assert_allclose(get_scores(stored.predict(paths[4:5])), expected[4:5], atol=1e-5)
    cloud = demo_clouds("chair", 1, 3000)[0] * 2
    np.save(tmp_path / "cloud.npy", cloud)
    from_file = get_scores(project.predict(tmp_path / "cloud.npy", up_axis="y"))
    assert get_scores(project.predict([cloud], up_axis="y")) == pytest.approx(from_file, abs=1e-5)


def test_sparse_cloud_gets_the_view_of_the_nearest_mesh(create_project, meshes, tmp_path):
    project, paths = create_project(), [meshes / "chair_2.ply", meshes / "ring_1.ply"]
    project.teach(LABELS)
    project.save_model(tmp_path / "model.npz")
    model = pc_osal.ShapeModel.load(tmp_path / "model.npz")
    # These clouds have the descriptors of their meshes, but not their views.
    clouds, expected = [*map(pc_osal.read_cloud, paths)], get_scores(project.predict(paths))
    np.testing.assert_allclose(model.predict(clouds).unknown_score, expected, atol=0.01)
    np.testing.assert_allclose(get_scores(project.predict(clouds)), expected, atol=0.01)
    assert len(project.predict(clouds, adapt=True).rows) == 2
    np.save(tmp_path / "clouds.npy", demo_clouds("chair", 3))
    project.add(tmp_path / "clouds.npy")
    assert project.model().view_imputer is None


def test_size_separates_scaled_copies_with_instant(tmp_path):
    clouds = demo_clouds("bottle", 6, 200)
    np.save(tmp_path / "pool.npy", np.concatenate([clouds[:4] * 0.1, clouds[:4] * 2]))
    project = Project.init(
        tmp_path / "project", tmp_path / "pool.npy", "small,large", up_axis="z", use_size=True
    )
    project.teach({f"pool.npy#{row}": "small" if row < 4 else "large" for row in range(8)})
    prediction = project.model().predict([*clouds[4:] * 0.11, *clouds[4:] * 1.9])
    assert prediction.closest_classes == ["small", "small", "large", "large"]


def test_project_keeps_its_revision_after_an_update(create_project, publish_model, meshes):
    commit = publish_model(5)
    project = create_project(feature_model="test/tiny")
    project.teach(LABELS)
    expected = get_scores(project.predict(meshes))
    new_commit = publish_model(6)
    shutil.rmtree(project.path / "cache")
    assert project.status().settings["feature_revision"] == commit
    assert project.model().preset.features.revision == commit
    assert get_scores(project.predict(meshes)) == pytest.approx(expected, abs=1e-5)
    project.configure(feature_revision="main")
    assert project.status().settings["feature_revision"] == new_commit
    assert get_scores(project.predict(meshes)) != pytest.approx(expected, abs=1e-5)


def test_prompts_follow_class_edits(create_project):
    def get_prompts():
        return project.status().settings.get("class_prompts")

    project = create_project(class_prompts={"Chair": " office  chair", "table": "desk"})
    assert get_prompts() == {"chair": "office chair", "table": "desk"}
    project.configure(rename_classes={"chair": "seat"}, add_classes="c", class_prompts={"c": "cup"})
    assert get_prompts() == {"seat": "office chair", "table": "desk", "c": "cup"}
    project.configure(merge_classes={"table": "seat"}, class_prompts={"c": ""})
    assert get_prompts() == {"seat": "office chair"}
    with pytest.raises(InputError, match=r"names 'sit'.*not one of the classes"):
        project.configure(add_classes="d", class_prompts={"sit": "stool"})
    project.configure(remove_classes="seat")
    assert (get_prompts(), project.classes) == (None, ["c"])


def test_command_line_flags(meshes, tiny_model, tmp_path, capsys, embedded_counts):
    path = str(tmp_path / "project")
    main(["init", path, "--pool", str(meshes), "--classes", "a,b", "--up-axis", "z"])
    assert "--preset views` is recommended" in capsys.readouterr().out
    flags = ["--preset", "views", "--feature-model", str(tiny_model), "--use-size"]
    main(["configure", path, *flags, "--class-prompt", "a=x=1, y", "--class-prompt", "b=desk"])
    assert embedded_counts["images"] == 9 + 1
    main(["configure", path, "--no-use-size"])
    settings = Project(path).status().settings
    assert (settings["class_prompts"], settings["use_size"]) == (
        {"a": "x=1, y", "b": "desk"},
        False,
    )


def test_views_preset_is_not_recommended_for_clouds(template_project):
    assert "views" not in str(template_project.init_report)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "instant"}, r"\(--feature-model\) has no effect"),
        (
            {"preset": "instant", "class_prompts": {"chair": "x"}},
            r"\(--class-prompt\) has no effect",
        ),
        ({"preset": "cpu", "feature_model": None, "use_size": True}, "--no-use-size"),
        ({"class_prompts": {"unknown": "x"}}, "not one of the classes"),
        ({"class_prompts": ["chair=x"]}, "must map class names"),
        ({"feature_model": "/missing"}, "not a directory with a pretrained model"),
    ],
)
def test_invalid_settings_create_no_project(create_project, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        create_project(**settings)
    assert not (tmp_path / "project").exists()


class TestDefaultModel:
    """These tests download the default model, unless it is cached."""

    @pytest.fixture(scope="class")
    @staticmethod
    def checkpoint():
        pytest.importorskip("transformers")
        try:
            return Checkpoint(DEFAULT_IMAGE_TEXT_MODEL).pin_revision()
        except InputError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            pytest.skip(f"Hugging Face cannot be reached: {error}")

    def test_views_are_close_to_those_of_transformers(self, checkpoint, meshes):
        from transformers import SiglipVisionModel

        geometries = read_clouds(sorted(meshes.glob("*_0.ply"))).geometries[:]
        views = torch.from_numpy(np.stack([render_gray_view(item, 224) for item in geometries]))
        with torch.no_grad():
            model = SiglipVisionModel.from_pretrained(checkpoint.fetch_directory())
            expected = model(views.permute(0, 3, 1, 2) / 127.5 - 1).pooler_output
        encoder = create_view_encoder(checkpoint)
        actual = encoder.embed_images_cached(views)
        assert torch.cosine_similarity(actual, expected).min() > 0.96
        torch.testing.assert_close(encoder.embed_images(views[1:2]), actual[1:2], atol=1e-5, rtol=0)

    def test_names_and_prompts_predict_before_any_label(self, checkpoint, meshes, tmp_path):
        def predict_labels():
            """Return the most common label of the chairs, of the rings and of the tables."""
            labels = [row.label for row in project.predict().rows]
            return [mode(labels[start : start + 3]) for start in (0, 3, 6)]

        project = pc_osal.Project.init(
            tmp_path / "p", meshes, "chair,type_a", preset="views", up_axis="z"
        )
        assert predict_labels() == ["chair", "unknown", "unknown"]
        project.configure(class_prompts={"type_a": "a table"})
        assert predict_labels() == ["chair", "unknown", "type_a"]
        assert "known by name alone: chair, type_a" in str(project.status())
