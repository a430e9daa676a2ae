import h5py
import numpy as np
import pytest

import pc_osal


@pytest.fixture
def tiny_overrides(tmp_path, monkeypatch):
    """Overrides for a minimal run on ten classes of boxes, written to the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boxes").mkdir()
    generator = np.random.default_rng(0)
    sides = generator.uniform(0.2, 1, (10, 1, 3))
    for split, count in ("train", 60), ("test", 20):
        labels = np.arange(count) % 10
        with h5py.File(f"boxes/{split}.h5", "w") as file:
            file["data"] = (generator.uniform(-1, 1, (count, 64, 3)) * sides[labels]).astype("f4")
            file["label"] = labels
    network = "preset.training.max_steps=2 preset.network.points=32 preset.network.widths=[8,8,16]"
    network += " preset.network.head=[8]"
    return f"data=folder data.root=boxes data.up_axis=z cycles=1 budget=8 {network}".split()


@pytest.fixture
def report_calls(monkeypatch):
    """Stub the reports, which are slower than a minimal run; return each call's directories."""
    calls = []

    def record_report(*directories, out):
        calls.append(directories)
        return out

    monkeypatch.setitem(vars(pc_osal), "report", record_report)
    monkeypatch.setitem(vars(pc_osal), "write_report", lambda directory: directory)
    return calls
