"""The Label Studio export against Label Studio's own SDK, whose parts used here work offline."""

import json
import shlex
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from pc_osal.labeling.export import export_batch


@pytest.fixture
def export_directory(make_batch, tmp_path, adversarial_classes):
    directory = tmp_path / "it's here" / "round 1 & 2+é#"
    export_batch(make_batch(3, adversarial_classes), directory, "label-studio")
    return directory


def test_the_sdk_accepts_config_tasks_and_every_label(export_directory, adversarial_classes):
    sdk = pytest.importorskip("label_studio_sdk.label_interface")
    interface = sdk.LabelInterface((export_directory / "config.xml").read_text(encoding="utf-8"))
    interface.validate()
    tasks = json.loads((export_directory / "tasks.json").read_text())
    assert [interface.validate_task(task) for task in tasks] == [True] * 3
    assert not interface.validate_task({"data": {"sample_id": "s-1"}})

    def is_accepted(label):
        region = {"from_name": "label", "to_name": "image", "type": "choices"}
        return interface.validate_annotation({"result": [region | {"value": {"choices": [label]}}]})

    assert all(is_accepted(label) for label in [*adversarial_classes, "unknown"])
    assert not is_accepted("sofa")


def test_no_class_name_becomes_a_tag_or_a_variable(export_directory, adversarial_classes):
    view = ElementTree.parse(export_directory / "config.xml")
    assert {tag.tag for tag in view.iter()} == {"View", "Header", "Image", "Choices", "Choice"}
    choices = list(view.iter("Choice"))
    assert [tag.get("alias", tag.get("value")) for tag in choices] == [
        *adversarial_classes,
        "unknown",
    ]
    assert not any("$" in tag.get("value") for tag in choices)


def test_readme_document_root_resolves_every_preview(export_directory):
    readme = (export_directory / "README.txt").read_text(encoding="utf-8")
    [line] = [line for line in readme.splitlines() if "DOCUMENT_ROOT=" in line]
    root = shlex.split(line)[1].split("=", 1)[1]
    assert f" {export_directory}\n" in readme
    for task in json.loads((export_directory / "tasks.json").read_text()):
        url = urlsplit(task["data"]["image"])
        preview_path = export_directory / "previews" / f"{task['data']['sample_id']}.png"
        assert url.path == "/data/local-files/"
        assert preview_path.samefile(f"{root}/{parse_qs(url.query)['d'][0]}")
