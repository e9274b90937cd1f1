"""Center initialization. The summation order is fixed, so a seed selects the same rows on every machine."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kmx.algorithms._kmeans.batched_seeding import select_centers_in_batches
from kmx.errors import KmxError
from kmx.numeric.assignment.points import MAX_MAGNITUDE, Points
from kmx.numeric.assignment.state import FloatMatrix, get_weight
from kmx.numeric.jit.kernels import run_ranges
from kmx.numeric.jit.lanes import FLOAT64_LANES as N_TRIALS
from kmx.numeric.jit.lanes import (
    broadcast_scalar,
    compare_less,
    inner_kernel,
    load_lanes,
    prefetch,
    select_min,
    store_lanes,
    vector_kernel,
)
from kmx.numeric.random_stream import RandomStream
from kmx.parameters import Array, PositiveInt
from kmx.records import Floats, Ints

Init = Literal["k-means++", "k-means++2007", "random", "first"] | Array
InitCount = PositiveInt | Literal["auto"]

# scikit-learn draws 2 + ln k trials, which reaches N_TRIALS at about this k. From here on, the second-best trial for
# each center competes again for the next one, which lowers the inertia at no cost.
_MIN_CLUSTERS_FOR_TRIAL_REUSE = 400
_BLOCK_ROWS = 512
# Rows are prefetched this many iterations before their use.
_PREFETCH_DISTANCE = 8


def is_random_init(init: Init) -> bool:
    """Return whether the centers for `init` depend on the seed."""
    return isinstance(init, str) and init != "first"


def resolve_n_init(init: Init, n_init: InitCount) -> int:
    """Return the number of runs for `init` and `n_init`. "auto" follows scikit-learn."""
    if not is_random_init(init):
        return 1
    if n_init == "auto":
        return 10 if init == "random" else 1
    return int(n_init)


def initialize_centers(points: Points, k: int, init: Init, rng: RandomStream) -> Floats:
    """Return the `k` initial centers that `init` specifies."""
    if is_random_init(init):
        if init == "random":
            return sample_random_centers(points, k, rng)
        return run_kmeans_plus_plus(points, k, rng, is_greedy=init == "k-means++")
    if isinstance(init, str):
        return points.take_rows(np.arange(k))
    remedy = f"Pass {k} rows (n_clusters) of {points.X.shape[1]} finite numbers."
    try:
        centers = np.array(init, dtype=np.float64)
    except TypeError, ValueError:
        raise KmxError(f"init must be a rectangular numeric array; got {init!r:.60}.", remedy) from None
    if centers.shape != (k, points.X.shape[1]):
        raise KmxError(f"init must have shape {k, points.X.shape[1]}; got shape {centers.shape}.", remedy)
    if not (largest := np.abs(centers).max()) < MAX_MAGNITUDE:
        raise KmxError(f"init values must be below {MAX_MAGNITUDE:g} in magnitude; got {largest:g}.", remedy)
    return centers


def sample_random_centers(points: Points, k: int, rng: RandomStream) -> Floats:
    """Sample `k` rows of `points` without replacement, by a sparse Fisher-Yates shuffle if they are unweighted."""
    if points.weights is not None:
        # Weighted sampling: the k smallest exponential variates, with each row's weight as the rate.
        keys = -np.log1p(-rng.draw_uniform(len(points.X))) / points.weights
        return points.take_rows(np.argsort(keys, kind="stable")[:k])
    swapped: dict[int, int] = {}
    for index, variate in enumerate(rng.draw_uniform(k).tolist()):
        other = index + int(variate * (len(points.X) - index))
        swapped[index], swapped[other] = swapped.get(other, other), swapped.get(index, index)
    return points.take_rows([swapped[index] for index in range(k)])


class _SeedingState(NamedTuple):
    X: FloatMatrix
    weights: Floats | None
    variates: Floats
    chosen: Ints
    """The row indices of the centers selected so far."""
    errors: Floats
    labels: NDArray[np.uint32]
    """Each row's squared distance to its nearest center, and that center, ignoring the newest center."""
    improvement_masks: NDArray[np.uint8]
    """Per row, a bitmask of the trials that are nearer than its center."""
    trials: Ints
    """The row indices of the candidates for the next center."""
    transposed_trials: Floats
    """Their coordinates, of shape (d, N_TRIALS)."""
    safe_radii: Floats
    """Per center, the squared radius within which no trial is nearer to a row."""
    potentials: Floats
    """Per block of rows, the inertia that would remain after adding each trial."""


def run_kmeans_plus_plus(points: Points, k: int, rng: RandomStream, *, is_greedy: bool = True) -> Floats:
    """Select `k` centers by k-means++ (Arthur and Vassilvitskii 2007); if `is_greedy`, each the best of 8 trials."""
    (n, d), weights, quantile = points.X.shape, points.weights, rng.draw_uniform(N_TRIALS).item(0)
    first = int(quantile * n)
    if weights is not None:
        cumulative = weights.cumsum()
        first = min(int(cumulative.searchsorted(quantile * cumulative[-1], side="right")), n - 1)
    # Batched seeding selects different rows, and seeded results on float64 input are stable across releases.
    if is_greedy and points.quantized is not None and points.X.dtype == np.float32:
        return points.take_rows(
            select_centers_in_batches(points.quantized, np.ones(n) if weights is None else weights, first, k, rng)
        )

    n_blocks = math.ceil(n / _BLOCK_ROWS)
    state = _SeedingState(
        points.X,
        points.weights,
        # Equal variates give equal trials, so that the best trial is a single draw.
        rng.draw_uniform((k - 1) * N_TRIALS) if is_greedy else rng.draw_uniform(k - 1).repeat(N_TRIALS),
        chosen=np.empty(k, np.int64),
        # Finite, so that multiplying by zero gives zero.
        errors=np.full(n, 1e300),
        labels=np.zeros(n, np.uint32),
        improvement_masks=np.zeros(n, np.uint8),
        trials=np.full(N_TRIALS, first),
        transposed_trials=points.take_rows([first] * N_TRIALS).T.copy(),
        safe_radii=np.zeros(k),
        potentials=np.empty((n_blocks, N_TRIALS)),
    )

    def evaluate_blocks(start: int, stop: int, n_chosen: int, best_trial: int) -> None:
        _evaluate_trials(
            start, stop, state, n_chosen, best_trial, np.zeros(_BLOCK_ROWS + _PREFETCH_DISTANCE + 2, np.uint64)
        )

    best_trial, reuses_trial = 0, is_greedy and k >= _MIN_CLUSTERS_FOR_TRIAL_REUSE
    for n_chosen in range(k):
        run_ranges(evaluate_blocks, n_blocks, n_chosen, best_trial, work=n * (d + 4))
        best_trial = _select_trial(state, n_chosen + 1, reuses_trial)
    return points.take_rows(state.chosen)


@inner_kernel
def _assign_to_center(state: _SeedingState, block: int, center: int, best_trial: int) -> None:
    """Assign to `center` the rows of `block` whose improvement mask has bit `best_trial` set."""
    X, row = state.X, np.uint64(state.chosen[center])
    for i in range(np.uint64(block * _BLOCK_ROWS), np.uint64(min((block + 1) * _BLOCK_ROWS, len(X)))):
        if state.improvement_masks[i] >> best_trial & 1:
            squared = 0.0
            for c in range(X.shape[1]):
                difference = np.float64(X[i, c]) - X[row, c]
                squared += difference * difference
            state.errors[i], state.labels[i] = squared, center
        state.improvement_masks[i] = 0


@vector_kernel
def _evaluate_trials(
    start: int, stop: int, state: _SeedingState, n_chosen: int, best_trial: int, rows: NDArray[np.uint64]
) -> None:
    """Fill `state.potentials` and `state.improvement_masks` for blocks `start:stop`."""
    X, errors = state.X, state.errors
    for block in range(start, stop):
        if n_chosen:
            _assign_to_center(state, block, n_chosen - 1, best_trial)
        n_active, inactive_potential = np.uint64(0), 0.0
        for i in range(np.uint64(block * _BLOCK_ROWS), np.uint64(min((block + 1) * _BLOCK_ROWS, len(X)))):
            is_active = errors[i] > state.safe_radii[state.labels[i]]
            rows[n_active] = i
            n_active += np.uint64(is_active)
            inactive_potential += errors[i] * (not is_active) * get_weight(state.weights, i)
        total = broadcast_scalar(inactive_potential)
        # Process two rows at a time, so that their dependency chains overlap.
        for pair in range((np.int64(n_active) + 1) // 2):
            first, second = rows[2 * pair], rows[min(2 * pair + 1, np.int64(n_active) - 1)]  # type: ignore[call-overload]
            for line in range((X.shape[1] + 7) // 8):
                prefetch(X, np.int64(rows[2 * pair + _PREFETCH_DISTANCE]) * X.shape[1] + 8 * line)
                prefetch(X, np.int64(rows[2 * pair + _PREFETCH_DISTANCE + 1]) * X.shape[1] + 8 * line)
            to_first = to_second = broadcast_scalar(0.0)
            for c in range(X.shape[1]):
                column = load_lanes(state.transposed_trials, c * N_TRIALS)
                difference, second_difference = column - X[first, c], column - X[second, c]
                to_first = to_first + difference * difference
                to_second = to_second + second_difference * second_difference
            state.improvement_masks[first] = compare_less(to_first, errors[first])
            state.improvement_masks[second] = compare_less(to_second, errors[second])
            total = total + select_min(to_first, errors[first]) * get_weight(state.weights, first)
            if second != first:
                total = total + select_min(to_second, errors[second]) * get_weight(state.weights, second)
        store_lanes(state.potentials, block * N_TRIALS, total)


@vector_kernel
def _select_trial(state: _SeedingState, n_chosen: int, reuses_trial: bool) -> int:
    """Record the best trial as center `n_chosen - 1`, sample the next trials, and return the best trial's index.

    If `reuses_trial`, the second-best trial replaces the last sampled one.
    """
    X, best_trial, min_potential, second_trial, second_potential = state.X, 0, np.inf, 0, np.inf
    for trial in range(N_TRIALS):
        total = 0.0
        for block in range(len(state.potentials)):
            total += state.potentials[block, trial]
        if total < min_potential:
            best_trial, min_potential, second_trial, second_potential = trial, total, best_trial, min_potential
        elif total < second_potential:
            second_trial, second_potential = trial, total
    state.chosen[n_chosen - 1], second_row = state.trials[best_trial], state.trials[second_trial]
    if n_chosen == len(state.chosen):
        return best_trial

    for trial in range(N_TRIALS):
        remaining, block = state.variates[(n_chosen - 1) * N_TRIALS + trial] * min_potential, 0
        while block + 1 < len(state.potentials) and remaining >= state.potentials[block, best_trial]:
            remaining -= state.potentials[block, best_trial]
            block += 1
        _assign_to_center(state, np.int64(block), n_chosen - 1, np.int64(best_trial))
        row, last = block * _BLOCK_ROWS, min((block + 1) * _BLOCK_ROWS, len(X)) - 1
        while row < last and remaining >= state.errors[row] * get_weight(state.weights, row):
            remaining -= state.errors[row] * get_weight(state.weights, row)
            row += 1
        if reuses_trial and trial == N_TRIALS - 1:
            row = second_row
        state.trials[trial] = row
        for c in range(X.shape[1]):
            state.transposed_trials[c, trial] = X[row, c]

    # By the triangle inequality, a row within half the distance to every trial keeps its center.
    for center in range(n_chosen):
        state.safe_radii[center] = np.inf
        for trial in range(N_TRIALS):
            squared = 0.0
            for c in range(X.shape[1]):
                difference = X[state.chosen[center], c] - state.transposed_trials[c, trial]
                squared += difference * difference
            state.safe_radii[center] = min(state.safe_radii[center], squared / 4)
    return best_trial
