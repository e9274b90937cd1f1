"""Conversion of merges to SciPy's linkage matrix, and cuts of that matrix."""

from typing import NamedTuple

import numpy as np

from kmx.numeric.jit.lanes import vector_kernel
from kmx.records import Floats, Ints


class Edges(NamedTuple):
    """Merge i joins the clusters that contain the rows `sources[i]` and `targets[i]` at `heights[i]`."""

    sources: Ints
    targets: Ints
    heights: Floats


def build_linkage_matrix(edges: Edges) -> Floats:
    """Return the linkage matrix of `edges`: per merge, by ascending height, its two nodes, height and size."""
    order, matrix = edges.heights.argsort(kind="stable"), np.empty((len(edges.heights), 4))
    matrix[:, 2] = edges.heights[order]
    _fill_nodes(edges.sources[order], edges.targets[order], np.arange(2 * len(order) + 1), matrix)
    return matrix


@vector_kernel
def _fill_nodes(sources: Ints, targets: Ints, parents: Ints, matrix: Floats) -> None:
    """Fill the node and size columns of `matrix` by union-find on `parents`, with path halving."""
    n_rows = len(matrix) + 1
    for merge in range(len(matrix)):
        size = 0.0
        for side in range(2):
            node = targets[merge] if side else sources[merge]
            while parents[node] != node:
                parents[node] = parents[parents[node]]
                node = parents[node]
            parents[node], matrix[merge, side] = n_rows + merge, node
            size += matrix[node - n_rows, 3] if node >= n_rows else 1.0
        low, high = min(matrix[merge, 0], matrix[merge, 1]), max(matrix[merge, 0], matrix[merge, 1])
        matrix[merge, 0], matrix[merge, 1], matrix[merge, 3] = low, high, size


def cut_tree(children: Ints, n_clusters: int) -> Ints:
    """Return the labels after all but the last `n_clusters - 1` merges in `children`, numbered by first occurrence."""
    n_rows, n_merges = len(children) + 1, len(children) + 1 - n_clusters
    parents = np.arange(n_rows + n_merges)
    parents[children[:n_merges]] = np.arange(n_rows, n_rows + n_merges)[:, None]
    _, first_rows, codes = np.unique(find_roots(parents)[:n_rows], return_index=True, return_inverse=True)
    return first_rows.argsort().argsort()[codes]


def find_roots(parents: Ints) -> Ints:
    """Return the root of each node of the forest `parents`, in which a root is its own parent, by pointer jumping."""
    while not np.array_equal(grandparents := parents[parents], parents):
        parents = grandparents
    return parents
