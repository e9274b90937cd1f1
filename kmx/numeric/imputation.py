"""Imputation of missing values from the micro-cluster that is nearest in the observed columns."""

from typing import NamedTuple, Self

import numpy as np

from kmx.numeric.bisection import split_rows
from kmx.numeric.sampling import compute_column_order, group_by_cluster, sample_by_hash
from kmx.records import Floats

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS, _MAX_SAMPLE_VALUES = 200, 2000, 200_000
_ROWS_PER_PROTOTYPE, _MIN_PROTOTYPE_ROWS = 8, 4
_DONOR_COUNT = 7
_MAX_SCORE = 5.0
_BLOCK_ROWS = 1024


class PrototypeImputer(NamedTuple):
    """The `prototypes` are the centers of micro-clusters. Distances use the scores `(X - centers) / scales`."""

    centers: Floats
    scales: Floats
    prototypes: Floats

    @classmethod
    def fit(cls, X: Floats) -> Self:
        """Learn the prototypes from a sample of `X`, which may hold NaN."""
        sample = X[sample_by_hash(X, count_imputation_rows(X.shape[1]))]
        # Rounding errors must not depend on the order of the columns.
        order = compute_column_order(sample)
        sample = sample[:, order]
        centers = np.nan_to_num(_compute_medians(sample))
        deviations = np.abs(np.nan_to_num(sample - centers))
        scales = np.where(deviations.any(axis=0), 1.25 * (deviations / len(sample)).sum(axis=0), 1.0)
        imputer = cls(centers, scales, centers[None])
        if np.isnan(sample).any():
            sample = imputer._impute_from_donors(sample)
        labels = split_rows(imputer._standardize(sample), len(sample) // _ROWS_PER_PROTOTYPE)
        groups = group_by_cluster(np.arange(len(sample)), labels, int(labels.max()) + 1)
        # A mean would add levels to a quantized column, so that takes the median.
        is_quantized = np.count_nonzero(np.diff(np.sort(sample, axis=0), axis=0), axis=0) < len(sample) / 4
        # The center of very few rows would disclose them in a saved model.
        blocks = [sample[rows] for rows in groups if len(rows) >= _MIN_PROTOTYPE_ROWS]
        prototypes = [
            np.where(is_quantized, _compute_medians(block), (block / len(block)).sum(axis=0)) for block in blocks
        ]
        return cls(*(part[..., order.argsort()] for part in (centers, scales, np.array(prototypes or [centers]))))

    def transform(self, X: Floats) -> Floats:
        """Return `X` without NaN. It is copied only if it has any."""
        incomplete = np.flatnonzero(np.isnan(X).any(axis=1))
        if len(incomplete):
            X, prototypes = X.copy(), self._standardize(self.prototypes)
            for start in range(0, len(incomplete), _BLOCK_ROWS):
                rows = incomplete[start : start + _BLOCK_ROWS]
                nearest = _compute_partial_distances(self._standardize(X[rows]), prototypes).argmin(axis=1)
                X[rows] = np.where(np.isnan(X[rows]), self.prototypes[nearest], X[rows])
        return X

    def _standardize(self, X: Floats) -> Floats:
        with np.errstate(over="ignore"):
            scores = (X - self.centers) / self.scales
        # Extreme values are compressed, not clipped, so that a distant group keeps its own prototypes.
        return _MAX_SCORE * np.arcsinh(scores.clip(-1e100, 1e100) / _MAX_SCORE)

    def _impute_from_donors(self, sample: Floats) -> Floats:
        """Return `sample` with each NaN replaced by the median of the nearest rows that have a value."""
        scores, imputed = self._standardize(sample), sample.copy()
        incomplete = np.flatnonzero(np.isnan(sample).any(axis=1))
        distances = _compute_partial_distances(scores[incomplete], scores)
        for column in np.flatnonzero(np.isnan(sample).any(axis=0)):
            is_missing = np.isnan(sample[:, column])
            donors = np.flatnonzero(~is_missing)
            imputed[is_missing, column] = self.centers[column]
            if len(donors) > _DONOR_COUNT:
                nearest = distances[is_missing[incomplete]][:, donors].argpartition(_DONOR_COUNT)[:, :_DONOR_COUNT]
                imputed[is_missing, column] = _compute_medians(sample[donors[nearest.T], column])
        return imputed


def count_imputation_rows(column_count: int) -> int:
    """Return the largest number of rows from which prototypes of `column_count` columns are learned."""
    return int(np.clip(_MAX_SAMPLE_VALUES // column_count, _MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS))


def _compute_medians(X: Floats) -> Floats:
    """Return the lower median of each column of `X`, ignoring NaN. It is a value that occurs, so codes stay codes."""
    counts = np.count_nonzero(~np.isnan(X), axis=0)
    return np.sort(X, axis=0)[np.maximum(counts - 1, 0) // 2, np.arange(X.shape[1])]


def _compute_partial_distances(queries: Floats, rows: Floats) -> Floats:
    """Return the mean squared differences over the columns that each of `queries` has.

    A value that one of `rows` lacks counts as the expected squared difference of two unrelated scores.
    """
    has_query, has_row = ~np.isnan(queries) * 1.0, ~np.isnan(rows)
    queries, filled = np.nan_to_num(queries), np.nan_to_num(rows)
    sums = (queries * queries) @ has_row.T - 2 * queries @ filled.T + has_query @ np.where(has_row, rows * rows, 2).T
    # Rounding keeps ties between equally near rows independent of the order of the columns.
    return (sums / np.maximum(has_query.sum(axis=1, keepdims=True), 1)).round(9)
