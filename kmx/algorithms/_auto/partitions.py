"""Candidate partitions, the protocol of their generators, and operations on labels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from kmx.numeric.jit.kernels import kernel
from kmx.records import Floats, Ints


@dataclass(frozen=True, eq=False)
class Partition:
    """A partition of the sample, with `labels` from 0 and none unused."""

    method: str
    labels: Ints
    coefficients: Floats | None = None
    """If set, a row is in the cluster whose coefficients give its polynomial features the highest value."""

    @cached_property
    def k(self) -> int:
        return int(self.labels.max()) + 1


class Generator(Protocol):
    """A source of candidate partitions."""

    def suggest_counts(self) -> Iterable[int]:
        """Return the numbers of clusters that stand out to this generator."""

    def generate(self, k: int) -> Iterator[Partition]:
        """Yield partitions into `k` clusters. The search discards any with another count."""


def compact_labels(labels: Ints) -> Ints:
    """Return `labels` renumbered from 0 in the same order, with none unused."""
    return ((np.bincount(labels) > 0).cumsum() - 1)[labels]


def sort_by_label(labels: Ints, k: int) -> Ints:
    """Return the indices that stably sort `labels`, which are below `k`. NumPy sorts short integers by radix."""
    return labels.astype(np.min_scalar_type(k)).argsort(kind="stable")


@kernel
def agglomerate(costs: Floats, sizes: Floats, is_ward: bool) -> Ints:
    """Return the pairs (removed, kept) that agglomerative clustering merges, in order.

    The linkage is Ward's if `is_ward`, and otherwise the average. `costs` and `sizes` are overwritten.
    """
    count = len(sizes)
    merges, partners = np.empty((count - 1, 2), np.int64), np.full(count, -1)
    for step in range(count - 1):
        kept = -1
        for i in range(count):
            if sizes[i] == 0:
                continue
            if partners[i] < 0:
                for j in range(count):
                    if j != i and sizes[j] > 0 and (partners[i] < 0 or costs[i, j] < costs[i, partners[i]]):
                        partners[i] = j
            if kept < 0 or costs[i, partners[i]] < costs[kept, partners[kept]]:
                kept = i
        removed = partners[kept]
        merges[step, 0], merges[step, 1] = removed, kept
        for i in range(count):
            if sizes[i] > 0 and i != kept and i != removed:
                # The Lance-Williams update. Both linkages are reducible, so other partners stay valid.
                own = sizes[i] if is_ward else 0.0
                total = (sizes[kept] + own) * costs[kept, i] + (sizes[removed] + own) * costs[removed, i]
                total = (total - own * costs[kept, removed]) / (sizes[kept] + sizes[removed] + own)
                costs[kept, i] = costs[i, kept] = total
                if partners[i] == kept or partners[i] == removed:
                    partners[i] = -1
        sizes[kept] += sizes[removed]
        sizes[removed], partners[kept] = 0, -1
    return merges


def cut_dendrogram(merges: Ints, k: int) -> Ints:
    """Return the labels of the leaves when the `merges` of `agglomerate` stop at `k` clusters."""
    roots, applied = np.arange(len(merges) + 1), merges[: max(0, len(merges) + 1 - k)]
    roots[applied[:, 0]] = applied[:, 1]
    while (roots[roots] != roots).any():
        roots = roots[roots]
    return compact_labels(roots)
