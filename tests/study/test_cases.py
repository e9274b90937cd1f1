"""Studies whose tables or figures were once wrong."""

from pathlib import Path

import pytest

import kmx
from kmx.report.assemble import make_study
from kmx.report.figures.catalog import build_study_charts
from kmx.study.pipeline import compute_outcomes
from kmx.study.planning import build_plan

CASES = Path(__file__).parents[1] / "cases" / "studies"


def run_case(name):
    plan = build_plan(CASES / f"{name}.yaml")
    study = make_study(plan, compute_outcomes(plan, jobs=1))
    return plan, study, dict(study.tables[0].rows)


def test_algorithm_is_not_significantly_better_than_itself():
    _, study, rows = run_case("selection_bias")
    assert rows["Holm p"][1].value > 0.05
    assert "does not differ significantly" in study.headline[0]


def test_quoted_scores_tie_at_their_precision():
    _, study, rows = run_case("quoted_rounding")
    assert rows["Win/tie/loss"][1].text == "0/4/0"
    assert "no algorithm leads" in study.headline[0]


def test_class_with_deferred_annotations_runs():
    assert kmx.run(CASES / "deferred_annotations.yaml").runs["n_clusters"].tolist() == [2]


def test_table_marks_all_noise_and_edge_of_grid():
    _, study, rows = run_case("all_noise")
    footnotes = [study.tables[0].footnotes[key] for key in rows["wine"][0].footnote_keys.split(",")]
    assert footnotes == ["Every row is noise.", "A selected value is at the edge of its grid."]


def test_figure_has_curve_of_each_algorithm():
    plan, study, _ = run_case("missing_curve")
    chart = next(chart for figure, chart in build_study_charts(plan, study).items() if figure.stem == "convergence")
    final_values = {line.name: line.y[-1] for panel in chart.plot.panels for line in panel.lines}
    assert final_values == pytest.approx({"kmeans": 78.85, "sa-kmeans": 78.85}, abs=0.01)


def test_metric_with_units_has_no_mean():
    _, study, rows = run_case("mean_of_sse")
    assert "Mean" not in rows and "Average rank" in rows
    assert "not averaged" in study.tables[0].legend
