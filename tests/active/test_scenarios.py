"""The default model on pools that are unlike the usual benchmark, all with generated features."""

import numpy as np
import pytest
import scenarios

from pc_osal import ActiveLearner

CLASSES = ["c0", "c1", "c2", "c3"]


def sample_features(class_ids, seed=0):
    """Return overlapping classes, each of which varies along four directions of its own."""
    structure, generator = np.random.default_rng(99), np.random.default_rng(seed)
    centers, directions = structure.normal(size=(30, 48)), structure.normal(size=(30, 4, 48))
    coordinates = generator.normal(size=(len(class_ids), 4))
    offsets = np.einsum("nk,nkd->nd", coordinates, directions[class_ids])
    return centers[class_ids] + 0.35 * offsets + 0.3 * generator.normal(size=offsets.shape)


def name_labels(class_ids):
    return scenarios.name_labels(class_ids, range(len(CLASSES)))


def run_rounds(pool, class_ids, round_sizes, backbone=None):
    learner, queried = ActiveLearner(pool, CLASSES, backbone), []
    for size in round_sizes:
        indices = learner.query(size)
        learner.teach(indices, name_labels(class_ids[indices]))
        queried += indices
    return learner, np.array(queried)


def compute_accuracy(learner, class_ids):
    predicted = learner.predict(sample_features(class_ids, seed=1)).labels
    return np.mean(predicted == name_labels(class_ids))


def test_an_all_known_pool_accepts_knowns_and_rejects_unseen_classes():
    class_ids = np.arange(600) % 4
    learner, _ = run_rounds(sample_features(class_ids), class_ids, [50, 50])
    assert compute_accuracy(learner, class_ids) >= 0.9
    assert compute_accuracy(learner, 4 + np.arange(520) % 26) >= 0.9


@pytest.mark.parametrize("backbone", ["network"], indirect=True)
def test_a_network_accepts_the_knowns_of_an_all_known_pool(backbone):
    class_ids = np.arange(800) % 4
    samples = 6 * np.eye(8)[class_ids] + np.random.default_rng(0).normal(size=(800, 8))
    learner, _ = run_rounds(samples[:400], class_ids, [50, 50], backbone)
    assert np.mean(learner.predict(samples[400:]).labels == name_labels(class_ids[400:])) >= 0.9


def test_one_round_with_few_knowns_does_not_accept_most_of_the_pool():
    class_ids = np.arange(1200) % 30
    pool = sample_features(class_ids)
    learner, _ = run_rounds(pool, class_ids, [40])
    predicted = np.array(learner.predict(pool).labels)
    assert np.mean((predicted == name_labels(class_ids))[predicted != "unknown"]) > 0.8


@pytest.mark.parametrize("class_count", [3, 8, 30])
def test_the_fraction_that_one_example_accepts_follows_the_pool(class_count):
    pool = sample_features(np.arange(900) % class_count)
    learner = ActiveLearner(pool, ["c0"])
    learner.teach([0], ["c0"])
    accepted = np.mean(np.array(learner.predict(pool).labels) == "c0")
    assert 0.5 / class_count < accepted < 2 / class_count


@pytest.mark.parametrize("unknown_count", [0, 5])
def test_supplied_knowns_do_not_imply_an_all_known_pool(unknown_count):
    class_ids = np.arange(1200) % 30
    learner = ActiveLearner(sample_features(class_ids), CLASSES)
    indices = [*np.flatnonzero(class_ids < 4)[:80], *range(4, 4 + unknown_count)]
    learner.teach(indices, name_labels(class_ids[indices]))
    assert compute_accuracy(learner, class_ids[class_ids < 4]) >= 0.85
    assert compute_accuracy(learner, class_ids[class_ids >= 4]) >= 0.95


@pytest.mark.parametrize("noise", [0, 0.1])
def test_duplicates_of_one_sample_are_rarely_queried(noise):
    class_ids = np.r_[np.arange(400) % 10, np.full(1600, 9)]
    pool = sample_features(class_ids)
    pool[400:] = pool[400] + noise * np.random.default_rng(1).normal(size=(1600, 48))
    learner, queried = run_rounds(pool, class_ids, [30, 30, 30])
    assert (queried >= 400).sum() <= 2
    assert compute_accuracy(learner, class_ids[:400]) >= 0.9


def test_repeated_scans_are_queried_once_and_new_objects_are_accepted():
    object_ids = np.arange(1600) % 200
    pool = sample_features(np.arange(200) % 8)[object_ids]
    pool += 0.08 * np.random.default_rng(1).normal(size=pool.shape)
    learner, queried = run_rounds(pool, object_ids % 8, [50, 50, 50])
    assert len(set(object_ids[queried])) >= 140
    assert compute_accuracy(learner, np.arange(400) % 4) >= 0.9


@pytest.mark.parametrize("placeholder", [-9999, 1e15])
def test_placeholder_rows_do_not_affect_the_other_samples(placeholder):
    class_ids = np.arange(600) % 8
    pool = sample_features(class_ids)
    pool[[6, 7]] = placeholder
    learner, _ = run_rounds(pool, class_ids, [30, 30])
    assert compute_accuracy(learner, class_ids) >= 0.93


def test_classes_that_differ_only_in_norm_are_separated():
    class_ids = np.arange(400) % 4
    samples = (class_ids + np.random.default_rng(0).normal(0, 0.1, 400))[:, None]
    learner, _ = run_rounds(samples, class_ids, [20, 20])
    assert np.mean(learner.predict(samples).closest_classes == name_labels(class_ids)) >= 0.95


@pytest.mark.parametrize("pool", [np.ones((9, 3)), np.eye(2), np.zeros((1, 5))])
def test_a_degenerate_pool_gives_finite_probabilities(pool):
    learner = ActiveLearner(pool, CLASSES)
    learner.teach(learner.query(1), ["c0"])
    assert len(learner.query(3)) == min(3, len(pool) - 1)
    assert learner.predict(pool).probabilities.sum(1) == pytest.approx(1)


@pytest.mark.parametrize("known_fraction", [0.08, 0.5, 1.0])
def test_the_default_is_calibrated_and_not_worse_than_the_baseline(known_fraction):
    class_ids = np.arange(1500) % 30
    features = sample_features(class_ids) + np.random.default_rng(2).normal(0, 1.3, (1500, 48))
    collection = scenarios.Collection(features, class_ids)
    trials, baselines = (
        [
            scenarios.run_open_set_trial(learner_class, collection, known_fraction, seed)
            for seed in range(3)
        ]
        for learner_class in (ActiveLearner, scenarios.BaselineLearner)
    )
    areas, confidence, is_correct, _ = zip(*trials, strict=True)
    assert np.mean(areas) > np.mean([trial.f1_area for trial in baselines]) - 0.01
    error = scenarios.compute_calibration_error(*map(np.concatenate, (confidence, is_correct)))
    assert error < 0.08


def test_the_label_is_the_most_probable_one_and_confidence_is_its_probability():
    class_ids = np.arange(600) % 8
    learner, _ = run_rounds(sample_features(class_ids), class_ids, [30])
    prediction = learner.predict(sample_features(np.arange(600) % 30, seed=1))
    assert prediction.probabilities.sum(1) == pytest.approx(1)
    assert prediction.confidence == pytest.approx(prediction.probabilities.max(1))
    assert prediction.labels == [
        [*CLASSES, "unknown"][i] for i in prediction.probabilities.argmax(1)
    ]


def test_supplied_knowns_make_the_model_learn_pseudo_unknowns_from_a_mixed_pool_only():
    def count_pseudo_unknowns(class_ids):
        learner = ActiveLearner(sample_features(class_ids), CLASSES)
        indices = np.flatnonzero(class_ids < 4)[:60]
        learner.teach(indices, name_labels(class_ids[indices]))
        return len(learner.fit.scorer.class_head.support) - 60

    assert count_pseudo_unknowns(np.arange(600) % 4) == 0
    assert count_pseudo_unknowns(np.arange(600) % 12) >= 200


def test_the_first_query_after_supplied_knowns_exceeds_random_precision():
    class_ids = np.arange(1500) % 30
    learner = ActiveLearner(sample_features(class_ids), CLASSES)
    indices = np.flatnonzero(class_ids < 4)[:40]
    learner.teach(indices, name_labels(class_ids[indices]))
    assert np.mean(class_ids[learner.query(30)] < 4) > 0.5


def test_prototypes_of_the_first_query_do_not_lower_recall_on_noisy_clusters():
    generator = np.random.default_rng(2)
    class_ids = generator.integers(8, size=2500)
    samples = 3 * np.eye(8, 12)[class_ids] + generator.normal(size=(2500, 12))
    labels = np.array([*"abcdefg", "unknown"])[class_ids]
    learner = ActiveLearner(samples[:2000], list("abcdefg"))
    for _ in range(2):
        queried = learner.query(40)
        learner.teach(queried, labels[queried])
    is_correct = learner.predict(samples[2000:]).labels == labels[2000:]
    assert is_correct[labels[2000:] != "unknown"].mean() > 0.7
