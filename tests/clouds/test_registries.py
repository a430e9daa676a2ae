import numpy as np
import pytest
import torch
from torch import nn

from pc_osal.clouds import backbones
from pc_osal.clouds.formats.shape import Shape
from pc_osal.clouds.ingest import find_shape_files, read_clouds
from pc_osal.clouds.presets import Network, Preset
from pc_osal.clouds.reading import READERS
from pc_osal.errors import InputError
from pc_osal.models.features import FeatureExtractor


def test_a_preset_selects_a_registered_extractor(monkeypatch):
    extractor = FeatureExtractor(lambda clouds: clouds.amax(1), "maximum")
    monkeypatch.setitem(backbones.EXTRACTORS, "maximum", lambda upright: extractor)
    backbone = backbones.shape_backbone(Preset("custom", None, extractor="maximum"), device="cpu")
    clouds = torch.arange(12.0).reshape(2, 2, 3)
    assert backbone.extractor.key == "maximum"
    assert backbone.encode(clouds).tolist() == [[3, 4, 5], [9, 10, 11]]


def test_a_preset_selects_a_registered_network(monkeypatch):
    def create_linear(settings, output_count):
        return nn.Linear(settings.points, output_count)

    monkeypatch.setitem(backbones.NETWORKS, "linear", create_linear)
    backbone = backbones.shape_backbone(Preset("custom", Network(8, architecture="linear")))
    assert backbone.extractor is None
    assert backbone.network(5).weight.shape == (5, 8)


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        (Preset("custom", None, extractor="x"), "extractor=x is not one of descriptor"),
        (Preset("custom", Network(architecture="x")), "architecture=x is not one of pointnet"),
    ],
)
def test_an_unregistered_name_is_rejected(preset, message):
    with pytest.raises(InputError, match=message):
        backbones.shape_backbone(preset)


def test_a_registered_reader_is_used_for_discovery_and_reading(tmp_path, monkeypatch):
    def read_hex(path, options):
        return [Shape(np.frombuffer(bytes.fromhex(path.read_text()), np.int8).reshape(-1, 3))]

    monkeypatch.setitem(READERS, ".hex", read_hex)
    (tmp_path / "a.hex").write_text("000000 040000")
    ingested = read_clouds(find_shape_files([tmp_path]), num_points=2, cache=False)
    assert ingested.clouds[:].tolist() == [[[-1, 0, 0], [1, 0, 0]]]
