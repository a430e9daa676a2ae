import copy

import numpy as np
import pytest
import torch
from torch import nn

import pc_osal
from pc_osal.evaluation.metrics import compute_auroc
from pc_osal.ossl import plus
from pc_osal.settings import ADAPT_METHODS

SHORT_SETTINGS = {"steps": 3}


def test_method_none_returns_unadapted_outputs(blobs):
    result = pc_osal.adapt(*blobs.arguments, "none")
    logits = blobs.head(blobs.extractor(blobs.batch)).detach().numpy()
    np.testing.assert_allclose(result.logits, logits, atol=1e-5)
    np.testing.assert_allclose(result.unknown_score, -logits.max(1), atol=1e-5)
    assert not result.is_adapted


@pytest.mark.parametrize(
    ("score", "reference"),
    [("softmax", lambda z: -z.softmax(1).amax(1)), ("energy", lambda z: -z.exp().sum(1).log())],
)
def test_control_scores_rank_as_their_definitions(blobs, score, reference):
    result = pc_osal.adapt(*blobs.arguments, "none", score=score)
    expected = reference(torch.from_numpy(result.logits).double()).numpy()
    assert np.diff(expected[result.unknown_score.argsort()]).min() > -1e-5
    assert 0.85 < 1 - result.is_unknown[~blobs.is_unknown].mean() < 1


def test_ossl_plus_improves_auroc_and_accepts_knowns(blobs):
    before, after = (pc_osal.adapt(*blobs.arguments, method) for method in ("none", "ossl_plus"))
    errors = [
        1 - compute_auroc(blobs.is_unknown, result.unknown_score) for result in (before, after)
    ]
    assert errors[1] < errors[0] / 3
    is_correct = (after.predicted == blobs.batch_classes.numpy()) & ~after.is_unknown
    assert is_correct[~blobs.is_unknown].mean() > 0.9
    assert blobs.is_unknown[after.unknown_score > np.median(after.unknown_score)].mean() > 0.9
    assert after.is_unknown[blobs.is_unknown].mean() > before.is_unknown[blobs.is_unknown].mean()
    assert after.details["estimated_unknown_share"] == pytest.approx(after.is_unknown.mean())


def test_ossl_plus_preserves_rejection_rate_on_known_batch(blobs, draw_blobs):
    arguments = blobs._replace(batch=draw_blobs(300, 3, seed=3)[0]).arguments
    before, after = (pc_osal.adapt(*arguments, method) for method in ("none", "ossl_plus"))
    assert after.is_unknown.mean() <= before.is_unknown.mean() + 0.01


def test_scores_are_invariant_to_order_and_duplicates(blobs):
    rows = torch.cat([torch.arange(239, -1, -1), torch.zeros(50, dtype=torch.long)])
    repeated = pc_osal.adapt(*blobs._replace(batch=blobs.batch[rows]).arguments)
    expected = pc_osal.adapt(*blobs.arguments).unknown_score[rows]
    np.testing.assert_allclose(repeated.unknown_score, expected, atol=0.01)


def test_large_batch_is_partitioned(blobs, monkeypatch):
    monkeypatch.setattr(plus, "MAX_BATCH_SIZE", 100)
    assert compute_auroc(blobs.is_unknown, pc_osal.adapt(*blobs.arguments).unknown_score) > 0.97


@pytest.mark.parametrize("method", ADAPT_METHODS)
def test_adapt_is_deterministic_and_does_not_modify_modules(blobs, method):
    extractor = copy.deepcopy(blobs.extractor).train()
    network = nn.Sequential(extractor, blobs.head)
    state = copy.deepcopy(network.state_dict())
    first, second = (
        pc_osal.adapt(extractor, *blobs.arguments[1:], method, ossl=SHORT_SETTINGS)
        for _ in range(2)
    )
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)
    assert extractor.training
    np.testing.assert_array_equal(first.unknown_score, second.unknown_score)


@pytest.mark.parametrize("method", ["ossl_plus", "ossl", "batchnorm"])
def test_a_single_sample_is_left_unadapted(blobs, method):
    arguments = blobs._replace(batch=blobs.batch[:1]).arguments
    result = pc_osal.adapt(*arguments, method)
    assert not result.is_adapted
    assert "Left unadapted" in result.note
    assert result.unknown_score == pc_osal.adapt(*arguments, "none").unknown_score


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: b._replace(batch=b.batch[[0] * 30]), "different samples"),
        (lambda b: b._replace(labeled=b.labeled[::20], labels=b.labels[::20]), "labeled samples"),
    ],
)
def test_ossl_plus_reports_skip_reason(blobs, change, cause):
    result = pc_osal.adapt(*change(blobs).arguments)
    assert not result.is_adapted
    assert cause in result.note


def test_batchnorm_updates_only_running_statistics(blobs):
    linear, norm, _ = pc_osal.adapt(*blobs.arguments, "batchnorm").network[0]
    inputs = blobs.extractor[0](blobs.batch).detach()
    torch.testing.assert_close(norm.running_mean, inputs.mean(0))
    torch.testing.assert_close(norm.running_var, inputs.var(0))
    assert torch.equal(linear.weight, blobs.extractor[0].weight)


def test_frozen_ossl_updates_only_head_and_lowers_unknown_logits(blobs):
    before = pc_osal.adapt(*blobs.arguments, "none")
    settings = {"frozen": True, "steps": 100, "partition": "quantile"}
    after = pc_osal.adapt(*blobs.arguments, "ossl", ossl=settings)
    torch.testing.assert_close(after.network[0].state_dict(), blobs.extractor.state_dict())
    unknown_indices = before.unknown_score.argsort()[-48:]
    assert after.logits[unknown_indices].max(1).mean() < -1 < before.logits.max(1).min()
    assert after.details["set_sizes"]["start"] == {"known": 67, "undecided": 125, "unknown": 48}


@pytest.mark.parametrize("method", ["ossl_plus", "ossl"])
def test_extractor_function_matches_precomputed_features(blobs, method):
    def extract_features(samples):
        return blobs.extractor(samples).detach().numpy()

    settings = {"method": method, "ossl": SHORT_SETTINGS}
    by_function = pc_osal.adapt(extract_features, *blobs.arguments[1:], **settings)
    features = extract_features(blobs.batch), extract_features(blobs.labeled)
    by_features = pc_osal.adapt(None, blobs.head, *features, blobs.labels.tolist(), **settings)
    assert by_function.is_adapted
    np.testing.assert_allclose(by_function.unknown_score, by_features.unknown_score, atol=1e-3)


def test_held_out_samples_set_the_threshold(blobs):
    held_out = np.arange(240) % 4 == 0
    arguments = blobs._replace(batch=blobs.labeled[held_out]).arguments
    result = pc_osal.adapt(*arguments, "none", held_out=held_out)
    assert result.threshold == pytest.approx(np.sort(result.unknown_score)[57], abs=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b._replace(head=nn.ReLU()), "nn.Linear"),
        (lambda b: b._replace(head=nn.Linear(5, 3)), "takes 5 features"),
        (lambda b: b._replace(labels=b.labels + 1), "from 0 to 2"),
        (lambda b: b._replace(labels=["chair"] * 240), "must be integers"),
        (lambda b: b._replace(labels=b.labels[1:]), "240 labeled"),
        (lambda b: b._replace(batch=b.batch[:, 1:]), "shaped"),
        (lambda b: b._replace(batch=b.batch[:0]), "one sample a row"),
        (lambda b: b._replace(batch=b.batch / 0), "NaN"),
    ],
)
def test_invalid_input_is_rejected(blobs, change, message):
    with pytest.raises(pc_osal.InputError, match=message):
        pc_osal.adapt(*change(blobs).arguments)
