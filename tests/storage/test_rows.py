"""Lazy rows, their files and their caches."""

import shutil
import zlib

import numpy as np
import pytest
import torch

from pc_osal import Backbone
from pc_osal.storage import lazy_rows
from pc_osal.storage.lazy_rows import (
    LazyRows,
    concatenate_rows,
    load_if_small,
    map_rows,
    select_rows,
)
from pc_osal.storage.row_files import CorruptFileError, open_row_file, write_row_file
from pc_osal.storage.spool import Spool

ROWS = np.arange(60, dtype=np.float32).reshape(10, 2, 3)


@pytest.mark.parametrize("key", [7, -1, slice(2, 9, 3), [9, 0, 0, 4], [], ROWS[:, 0, 0] > 20])
def test_lazy_rows_indexing_matches_numpy(key):
    order = np.arange(10)[::-1]
    lazy = map_rows(
        select_rows(concatenate_rows([ROWS[:3], ROWS[:0], ROWS[3:]]), order), np.negative
    )
    assert (lazy.shape, lazy.dtype, lazy.nbytes) == (ROWS.shape, ROWS.dtype, ROWS.nbytes)
    np.testing.assert_array_equal(lazy[key], -ROWS[order][key], strict=True)


def test_load_if_small_returns_an_array_up_to_the_size_limit(monkeypatch):
    monkeypatch.setattr(lazy_rows, "ARRAY_BYTES", ROWS[:5].nbytes)
    assert type(load_if_small(select_rows(ROWS, range(5)))) is np.ndarray
    assert type(load_if_small(select_rows(ROWS, range(6)))) is LazyRows


def test_spool_preserves_rows_when_spilling_to_disk(monkeypatch):
    monkeypatch.setattr(lazy_rows, "MEMORY_BYTES", 150)
    spool = Spool(ROWS)
    for end in range(2, 11, 2):
        spool.append(ROWS[end - 2 : end])
        assert isinstance(spool.get_rows(), LazyRows) == (end > 4)
        np.testing.assert_array_equal(spool.get_rows()[::-1], ROWS[:end][::-1])


def test_bit_flip_never_returns_corrupt_rows(tmp_path):
    write_row_file(path := tmp_path / "a.npy", ROWS[:2])
    content, rejected_count = path.read_bytes(), 0
    for offset in range(len(content)):
        for bit in (1, 2):
            path.write_bytes(
                content[:offset] + bytes([content[offset] ^ bit]) + content[offset + 1 :]
            )
            try:
                np.testing.assert_array_equal(open_row_file(path, 2)[:], ROWS[:2], strict=True)
            except CorruptFileError:
                rejected_count += 1
    assert rejected_count > 2 * ROWS[:2].nbytes


def test_copied_row_file_fails_verification(tmp_path):
    write_row_file(tmp_path / "a.npy", ROWS)
    with pytest.raises(CorruptFileError, match=r"b\.npy is missing or damaged"):
        open_row_file(shutil.copy(tmp_path / "a.npy", tmp_path / "b.npy"), 10)[3]


def test_unkeyed_checksums_are_accepted_only_if_allowed(tmp_path):
    records = [(zlib.crc32(row), row) for row in ROWS]
    np.save(tmp_path / "a.npy", np.array(records, [("crc32", "<u4"), ("row", "<f4", (2, 3))]))
    np.testing.assert_array_equal(
        open_row_file(tmp_path / "a.npy", 10, allow_unkeyed_checksums=True)[:], ROWS
    )
    with pytest.raises(CorruptFileError):
        open_row_file(tmp_path / "a.npy", 10)[:]


@pytest.fixture
def summing_backbone(tmp_path, monkeypatch):
    """A backbone with cached features, and the sizes of the batches that it has extracted."""
    monkeypatch.setenv("PC_OSAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(lazy_rows, "BLOCK_ROWS", 5)
    sizes = []

    def extract_features(batch):
        sizes.append(len(batch))
        return batch.sum(1)

    return Backbone(extract=extract_features, extractor_name="sum", device="cpu"), sizes


def test_swapped_feature_files_are_recomputed(summing_backbone, tmp_path):
    backbone, sizes = summing_backbone
    backbone.encode_cached(ROWS)
    shutil.copy(*tmp_path.glob("cache/features/*.npy"))
    for _ in ("rebuilt", "cached"):
        assert torch.equal(backbone.encode_cached(ROWS), torch.tensor(ROWS.sum(1)))
    assert sizes == [5, 5, 5]


def test_features_are_computed_if_the_cache_is_unusable(summing_backbone, tmp_path, caplog):
    backbone, sizes = summing_backbone
    (tmp_path / "cache").touch()
    assert torch.equal(backbone.encode_cached(ROWS), torch.tensor(ROWS.sum(1)))
    assert sizes == [5, 5]
    assert caplog.text.count("PC_OSAL_CACHE") == 1
