"""`image-osal run` and `recognize`, and their Hydra configs."""

import math
import subprocess
import sys
from dataclasses import asdict
from importlib import resources
from pathlib import Path

import hydra
import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

import pc_osal
from image_osal import find_preset
from image_osal.cli import main
from image_osal.cli.schema import BENCHMARKS, register_schema
from image_osal.datasets.names import RELEASES
from image_osal.datasets.unknowns import PHOTO_SETS
from image_osal.presets import ImageNetwork
from pc_osal.cli.hydra_settings import register_hydra_settings
from pc_osal.cli.sweep import SweeperConfig
from pc_osal.evaluation.results import read_results

EXPERIMENTS = resources.files("image_osal.configs") / "experiment"
JOB_COUNTS = {
    **dict.fromkeys(("eb_osal_fig3", "eb_osal_fig4", "eb_osal_fig5"), 63),
    "eb_osal_fig7": 12,
    "eb_osal_fig9": 45,
    "ossl_table1": 30,
    "ossl_table2": 3,
    "ossl_table3": 4,
    "ossl_injection": 50,
    "ossl_marginal_loss": 30,
    "ossl_thresholds_cifar10": 125,
    "ossl_thresholds_tinyimagenet": 125,
    "ossl_frozen": 60,
}


def compose_config(subcommand, *overrides):
    register_schema()
    register_hydra_settings(SweeperConfig("image_osal", subcommand))
    with hydra.initialize_config_module("image_osal.configs"):
        return hydra.compose(subcommand, list(overrides))


@pytest.mark.parametrize(
    ("data", "seed_fraction", "size"), [("cifar10", 0.01, 32), ("tinyimagenet", 0.08, 64)]
)
def test_paper_preset_matches_eb_osal_settings(data, seed_fraction, size):
    config = compose_config("run", "preset=paper", f"data={data}")
    assert (config.budget, config.cycles, config.seed_share) == (1500, 10, seed_fraction)
    preset = OmegaConf.to_object(config.preset)
    assert preset == find_preset("paper", data)
    assert (
        asdict(preset.training).items()
        >= {
            "optimizer": "sgd",
            "learning_rate": 0.01,
            "momentum": 0.9,
            "weight_decay": 0.0005,
            "batch_size": 128,
            "epochs": 200,
        }.items()
    )
    energy = preset.energy
    assert (energy.known_margin, energy.unknown_margin, energy.scorer_margin) == (-23, -5, -20)
    assert preset.network == ImageNetwork("resnet18", size, width=64, stride=1)


@pytest.mark.parametrize(
    ("benchmark", "known_count", "ossl", "magnitude", "learning_rate"),
    [
        ("mnist", 6, (0.8, 0.02, 1e-5), 8, 0.1),
        ("svhn", 6, (0.8, 0.02, 1e-5), 18, 0.1),
        ("cifar10", 6, (0.5, 0.03, 1e-5), 6, 0.1),
        ("cifar+50", 4, (0.5, 0.03, 1e-5), 6, 0.1),
        ("tinyimagenet", 20, (0.3, 0.03, 1e-4), 9, 0.01),
        ("mnist-omniglot", 10, (0.8, 0.02, 1e-5), 8, 0.1),
    ],
)
def test_paper_preset_matches_ossl_settings(benchmark, known_count, ossl, magnitude, learning_rate):
    config = compose_config("recognize", "preset=paper", f"benchmark={benchmark}")
    assert config.known_ratio * RELEASES[config.data.name].class_count == known_count
    actual = config.ossl
    assert (actual.known_threshold, actual.flat_threshold, actual.extractor_rate) == ossl
    preset = OmegaConf.to_object(config.preset)
    assert preset == find_preset("paper", config.data.name, "recognize")
    assert (preset.augmentation.magnitude, preset.training.learning_rate) == (
        magnitude,
        learning_rate,
    )
    assert (preset.network.architecture, preset.training.epochs) == ("classifier32", 600)


@pytest.fixture(scope="module")
def tiny_releases(tmp_path_factory):
    """Return a directory with a few random images as a substitute for every data set."""
    root, rng = tmp_path_factory.mktemp("releases"), np.random.default_rng(0)
    for name, (classes, size, *_) in {**RELEASES, "omniglot": (10, 105)}.items():
        (root / name).mkdir()
        for split, count in (("train", 2 * classes), ("test", max(20, classes))):
            images = rng.integers(256, size=(count, size, size), dtype=np.uint8)
            np.savez(root / name / split, images=images, labels=np.arange(count) % classes)
    for *_, directory in PHOTO_SETS.values():
        (root / directory).mkdir(parents=True)
        Image.new("RGB", (32, 32)).save(root / directory / "0.png")
    return root


@pytest.mark.parametrize("name", sorted(path.name[:-5] for path in EXPERIMENTS.iterdir()))
def test_experiment_has_expected_job_count_and_reduced_job_runs(
    name, tiny_releases, extracted_batch_sizes, tmp_path, monkeypatch
):
    params = OmegaConf.create((EXPERIMENTS / f"{name}.yaml").read_text()).hydra.sweeper.params
    values = {key: str(options).split(",") for key, options in params.items()}
    assert math.prod(map(len, values.values())) == JOB_COUNTS[name]
    assert set(values.get("benchmark", ())) <= set(BENCHMARKS)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(pc_osal), "report", lambda *directories, out: out)
    monkeypatch.setitem(vars(pc_osal), "write_report", lambda directory: directory)
    # Experiments that sweep the same values each select a different one.
    selected = {
        key: options[list(JOB_COUNTS).index(name) % len(options)] for key, options in values.items()
    }
    preset_overrides = [
        "training.max_steps=1",
        "training.batch_size=4",
        "network.size=8",
        "network.width=2",
    ]
    settings = [
        f"experiment={name}",
        f"data.root={tiny_releases}",
        *map("=".join, selected.items()),
    ]
    settings += [f"preset.{setting}" for setting in preset_overrides]
    if name.startswith("ossl"):
        main(["recognize", *settings, "ossl.batch_size=8"])
    else:
        main(["run", *settings, "cycles=1", "budget=4"])

    (path,) = Path("runs", f"{name}-paper").glob("*/results.json")
    results = read_results(path.parent)
    assert results["config"]["data"]["subset"]
    if name.startswith("ossl"):
        assert results["adaptation"]["details"][0]["steps"] == 1
    else:
        assert results["config"]["strategy"] == selected.get("strategy", "eb_osal")
        assert results["cycles"][-1]["queries_spent"] == 4


def test_help_does_not_import_torch():
    script = """
import sys
from contextlib import suppress
from image_osal.cli import main
for arguments in (["--help"], ["run", "--help"]):
    with suppress(SystemExit):
        main(arguments)
assert "torch" not in sys.modules
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "data: cifar10, cifar100, demo" in process.stdout
    assert "preset: cpu, instant, paper" in process.stdout
    assert "recipe" not in process.stdout
