from pc_osal.cli.main import main
from pc_osal.evaluation.results import read_results

LAST_ROWS = """
from pc_osal.active.strategies.base import Strategy, top_scoring

class LastRows(Strategy):
    def select(self, fit, candidates, count):
        return top_scoring(candidates, candidates.float(), count)
"""


def test_cli_loads_a_custom_strategy_file(tmp_path, monkeypatch):
    (tmp_path / "last_rows.py").write_text(LAST_ROWS)
    monkeypatch.chdir(tmp_path)
    main(["run", "strategy=last_rows.py", "cycles=1", "budget=5", "preset.training.max_steps=2"])
    (queries,) = tmp_path.glob("runs/*/queries.csv")
    ids = [line.split(",")[1] for line in queries.read_text().splitlines()[1:]]
    assert ids == sorted(ids, reverse=True)
    assert read_results(queries.parent)["cycles"][1]["queries_spent"] == len(ids) == 5
