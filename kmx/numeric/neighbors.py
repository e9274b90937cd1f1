"""Exact nearest-neighbor queries that never hold the full distance matrix."""

import numpy as np

from kmx.numeric.jit.kernels import choose_thread_count, kernel, run_ranges, run_tasks
from kmx.records import Floats, Ints

# With more features a k-d tree visits nearly every row.
_MAX_TREE_FEATURES = 6
# With fewer pairs, the kernel finishes before scipy.spatial is imported.
_MIN_TREE_PAIRS = 20_000_000
_BLOCK_VALUES, _MIN_BLOCK_ROWS = 2**18, 64


def find_nearest_neighbors(queries: Floats, X: Floats, n_neighbors: int) -> tuple[Floats, Ints]:
    """Return the distances and indices of the `n_neighbors` rows of `X` nearest to each query, nearest first.

    One neighbor does not import Numba. Center `queries` and `X` first: many features are ranked by dot products.
    """
    if X.shape[1] <= _MAX_TREE_FEATURES:
        from scipy.spatial import KDTree

        workers = choose_thread_count(100 * len(queries) * n_neighbors)
        return KDTree(X).query(queries, np.arange(1, n_neighbors + 1), workers=workers)
    distances, indices = np.empty((len(queries), n_neighbors)), np.zeros((len(queries), n_neighbors), dtype=np.int64)
    queries, X = np.ascontiguousarray(queries, float), np.ascontiguousarray(X, float)
    # With a column of ones in the queries, one product gives half the squared distance, up to a constant per query.
    extended = np.vstack([-X.T, (X * X).sum(axis=1) / 2])
    block_rows = max(_MIN_BLOCK_ROWS, _BLOCK_VALUES // max(X.shape))

    def search_block(index: int) -> None:
        block = slice(index * block_rows, (index + 1) * block_rows)
        keys = np.column_stack([queries[block], np.ones(len(queries[block]))]) @ extended
        if n_neighbors > 1:
            _select_nearest(keys, queries[block], X, distances[block], indices[block])
        else:
            indices[block, 0] = nearest = keys.argmin(axis=1)
            distances[block, 0] = np.linalg.norm(queries[block] - X[nearest], axis=1)

    run_tasks(search_block, -(-len(queries) // block_rows), work=len(queries) * X.size)
    return distances, indices


@kernel
def _select_nearest(keys: Floats, queries: Floats, X: Floats, distances: Floats, indices: Ints) -> None:
    """Fill `distances` and `indices` with the rows of `X` that have the smallest `keys` for each of `queries`."""
    last = indices.shape[1] - 1
    for i in range(len(queries)):
        values, nearest, threshold = distances[i], indices[i], np.inf
        for slot in range(last + 1):
            values[slot] = np.inf
        for j in range(len(X)):
            if keys[i, j] < threshold:
                _insert_sorted(values, nearest, last, keys[i, j], j)
                threshold = values[last]
        # Products lose the digits that close rows share, so the selected distances are computed directly.
        for slot in range(last + 1):
            squared, j = 0.0, nearest[slot]
            for feature in range(X.shape[1]):
                squared += (queries[i, feature] - X[j, feature]) ** 2
            _insert_sorted(values, nearest, slot, np.sqrt(squared), j)


@kernel
def _insert_sorted(values: Floats, indices: Ints, slot: int, value: float, index: int) -> None:
    """Insert `value` and `index` into the ascending `values` and their `indices`, overwriting `slot`."""
    while slot > 0 and values[slot - 1] > value:
        values[slot], indices[slot] = values[slot - 1], indices[slot - 1]
        slot -= 1
    values[slot], indices[slot] = value, index


def compute_neighbor_distances(queries: Floats, X: Floats, rank: int) -> Floats:
    """Return each query's distance to the row of `X` with zero-based `rank`; infinity if `rank >= len(X)`."""
    if rank >= len(X):
        return np.full(len(queries), np.inf)
    work = len(queries) * X.size
    if X.shape[1] <= _MAX_TREE_FEATURES and len(queries) * len(X) >= _MIN_TREE_PAIRS:
        from scipy.spatial import KDTree

        return KDTree(X).query(queries, [rank + 1], workers=choose_thread_count(work))[0][:, 0]
    distances = np.empty(len(queries))
    run_ranges(_select_distances, len(queries), queries.copy(), X.T.copy(), rank, distances, work=work)
    return distances


@kernel
def fill_squared_distances(queries: Floats, i: int, transposed: Floats, squared: Floats) -> None:
    """Overwrite `squared` with the squared distances from `queries[i]` to each column of `transposed`."""
    n_features, n_rows = transposed.shape
    for j in range(n_rows):
        squared[j] = 0.0
    for f in range(0, n_features - 3, 4):
        q0, q1, q2, q3 = queries[i, f], queries[i, f + 1], queries[i, f + 2], queries[i, f + 3]
        for j in range(n_rows):
            partial = (q0 - transposed[f, j]) ** 2 + (q1 - transposed[f + 1, j]) ** 2
            squared[j] += partial + ((q2 - transposed[f + 2, j]) ** 2 + (q3 - transposed[f + 3, j]) ** 2)
    for f in range(n_features // 4 * 4, n_features):
        q0 = queries[i, f]
        for j in range(n_rows):
            squared[j] += (q0 - transposed[f, j]) ** 2


@kernel
def _select_distances(start: int, stop: int, queries: Floats, transposed: Floats, rank: int, distances: Floats) -> None:
    """Fill `distances[start:stop]` by insertion-sorting the `rank + 1` smallest distances of each query."""
    squared, smallest = np.empty(transposed.shape[1]), np.empty(rank + 1)
    for i in range(start, stop):
        fill_squared_distances(queries, i, transposed, squared)
        for index in range(rank + 1):
            smallest[index] = np.inf
        threshold = np.inf
        for j in range(len(squared)):
            if squared[j] < threshold:
                index = rank
                while index and smallest[index - 1] > squared[j]:
                    smallest[index] = smallest[index - 1]
                    index -= 1
                smallest[index] = squared[j]
                threshold = smallest[rank]
        distances[i] = np.sqrt(threshold)
