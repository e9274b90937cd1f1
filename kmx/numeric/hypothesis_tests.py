"""Hypothesis tests on columns: multimodality, dependence and normality. Each returns p-values."""

import numpy as np
from scipy.special import betainc, chdtrc, ndtr

from kmx.numeric.indicators import find_exclusive_indicators
from kmx.records import Floats

_MIN_MODE_ROWS = 8
_MAX_BINS, _MIN_CELL_ROWS = 4, 8
_MARDIA_AXES = 6


def compute_unimodality_p_values(X: Floats) -> Floats:
    """Return for each column of `X`, which must have no ties, the p-value of having a single mode.

    In a uniform sample, the least favorable unimodal one, the widths of two runs of consecutive values have a
    beta-distributed ratio. Each run is compared with the narrowest runs on both its sides, at several lengths.
    """
    ordered, row_count = np.sort(X.T, axis=1), len(X)
    p_values, mode_rows = np.ones(X.shape[1]), _MIN_MODE_ROWS
    while 2 * mode_rows + 1 < row_count:
        widths = ordered[:, mode_rows:] - ordered[:, :-mode_rows]
        left = np.minimum.accumulate(widths, axis=1)
        right = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
        for gap_rows in (1, mode_rows // 4, mode_rows):
            if (count := row_count - 2 * mode_rows - gap_rows) > 0:
                gaps = ordered[:, mode_rows + gap_rows :][:, :count] - ordered[:, mode_rows:][:, :count]
                modes = np.maximum(left[:, :count], right[:, -count:]) + 1e-300
                tails = betainc(mode_rows, gap_rows, (modes / (modes + gaps)).min(axis=1))
                p_values = np.minimum(p_values, tails * row_count / gap_rows * (row_count / mode_rows))
        mode_rows *= 2
    return p_values


def compute_independence_p_values(X: Floats) -> Floats:
    """Return for each column of `X` the p-value of being independent of every other column.

    The statistics are the correlations between polynomials of the columns' ranks. The
    largest finds one strong dependence, and the sum of the linear ones many weak ones.
    """
    row_count, width = X.shape
    degree = int(np.clip(np.sqrt(row_count / _MIN_CELL_ROWS), 2, _MAX_BINS)) - 1
    scores = np.stack([_compute_rank_polynomials(column, degree) for column in X.T], axis=1)
    is_tested = ~np.eye(width, dtype=bool) & ~find_exclusive_indicators(X)
    linear = (row_count - 1) * (scores[0] @ scores[0].T) ** 2 * is_tested
    total = sum((first @ second.T) ** 2 for first in scores for second in scores) * (row_count - 1) * is_tested
    counts = np.maximum(is_tested.sum(axis=1), 1)
    strongest = np.minimum(chdtrc(1, linear.max(axis=1)), chdtrc(degree * degree, total.max(axis=1)))
    return np.minimum(1, 3 * np.minimum(counts * strongest, chdtrc(counts, linear.sum(axis=1))))


def _compute_rank_polynomials(column: Floats, degree: int) -> Floats:
    """Return orthonormal polynomials of the ranks of `column`, with zeros beyond what its levels allow."""
    _, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks, count = (counts.cumsum() - counts / 2)[inverse] / len(column) - 0.5, min(degree, len(counts) - 1)
    polynomials = np.zeros((degree, len(column)))
    polynomials[:count] = np.linalg.qr(np.vander(ranks, count + 1, increasing=True))[0].T[1:]
    return polynomials


def compute_normality_p_value(X: Floats, components: Floats) -> float:
    """Return the p-value that `X`, whose principal `components` are given, is one Gaussian or has heavier tails.

    Clusters show as skewness or as light tails: in a column, in a component, or jointly (Mardia 1970).
    """
    row_count = len(X)
    values = np.hstack([components, X])
    values = values[:, values.std(axis=0) > 0]
    values = (values - values.mean(axis=0)) / values.std(axis=0)
    # Heavy tails inflate the variance of the skewness, so that is estimated from its influence function.
    influence = values * (values * values - 3)
    skewness = row_count * influence.mean(axis=0) ** 2 / np.maximum(influence.var(axis=0), 6)
    # The logarithm makes the lower tail of the kurtosis nearly normal.
    lightness = np.log((values * values * values * values).mean(axis=0) / 3) * np.sqrt(row_count * 9 / 24)
    leading = np.linalg.qr(values[:, : min(components.shape[1], _MARDIA_AXES)])[0] * np.sqrt(row_count)
    count, radii = leading.shape[1], (leading * leading).sum(axis=1)
    third = (leading[:, :, None] * leading[:, None, :]).reshape(row_count, -1).T @ leading / row_count
    inflation = max(1, (radii**3).mean() / (count * (count + 2) * (count + 4)))
    p_values = (
        len(skewness) * chdtrc(1, skewness.max()),
        len(lightness) * ndtr(lightness.min()),
        chdtrc(count * (count + 1) * (count + 2) / 6, row_count * (third * third).sum() / 6 / inflation),
    )
    return float(min(1, 3 * min(p_values)))
