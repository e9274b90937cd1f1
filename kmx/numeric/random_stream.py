"""A random number generator that is cheap to seed and independent of the NumPy version."""

import numpy as np

from kmx.numeric.jit.kernels import kernel
from kmx.parameters import RandomStateLike, to_integer_seed
from kmx.records import Floats


class RandomStream:
    """A SplitMix64 generator (Steele, Lea and Flood 2014) seeded from `random_state`."""

    def __init__(self, random_state: RandomStateLike) -> None:
        self._state = np.array([to_integer_seed(random_state)], dtype=np.uint64)

    def draw_uniform(self, size: int) -> Floats:
        """Return the next `size` uniform variates in [0, 1)."""
        variates = np.empty(size)
        _fill_uniform(self._state, variates)
        return variates

    def sample_rows(self, X: Floats, max_rows: int) -> Floats:
        """Return at most `max_rows` rows of `X`, sampled without replacement and kept in order."""
        if len(X) <= max_rows:
            return X
        keys = self.draw_uniform(len(X))
        return X[keys < np.partition(keys, max_rows)[max_rows]]


@kernel
def _fill_uniform(state: np.ndarray, variates: Floats) -> None:
    for i in range(variates.size):
        state[0] += np.uint64(0x9E3779B97F4A7C15)
        bits = state[0]
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        variates[i] = ((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53
