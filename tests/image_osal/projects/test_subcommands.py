import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from PIL import Image

import image_osal
import pc_osal
from image_osal import ImageModel, Project, presets, reading
from image_osal.presets import ImageNetwork
from pc_osal import InputError
from pc_osal.cli.main import main as pc_osal_main
from pc_osal.labeling.app import server
from pc_osal.settings import Training
from pc_osal.storage.files import write_csv
from pc_osal.viewing import display

ROOT = Path(__file__).parents[3]


def label_queried_samples(project, truth, count=15):
    project.teach({item.sample_id: truth(item.source) for item in project.query(count).items})


def test_workflow_from_directory_to_predictions(
    image_files, stub_extractor, run_command, read_csv_rows, get_true_label
):
    Path("pool/cut.png").write_bytes(Path("pool/red/red_0.png").read_bytes()[:50])
    output = run_command("init p --pool pool --classes red,green")
    assert "Added 24 samples" in output
    assert "cut.png: is truncated" in output
    assert "Next: image-osal query p" in output
    assert "Next: image-osal label p" in run_command("query p -n 15")
    assert "Next: image-osal import p ~/Downloads/labels.csv" in run_command("export p --to round1")
    assert "image-osal import PROJECT" in Path("round1/README.txt").read_text()
    annotations = [
        (row["sample_id"], get_true_label(row["source"]))
        for row in read_csv_rows("round1/manifest.csv")
    ]
    write_csv(Path("round1/labels.csv"), ["sample_id", "label"], annotations)
    run_command("import p round1")
    assert "with 90% intervals" in run_command("status p")
    assert Project("p").status().accuracy_estimate == 1

    for flag in ("", "--adapt"):
        run_command(f"predict p new {flag}")
        predicted = read_csv_rows("predictions.csv")
        assert len(predicted) == 6
        assert all(row["label"] == get_true_label(row["source"]) for row in predicted)

    assert "Added 6 samples" in run_command("add p new")
    run_command("configure p --add-classes blue")
    run_command("correct p blue_9 blue")
    run_command("labels p --out labels.csv")
    assert [row["source"] for row in read_csv_rows("labels.csv") if row["label"] == "blue"] == [
        str(Path("new/blue_9.png").resolve())
    ]


def test_status_does_not_import_torch(project):
    script = (
        "import sys; from image_osal.cli import main; main(['status', 'p', '--json']);"
        "assert 'torch' not in sys.modules"
    )
    status = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert (status["samples"], status["settings"]["image_size"]) == (24, 98)


def test_label_saves_each_annotation_from_page(project, run_command, monkeypatch):
    first, second, third = (item.sample_id for item in project.query(3).items)
    fetch = build_opener(ProxyHandler({})).open

    def annotate_samples(url):
        try:
            with fetch(f"{url}media/preview/{first}") as response:
                assert max(Image.open(response).size) == 384
            for sample_id, value in (first, "red"), (second, "skipped"):
                label = {"sampleId": sample_id, "value": value, "writeId": 2 * sample_id}
                label |= {"replaces": None, "classRevision": len(project.classes)}
                fetch(f"{url}sync", json.dumps({"labels": [label]}).encode()).close()
                assert project.status().labeled == 1
        finally:
            fetch(f"{url}finish", b"").close()

    monkeypatch.setattr(server, "open_in_browser", annotate_samples)
    assert "Still pending: 1" in run_command("label p")
    states = {record.sample_id: record.state for record in project.records()}
    assert states == {first: "labeled", second: "skipped", third: "pending"}


def test_view_without_a_file_name_opens_the_sheet(project, run_command, monkeypatch):
    opened = []
    monkeypatch.setattr(display, "open_in_browser", opened.append)
    project.query(2)
    written = Path(run_command("view p").removeprefix("Wrote ").removesuffix(".\n"))
    assert opened == [written.as_uri()]
    with Image.open(written) as sheet:
        assert sheet.format == "PNG"


def test_configure_switches_to_network_preset(project, get_true_label, monkeypatch):
    small_preset = presets.ImagePreset("cpu", ImageNetwork(size=8, width=8), Training(max_steps=2))
    monkeypatch.setitem(presets.PRESETS, "cpu", small_preset)
    label_queried_samples(project, get_true_label, 6)
    project.configure(preset="cpu")
    assert len(project.query(2).items) == 2
    in_pool = {row.source: row.unknown_score for row in project.predict().rows}
    from_files = project.predict(Path("pool").resolve()).rows
    assert {row.source: row.unknown_score for row in from_files} == pytest.approx(in_pool, abs=1e-4)
    project.model().save("model.npz")
    assert ImageModel.load("model.npz").preset.network == small_preset.network


def test_block_size_does_not_change_predictions(project, get_true_label, monkeypatch):
    monkeypatch.setattr("pc_osal.storage.lazy_rows.BLOCK_BYTES", 5 * 98 * 98 * 3)
    chunked_project = Project.init("cut", "pool", "red,green")
    assert len(list(Path("cut/samples").iterdir())) == 5
    for current_project in (project, chunked_project):
        label_queried_samples(current_project, get_true_label)
    assert chunked_project.predict("new").rows == project.predict("new").rows


def test_image_size_depends_on_pool_and_is_immutable(project):
    assert "--image-size 224" in str(project.init_report)
    Image.new("RGB", (400, 300)).save("photo.jpg")
    assert Project.init("photos", "photo.jpg", "a").query(1).samples.shape == (1, 224, 224, 3)
    assert Project.init("own", "photo.jpg", "a", image_size=40).query(1).samples.shape[1] == 40
    with pytest.raises(InputError, match="stores its images at 98 pixels"):
        project.configure(image_size=224)


def test_missing_extra_is_reported_before_reading_files(project, get_true_label, monkeypatch):
    label_queried_samples(project, get_true_label)
    monkeypatch.setattr("pc_osal.models.pretrained.checkpoint.find_spec", lambda name: None)
    network_project = Project.init("networks", "new", "red", preset="cpu")
    monkeypatch.delattr(reading, "read_images")
    for step in (
        lambda: Project.init("q", "pool", "red"),
        lambda: project.add("new"),
        lambda: project.predict("new"),
        lambda: network_project.configure(preset="instant"),
    ):
        with pytest.raises(InputError, match=re.escape("pip install 'pc-osal[pretrained]'")):
            step()
    assert not Path("q").exists()
    assert network_project.status().settings["preset"] == "cpu"


def test_custom_embeddings_require_no_pretrained_model(image_files, get_true_label, monkeypatch):
    from pc_osal.labeling.embeddings import Embeddings

    monkeypatch.setattr("pc_osal.models.pretrained.checkpoint.find_spec", lambda name: None)
    paths = sorted(Path("pool").glob("*/*"))
    colors = Embeddings([Image.open(path).getpixel((0, 0)) for path in paths], paths)
    project = Project.init("p", "pool", "red,green", embeddings=colors)
    label_queried_samples(project, get_true_label)
    assert all(row.label == get_true_label(row.source) for row in project.predict().rows)


def test_local_feature_model_is_independent_of_working_directory(
    image_files, run_command, monkeypatch
):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[6], depths=[1])
    transformers.ResNetModel(config).save_pretrained("tiny")
    processor = {"image_processor_type": "ConvNextImageProcessor"}
    Path("tiny/preprocessor_config.json").write_text(json.dumps(processor))
    with pytest.raises(SystemExit, match="not a directory with a pretrained model"):
        run_command("init p --pool pool --classes red --feature-model new")
    run_command("init p --pool pool --classes red --feature-model tiny --image-size 16")
    assert np.load(next(Path("p/cache").iterdir()))["row"].shape == (24, 6)
    monkeypatch.chdir("new")
    assert "Added 6 samples" in run_command("add ../p .")


def test_view_export_and_predict_accept_run_directory(
    image_files, stub_extractor, run_command, read_csv_rows
):
    settings = {"known_ratio": 0.67, "cycles": 1, "budget": 4}
    image_osal.run("r", "folder", root="pool", preset="instant", **settings)
    run_command("view r --save r.png")
    with Image.open("r.png") as sheet:
        assert sheet.width > 400
    run_command("export r --to queried")
    for row in read_csv_rows("queried/manifest.csv"):
        with Image.open(row["source"]) as source:
            width, height = source.size
        with Image.open(f"queried/previews/{row['sample_id']}.jpg") as preview:
            assert preview.width / preview.height == pytest.approx(width / height, abs=0.01)
    run_command("predict r new")
    predicted = read_csv_rows("predictions.csv")
    pixels = np.stack([image_osal.read_image(row["source"], 98) for row in predicted])
    expected = ImageModel.load("r/model.npz").predict(pixels)
    assert [row["label"] for row in predicted] == expected.labels
    scores = [float(row["unknown_score"]) for row in predicted]
    assert scores == pytest.approx(expected.unknown_score, abs=1e-5)
    with pytest.raises(SystemExit, match=r"r holds images, not shapes. Use `image-osal`"):
        pc_osal_main(["view", "r"])


def test_modality_mismatch_error_names_other_command(project, run_command):
    shutil.copytree(ROOT / "tests/stored/0.1.0", "shapes")
    for line in ("status p", "view p", "add p new", "predict p", "init p --pool new --classes a"):
        with pytest.raises(SystemExit, match=r"^pc-osal: p holds images, not shapes. Use `image-"):
            pc_osal_main(line.split())
    for line in (
        "query shapes/project",
        "export shapes/instant --to x",
        "predict shapes/instant new",
    ):
        with pytest.raises(SystemExit, match=r"^image-osal: .* holds shapes, not images. Use `pc-"):
            run_command(line)
    with pytest.raises(InputError, match="holds images"):
        pc_osal.Project("p")


def test_usage_errors_refer_to_image_command(project, run_command):
    Path("empty").mkdir()
    for line, cause in {
        "status pool": "`image-osal init`",
        "view p": "`image-osal query`",
        "label p": "Next: image-osal query p",
        "predict p": "`image-osal status`",
        "add p empty": "format that image-osal reads",
        "add p --labeled new/red_9.png": "`image-osal import`",
        "init p --pool pool": "`image-osal add`",
        "init q --pool pool --classes a --image-size 0": "must be between 8 and",
        "configure p": "--remove-classes, --feature-model, .* or --preset",
        "demo-images d --per-class 999": "at most 125",
    }.items():
        with pytest.raises(SystemExit, match=cause):
            run_command(line)


@pytest.mark.parametrize(
    "subcommand", ["", "init", "add", "view", "export", "predict", "configure"]
)
def test_help_omits_point_cloud_terms(subcommand, run_command, capsys):
    with pytest.raises(SystemExit):
        run_command(f"{subcommand} --help")
    assert not re.search("shape|axis|PointNet|pc-osal", capsys.readouterr().out)


def test_documented_quick_start_commands_run(stub_extractor, run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = (ROOT / "docs/labeling.md").read_text().split("```sh\n")[-1].split("```")[0]
    monkeypatch.setattr(
        server,
        "run_app",
        lambda project, *_, **__: project.teach(
            {
                item.sample_id: "ring" if "ring" in item.source else "unknown"
                for item in project.query(50).items
            }
        ),
    )
    for line in block.splitlines():
        command, *arguments = shlex.split(line, comments=True)
        if command == "image-osal":
            run_command(" ".join(arguments))
    assert len(Path("predictions.csv").read_text().splitlines()) == 61
