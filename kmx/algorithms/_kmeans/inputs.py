"""Removal of zero-weight rows before a fit, and their labels afterwards."""

import numpy as np

from kmx.numeric.assignment.points import Points, find_nearest_centers
from kmx.numeric.assignment.state import FloatMatrix
from kmx.records import Floats, Ints


def prepare_points(X: FloatMatrix, weights: Floats | None, k: int, *, is_spherical: bool = False) -> Points:
    """Return the rows of `X` with positive `weights`, validating that at least `k` are distinct."""
    if weights is not None and not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]
    points = Points(X, None if weights is None or (weights == 1).all() else weights, k=k, is_spherical=is_spherical)
    points.validate_distinct_rows(k)
    return points


def expand_labels(X: FloatMatrix, weights: Floats | None, labels: Ints, centers: Floats) -> Ints:
    """Extend `labels` to all rows of `X` by assigning each zero-weight row to the nearest of `centers`."""
    if weights is None or weights.all():
        return labels
    expanded = np.empty(len(X), np.int64)
    expanded[weights > 0], expanded[weights == 0] = labels, find_nearest_centers(X[weights == 0], centers)[0]
    return expanded
