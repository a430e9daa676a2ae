import csv
import json

import pytest
from scipy import stats

import pc_osal
from pc_osal.reporting import comparison

RANDOM = [[0.50, 0.60, 0.70], [0.60, 0.70, 0.80], [0.40, 0.50, 0.60]]
OURS = [[0.50, 0.72, 0.80], [0.60, 0.77, 0.91], [0.40, 0.60, 0.69]]
RANDOM_AREAS, OUR_AREAS = [0.6, 0.7, 0.5], [0.685, 0.7625, 0.5725]


@pytest.fixture
def two_strategies(write_run):
    for seed in range(3):
        write_run("random", seed, RANDOM[seed])
        write_run("ours", seed, OURS[seed])


@pytest.fixture
def write_comparison(tmp_path, monkeypatch):
    """Return a function that writes a report without the slow figures, and returns a reader."""
    monkeypatch.setattr(comparison, "plot_chapter", lambda *_: [])

    def write_report(*paths, out="out", **options):
        pc_osal.report(*(paths or [tmp_path / "runs"]), out=tmp_path / out, **options)

        def read_file(name, **filters):
            text = (tmp_path / out / name).read_text(encoding="utf-8")
            if not name.endswith(".csv"):
                return text
            rows = csv.DictReader(text.splitlines())
            return [row for row in rows if filters.items() <= row.items()]

        return read_file

    return write_report


def test_the_tables_of_a_worked_case(two_strategies, write_comparison):
    read_file = write_comparison(accuracies=[0.7, 0.75])
    ours, random = read_file("summary.csv")
    assert float(ours["area"]) == pytest.approx(sum(OUR_AREAS) / 3)
    assert float(random["area_se"]) == pytest.approx(stats.sem(RANDOM_AREAS))
    assert (ours["query_precision"], ours["seconds"]) == ("0.375", "6.0")
    assert (random["queries_to_0.7"], random["queries_to_0.75"]) == ("200", "never")
    assert "| random | 200 | never | 6.0 |" in read_file("cost.md")

    (difference,) = read_file("differences.csv", group="ours", measure="area")
    interval = stats.ttest_rel(OUR_AREAS, RANDOM_AREAS).confidence_interval()
    assert (
        float(difference["difference_low"]),
        float(difference["difference_high"]),
    ) == pytest.approx(interval)
    assert difference["difference_verdict"] == "higher"
    assert "| ours | 3 | 67.33 ± 5.52 | +7.33 (+4.53 to +10.13) |" in read_file("summary.md")

    # At half the budget, the gaps to random's final accuracy are 0.02, -0.03 and 0.
    (reach,) = read_file("reach.csv", group="ours")
    assert float(reach["gap_at_half_se"]) == pytest.approx(stats.sem([0.02, -0.03, 0]))
    assert (reach["queries"], reach["queries_within_se"]) == ("200", "100")
    assert reach["within_se_at_half"] == "yes"
    (reach,) = read_file("reach.csv", group="random")
    assert (reach["queries"], reach["within_se_at_half"]) == ("never", "no")


@pytest.mark.parametrize(
    ("change", "is_compared"),
    [
        ({"config": {"preset": {"name": "cpu", "steps": 5}}}, True),
        ({"config": {"budget": 50}}, False),
        ({"config": {"known_ratio": 0.3}}, False),
        ({"config": {"validation_share": 0.2}}, False),
        ({"config": {"split": 1}}, False),
        ({"config": {"code": {"strategy": 2}}}, True),
        ({"config": {"strategy_options": {"k": 1}}}, True),
        ({"config": {"classifier": "kernel"}}, True),
        ({"config": {"test_shift": "crop"}}, False),
        ({"config": {"known_classes": ["a", "b"]}}, False),
        ({"data_digest": "other"}, False),
    ],
)
def test_runs_with_different_settings_are_not_averaged(
    change, is_compared, write_run, write_comparison
):
    write_run("ours", 0, OURS[0])
    write_run("ours", 1, OURS[1], **change)
    rows = write_comparison()("summary.csv")
    assert [row["seeds"] for row in rows] == ["1", "1"]
    assert len({(row["section"], row["group"]) for row in rows}) == 2
    assert (rows[0]["section"] == rows[1]["section"]) == is_compared


def test_equivalent_setting_values_do_not_split_a_group(write_run, write_comparison):
    write_run("ours", 0, OURS[0], config={"margin": -10, "device": "cpu"})
    write_run(
        "ours",
        1,
        OURS[1],
        config={
            "margin": -10.0,
            "added_later": None,
            "classifier": "strategy",
            "code": {"strategy": 1},
        },
    )
    assert [row["seeds"] for row in write_comparison()("summary.csv")] == ["2"]


def test_seed_dependent_data_is_identified_by_its_source_digest(write_run, write_comparison):
    for seed, source in enumerate("aab"):
        digests = {"data_digest": f"cut{seed}", "source_digest": source}
        write_run("ours", seed, OURS[seed], config={"validation_share": 0.2}, **digests)
    assert {row["seed_list"] for row in write_comparison()("summary.csv")} == {"0, 1", "2"}


def test_only_shared_seeds_are_paired(two_strategies, write_run, write_comparison):
    write_run("ours", 3, [0.1, 0.1, 0.1])
    write_run("random", 4, [0.9, 0.9, 0.9])
    write_run("ours", 5, [0.2, 0.2, 0.2])
    write_run("random", 5, [0.9, 0.9, 0.9], known_classes=["x", "y"])
    read_file = write_comparison()
    (difference,) = read_file("differences.csv", group="ours", measure="area")
    assert (difference["seeds"], float(difference["difference"])) == ("3", pytest.approx(0.22 / 3))
    for name in "summary.md", "summary.tex", "comparison.html":
        assert "The seeds are unequal" in read_file(name)


def test_skipped_runs_are_listed(two_strategies, write_run, write_comparison, tmp_path):
    write_run("ours", 0, OURS[0])
    conflicting = write_run("ours", 1, [0.1, 0.1, 0.1])
    unfinished = write_run("ours", 3, [0.1, 0.1])
    corrupt = write_run("ours", 4, OURS[0], cycles=[{}, {}, "x"])
    (tmp_path / "runs/loop").symlink_to(tmp_path / "runs")
    (tmp_path / "runs/moved").symlink_to("elsewhere")
    read_file = write_comparison(tmp_path / "runs", conflicting)
    assert float(read_file("summary.csv")[0]["area"]) == pytest.approx(sum(OUR_AREAS) / 3)
    page = read_file("comparison.html")
    assert "counted once: 1." in page
    assert "moved is a broken symbolic link" in page
    assert f"{conflicting} has the settings and seed of" in page
    assert f"{unfinished} is unfinished, after 1 of 2 cycles" in page
    assert f"{corrupt}/results.json is damaged" in page


def test_runs_with_an_exhausted_pool_are_truncated_to_a_common_range(write_run, write_comparison):
    write_run("ours", 0, [0.5, 0.7], queries=[0, 50], final={"threshold": 1})
    write_run("ours", 1, [0.5, 0.9, 1.0])
    (row,) = write_comparison()("summary.csv")
    assert (float(row["area"]), float(row["final_accuracy"])) == pytest.approx((0.6, 0.7))


def test_the_compact_file_gives_the_same_report_as_the_directories(
    two_strategies, write_run, write_comparison, tmp_path
):
    write_run("/home/ann/mine.py:Mine", 0, [1 / 3, 2 / 3, 2 / 3])
    first = write_comparison()
    compact = first("runs.jsonl")
    assert [json.loads(line)["format_version"] for line in compact.splitlines()] == [1] * 7
    assert "/home" not in compact
    assert str(tmp_path) not in compact
    second = write_comparison(tmp_path / "out/runs.jsonl", out="again")
    for name in "runs.jsonl", "summary.md", "differences.tex", "reach_matrix.md":
        assert second(name) == first(name)
    both = write_comparison(tmp_path / "out/runs.jsonl", tmp_path / "runs", out="both")
    assert "counted once: 7." in both("comparison.html")


def test_the_conclusion_names_the_measure_the_test_and_the_samples(write_run, write_comparison):
    counts = {"known": 1200, "unknown": 300}
    for seed in range(3):
        write_run("random", seed, RANDOM[seed], test_counts=counts)
        write_run("ours", seed, OURS[seed], test_counts=counts, config={"code": {"strategy": "a1"}})
    write_run("ours", 0, RANDOM[2], config={"code": {"strategy": "b2"}})
    read_file = write_comparison(names={"ours": "Our method"})
    p_value = stats.ttest_rel(OUR_AREAS, RANDOM_AREAS).pvalue
    for text in read_file("comparison.html"), read_file("summary.md"):
        assert "Our method code=a1 has the highest area" in text
        assert "67.3%, over 3 seeds with 1,200 test samples of known classes" in text
        assert f"Beyond noise, it is ahead of random (+7.33 points, p={p_value:.3f})." in text
        assert "too few seeds to compare it with Our method code=b2" in text
    rows = read_file("differences.csv", group="Our method code=a1", other="random")
    assert {row["measure"] for row in rows if row["difference_p_adjusted"]} == {
        "area",
        "final_accuracy",
        "final_class_accuracy",
        "final_recall",
        "query_precision",
    }


def test_negative_adaptation_gain_is_reported(write_run, write_comparison):
    rates = dict.fromkeys(("accuracy", "auroc", "fpr95", "oscr", "macro_f1"), 0.5)
    for adapt, change in ("ossl", {"auroc": 0.45, "fpr95": 0.4}), ("ossl_plus", {"auroc": 0.6}):
        stages = {"before": rates, "after": rates | change, "adaptation": {}}
        write_run(None, 0, [], config={"adapt": adapt}, **stages)
    page = write_comparison()("comparison.html")
    assert "with ossl made things worse: AUROC by 5.0 points (one seed)." in page
    assert "ossl_plus made" not in page


def test_figures_and_tables_are_sized_for_a_column(two_strategies, tmp_path):
    out = pc_osal.report(tmp_path / "runs", column_width="8.89cm", names={"boxes": "Boxes"}).parent
    assert b"/MediaBox [ 0 0 252 " in (out / "run-boxes-cpu-accuracy.pdf").read_bytes()
    assert "{run-boxes-cpu-accuracy.pdf}" in (out / "figures.tex").read_text(encoding="utf-8")
    summary, cost = (
        (out / name).read_text(encoding="utf-8") for name in ("summary.tex", "cost.tex")
    )
    for text in (
        r"\begin{table*}",
        r"\toprule",
        r"\textbf{67.33 $\pm$ 5.52}",
        "on Boxes with 2 known",
    ):
        assert text in summary
    assert r"\begin{table}" in cost


def test_names_are_escaped(write_run, write_comparison):
    name = r"=<b>x|$\input{y}$"
    write_run(name, 0, OURS[0])
    read_file = write_comparison()
    assert read_file("summary.csv")[0]["group"] == "'" + name
    assert "<b>x" not in read_file("comparison.html")
    assert r"=\<b\>x\|\$\\input{y}\$" in read_file("summary.md")
    assert r"\$\textbackslash{}input\{y\}\$" in read_file("summary.tex")
