"""The files and the write lock that every experiment's output directory has."""

import csv
import hashlib
import json
import logging
import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pc_osal.data import Dataset
from pc_osal.errors import InputError, require_format_version
from pc_osal.evaluation.identity import CODE_PREFIX, get_code_versions, get_identity
from pc_osal.runtime.version import __version__
from pc_osal.storage.files import (
    compute_file_digest,
    escape_spreadsheet_cell,
    remove_partial_files,
    write_csv,
    write_text,
)

FORMAT_VERSION = 1
RESULTS_FILE = "results.json"
TEST_SCORES_FILE = "test_scores.csv"
TEST_SCORES_BEFORE_FILE = "test_scores_before.csv"
MODEL_FILE = "model.npz"

Results = dict[str, Any]

_REVISION_KEY = "preset.features.revision"
_FIELD_TYPES = {
    "config": dict,
    "versions": dict,
    "synthetic": bool,
    "data_digest": str,
    "known_classes": list,
}

_log = logging.getLogger(__name__)


def compute_short_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6]


def create_results(
    dataset: Dataset,
    known_classes: list[str],
    config: Mapping[str, Any],
    source: Dataset | None = None,
) -> Results:
    """Return the initial contents of results.json.

    `source` is the data set as loaded, if `dataset` is a subset of it or has replaced unknowns.
    """
    import torch

    config = {**config, "code": get_code_versions(config) | config.get("code", {})}
    return {
        "format_version": FORMAT_VERSION,
        "config": json.loads(json.dumps(config, default=repr)),
        "versions": {
            "pc_osal": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        "threads": torch.get_num_threads(),
        "synthetic": dataset.synthetic,
        "data_digest": _compute_data_digest(dataset),
        **(
            {"source_digest": _compute_data_digest(source)}
            if source and source is not dataset
            else {}
        ),
        "known_classes": known_classes,
        "test_counts": count_test_samples(dataset, known_classes),
    }


def count_test_samples(dataset: Dataset, known_classes: list[str]) -> dict[str, int]:
    is_known = np.array([name in known_classes for name in dataset.classes])[dataset.test.labels]
    return {"known": int(is_known.sum()), "unknown": int((~is_known).sum())}


def _compute_data_digest(dataset: Dataset) -> str:
    from pc_osal.models.backbone import compute_digest

    splits = dataset.train, dataset.test
    return compute_digest(*(array for split in splits for array in (split.samples, split.labels)))


def read_results(output_directory: Path) -> Results:
    path = output_directory / RESULTS_FILE
    try:
        results = json.loads(path.read_bytes())
        require_format_version(path, results["format_version"], FORMAT_VERSION)
        for key, expected_type in _FIELD_TYPES.items():
            if not isinstance(results[key], expected_type):
                raise TypeError(
                    f"'{key}' must be a {expected_type.__name__}; got {type(results[key]).__name__}"
                )
    except FileNotFoundError as error:
        raise InputError(
            f"{output_directory} is not an experiment's output directory: {RESULTS_FILE} is "
            "missing."
        ) from error
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is damaged, or is not a pc-osal file ({error}). If this is an experiment's "
            "output directory, delete that file and rerun the command."
        ) from error
    return results


def write_results(output_directory: Path, results: Results) -> None:
    write_text(
        output_directory / RESULTS_FILE, json.dumps(results, indent=2, allow_nan=False) + "\n"
    )


def record_file_digests(output_directory: Path, results: Results, *names: str) -> None:
    """Store the digests of the files `names` in `results`, for `is_file_intact`."""
    results["files"] = results.get("files", {}) | {
        name: compute_file_digest(output_directory / name) for name in names
    }


def is_file_intact(output_directory: Path, results: Results, name: str) -> bool:
    """Return whether the file `name` exists and matches its digest in `results`, if any."""
    recorded = results.get("files", {}).get(name)
    return (output_directory / name).is_file() and (
        recorded is None or recorded == compute_file_digest(output_directory / name)
    )


def write_test_scores(
    output_directory: Path,
    dataset: Dataset,
    predicted: Sequence[str],
    unknown_scores: np.ndarray,
    file_name: str = TEST_SCORES_FILE,
) -> None:
    true_classes = [dataset.classes[label] for label in dataset.test.labels]
    write_csv(
        output_directory / file_name,
        ["source", "true_class", "predicted_class", "unknown_score"],
        zip(dataset.test.sources, true_classes, predicted, unknown_scores, strict=True),
    )


def read_unknown_scores(path: Path, known_classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the unknown scores [n] in a test_scores.csv, and a mask of its unknown samples."""
    known = set(map(escape_spreadsheet_cell, known_classes))
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    scores = np.array([row["unknown_score"] for row in rows], float)
    return scores, np.array([row["true_class"] not in known for row in rows])


def read_unversioned_results(output_directory: Path, requested: Results) -> Results | None:
    """Return the results in `output_directory`, if they are `requested` but for method versions.

    That applies only to finished runs of built-in methods from the releases that recorded no
    version. The caller must not update them, so that reports keep them apart from new runs.
    """
    if not (output_directory / RESULTS_FILE).is_file():
        return None
    stored, versions = read_results(output_directory), requested["config"]["code"].values()
    is_finished = stored.get("final") or stored.get("after")
    if "code" in stored["config"] or not is_finished or {*map(type, versions)} != {int}:
        return None
    unversioned = requested | {"config": requested["config"] | {"code": {}}}
    if describe_differences(stored, unversioned) or max(versions) == 1:
        return None
    _log.warning(
        "%s was finished by pc-osal %s, whose methods differ, and is left unchanged. Set out= to "
        "another directory to run the current ones.",
        output_directory,
        stored["versions"].get("pc_osal"),
    )
    return stored


@contextmanager
def lock_output_directory(output_directory: Path, results: Results) -> Iterator[None]:
    """Lock `output_directory` for the experiment that `results` describes.

    Raises:
        InputError: The directory is locked, or contains a different experiment.
    """
    if output_directory.exists() and not output_directory.is_dir():
        raise InputError(f"out={output_directory} is a file; expected a directory.")
    output_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(output_directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another process is writing to {output_directory}.") from None
    with lock:
        if (output_directory / RESULTS_FILE).exists():
            if mismatch := describe_differences(read_results(output_directory), results):
                raise InputError(
                    f"{output_directory} contains a different experiment: {mismatch}. Set out= to "
                    "another directory, or delete this one."
                )
        else:
            write_results(output_directory, results)
        remove_partial_files(output_directory)
        yield


def describe_differences(stored: Results, requested: Results) -> str:
    """Describe up to four differences between two experiments; return "" if they are the same."""
    old, new = get_identity(stored["config"]), get_identity(requested["config"])
    # Releases up to 0.4.0 did not record the revision of a pretrained model.
    old.setdefault(_REVISION_KEY, new.get(_REVISION_KEY))
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    mismatches = [
        f"{key} is {old.get(key, 'the default')} there and {new.get(key, 'the default')} here"
        for key in keys
        if not key.startswith(CODE_PREFIX)
    ] or [
        f"the code of its {key.removeprefix(CODE_PREFIX)} has changed, from version "
        f"{old.get(key, 1)} to {new.get(key, 1)}"
        for key in keys
    ]
    if not mismatches and stored["data_digest"] != requested["data_digest"]:
        return "the data has changed"
    return "; ".join(mismatches[:4])
