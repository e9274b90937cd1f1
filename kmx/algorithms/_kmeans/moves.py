"""Move proposals for simulated annealing. A move is the index of a center and its new position."""

from functools import cached_property

import numpy as np

from kmx.numeric.assignment.points import compute_weighted_errors
from kmx.numeric.assignment.state import FloatMatrix, Indices, LloydState, get_weight
from kmx.numeric.jit.lanes import vector_kernel
from kmx.numeric.random_stream import RandomStream
from kmx.records import Floats

Move = tuple[int, FloatMatrix]

_SAME_CLUSTER_PROBABILITY = 0.4
_SPLIT_PROBABILITY = 0.25


class MoveGenerator:
    """Proposes moves from one partition. `state` must hold that partition whenever a move is requested."""

    def __init__(self, state: LloydState, rng: RandomStream) -> None:
        self._state, self._rng = state, rng
        self._errors = compute_weighted_errors(state)
        self.inertia = float(self._errors.sum())

    def propose_random(self) -> Move:
        """Move a uniformly random center to a uniformly random row."""
        center, row = self._rng.draw_uniform(2).tolist()
        X = self._state.X
        return int(center * len(self._state.centers)), X[int(row * len(X))]

    def propose_informed(self) -> Move:
        """Sample a row by squared error, and move its own center or one that is cheap to remove to it."""
        quantile, center_draw, rank, split_draw = self._rng.draw_uniform(4).tolist()
        row = _sample_index(self._cumulative_errors, quantile)
        label = int(self._state.labels[row])
        center = (
            label
            if center_draw < _SAME_CLUSTER_PROBABILITY
            else self._removal_order[int(rank * rank * rank * len(self._removal_order))]
        )
        return center, self._compute_split_position(
            row
        ) if split_draw < _SPLIT_PROBABILITY and center != label else self._state.X[row]

    def propose_greedy(self, n_failures: int) -> Move:
        """Split a high-gain cluster with a center that is cheap to remove. The choice widens with `n_failures`."""
        quantile, rank = self._rng.draw_uniform(2).tolist()
        k = len(self._removal_order)
        center = self._removal_order[int(rank * min(1 + n_failures / 2, k))]
        # One outlier can mislead a trial split, so every second attempt ranks clusters by inertia alone.
        ranking, positions = (self._inertia_order, None) if n_failures % 2 else self._splits
        cluster = [other for other in ranking if other != center][n_failures // 2 % (k - 1)]
        if positions is not None:
            return center, positions[cluster]
        rows = np.flatnonzero(self._state.labels == cluster)
        return center, self._compute_split_position(rows[_sample_index(self._errors[rows].cumsum(), quantile)])

    def _compute_split_position(self, row: int) -> Floats:
        """Return a position that captures about half of the cluster of `row`.

        In high dimensions, a center on the row itself would capture no other row.
        """
        center = self._state.centers[self._state.labels[row]]
        return center + 0.1 * (self._state.X[row] - center)

    @cached_property
    def _cumulative_errors(self) -> Floats:
        return self._errors.cumsum()

    @cached_property
    def _removal_order(self) -> list[int]:
        """The center indices in ascending order of removal cost."""
        costs = np.full(len(self._state.centers), np.inf)
        _fill_merge_costs(self._state.centers, self._state.cluster_weights, costs)
        return costs.argsort(kind="stable").tolist()

    @cached_property
    def _inertia_order(self) -> list[int]:
        """The cluster indices in descending order of inertia."""
        return (-np.bincount(self._state.labels, self._errors)).argsort(kind="stable").tolist()

    @cached_property
    def _splits(self) -> tuple[list[int], Floats]:
        """The cluster indices in descending order of split gain, and the position of a second center in each."""
        state = self._state
        weights = 1.0 if state.weights is None else state.weights
        offsets, sums = np.zeros((2, *state.centers.shape))
        split_weights, squared = np.zeros((2, len(state.centers)))
        row_arrays = state.X, state.weights, state.labels, self._errors / weights
        _evaluate_splits(*row_arrays, state.centers, offsets, sums, split_weights, squared)
        gains = (
            squared
            * split_weights
            * state.cluster_weights
            / np.maximum(state.cluster_weights - split_weights, np.min(weights))
        )
        return (-gains).argsort(kind="stable").tolist(), state.centers + offsets


def _sample_index(cumulative_weights: Floats, quantile: float) -> int:
    return int(cumulative_weights.searchsorted(quantile * cumulative_weights[-1]))


@vector_kernel
def _fill_merge_costs(centers: Floats, cluster_weights: Floats, costs: Floats) -> None:
    """Lower `costs` to the smallest inertia increase from merging each cluster with another (Ward 1963)."""
    for a in range(len(centers)):
        for b in range(a):
            squared = 0.0
            for c in range(centers.shape[1]):
                squared += (centers[a, c] - centers[b, c]) * (centers[a, c] - centers[b, c])
            cost = squared * (cluster_weights[a] * cluster_weights[b] / (cluster_weights[a] + cluster_weights[b]))
            costs[a], costs[b] = min(costs[a], cost), min(costs[b], cost)


@vector_kernel
def _evaluate_splits(
    X: FloatMatrix,
    weights: Floats | None,
    labels: Indices,
    errors: Floats,
    centers: Floats,
    offsets: Floats,
    sums: Floats,
    split_weights: Floats,
    squared: Floats,
) -> None:
    """Initialize a second center in each cluster toward its farthest row, and update it three times.

    Fills `offsets` (from the first center to the second), `squared` (their squared norms) and `split_weights` (the
    weight of the rows that the second center captures).
    """
    k, d = centers.shape
    for i in range(len(X)):
        j = labels[i]
        if 0.09 * errors[i] > squared[j]:
            squared[j] = 0.09 * errors[i]
            for c in range(d):
                offsets[j, c] = 0.3 * (X[i, c] - centers[j, c])
    for _ in range(3):
        for j in range(k):
            split_weights[j] = 0
        for i in range(len(X)):
            j, projection = labels[i], 0.0
            for c in range(d):
                projection += (X[i, c] - centers[j, c]) * offsets[j, c]
            if 2 * projection > squared[j]:
                split_weights[j] += get_weight(weights, i)
                for c in range(d):
                    sums[j, c] += (X[i, c] - centers[j, c]) * get_weight(weights, i)
        for j in range(k):
            squared[j] = 0
            for c in range(d):
                offsets[j, c], sums[j, c] = sums[j, c] / max(split_weights[j], 1e-300), 0.0
                squared[j] += offsets[j, c] * offsets[j, c]
