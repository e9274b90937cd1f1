"""Hartigan's single-row moves (1975). They account for the shift of both means, so they improve on Lloyd's optima."""

import math

import numpy as np

from kmx.numeric.assignment.state import LloydState, get_weight
from kmx.numeric.jit.lanes import FLOAT64_LANES as LANES
from kmx.numeric.jit.lanes import broadcast_scalar, compare_less, load_lanes, store_lanes, vector_kernel
from kmx.records import Floats, Ints


def find_hartigan_moves(state: LloydState) -> int:
    """Queue single-row moves that each reduce the inertia of `state` when applied in order; return their number."""
    k, d = state.centers.shape
    scratch = np.zeros((d + 3, k + 2 * LANES))
    max_weight = 1.0 if state.weights is None else state.weights.max()
    n_candidates = _find_candidate_moves(state, max_weight, scratch[:d], scratch[d], scratch[d + 1], scratch[d + 2])
    return n_candidates and _filter_moves(state, n_candidates, state.sizes.copy(), state.cluster_weights.copy())


@vector_kernel
def _find_candidate_moves(
    state: LloydState, max_weight: float, transposed: Floats, join_factors: Floats, limits: Floats, costs: Floats
) -> int:
    """Queue each row whose move alone would reduce the inertia. The result is independent of bound tightness."""
    k, d = state.centers.shape
    X, labels, cluster_weights, width = state.X, state.labels, state.cluster_weights, len(costs)
    min_join_factor = 1.0
    for j in range(k):
        # An added row contributes at least this fraction of its squared distance, because the mean moves toward it.
        join_factors[j] = cluster_weights[j] / (cluster_weights[j] + max_weight)
        min_join_factor = min(min_join_factor, join_factors[j])
        for c in range(d):
            transposed[c, j] = state.centers[j, c]
    for j in range(k):
        # Moving a row with more slack than this cannot reduce the inertia.
        weight = cluster_weights[j]
        ratio = math.sqrt(weight / max(weight - max_weight, 1e-9 * weight) / min_join_factor)
        limits[j] = state.slack_losses[j] + state.influence_radii[j] * 1.001 * (ratio - 1) / (ratio + 1)

    n_candidates = 0
    for i in range(len(labels)):
        source = np.int64(labels[i])
        if state.slack[i] > limits[labels[i]] or state.sizes[source] == 1:
            continue
        for first in range(0, k, 2 * LANES):
            low = high = broadcast_scalar(0.0)
            for c in range(d):
                difference = load_lanes(transposed, c * width + first) - X[i, c]
                next_difference = load_lanes(transposed, c * width + first + LANES) - X[i, c]
                low, high = low + difference * difference, high + next_difference * next_difference
            store_lanes(costs, first, low * load_lanes(join_factors, first))
            store_lanes(costs, first + LANES, high * load_lanes(join_factors, first + LANES))
        weight = get_weight(state.weights, i)
        min_cost = costs[source] * (cluster_weights[source] + max_weight) / (cluster_weights[source] - weight)
        target = source
        for first in range(0, k, LANES):
            if compare_less(load_lanes(costs, first), min_cost):
                for j in range(first, min(first + LANES, k)):
                    cost = costs[j] * ((cluster_weights[j] + max_weight) / (cluster_weights[j] + weight))
                    if cost < min_cost and j != source:
                        min_cost, target = cost, np.int64(j)
        state.moved_rows[n_candidates], state.new_labels[n_candidates] = i, target
        n_candidates += target != source
    return n_candidates


@vector_kernel
def _filter_moves(state: LloydState, n_candidates: int, sizes: Ints, cluster_weights: Floats) -> int:
    """Keep the queued moves that still reduce the inertia after the preceding ones, and return their number.

    Overwrites `state.next_centers`, `sizes` and `cluster_weights`.
    """
    X, means, n_moves = state.X, state.next_centers, 0
    for m in range(n_candidates):
        row, target = state.moved_rows[m], state.new_labels[m]
        source, saving, cost, tolerance = state.labels[row], 0.0, 0.0, 0.0
        for c in range(X.shape[1]):
            to_source, to_target = abs(X[row, c] - means[source, c]), abs(X[row, c] - means[target, c])
            saving += to_source * to_source
            cost += to_target * to_target
            tolerance += (to_source + to_target) * (to_source + to_target + abs(X[row, c])) * 1e-14
        # A decrease within the rounding error of the means is a tie, and moving on ties could cycle forever.
        weight = get_weight(state.weights, row)
        source_weight, target_weight = cluster_weights[source] - weight, cluster_weights[target] + weight
        increase = cost * cluster_weights[target] / target_weight + tolerance
        if sizes[source] > 1 and source_weight > 0 and increase < saving * cluster_weights[source] / source_weight:
            cluster_weights[source], cluster_weights[target] = source_weight, target_weight
            sizes[source] -= 1
            sizes[target] += 1
            for c in range(X.shape[1]):
                means[source, c] -= (X[row, c] - means[source, c]) * weight / source_weight
                means[target, c] += (X[row, c] - means[target, c]) * weight / target_weight
            state.moved_rows[n_moves], state.new_labels[n_moves], state.slack[row] = row, target, 0
            n_moves += 1
    return n_moves
