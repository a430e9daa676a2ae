import h5py
import numpy as np
import pytest

from pc_osal.clouds.formats import arrays as array_format
from pc_osal.clouds.ingest import find_shape_files
from pc_osal.clouds.preprocessing import preprocess_clouds
from pc_osal.clouds.reading import read_cloud, read_shapes
from pc_osal.errors import InputError


def save_arrays(path, arrays):
    if path.suffix == ".npz":
        np.savez_compressed(path, **arrays)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda points: points.T,
        lambda points: points[None],
        lambda points: points.astype(">f8"),
        lambda points: np.hstack([points, -points]),
        lambda points: np.rec.fromarrays([points[:, 0] * 0, *points.T], names="i,x,y,z"),
    ],
)
def test_npy_layouts_give_the_same_points(arrange, points, tmp_path):
    np.save(tmp_path / "a.npy", arrange(points))
    np.testing.assert_array_equal(read_shapes(tmp_path / "a.npy")[0].points, points)


@pytest.mark.parametrize("suffix", [".npz", ".h5"])
@pytest.mark.parametrize(
    "arrange",
    [
        lambda points: {"anything": points},
        lambda points: {"colors": -points, "Points": points},
        lambda points: {"scan/normals": -points, "scan/xyz": points},
        lambda points: {"anything": points, "label": np.arange(50)},
        lambda points: dict(zip("xyz", points.T, strict=True)),
    ],
)
def test_the_points_are_found_among_other_arrays(suffix, arrange, points, tmp_path):
    (shape,) = read_shapes(save_arrays(tmp_path / f"a{suffix}", arrange(points)))
    np.testing.assert_array_equal(shape.points, points)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
@pytest.mark.parametrize(
    "arrange",
    [np.asfortranarray, lambda clouds: clouds.swapaxes(1, 2).copy(), lambda c: c.astype(">f8")],
)
def test_cloud_stack_is_read_in_blocks(suffix, arrange, points, tmp_path, monkeypatch):
    clouds, path = points + np.arange(5)[:, None, None], tmp_path / f"a{suffix}"
    np.save(path, arrange(clouds)) if suffix == ".npy" else save_arrays(
        path, {"data": arrange(clouds)}
    )
    monkeypatch.setattr(array_format, "_BLOCK_BYTES", 2 * points.nbytes)
    blocks = list(read_shapes(path).iterate_blocks())
    assert [len(block) for block in blocks] == [2, 2, 1]
    np.testing.assert_array_equal(np.concatenate(blocks), clouds)


@pytest.mark.parametrize("shape", [(500, 3), (5, 100, 3)])
def test_corrupt_npz_header_is_detected(shape, tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, points=np.ones(shape))
    path.write_bytes(path.read_bytes().replace(b"'shape': (5", b"'shape': (2"))
    with pytest.raises(InputError, match="more data than its header declares"):
        list(read_shapes(path).iterate_blocks())


@pytest.mark.parametrize("chunks", [None, (10, 1000, 3)])
def test_unwritten_hdf5_dataset_is_rejected(chunks, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        clouds = file.create_dataset("points", (10_000, 1000, 3), "f4", chunks=chunks)
        if chunks:
            clouds[:10] = 1
    with pytest.raises(InputError, match="truncated"):
        read_shapes(tmp_path / "a.h5")


def test_vertices_with_faces_are_a_mesh(points, tmp_path):
    path = save_arrays(
        tmp_path / "a.npz", {"vertices": points, "faces": np.array([[0, 1, 2, 0]])[:, :3]}
    )
    np.testing.assert_array_equal(read_shapes(path)[0].triangles, [[0, 1, 2]])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": np.ones((9, 3)), "b": np.ones((9, 3))}, r"no single array of points .*a \[9, 3\]"),
        ({"points": np.ones((9, 2))}, r"shape \[9, 2\]"),
        ({"points": np.ones((90, 512))}, r"shape \[90, 512\]"),
        ({"points": np.ones((0, 3))}, "no points"),
        ({"points": np.ones((2, 9, 3))}, "holds 2 clouds"),
        ({"points": np.array([[{}, {}, {}]])}, "type object"),
    ],
)
def test_invalid_arrays_report_the_cause(arrays, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_cloud(save_arrays(tmp_path / "a.npz", arrays))


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".h5"])
def test_truncation_at_any_offset_is_rejected(suffix, points, tmp_path, write_file):
    path = tmp_path / f"whole{suffix}"
    np.save(path, points) if suffix == ".npy" else save_arrays(path, {"points": points})
    for length in range(1, path.stat().st_size, 97):
        with pytest.raises(InputError, match="truncated"):
            read_cloud(write_file(f"cut{suffix}", path.read_bytes()[:length]))


@pytest.mark.parametrize("shape", [(10**9, 3), (10**6, 10**6, 3)])
def test_declared_size_above_the_limit_is_rejected(shape, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("points", shape, "f4", chunks=True)
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"shape": shape, "descr": "<f4", "fortran_order": False}
        np.lib.format.write_array_header_1_0(file, header)
    for name in ("a.h5", "a.npy"):
        with pytest.raises(InputError, match="more than the limit"):
            read_cloud(tmp_path / name)


def create_depth_image(height, width):
    """Return a ball in front of a wall, as a pinhole camera sees it."""
    v, u = np.mgrid[-0.4 : 0.4 : height * 1j, -0.5 : 0.5 : width * 1j]
    depths = np.where(u**2 + v**2 < 0.06, 1 + u**2 + v**2, 2)
    depths += np.random.default_rng(0).normal(0, 0.002, depths.shape)
    return np.stack([u * depths, v * depths, depths], axis=-1)


@pytest.mark.parametrize("size", [(24, 32), (120, 160), (32, 512)])
@pytest.mark.parametrize("background", [None, 0, np.nan])
def test_an_organized_array_is_one_cloud(size, background, tmp_path):
    image = create_depth_image(*size)
    if background is not None:
        image[image[..., 2] > 1.5] = background
    np.save(tmp_path / "image.npy", image)
    np.save(tmp_path / "rows.npy", image.reshape(-1, 3))
    expected = read_cloud(tmp_path / "rows.npy")
    np.testing.assert_array_equal(read_cloud(tmp_path / "image.npy"), expected)
    np.testing.assert_array_equal(preprocess_clouds(image), [expected])


def test_unordered_rows_of_one_distant_object_are_one_cloud(table_points, tmp_path):
    np.save(tmp_path / "a.npy", (table_points / 10 + [0, 0, 1]).reshape(30, 40, 3))
    assert len(read_shapes(tmp_path / "a.npy")[0].points) == 1200


@pytest.mark.parametrize(
    "arrange",
    [
        lambda points, noise: noise,
        lambda points, noise: np.stack([points + 50] * 40),
        lambda points, noise: (points + 50) * (1 + noise[:, :1] / 9),
        lambda points, noise: np.sort(points, axis=0) + noise[:, :1],
        lambda points, noise: points + np.linspace(0, 9, 40)[:, None, None],
    ],
)
def test_copies_variants_and_frames_remain_a_stack(arrange, table_points, tmp_path):
    noise = np.random.default_rng(0).normal(size=(40, 64, 3))
    np.save(tmp_path / "a.npy", arrange(table_points[:64], noise))
    assert len(read_shapes(tmp_path / "a.npy")) == 40


@pytest.mark.parametrize(
    "names",
    [
        ("coord.npy", "color.npy", "normal.npy", "segment20.npy"),
        ("chair.npy", "chair_normals.npy", "chair.rgb.npy"),
        ("points/7.npy", "colors/7.npy"),
    ],
)
def test_attribute_arrays_are_not_shapes(names, points, tmp_path):
    paths = [tmp_path / name for name in (*names, "other/normal.npy")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        np.save(path, points)
    assert set(find_shape_files([tmp_path])) == {paths[0], paths[-1]}
    with pytest.raises(InputError, match="is not a shape"):
        read_cloud(paths[1])


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_hdf5_references_to_other_files_are_not_followed(kind, points, tmp_path):
    other = str(save_arrays(tmp_path / "other.h5", {"points": points}))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        if kind == "link":
            file["points"] = h5py.ExternalLink(other, "points")
        elif kind == "storage":
            file.create_dataset("points", (50, 3), "u1", external=[(other, 0, 150)])
        else:
            layout = h5py.VirtualLayout((50, 3), float)
            layout[:] = h5py.VirtualSource(other, "points", (50, 3))
            file.create_virtual_dataset("points", layout)
    with pytest.raises(InputError, match=r"in other files|found no arrays"):
        read_cloud(tmp_path / "a.h5")
