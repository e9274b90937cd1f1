"""Agglomerative merging of k-means centers by Ward's criterion, which yields one candidate partition per step."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kmx.algorithms._find_k.grouping import find_adjacent_pairs
from kmx.algorithms._kmeans.lloyd import Partition
from kmx.records import Floats, Ints

Pair = tuple[int, int]

_CLUSTERS_PER_MERGE = 8
_MAX_COST_RATIO = 2.0
"""The costs of pairs merged in one step differ by at most this factor."""


class KCandidate(NamedTuple):
    """A candidate value of k, with its partition."""

    initial_centers: Floats
    partition: Partition

    @property
    def k(self) -> int:
        return len(self.initial_centers)


def merge_clusters(centers: Floats, refine: Callable[[Floats], Partition]) -> list[KCandidate]:
    """Merge `centers` until one cluster remains, calling `refine` after each step."""
    candidates = []
    while True:
        partition = refine(centers)
        sizes = np.bincount(partition.labels)
        pairs = _select_merges(partition.centers, sizes)
        candidates.append(KCandidate(centers, partition))
        if not pairs:
            return candidates
        a, b = np.array(pairs).T
        centers = partition.centers.copy()
        centers[a] += (centers[b] - centers[a]) * (sizes[b] / (sizes[a] + sizes[b]))[:, None]
        centers = np.delete(centers, b, axis=0)


def _select_merges(centers: Floats, sizes: Ints) -> list[Pair]:
    """Return the cheapest disjoint pairs of `centers` to merge.

    Several pairs merge in one step only at nearly equal cost, because the cost jumps at the true k.
    """
    pairs: list[Pair] = []
    merged: set[int] = set()
    max_pairs, max_cost = max(1, len(sizes) // _CLUSTERS_PER_MERGE), np.inf
    for a, b, cost in _sort_pairs_by_cost(centers, sizes):
        if cost > max_cost or len(pairs) == max_pairs:
            break
        if a not in merged and b not in merged:
            pairs.append((a, b))
            merged.update((a, b))
            max_cost = min(max_cost, _MAX_COST_RATIO * cost)
    return pairs


def _sort_pairs_by_cost(centers: Floats, sizes: Ints) -> Iterator[tuple[int, int, float]]:
    """Return the adjacent pairs of `centers` with the inertia increase of their merge, in ascending order."""
    a, b = find_adjacent_pairs(centers).T
    costs = ((centers[a] - centers[b]) ** 2).sum(axis=1) * (sizes[a] * sizes[b] / (sizes[a] + sizes[b]))
    order = costs.argsort(kind="stable")
    return zip(a[order].tolist(), b[order].tolist(), costs[order].tolist(), strict=True)
