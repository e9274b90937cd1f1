"""Pre-clustering of rows by radius, and adjacency of centers, without a full distance matrix."""

import numpy as np

from kmx.algorithms._find_k.sample import MAX_QUERY_ROWS, compute_total_std
from kmx.numeric.assignment.points import find_nearest_centers
from kmx.numeric.jit.kernels import kernel
from kmx.numeric.neighbors import compute_neighbor_distances, fill_squared_distances
from kmx.numeric.random_stream import RandomStream
from kmx.records import OUTLIER, Floats, Ints

_N_ADJACENT_CENTERS = 10
# Candidate radii run from this multiple of the total standard deviation down to a thousandth of that.
_N_RADII, _MAX_RELATIVE_RADIUS, _RADIUS_RANGE = 14, 2.5, 1000


def group_by_radius(X: Floats, link_distance: float, min_size: int) -> Ints:
    """Label `X` greedily: the ungrouped row with most ungrouped rows within `link_distance` forms a group with them.

    Rows that remain when no group of `min_size` can be formed are labeled -1.
    """
    return _group_greedily(X.copy(), X.T.copy(), link_distance**2, min_size)


def compute_group_means(X: Floats, groups: Ints) -> Floats:
    """Return the mean of the rows of `X` in each of `groups`, of which none may be empty."""
    # compute_cluster_means rounds differently, which would change seeded iteration counts: a run converges one
    # iteration sooner if its initial centers equal the exact means.
    grouped = np.flatnonzero(groups != OUTLIER)
    sizes = np.bincount(groups[grouped])
    offsets = X[grouped[groups[grouped].argsort(kind="stable")]] - X[0]
    return X[0] + np.add.reduceat(offsets, sizes.cumsum() - sizes) / sizes[:, None]


def drop_unused_centers(X: Floats, centers: Floats) -> Floats:
    """Return the `centers` that are nearest to some row of `X`, which cannot outnumber its distinct rows."""
    return centers[np.bincount(find_nearest_centers(X, centers)[0], minlength=len(centers)) > 0]


def build_radius_grid(X: Floats, min_size: int, rng: RandomStream) -> list[float]:
    """Return a geometric sequence of radii, from the scale of `min_size` rows to the scale of all of `X`."""
    largest = _MAX_RELATIVE_RADIUS * compute_total_std(X)
    smallest = max(estimate_median_radius(X, min_size - 1, rng) / 2, largest / _RADIUS_RANGE)
    return [smallest * (largest / smallest) ** (i / _N_RADII) for i in range(_N_RADII + 1)] if largest else [0.0]


def estimate_median_radius(X: Floats, rank: int, rng: RandomStream) -> float:
    """Estimate the radius within which half of the rows of `X` have `rank` other rows."""
    distances = np.sort(compute_neighbor_distances(rng.sample_rows(X, MAX_QUERY_ROWS), X, min(rank, len(X) - 1)))
    # The margin keeps the median row's neighbor within the radius after squaring.
    return 1.000001 * float(distances[len(distances) // 2])


def find_adjacent_pairs(centers: Floats) -> Ints:
    """Return the index pairs (a, b), with a < b, in which one of `centers` is among the other's ten nearest."""
    k = len(centers)
    neighbors = _find_nearest_others(centers.copy(), centers.T.copy(), min(_N_ADJACENT_CENTERS, k - 1))
    indices = np.arange(k)[:, None]
    return np.column_stack(np.divmod(np.unique(np.minimum(indices, neighbors) * k + np.maximum(indices, neighbors)), k))


@kernel
def _find_nearest_others(X: Floats, transposed: Floats, count: int) -> Ints:
    others, squared = np.empty((len(X), count), np.int64), np.empty(len(X))
    for i in range(len(X)):
        fill_squared_distances(X, i, transposed, squared)
        best = i
        for rank in range(count):
            squared[best] = np.inf
            for j in range(len(X)):
                if squared[j] < squared[best]:
                    best = j
            others[i, rank] = best
    return others


@kernel
def _group_greedily(X: Floats, transposed: Floats, squared_radius: float, min_size: int) -> Ints:
    n_rows = len(X)
    groups, degrees = np.empty(n_rows, np.int64), np.empty(n_rows, np.int64)
    leader_distances, squared = np.empty(n_rows), np.empty(n_rows)
    for i in range(n_rows):
        fill_squared_distances(X, i, transposed, squared)
        count = 0
        for j in range(n_rows):
            count += squared[j] <= squared_radius
        groups[i], degrees[i] = -1, count
    for group in range(n_rows):
        leader, max_degree = group, 0
        for i in range(n_rows):
            if groups[i] < 0 and degrees[i] > max_degree:
                leader, max_degree = i, degrees[i]
        if max_degree < min_size:
            break
        fill_squared_distances(X, leader, transposed, leader_distances)
        for i in range(n_rows):
            if groups[i] < 0 and leader_distances[i] <= squared_radius:
                groups[i] = group
                fill_squared_distances(X, i, transposed, squared)
                for j in range(n_rows):
                    degrees[j] -= squared[j] <= squared_radius
    return groups
