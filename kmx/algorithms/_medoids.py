"""The BUILD and SWAP steps of PAM, on distances that are recomputed instead of stored.

One pass over the rows evaluates the swaps of a candidate with all medoids (Schubert and Rousseeuw 2021).
"""

import heapq

import numpy as np

from kmx.numeric.jit.kernels import run_ranges
from kmx.numeric.jit.lanes import (
    broadcast_scalar,
    load_lanes,
    select_max,
    select_min,
    store_lanes,
    vector_kernel,
)
from kmx.numeric.tiles import METRIC_CODES, TILE_ROWS, build_tiles, compute_distances, fill_distances
from kmx.records import Floats, Ints

# A swap must lower the total distance by this fraction, so that rounding cannot cause a cycle.
_MIN_RELATIVE_GAIN = 1e-12
_BLOCK_VALUES = 2**18
_LAZY_BATCH_ROWS = 32


class MedoidSearch:
    """The rows of `X`, and each one's distances to its two nearest medoids under `metric`."""

    def __init__(self, X: Floats, metric: str) -> None:
        self._X, self._tiles, self._metric = X.copy(), build_tiles(X), metric
        # The padding is at distance 0 from the medoids, so it adds nothing to any sum.
        self.labels = np.zeros(len(self._tiles) * TILE_ROWS, np.int64)
        self._nearest, self._second = np.zeros((2, len(self.labels)))

    @property
    def total_distance(self) -> float:
        return float(self._nearest.sum())

    def _compute_row_distances(self, row: int) -> Floats:
        return compute_distances(self._X[row : row + 1], self._tiles, self._metric)[0, : len(self._X)]

    def _evaluate_candidates(self, candidates: Ints, n_medoids: int) -> tuple[Floats, Ints]:
        """Return the change in total distance for each of `candidates`, and the index of the medoid to replace.

        With `n_medoids` of 0, the candidate is added and no medoid is removed.
        """
        changes, replaced = np.empty(len(candidates)), np.zeros(len(candidates), np.int64)
        state = self._X, self._tiles, METRIC_CODES[self._metric], self.labels, self._nearest, self._second

        def evaluate_range(start: int, stop: int) -> None:
            buffers = np.empty(TILE_ROWS), np.empty((n_medoids, 4))
            _evaluate_swaps(candidates[start:stop], *state, changes[start:stop], replaced[start:stop], *buffers)

        run_ranges(evaluate_range, len(candidates), work=len(candidates) * (self._X.size + 4 * len(self._X)))
        return changes, replaced

    def build_medoids(self, k: int) -> Ints:
        """Return `k` medoids, each of which lowers the total distance most given the previous ones (BUILD)."""
        n_rows, nearest = len(self._X), self._nearest[: len(self._X)]
        # No distance exceeds this by the triangle inequality, so the first medoid minimizes the sum of distances.
        nearest[:] = 4 * self._compute_row_distances(0).max()
        medoids = [int(self._evaluate_candidates(np.arange(n_rows), 0)[0].argmin())]
        nearest[:] = self._compute_row_distances(medoids[0])
        # A candidate's gain only shrinks as medoids are added, so a stale gain is an upper bound (lazy greedy).
        queue = [(-np.inf, row, 0) for row in range(n_rows)]
        while len(medoids) < k:
            if queue[0][2] == len(medoids):
                medoids.append(heapq.heappop(queue)[1])
                np.minimum(nearest, self._compute_row_distances(medoids[-1]), out=nearest)
                continue
            rows = [heapq.heappop(queue)[1] for _ in range(min(_LAZY_BATCH_ROWS, len(queue)))]
            for change, row in zip(self._evaluate_candidates(np.array(rows), 0)[0].tolist(), rows, strict=True):
                heapq.heappush(queue, (change, row, len(medoids)))
        return np.array(medoids)

    def swap_medoids(self, medoids: Ints, batch_rows: int, max_iter: int) -> tuple[int, bool]:
        """Apply the best swap of each batch of candidates to `medoids` in place, until no swap lowers the total.

        Return the number of passes over the candidates and whether the search converged.
        """
        n_rows = len(self._X)
        self._assign_rows(medoids, np.arange(n_rows))
        batches, n_unchanged = np.array_split(np.arange(n_rows), -(-n_rows // batch_rows)), 0
        for iteration in range(1, max_iter + 1):
            for candidates in batches:
                changes, replaced = self._evaluate_candidates(candidates, len(medoids))
                best = changes.argmin()
                if changes[best] < -_MIN_RELATIVE_GAIN * self.total_distance:
                    self._replace_medoid(medoids, replaced[best], candidates[best])
                    n_unchanged = 0
                elif (n_unchanged := n_unchanged + 1) == len(batches):
                    return iteration, True
        return max_iter, False

    def _replace_medoid(self, medoids: Ints, index: int, row: int) -> None:
        distances = np.minimum(self._compute_row_distances(medoids[index]), self._compute_row_distances(row))
        medoids[index] = row
        self._assign_rows(medoids, np.flatnonzero(distances <= self._second[: len(distances)]))

    def _assign_rows(self, medoids: Ints, rows: Ints) -> None:
        """Update the label and the two nearest distances of `rows`."""
        tiles = build_tiles(self._X[medoids])
        for block in np.array_split(rows, 1 + len(rows) * tiles[:, 0].size // _BLOCK_VALUES):
            distances = compute_distances(self._X[block], tiles, self._metric)
            self.labels[block] = distances.argmin(axis=1)
            self._nearest[block], self._second[block] = np.partition(distances, 1, axis=1)[:, :2].T


@vector_kernel
def _evaluate_swaps(
    candidates: Ints,
    X: Floats,
    tiles: Floats,
    metric: int,
    labels: Ints,
    nearest: Floats,
    second: Floats,
    changes: Floats,
    replaced: Ints,
    distances: Floats,
    losses: Floats,
) -> None:
    """Fill `changes` and `replaced` for `candidates`. `losses` has one row per medoid, or none for an addition."""
    zero = broadcast_scalar(0.0)
    for index in range(len(candidates)):
        for medoid in range(len(losses)):
            losses[medoid, 0] = losses[medoid, 1] = losses[medoid, 2] = losses[medoid, 3] = 0.0
        gains = zero
        for tile in range(len(tiles)):
            fill_distances(X[candidates[index]], tiles, tile, tile + 1, metric, distances)
            for lane in range(0, TILE_ROWS, 8):
                row, values = tile * TILE_ROWS + lane, load_lanes(distances, lane)
                gains = gains + select_min(values - load_lanes(nearest, row), zero)
                # If its medoid is removed, a row moves to the candidate or to its second nearest medoid.
                increases = select_min(values, load_lanes(second, row)) - load_lanes(nearest, row)
                store_lanes(distances, lane, select_max(increases, zero))
            if len(losses):
                # Four sums per medoid shorten the dependency chain on consecutive rows of one cluster.
                for lane in range(TILE_ROWS):
                    losses[np.uint64(labels[np.uint64(tile * TILE_ROWS + lane)]), lane % 4] += distances[lane]
        change = np.inf if len(losses) else 0.0
        for medoid in range(len(losses)):
            loss = (losses[medoid, 0] + losses[medoid, 1]) + (losses[medoid, 2] + losses[medoid, 3])
            if loss < change:
                change, replaced[index] = loss, medoid
        store_lanes(distances, 0, gains)
        for lane in range(8):
            change += distances[lane]
        changes[index] = change
