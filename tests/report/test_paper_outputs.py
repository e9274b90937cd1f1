"""Cell statistics, gains, quoted precision, departures, and the box, averaged and scaling figures."""

import re

import numpy as np
import pytest

from kmx.records import Curve, Diagnostics
from kmx.study.planning import build_plan

TWO_ALGORITHMS = [{"name": name, "use": "kmeans"} for name in "AB"]


def get_texts(table):
    return {label: [cell.text for cell in cells] for label, cells in table.rows}


@pytest.mark.parametrize(("metric", "expected"), [("ari", [0.9, 0.4, 0.2, 0.1]), ("compactness", [0.1, 0.4, 0.2, 0.9])])
def test_cell_statistics_follow_metric_direction(make_scored_study, metric, expected):
    table = {"name": "t", "cells": ["best", "mean", "median", "worst"]}
    study = make_scored_study(lambda run: [0.2, 0.9, 0.1][run.seed], seeds=3, metrics=[metric], tables=[table])
    rows = study.tables[0].rows[:4]
    assert [label for label, _ in rows] == [f"iris ({name})" for name in table["cells"]]
    assert [cells[0].value for _, cells in rows] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("gain", "expected"),
    [
        ("difference", ["+0.100", "-0.100", "+0.600", "+0.200", "+0.100"]),
        ("percent", ["+20.0%", "-25.0%", "+300.0%", "+98.3%", "+20.0%"]),
    ],
)
def test_gain_over_baseline_with_mean_and_median(make_scored_study, make_dataset_entries, gain, expected):
    scores = {"A": [0.6, 0.3, 0.8], "B": [0.5, 0.4, 0.2]}
    study = make_scored_study(
        lambda run: scores[run.algorithm][int(run.dataset.name)],
        datasets=make_dataset_entries(3),
        tables=[{"name": "t", "gain_over": "B", "gain": gain, "summary": ["mean", "median"]}],
    )
    gains, baselines = zip(*get_texts(study.tables[0]).values(), strict=True)
    assert list(gains) == expected and baselines == ("0.500", "0.400", "0.200", "0.367", "0.400")


@pytest.mark.parametrize(("text", "error"), [("0.730", 5e-4), ("0.73", 5e-3), ("1", 5e-3), ("0.7300 ± 0.01", 5e-5)])
def test_quoted_precision_includes_trailing_zeros(tmp_path, text, error):
    path = tmp_path / "study.yaml"
    path.write_text(f"datasets: [iris]\nalgorithms: [ward, {{name: Q, quoted: {{ari: {{iris: {text}}}}}}}]")
    assert build_plan(path).quoted[0].values["iris", "ari"][2] == error


def test_quoted_score_ties_in_bold_ranks_and_claims(make_scored_study):
    quoted = {"name": "Q", "quoted": {"ari": {"iris": 0.73, "wine": 0.731}}}
    claim = {"claim": "c", "metric": "ari", "subject": "A", "is": "higher", "versus": "Q"}
    study = make_scored_study(lambda run: 0.7342, ["A", quoted], reference="A", claims=[claim])
    rows = dict(study.tables[0].rows)
    assert [[cell.is_best for cell in rows[name]] for name in ("iris", "wine")] == [[True, True], [True, False]]
    assert rows["Win/tie/loss"][1].text == "1/1/0" and rows["Average rank"][0].value == 1.25
    assert study.verdicts[0].status == "mixed"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([-1] * 150, "Every row is noise."),
        ([-1] * 80 + [0] * 70, "More than half of the rows are noise."),
        ([3] * 150, "Every row is in one cluster."),
    ],
)
def test_degenerate_clustering_has_footnote(make_scored_study, labels, expected):
    study = make_scored_study(lambda run: {"labels": np.array(labels)}, datasets=["iris"])
    assert list(study.tables[0].footnotes.values()) == [expected]


def test_tables_state_departures_of_parameters_that_ran(make_scored_study):
    published = {"name": "P", "use": "kmeans", "params": {"published": True}}
    study = make_scored_study(lambda run: 0.5, ["A", "B", published])
    for table in study.tables:
        assert table.legend.count("departs") == 1 and "Each of A and B departs from Arthur" in table.legend
    assert "departs" in study.tables[0].layout.footer


def test_departure_names_datasets_on_which_tuning_selected_it(make_scored_study):
    tuned = {"name": "DPC", "use": "dpc", "grid": {"kernel": ["gaussian", "cutoff"]}, "select": "ari"}
    get_score = lambda run: float(("gaussian" in run.params_text) == (run.dataset.name == "wine"))  # noqa: E731
    legend = make_scored_study(get_score, ["A", tuned]).tables[0].legend
    assert "On wine, DPC departs from Rodriguez" in legend and ", A departs" not in legend


@pytest.mark.parametrize("reference", [None, "A"])
def test_summary_table_and_rank_figure_need_same_dataset_count(make_report, make_dataset_entries, reference):
    algorithms = [{"name": name, "use": "kmeans"} for name in "ABCD"]
    report = make_report(
        lambda run: {"ari": 1 / ord(run.algorithm)},
        algorithms=algorithms,
        datasets=make_dataset_entries(4),
        reference=reference,
    )
    texts = [
        report.study.headline[0],
        report.build_charts()["ranks-ari"].caption,
        " ".join(report.study.tables[-1].notes),
    ]
    expected = "7 data sets for the pairs with A, and 8 for all pairs" if reference else "8 data sets"
    assert [re.search(r"(?:takes|at least) (\d[^.]*)", text)[1] for text in texts] == [expected] * 3


@pytest.mark.parametrize("metric", ["ari", "sse"])
def test_box_plot_has_quartiles_over_datasets(make_report, make_dataset_entries, metric):
    scores = np.random.RandomState(0).rand(6, 2)
    report = make_report(
        lambda run: {metric: scores[int(run.dataset.name), "AB".index(run.algorithm)]},
        algorithms=TWO_ALGORITHMS,
        datasets=make_dataset_entries(6),
        metrics=[metric],
        figures=[{"name": "f", "show": "box"}],
    )
    expected = scores / scores.min(axis=1, keepdims=True) if metric == "sse" else scores
    (quartiles,) = report.build_charts()["f"].plot.quartiles.values()
    assert quartiles == pytest.approx(np.percentile(expected, [0, 25, 50, 75, 100], axis=0).T)


def test_averaged_curve_keeps_last_value_and_names_algorithm_without_curve(make_report):
    def get_outcome_fields(run):
        y = [[8, 4], [6, 3, 1]][run.seed]
        curves = {"loss": Curve("iteration", "loss", [1, 2, 3][: len(y)], y)} if run.algorithm == "A" else {}
        return {"diagnostics": Diagnostics(curves=curves)}

    figure = {"name": "f", "show": "curves", "over": "seeds"}
    chart = make_report(get_outcome_fields, algorithms=TWO_ALGORITHMS, seeds=2, figures=[figure]).build_charts()["f"]
    (line,) = chart.plot.panels[0].lines
    assert line.y.tolist() == [7, 3.5, 2.5]
    assert line.std == pytest.approx(np.std([[8, 4, 4], [6, 3, 1]], axis=0, ddof=1))
    assert "no recorded curve to draw for B" in chart.caption


@pytest.mark.parametrize(
    "datasets",
    [["iris", "wine", "glass"], ["iris", {"name": "n", "blobs": {}, "sweep": {"n_samples": [30, 60, 120]}}]],
)
def test_scaling_plot_has_log_axes_and_slopes(make_report, datasets):
    report = make_report(
        lambda run: {"seconds": 1e-4 * run.dataset.n_rows ** (1 + (run.algorithm == "B"))},
        algorithms=TWO_ALGORITHMS,
        datasets=datasets,
        figures=[{"name": "f", "show": "scaling"}],
    )
    chart = report.build_charts()["f"]
    (panel,) = chart.plot.panels
    assert panel.x.is_log and panel.y.is_log and len(panel.lines[0].x) == 3
    assert "A 1.0, B 2.0" in chart.caption
