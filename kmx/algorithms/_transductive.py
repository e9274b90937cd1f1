"""Input validation and nearest-row prediction for the baselines."""

import numpy as np

from kmx.errors import KmxError
from kmx.numeric.assignment.points import MAX_MAGNITUDE
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.normalization import normalize_rows
from kmx.numeric.validation import validate_feature_range
from kmx.records import Floats, Ints

SCIPY_METRICS = {"l1": "cityblock", "l2": "euclidean", "manhattan": "cityblock"}
"""SciPy's names for the metrics that scikit-learn names differently."""

_BLOCK_VALUES = 2**20


def validate_points(X: Floats, n_clusters: int = 1) -> None:
    """Raise KmxError if `X` has fewer than `n_clusters` rows, or if its squared distances are not representable."""
    if n_clusters > len(X):
        problem = f"Cannot make {n_clusters} clusters from n_samples={len(X)} rows."
        raise KmxError(problem, f"Set the number of clusters to at most {len(X)}.")
    if (magnitude := max(X.max(), -X.min())) > MAX_MAGNITUDE:
        problem = f"X has values of magnitude {magnitude:.3g}, too large to square"
        raise KmxError(f"{problem}; expected well below {MAX_MAGNITUDE:g}.", "Scale the columns.")
    validate_feature_range(X)


def compute_exact_origin(X: Floats) -> Floats:
    """Return a point whose subtraction from `X` is exact, and keeps the precision of means at a large offset."""
    # The difference of two values within a factor of 2 is exact.
    return np.where((abs(X - X[0]) <= abs(X[0]) / 2).all(axis=0), X[0], 0.0)


def find_nearest_rows(queries: Floats, X: Floats, metric: str = "euclidean") -> Ints:
    """Return the index of the row of `X` that is nearest to each of `queries` under `metric`."""
    metric = SCIPY_METRICS.get(metric, metric)
    if metric == "precomputed":
        return queries.argmin(axis=1)
    if metric == "cosine":
        queries, X = normalize_rows(queries), normalize_rows(X)
    if metric in ("euclidean", "sqeuclidean", "cosine"):
        return find_nearest_neighbors(queries - X[0], X - X[0], 1)[1][:, 0]
    from scipy.spatial.distance import cdist

    blocks = np.array_split(queries, 1 + len(queries) * len(X) // _BLOCK_VALUES)
    return np.concatenate([cdist(block, X, metric).argmin(axis=1) for block in blocks])
