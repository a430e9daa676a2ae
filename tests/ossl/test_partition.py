import pytest
from torch import tensor

from pc_osal.ossl.partition import count_set_sizes, partition_samples
from pc_osal.settings import OsslSettings

LOGITS = tensor([[4.0, 1, 1], [0.3, 0.3, 0.3], [0.4, 0.1, 0.1], [2.0, 2, 2]])


@pytest.mark.parametrize(
    ("settings", "sets"),
    [
        ({"partition": "softmax"}, [0, 2, 1, 2]),
        # The last row meets both criteria, and the known set takes precedence.
        ({"partition": "logits"}, [0, 2, 1, 0]),
        ({"partition": "normalized"}, [0, 2, 0, 2]),
        ({"partition": "quantile", "known_share": 0.25, "unknown_share": 0.5}, [0, 2, 2, 1]),
        ({"partition": "quantile", "known_share": 0, "unknown_share": 0}, [1, 1, 1, 1]),
    ],
)
def test_partition_rules_assign_expected_sets(settings, sets):
    assert partition_samples(LOGITS, OsslSettings(**settings)).tolist() == sets


def test_sizes_include_empty_sets():
    assert count_set_sizes(tensor([0, 0, 1])) == {"known": 2, "undecided": 1, "unknown": 0}
