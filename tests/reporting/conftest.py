import json

import pytest


@pytest.fixture
def write_run(tmp_path):
    """Return a function that writes a results.json with `accuracies`, 100 queries apart."""
    directories = []

    def write_results(strategy, seed, accuracies, *, config=None, queries=None, **results):
        queries = queries or [100 * cycle for cycle in range(len(accuracies))]
        cycles = [
            {
                "cycle": cycle,
                "queries_spent": query_count,
                "accuracy": accuracy,
                "class_accuracy": accuracy,
                "query_precision": 0.25 * cycle if cycle else None,
                "recall": query_count / 1000,
                "auroc": None,
                "seconds": 2.0,
            }
            for cycle, (query_count, accuracy) in enumerate(zip(queries, accuracies, strict=True))
        ]
        directory = tmp_path / "runs" / f"{len(directories):03}"
        directory.mkdir(parents=True)
        settings = {
            "data": {"name": "boxes", "root": f"/home/ann/copy{len(directories)}"},
            "preset": {"name": "cpu"},
            "out": str(directory),
            "strategy": strategy,
            "seed": seed,
            "known_ratio": 0.2,
            "cycles": 2,
        }
        record = {
            "format_version": 1,
            "config": settings | (config or {}),
            "versions": {"pc_osal": "0.1.0"},
            "synthetic": False,
            "data_digest": "abc",
            "known_classes": ["a", f"b{seed}"],
            "cycles": cycles,
            "final": None,
        } | results
        if "after" in results:
            del record["cycles"]
        (directory / "results.json").write_text(json.dumps(record))
        directories.append(directory)
        return directory

    return write_results
