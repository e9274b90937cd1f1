"""Outlier detection by neighbor distances."""

import numpy as np
from numpy.typing import NDArray

from kmx.algorithms._find_k.sample import compute_total_std
from kmx.numeric.neighbors import compute_neighbor_distances
from kmx.numeric.outliers import compute_sorted_fence
from kmx.numeric.random_stream import RandomStream
from kmx.records import Floats

Mask = NDArray[np.bool_]

_MAX_QUERY_ROWS = 500
_INITIAL_SUBSET_ROWS = 256
_SMALL_SAMPLE_ROWS = 10
"""The quartiles of a small sample may nearly coincide. At this size, ε is at least twice the median distance."""
_MIN_RELATIVE_EPS = 0.1
"""As a fraction of the total standard deviation."""


def choose_min_neighbors(n_rows: int) -> int:
    """Return the paper's N: 3, or fewer if three rows would be a large fraction of `n_rows`."""
    return min(3, max(1, n_rows // 15), n_rows - 1)


def estimate_eps(X: Floats, min_neighbors: int, rng: RandomStream, *, robust: bool) -> float:
    """Return the outer fence of the `min_neighbors`-NN distances, but at least 0.1 total standard deviations of `X`.

    Without that lower bound, entire sparse clusters become outliers. With `robust`, rows beyond the fence are excluded
    from the standard deviation.
    """
    queries = rng.sample_rows(X, _MAX_QUERY_ROWS)
    distances = compute_neighbor_distances(queries, X, min_neighbors)
    fence = compute_sorted_fence(np.sort(distances))
    if not robust:
        return max(fence, _MIN_RELATIVE_EPS * compute_total_std(X))
    fence = max(fence, float(np.median(distances)) * (1 + _SMALL_SAMPLE_ROWS / len(X)))
    return max(fence, _MIN_RELATIVE_EPS * compute_total_std(queries[distances <= fence]))


def find_isolated_rows(queries: Floats, X: Floats, eps: float, min_neighbors: int) -> Mask:
    """Return a mask of the `queries` with at most `min_neighbors` rows of `X` within `eps`, including themselves."""
    is_isolated = np.ones(len(queries), dtype=bool)
    # Most queries have enough neighbors in a small subset of the rows.
    stride = 4 ** ((len(X) // _INITIAL_SUBSET_ROWS).bit_length() // 2)
    while stride and is_isolated.any():
        is_isolated[is_isolated] = compute_neighbor_distances(queries[is_isolated], X[::stride], min_neighbors) > eps
        stride //= 4
    return is_isolated
