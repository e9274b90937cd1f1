"""Per-cluster statistics of one column in the file's units, with effect sizes.

Effect sizes use ranks, so they are invariant to units and robust to skew and outliers. Ranks come from a
stratified sample; the reported values come from all rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kmx.column_types import NUMERIC, ColumnType
from kmx.numeric.circular import compute_circular_means
from kmx.numeric.sampling import sample_stratified
from kmx.records import Floats, Ints

_SAMPLE_SIZE = 20_000
_MIN_SAMPLED_PER_CLUSTER = 50
_MIN_EFFECT_SIZE = 0.2

type Statistic = Literal["mean", "median", "share", "circular mean"]


@dataclass(frozen=True, eq=False)
class Variable:
    """A column to profile."""

    name: str
    role: Literal["feature", "class", "left out"]
    values: Floats
    """For each clustered row, a number or an index into `levels`; NaN if missing."""
    levels: Sequence[str] = ()
    unit: str = ""
    column_type: ColumnType = NUMERIC
    """Determines the statistic and its format, unless there are `levels`."""


@dataclass(frozen=True, eq=False)
class Breakdown:
    """A statistic of a numeric variable, or of one level of a categorical one, in each cluster."""

    variable: Variable
    level: str | None
    statistic: Statistic
    values: Floats
    overall: float
    effect_sizes: Floats
    """Cliff's delta of each cluster against the others, from -1 to 1."""
    variance_ratios: Floats
    """The rank variance within each cluster, divided by that of all rows."""
    importance: float
    """The between-cluster fraction of the rank variance."""
    dispersion: float
    """The interquartile range, or the standard deviation if that is 0."""

    @property
    def name(self) -> str:
        return self.variable.name if self.level is None else f"{self.variable.name}: {self.level}"

    @cached_property
    def directions(self) -> Floats:
        """For each cluster, 1 if it is clearly above the others, -1 if clearly below, and otherwise 0."""
        # The effect size must have the sign of the reported difference, or the description would contradict it.
        is_consistent = self.effect_sizes * (self.values - self.overall) > 0
        return np.sign(self.effect_sizes) * (is_consistent & (abs(self.effect_sizes) >= _MIN_EFFECT_SIZE))


class StratifiedSample:
    """An equal number of rows from each cluster in `members`, with inverse sampling weights."""

    def __init__(self, labels: Ints, members: list[Ints], *, allows_medians: bool = True) -> None:
        self._allows_medians = allows_medians
        self._labels, self._members, self._k = labels, members, len(members)
        self.clusters = sample_stratified(members, 0, max(_MIN_SAMPLED_PER_CLUSTER, _SAMPLE_SIZE // max(1, self._k)))
        self._indices = np.concatenate([np.empty(0, np.int64), *self.clusters])
        weights = [len(rows) / len(sampled) for rows, sampled in zip(members, self.clusters, strict=True)]
        self._weights = np.array(weights)[labels[self._indices]]

    def compute_breakdowns(self, variable: Variable) -> list[Breakdown]:
        """Return one breakdown for each level of `variable`, or at most one if it is numeric."""
        if variable.levels:
            return list(self._summarize_levels(variable))
        summarize = self._summarize_angles if variable.column_type.period else self._summarize_numbers
        return list(summarize(variable))

    def _factorize_values(self, variable: Variable) -> tuple[Floats, Ints, Ints, Floats]:
        """Return the sampled distinct values of `variable`, and the code, label and weight of each non-missing row."""
        values = variable.values[self._indices]
        is_observed = ~np.isnan(values)
        unique, codes = np.unique(values[is_observed], return_inverse=True)
        return unique, codes, self._labels[self._indices[is_observed]], self._weights[is_observed]

    def _summarize_levels(self, variable: Variable) -> Iterator[Breakdown]:
        is_observed, n_levels = ~np.isnan(variable.values), len(variable.levels)
        cells = (self._labels[is_observed] + 1) * n_levels + variable.values[is_observed].astype(np.int64)
        counts = np.bincount(cells, minlength=(self._k + 1) * n_levels).reshape(-1, n_levels)
        totals, counts = counts.sum(axis=0), counts[1:]
        sizes = counts.sum(axis=1)
        for level in np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]:
            fractions, overall = _divide_or_nan(counts[:, level], sizes), totals[level] / totals.sum()
            other_fractions = _divide_or_nan(totals[level] - counts[:, level], totals.sum() - sizes)
            between_variance = np.nansum(sizes * (fractions - overall) ** 2) / totals.sum()
            importance = between_variance / (overall * (1 - overall) or 1)
            effect_sizes, name = np.nan_to_num(fractions - other_fractions), variable.levels[level]
            yield Breakdown(variable, name, "share", fractions, overall, effect_sizes, np.ones(self._k), importance, 1)

    def _summarize_angles(self, variable: Variable) -> Iterator[Breakdown]:
        """Summarize a cyclic `variable`. An effect size is how much more a cluster than the others is at its mean."""
        is_observed, period = ~np.isnan(variable.values), variable.column_type.period
        column, bins = variable.values[is_observed], self._labels[is_observed] + 1
        if not len(column):
            return
        means = compute_circular_means(column, bins, self._k + 1, period)[1:]
        overall = float(compute_circular_means(column, np.zeros_like(bins), 1, period)[0])
        points = np.exp(2j * np.pi * column / period)
        sizes = np.bincount(bins, minlength=self._k + 1)[1:]
        sums = (np.bincount(bins, points.real, self._k + 1) + 1j * np.bincount(bins, points.imag, self._k + 1))[1:]
        concentrations, variance = _divide_or_nan(abs(sums), sizes), 1 - abs(points.mean()) ** 2
        if variance < 1e-12 and self._k > 1:
            return
        others = _divide_or_nan(((points.sum() - sums) * np.exp(-1j * np.angle(sums))).real, len(column) - sizes)
        effect_sizes = np.nan_to_num(np.clip((concentrations - others) / np.sqrt(2 * max(variance, 1e-12)), 0, 1))
        ratios = np.nan_to_num((1 - concentrations**2) / max(variance, 1e-12), nan=1)
        importance, dispersion = 1 - float(ratios @ sizes / sizes.sum()), period * np.sqrt(variance) / 4
        yield Breakdown(variable, None, "circular mean", means, overall, effect_sizes, ratios, importance, dispersion)

    def _summarize_numbers(self, variable: Variable) -> Iterator[Breakdown]:
        unique, codes, labels, weights = self._factorize_values(variable)
        if len(unique) < (2 if self._k > 1 else 1):
            return
        counts = np.bincount(codes, weights)
        total = counts.sum()
        # Midranks, scaled to the range -1 to 1.
        ranks = ((2 * counts.cumsum() - counts) / total - 1)[codes]
        sizes = np.bincount(labels, weights, self._k)
        mean_ranks = _divide_or_nan(np.bincount(labels, weights * ranks, self._k), sizes)
        within_squares = np.bincount(labels, weights * (ranks - mean_ranks[labels]) ** 2, self._k)
        variance = (weights * ranks**2).sum() / total or 1
        q1, median, q3 = unique[np.searchsorted(counts.cumsum(), total * np.array([0.25, 0.5, 0.75]))]

        column = np.ascontiguousarray(variable.values)
        is_observed = ~np.isnan(column)
        bins, centered = self._labels[is_observed] + 1, column[is_observed] - median
        overall = median + centered.mean()
        values = median + _divide_or_nan(*(np.bincount(bins, w, self._k + 1)[1:] for w in (centered, None)))
        statistic: Statistic = "mean"
        if (
            set(unique[:3].tolist()) == {0, 1}
            and not variable.unit
            and variable.column_type.name in ("numeric", "binary")
        ):
            statistic = "share"
        elif self._allows_medians and len(unique) > 10 and 0 < q3 - q1 < 2 * abs(overall - median):
            # The mean of a heavy-tailed column is not representative.
            groups = (column[rows[is_observed[rows]]] for rows in self._members)
            medians = np.array([np.median(group) if len(group) else np.nan for group in groups])
            overall_median = np.median(column[is_observed])
            # Equal medians, and a median at a floor such as 0, hide differences that the means show.
            if len(np.unique(medians)) == self._k and min(np.nanmin(medians), overall_median) > unique[0]:
                statistic, overall, values = "median", overall_median, medians
        effect_sizes = np.nan_to_num(_divide_or_nan(mean_ranks * total, (total - sizes).round(6)))
        ratios = np.where((sizes > 2) & (self._k > 1), _divide_or_nan(within_squares, sizes) / variance, 1)
        importance, dispersion = 1 - within_squares.sum() / total / variance, float(q3 - q1 or centered.std())
        yield Breakdown(variable, None, statistic, values, float(overall), effect_sizes, ratios, importance, dispersion)


def _divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> Floats:
    return np.divide(numerator, denominator, out=np.full(len(numerator), np.nan), where=denominator > 0)
