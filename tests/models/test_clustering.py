import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from pc_osal.active import ranking
from pc_osal.models import clustering


def make_circle_points(*degrees):
    angles = torch.tensor(degrees).deg2rad()
    return torch.stack([angles.cos(), angles.sin()], 1)


@pytest.mark.parametrize("seed", range(30))
def test_assignment_total_matches_scipy(seed):
    generator = np.random.default_rng(seed)
    rows = generator.integers(1, 9)
    gains = generator.integers(0, 6, (rows, rows + generator.integers(0, 5)))
    columns = clustering.solve_assignment(gains)
    assert len(set(columns)) == rows
    best = gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert gains[np.arange(rows), columns].sum() == best


def test_k_means_equals_scikit_learns_from_the_same_start():
    points = np.random.default_rng(0).normal(size=(200, 3))
    reference = KMeans(5, init=points[:5], max_iter=10, tol=0).fit(points)
    centers, clusters = clustering.fit_k_means(torch.tensor(points), torch.tensor(points[:5]))
    np.testing.assert_allclose(centers, reference.cluster_centers_, atol=1e-9)
    assert clusters.tolist() == reference.labels_.tolist()


def test_k_means_seeds_are_drawn_by_squared_distance():
    distances_to = clustering.make_distance_function(torch.tensor([[0.0], [1], [3], [0]]))
    torch.manual_seed(0)
    seconds = [clustering.sample_k_means_seeds(distances_to, 0, 2)[0][1] for _ in range(1000)]
    assert np.bincount(seconds, minlength=4) / 1000 == pytest.approx([0, 0.1, 0.9, 0], abs=0.03)


@pytest.mark.parametrize("means", [(0.2, 0.7), (0.0, 0.5, 1.0)])
def test_the_mixture_equals_scikit_learns(means):
    generator = np.random.default_rng(1)
    values = np.concatenate([generator.normal(mean, 0.08 + mean / 20, 300) for mean in means])
    reference = GaussianMixture(len(means), max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0)
    expected = reference.fit(values[:, None]).predict_proba(values[:, None])
    actual = clustering.compute_mixture_log_posteriors(torch.tensor(values), len(means)).exp()
    np.testing.assert_allclose(actual, expected[:, reference.means_[:, 0].argsort()], atol=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_first_finch_level_equals_first_neighbor_components(seed):
    points = np.random.default_rng(seed).normal(size=(150, 4))
    neighbors = (cdist(points, points, "cosine") + 9 * np.eye(150)).argmin(1)
    links = coo_array((np.ones(150), (np.arange(150), neighbors)), shape=(150, 150))
    first = clustering.compute_finch_levels(torch.tensor(points))[0]
    assert adjusted_rand_score(connected_components(links, directed=False)[1], first) == 1


def test_finch_merges_clusters_hierarchically():
    points = make_circle_points(0, 1, 10, 11, 100, 101, 130, 131)
    levels = [level.tolist() for level in clustering.compute_finch_levels(points)]
    assert levels == [[0, 0, 1, 1, 2, 2, 3, 3], [0, 0, 0, 0, 1, 1, 1, 1], [0] * 8]
    assert clustering.compute_finch_clusters(points, 3).tolist() == [0, 0, 0, 0, 1, 1, 2, 2]
    assert clustering.compute_finch_clusters(points[:2], 3).tolist() == [0, 1]


def test_later_keys_break_ties_and_ranks_restart_in_each_group():
    groups, values = torch.tensor([1, 0, 1, 0, 1]), torch.tensor([0.1, 0.2, 0.9, 0.8, 0.5])
    assert ranking.argsort_by_keys(groups, values).tolist() == [2, 4, 0, 3, 1]
    assert ranking.rank_within_groups(groups, values).tolist() == [2, 1, 0, 0, 1]


@pytest.mark.parametrize(("count", "expected"), [(2, {1, 4}), (5, {0, 1, 3, 4, 5})])
def test_selection_maximizes_utility_among_purest_per_class(count, expected):
    classes = torch.tensor([0, 0, 0, 1, 1, 1])
    purity, utility = torch.tensor([[9.0, 8, 1, 5, 4, 3], [1, 2, 9, 1, 2, 8]])
    indices = ranking.select_informative_among_pure(
        classes, purity, utility, num_classes=2, kept_count=2, count=count
    )
    assert set(indices.tolist()) == expected


def test_neighbors_match_all_distances_and_pad_missing_ones():
    points = torch.randn(40, 5, generator=torch.Generator().manual_seed(0))
    expected = torch.cdist(points[:30], points[30:]).sort()
    distances, indices = clustering.find_neighbors(points[:30], points[30:], 12)
    torch.testing.assert_close(distances[:, :10], expected.values)
    assert indices[:, :10].equal(expected.indices)
    assert distances[:, 10:].isinf().all()


def test_the_approximate_search_finds_near_copies(monkeypatch):
    monkeypatch.setattr(clustering, "_MAX_EXACT_PAIR_COUNT", 0)
    points, noise = torch.randn(2, 900, 8, generator=torch.Generator().manual_seed(0))
    indices = clustering.find_neighbors(points + 0.01 * noise, points, 2)[1]
    assert indices[:, 0].tolist() == list(range(900))
    assert clustering.find_neighbors(points, points, 1)[1][:, 0].tolist() == list(range(900))


def test_discovered_clusters_never_mix_separate_classes():
    class_ids = torch.arange(200) % 5
    noise = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
    clusters = clustering.discover_clusters(torch.eye(5)[class_ids] + 0.1 * noise)[0]
    assert all(len(class_ids[clusters == index].unique()) == 1 for index in clusters.unique())
    for count in 1, 2, 9:
        assert clustering.discover_clusters(torch.ones(count, 3))[0].tolist() == [0] * count
