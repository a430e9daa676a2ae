"""`pc-osal report`."""

import subprocess
import sys

import pytest

from pc_osal.cli.main import main

RANDOM = [[0.50, 0.60, 0.70], [0.60, 0.70, 0.80], [0.40, 0.50, 0.60]]
OURS = [[0.50, 0.72, 0.80], [0.60, 0.77, 0.91], [0.40, 0.60, 0.69]]


@pytest.fixture
def two_strategies(write_run):
    for seed in range(3):
        write_run("random", seed, RANDOM[seed])
        write_run("ours", seed, OURS[seed])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "nowhere does not exist"),
        ("empty", "no finished run in empty"),
        ("runs --accuracy 90", "must be fractions"),
        ("runs --reference our", "Did you mean 'ours'"),
        ("runs --out notes.txt", "is a file"),
        ("runs --name our=Ours", "Did you mean 'ours'"),
        ("runs --name ours=random", "distinct"),
        ("runs --name ours", "NAME=TEXT"),
        ("runs --column-width 241", "from 2 to 20 inches"),
        ("notes.txt", "notes.txt, line 1 is not a run"),
        ("newer.jsonl", "format version 2"),
    ],
)
def test_invalid_input_exits_with_one_message(
    arguments, message, two_strategies, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "newer.jsonl").write_text('{"format_version": 2}')
    with pytest.raises(SystemExit, match=message):
        main(["report", *arguments.split()])


def test_both_subcommands_are_plotted_without_torch(write_run, tmp_path):
    for margin in range(5):
        write_run(r"_$\odd$", 0, OURS[margin % 3], config={"margin": margin})
    rates = dict.fromkeys(("accuracy", "auroc", "fpr95", "oscr", "macro_f1"), 0.5)
    for split in range(2):
        for adapt, auroc in ("none", 0.5), ("ossl", 0.7 + split / 10):
            stages = {"before": rates, "after": rates | {"auroc": auroc}}
            config = {"adapt": adapt, "split": split}
            write_run(None, 0, [], config=config, adaptation={"seconds": 1}, **stages)
    program = "import sys; sys.modules['torch'] = None; import pc_osal.cli.main as m; m.main()"
    subprocess.run([sys.executable, "-c", program, "report", tmp_path / "runs"], check=True)

    out = tmp_path / "runs/report"
    names = [f"recognize-boxes-cpu-0.2-{kind}" for kind in ("differences", "scores")]
    names += [f"run-boxes-cpu-0.2-{kind}" for kind in ("differences", "grid", "spread")]
    names += ["run-boxes-cpu-accuracy", "run-boxes-cpu-queries"]
    for suffix in "png", "pdf":
        assert sorted(path.stem for path in out.glob(f"*.{suffix}")) == names
    assert (out / "comparison.html").read_text().count('src="data:image/png') == len(names)
    assert "| ossl | 2 | 50.00 ± 0.00 | 75.00 ± 5.00 | +25.00 too few seeds" in (
        out / "summary.md"
    ).read_text(encoding="utf-8")
