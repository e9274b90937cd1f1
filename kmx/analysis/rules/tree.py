"""A classification tree with categorical features and missing values, grown best first by Gini impurity."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from kmx.numeric.disclosure import select_threshold
from kmx.readers.arrow_arrays import Mask
from kmx.records import Floats, Ints

_MAX_LOSS_PER_LEAF, _MAX_TOTAL_LOSS, _MIN_PRUNED_ACCURACY = 0.01, 0.03, 0.93
"""The accuracy that pruning may give up for each leaf and in total, and the accuracy that it does not go below."""
_MIN_RELATIVE_GAP = 1e-13
"""A database may round a number to 15 digits, so closer values are not separated."""
_MAX_DEPTH = 30


@dataclass(frozen=True)
class Condition:
    """`feature` is one of `levels` or, without those, on one side of `threshold`. A missing value never matches."""

    feature: int
    threshold: float = math.inf
    is_above: bool = False
    levels: frozenset[int] = frozenset()

    def match_values(self, values: Floats) -> Mask:
        if self.levels:
            return np.isin(values, list(self.levels))
        return values > self.threshold if self.is_above else values <= self.threshold


@dataclass(eq=False)
class Node:
    """A leaf that predicts `label`, or a branch on `condition`."""

    label: int
    n_correct: int
    """How many of its training rows have `label`."""
    condition: Condition | None = None
    children: tuple[Node, ...] = ()
    """The nodes of the rows that match `condition`, and of the others."""

    def iterate_leaves(self, path: Path = ()) -> Iterator[tuple[Node, Path]]:
        if self.condition is None:
            yield self, path
        else:
            for child, is_match in zip(self.children, (True, False), strict=True):
                yield from child.iterate_leaves((*path, (self.condition, is_match)))


type Path = tuple[tuple[Condition, bool], ...]
"""Each condition from the root to a node, and whether its rows match it."""


@dataclass(frozen=True, eq=False)
class _Candidate:
    """The best split of the leaf `node`."""

    gain: float
    node: Node
    condition: Condition
    rows: Ints
    depth: int


def fit_tree(
    columns: Mapping[int, Floats], categorical: Collection[int], labels: Ints, max_leaves: int, min_leaf_size: int
) -> Node:
    """Return a pruned tree of at most `max_leaves` that predicts `labels` from `columns`, by feature index."""
    classes, codes = np.unique(labels, return_inverse=True)
    # NumPy sorts short integers by radix, in linear time.
    codes = codes.astype(np.min_scalar_type(len(classes)))
    medians = {j: np.nanmedian(values) for j, values in columns.items() if not np.isnan(values).all()}
    candidates: list[_Candidate] = []

    def add_leaf(rows: Ints, depth: int) -> Node:
        counts = np.bincount(codes[rows])
        node = Node(int(classes[counts.argmax()]), int(counts.max()))
        if counts.max() < len(rows) >= 2 * min_leaf_size and depth < _MAX_DEPTH and medians:
            splits = (
                _split_levels(j, columns[j][rows], codes[rows], min_leaf_size)
                if j in categorical
                else _split_numbers(j, columns[j][rows], codes[rows], min_leaf_size, median)
                for j, median in medians.items()
            )
            gain, condition = max(splits, key=lambda split: round(split[0], 9))
            if gain > 1e-9:
                candidates.append(_Candidate(gain, node, condition, rows, depth))
        return node

    root = add_leaf(np.arange(len(labels)), 0)
    branches: list[Node] = []
    while candidates and len(branches) + 1 < max_leaves:
        best = max(candidates, key=lambda candidate: candidate.gain)
        candidates.remove(best)
        is_match = best.condition.match_values(columns[best.condition.feature][best.rows])
        best.node.condition = best.condition
        best.node.children = tuple(add_leaf(best.rows[mask], best.depth + 1) for mask in (is_match, ~is_match))
        branches.append(best.node)
    _prune_tree(root, branches, len(labels))
    return root


def _prune_tree(root: Node, branches: list[Node], n_rows: int) -> None:
    """Merge the pairs of leaves that add the least accuracy. Every predicted label keeps a leaf."""
    leaves = [leaf for leaf, _ in root.iterate_leaves()]
    leaf_counts, n_correct = Counter(leaf.label for leaf in leaves), sum(leaf.n_correct for leaf in leaves)
    budget = max(0, min(_MAX_TOTAL_LOSS * n_rows, n_correct - _MIN_PRUNED_ACCURACY * n_rows))
    if n_correct == n_rows and len(leaves) <= 2 * len(leaf_counts):
        # A small exact tree stays exact.
        budget = 0
    while True:
        losses = {
            node: sum(child.n_correct for child in node.children) - node.n_correct
            for node in branches
            if node.children and not any(child.children for child in node.children)
            if all(child.label == node.label or leaf_counts[child.label] > 1 for child in node.children)
        }
        weakest = min(losses, key=losses.__getitem__, default=None)
        if weakest is None or losses[weakest] > min(budget, _MAX_LOSS_PER_LEAF * n_rows):
            return
        budget -= losses[weakest]
        leaf_counts.subtract(child.label for child in weakest.children)
        leaf_counts[weakest.label] += 1
        weakest.condition, weakest.children = None, ()


def _find_best_cut(keys: Floats, codes: Ints, min_size: int) -> tuple[float, int]:
    """Return the decrease in Gini impurity and the length of the best prefix of `codes`, which ascend in `keys`."""
    n, counts = len(codes), np.bincount(codes)
    occurrences = np.empty(n, np.int64)
    occurrences[codes.argsort(kind="stable")] = np.arange(n) - np.repeat(counts.cumsum() - counts, counts)
    # Moving a row across the cut changes one squared class count on each side.
    total, sizes = float(counts @ counts), np.arange(1, n)
    left = (2 * occurrences + 1).cumsum()[:-1]
    right = total - (2 * (counts[codes] - occurrences) - 1).cumsum()[:-1]
    is_valid = ~(keys[1:] - keys[:-1] <= _MIN_RELATIVE_GAP * abs(keys[1:])) & ~np.isnan(keys[:-1])
    is_valid &= (sizes >= min_size) & (n - sizes >= min_size)
    gains = np.where(is_valid, left / sizes + right / (n - sizes) - total / n, 0)
    return float(gains.max()), int(gains.argmax()) + 1


def _split_numbers(j: int, values: Floats, codes: Ints, min_size: int, median: float) -> tuple[float, Condition]:
    """Return the gain and the condition of the best threshold. Without missing `values`, one follows `median`."""
    order = values.argsort()
    observed = values[order[: np.count_nonzero(~np.isnan(values))]]
    gain, size = _find_best_cut(values[order], codes[order], min_size)
    if not gain or size == len(observed):
        best = gain, Condition(j)
    else:
        threshold = select_threshold(observed, observed[size - 1])
        best = gain, Condition(j, threshold, len(observed) == len(values) and median <= threshold)
    if 0 < len(observed) < len(values):
        order = (-values).argsort()
        gain, size = _find_best_cut(-values[order], codes[order], min_size)
        if gain > best[0] + 1e-9 and size < len(observed):
            best = gain, Condition(j, select_threshold(observed, observed[-size - 1]), is_above=True)
    return best


def _split_levels(j: int, values: Floats, codes: Ints, min_size: int) -> tuple[float, Condition]:
    """Return the gain and the condition of the best subset of levels, ordered by their share of a frequent class."""
    _, indices, sizes = np.unique(values, return_inverse=True, return_counts=True)
    best = 0.0, Condition(j)
    for code in np.argsort(-np.bincount(codes), kind="stable")[:3]:
        keys = (np.bincount(indices, codes == code) / sizes).argsort(kind="stable").argsort()[indices]
        order = keys.argsort()
        gain, size = _find_best_cut(keys[order].astype(float), codes[order], min_size)
        if gain > best[0]:
            sides = sorted((order[:size], order[size:]), key=lambda rows: (np.isnan(values[rows]).any(), len(rows)))
            best = gain, Condition(j, levels=frozenset(np.unique(values[sides[0]]).astype(int).tolist()))
    return best
