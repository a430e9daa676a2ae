"""index.html in Chromium, opened from disk as an annotator would."""

import csv
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from pc_osal.labeling.export import export_batch
from pc_osal.labeling.export_job import Medium, Rendition

FORTY_CLASSES = [f"class{number}" for number in range(1, 39)] + ["night_stand", "stand"]


def read_sheet_ids(directory):
    with (directory / "labels.csv").open(encoding="utf-8-sig") as file:
        return [row["sample_id"] for row in csv.DictReader(file)]


def download_column(page, column="label"):
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename == "labels.csv"
    path = download.value.path()
    assert path.read_bytes().startswith(b"\xef\xbb\xbfsample_id,label,preview,note\r\n")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [row[column] for row in csv.DictReader(file)]


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_each_id_shows_its_preview(open_page, make_batch, tmp_path):
    export_batch(make_batch(2, first=7), tmp_path / "a b&c#")
    page = open_page(tmp_path / "a b&c#")
    page.wait_for_function("document.getElementById('preview')?.naturalWidth === 1024")
    assert page.inner_text("#sample-id") in page.get_attribute("#preview", "src")


def test_keys_label_skip_undo_and_correct(open_page, make_batch, tmp_path):
    export_batch(make_batch(5), tmp_path)
    page = open_page(tmp_path)
    press_keys(page, "2 u s 9 1 Backspace Control+1 2")
    assert download_column(page) == ["table", "unknown", "skipped", "table", ""]
    assert download_column(page, "sample_id") == read_sheet_ids(tmp_path)

    press_keys(page, "1 2 u")
    assert page.is_visible("#done")
    press_keys(page, "n 1 ArrowLeft ArrowLeft ArrowLeft 1")
    assert download_column(page) == ["chair", "unknown", "chair", "table", "chair"]


def test_key_repeat_or_double_click_labels_once(open_page, make_batch, tmp_path):
    export_batch(make_batch(6), tmp_path)
    page = open_page(tmp_path)

    def hold_key(key):
        for _ in range(3):
            page.keyboard.down(key)
        page.keyboard.up(key)

    hold_key("1")
    page.dblclick("#unknown")
    hold_key("Enter")
    assert download_column(page) == ["chair", "unknown", "unknown", "", "", ""]


def test_forty_classes_by_two_digits_or_by_name(open_page, make_batch, tmp_path):
    export_batch(make_batch(5, FORTY_CLASSES), tmp_path)
    page = open_page(tmp_path)
    assert page.evaluate("(list = document.getElementById('classes')).scrollHeight") == (
        page.evaluate("list.clientHeight")
    ), "the legend needs scrolling"
    press_keys(page, "3 7 4 5 0 4 2 Backspace f")
    page.keyboard.type("Stand\nfnight\nfsofa\n")
    press_keys(page, "Escape 1 2")
    assert download_column(page) == ["class37", "class4", "stand", "night_stand", "class12"]


def test_typing_a_note_labels_nothing(open_page, make_batch, tmp_path):
    export_batch(make_batch(2), tmp_path)
    page = open_page(tmp_path)
    page.click("#note")
    page.keyboard.type('=1, "us"\n2')
    page.reload()
    assert download_column(page) == ["table", ""]
    assert download_column(page, "note") == ['\'=1, "us"', ""]


def test_labels_persist_per_export_across_reload_and_move(open_page, make_batch, tmp_path):
    for name in ("one", "two"):
        export_batch(make_batch(3), tmp_path / name)
    page = open_page(tmp_path / "one")
    press_keys(page, "2 u")
    page.reload()
    assert page.inner_text("#sample-id") == read_sheet_ids(tmp_path / "one")[2]
    assert download_column(open_page(tmp_path / "two")) == ["", "", ""]
    shutil.move(tmp_path / "one", tmp_path / "moved")
    assert download_column(open_page(tmp_path / "moved")) == ["table", "unknown", ""]


def test_repeated_export_keeps_only_valid_labels(open_page, make_batch, tmp_path):
    batch = make_batch(3)
    export_batch(batch, tmp_path)
    page = open_page(tmp_path)
    press_keys(page, "2 u 1")
    export_batch(batch, tmp_path)
    page.reload()
    assert download_column(page) == ["table", "unknown", "chair"]
    export_batch(replace(batch, classes=["lamp", "table"]), tmp_path)
    page.reload()
    assert download_column(page) == ["table", "", ""]
    export_batch(replace(batch, samples=make_batch(3, first=8).samples), tmp_path)
    page.reload()
    assert download_column(page) == ["", "", ""]


def test_labels_from_two_tabs_are_merged(open_page, make_batch, tmp_path):
    export_batch(make_batch(2), tmp_path)
    first_tab, second_tab = open_page(tmp_path), open_page(tmp_path)
    press_keys(first_tab, "1")
    press_keys(second_tab, "ArrowRight 2")
    first_tab.get_by_text("2 labelled").wait_for()
    assert download_column(first_tab) == ["chair", "table"]


def test_without_storage_the_page_warns_and_still_saves(open_page, make_batch, tmp_path):
    export_batch(make_batch(2), tmp_path)
    page = open_page(tmp_path)
    assert page.is_hidden("#no-storage")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    press_keys(page, "1")
    assert page.is_visible("#no-storage")
    assert download_column(page) == ["chair", ""]


def test_adversarial_class_names_are_escaped(open_page, make_batch, tmp_path, adversarial_classes):
    count = len(adversarial_classes)
    export_batch(make_batch(count, adversarial_classes), tmp_path)
    page = open_page(tmp_path)
    buttons = [f"{key} {name}" for key, name in enumerate(adversarial_classes, start=1)]
    assert page.locator("#classes button").all_text_contents() == buttons
    page.keyboard.type("1234567890"[:count])
    page.reload()
    assert download_column(page) == [
        f"'{name}" if name[0] == "=" else name for name in adversarial_classes
    ]
    assert page.evaluate("window.broken") is None


def test_custom_modality_requires_only_a_preview(open_page, make_batch, tmp_path):
    pictures = Medium("picture", lambda pixels: Rendition(Image.fromarray(pixels)))
    batch = replace(make_batch(2), samples=np.zeros((2, 32, 32, 3), dtype=np.uint8))
    export_batch(batch, tmp_path, medium=pictures)
    page = open_page(tmp_path)
    page.wait_for_function("document.getElementById('preview')?.naturalWidth === 32")
    press_keys(page, "r Shift+ArrowLeft 2 u")
    assert download_column(page) == ["table", "unknown"]
    assert [path.name for path in tmp_path.iterdir() if path.is_dir()] == ["previews"]


def test_undo_does_not_erase_a_newer_label_of_another_tab(open_page, make_batch, tmp_path):
    export_batch(make_batch(2), tmp_path)
    first_tab, second_tab = open_page(tmp_path), open_page(tmp_path)
    press_keys(first_tab, "1")
    second_tab.get_by_text("1 labelled").wait_for()
    press_keys(second_tab, "2")
    second_tab.click("text=Use mine")
    first_tab.click("#previous")
    first_tab.wait_for_selector("#answer:has-text('table')")
    press_keys(first_tab, "Backspace")
    assert first_tab.is_visible(".conflict")
    assert download_column(first_tab) == ["table", ""]


def test_the_overview_groups_by_class_and_changes_labels(open_page, make_batch, tmp_path):
    export_batch(make_batch(5), tmp_path)
    page = open_page(tmp_path)
    press_keys(page, "2 1 2 s")
    page.click("#tabs >> text=Overview")
    titles = page.locator("#tiles h2 span")
    assert titles.all_inner_texts() == ["chair · 1", "table · 2", "skipped · 1", "No label yet · 1"]
    page.locator(".tile[data-status=ready]").nth(2).wait_for()
    page.click("#tiles h2:has-text('table') button")
    press_keys(page, "u")
    assert download_column(page) == ["unknown", "chair", "unknown", "skipped", ""]


def test_the_closing_screen_counts_the_unlabeled_samples(open_page, make_batch, tmp_path):
    export_batch(make_batch(4), tmp_path)
    page = open_page(tmp_path)
    press_keys(page, "1 ArrowRight ArrowRight ArrowRight")
    assert page.inner_text("#done-title") == "3 of 4 shapes have no label yet"
    page.click("text=Continue labelling")
    assert page.input_value("#position") == "2"


def test_the_class_search_ignores_accents(open_page, make_batch, tmp_path):
    classes = ["Étagère", "cote", "côte", "Straße", "pie\N{COMBINING GRAVE ACCENT}ce"]
    export_batch(make_batch(5, classes), tmp_path)
    page = open_page(tmp_path)
    for text in "etag", "cote", "côte", "strasse", "pièce":
        page.fill("#find", text)
        press_keys(page, "Enter")
    assert download_column(page) == classes


@pytest.mark.parametrize("size", [(375, 667), (667, 375), (768, 1024)])
def test_the_sample_stays_visible_and_no_button_moves(open_page, make_batch, tmp_path, size):
    export_batch(make_batch(3, [*FORTY_CLASSES, "a long name " * 8]), tmp_path)
    page = open_page(tmp_path)
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.locator("#classes button").last.click()

    def get_boxes():
        return [page.locator(name).bounding_box() for name in ("#stage", "#unknown", "#next")]

    stage, *_ = before = get_boxes()
    assert 0 <= stage["y"] < stage["y"] + 200 < stage["y"] + stage["height"] <= size[1]
    press_keys(page, "s ArrowLeft ArrowLeft")
    assert get_boxes() == before


def test_an_image_zooms_and_a_missing_one_cannot_be_labeled(open_page, make_batch, tmp_path):
    pictures = Medium("picture", lambda pixels: Rendition(Image.fromarray(pixels)))
    batch = replace(make_batch(3), samples=np.zeros((3, 32, 32, 3), dtype=np.uint8))
    export_batch(batch, tmp_path, medium=pictures)
    (tmp_path / "previews" / f"{read_sheet_ids(tmp_path)[1]}.png").unlink()
    page = open_page(tmp_path)
    width = page.locator("#preview").bounding_box()["width"]
    page.click("#preview-frame")
    assert page.locator("#preview").bounding_box()["width"] == pytest.approx(2 * width)
    session = page.context.new_cdp_session(page)
    for event, columns in [("Start", [200, 300]), ("Move", [175, 325]), ("End", [])]:
        points = [{"x": x, "y": 200, "id": index} for index, x in enumerate(columns)]
        session.send("Input.dispatchTouchEvent", {"type": f"touch{event}", "touchPoints": points})
    assert page.locator("#preview").bounding_box()["width"] == pytest.approx(3 * width)
    press_keys(page, "1 2 u s")
    assert page.locator("#preview").bounding_box()["width"] == width
    assert download_column(page) == ["chair", "skipped", ""]
