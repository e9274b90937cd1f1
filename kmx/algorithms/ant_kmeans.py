"""Ant-based k-means, as Qin, Wang, Sun and Cai 2011 describe it in their section 3.2.

The paper drops a row beside any similar one. By default it is dropped on a heap whose mean is similar and which is
no smaller than the one that it left, so that heaps of one cluster drain into the largest.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le

from kmx.algorithms import AlgorithmTags, Departure
from kmx.algorithms._diagnostic_metrics import K_CLARITY, TOTAL_ITERATIONS
from kmx.algorithms._find_k.choice import KSelection, select_k
from kmx.algorithms._find_k.colony import AntColony
from kmx.algorithms._find_k.grouping import build_radius_grid, compute_group_means, drop_unused_centers
from kmx.algorithms._find_k.merging import KCandidate
from kmx.algorithms._find_k.outliers import choose_min_neighbors, estimate_eps, find_isolated_rows
from kmx.algorithms._find_k.sample import build_search_sample
from kmx.algorithms._find_k.valley_search import search_valleys
from kmx.algorithms._kmeans.lloyd import MAX_ITER, run_lloyd
from kmx.errors import KmxError
from kmx.numeric.assignment.points import Points, find_nearest_centers
from kmx.numeric.random_stream import RandomStream
from kmx.parameters import PositiveFloat, PositiveInt, RandomStateLike
from kmx.records import Diagnostics, Floats, Ints

# With more rows, small heaps remain at the cluster borders and k is recovered less often.
_MAX_GRID_ROWS = 400
_STEPS_PER_ROW = 5_000


@dataclass(eq=False, repr=False)
class AntKMeans:
    """k-means that selects k by ant-colony clustering.

    Rows are scattered on a grid. Agents (ants) walk randomly, pick up rows and drop them on heaps of similar
    rows. The heap means are the initial centers of k-means.

    Parameters
    ----------
    n_ants : int, default=10
        The paper's m: the number of ants, capped at one per five rows.
    move_probability : float, default=0.9
        The paper's P: the probability that an ant moves in its turn.
    threshold : float or None, default=None
        The maximum distance from a row to the mean of a heap on which it is dropped. If set, the heaps
        determine k without merging.
    min_heap_size : int or None, default=None
        The minimum size of a heap that yields a center. None means 4, or fewer below 45 rows.
    steps_per_row : int or None, default=None
        The number of ant steps per row on the grid. None means 5,000.
    method : {"paper", "valleys"}, default="paper"
        "paper" clusters up to 400 rows at a range of thresholds and selects the highest Calinski-Harabasz
        index, so it splits even unimodal data. "valleys", specific to kmx, starts from the clusters of
        `AutoCluster` and uses no ants.
    max_iter : int, default=10000
        The maximum number of iterations of the final run.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the sampling and the ants.
    drop : {"heap", "row"}, default="heap"
        "heap" drops a row on a heap whose mean is within the threshold and which is no smaller than its source heap.
        "row" drops it on any heap whose top row is within the threshold, which recovers k less often.
    published : bool, default=False
        Whether the default of `drop` is replaced with the paper's rule, "row".

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row. With "valleys", an outlier is assigned to its nearest center.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster, excluding outliers.
    n_clusters_ : int
        The selected number of clusters.
    inertia_ : float
        The sum of squared distances to the centers.
    n_iter_ : int
        The number of iterations of the final run. `diagnostics()` also counts the search, and has the curve of k.
    converged_ : bool
        False if the final run reached `max_iter`.

    Examples
    --------
    >>> from kmx import AntKMeans
    >>> X = [[0, 0], [1, 0], [0, 1], [20, 20], [21, 20], [20, 21]]
    >>> AntKMeans(random_state=0).fit(X).n_clusters_
    2
    """

    n_ants: PositiveInt = 10
    move_probability: Annotated[float, Gt(0), Le(1)] = 0.9
    threshold: PositiveFloat | None = None
    min_heap_size: Annotated[int, Ge(2)] | None = None
    steps_per_row: PositiveInt | None = None
    method: Literal["paper", "valleys"] = "paper"
    max_iter: PositiveInt = MAX_ITER
    random_state: RandomStateLike = None
    drop: Literal["heap", "row"] = "heap"
    published: bool = False

    tags = AlgorithmTags(
        diagnostic_metrics=(TOTAL_ITERATIONS, K_CLARITY),
        paper_params={"method": "paper"},
        paper="Qin et al. 2011",
        departures=(
            Departure("drops a row by the mean and the size of a heap", lambda params: params.drop == "heap"),
            Departure(
                "searches for the threshold, which the paper takes as given", lambda params: params.threshold is None
            ),
        ),
        published_params={"drop": "row"},
    )

    def fit_validated(self, X: Floats) -> None:
        points, rng = Points(X), RandomStream(self.random_state)
        if self.threshold is None and self.method == "valleys":
            min_size = min(self.min_heap_size or choose_min_neighbors(len(X)) + 1, len(X))
            selection, outliers, _ = search_valleys(X, min_size - 1, rng)
        else:
            selection, outliers = self._select_heaps(build_search_sample(X, rng), rng), np.zeros(len(X), dtype=bool)
        if outliers.any():
            # Outliers would bias their cluster's center.
            points = Points(X[~outliers])
        self._selection = selection._replace(centers=drop_unused_centers(points.X, selection.centers))
        final = run_lloyd(points, self._selection.centers, self.max_iter)
        self.labels_ = np.empty(len(X), dtype=np.int64)
        self.labels_[~outliers], self.cluster_centers_, self.inertia_, self.n_iter_, self.converged_ = final
        if outliers.any():
            self.labels_[outliers], squared = find_nearest_centers(X[outliers], final.centers)
            self.inertia_ += float(squared.sum())
        self.n_clusters_ = len(final.centers)

    def predict_validated(self, X: Floats) -> Ints:
        return find_nearest_centers(X, self.cluster_centers_)[0]

    def get_diagnostics(self) -> Diagnostics:
        return self._selection.get_diagnostics(self.n_iter_)

    def _select_heaps(self, sample: Floats, rng: RandomStream) -> KSelection:
        """Build one heap per cluster at each threshold, and select k on the inliers of `sample`."""
        min_size = min(self.min_heap_size or choose_min_neighbors(len(sample)) + 1, len(sample))
        colony, min_neighbors = AntColony(self.n_ants, self.move_probability, min_size, rng), min_size - 1
        points = Points(
            sample[
                ~find_isolated_rows(
                    sample, sample, estimate_eps(sample, min_neighbors, rng, robust=False), min_neighbors
                )
            ]
        )
        subsample = rng.sample_rows(sample, _MAX_GRID_ROWS)
        candidates = []
        for threshold in [self.threshold] if self.threshold else build_radius_grid(subsample, min_neighbors + 1, rng):
            heaps = colony.cluster_rows(subsample, threshold, self.steps_per_row or _STEPS_PER_ROW)
            if heaps.max() >= 0:
                centers = drop_unused_centers(points.X, compute_group_means(subsample, heaps))
                candidates.append(KCandidate(centers, run_lloyd(points, centers, self.max_iter)))
        if not candidates:
            problem = f"No heap reached min_heap_size={colony.min_heap_size} rows with threshold={self.threshold}."
            raise KmxError(problem, "Raise threshold or steps_per_row, or lower min_heap_size.")
        return select_k(candidates, points.X)


ALGORITHM = AntKMeans
