"""Centroid partitions: Ward's linkage of micro-clusters, refined by Lloyd's algorithm."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.spatial.distance import cdist

from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.partitions import (
    Generator,
    Partition,
    agglomerate,
    compact_labels,
    cut_dendrogram,
)
from kmx.numeric.bisection import compute_centroids, split_rows
from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

MAX_LEAVES = 3000
"""The largest count of micro-clusters to agglomerate, whose cost matrix is quadratic in size."""
_MIN_LEAVES, _MAX_SMALL_K = 64, 40
_BLOCK_VALUES = 2**17


class CentroidGenerator:
    """k-means partitions of `rows`, whose neighbors are in `graph`. For a large k, `initializer` gives more starts."""

    def __init__(self, rows: Floats, graph: Graph, initializer: Generator) -> None:
        self._rows, self._neighbors, self._initializer = np.ascontiguousarray(rows), graph.neighbors, initializer
        self._dendrograms: dict[int, tuple[Ints, Ints]] = {}
        self._partitions: dict[int, Partition] = {}

    def suggest_counts(self) -> Iterable[int]:
        return ()

    def generate(self, k: int) -> Iterator[Partition]:
        if k <= _MAX_SMALL_K:
            if k not in self._partitions:
                self._partitions[k] = run_lloyd(self._rows, self._initialize_labels(k), 10)
            yield self._partitions[k]
        else:
            for labels in (self._initialize_labels(k), *(start.labels for start in self._initializer.generate(k))):
                yield run_lloyd(self._rows, self._refine_locally(labels, 6), 1)

    def _refine_locally(self, labels: Ints, max_iter: int) -> Ints:
        return compact_labels(_run_local_lloyd(self._rows, self._neighbors, labels, int(labels.max()) + 1, max_iter))

    def _initialize_labels(self, k: int) -> Ints:
        if 2 * k > min(MAX_LEAVES, len(self._rows)):
            return split_rows(self._rows, k)
        # A power of two, so that close values of k share one dendrogram.
        count = min(max(_MIN_LEAVES, 1 << (3 * k).bit_length()), MAX_LEAVES, len(self._rows))
        if count not in self._dendrograms:
            leaves = self._refine_locally(split_rows(self._rows, count), 3)
            self._dendrograms[count] = leaves, link_by_ward(self._rows, leaves)
        leaves, merges = self._dendrograms[count]
        return cut_dendrogram(merges, k)[leaves]


def link_by_ward(rows: Floats, leaves: Ints) -> Ints:
    """Return the merges of Ward's linkage of the groups of `rows` that `leaves` labels."""
    sizes = np.bincount(leaves).astype(float)
    centroids = compute_centroids(rows, leaves, len(sizes))
    return agglomerate(cdist(centroids, centroids, "sqeuclidean") / (1 / sizes + 1 / sizes[:, None]), sizes, True)


def run_lloyd(rows: Floats, labels: Ints, max_iter: int) -> Partition:
    """Refine `labels` for at most `max_iter` iterations, stopping before one that would empty a cluster."""
    partition = Partition("centroids", compact_labels(labels))
    k, features = partition.k, np.column_stack([np.ones(len(rows)), rows])
    for _ in range(max_iter):
        centroids = compute_centroids(rows, partition.labels, k)
        coefficients = np.column_stack([-(centroids * centroids).sum(axis=1) / 2, centroids])
        previous, labels = partition.labels, maximize_products(features, coefficients)
        if not np.bincount(labels, minlength=k).all():
            break
        partition = Partition("centroids", labels, coefficients)
        if np.array_equal(previous, labels):
            break
    return partition


@kernel(fastmath={"reassoc"})
def _run_local_lloyd(rows: Floats, neighbors: Ints, labels: Ints, k: int, max_iter: int) -> Ints:
    """Run Lloyd's algorithm on `labels` in place, offering each row only the clusters of its `neighbors`."""
    visitors = np.full(k, -1)
    for iteration in range(max_iter):
        centroids, is_changed = compute_centroids(rows, labels, k), False
        for i in range(len(rows)):
            visitor, best, best_distance = iteration * len(rows) + i, labels[i], np.inf
            for slot in range(-1, neighbors.shape[1]):
                label = labels[i] if slot < 0 else labels[neighbors[i, slot]]
                if visitors[label] != visitor:
                    visitors[label], distance = visitor, 0.0
                    for j in range(rows.shape[1]):
                        distance += (rows[i, j] - centroids[label, j]) ** 2
                    if distance < best_distance:
                        best, best_distance = label, distance
            is_changed, labels[i] = is_changed or best != labels[i], best
        if not is_changed:
            break
    return labels


def maximize_products(features: Floats, coefficients: Floats) -> Ints:
    """Return, for each row of `features`, the row of `coefficients` with the largest dot product."""
    step = max(64, _BLOCK_VALUES // len(coefficients))
    blocks = (features[start : start + step] for start in range(0, len(features), step))
    return np.concatenate([(block @ coefficients.T).argmax(axis=1) for block in blocks])
