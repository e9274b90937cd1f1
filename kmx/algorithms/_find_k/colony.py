"""Ant-colony clustering: agents move rows between heaps on a toroidal grid."""

from dataclasses import dataclass

import numpy as np

from kmx.numeric.jit.kernels import kernel
from kmx.numeric.random_stream import RandomStream
from kmx.records import OUTLIER, Floats, Ints

_CELLS_PER_HEAP = 2
_TURN_PROBABILITY = 0.2
_STEPS_PER_ROUND = 250_000
"""Enough steps to merge each cluster of a 50-row data set into one heap."""
_STEPS_PER_CALL = 65_536
# Row indices of the `ants` array, which has one column per ant.
_X, _Y, _HEADING, _LOAD, _SOURCE_CELL, _SOURCE_SIZE, _STEP_COUNT = range(7)
_NONE = -1
# The displacement for each of the eight headings.
_DELTA_X, _DELTA_Y = np.array([-1, 0, 1, -1, 1, -1, 0, 1]), np.array([-1, -1, -1, 0, 0, 1, 1, 1])


@dataclass(frozen=True)
class AntColony:
    n_ants: int
    move_probability: float
    min_heap_size: int
    rng: RandomStream
    compares_heaps: bool = True
    """Whether a drop depends on the heap's mean and size, instead of on its top row."""

    def cluster_rows(self, X: Floats, threshold: float, steps_per_row: int) -> Ints:
        """Return the heap index of each row of `X`, or -1 where its heap is smaller than `min_heap_size`."""
        offsets, heaps = X - X[0], np.arange(len(X))
        for remaining in range(steps_per_row * len(X), 0, -_STEPS_PER_ROUND):
            heaps = self._run_round(offsets, heaps, threshold, min(remaining, _STEPS_PER_ROUND))
        is_large_enough = np.bincount(heaps) >= self.min_heap_size
        return np.where(is_large_enough[heaps], is_large_enough.cumsum()[heaps] - 1, OUTLIER)

    def _run_round(self, X: Floats, heaps: Ints, threshold: float, n_steps: int) -> Ints:
        """Run `n_steps` on a grid sized to the number of `heaps`, so that few cells are empty; return the new heaps."""
        n_heaps = heaps.max() + 1
        side = int(np.sqrt(_CELLS_PER_HEAP * n_heaps)) + 2
        cells = self.rng.draw_uniform(side * side).argsort(kind="stable")[heaps]
        sums, sizes = np.zeros((side * side, X.shape[1])), np.bincount(cells, minlength=side * side)
        np.add.at(sums, cells, X)
        # Each heap is a linked stack: `top` holds each cell's first row, and `below` each row's successor.
        order = cells.argsort(kind="stable")
        top, below = np.full(side * side, _NONE), np.full(len(X), _NONE)
        top[sizes > 0] = order[sizes.cumsum()[sizes > 0] - 1]
        below[order[1:]] = np.where(cells[order[1:]] == cells[order[:-1]], order[:-1], _NONE)
        # Carried rows are absent from the heaps, so a small data set gets few ants.
        ants = np.full((7, min(self.n_ants, 1 + len(X) // 5)), _NONE)
        for field, count in ((_X, side), (_Y, side), (_HEADING, 8)):
            ants[field] = self.rng.draw_uniform(ants.shape[1]) * count
        grid = side, cells, sums, sizes, top, below
        for remaining in range(n_steps, 0, -_STEPS_PER_CALL):
            variates = self.rng.draw_uniform(min(remaining, _STEPS_PER_CALL))
            _simulate_ants(X, threshold**2, self.move_probability, self.compares_heaps, variates, ants, *grid)
        # A row that is still carried is assigned to its source heap.
        return np.unique(cells, return_inverse=True)[1]


@kernel
def _simulate_ants(
    X: Floats,
    squared_threshold: float,
    move_probability: float,
    compares_heaps: bool,
    variates: Floats,
    ants: Ints,
    side: int,
    cells: Ints,
    sums: Floats,
    sizes: Ints,
    top: Ints,
    below: Ints,
) -> None:
    """Advance `ants` round-robin, one step for each of `variates`, updating them and the grid in place."""
    ant = 0
    for variate in variates:
        ant = ant + 1 if ant + 1 < ants.shape[1] else 0
        if variate >= move_probability:
            continue
        # A persistent random walk covers the grid much faster than a simple one.
        if variate < move_probability * _TURN_PROBABILITY:
            ants[_HEADING, ant] = int(8 * variate / (move_probability * _TURN_PROBABILITY)) % 8
        heading = ants[_HEADING, ant]
        x, y = ants[_X, ant] + _DELTA_X[heading], ants[_Y, ant] + _DELTA_Y[heading]
        x = side - 1 if x < 0 else 0 if x == side else x
        y = side - 1 if y < 0 else 0 if y == side else y
        ants[_X, ant], ants[_Y, ant] = x, y
        cell, row = y * side + x, ants[_LOAD, ant]

        if row == _NONE:
            # The pickup probability decreases with heap size. The low bits of `variate` serve as a second variate.
            if sizes[cell] and (variate * 1024 - int(variate * 1024)) * sizes[cell] < 2:
                row = top[cell]
                top[cell] = below[row]
                sizes[cell] -= 1
                for f in range(X.shape[1]):
                    sums[cell, f] = sums[cell, f] - X[row, f] if sizes[cell] else 0.0
                ants[_LOAD, ant], ants[_SOURCE_CELL, ant] = row, cell
                ants[_SOURCE_SIZE, ant], ants[_STEP_COUNT, ant] = sizes[cell], 0
            continue

        ants[_STEP_COUNT, ant] += 1
        should_drop = sizes[cell] >= max(1, ants[_SOURCE_SIZE, ant] * compares_heaps)
        if should_drop:
            squared, inverse_size = 0.0, 1 / sizes[cell]
            for f in range(X.shape[1]):
                target = sums[cell, f] * inverse_size if compares_heaps else X[top[cell], f]
                squared += (X[row, f] - target) ** 2
                # An early exit helps only with many features, because the branch is unpredictable.
                if f >= 8 and squared > squared_threshold:
                    break
            should_drop = squared <= squared_threshold
        if not should_drop and ants[_STEP_COUNT, ant] > side * side // 2:
            # The step limit is exceeded, so return the row to its source cell.
            cell, should_drop = ants[_SOURCE_CELL, ant], True
        if should_drop:
            cells[row], below[row], top[cell] = cell, top[cell], row
            sizes[cell] += 1
            for f in range(X.shape[1]):
                sums[cell, f] += X[row, f]
            ants[_LOAD, ant] = _NONE
