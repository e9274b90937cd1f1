"""The rank test results as tables, with notes on their interpretation."""

import math
from dataclasses import replace

from kmx.formatting.phrases import format_count, format_list
from kmx.metrics.registry import get_builtin_name
from kmx.report.records import Cell, Comparison, Row, Table
from kmx.report.statistics.rank_tests import (
    ALPHA,
    MAX_EXACT_DIFFERENCES,
    MAX_PAIRED_ALGORITHMS,
    MIN_FRIEDMAN_DATASETS,
    PairTest,
    RankTest,
    run_rank_tests,
)

_MAX_LISTED_NAMES = 8


def build_statistics_tables(comparison: Comparison) -> list[Table]:
    """Build `ranks-<metric>` and `pairs-<metric>` for `comparison`; empty if it cannot be tested."""
    test = run_rank_tests(comparison)
    if test is None:
        return []
    return [_build_ranks_table(comparison, test), *([_build_pairs_table(comparison, test)] if test.pairs else [])]


def _build_ranks_table(comparison: Comparison, test: RankTest) -> Table:
    metric = comparison.metric
    best = min(test.ranks.values())
    ranks_differ = best < max(test.ranks.values())
    rows = []
    for name, rank in test.ranks.items():
        cell = Cell("") if math.isnan(rank) else Cell(f"{rank:.2f}", is_best=ranks_differ and rank == best, value=rank)
        rows.append((name, [cell, *map(_build_count_cell, _sum_win_tie_loss(name, test.pairs))]))
    notes = [
        f"Rank 1 is the {'highest' if metric.better == 'higher' else 'lowest'} {metric.noun} on a data set, "
        "averaged over seeds; seeds do not count as data sets.",
        "Wins, ties and losses are summed over all other algorithms and data sets."
        if test.pairs
        else f"Pairs are not tested among more than {MAX_PAIRED_ALGORITHMS} algorithms.",
        _describe_friedman_test(test),
        *describe_exclusions(comparison, test),
        describe_sweep_pooling(comparison),
    ]
    title = f"Average ranks by {metric.noun} over {format_count(len(test.datasets), 'data set')}"
    headings = ["Algorithm", "Average rank", *(("Wins", "Ties", "Losses") if test.pairs else ())]
    return _build_test_table(comparison, "ranks", title, headings, rows, notes)


def _build_pairs_table(comparison: Comparison, test: RankTest) -> Table:
    metric = comparison.metric
    rows = []
    for pair in test.pairs:
        counts = map(_build_count_cell, (pair.wins, pair.ties, pair.losses))
        holm_p = Cell(f"{pair.holm_p:.4g}", is_best=pair.is_significant, value=pair.holm_p)
        cells = [*counts, Cell(f"{pair.p:.4g}", value=pair.p), holm_p, Cell(_describe_pair_result(pair, test))]
        rows.append((f"{pair.first} vs {pair.second}", cells))
    notes = [
        "Two-sided Wilcoxon signed-rank test on the data sets where both have a value; counts are those of the "
        f"first algorithm. Ties are dropped, and p is exact for up to {MAX_EXACT_DIFFERENCES} differences.",
        f"Holm's correction covers this table's {len(rows)} pairs, so unlike the raw p it depends on "
        "which other algorithms are compared."
        if len(rows) > 1
        else "",
        f"A difference needs a corrected p of at most {ALPHA}, which takes at least "
        f"{test.describe_min_datasets()}. A difference that is not shown may still exist.",
        ""
        if metric.requires_labels_true or get_builtin_name(metric) == "silhouette"
        else f"The test weighs differences by size, so data sets on which {metric.noun} is large count most.",
        describe_sweep_pooling(comparison),
    ]
    headings = ["Pair", "Wins", "Ties", "Losses", "p", "Holm p", "Finding"]
    return _build_test_table(comparison, "pairs", f"Pairwise tests by {metric.noun}", headings, rows, notes)


def _build_test_table(
    comparison: Comparison, prefix: str, title: str, headings: list[str], rows: list[Row], notes: list[str]
) -> Table:
    name, columns = comparison.metric.name, [("", heading) for heading in headings[1:]]
    table = Table(f"{prefix}-{name}", title, headings[0], columns, rows, notes=list(filter(None, notes)))
    legend = f"{comparison.methodology} {comparison.departures}".strip()
    return replace(table, is_timed=name == "seconds", legend=legend, noise_rule=comparison.noise_rule)


def describe_sweep_pooling(comparison: Comparison) -> str:
    n_units = len(set(comparison.units))
    if n_units == len(comparison.units):
        return ""
    scope = "ranks and tests" if n_units > 1 else "tests"
    return f"In the {scope}, the members of a sweep count as one data set, with their mean."


def _describe_pair_result(pair: PairTest, test: RankTest) -> str:
    if pair.is_significant:
        return f"{pair.first if pair.is_first_better else pair.second} is better"
    if pair.n_tested < test.get_min_datasets():
        return "too few data sets"
    if pair.n_untied < test.get_min_datasets():
        return "too few untied data sets" if pair.n_untied else "always tied"
    return "not shown to differ"


def _sum_win_tie_loss(name: str, pairs: list[PairTest]) -> list[int]:
    """Return the total wins, ties and losses of algorithm `name` in `pairs`."""
    records = [(pair.wins, pair.ties, pair.losses) for pair in pairs if pair.first == name]
    records += [(pair.losses, pair.ties, pair.wins) for pair in pairs if pair.second == name]
    return [sum(counts) for counts in zip(*records, strict=True)]


def _describe_friedman_test(test: RankTest) -> str:
    if len(test.ranks) < 3:
        return "Friedman's test needs three algorithms; see the pairwise test."
    if test.n_tested < 2:
        return "Friedman's test: too few data sets."
    if test.friedman is None:
        return "Friedman's test is undefined: all algorithms tie on every data set."
    statistic, p = test.friedman
    degrees_of_freedom = len(test.ranks) - 1
    result = f"Friedman's test: chi-square {statistic:.2f} on {degrees_of_freedom} degrees of freedom, p = {p:.3g}"
    if test.n_tested < MIN_FRIEDMAN_DATASETS:
        return f"{result}; too few data sets to rely on this approximation."
    return f"{result}; the ranks {'differ' if p <= ALPHA else 'are not shown to differ'} at the {ALPHA} level."


def describe_exclusions(comparison: Comparison, test: RankTest, scope: str = "the ranks") -> list[str]:
    notes = []
    unranked = [name for name in comparison.algorithms if name not in (*test.ranks, *comparison.ablations)]
    if comparison.ablations:
        notes.append(f"Variants are not ranked or tested here: {format_list(comparison.ablations, _MAX_LISTED_NAMES)}.")
    if algorithms := [name for name in unranked if name not in comparison.incomplete_algorithms]:
        notes.append(f"Left out for having no value on any data set: {format_list(algorithms, _MAX_LISTED_NAMES)}.")
    if incomplete := [name for name in unranked if name in comparison.incomplete_algorithms]:
        notes.append(f"Left out of {scope} for lacking some data sets: {format_list(incomplete, _MAX_LISTED_NAMES)}.")
    ranked = set(test.datasets)
    if datasets := [name for name in comparison.datasets if name not in ranked]:
        notes.append(
            f"Left out of {scope} because an algorithm did not converge or has no value there: "
            f"{format_list(datasets, _MAX_LISTED_NAMES)}. "
            "This favours an algorithm that fails on hard data."
        )
    return notes


def _build_count_cell(count: int) -> Cell:
    return Cell(str(count), value=count)
