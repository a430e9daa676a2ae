import numpy as np
import pytest

from pc_osal import InputError, Project
from pc_osal.labeling.embeddings import Embeddings


def get_parity(name):
    return "odd" if int(name.removesuffix(".npy").rpartition("_")[2]) % 2 else "even"


@pytest.fixture(scope="module")
def embeddings(shape_files):
    """Shuffled embeddings that encode each file's parity, which its geometry does not."""
    rng = np.random.default_rng(0)
    names = rng.permutation(sorted(file.stem for file in shape_files.glob("*/*.npy"))).tolist()
    centers = np.eye(4)[[int(get_parity(name) == "odd") for name in names]]
    return Embeddings(centers + rng.normal(0, 0.01, centers.shape), names)


def test_init_add_and_predict_use_the_embeddings(shape_files, embeddings, tmp_path):
    project = Project.init(tmp_path / "p", shape_files / "pool", "even,odd", embeddings=embeddings)
    project.teach({item.sample_id: get_parity(item.source) for item in project.query(30).items})
    for paths in (shape_files / "new", ()):
        rows = [
            r for r in project.predict(paths, embeddings=embeddings).rows if r.label != "unknown"
        ]
        assert len(rows) >= 10
        assert [row.label for row in rows] == [get_parity(row.source) for row in rows]

    with pytest.raises(InputError, match="Pass --embeddings"):
        project.predict(shape_files / "new")
    with pytest.raises(InputError, match="has width 3; expected the project's width, 4"):
        project.add(shape_files / "new", embeddings=Embeddings(np.ones((1, 3)), ["a"]))
    with pytest.raises(InputError, match="does not accept"):
        project.configure(preset="cpu")
    project.add(shape_files / "new", embeddings=embeddings)
    assert all(item.prediction == get_parity(item.source) for item in project.query(34).items)


def test_descriptor_project_rejects_embeddings(project, shape_files, embeddings):
    with pytest.raises(InputError, match="cannot be used"):
        project.add(shape_files / "new", embeddings=embeddings)


def test_npz_and_npy_files_load(tmp_path):
    np.savez(tmp_path / "e.npz", embeddings=[[1, 2], [3, 4]], ids=[b"a", b"b"])
    np.save(tmp_path / "e.npy", [[1, 2], [3, 4]])
    (tmp_path / "ids.txt").write_bytes(b"\xef\xbb\xbfa\r\nb \r\n\r\n")
    for loaded in (
        Embeddings.load(tmp_path / "e.npz"),
        Embeddings.load(tmp_path / "e.npy", tmp_path / "ids.txt"),
    ):
        assert loaded.get_vectors(["/d/b.ply", "/d/a.ply"]).tolist() == [[3, 4], [1, 2]]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"embeddings": np.ones((2, 2))}, "`embeddings` and `ids`"),
        ({"embeddings": np.ones((1, 2)), "ids": np.array(["a"], object)}, "plain NumPy"),
        ({"embeddings": np.ones(2), "ids": ["a", "b"]}, "shape"),
        ({"embeddings": np.ones((3, 2)), "ids": ["a", "b"]}, "3 rows but 2 ids"),
        ({"embeddings": [[1], [np.nan]], "ids": ["a", "b"]}, "NaN"),
        ({"embeddings": np.ones((2, 2)), "ids": ["a", "a.ply"]}, "two rows for"),
        ({"embeddings": np.ones((2, 2)), "ids": ["a", "c"]}, "no row for 1 file"),
    ],
)
def test_invalid_embeddings_are_rejected(tmp_path, arrays, cause):
    np.savez(tmp_path / "e.npz", **arrays)
    with pytest.raises(InputError, match=rf"e\.npz.*{cause}"):
        Embeddings.load(tmp_path / "e.npz").get_vectors(["/d/a.ply", "/d/b.ply"])


def test_header_declaring_a_billion_rows_is_rejected(tmp_path):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**9, 512)}
    with (tmp_path / "e.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match=r"e\.npy has 2,048,000,000,000 bytes, more than"):
        Embeddings.load(tmp_path / "e.npy", tmp_path / "ids.txt")
