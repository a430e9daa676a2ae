import json
from dataclasses import replace


def test_status_has_intervals_for_the_samples_without_a_label(labeled_project):
    labeled_project.refresh()
    status = json.loads(json.dumps(labeled_project.status().as_json()))
    for name, label_count in status["classes"].items():
        estimate = status["estimates"][name]
        assert list(estimate) == ["precision", "recall", "remaining_count"]
        assert all(
            interval["lower"] <= interval["value"] <= interval["upper"]
            for interval in estimate.values()
        )
        remaining = estimate["remaining_count"]
        assert remaining["lower"] <= 12 - label_count <= remaining["upper"]
    assert status["estimates_message"] is None


def test_status_formats_the_intervals_and_the_advice(labeled_project):
    chair = {
        "precision": {"value": 0.9, "lower": 0.751, "upper": 1.0},
        "recall": None,
        "remaining_count": {"value": 1200, "lower": 900, "upper": 1500},
    }
    status = replace(
        labeled_project.update_estimates(),
        classes={"chair": 7},
        estimates={"chair": chair},
        is_next_round_useful=False,
    )
    lines = str(status).splitlines()
    assert "class  labeled      precision  recall          remaining" in lines
    assert "chair        7  90% (75-100%)       -  1,200 (900-1,500)" in lines
    assert "Another round is unlikely to help." in lines


def test_a_project_without_labels_has_null_estimates(project):
    status = project.update_estimates()
    assert status.estimates["chair"] == {"precision": None, "recall": None, "remaining_count": None}
    assert "Too few labels" in str(status)


def test_remaining_count_is_zero_when_all_samples_are_labeled(labeled_project, get_true_label):
    labeled_project.query(24)
    labeled_project.teach(
        {item.sample_id: get_true_label(item.source) for item in labeled_project.pending().items}
    )
    status = labeled_project.update_estimates()
    assert status.estimates["chair"]["remaining_count"] == {"value": 0, "lower": 0, "upper": 0}
    assert "nothing to estimate" in str(status)
