import numpy as np
import torch

from pc_osal.models.features import FeatureCache, FeatureExtractor

SAMPLES = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


def test_two_extractors_share_a_cache_without_eviction(tmp_path):
    computed_keys = []

    def load_features(key):
        def extract_features(batch):
            computed_keys.append(key)
            return getattr(batch, key)(1)

        cache = FeatureCache(tmp_path, FeatureExtractor(extract_features, key), "cpu")
        return cache.load_features("block", SAMPLES)[:]

    for _ in range(2):
        np.testing.assert_array_equal(load_features("sum"), SAMPLES.sum(1))
        np.testing.assert_array_equal(load_features("mean"), SAMPLES.mean(1))
    assert computed_keys == ["sum", "mean"]


def test_a_cache_miss_leaves_the_random_state_unchanged(tmp_path):
    extractor = FeatureExtractor(lambda batch: torch.rand(len(batch), 2), "random")
    expected = torch.get_rng_state()
    FeatureCache(tmp_path, extractor, "cpu").load_features("block", SAMPLES)
    assert torch.equal(torch.get_rng_state(), expected)
