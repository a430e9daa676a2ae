import ipaddress
import json
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import h5py
import psutil
import pytest
import torch

import pc_osal
from pc_osal.cli import launchers
from pc_osal.cli.main import main

pytestmark = pytest.mark.usefixtures("report_calls")


@pytest.fixture
def started_runs(monkeypatch):
    """The names of the output directories of the runs that were started."""
    names, run = [], pc_osal.run

    def record_run(out, *arguments, **settings):
        names.append(out.name)
        return run(out, *arguments, **settings)

    monkeypatch.setitem(vars(pc_osal), "run", record_run)
    return names


def read_outputs(directory):
    results = json.loads((directory / "results.json").read_text())
    cycles = [
        {key: value for key, value in record.items() if "seconds" not in key}
        for record in results["cycles"]
    ]
    files = [(directory / name).read_text() for name in ("queries.csv", "test_scores.csv")]
    return results["threads"], cycles, files


def assert_launcher_matches_serial_run(settings, launcher):
    """The first job kills its own process, as running out of memory would."""
    Path("dies.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    strategies = "strategy=dies.py:Mine,random,eb_osal"
    with pytest.raises(SystemExit, match=r"(?s)1 of 3 jobs failed.*dies.py:Mine\n.*signal 9"):
        main(["run", "-m", *settings, strategies, "out=sweep", f"hydra/launcher={launcher}"])
    for strategy in "random", "eb_osal":
        main(["run", *settings, f"strategy={strategy}", f"out={strategy}"])
        assert read_outputs(Path(f"sweep/strategy={strategy}")) == read_outputs(Path(strategy))


def test_ray_sweep_matches_serial_results_and_uses_only_loopback(tiny_overrides, monkeypatch):
    import ray

    commands, addresses, shutdown = [], [], ray.shutdown

    def inspect_and_shut_down():
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                commands.append(" ".join(process.cmdline()))
                for socket in process.net_connections():
                    addresses.extend(end.ip for end in (socket.laddr, socket.raddr) if end)
        shutdown()

    monkeypatch.setattr(ray, "shutdown", inspect_and_shut_down)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    # Ray stores a token in the home directory, and its sockets need short paths.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
        monkeypatch.setenv("HOME", temporary_directory)
        monkeypatch.setenv("RAY_TMPDIR", temporary_directory)
        assert_launcher_matches_serial_run(tiny_overrides, "ray")
    assert any("raylet" in command for command in commands)
    assert not any("dashboard.py" in command for command in commands)
    assert addresses
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses)


def test_submitit_sweep_matches_serial_results_and_limits_concurrency(tiny_overrides, monkeypatch):
    from submitit import AutoExecutor

    batches, submit = [], AutoExecutor.map_array

    def record_batch_size(executor, function, *columns):
        batches.append(len(columns[0]))
        return submit(executor, function, *columns)

    monkeypatch.setattr(AutoExecutor, "map_array", record_batch_size)
    monkeypatch.setattr(launchers, "cpu_count", lambda: 2)
    threads = torch.get_num_threads()
    assert_launcher_matches_serial_run([*tiny_overrides, "threads=1"], "submitit_local")
    assert batches == [2, 1]
    assert read_outputs(Path("sweep/strategy=random"))[0] == 1
    assert torch.get_num_threads() == threads


def test_mock_slurm_sweep_starts_workers_and_matches_serial_results(tiny_overrides, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(__file__).parent / "mock_slurm"), prepend=os.pathsep)
    assert_launcher_matches_serial_run([*tiny_overrides, "threads=2"], "submitit_slurm")
    script = Path("submitted.sh").read_text()
    assert "--array=0-2" in script
    assert "--cpus-per-task=2" in script
    assert f"--output={Path.cwd()}/sweep/.submitit/" in script
    log = Path("workers.log").read_text()
    assert "Job 3 of 3: strategy=eb_osal" in log
    assert "Warning" not in log


def test_a_rejected_slurm_submission_fails_every_job(tiny_overrides, monkeypatch):
    from submitit import SlurmExecutor

    def reject_submission(executor, jobs):
        raise RuntimeError("The queue is closed.")

    monkeypatch.setattr(SlurmExecutor, "affinity", classmethod(lambda _: 2))
    monkeypatch.setattr(SlurmExecutor, "_internal_process_submissions", reject_submission)
    with pytest.raises(SystemExit, match=r"(?s)2 of 2 jobs failed.*The queue is closed"):
        main(
            ["run", *tiny_overrides, "-m", "seed=0,1", "out=sweep", "hydra/launcher=submitit_slurm"]
        )


@pytest.mark.parametrize("mode", ["", "  mode: MULTIRUN\n"], ids=["implicit", "explicit"])
def test_an_experiment_in_a_config_directory_is_a_sweep(mode, tiny_overrides, capsys):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/seeds.yaml").write_text(
        f"# @package _global_\nout: sweep\nhydra:\n{mode}  sweeper:\n    params:\n      seed: 3,4\n"
    )
    main(["run", "experiment=seeds", "--config-dir", "mine", "split=0,1", "--dry-run"])
    assert capsys.readouterr().out.splitlines()[1:] == [
        f"seed={seed} split={split} -> sweep/seed={seed},split={split}"
        for seed in (3, 4)
        for split in (0, 1)
    ]


def test_jobs_of_another_sweeper_get_their_own_directories(tiny_overrides, capsys):
    main(["run", "-m", "hydra/sweeper=basic", "seed=3,4", "out=sweep", "--dry-run"])
    assert capsys.readouterr().out.split() == ["sweep/seed=3", "sweep/seed=4"]


def test_help_lists_the_public_config_groups(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["run", "--help"])
    groups = capsys.readouterr().out.split("\n\n")[1].splitlines()
    assert {"data", "experiment", "preset"} == {line.partition(":")[0] for line in groups}
    assert groups[0] == "data: demo, folder, modelnet10, modelnet40, scanobjectnn"


def test_rerun_starts_only_jobs_without_a_valid_completion_record(
    tiny_overrides, started_runs, report_calls
):
    def run_sweep(*overrides):
        started_runs.clear()
        main(["run", "-m", *tiny_overrides, "strategy=random", "seed=0,1", "out=sweep", *overrides])

    run_sweep()
    expected = read_outputs(Path("sweep/seed=1"))
    run_sweep()
    assert started_runs == []
    assert report_calls[-1] == (Path("sweep/seed=0"), Path("sweep/seed=1"))

    Path("sweep/seed=1/queries.csv").unlink()
    run_sweep()
    assert started_runs == ["seed=1"]
    assert read_outputs(Path("sweep/seed=1")) == expected

    with pytest.raises(SystemExit, match="budget is 8 there and 9 here"):
        run_sweep("budget=9")
    with h5py.File("boxes/test.h5", "r+") as file:
        file["label"][0] = 1
    with pytest.raises(SystemExit, match=r"(?s)2 of 2 jobs failed.*the data has changed"):
        run_sweep()


def test_failed_jobs_are_listed_and_other_jobs_finish(tiny_overrides, report_calls):
    Path("buggy.py").write_text("1 / 0")
    sweep = ["strategy=buggy.py:Mine,random", "preset.training.batch_size=1,4", "out=sweep"]
    with pytest.raises(SystemExit) as exit_info:
        main(["run", "-m", *tiny_overrides, *sweep])
    assert "3 of 4 jobs failed" in exit_info.value.code
    assert (
        "buggy.py:Mine preset.training.batch_size=4\n    ZeroDivisionError" in exit_info.value.code
    )
    assert "batch_size=1\n    training.batch_size must be at least 2" in exit_info.value.code
    assert report_calls == [(Path("sweep/strategy=random,preset.training.batch_size=4"),)]


@pytest.mark.parametrize(
    ("out", "directory"),
    [
        ("out=sweep", "sweep/split=1,preset.training.weight_decay=0.0001"),
        ("", "runs/folder-cpu-random-0.2-seed0/split=1"),
        ("", "runs/folder-cpu-random-0.2-seed0"),
    ],
)
def test_job_resumes_in_an_existing_directory_with_equal_settings(
    out, directory, tiny_overrides, report_calls
):
    settings = [*tiny_overrides, "strategy=random", "preset.training.weight_decay=1e-4"]
    main(["run", *settings, "split=1", "out=first"])
    Path("first/.finished.json").unlink()
    shutil.copytree("first", directory)
    main(["run", "-m", *settings, "split=0,1", *out.split()])
    ((new, reused),) = report_calls
    assert reused == Path(directory) != new
    assert read_outputs(reused) == read_outputs(Path("first")) != read_outputs(new)


@pytest.mark.parametrize(("out", "sweep_directory"), [("", "runs"), ("out=sweep", "sweep")])
def test_every_job_has_a_unique_output_directory(out, sweep_directory, tiny_overrides, capsys):
    sweep = f"strategy=a/b.py:C,a_b.py:C,../../{'x' * 300}.py:C split=0,1 {out} --dry-run"
    main(["run", "-m", *tiny_overrides, *sweep.split()])
    lines = capsys.readouterr().out.splitlines()[1:]
    directories = {Path(line.rpartition(" -> ")[2]) for line in lines}
    assert len(directories) == 6
    assert all(
        directory.parent == Path(sweep_directory) and len(directory.name) < 256
        for directory in directories
    )
    assert [path.name for path in Path.cwd().iterdir()] == ["boxes"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("-m seed=range(1000000000)", "from 1 to 10,000 jobs"),
        ("-m seed=0,1 hydra/launcher=rai", "Did you mean 'ray'"),
        ("-m seed=0,1 budgte=3", "Did you mean 'budget'"),
        ("-m known_ratio=interval(0.2,0.4)", "is continuous"),
        ("-m seed=0,1 hydra.sweeper.max_batch_size=0", "max_batch_size must be at least 1"),
        ("threads=0", "threads must be at least 1"),
    ],
)
def test_invalid_sweep_exits_with_one_message(settings, message, tiny_overrides):
    with pytest.raises(SystemExit, match=message):
        main(["run", *settings.split()])
