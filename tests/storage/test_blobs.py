import pytest

from pc_osal.storage import lazy_rows
from pc_osal.storage.blobs import BlobSpool, load_blobs, open_blob_file, write_blob_file
from pc_osal.storage.row_files import CorruptFileError

BLOBS = [b"first\0", b"", b"\0" * 20, b"last"]


@pytest.fixture
def path(tmp_path):
    write_blob_file(tmp_path / "blobs", iter(BLOBS), b"key")
    return tmp_path / "blobs"


def test_blobs_are_read_in_any_order(path):
    blobs = open_blob_file(path, 4, b"key")
    assert blobs[[3, 1, 0, 2]].tolist() == [BLOBS[index] for index in (3, 1, 0, 2)]
    assert blobs[0] == b"first\0"


def test_no_flipped_bit_or_truncation_changes_a_blob(path):
    data = path.read_bytes()
    flipped = [data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :] for i in range(len(data))]
    error_count = 0
    for damaged in [*flipped, *(data[:size] for size in range(len(data)))]:
        path.write_bytes(damaged)
        try:
            assert open_blob_file(path, 4, b"key")[:].tolist() == BLOBS
        except CorruptFileError:
            error_count += 1
    assert error_count >= 2 * len(data) - 1  # The offset of the empty blob has no effect.


@pytest.mark.parametrize(("count", "key"), [(4, b"other"), (3, b"key")])
def test_a_file_with_another_key_or_count_is_rejected(path, count, key):
    with pytest.raises(CorruptFileError, match=r"is missing or damaged\. Restore it\."):
        open_blob_file(path, count, key, "Restore it.")[0]


@pytest.mark.parametrize("memory_bytes", [0, 40, 2**20])
def test_a_spool_returns_its_blobs_from_memory_and_disk(monkeypatch, memory_bytes):
    monkeypatch.setattr(lazy_rows, "MEMORY_BYTES", memory_bytes)
    spool = BlobSpool()
    for blob in BLOBS:
        spool.append(blob)
        assert spool.get_blobs()[0] == BLOBS[0]
    assert load_blobs(spool.get_blobs(), 30) == BLOBS
    assert load_blobs(spool.get_blobs(), 29) is None
