"""Scaling selected from the distribution of each column."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kmx.numeric.sampling import sample_by_hash
from kmx.preprocessing._base import Transformer, format_columns, get_column_names, get_numeric_mask
from kmx.preprocessing._relevance import (
    UNRELATED_WEIGHT,
    Mask,
    compute_correlations,
    compute_discrete_weights,
    count_copies,
    find_unrelated_columns,
)
from kmx.preprocessing.encode import OneHotEncoder
from kmx.records import Dataset, Floats

MAX_SHARED_UNIT_RANGE_RATIO = 3.0
"""Columns whose ranges differ by a smaller factor are assumed to have the same unit."""
MIN_LOG_SKEWNESS, TARGET_SKEWNESS = 1.0, 0.5
TAIL_THRESHOLD = 4.0
"""In standard deviations. Beyond it, distances grow only as their logarithm."""
MAX_DISCRETE_VALUES = 3
"""A column with at most this many distinct values is discrete."""
DISCRETE_RANGE = 2.0
"""The range at which a balanced binary column has a standard deviation of 1."""
MAX_ORDINAL_VALUES = 8
"""A column with at most this many distinct values is never log-scaled."""
_LOG_ORIGIN_ROWS = 5
_MAX_SAMPLE_ROWS = 20_000
_MAX_CORRELATED_COLUMNS = 2_000
_COORDINATE = re.compile(r"[xyz]|lat(itude)?|lon(g|gitude)?|lng|easting|northing", re.IGNORECASE)


class AutoScaler(Transformer):
    """Standardize columns in different units, with log scaling and tail compression. Columns in one unit are kept.

    A discrete feature is weighted by its correlation with other features, so that it does not form clusters alone.
    Copies of a column share one weight, and columns that are unrelated to evident clusters get a low one.
    """

    def __init__(self, emphasized: Sequence[int] = ()) -> None:
        """The columns in `emphasized`, which the user weights up, are never weighted down."""
        self._emphasized = emphasized
        self.encoder = OneHotEncoder()

    def fit(self, dataset: Dataset) -> None:
        # The sample is ordered by value, so that no sum depends on the row order.
        sample = replace(dataset, X=dataset.X[sample_by_hash(dataset.X, _MAX_SAMPLE_ROWS)])
        minima, ranges = dataset.X.min(axis=0), np.ptp(dataset.X, axis=0)
        is_grouped = np.isin(np.arange(len(ranges)), [j for group in dataset.coordinate_groups for j in group])
        numeric = np.flatnonzero(get_numeric_mask(dataset) & (ranges > 0) & ~is_grouped)
        ordered = np.sort((sample.X[:, numeric] - minima[numeric]) / ranges[numeric], axis=0)
        n_values = 1 + np.count_nonzero(np.diff(ordered, axis=0), axis=0)
        is_discrete = n_values <= MAX_DISCRETE_VALUES
        # Winsorize, so that a few extreme values do not determine the skewness or the standard deviation.
        n_extreme = len(ordered) // 200
        winsorized = ordered.clip(ordered[n_extreme], ordered[-1 - n_extreme])
        winsorized = np.where(winsorized[0] < winsorized[-1], winsorized, ordered)
        is_skewed = (_compute_skewness(winsorized) > MIN_LOG_SKEWNESS) & (n_values > MAX_ORDINAL_VALUES)

        n_columns = dataset.X.shape[1]
        self.offset_, self.scale_, self.mean_ = np.zeros(n_columns), np.ones(n_columns), np.zeros(n_columns)
        self.multiplier_, self.is_log_scaled_ = np.ones(n_columns), np.zeros(n_columns, dtype=bool)
        self.is_standardized_ = np.zeros(n_columns, dtype=bool)
        names = [get_column_names(dataset)[j] for j in numeric.tolist()]
        are_coordinates = len(names) > 1 and all(_COORDINATE.fullmatch(name.strip()) for name in names)
        # Negative values show that the columns are already logarithms or differences.
        needs_logarithms = is_skewed & (minima[numeric] >= 0)
        has_shared_unit = are_coordinates or (
            bool(names) and _has_shared_unit(ranges[numeric], winsorized.std(axis=0), needs_logarithms)
        )
        # A common scale preserves distance ratios. It is needed beside other columns and where squares would overflow.
        if has_shared_unit and (dataset.categories or is_grouped.any() or not 1e-100 < ranges.max() < 1e100):
            # Sorted, so that the last digits do not follow the order of the columns.
            self.scale_[numeric] = np.sort(winsorized.std(axis=0) * ranges[numeric]).mean() or 1
        elif not has_shared_unit:
            for j, values, code, skewed in zip(numeric.tolist(), winsorized.T, is_discrete, is_skewed, strict=True):
                self._fit_column(j, values, minima[j], ranges[j], is_discrete=code, is_skewed=skewed)
        for group in map(list, dataset.coordinate_groups):
            self.scale_[group] = np.sqrt(sample.X[:, group].var(axis=0).sum()) or 1
        self.encoder.fit(dataset)
        discrete = [*numeric[is_discrete & (not has_shared_unit)].tolist(), *dataset.categories]
        continuous = [] if are_coordinates else numeric[~is_discrete].tolist()
        has_measurements = is_grouped.any() or len(discrete) < len(numeric) + len(dataset.categories)
        unrelated = self._fit_feature_weights(sample, discrete if has_measurements else [], continuous)
        clauses = self._describe_scaling(dataset, numeric, has_shared_unit)
        if discrete:
            names_text = format_columns(dataset, sorted(discrete))
            weighted = f"weighted {names_text} by correlation with the other columns"
            clauses.append(weighted if has_measurements else f"gave {names_text} equal weight as categories")
        if unrelated:
            clauses.append(f"gave little weight to {format_columns(dataset, unrelated)} (unrelated to the clusters)")
        if constant := np.flatnonzero(get_numeric_mask(dataset) & (ranges == 0)).tolist():
            clauses.append(f"found no variation in {format_columns(dataset, constant)}")
        text = "; ".join(clauses)
        self.description_ = f"{text[0].upper()}{text[1:]}." if text else ""

    def _fit_column(
        self, j: int, values: Floats, minimum: float, value_range: float, *, is_discrete: bool, is_skewed: bool
    ) -> None:
        """Fit column `j` from its sorted `values`, which are normalized to [0, 1] by `minimum` and `value_range`.

        Only means and deviations are stored, since an extreme in a saved model would disclose one row's value.
        """
        if is_skewed:
            origin = values[:_LOG_ORIGIN_ROWS].mean()
            # A scale below the step of a count would open a gap between its lowest two values.
            step = np.diff(np.unique(values)[:3]).min()
            scale = max(1 / _select_log_factor(np.maximum(values - origin, 0)), step)
            logarithms = np.copysign(np.log1p(np.abs(values - origin) / scale), values - origin)
            self.mean_[j], self.multiplier_[j], self.is_log_scaled_[j] = logarithms.mean(), 1 / logarithms.std(), True
        else:
            origin, scale = values.mean(), values.std()
            self.multiplier_[j] = DISCRETE_RANGE * scale if is_discrete else 1
        self.offset_[j], self.scale_[j] = minimum + origin * value_range, scale * value_range
        self.is_standardized_[j] = not is_discrete

    def _fit_feature_weights(self, sample: Dataset, discrete: list[int], continuous: list[int]) -> list[int]:
        """Weight the `discrete` and `continuous` columns of `sample`, and return the unrelated ones of the latter."""
        self.feature_weights_ = np.ones(1)
        sources = self.encoder.get_source_columns(sample.X.shape[1])
        weights, is_unrelated = np.ones(len(sources)), np.zeros(len(sources), dtype=bool)
        is_standardized: Mask = self.is_standardized_[sources]
        if len(sources) <= _MAX_CORRELATED_COLUMNS:
            X = self.transform(sample).X
            if discrete or is_standardized.any():
                correlations, is_discrete = compute_correlations(X, sources), np.isin(sources, discrete)
                weights[is_discrete] = compute_discrete_weights(correlations, sources)[is_discrete]
                weights[is_standardized] = count_copies(correlations)[is_standardized] ** -0.5
            is_unrelated = find_unrelated_columns(X, np.isin(sources, continuous))
        is_emphasized = np.isin(sources, self._emphasized)
        is_unrelated &= ~is_emphasized
        weights[is_unrelated], weights[is_emphasized] = UNRELATED_WEIGHT, 1
        self.feature_weights_ = weights * np.where(np.isin(sources, list(sample.categories)), DISCRETE_RANGE, 1)
        return sources[is_unrelated].tolist()

    def transform(self, dataset: Dataset) -> Dataset:
        X = dataset.X
        if self.offset_.any() or (self.scale_ != 1).any() or (self.multiplier_ != 1).any():
            X = (X - self.offset_) / self.scale_
            for j in np.flatnonzero(self.is_log_scaled_):
                X[:, j] = np.copysign(np.log1p(np.abs(X[:, j])), X[:, j])
            X -= self.mean_
            X *= self.multiplier_
            is_tail = ((X > TAIL_THRESHOLD) | (X < -TAIL_THRESHOLD)) & self.is_standardized_
            X[is_tail] = np.copysign(TAIL_THRESHOLD + np.log1p(np.abs(X[is_tail]) - TAIL_THRESHOLD), X[is_tail])
        dataset = replace(dataset, X=X)
        if dataset.categories:
            dataset = self.encoder.transform(dataset)
        return dataset if (self.feature_weights_ == 1).all() else replace(dataset, X=dataset.X * self.feature_weights_)

    def _describe_scaling(self, dataset: Dataset, numeric: np.ndarray, has_shared_unit: bool) -> list[str]:
        clauses = []
        if has_shared_unit and len(numeric) > 1:
            clauses.append(f"kept the scale of {format_columns(dataset, numeric)} (similar ranges)")
        if self.is_log_scaled_.any():
            clauses.append(
                f"took logarithms of {format_columns(dataset, np.flatnonzero(self.is_log_scaled_))} for skew"
            )
        if self.is_standardized_.any():
            clauses.append(f"scaled {format_columns(dataset, np.flatnonzero(self.is_standardized_))} to unit variance")
        return clauses

    def describe_fit(self) -> str:
        return self.description_


def _has_shared_unit(ranges: Floats, relative_deviations: Floats, is_skewed: Mask) -> bool:
    variances = (relative_deviations * ranges / ranges.max()) ** 2
    # Among many columns, such as pixels or genes, a few ranges may differ if no column dominates the variance.
    max_range = np.quantile(ranges, 0.9) if variances.max() < 0.1 * variances.sum() else ranges.max()
    return bool(
        max_range < MAX_SHARED_UNIT_RANGE_RATIO * np.quantile(ranges, 0.2, method="lower") and is_skewed.mean() < 0.8
    )


def _compute_skewness(X: Floats) -> Floats:
    centered = X - X.mean(axis=0)
    squares = centered * centered
    return (squares * centered).mean(axis=0) / (squares.mean(axis=0) ** 1.5 + 1e-300)


def _select_log_factor(values: Floats) -> float:
    """Return the smallest `b`, up to a limit, for which `log(1 + b * values)` is nearly symmetric."""
    log_factors = 2.0 ** np.arange(-2, 6) / values.mean()
    return float(
        next((b for b in log_factors if _compute_skewness(np.log1p(values * b)) < TARGET_SKEWNESS), log_factors[-1])
    )


TRANSFORMER = AutoScaler
