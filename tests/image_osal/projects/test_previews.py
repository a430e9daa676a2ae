import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from image_osal import Project
from image_osal.previews import PICTURES, save_sheet
from pc_osal import InputError
from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.labeling.export import export_batch
from pc_osal.labeling.exporters.writer import FORMATS

ORIENTATION, ARTIST = 0x0112, 0x013B


@pytest.fixture
def photo_project(stub_extractor, tmp_path, monkeypatch):
    """Return a project of one photo with EXIF rotation, whose top half is white when upright."""
    monkeypatch.chdir(tmp_path)
    Path("pool/secret-class").mkdir(parents=True)
    exif = Image.Exif()
    exif.update({ORIENTATION: 6, ARTIST: "secret-artist"})
    image = Image.new("RGB", (2000, 1500))
    image.paste("white", (0, 0, 1000, 1500))
    metadata = {"exif": exif, "comment": "secret-comment", "xmp": b"<x>secret-xmp</x>"}
    image.save("pool/secret-class/secret-name.jpg", **metadata)
    project = Project.init("p", "pool", "a,b")
    project.query(1)
    return project


def export_first_preview(project):
    project.export("out")
    return np.array(Image.open(next(Path("out/previews").iterdir())))


def test_preview_applies_orientation_and_preserves_aspect_ratio(photo_project):
    pixels = export_first_preview(photo_project)
    assert pixels.shape == (1536, 1152, 3)
    assert pixels[:750].min() > 245
    assert pixels[790:].max() < 10


@pytest.mark.parametrize("format", FORMATS)
def test_only_manifest_contains_source_path_or_metadata(format, photo_project):
    (item,) = photo_project.export("out", format).items
    contents = {str(path): path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    if format == "cvat":
        with zipfile.ZipFile("out/images.zip") as archive:
            contents |= {name: archive.read(name) for name in archive.namelist()}
    assert [name for name in contents if b"secret" in name.encode() + contents[name]] == [
        "out/manifest.csv"
    ]
    (preview,) = (content for name, content in contents.items() if name.endswith(".jpg"))
    assert not Image.open(io.BytesIO(preview)).getexif()

    if format == "label-studio":
        (task,) = json.loads(contents["out/tasks.json"])
        assert task["data"]["image"].partition("?d=")[2] in contents
        annotations = json.dumps([{"image": task["data"]["image"], "label": "b"}])
    elif format == "cvat":
        image = f'<image name="{item.sample_id}.jpg"><tag label="b"/></image>'
        annotations = f"<annotations>{image}</annotations>"
    else:
        annotations = contents["out/labels.csv"].decode().replace(",,", ",b,")
    Path("reply").write_text(annotations, encoding="utf-8")
    photo_project.import_labels("reply")
    assert photo_project.status().classes == {"a": 0, "b": 1}


def test_moved_pool_uses_stored_copy_until_added_again(photo_project, caplog):
    shutil.move("pool", "moved")
    pixels = export_first_preview(photo_project)
    assert pixels.shape == (384, 384, 3)
    assert pixels[:180].min() > 245
    assert "Cannot find the files of 1 of these images" in caplog.text
    assert photo_project.add("moved").added == 0
    assert export_first_preview(photo_project).shape == (1536, 1152, 3)


def test_modified_source_file_is_not_previewed(photo_project, caplog):
    Image.new("RGB", (1500, 2000), "red").save("pool/secret-class/secret-name.jpg")
    assert export_first_preview(photo_project)[:180].min() > 245
    assert "has changed" in caplog.text


def test_add_ignores_export_inside_pool_directory(photo_project):
    photo_project.export("pool/round1")
    assert photo_project.add("pool").added == 0


def test_contact_sheet_preserves_aspect_ratio_per_cell(stub_extractor, tmp_path):
    for name, size in {"red": (40, 20), "blue": (10, 40)}.items():
        Image.new("RGB", size, name).save(tmp_path / f"{name}.png")
    project = Project.init(tmp_path / "p", tmp_path, "a")
    names = [Path(item.source).stem for item in project.query(2).items]
    sheet = np.array(Image.open(project.view(save=tmp_path / "sheet.png")))
    cells = dict(zip(names, np.hsplit(sheet, 2), strict=True))
    assert (cells["red"] == (255, 0, 0)).all(2).sum() == 200 * 100
    assert (cells["blue"] == (0, 0, 255)).all(2).sum() == 50 * 200


def test_small_grayscale_dataset_images_are_upscaled(tmp_path, caplog):
    items = [QueriedSample("s1", "train_7", 1)]
    batch = QueriedBatch(["a"], items, np.full((1, 28, 14, 1), 90, np.uint8))
    export_batch(batch, tmp_path, medium=PICTURES)
    preview = Image.open(tmp_path / "previews/s1.jpg")
    assert (preview.size, preview.getpixel((9, 9))) == ((192, 384), (90, 90, 90))
    assert not caplog.text
    with pytest.raises(InputError, match=r"batch\.samples must be uint8"):
        save_sheet(QueriedBatch(["a"], items, np.zeros((1, 64, 3))), tmp_path / "sheet.png")
