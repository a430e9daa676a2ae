import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import trimesh

from pc_osal import load_dataset
from pc_osal.cli.main import main
from pc_osal.errors import InputError
from pc_osal.labeling.project import Project


def write_ambiguous_tables(source_directory, output_directory):
    """Write the chairs and tables as text, with an intensity before x, y and z."""
    for path in [*source_directory.glob("chair*"), *source_directory.glob("table*")]:
        cloud = np.load(path)
        (directory := output_directory / path.name.partition("_")[0]).mkdir(
            exist_ok=True, parents=True
        )
        table = np.column_stack([np.arange(len(cloud)) * 37 % 256, cloud])
        np.savetxt(directory / f"{path.stem}.txt", table)
    return output_directory


def test_columns_apply_to_one_command(shape_files, tmp_path, capsys):
    labeled = write_ambiguous_tables(shape_files / "pool", tmp_path / "labeled")
    new = write_ambiguous_tables(shape_files / "new", tmp_path / "new")
    path, flag = str(tmp_path / "project"), ["--columns", "i,x,y,z"]
    main(["init", path, "--pool", str(labeled), "--labeled", str(labeled), "--up-axis", "z", *flag])
    project = Project(path)
    with pytest.raises(InputError, match="--columns 2,3,4"):
        project.predict(new)
    rows = project.predict(new, columns="2,3,4").rows
    arrays = [*shape_files.glob("new/chair*"), *shape_files.glob("new/table*")]
    expected = project.predict(arrays).rows
    assert [row.label for row in rows] == [row.label for row in expected]
    assert [row.unknown_score for row in rows] == pytest.approx(
        [row.unknown_score for row in expected], abs=1e-3
    )
    capsys.readouterr()
    main(["evaluate", path, str(new), "--json", *flag])
    assert json.loads(capsys.readouterr().out)["classes"]["chair"]["support"] == 4
    file = new / "table/table_14.txt"
    main(["find", path, f"similar:{file}", "--out", str(tmp_path / "found.csv"), *flag])
    found = project.find_samples(f"similar:{file}", 1, columns="2,3,4").rows
    assert found[0].label == "table"
    assert found[0].sample_id in (tmp_path / "found.csv").read_text().splitlines()[1]
    assert project.add(new, columns="2,3,4").added == 8


def test_columns_of_an_experiment(shape_files, tmp_path):
    root = write_ambiguous_tables(shape_files / "pool", tmp_path / "data")
    with pytest.raises(InputError):
        load_dataset("folder", root)
    settings = "data=folder data.columns=i,x,y,z preset=instant known_ratio=1 cycles=1 budget=4"
    main(["run", *settings.split(), f"data.root={root}", f"out={tmp_path / 'run'}"])
    config = json.loads((tmp_path / "run/results.json").read_text())["config"]
    assert (config["data"]["columns"], config["data"]["up_axis"]) == ("i,x,y,z", "z")


def test_archive_that_needs_columns_is_sorted(shape_files, tmp_path):
    tables = write_ambiguous_tables(shape_files / "new", tmp_path / "tables")
    archive = shutil.make_archive(str(tmp_path / "pool"), "zip", tables)
    project = Project.init(tmp_path / "project", archive, ["chair"], columns="2,3,4", up_axis="z")
    project.teach({f"{archive}#chair/chair_12.txt": "chair"})
    report = project.predict(output_directory=tmp_path / "sorted").sort_report
    assert (report.written_count, report.skipped) == (8, [])


def test_references_resolve_within_the_named_directory(tmp_path):
    for directory in ("pool/scenes", "pool/buffers"):
        (tmp_path / directory).mkdir(parents=True)
    files = trimesh.creation.box().scene().export(file_type="gltf")
    scene = tmp_path / "pool/scenes/a.gltf"
    scene.write_bytes(files.pop("model.gltf").replace(b"gltf_buffer", b"../buffers/gltf_buffer"))
    for name, content in files.items():
        (tmp_path / "pool/buffers" / name).write_bytes(content)
    with pytest.raises(InputError, match="outside the pool"):
        Project.init(tmp_path / "narrow", scene.parent, ["box"])
    project = Project.init(tmp_path / "wide", tmp_path / "pool", ["box"])
    assert (project.init_report.added, list(project.init_report.bad)) == (1, [])

    project.teach({"a.gltf": "box"})
    assert Path(project.find_samples(f"similar:{scene}").rows[0].source) == scene
    report = project.predict(output_directory=tmp_path / "sorted").sort_report
    assert report.skipped == []
    copied = {path.name for path in (tmp_path / "sorted/box").rglob("*.*")}
    assert copied == {"a.gltf", *files}


def test_another_unit_is_reported_with_use_size(shape_files, tmp_path, get_true_label):
    pool = shutil.copytree(shape_files / "new", tmp_path / "pool")
    project = Project.init(tmp_path / "project", pool, ["chair"], up_axis="z", use_size=True)
    project.teach({path.name: get_true_label(path, ["chair"]) for path in pool.iterdir()})
    cloud = np.load(pool / "chair_12.npy")
    np.savetxt(pool / "millimeters.xyz", 1000 * cloud)
    assert "unit" not in str(project.predict(pool / "chair_12.npy"))
    assert "times as large as the training" in str(project.predict(pool / "millimeters.xyz"))
    assert "times as large as the training" in str(project.predict([1000 * cloud]))
    assert "The .xyz shapes are about 1,000 times as large as the .npy" in str(project.add(pool))
