import hashlib
import io
import pickle
import struct
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from torchvision import datasets

from image_osal import load_dataset
from image_osal.datasets import unknowns
from image_osal.datasets.loading import is_subset
from image_osal.datasets.standard_splits import get_standard_splits
from image_osal.datasets.unknowns import load_unknowns
from pc_osal.data import Dataset, Split
from pc_osal.errors import InputError
from pc_osal.evaluation.protocol import choose_known_classes
from pc_osal.settings import OpenSetSettings

DIGITS = list("0123456789")


def generate_pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def save_image(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)


def compute_md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def save_arrays(directory, images, classes=DIGITS):
    directory.mkdir(exist_ok=True)
    for split in ("train", "test"):
        labels = np.arange(len(images)) % len(classes)
        np.savez(directory / split, images=images, labels=labels, classes=classes)
    return directory


@pytest.fixture
def known_dataset():
    gray = generate_pixels(6, 28, 28, 1).repeat(3, 3)
    split = Split(gray, np.arange(6), list("abcdef"))
    return Dataset("mnist", DIGITS, split, split)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serve a directory on loopback, and use an empty cache directory."""
    directory = tmp_path / "served"
    directory.mkdir()
    monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)
    ) as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        yield directory, f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


@pytest.fixture
def cifar(tmp_path, monkeypatch):
    """Write a small CIFAR-10 in the release layout, and patch torchvision's checksums to match."""
    directory, images = tmp_path / "cifar-10-batches-py", generate_pixels(4, 32, 32, 3)
    directory.mkdir()
    batch = {"data": images.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [1, 0, 0, 1]}
    for name, listing in (("data_batch_1", "train_list"), ("test_batch", "test_list")):
        (directory / name).write_bytes(pickle.dumps(batch))
        monkeypatch.setattr(datasets.CIFAR10, listing, [[name, compute_md5(directory / name)]])
    (directory / "batches.meta").write_bytes(pickle.dumps({"label_names": ["cat", "dog"]}))
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", compute_md5(directory / "batches.meta"))
    return directory, images


def test_cifar_loads_from_release_directory_or_parent(cifar, monkeypatch):
    directory, images = cifar
    monkeypatch.chdir(directory)
    for root in (directory, directory.parent, "."):
        dataset = load_dataset("cifar10", root)
        np.testing.assert_array_equal(dataset.test.samples, images)
        assert (dataset.classes, dataset.train.labels.tolist()) == (["cat", "dog"], [1, 0, 0, 1])
    assert is_subset(dataset)


@pytest.mark.parametrize("name", ["data_batch_1", "test_batch", "batches.meta"])
def test_pickle_with_checksum_mismatch_is_not_loaded(cifar, tmp_path, name):
    class CreatesMarkerFile:
        def __reduce__(self):
            return Path.touch, (tmp_path / "opened",)

    (cifar[0] / name).write_bytes(pickle.dumps(CreatesMarkerFile()))
    with pytest.raises(InputError, match="differs from the published release"):
        load_dataset("cifar10", cifar[0])
    assert not (tmp_path / "opened").exists()


def test_torchvision_download_is_verified_atomic_and_cached(cifar, server, monkeypatch, tmp_path):
    archive = server[0] / datasets.CIFAR10.filename
    with tarfile.open(archive, "w:gz") as tar_file:
        tar_file.add(cifar[0], cifar[0].name)
    monkeypatch.setattr(datasets.CIFAR10, "url", f"{server[1]}/{archive.name}")
    with pytest.raises(InputError, match="Could not download cifar10"):
        load_dataset("cifar10")
    assert not list((tmp_path / "cache/downloads").iterdir())
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", compute_md5(archive))
    load_dataset("cifar10")
    archive.unlink()
    np.testing.assert_array_equal(load_dataset("cifar10").train.samples, cifar[1])


def test_mnist_is_read_from_its_raw_files(tmp_path):
    directory, images = tmp_path / "MNIST/raw", generate_pixels(3, 28, 28)
    directory.mkdir(parents=True)
    for prefix in ("train", "t10k"):
        header = struct.pack(">4I", 2051, 3, 28, 28)
        (directory / f"{prefix}-images-idx3-ubyte").write_bytes(header + images.tobytes())
        (directory / f"{prefix}-labels-idx1-ubyte").write_bytes(
            struct.pack(">2I3B", 2049, 3, 7, 0, 9)
        )
    dataset = load_dataset("mnist", tmp_path)
    np.testing.assert_array_equal(dataset.test.samples, images[..., None].repeat(3, 3))
    assert dataset.test.labels.tolist() == [7, 0, 9]
    (directory / "t10k-images-idx3-ubyte").write_bytes(header + bytes(100))
    with pytest.raises(InputError, match="t10k-images-idx3-ubyte: is truncated"):
        load_dataset("mnist", directory)


def test_svhn_label_ten_maps_to_digit_zero(tmp_path, monkeypatch):
    images = generate_pixels(2, 32, 32, 3)
    for split in ("train", "test"):
        path = tmp_path / f"{split}_32x32.mat"
        savemat(path, {"X": images.transpose(1, 2, 3, 0), "y": [[10], [3]]})
        monkeypatch.setitem(datasets.SVHN.split_list, split, ["", path.name, compute_md5(path)])
    dataset = load_dataset("svhn", tmp_path)
    np.testing.assert_array_equal(dataset.train.samples, images)
    assert [dataset.classes[label] for label in dataset.test.labels] == ["0", "3"]


@pytest.fixture
def tiny_imagenet(tmp_path):
    directory = tmp_path / "tiny-imagenet-200"
    for index, name in enumerate(["n02", "n01"]):
        gray = np.full((64, 64), 100 * (index + 1), np.uint8)
        save_image(directory / f"train/{name}/images/{name}_0.JPEG", gray)
        save_image(directory / f"val/images/val_{index}.JPEG", gray)
    save_image(directory / "test/images/test_0.JPEG", generate_pixels(64, 64, 3))
    lines = "val_0.JPEG\tn02\t0\t0\t63\t63\nval_1.JPEG\tn01\t0\t0\t63\t63\n"
    (directory / "val/val_annotations.txt").write_text(lines)
    return directory


def test_tinyimagenet_is_tested_on_its_annotated_validation_images(tiny_imagenet):
    (tiny_imagenet / "val/n01").mkdir()
    (tiny_imagenet / "val/images/val_1.JPEG").rename(tiny_imagenet / "val/n01/val_1.JPEG")
    for name, root in (
        ("tinyimagenet", tiny_imagenet.parent),
        ("tinyimagenet", tiny_imagenet),
        ("folder", tiny_imagenet),
    ):
        dataset = load_dataset(name, root)
        assert dataset.classes == ["n01", "n02"]
        assert (dataset.test.sources, dataset.test.labels.tolist()) == (["val_0", "val_1"], [1, 0])
        assert dataset.test.samples[:, 0, 0].tolist() == [[100] * 3, [200] * 3]


def test_incomplete_tinyimagenet_is_rejected(tiny_imagenet):
    (tiny_imagenet / "val/images/val_1.JPEG").unlink()
    with pytest.raises(InputError, match=r"(?s)incomplete.*val_1\.JPEG"):
        load_dataset("tinyimagenet", tiny_imagenet)
    (tiny_imagenet / "val/val_annotations.txt").write_text("")
    with pytest.raises(InputError, match="no readable test images"):
        load_dataset("tinyimagenet", tiny_imagenet)


def test_class_directories_of_mixed_files_hold_out_test_fraction(tmp_path, caplog):
    for index in range(10):
        name = "ab"[index % 2]
        save_image(
            tmp_path / name / f"{index}.png",
            generate_pixels(9 + index, 30, 3 + index % 2, seed=index),
        )
    (tmp_path / "a/broken.jpg").write_text("not a picture")
    dataset = load_dataset("folder", tmp_path, size=16)
    assert dataset.train.samples.shape == (8, 16, 16, 3)
    assert dataset.test.labels.tolist() == [0, 1]
    assert "broken.jpg" in caplog.text


@pytest.mark.parametrize(
    "convert",
    [
        lambda gray: gray,
        lambda gray: gray[..., None],
        lambda gray: gray[:, None].repeat(3, 1),
        lambda gray: gray / 255,
        lambda gray: gray.astype(np.int64),
    ],
)
def test_array_layouts_and_dtypes_load_as_equal_images(tmp_path, convert):
    gray = generate_pixels(10, 8, 9)
    dataset = load_dataset("folder", save_arrays(tmp_path, convert(gray)))
    np.testing.assert_array_equal(dataset.train.samples, gray[..., None].repeat(3, 3))
    assert dataset.train.samples.dtype == np.uint8


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (generate_pixels(10, 64), "expected"),
        (generate_pixels(10, 8, 8) - 100.0, "without normalization"),
        (np.full((10, 8, 8), np.nan), "pixel values"),
        (generate_pixels(10, 8, 8).astype(object), "pickled"),
    ],
)
def test_invalid_image_array_error_names_file_and_cause(tmp_path, images, cause):
    with pytest.raises(InputError, match=f"train.npz: .*{cause}"):
        load_dataset("folder", save_arrays(tmp_path, images))


def test_named_dataset_rejects_arrays_of_another_dataset(tmp_path):
    save_arrays(tmp_path / "mnist", generate_pixels(10, 28, 28))
    assert load_dataset("mnist", tmp_path).classes == DIGITS
    with pytest.raises(InputError, match="are not cifar10"):
        load_dataset("cifar10", tmp_path / "mnist")
    with pytest.raises(InputError, match="no release of svhn"):
        load_dataset("svhn", tmp_path)


def test_fixed_splits_use_standard_splits_if_available(tmp_path):
    def get_known_classes(name, directory, ratio):
        settings = OpenSetSettings(known_ratio=ratio, split=1)
        return "".join(choose_known_classes(load_dataset(name, directory), settings))

    mnist = save_arrays(tmp_path / "mnist", generate_pixels(10, 28, 28))
    assert (
        get_known_classes("mnist", mnist, 0.6)
        == get_known_classes("folder", mnist, 0.6)
        == "023469"
    )
    assert (
        get_known_classes("svhn", save_arrays(tmp_path / "svhn", generate_pixels(10, 32, 32)), 0.6)
        == "235678"
    )
    assert len(get_known_classes("mnist", mnist, 0.3)) == 3
    assert get_standard_splits("tinyimagenet", ["n01443537"]) == {}


def test_cifar_plus_ten_on_the_real_subsets(real_data, known_dataset):
    root, settings = real_data / "images", OpenSetSettings(known_ratio=0.4, split=4)
    classes = choose_known_classes(load_dataset("cifar10", root), settings)
    assert classes == ["airplane", "automobile", "ship", "truck"]
    unknown_dataset = load_unknowns(known_dataset, settings, "cifar100", root, classes=10)
    assert set(unknown_dataset.test.labels) == {33, 2, 3, 97, 46, 21, 64, 63, 88, 43}


def test_unknown_class_subset_is_resized_to_known_size(known_dataset):
    unknown_dataset = load_unknowns(known_dataset, OpenSetSettings(), "demo", classes=3)
    assert len(set(unknown_dataset.test.labels)) == 3
    assert unknown_dataset.test.samples.shape == (120, 28, 28, 3)


def test_noise_is_uniform_and_mnist_noise_overlays_digits(known_dataset):
    noise, mixed = (
        load_unknowns(known_dataset, OpenSetSettings(), name).test.samples
        for name in ("noise", "mnist_noise")
    )
    assert (noise == noise[..., :1]).all()
    np.testing.assert_allclose(np.quantile(noise, [0, 0.25, 0.5, 1]), [0, 64, 128, 255], atol=5)
    np.testing.assert_array_equal(mixed, np.maximum(noise, known_dataset.test.samples))


def test_omniglot_is_inverted_and_limited_to_known_test_count(known_dataset, tmp_path):
    glyph = np.full((105, 105), 255, np.uint8)
    glyph[40:60] = 0
    for index in range(8):
        save_image(tmp_path / f"files/omniglot-py/images_evaluation/Angelic/c01/{index}.png", glyph)
    save_arrays(tmp_path / "omniglot", np.stack([glyph] * 8))
    for root in (tmp_path / "files", tmp_path, tmp_path / "omniglot"):
        images = load_unknowns(known_dataset, OpenSetSettings(), "omniglot", root).test.samples
        assert images.shape == (6, 28, 28, 3)
        assert (images[:, 0].max(), images[:, 13].min()) == (0, 255)
    with pytest.raises(InputError, match="no release of omniglot"):
        load_unknowns(
            known_dataset, OpenSetSettings(), "omniglot", save_arrays(tmp_path / "mnist", glyph)
        )


def test_cropped_dataset_is_downloaded_and_border_is_removed(known_dataset, server, monkeypatch):
    buffer = io.BytesIO()
    Image.fromarray(np.pad(np.full((32, 32), 200, np.uint8), 2)).save(buffer, "png")
    archive, member = server[0] / "LSUN.tar.gz", tarfile.TarInfo("LSUN/test/0.png")
    member.size = buffer.tell()
    with tarfile.open(archive, "w:gz") as tar_file:
        tar_file.addfile(member, io.BytesIO(buffer.getvalue()))
    url = f"{server[1]}/{archive.name}"
    monkeypatch.setitem(unknowns.PHOTO_SETS, "lsun_crop", (url, "0" * 32, "LSUN/test"))
    with pytest.raises(InputError, match="Could not download lsun_crop"):
        load_unknowns(known_dataset, OpenSetSettings(), "lsun_crop")
    monkeypatch.setitem(unknowns.PHOTO_SETS, "lsun_crop", (url, compute_md5(archive), "LSUN/test"))
    assert (load_unknowns(known_dataset, OpenSetSettings(), "lsun_crop").test.samples == 200).all()
