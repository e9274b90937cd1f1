"""The driver of Lloyd's algorithm (Lloyd 1982). Its kernels are in `kmx.numeric.assignment`."""

from math import inf
from typing import Literal, NamedTuple

import numpy as np

from kmx.numeric.assignment.iteration import CONVERGED, EMPTY_CLUSTER, RUNNING, allocate_tile, run_iterations
from kmx.numeric.assignment.points import (
    Points,
    compute_squared_errors,
    compute_weighted_errors,
    estimate_next_work,
    find_moves,
)
from kmx.numeric.assignment.state import N_ITERATIONS, LloydState
from kmx.numeric.assignment.wide import ElkanBounds
from kmx.numeric.jit.kernels import choose_thread_count
from kmx.records import Floats, Ints

StopRule = Literal["labels", "shift", "error"]
MAX_ITER = 10_000

# A kernel cannot be interrupted by Ctrl-C, so it returns after about this many CPU cycles.
_WORK_PER_CALL = 2e7


class Partition(NamedTuple):
    """A k-means result: `centers` are the means of `labels`, and `inertia` is the sum of squared distances to them."""

    labels: Ints
    centers: Floats
    inertia: float
    n_iter: int
    converged: bool


class StoppingCriteria(NamedTuple):
    """Thresholds on the total center shift and on the inertia decrease that stop a run before its labels converge."""

    min_shift: float = 0.0
    min_decrease: float = -inf
    max_inertia: float = inf
    lookahead: float = 0.0
    """Prune the run if this many more iterations at the last decrease would leave the inertia above `max_inertia`."""


def run_lloyd(
    points: Points, centers: Floats, max_iter: int = MAX_ITER, stop: StopRule = "labels", tol: float = 0.0
) -> Partition:
    """Run Lloyd's algorithm from `centers`, which must not outnumber the distinct rows of `points`."""
    return run_lloyd_with_history(points, centers, max_iter, stop, tol)[0]


def run_lloyd_with_history(
    points: Points, centers: Floats, max_iter: int, stop: StopRule, tol: float
) -> tuple[Partition, Floats]:
    """Return the result of `run_lloyd` and the inertia after each iteration. A truncated history keeps the last."""
    state, bounds = points.initialize_with_bounds(centers)
    criteria = StoppingCriteria(float(tol) if stop == "shift" else 0.0, float(tol) if stop == "error" else -inf)
    n_iter, status = iterate_lloyd(state, max_iter, criteria, bounds=bounds)
    if status != CONVERGED:
        # As in scikit-learn, a final assignment step matches the labels to the last centers.
        status = iterate_lloyd(state, 1, StoppingCriteria(), bounds=bounds)[1]
    partition = extract_partition(state, n_iter, converged=status == CONVERGED)
    # The first decrease is infinite, since the rows start unassigned.
    decreases = state.decrease_history[1 : int(state.statistics[N_ITERATIONS])]
    return partition, np.array([partition.inertia, *decreases[::-1].tolist()]).cumsum()[::-1]


def extract_partition(state: LloydState, n_iter: int, *, converged: bool) -> Partition:
    """Return a copy of the labels and centers of `state`, with their inertia."""
    inertia = float(compute_weighted_errors(state).sum())
    return Partition(state.labels.astype(np.int64), state.centers.copy(), inertia, n_iter, converged)


def iterate_lloyd(
    state: LloydState, max_iter: int, criteria: StoppingCriteria, n_moves: int = -1, bounds: ElkanBounds | None = None
) -> tuple[int, int]:
    """Run up to `max_iter` iterations, starting with any `n_moves` queued moves; return their number and the status."""
    tile = allocate_tile(state)
    n_iter, status = 0, RUNNING
    while status == RUNNING and n_iter < max_iter:
        work = estimate_next_work(state)
        if bounds:
            n_moves, limit = bounds.find_moves(), 1
        elif n_moves < 0 and choose_thread_count(work) > 1:
            n_moves, limit = find_moves(state), 1
        else:
            limit = min(max_iter - n_iter, int(_WORK_PER_CALL / work) + 1, 64)
        n_completed, status = run_iterations(state, tile, n_moves, limit, *criteria)
        if status == EMPTY_CLUSTER:
            status = run_iterations(state, tile, _fill_empty_clusters(state), 1, *criteria)[1]
        n_iter, n_moves = n_iter + n_completed, -1
    return n_iter, status


def _fill_empty_clusters(state: LloydState) -> int:
    """Queue one move per empty cluster: the row farthest from its center whose cluster has other rows."""
    sizes, errors = state.sizes.copy(), compute_squared_errors(state)
    empty = np.flatnonzero(sizes == 0)
    # At most one row per cluster is skipped.
    min_error = np.partition(errors, -len(sizes))[-len(sizes)]
    farthest = np.flatnonzero(errors >= min_error)
    rows = iter(farthest[np.argsort(-errors[farthest], kind="stable")])
    for move, target in enumerate(empty):
        row = next(row for row in rows if sizes[state.labels[row]] > 1)
        sizes[state.labels[row]] -= 1
        state.moved_rows[move], state.new_labels[move], state.slack[row] = row, target, 0
    return len(empty)
