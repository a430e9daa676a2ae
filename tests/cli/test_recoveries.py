"""Run the commands under "Recover a project" in docs/storage.md as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import pc_osal
from pc_osal import InputError, Project
from pc_osal.cli.main import main
from pc_osal.clouds.demo import demo_clouds
from pc_osal.data import Dataset, Split
from pc_osal.storage.files import compute_file_digest

MANUAL = (Path(__file__).parents[2] / "docs" / "storage.md").read_text()
RECOVERIES = dict(re.findall(r"^### (.*?)\n.*?```sh\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE))


def rename_files():
    """Give each file the name of another, so that a match by path would be wrong."""
    Path("pool").rename("old")
    Path("pool").mkdir()
    paths = sorted(Path("old").iterdir())
    for path, other in zip(paths, reversed(paths), strict=True):
        path.rename(Path("pool", other.name))


def delete_samples(project):
    shutil.rmtree("work/samples")
    with pytest.raises(InputError, match="missing or damaged"):
        project.query(1)
    rename_files()


def corrupt_database(project):
    Path("work/project.sqlite").write_bytes(b"corrupt" * 999)
    rename_files()


def import_wrong_file(project):
    Path("wrong.csv").write_text("file,label\nchair_0,table\ntable_2,chair\n")
    assert project.import_labels("wrong.csv", overwrite=True).changed == 2


FAILURES = {
    "Lost samples": delete_samples,
    "Lost database": corrupt_database,
    "Moved files": lambda project: rename_files(),
    "A wrong import": import_wrong_file,
    "A mistyped class": lambda project: project.configure(rename_classes={"chair": "chiar"}),
    "A sample removed by mistake": lambda project: project.remove_samples("chair_0"),
}


def get_annotations_by_digest(project):
    notes = project.get_notes()
    return {
        compute_file_digest(Path(record.source)): (record.answer, notes.get(record.sample_id))
        for record in project.records()
    }


@pytest.mark.parametrize("heading", RECOVERIES | FAILURES)
def test_documented_recovery_restores_every_annotation(heading, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pool").mkdir()
    for class_name in "chair", "table", "bottle":
        for index, cloud in enumerate(demo_clouds(class_name, 3, 64)):
            header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(cloud)}\n"
            header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header\n"
            Path(f"pool/{class_name}_{index}.ply").write_bytes(header.encode() + cloud.tobytes())
    project = Project.init("work", "pool", "chair,table")
    project.teach(
        {"chair_0": "chair", "table_0": "table", "bottle_0": "unknown", "table_1": "skipped"}
    )
    if heading != "A wrong import":
        Path("notes.csv").write_text("file,label,note\nchair_0,,one leg is missing\n")
        project.import_labels("notes.csv")
    expected = get_annotations_by_digest(project)

    FAILURES[heading](project)
    for line in RECOVERIES[heading].splitlines():
        main(shlex.split(line.removeprefix("pc-osal")))
    recovered = Project("rebuilt" if Path("rebuilt").exists() else "work")
    assert get_annotations_by_digest(recovered) == expected
    assert len(recovered.predict().rows) == 9


def test_run_restarts_after_deleting_a_corrupt_checkpoint(tmp_path):
    class_names = ["bottle", "chair", "table", "airplane"]
    clouds = np.concatenate([demo_clouds(class_name, 6, 64) for class_name in class_names])
    split = Split(clouds, np.repeat(np.arange(4), 6), [f"shape{row}" for row in range(24)])

    def run_experiment():
        dataset = Dataset("tiny", class_names, split, split, up_axis="z")
        pc_osal.run(tmp_path, dataset, preset="instant", known_ratio=0.5, cycles=1, budget=3)
        return (tmp_path / "queries.csv").read_text()

    expected = run_experiment()
    (tmp_path / "checkpoint.npz").write_bytes(b"corrupt")
    with pytest.raises(InputError, match=r"checkpoint\.npz"):
        run_experiment()
    (tmp_path / "checkpoint.npz").unlink()
    assert run_experiment() == expected
