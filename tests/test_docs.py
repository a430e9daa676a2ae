"""The manual's links resolve, and its examples run. The tutorial has a test of its own."""

import json
import re
import shlex
from pathlib import Path

import pytest

import image_osal
import pc_osal
from pc_osal.cli.main import main

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
CODE_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def iterate_links(page):
    """Yield the file and anchor of each relative link in `page`."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", read_prose(page)):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def get_anchors(page):
    """Return the heading anchors of `page`, as GitHub generates them."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def get_examples(name, language):
    blocks = CODE_BLOCK.findall((ROOT / "docs" / name).read_text("utf-8"))
    return [code for kind, code in blocks if kind == language]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert not [
        f"{file.name}#{anchor}"
        for file, anchor in iterate_links(page)
        if not file.exists() or (anchor and anchor not in get_anchors(file))
    ]


def test_the_readme_lists_every_page():
    listed = {file for file, _ in iterate_links(ROOT / "README.md")}
    assert not [page.name for page in MANUAL if page not in listed]


def test_the_source_files_that_the_manual_names_exist():
    text = "\n".join(page.read_text("utf-8") for page in MANUAL)
    paths = re.findall(r"(?<![\w/])(?:pc_osal|image_osal|tools|tests)/[\w/.]*\w", text)
    assert paths
    assert not [path for path in paths if not (ROOT / path).exists()]


def test_the_manual_is_short():
    assert len(MANUAL) <= 12
    assert sum(len(page.read_text("utf-8").split()) for page in MANUAL) <= 14_000


def test_every_image_is_used():
    linked = {file for page in PAGES for file, _ in iterate_links(page)}
    assert not [path.name for path in (ROOT / "docs/images").iterdir() if path not in linked]


def test_the_pages_that_the_code_names_exist():
    names = {
        name
        for directory in ("pc_osal", "image_osal", "tools", "tests")
        for path in (ROOT / directory).rglob("*.py")
        for name in re.findall(r"\bdocs/[\w-]+\.md", path.read_text("utf-8"))
    }
    assert names
    assert not [name for name in names if not (ROOT / name).exists()]


def test_the_manual_mentions_the_public_names():
    words = {word for page in MANUAL for word in re.findall(r"\w+", page.read_text("utf-8"))}
    assert not {*pc_osal.__all__, *image_osal.__all__} - words


def test_the_changelog_starts_with_the_current_version():
    assert re.search(r"^## (.*)", read_prose(ROOT / "CHANGELOG.md"), re.M)[1] == pc_osal.__version__


def test_extension_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = get_examples("extending.md", "python")
    names = {}
    exec("\n".join(examples), names)
    Path("mine.py").write_text(examples[1])
    Path("network.py").write_text(examples[2])
    for command in get_examples("extending.md", "sh"):
        main(shlex.split(command)[1:])

    demo, labels = names["demo"], names["prediction"].labels
    true_labels = [demo.classes[label] for label in demo.test.labels]
    accepted = [pair for pair in zip(labels, true_labels, strict=True) if pair[0] != "unknown"]
    assert sum(label == true_label for label, true_label in accepted) > max(20, len(accepted) / 2)
    assert pc_osal.ShapeModel.load("model.npz").predict(demo.test.samples).labels == labels
    assert names["results"]["cycles"][-1]["accuracy"] == 1
    assert Path("runs/boxes/report.html").exists()
    results = json.loads(Path("runs/mean-pool/results.json").read_text())
    assert results["cycles"][-1]["accuracy"] > 1.5 / len(results["known_classes"])
    assert Path("runs/mine/report/summary.md").read_text().count("temperature") >= 2
