"""Dequantization: the empty intervals between flags, ratings or counts are no density minima."""

import numpy as np

from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

_MAX_CODE_LEVELS = 3
_MAX_CODE_STEP = 8.0
"""In standard deviations of the widest other column."""


def compute_jitter(X: Floats) -> Floats:
    """Return offsets that spread each repeated value of `X` uniformly over its quantization step."""
    columns = np.ascontiguousarray(X.T)
    offsets = np.random.RandomState(0).random_sample(columns.shape)
    is_code = _scale_offsets(columns, columns.argsort(axis=1), offsets) <= _MAX_CODE_LEVELS
    if is_code.any() and not is_code.all():
        # A code whose step dwarfs every measurement was weighted to form groups, so its gaps stay open.
        limit = _MAX_CODE_STEP * columns[~is_code].std(axis=1).max()
        steps = np.ptp(offsets[is_code], axis=1, keepdims=True)
        offsets[is_code] *= np.minimum(1, limit / np.maximum(steps, 1e-300))
    return offsets.T


@kernel
def _scale_offsets(columns: Floats, orders: Ints, offsets: Floats) -> Ints:
    """Map `offsets` in place from [0, 1) to the step around each value, and return each column's level count.

    `orders` sorts each of `columns`.
    """
    row_count, level_counts = columns.shape[1], np.empty(len(columns), np.int64)
    starts, levels = np.empty(row_count + 1, np.int64), np.empty(row_count)
    for j in range(len(columns)):
        order, count = orders[j], 0
        for rank in range(row_count):
            if rank == 0 or columns[j, order[rank]] > levels[count - 1]:
                starts[count], levels[count] = rank, columns[j, order[rank]]
                count += 1
        starts[count], level_counts[j] = row_count, count
        for level in range(count):
            below = above = 0.0
            if count > 1 and starts[level + 1] - starts[level] > 1:
                # The lowest and the highest level take the next two steps on their only side.
                first = max(0, min(level - 1, count - 3))
                second = min(first + 1, count - 2)
                lower, upper = levels[first + 1] - levels[first], levels[second + 1] - levels[second]
                # A step much wider than the other one is a real density minimum.
                below, above = min(lower, 2 * upper) / 2, min(upper, 2 * lower) / 2
                if level == 0:
                    above = below
                elif level == count - 1:
                    below = above
            for rank in range(starts[level], starts[level + 1]):
                offsets[j, order[rank]] = offsets[j, order[rank]] * (below + above) - below
    return level_counts
