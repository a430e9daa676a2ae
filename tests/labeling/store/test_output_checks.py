"""An output replaces only an earlier output of the same kind."""

import itertools

import pytest

from pc_osal import InputError

WRITERS = {
    "predictions": lambda project, path: project.predict(out=path),
    "labels": lambda project, path: project.save_labels(path),
    "history": lambda project, path: project.save_labels(path, history=True),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_table_replaces_only_its_own_kind(
    labeled_project, kind, write_sheet, pending_ids, tmp_path
):
    for name, write in WRITERS.items():
        write(labeled_project, tmp_path / f"{name}.csv")
    WRITERS[kind](labeled_project, tmp_path / f"{kind}.csv")

    (tmp_path / "cloud.csv").write_text("0,0,0\n1,0,0\n0,1,0\n")
    header, *rows = (tmp_path / f"{kind}.csv").read_text().splitlines()
    (tmp_path / "extended.csv").write_text("\n".join([f"{header},checked", *rows]))
    for path in itertools.chain(
        set(tmp_path.glob("*.csv")) - {tmp_path / f"{kind}.csv"},
        [write_sheet({pending_ids[0]: "chair"}), labeled_project.path / "labels.backup.csv"],
    ):
        content = path.read_bytes()
        with pytest.raises(InputError, match=path.name):
            WRITERS[kind](labeled_project, path)
        assert path.read_bytes() == content


def test_a_table_of_an_earlier_release_is_replaced(labeled_project, tmp_path):
    (tmp_path / "labels.csv").write_text("\ufeffsample_id,source,label,state,round\r\n")
    assert labeled_project.save_labels(tmp_path / "labels.csv") == 24


def test_a_contact_sheet_replaces_only_a_contact_sheet(project, tmp_path):
    project.query(1)
    for _ in range(2):
        project.view(save=tmp_path / "sheet.png")
    (tmp_path / "photo.png").write_bytes(b"a photo")
    with pytest.raises(InputError, match="not an earlier contact sheet"):
        project.view(save=tmp_path / "photo.png")
    assert (tmp_path / "photo.png").read_bytes() == b"a photo"
