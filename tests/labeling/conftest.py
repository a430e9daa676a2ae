import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pc_osal.clouds.demo import demo_clouds
from pc_osal.labeling.export_job import ExportJob, Rendition
from pc_osal.labeling.project import Project

CLASS_NAMES = ["chair", "table", "bottle", "airplane"]
SAMPLES_PER_CLASS = 12


@pytest.fixture(scope="session")
def shape_files(tmp_path_factory):
    """Return a directory whose `pool` has 12 z-up shapes of each of four classes, and `new` 4."""
    root = tmp_path_factory.mktemp("shapes")
    for subdirectory in ("pool", "new"):
        (root / subdirectory).mkdir()
    for class_name in CLASS_NAMES:
        for number, cloud in enumerate(demo_clouds(class_name, SAMPLES_PER_CLASS + 4)):
            np.save(
                root
                / ("pool" if number < SAMPLES_PER_CLASS else "new")
                / f"{class_name}_{number}.npy",
                cloud,
            )
    return root


@pytest.fixture(scope="session")
def template_project(shape_files, tmp_path_factory):
    """Return a chair and table project with 24 pending samples. Tests modify only copies."""
    path = tmp_path_factory.mktemp("template") / "project"
    project = Project.init(path, shape_files / "pool", ["chair", "table"], up_axis="z")
    project.query(24)
    return project


@pytest.fixture(scope="session")
def copy_project(tmp_path_factory):
    def copy_directory(project):
        return Project(shutil.copytree(project.path, tmp_path_factory.mktemp("copy") / "project"))

    return copy_directory


@pytest.fixture
def project(template_project, copy_project):
    return copy_project(template_project)


@pytest.fixture(scope="session")
def pending_ids(template_project):
    return [item.sample_id for item in template_project.pending().items]


@pytest.fixture(scope="session")
def get_true_label():
    def get_label(source, classes=("chair", "table")):
        class_name = Path(source).name.partition("_")[0]
        return class_name if class_name in classes else "unknown"

    return get_label


@pytest.fixture
def labeled_project(project, get_true_label):
    project.teach({item.sample_id: get_true_label(item.source) for item in project.pending().items})
    return project


@pytest.fixture(scope="session")
def write_sheet(tmp_path_factory):
    def write_labels(labels, header=("sample_id", "label")):
        path = tmp_path_factory.mktemp("sheet") / "labels.csv"
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            rows = labels.items() if isinstance(labels, dict) else labels
            csv.writer(file).writerows([header, *rows])
        return path

    return write_labels


@pytest.fixture(scope="session")
def get_labels():
    return lambda project: {r.sample_id: r.label for r in project.records() if r.label}


@pytest.fixture(scope="session")
def fill_sheet(tmp_path_factory):
    """Return a function that saves a copy of an export's sheet with `labels` filled in."""

    def fill_labels(export_directory, labels, keep_columns=True):
        with (export_directory / "labels.csv").open(encoding="utf-8-sig", newline="") as file:
            rows = [row | {"label": labels.get(row["sample_id"])} for row in csv.DictReader(file)]
        path = tmp_path_factory.mktemp("download") / "labels.csv"
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            columns = list(rows[0]) if keep_columns else ["sample_id", "label"]
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)
        return path

    return fill_labels


@pytest.fixture
def skip_rendering(monkeypatch):
    """Export blank previews, for tests that read only the sheet."""
    rendition = Rendition(Image.new("L", (1, 1)))
    monkeypatch.setattr(
        ExportJob, "render_samples", lambda job: ((sample_id, rendition) for sample_id in job.ids)
    )


@pytest.fixture(scope="module")
def browser():
    """The driver runs an event loop in the main thread, so it must not outlive a module."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    rendering = ["--disable-gpu", "--enable-unsafe-swiftshader"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*offline, "--disable-quic", "--no-first-run", *rendering],
        )


@pytest.fixture(scope="session")
def disable_webgl():
    """Return a function that makes a context show previews, because software WebGL is slow."""
    return lambda context: context.add_init_script(
        "HTMLCanvasElement.prototype.getContext = () => null"
    )
