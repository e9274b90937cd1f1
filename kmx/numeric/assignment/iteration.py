"""The kernels of one iteration of Lloyd's algorithm.

A row's label is always its nearest center by float64 differences, with ties going to the lowest index. Two
optimizations skip most of that arithmetic without changing any label:

- Each row stores its slack, a lower bound on the distance to its second-nearest center minus the distance to its own
  (Hamerly 2010). Only centers that move near a cluster reduce its rows' slack, and a row is re-evaluated when its slack
  reaches zero.
- Distances are computed in float32, 32 rows at a time, with a bound on the rounding error. Where that bound leaves the
  nearest center ambiguous, float64 decides.

The bounds may therefore differ between processors, but labels, sums and centers do not.
"""

import math
from typing import Any

import numpy as np

from kmx.numeric.assignment.state import (
    INERTIA,
    INERTIA_DECREASE,
    N_EVALUATED,
    N_ITERATIONS,
    Float32Array,
    FloatMatrix,
    Indices,
    LloydState,
    get_weight,
)
from kmx.numeric.jit.integers import find_lowest_bit
from kmx.numeric.jit.lanes import FLOAT32_LANES as LANES
from kmx.numeric.jit.lanes import (
    FLOAT64_LANES,
    add_square,
    broadcast_scalar,
    compare_less,
    compute_sqrt,
    gather_lanes,
    inner_kernel,
    load_float64_lanes,
    load_lanes,
    prefetch,
    select_if_less,
    select_max,
    select_min,
    store_lanes,
    transpose_block,
    vector_kernel,
)
from kmx.records import Floats

# Return statuses of `run_iterations`.
RUNNING, CONVERGED, EMPTY_CLUSTER, PRUNED = range(4)

_EPSILON = 2.0**-24
_UNDERFLOW = 1e-18
_MIN_SLACK = 1e-37
_DISTANCE_CAP = 1e37
_LANE_INDICES = np.arange(LANES, dtype=np.float32)


def allocate_tile(state: LloydState) -> Float32Array:
    """Return one thread's scratch buffer for `reassign_rows` on `state`."""
    return np.empty((state.X.shape[1] + 4) * LANES, np.float32)


@vector_kernel
def reassign_rows(
    start: int, stop: int, state: LloydState, influence_radii: Float32Array, tile: Float32Array
) -> tuple[int, int]:
    """Queue the rows in `start:stop` that have a nearer center, from `state.moved_rows[start]` on.

    Return the numbers of rows queued and evaluated. Updates `state.slack` and `influence_radii`, and overwrites `tile`.
    """
    d, labels, slack = state.X.shape[1], state.labels, state.slack
    moved_rows, new_labels = state.moved_rows[start:stop], state.new_labels[start:stop]
    n_stale = _find_stale_rows(start, stop, state, moved_rows)

    # Loads that straddle a cache line take twice as long.
    tile = tile[-np.int64(tile.ctypes.data) % 64 // 4 :]
    results, rtol, n_moves = tile[d * LANES :], (d + 16) * _EPSILON, np.uint64(0)
    for first in range(0, np.int64(n_stale), LANES):
        pending = moved_rows[first : np.int64(n_stale)]
        rows = pending[:LANES]
        _gather_tile(state.scaled, rows, pending[LANES : 2 * LANES], tile)
        _evaluate_tile(tile, state.scaled_centers, len(state.centers), results)
        for r in range(len(rows)):
            i, label, row_slack, radius = rows[r], np.uint32(results[r]), results[LANES + r], results[2 * LANES + r]
            if not row_slack > 0:
                label, near, far = _find_two_nearest(state.X, i, state.centers)
                near = min(math.sqrt(near) * state.scale * (1 + rtol), _DISTANCE_CAP) + _UNDERFLOW
                far = min(math.sqrt(far) * state.scale * (1 - rtol), _DISTANCE_CAP)
                row_slack, radius = np.float32(far - near), np.float32(far + near)
            slack[i] = row_slack
            if radius > influence_radii[label]:
                influence_radii[label] = radius
            moved_rows[n_moves], new_labels[n_moves] = i, label
            n_moves += np.uint64(label != labels[i])
    return np.int64(n_moves), np.int64(n_stale)  # type: ignore[return-value]


@inner_kernel
def _find_stale_rows(start: int, stop: int, state: LloydState, rows: Indices) -> np.uint64:
    """Reduce the slack of rows `start:stop`. Write those with no slack left to `rows`, and return their number."""
    slack, n_stale, vector_stop = state.slack, np.uint64(0), stop - (stop - start) % LANES
    for first in range(start, vector_stop, LANES):
        remaining = load_lanes(slack, first) - gather_lanes(state.slack_losses, state.labels, first)
        store_lanes(slack, first, remaining)
        bits = compare_less(remaining, _MIN_SLACK)
        while bits:
            rows[n_stale], bits = first + find_lowest_bit(bits), bits & (bits - 1)
            n_stale += np.uint64(1)
    for i in range(vector_stop, stop):
        slack[i] -= state.slack_losses[state.labels[i]]
        rows[n_stale] = i
        n_stale += np.uint64(slack[i] < _MIN_SLACK)
    return n_stale


@inner_kernel
def _gather_tile(scaled: Float32Array, rows: Indices, next_rows: Indices, tile: Float32Array) -> None:
    """Transpose up to 32 `rows` of `scaled` into `tile`, one per lane, and prefetch `next_rows`."""
    d = scaled.shape[1]
    if d < 8 or len(rows) < LANES:
        for c in range(d):
            for r in range(len(rows)):
                tile[np.uint64(c * LANES + r)] = scaled[rows[r], c]
        return
    for r in range(len(next_rows)):
        for line in range(d // 16 + 1):
            prefetch(scaled, next_rows[r] * d + 16 * line)
    for r in range(0, LANES, 8):
        for block in range((d + 7) // 8):
            column = min(8 * block, d - 8)
            transpose_block(scaled, rows[r:], column, tile, column * LANES + r)


@inner_kernel
def _evaluate_tile(tile: Float32Array, centers: Float32Array, k: int, results: Float32Array) -> None:
    """Fill `results` with three vectors for the rows in `tile`: nearest center, slack and influence radius."""
    d, zero = len(centers), broadcast_scalar(np.float32(0))
    best, second, nearest = zero + _DISTANCE_CAP, zero + _DISTANCE_CAP, zero
    # Two centers at a time, because the sums for more do not fit in AVX2's registers.
    for pair in range((k + 1) // 2):
        to_first = to_second = zero
        for c in range(d):
            column, coordinates = load_lanes(tile, c * LANES), centers[c, 2 * pair :]
            to_first = add_square(to_first, column - coordinates[0])
            to_second = add_square(to_second, column - coordinates[1])
        index = zero + 2 * pair
        for squared in (to_first, to_second):
            nearest = select_if_less(squared, best, index, nearest)
            second = select_min(select_max(best, squared), second)
            best = select_min(squared, best)
            index = index + 1
    norm = zero
    for c in range(d):
        norm = add_square(norm, load_lanes(tile, c * LANES))
    # Arithmetic error is relative to the distance, and float32 input error is relative to the row's norm.
    rtol, atol = (d + 16) * _EPSILON, compute_sqrt(norm) * (3 * _EPSILON) + _UNDERFLOW
    upper, lower = compute_sqrt(best) * (1 + rtol) + atol, compute_sqrt(second) * (1 - rtol) - atol
    store_lanes(results, 0, nearest)
    store_lanes(results, LANES, lower - upper)
    store_lanes(results, 2 * LANES, lower + upper)


@inner_kernel
def _find_two_nearest(X: FloatMatrix, i: int, centers: Floats) -> tuple[np.uint32, float, float]:
    """Return the index of the center nearest to `X[i]` and the two smallest squared distances, in float64."""
    label, best, second = 0, np.inf, np.inf
    for j in range(len(centers)):
        squared = 0.0
        for c in range(X.shape[1]):
            difference = X[i, c] - centers[j, c]
            squared += difference * difference
        if squared < best:
            label, best, second = j, squared, best
        elif squared < second:
            second = squared
    return np.uint32(label), best, second


@vector_kernel
def shift_centers(state: LloydState) -> tuple[float, float]:
    """Move `state.centers` to `state.next_centers`; return the total shift and the weighted sum of squared shifts."""
    k, d = state.centers.shape
    centers, scaled_centers = state.centers, state.scaled_centers
    shifts, influence_radii = state.shifts, state.influence_radii
    rtol, is_narrow = (d + 16) * _EPSILON, len(state.scaled) > 0
    total_shift = weighted_shift = 0.0
    for j in range(k):
        squared = 0.0
        for c in range(d):
            coordinate = state.next_centers[j, c]
            squared += (coordinate - centers[j, c]) * (coordinate - centers[j, c])
            centers[j, c] = coordinate
            if is_narrow:
                scaled_centers[c, j] = (coordinate - state.origin[c]) * state.scale
        total_shift += math.sqrt(squared)
        weighted_shift += state.cluster_weights[j] * squared
        shifts[j] = min(math.sqrt(squared) * state.scale * (1 + rtol), _DISTANCE_CAP) + _UNDERFLOW * (squared > 0)
    if not is_narrow:
        return total_shift, weighted_shift

    # Center j reduces the slack in cluster a by at most both shifts, and by 0 outside a's influence radius.
    losses = shifts[len(influence_radii) :]
    for a in range(0, k, LANES):
        own_shift = load_lanes(shifts, a)
        radius, loss = load_lanes(influence_radii, a) + own_shift + own_shift, own_shift
        norm = broadcast_scalar(np.float32(0))
        for c in range(d):
            norm = add_square(norm, load_lanes(scaled_centers, c * len(influence_radii) + a))
        atol = compute_sqrt(norm) * (3 * _EPSILON) + _UNDERFLOW
        index = load_lanes(_LANE_INDICES, 0) + a
        for j in range(k):
            if shifts[j] > 0:
                squared = broadcast_scalar(np.float32(0))
                for c in range(d):
                    squared = add_square(
                        squared, load_lanes(scaled_centers, c * len(influence_radii) + a) - scaled_centers[c, j]
                    )
                distance = compute_sqrt(select_min(squared, _DISTANCE_CAP)) * (1 - rtol) - atol
                bound = select_min(radius - distance, own_shift + shifts[j])
                loss = select_if_less((index - j) * (index - j), 1, loss, select_max(bound, loss))
        store_lanes(influence_radii, a, radius - loss)
        store_lanes(losses, a, loss + radius * (8 * _EPSILON) + _UNDERFLOW)
    for a in range(k):
        state.slack_losses[a] += losses[a]
        if losses[a] > influence_radii[a]:
            # Nearly all rows will be re-evaluated anyway, so recompute a tight radius from all of them.
            state.slack_losses[a], influence_radii[a] = np.inf, 0
    return total_shift, weighted_shift


@inner_kernel
def _add_compensated(a: Any, b: Any) -> tuple[Any, Any]:
    """Return the rounded sum of `a` and `b`, and its exact rounding error (Knuth's TwoSum)."""
    total = a + b
    b_virtual = total - a
    return total, (a - (total - b_virtual)) + (b - b_virtual)


@inner_kernel
def _apply_moves(state: LloydState, n_moves: int) -> float:
    """Apply the first `n_moves` queued moves, and return the inertia decrease at the current centers."""
    k, d = state.centers.shape
    X, sums, centers, decreases = state.X, state.sums, state.centers, state.decreases
    vector_stop = d - d % FLOAT64_LANES
    for m in range(n_moves):
        i, target = state.moved_rows[m], state.new_labels[m]
        if m + 8 < n_moves:
            for line in range(d // 8 + 1):
                prefetch(X, state.moved_rows[m + 8] * d + 8 * line)
        source, state.labels[i] = state.labels[i], target
        for j, sign in ((target, 1), (source, -1)):
            if j < k:
                state.sizes[j] += sign
                weight = sign * get_weight(state.weights, i)
                if state.weights is not None:
                    sums[j, 0, d], residual = _add_compensated(sums[j, 0, d], weight)
                    sums[j, 1, d] += residual
                # Numba vectorizes only long loops, so all whole vectors are added explicitly.
                row, center, offset = np.int64(i) * d, np.int64(j) * d, np.int64(j) * 2 * (d + 1)
                for c in range(0, vector_stop, FLOAT64_LANES):
                    values, low = load_float64_lanes(X, row + c), offset + d + 1 + c
                    total, residuals = _add_compensated(load_lanes(sums, offset + c), values * weight)
                    store_lanes(sums, offset + c, total)
                    store_lanes(sums, low, load_lanes(sums, low) + residuals)
                    # The decrease of the first iteration is infinite.
                    if source < k:
                        difference = values - load_lanes(centers, center + c)
                        store_lanes(decreases, c, load_lanes(decreases, c) - difference * weight * difference)
                for c in range(np.uint64(vector_stop), np.uint64(d)):
                    sums[j, 0, c], residual = _add_compensated(sums[j, 0, c], weight * X[i, c])
                    sums[j, 1, c] += residual
                    decreases[c] -= weight * (X[i, c] - centers[j, c]) * (X[i, c] - centers[j, c])
    decrease = 0.0
    for c in range(d):
        decrease += decreases[c]
        decreases[c] = 0.0
    return decrease


@inner_kernel
def _compute_next_centers(state: LloydState) -> bool:
    """Set `state.next_centers` to the means and update `cluster_weights`. Return False if a cluster is empty."""
    k, d = state.next_centers.shape
    for j in range(k):
        if state.sizes[j] == 0:
            return False
        weight = state.cluster_weights[j] = (
            state.sizes[j] if state.weights is None else state.sums[j, 0, d] + state.sums[j, 1, d]
        )
        for c in range(d):
            # Veltkamp's split makes the remainder exact, so the mean of identical rows equals them exactly.
            mean = state.sums[j, 0, c] / weight
            product = mean * (2.0**27 + 1)
            high = product - (product - mean)
            remainder = state.sums[j, 0, c] - high * weight - (mean - high) * weight + state.sums[j, 1, c]
            state.next_centers[j, c] = mean + remainder / weight
        if state.is_spherical:
            squared = 0.0
            for c in range(d):
                squared += state.next_centers[j, c] * state.next_centers[j, c]
            norm = math.sqrt(squared)
            state.cluster_weights[j] *= norm
            # If the rows sum to zero, every direction has the same inertia.
            for c in range(d):
                state.next_centers[j, c] = state.next_centers[j, c] / norm if norm else state.centers[j, c]
    return True


@vector_kernel
def run_iterations(
    state: LloydState,
    tile: Float32Array,
    n_moves: int,
    max_iter: int,
    min_shift: float,
    min_decrease: float,
    max_inertia: float,
    lookahead: float,
) -> tuple[int, int]:
    """Run up to `max_iter` iterations, and return their number and the status.

    If `n_moves >= 0`, the first iteration applies that many queued moves instead of reassigning rows.
    `StoppingCriteria` documents the last four parameters.
    """
    for n_iter in range(1, max_iter + 1):
        if n_moves < 0:
            n_moves, state.statistics[N_EVALUATED] = reassign_rows(
                np.int64(0), len(state.labels), state, state.influence_radii, tile
            )
            for j in range(len(state.slack_losses)):
                state.slack_losses[j] = 0
        state.statistics[INERTIA_DECREASE] += _apply_moves(state, n_moves)
        if not _compute_next_centers(state):
            return n_iter, EMPTY_CLUSTER
        shift, decrease = shift_centers(state)
        decrease += state.statistics[INERTIA_DECREASE]
        state.statistics[INERTIA_DECREASE] = 0.0
        state.decrease_history[min(int(state.statistics[N_ITERATIONS]), len(state.decrease_history) - 1)] += decrease
        state.statistics[N_ITERATIONS] += 1
        if state.statistics[INERTIA] < np.inf:
            state.statistics[INERTIA] -= decrease
        if shift == 0 or shift < min_shift or decrease <= min_decrease:
            return n_iter, CONVERGED
        if state.statistics[INERTIA] - lookahead * decrease > max_inertia:
            return n_iter, PRUNED
        n_moves = -1
    return max_iter, RUNNING
