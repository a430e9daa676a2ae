"""report.html: a self-contained report of one run directory."""

from functools import partial
from pathlib import Path
from typing import Any

from pc_osal.evaluation.identity import flatten_config
from pc_osal.evaluation.results import (
    TEST_SCORES_BEFORE_FILE,
    TEST_SCORES_FILE,
    Results,
    read_results,
    read_unknown_scores,
)
from pc_osal.reporting import plots
from pc_osal.reporting.conclusions import describe_run
from pc_osal.reporting.pages import render_template
from pc_osal.storage.files import write_text


def write_report(folder: Path | str) -> Path:
    """Write report.html in the run directory `folder`, finished or not, and return its path."""
    folder = Path(folder)
    results = read_results(folder)
    config = results["config"]
    data_name = config.get("data", {}).get("name", "own data")
    caption = f"{data_name} (synthetic)" if results["synthetic"] else data_name
    if config.get("data", {}).get("subset"):
        caption += " (a subset)"
    if config.get("pretrained"):
        caption += ", pretrained features"
    if "unknowns" in config:
        caption += f", unknowns from {config['unknowns']['name']}"
    if config.get("test_shift", "none") != "none":
        caption += f", test_shift={config['test_shift']}"
    if "cycles" in results:
        template, figures = "run.html", _plot_run_figures(folder, results, caption)
    else:
        template, figures = "recognize.html", _plot_recognition_figures(folder, results, caption)

    page = render_template(
        template,
        results=results,
        caption=caption,
        settings=flatten_config(config),
        conclusions=describe_run(results),
        **figures,
    )
    write_text(folder / "report.html", page)
    return folder / "report.html"


def _plot_run_figures(run_directory: Path, results: Results, caption: str) -> dict[str, Any]:
    histograms = None
    if final := results.get("final"):
        thresholds = {
            "rejection threshold": final["threshold"],
            "likely-known threshold": final["filter_threshold"],
        }
        scores = read_unknown_scores(run_directory / TEST_SCORES_FILE, results["known_classes"])
        histograms = plots.render_picture(
            partial(
                plots.plot_histograms, {"": scores}, thresholds, final["unknown_score"], caption
            )
        )
    curves = plots.render_picture(partial(plots.plot_cycle_curves, results["cycles"], caption))
    return {"curves": curves, "histograms": histograms}


def _plot_recognition_figures(
    run_directory: Path, results: Results, caption: str
) -> dict[str, Any]:
    if results["after"] is None:
        return {}
    stages = {
        stage: read_unknown_scores(run_directory / name, results["known_classes"])
        for stage, name in (("before", TEST_SCORES_BEFORE_FILE), ("after", TEST_SCORES_FILE))
    }
    thresholds = {"threshold": results["threshold"]}
    histograms = partial(plots.plot_histograms, stages, thresholds, "unknown score", caption)
    curves = None
    if results["after"]["auroc"] is not None:
        curves = plots.render_picture(partial(plots.plot_roc_curves, stages, caption))
    return {"curves": curves, "histograms": plots.render_picture(histograms)}
