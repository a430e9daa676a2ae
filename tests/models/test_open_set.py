import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pc_osal.models.calibration import Calibration, fit_vote_threshold
from pc_osal.models.embedding import Embedder, compute_novelty, select_distinct
from pc_osal.models.open_set import OpenSetRule
from pc_osal.models.scorer import Scores


def sample_normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_votes_match_a_worked_case():
    rule = OpenSetRule(torch.tensor([2.0, 1, 1]), torch.tensor(1.0))
    # The novelties are 0 and 0.5, so only the second unknown vote is raised, by 4 * 0.5 - 1.
    embeddings = torch.tensor([[0.5, 0.5], [0.5, 0]])
    votes = rule.compute_votes(torch.tensor([[0.3, 0.5]] * 2), embeddings)
    assert votes.flatten().tolist() == pytest.approx([0.6, 0.5, 0.2, 0.6, 0.5, 1.2])


def test_gains_balance_the_label_counts():
    rule = OpenSetRule.from_counts(torch.tensor([1, 0, 32]))
    assert rule.gains.tolist() == pytest.approx([2, 1, 1])


def test_novelty_rejects_five_percent_of_an_accepted_pool():
    outputs, embeddings = torch.full((1000, 1), 0.9), torch.linspace(0.45, 0.7, 1000)[:, None]
    rule = OpenSetRule.from_counts(torch.tensor([10, 10])).fit_onset(outputs, embeddings)
    rejected = rule.compute_votes(outputs, embeddings).argmax(1) == 1
    assert rejected.float().mean() == pytest.approx(0.05, abs=0.002)
    assert rejected[:48].all()


def test_embeddings_ignore_the_unit_and_offset_of_features():
    features = sample_normal(200, 6) * torch.arange(1, 7)
    first, second = (Embedder.fit(each)(each) for each in (features, 100 * features + 500))
    torch.testing.assert_close(torch.pdist(first), torch.pdist(second), atol=2e-3, rtol=0)


def test_novelty_is_the_same_for_pool_samples_and_new_ones_and_higher_for_outliers():
    features = sample_normal(1000, 16) * torch.tensor([1.0] * 8 + [0.1] * 8)
    embedder = Embedder.fit(features[:500])
    pool, new, outliers = (
        compute_novelty(embedder(each)) for each in (*features.split(500), features.flip(1))
    )
    assert pool.median().item() == pytest.approx(new.median().item(), rel=0.1)
    assert outliers.median() > pool.quantile(0.99)


@given(st.integers(0, 1000), st.integers(1, 2500), st.integers(1, 300))
def test_select_distinct_equals_a_sequential_scan(seed, count, max_count):
    points, expected = (sample_normal(count, 2, seed=seed) * 8).round().double(), []
    for index in range(count):
        if (
            len(expected) < max_count
            and ((points[expected] - points[index]).norm(dim=1) > 1.2).all()
        ):
            expected.append(index)
    assert select_distinct(points, torch.arange(count), max_count, 1.2).tolist() == expected


def test_the_threshold_is_lowered_only_if_the_pool_scores_worse_than_the_labeled_knowns():
    known = torch.linspace(-1, -0.6, 41)
    assert fit_vote_threshold(known, known.repeat(10), -0.01) == -0.01
    pool = torch.cat([known, torch.linspace(-0.5, 0, 400)])
    assert fit_vote_threshold(known, pool, -0.01) == pytest.approx(-0.6)


def test_temperatures_are_recovered_from_sampled_labels():
    scores = Scores(2 * sample_normal(2000, 3), 0.3 * sample_normal(2000, seed=1))
    unknown_logits = 1.5 * scores.logits.amax(1) + 8 * (scores.unknown + 0.1)
    probabilities = torch.cat([1.5 * scores.logits, unknown_logits[:, None]], 1).softmax(1)
    labels = probabilities.multinomial(1, generator=torch.Generator().manual_seed(0))[:, 0]
    calibration = Calibration.fit_votes(scores, labels, threshold=-0.1)
    assert calibration[:3] == pytest.approx((-0.1, 8, 1.5), rel=0.15)
    assert (calibration.compute_probabilities(*scores) - probabilities).abs().mean() < 0.02
