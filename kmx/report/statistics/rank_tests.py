"""Friedman's test, and Wilcoxon's signed-rank test with Holm's correction, on one value per data set.

After Demšar 2006 and Benavoli, Corani and Mangili 2016. SciPy's versions are not used because committed
tables need ties that are robust to rounding error, and because with ties its Wilcoxon test either enumerates every
permutation or falls back to an approximation that finds significance in five differences.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations

import numpy as np

from kmx.records import Floats, Ints
from kmx.report.records import Comparison

ALPHA = 0.05
MAX_EXACT_DIFFERENCES = 50
"""With more differences, Wilcoxon's p-value uses the normal approximation."""
MAX_PAIRED_ALGORITHMS = 50
MIN_FRIEDMAN_DATASETS = 6
"""With fewer data sets no pair can differ significantly, and the chi-square approximation is poor."""
_TIE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class PairTest:
    """A test of two algorithms on the data sets where both have a value. Wins and losses are those of `first`."""

    first: str
    second: str
    wins: int
    ties: int
    losses: int
    p: float
    holm_p: float
    is_first_better: bool
    n_tested: int
    """The sample size of the test, in which a sweep counts once."""
    n_untied: int

    @property
    def is_significant(self) -> bool:
        return self.holm_p <= ALPHA


@dataclass(frozen=True)
class RankTest:
    """The results of all rank tests for one metric."""

    ranks: dict[str, float]
    """Average ranks, best first; NaN if no data set has a value for every algorithm."""
    datasets: list[str]
    """The data sets used for the ranks and Friedman's test: those with a value for every ranked algorithm."""
    n_tested: int
    """The number of independent samples among `datasets`; a sweep counts once."""
    friedman: tuple[float, float] | None
    """(statistic, p-value); None for two algorithms, fewer than two data sets, or only ties."""
    pairs: list[PairTest]
    reference_pairs: list[PairTest]
    """The reference against each other algorithm, corrected for these pairs alone."""

    def get_min_datasets(self, *, for_reference: bool = False) -> int:
        """Return the minimum data set count at which one of `pairs`, or of `reference_pairs`, can be significant."""
        pair_count = len(self.reference_pairs) if for_reference else math.comb(len(self.ranks), 2)
        return math.ceil(math.log2(2 * max(pair_count, 1) / ALPHA))

    def describe_min_datasets(self) -> str:
        """Return the number of data sets that the tests need, as the headline, tables and rank diagram state it."""
        for_all, for_reference = self.get_min_datasets(), self.get_min_datasets(for_reference=True)
        if not self.reference_pairs or for_reference == for_all:
            return f"{for_all} data sets"
        reference = self.reference_pairs[0].first
        return f"{for_reference} data sets for the pairs with {reference}, and {for_all} for all pairs"


@lru_cache(maxsize=16)
def run_rank_tests(comparison: Comparison) -> RankTest | None:
    """Test `comparison`; return None unless its metric has a direction and two algorithms and data sets have values."""
    metric, names, has_value = comparison.metric, comparison.algorithms, np.isfinite(comparison.means)
    has_value &= np.array([name not in comparison.ablations for name in names])
    if metric.better is None or has_value.any(axis=0).sum() < 2 or has_value.any(axis=1).sum() < 2:
        return None
    costs = np.where(has_value, comparison.means, np.nan) * (1 if metric.better == "lower" else -1)
    units = np.unique(comparison.units or np.arange(len(costs)), return_inverse=True)[1]
    # External metrics are dimensionless, so their tolerance has an absolute lower bound near zero.
    min_magnitude = 1e-3 if metric.requires_labels_true else 0.0
    rounding_errors = comparison.get_rounding_errors()
    ranked = _select_ranked_columns(comparison, has_value)
    is_complete = has_value[:, ranked].all(axis=1)
    ranked_costs = costs[is_complete][:, ranked]
    unit_costs = _average_by_unit(ranked_costs, units[is_complete])
    has_friedman = len(ranked) > 2 and len(unit_costs) > 1
    # A single sweep cannot be tested, but its members can still be ranked.
    ranked_errors = rounding_errors[is_complete][:, ranked]
    if len(unit_costs) > 1:
        ranked_costs, ranked_errors = unit_costs, _average_by_unit(ranked_errors, units[is_complete])
    ranks = _compute_ranks(ranked_costs, _compute_tolerance(ranked_costs, min_magnitude) + ranked_errors)
    average_ranks = ranks.mean(axis=0) if len(ranks) else np.full(len(ranked), np.nan)
    order = np.argsort(average_ranks, kind="stable")
    scored = np.flatnonzero(has_value.any(axis=0)).tolist()
    reference = [column for column in scored if names[column] == comparison.reference]

    def run_pair_tests(pairs: list[tuple[int, int]]) -> list[PairTest]:
        return _test_pairs(pairs, names, costs, rounding_errors, units, min_magnitude) if pairs else []

    return RankTest(
        {names[ranked[index]]: float(average_ranks[index]) for index in order},
        [comparison.datasets[row] for row in np.flatnonzero(is_complete)],
        len(unit_costs),
        _run_friedman_test(ranks) if has_friedman else None,
        run_pair_tests(list(combinations(ranked[order], 2)) if len(ranked) <= MAX_PAIRED_ALGORITHMS else []),
        run_pair_tests([(first, second) for first in reference for second in scored if second != first]),
    )


def _select_ranked_columns(comparison: Comparison, has_value: np.ndarray) -> Ints:
    """Return the indices of the algorithms to rank. Those in `incomplete_algorithms` must not drop any data set."""
    scored = has_value.any(axis=0)
    is_required = scored & np.array([name not in comparison.incomplete_algorithms for name in comparison.algorithms])
    covers = has_value[has_value[:, is_required].all(axis=1)].all(axis=0)
    ranked = is_required | (scored & covers)
    return np.flatnonzero(ranked if ranked.sum() > 1 else scored)


def _compute_tolerance(costs: Floats, min_magnitude: float) -> Floats:
    return _TIE_TOLERANCE * np.maximum(abs(costs), min_magnitude)


def _average_by_unit(values: Floats, units: Ints) -> Floats:
    """Average the rows of `values` that share an entry of `units`, ignoring NaN."""
    unique_units, rows = np.unique(units, return_inverse=True)
    if len(unique_units) == len(units):
        return values
    sums, counts = np.zeros((2, len(unique_units), values.shape[1]))
    np.add.at(sums, rows, np.nan_to_num(values))
    np.add.at(counts, rows, ~np.isnan(values))
    return sums / np.where(counts, counts, np.nan)


def _compute_ranks(values: Floats, tolerance: Floats) -> Floats:
    """Rank each row of `values` from 1, averaging the ranks of values equal within `tolerance`. NaN ranks last."""
    order = np.argsort(values, axis=1, kind="stable")
    values, tolerance = np.take_along_axis(values, order, 1), np.take_along_axis(tolerance, order, 1)
    starts = np.ones(values.shape, bool)
    starts[:, 1:] = ~(np.diff(values) <= np.maximum(tolerance[:, 1:], tolerance[:, :-1]))
    group = starts.cumsum() - 1
    positions = np.tile(np.arange(1, values.shape[1] + 1), len(values))
    mean_ranks = np.bincount(group, positions) / np.bincount(group)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, mean_ranks[group].reshape(values.shape), 1)
    return ranks


def _run_friedman_test(ranks: Floats) -> tuple[float, float] | None:
    from scipy.special import chdtrc

    n_algorithms = ranks.shape[1]
    centered = ranks - (n_algorithms + 1) / 2
    if not centered.any():
        return None
    # Dividing by the observed sum of squares corrects for ties.
    statistic = (n_algorithms - 1) * (centered.sum(axis=0) ** 2).sum() / (centered**2).sum()
    return float(statistic), float(chdtrc(n_algorithms - 1, statistic))


def _test_pairs(
    pairs: list[tuple[int, int]],
    names: list[str],
    costs: Floats,
    rounding_errors: Floats,
    units: Ints,
    min_magnitude: float,
) -> list[PairTest]:
    firsts, seconds = np.array(pairs).T
    differences = costs[:, seconds] - costs[:, firsts]
    tolerance = _compute_tolerance(np.maximum(abs(costs[:, firsts]), abs(costs[:, seconds])), min_magnitude)
    # A difference within the rounding error of a quoted number is no difference.
    differences[abs(differences) <= np.maximum(rounding_errors[:, firsts], rounding_errors[:, seconds])] = 0
    win_tie_loss = np.stack([differences > tolerance, abs(differences) <= tolerance, differences < -tolerance])
    differences, tolerance = _average_by_unit(differences, units).T, _average_by_unit(tolerance, units).T
    p, rank_sums = run_signed_rank_test(differences, tolerance)
    n_tested, n_untied = (~np.isnan(differences)).sum(axis=1), (abs(differences) > tolerance).sum(axis=1)
    fields = *win_tie_loss.sum(axis=1), p, _apply_holm_correction(p), rank_sums > 0, n_tested, n_untied
    rows = zip(firsts, seconds, *(values.tolist() for values in fields), strict=True)
    return [PairTest(names[first], names[second], *values) for first, second, *values in rows]


def run_signed_rank_test(differences: Floats, tolerance: Floats) -> tuple[Floats, Floats]:
    """Return the two-sided p-value and the signed rank sum for each row of `differences`."""
    is_nonzero = abs(differences) > tolerance
    ranks = np.where(is_nonzero, _compute_ranks(np.where(is_nonzero, abs(differences), np.nan), tolerance), 0)
    rank_sums = np.where(differences > 0, ranks, -ranks).sum(axis=1)
    p_values = [_compute_signed_rank_p(row[row > 0], abs(total)) for row, total in zip(ranks, rank_sums, strict=True)]
    return np.array(p_values), rank_sums


def _compute_signed_rank_p(ranks: Floats, rank_sum: float) -> float:
    """Return the probability that randomly signed `ranks` sum to at least `rank_sum` in absolute value."""
    if len(ranks) > MAX_EXACT_DIFFERENCES:
        return math.erfc(rank_sum / math.sqrt(2 * (ranks**2).sum()))
    subset_counts = _count_subset_sums(tuple(np.sort(2 * ranks).astype(int).tolist()))
    return min(1.0, 2 * int(subset_counts[int(ranks.sum() - rank_sum)]) / 2 ** len(ranks))


@lru_cache(maxsize=64)
def _count_subset_sums(doubled_ranks: tuple[int, ...]) -> Ints:
    """Return the cumulative count of subsets of `doubled_ranks` by sum. Doubling makes tied ranks integers."""
    subset_counts = np.zeros(sum(doubled_ranks) + 1, dtype=np.int64)
    subset_counts[0] = 1
    for step in doubled_ranks:
        subset_counts[step:] += subset_counts[:-step].copy()
    return subset_counts.cumsum()


def _apply_holm_correction(p: Floats) -> Floats:
    order = np.argsort(p, kind="stable")
    corrected = np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1.0)
