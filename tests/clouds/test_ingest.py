import errno
import hashlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from pc_osal.clouds import ingest
from pc_osal.clouds.geometry import normalize
from pc_osal.clouds.ingest import find_shape_files, read_clouds
from pc_osal.clouds.reading import read_cloud
from pc_osal.errors import InputError

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def files(write_file, create_box_off, format_rows):
    dense = np.random.default_rng(0).normal(size=(3000, 3))
    return [
        write_file("pool/a.off", create_box_off(1, 2, 3)),
        write_file("pool/b.xyz", format_rows(dense) + "nan nan nan\n" * 2),
        write_file("pool/deep/c.XYZ", format_rows(dense[:5])),
    ]


@pytest.fixture
def parsed_names(monkeypatch):
    """The names of the files that were parsed, that is, the cache misses."""
    names, read_shapes = [], ingest.read_shapes
    monkeypatch.setattr(
        ingest, "read_shapes", lambda p, options: names.append(p.name) or read_shapes(p, options)
    )
    return names


def test_discovery_is_sorted_recursive_and_ignores_unrelated_files(files, write_file, tmp_path):
    for ignored_name in (
        ".DS_Store",
        "._a.off",
        "__MACOSX/a.off",
        ".git/a.off",
        "README.txt",
        "a.mtl",
    ):
        write_file(f"pool/{ignored_name}", "x")
    (tmp_path / "pool/deep/circle").symlink_to(tmp_path / "pool")
    assert find_shape_files([files[1], tmp_path / "pool"]) == files
    assert find_shape_files([tmp_path / "pool/a.mtl"]) == [tmp_path / "pool/a.mtl"]
    with pytest.raises(InputError, match="nowhere does not exist"):
        find_shape_files([tmp_path / "nowhere"])


def test_symlinked_directories_are_followed(files, tmp_path):
    (tmp_path / "view").mkdir()
    (tmp_path / "view/chair").symlink_to(files[2].parent)
    assert find_shape_files([tmp_path / "view"]) == [tmp_path / "view/chair/c.XYZ"]


@pytest.mark.parametrize("worker_count", [1, 2])
def test_valid_files_are_read_and_invalid_files_listed(
    worker_count, files, write_file, monkeypatch
):
    monkeypatch.setattr(ingest, "_choose_worker_count", lambda sizes: worker_count)
    empty, missing = write_file("pool/empty.ply", ""), files[0].with_name("gone.ply")
    for _ in ("cold", "cached"):
        result = read_clouds([files[0], empty, *files[1:], missing], progress=True)
        np.testing.assert_array_equal(result.clouds, [read_cloud(path) for path in files])
        assert result.paths == files
        assert result.sources == [str(path) for path in files]
        assert result.digests == [hashlib.sha256(path.read_bytes()).hexdigest() for path in files]
        assert result.dropped_points == {str(files[1]): 2}
        assert [(bad.path, bad.cause) for bad in result.bad] == [
            (empty, "is empty"),
            (missing, "cannot be read: No such file or directory"),
        ]


def test_worker_count_depends_on_cost_and_memory(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    assert ingest._choose_worker_count([50_000] * 100) == 1
    assert ingest._choose_worker_count([500_000] * 10_000) == 8
    assert ingest._choose_worker_count([2**30] * 10) == 2


def test_empty_file_list_gives_an_empty_batch():
    assert read_clouds([], 16).clouds.shape == (0, 16, 3)


def test_cloud_stack_gives_each_valid_row(points, tmp_path):
    path = tmp_path / "many.npy"
    np.save(path, [points, 0 * points, -points, points])
    result = read_clouds([path], len(points))
    assert result.sources == [f"{path}#0", f"{path}#2", f"{path}#3"]
    np.testing.assert_array_equal(result.clouds, normalize(np.array([points, -points, points])))
    assert result.digests[0] == result.digests[2] != result.digests[1]
    assert [bad.cause[:19] for bad in result.bad] == ["row 1 is degenerate"]


def test_points_are_independent_of_other_files_and_the_directory(files, tmp_path, monkeypatch):
    batch_result = read_clouds(files)
    monkeypatch.chdir(tmp_path)
    for index, path in enumerate(files):
        single_result = read_clouds([Path(shutil.copy(path, f"renamed{path.suffix}"))])
        np.testing.assert_array_equal(single_result.clouds[0], batch_result.clouds[index])
        assert single_result.digests == [batch_result.digests[index]]
        assert single_result.sources == [f"renamed{path.suffix}"]


def test_only_new_and_changed_files_are_read_again(files, parsed_names, write_file, create_box_off):
    read_clouds(files)
    before = files[0].stat()
    write_file("pool/a.off", create_box_off(3, 2, 1))
    os.utime(files[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert files[0].stat().st_size == before.st_size
    files.append(write_file("pool/d.off", create_box_off(1, 1, 1)))
    parsed_names.clear()
    result = read_clouds(files)
    assert parsed_names == ["a.off", "d.off"]
    np.testing.assert_array_equal(result.clouds, [read_cloud(path) for path in files])


def test_the_cache_is_keyed_by_the_settings(files, parsed_names):
    for num_points, seed in [(64, 0), (64, 1), (32, 0), (64, 0)]:
        cloud = read_clouds(files[:1], num_points, seed).clouds[0]
        np.testing.assert_array_equal(cloud, read_cloud(files[0], num_points, seed))
    assert len(parsed_names) == 3


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:-9000] + bytes(100) + data[-8900:],
        lambda data: data.replace(b"[null]", b"[1234]"),
        lambda data: data[:60] + bytes(100) + data[160:],
    ],
)
def test_corrupt_cache_is_rebuilt(corrupt, files, parsed_names, empty_cache):
    expected = read_clouds(files).clouds
    (cache_file,) = empty_cache.rglob("*.npy")
    cache_file.write_bytes(corrupt(cache_file.read_bytes()))
    for _ in ("rebuilt", "cached"):
        np.testing.assert_array_equal(read_clouds(files).clouds, expected)
    assert len(parsed_names) == 2 * len(files)


def test_concurrent_jobs_parse_each_file_once(files, parsed_names):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(read_clouds, [files] * 4))
    assert len(parsed_names) == len(files)
    assert all(np.array_equal(result.clouds, results[0].clouds) for result in results)


def test_interrupted_read_caches_completed_files(files, parsed_names, monkeypatch):
    read_shapes = ingest.read_shapes

    def interrupt_last_file(path, options):
        if path == files[-1]:
            raise KeyboardInterrupt
        return read_shapes(path, options)

    with monkeypatch.context() as patch:
        patch.setattr(ingest, "read_shapes", interrupt_last_file)
        with pytest.raises(KeyboardInterrupt):
            read_clouds(files)
    read_clouds(files)
    assert parsed_names == [path.name for path in files]


def test_reading_continues_without_a_usable_cache(files, monkeypatch, caplog):
    monkeypatch.setenv("PC_OSAL_CACHE", str(files[0]))
    assert len(read_clouds(files).clouds) == len(files)
    assert "PC_OSAL_CACHE" in caplog.text


def test_reading_continues_when_the_disk_is_full(files, empty_cache, monkeypatch, caplog):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert len(read_clouds(files).clouds) == len(files)
    assert "No space left" in caplog.text
    assert not list(empty_cache.rglob("*.npy"))


def test_reading_needs_neither_torch_nor_open3d(files):
    script = (
        "import sys; sys.modules.update(torch=None, open3d=None)\n"
        "from pc_osal.clouds.ingest import read_clouds\n"
        "assert len(read_clouds(sys.argv[1:]).clouds) == 3"
    )
    assert subprocess.run([sys.executable, "-c", script, *files]).returncode == 0


def test_cache_file_of_other_settings_is_rejected(files, empty_cache):
    read_clouds(files, seed=1)
    expected = read_clouds(files).clouds
    shutil.copy(*sorted(empty_cache.rglob("*.npy"), reverse=True))
    np.testing.assert_array_equal(read_clouds(files).clouds, expected)


def test_workers_defer_large_cloud_stacks_to_the_caller(points, tmp_path, monkeypatch):
    np.save(path := tmp_path / "many.npy", [points, -points])
    monkeypatch.setattr("pc_osal.storage.lazy_rows.BLOCK_BYTES", 12 * 16)
    assert ingest._sample_small_file((path, None), ingest._Settings(16, 0)) is None
    assert ingest._sample_small_file((path, None), ingest._Settings(8, 0))[1].shape == (2, 8, 3)


def test_a_cloud_too_small_to_scale_is_degenerate(points, tmp_path):
    np.save(path := tmp_path / "tiny.npy", points.astype(float) * 1e-170)
    assert [bad.cause[:13] for bad in read_clouds([path]).bad] == ["is degenerate"]


def test_memory_error_is_not_reported_as_a_file_error(files, monkeypatch):
    monkeypatch.setattr(ingest, "sample_shape", lambda *_: bytearray(2**62))
    with pytest.raises(MemoryError):
        read_clouds(files)
