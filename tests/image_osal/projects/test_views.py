import json
from pathlib import Path

import numpy as np

from image_osal import ImageModel, Project, find_preset, run
from image_osal.presets import Features
from pc_osal.models.pretrained.checkpoint import DEFAULT_IMAGE_TEXT_MODEL
from pc_osal.storage.archives import load_archive, save_archive

LABELS = {"red_0.png": "red", "green_0.png": "green", "blue_0.png": "unknown"}


def test_views_embeds_images_and_prompts_once(
    image_files, tiny_model, run_command, embedded_counts
):
    flags = f"--pool pool --classes red,green --preset views --feature-model {tiny_model}"
    run_command(f"init p {flags} --class-prompt red=tomato")
    run_command("query p -n 3")
    assert embedded_counts["images"] == 24 + 1
    assert embedded_counts["texts"] > 0
    embedded_counts.clear()
    run_command(f"init q {flags} --class-prompt red=Tomato")
    Project("q").teach(LABELS)
    rows = Project("q").predict("pool").rows
    assert [row.closest_class for row in rows[8:]] == 8 * ["green"] + 8 * ["red"]
    assert not embedded_counts


def test_default_model_follows_the_preset():
    settings = Project.settings_type(feature_revision="1" * 40)
    views = settings.replace_settings(preset="views")
    assert (views.feature_model, views.feature_revision) == (DEFAULT_IMAGE_TEXT_MODEL, None)
    assert views.replace_settings(preset="instant").feature_model == Features.model
    assert settings.replace_settings(preset="cpu").feature_revision == "1" * 40
    custom = settings.replace_settings(feature_model="a/b").replace_settings(preset="views")
    assert (custom.feature_model, custom.feature_revision) == ("a/b", None)


def test_project_and_model_without_a_revision_get_the_cached_one(image_files, publish_model):
    commit = publish_model(7)
    project = Project.init("p", "pool", "red,green", feature_model="test/tiny", image_size=48)
    project.teach(LABELS)
    released_settings = {"preset": "instant", "feature_model": "test/tiny", "image_size": 48}
    with project._store.begin_write() as tables:
        tables.set_setting("images", released_settings)
    model, path = project.model(), Path("model.npz")
    model.save(path)
    description, tensors = load_archive(path, 3)
    assert description["preset"]["features"].pop("revision") == commit
    description["extractor"] = "pretrained1-test-tiny-ce114962aa5b-48px"
    save_archive(path, 2, description, tensors)
    images = np.full((1, 48, 48, 3), 200, np.uint8)
    released = ImageModel.load(path)
    assert released.preset.features.revision == commit
    assert released.predict(images).unknown_score == model.predict(images).unknown_score
    project.query(1)
    publish_model(8)
    assert project.model().preset.features.revision == commit


def test_run_without_a_revision_resumes(image_files, publish_model):
    publish_model(9)
    preset = find_preset("instant")
    preset.features = Features("test/tiny", 48)
    arguments = {"root": "pool", "preset": preset, "cycles": 0, "known_ratio": 0.67}
    results = run("out", "folder", **arguments)
    assert results["config"]["features"] == "pretrained1-test-tiny-ce114962aa5b-48px"
    expected = results["config"]["preset"]["features"].pop("revision")
    Path("out/results.json").write_text(json.dumps(results))
    assert run("out", "folder", **arguments)["config"]["preset"]["features"]["revision"] == expected
