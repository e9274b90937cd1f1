"""Graph partitions: Louvain communities at several resolutions."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from kmx.algorithms._auto.centroids import MAX_LEAVES
from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.partitions import (
    Partition,
    agglomerate,
    compact_labels,
    cut_dendrogram,
    sort_by_label,
)
from kmx.numeric.bisection import compute_centroids
from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints

_RESOLUTION_RATIO, _MIN_RESOLUTION = 0.55, 0.08
_MICRO_RESOLUTION = 20.0


class CommunityGenerator:
    """Modularity communities of `graph` (Blondel and others 2008), merged by average linkage to a given k."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._adjacency = graph, graph.adjacency
        self._volumes = self._adjacency.sum(axis=1)
        self._dendrograms: dict[int, Ints] = {}
        # Each level starts from the previous one, so only the first works on single rows.
        resolution, labels = _MICRO_RESOLUTION, np.arange(len(graph.rows))
        while resolution * 60 < len(graph.rows):
            resolution /= _RESOLUTION_RATIO
        self._levels: list[Ints] = []
        labels = _move_nodes(self._adjacency, labels, resolution)
        while resolution > _MIN_RESOLUTION:
            labels = _merge_communities(self._adjacency, labels, resolution)
            if resolution > _MICRO_RESOLUTION * 0.99:
                self._micro_level = len(self._levels)
            self._levels.append(labels)
            resolution *= _RESOLUTION_RATIO
        self._counts = [int(labels.max()) + 1 for labels in self._levels]

    @property
    def micro_clusters(self) -> Ints:
        """Small communities that seldom straddle a cluster boundary."""
        return self._levels[self._micro_level]

    def suggest_counts(self) -> Iterable[int]:
        return self._counts

    def generate(self, k: int) -> Iterator[Partition]:
        usable = [level for level, count in enumerate(self._counts) if k <= count <= MAX_LEAVES]
        for level in dict.fromkeys([usable[-1], min(usable[-1], self._micro_level)] if usable else []):
            if level in usable:
                labels = cut_dendrogram(self._link_level(level), k)[self._levels[level]]
                yield Partition("communities", labels)

    def _link_level(self, level: int) -> Ints:
        if level not in self._dendrograms:
            labels = self._levels[level]
            volumes = np.bincount(labels, self._volumes)
            similarities = aggregate_graph(self._adjacency, labels).toarray() / np.outer(volumes, volumes)
            # Communities without a common edge merge last, in order of distance.
            centroids = compute_centroids(self._graph.rows, labels, len(volumes))
            costs = 1e-18 * cdist(centroids, centroids) - similarities
            self._dendrograms[level] = agglomerate(costs, volumes, False)
        return self._dendrograms[level]


def aggregate_graph(adjacency: csr_array, labels: Ints) -> csr_array:
    """Return the graph whose nodes are the groups in `labels`, with the weights of `adjacency` summed."""
    count = int(labels.max()) + 1
    arrays = _sum_edges(*_get_arrays(adjacency), labels, sort_by_label(labels, count), count)
    return csr_array(arrays, (count, count))


def _get_arrays(adjacency: csr_array) -> tuple[Floats, Ints, Ints]:
    """Return the CSR arrays of `adjacency` with one index type, so that the kernels compile once."""
    return adjacency.data, *(part.astype(np.int64, copy=False) for part in (adjacency.indices, adjacency.indptr))


def _merge_communities(adjacency: csr_array, labels: Ints, resolution: float) -> Ints:
    """Run Louvain's aggregation phases from `labels`, and refine the result on the way back."""
    if labels.max() + 1 == len(labels):
        return labels
    coarse = aggregate_graph(adjacency, labels)
    merged = _merge_communities(coarse, _move_nodes(coarse, np.arange(coarse.shape[0]), resolution), resolution)
    return _move_nodes(adjacency, merged[labels], resolution)


def _move_nodes(adjacency: csr_array, labels: Ints, resolution: float) -> Ints:
    return compact_labels(_maximize_modularity(*_get_arrays(adjacency), labels, resolution))


@kernel
def _sum_edges(
    weights: Floats, targets: Ints, starts: Ints, labels: Ints, order: Ints, count: int
) -> tuple[Floats, Ints, Ints]:
    """Return the CSR arrays of the graph of the `count` groups in `labels`; `order` sorts `labels`."""
    sums, groups = np.empty(len(weights)), np.empty(len(weights), np.int64)
    group_starts, slots, size = np.zeros(count + 1, np.int64), np.full(count, -1), 0
    for node in order:
        for edge in range(starts[node], starts[node + 1]):
            group = labels[targets[edge]]
            if slots[group] < group_starts[labels[node]]:
                slots[group], groups[size], sums[size] = size, group, 0.0
                size += 1
            sums[slots[group]] += weights[edge]
        group_starts[labels[node] + 1] = size
    return sums[:size], groups[:size], group_starts


@kernel
def _maximize_modularity(weights: Floats, targets: Ints, starts: Ints, labels: Ints, resolution: float) -> Ints:
    """Move nodes between `labels` in place until none gains, from a queue (Traag, Waltman and van Eck 2019)."""
    count, total = len(labels), 0.0
    volumes, totals, links = np.zeros(count), np.zeros(count), np.zeros(count)
    queue, adjacent, is_queued = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(count, np.int64)
    queued = 0
    for node in range(count):
        for edge in range(starts[node], starts[node + 1]):
            volumes[node] += weights[edge]
            if not is_queued[node] and labels[targets[edge]] != labels[node]:
                queue[queued], is_queued[node] = node, 1
                queued += 1
        totals[labels[node]] += volumes[node]
        total += volumes[node]
    head = 0
    while queued:
        node = queue[head]
        head, queued, is_queued[node] = (head + 1) % count, queued - 1, 0
        own, adjacent_count, penalty = labels[node], 0, resolution * volumes[node] / total
        for edge in range(starts[node], starts[node + 1]):
            if targets[edge] != node:
                label = labels[targets[edge]]
                if links[label] == 0:
                    adjacent[adjacent_count] = label
                    adjacent_count += 1
                links[label] += weights[edge]
        totals[own] -= volumes[node]
        best, best_gain = own, links[own] - penalty * totals[own] + 1e-10
        for index in range(adjacent_count):
            label = adjacent[index]
            gain, links[label] = links[label] - penalty * totals[label], 0.0
            if gain > best_gain:
                best, best_gain = label, gain
        totals[best] += volumes[node]
        labels[node] = best
        if best != own:
            for edge in range(starts[node], starts[node + 1]):
                other = targets[edge]
                if not is_queued[other] and labels[other] != best:
                    queue[(head + queued) % count], is_queued[other] = other, 1
                    queued += 1
    return labels
