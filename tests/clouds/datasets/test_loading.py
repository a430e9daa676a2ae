import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from pc_osal.clouds.datasets.loading import load_dataset
from pc_osal.clouds.datasets.modelnet import MODELNET10_CLASSES
from pc_osal.clouds.geometry import normalize, turn_z_up
from pc_osal.clouds.reading import read_cloud
from pc_osal.errors import InputError

CLASSES = ["airplane", "chair", "night_stand"]
IDS = {
    "train": ["airplane_0001", "chair_0001", "chair_0002", "night_stand_0001"],
    "test": ["airplane_0002", "chair_0003", "night_stand_0002"],
}
LABELS = {"train": [0, 1, 1, 2], "test": [0, 1, 2]}


def create_tall_clouds(up_axis, *shape):
    """Return clouds that are 5 times as long along `up_axis` as along the other axes."""
    extents = [5 if axis == up_axis else 1 for axis in "xyz"]
    return np.random.default_rng(0).random((*shape, 3)) * extents


def assert_upright(dataset):
    for split in (dataset.train, dataset.test):
        assert split.samples.dtype == np.float32
        assert split.labels.dtype == np.int64
        assert (np.ptp(split.samples, axis=1).argmax(axis=1) == 2).all()
        np.testing.assert_allclose(np.linalg.norm(split.samples, axis=2).max(axis=1), 1, atol=1e-6)


def save_h5(path, up_axis=None, **arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(arrays)
        if up_axis:
            file.attrs["up_axis"] = up_axis


@pytest.fixture
def write_release(write_file, create_box_off, format_rows, tmp_path):
    """Return a function that writes a small ModelNet40 in a layout and returns its directory."""

    def write_meshes(split, ids):
        for name in ids:
            write_file(f"ModelNet40/{name[:-5]}/{split}/{name}.off", create_box_off(1, 1, 5))
        write_file("ModelNet40/__MACOSX/chair/train/._chair_0001.off", "junk")

    def write_resampled(split, ids):
        write_file(f"modelnet40_normal_resampled/modelnet40_{split}.txt", "\n".join(ids))
        for name in ids:
            text = format_rows(
                np.hstack([create_tall_clouds("y", 300), create_tall_clouds("x", 300)]), ","
            )
            write_file(f"modelnet40_normal_resampled/{name[:-5]}/{name}.txt", text)

    def write_hdf5(split, ids):
        directory = "modelnet40_ply_hdf5_2048"
        write_file(f"{directory}/shape_names.txt", "\n".join(CLASSES))
        listed = [f"data/{directory}/ply_data_{split}{part}.h5" for part in (0, 1)]
        write_file(f"{directory}/{split}_files.txt", "\n".join(listed))
        for part, rows in enumerate([slice(2), slice(2, None)]):
            labels = np.array(LABELS[split][rows], np.uint8)[:, None]
            path = tmp_path / directory / f"ply_data_{split}{part}.h5"
            count = len(labels)
            save_h5(
                path,
                data=create_tall_clouds("y", count, 128),
                normal=create_tall_clouds("x", count, 128),
                label=labels,
            )
            names = [f"{name[:-5]}/{name}.ply" for name in ids[rows]]
            write_file(f"{directory}/ply_data_{split}_{part}_id2file.json", json.dumps(names))

    def write_arrays(split, ids):
        write_file("modelnet40/shape_names.txt", "\n".join(CLASSES))
        data, names = create_tall_clouds("x", len(ids), 64).astype(np.float16), np.array(ids, "S")
        save_h5(
            tmp_path / f"modelnet40/{split}.h5", "x", data=data, label=LABELS[split], name=names
        )

    def write_layout(layout):
        writers = {
            "meshes": write_meshes,
            "resampled": write_resampled,
            "hdf5": write_hdf5,
            "arrays": write_arrays,
        }
        for split, ids in IDS.items():
            writers[layout](split, ids)
        return next(tmp_path.iterdir())

    return write_layout


@pytest.mark.parametrize(
    ("layout", "up_axis"), [("meshes", "z"), ("resampled", "y"), ("hdf5", "y"), ("arrays", "x")]
)
def test_every_modelnet_release_gives_the_same_data_set(layout, up_axis, write_release):
    root = write_release(layout)
    for directory in (root, root.parent):
        dataset = load_dataset("modelnet40", directory, num_points=64)
        assert (dataset.classes, dataset.up_axis, dataset.synthetic) == (CLASSES, up_axis, False)
        assert {"train": dataset.train.sources, "test": dataset.test.sources} == IDS
        assert [dataset.train.labels.tolist(), dataset.test.labels.tolist()] == [*LABELS.values()]
        assert_upright(dataset)
    modelnet10 = load_dataset("modelnet10", root, num_points=64)
    assert (modelnet10.classes, modelnet10.train.labels.tolist()) == (CLASSES[1:], [0, 0, 1])
    np.testing.assert_array_equal(modelnet10.test.samples, dataset.test.samples[1:])


@pytest.mark.parametrize(
    ("layout", "missing_file"),
    [
        ("resampled", "chair/chair_0002.txt"),
        ("hdf5", "ply_data_train1.h5"),
        ("hdf5", "shape_names.txt"),
        ("arrays", "test.h5"),
    ],
)
def test_incomplete_release_is_rejected(layout, missing_file, write_release):
    root = write_release(layout)
    (root / missing_file).unlink()
    with pytest.raises(InputError, match=missing_file):
        load_dataset("modelnet40", root, num_points=64)


def test_invalid_mesh_fails_modelnet_but_is_skipped_in_a_custom_data_set(
    write_release, write_file, caplog
):
    root = write_release("meshes")
    write_file("ModelNet40/chair/train/chair_0002.off", "OFF\n8 12 0\n0 0 0\n")
    with pytest.raises(InputError, match=r"chair_0002\.off: is truncated"):
        load_dataset("modelnet40", root)
    assert load_dataset("folder", root, "z").train.labels.tolist() == [0, 1, 2]
    assert "chair_0002.off: is truncated" in caplog.text


def test_modelnet10_is_rejected_as_modelnet40(write_file, create_box_off, tmp_path):
    for name in MODELNET10_CLASSES:
        for split in IDS:
            write_file(f"{name}/{split}/{name}_{split}.off", create_box_off(1, 1, 1))
    with pytest.raises(InputError, match="Use data=modelnet10"):
        load_dataset("modelnet40", tmp_path)


def test_explicit_up_axis_overrides_the_release(write_release):
    dataset = load_dataset("modelnet40", write_release("hdf5"), "none", 64)
    assert dataset.up_axis == "none"
    np.testing.assert_array_equal(dataset.train.samples[0], normalize(create_tall_clouds("y", 64)))


def test_root_selects_the_scanobjectnn_variant(tmp_path):
    variants = {"main_split/{}.h5": 2, "main_split_nobg/{}.h5": 3}
    variants["main_split/{}_augmentedrot_scale75.h5"] = 4
    for pattern, count in variants.items():
        for split in ("training", "test"):
            path = tmp_path / "h5_files" / pattern.format(f"{split}_objectdataset")
            labels = [4, 14, 4, 4][:count]
            save_h5(
                path,
                data=create_tall_clouds("y", count, 128),
                label=labels,
                mask=np.ones((count, 128)),
            )
    hardest = "h5_files/main_split/training_objectdataset_augmentedrot_scale75.h5"
    for root, count in [(".", 2), ("h5_files", 2), ("h5_files/main_split_nobg", 3), (hardest, 4)]:
        dataset = load_dataset("scanobjectnn", tmp_path / root, num_points=64)
        assert dataset.classes == ["chair", "toilet"]
        assert len(dataset.train.samples) == len(dataset.test.samples) == count
        assert_upright(dataset)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("{}/train", "{}/test"),
        ("Train/{}", "TEST/{}"),
        ("training/{}/2024", "val/{}"),
    ],
)
def test_split_directory_layouts_are_recognized(train, test, write_file, create_box_off, tmp_path):
    write_file("labels.csv", "name,class\n")
    paths = {
        directory: [
            write_file(f"{directory.format(name)}/a.off", create_box_off(1, 5, 1))
            for name in ("bed", "cup")
        ]
        for directory in (train, test)
    }
    dataset = load_dataset("folder", tmp_path, "y")
    assert (dataset.classes, dataset.test.labels.tolist()) == (["bed", "cup"], [0, 1])
    assert dataset.train.sources == [str(path) for path in paths[train]]
    assert dataset.test.sources == [str(path) for path in paths[test]]
    np.testing.assert_array_equal(
        dataset.test.samples[0], turn_z_up(read_cloud(paths[test][0]), "y")
    )


def test_class_directories_hold_out_a_fraction_and_keep_duplicates_together(
    write_file, create_box_off, tmp_path
):
    for size in range(1, 11):
        for copy in "ab":
            write_file(f"first/chair/{size}{copy}.off", create_box_off(1, 1, size))
        write_file(f"first/table/{size}.off", create_box_off(size, 2, 1))
    write_file("first/rare/only.off", create_box_off(7, 7, 1))
    dataset = load_dataset("folder", tmp_path / "first", "z", 32)
    assert np.bincount(dataset.train.labels).tolist() == [16, 1, 8]
    assert np.bincount(dataset.test.labels).tolist() == [4, 0, 2]
    training_clouds = {cloud.tobytes() for cloud in dataset.train.samples}
    assert not training_clouds & {cloud.tobytes() for cloud in dataset.test.samples}
    moved = load_dataset("folder", shutil.move(tmp_path / "first", tmp_path / "second"), "z", 32)
    np.testing.assert_array_equal(moved.test.samples, dataset.test.samples)


def test_directory_without_up_axis_is_rotated_by_the_estimate(
    write_file, create_box_off, tmp_path, monkeypatch
):
    monkeypatch.setattr("pc_osal.clouds.up_axis.guess_up_axis", lambda clouds: "y")
    for name in ("a", "b"):
        write_file(f"bed/{name}.off", create_box_off(1, 5 + (name == "b"), 1))
    dataset = load_dataset("folder", tmp_path, num_points=64)
    assert dataset.up_axis == "y"
    assert_upright(dataset)


@pytest.mark.parametrize(
    ("arrays", "classes", "labels"),
    [
        ({"labels": [10, 2, 10]}, ["2", "10"], [1, 0, 1]),
        ({"label": ["cup", "bed", "cup"]}, ["bed", "cup"], [1, 0, 1]),
        ({"label": [0.0, 2.0, 0.0], "classes": ["z", "unused", "a"]}, ["z", "a"], [0, 1, 0]),
    ],
)
def test_array_labels_map_to_classes(arrays, classes, labels, tmp_path):
    for split in IDS:
        np.savez(
            tmp_path / f"{split}.npz", points=create_tall_clouds("y", 3, 40), up_axis="Y", **arrays
        )
    dataset = load_dataset("folder", tmp_path, num_points=64)
    assert (dataset.classes, dataset.train.labels.tolist()) == (classes, labels)
    assert dataset.test.sources[2] == f"{tmp_path / 'test.npz'}#2"
    assert_upright(dataset)


def test_invalid_array_rows_are_skipped_with_their_labels(tmp_path, caplog):
    clouds = create_tall_clouds("z", 4, 64)
    clouds[1], clouds[2, 5] = 0, np.nan
    for split in IDS:
        save_h5(tmp_path / f"{split}.h5", "z", data=clouds, label=[0, 1, 2, 1])
    dataset = load_dataset("folder", tmp_path, num_points=64)
    assert dataset.train.labels.tolist() == [0, 2, 1]
    assert "row 1 is degenerate" in caplog.text
    assert_upright(dataset)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({}, "no array named 'label'"),
        ({"label": [0, 1]}, "3 clouds but 2 labels"),
        ({"label": [0, 0.5, 1]}, "neither whole numbers nor names"),
        ({"label": [1, 2, 2], "classes": ["a", "b"]}, "label 2, but the 2 listed classes"),
        ({"label": np.array([{}, {}, {}])}, "pickled"),
        ({"label": [0, 1, 1], "up_axis": "up"}, "up_axis 'up'"),
    ],
)
def test_invalid_array_files_report_the_cause(arrays, cause, tmp_path):
    for split in IDS:
        np.savez(tmp_path / f"{split}.npz", data=create_tall_clouds("z", 3, 8), **arrays)
    with pytest.raises(InputError, match=f"train.npz: .*{cause}"):
        load_dataset("folder", tmp_path)


@pytest.mark.parametrize(
    ("name", "files", "root", "cause"),
    [
        ("modelnet4", [], None, "Did you mean 'modelnet40'"),
        ("folder", [], None, "requires data.root"),
        ("scanobjectnn", [], None, "terms of use"),
        ("scanobjectnn", [], ".", "Found no training_objectdataset.h5"),
        ("demo", [], ".", "would ignore data.root"),
        ("modelnet40", [], "gone", "does not exist"),
        ("modelnet40", [], ".", "holds no release"),
        ("modelnet40", ["a.zip"], "a.zip", "unpack it"),
        ("modelnet40", ["bed/train/a.off"], ".", "no test shapes"),
        ("folder", ["a.off"], ".", "no class directories"),
        ("folder", ["bed/train/a.off", "cup/a.off"], ".", r"cup/a\.off is in no train or test"),
        ("folder", ["bed/a.off", "cup/a.off"], ".", "no readable test shapes"),
    ],
)
def test_invalid_arguments_report_the_cause(
    name, files, root, cause, write_file, create_box_off, tmp_path
):
    for file in files:
        write_file(file, create_box_off(1, 1, 1))
    with pytest.raises(InputError, match=cause):
        load_dataset(name, root and tmp_path / root)


def test_arrays_and_demo_load_without_optional_dependencies(write_release):
    blocked_modules = "torch trimesh laspy lzf joblib pooch tqdm scipy open3d mapbox_earcut"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys('{blocked_modules}'.split()))\n"
        "from pc_osal.clouds.datasets.loading import load_dataset\n"
        "assert len(load_dataset('modelnet40', sys.argv[1]).classes) == 3\n"
        "assert load_dataset('demo', num_points=16).synthetic"
    )
    assert subprocess.run([sys.executable, "-c", script, write_release("arrays")]).returncode == 0


def test_real_modelnet_has_the_published_split_sizes(real_data):
    for name, sizes in [("modelnet40", (40, 9843, 2468)), ("modelnet10", (10, 3991, 908))]:
        dataset = load_dataset(name, real_data / "modelnet40")
        assert (
            len(dataset.classes),
            len(dataset.train.samples),
            len(dataset.test.samples),
        ) == sizes
        class_names = [dataset.classes[label] for label in dataset.test.labels]
        assert class_names == [source.rpartition("_")[0] for source in dataset.test.sources]


def test_real_releases_have_the_same_orientation(real_data, tmp_path, write_file):
    """The same two shapes, as resampled text and as arrays, have the same z quantiles."""
    ids = {"train": "bathtub_0001", "test": "airplane_0627"}
    for split, name in ids.items():
        source = real_data / f"formats/modelnet40_normal_resampled/{name[:-5]}/{name}.txt"
        write_file(f"{name[:-5]}/{name}.txt", source.read_bytes())
        write_file(f"modelnet40_{split}.txt", name)
    resampled = load_dataset("modelnet40", tmp_path)
    arrays = load_dataset("modelnet40", real_data / "modelnet40")
    for split, name in ids.items():
        reference = getattr(arrays, split)
        clouds = (
            getattr(resampled, split).samples[0],
            reference.samples[reference.sources.index(name)],
        )
        heights = [np.quantile(cloud[:, 2], [0, 0.1, 0.5, 0.9, 1]) for cloud in clouds]
        np.testing.assert_allclose(*heights, atol=0.06)
