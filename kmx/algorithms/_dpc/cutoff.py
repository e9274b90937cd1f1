"""Exact selection among the distances between all pairs of rows, without storing them.

A sample of pairs brackets the requested rank. One pass then counts the distances below the bracket and collects those
within it. If they are too many, their histogram narrows the bracket for another pass.
"""

import math

import numpy as np

from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.jit.lanes import compare_less, load_lanes, vector_kernel
from kmx.numeric.random_stream import RandomStream
from kmx.numeric.tiles import BLOCK_ROWS, TILE_ROWS, choose_block_tiles, count_tasks, fill_squared_euclidean
from kmx.records import Floats, Ints

_SAMPLED_PAIRS_PER_ROW = 10
_COLLECTED_PAIRS_PER_ROW = 128
_BRACKET_STANDARD_ERRORS = 4
_BIN_BITS = 12
# Non-negative floats have the same order as their bit patterns, so brackets are ranges of integers.
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


def select_squared_distance(X: Floats, tiles: Floats, rank: int) -> float:
    """Return the squared distance with zero-based `rank` among the pairs of rows of `X`, whose tiles are `tiles`."""
    low, high = _estimate_bracket(X, rank / math.comb(len(X), 2))
    while True:
        shift = max(0, (high - low).bit_length() - _BIN_BITS)
        n_below, histogram, collected = _scan_bracket(X, tiles, low, high, shift)
        offset, n_inside = rank - n_below, histogram.sum()
        if offset < 0:
            low, high = 0, low
        elif offset >= n_inside:
            low, high = high, _INFINITY_BITS
        elif len(collected) == n_inside:
            return float(np.partition(collected, offset)[offset])
        else:
            low += int(histogram.cumsum().searchsorted(offset, side="right")) << shift
            high = min(high, low + (1 << shift))
            if high == low + 1:
                return float(np.int64(low).view(np.float64))


def _estimate_bracket(X: Floats, fraction: float) -> tuple[int, int]:
    """Return a half-open range of bit patterns that very likely contains the quantile `fraction` for `X`."""
    rng, samples = RandomStream(0), []
    for _ in range(_SAMPLED_PAIRS_PER_ROW):
        offsets = 1 + (rng.draw_uniform(len(X)) * (len(X) - 1)).astype(np.int64)
        differences = X - X.take(np.arange(len(X)) + offsets, axis=0, mode="wrap")
        samples.append(np.einsum("ij,ij->i", differences, differences))
    bits = np.sort(np.concatenate(samples)).view(np.int64)
    margin = 1 + _BRACKET_STANDARD_ERRORS * math.sqrt(len(bits) * fraction * (1 - fraction))
    first, last = math.floor(fraction * len(bits) - margin), math.ceil(fraction * len(bits) + margin)
    # The sample's sums may round differently from the kernel's.
    slack = 2 ** (_BIN_BITS - 2)
    low = max(0, int(bits[first]) - slack) if first >= 0 else 0
    return low, int(bits[last]) + slack if last < len(bits) else _INFINITY_BITS


def _scan_bracket(X: Floats, tiles: Floats, low: int, high: int, shift: int) -> tuple[int, Ints, Floats]:
    """Return the number of pairs below `low`, and a histogram and a bounded subset of those in `low:high`."""
    n_tasks, bracket = count_tasks(X), np.array([low, high]).view(np.float64)

    def scan_rows(task: int) -> tuple[int, Ints, Floats]:
        histogram, collected = np.zeros(2**_BIN_BITS, np.int64), np.empty(_COLLECTED_PAIRS_PER_ROW * len(X) // n_tasks)
        buffers = np.empty(BLOCK_ROWS), np.empty(BLOCK_ROWS // 8, np.int64)
        n_below = _scan_pairs(task, n_tasks, X, tiles, bracket, shift, histogram, collected, *buffers)
        return n_below, histogram, collected[: histogram.sum()].copy()

    counts, histograms, parts = zip(*run_tasks(scan_rows, n_tasks, work=len(X) * X.size), strict=True)
    return sum(counts), np.sum(histograms, axis=0), np.concatenate(parts)


@vector_kernel
def _scan_pairs(
    task: int,
    n_tasks: int,
    X: Floats,
    tiles: Floats,
    bracket: Floats,
    shift: int,
    histogram: Ints,
    collected: Floats,
    squares: Floats,
    groups: Ints,
) -> int:
    """Scan the pairs (i, j > i) with `i % n_tasks == task`, as `_scan_bracket` describes."""
    low, high, block_tiles = bracket[0], bracket[1], choose_block_tiles(tiles)
    n_below, n_collected, low_bits = 0, 0, np.float64(low).view(np.int64)
    for first_tile in range(0, len(tiles), block_tiles):
        stop_tile = min(first_tile + block_tiles, len(tiles))
        n_columns = (stop_tile - first_tile) * TILE_ROWS
        for i in range(task, min(len(X), stop_tile * TILE_ROWS), n_tasks):
            fill_squared_euclidean(X[i], tiles, first_tile, stop_tile, squares)
            for j in range(i + 1 - first_tile * TILE_ROWS):
                squares[j] = np.inf
            for j in range(n_columns):
                n_below += squares[j] < low
            # Few groups of eight have a value in the bracket, so they are listed without a branch first.
            n_groups = 0
            for j in range(0, n_columns, 8):
                values, groups[n_groups] = load_lanes(squares, j), j
                n_groups += compare_less(values, high) != compare_less(values, low)
            for group in range(n_groups):
                for j in range(groups[group], groups[group] + 8):
                    if (low <= squares[j]) & (squares[j] < high):
                        histogram[(np.float64(squares[j]).view(np.int64) - low_bits) >> shift] += 1
                        collected[min(n_collected, len(collected) - 1)] = squares[j]
                        n_collected += 1
    return n_below
