import zipfile

import numpy as np
import pytest

from pc_osal.clouds import ingest
from pc_osal.clouds.ingest import read_clouds

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def files(write_file, create_box_off, tmp_path):
    stack = np.random.default_rng(0).random((2, 1500, 3)) * [[[2]], [[7]]]
    np.save(tmp_path / "stack.npy", stack)
    box, broken = write_file("a.off", create_box_off(1, 2, 3)), write_file("b.off", "OFF")
    return [box, broken, tmp_path / "stack.npy"]


def require_expected_geometries(result):
    box, *scans = result.geometries[:]
    assert (len(box.triangles), box.extent.tolist()) == (12, pytest.approx([1, 2, 3], abs=1e-3))
    assert [(len(scan.points), scan.extent.round().tolist()) for scan in scans] == [
        (1500, [2, 2, 2]),
        (1500, [7, 7, 7]),
    ]


@pytest.mark.parametrize("keep_geometry", [True, False])
def test_geometries_are_parallel_to_the_clouds(files, keep_geometry):
    require_expected_geometries(read_clouds(files, keep_geometry=keep_geometry))


def test_workers_return_the_same_geometries(files, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in files:
            archive.write(file, file.name)
    files = [*files, tmp_path / "all.zip"]
    expected = read_clouds(files, keep_geometry=True, cache=False)
    monkeypatch.setattr(ingest, "_choose_worker_count", lambda sizes: 2)
    monkeypatch.setattr(ingest, "read_shapes", None)  # Only the workers can read now.
    actual = read_clouds(files, keep_geometry=True)
    assert (len(actual.sources), actual.sources) == (6, expected.sources)
    assert list(actual.encoded_geometries[:]) == list(expected.encoded_geometries[:])


def test_cached_geometries_need_no_parsing(files, monkeypatch):
    read_clouds(files[::-1], keep_geometry=True)
    monkeypatch.setattr(ingest, "read_shapes", None)
    require_expected_geometries(read_clouds(files[::2]))


def test_a_damaged_geometry_cache_is_rebuilt(files, empty_cache):
    read_clouds(files, keep_geometry=True)
    [path] = empty_cache.glob("samples/*.geometry")
    path.write_bytes(path.read_bytes()[1:])
    require_expected_geometries(read_clouds(files, keep_geometry=True))


def test_a_file_that_changed_before_its_geometry_was_read_yields_its_cloud(files, create_box_off):
    result = read_clouds(files)
    files[0].write_text(create_box_off(5, 5, 5))
    geometry = result.geometries[0]
    assert (geometry.triangles, geometry.extent) == (None, None)
    assert (geometry.points == result.clouds[0]).all()
