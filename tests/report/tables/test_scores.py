"""Tables from scores that each test specifies."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kmx.errors import KmxError
from kmx.records import Diagnostics
from kmx.report.records import BETTER, WORSE
from kmx.report.tables.files import render_table_files
from kmx.report.tables.markdown import render_table_markdown
from kmx.study.contents import convert_table
from kmx.study.results import build_table_frame


def convert_to_frame(table):
    return build_table_frame(convert_table(table))


def get_cell_texts(table):
    return {label: [cell.text + cell.marker for cell in cells] for label, cells in table.rows}


def test_cells_show_mean_std_and_best_marker(make_scored_study):
    scores = {"A": [0.5, 0.7], "B": [0.4, 0.4]}
    table = make_scored_study(lambda run: scores[run.algorithm][run.seed]).tables[0]
    assert "| iris | **0.600 ± 0.141** | 0.400 |" in render_table_markdown(table)


def test_minimized_metric_marks_lowest_value_as_best(make_scored_study):
    table = make_scored_study(lambda run: {"A": 9, "B": 4}[run.algorithm], metrics=["iterations"]).tables[0]
    assert [cell.is_best for cell in table.rows[0][1]] == [False, True]


def test_small_values_use_scientific_notation(make_scored_study):
    table = make_scored_study(lambda run: {"A": 2e-7, "B": 3e-7}[run.algorithm], metrics=["sse"]).tables[0]
    assert [(cell.text, cell.is_best) for cell in table.rows[0][1]] == [("2.00e-07", True), ("3.00e-07", False)]


def test_unconverged_cell_has_footnote_and_is_not_best(make_scored_study):
    raised = Diagnostics({"damping_raised": 1.0, "damping": 0.7})
    unconverged = {"converged": False, "ari": 0.9, "diagnostics": raised}
    table = make_scored_study(lambda run: {"A": unconverged, "B": 0.2, "C": 0.1}[run.algorithm], "ABC").tables[0]
    first, second, _ = table.rows[0][1]
    assert (first.is_best, second.is_best) == (False, True)
    assert [table.footnotes[mark] for mark in first.footnote_keys.split(",")] == [
        "Not converged.",
        "Damping raised to 0.7.",
    ]


def test_select_maximizes_metric_and_adds_parameters_table(make_scored_study):
    entry = {"name": "A", "use": "kmeans", "grid": {"n_clusters": [2, 3, 4]}, "select": "ari"}
    best = {"iris": 3, "wine": 4}
    study = make_scored_study(lambda run: 1 / (1 + abs(run.params["n_clusters"] - best[run.dataset.name])), [entry])
    scores, parameters = study.tables
    assert [cells[0].value for _, cells in scores.rows] == [1, 1]
    assert "best mean ARI" in scores.legend and "inflates the scores" in scores.legend
    assert convert_to_frame(parameters).to_dict() == {"A: n_clusters": best}


@pytest.fixture
def seed_scores():
    """Return scores of shape (data sets, algorithms, seeds). Algorithm D has zero variance across seeds."""
    rng = np.random.RandomState(0)
    scores = rng.normal(0.5, 0.05, (12, 4, 8)) + rng.normal(0, 0.05, (12, 4, 1))
    scores[:, 1] -= 0.2
    scores[:, 3] = scores[:, 3, :1]
    return scores


@pytest.fixture
def make_reference_table(make_scored_study, make_dataset_entries, seed_scores):
    def build_table(metric="ari", redraw=False, **table):
        return make_scored_study(
            lambda run: seed_scores[int(run.dataset.name), "ABCD".index(run.algorithm), run.seed],
            "ABCD",
            datasets=[entry | {"redraw": redraw} for entry in make_dataset_entries(12)],
            seeds=8,
            reference="A",
            metrics=[metric],
            tables=[{"name": "t", **table}],
        ).tables[0]

    return build_table


@pytest.mark.filterwarnings("ignore:Precision loss")
@pytest.mark.parametrize("metric", ["ari", "compactness"])
@pytest.mark.parametrize(
    ("test", "redraw", "oracle"),
    [
        ("t", False, lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        ("t", True, stats.ttest_rel),
        ("wilcoxon", False, lambda a, b: stats.mannwhitneyu(a, b) if np.ptp(b) else stats.wilcoxon(a, b)),
        ("wilcoxon", True, stats.wilcoxon),
    ],
)
def test_significance_markers_match_scipy(make_reference_table, seed_scores, metric, test, redraw, oracle):
    up, down = (BETTER, WORSE) if metric == "ari" else (WORSE, BETTER)
    expected = [
        ["", *("" if oracle(a, b).pvalue > 0.05 else up if a.mean() > b.mean() else down for b in others)]
        for a, *others in seed_scores
    ]
    rows = make_reference_table(metric, redraw, test=test).rows[:12]
    assert [[cell.marker for cell in cells] for _, cells in rows] == expected
    assert {sign for row in expected for sign in row} == {"", BETTER, WORSE}


def test_summary_rows_match_scipy(make_reference_table, seed_scores):
    means, rows = seed_scores.mean(axis=2), dict(make_reference_table().rows)
    assert [cell.value for cell in rows["Mean"]] == pytest.approx(means.mean(axis=0))
    ranks = stats.rankdata(-means, axis=1).mean(axis=0)
    assert [cell.value for cell in rows["Average rank"]] == pytest.approx(ranks)
    wins = (means[:, :1] > means[:, 1:]).sum(axis=0)
    assert [cell.text for cell in rows["Win/tie/loss"]] == ["", *(f"{n}/0/{12 - n}" for n in wins)]
    raw = np.array([stats.wilcoxon(means[:, 0], other).pvalue for other in means.T[1:]])
    holm = np.maximum.accumulate(np.sort(raw) * [3, 2, 1]).clip(max=1)[raw.argsort().argsort()]
    assert [cell.value for cell in rows["Holm p"][1:]] == pytest.approx(holm)
    assert [cell.marker for cell in rows["Holm p"]] == ["", BETTER, "", ""]
    assert [[cell.is_second for cell in rows[str(n)]].index(True) for n in range(12)] == [*means.argsort()[:, -2]]


@pytest.mark.parametrize("rows", ["datasets", "algorithms"])
def test_dataframe_contains_only_unrounded_means(make_reference_table, seed_scores, rows):
    frame = convert_to_frame(make_reference_table(rows=rows))
    assert (frame if rows == "datasets" else frame.T).to_numpy(float) == pytest.approx(seed_scores.mean(axis=2))
    assert set(frame.dtypes) == {np.dtype(float)}


def test_tie_for_best_marks_no_second_best(make_scored_study):
    table = make_scored_study(lambda run: run.algorithm != "C", "ABC", reference="A").tables[0]
    assert [(cell.is_best, cell.is_second) for cell in table.rows[0][1]] == [(True, False)] * 2 + [(False, False)]


def test_zero_variance_scores_are_not_tested(make_scored_study):
    table = make_scored_study(lambda run: {"A": 0.901, "B": 0.9}[run.algorithm], seeds=30, reference="A").tables[0]
    assert get_cell_texts(table)["iris"] == ["0.901", "0.900▪"]
    assert get_cell_texts(table)["Win/tie/loss"] == ["", "2/0/0"]
    assert "untested as neither varies" in table.legend
    assert "too few data sets" in table.legend


def test_two_seeds_produce_no_significance_markers(make_scored_study):
    table = make_scored_study(lambda run: (run.algorithm == "A") + run.seed / 1e4, reference="A").tables[0]
    assert not any(cell.marker for _, cells in table.rows for cell in cells)
    assert "too few seeds" in table.legend


def test_mean_row_excludes_datasets_with_missing_values(make_scored_study):
    def get_score(run):
        if (run.dataset.name, run.algorithm) == ("glass", "B"):
            return {"status": "failed", "message": "boom"}
        return {"iris": 0.8, "wine": 0.6, "glass": 0.1}[run.dataset.name]

    table = make_scored_study(get_score, datasets=["iris", "wine", "glass"], reference="A").tables[0]
    assert get_cell_texts(table)["Mean"] == ["0.700", "0.700"]
    assert "no value there: glass" in table.legend


def test_percent_option_does_not_scale_counts(make_scored_study):
    tables = [{"name": "t", "percent": True, "baseline": True, "datasets": "iris", "algorithms": "A"}]
    scores = lambda run: 0.5 + run.seed / 10  # noqa: E731
    table = make_scored_study(scores, metrics=["accuracy", "iterations"], tables=tables).tables[0]
    assert [(cell.text, cell.std_text) for cell in table.rows[0][1]] == [
        ("55.0", "7.1"),
        ("33.3", ""),
        ("0.6", "0.1"),
    ]
    assert "Accuracy (%)" in table.title


@pytest.mark.parametrize("noise", ["group", "exclude"])
def test_tables_and_headline_state_noise_rule(make_scored_study, noise):
    claims = [{"claim": "c", "metric": "ari", "subject": "A", "is": "higher", "versus": "B"}]
    study = make_scored_study(lambda run: {"labels": np.array([0, -1])}, noise=noise, claims=claims, latex_notes=False)
    assert len(study.tables) == 3
    for table in [*study.tables, study.verdicts[0].evidence]:
        files = render_table_files(table, study)
        assert f"noise: {noise}" in files[f"{table.name}.md"] and f"noise: {noise}" in files[f"{table.name}.tex"]
    assert f"noise: {noise}" in " ".join(study.headline)


def test_noise_rule_is_stated_if_only_unselected_combination_has_outliers(make_scored_study):
    entries = [{"name": "A", "use": "kmeans", "grid": {"n_clusters": [2, 3]}, "select": "ari"}]
    study = make_scored_study(
        lambda run: 0.9 if run.params["n_clusters"] == 2 else {"labels": np.array([0, -1])}, entries
    )
    assert "noise: group" in render_table_files(study.tables[0], study)["ari.md"]


def test_label_shows_deviation_from_published_algorithm(make_scored_study):
    entries = [
        {"name": "A", "use": "ant-kmeans"},
        {"name": "B", "use": "ant-kmeans", "params": {"method": "valleys"}},
    ]
    scores, ranks, _ = make_scored_study(lambda run: 0.5, entries).tables
    assert [heading for _, heading in scores.columns] == list(get_cell_texts(ranks)) == ["A", "B (method=valleys)"]


def test_quoted_results_are_labeled_and_not_tested_over_seeds(make_scored_study):
    quoted = {"name": "Wang", "quoted": {"ari": {"iris": "0.10 ± 0.01"}}, "note": "Table 3"}
    table = make_scored_study(lambda run: 0.8 + run.seed / 100, ["A", "B", quoted], seeds=5, reference="A").tables[0]
    assert table.columns[-1][1] == "Wang (quoted)"
    assert "quoted (Table 3)" in table.legend
    assert [get_cell_texts(table)[row][-1] for row in ("iris", "wine", "Mean", "Win/tie/loss")] == [
        "0.100",
        "",
        "",
        "1/0/0",
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"reference": "G"}, "'reference' must be one column"),
        ({"reference": "A", "algorithms": "G"}, "not in this table"),
        ({"summary": ["wins"]}, "require a reference algorithm"),
        ({"percent": ["arl"]}, "Did you mean 'ari'"),
        ({"show": "parameters"}, "No algorithm of this table selects"),
    ],
)
def test_invalid_table_entry_is_rejected(make_scored_study, table, message):
    entries = ["A", {"name": "G", "use": "kmeans", "grid": {"n_clusters": [2, 3]}}]
    with pytest.raises(KmxError, match=message):
        make_scored_study(lambda run: 0.5, entries, tables=[{"name": "t", **table}])


def test_std_that_rounds_to_zero_is_omitted(make_scored_study):
    study = make_scored_study(lambda run: 0.5 + run.seed * {"A": 1e-5, "B": 0.1}[run.algorithm])
    assert [cell.std_text for cell in study.tables[0].rows[0][1]] == ["", "0.071"]
    assert all("0.000" not in text for text in render_table_files(study.tables[0], study).values())


def test_csv_has_noise_rule_column_only_if_rule_applies(make_scored_study):
    def render_table_csv(table, study):
        return render_table_files(table, study)[f"{table.name}.csv"]

    def label_first_row_as_outlier(run):
        return {"labels": np.append(-1, run.dataset.y[1:])}

    both = [{"name": "both", "metrics": ["ari", "silhouette"]}]
    study = make_scored_study(label_first_row_as_outlier, noise="singletons", tables=both)
    rules = {t.name: set(pd.read_csv(io.StringIO(render_table_csv(t, study)))["Noise rule"]) for t in study.tables}
    assert rules == {
        "both": {"ari: singletons; silhouette: nearest"},
        "ranks-ari": {"singletons"},
        "pairs-ari": {"singletons"},
    }
    assert convert_to_frame(study.tables[0]).shape == (2, 4)
    study = make_scored_study(lambda run: 0.5)
    assert "Noise rule" not in render_table_csv(study.tables[0], study)


@pytest.mark.parametrize(("n_run", "ranked", "n_ranked"), [(2, "AB", 6), (5, "ABC", 5)])
def test_ranks_exclude_algorithm_that_skips_most_datasets(
    make_scored_study, make_dataset_entries, n_run, ranked, n_ranked
):
    partial_entry = {"name": "C", "use": "kmeans", "datasets": [str(n) for n in range(n_run)]}
    study = make_scored_study(
        lambda run: -ord(run.algorithm) / 100, ["A", "B", partial_entry], datasets=make_dataset_entries(6)
    )
    ranks = next(table for table in study.tables if table.name == "ranks-ari")
    assert "".join(label for label, _ in ranks.rows) == ranked
    assert f"over {n_ranked} data sets" in study.headline[0]
    assert any(sentence.startswith("Left out of the ranks") for sentence in study.headline)


def test_datasets_table_counts_unlabeled_rows_and_limits_latex_notes(make_scored_study):
    datasets = ["iris", "wine", {"name": "b", "blobs": {"n_samples": 30, "outliers": 4}}]
    tables = [{"name": "data", "show": "datasets", "notes": "Mine."}]
    study = make_scored_study(
        lambda run: 0.5, datasets=datasets, tables=tables, reference="A", defaults={"scale": "minmax"}
    )
    assert convert_to_frame(study.tables[0])["No class"].tolist() == [0, 0, 4]
    files = render_table_files(study.tables[0], study)
    assert "All data sets: Scaled" in files["data.md"]
    assert "Mine." in files["data.tex"] and "Source of" not in files["data.tex"]


def test_renamed_accuracy_metric_has_majority_class_baseline(make_scored_study):
    metrics, tables = [{"name": "ACC", "use": "accuracy"}], [{"name": "t", "baseline": True}]
    table = make_scored_study(lambda run: {"ACC": 0.5}, metrics=metrics, tables=tables).tables[0]
    assert get_cell_texts(table)["iris"] == ["0.500", "0.500", "0.333"]


def test_headline_merges_metrics_with_same_result(make_scored_study):
    study = make_scored_study(lambda run: {"A": 0.9, "B": 0.1}[run.algorithm], metrics=["ari", "fmi", "nmi"])
    assert [sentence.split(" leads")[0] for sentence in study.headline] == ["By ARI, A", "By FMI and NMI, A"]
