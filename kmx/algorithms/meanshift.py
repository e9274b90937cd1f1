"""Mean shift with a flat kernel: Fukunaga and Hostetler 1975; Comaniciu and Meer 2002."""

import math
from dataclasses import dataclass

import numpy as np

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._transductive import compute_exact_origin, validate_points
from kmx.errors import KmxError
from kmx.numeric.assignment.points import find_nearest_centers
from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.jit.lanes import broadcast_scalar, load_lanes, select_if_less, store_lanes, vector_kernel
from kmx.numeric.tiles import TILE_ROWS, build_tiles, compute_rank_distances, fill_squared_euclidean
from kmx.parameters import PositiveFloat, PositiveInt
from kmx.records import OUTLIER, Diagnostics, Floats, Ints

_BANDWIDTH_QUANTILE = 0.3
# A seed has converged when it moves by at most this fraction of the bandwidth.
_TOLERANCE = 1e-3
_SEEDS_PER_TASK = 64


@dataclass(eq=False, repr=False)
class MeanShift:
    """Mean shift with a flat kernel, which gives the clusters of scikit-learn's ``MeanShift``.

    Each seed moves to the mean of the rows within `bandwidth` until it reaches a mode of the density. Of modes within
    `bandwidth` of each other, the densest is kept. Each row takes the label of the nearest mode.

    Parameters
    ----------
    bandwidth : float, optional
        The radius of the kernel. By default, the mean over the rows of the radius that contains 30% of the rows.
    bin_seeding : bool, default=False
        Whether the seeds are the occupied cells of a grid of width `bandwidth`, which is faster, instead of all rows.
    min_bin_freq : int, default=1
        The minimum number of rows in a cell that becomes a seed.
    cluster_all : bool, default=True
        If False, a row that is farther than `bandwidth` from every mode is labeled -1.
    max_iter : int, default=300
        The maximum number of iterations per seed.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The index of each row's nearest mode.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The modes, by descending density.
    bandwidth_ : float
        The bandwidth used.
    n_iter_ : int
        The largest number of iterations of any seed.
    converged_ : bool
        Whether every seed converged.

    Examples
    --------
    >>> import kmx
    >>> kmx.MeanShift(bandwidth=3).fit([[0], [1], [2], [10], [12]]).cluster_centers_.tolist()
    [[1.0], [11.0]]
    """

    bandwidth: PositiveFloat | None = None
    bin_seeding: bool = False
    min_bin_freq: PositiveInt = 1
    cluster_all: bool = True
    max_iter: PositiveInt = 300

    tags = AlgorithmTags()

    def fit_validated(self, X: Floats) -> None:
        validate_points(X)
        rank = max(1, int(len(X) * _BANDWIDTH_QUANTILE)) - 1
        self.bandwidth_ = bandwidth = float(self.bandwidth or compute_rank_distances(X, "euclidean", rank).mean())
        origin = compute_exact_origin(X)
        modes, tiles = self._select_seeds(X) - origin, build_tiles(X - origin)
        sizes, iterations = np.zeros((2, len(modes)), np.int64)
        limit = math.nextafter(min(bandwidth * bandwidth, 1e300), math.inf)

        def shift_batch(task: int) -> None:
            batch = slice(task * _SEEDS_PER_TASK, (task + 1) * _SEEDS_PER_TASK)
            buffers = np.empty(TILE_ROWS), np.empty((X.shape[1] + 1, 8))
            settings = limit, _TOLERANCE * bandwidth, int(self.max_iter)
            _shift_seeds(modes[batch], tiles, *settings, sizes[batch], iterations[batch], *buffers)

        run_tasks(shift_batch, math.ceil(len(modes) / _SEEDS_PER_TASK), work=10 * len(modes) * X.size)
        if not sizes.any():
            problem = f"No seed has a row within bandwidth={bandwidth:g}."
            raise KmxError(problem, "Raise bandwidth, or remove bin_seeding and min_bin_freq.")
        self.cluster_centers_ = _suppress_modes(modes[sizes > 0], sizes[sizes > 0], bandwidth) + origin
        self.n_iter_, self.converged_ = (
            min(int(iterations.max()), self.max_iter),
            bool(iterations.max() <= self.max_iter),
        )
        self.labels_ = self.predict_validated(X)

    def _select_seeds(self, X: Floats) -> Floats:
        if self.bin_seeding and self.bandwidth_:
            cells, counts = np.unique(np.round(X / self.bandwidth_), axis=0, return_counts=True)
            if len(cells := cells[counts >= self.min_bin_freq]) < len(X):
                return cells * self.bandwidth_
        return np.unique(X, axis=0)

    def predict_validated(self, X: Floats) -> Ints:
        labels, squares = find_nearest_centers(X, self.cluster_centers_)
        return labels if self.cluster_all else np.where(np.sqrt(squares) <= self.bandwidth_, labels, OUTLIER)

    def get_diagnostics(self) -> Diagnostics:
        return Diagnostics({"bandwidth": self.bandwidth_})


def _suppress_modes(modes: Floats, sizes: Ints, bandwidth: float) -> Floats:
    """Return `modes` by descending `sizes`, without those within `bandwidth` of an earlier one that is kept."""
    remaining, kept = modes[np.lexsort((*modes.T[::-1], sizes))[::-1]], []
    while len(remaining):
        kept.append(remaining[0].copy())
        remaining = remaining[np.linalg.norm(remaining - kept[-1], axis=1) > bandwidth]
    return np.array(kept)


@vector_kernel
def _shift_seeds(
    seeds: Floats,
    tiles: Floats,
    squared_limit: float,
    tolerance: float,
    max_iter: int,
    sizes: Ints,
    iterations: Ints,
    squares: Floats,
    sums: Floats,
) -> None:
    """Move `seeds` to their modes, and fill the `sizes` of their windows and their `iterations`.

    A seed that does not converge has `max_iter + 1` iterations. The last row of `sums` counts the window's rows.
    """
    n_features, zero = seeds.shape[1], broadcast_scalar(0.0)
    for i in range(len(seeds)):
        iterations[i] = max_iter + 1
        for iteration in range(1, max_iter + 1):
            for feature in range(n_features + 1):
                store_lanes(sums, 8 * feature, zero)
            for tile in range(len(tiles)):
                fill_squared_euclidean(seeds[i], tiles, tile, tile + 1, squares)
                for feature in range(n_features + 1):
                    total = zero
                    for lane in range(0, TILE_ROWS, 8):
                        values = broadcast_scalar(1.0)
                        if feature < n_features:
                            values = load_lanes(tiles, (tile * n_features + feature) * TILE_ROWS + lane)
                        total = total + select_if_less(load_lanes(squares, lane), squared_limit, values, zero)
                    store_lanes(sums, 8 * feature, load_lanes(sums, 8 * feature) + total)
            for feature in range(n_features + 1):
                for lane in range(1, 8):
                    sums[feature, 0] += sums[feature, lane]
            sizes[i], squared_shift = int(sums[n_features, 0]), 0.0
            # A window of equal rows can round to an empty one at a bandwidth of 0, so such a seed stays.
            for feature in range(n_features if sizes[i] and tolerance else 0):
                mean = sums[feature, 0] / sizes[i]
                squared_shift += (mean - seeds[i, feature]) ** 2
                seeds[i, feature] = mean
            if math.sqrt(squared_shift) <= tolerance:
                iterations[i] = iteration
                break


ALGORITHM = MeanShift
