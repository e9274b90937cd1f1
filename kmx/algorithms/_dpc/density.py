"""The local density of each row, and its distance to the nearest denser row."""

import math

import numpy as np

from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.jit.lanes import broadcast_scalar, compare_less, inner_kernel, load_lanes, store_lanes, vector_kernel
from kmx.numeric.tiles import (
    BLOCK_ROWS,
    TILE_ROWS,
    build_tiles,
    choose_block_tiles,
    count_tasks,
    fill_squared_euclidean,
)
from kmx.records import Floats, Ints

# A Gaussian weight below exp(-_MAX_EXPONENT), about 1e-304, counts as 0.
_MAX_EXPONENT = 700.0
# Adding this rounds a float to an integer, which the low bits of the sum then hold with the exponent's bias.
_ROUNDING_OFFSET = 1.5 * 2.0**52 + 1023
_LOG2_E, _LN2_HIGH, _LN2_LOW = 1 / math.log(2), 6.93147180369123816490e-01, 1.90821492927058770002e-10


def compute_densities(X: Floats, tiles: Floats, squared_cutoff: float, *, is_gaussian: bool) -> Floats:
    """Return, for each row of `X`, the sum of its kernel weights with all other rows."""
    n_tasks = count_tasks(X)

    def sum_weights(task: int) -> Floats:
        sums = np.zeros(len(tiles) * TILE_ROWS)
        _add_weights(task, n_tasks, X, tiles, squared_cutoff, is_gaussian, sums, np.empty(BLOCK_ROWS))
        return sums[: len(X)]

    return np.sum(run_tasks(sum_weights, n_tasks, work=len(X) * X.size), axis=0)


@inner_kernel
def _compute_gaussian(exponent: float) -> float:
    """Return exp(-`exponent`) to a relative error of 1e-15. Unlike `math.exp`, it vectorizes and is portable."""
    shifted = _ROUNDING_OFFSET - exponent * _LOG2_E
    power = shifted - _ROUNDING_OFFSET
    x = (-exponent - power * _LN2_HIGH) - power * _LN2_LOW
    # The Taylor series in Estrin's scheme, whose terms do not wait for each other.
    x2 = x * x
    x4 = x2 * x2
    low = (1 + x) + x2 * (1 / 2 + x * (1 / 6))
    middle = (1 / 24 + x * (1 / 120)) + x2 * (1 / 720 + x * (1 / 5040))
    high = (1 / 40320 + x * (1 / 362880)) + x2 * (1 / 3628800 + x * (1 / 39916800)) + x4 * (1 / 479001600)
    scale = np.int64(np.float64(shifted).view(np.int64) << 52).view(np.float64)
    return (low + x4 * (middle + x4 * high)) * scale if exponent < _MAX_EXPONENT else 0.0


@vector_kernel
def _add_weights(
    task: int,
    n_tasks: int,
    X: Floats,
    tiles: Floats,
    squared_cutoff: float,
    is_gaussian: bool,
    sums: Floats,
    weights: Floats,
) -> None:
    """Add the weight of each pair (i, j > i) with `i % n_tasks == task` to `sums[i]` and `sums[j]`."""
    block_tiles, inverse = choose_block_tiles(tiles), 1 / squared_cutoff
    for first_tile in range(0, len(tiles), block_tiles):
        stop_tile, first_row = min(first_tile + block_tiles, len(tiles)), first_tile * TILE_ROWS
        n_columns = stop_tile * TILE_ROWS - first_row
        for i in range(task, min(len(X), stop_tile * TILE_ROWS), n_tasks):
            fill_squared_euclidean(X[i], tiles, first_tile, stop_tile, weights)
            for j in range(i + 1 - first_row):
                weights[j] = np.inf
            if is_gaussian:
                for j in range(n_columns):
                    weights[j] = _compute_gaussian(weights[j] * inverse)
            else:
                for j in range(n_columns):
                    weights[j] = 1.0 if weights[j] < squared_cutoff else 0.0
            total = broadcast_scalar(0.0)
            for j in range(0, n_columns, 8):
                total = total + load_lanes(weights, j)
                store_lanes(sums, first_row + j, load_lanes(sums, first_row + j) + load_lanes(weights, j))
            store_lanes(weights, 0, total)
            for lane in range(8):
                sums[i] += weights[lane]


def find_nearest_predecessors(X: Floats) -> tuple[Ints, Floats]:
    """Return, for each row of `X`, the nearest earlier row and its distance; for the first, 0 and infinity."""
    tiles, n_tasks = build_tiles(X), count_tasks(X)
    nearest, min_squares = np.zeros(len(X), np.int64), np.full(len(X), np.inf)
    run_tasks(
        lambda task: _search_predecessors(task, n_tasks, X, tiles, nearest, min_squares, np.empty(BLOCK_ROWS)),
        n_tasks,
        work=len(X) * X.size,
    )
    return nearest, np.sqrt(min_squares)


@vector_kernel
def _search_predecessors(
    task: int, n_tasks: int, X: Floats, tiles: Floats, nearest: Ints, min_squares: Floats, squares: Floats
) -> None:
    """Fill `nearest` and `min_squares` for the rows i with `i % n_tasks == task`."""
    block_tiles = choose_block_tiles(tiles)
    for first_tile in range(0, len(tiles), block_tiles):
        stop_tile, first_row = min(first_tile + block_tiles, len(tiles)), first_tile * TILE_ROWS
        for i in range(first_row + (task - first_row) % n_tasks, len(X), n_tasks):
            fill_squared_euclidean(X[i], tiles, first_tile, stop_tile, squares)
            n_columns, min_square = min(i, stop_tile * TILE_ROWS) - first_row, min_squares[i]
            for group in range(0, n_columns, 8):
                if compare_less(load_lanes(squares, group), min_square):
                    for j in range(group, min(group + 8, n_columns)):
                        if squares[j] < min_square:
                            min_square = min_squares[i] = squares[j]
                            nearest[i] = first_row + j


def find_border_densities(X: Floats, tiles: Floats, squared_cutoff: float, labels: Ints, densities: Floats) -> Floats:
    """Return, per cluster, the highest mean density of a pair within the cutoff that has exactly one row in it."""
    n_tasks = count_tasks(X)

    def scan_rows(task: int) -> Floats:
        borders = np.zeros(labels.max() + 1)
        _raise_borders(task, n_tasks, X, tiles, squared_cutoff, labels, densities, borders, np.empty(BLOCK_ROWS))
        return borders

    return np.stack(run_tasks(scan_rows, n_tasks, work=len(X) * X.size)).max(axis=0)


@vector_kernel
def _raise_borders(
    task: int,
    n_tasks: int,
    X: Floats,
    tiles: Floats,
    squared_cutoff: float,
    labels: Ints,
    densities: Floats,
    borders: Floats,
    squares: Floats,
) -> None:
    """Update `borders` with the pairs (i, j > i) with `i % n_tasks == task`."""
    block_tiles = choose_block_tiles(tiles)
    for first_tile in range(0, len(tiles), block_tiles):
        stop_tile, first_row = min(first_tile + block_tiles, len(tiles)), first_tile * TILE_ROWS
        stop_row = min(len(X), stop_tile * TILE_ROWS)
        for i in range(task, stop_row, n_tasks):
            fill_squared_euclidean(X[i], tiles, first_tile, stop_tile, squares)
            for j in range(max(i + 1, first_row), stop_row):
                if squares[j - first_row] <= squared_cutoff and labels[i] != labels[j]:
                    density = (densities[i] + densities[j]) / 2
                    borders[labels[i]] = max(borders[labels[i]], density)
                    borders[labels[j]] = max(borders[labels[j]], density)
