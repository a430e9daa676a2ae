import runpy
from pathlib import Path

import numpy as np
import pytest

import pc_osal
from pc_osal.evaluation import identity
from pc_osal.reporting.runs import read_compact

SCRIPT = Path(__file__).parents[2] / "tools/reproduction/reproduce_benchmark.py"


def test_runs_match_the_library_and_are_repeated_only_for_new_code(tmp_path, monkeypatch, capsys):
    generator = np.random.default_rng(0)
    sides = generator.uniform(0.2, 1, (7, 1, 3))

    def make_split(count):
        labels = np.arange(count) % 7
        clouds = (generator.uniform(-0.5, 0.5, (count, 32, 3)) * sides[labels]).astype("f4")
        return pc_osal.Split(clouds, labels, list(map(str, range(count))))

    dataset = pc_osal.Dataset("boxes", list("abcdefg"), make_split(84), make_split(35), up_axis="z")
    monkeypatch.setitem(vars(pc_osal), "load_dataset", lambda *_: dataset)
    main, path = runpy.run_path(str(SCRIPT))["main"], tmp_path / "selection.jsonl"
    arguments = ["selection", "boxes=boxes:z", "--seeds", "1", "--out", str(tmp_path)]
    arguments += ["--only", "margin", "random"]
    main(arguments)
    (run,) = (run for run in read_compact(path) if run.method == "margin")
    settings = {"strategy": "margin", "known_ratio": 0.3, "cycles": 4, "budget": 15}
    cycles = pc_osal.run(tmp_path / "run", dataset, preset="instant", **settings)["cycles"]
    for name in "accuracy", "macro_f1":
        assert run.measures[name] == pytest.approx([record[name] for record in cycles], abs=1e-4)
    assert "| margin | 1 |" in capsys.readouterr().out

    stored = path.read_text()
    main(arguments)
    assert path.read_text() == stored
    monkeypatch.setitem(identity.METHOD_VERSIONS, "margin", 2)
    main(arguments)
    assert [run.settings.get("code.strategy") for run in read_compact(path)].count(2) == 1
    assert len(read_compact(path)) == 2
