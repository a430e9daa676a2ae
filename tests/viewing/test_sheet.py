import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw

from pc_osal.data import QueriedSample
from pc_osal.errors import InputError
from pc_osal.viewing import contact_sheet
from pc_osal.viewing.captions import format_caption_lines, format_title
from pc_osal.viewing.contact_sheet import MAX_SAMPLES
from pc_osal.viewing.preview import render_image
from pc_osal.viewing.sheet import save_sheet
from pc_osal.viewing.text import draw_text


def read_blue_minus_red(path):
    pixels = np.asarray(Image.open(path)).astype(int)
    return pixels[..., 2] - pixels[..., 0]


def test_highlights_color_only_their_own_shape(make_batch, tmp_path):
    highlights = np.zeros((2, 1024), dtype=bool)
    highlights[1] = True
    save_sheet(make_batch(2), tmp_path / "new" / "sheet.png", highlights)
    left, right = np.hsplit(read_blue_minus_red(tmp_path / "new" / "sheet.png"), 2)
    assert (left > 45).sum() > 2000
    assert (right < -45).sum() > 2000
    assert not (left < -45).any()
    assert not (right > 45).any()


def test_a_sheet_draws_the_geometries(make_mesh_batch, tmp_path):
    batch = make_mesh_batch(2)
    save_sheet(batch, tmp_path / "sheet.png")
    tile = np.asarray(Image.open(tmp_path / "sheet.png"))[48:258, 292:502]
    assert (tile == np.asarray(render_image(batch.geometries[1], 210))).all()


def test_captions_include_only_available_fields():
    def get_caption_texts(**fields):
        return [
            text
            for text, _ in format_caption_lines(QueriedSample("s-1", "secret.off", 1, **fields))
        ]

    assert get_caption_texts() == ["s-1"]
    assert get_caption_texts(prediction="chair", score=0.0, label="unknown") == [
        "s-1",
        "predicted chair",
        "score 0",
        "label unknown",
    ]


def test_the_title_counts_shapes_and_rounds(make_batch):
    batch = make_batch(2)
    assert format_title(make_batch(1)) == "Round 2: 1 shape"
    mixed = replace(batch, items=[batch.items[0], replace(batch.items[1], round=5)])
    assert format_title(mixed) == "Rounds 2 to 5: 2 shapes"


@pytest.mark.parametrize("text", ["W" * 5000, "two\nlines\x00" * 9, "Стул é 椅子 \udcff" * 9])
def test_any_text_stays_on_one_line_within_its_width(text):
    image = Image.new("RGB", (300, 100))
    draw_text(ImageDraw.Draw(image), (10, 10), text, 14, (255, 255, 255), width=100)
    _, _, right, bottom = image.getbbox()
    assert 60 < right <= 111
    assert bottom < 32


def test_the_largest_sheet_opens_without_pillows_warning(make_batch, tmp_path, monkeypatch):
    batch = make_batch(MAX_SAMPLES)
    batch = replace(batch, items=[replace(item, label="chair") for item in batch.items])
    sizes = []

    def record_size(_mode, size, _color):
        sizes.append(size)
        raise StopIteration

    monkeypatch.setattr(Image, "new", record_size)
    with pytest.raises(StopIteration):
        save_sheet(batch, tmp_path / "sheet.png")
    assert np.prod(sizes[0]) < Image.MAX_IMAGE_PIXELS


def test_a_large_sheet_has_every_shape_in_one_view(make_batch, tmp_path, monkeypatch):
    monkeypatch.setattr(contact_sheet, "MAX_LARGE_TILE_COUNT", 1)
    save_sheet(make_batch(2), tmp_path / "sheet.png")
    halves = np.hsplit(read_blue_minus_red(tmp_path / "sheet.png"), 2)
    assert [half.shape[1] for half in halves] == [128, 128]
    assert all((half > 45).sum() > 500 for half in halves)


@pytest.mark.parametrize(("name", "start"), [("a.JPG", b"\xff\xd8"), ("a.pdf", b"%PDF")])
def test_suffix_selects_the_format(make_batch, tmp_path, name, start):
    save_sheet(make_batch(1), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_invalid_arguments_are_rejected_before_writing(make_batch, tmp_path):
    batch, path = make_batch(2), tmp_path / "sheet.png"
    with_nan = batch.samples.copy()
    with_nan[1, 5] = np.nan
    for arguments, message in [
        ((make_batch(0), path), "no samples"),
        ((make_batch(MAX_SAMPLES + 1), path), "3,500 shapes at most"),
        ((batch, tmp_path / "labels.csv"), r"labels.csv.*\.png"),
        ((batch, path, np.zeros((2, 256), dtype=bool)), "one flag for each point"),
        ((replace(batch, samples=np.zeros((2, 64))), path), "Only clouds"),
        ((replace(batch, samples=with_nan), path), "s-1 has NaN"),
        ((replace(batch, samples=with_nan[:1]), path), "2 ids but 1 samples"),
    ]:
        with pytest.raises(InputError, match=message):
            save_sheet(*arguments)
    assert list(tmp_path.iterdir()) == []


def test_sheets_and_exports_need_neither_open3d_nor_torch(tmp_path):
    code = """
import sys
sys.modules.update(open3d=None, torch=None)
import numpy as np
import pc_osal.viewing.grid, pc_osal.viewing.label_window
from pc_osal.data import QueriedBatch, QueriedSample
from pc_osal.labeling.export import export_batch
from pc_osal.viewing.sheet import save_sheet
batch = QueriedBatch(["a"], [QueriedSample("s", "s.off", 1)], np.eye(3)[None])
save_sheet(batch, "sheet.png")
export_batch(batch, "export")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "sheet.png").exists()
    assert (tmp_path / "export" / "previews" / "s.png").exists()
