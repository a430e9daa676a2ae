"""The app's screens in Chromium."""

import csv
from collections import Counter

from pc_osal.labeling.store.records import BULK_ORIGIN


def wait_until_saved(page):
    page.wait_for_selector("#save-status[data-state=saved]")


def wait_for_tiles(page):
    """Return the ids of the grid's tiles, after scrolling to each and loading it."""
    page.wait_for_selector(".tile")
    for tile in page.locator(".tile").all():
        tile.scroll_into_view_if_needed()
        tile.locator("img").wait_for()
    return page.locator(".tile").evaluate_all("tiles => tiles.map((tile) => tile.dataset.id)")


def test_rounds_start_automatically_until_the_pool_is_labeled(
    labeled_project, start_server, open_tab, label_sample
):
    page = open_tab(start_server(labeled_project, round_size=10).url)
    page.fill("#annotator", "ann")
    sample_ids = {label_sample(page, "unknown") for _ in range(24)}
    page.wait_for_selector("text=Nothing is left for you to label")
    status = labeled_project.status()
    assert (len(sample_ids), status.pending, status.unlabeled) == (24, 0, 0)
    assert [row.queried for row in status.rounds] == [24, 10, 10, 4]
    assert {entry.annotator for entry in labeled_project.history()[24:]} == {"ann"}


def test_the_grid_labels_a_selection_and_records_bulk_acceptance(
    labeled_project, start_server, open_tab, get_labels
):
    page = open_tab(start_server(labeled_project, round_size=8).url)
    page.click("#show-grid")
    assert page.locator(".chip.suggested:visible").count() == 0
    page.check("#show-suggestions")
    ids = wait_for_tiles(page)
    page.locator(".tile .select").nth(0).click()
    page.locator(".tile .select").nth(2).click(modifiers=["Shift"])
    page.keyboard.press("2")
    wait_until_saved(page)
    expected = dict.fromkeys(ids[:3], ("table", "app (grid)"))
    suggestions = page.evaluate("""() => {
        const chips = [...document.querySelectorAll(".chip.suggested")].map((c) => c.textContent);
        document.getElementById("accept").click();
        return chips;
    }""")
    expected |= {ids[i]: (suggestions[i].removesuffix("?"), BULK_ORIGIN) for i in range(3, 8)}
    wait_until_saved(page)
    assert {e.sample_id: (e.answer, e.origin) for e in labeled_project.history()[24:]} == expected

    page.keyboard.press("Backspace")
    wait_until_saved(page)
    assert get_labels(labeled_project).keys() & set(ids) == set(ids[:3])
    page.keyboard.type("un")
    assert not set(wait_for_tiles(page)) & set(ids)


def test_the_gallery_matches_find_and_changes_labels(
    labeled_project, start_server, open_tab, get_labels
):
    page = open_tab(start_server(labeled_project).url)
    page.click("#tabs >> text=Review")
    page.select_option("#search-kind", "labeled")
    expected = [row.sample_id for row in labeled_project.find_samples("labeled:chair")]
    page.wait_for_function(f"() => document.querySelectorAll('.tile').length === {len(expected)}")
    assert wait_for_tiles(page) == expected
    page.locator(".tile .open").nth(1).click()
    page.wait_for_selector("#stage[data-status=ready]")
    page.keyboard.press("2")
    wait_until_saved(page)
    assert get_labels(labeled_project)[expected[1]] == "table"

    page.click("#previous")
    page.click("#find-similar")
    page.wait_for_selector(f".tile:first-child[data-id={expected[1]}]")
    page.select_option("#search-kind", "text")
    page.fill("#search-text", "a chair")
    page.keyboard.press("Enter")
    page.wait_for_selector("#tiles >> text=requires features with a text encoder")


def test_class_names_and_notes_are_escaped(
    project, start_batch_server, open_tab, label_sample, get_labels
):
    markup = '<img src=x onerror="window.broken = 1">'
    page = open_tab(start_batch_server("</script>").url)
    page.click("#edit-classes")
    page.fill("#class-rows input >> nth=0", "table")
    page.keyboard.press("Enter")
    page.wait_for_selector("#class-error:has-text('existing class')")
    page.fill("#class-rows input >> nth=0", "__proto__")
    page.keyboard.press("Enter")
    page.wait_for_selector("#classes >> text=__proto__")
    page.fill("#new-class", markup)
    page.keyboard.press("Enter")
    page.wait_for_selector("#class-dialog", state="hidden")
    page.fill("#note", markup)
    sample_id = label_sample(page, markup)
    page.click("#previous")
    assert page.inner_text("#details").split("\n\n") == ["by </script> via app", f"Note: {markup}"]
    page.click("#tabs >> text=Overview")
    assert page.inner_text("#tiles h2 span") == f"{markup} · 1"
    assert project.classes == ["__proto__", "table", markup]
    assert (get_labels(project), project.get_notes()) == (
        {sample_id: markup},
        {sample_id: [markup]},
    )
    assert page.evaluate("window.broken") is None


def test_progress_shows_the_estimates_and_provides_the_results(
    labeled_project, start_server, open_tab, tmp_path
):
    page = open_tab(start_server(labeled_project).url)
    page.click("#tabs >> text=Progress")
    page.wait_for_selector("#class-table .interval")
    status = labeled_project.update_estimates()
    name, count, precision, *_ = page.locator("#class-table tr:first-child td").all_inner_texts()
    assert (name, count.strip()) == ("chair", str(status.classes["chair"]))
    assert precision.startswith(f"{status.estimates['chair']['precision']['value']:.0%} ")

    with page.expect_download() as download:
        page.click("#downloads >> text=Predictions")
    with download.value.path().open(encoding="utf-8-sig") as file:
        counts = Counter(row["label"] for row in csv.DictReader(file))
    assert counts == Counter(row.label for row in labeled_project.predict().rows)
    page.fill("#output-directory", str(tmp_path / "sorted"))
    page.click("#sort")
    page.wait_for_selector("#results-message:has-text('Classified 48')")
    assert Counter(path.parent.name for path in tmp_path.glob("sorted/*/*.npy")) == counts
