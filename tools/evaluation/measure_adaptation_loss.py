"""Measure how `ossl_plus` changes accuracy and AUROC on batches that are unlike the labeled set.

    python tools/evaluation/measure_adaptation_loss.py DIRECTORY:UP_AXIS [DIRECTORY:UP_AXIS ...]

Each directory is loaded as `data=folder`.

A trial draws up to 8 known classes. A project labels three rounds of up to 50 from a mixed pool or
from its knowns alone, and a closed-set model has all the knowns' labels. Batches without unknowns
are new knowns, their largest class, 3 or 20 noisy scans of each of 40, and knowns with a third cut
off. One more batch adds up to 300 unknowns.
"""

import argparse
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch

import pc_osal
from pc_osal.clouds.backbones import shape_backbone
from pc_osal.clouds.presets import Network, Preset
from pc_osal.ossl.closed_set import Labeled, make_closed_set_classifier, train_network
from pc_osal.ossl.experiment import compute_metrics
from pc_osal.ossl.plus import OsslPlus
from pc_osal.settings import AdaptSettings, RecognizeSettings, Training

SMALL_POINTNET = Preset(
    "small",
    Network(128, [32, 64, 256], [128], input_transform=False, feature_transform=False),
    Training(learning_rate=0.002, max_steps=300),
)
MAX_CLASS_COUNT, MIN_CLASS_SIZE = 8, 16
MAX_TRAIN_COUNT, MAX_TEST_COUNT = 600, 300
ROUND_COUNT, ROUND_SIZE = 3, 50
OBJECT_COUNT, NOISE_STD = 40, 0.01


class Samples(NamedTuple):
    clouds: torch.Tensor
    descriptors: torch.Tensor
    labels: np.ndarray
    """The number of known classes stands for `unknown`."""

    def select_rows(self, indices):
        return Samples(*(values[indices] for values in self))


def load_collection(source):
    root, _, up_axis = source.rpartition(":")
    dataset = pc_osal.load_dataset("folder", root, up_axis=up_axis)
    splits, backbone = (dataset.train, dataset.test), shape_backbone("instant", device="cpu")
    return Samples(
        torch.from_numpy(np.concatenate([split.samples for split in splits])),
        torch.cat([backbone.encode_cached(split.samples) for split in splits]),
        np.concatenate([split.labels for split in splits]),
    )


def split_collection(collection, rng):
    """Return the number of known classes, and the training and the test samples."""
    eligible_ids = np.flatnonzero(np.bincount(collection.labels) >= MIN_CLASS_SIZE)
    class_count = min(MAX_CLASS_COUNT, len(eligible_ids) // 2)
    label_by_id = np.full(collection.labels.max() + 1, class_count)
    label_by_id[rng.choice(eligible_ids, class_count, replace=False)] = np.arange(class_count)
    collection = collection._replace(labels=label_by_id[collection.labels])
    train_indices, test_indices = [], []
    for mask in collection.labels < class_count, collection.labels == class_count:
        indices = rng.permutation(np.flatnonzero(mask))
        test_count = min(len(indices) // 3, MAX_TEST_COUNT)
        test_indices.extend(indices[:test_count])
        train_indices.extend(indices[test_count:][:MAX_TRAIN_COUNT])
    return class_count, collection.select_rows(train_indices), collection.select_rows(test_indices)


def describe_clouds(clouds, labels):
    """Return `Samples` of `clouds`, which are first normalized to the unit sphere."""
    clouds = clouds - clouds.mean(1, keepdim=True)
    clouds = clouds / clouds.norm(dim=2).amax(1)[:, None, None]
    return Samples(clouds, shape_backbone("instant", device="cpu").encode(clouds), labels)


def generate_batches(test, class_count, rng):
    """Yield (name, samples). Only `mixed` has unknowns."""
    known = test.select_rows(np.flatnonzero(test.labels < class_count))
    yield "mixed", test
    yield "all known", known
    yield "one class", known.select_rows(known.labels == np.bincount(known.labels).argmax())

    objects = known.select_rows(np.tile(np.arange(min(OBJECT_COUNT, len(known.labels))), 20))
    noise = torch.from_numpy(rng.normal(0, NOISE_STD, objects.clouds.shape)).float()
    scans = describe_clouds(objects.clouds + noise, objects.labels)
    yield "3 scans", scans.select_rows(slice(len(scans.labels) * 3 // 20))
    yield "20 scans", scans

    point_count = known.clouds.shape[1]
    directions = torch.from_numpy(rng.normal(size=(len(known.labels), 3, 1))).float()
    ranks = rng.permutation(point_count) % (point_count * 2 // 3)
    indices = (known.clouds @ directions).argsort(1)[:, ranks]
    yield "cropped", describe_clouds(known.clouds.take_along_dim(indices, 1), known.labels)


def run_project(inputs, labels, classes, backbone, seed):
    """Return the classifier of a simulated project on the pool `inputs`."""
    learner = pc_osal.ActiveLearner(inputs, classes, backbone, seed=seed)
    names = np.array([*classes, "unknown"])[labels]
    for _ in range(ROUND_COUNT):
        indices = learner.query(min(ROUND_SIZE, len(inputs) // 4))
        learner.teach(indices, names[indices])
    return learner.classifier()


def generate_models(train, class_count, seed, use_network):
    """Yield (name, classifier)."""
    classes = [str(label) for label in range(class_count)]
    backbone = shape_backbone(SMALL_POINTNET, device="cpu") if use_network else pc_osal.Backbone()
    inputs = train.clouds if use_network else train.descriptors
    is_known = train.labels < class_count
    known, labels = inputs[is_known], train.labels[is_known]
    yield "mixed pool", run_project(inputs, train.labels, classes, backbone, seed)
    yield "all-known pool", run_project(known, labels, classes, backbone, seed)

    is_held_out = (torch.arange(len(labels)) % 5 == 0) & use_network
    labeled, network = Labeled(backbone.encode(known), torch.from_numpy(labels), is_held_out), None
    if use_network:
        settings = RecognizeSettings(seed=seed, training_length=1)
        network = train_network(backbone, labeled, class_count, settings)
    yield "closed-set", make_closed_set_classifier(backbone, network, labeled, classes)


def generate_trials(collection, seed, use_network):
    """Yield ((model name, batch name), classifier, scores, embeddings, labels)."""
    rng = np.random.default_rng(seed)
    class_count, train, test = split_collection(collection, rng)
    batches = dict(generate_batches(test, class_count, rng))
    for model_name, classifier in generate_models(train, class_count, seed, use_network):
        scorer = classifier.scorer
        for batch_name, batch in batches.items():
            encoded = scorer.backbone.encode(batch.clouds if use_network else batch.descriptors)
            outputs = scorer.score_and_embed(encoded)
            yield (model_name, batch_name), classifier, *outputs, batch.labels


def print_results(trials):
    """Print the mean of each metric before and after adaptation, and the lowest change."""
    results = defaultdict(list)
    for key, classifier, scores, embeddings, labels in trials:
        adapted = OsslPlus(classifier, AdaptSettings()).adapt_scores(embeddings, scores, embeddings)
        before, after = (
            compute_metrics(classifier, each, labels) for each in (scores, adapted.scores)
        )
        for metric in "knowns_accepted_right", "unknowns_rejected", "auroc":
            if before[metric] is not None:
                results[*key, metric].append((before[metric], after[metric]))
    for key, pairs in results.items():
        before, after = 100 * np.transpose(pairs)
        change = f"{before.mean():.1f} → {after.mean():.1f} ({(after - before).min():+.1f})"
        print("|", " | ".join([*key, change]), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("collections", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--network", action="store_true", help="a small PointNet, not descriptors")
    arguments = parser.parse_args()
    print_results(
        trial
        for collection in map(load_collection, arguments.collections)
        for seed in arguments.seeds
        for trial in generate_trials(collection, seed, arguments.network)
    )


if __name__ == "__main__":
    main()
