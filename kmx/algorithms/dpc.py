"""Density peaks: Rodriguez and Laio 2014, "Clustering by fast search and find of density peaks"."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._dpc.cutoff import select_squared_distance
from kmx.algorithms._dpc.density import compute_densities, find_border_densities, find_nearest_predecessors
from kmx.algorithms._linkage.tree import find_roots
from kmx.algorithms._transductive import find_nearest_rows, validate_points
from kmx.numeric.tiles import build_tiles
from kmx.numeric.validation import build_too_few_distinct_error
from kmx.parameters import PositiveInt
from kmx.records import OUTLIER, Diagnostics, Floats, Ints


@dataclass(eq=False, repr=False)
class DensityPeaks:
    """Density peaks clustering (Rodriguez and Laio 2014), exact and in memory linear in the rows.

    Each row has a density ρ and a distance δ to the nearest denser row. The rows with the largest ρδ are the
    centers, and every other row takes the label of its nearest denser row. Of two rows with equal density, the
    earlier one counts as denser.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of centers; at most the number of distinct rows.
    neighbor_fraction : float, default=0.02
        The cutoff distance is this quantile of the distances between pairs of rows. If that is 0, pairs of equal
        rows are not counted.
    cutoff : float, optional
        The cutoff distance in the units of the data, instead of `neighbor_fraction`.
    kernel : {"gaussian", "cutoff"}, default="gaussian"
        The density is the sum of exp(-(distance / cutoff)²) over the other rows, or the number of them that are
        nearer than the cutoff.
    halo : bool, default=False
        Whether to label a row -1 if it is less dense than its cluster's border. The border density is the highest
        mean density of two rows within the cutoff of which exactly one is in the cluster.
    published : bool, default=False
        Whether the default of `kernel` is replaced with the paper's definition, "cutoff".

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row. `predict` returns the label of the nearest training row.
    cluster_centers_indices_ : ndarray of shape (n_clusters,)
        The row indices of the centers, by descending ρδ.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Those rows.
    density_, delta_ : ndarray of shape (n_samples,)
        ρ and δ, the axes of the decision graph. The densest row's δ is its largest distance to any row.
    cutoff_ : float
        The cutoff distance used.

    Examples
    --------
    >>> import kmx
    >>> kmx.DensityPeaks(n_clusters=2, cutoff=2).fit([[0], [1], [2], [10], [11], [13]]).cluster_centers_indices_
    array([1, 4])
    """

    n_clusters: PositiveInt = 2
    neighbor_fraction: Annotated[float, Gt(0), Lt(1)] = 0.02
    cutoff: Annotated[float, Ge(1e-140), Le(1e140)] | None = None
    kernel: Literal["gaussian", "cutoff"] = "gaussian"
    halo: bool = False
    published: bool = False

    tags = AlgorithmTags(
        requires_n_clusters=True,
        state_contains_rows=True,
        paper="Rodriguez and Laio 2014",
        departures=(
            Departure(
                "estimates the density with a Gaussian kernel, the paper's alternative to counting neighbors",
                lambda params: params.kernel == "gaussian",
            ),
        ),
        published_params={"kernel": "cutoff"},
    )

    def fit_validated(self, X: Floats) -> None:
        validate_points(X)
        X = self._training_rows = X.copy()
        _, first_rows, codes, counts = np.unique(X, return_index=True, return_inverse=True, return_counts=True, axis=0)
        if len(counts) < self.n_clusters:
            raise build_too_few_distinct_error(self.n_clusters, len(counts), len(X))
        tiles = build_tiles(X)
        squared_cutoff = float(self.cutoff) ** 2 if self.cutoff else self._select_squared_cutoff(X, tiles, counts)
        densities = compute_densities(X, tiles, squared_cutoff, is_gaussian=resolve_params(self).kernel == "gaussian")
        # Equal rows sum their weights in different orders, so they share the first one's sum.
        self.cutoff_, self.density_ = math.sqrt(squared_cutoff), densities[first_rows[codes]]

        order = np.argsort(-self.density_, kind="stable")
        parents, deltas = find_nearest_predecessors(X[order])
        deltas[0] = max(np.linalg.norm(X - X[order[0]], axis=1).max(), deltas[1:].max(initial=0))
        # δ breaks ties, so that a duplicate row is never selected before an isolated row of density 0.
        centers = np.lexsort((-deltas, -deltas * self.density_[order]))[: self.n_clusters]
        parents[centers] = centers
        center_labels, ranks = np.empty(len(X), np.int64), order.argsort()
        center_labels[centers] = np.arange(len(centers))
        self.labels_, self.delta_ = center_labels[find_roots(parents)][ranks], deltas[ranks]
        self.cluster_centers_indices_, self.cluster_centers_ = order[centers], X[order[centers]]
        if self.halo:
            borders = find_border_densities(X, tiles, squared_cutoff, self.labels_, self.density_)
            is_halo = self.density_ < borders[self.labels_]
            # A center stays in its cluster, which would otherwise be empty.
            self.labels_[is_halo & ~np.isin(codes, codes[self.cluster_centers_indices_])] = OUTLIER

    def _select_squared_cutoff(self, X: Floats, tiles: Floats, duplicate_counts: Ints) -> float:
        n_pairs, n_equal_pairs = math.comb(len(X), 2), int(duplicate_counts @ (duplicate_counts - 1)) // 2
        if n_equal_pairs == n_pairs:
            return 1.0
        count = max(1, int(self.neighbor_fraction * n_pairs + 0.5))
        if count <= n_equal_pairs:
            count = n_equal_pairs + max(1, int(self.neighbor_fraction * (n_pairs - n_equal_pairs) + 0.5))
        return max(select_squared_distance(X, tiles, count - 1), float(np.finfo(float).tiny))

    def predict_validated(self, X: Floats) -> Ints:
        return self.labels_[find_nearest_rows(X, self._training_rows)]

    def get_diagnostics(self) -> Diagnostics:
        if self.density_.any() or len(self.density_) == 1:
            return Diagnostics({"cutoff": self.cutoff_})
        note = f"Every density is 0 at the cutoff {self.cutoff_:g}. Raise cutoff or neighbor_fraction."
        return Diagnostics({"cutoff": self.cutoff_}, notes=(note,))


ALGORITHM = DensityPeaks
