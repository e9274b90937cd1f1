"""Validation that the input rows differ enough to be clustered."""

import numpy as np

from kmx.errors import KmxError
from kmx.formatting.phrases import format_count
from kmx.records import Floats

MIN_FEATURE_RANGE = 1e-140


def build_underflow_error() -> KmxError:
    problem = f"The rows of X differ by too little to square; expected differences above {MIN_FEATURE_RANGE:g}."
    return KmxError(problem, "Scale the columns, as --scale minmax does.")


def build_too_few_distinct_error(k: int, n_distinct: int, n_rows: int) -> KmxError:
    # scikit-learn's checks look for "n_samples".
    problem = f"Cannot make {k} clusters from {format_count(n_distinct, 'distinct row')} (n_samples={n_rows})."
    return KmxError(problem, f"Set the number of clusters to at most {n_distinct}.")


def validate_feature_range(X: Floats) -> None:
    """Raise KmxError if the rows of `X` differ, but by so little that all squared distances underflow to 0."""
    # Comparing the first and last rows almost always avoids the full scan.
    if np.abs(X[-1] - X[0]).max() <= MIN_FEATURE_RANGE and 0 < np.ptp(X, axis=0).max() <= MIN_FEATURE_RANGE:
        raise build_underflow_error()
