import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import auc

from pc_osal.reporting.statistics import adjust_p_values, compute_area_under_curve, estimate_mean


@pytest.mark.parametrize("seed_count", [3, 5, 30])
@pytest.mark.parametrize("shift", [-2, 0, 2])
def test_a_paired_difference_is_that_of_the_paired_t_test(seed_count, shift):
    first, second = (
        np.random.default_rng(seed_count).normal([[shift], [0]], size=(2, seed_count)) / 100
    )
    difference, test = estimate_mean(first - second), stats.ttest_rel(first, second)
    assert difference.error == pytest.approx(stats.sem(first - second))
    assert difference.interval == pytest.approx(tuple(test.confidence_interval(0.95)))
    assert difference.p_value == pytest.approx(test.pvalue)
    assert (difference.verdict == "within noise") == (test.pvalue > 0.05)


def test_too_few_values_give_no_interval():
    assert estimate_mean([np.nan]) is None
    one = estimate_mean([0.5, np.nan])
    assert (one.mean, one.interval, one.verdict) == (0.5, None, "one seed")
    assert estimate_mean([0, 0, 0]).verdict == "within noise"
    for values in [0.01, 0.011], [0.4, -0.3, 0.2]:
        estimate = estimate_mean(values)
        assert (estimate.interval, estimate.verdict) == (None, "too few seeds")


def test_holm_correction_of_a_worked_case():
    family = [estimate_mean(np.array([-1, 0, 1]) / 100 + mean) for mean in (0.03, 0.1, 0.031)]
    first, second, third = (estimate.p_value for estimate in family)
    *adjusted, missing = adjust_p_values([*family, None])
    assert [estimate.adjusted_p_value for estimate in adjusted] == [
        2 * third,
        3 * second,
        2 * third,
    ]
    assert third < first < 0.05
    assert [estimate.verdict for estimate in adjusted] == ["within noise", "higher", "within noise"]
    assert missing is None


def test_the_area_is_normalized_by_the_range_of_the_queries():
    queries, values = np.array([0, 300, 600, 650]), np.array([0.5, 0.8, 0.7, 0.9])
    assert compute_area_under_curve(queries, values) == pytest.approx(auc(queries, values) / 650)
    assert np.isnan(compute_area_under_curve(queries[:1], values[:1]))
