"""Simulated annealing over k-means optima: move a center, rerun Lloyd's algorithm, then accept or revert."""

import math
from collections.abc import Sequence

import numpy as np

from kmx.algorithms._kmeans.hartigan import find_hartigan_moves
from kmx.algorithms._kmeans.lloyd import MAX_ITER, Partition, StoppingCriteria, extract_partition, iterate_lloyd
from kmx.algorithms._kmeans.moves import Move, MoveGenerator
from kmx.numeric.assignment.iteration import CONVERGED, PRUNED, shift_centers
from kmx.numeric.assignment.points import Points
from kmx.numeric.assignment.state import INERTIA, get_checkpoint_arrays
from kmx.numeric.random_stream import RandomStream
from kmx.records import Floats

# A move is pruned if this many more iterations at the last decrease would not get it accepted.
_LOOKAHEAD = 30.0
# Inertias within this relative tolerance count as the same partition.
_INERTIA_RTOL = 1e-11
# An iteration that reduces the inertia by less than this fraction ends a move.
_MIN_RELATIVE_DECREASE = 1e-6
# As fractions of the inertia per cluster: the minimum decrease of a successful repair, and the maximum expected from
# Hartigan's moves.
_MIN_REPAIR_DECREASE, _MAX_HARTIGAN_DECREASE = 0.01, 0.1


class AnnealingSearch:
    """A search that starts with k-means from `centers` and records the best partition visited."""

    def __init__(
        self,
        points: Points,
        centers: Floats,
        rng: RandomStream,
        *,
        max_iter: int = MAX_ITER,
        informed: bool = True,
        refine: bool = True,
    ) -> None:
        self._state = points.initialize_state(centers)
        self._arrays = get_checkpoint_arrays(self._state)
        self._rng, self._max_iter, self._informed, self._refine = rng, max_iter, informed, refine
        self.n_moves, self.n_iter = 0, iterate_lloyd(self._state, max_iter, StoppingCriteria())[0]
        self._accept_state(MoveGenerator(self._state, rng))
        self._best = self._current
        self.history = [(0, self._moves.inertia)]
        """The move count and inertia at each improvement of the best partition."""

    @property
    def best_inertia(self) -> float:
        return self.history[-1][1]

    @property
    def _inertia_per_cluster(self) -> float:
        return self.best_inertia / len(self._state.centers)

    @property
    def _min_decrease(self) -> float:
        return _MIN_RELATIVE_DECREASE * self.best_inertia

    @property
    def _can_improve(self) -> bool:
        return self.best_inertia > 0 and len(self._state.centers) > 1

    def repair_centers(self, max_failures: int) -> None:
        """Apply greedy moves until `max_failures` consecutive ones fail to reduce the inertia significantly."""
        n_failures = 0
        while n_failures < max_failures and self._can_improve:
            target_inertia = self.best_inertia - _MIN_REPAIR_DECREASE * self._inertia_per_cluster
            self._try_move(self._moves.propose_greedy(n_failures), self._moves.inertia)
            n_failures = 0 if self.best_inertia < target_inertia else n_failures + 1

    def run_schedule(
        self, temperatures: Sequence[float], moves_per_temperature: int, max_iter: float = math.inf
    ) -> None:
        """Try `moves_per_temperature` moves at each of `temperatures`, within an equal fraction of `max_iter` each."""
        initial_n_iter = self.n_iter
        for level, temperature in enumerate(temperatures, 1):
            iteration_limit = initial_n_iter + max_iter * level / len(temperatures)
            for _ in range(moves_per_temperature):
                if self.n_iter >= iteration_limit or not self._can_improve:
                    break
                # The Metropolis threshold is sampled first, so that Lloyd's algorithm can be pruned against it.
                max_inertia = self._moves.inertia - temperature * math.log(1 - self._rng.draw_uniform(1).item())
                move = self._moves.propose_informed() if self._informed else self._moves.propose_random()
                self._try_move(move, max_inertia)

    def finalize_best(self) -> Partition:
        """Run the best partition to convergence and return it. Its `n_iter` counts every iteration of the search."""
        self._restore_state(self._best)
        status = self._optimize_locally(math.inf, min_decrease=-math.inf)
        result = extract_partition(self._state, self.n_iter, converged=status == CONVERGED)
        self.history.append((self.n_moves, result.inertia))
        return result

    def _try_move(self, move: Move, max_inertia: float) -> None:
        """Apply `move`, and accept the result if its inertia is below `max_inertia`."""
        state, (center, position), previous = self._state, move, self._moves.inertia
        self.n_moves += 1
        state.next_centers[center] = position
        state.statistics[INERTIA] = previous + shift_centers(state)[1]
        status = self._optimize_locally(max_inertia, min_decrease=self._min_decrease)
        estimate = state.statistics.item(INERTIA)
        has_changed = abs(estimate - previous) > _INERTIA_RTOL * previous
        is_promising = status != PRUNED and estimate < max_inertia and has_changed
        if is_promising and (moves := MoveGenerator(state, self._rng)).inertia < max_inertia:
            self._accept_state(moves)
            if moves.inertia < self.best_inertia * (1 - _INERTIA_RTOL):
                self._best = self._current
                self.history.append((self.n_moves, moves.inertia))
        else:
            self._restore_state(self._current)

    def _optimize_locally(self, max_inertia: float, min_decrease: float) -> int:
        """Alternate Lloyd's iterations and Hartigan's moves while `max_inertia` is attainable; return the status."""
        state, iteration_limit = self._state, self.n_iter + self._max_iter
        criteria = StoppingCriteria(
            min_decrease=min_decrease, max_inertia=max_inertia if self._informed else math.inf, lookahead=_LOOKAHEAD
        )
        n_moves, max_decrease = -1, _MAX_HARTIGAN_DECREASE * self._inertia_per_cluster
        while True:
            previous = state.statistics.item(INERTIA)
            n_iter, status = iterate_lloyd(state, iteration_limit - self.n_iter, criteria, n_moves)
            self.n_iter += n_iter
            inertia = state.statistics.item(INERTIA)
            if n_moves > 0:
                decrease = previous - inertia
                max_decrease = min(max_decrease, _LOOKAHEAD * decrease) if decrease > self._min_decrease else 0
            is_attainable = max_decrease > 0 and inertia - max_decrease < max_inertia
            if not (self._refine and status == CONVERGED and is_attainable and self.n_iter < iteration_limit):
                return status
            if not (n_moves := find_hartigan_moves(state)):
                return status

    def _accept_state(self, moves: MoveGenerator) -> None:
        self._state.statistics[INERTIA] = moves.inertia
        self._moves, self._current = moves, [array.copy() for array in self._arrays]

    def _restore_state(self, checkpoint: list[np.ndarray]) -> None:
        for array, copy in zip(self._arrays, checkpoint, strict=True):
            array[...] = copy
