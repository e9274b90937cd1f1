"""The extreme distances within and between clusters, in memory linear in the rows."""

import numpy as np

from kmx.numeric.jit.kernels import run_tasks
from kmx.numeric.jit.lanes import (
    broadcast_scalar,
    load_lanes,
    select_if_less,
    select_max,
    select_min,
    store_lanes,
    vector_kernel,
)
from kmx.numeric.tiles import (
    BLOCK_ROWS,
    TILE_ROWS,
    build_tiles,
    choose_block_tiles,
    count_tasks,
    fill_squared_euclidean,
)
from kmx.records import Floats, Ints


def compute_separation_and_diameter(X: Floats, codes: Ints) -> tuple[float, float]:
    """Return the minimum distance between rows of `X` with different `codes`, and the maximum with equal ones."""
    tiles, n_tasks = build_tiles(X), count_tasks(X)
    # As floats for vectorization. The padding belongs to no cluster, and is infinitely far away.
    padded_codes = np.append(codes, np.full(-len(X) % TILE_ROWS, -1.0))

    def scan_rows(task: int) -> Floats:
        extremes = np.empty((2, 8))
        _scan_pairs(task, n_tasks, X, tiles, padded_codes, extremes, np.empty(BLOCK_ROWS))
        return extremes

    extremes = np.sqrt(run_tasks(scan_rows, n_tasks, work=len(X) * X.size))
    return float(extremes[:, 0].min()), float(extremes[:, 1].max())


@vector_kernel
def _scan_pairs(
    task: int, n_tasks: int, X: Floats, tiles: Floats, codes: Floats, extremes: Floats, squares: Floats
) -> None:
    """Fill the two rows of `extremes` with the squared minima and maxima over the rows i with `i % n_tasks == task`."""
    block_tiles, minima, maxima = choose_block_tiles(tiles), broadcast_scalar(np.inf), broadcast_scalar(0.0)
    for first_tile in range(0, len(tiles), block_tiles):
        stop_tile = min(first_tile + block_tiles, len(tiles))
        for i in range(task, min(len(X), stop_tile * TILE_ROWS), n_tasks):
            fill_squared_euclidean(X[i], tiles, first_tile, stop_tile, squares)
            for j in range(0, (stop_tile - first_tile) * TILE_ROWS, 8):
                values, difference = load_lanes(squares, j), load_lanes(codes, first_tile * TILE_ROWS + j) - codes[i]
                mismatch = difference * difference
                minima = select_min(select_if_less(mismatch, 0.5, np.inf, values), minima)
                maxima = select_max(select_if_less(mismatch, 0.5, values, 0.0), maxima)
    store_lanes(extremes, 0, minima)
    store_lanes(extremes, 8, maxima)
