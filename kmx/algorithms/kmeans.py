"""k-means by Lloyd's algorithm, with the initializations and stop rules of the listing and of Qin et al. 2011."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._diagnostic_metrics import TOTAL_ITERATIONS
from kmx.algorithms._kmeans.inputs import expand_labels, prepare_points
from kmx.algorithms._kmeans.lloyd import MAX_ITER, StopRule, run_lloyd_with_history
from kmx.algorithms._kmeans.seeding import Init, InitCount, initialize_centers, is_random_init, resolve_n_init
from kmx.numeric.assignment.points import find_nearest_centers
from kmx.numeric.assignment.state import FloatMatrix
from kmx.numeric.normalization import normalize_rows
from kmx.numeric.random_stream import RandomStream
from kmx.parameters import PositiveInt, RandomStateLike
from kmx.records import Curve, Diagnostics, Floats, Ints


@dataclass(eq=False, repr=False)
class KMeans:
    """Lloyd's k-means, exact and accelerated.

    From the same initial centers it gives the labels and iteration count of scikit-learn's ``KMeans(tol=0)``.
    Ties go to the center with the lowest index. An empty cluster receives the row farthest from its own center.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters; at most the number of distinct rows.
    init : {"k-means++", "k-means++2007", "random", "first"} or array, default="k-means++"
        The initial centers: greedy k-means++ (the best of eight draws per center), k-means++ as Arthur and
        Vassilvitskii published it (one draw), random rows, the first rows, or an array with one row per cluster.
    n_init : int or "auto", default=1
        The number of random initializations; the lowest inertia is kept. "auto" is 10 for `init="random"`, else 1.
    stop : {"labels", "shift", "error"}, default="labels"
        Every run stops when no label changes. "shift" also stops it when the summed center displacement is
        below `tol`, and "error" when the inertia decreases by at most `tol`.
    tol : float, default=0
        The absolute tolerance of "shift" or "error", in the units of the data.
    max_iter : int, default=10000
        The maximum number of iterations per run.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the initialization.
    metric : {"euclidean", "cosine"}, default="euclidean"
        "cosine" is spherical k-means (Dhillon and Modha 2001): rows and centers are normalized to unit length.
    published : bool, default=False
        Whether the default of `init` is replaced with "k-means++2007".

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster in `labels_`.
    inertia_ : float
        The sum of squared distances to those means, or of cosine distances.
    n_iter_ : int
        The number of iterations of the best run, including the last one that changed no label.
    converged_ : bool
        False if that run reached `max_iter`.

    Examples
    --------
    >>> import kmx
    >>> kmx.KMeans(n_clusters=2, init="first").fit([[0], [1], [10], [11]]).labels_
    array([0, 0, 1, 1])
    """

    n_clusters: PositiveInt = 8
    init: Init = "k-means++"
    n_init: InitCount = 1
    stop: StopRule = "labels"
    tol: Annotated[float, Ge(0)] = 0.0
    max_iter: PositiveInt = MAX_ITER
    random_state: RandomStateLike = None
    metric: Literal["euclidean", "cosine"] = "euclidean"
    published: bool = False

    tags = AlgorithmTags(
        requires_n_clusters=True,
        supports_float32=True,
        diagnostic_metrics=(TOTAL_ITERATIONS,),
        paper="Arthur and Vassilvitskii 2007",
        departures=(
            Departure(
                "starts from greedy k-means++, which keeps the best of eight draws for each center",
                lambda params: isinstance(params.init, str) and params.init == "k-means++",
            ),
        ),
        published_params={"init": "k-means++2007"},
    )

    def fit_validated(self, X: FloatMatrix, weights: Floats | None = None) -> None:
        X, rng, k = self._normalize_if_cosine(X), RandomStream(self.random_state), int(self.n_clusters)
        is_spherical = self.metric == "cosine"
        points = prepare_points(X, weights, k, is_spherical=is_spherical)
        # For unit vectors, the squared Euclidean distance is twice the cosine distance.
        inertia_scale = 2 if is_spherical else 1
        tol = self.tol * inertia_scale if self.stop == "error" else self.tol
        init = resolve_params(self).init if self.published else self.init
        best, self._total_iterations = None, 0
        for _ in range(resolve_n_init(init, self.n_init)):
            centers = self._normalize_if_cosine(initialize_centers(points, k, init, rng))
            run, inertia_history = run_lloyd_with_history(points, centers, int(self.max_iter), self.stop, tol)
            self._total_iterations += run.n_iter
            if best is None or run.inertia < best.inertia:
                best, self._inertia_history = run, inertia_history / inertia_scale
        assert best is not None
        self.labels_, self.cluster_centers_ = expand_labels(X, weights, best.labels, best.centers), best.centers
        self.inertia_, self.n_iter_, self.converged_ = best.inertia / inertia_scale, best.n_iter, best.converged

    def predict_validated(self, X: FloatMatrix) -> Ints:
        return find_nearest_centers(self._normalize_if_cosine(X), self.cluster_centers_)[0]

    def _normalize_if_cosine(self, rows: Any) -> Any:
        return normalize_rows(rows) if self.metric == "cosine" else rows

    def uses_seed(self, n_rows: int) -> bool:
        return is_random_init(self.init)

    def get_diagnostics(self) -> Diagnostics:
        label = "sum of cosine distances" if self.metric == "cosine" else "sum of squares"
        iterations = [*range(1, len(self._inertia_history)), max(self.n_iter_, len(self._inertia_history))]
        curve = Curve("iteration", label, list(map(float, iterations)), self._inertia_history.tolist())
        return Diagnostics({"total_iterations": self._total_iterations}, {"objective": curve})


ALGORITHM = KMeans
