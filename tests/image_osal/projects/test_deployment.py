import json
from pathlib import Path


def test_saved_model_evaluates_and_sorts_images(project, get_true_label, run_command):
    files = sorted(Path("pool").glob("*/*_[0-5].*"))
    project.teach({file.name: get_true_label(file) for file in files})
    run_command("save-model p --out model.npz --target-recall 0.99")
    Path("new/red_8.bmp").rename("pool/green/misfiled.bmp")
    for name in "p", "model.npz":
        result = json.loads(run_command(f"evaluate {name} pool --json --out page.html"))
        assert [each["support"] for each in result["classes"].values()] == [8, 9, 8]
        assert result["errors"][0]["source"].endswith("misfiled.bmp")
        assert {Path(each["source"]).name for each in result["duplicates"]} >= {
            file.name for file in files
        }
        assert 'alt="misfiled.bmp"' in Path("page.html").read_text()
    run_command("predict model.npz pool --output-directory sorted")
    assert len(list(Path("sorted").glob("*/*"))) == 25
    assert Path("sorted/red/red_0.png").read_bytes() == Path("pool/red/red_0.png").read_bytes()
