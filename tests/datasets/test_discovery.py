import numpy as np
import pytest
from PIL import Image

import image_osal
import pc_osal
from image_osal.reading import IMAGE_FORMATS
from pc_osal.clouds.file_formats import get_shape_formats
from pc_osal.datasets.discovery import discover_files
from pc_osal.errors import InputError


def create_files(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def describe_unread_files(root, formats):
    return "".join(formats.format_unread_files(discover_files([root, root], formats).unread))


def write_clouds(root, directories):
    generator = np.random.default_rng(0)
    for directory in directories.split():
        (root / directory).mkdir(parents=True)
        for index in range(2):
            np.save(root / directory / f"{index}.npy", generator.random((50, 3)))


def test_unread_shapes_are_counted_by_extension_without_side_files(tmp_path):
    create_files(
        tmp_path, "a.obj a.mtl a.json textures/wood.PNG Thumbs.db README.md LICENSE .git/x"
    )
    create_files(tmp_path, "b.blend deep/c.BLEND d.SLDPRT e.ply.gz f.7z scene.json part")
    assert describe_unread_files(tmp_path, get_shape_formats()).splitlines() == [
        "Did not read 7 files, by extension:",
        "  2 .blend (such as 'b.blend'): convert shapes to PLY, OBJ, STL or GLB",
        "  1 without an extension (such as 'part'): convert shapes to PLY, OBJ, STL or GLB",
        "  1 .7z (such as 'f.7z'): unpack first",
        "  1 .json (such as 'scene.json'): convert shapes to PLY, OBJ, STL or GLB",
        "  1 .ply.gz (such as 'e.ply.gz'): unpack first",
        "  1 .sldprt (such as 'd.SLDPRT'): export as STEP or STL from the CAD program",
    ]


def test_missing_extra_is_reported(tmp_path, monkeypatch):
    monkeypatch.setattr("pc_osal.clouds.formats.catalog.find_spec", lambda name: None)
    create_files(tmp_path, "a.obj b.fbx")
    message = describe_unread_files(tmp_path, get_shape_formats())
    assert "1 .fbx" in message
    assert "pc-osal[formats]" in message


def test_unread_images_are_counted_without_side_files(tmp_path):
    create_files(tmp_path, "a.tif a.tfw a.tif.aux.xml a.xmp labels/a.txt b.psd c.HEIC")
    assert describe_unread_files(tmp_path, IMAGE_FORMATS).splitlines() == [
        "Did not read 2 files, by extension:",
        "  1 .heic (such as 'c.HEIC'): convert images to JPEG, PNG or TIFF",
        "  1 .psd (such as 'b.psd'): convert images to JPEG, PNG or TIFF",
    ]


def test_init_add_and_predict_report_unread_files(tmp_path):
    data = tmp_path / "data"
    write_clouds(data, "seg_train/seg_train/bed seg_train/seg_train/cup seg_pred/seg_pred")
    create_files(data, "a.blend")
    project = pc_osal.Project.init(data / "project", data, labeled=data, up_axis="z")
    assert (project.status().classes, project.status().samples) == ({"bed": 2, "cup": 2}, 6)
    for report in (project.init_report, project.add(data), project.predict(data)):
        assert "Did not read 1 file, by extension:\n  1 .blend" in str(report)


def test_a_pool_without_readable_files_names_their_extensions(tmp_path):
    create_files(tmp_path, "pool/a.png")
    with pytest.raises(InputError, match=r"1 \.png .*image-osal"):
        pc_osal.Project.init(tmp_path / "project", tmp_path / "pool", "cup")


def test_a_single_labeled_subdirectory_requires_classes(tmp_path):
    write_clouds(tmp_path, "data/chair/office data/chair/dining")
    with pytest.raises(InputError, match=r"ambiguous.*'chair'.*'dining'.*--classes"):
        pc_osal.Project.init(tmp_path / "project", [], labeled=tmp_path / "data")
    for classes, expected in (
        ("chair", {"chair": 4}),
        ("office,dining", {"office": 2, "dining": 2}),
    ):
        project = pc_osal.Project.init(
            tmp_path / classes, [], classes, labeled=tmp_path / "data", up_axis="z"
        )
        assert project.status().classes == expected


def test_load_dataset_logs_unread_and_unlabeled_files(tmp_path, caplog):
    for index, name in enumerate(["train/cat", "train/dog", "eval/cat", "val/cat", "pred"]):
        (tmp_path / name).mkdir(parents=True)
        Image.new("L", (4, 4), index).save(tmp_path / name / "a.png")
    create_files(tmp_path, "train/cat/b.psd")
    dataset = image_osal.load_dataset("folder", tmp_path, 4)
    assert (dataset.classes, dataset.test.samples.max()) == (["cat", "dog"], 2)
    for text in ("1 .psd", "no class directory: 1", "Skipped the validation"):
        assert text in caplog.text


def test_load_dataset_rejects_splits_without_a_common_class(tmp_path):
    write_clouds(tmp_path, "train/bed train/cup test/unknown")
    with pytest.raises(InputError, match="no class in common"):
        pc_osal.load_dataset("folder", tmp_path)
