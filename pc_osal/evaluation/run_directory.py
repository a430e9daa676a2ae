"""The queries that `pc-osal run` stores in its output directory, for users, `view` and `export`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.errors import InputError
from pc_osal.evaluation.results import (
    MODEL_FILE,
    RESULTS_FILE,
    Results,
    is_file_intact,
    read_results,
)
from pc_osal.storage.archives import load_arrays
from pc_osal.storage.files import remove_partial_files, write_atomically, write_csv

QUERY_COLUMNS = ("cycle", "sample_id", "source", "label", "prediction", "score")


def get_cycle_file_name(cycle: int) -> str:
    return f"queried/cycle_{cycle:03}.npz"


class RunFolder:
    """Access to the model and queried samples in the output directory `path` of a run."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)

    @staticmethod
    def is_run_directory(path: Path | str) -> bool:
        return (Path(path) / RESULTS_FILE).is_file()

    @property
    def model_path(self) -> Path:
        results = read_results(self.path)
        is_unfinished = "cycles" in results and not results.get("final")
        if is_unfinished or not ((self.path / MODEL_FILE).exists() or results.get("files")):
            raise InputError(
                f"{self.path} has no model yet: the run is unfinished. Rerun its command."
            )
        return self._require_intact_file(results, MODEL_FILE)

    def batch(self, round: int | None = None) -> QueriedBatch:
        """Return the samples queried in cycle `round`, by default the last."""
        cycles = self._get_query_cycles()
        if round is not None and round not in cycles:
            raise InputError(f"round must be from 1 to {cycles[-1]} for {self.path}; got {round}.")
        return self._load_cycles([cycles[-1] if round is None else round])

    def load_all_queries(self) -> QueriedBatch:
        return self._load_cycles(self._get_query_cycles())

    def save_cycle(self, cycle: int, queries: list[dict[str, Any]], samples: np.ndarray) -> None:
        """Save `queries` with their `samples`, so that viewing does not need the data set."""
        path = self.path / get_cycle_file_name(cycle)
        remove_partial_files(path.parent)
        with write_atomically(path) as temporary_path:
            np.savez(
                temporary_path, queries=np.array(json.dumps(queries).encode()), samples=samples
            )

    def write_queries(self, queries: list[dict[str, Any]]) -> None:
        columns = list(queries[0] if queries else QUERY_COLUMNS)
        write_csv(self.path / "queries.csv", columns, (list(row.values()) for row in queries))

    def _require_intact_file(self, results: Results, name: str) -> Path:
        if not is_file_intact(self.path, results, name):
            raise InputError(
                f"{self.path / name} is missing or damaged, or does not match its digest in "
                f"{RESULTS_FILE}. Repeat the run's command to regenerate it."
            )
        return self.path / name

    def _get_query_cycles(self) -> list[int]:
        cycles = [record["cycle"] for record in read_results(self.path).get("cycles", [])[1:]]
        if not cycles:
            raise InputError(
                f"The experiment in {self.path} has 0 query cycles; expected at least 1."
            )
        return cycles

    def _load_cycles(self, cycles: list[int]) -> QueriedBatch:
        results, queries, samples = read_results(self.path), [], []
        for cycle in cycles:
            arrays = load_arrays(self._require_intact_file(results, get_cycle_file_name(cycle)))
            queries += json.loads(arrays["queries"].item())
            samples.append(arrays["samples"])
        items = [
            QueriedSample(
                row["sample_id"],
                row["source"],
                row["cycle"],
                row["label"],
                row["prediction"],
                row["score"],
            )
            for row in queries
        ]
        return QueriedBatch(results["known_classes"], items, np.concatenate(samples))
