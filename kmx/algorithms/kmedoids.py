"""k-medoids by PAM: Kaufman and Rousseeuw 1990, "Finding groups in data", chapter 2."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._kmeans.inputs import prepare_points
from kmx.algorithms._medoids import MedoidSearch
from kmx.algorithms._transductive import find_nearest_rows
from kmx.numeric.normalization import normalize_rows
from kmx.numeric.random_stream import RandomStream
from kmx.parameters import PositiveInt, RandomStateLike
from kmx.records import Diagnostics, Floats, Ints

_EAGER_BATCH_ROWS = 256


@dataclass(eq=False, repr=False)
class KMedoids:
    """k-medoids by PAM, in memory linear in the rows.

    It selects `n_clusters` rows, the medoids, such that no swap of a medoid with another row lowers the sum of
    distances from each row to its nearest medoid.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of medoids; at most the number of distinct rows.
    metric : {"euclidean", "manhattan", "cosine", "sqeuclidean"}, default="euclidean"
        The distance.
    init : {"build", "random"}, default="build"
        The initial medoids: PAM's deterministic greedy selection, or random rows.
    swap : {"eager", "best"}, default="eager"
        "best" applies the best swap among all rows, as PAM does. "eager" applies the best in each batch of up to 256
        rows, which needs fewer passes and may reach another local optimum.
    max_iter : int, default=10000
        The maximum number of passes over the rows.
    random_state : int, RandomState, Generator or None, default=None
        The seed of `init="random"`.
    published : bool, default=False
        Whether the default of `swap` is replaced with "best".

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The index of each row's nearest medoid.
    cluster_centers_indices_ : ndarray of shape (n_clusters,)
        The row indices of the medoids.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Those rows.
    inertia_ : float
        The sum of distances to the nearest medoid.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import kmx
    >>> kmx.KMedoids(n_clusters=2).fit([[0], [1], [3], [20], [22], [23]]).inertia_
    6.0
    """

    n_clusters: PositiveInt = 2
    metric: Literal["euclidean", "manhattan", "cosine", "sqeuclidean"] = "euclidean"
    init: Literal["build", "random"] = "build"
    swap: Literal["eager", "best"] = "eager"
    max_iter: PositiveInt = 10_000
    random_state: RandomStateLike = None
    published: bool = False

    tags = AlgorithmTags(
        requires_n_clusters=True,
        state_contains_rows=True,
        paper="Kaufman and Rousseeuw 1990",
        departures=(
            Departure("starts from random rows", lambda params: params.init == "random"),
            Departure("applies swaps before it has evaluated all rows", lambda params: params.swap == "eager"),
        ),
        published_params={"swap": "best"},
    )

    def fit_validated(self, X: Floats) -> None:
        k, is_cosine = int(self.n_clusters), self.metric == "cosine"
        rows = prepare_points(normalize_rows(X) if is_cosine else X, None, k).X
        # For unit vectors, the squared Euclidean distance is twice the cosine distance.
        search = MedoidSearch(rows, "sqeuclidean" if is_cosine else self.metric)
        if self.init == "build":
            medoids = search.build_medoids(k)
        else:
            distinct = np.unique(rows, axis=0, return_index=True)[1]
            medoids = distinct[RandomStream(self.random_state).draw_uniform(len(distinct)).argsort(kind="stable")[:k]]
        batch_rows = _EAGER_BATCH_ROWS if resolve_params(self).swap == "eager" else len(X)
        self.n_iter_, self.converged_ = search.swap_medoids(medoids, batch_rows, int(self.max_iter))
        self.labels_, self.inertia_ = search.labels[: len(X)], search.total_distance / (2 if is_cosine else 1)
        self.cluster_centers_indices_, self.cluster_centers_ = medoids, X[medoids]

    def predict_validated(self, X: Floats) -> Ints:
        return find_nearest_rows(X, self.cluster_centers_, self.metric)

    def uses_seed(self, n_rows: int) -> bool:
        return self.init == "random"

    def get_diagnostics(self) -> Diagnostics:
        return Diagnostics()


ALGORITHM = KMedoids
