"""Ward's linkage by the nearest-neighbor chain over centroids (Murtagh 1983), in memory linear in the rows.

The distance between clusters of sizes a and b is that between their centroids times sqrt(2 / (1/a + 1/b)). Centroids
are stored in tiles of nearby points, and a search skips each tile whose bounding box is too far away.

A cluster is identified by its highest row index. As in SciPy, a tie goes to the chain's previous cluster and then to
the lowest identifier.
"""

import math
from typing import NamedTuple

import numpy as np

from kmx.algorithms._linkage.tree import Edges
from kmx.algorithms._transductive import compute_exact_origin
from kmx.numeric.jit.kernels import kernel
from kmx.numeric.jit.lanes import broadcast_scalar, compare_less, inner_kernel, load_lanes, select_max
from kmx.numeric.tiles import TILE_ROWS, build_tiles, copy_tile_row, fill_squared_euclidean
from kmx.records import Floats, Ints

# The tiles are rebuilt when this fraction of their clusters remains.
_REBUILD_FRACTION = 0.6
_MIN_REBUILT_CLUSTERS = 256
# Bounds are relaxed by this factor, so that rounding cannot exclude a tie.
_BOUND_SLACK = 1 + 1e-12
_NONE = -1


class _Clusters(NamedTuple):
    """The state that persists between rebuilds, indexed by cluster identifier."""

    sizes: Floats
    """Zero after the cluster has been merged."""
    centroids: Floats
    chain: Ints
    is_in_chain: np.ndarray
    sources: Ints
    targets: Ints
    heights: Floats
    """The three arrays of `Edges`, in the order of merging."""
    last_heights: Floats
    """The height at which each cluster was formed."""


class _Index(NamedTuple):
    """The active clusters in spatial order. A slot is an index into `tiles`; a freed slot is at infinity."""

    tiles: Floats
    identifiers: Ints
    inverse_sizes: Floats
    """Both by slot."""
    slots: Ints
    """By cluster identifier."""
    minima: Floats
    maxima: Floats
    """The bounding box of each tile, of shape (n_features, n_tiles rounded up to a multiple of 8)."""
    max_inverse_sizes: Floats
    """By tile."""
    point: Floats
    distances: Floats
    """Buffers for a query and its squared distances to one tile."""


def build_ward_edges(X: Floats) -> Edges:
    """Return the merges of Ward's linkage on `X`."""
    n_rows = len(X)
    edges = Edges(np.empty(n_rows - 1, np.int64), np.empty(n_rows - 1, np.int64), np.empty(n_rows - 1))
    centroids = X - compute_exact_origin(X)
    clusters = _Clusters(
        np.ones(n_rows), centroids, np.empty(n_rows, np.int64), np.zeros(n_rows, bool), *edges, np.zeros(n_rows)
    )
    n_active, chain_length = n_rows, 0
    while n_active > 1:
        n_remaining = int(n_active * _REBUILD_FRACTION) if n_active > _MIN_REBUILT_CLUSTERS else 1
        index = _build_index(clusters)
        chain_length = _merge_clusters(clusters, index, chain_length, n_rows - n_active, n_rows - n_remaining)
        n_active = n_remaining
    return edges


def _build_index(clusters: _Clusters) -> _Index:
    identifiers, n_features = np.flatnonzero(clusters.sizes), clusters.centroids.shape[1]
    _sort_spatially(clusters.centroids, identifiers)
    tiles = build_tiles(clusters.centroids[identifiers])
    n_tiles, n_padded = len(tiles), -(-len(tiles) // 8) * 8
    slots, inverse_sizes = np.empty(len(clusters.sizes), np.int64), np.zeros(n_padded * TILE_ROWS)
    slots[identifiers], inverse_sizes[: len(identifiers)] = np.arange(len(identifiers)), 1 / clusters.sizes[identifiers]
    minima, maxima = np.full((2, n_features, n_padded), np.inf)
    minima[:, :n_tiles], maxima[:, :n_tiles] = tiles.min(axis=2).T, tiles.max(axis=2).T
    max_inverse_sizes = inverse_sizes.reshape(n_padded, TILE_ROWS).max(axis=1)
    buffers = np.empty(n_features), np.empty(TILE_ROWS)
    return _Index(tiles, identifiers, inverse_sizes, slots, minima, maxima, max_inverse_sizes, *buffers)


@kernel(_nrt=False)
def _sort_spatially(X: Floats, rows: Ints) -> None:
    """Permute `rows` into the order of a k-d tree on `X` whose leaves are tiles."""
    node_rows = TILE_ROWS
    while node_rows < len(rows):
        node_rows *= 2
    while node_rows > TILE_ROWS:
        for start in range(0, len(rows) - node_rows // 2, node_rows):
            stop = min(start + node_rows, len(rows))
            widest, max_range = 0, -1.0
            for feature in range(X.shape[1]):
                low, high = np.inf, -np.inf
                for i in range(start, stop, 1 + (stop - start) // 32):
                    low, high = min(low, X[rows[i], feature]), max(high, X[rows[i], feature])
                if high - low > max_range:
                    widest, max_range = feature, high - low
            _partition_rows(X, rows, widest, start, stop - 1, start + node_rows // 2)
        node_rows //= 2


@inner_kernel
def _partition_rows(X: Floats, rows: Ints, feature: int, first: int, last: int, rank: int) -> None:
    """Partition `rows[first : last + 1]` around position `rank` by `feature`, with Hoare's quickselect."""
    while first < last:
        pivot, left, right = X[rows[rank], feature], first, last
        while left <= right:
            while X[rows[left], feature] < pivot:
                left += 1
            while X[rows[right], feature] > pivot:
                right -= 1
            if left <= right:
                rows[left], rows[right] = rows[right], rows[left]
                left, right = left + 1, right - 1
        if right < rank:
            first = left
        if rank < left:
            last = right


@kernel(_nrt=False)
def _merge_clusters(clusters: _Clusters, index: _Index, chain_length: int, start: int, stop: int) -> int:
    """Perform the merges `start:stop`, and return the new length of the chain."""
    chain, first_active = clusters.chain, 0
    for merge in range(start, stop):
        if chain_length == 0:
            while clusters.sizes[first_active] == 0:
                first_active += 1
            chain[0], clusters.is_in_chain[first_active], chain_length = first_active, True, 1
        while True:
            previous = chain[chain_length - 2] if chain_length > 1 else _NONE
            nearest, height = _find_nearest_cluster(index, chain[chain_length - 1], previous)
            # Only rounding can make an earlier member of the chain nearer than `previous`.
            if clusters.is_in_chain[nearest]:
                break
            chain[chain_length], clusters.is_in_chain[nearest] = nearest, True
            chain_length += 1
        source, target = min(previous, chain[chain_length - 1]), max(previous, chain[chain_length - 1])
        chain_length -= 2
        clusters.is_in_chain[source] = clusters.is_in_chain[target] = False
        height = max(height, clusters.last_heights[source], clusters.last_heights[target])
        clusters.sources[merge], clusters.targets[merge] = source, target
        clusters.heights[merge] = clusters.last_heights[target] = height
        _merge_pair(clusters, index, source, target)
    return chain_length


@inner_kernel
def _merge_pair(clusters: _Clusters, index: _Index, source: int, target: int) -> None:
    """Merge the cluster `source` into `target`, which takes the slot of the larger of the two."""
    sizes, centroids = clusters.sizes, clusters.centroids
    larger, smaller = (source, target) if sizes[source] > sizes[target] else (target, source)
    slot, freed, size = index.slots[larger], index.slots[smaller], sizes[source] + sizes[target]
    tile, fraction = slot // TILE_ROWS, sizes[smaller] / size
    for feature in range(centroids.shape[1]):
        value = centroids[larger, feature] + (centroids[smaller, feature] - centroids[larger, feature]) * fraction
        centroids[target, feature] = index.tiles[tile, feature, slot % TILE_ROWS] = value
        index.minima[feature, tile] = min(index.minima[feature, tile], value)
        index.maxima[feature, tile] = max(index.maxima[feature, tile], value)
    index.tiles[freed // TILE_ROWS, 0, freed % TILE_ROWS] = np.inf
    sizes[source], sizes[target] = 0, size
    index.slots[target], index.identifiers[slot], index.inverse_sizes[slot] = slot, target, 1 / size


@inner_kernel
def _find_nearest_cluster(index: _Index, cluster: int, previous: int) -> tuple[int, float]:
    """Return the cluster nearest to `cluster` and its distance. `previous` is preferred in a tie, or is _NONE."""
    slot, point, n_padded = index.slots[cluster], index.point, index.minima.shape[1]
    copy_tile_row(index.tiles, slot, point)
    own_tile, nearest, height = slot // TILE_ROWS, previous, np.inf
    previous_tile = own_tile if previous == _NONE else index.slots[previous] // TILE_ROWS
    nearest, height = _search_tile(index, previous_tile, slot, previous, nearest, height)
    if own_tile != previous_tile:
        nearest, height = _search_tile(index, own_tile, slot, previous, nearest, height)
    zero = broadcast_scalar(0.0)
    for first_tile in range(0, n_padded, 8):
        if height == 0:
            break
        bounds = zero
        for feature in range(len(point)):
            below = load_lanes(index.minima, feature * n_padded + first_tile) - point[feature]
            above = broadcast_scalar(point[feature]) - load_lanes(index.maxima, feature * n_padded + first_tile)
            gap = select_max(select_max(below, above), zero)
            bounds = bounds + gap * gap
        limits = load_lanes(index.max_inverse_sizes, first_tile) + index.inverse_sizes[slot]
        mask, tile = compare_less(bounds, limits * (height * height * (_BOUND_SLACK / 2))), first_tile
        while mask:
            if mask & 1 and tile != own_tile and tile != previous_tile:
                nearest, height = _search_tile(index, tile, slot, previous, nearest, height)
            mask, tile = mask >> 1, tile + 1
    return nearest, height


@kernel(_nrt=False, no_cpython_wrapper=True, forceinline=True)
def _search_tile(index: _Index, tile: int, slot: int, previous: int, nearest: int, height: float) -> tuple[int, float]:
    """Return `nearest` and `height`, updated with the clusters of `tile`, for the query in `slot` and `index.point`."""
    fill_squared_euclidean(index.point, index.tiles, tile, tile + 1, index.distances)
    inverse_size = index.inverse_sizes[slot]
    for first in range(0, TILE_ROWS, 8):
        other = tile * TILE_ROWS + first
        limits = (load_lanes(index.inverse_sizes, other) + inverse_size) * (height * height * (_BOUND_SLACK / 2))
        mask = compare_less(load_lanes(index.distances, first), limits)
        while mask:
            if mask & 1 and other != slot:
                squared = index.distances[other % TILE_ROWS]
                distance = math.sqrt(2 * squared / (index.inverse_sizes[other] + inverse_size))
                candidate = index.identifiers[other]
                wins_tie = candidate == previous or (nearest != previous and candidate < nearest)
                if distance < height or (distance == height and wins_tie):
                    nearest, height = candidate, distance
            mask, other = mask >> 1, other + 1
    return nearest, height
