"""`pc-osal recognize`."""

from pc_osal.cli.main import main
from pc_osal.evaluation.results import read_results


def test_subcommand_writes_results_and_report(shapes, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr("pc_osal.clouds.experiments.load_dataset", lambda *_, **__: shapes)
    paths = f"model={finished_run[0]}", f"out={tmp_path}"
    main(["recognize", "adapt=ossl", "ossl.frozen=true", "ossl.steps=7", *paths])
    results = read_results(tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert results["adaptation"]["details"][0]["steps"] == 7
    assert page.count('src="data:image/png') == 2
    assert "undecided (T2)" in page
    assert f"{results['after']['oscr']:.1%}" in page
