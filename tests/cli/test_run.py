import json
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import pc_osal
from pc_osal.cli.main import main
from pc_osal.clouds.presets import PRESETS

FAST_OVERRIDES = [
    "cycles=1",
    "budget=10",
    "preset.training.max_steps=3",
    "preset.network.points=32",
]


def test_run_writes_results_model_and_report(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "résultats (1), Ann's"
    main(["run", *FAST_OVERRIDES, "strategy=eb_osal", f"out={out}"])

    results = json.loads((out / "results.json").read_text())
    assert [record["queries_spent"] for record in results["cycles"]] == [0, 10]
    assert results["config"]["preset"]["training"]["max_steps"] == 3
    assert str(out / "report.html") in capsys.readouterr().out
    page = (out / "report.html").read_text()
    assert "Synthetic data" in page
    assert page.count('src="data:image/png') == 2
    assert list(tmp_path.iterdir()) == [out]

    stored = np.genfromtxt(out / "test_scores.csv", delimiter=",", names=True, dtype=None)
    prediction = pc_osal.ShapeModel.load(out / "model.npz").predict(
        pc_osal.load_dataset("demo").test.samples
    )
    assert prediction.closest_classes == stored["predicted_class"].tolist()
    np.testing.assert_allclose(prediction.unknown_score, stored["unknown_score"], rtol=1e-5)


def test_sweep_writes_one_directory_per_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["run", "-m", *FAST_OVERRIDES, "strategy=random", "seed=1,2", "out=sweep"])
    for seed in 1, 2:
        results = json.loads((tmp_path / f"sweep/seed={seed}/results.json").read_text())
        assert results["config"]["seed"] == seed


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("budgte=3", "Did you mean 'budget'"),
        ("preset.training.epoch=3", "Did you mean 'preset.training.epochs'"),
        ("preset=cpo", "Did you mean 'cpu'"),
        ("strategy=eb-osal", "Did you mean 'eb_osal'"),
        ("cycles=many", "cycles=many"),
        ("cycles", "key=value"),
        ("known_ratio=20", "at most 1"),
        ("known_ratio=0.01", "makes 0 of the"),
        ("budget=0", "budget must be at least 1"),
        ("split=5", "split must be 0 to 4"),
        ("preset.training.batch_size=1", "batch_size must be at least 2"),
        ("data=modelnet40 data.root=nowhere", "nowhere does not exist"),
    ],
)
def test_invalid_setting_exits_with_one_message_and_writes_nothing(
    settings, message, tmp_path, capsys, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message) as exit_info:
        main(["run", *settings.split()])
    assert "\n" not in exit_info.value.code
    assert capsys.readouterr().err == ""
    assert list(tmp_path.iterdir()) == []


def test_divergence_stops_the_run_with_its_cause(tmp_path):
    with pytest.raises(SystemExit, match="diverged"):
        main(["run", *FAST_OVERRIDES, "preset.training.learning_rate=1e30", f"out={tmp_path}"])


def test_the_paper_preset_has_the_published_settings():
    preset = PRESETS["paper"]
    training, energy, network = preset.training, preset.energy, preset.network
    assert (training.optimizer, training.learning_rate) == ("adam", 0.001)
    assert (training.batch_size, training.count_steps(64, 32)) == (32, 400)
    assert (energy.known_margin, energy.unknown_margin, energy.scorer_margin) == (-10, -2, -8)
    assert (energy.scorer_margin_weight, energy.energy_weight) == (0.1, 0.1)
    assert (energy.contrastive_weight, energy.negative_learning_weight) == (0.2, 0.2)
    assert energy.pseudo_unknown_share == 0.05
    assert (network.points, network.widths) == (1024, [64, 128, 1024])
    assert network.input_transform
    assert network.feature_transform


def test_python_experiments_need_only_torch_numpy_and_h5py(tmp_path):
    program = """
        import sys
        for name in (
            "hydra omegaconf yaml trimesh open3d matplotlib PIL tqdm joblib pooch laspy scipy"
        ).split():
            sys.modules[name] = None

        import h5py, pc_osal
        from pc_osal.clouds.presets import Network

        demo = pc_osal.load_dataset("demo")
        for name, split in ("train", demo.train), ("test", demo.test):
            with h5py.File(f"{name}.h5", "w") as file:
                file["data"], file["label"] = split.samples[::10], split.labels[::10]
                file.attrs["up_axis"] = "z"
        with open("shape_names.txt", "w") as file:
            file.write("\\n".join(demo.classes))

        small = pc_osal.Preset("small", Network(32, [8, 8, 16], [8]), pc_osal.Training(epochs=2))
        for preset in small, pc_osal.find_preset("instant"):
            run = pc_osal.run(preset.name, "folder", root=".", preset=preset, cycles=1, budget=5)
            print(run["cycles"][-1]["queries_spent"])
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["5", "5"], result.stderr
