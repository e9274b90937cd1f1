"""Adaptive annealed k-means.

Qin, Wang, Sun and Cai 2011, "Improvement of k-means clustering algorithm based on simulated annealing algorithm". The
steps are numbered as in its section 3.4. The paper gives no value for the distance L, which determines k. By default,
the groups of the L that yields the most are merged pairwise, and the partition with the highest Calinski-Harabasz index
is selected. `method="valleys"` replaces steps 2 to 5 with kmx's own search.
"""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from kmx.algorithms import AlgorithmTags, Departure
from kmx.algorithms._diagnostic_metrics import K_CLARITY, TOTAL_ITERATIONS
from kmx.algorithms._find_k.choice import KSelection, select_k
from kmx.algorithms._find_k.grouping import build_radius_grid, compute_group_means, drop_unused_centers, group_by_radius
from kmx.algorithms._find_k.merging import KCandidate, merge_clusters
from kmx.algorithms._find_k.outliers import Mask, choose_min_neighbors, estimate_eps, find_isolated_rows
from kmx.algorithms._find_k.sample import build_search_sample
from kmx.algorithms._find_k.valley_search import search_valleys
from kmx.algorithms._kmeans.lloyd import MAX_ITER, Partition, run_lloyd
from kmx.errors import KmxError
from kmx.numeric.assignment.points import Points, find_nearest_centers
from kmx.numeric.random_stream import RandomStream
from kmx.numeric.validation import validate_feature_range
from kmx.parameters import PositiveFloat, PositiveInt, Probability, RandomStateLike
from kmx.records import OUTLIER, Diagnostics, Floats, Ints

_PAPER_PROBABILITY = 0.1
_MAX_INFLOW_FRACTION = 0.05
"""With "valleys", the expected number of rows proposed to a cluster is at most this fraction of its size."""
_MAX_ANNEALED_ROWS = 5_000
_MIN_LINKED_ROWS, _MAX_LINKED_ROWS, _MAX_LINKED_VALUES = 1_000, 5_000, 30_000


@dataclass(eq=False, repr=False)
class AdaptiveKMeans:
    """k-means that selects k and detects outliers.

    Isolated rows are labeled as outliers, linked rows are grouped, the groups are merged down to k, and annealed
    k-means refines their means. It suits approximately spherical clusters.

    Parameters
    ----------
    eps : float or None, default=None
        The paper's ε: a row with fewer than `min_neighbors` other rows within it is an outlier. None estimates it
        from the data; with "valleys", an outlier must then also exceed its cluster's outlier radius.
    min_neighbors : int or None, default=None
        The paper's N. A cluster must have more rows than this. None means 3, or fewer below 45 rows.
    link_distance : float or None, default=None
        The paper's L: rows within it are linked, and the linked groups determine k without merging. None selects
        a distance that yields many small groups, which are merged.
    move_probability : float or None, default=None
        The paper's P: the probability, per iteration, that another center is proposed for a row. None means 0.1,
        reduced with "valleys" so that the expected proposals to the smallest cluster are at most 5% of its size.
    method : {"paper", "valleys"}, default="paper"
        "paper" follows the paper's steps and selects the highest Calinski-Harabasz index, so it splits even
        unimodal data. "valleys", specific to kmx, starts from the clusters of `AutoCluster`.
    max_iter : int, default=10000
        The maximum number of iterations of the final run.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the sampling and the annealing.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row, or -1 for an outlier. `predict` assigns every row to its nearest center.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster, excluding outliers.
    n_clusters_ : int
        The selected number of clusters.
    eps_ : float
        The ε used.
    inertia_ : float
        The sum of squared distances to the centers, excluding outliers.
    n_iter_ : int
        The number of iterations of the final run. `diagnostics()` also counts the search, and has the curve of k.
    converged_ : bool
        False if the final run reached `max_iter`.

    Examples
    --------
    >>> from kmx import AdaptiveKMeans
    >>> X = [[0, 0], [1, 0], [0, 1], [20, 20], [21, 20], [20, 21], [90, -70]]
    >>> model = AdaptiveKMeans(random_state=0).fit(X)
    >>> model.n_clusters_, int(model.labels_[-1])
    (2, -1)
    """

    eps: PositiveFloat | None = None
    min_neighbors: PositiveInt | None = None
    link_distance: PositiveFloat | None = None
    move_probability: Probability | None = None
    method: Literal["paper", "valleys"] = "paper"
    max_iter: PositiveInt = MAX_ITER
    random_state: RandomStateLike = None

    tags = AlgorithmTags(
        diagnostic_metrics=(TOTAL_ITERATIONS, K_CLARITY),
        paper_params={"method": "paper"},
        paper="Qin et al. 2011",
        departures=(
            Departure(
                "selects k by merging groups, where the paper takes link_distance as given",
                lambda params: params.link_distance is None,
            ),
        ),
    )

    def fit_validated(self, X: Floats) -> None:
        points, rng = Points(X), RandomStream(self.random_state)
        validate_feature_range(X)
        if self.min_neighbors is not None and self.min_neighbors >= len(X):
            problem = f"min_neighbors must be less than n_samples={len(X)}; got {self.min_neighbors}."
            raise KmxError(problem, "Lower min_neighbors.")
        if self.method == "valleys" and self.link_distance is None:
            selection, outliers = self._search_valleys(X, rng)
        else:
            outliers = self._find_outliers(X, rng)
            selection = self._select_initial_centers(build_search_sample(X[~outliers], rng), len(X), rng)
        if outliers.any():
            points = Points(X[~outliers])
        self._selection = selection._replace(centers=drop_unused_centers(points.X, selection.centers))
        final = self._run_annealing(points, rng, self._selection.centers)
        self.labels_ = np.full(len(X), OUTLIER, dtype=np.int64)
        self.labels_[~outliers], self.cluster_centers_, self.inertia_, self.n_iter_, self.converged_ = final
        self.n_clusters_ = len(final.centers)

    def _find_outliers(self, X: Floats, rng: RandomStream) -> Mask:
        """Return a mask of the rows of `X` with fewer than N other rows within ε (step 2)."""
        min_neighbors = self.min_neighbors or choose_min_neighbors(len(X))
        self.eps_ = self.eps or estimate_eps(X, min_neighbors, rng, robust=False)
        outliers = find_isolated_rows(X, X, self.eps_, min_neighbors)
        if outliers.all():
            problem = f"Every row is an outlier: none has {min_neighbors} neighbors within eps={self.eps_:g}."
            raise KmxError(problem, "Raise eps, or omit it.")
        return outliers

    def _select_initial_centers(self, sample: Floats, n_rows: int, rng: RandomStream) -> KSelection:
        """Group the rows of `sample` that are linked within L, and select among the group means (steps 3 to 5)."""
        min_neighbors = min(self.min_neighbors or choose_min_neighbors(n_rows), len(sample) - 1)
        anneal = partial(self._run_annealing, Points(sample), rng)
        if self.link_distance is None:
            return select_k(merge_clusters(_find_finest_grouping(sample, min_neighbors + 1, rng), anneal), sample)
        groups = group_by_radius(sample, self.link_distance, min_neighbors + 1)
        if groups.max() == OUTLIER:
            problem = f"No row has {min_neighbors} neighbors within link_distance={self.link_distance:g}."
            raise KmxError(problem, "Raise link_distance, or omit it.")
        centers = drop_unused_centers(sample, compute_group_means(sample, groups))
        return select_k([KCandidate(centers, anneal(centers))], sample)

    def _run_annealing(self, points: Points, rng: RandomStream, centers: Floats) -> Partition:
        """Run k-means from `centers` with Metropolis reassignments until none is accepted (steps 6 and 7)."""
        sample, k = rng.sample_rows(points.X, _MAX_ANNEALED_ROWS), len(centers)
        labels, squared = find_nearest_centers(sample, centers)
        temperature, probability = squared.mean(), self._choose_move_probability(np.bincount(labels, minlength=k))
        n_annealing_iter = 0
        while k > 1 and n_annealing_iter < self.max_iter - 1:
            # With probability P, another center is proposed for a row and accepted by the Metropolis criterion.
            proposed = np.flatnonzero(rng.draw_uniform(len(sample)) < probability)
            proposed_labels = (labels[proposed] + 1 + (rng.draw_uniform(len(proposed)) * (k - 1)).astype(np.int64)) % k
            cost_increases = ((sample[proposed] - centers[proposed_labels]) ** 2).sum(axis=1) - squared[proposed]
            accepted = cost_increases < -temperature * np.log1p(-rng.draw_uniform(len(proposed)))
            labels[proposed[accepted]] = proposed_labels[accepted]
            if not accepted.any() or np.bincount(labels, minlength=k).min() == 0:
                break
            centers, temperature = compute_group_means(sample, labels), temperature / 2
            n_annealing_iter += 1
            labels, squared = find_nearest_centers(sample, centers)
        result = run_lloyd(points, centers, self.max_iter - n_annealing_iter)
        return result._replace(n_iter=n_annealing_iter + result.n_iter)

    def _choose_move_probability(self, sizes: Ints) -> float:
        if self.move_probability is not None:
            return self.move_probability
        if self.method == "paper":
            return _PAPER_PROBABILITY
        return min(_PAPER_PROBABILITY, _MAX_INFLOW_FRACTION * sizes.min() * (len(sizes) - 1) / sizes.sum())

    def _search_valleys(self, X: Floats, rng: RandomStream) -> tuple[KSelection, Mask]:
        """Select k on `X` as `AutoCluster` does. The search also detects the outliers, unless `eps` is set."""
        eps_outliers = None if self.eps is None else self._find_outliers(X, rng)
        inliers = X if eps_outliers is None else X[~eps_outliers]
        min_neighbors = self.min_neighbors or choose_min_neighbors(len(inliers))
        selection, outliers, eps = search_valleys(inliers, min_neighbors, rng)
        self.eps_ = self.eps or eps
        return selection, outliers if eps_outliers is None else eps_outliers

    def predict_validated(self, X: Floats) -> Ints:
        return find_nearest_centers(X, self.cluster_centers_)[0]

    def get_diagnostics(self) -> Diagnostics:
        return self._selection.get_diagnostics(self.n_iter_)


def _find_finest_grouping(sample: Floats, min_size: int, rng: RandomStream) -> Floats:
    """Return the group means of `sample` for the L that yields the most groups, up to 2√n."""
    # Each L compares all pairs of rows, so high-dimensional data gets a smaller subsample.
    max_rows = min(_MAX_LINKED_ROWS, max(_MIN_LINKED_ROWS, _MAX_LINKED_VALUES // sample.shape[1]))
    subsample = rng.sample_rows(sample, max_rows)
    best = np.zeros(len(subsample), dtype=np.int64)
    for radius in build_radius_grid(subsample, min_size, rng):
        groups = group_by_radius(subsample, radius, min_size)
        if best.max() < groups.max() <= 2 * np.sqrt(len(sample)) - 1:
            best = groups
    return drop_unused_centers(sample, compute_group_means(subsample, best))


ALGORITHM = AdaptiveKMeans
