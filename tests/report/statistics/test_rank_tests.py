from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scikit_posthocs
from scipy import stats

from kmx.records import Metric
from kmx.report.records import Comparison
from kmx.report.statistics.rank_tables import build_statistics_tables
from kmx.report.statistics.rank_tests import run_rank_tests

ARI = Metric("ari", "higher", "", requires_labels_true=True)
SSE = Metric("sse", "lower", "")


def make_comparison(means, metric=ARI, names=None, rule=""):
    means = np.asarray(means, dtype=float)
    names = names or [chr(ord("A") + column) for column in range(means.shape[1])]
    return Comparison(metric, [f"d{row}" for row in range(len(means))], names, means, rule)


def get_pair_results(comparison):
    return {label: cells[-1].text for label, cells in build_statistics_tables(comparison)[1].rows}


def make_ordered_means(n_datasets, n_algorithms):
    """Return means in which each of `n_algorithms` outperforms the next on all `n_datasets` data sets."""
    return 1 - np.outer(1 + np.arange(n_datasets), np.arange(n_algorithms)) / 1000


@pytest.mark.parametrize("algorithms", ["AD", "ABD", "ACDE", "ABCDE"])
def test_raw_p_value_is_independent_of_other_algorithms(cases, algorithms):
    scores = pd.read_csv(cases / "stats_pool.csv")[list(algorithms)]
    pairs = run_rank_tests(make_comparison(scores, names=list(algorithms))).pairs
    assert [pair.p for pair in pairs if (pair.first, pair.second) == ("A", "D")] == [0.03125]


@pytest.mark.parametrize(("n_datasets", "n_algorithms"), [(4, 3), (9, 5), (20, 4), (50, 3), (120, 6)])
def test_rank_tests_match_scikit_posthocs_and_scipy(n_datasets, n_algorithms):
    means = np.random.RandomState(n_datasets).rand(n_datasets, n_algorithms) + np.arange(n_algorithms) / 10
    comparison = make_comparison(means)
    test, column = run_rank_tests(comparison), comparison.algorithms.index
    raw = scikit_posthocs.posthoc_wilcoxon(means.T).to_numpy()
    holm = scikit_posthocs.posthoc_wilcoxon(means.T, p_adjust="holm").to_numpy()
    assert len(test.pairs) == n_algorithms * (n_algorithms - 1) // 2
    for pair in test.pairs:
        first, second = column(pair.first), column(pair.second)
        assert (pair.p, pair.holm_p) == pytest.approx((raw[first, second], holm[first, second]), rel=1e-9)
        assert pair.wins == (means[:, first] > means[:, second]).sum() == n_datasets - pair.losses
    assert test.friedman == pytest.approx(tuple(stats.friedmanchisquare(*means.T)), rel=1e-9)
    ranks = stats.rankdata(-means, axis=1).mean(axis=0)
    assert test.ranks == pytest.approx(dict(zip(comparison.algorithms, ranks, strict=True)))


@pytest.mark.parametrize("n_datasets", [5, 8, 9, 200])
def test_rank_tests_match_scipy_with_ties(n_datasets):
    means = np.random.RandomState(n_datasets).randint(5, size=(n_datasets, 3))
    test = run_rank_tests(make_comparison(means, SSE))
    assert test.friedman == pytest.approx(tuple(stats.friedmanchisquare(*means.T)))
    for pair in test.pairs:
        first, second = means.T["ABC".index(pair.first)], means.T["ABC".index(pair.second)]
        assert pair.p == pytest.approx(stats.wilcoxon(first, second).pvalue)
        assert (pair.wins, pair.ties) == ((first < second).sum(), (first == second).sum())


def test_five_differences_among_ties_are_not_significant():
    means = np.ones((20, 2))
    means[:5] = make_ordered_means(5, 2)
    assert run_rank_tests(make_comparison(means)).pairs[0].p == 0.0625
    assert get_pair_results(make_comparison(means)) == {"A vs B": "too few untied data sets"}


def test_equal_wins_and_losses_are_not_reported_as_equivalence():
    assert get_pair_results(make_comparison(np.tile(np.eye(2), (5, 1)))) == {"A vs B": "not shown to differ"}


@pytest.mark.parametrize("seed", range(20))
def test_tables_are_invariant_to_rounding_error(seed):
    rng = np.random.RandomState(seed)
    means = rng.randint(6, size=(12, 4)) / 10
    noisy = means + rng.uniform(-1e-15, 1e-15, means.shape)
    assert build_statistics_tables(make_comparison(noisy)) == build_statistics_tables(make_comparison(means))


def test_tie_tolerance_is_relative_for_internal_metrics():
    assert run_rank_tests(make_comparison(make_ordered_means(6, 2) * 1e-20, SSE)).ranks == {"B": 1, "A": 2}


@pytest.mark.parametrize(("n_algorithms", "needed"), [(2, 6), (5, 9)])
def test_pairs_report_too_few_datasets_below_minimum(n_algorithms, needed):
    assert set(get_pair_results(make_comparison(make_ordered_means(needed - 1, n_algorithms))).values()) == {
        "too few data sets"
    }
    assert get_pair_results(make_comparison(make_ordered_means(needed, n_algorithms)))["A vs B"] == "A is better"


def test_all_ties_produce_no_nan_and_no_best_marker():
    ranks, pairs = build_statistics_tables(make_comparison(np.ones((10, 3))))
    assert [[cell.text for cell in cells] for _, cells in ranks.rows] == [["2.00", "0", "20", "0"]] * 3
    assert not any(cells[0].is_best for _, cells in ranks.rows)
    assert "all algorithms tie" in " ".join(ranks.notes)
    assert [cell.text for cell in pairs.rows[0][1]] == ["0", "10", "0", "1", "1", "always tied"]


def test_missing_values_are_excluded_and_listed():
    means = make_ordered_means(8, 4)
    means[:, 3] = means[2, 1] = np.nan
    test = run_rank_tests(make_comparison(means))
    assert test.ranks == {"A": 1, "B": 2, "C": 3}
    assert [pair.wins for pair in test.pairs] == [7, 8, 7]
    notes = " ".join(build_statistics_tables(make_comparison(means))[0].notes)
    assert "any data set: D." in notes
    assert "no value there: d2." in notes


def test_ranks_are_empty_without_complete_dataset():
    ranks, _ = build_statistics_tables(make_comparison([[1, np.nan], [np.nan, 1]]))
    assert [cells[0].text for _, cells in ranks.rows] == ["", ""]


@pytest.mark.parametrize(
    "comparison",
    [
        make_comparison(make_ordered_means(1, 3)),
        make_comparison(make_ordered_means(5, 1)),
        make_comparison(np.full((4, 3), np.nan)),
        make_comparison(make_ordered_means(5, 3), Metric("n_clusters", None, "")),
    ],
)
def test_untestable_comparison_produces_no_tables(comparison):
    assert build_statistics_tables(comparison) == []


def test_ranks_and_pairs_tables_state_selection_rule():
    tables = build_statistics_tables(make_comparison(make_ordered_means(3, 3), rule="Best by silhouette."))
    assert [(table.name, table.legend) for table in tables] == [
        ("ranks-ari", "Best by silhouette."),
        ("pairs-ari", "Best by silhouette."),
    ]


def test_sweep_counts_as_one_sample():
    means = np.random.RandomState(0).rand(24, 3)
    swept = run_rank_tests(replace(make_comparison(means), units=[str(row // 3) for row in range(24)]))
    pooled = run_rank_tests(make_comparison(means.reshape(8, 3, 3).mean(axis=1)))
    assert swept.friedman == pytest.approx(pooled.friedman)
    assert sorted(pair.p for pair in swept.pairs) == sorted(pair.p for pair in pooled.pairs)
    assert swept.ranks == pooled.ranks


def test_incomplete_quoted_results_exclude_no_datasets():
    means = make_ordered_means(8, 3)
    means[3:, 2] = np.nan
    test = run_rank_tests(replace(make_comparison(means), incomplete_algorithms=["C"], reference="A"))
    assert (list(test.ranks), len(test.datasets)) == (["A", "B"], 8)
    assert [pair.wins for pair in test.reference_pairs] == [8, 3]


def test_pairwise_tests_are_skipped_above_algorithm_limit():
    (ranks,) = build_statistics_tables(make_comparison(make_ordered_means(3, 60)))
    assert len(ranks.rows) == 60
    assert "not tested" in " ".join(ranks.notes)
