"""Summaries of finished runs for comparison, read from run directories or a compact file."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pc_osal.datasets.discovery import walk_directories
from pc_osal.errors import InputError, require_format_version
from pc_osal.evaluation.identity import flatten_config, get_identity
from pc_osal.evaluation.results import (
    RESULTS_FILE,
    TEST_SCORES_FILE,
    Results,
    compute_short_digest,
    read_results,
    read_unknown_scores,
)
from pc_osal.storage.files import write_text

COMPACT_VERSION = 1

CYCLE_RATES = ("accuracy", "class_accuracy", "query_precision", "recall", "auroc", "macro_f1")
RECOGNITION_RATES = ("accuracy", "auroc", "fpr95", "oscr", "macro_f1")
TIME_MEASURES = ("seconds", "processor_seconds")
_RATE_DIGITS, _TIME_DIGITS = 7, 2


@dataclass(frozen=True)
class Run:
    verb: str
    settings: dict[str, Any]
    """Flattened to dotted keys, without location settings and None values."""
    data: str
    """The identity of the source data, which is independent of the seed."""
    data_digest: str
    """The digest of the samples that this run used."""
    synthetic: bool
    known_classes: list[str]
    environment: dict[str, Any]
    measures: dict[str, list[float | None]]
    """For `run`, one value per cycle; for `recognize`, the values before and after adaptation.

    `test_counts` has the numbers of known and of unknown test samples, if the run recorded them.
    """
    origin: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.seed[0], int) or not isinstance(self.seed[1], int):
            raise ValueError(f"seed and split must be integers, got {self.seed!r}")
        rates = {"run": ("queries_spent", *CYCLE_RATES), "recognize": RECOGNITION_RATES}[self.verb]
        if len({self.get_values(name).shape for name in (*rates, *TIME_MEASURES)}) > 1:
            raise ValueError(
                "measures must have equal lengths, got shapes "
                f"{ {name: self.get_values(name).shape for name in (*rates, *TIME_MEASURES)} }"
            )
        if not isinstance(self.method, str) or not len(self.get_values("accuracy")):
            raise ValueError(
                f"expected a string for {self.method_key} and at least one accuracy, "
                f"got {self.method!r} and {self.measures['accuracy']!r}"
            )

    @property
    def method_key(self) -> str:
        return "strategy" if self.verb == "run" else "adapt"

    @property
    def method(self) -> str:
        return self.settings[self.method_key]

    @property
    def seed(self) -> tuple[int, int]:
        """The key that distinguishes repeats: the seed, and the fixed split or -1."""
        return self.settings["seed"], self.settings.get("split", -1)

    def get_values(self, name: str) -> np.ndarray:
        """Return the measure `name` as a float array, with NaN for None."""
        if name == "macro_f1" and name not in self.measures:  # Up to 0.4.0, `run` lacked it.
            return np.full(len(self.measures["accuracy"]), np.nan)
        return np.array(self.measures[name], float)


def find_runs(paths: Iterable[Path]) -> tuple[list[Run], list[str]]:
    """Return the finished runs in the order of `paths`, and a note on each skipped run."""
    runs, notes, visited = [], [], set[Path]()
    for path in paths:
        if path.is_file() and path.name != RESULTS_FILE:
            runs += read_compact(path)
            continue
        if not path.exists():
            raise InputError(
                f"{path} does not exist; expected a run directory or a runs.jsonl file."
            )
        for directory in _find_run_directories(path.parent if path.is_file() else path, visited):
            try:
                runs.append(_read_run(directory))
            except (InputError, OSError) as error:
                notes.append(f"Left out: {error}")
    return runs, notes


def write_compact(path: Path, runs: Iterable[Run]) -> None:
    """Write one JSON line per run, self-contained and sorted for concatenation and diffs."""
    write_text(path, "".join(sorted(map(format_compact_line, runs))))


def format_compact_line(run: Run) -> str:
    record = {"format_version": COMPACT_VERSION, **asdict(run)}
    del record["origin"]
    record["measures"] = {
        name: [
            value and round(value, _TIME_DIGITS if name in TIME_MEASURES else _RATE_DIGITS)
            for value in values
        ]
        for name, values in run.measures.items()
    }
    return json.dumps(record, separators=(",", ":")) + "\n"


def read_compact(path: Path) -> list[Run]:
    runs = []
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            origin = f"{path}, line {number}"
            try:
                record = json.loads(line)
                require_format_version(origin, record.pop("format_version"), COMPACT_VERSION)
                runs.append(Run(**record, origin=origin))
            except InputError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise InputError(
                    f"{origin} is not a run ({error}). Expected run directories, or the runs.jsonl "
                    "of an earlier report."
                ) from error
    return runs


def _find_run_directories(root: Path, visited: set[Path]) -> list[Path]:
    directories = []
    for directory, subdirectories, file_names in walk_directories(root, visited):
        subdirectories[:] = (name for name in subdirectories if not name.startswith("."))
        if RESULTS_FILE in file_names:
            directories.append(directory)
        # A broken symlink may have pointed to a run, so include it to report it as skipped.
        directories += [directory / name for name in file_names if not (directory / name).exists()]
    return directories


def _read_run(directory: Path) -> Run:
    if not directory.exists():
        raise InputError(f"{directory} is a broken symbolic link; expected a run directory.")
    results = read_results(directory)
    try:
        config = flatten_config(results["config"])
        is_active = "cycles" in results
        get_measures = _get_cycle_measures if is_active else _get_recognition_measures
        return Run(
            verb="run" if is_active else "recognize",
            settings={
                key: _redact_absolute_path(value) for key, value in get_identity(config).items()
            },
            data=_compute_data_identity(results, config),
            data_digest=results["data_digest"],
            synthetic=results["synthetic"],
            known_classes=results["known_classes"],
            environment=results["versions"]
            | {"device": config.get("device"), "threads": results.get("threads")},
            measures=get_measures(results, directory) | _get_test_counts(results, directory),
            origin=str(directory),
        )
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{directory / RESULTS_FILE} is damaged: {error!r}") from error


def _get_cycle_measures(results: Results, directory: Path) -> dict[str, list[float | None]]:
    records, planned_count = results["cycles"], results["config"]["cycles"]
    # A run with `final` and fewer cycles is finished: its pool was exhausted.
    if len(records) <= planned_count and not results.get("final"):
        finished_count = max(len(records) - 1, 0)
        raise InputError(
            f"{directory} is unfinished, after {finished_count} of {planned_count} cycles."
        )
    names = "queries_spent", *CYCLE_RATES, *TIME_MEASURES
    return {name: [record.get(name) for record in records] for name in names}


def _get_recognition_measures(results: Results, directory: Path) -> dict[str, list[float | None]]:
    if results["after"] is None:
        raise InputError(f"{directory} is unfinished: `after` is null in {RESULTS_FILE}.")
    rates = {name: [results["before"][name], results["after"][name]] for name in RECOGNITION_RATES}
    return rates | {name: [0, results["adaptation"].get(name)] for name in TIME_MEASURES}


def _get_test_counts(results: Results, directory: Path) -> dict[str, list[float | None]]:
    if counts := results.get("test_counts"):
        return {"test_counts": [counts["known"], counts["unknown"]]}
    if not (path := directory / TEST_SCORES_FILE).is_file():
        return {}
    is_unknown = read_unknown_scores(path, results["known_classes"])[1]
    return {"test_counts": [int((~is_unknown).sum()), int(is_unknown.sum())]}


def _compute_data_identity(results: Results, config: dict[str, Any]) -> str:
    """Return an identifier of the source data that does not depend on the seed.

    With a validation split, a shift or a second data set, the samples depend on the seed. A
    source without its own digest is then identified by its root directory.
    """
    if not (config.get("validation_share") or config.get("unknowns.name")):
        return results.get("source_digest") or results["data_digest"]
    source = results.get("source_digest") or config.get("data.root")
    return compute_short_digest([source, config.get("unknowns.root")])


def _redact_absolute_path(value: Any) -> Any:
    if isinstance(value, str) and (Path(value).is_absolute() or value.startswith("~")):
        return f"{Path(value).name}#{compute_short_digest(value)}"
    return value
