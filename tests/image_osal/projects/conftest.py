import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from image_osal import Project, backbones
from image_osal.cli import main
from pc_osal.models.pretrained.checkpoint import Checkpoint

COLORS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


class MeanColorExtractor:
    """A stub for a pretrained model."""

    def __init__(self, settings):
        self.name = f"mean-colour-{Path(settings.model).name}-{settings.size}"

    def __call__(self, images):
        return images.float().mean((1, 2)) / 255


@pytest.fixture
def stub_extractor(monkeypatch):
    monkeypatch.setattr(backbones, "PretrainedFeatures", MeanColorExtractor)
    monkeypatch.setattr(Checkpoint, "pin_revision", lambda checkpoint: checkpoint)


@pytest.fixture
def image_files(tmp_path, monkeypatch):
    """Create `pool`, with 8 images per color, and `new`, with 2, in a new working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for name, color in COLORS.items():
        for index in range(10):
            directory = Path("pool", name) if index < 8 else Path("new")
            directory.mkdir(parents=True, exist_ok=True)
            pixels = (color + rng.integers(-25, 25, 3)).astype(np.uint8)
            image = Image.new("RGB", (20 + index, 24), tuple(pixels.tolist()))
            image.save(directory / f"{name}_{index}.{('png', 'JPG', 'bmp')[index % 3]}")


@pytest.fixture
def project(image_files, stub_extractor):
    return Project.init("p", "pool", "red,green")


@pytest.fixture
def get_true_label():
    def get_label(source):
        color = Path(source).name.partition("_")[0]
        return "unknown" if color == "blue" else color

    return get_label


@pytest.fixture
def run_command(capsys):
    def run_line(line):
        main(line.split())
        return capsys.readouterr().out

    return run_line


@pytest.fixture
def read_csv_rows():
    def read_rows(name):
        with Path(name).open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    return read_rows
