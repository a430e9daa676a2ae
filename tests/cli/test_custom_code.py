import json
from pathlib import Path

import numpy as np
import pytest

import image_osal
import pc_osal
from pc_osal.cli.main import main
from pc_osal.evaluation.results import read_results

pytestmark = pytest.mark.usefixtures("report_calls")

STRATEGY = """
import pc_osal
from offsets import OFFSET

class Mine(pc_osal.Strategy):
    def __init__(self, stride=1):
        self.stride = stride

    def select(self, fit, candidates, count):
        return candidates[OFFSET :: self.stride][:count].numpy()
"""
NETWORK = """
from pathlib import Path
from torch import nn

Path("executed").touch()

class Net(nn.Linear):
    def __init__(self, outputs):
        super().__init__(3, outputs)

    def forward(self, samples):
        return super().forward(samples.amax((2, 3) if samples.ndim == 4 else 1))
"""


def read_queries(directory):
    return [line.split(",")[1] for line in (directory / "queries.csv").read_text().splitlines()]


def test_edited_code_gets_new_runs_and_the_report_keeps_every_run(tiny_overrides, report_calls):
    def run_sweep(*overrides):
        main(["run", "-m", *tiny_overrides, "strategy=mine.py:Mine", "out=sweep", *overrides])
        return [path.resolve() for path in report_calls[-1]]

    Path("mine.py").write_text(STRATEGY)
    Path("offsets.py").write_text("OFFSET = 0")
    old = run_sweep("seed=0,1")
    Path("offsets.py").write_text("OFFSET = 10")
    both = run_sweep("seed=0,1")
    assert len(both) == 4
    assert read_queries(both[0]) != read_queries(old[0])
    assert len({json.dumps(read_results(path)["config"]["code"]) for path in both}) == 2
    assert set(run_sweep("seed=1")) == set(both)
    assert run_sweep("seed=2")[0].parent == old[0].parent
    with pytest.raises(SystemExit, match="code of its strategy has changed"):
        main(["run", *tiny_overrides, "strategy=mine.py:Mine", f"out='{old[0]}'"])

    first, second, *_ = run_sweep("+strategy_options.stride=2,3")
    assert read_results(second)["config"]["strategy_options"] == {"stride": 3}
    assert read_queries(first) != read_queries(second)


def test_a_stored_model_executes_only_the_backbone_that_is_named(tiny_overrides, caplog):
    Path("net.py").write_text(NETWORK)
    np.save("cloud.npy", np.random.default_rng(0).random((64, 3)))
    main(["run", *tiny_overrides, "backbone=net.py:Net", "out=run"])
    Path("executed").unlink()
    recognize = ["recognize", *tiny_overrides[:3], "model=run", "adapt=none", "out=again"]
    for command in ["predict", "run", "cloud.npy"], recognize:
        with pytest.raises(SystemExit, match="never executes a file"):
            main(command)
    assert not Path("executed").exists()

    main([*recognize, "backbone=net.py:Net"])
    Path("net.py").rename("moved.py")
    main(["predict", "run", "cloud.npy", "--backbone", "moved.py:Net"])
    assert len(Path("predictions.csv").read_text().splitlines()) == 2
    assert "has changed" not in caplog.text
    Path("net.py").write_text(NETWORK.replace("(3, outputs)", "(3, outputs, bias=False)"))
    with pytest.raises(SystemExit, match="do not match backbone"):
        main(["predict", "run", "cloud.npy", "--backbone", "net.py:Net"])
    with pytest.raises(SystemExit, match="code of its backbone has changed"):
        main(["run", *tiny_overrides, "backbone=net.py:Net", "out=run"])


def test_images_take_a_custom_backbone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text(NETWORK)
    images = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)
    split = pc_osal.Split(images, np.arange(12) % 3, list("abcdefghijkl"))
    dataset = pc_osal.Dataset("noise", list("xyz"), split, split)
    image_osal.run("run", dataset, backbone="net.py:Net", known_classes=["x", "y"], cycles=0)
    model = image_osal.ImageModel.load("run/model.npz", backbone="net.py:Net")
    assert type(model.classifier.scorer.network).__name__ == "Net"


def test_a_shift_changes_the_test_scores_and_not_the_queries(tiny_overrides, report_calls):
    settings = ["backbone=dgcnn", "known_classes=[3,5]", "test_shift=none,crop", "out=sweep"]
    main(["run", "-m", *tiny_overrides, *settings])
    ((clean, cropped),) = report_calls
    assert read_results(cropped)["known_classes"] == ["3", "5"]
    assert read_queries(clean) == read_queries(cropped)
    assert (clean / "test_scores.csv").read_text() != (cropped / "test_scores.csv").read_text()


def test_a_backbone_requires_a_network_preset():
    with pytest.raises(SystemExit, match="requires a preset that trains a network"):
        main(["run", "preset=instant", "backbone=dgcnn"])
