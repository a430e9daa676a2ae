"""Generation, validation and lookup of sample ids, class names and source paths."""

import re
import secrets
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePosixPath

from pc_osal.data import UNKNOWN
from pc_osal.errors import InputError, format_suggestion

SKIPPED = "skipped"
"""The annotation of an undecidable sample, which is excluded from training and from queries."""
PENDING = "pending"
"""The annotation that retracts earlier ones and returns the sample to the pending state."""

MAX_CLASSES = 1000
MAX_CLASS_NAME_LENGTH = 100

# Without vowels an id is never a word, a month or a number with an exponent.
_ID_ALPHABET = "23456789bcdfghjkmnpqrstvwxz"
_ID_LENGTH = 8
PREVIEWS_DIRECTORY = "previews"
SAMPLE_ID = re.compile(rf"s[{_ID_ALPHABET}]{{{_ID_LENGTH}}}")


def generate_sample_ids(count: int, existing_ids: Iterable[str]) -> list[str]:
    """Return `count` ids that are not in `existing_ids`.

    They are random, so an id reveals nothing about its sample and is invalid in other projects.
    """
    used = set(existing_ids)
    generator = secrets.SystemRandom()
    ids: list[str] = []
    while len(ids) < count:
        candidate = "s" + "".join(generator.choices(_ID_ALPHABET, k=_ID_LENGTH))
        if candidate not in used:
            used.add(candidate)
            ids.append(candidate)
    return ids


def format_export_id(time: int) -> str:
    """Return `time`, in microseconds, as text that a spreadsheet does not convert."""
    return f"t{time}"


def parse_export_id(text: str) -> int | None:
    match = re.fullmatch(r"t([0-9]{16})", normalize_text(text))
    return int(match[1]) if match else None


def normalize_text(text: str) -> str:
    """Normalize Unicode, letter case and whitespace in `text`, and strip leading apostrophes."""
    if not text.isascii():
        visible = "".join(char for char in text if unicodedata.category(char) != "Cf")
        text = unicodedata.normalize("NFKC", visible)
    return " ".join(text.casefold().split()).lstrip("' ")


def validate_classes(names: str | Iterable[str], existing: Sequence[str] = ()) -> list[str]:
    """Validate and strip `names`, a list or comma-separated string of classes to add.

    They must differ from each other, from `existing` and from the reserved labels.
    """
    if isinstance(names, str):
        names = [name for name in names.split(",") if name.strip()]
    classes = [name.strip() for name in names]
    if not classes:
        raise InputError("No class was given; expected at least one class name, as in chair,table.")
    if len(existing) + len(classes) > MAX_CLASSES:
        raise InputError(
            f"A project has at most {MAX_CLASSES:,} classes, got {len(existing) + len(classes):,}."
        )
    names_by_key = {normalize_text(name): name for name in existing}
    for name in classes:
        key = normalize_text(name)
        is_unprintable = any(unicodedata.category(char) in ("Cc", "Cs") for char in name)
        if not key or is_unprintable or len(name) > MAX_CLASS_NAME_LENGTH:
            raise InputError(
                f"{name!r} cannot be a class name: expected 1 to {MAX_CLASS_NAME_LENGTH} printable"
                " characters."
            )
        if key in (UNKNOWN, SKIPPED, PENDING):
            raise InputError(
                f"'{name}' cannot be a class name: '{UNKNOWN}', '{SKIPPED}' and '{PENDING}' are"
                " reserved labels. Omit it."
            )
        if key in names_by_key:
            raise InputError(
                f"The class name '{name}' repeats '{names_by_key[key]}'. Class names must be"
                " unique, ignoring letter case and whitespace."
            )
        names_by_key[key] = name
    return classes


class Vocabulary:
    """Maps user-entered text to a class name, `unknown` or `skipped`."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._labels = [*classes, UNKNOWN]
        # Spreadsheets strip leading zeros from numeric names, such as synset ids.
        unpadded: dict[str, list[str]] = defaultdict(list)
        for name in classes:
            if name.isdecimal():
                unpadded[str(int(name))].append(name)
        self._by_normalized_text = {
            "skip": SKIPPED,
            SKIPPED: SKIPPED,
            **{number: names[0] for number, names in unpadded.items() if len(names) == 1},
            **{normalize_text(name): name for name in self._labels},
        }

    def find_label(self, text: str) -> str | None:
        return self._by_normalized_text.get(normalize_text(text))

    def require_label(self, text: str) -> str:
        label = self.find_label(text)
        if label is None:
            raise InputError(f"{text!r} is not a class.{format_suggestion(text, self._labels)}")
        return label

    def __str__(self) -> str:
        return ", ".join(self._labels)


class SourceIndex:
    """Finds a source by its path or trailing path components, with or without the extension."""

    def __init__(
        self,
        sources: Sequence[str],
        positions: Sequence[int] | None = None,
        normalize: Callable[[str], str] = str,
    ) -> None:
        """Sources with equal `positions` are one sample. `normalize` maps each path component."""
        self._sources, self._normalize = sources, normalize
        self._positions = positions or range(len(sources))
        self._by_depth: dict[int, dict[tuple[str, ...], list[int]]] = {}

    def find_index(self, name: str) -> int | None:
        """Return the index of a source that matches `name`; None if there is no match."""
        indices = self._match_trailing_path(name.strip())
        if not indices and len(split_path(name.strip())) > 1 and name.isprintable():
            # The path may contain a symbolic link or `..`.
            with suppress(OSError):
                indices = self._match_trailing_path(str(resolve_path(name.strip())))
        matches = list({self._positions[index]: index for index in indices}.values())
        if len(matches) > 1:
            first, second = (self._sources[index] for index in matches[:2])
            raise InputError(
                f"{name!r} matches {len(matches):,} files, such as {first} and {second}; expected"
                " one. Include more parent directories."
            )
        return matches[0] if matches else None

    def _match_trailing_path(self, name: str) -> list[int]:
        parts = tuple(map(self._normalize, split_path(name)))
        if not 0 < len(parts) <= self._max_depth:
            return []
        if len(parts) not in self._by_depth:
            with_suffix, without_suffix = defaultdict(list), defaultdict(list)
            for index, source in enumerate(self._sources):
                tail = tuple(map(self._normalize, split_path(source)[-len(parts) :]))
                with_suffix[tail].append(index)
                without_suffix[(*tail[:-1], PurePosixPath(tail[-1]).stem)].append(index)
            self._by_depth[len(parts)] = {**without_suffix, **with_suffix}
        return self._by_depth[len(parts)].get(parts, [])

    @cached_property
    def _max_depth(self) -> int:
        return max((s.count("/") + s.count("\\") + 1 for s in self._sources), default=0)


def split_path(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path).replace("\\", "/")).parts


def resolve_path(path: str | Path) -> Path:
    """Return the absolute `path`, with symbolic links resolved except in a file's own name."""
    path = Path(path)
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
