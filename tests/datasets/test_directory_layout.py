from pathlib import Path, PureWindowsPath

import pytest

from pc_osal.datasets.directory_layout import find_labeled_files
from pc_osal.errors import InputError

ROOT = Path("/data")


def label_directories(directories, classes=(), root=ROOT):
    """Return the class and the split of each labeled one of `directories`, which hold two files."""
    paths = {root / name / f"{index}.png": name for name in directories for index in range(2)}
    files = find_labeled_files(root, paths, classes)
    return {paths[file.path]: (file.class_name, file.split) for file in files}


@pytest.mark.parametrize("classes", [("cat", "dog"), ("car", "train"), ("cup", "test_tube")])
@pytest.mark.parametrize("are_classes_given", [False, True])
@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/{}", "test/{}"),
        ("{}/train", "{}/test"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("train/train/{}", "test/test/{}"),
        ("train/train/{}", "test/{}"),
        ("training_set/{}", "test_set/{}"),
        ("Training Data/{}", "Testing Data/{}"),
        ("TrainImages/{}", "TestImages/{}"),
        ("trainset/{}", "testset/{}"),
        ("1_train/{}", "2_test/{}"),
        ("train2017/{}", "test2015/{}"),
        ("trainval/{}", "TEST/{}"),
        ("asl_train/{}", "final-test/{}"),
        ("archive/pets/train/{}", "archive/pets/test/{}"),
        ("train_test_split/train/{}", "train_test_split/test/{}"),
        ("pets/{}/train", "pets/{}/test"),
        ("train/images/{}", "test/images/{}"),
        ("Final_Training/Images/{}", "Final_Test/Images/{}"),
        ("train/{}/images", "test/{}/2024/05"),
        ("{}/images/train", "{}/images/test"),
        ("{}/training_set", "{}/test_set"),
    ],
)
def test_split_layouts_give_classes_and_splits(train, test, classes, are_classes_given):
    expected = {
        pattern.format(name): (name, split)
        for pattern, split in ((train, "train"), (test, "test"))
        for name in classes
    }
    assert label_directories(expected, classes if are_classes_given else ()) == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("{}_train", "{}_test"),
        ("train/train_{}", "test/test_{}"),
        ("{0}/{0}_train", "{0}/{0}_test"),
    ],
)
def test_names_that_combine_class_and_split_are_separated(train, test):
    expected = {
        pattern.format(name): (name, split)
        for pattern, split in ((train, "train"), (test, "test"))
        for name in ("cat", "dog")
    }
    assert label_directories(expected) == expected


@pytest.mark.parametrize(
    "directories",
    [
        ["bus", "car", "train"],
        ["bullet_train", "cup", "test_tube", "valve"],
        ["bullet_train", "freight_train"],
        ["invalid", "valid"],
        ["hats", "masks"],
        ["+", "-", "-1", "1", "1_11", "11_1"],
        ["car/a1/models", "car/b2/models", "train/c3/models", "train/d4/models"],
        ["cat/2023", "cat/2024", "dog/2023", "dog/2024"],
        ["cat/persian", "cat/siamese", "dog/pug", "dog/husky"],
    ],
)
@pytest.mark.parametrize("wrapper", ["", "PetImages/", "archive/archive/"])
def test_class_names_are_not_parsed_as_splits(directories, wrapper):
    expected = {wrapper + name: (name.split("/")[0], None) for name in directories}
    assert label_directories(expected) == expected


@pytest.mark.parametrize(
    "unlabeled",
    ["seg_pred/seg_pred", "single_prediction", "unlabeled", "test", "test/test", "val/images", "."],
)
def test_unlabeled_directories_are_omitted(unlabeled):
    expected = {"train/cat": ("cat", "train"), "train/dog": ("dog", "train")}
    assert label_directories([*expected, unlabeled]) == expected


def test_masks_beside_images_are_omitted():
    expected = {"cat/images": ("cat", None), "dog/images": ("dog", None)}
    assert label_directories([*expected, "cat/masks", "dog/masks"]) == expected


@pytest.mark.parametrize(
    ("train", "test"),
    [("cat", "Cat"), ("night_stand", "Night Stand"), ("caf\xe9", "cafe\u0301"), ("7", "00007")],
)
def test_spellings_of_a_class_are_unified(train, test):
    labels = label_directories([f"test/{test}", "test/x", f"train/{train}", "train/x"])
    assert labels[f"test/{test}"] == (train, "test")


def test_given_classes_resolve_ambiguities():
    directories = ["cat/day", "cat/night", "dog/day", "dog/night"]
    assert label_directories(directories, ["cat", "dog"])["cat/day"] == ("cat", None)
    assert label_directories(directories[:2], ["cat"])["cat/day"] == ("cat", None)
    assert label_directories(["Night Stand", "test"], ["night_stand", "test"]) == {
        "Night Stand": ("night_stand", None),
        "test": ("test", None),
    }


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ("a/cat a/dog b/cat b/dog", r"ambiguous: its directories \(a, b\).*\(cat, dog\)"),
        ("train/cat train/dog final/cat final/dog", "final.cat.0.png is in no train or test"),
        ("f1/train/cat f1/test/dog f2/train/dog f2/test/cat", r"ambiguous.*\(f1, f2\)"),
        ("train/cat train/dog test/cat extra/cat", "extra.cat.0.png is in no train or test"),
        ("train/cat train/dog misc", "misc.0.png is in no train or test"),
        ("cat/train cat/test dog", "dog.0.png is in no train or test"),
        ("train/a train/b test_easy/a test_hard/a", "both named like the test split"),
        ("train/cat train/dog test/cats test/dog", "cats has no training directory"),
        ("train/box train/dog test/boxes test/dog", "boxes has no training directory"),
        ("learn/cat learn/dog exam/cat", "ambiguous"),
        ("train/cat train/dog extra/fox extra/owl", "extra.fox.0.png is in no train or test"),
        ("pets/cat/train pets/cat/test cars/van/train cars/van/test", "more than one level below"),
        ("train/f1/cat train/f2/cat test/cat", "no class in common"),
        ("A a b", "differ only in letter case"),
        ("cat dog test", "test is named like a split"),
    ],
)
def test_ambiguous_trees_are_rejected(directories, message):
    with pytest.raises(InputError, match=message):
        label_directories(directories.split())


@pytest.mark.parametrize("root", ["C:/", "C:/My Data", "//server/share/train"])
def test_windows_paths_are_labeled(root):
    expected = {"train\\cat": ("cat", "train"), "val\\cat": ("cat", "validation")}
    assert label_directories(expected, root=PureWindowsPath(root)) == expected
