"""The choice of the rows on which `AutoCluster` decides."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from kmx.algorithms._auto.projection import Matrix
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.sampling import compute_column_order, hash_rows, sample_evenly
from kmx.records import Floats, Ints

_HEAVY_COPIES, _MIN_DISTINCT_ROWS = 30, 25
_MAX_EXAMINED_ROWS = 1000


def hash_matrix_rows(X: Matrix, seed: int = 0) -> NDArray[np.uint64]:
    """Return a hash of each row of `X`. For dense `X` it does not depend on the order of the columns."""
    if isinstance(X, np.ndarray):
        return hash_rows(X, seed, compute_column_order(X))
    entries = hash_rows(np.column_stack([X.data, X.indices]), seed + 1) * (X.data != 0)
    return np.diff(np.append(np.uint64(0), entries.cumsum())[X.indptr])


class RowSampler:
    """Samples of the rows of `X` that depend on their values and on `seed`, but not on their order."""

    def __init__(self, X: Matrix, seed: int) -> None:
        hashes = hash_matrix_rows(X, seed)
        order = hashes.argsort()
        starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
        counts = np.diff(starts, append=len(order))
        self._distinct = order[starts]
        copy_numbers = np.arange(len(order)) - starts.repeat(counts)
        self._order = order[copy_numbers < _count_kept_copies(X, self._distinct, counts).repeat(counts)]
        self._hashes = hashes

    @property
    def row_count(self) -> int:
        """The size of the largest possible sample."""
        return len(self._order)

    @property
    def distinct_count(self) -> int:
        return len(self._distinct)

    def draw(self, size: int, min_distinct: int = 1, extra: Ints | None = None) -> Ints:
        """Return about `size` shuffled row indices, of which `min_distinct` differ, plus those in `extra`."""
        indices = sample_evenly(self._order, size)
        if min_distinct > 1 and len(np.unique(self._hashes[indices])) < min_distinct:
            indices = np.append(indices, sample_evenly(self._distinct, size))
        if extra is not None:
            added = extra[~np.isin(self._hashes[extra], self._hashes[indices])]
            indices = np.append(indices, added[self._hashes[added].argsort()])
        # A graph needs three rows.
        indices = np.tile(indices, 3 if len(indices) < 3 else 1)
        return indices[np.random.RandomState(0).permutation(len(indices))]


def _count_kept_copies(X: Matrix, distinct: Ints, counts: Ints) -> Ints:
    """Return the weight, in copies, of each of the `distinct` rows of `X`, which occur `counts` times.

    On a lattice, equal rows are separate observations and all count. Elsewhere a repeated row would look like a
    dense cluster, so it counts once, unless it is so frequent that it is one.
    """
    if len(distinct) < _MIN_DISTINCT_ROWS or counts.max() == 1:
        return counts
    counts = counts // np.gcd.reduce(counts)
    rows = X[sample_evenly(distinct, _MAX_EXAMINED_ROWS)]
    is_continuous = not isinstance(rows, np.ndarray)
    if not is_continuous:
        level_counts = np.count_nonzero(np.diff(np.sort(rows, axis=0), axis=0), axis=0)
        is_continuous = int((level_counts > len(rows) / 2).sum()) > 1
    if is_continuous:
        counts = np.where(counts < _HEAVY_COPIES * np.median(counts), 1, counts)
    elif np.count_nonzero(counts == 1) < 2 * _MIN_DISTINCT_ROWS:
        return counts
    return np.minimum(counts, max(_HEAVY_COPIES, len(counts) // 10))


def find_distant_groups(outliers: Floats, inliers: Floats, min_size: int) -> Ints:
    """Return the indices of the `outliers` that form groups of `min_size` rows, far from `inliers` and the rest.

    The tail of a cluster is no such group, since ever more rows lie within a growing radius.
    """
    if len(outliers) < min_size or not len(inliers):
        return np.empty(0, dtype=np.int64)
    gaps = find_nearest_neighbors(outliers, inliers, 1)[0][:, 0]
    farthest = np.argsort(-gaps)[:_MAX_EXAMINED_ROWS]
    ratios = cdist(outliers[farthest], outliers[farthest]) / np.maximum(gaps[farthest, None], 1e-300)
    inner, outer = (np.count_nonzero(ratios < radius, axis=1) for radius in (0.4, 0.8))
    is_center = (inner >= min_size) & (outer <= 1.1 * inner)
    return farthest[(ratios[is_center] < 0.4).any(axis=0)]
