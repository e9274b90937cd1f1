"""The sparse contingency table of classes and clusters, with the statistics that the external metrics share."""

from functools import cached_property

import numpy as np

from kmx.metrics._validation import renumber_labels
from kmx.records import Ints

_NEGLIGIBLE_WEIGHT = 1e-20
_TERMS_PER_BATCH = 2**15


def _count_values(values: Ints) -> tuple[Ints, Ints]:
    """Return the distinct non-negative `values` and their counts, without sorting if the values are small."""
    if values.max() > 4 * len(values) + 1000:
        return np.unique(values, return_counts=True)
    counts = np.bincount(values)
    distinct = counts.nonzero()[0]
    return distinct, counts[distinct]


class Contingency:
    """The nonzero cells of the table in coordinate format: `counts[i]` rows have `classes[i]` and `clusters[i]`."""

    def __init__(self, truth: Ints, labels: Ints) -> None:
        classes, self.class_sizes = renumber_labels(truth)
        clusters, self.cluster_sizes = renumber_labels(labels)
        self.n_rows = len(truth)
        cells, self.counts = _count_values(classes * len(self.cluster_sizes) + clusters)
        self.classes, self.clusters = np.divmod(cells, len(self.cluster_sizes))
        self.is_one_to_one = len(cells) == len(self.class_sizes) == len(self.cluster_sizes)

    def find_largest_cells(self, groups: Ints, weights: np.ndarray | None = None) -> Ints:
        """Return the index of the cell with the largest count, or weight, for each class or cluster in `groups`."""
        order = np.lexsort((self.counts if weights is None else weights, groups))
        return order[np.bincount(groups).cumsum() - 1]

    def sum_best_matching(self, weights: np.ndarray) -> float:
        """Return the maximum sum of the cells' `weights` over one-to-one matchings of clusters to classes."""
        # The greedy assignment is usually one-to-one already, which avoids importing a solver.
        for side, targets in ((self.classes, self.clusters), (self.clusters, self.classes)):
            best_cells = self.find_largest_cells(side, weights)
            if np.bincount(targets[best_cells]).max() == 1:
                return float(weights[best_cells].sum())
        return self._solve_matching(weights)

    def _solve_matching(self, cell_weights: np.ndarray) -> float:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import min_weight_full_bipartite_matching

        smaller_side, larger_side = sorted((self.classes, self.clusters), key=np.max)
        # A dummy target per source lets it stay unmatched. Weights are raised by 1, since 0 means no edge.
        dummies = np.arange(smaller_side.max() + 1)
        sources, targets = np.append(smaller_side, dummies), np.append(larger_side, larger_side.max() + 1 + dummies)
        weights = np.append(cell_weights + 1.0, np.ones(len(dummies)))
        # The CSR arrays are built directly, since on a small table SciPy's conversions cost more than the matching.
        order, starts = sources.argsort(kind="stable"), np.append(0, np.bincount(sources).cumsum())
        csr_parts = -weights[order], targets[order].astype(np.int32), starts.astype(np.int32)
        matches = min_weight_full_bipartite_matching(csr_array(csr_parts, (len(dummies), targets[-1] + 1)))[1]
        return float(cell_weights[matches[smaller_side] == larger_side].sum())

    @cached_property
    def pair_counts(self) -> tuple[int, int, int, int]:
        """The number of ordered row pairs in the same class and cluster, same class, same cluster, and in total."""
        # Python integers, since their products overflow 64 bits near 100,000 rows.
        both, in_class, in_cluster = (
            int(sizes @ sizes) - self.n_rows for sizes in (self.counts, self.class_sizes, self.cluster_sizes)
        )
        return both, in_class, in_cluster, self.n_rows * (self.n_rows - 1)

    def _compute_entropy(self, sizes: Ints) -> float:
        return (sizes * np.log(self.n_rows / sizes)).sum() / self.n_rows

    @cached_property
    def entropies(self) -> tuple[float, float]:
        """The entropy of the classes and the entropy of the clusters, in nats."""
        return self._compute_entropy(self.class_sizes), self._compute_entropy(self.cluster_sizes)

    @cached_property
    def mutual_information(self) -> float:
        return max(0.0, sum(self.entropies) - self._compute_entropy(self.counts))

    def compute_expected_information(self) -> float:
        """Return the expected mutual information under random permutation (Vinh, Epps and Bailey 2010)."""
        class_sizes, class_repeats = _count_values(self.class_sizes)
        cluster_sizes, cluster_repeats = _count_values(self.cluster_sizes)
        i, j = np.divmod(np.arange(len(class_sizes) * len(cluster_sizes)), len(cluster_sizes))
        a, b, repeats = class_sizes[i], cluster_sizes[j], class_repeats[i] * cluster_repeats[j]
        return (repeats * _compute_overlap_information(self.n_rows, a, b)).sum() / self.n_rows


def _compute_overlap_information(n: int, class_sizes: Ints, cluster_sizes: Ints) -> np.ndarray:
    """Return E[x log(n x / (a b))] for each pair (a, b) of `class_sizes` and `cluster_sizes`.

    x is the hypergeometric overlap of random subsets of sizes a and b among `n` rows. The sum runs outward from
    the mode until the terms are negligible.
    """
    a, b = class_sizes[:, None].astype(float), cluster_sizes[:, None].astype(float)
    mode, mean_overlap = (a + 1) * (b + 1) // (n + 2), a * b / n
    mass, information = np.ones(len(a)), (mode * np.log(np.maximum(mode, 1) / mean_overlap))[:, 0]
    n_steps = max(1, min(16 + int(10 * np.sqrt(mode.max())), _TERMS_PER_BATCH // (2 * len(a))))
    # Both tails are summed together: as the overlap with b rows falls, that with the other n - b rises.
    set_sizes, overlaps = np.array([b, n - b]), np.array([mode, a - mode])
    weights = np.ones_like(overlaps)
    while weights[..., -1].max() > _NEGLIGIBLE_WEIGHT:
        overlaps = overlaps[..., -1:] + np.arange(1, n_steps + 1)
        ratios = (a + 1 - overlaps) * (set_sizes + 1 - overlaps) / (overlaps * (n - a - set_sizes + overlaps))
        weights = weights[..., -1:] * np.maximum(ratios, 0).cumprod(axis=2)
        x = np.array([overlaps[0], a - overlaps[1]])
        mass += weights.sum(axis=(0, 2))
        information += (weights * x * np.log(np.maximum(x, 1) / mean_overlap)).sum(axis=(0, 2))
    return information / mass
