"""k-means with simulated annealing, after Qin, Wang, Sun and Cai 2011.

The paper does not define a move. Here a move relocates one center and reruns k-means. Informed moves, the greedy repair
before annealing and Hartigan's refinement are additions, and each can be disabled.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._diagnostic_metrics import TOTAL_ITERATIONS
from kmx.algorithms._kmeans.annealing import AnnealingSearch
from kmx.algorithms._kmeans.inputs import expand_labels, prepare_points
from kmx.algorithms._kmeans.lloyd import MAX_ITER, Partition
from kmx.algorithms._kmeans.seeding import Init, InitCount, initialize_centers, resolve_n_init
from kmx.numeric.assignment.points import Points, estimate_iteration_work, find_nearest_centers
from kmx.numeric.assignment.state import FloatMatrix
from kmx.numeric.random_stream import RandomStream
from kmx.parameters import PositiveFloat, PositiveInt, RandomStateLike
from kmx.records import Curve, Diagnostics, Floats, Ints

# The annealing budget at effort=1: this many CPU cycles, but at least this many iterations.
_WORK_BUDGET, _MIN_ITERATION_BUDGET = 8e8, 300
# With more rows, each move costs more and the optima that the repair leaves differ less, so fewer moves are tried.
_MAX_ROWS_FOR_ALL_MOVES = 4000
_MAX_REPAIR_FAILURES = 10
# As a fraction of the inertia per cluster, because a move affects only a few clusters.
_START_TEMPERATURE = 0.15


@dataclass(eq=False, repr=False)
class AnnealedKMeans:
    """k-means that escapes local optima by simulated annealing.

    The search starts from a k-means result. Each move relocates one center and reruns Lloyd's algorithm, and
    the Metropolis criterion accepts or reverts it. The best partition visited is returned.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters; at most the number of distinct rows.
    effort : float, default=1
        A multiplier of the number of moves, and therefore of the run time. 0 disables the moves.
    init : {"k-means++", "k-means++2007", "random", "first"} or array, default="k-means++"
        The initial centers of the first k-means run, as in `KMeans`.
    moves : {"informed", "random"}, default="informed"
        "informed" moves centers that are cheap to remove to rows with large errors, repairs misplaced centers
        before annealing, and prunes unpromising moves. "random" moves a random center to a random row.
    refine : bool, default=True
        Whether to also move single rows where that reduces the inertia (Hartigan's method).
    start_temperature : float or None, default=None
        The initial temperature, as a multiple of the inertia when annealing starts. None means 0.15 / n_clusters.
    cooling : float, default=0.8
        The ratio of each temperature to the previous one.
    moves_per_temperature : int or None, default=None
        None derives it from `effort`, `n_clusters` and the size of the data.
    final_temperature : float, default=0.03
        Annealing ends at this fraction of the initial temperature.
    max_iter : int, default=10000
        The maximum number of iterations per k-means run.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the initialization and the moves.
    n_init : int or "auto", default=1
        The number of searches from random initializations; the lowest inertia is kept. "auto" is 10 for
        `init="random"`, else 1. Increasing `effort` is usually more effective.
    published : bool, default=False
        Whether the defaults are replaced with the form of Qin et al.: `init="random"`, `moves="random"`,
        `refine=False` and `start_temperature=1`. The paper gives no schedule; this form uses `cooling=0.7`,
        `moves_per_temperature=10` and `final_temperature=0.001`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The mean of each cluster in `labels_`.
    inertia_ : float
        The sum of squared distances to those means.
    objective_history_ : ndarray of shape (n_records, 2)
        The move count and the best inertia so far: at the start, at each improvement and at the end.
    n_iter_ : int
        The number of iterations of the first k-means run plus the number of temperatures.
    converged_ : bool
        Whether every row is assigned to its nearest center.

    Examples
    --------
    >>> import kmx
    >>> X = [[0], [1], [10], [11], [20], [21]]
    >>> kmx.AnnealedKMeans(n_clusters=3, init="first", random_state=0).fit(X).inertia_
    1.5
    """

    n_clusters: PositiveInt = 8
    effort: Annotated[float, Ge(0), Le(1_000_000)] = 1.0
    init: Init = "k-means++"
    moves: Literal["informed", "random"] = "informed"
    refine: bool = True
    start_temperature: PositiveFloat | None = None
    cooling: Annotated[float, Gt(0), Le(0.9999)] = 0.8
    moves_per_temperature: PositiveInt | None = None
    final_temperature: Annotated[float, Ge(1e-12), Lt(1)] = 0.03
    max_iter: PositiveInt = MAX_ITER
    random_state: RandomStateLike = None
    n_init: InitCount = 1
    published: bool = False

    tags = AlgorithmTags(
        requires_n_clusters=True,
        supports_float32=True,
        diagnostic_metrics=(TOTAL_ITERATIONS,),
        paper="Qin et al. 2011",
        departures=(
            Departure(
                "does not start from random rows",
                lambda params: not isinstance(params.init, str) or params.init != "random",
            ),
            Departure("selects its moves by their estimated gain", lambda params: params.moves == "informed"),
            Departure("refines each result by Hartigan's method", lambda params: params.refine),
            Departure(
                "does not use the objective as the initial temperature", lambda params: params.start_temperature != 1
            ),
        ),
        published_params={
            "init": "random",
            "moves": "random",
            "refine": False,
            "start_temperature": 1.0,
            "cooling": 0.7,
            "moves_per_temperature": 10,
            "final_temperature": 0.001,
        },
    )

    def fit_validated(self, X: FloatMatrix, weights: Floats | None = None) -> None:
        points, rng = prepare_points(X, weights, int(self.n_clusters)), RandomStream(self.random_state)
        params = resolve_params(self)
        min_inertia, self._total_iterations = math.inf, 0
        for _ in range(resolve_n_init(params.init, self.n_init)):
            result, n_iter, history = self._run_search(points, params, rng)
            self._total_iterations += result.n_iter
            if result.inertia <= min_inertia:
                min_inertia = self.inertia_ = result.inertia
                self.labels_ = expand_labels(X, weights, result.labels, result.centers)
                self.cluster_centers_, self.converged_ = result.centers, result.converged
                self.n_iter_, self.objective_history_ = n_iter, history

    def _run_search(self, points: Points, params: SimpleNamespace, rng: RandomStream) -> tuple[Partition, int, Floats]:
        """Run one search on `points`, and return its best partition, `n_iter_` and `objective_history_`."""
        (n_rows, n_features), k = points.X.shape, int(self.n_clusters)
        informed = params.moves == "informed"
        centers = initialize_centers(points, k, params.init, rng)
        search = AnnealingSearch(
            points, centers, rng, max_iter=int(self.max_iter), informed=informed, refine=params.refine
        )
        initial_n_iter = search.n_iter
        if informed:
            search.repair_centers(math.ceil(_MAX_REPAIR_FAILURES * math.sqrt(self.effort)))
        temperatures = self._build_schedule(search.best_inertia, params)
        if params.moves_per_temperature:
            search.run_schedule(temperatures, params.moves_per_temperature)
        else:
            n_moves = self.effort * k * min(10 + 4 * k, 200) * min(1, _MAX_ROWS_FOR_ALL_MOVES / n_rows) ** 2
            # A typical iteration evaluates about a sixth of the rows.
            iteration_work = estimate_iteration_work(n_rows, n_features, k, n_rows / 6)
            iteration_budget = self.effort * max(_WORK_BUDGET / iteration_work, _MIN_ITERATION_BUDGET)
            search.run_schedule(temperatures, math.ceil(n_moves / len(temperatures)), iteration_budget)
        return search.finalize_best(), initial_n_iter + len(temperatures), np.array(search.history)

    def _build_schedule(self, inertia: float, params: SimpleNamespace) -> list[float]:
        start = inertia * float(params.start_temperature or _START_TEMPERATURE / self.n_clusters)
        ratios = [1.0]
        while (ratio := ratios[-1] * float(params.cooling)) > params.final_temperature:
            ratios.append(ratio)
        return [start * ratio for ratio in ratios]

    def predict_validated(self, X: FloatMatrix) -> Ints:
        return find_nearest_centers(X, self.cluster_centers_)[0]

    def get_diagnostics(self) -> Diagnostics:
        curve = Curve("move", "best sum of squares", *self.objective_history_.T.tolist())
        return Diagnostics({"total_iterations": self._total_iterations}, {"objective": curve})


ALGORITHM = AnnealedKMeans
