from pathlib import Path

import pytest

from pc_osal import ActiveLearner, InputError

ABLATIONS = Path(__file__).parents[3] / "tools" / "evaluation" / "ablations.py"
LAST_ROWS = """
from pc_osal.active.strategies.base import Strategy, top_scoring

class LastRows(Strategy):
    def select(self, fit, candidates, count):
        return top_scoring(candidates, candidates.float(), count)
"""


@pytest.fixture
def strategy_directory(tmp_path, monkeypatch):
    (tmp_path / "last_rows.py").write_text(LAST_ROWS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def run_query(blobs, strategy, count=3):
    learner = ActiveLearner(blobs.train.samples, ["a", "b"], strategy=strategy)
    learner.teach([0, 40], ["a", "b"])
    return learner.query(count)


@pytest.mark.parametrize("name", ["last_rows.py", "last_rows.py:LastRows", "last_rows:LastRows"])
def test_a_strategy_is_found_in_a_file_or_a_module(blobs, strategy_directory, name):
    assert run_query(blobs, name) == [319, 318, 317]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing.py", "cannot be loaded"),
        ("no_such_module:Class", "cannot be loaded"),
        ("last_rows.py:LastRow", "Did you mean 'LastRows'"),
        ("json:JSONDecoder", "defines no subclass"),
        (str(ABLATIONS), "NoChance, NoWorth"),
    ],
)
def test_an_invalid_name_raises_a_specific_error(blobs, strategy_directory, name, message):
    with pytest.raises(InputError, match=message):
        run_query(blobs, name)


@pytest.mark.parametrize("rows", ["candidates * 0 + 7", "candidates * 0", "candidates[:1]"])
def test_repeated_labeled_or_too_few_rows_are_rejected(blobs, strategy_directory, rows):
    invalid_source = LAST_ROWS.replace(
        "candidates, candidates.float()", f"{rows}, ({rows}).float()"
    )
    (strategy_directory / "faulty.py").write_text(invalid_source)
    with pytest.raises(InputError, match="3 distinct rows"):
        run_query(blobs, "faulty.py")


@pytest.mark.parametrize("name", ["NoChance", "NoWorth", "NoSpread", "NoSelection"])
def test_each_ablation_changes_the_query(blobs, name):
    assert run_query(blobs, f"{ABLATIONS}:{name}", 10) != run_query(blobs, "eb_osal_plus", 10)
