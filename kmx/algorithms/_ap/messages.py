"""The driver of the message-passing kernels: memory allocation, threading and stopping criteria."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kmx.algorithms._ap import kernels
from kmx.algorithms._ap.arrays import (
    CANDIDATE_BATCH_SIZE,
    PAIR_DTYPE,
    RESERVED_PAIRS,
    ROW_BATCH_SIZE,
    ROW_DTYPE,
    STATUS_DTYPE,
    STRIDE,
    MessageState,
    NeighborLists,
)
from kmx.algorithms._ap.neighbors import BYTES_PER_NEIGHBOR
from kmx.algorithms._ap.similarities import Similarities, SparseSimilarities
from kmx.errors import InsufficientMemoryError
from kmx.numeric.jit.kernels import run_ranges
from kmx.records import Floats, Ints
from kmx.system.memory import get_available_memory

MAX_COMPLETE_ROWS = 1000
"""Up to this many rows, every pair is listed as a neighbor."""
_MAX_CANDIDATES = 16 * CANDIDATE_BATCH_SIZE
_INITIAL_LIST_LENGTH = 256
_INITIAL_PAIR_CAPACITY = 30
_MAX_CHECKED_ROWS = 32
_UNCHECKED_BYTES = 2**26
_CACHE_BUDGET_BYTES = 1e9
"""The memory that neighbor lists may use for speed, if it is free. Tracked pairs may use half as much."""
# Preferences are lowered by up to these relative amounts: initially, and then while ties remain.
_INITIAL_JITTER = 2.0**-46
_ESCALATED_JITTERS = (1e-6, 1e-3)
_PERTURBATION_RANGE = (0.1, 0.4)
"""The initial and the maximum relative perturbation of an oscillating row's preference."""
_MAX_OSCILLATING_FRACTION = 0.25
"""Relative to the number of exemplars. Above it the oscillation is global and needs higher damping."""


@dataclass(frozen=True)
class PassingResult:
    """The result of one message-passing run."""

    exemplars: Ints
    converged: bool
    stopped_early: bool
    """Whether an explicit `convergence_iter` stopped the run while the messages still favored better exemplars."""
    n_perturbed: int
    """The number of oscillating rows whose preferences were perturbed."""
    last_change: int
    counts: Ints
    """The number of exemplars at each iteration."""
    dampings: Floats


def _require_memory(n_bytes: float, n_rows: int) -> None:
    """Raise InsufficientMemoryError if `n_bytes` exceeds 90% of the available memory."""
    if n_bytes > _UNCHECKED_BYTES and n_bytes > 0.9 * (free := get_available_memory()):
        raise InsufficientMemoryError(
            f"Affinity propagation on {n_rows:,} rows needs another {n_bytes / 1e9:,.2f} GB of memory, "
            f"and {free / 1e9:,.2f} GB is free.",
            "Cluster a sample and assign the other rows to its exemplars, or use k-means.",
        )


def _compute_horizon(dampings: Floats) -> int:
    """Return the number of iterations after which `dampings` decay a past message below rounding error."""
    # Rounded up coarsely, so that the last bit of a logarithm cannot change it.
    return min(dampings.size, 8 * (int(np.log(2.0**-56) / np.log(dampings.max()) / 8 + 0.01) + 1))


class MessagePasser:
    """Message passing on one set of `similarities`. Successive runs reuse its neighbor lists."""

    state: MessageState

    def __init__(self, similarities: Similarities) -> None:
        self.similarities, self.n = similarities, similarities.n
        self.is_complete = self.n <= MAX_COMPLETE_ROWS or isinstance(similarities, SparseSimilarities)
        # Blocks depend on the rows alone, so that sums keep their order on any number of threads.
        self.n_blocks = 1 if self.n <= MAX_COMPLETE_ROWS else 8 if self.n < 16_000 or self.is_complete else 32
        self.neighbors: NeighborLists | None = None
        self.list_length = self.n_dense_rows = 0
        self.min_list_length = max(STRIDE, self.n // 128)

    def require_memory(self, dampings: Floats) -> None:
        """Raise if a run with `dampings` would not fit in memory even with the shortest useful neighbor lists."""
        list_bytes = (
            0.0 if self.neighbors else self.similarities.count_list_entries(self.min_list_length) * BYTES_PER_NEIGHBOR
        )
        _require_memory(self._estimate_state_bytes(dampings) + list_bytes, self.n)

    def _estimate_state_bytes(self, dampings: Floats) -> int:
        return self.n * (
            16 * _compute_horizon(dampings) + 8 * self.n_blocks + _INITIAL_PAIR_CAPACITY * PAIR_DTYPE.itemsize + 400
        )

    def reset_messages(self, preferences: Floats, dampings: Floats) -> None:
        """Allocate a state for `preferences` and `dampings` in which every message is zero."""
        n, horizon = self.n, _compute_horizon(dampings)
        if hasattr(self, "state"):
            # Free the last run's arrays before measuring the available memory.
            del self.state
        self.require_memory(dampings)
        self.state = MessageState(
            status=np.zeros(1, STATUS_DTYPE),
            dampings=dampings,
            similarity_scales=1.0 - np.cumprod(dampings),
            counts=np.zeros(dampings.size, np.int64),
            preferences=preferences.copy(),
            rows=np.zeros(n, ROW_DTYPE),
            pairs=np.empty((n, _INITIAL_PAIR_CAPACITY), PAIR_DTYPE),
            column_biases=np.zeros(n),
            surpluses=np.zeros(n),
            past_row_biases=np.empty((horizon, n)),
            past_surpluses=np.empty((horizon, n)),
            past_scales=np.empty(horizon),
            past_weights=np.empty(horizon),
            support=np.zeros((self.n_blocks, n)),
        )
        if self.neighbors is None:
            self._grow_neighbor_lists(n if self.is_complete else max(_INITIAL_LIST_LENGTH, n // 32))

    def _grow_neighbor_lists(self, list_length: int) -> None:
        """Grow the neighbor lists toward `list_length`. They are only a cache, so available memory limits them."""
        n, row_bytes = self.n, self.n * BYTES_PER_NEIGHBOR
        if not self.is_complete:
            # Beyond this length, computing a dense row is as fast as reading its list.
            break_even = n * min(self.similarities.pair_work / 32, 0.5)
            list_length = int(
                min(
                    list_length,
                    max(_INITIAL_LIST_LENGTH, min(break_even, max(n / 24, _CACHE_BUDGET_BYTES / row_bytes))),
                )
            )
            if list_length * row_bytes > _UNCHECKED_BYTES:
                free_bytes = (
                    get_available_memory()
                    + self.list_length * row_bytes
                    - self._estimate_state_bytes(self.state.dampings)
                )
                list_length = max(self.min_list_length, min(list_length, int(free_bytes / 2 / row_bytes)))
        self.n_dense_rows = 0
        if list_length > 1.25 * self.list_length:
            self.neighbors, self.list_length = None, list_length
            self.neighbors = self.similarities.build_neighbor_lists(list_length)

    def iterate_until(self, stop: int, window: int) -> bool:
        """Iterate until iteration `stop`; return True as soon as the exemplars are stable for `window` iterations."""
        status = self.state.status[0]
        while status["n_iter"] < stop:
            if status["is_full"] or status["is_overflowing"]:
                self._grow_pair_table(is_needed=status["is_full"])
            self._run_iterations(stop, window)
            if status["is_stable"]:
                return True
        return False

    def _grow_pair_table(self, *, is_needed: bool) -> None:
        """Double the capacity for tracked pairs. Unless `is_needed`, do so only within the memory budget."""
        old = self.state.pairs
        if is_needed:
            _require_memory(2 * old.nbytes, self.n)
        elif old.nbytes > _UNCHECKED_BYTES and 2 * old.nbytes > min(_CACHE_BUDGET_BYTES, get_available_memory()) / 2:
            return
        pairs = np.empty((self.n, min(2 * old.shape[1], self.n + RESERVED_PAIRS)), PAIR_DTYPE)
        pairs[:, : old.shape[1]] = old
        self.state = self.state._replace(pairs=pairs)

    def _run_iterations(self, stop: int, window: int) -> None:
        """Run at least one iteration, and at most until iteration `stop`."""
        if self.n_dense_rows > 1.5 * self.n:
            self._grow_neighbor_lists(3 * self.list_length)
        similarities, state, neighbors, n = self.similarities, self.state, self.neighbors, self.n
        assert neighbors is not None
        work = 300 * n + neighbors.columns.size // 2
        if self.n_blocks == 1:
            # Return to Python periodically, so that SIGINT is handled.
            stop = min(stop, self._n_iter + 1 + 10**9 // work)
            kernels.run_iterations(state, neighbors, np.empty(n), window, stop)
            return
        source, n_candidates = similarities.weighted_rows, 0 if self.is_complete else min(_MAX_CANDIDATES + 1, n)
        candidates = similarities.select_columns(_find_top_indices(state.column_biases, n_candidates))

        def update_blocks(first: int, last: int) -> int:
            pending, scratch = np.empty(n, np.int64), np.empty((1 if self.is_complete else ROW_BATCH_SIZE + 1, n))
            n_dense = 0
            for block in range(first, last):
                if count := kernels.update_rows(block, state, neighbors, source, candidates, pending, scratch):
                    kernels.update_dense_rows(block, state, source, similarities.all_columns, pending[:count], scratch)
                n_dense += count
            return n_dense

        self.n_dense_rows += sum(run_ranges(update_blocks, self.n_blocks, work=work, split=4))
        kernels.update_columns(state, window)

    @property
    def _n_iter(self) -> int:
        return int(self.state.status[0]["n_iter"])

    def set_preferences(self, preferences: Floats) -> Floats:
        """Set `preferences`, with tie-breaking jitter, for the next iterations; return each row's jitter scale."""
        scales = self._compute_jitter_scales(preferences)
        jitter = _INITIAL_JITTER * _generate_jitter(self.n) * np.maximum(np.abs(preferences), scales)
        self.state.preferences[:] = preferences - jitter
        return scales

    def pass_messages(
        self,
        preferences: Floats,
        dampings: Floats,
        window: int,
        *,
        verify: bool,
        is_resumed: bool = False,
    ) -> PassingResult:
        """Pass messages until the exemplars are stable for `window` iterations, or `dampings` is exhausted.

        With `verify`, a stable but improvable exemplar set does not end the run, the tie-breaking jitter
        escalates, and the preferences of oscillating rows are perturbed.
        """
        if not is_resumed:
            self.reset_messages(preferences, dampings)
        state, scales, perturbations = self.state, self.set_preferences(preferences), np.zeros(self.n)
        if verify:
            converged = self._run_verified(preferences, scales, window, perturbations)
        else:
            converged = self._run_unverified(preferences, scales, window)
        is_exemplar = state.rows["is_exemplar"]
        is_drifting = converged and not verify and (state.rows["is_favored"] != is_exemplar).any()
        return PassingResult(
            exemplars=np.flatnonzero(is_exemplar),
            converged=converged,
            stopped_early=bool(is_drifting and self._is_improvable(preferences, scales)),
            n_perturbed=int(np.count_nonzero(perturbations)),
            last_change=int(state.status[0]["last_change"]),
            counts=state.counts[: self._n_iter],
            dampings=dampings[: self._n_iter],
        )

    def _run_unverified(self, preferences: Floats, scales: Floats, window: int) -> bool:
        """Iterate until the exemplars are stable for `window` iterations; return whether the run converged."""
        max_iter = self.state.dampings.size
        while self.iterate_until(max_iter, window):
            # At the peak of an oscillation nearly every row is an exemplar, possibly for longer than `window`.
            is_saturated = self.state.counts[self._n_iter - 1] > 0.9 * self.n
            if not (is_saturated and self._is_improvable(preferences, scales)):
                return True
            self.iterate_until(min(self._n_iter + window // 10, max_iter - 1), max_iter)
        return False

    def _run_verified(self, preferences: Floats, scales: Floats, window: int, perturbations: Floats) -> bool:
        """Iterate until the exemplars are stable and not improvable, updating `perturbations` in place."""
        max_iter, jittered = self.state.dampings.size, self.state.preferences.copy()
        jitters = list(_ESCALATED_JITTERS)
        halfway, period = (self._n_iter + max_iter) // 2, max(1, window // 4)
        # Rounding error can make tied rows alternate, so a run that is never stable also gets more jitter.
        earliest, latest = 0, halfway
        while self._n_iter < max_iter:
            stop = min(latest if jitters else max_iter, max(halfway, self._n_iter + period))
            is_stable, n_iter = self.iterate_until(stop, window), self._n_iter
            if is_stable and not self._is_improvable(preferences + perturbations * scales, scales):
                return True
            if jitters and n_iter >= (earliest if is_stable else latest):
                jittered = preferences - jitters.pop(0) * _generate_jitter(self.n) * scales
                earliest, latest = n_iter + window, min(n_iter + 2 * window, max_iter)
            if not is_stable and n_iter >= halfway:
                self._perturb_oscillating_rows(perturbations, since=n_iter - period)
            self.state.preferences[:] = jittered + perturbations * scales
            if is_stable:
                self.iterate_until(min(n_iter + window // 10, max_iter - 1), max_iter)
        return False

    def _perturb_oscillating_rows(self, perturbations: Floats, since: int) -> None:
        """Set `perturbations` to reinforce the current state of the rows that changed after iteration `since`.

        With many clusters, a few nearly tied rows usually alternate as exemplars indefinitely, at any damping.
        """
        rows = self.state.rows
        is_oscillating = rows["changed_at"] > since
        if is_oscillating.sum() <= _MAX_OSCILLATING_FRACTION * rows["is_exemplar"].sum():
            sizes = np.clip(2 * np.abs(perturbations[is_oscillating]), *_PERTURBATION_RANGE)
            perturbations[is_oscillating] = np.where(rows["is_exemplar"][is_oscillating], sizes, -sizes)

    def _compute_jitter_scales(self, preferences: Floats) -> Floats:
        """Return a positive scale per row: the difference between `preferences` and its maximum similarity."""
        assert self.neighbors is not None
        starts, differences = self.neighbors.starts, np.zeros(self.n)
        listed = starts[:-1] < starts[1:]
        differences[listed] = np.abs(self.neighbors.upper_bounds[starts[:-1][listed] // STRIDE] - preferences[listed])
        return np.where(
            (differences > 0) & (differences < np.inf), differences, np.where(preferences, np.abs(preferences), 1.0)
        )

    def _is_improvable(self, preferences: Floats, scales: Floats) -> bool:
        """Return whether removing an exemplar, or adding a row that the messages favor, raises the net similarity."""
        similarities, rows = self.similarities, self.state.rows
        is_exemplar = rows["is_exemplar"]
        exemplars, min_gain = np.flatnonzero(is_exemplar), _ESCALATED_JITTERS[-1] * scales
        weights = np.ones(self.n) if similarities.weights is None else similarities.weights
        columns = similarities.select_columns(exemplars)
        labels, best = similarities.find_nearest(columns)
        labels[exemplars] = np.arange(exemplars.size)
        is_alone = is_exemplar | (best == -np.inf)
        current = np.where(is_alone, preferences, weights * best)
        fallback = weights * similarities.find_nearest(columns, excluded=labels)[1]
        gains = np.bincount(labels, np.where(is_exemplar | ~is_alone, fallback - current, 0.0))
        if (gains > min_gain[exemplars]).any():
            return True
        is_candidate = rows["is_favored"].copy()
        is_candidate[rows["argmax"]] = True
        candidate_rows = np.flatnonzero(is_candidate & ~is_exemplar)
        beliefs = rows["availability"][candidate_rows] + rows["responsibility"][candidate_rows]
        candidate_rows = candidate_rows[np.argsort(-beliefs, kind="stable")[:_MAX_CHECKED_ROWS]]
        if not candidate_rows.size:
            return False
        gained = similarities.compute_block(
            np.arange(self.n), similarities.select_columns(candidate_rows), weighted=True
        )
        gained = np.maximum(gained - current[:, None], 0.0)
        gained[exemplars] = 0.0
        gained[candidate_rows, np.arange(candidate_rows.size)] = preferences[candidate_rows] - current[candidate_rows]
        return bool((gained.sum(axis=0) > min_gain[candidate_rows]).any())


@lru_cache(maxsize=8)
def _generate_jitter(n: int) -> Floats:
    """Return `n` fixed pseudorandom numbers in [0, 1)."""
    return (np.random.PCG64(0).random_raw(n) >> np.uint64(11)) * 2.0**-53


def _find_top_indices(values: Floats, count: int) -> Ints:
    """Return the indices of the `count` largest `values` in descending order, with ties broken by index."""
    if count == 0:
        return np.empty(0, np.int64)
    ids = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return ids[np.argsort(-values[ids], kind="stable")[:count]]
