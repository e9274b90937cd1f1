"""Exact silhouettes (Rousseeuw 1987) that compute each distance once and store none.

Rows are taken in cluster order. A distance between rows i < j adds to i's sum for j's cluster (the row
side) and to j's sum for i's cluster (the column side). Each sum is folded into a running minimum as soon
as its cluster ends, so memory does not grow with the number of clusters. With many features and few clusters,
the distances come from matrix products instead.
"""

import math
from itertools import pairwise

import numpy as np

from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.jit.kernels import kernel, run_tasks
from kmx.numeric.silhouette import compute_silhouette_values
from kmx.records import Floats, Ints

_TILE = 256
# The panels depend on the input alone, so that every thread count adds in the same order.
_MAX_PANELS = 16
_ROWS_PER_PANEL = 400
# From this many features, a matrix product is faster than the kernel.
_MIN_MATMUL_FEATURES = 128
# A squared distance below this fraction of the squared norm has suffered catastrophic cancellation.
_CANCELLATION_RTOL = 1e-4


def compute_cosine_silhouettes(X: Floats, codes: Ints, sizes: Ints) -> Floats:
    """Return the cosine silhouette of each row of `X`, from dot products with each cluster's mean unit vector."""
    norms = np.linalg.norm(X, axis=1, keepdims=True)
    normalized = X / np.where(norms > 0, norms, 1)
    means = compute_cluster_means(normalized, codes, len(sizes))
    intra, nearest = np.empty(len(X)), np.empty(len(X))
    for start in range(0, len(X), _TILE):
        part = slice(start, start + _TILE)
        distances = np.maximum(1 - normalized[part] @ means.T, 0)
        own_cluster = np.arange(len(distances)), codes[part]
        intra[part], distances[own_cluster] = distances[own_cluster], np.inf
        nearest[part] = distances.min(axis=1)
    # A zero vector has cosine distance 1 to itself, which must not count.
    return compute_silhouette_values(intra * sizes[codes] - (norms[:, 0] == 0), nearest, sizes[codes])


def compute_euclidean_silhouettes(X: Floats, codes: Ints, sizes: Ints) -> Floats:
    """Return the Euclidean silhouette of each row of `X`, for two or more clusters with consecutive `codes`."""
    order = codes.argsort(kind="stable")
    rows, codes = X[order], codes[order]
    use_matmul = X.shape[1] >= max(_MIN_MATMUL_FEATURES, len(sizes) / 4) and len(X) > _TILE
    intra, nearest = (use_matmul and _aggregate_by_matmul(rows, codes, sizes)) or _aggregate_by_differences(
        rows, codes, sizes
    )
    values = np.empty(len(X))
    values[order] = compute_silhouette_values(intra, nearest, sizes[codes])
    return values


def _aggregate_by_matmul(X: Floats, codes: Ints, sizes: Ints) -> tuple[Floats, Floats] | None:
    """Return the result of `_aggregate_by_differences`, or None if many pairs in `X` suffer cancellation."""
    centered = X - X.mean(axis=0)
    norms = np.einsum("ij,ij->i", centered, centered)
    starts, sums = sizes.cumsum() - sizes, np.zeros((len(X), len(sizes)))
    for start in range(0, len(X), _TILE):
        stop = min(start + _TILE, len(X))
        squares = (-2 * centered[start:stop]) @ centered[start:].T
        squares += norms[start:]
        squares += norms[start:stop, None]
        close = np.flatnonzero(squares <= _CANCELLATION_RTOL * norms[start:stop, None])
        if len(close) > 4 * len(X):
            return None
        i, j = np.divmod(close, squares.shape[1])
        squares[i, j] = ((X[start + i] - X[start + j]) ** 2).sum(axis=1)
        distances = np.sqrt(squares, out=squares)
        first, last = codes[start], codes[stop - 1]
        bounds = np.maximum(starts[first:] - start, 0)
        sums[start:stop, first:] += np.add.reduceat(distances, bounds, axis=1)
        for cluster, part in enumerate(np.split(distances[:, stop - start :], bounds[1 : last - first + 1]), first):
            sums[stop:, cluster] += part.sum(axis=0)
    own_cluster = np.arange(len(X)), codes
    intra, sums[own_cluster] = sums[own_cluster], np.inf
    return intra, (sums / sizes).min(axis=1)


def _aggregate_by_differences(X: Floats, codes: Ints, sizes: Ints) -> tuple[Floats, Floats]:
    """Return each row's intra-cluster distance sum and minimum mean inter-cluster distance, for sorted `codes`."""
    n_rows, n_columns = X.shape
    ends = sizes.cumsum()
    intra, nearest = np.zeros(n_rows), np.full(n_rows, np.inf)
    panels = _split_panels(codes, sizes, ends)
    # Padded with zeros, so that the kernel always finds four more rows, four columns and a whole tile.
    n_tiles = math.ceil(n_rows / _TILE)
    rows = np.zeros((n_tiles * _TILE + 4, math.ceil(n_columns / 4) * 4))
    rows[:n_rows, :n_columns] = X
    tiles = rows[:-4].reshape(n_tiles, _TILE, -1).transpose(0, 2, 1).copy()

    def process_panel(panel: int) -> Floats:
        start, stop = panels[panel]
        column_side = np.full(n_rows, np.inf if stop - start >= sizes[codes[start]] else 0.0)
        scratch = np.zeros(stop - start), np.zeros((5, _TILE))
        _accumulate_panel(start, stop, rows, tiles, codes, sizes, ends, intra, nearest, column_side, *scratch)
        return column_side

    column_sides = run_tasks(process_panel, len(panels), work=n_rows * n_rows * (n_columns + 8) / 8)
    sums = np.zeros(n_rows)
    for (start, stop), column_side in zip(panels, column_sides, strict=True):
        size, end = sizes[codes[start]], ends[codes[start]]
        if stop - start >= size:
            np.minimum(nearest, column_side, out=nearest)
            continue
        sums += column_side
        if stop == end:
            intra[:end] += sums[:end]
            np.minimum(nearest[end:], sums[end:] / size, out=nearest[end:])
            sums[:] = 0
    return intra, nearest


def _split_panels(codes: Ints, sizes: Ints, ends: Ints) -> list[tuple[int, int]]:
    """Split the sorted `codes` into row ranges of similar cost, each covering whole clusters or part of one."""
    n_rows = len(codes)
    n_panels = min(_MAX_PANELS, n_rows // _ROWS_PER_PANEL)
    cuts = {0, n_rows}
    for panel in range(1, n_panels):
        cut = int(n_rows * (1 - np.sqrt(panel / n_panels)))
        size, end = int(sizes[codes[cut]]), int(ends[codes[cut]])
        cuts.update((end - size, cut, end) if 2 * n_panels * size > n_rows else (end,))
    return list(pairwise(sorted(cuts)))


@kernel
def _accumulate_panel(
    start: int,
    stop: int,
    rows: Floats,
    tiles: Floats,
    codes: Ints,
    sizes: Ints,
    ends: Ints,
    intra: Floats,
    nearest: Floats,
    column_side: Floats,
    row_sums: Floats,
    distances: Floats,
) -> None:
    """Pair rows `start` to `stop` with all later ones, updating `intra` and `nearest` in that range only.

    `column_side` receives minimum mean distances for whole clusters, and sums for a part of one. `row_sums` and
    `distances` are zeroed scratch space; the fifth row of `distances` holds the running column sums.
    """
    n_rows = len(codes)
    has_whole_clusters = stop - start >= sizes[codes[start]]
    for tile in range(start // _TILE, len(tiles)):
        first = tile * _TILE
        width = _TILE if first + _TILE < n_rows else n_rows - first
        last_row = stop if stop < first + width else first + width
        for i in range(start, last_row, 4):
            height = 4 if i + 4 < last_row else last_row - i
            skip = i - first if i > first else 0
            _compute_tile_distances(rows, i, tiles, tile, skip // 32 * 32, (width + 31) // 32 * 32, distances)
            for r in range(height):
                for j in range(i + r - first + 1):
                    distances[r, j] = 0.0

            begin = skip
            for cluster in range(codes[first + skip], codes[first + width - 1] + 1):
                end = ends[cluster] - first
                s0 = s1 = s2 = s3 = 0.0
                for u in range(np.uint64(begin), np.uint64(end if end < width else width)):
                    s0 += distances[0, u]
                    s1 += distances[1, u]
                    s2 += distances[2, u]
                    s3 += distances[3, u]
                begin = end
                for r in range(height):
                    row = i + r
                    total = row_sums[row - start] + (s0 if r == 0 else s1 if r == 1 else s2 if r == 2 else s3)
                    row_sums[row - start] = total if end > width else 0.0
                    if end <= width and cluster == codes[row]:
                        intra[row] += total
                    elif end <= width and cluster > codes[row] and total / sizes[cluster] < nearest[row]:
                        nearest[row] = total / sizes[cluster]

            for r in range(height):
                for j in range(_TILE):
                    distances[4, j] += distances[r, j]
                cluster = codes[i + r]
                if i + r + 1 < last_row and i + r + 1 < ends[cluster]:
                    continue
                for j in range(width):
                    total, distances[4, j] = distances[4, j], 0.0
                    if not has_whole_clusters:
                        column_side[first + j] = total
                    elif codes[first + j] == cluster:
                        intra[first + j] += total
                    elif codes[first + j] > cluster and total / sizes[cluster] < column_side[first + j]:
                        column_side[first + j] = total / sizes[cluster]


@kernel
def _compute_tile_distances(
    rows: Floats, i: int, tiles: Floats, tile: int, start: int, stop: int, distances: Floats
) -> None:
    """Overwrite `distances[:4, start:stop]` with the distances from the four rows from `i` to a tile's."""
    lanes = range(np.uint64(start), np.uint64(stop))
    for r in range(4):
        for j in lanes:
            distances[r, j] = 0.0
    # Two rows and four columns at a time, so that the arithmetic outweighs the loads and stores.
    for f in range(0, rows.shape[1], 4):
        for r in range(0, 4, 2):
            a, b = i + r, i + r + 1
            a0, a1, a2, a3 = rows[a, f], rows[a, f + 1], rows[a, f + 2], rows[a, f + 3]
            b0, b1, b2, b3 = rows[b, f], rows[b, f + 1], rows[b, f + 2], rows[b, f + 3]
            for j in lanes:
                t0, t1 = tiles[tile, f, j], tiles[tile, f + 1, j]
                t2, t3 = tiles[tile, f + 2, j], tiles[tile, f + 3, j]
                distances[r, j] += ((a0 - t0) ** 2 + (a1 - t1) ** 2) + ((a2 - t2) ** 2 + (a3 - t3) ** 2)
                distances[r + 1, j] += ((b0 - t0) ** 2 + (b1 - t1) ** 2) + ((b2 - t2) ** 2 + (b3 - t3) ** 2)
    for r in range(4):
        for j in lanes:
            distances[r, j] = math.sqrt(distances[r, j])
