"""Inference of each file's class and split from a directory tree.

A name alone does not decide: `train` is also a vehicle, and `test_tube` a class. Each level of the
tree is therefore classified as a whole, and a tree with two plausible readings is rejected.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from pc_osal.datasets.directory_names import (
    UNLABELED,
    SplitName,
    is_annotation_name,
    is_container_name,
    normalize_class_name,
    parse_split_name,
)
from pc_osal.errors import InputError
from pc_osal.runtime.messages import format_names

TEST_SPLITS = ("test", "evaluation", "validation")
"""In order of preference."""

_MIN_NAME_SIMILARITY = 0.8
_DATE_PATTERN = re.compile(r"(19|20)\d\d([-_.]?\d\d){0,2}")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledFile:
    path: Path
    class_name: str
    split: str | None
    """`train` or one of `TEST_SPLITS`; None if the path has no split directory."""


def find_labeled_files(
    root: Path, paths: Iterable[Path], classes: Collection[str] = ()
) -> list[LabeledFile]:
    """Label the `paths` in `<class>/<split>/`, `<split>/<class>/` or `<class>/` under `root`.

    Directories that only wrap a level are skipped. Files without a class are omitted, and the
    others keep their order.

    Args:
        classes: Names that are known to be classes. They resolve ambiguities and fix the spelling.

    Raises:
        InputError: If the classes or the splits are ambiguous.
    """
    paths = list(paths)
    known_keys = set(map(normalize_class_name, classes))
    groups = _find_groups(_build_tree(root, paths), known_keys)
    groups = [group for group in groups if group.split != UNLABELED]
    spellings = _unify_spellings(groups, classes)
    _require_common_class(groups, known_keys)
    files = {
        path: LabeledFile(path, spellings[group.class_name], group.split)
        for group in groups
        for path in group.directory.iterate_files()
    }
    return [files[path] for path in paths if path in files]


@dataclass(eq=False)
class _Directory:
    path: Path
    files: list[Path] = field(default_factory=list)
    children: list["_Directory"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def key(self) -> str:
        return normalize_class_name(self.name)

    def iterate_files(self) -> Iterator[Path]:
        yield from self.files
        for child in self.children:
            yield from child.iterate_files()

    def count_files(self) -> int:
        return len(self.files) + sum(child.count_files() for child in self.children)

    def contains_any(self, keys: set[str]) -> bool:
        """Return whether a directory at any depth below this one has one of `keys`."""
        return any(child.key in keys or child.contains_any(keys) for child in self.children)

    def get_candidate_classes(self) -> set[str]:
        """Return the keys of the children that are not a date, a container or a single object."""
        return {
            child.key
            for child in self.children
            if not is_container_name(child.name)
            and not _DATE_PATTERN.fullmatch(child.name)
            and not (re.search(r"\d", child.name) and child.count_files() == 1)
        }


class _Group(NamedTuple):
    directory: _Directory
    class_name: str
    split: str | None


def _build_tree(root: Path, paths: list[Path]) -> _Directory:
    directories: dict[tuple[str, ...], _Directory] = {(): _Directory(root)}

    def get_directory(parts: tuple[str, ...]) -> _Directory:
        if parts not in directories:
            directories[parts] = _Directory(root.joinpath(*parts))
            get_directory(parts[:-1]).children.append(directories[parts])
        return directories[parts]

    for path in paths:
        get_directory(path.parts[len(root.parts) : -1]).files.append(path)
    for directory in directories.values():
        kept = [child for child in directory.children if not is_annotation_name(child.name)]
        # Beside `images` alone, `masks` holds no samples. Beside `hats`, it is a class.
        if kept and all(is_container_name(child.name) for child in kept):
            directory.children = kept
    for directory in directories.values():
        match directory.children:  # As in `cat/images/train`.
            case [child] if is_container_name(child.name) and _has_split_children(child):
                directory.children = child.children
    return directories[()]


def _find_groups(parent: _Directory, known_keys: set[str]) -> list[_Group]:
    children = parent.children
    splits = {
        child: name
        for child in children
        if (name := parse_split_name(child.name))
        and (child.key not in known_keys or child.contains_any(known_keys))
    }
    split_classes = [child for child in children if _has_split_children(child)]
    if len(children) == 1 and not splits and _is_wrapper(children[0], known_keys):
        return _find_groups(children[0], known_keys)
    is_class_level = len(split_classes) == len(children) > len(splits)
    if not is_class_level and _is_split_level(children, splits):
        return _find_groups_in_splits(parent, splits, known_keys)
    if split_classes:
        groups = _find_groups_in_classes(parent)
    else:
        for child, name in splits.items():
            # Of the splits' names, only these two are also plausible as classes.
            if (
                not name.remainder
                and name.split != UNLABELED
                and child.key not in ("train", "valid")
            ):
                raise InputError(
                    f"{child.path} is named like a split, but the directories beside it are "
                    f"classes. Rename it if it is a class, or move it out of {parent.path}."
                )
        groups = [
            _Group(child, child.name, None)
            for child in children
            if splits.get(child) != (UNLABELED, "")
        ]
    if known_keys.isdisjoint(child.key for child in children):
        _require_no_nested_splits([group.directory for group in groups if group.split is None])
        if repetition := _describe_repeated_subdirectories(groups):
            raise InputError(
                f"The classes of {parent.path} are ambiguous: {repetition}. If the subdirectories "
                "are the classes, specify one of the directories, or rename the directories to "
                "train and test. Otherwise, arrange the files as train/<class>/."
            )
    return groups


def _is_wrapper(directory: _Directory, known_keys: set[str]) -> bool:
    """Return whether `directory`, which has no sibling, contains the classes and is not one."""
    if directory.key in known_keys or 2 * len(directory.files) >= directory.count_files():
        return False
    children = directory.children
    if _has_split_children(directory):
        return any(child.children for child in children)
    if len(children) == 1:
        return children[0].key in known_keys or _is_wrapper(children[0], known_keys)
    return True


def _has_split_children(directory: _Directory) -> bool:
    names = [parse_split_name(child.name) for child in directory.children]
    is_plain = all(name and not name.remainder and name.split != UNLABELED for name in names)
    return bool(names) and (is_plain or _has_train_and_test(filter(None, names)))


def _has_train_and_test(names: Iterable[SplitName]) -> bool:
    """Return whether `names` has a pair such as `seg_train` and `seg_test`."""
    keys = {(name.split, re.sub(r"[\d\W_]", "", name.remainder.casefold())) for name in names}
    return any(("train", remainder) in keys for split, remainder in keys if split in TEST_SPLITS)


def _is_split_level(children: list[_Directory], splits: dict[_Directory, SplitName]) -> bool:
    if _has_train_and_test(splits.values()):
        return True
    with_classes = [
        name
        for child, name in splits.items()
        if name.split != UNLABELED
        and child.count_files() > 2 * len(child.files)
        and (len(splits) == len(children) or child.get_candidate_classes())
    ]
    if len(splits) == len(children):
        return bool(with_classes) or not any(name.remainder for name in splits.values())
    # Among directories that all have numbered objects, as in ShapeNet, `train` is a class.
    if {*with_classes} == {("train", "")} and all(
        child.children and all(re.search(r"\d", item.name) for item in child.children)
        for child in children
    ):
        return False
    return any(not name.remainder for name in with_classes)


def _find_groups_in_splits(
    parent: _Directory, splits: dict[_Directory, SplitName], known_keys: set[str]
) -> list[_Group]:
    if other := next((child for child in parent.children if child not in splits), None):
        raise _create_missing_split_error(parent, next(other.iterate_files()), next(iter(splits)))
    train_remainders = {name.remainder for name in splits.values() if name.split == "train"}
    if len(train_remainders) > 1 and not any(child.children for child in splits):
        # As in `cat_train`, `cat_test`, `dog_train` and `dog_test`.
        return [
            _Group(child, name.remainder, name.split)
            for child, name in splits.items()
            if name.remainder
        ]
    groups: list[_Group] = []
    first_by_split: dict[str, _Directory] = {}
    for child, (split, remainder) in sorted(
        splits.items(), key=lambda item: item[1].split != "train"
    ):
        class_keys = known_keys | {normalize_class_name(group.class_name) for group in groups}
        if split == UNLABELED or not (found := _find_classes_in_split(child, split, class_keys)):
            continue
        first = first_by_split.setdefault(split, child)
        if splits[first].remainder != remainder:
            raise InputError(
                f"{first.path} and {child.path} are both named like the {split} split; expected "
                f"one. Merge them, or move one out of {parent.path}."
            )
        if split == "train" and (repetition := _describe_repeated_subdirectories(found)):
            _log.warning("The first level of %s holds the classes, but %s.", child.path, repetition)
        groups += found
    return groups


def _find_classes_in_split(directory: _Directory, split: str, class_keys: set[str]) -> list[_Group]:
    while len(directory.children) == 1:
        child = directory.children[0]
        if child.key in class_keys and not child.contains_any(class_keys):
            break
        name = parse_split_name(child.name)
        is_repeated = child.key == directory.key or (name and name.split == split)
        if not (is_repeated or is_container_name(child.name) or _is_wrapper(child, class_keys)):
            break
        directory = child
    names = [parse_split_name(child.name) for child in directory.children]
    # As in `train/train_cat` and `train/train_dog`.
    remainders = [name.remainder for name in names if name and name.split == split]
    is_known = any(child.key in class_keys for child in directory.children)
    if is_known or len(remainders) < len(names) or not all(remainders):
        remainders = [child.name for child in directory.children]
    return [_Group(*pair, split) for pair in zip(directory.children, remainders, strict=True)]


def _find_groups_in_classes(parent: _Directory) -> list[_Group]:
    groups, without_split = [], []
    for child in parent.children:
        without_split += child.files
        for directory in child.children:
            # The class's own name may contain a split's word, as in `test_tube/test_tube_train`.
            name = parse_split_name(directory.name) or parse_split_name(
                directory.name.replace(child.name, "", 1)
            )
            if name:
                groups.append(_Group(directory, child.name, name.split))
            else:
                without_split += directory.iterate_files()
    if without_split:
        raise _create_missing_split_error(parent, without_split[0], groups[0].directory)
    return groups


def _create_missing_split_error(parent: _Directory, file: Path, split: _Directory) -> InputError:
    return InputError(
        f"{file} is in no train or test directory, unlike {next(split.iterate_files())}. "
        f"Move it into one, or out of {parent.path}."
    )


def _require_no_nested_splits(directories: list[_Directory]) -> None:
    for directory in directories:
        names = (parse_split_name(child.name) for child in directory.children)
        if _has_train_and_test(filter(None, names)):
            raise InputError(
                f"{directory.path} has split directories, but they are more than one level below "
                "the class directories. Expected <class>/<split>/ or <split>/<class>/."
            )
        _require_no_nested_splits(directory.children)


def _describe_repeated_subdirectories(groups: list[_Group]) -> str | None:
    """Describe `fold1/cat` beside `fold2/cat`, where either level may hold the classes."""
    keys_by_class: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        keys_by_class[group.class_name] |= group.directory.get_candidate_classes()
    nested = {name: keys for name, keys in keys_by_class.items() if keys}
    if len(nested) < max(2, len(keys_by_class) / 2):
        return None
    shared, counts = set.intersection(*nested.values()), sorted(map(len, nested.values()))
    if counts[-1] < 2 or len(shared) < max(min(counts[0], 2), counts[0] / 2):
        return None
    return (
        f"its directories ({format_names(sorted(nested), max_count=4)}) have the same "
        f"subdirectories ({format_names(sorted(shared), max_count=4)})"
    )


def _require_common_class(groups: list[_Group], known_keys: set[str]) -> None:
    train, test = (
        {normalize_class_name(g.class_name): g.directory for g in groups if g.split in splits}
        for splits in (("train",), TEST_SPLITS)
    )
    if train and test and train.keys().isdisjoint(test.keys() | known_keys):
        raise InputError(
            "The training and test directories have no class in common; examples are "
            f"{train[min(train)].path} and {test[min(test)].path}. Use the same class names in "
            "both, or move the test directory out of the data set if it is unlabeled."
        )


def _unify_spellings(groups: list[_Group], classes: Collection[str]) -> dict[str, str]:
    """Map each class name to its spelling in `classes`, or else in the training split."""
    by_key = {normalize_class_name(name): name for name in classes}
    known_keys = set(by_key)
    by_split: dict[str | None, dict[str, _Group]] = defaultdict(dict)
    for group in sorted(groups, key=lambda group: group.split != "train"):
        key = normalize_class_name(group.class_name)
        by_key.setdefault(key, group.class_name)
        first = by_split[group.split].setdefault(key, group)
        if first.class_name != group.class_name and key not in known_keys:
            raise InputError(
                f"The names of {first.directory.path} and {group.directory.path} differ only in "
                "letter case, separators or zero padding. Merge the directories if they are one "
                "class, or rename one."
            )
    train = by_split["train"]
    for split in TEST_SPLITS:
        unmatched = train.keys() - by_split[split].keys()
        for key in sorted(by_split[split].keys() - train.keys() - known_keys):
            if match := _find_similar_name(key, unmatched):
                raise InputError(
                    f"{by_split[split][key].directory.path} has no training directory, but "
                    f"{train[match].directory.path} has a similar name. Rename one, so that the "
                    "names are equal for one class, and dissimilar for two."
                )
    return {
        name: name if name in classes else by_key[normalize_class_name(name)]
        for name in (group.class_name for group in groups)
    }


def _find_similar_name(key: str, candidates: set[str]) -> str | None:
    """Return a plural or a misspelling of `key`. Names with other numbers are other classes."""
    numbers = re.findall(r"\d+", key)
    comparable = [name for name in candidates if re.findall(r"\d+", name) == numbers]
    plurals = [name for name in comparable if f"{name}es" == key or f"{key}es" == name]
    return next(iter(plurals or get_close_matches(key, comparable, 1, _MIN_NAME_SIMILARITY)), None)
