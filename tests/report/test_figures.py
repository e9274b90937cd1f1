from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

from kmx.errors import KmxError
from kmx.records import Curve, Diagnostics, Metric
from kmx.report.figures.curves import MAX_CURVE_POINTS
from kmx.report.figures.drawing import render_plot
from kmx.report.figures.ranks import build_rank_chart, find_cliques
from kmx.report.figures.rendered import RenderedFigure
from kmx.report.records import Comparison
from kmx.report.statistics.rank_tests import run_rank_tests

pytestmark = pytest.mark.filterwarnings("error")

ARI = Metric("ari", "higher", "", requires_labels_true=True)
TWO_DATASETS = [{"name": name, "blobs": {"n_samples": 30}} for name in "ab"]
GRID = {"name": "G", "use": "kmeans", "grid": {"n_clusters": [4, 2, 3], "max_iter": [10, 100]}}
ONE_PARAMETER_GRID = GRID | {"grid": {"n_clusters": [4, 2, 3]}}


def render_svg(chart):
    return RenderedFigure("", "", render_plot(chart.plot, ["svg"], ""))


def extract_texts(chart):
    return [node.text for node in ElementTree.fromstring(render_svg(chart).files["svg"]).iterfind(".//{*}text")]


def compute_known_score(run):
    """Score `run` so that the optimum is 3 clusters on `a`, 4 on `b`, and the larger max_iter."""
    k, peak = run.params["n_clusters"], {"a": 3, "b": 4}.get(run.dataset.name, 3)
    ari = 0.8 - 0.2 * abs(k - peak) + run.params.get("max_iter", 0) / 1000 + 0.02 * run.seed
    return {"ari": ari, "labels": np.arange(run.dataset.n_rows) % k}


def test_scatter_plot_shows_selected_combination_and_table_score(make_report):
    grid = {"name": "G", "use": "kmeans", "grid": {"n_clusters": list(range(25, 1, -1))}, "select": "ari"}
    report = make_report(compute_known_score, datasets=TWO_DATASETS, algorithms=[grid])
    table = dict(report.study.tables[0].rows)
    for name, k in (("a", 3), ("b", 4)):
        _, panel = report.build_charts()[f"clusters-{name}"].plot.panels
        assert panel.notes == [f"k = {k}, ARI {table[name][0].text}", f"n_clusters={k}"]
        assert len(set(panel.labels)) == k


def test_curves_and_box_plots_use_selected_combination(make_report):
    def get_outcome_fields(run):
        curve = Curve("x", "y", [0, 1], [run.params["n_clusters"]] * 2)
        return compute_known_score(run) | {"diagnostics": Diagnostics(curves={"loss": curve})}

    charts = make_report(
        get_outcome_fields, seeds=3, algorithms=[ONE_PARAMETER_GRID | {"select": "ari"}]
    ).build_charts()
    assert [line.y[0] for line in charts["convergence-d"].plot.panels[0].lines] == [3]
    np.testing.assert_allclose(charts["spread-d"].plot.quartiles["ARI"], [[0.8, 0.81, 0.82, 0.83, 0.84]])


@pytest.mark.parametrize("rows", ["datasets", "algorithms"])
def test_scatter_grid_has_configured_panels_in_order(make_report, rows):
    def get_outcome_fields(run):
        return {"status": "failed"} if (run.dataset.name, run.algorithm) == ("a", "C") else {}

    figure = {"name": "shapes", "show": "clusters", "datasets": ["b", "a"], "algorithms": ["C", "A"]}
    chart = make_report(
        get_outcome_fields,
        datasets=[*TWO_DATASETS, "iris"],
        algorithms=[{"name": name, "use": "kmeans"} for name in "ABC"],
        figures=[figure | {"rows": rows, "truth": False, "width": "page"}],
    ).build_charts()["shapes"]
    column_names, row_names, failed = ("CA", "ba", 2) if rows == "datasets" else ("ba", "CA", 1)
    assert [panel.heading for panel in chart.plot.panels] == list(column_names * 2)
    assert chart.plot.row_names == list(row_names)
    assert [panel.points is None for panel in chart.plot.panels] == [i == failed for i in range(4)]
    assert "failed" in extract_texts(chart)
    assert render_svg(chart).width == 7


def test_cluster_colors_match_overlapping_classes(make_report):
    def get_outcome_fields(run):
        return {"labels": np.array([-1, 7, *(run.dataset.y[2:] + 1) % 3 * 1000])}

    true_panel, panel = make_report(get_outcome_fields).build_charts()["clusters-d"].plot.panels
    assert panel.labels.tolist() == [-1, 3, *true_panel.labels[2:]]


def test_scatter_plot_uses_rows_regenerated_for_its_seed(make_report):
    report = make_report(
        lambda run: {"status": "failed"} if (run.algorithm, run.seed) == ("B", 0) else {},
        seeds=2,
        datasets=[{"name": "d", "blobs": {"n_samples": 30}, "redraw": True}],
        algorithms=[{"name": name, "use": "kmeans"} for name in "AB"],
    )
    _, first, second = report.build_charts()["clusters-d"].plot.panels
    np.testing.assert_array_equal([first.points, second.points], [run.dataset.X for run in report.plan.runs[:2]])


def test_default_parameter_plot_has_one_line_per_dataset(make_report):
    report = make_report(
        compute_known_score, seeds=3, datasets=TWO_DATASETS, algorithms=[ONE_PARAMETER_GRID | {"select": "ari"}]
    )
    chart = report.build_charts()["parameter-G-n_clusters"]
    a, b = chart.plot.panels[0].lines
    np.testing.assert_allclose([a.x, a.y, a.std], [[2, 3, 4], [0.62, 0.82, 0.62], [0.02] * 3])
    assert (a.name, a.chosen_x, b.name, b.chosen_x) == ("a", 3, "b", 4)
    assert {"n_clusters", "ARI", "a", "b"} <= set(extract_texts(chart))
    assert render_svg(chart).width == pytest.approx(3.4)


@pytest.mark.parametrize(
    ("algorithm", "keys", "lines"),
    [
        (GRID | {"select": "ari"}, {}, {"d": 0.9}),
        (GRID | {"select": "ari"}, {"at": {"max_iter": 10.0}}, {"d": 0.81}),
        (GRID, {"at": {"max_iter": 10}}, {"d": 0.81}),
        (GRID, {}, {"G (max_iter=10)": 0.81, "G (max_iter=100)": 0.9}),
    ],
)
def test_other_parameters_are_fixed_or_plotted_as_separate_lines(make_report, algorithm, keys, lines):
    figure = {"name": "f", "show": "parameter", "x": "n_clusters"} | keys
    (panel,) = (
        make_report(compute_known_score, algorithms=[algorithm], figures=[figure]).build_charts()["f"].plot.panels
    )
    assert {line.name: line.y[1] for line in panel.lines} == pytest.approx(lines)


def test_algorithm_without_parameter_is_plotted_as_constant(make_report):
    figure = {"name": "f", "show": "parameter", "algorithms": ["G", "kmeans"], "y_label": "Mine"}
    chart = make_report(
        compute_known_score, algorithms=[ONE_PARAMETER_GRID, "kmeans"], figures=[figure]
    ).build_charts()["f"]
    constant_line = chart.plot.panels[0].lines[1]
    assert (constant_line.is_constant, constant_line.y.tolist(), "Mine" in extract_texts(chart)) == (
        True,
        [0.8] * 3,
        True,
    )


def test_mean_is_nan_if_any_dataset_has_missing_value(make_report):
    def get_outcome_fields(run):
        return (
            {"status": "failed"}
            if (run.dataset.name, run.combination) == ("a", "n_clusters=2")
            else compute_known_score(run)
        )

    figure = {"name": "f", "show": "parameter", "over": "mean"}
    chart = make_report(
        get_outcome_fields, datasets=TWO_DATASETS, algorithms=[ONE_PARAMETER_GRID], figures=[figure]
    ).build_charts()["f"]
    np.testing.assert_allclose(chart.plot.panels[0].lines[0].y, [np.nan, 0.7, 0.7])
    assert "left blank" in chart.caption


@pytest.mark.parametrize(
    ("values", "is_log", "ticks"),
    [
        ([0.001, 0.01, 0.1, 1], True, {"0.001", "1"}),
        ([0, 0.1, 10], False, {"10"}),
        ([1, 11, 21, 31], False, {"21"}),
    ],
)
def test_geometric_values_use_log_axis(make_report, values, is_log, ticks):
    chart = make_report(
        algorithms=[{"name": "G", "use": "sklearn.cluster.KMeans", "grid": {"tol": values}}]
    ).build_charts()["parameter-G-tol"]
    assert chart.plot.panels[0].x.is_log == is_log
    assert ticks <= set(extract_texts(chart))


def test_two_parameter_grid_gets_default_heatmap(make_report):
    chart = make_report(compute_known_score, algorithms=[GRID | {"select": "ari"}]).build_charts()["heatmap-G"]
    (panel,) = chart.plot.panels
    assert (panel.x_names, panel.y_names, panel.chosen) == (["2", "3", "4"], ["10", "100"], (1, 1))
    np.testing.assert_allclose(panel.values, [[0.61, 0.81, 0.61], [0.7, 0.9, 0.7]])
    assert {"0.81", "max_iter", "ARI"} <= set(extract_texts(chart))


def test_default_sweep_plot_includes_time_only_for_size_sweeps(make_report):
    def get_outcome_fields(run):
        return {"ari": 1 / run.dataset.n_rows, "seconds": run.dataset.n_rows**2 / 1e4}

    datasets = [
        {"name": "size", "blobs": {}, "sweep": {"rows": [1000, 10, 100]}},
        {"name": "noisy", "use": "iris", "sweep": {"added_noise": [0, 1], "subsample": [1]}},
    ]
    charts = make_report(get_outcome_fields, datasets=datasets).build_charts()
    score, time = charts["sweep-size"].plot.panels
    np.testing.assert_allclose([score.lines[0].x, score.lines[0].y], [[10, 100, 1000], [0.1, 0.01, 0.001]])
    np.testing.assert_allclose(time.lines[0].y, [0.01, 1, 100])
    assert (time.x.is_log, time.y.is_log, score.y.is_log) == (True, True, False)
    assert {"rows", "1k"} <= set(extract_texts(charts["sweep-size"]))
    assert [panel.x.label for panel in charts["sweep-noisy"].plot.panels] == ["added noise"]
    assert [stem for stem in charts if stem.startswith("clusters")] == ["clusters-size", "clusters-noisy"]


def test_configured_figure_replaces_default_and_stems_are_case_insensitively_unique(make_report):
    figure = {"name": "heatmap-G", "show": "heatmap", "x": "max_iter"}
    datasets = [{"name": name, "blobs": {"n_samples": 30}} for name in ("a", "A", "a/", "a?")]
    charts = make_report(compute_known_score, datasets=datasets, algorithms=[GRID], figures=[figure]).build_charts()
    assert charts["heatmap-G"].plot.x_label == "max_iter"
    assert len({stem.casefold() for stem in charts if stem.startswith(("clusters", "heat"))}) == 5


def test_k_curve_shows_rule_and_selected_value(make_report):
    curve = Curve("clusters", "index", [2, 3, 4], [1, 5, 2], 3, "the highest index", threshold=4)
    chart = make_report(lambda run: {"diagnostics": Diagnostics(curves={"k": curve})}).build_charts()["k-d"]
    assert {"Rule: the highest index", "k = 3"} <= {text.strip() for text in extract_texts(chart)}
    assert "kmeans chose k = 3 (index: the highest index)." in chart.caption


def test_custom_curve_is_selected_by_name_and_downsampled_to_extrema(make_report):
    curves = {
        "loss": Curve("x", "y", list(range(20_000)), [3.0, 40.0] * 10_000),
        "other": Curve("x", "y", [1], [1]),
    }
    figure = {"name": "f", "show": "curves", "curves": "loss", "y_scale": "log"}
    chart = make_report(
        lambda run: {"diagnostics": Diagnostics(curves=curves)}, datasets=TWO_DATASETS, figures=[figure]
    ).build_charts()["f"]
    (panel,) = chart.plot.panels
    assert (panel.title, [line.name for line in panel.lines]) == ("loss", ["a", "b"])
    line = panel.lines[0]
    assert len(line.y) <= MAX_CURVE_POINTS
    assert (set(line.y[100:104]), line.x[-1]) == ({3, 40}, 19_999)
    assert "10" in extract_texts(chart)


@pytest.mark.parametrize("y", [[np.nan, np.nan], [np.inf, 1], [0, 0], [-1, 1e300]])
def test_degenerate_curves_render(make_report, y):
    diagnostics = Diagnostics(curves={"loss": Curve("x", "y", [1, 2], y, 2)})
    figure = {"name": "f", "show": "curves", "y_scale": "log"}
    assert "loss" in extract_texts(
        make_report(lambda run: {"diagnostics": diagnostics}, figures=[figure]).build_charts()["f"]
    )


@pytest.mark.parametrize("seed", range(30))
def test_cliques_cover_exactly_nonsignificant_pairs(seed):
    rng = np.random.RandomState(seed)
    pairs = list(combinations(range(rng.randint(2, 12)), 2))
    significant_pairs = {frozenset(pair) for pair in pairs if rng.rand() < seed / 29}
    joined = {
        frozenset(p) for group in find_cliques(pairs[-1][1] + 1, significant_pairs) for p in combinations(group, 2)
    }
    assert joined == set(map(frozenset, pairs)) - significant_pairs


def test_clique_bar_skips_significantly_different_algorithm():
    # B is consistently just below A; the difference between C and either has a high variance.
    best_scores = np.linspace(0.5, 0.6, 12)
    offsets = np.array([-0.1] * 9 + [0.4] * 3) + np.arange(12) / 1000
    comparison = Comparison(
        ARI,
        list("abcdefghijkl"),
        list("ABC"),
        np.column_stack([best_scores, best_scores - 0.01, best_scores + offsets]),
    )
    assert [pair.is_significant for pair in run_rank_tests(comparison).pairs] == [True, False, False]
    chart = build_rank_chart(comparison)
    assert (chart.plot.names, chart.plot.cliques) == (list("ABC"), [[0, 2], [1, 2]])
    assert b"dasharray" in render_svg(chart).files["svg"]


def test_too_few_datasets_produce_single_clique():
    drawing = build_rank_chart(Comparison(ARI, list("abc"), list("ABC"), np.tile([3.0, 2, 1], (3, 1)))).plot
    assert (drawing.cliques, drawing.cliques_label) == ([[0, 1, 2]], "too few data sets to test")


@pytest.mark.parametrize(
    ("figure", "message"),
    [
        ("jpg", "svg, pdf, png"),
        ({"name": "f"}, "'show' is missing"),
        ({"name": "f", "show": "parameter", "x": "n_cluster"}, "n_clusters"),
        ({"name": "f", "show": "parameter", "algorithms": "kmeans"}, "whose grid varies"),
        ({"name": "f", "show": "parameter", "at": {"max_iter": 7}}, "10, 100"),
        ({"name": "f", "show": "parameter", "truth": False}, "does not apply"),
        ({"name": "f", "show": "parameter", "metrics": "arii"}, "ari"),
        ({"name": "f", "show": "heatmap", "x": "max_iter", "y": "max_iter"}, "twice"),
        ({"name": "f", "show": "heatmap", "metrics": ["ari", "nmi"]}, "one metric"),
        ({"name": "f", "show": "sweep"}, "is swept"),
        ({"name": "f", "show": "clusters"}, "draw_rows"),
        ({"name": "f", "show": "curves", "datasets": "e"}, "no data set 'e'"),
        ({"name": "f", "show": "curves", "seed": 5}, "no seed 5"),
    ],
)
def test_invalid_figure_entry_is_rejected_during_planning(make_report, figure, message):
    with pytest.raises(KmxError, match=message):
        make_report(algorithms=[GRID, "kmeans"], figures=[figure], draw_rows=False)


@pytest.mark.parametrize(
    ("figures", "suffixes"),
    [
        ([], "svg"),
        ("png", "png svg"),
        (["pdf", "png"], "pdf png svg"),
        ([{"name": "f", "show": "curves"}], "pdf svg"),
    ],
)
def test_figures_key_selects_output_formats(make_report, figures, suffixes):
    names = sorted(make_report(figures=figures).render_files())
    assert names == [*(f"figures/clusters-d.{suffix}" for suffix in suffixes.split()), "report.html"]


def test_mean_over_datasets_excludes_sweeps(make_report):
    report = make_report(
        lambda run: {"ari": 0.0 if run.dataset.sweep_values else 0.8},
        datasets=["iris", "wine", {"name": "s", "use": "iris", "sweep": {"added_noise": [0, 1, 2]}}],
        algorithms=[{"use": "kmeans", "grid": {"n_init": [1, 2], "max_iter": [5, 9]}}],
        figures=[{"name": "heat", "show": "heatmap", "over": "mean"}],
    )
    (panel,) = report.build_charts()["heat"].plot.panels
    assert panel.values.tolist() == [[0.8, 0.8], [0.8, 0.8]]
