import numpy as np
import pytest

from pc_osal import InputError, Project
from pc_osal.labeling.names import SourceIndex


def test_a_directory_of_one_sample_identifies_it(tmp_path):
    generator = np.random.default_rng(0)
    for directory in ("0437/a1f", "0437/b2e", "0293/0077"):
        (tmp_path / "pool" / directory / "models").mkdir(parents=True)
        np.save(tmp_path / "pool" / directory / "models/model.npy", generator.random((50, 3)))
    project = Project.init(tmp_path / "project", tmp_path / "pool", "bed,cup", up_axis="z")
    for name in ("0437", "models", "0293/a1f"):
        with pytest.raises(InputError, match="neither an id nor a file name"):
            project.teach({name: "bed"})
    (tmp_path / "labels.csv").write_text("file,label\nA1F,bed\n0437\\b2e,cup\n77,unknown\n")
    project.import_labels(tmp_path / "labels.csv")
    records = sorted(project.records(), key=lambda record: record.source)
    assert [record.label for record in records] == ["unknown", "bed", "cup"]


@pytest.mark.parametrize("root", ["C:\\", "\\\\server\\share\\"])
def test_windows_sources_match_with_either_separator(root):
    index = SourceIndex([f"{root}pool\\a\\1.ply", f"{root}pool\\b\\1.ply"])
    names = ["b/1.ply", "pool\\a\\1", f"{root}pool\\b\\1.ply", "D:\\pool\\b\\1.ply"]
    assert list(map(index.find_index, names)) == [1, 0, 1, None]
