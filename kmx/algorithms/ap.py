"""Affinity propagation: Frey and Dueck 2007, "Clustering by passing messages between data points".

Each row i sends every candidate exemplar k a responsibility, and gets back an availability:

    r(i,k) ← s(i,k) - max over k' ≠ k of [a(i,k') + s(i,k')]
    a(i,k) ← min(0, r(k,k) + Σ over i' ≠ i, k of max(0, r(i',k)))
    a(k,k) ← Σ over i' ≠ k of max(0, r(i',k))

The similarity s(k,k) is the preference. Messages start at 0 and are damped, and the exemplars are the rows
with a(k,k) + r(k,k) > 0. `_ap.kernels` computes exactly these messages without storing them. Our additions are
the automatic damping and stopping rule, the merging of duplicate rows and the search for a number of clusters.
"""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from annotated_types import Gt, Lt

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._ap.labels import assign_labels, find_nearest_exemplars
from kmx.algorithms._ap.preference import search_preference
from kmx.algorithms._ap.problem import Preference, Problem, build_problem
from kmx.algorithms._ap.runs import DEFAULT_DAMPING, RunHistory, Schedule
from kmx.algorithms._diagnostic_metrics import MESSAGE_PASSING_METRICS
from kmx.parameters import Array, PositiveInt, Probability, RandomStateLike
from kmx.records import Diagnostics, Floats, Ints

MEDOID_REFINEMENT = Departure("replaces each exemplar with its cluster's medoid", lambda params: params.refine)


@dataclass(eq=False, repr=False)
class AffinityPropagation:
    """Exact affinity propagation, optionally with a fixed number of clusters.

    Parameters
    ----------
    n_clusters : int, optional
        Search for a preference that gives exactly this many clusters, raising the damping if necessary.
        If the runs converge only on other counts, a ValueError names them.
    preference : float or array of shape (n_samples,), optional
        Each row's similarity to itself: lower gives fewer clusters. With `n_clusters`, the search's initial value.
    preference_quantile : float, default=0.5
        The quantile of the off-diagonal similarities to use if `preference` is None.
    affinity : {"euclidean", "plain-euclidean", "manhattan", "cosine", "precomputed"}, default="euclidean"
        The similarity is the negative distance; "euclidean" is the squared one, as in scikit-learn.
        With "precomputed", X is a square matrix of similarities. A pair has no edge if a dense matrix
        holds -inf or a sparse matrix has no entry. The diagonal is ignored.
    damping : float, optional
        The weight of the previous message in each update. By default 0.9, raised if the run does not converge.
    convergence_iter : int, optional
        Stop once the exemplars have been stable for this many iterations, as scikit-learn does.
        By default 10 / (1 - damping), at least 100, and the messages must agree with the exemplars too.
    max_iter : int, optional
        The maximum number of iterations per run. By default 100 / (1 - damping), at least 1,000.
    refine : bool, default=True
        Replace each final exemplar with its cluster's medoid, as scikit-learn does.
    random_state : int, RandomState or Generator, optional
        Has no effect: ties are broken deterministically.
    published : bool, default=False
        Whether the defaults are replaced with those of Frey and Dueck's paper: `damping=0.5`,
        `convergence_iter=10` and `refine=False`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        All -1 if an unconverged run ended with no exemplar.
    cluster_centers_indices_ : ndarray of shape (n_clusters,)
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The exemplars' rows. With "precomputed" it has no columns.
    preference_ : float or ndarray of shape (n_samples,)
    n_iter_ : int
        The number of iterations of the selected run, including the convergence window.
    converged_ : bool

    Examples
    --------
    >>> import kmx
    >>> kmx.AffinityPropagation().fit([[0], [1], [3], [7], [12], [20]]).cluster_centers_indices_
    array([2, 5])
    """

    n_clusters: PositiveInt | None = None
    preference: float | Array | None = None
    preference_quantile: Probability = 0.5
    affinity: Literal["euclidean", "plain-euclidean", "manhattan", "cosine", "precomputed"] = "euclidean"
    damping: Annotated[float, Gt(0), Lt(1)] | None = None
    convergence_iter: PositiveInt | None = None
    max_iter: PositiveInt | None = None
    refine: bool = True
    random_state: RandomStateLike = None
    published: bool = False

    tags = AlgorithmTags(
        pairwise_params={"affinity": "precomputed"},
        state_contains_rows=True,
        diagnostic_metrics=MESSAGE_PASSING_METRICS,
        paper="Frey and Dueck 2007",
        departures=(
            Departure("uses a damping of 0.9 or more instead of 0.5", lambda params: params.damping is None),
            Departure("uses a stricter stopping rule", lambda params: params.convergence_iter is None),
            MEDOID_REFINEMENT,
        ),
        published_params={"damping": 0.5, "convergence_iter": 10, "refine": False},
    )

    def fit_validated(self, X: Any) -> None:
        """Cluster `X`: points, or a dense or CSR similarity matrix if `affinity` is "precomputed"."""
        problem = build_problem(X, self.affinity, self.preference)
        params = resolve_params(self)
        damping = params.damping or DEFAULT_DAMPING
        schedule = Schedule(damping, params.damping is not None, params.convergence_iter, self.max_iter)
        result = run_affinity_propagation(
            problem, schedule, self.n_clusters, self.preference_quantile, refine=params.refine
        )
        self.labels_, self.cluster_centers_indices_ = result.labels, result.exemplars
        self.n_iter_, self.converged_, self.preference_ = result.n_iter, result.converged, result.preference
        is_matrix = self.affinity == "precomputed"
        self.cluster_centers_ = np.empty((result.exemplars.size, 0)) if is_matrix else X[result.exemplars]
        self._diagnostics = result.diagnostics

    def predict_validated(self, X: Floats) -> Ints:
        """Label each row of `X` with its most similar exemplar."""
        return find_nearest_exemplars(X, self.cluster_centers_, self.affinity)

    def uses_seed(self, n_rows: int) -> bool:
        """Return False for any `n_rows`, since the fit is deterministic."""
        return False

    def get_diagnostics(self) -> Diagnostics:
        """Return the preference, damping and search cost of the last fit."""
        return self._diagnostics


class PropagationResult(NamedTuple):
    """The result of affinity propagation, indexed by input row."""

    exemplars: Ints
    labels: Ints
    preference: Preference
    n_iter: int
    converged: bool
    diagnostics: Diagnostics


def run_affinity_propagation(
    problem: Problem, schedule: Schedule, n_clusters: int | None, quantile: float, *, refine: bool
) -> PropagationResult:
    """Pass messages on `problem` under `schedule`, then assign every row to its most similar exemplar."""
    runs = RunHistory(problem, schedule)
    if n_clusters is not None:
        run = search_preference(runs, n_clusters)
    else:
        preference = problem.compute_quantile(quantile) if problem.preference is None else problem.preference
        run = runs.run_until_converged(preference, may_raise_damping=not schedule.is_user_damping)
    exemplars, labels = assign_labels(problem.similarities, run.exemplars, run.preference, refine=refine)
    return PropagationResult(
        exemplars=problem.representatives[exemplars],
        labels=labels[problem.positions],
        preference=problem.expand_preference(run.preference),
        n_iter=run.passing.counts.size,
        converged=run.passing.converged,
        diagnostics=runs.get_diagnostics(run),
    )


ALGORITHM = AffinityPropagation
