"""The class splits of the standard open-set recognition benchmarks."""

import json
from functools import cache
from importlib import resources
from typing import Any


def get_standard_splits(name: str, classes: list[str]) -> dict[int, list[list[str]]]:
    """Return the value of `Dataset.standard_splits`; `folder` data is matched by class names."""
    splits: dict[int, list[list[str]]] = {}
    for benchmark in _load_benchmarks():
        known = benchmark["known"]
        if name in (benchmark["data"], "folder") and set().union(*known) <= set(classes):
            splits.setdefault(len(known[0]), known)
    return splits


def get_standard_unknowns(split: int, count: int, classes: list[str]) -> list[str] | None:
    """Return the unknown classes of CIFAR+10 or CIFAR+50 that match the arguments, or None."""
    candidates = (
        benchmark["unknown"][split] for benchmark in _load_benchmarks() if "unknown" in benchmark
    )
    return next(
        (names for names in candidates if len(names) == count and set(names) <= set(classes)), None
    )


@cache
def _load_benchmarks() -> list[dict[str, Any]]:
    file = resources.files("image_osal.configs") / "splits" / "open_set.json"
    return list(json.loads(file.read_text(encoding="utf-8"))["benchmarks"].values())
