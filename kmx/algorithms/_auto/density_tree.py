"""Density partitions: cuts of HDBSCAN's spanning tree (Campello, Moulavi and Sander 2013)."""

from collections.abc import Iterable, Iterator

import numpy as np

from kmx.algorithms._auto.graph import Graph
from kmx.algorithms._auto.partitions import Partition, compact_labels
from kmx.numeric.jit.kernels import kernel
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.records import Floats, Ints

_THINNING = 8
_SUGGESTION_COUNT = 3


class DensityGenerator:
    """Partitions by the most significant splits into two regions of at least `min_size` rows.

    A region's significance is the mean log ratio of its density to that of the saddle, times the square root
    of its size. A split has the lower significance of its two regions.
    """

    def __init__(self, graph: Graph, min_size: int) -> None:
        self._edges, lengths = build_spanning_tree(graph)
        significances = _score_splits(self._edges, lengths, min_size) * graph.dimension
        self._ranking = np.argsort(-significances, kind="stable")
        self._significances = significances[self._ranking[: np.count_nonzero(significances)]]

    def suggest_counts(self) -> Iterable[int]:
        """Return the counts after which the significance drops most."""
        drops = self._significances / (np.append(self._significances[1:], 0) + 1)
        return (np.argsort(-drops, kind="stable")[:_SUGGESTION_COUNT] + 2).tolist()

    def generate(self, k: int) -> Iterator[Partition]:
        if k - 1 <= len(self._significances):
            roots = _join_rows(self._edges[self._ranking[k - 1 :]], len(self._edges) + 1)[0]
            yield Partition("density", compact_labels(roots))


def build_spanning_tree(graph: Graph) -> tuple[Ints, Floats]:
    """Return the edges of the spanning tree by mutual reachability, and their ascending lengths.

    Components of `graph` are joined through the neighbors among ever fewer rows, which overestimates the
    lengths of those edges.
    """
    core, row_count = graph.core_distances, len(graph.rows)
    members, distances, neighbors = np.arange(row_count), graph.distances, graph.neighbors
    edges, lengths, stride = np.empty((0, 2), dtype=np.int64), np.empty(0), 1
    while True:
        # The last term resolves the many ties in favor of the nearer row.
        reach = np.maximum(distances, np.maximum(core[members, None], core[neighbors])) + 1e-6 * distances
        edges = np.vstack([edges, np.column_stack([members.repeat(neighbors.shape[1]), neighbors.ravel()])])
        lengths = np.append(lengths, reach)
        order = lengths.argsort()
        roots, used = _join_rows(edges[order], row_count)
        edges, lengths = edges[order[used]], lengths[order[used]]
        if len(edges) == row_count - 1:
            return edges, lengths
        stride *= _THINNING
        members = np.union1d(roots, np.arange(0, row_count, stride))
        rows = graph.rows[members]
        distances, neighbors = find_nearest_neighbors(rows, rows, min(graph.neighbors.shape[1] + 1, len(rows)))
        neighbors = members[neighbors]


@kernel
def _find_root(parents: Ints, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@kernel
def _join_rows(edges: Ints, row_count: int) -> tuple[Ints, Ints]:
    """Return each row's union-find root, and the indices of the `edges` that joined two components."""
    parents, used, count = np.arange(row_count), np.empty(row_count, np.int64), 0
    for edge in range(len(edges)):
        first, second = _find_root(parents, edges[edge, 0]), _find_root(parents, edges[edge, 1])
        if first != second:
            parents[max(first, second)], used[count] = min(first, second), edge
            count += 1
    for row in range(row_count):
        parents[row] = _find_root(parents, row)
    return parents, used[:count]


@kernel
def _score_splits(edges: Ints, lengths: Floats, min_size: int) -> Floats:
    """Return the significance of cutting each of `edges`, or 0 where a side has fewer than `min_size` rows."""
    parents, significances = np.arange(len(edges) + 1), np.zeros(len(edges))
    # By root: the sum of the log lengths at which the rows first belonged to a region.
    sizes, log_sums = np.full(len(parents), 1), np.zeros(len(parents))
    for edge in range(len(edges)):
        first, second = _find_root(parents, edges[edge, 0]), _find_root(parents, edges[edge, 1])
        level, significance, log_sum = np.log(lengths[edge]), np.inf, 0.0
        for root in (first, second):
            if sizes[root] < min_size:
                log_sum, significance = log_sum + level * sizes[root], 0.0
            else:
                log_sum += log_sums[root]
                significance = min(significance, (level * sizes[root] - log_sums[root]) / np.sqrt(sizes[root]))
        parents[second], log_sums[first], significances[edge] = first, log_sum, max(significance, 0.0)
        sizes[first] += sizes[second]
    return significances
