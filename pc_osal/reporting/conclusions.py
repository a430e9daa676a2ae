"""The conclusions of a report, as sentences."""

from collections import defaultdict
from collections.abc import Sequence

from pc_osal.evaluation.results import Results
from pc_osal.reporting.comparison_tables import COMPARED_METRICS
from pc_osal.reporting.groups import Group, Section
from pc_osal.reporting.statistics import HIGHER, LOWER, MIN_SEED_COUNT, WITHIN_NOISE
from pc_osal.reporting.tables import format_test

_DEFINITIONS = {
    "area": "the accuracy on known classes, averaged over the queries",
    "f1_area": "the macro-F1 with rejection, averaged over the queries",
    "auroc": "how well the score separates unknown from known samples",
    "macro_f1": "over the known classes and unknown",
}
_MIN_REPORTED_LOSS = 0.0005
"""A smaller loss rounds to 0.0 points."""
_VERDICT_SENTENCES = {
    HIGHER: "Beyond noise, it is ahead of {}.",
    LOWER: "Beyond noise, it is behind {}.",
    WITHIN_NOISE: "It is within noise of {}.",
}
_UNTESTED_SENTENCE = (
    f"There are too few seeds to compare it with {{}}: a test needs at least {MIN_SEED_COUNT}"
    " shared seeds, and more if they disagree widely."
)


def describe_section(section: Section, reference: str | None) -> list[str]:
    """Return a paragraph for each main metric, and for each adaptation that made a metric worse."""
    is_recognition = section.first.verb == "recognize"
    names = ("auroc", "macro_f1") if is_recognition else ("area", "f1_area")
    paragraphs = [
        _describe_metric(section, name, reference) for name in names if section.has_metric(name)
    ]
    for group in section.groups if is_recognition else ():
        paragraphs += _describe_group_losses(group)
    return paragraphs


def describe_run(results: Results) -> list[str]:
    """Return the conclusions of a single run; none if it has no metrics yet."""
    stages = results.get("cycles") or [results.get("before"), results.get("after")]
    first, last = stages[0], stages[-1]
    if not first or not last:
        return []
    counts = results.get("test_counts")
    names = {"accuracy": "accuracy on known classes", "auroc": "AUROC", "macro_f1": "macro-F1"}
    changes = [
        f"{heading} went from {first[name]:.1%} to {last[name]:.1%}"
        for name, heading in names.items()
        if first.get(name) is not None and last.get(name) is not None
    ]
    cause = f"{last['queries_spent']:,} queries" if "cycles" in results else "adaptation"
    text = f"With {cause}, {_join_names(changes)}."
    if counts:
        text += (
            f" There are {counts['known']:,} known and {counts['unknown']:,} unknown test samples."
        )
    paragraphs = [f"{text} This is one seed, too few to compare methods."] if changes else []
    if "cycles" not in results:
        losses = [
            heading
            for name, heading in COMPARED_METRICS["recognize"].items()
            if first[name] is not None and _is_loss(name, last[name] - first[name])
        ]
        paragraphs += [f"Adaptation made {_join_names(losses)} worse."] * bool(losses)
    return paragraphs


def _describe_metric(section: Section, name: str, reference: str | None) -> str:
    means = {
        group: value.mean for group in section.groups if (value := group.estimate_metric(name))
    }
    best = max(means, key=means.__getitem__)
    named = section.select_reference(reference)
    subject = named if reference in named.names and named in means else best
    heading, seed_count = COMPARED_METRICS[section.first.verb][name], len(subject.runs)
    is_highest = subject is best and len(means) > 1
    sentences = [
        f"{subject.label} has {'the highest' if is_highest else 'a mean'} {heading}"
        f" ({_DEFINITIONS[name]}){':' if is_highest else ' of'} {means[subject]:.1%}, over"
        f" {seed_count} seed{'s' * (seed_count > 1)}{_describe_test_samples(subject, name)}."
    ]
    if subject is not best:
        sentences.append(f"{best.label} has the highest, {means[best]:.1%}.")
    others_by_sentence = defaultdict(list)
    for other in (group for group in means if group is not subject):
        difference = section.estimate_difference(subject, other, name)
        verdict = difference.verdict if difference else ""
        sentence = _VERDICT_SENTENCES.get(verdict, _UNTESTED_SENTENCE)
        details = ""
        if verdict in _VERDICT_SENTENCES:
            details = " ({} points, {}".format(*format_test(difference).split(" ("))
        others_by_sentence[sentence].append(other.label + details)
    comparisons = [
        sentence.format(_join_names(others_by_sentence[sentence]))
        for sentence in (*_VERDICT_SENTENCES.values(), _UNTESTED_SENTENCE)
        if sentence in others_by_sentence
    ]
    return " ".join([sentences[0], *comparisons, *sentences[1:]])


def _describe_test_samples(group: Group, name: str) -> str:
    """Return a phrase with the number of test samples per seed; empty if it was not recorded."""
    counts = [
        int(run.get_values("test_counts")[: 1 if name == "area" else 2].sum())
        for run in group.runs.values()
        if "test_counts" in run.measures
    ]
    if not counts:
        return ""
    amount = " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))
    return f" with {amount} test samples{' of known classes' * (name == 'area')}"


def _describe_group_losses(group: Group) -> list[str]:
    losses = [
        f"{heading} by {abs(100 * gain.mean):.1f} points"
        f" ({'beyond noise' if gain.verdict in (HIGHER, LOWER) else gain.verdict})"
        for name, heading in COMPARED_METRICS["recognize"].items()
        if (gain := group.estimate_adaptation_gain(name)) and _is_loss(name, gain.mean)
    ]
    return [f"Adaptation with {group.label} made things worse: {_join_names(losses)}."] * bool(
        losses
    )


def _is_loss(name: str, change: float) -> bool:
    return (change if name == "fpr95" else -change) >= _MIN_REPORTED_LOSS


def _join_names(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
