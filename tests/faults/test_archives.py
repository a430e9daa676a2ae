"""Models and checkpoints."""

import pytest
import torch

from pc_osal import InputError
from pc_osal.storage.archives import load_archive, require_original_name, save_archive

TENSORS = {"a": torch.arange(6.0).reshape(2, 3).T, "b": torch.tensor(7), "none": torch.zeros(0, 2)}


def read_content(path):
    description, tensors = load_archive(path, 1)
    return description, {name: (each.dtype, each.tolist()) for name, each in tensors.items()}


def test_byte_change_or_truncation_is_detected_or_preserves_tensors(tmp_path):
    save_archive(path := tmp_path / "a.npz", 1, {"note": "é"}, TENSORS)
    original = path.read_bytes()
    expected = {name: (each.dtype, each.tolist()) for name, each in TENSORS.items()}
    assert read_content(path) == ({"format_version": 1, "note": "é"}, expected)
    for offset, byte in enumerate(original):
        # 51 is the length of a central directory entry, so a comment of that length hides it.
        for new in bytes([byte ^ 1]), bytes([51]), None:
            path.unlink()  # Truncating an existing file would flush it to disk.
            path.write_bytes(original[:offset] + (new + original[offset + 1 :] if new else b""))
            try:
                outcome = read_content(path)[1]
            except InputError as error:
                outcome = str(error)
            assert outcome == expected or "a.npz is damaged" in outcome, offset


def test_require_original_name_rejects_a_renamed_archive(tmp_path):
    save_archive(tmp_path / "a.npz", 1, {}, TENSORS)
    require_original_name(tmp_path / "a.npz")
    with pytest.raises(InputError, match=r"is a copy of a\.npz"):
        require_original_name((tmp_path / "a.npz").rename(tmp_path / "b.npz"))
