"""Projection of rows to two dimensions for plotting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kmx.numeric.pca import compute_principal_axes
from kmx.numeric.sampling import group_by_cluster, sample_stratified
from kmx.records import Floats, Ints

_MIN_ROWS_PER_CLASS = 20
_MAX_FITTED_VALUES = 250_000
_MIN_FITTED_ROWS = 300


@dataclass(frozen=True)
class Projection:
    """2-D points: one feature against the row number, two features unchanged, or a PCA projection."""

    points: Floats
    x_label: str
    y_label: str
    origin: Floats
    basis: Floats | None
    """Shape (n_features, 2); None for one feature."""


def sample_rows(n_rows: int, max_rows: int, labels: NDArray[np.integer] | None = None) -> Ints:
    """Return the sorted indices of a deterministic sample of about `max_rows` rows, stratified by `labels`."""
    # Shuffling keeps the systematic sample from aliasing with a periodic row order.
    strata = [np.random.RandomState(0).permutation(n_rows)]
    if labels is not None:
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) <= max_rows:
            strata = group_by_cluster(strata[0], class_indices, len(classes))
    min_per_stratum = min(_MIN_ROWS_PER_CLASS, max_rows // len(strata))
    return np.sort(np.concatenate(sample_stratified(strata, max_rows, min_per_stratum)))


def project_rows(X: Floats, rows: Ints, feature_names: Sequence[str]) -> Projection:
    """Project `X[rows]` to two dimensions, with axis labels from `feature_names` or the explained variance."""
    n_features = X.shape[1]
    names = [*feature_names[:2]] or ["column 1", "column 2"]
    if n_features == 1:
        return Projection(np.column_stack([X[rows], rows + 1]), names[0], "row", np.zeros(1), None)
    if n_features == 2:
        return Projection(X[rows], names[0], names[1], np.zeros(2), np.eye(2))
    n_fitted = max(_MIN_FITTED_ROWS, _MAX_FITTED_VALUES // n_features)
    fitted = X[rows[sample_rows(len(rows), n_fitted)]].astype(np.float64)
    origin = fitted.mean(axis=0)
    # Two rows of zeros leave the axes unchanged and guarantee that two exist, even for a single row.
    centered = np.vstack([fitted - origin, np.zeros((2, n_features))])
    basis, singular_values = compute_principal_axes(centered, 2)
    ratios = (singular_values / (math.hypot(*singular_values) or 1.0)) ** 2
    x_label, y_label = (f"principal component {i + 1} ({ratios[i]:.1%} of variance)" for i in range(2))
    return Projection((X[rows] - origin) @ basis, x_label, y_label, origin, basis)
