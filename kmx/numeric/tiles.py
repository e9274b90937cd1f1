"""Rows transposed in tiles of 32, for exact float64 distances from one point to many rows in linear memory.

Each sum runs over the features in order without fused multiply-adds, so distances are symmetric and equal on every
processor.
"""

import numpy as np

from kmx.numeric.jit.kernels import kernel, run_tasks
from kmx.numeric.jit.lanes import (
    broadcast_scalar,
    compute_sqrt,
    inner_kernel,
    load_lanes,
    select_max,
    store_lanes,
    vector_kernel,
)
from kmx.records import Floats

METRIC_CODES = {"euclidean": 0, "manhattan": 1, "sqeuclidean": 2}
_EUCLIDEAN, _MANHATTAN = METRIC_CODES["euclidean"], METRIC_CODES["manhattan"]
TILE_ROWS = 32
_BLOCK_VALUES = 16_384
_MAX_BLOCK_TILES = 16
BLOCK_ROWS = _MAX_BLOCK_TILES * TILE_ROWS
"""The buffer length for the distances to `choose_block_tiles` tiles."""
_MIN_TASK_ROWS, _MAX_TASKS = 256, 16
_MATRIX_VALUES = 2**17


def build_tiles(X: Floats) -> Floats:
    """Return `X` with shape (n_tiles, n_features, TILE_ROWS). The last tile is padded with infinity."""
    (n_rows, n_features), n_full = X.shape, len(X) // TILE_ROWS
    size = -(-n_rows // TILE_ROWS) * n_features * TILE_ROWS
    # Aligned to 64 bytes, since a vector load that spans two cache lines takes twice as long.
    buffer = np.empty(size + 8)
    tiles = buffer[-buffer.ctypes.data % 64 // 8 :][:size].reshape(-1, n_features, TILE_ROWS)
    tiles[:n_full] = X[: n_full * TILE_ROWS].reshape(n_full, TILE_ROWS, n_features).transpose(0, 2, 1)
    tiles[n_full:] = np.inf
    tiles[n_full:, :, : n_rows % TILE_ROWS] = X[n_full * TILE_ROWS :].T
    return tiles


def compute_distances(points: Floats, tiles: Floats, metric: str) -> Floats:
    """Return the distances under `metric` from each of `points` to each row of `tiles`, padding included."""
    distances = np.empty((len(points), len(tiles) * TILE_ROWS))
    _fill_matrix(points, tiles, METRIC_CODES[metric], distances)
    return distances


def compute_rank_distances(X: Floats, metric: str, rank: int) -> Floats:
    """Return the distance from each row of `X` to the row with zero-based `rank`, where rank 0 is the row itself."""
    tiles, blocks = build_tiles(X), np.array_split(X, 1 + len(X) ** 2 // _MATRIX_VALUES)

    def select_distances(task: int) -> Floats:
        distances = compute_distances(blocks[task].copy(), tiles, metric)
        distances.partition(rank, axis=1)
        return distances[:, rank].copy()

    return np.concatenate(run_tasks(select_distances, len(blocks), work=len(X) * X.size))


def count_tasks(X: Floats) -> int:
    """Return the number of tasks for a pass over all pairs of rows of `X`. It is independent of the thread count."""
    return max(1, min(_MAX_TASKS, len(X) // _MIN_TASK_ROWS))


@inner_kernel
def choose_block_tiles(tiles: Floats) -> int:
    """Return how many of `tiles` stay in the processor's cache while all queries are compared with them."""
    return max(1, min(_MAX_BLOCK_TILES, _BLOCK_VALUES // (tiles.shape[1] * TILE_ROWS)))


@inner_kernel
def copy_tile_row(tiles: Floats, row: int, point: Floats) -> None:
    """Overwrite `point` with the row at index `row` of `tiles`."""
    for feature in range(len(point)):
        point[feature] = tiles[row // TILE_ROWS, feature, row % TILE_ROWS]


@kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True)
def fill_squared_euclidean(point: Floats, tiles: Floats, start: int, stop: int, distances: Floats) -> None:
    """Write the squared distances from `point` to the rows of `tiles[start:stop]` at the start of `distances`."""
    for tile in range(start, stop):
        sum0 = sum1 = sum2 = sum3 = broadcast_scalar(0.0)
        for feature in range(len(point)):
            offset, value = (tile * len(point) + feature) * TILE_ROWS, point[feature]
            part0, part1 = load_lanes(tiles, offset) - value, load_lanes(tiles, offset + 8) - value
            part2, part3 = load_lanes(tiles, offset + 16) - value, load_lanes(tiles, offset + 24) - value
            sum0, sum1 = sum0 + part0 * part0, sum1 + part1 * part1
            sum2, sum3 = sum2 + part2 * part2, sum3 + part3 * part3
        offset = (tile - start) * TILE_ROWS
        store_lanes(distances, offset, sum0)
        store_lanes(distances, offset + 8, sum1)
        store_lanes(distances, offset + 16, sum2)
        store_lanes(distances, offset + 24, sum3)


@inner_kernel
def _fill_manhattan(point: Floats, tiles: Floats, start: int, stop: int, distances: Floats) -> None:
    """Write the Manhattan distances from `point` to the rows of `tiles[start:stop]` at the start of `distances`."""
    zero = broadcast_scalar(0.0)
    for tile in range(start, stop):
        for lane in range(0, TILE_ROWS, 16):
            sum0 = sum1 = zero
            for feature in range(len(point)):
                offset, value = (tile * len(point) + feature) * TILE_ROWS + lane, point[feature]
                part0, part1 = load_lanes(tiles, offset) - value, load_lanes(tiles, offset + 8) - value
                sum0, sum1 = sum0 + select_max(part0, zero - part0), sum1 + select_max(part1, zero - part1)
            store_lanes(distances, (tile - start) * TILE_ROWS + lane, sum0)
            store_lanes(distances, (tile - start) * TILE_ROWS + lane + 8, sum1)


@inner_kernel
def fill_distances(point: Floats, tiles: Floats, start: int, stop: int, metric: int, distances: Floats) -> None:
    """Like `fill_squared_euclidean`, for the value `metric` of METRIC_CODES."""
    if metric == _MANHATTAN:
        _fill_manhattan(point, tiles, start, stop, distances)
    else:
        fill_squared_euclidean(point, tiles, start, stop, distances)
    if metric == _EUCLIDEAN:
        for j in range(0, (stop - start) * TILE_ROWS, 8):
            store_lanes(distances, j, compute_sqrt(load_lanes(distances, j)))


@vector_kernel
def _fill_matrix(points: Floats, tiles: Floats, metric: int, distances: Floats) -> None:
    for i in range(len(points)):
        fill_distances(points[i], tiles, np.int64(0), len(tiles), metric, distances[i])
