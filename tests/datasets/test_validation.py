from dataclasses import replace

import numpy as np
import pytest
import torch

import pc_osal
from pc_osal import Dataset, InputError, Split

LABELS = np.arange(12) % 3
SPLIT = Split(np.eye(12, dtype=np.float32), LABELS, list("abcdefghijkl"))
DATASET = Dataset("mine", ["x", "y", "z"], SPLIT, SPLIT)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": LABELS - 1}, "range from -1 to 1; expected .* from 0 to 2"),
        ({"labels": LABELS + 1}, "range from 1 to 3"),
        ({"labels": LABELS.astype(str)}, "of integers; got .* dtype <U"),
        ({"labels": LABELS[:, None]}, r"1-D .* shape \(12, 1\)"),
        ({"sources": ["a"]}, "12 samples, 12 labels and 1 sources"),
        ({"samples": torch.eye(12)}, "numpy array"),
    ],
)
def test_invalid_split_is_rejected_before_any_output(change, message, tmp_path):
    output_directory, invalid_split = tmp_path / "out", replace(SPLIT, **change)
    with pytest.raises(InputError, match=message):
        pc_osal.run(output_directory, replace(DATASET, train=invalid_split))
    with pytest.raises(InputError, match=message):
        pc_osal.recognize(output_directory, DATASET, unknowns=replace(DATASET, test=invalid_split))
    assert not output_directory.exists()


@pytest.mark.parametrize("classes", [["x", "x", "z"], [0, 1, 2]])
def test_classes_must_be_distinct_strings(classes, tmp_path):
    with pytest.raises(InputError, match="distinct strings"):
        pc_osal.run(tmp_path, replace(DATASET, classes=classes))
