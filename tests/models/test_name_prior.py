"""Class names as a prior, with a mock text encoder whose names are class centers."""

import numpy as np
import pytest
import torch
from sklearn.kernel_ridge import KernelRidge
from torch.nn import functional
from torch.testing import assert_close

from pc_osal import ActiveLearner, Backbone
from pc_osal.errors import InputError
from pc_osal.models.features import FeatureExtractor
from pc_osal.models.name_prior import BACKGROUND_NAMES, PLACEHOLDER_NAMES, PriorRidgeFit
from pc_osal.models.scorer import Scorer

NAMES = ["mug", "vase", "sofa"]
GENERATOR = torch.Generator().manual_seed(0)
CENTERS = functional.normalize(torch.randn(3 + len(BACKGROUND_NAMES), 64, generator=GENERATOR))
PLACEHOLDER = functional.normalize(torch.randn(64, generator=GENERATOR), dim=0)
CLASS_INDICES = torch.cat([torch.arange(3).repeat(10), torch.arange(3, 23).repeat(15)])
FEATURES = CENTERS[CLASS_INDICES] + 0.05 * torch.randn(330, 64, generator=GENERATOR)
LABELS = np.array([*NAMES, *["unknown"] * 20])[CLASS_INDICES]


def encode_text(descriptions):
    vectors = dict(zip([*NAMES, *BACKGROUND_NAMES], CENTERS, strict=True))
    return torch.stack([vectors.get(text, PLACEHOLDER) for text in descriptions])


def make_learner(classes=NAMES, encode_text=encode_text, **options):
    extractor = FeatureExtractor(torch.nn.Flatten(), encode_text=encode_text)
    return ActiveLearner(FEATURES, classes, Backbone(extract=extractor), **options)


def test_names_classify_and_reject_before_any_label():
    learner = make_learner()
    predicted = np.array(learner.predict(FEATURES).labels)
    assert np.mean(predicted[:30] == LABELS[:30]) > 0.85
    assert np.mean(predicted[30:] == "unknown") > 0.95


def test_first_query_finds_every_named_class():
    assert set(LABELS[make_learner().query(8)]) >= set(NAMES)


@pytest.mark.parametrize("count", [1, 2, 5, 330])
def test_first_query_returns_distinct_samples_for_any_count(count):
    assert len(set(make_learner().query(count))) == count


def test_first_query_ignores_the_names_if_their_part_does_not_suit_the_pool():
    def query_first_batch(encoder, factor):
        extractor = FeatureExtractor(
            torch.nn.Flatten(), None, (48, 16), encoder, rate_parts=lambda _: [factor, 1]
        )
        return ActiveLearner(FEATURES, NAMES, Backbone(extract=extractor)).query(10)

    assert query_first_batch(encode_text, 0.01) == query_first_batch(None, 0.01)
    assert query_first_batch(encode_text, 1) != query_first_batch(None, 1)


def test_prompts_replace_names():
    learner = make_learner(["a", "b", "c"], class_prompts=dict(zip("abc", NAMES, strict=True)))
    assert learner.predict(FEATURES[:30]).closest_classes == list("abc") * 10
    with pytest.raises(InputError, match="class_prompts"):
        make_learner(class_prompts={"cup": "a mug"})


def test_placeholder_names_give_the_results_of_no_text_encoder():
    assert not {"a", "b"} & {*BACKGROUND_NAMES, *PLACEHOLDER_NAMES}
    learners = [make_learner(["a", "b"], encoder) for encoder in (encode_text, None)]
    assert not learners[0].can_predict
    assert learners[0].query(10) == learners[1].query(10)
    for learner in learners:
        learner.teach([0, 1, 30], ["a", "b", "unknown"])
    assert_close(*(learner.predict(FEATURES).probabilities for learner in learners))


def test_placeholder_beside_a_name_is_not_predicted_until_labeled():
    learner = make_learner(["mug", "type_b"])
    assert set(learner.predict(FEATURES).closest_classes) == {"mug"}
    learner.teach([0, 1, 4], ["mug", "type_b", "type_b"])
    assert learner.predict(FEATURES[[7, 10]]).labels == ["type_b", "type_b"]


def test_labels_override_misleading_names():
    learner = make_learner(class_prompts={"mug": "vase", "vase": "mug"})
    assert learner.predict(FEATURES[:2]).closest_classes == ["vase", "mug"]
    learner.teach(range(6), LABELS[:6])
    assert learner.predict(FEATURES[6:30]).closest_classes == list(LABELS[6:30])


def test_restored_scorer_agrees_with_the_fit():
    learner = make_learner()
    learner.teach([0, 3, 1, 30], LABELS[[0, 3, 1, 30]])
    scorer = Scorer.from_tensors(learner.backbone, 3, learner.fit.scorer.to_tensors())
    rows = learner.workspace.pool_rows[:27]
    assert_close(scorer(learner.workspace.encoded[rows]), learner.fit.score_rows(rows))


def test_regression_with_prior_matches_scikit_learn():
    generator = torch.Generator().manual_seed(1)
    points, priors = torch.rand(2, 20, 2, generator=generator, dtype=torch.float64)
    targets = 0.5 * priors + points.sin()
    fit = PriorRidgeFit(points, targets, torch.full((20,), 0.03, dtype=torch.float64), priors)
    residuals, reference = targets - fit.weights * priors, KernelRidge(0.03, kernel="rbf", gamma=1)
    assert_close(fit.head(points).numpy(), reference.fit(points, residuals).predict(points))
    expected = reference.fit(points[1:], residuals[1:]).predict(points[:1])[0]
    assert_close((fit.held_out[0] - fit.weights * priors[0]).numpy(), expected)
    assert_close(fit.weights, torch.full_like(fit.weights, 0.5), atol=0.2, rtol=0)
