"""The contract of every strategy, on a trained network and on fixed features."""

import numpy as np
import pytest
import torch

from pc_osal import ActiveLearner
from pc_osal.active.strategies.registry import STRATEGIES

SEED_ROWS = [0, 1, 2, 40, 41]


@pytest.fixture(params=STRATEGIES)
def make_learner(request, blobs, backbone):
    def create_learner(rows=range(320), seed_rows=SEED_ROWS, classes="ab", samples=None, seed=0):
        samples = blobs.train.samples[list(rows)] if samples is None else samples
        ids = [f"id{row}" for row in rows]
        learner = ActiveLearner(
            samples, list(classes), backbone, ids=ids, strategy=request.param, seed=seed
        )
        teach_true_labels(learner, [f"id{row}" for row in seed_rows])
        return learner

    return create_learner


def teach_true_labels(learner, ids):
    names = ["abcdefgh"[int(sample_id[2:]) // 40] for sample_id in ids]
    learner.teach(ids, [name if name in learner.classes else "unknown" for name in names])
    return ids


def test_batches_are_full_new_and_scored(make_learner):
    learner, labeled_ids = make_learner(), {f"id{row}" for row in SEED_ROWS}
    for _ in range(3):
        ids = teach_true_labels(learner, learner.query(20))
        assert len(set(ids) - labeled_ids) == len(ids) == 20
        labeled_ids |= set(ids)
        assert "score" in learner.last_query.scores
        for values in learner.last_query.scores.values():
            assert values.shape == (20,)
            assert np.isfinite(values).all()


def test_queries_depend_on_the_seed_and_not_on_the_global_generator(make_learner):
    histories = []
    for global_seed in range(2):
        torch.manual_seed(global_seed)
        learner = make_learner(seed=3)
        histories.append([teach_true_labels(learner, learner.query(10)) for _ in range(2)])
    assert histories[0] == histories[1]


def test_a_restored_learner_returns_the_same_queries(make_learner):
    original, restored = make_learner(), make_learner()
    teach_true_labels(original, original.query(10))
    restored.load_state_dict(original.state_dict())
    for _ in range(2):
        assert teach_true_labels(restored, restored.query(10)) == teach_true_labels(
            original, original.query(10)
        )


def test_excluded_samples_are_not_queried(make_learner):
    learner = make_learner()
    pending = learner.query(15)
    assert learner.query(15) == pending
    assert not set(learner.query(15, exclude=pending)) & set(pending)


def test_batches_shrink_when_the_pool_is_exhausted(make_learner, blobs):
    learner = make_learner(rows=[*SEED_ROWS, *range(75, 82)])
    assert [len(teach_true_labels(learner, learner.query(5))) for _ in range(3)] == [5, 2, 0]
    assert learner.predict(blobs.test.samples[[0, 10]]).closest_classes == ["a", "b"]


@pytest.mark.parametrize(
    ("seed_rows", "classes"),
    [
        pytest.param([*range(17), *range(40, 56)], "ab", id="a last batch of one"),
        pytest.param([0], "ab", id="one label"),
        pytest.param([0, 1], "a", id="one class"),
        pytest.param([200, 300], "ab", id="only unknowns"),
        pytest.param([], "ab", id="no labels"),
    ],
)
def test_edge_case_seed_sets_give_a_full_batch(make_learner, seed_rows, classes):
    assert len(set(make_learner(seed_rows=seed_rows, classes=classes).query(12))) == 12


def test_identical_samples_give_distinct_ids(make_learner):
    assert len(set(make_learner(samples=np.zeros((320, 8))).query(30))) == 30


def test_the_learner_classifies_the_known_classes(make_learner, blobs):
    learner = make_learner()
    teach_true_labels(learner, learner.query(30))
    closest = learner.predict(blobs.test.samples[:20]).closest_classes
    assert np.mean(np.array(closest) == np.repeat(["a", "b"], 10)) >= 0.9
