"""Validation and encoding of the arrays that users pass to a metric."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kmx.errors import KmxError
from kmx.records import OUTLIER, Floats, Ints


class UndefinedMetricError(KmxError):
    """Raised when a metric is undefined for the given labels. The message gives the reason.

    Examples
    --------
    >>> from kmx import metrics
    >>> try:
    ...     metrics.silhouette([[0], [1], [2]], [0, 0, 0])
    ... except metrics.UndefinedMetricError as error:
    ...     print(error)
    There is only one cluster.
    """


def to_points(X: ArrayLike) -> Floats:
    """Convert `X` to a C-contiguous 2-D float64 array. A 1-D input becomes one column."""
    try:
        points = np.ascontiguousarray(X, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise KmxError(f"X must be a numeric array; {error}.", "Give numeric columns only.") from error
    if points.ndim > 2 or not points.size:
        raise KmxError(f"X must be a non-empty 1-D or 2-D array; got shape {points.shape}.", "Give one row per sample.")
    return points.reshape(len(points), -1)


def validate_finite(points: Floats) -> None:
    if not (finite := np.isfinite(points)).all():
        row, column = np.argwhere(~finite)[0]
        raise KmxError(f"X must be finite; X[{row}, {column}] is {points[row, column]}.", "Drop or impute such values.")


def encode_labels(labels: Any, name: str, n_rows: int | None = None, *, keep_outliers: bool = True) -> Ints:
    """Encode `labels` of any type as small non-negative integers. With `keep_outliers`, -1 stays -1."""
    values = np.asarray(labels)
    if values.dtype.kind in "US" and not isinstance(labels, np.ndarray):
        # NumPy would convert the -1 of a mixed list to a string.
        values = np.asarray(labels, dtype=object)
    if values.shape[1:] == (1,):
        values = values[:, 0]
    if values.ndim != 1 or not len(values) or n_rows not in (None, len(values)):
        problem = f"{name} must have shape ({n_rows or 'n_samples'},); got {values.shape}."
        raise KmxError(problem, "Give one label per row.")
    if values.dtype.kind in "iub":
        if values.min() >= (OUTLIER if keep_outliers else 0) and values.max() <= len(values):
            return values.astype(np.int64, copy=False)
        codes = renumber_labels(values.astype(np.int64))[0]
    else:
        from pandas import factorize

        codes = factorize(values)[0].astype(np.int64)
        if codes.min() < 0:
            raise KmxError(f"{name}[{codes.argmin()}] is missing.", "Give that row a label, or drop it.")
    if keep_outliers:
        codes[values == ("-1" if values.dtype.kind == "U" else OUTLIER)] = OUTLIER
    return codes


def renumber_labels(labels: Ints) -> tuple[Ints, Ints]:
    """Return `labels` mapped in ascending order to consecutive integers from 0, and the count of each."""
    if labels.min() < 0 or labels.max() > 2 * len(labels):
        return np.unique(labels, return_inverse=True, return_counts=True)[1:]
    sizes = np.bincount(labels)
    if np.count_nonzero(sizes) == len(sizes):
        return labels, sizes
    is_used = sizes > 0
    return (is_used.cumsum() - 1)[labels], sizes[is_used]


def drop_outliers(labels: Ints, *arrays: Any) -> tuple[Any, ...]:
    """Return each of `arrays`, then `labels`, without the rows labeled OUTLIER."""
    is_inlier = labels != OUTLIER
    if np.count_nonzero(is_inlier) == len(is_inlier):
        return (*arrays, labels)
    if not is_inlier.any():
        raise UndefinedMetricError("Every row is an outlier.")
    return tuple(array[is_inlier] for array in (*arrays, labels))


def to_finite_float(value: float) -> float:
    """Return `value` as a Python float, or raise UndefinedMetricError if it overflowed."""
    if not math.isfinite(value):
        raise UndefinedMetricError("The values are too large to square.")
    return float(value)
