"""The meaning of a directory's name in a data set: a split, a container or a class."""

import re
import unicodedata
from typing import NamedTuple

UNLABELED = "unlabeled"
"""The split of files that are meant for prediction."""

_SPLIT_WORDS = {
    "train": "train|training|trainval",
    "test": "test|tests|testing",
    "evaluation": "eval|evaluation|holdout|heldout",
    "validation": "val|valid|validate|validation|dev",
    UNLABELED: "pred|predict|predictions?|inference|unlabell?ed|unsup",
}
_CONTAINER_WORDS = (
    "sets?|data|datasets?|splits?|images?|imgs?|jpegimages|pictures|photos|files|raw|points|"
    "pointclouds|clouds|meshes|models|shapes"
)
_SPLIT_PATTERNS = {
    split: re.compile(f"(?:{words})(?:{_CONTAINER_WORDS})?", re.IGNORECASE)
    for split, words in _SPLIT_WORDS.items()
}
_CONTAINER_PATTERN = re.compile(_CONTAINER_WORDS, re.IGNORECASE)
_ANNOTATION_PATTERN = re.compile(
    "(points|seg)?(masks?|labels?|annotations?)|segmentations?|groundtruth|gt|thumbnails"
)
_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")


class SplitName(NamedTuple):
    split: str
    remainder: str
    """The name without the split's word: `seg` for `seg_train`, and empty for `Training Set`."""


def parse_split_name(name: str) -> SplitName | None:
    """Return the split that one word of `name` denotes, or None if no word or several do."""
    matches = [
        (split, word)
        for word in _WORD_PATTERN.finditer(name)
        for split, pattern in _SPLIT_PATTERNS.items()
        if pattern.fullmatch(word[0])
    ]
    if [split for split, _ in matches[:2]] == ["train", "validation"]:
        del matches[1]
    if len(matches) != 1:
        return None
    split, word = matches[0]
    remainder = (name[: word.start()] + name[word.end() + 1 :]).strip(" _-.")
    if name[word.end() : word.end() + 1].isalnum():  # As in `trainA`.
        remainder = name[: word.start()] + name[word.end() :]
    return SplitName(split, "" if is_container_name(remainder) else remainder)


def is_container_name(name: str) -> bool:
    """Return whether `name`, such as `images`, says nothing about the samples' class."""
    return bool(_CONTAINER_PATTERN.fullmatch(normalize_class_name(name)))


def is_annotation_name(name: str) -> bool:
    """Return whether `name`, such as `masks`, denotes files derived from the samples."""
    return bool(_ANNOTATION_PATTERN.fullmatch(normalize_class_name(name)))


def normalize_class_name(name: str) -> str:
    """Drop letter case, the Unicode form, separators after a letter, and zero padding."""
    name = unicodedata.normalize("NFC", name).casefold().strip()
    return re.sub(r"(?<=[^\W\d_])[\s_-]+(?=[^\W_])|^0+(?=\d+$)", "", name)
