"""Weights that keep unrelated and repeated columns from deciding the clusters."""

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.hypothesis_tests import compute_independence_p_values, compute_unimodality_p_values
from kmx.numeric.indicators import find_exclusive_indicators
from kmx.numeric.jitter import compute_jitter
from kmx.numeric.sampling import compute_column_order
from kmx.records import Floats, Ints

type Mask = NDArray[np.bool_]

MIN_DISCRETE_WEIGHT, FULL_WEIGHT_CORRELATION = 0.1, 0.5
"""A discrete feature's weight is proportional to its maximum correlation with another feature, within these bounds."""
UNRELATED_WEIGHT = 0.05
_SIGNIFICANCE_LEVEL = 0.002
_MIN_COPY_CORRELATION = 0.9999
_MAX_TESTED_ROWS, _MAX_TESTED_COLUMNS = 2_000, 300


def compute_correlations(X: Floats, sources: Ints) -> Floats:
    """Return the absolute correlations of the columns of `X`, with 0 for two that encode one of the `sources`."""
    centered = X - X.mean(axis=0)
    centered /= np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
    # Rounded, since the last digits depend on the column order.
    return (np.abs(centered.T @ centered) * ((sources != sources[:, None]) & ~find_exclusive_indicators(X))).round(6)


def compute_discrete_weights(correlations: Floats, sources: Ints) -> Floats:
    """Return for each column the weight that the largest of the `correlations` of its source earns."""
    largest = np.zeros(sources.max() + 1)
    np.maximum.at(largest, sources, correlations.max(axis=1))
    return np.clip(largest[sources] / FULL_WEIGHT_CORRELATION, MIN_DISCRETE_WEIGHT, 1)


def count_copies(correlations: Floats) -> Ints:
    """Return for each column how many columns, itself included, hold the same quantity in some unit."""
    return 1 + np.count_nonzero(correlations > _MIN_COPY_CORRELATION, axis=1)


def find_unrelated_columns(X: Floats, is_continuous: Mask) -> Mask:
    """Return the columns in `is_continuous` that have one mode and are independent of the other columns of `X`.

    Such a column says nothing about clusters. None is returned unless another column has several modes, since
    without that evidence of clusters every column counts for a segmentation.
    """
    is_unrelated = np.zeros(X.shape[1], dtype=bool)
    if is_continuous.sum() > 1 and X.shape[1] <= _MAX_TESTED_COLUMNS:
        X, order = X[:_MAX_TESTED_ROWS], compute_column_order(X)
        tested = order[is_continuous[order]]
        p_values = compute_unimodality_p_values(X[:, tested] + compute_jitter(X[:, tested]))
        if p_values.min() < _SIGNIFICANCE_LEVEL:
            is_independent = compute_independence_p_values(X)[tested] > _SIGNIFICANCE_LEVEL
            is_unrelated[tested] = is_independent & (p_values > 5 * _SIGNIFICANCE_LEVEL)
    return is_unrelated
