"""Neighbor lists: each row's most similar columns, which suffice for most iterations."""

import numpy as np

from kmx.algorithms._ap.arrays import STRIDE, Indices, NeighborLists
from kmx.numeric.jit.lanes import inner_kernel, vector_kernel
from kmx.records import Floats, Ints

BYTES_PER_NEIGHBOR = 4 + 8 + 8 / STRIDE


def allocate_neighbor_lists(lengths: Ints) -> NeighborLists:
    """Allocate uninitialized lists with capacity for `lengths[i]` neighbors in row i."""
    starts = np.zeros(lengths.size + 1, np.int64)
    np.cumsum((lengths + STRIDE - 1) // STRIDE * STRIDE, out=starts[1:])
    size = starts[-1]
    return NeighborLists(
        starts, np.empty(size, np.uint32), np.empty(size), np.empty(size // STRIDE), np.empty(lengths.size)
    )


@inner_kernel
def _find_cutoff(values: Floats, capacity: int, guess: float) -> float:
    """Bisect from `guess` for a cutoff that 75-100% of `capacity` entries of `values` exceed, or fewer with ties."""
    if values.size <= capacity:
        return -np.inf
    low, high, step = -np.inf, np.inf, abs(guess) / 4 + 1e-300
    for _ in range(64):
        count = 0
        for j in range(values.size):
            count += values[j] > guess
        if count > capacity:
            low = guess
        elif count >= 0.75 * capacity:
            return guess
        else:
            high = guess
        guess = low + step if high == np.inf else high - step if low == -np.inf else (low + high) / 2
        step *= 3
    return high


def fill_neighbor_lists(
    neighbors: NeighborLists, first_row: int, bounds: Ints, ids: Indices, similarities: Floats
) -> None:
    """Fill the rows of `neighbors` from `first_row`, each from the segment of `similarities` that `bounds` delimits.

    `ids` holds the column of each similarity, or is empty if every segment is a dense row.
    """
    max_length = np.diff(bounds).max() + STRIDE
    _select_neighbors(
        neighbors, first_row, bounds, ids, similarities, np.empty(max_length), *np.empty((3, max_length), np.uint32)
    )


@vector_kernel
def _select_neighbors(
    neighbors: NeighborLists,
    first_row: int,
    bounds: Ints,
    ids: Indices,
    similarities: Floats,
    kept_values: Floats,
    kept: Indices,
    buckets: Indices,
    slots: Indices,
) -> None:
    guess = np.float64(-1.0)
    for r in range(bounds.size - 1):
        i, values = first_row + r, similarities[bounds[r] : bounds[r + 1]]
        start, stop = neighbors.starts[i], neighbors.starts[i + 1]
        columns, listed = neighbors.columns[start:stop], neighbors.similarities[start:stop]
        cutoff = neighbors.cutoffs[i] = _find_cutoff(values, stop - start, guess)
        guess = cutoff if cutoff > -np.inf else guess
        count = 0
        for j in range(values.size):
            kept[np.uint64(count)] = j
            count += values[j] > cutoff
        max_kept, min_kept = -np.inf, np.inf
        for j in range(count):
            value = kept_values[j] = values[kept[j]]
            max_kept, min_kept = max(max_kept, value), min(min_kept, value)
        for j in range(count if ids.size else 0):
            kept[j] = ids[bounds[r] + kept[j]]
        # A counting sort, finest near the maximum. `upper_bounds` makes an approximate order safe.
        scale = count / 2 / np.sqrt(max(max_kept - min_kept, 1e-300))
        for j in range(count):
            buckets[j], slots[j] = np.uint32(scale * np.sqrt(max_kept - kept_values[j])), 0
        for j in range(count):
            slots[buckets[j]] += 1
        total = 0
        for j in range(count // 2 + 1):
            total, slots[j] = total + slots[j], total
        for j in range(count):
            slot = slots[buckets[j]]
            slots[buckets[j]] = slot + 1
            columns[slot], listed[slot] = kept[j], kept_values[j]
        for j in range(count, stop - start):
            columns[j], listed[j] = i, -np.inf
        upper_bound = cutoff
        for stride in range((stop - start) // STRIDE - 1, -1, -1):
            max_value = -np.inf
            for j in range(STRIDE):
                max_value = max(max_value, listed[np.uint64(stride * STRIDE + j)])
            upper_bound = neighbors.upper_bounds[start // STRIDE + stride] = max(upper_bound, max_value)
