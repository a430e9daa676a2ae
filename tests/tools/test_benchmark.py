"""The benchmark runs and covers the whole public API. No test depends on a measured time."""

import re
import subprocess
import sys
from inspect import getmembers, isfunction, ismethod
from pathlib import Path
from pkgutil import iter_modules

import benchmark
import pytest
import torch
from benchmark import runner, sections, tables, timing
from benchmark.baselines.images import make_baseline_classifier32
from benchmark.options import Options
from benchmark.sections import calls, selection, verbs

import image_osal
import pc_osal
from pc_osal.cli.main import main


@pytest.mark.parametrize(
    ("times", "repeats", "expected"),
    [
        ([0.9, 0.5, 0.25, 0.375], 1, 0.375),  # One warm-up; the rest total a second.
        ([7.0], 1, 7.0),
        ([9.0, 7.0, 5.0, 6.0], 3, 6.0),
    ],
)
def test_fast_workload_is_repeated_and_slow_workload_only_on_request(
    monkeypatch, times, repeats, expected
):
    clock, remaining = [0.0], list(times)
    monkeypatch.setattr(timing, "_read_clock", lambda options: sum(clock))
    seconds = timing.measure_median_seconds(
        lambda: clock.append(remaining.pop(0)), Options(repeats=repeats)
    )
    assert (seconds, remaining) == (pytest.approx(expected), [])


def test_numbers_have_three_significant_digits():
    values = 0.012345, 0.9996, 12.34, 1234.6, 0.0, 50
    assert list(map(tables.format_number, values)) == ["0.0123", "1.00", "12.3", "1,235", "0", "50"]
    assert tables.format_with_ratio(2.5, 0.4) == "2.50 (6.2x)"


@pytest.mark.parametrize(
    ("section", "row_count"),
    [
        ("app", 3),
        ("cycle", 8),
        ("selection", 2),
        ("strategies", 15),
        ("reading", 3),
        ("descriptor", 3),
        ("images", 9),
    ],
)
def test_section_prints_complete_table(section, row_count, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PC_OSAL_CACHE", "")  # restores the variable that the section sets
    runner.run_section(section, Options(smoke=True), tmp_path)
    lines = capsys.readouterr().out.strip().splitlines()
    assert len(lines) == 2 + row_count
    assert len({line.count("|") for line in lines}) == 1


def test_command_runs_section_and_lists_valid_names_on_error(tmp_path):
    def run_benchmark(*arguments):
        command = [sys.executable, Path(benchmark.__file__).parent, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert "| the same with Matplotlib | " in run_benchmark("previews", "--smoke").stdout
    assert not list(tmp_path.iterdir())
    error_output = run_benchmark("pointnets").stderr
    assert all(name in error_output for name in runner.SECTIONS)
    assert set(runner.SECTIONS) == {module.name for module in iter_modules(sections.__path__)}


def test_remaining_sections_run_after_failure(monkeypatch, capsys):
    def run_section(name, options, working_directory):
        if name == "cycle":
            raise MemoryError
        print(f"the table of {name}")

    monkeypatch.setattr(runner, "run_section", run_section)
    monkeypatch.setattr(sys, "argv", ["benchmark", "cycle", "images", "--smoke"])
    with pytest.raises(SystemExit, match=r"failed: cycle\.$"):
        runner.main()
    assert "the table of images" in capsys.readouterr().out


def test_coreset_selection_matches_scikit_activeml():
    baseline_query, library, _ = dict(selection.generate_workloads(3000, 300, 25, Options()))[
        "coreset"
    ]
    assert [300 + index for index in library()[0]] == baseline_query().tolist()


def test_baseline_classifier32_matches_library():
    library, baseline = (
        image_osal.Classifier32(3, 4, mixed_precision=False),
        make_baseline_classifier32(3, 4),
    )
    baseline.load_state_dict(
        dict(zip(baseline.state_dict(), library.state_dict().values(), strict=True))
    )
    images = torch.randn(2, 3, 32, 32)
    torch.testing.assert_close(baseline.eval()(images), library.eval()(images))


def test_every_subcommand_is_timed(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    subcommands = set(re.findall(r"^    ([a-z-]+)", capsys.readouterr().out, re.MULTILINE))
    timed = {line.split()[0].replace("{noun}", "shapes") for line in verbs.STEPS.values()}
    assert subcommands == timed


def test_every_public_callable_is_timed():
    networks = {"Classifier32", "PointNet", "ResNet18"}  # Timed in separate sections.
    settings = {"Backbone", "ImagePreset", "Preset", "Strategy", "Training"}
    records = {"Dataset", "InputError", "Split"}
    source = Path(calls.__file__).read_text()
    names = {*pc_osal.__all__, *image_osal.__all__} - networks - settings - records
    for public_class in (
        pc_osal.Project,
        pc_osal.ActiveLearner,
        pc_osal.ShapeModel,
        image_osal.ImageModel,
    ):
        names |= {
            name for name, _ in getmembers(public_class, lambda m: isfunction(m) or ismethod(m))
        }
    names = {name for name in names if not name.startswith("_")} - {
        "label"
    }  # Timed as a subcommand.
    assert {name for name in names if not re.search(rf"\.{name}\b", source)} == set()
