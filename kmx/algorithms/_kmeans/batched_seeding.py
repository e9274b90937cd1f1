"""Batched greedy k-means++ for high-dimensional rows.

One pass over such rows per center takes longer than all of Lloyd's iterations. Each batch therefore samples the trials
for several centers, evaluates them in one pass, and selects greedily among them. The arithmetic is exact or has a fixed
order, so a seed selects the same rows on every machine.
"""

import math

import numpy as np

from kmx.numeric.assignment.quantized import QuantizedRows, compute_quantized_distances
from kmx.numeric.assignment.state import Float32Array
from kmx.numeric.jit.kernels import run_ranges
from kmx.numeric.jit.lanes import FLOAT32_LANES, broadcast_scalar, load_lanes, select_max, store_lanes, vector_kernel
from kmx.numeric.random_stream import RandomStream
from kmx.records import Floats, Ints

_TRIALS_PER_CENTER, _MAX_CENTERS_PER_BATCH, _MAX_TRIALS = 4, 16, 256
_BLOCK_ROWS = 512
# Errors are clipped to this range, so that their float32 sum is positive and finite.
_MIN_ERROR, _MAX_ERROR = 1e-20, 1e28


class _Potential:
    """Each row's squared distance to its nearest selected center, and to each trial."""

    def __init__(self, quantized: QuantizedRows, weights: Floats, n_trials: int) -> None:
        self._quantized, self._n_rows = quantized, len(weights)
        # Zero-weight rows pad the last vector.
        width = FLOAT32_LANES * (len(weights) // FLOAT32_LANES + 2)
        self.weights = np.zeros(width, np.float32)
        self.weights[: len(weights)] = weights / weights.max()
        self.errors = np.full(width, _MAX_ERROR, np.float32)
        self._to_trials = np.zeros((n_trials, width), np.float32)
        self._lanes = np.zeros(FLOAT32_LANES, np.float32)

    def sample_rows(self, quantiles: Floats) -> Ints:
        """Return one row index for each of `quantiles`, with probability proportional to its weighted error."""
        cumulative = np.multiply(self.errors, self.weights, dtype=float).cumsum()
        return cumulative.searchsorted(quantiles * cumulative[-1], side="right").clip(max=self._n_rows - 1)

    def evaluate_trials(self, trials: Ints, slots: Ints) -> None:
        def evaluate_blocks(start: int, stop: int) -> None:
            for first in range(start * _BLOCK_ROWS, stop * _BLOCK_ROWS, _BLOCK_ROWS):
                last = min(first + _BLOCK_ROWS, self._n_rows)
                compute_quantized_distances(
                    self._quantized, trials, self._quantized, first, last, self._to_trials, slots
                )

        run_ranges(evaluate_blocks, math.ceil(self._n_rows / _BLOCK_ROWS), work=self._quantized.codes.size, split=4)

    def compute_gain(self, slot: int) -> float:
        """Return the inertia decrease from adding the trial in `slot` as a center."""
        return float(_sum_gain(self._to_trials[slot], self.errors, self.weights, self._lanes))

    def add_center(self, trial: int, row: int) -> None:
        # fmin ignores the NaN that an overflow produces.
        np.fmin(self.errors, self._to_trials[trial], out=self.errors)
        self.errors[row] = 0
        np.maximum(self.errors, _MIN_ERROR, out=self.errors)


def select_centers_in_batches(
    quantized: QuantizedRows, weights: Floats, first: int, k: int, rng: RandomStream
) -> list[int]:
    """Return the row indices of `k` centers, starting with `first`."""
    n_trials = min(_TRIALS_PER_CENTER * k, _MAX_TRIALS)
    potential, chosen, batch_size = _Potential(quantized, weights, n_trials), [first], 1
    # The trial pool. An unselected trial stays until a new one replaces it.
    trials, gains = np.full(n_trials, first), np.full(n_trials, -1.0)
    potential.evaluate_trials(trials[:1], np.arange(1))
    potential.add_center(0, first)
    while len(chosen) < k:
        slots = gains.argsort(kind="stable")[: _TRIALS_PER_CENTER * batch_size]
        trials[slots] = new_trials = potential.sample_rows(rng.draw_uniform(len(slots)))
        potential.evaluate_trials(new_trials, slots)
        gains[slots] = [potential.compute_gain(slot) for slot in slots]
        initial_errors, n_added = potential.errors[new_trials], 0
        # Resample once the new centers have halved the trials' errors, because the distribution has changed.
        while n_added < batch_size and (potential.errors[new_trials] / initial_errors).mean() > 0.5:
            best = int(gains.argmax())
            # Lazy greedy evaluation: gains only decrease, so one that still leads after an update is the maximum.
            gains[best] = potential.compute_gain(best)
            if gains.argmax() == best:
                potential.add_center(best, trials[best])
                chosen.append(int(trials[best]))
                gains[best], n_added = -1, n_added + 1
        batch_size = min(2 * n_added, _MAX_CENTERS_PER_BATCH, k - len(chosen))
    return chosen


@vector_kernel
def _sum_gain(to_trial: Float32Array, errors: Float32Array, weights: Float32Array, lanes: Float32Array) -> float:
    total = broadcast_scalar(np.float32(0))
    for i in range(0, len(errors), FLOAT32_LANES):
        total = total + select_max(load_lanes(errors, i) - load_lanes(to_trial, i), 0) * load_lanes(weights, i)
    store_lanes(lanes, 0, total)
    gain = 0.0
    for lane in range(FLOAT32_LANES):
        gain += lanes[lane]
    return gain
