import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from pc_osal import InputError
from pc_osal.cli.main import main
from pc_osal.clouds.demo import demo_clouds
from pc_osal.labeling.projects.learning import LearningSession


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command, after creating project `p` with 4 of 16 labeled."""
    monkeypatch.chdir(tmp_path)
    for class_name in ("chair", "bottle"):
        for number, cloud in enumerate(demo_clouds(class_name, 8)):
            directory = Path("labeled", class_name) if number < 2 else Path("pool")
            directory.mkdir(parents=True, exist_ok=True)
            np.save(directory / f"{class_name}_{number}.npy", cloud)

    def run_line(line):
        main(line.split())
        return capsys.readouterr().out

    run_line("init p --pool pool --labeled labeled --classes chair,bottle --up-axis Z")
    return run_line


def read_csv_rows(name):
    with Path(name).open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_status_has_a_current_estimate_after_an_import_and_needs_no_torch(run_command):
    Path("more.csv").write_text("source,label\nchair_5,chair\nbottle_5,unknown\n")
    run_command("import p more.csv")
    run_command("query p -n 3")
    script = (
        "import sys; from pc_osal.cli.main import main; main(['status', 'p', '--json']);"
        "assert 'torch' not in sys.modules"
    )
    status = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert [status[name] for name in ("samples", "labeled", "unknown", "pending")] == [16, 5, 1, 3]
    assert status["accuracy_estimate"] > 0.5
    assert status["estimate_is_current"]
    assert status["estimates"].keys() == status["classes"].keys()


def test_subcommands_that_compute_nothing_load_no_torch(run_command):
    run_command("query p -n 3")
    Path("more.csv").write_text("source,label\nchair_5,chair\nbottle_5,unknown\n")
    lines = [
        "export p --to round",
        "import p more.csv",
        "status p --no-estimate",
        "labels p --out labels.csv",
        "revert p",
        "revert p 2",
        "remove p chair_7",
        "configure p --add-classes lamp --rename-classes bottle=flask",
        "correct p chair_6 chair",
        "status p",
    ]
    script = f"""
import sys
from pc_osal.cli.main import main
for line in {lines}:
    main(line.split())
    assert "torch" not in sys.modules, line
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


@pytest.mark.parametrize(
    "line", ["import p more.csv", "remove p chair_0", "configure p --add-classes lamp"]
)
def test_status_computes_a_deferred_estimate_once(run_command, line):
    Path("more.csv").write_text("source,label\nchair_5,chair\nbottle_5,unknown\n")
    run_command(line)
    assert not json.loads(run_command("status p --json --no-estimate"))["estimate_is_current"]
    output = run_command("status p --json")
    assert json.loads(output)["estimate_is_current"]
    assert run_command("status p --json --no-estimate") == output


def test_status_reports_the_counts_if_the_deferred_estimate_fails(run_command, monkeypatch, caplog):
    run_command("remove p chair_7")
    monkeypatch.setattr(LearningSession, "compute_estimate", Mock(side_effect=InputError("cause")))
    assert "15 samples" in run_command("status p")
    assert "The estimates could not be updated: cause" in caplog.text


def test_correction_is_recorded_and_invalidates_the_estimate(run_command):
    run_command("correct p chair_0 bottle")
    assert "not estimated since" in run_command("status p")
    assert "they need 10 labels from `query`" in run_command("status p --estimate")
    assert json.loads(run_command("status p --json"))["accuracy_estimate"] is not None
    run_command("labels p --history --out history.csv")
    labels = [row["answer"] for row in read_csv_rows("history.csv") if "chair_0" in row["source"]]
    assert labels == ["chair", "bottle"]


def test_skipped_shapes_are_exported_only_on_request(run_command):
    run_command("query p -n 2")
    run_command("labels p --out labels.csv")
    run_command(f"correct p {read_csv_rows('labels.csv')[-1]['sample_id']} skipped")
    assert "Exported 1 sample." in run_command("export p --to a")
    assert "Exported 2 samples." in run_command("export p --to b --skipped --format cvat")


def test_embeddings_load_from_npy_and_id_file(run_command):
    names = sorted(path.name for path in Path().glob("[pl]?*/**/*.npy"))
    np.save("e.npy", np.random.default_rng(0).normal(size=(16, 3)))
    Path("ids.txt").write_text("\n".join(names))
    run_command("init q --pool pool --labeled labeled --embeddings e.npy --embedding-ids ids.txt")
    run_command("predict q --embeddings e.npy --embedding-ids ids.txt")
    assert [row["source"] for row in read_csv_rows("predictions.csv")] == names


def test_view_export_and_predict_accept_a_run_directory(run_command):
    import pc_osal
    from pc_osal.data import Dataset, Split

    class_names = ["bottle", "chair", "table", "airplane"]
    clouds = np.concatenate([demo_clouds(class_name, 10, seed=1) for class_name in class_names])
    split = Split(clouds, np.repeat(np.arange(4), 10), [f"shape{row}" for row in range(40)])
    dataset = Dataset("tiny", class_names, split, split, up_axis="z")
    pc_osal.run("r", dataset, preset="instant", known_ratio=0.5, cycles=2, budget=3)

    run_command("view r --round 1 --save r.png")
    assert Path("r.png").read_bytes().startswith(b"\x89PNG")
    run_command("export r --to queried")
    assert {row["source"] for row in read_csv_rows("queried/manifest.csv")} == {
        row["source"] for row in read_csv_rows("r/queries.csv")
    }
    run_command("predict r pool --out r.csv")
    known = json.loads(Path("r/results.json").read_text())["known_classes"]
    assert len(read_csv_rows("r.csv")) == 12
    assert {row["label"] for row in read_csv_rows("r.csv")} <= {*known, "unknown"}


def test_adapt_reports_adaptation_and_preserves_the_stored_model(run_command):
    plain = run_command("predict p pool --out plain.csv")
    stored = next(Path("p/cache").glob("model.*")).read_bytes()
    adapted = run_command("predict p pool --adapt --out adapted.csv")
    assert "adapt" in adapted.replace("adapted.csv", "").lower()
    assert "adapt" not in plain
    assert len(read_csv_rows("adapted.csv")) == 12
    assert next(Path("p/cache").glob("model.*")).read_bytes() == stored


def test_invalid_commands_exit_with_one_message(run_command):
    shutil.rmtree("labeled")
    for line, cause in {
        "status pool": "not a project",
        "view pool": "neither a project nor",
        "view p": "no round yet",
        "export p --to out": "No sample is pending. Next: pc-osal query p",
        "label p": "No sample is pending",
        "query p -n 0": "at least 1",
        "import p missing.csv": "no such file",
        "add p": "No input path was specified",
        "add p labeled": "does not exist",
        "init q --pool pool": "No class",
        "predict p --up-axis y": "none were named",
        "correct p chair_3 chiar": "Did you mean 'chair'",
        "configure p": "No setting was given",
        "configure p --add-classes Chair": "repeats",
        "demo-shapes pool": "in use",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            run_command(line)
