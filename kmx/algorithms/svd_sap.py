"""SVD-SAP: Wang, Ji, Han and Huang 2014, affinity propagation on a truncated SVD with a damping schedule.

The paper averages the data with its low-rank copy and projects the result on the leading right singular
vectors. That equals projecting the data itself, which is what is done here.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Lt

from kmx.algorithms import AlgorithmTags, Departure, resolve_params
from kmx.algorithms._ap.labels import find_nearest_exemplars
from kmx.algorithms._ap.problem import build_problem
from kmx.algorithms._ap.runs import Schedule
from kmx.algorithms._ap.similarities import prepare_points
from kmx.algorithms._diagnostic_metrics import MESSAGE_PASSING_METRICS
from kmx.algorithms.ap import MEDOID_REFINEMENT, run_affinity_propagation
from kmx.numeric.jit.kernels import kernel, run_ranges
from kmx.parameters import Array, PositiveInt, Probability, RandomStateLike
from kmx.records import Diagnostics, Floats, Ints, Metric

_MAX_JACOBI_FEATURES = 64
_ROUNDING_SCALE = 2.0**26
_TIE_RTOL = 1e-5
"""Singular values tie if they differ by less than this fraction of the largest."""


@dataclass(eq=False, repr=False)
class SVDSAP:
    """Affinity propagation on the leading singular vectors, with a damping schedule (Wang et al. 2014).

    Parameters
    ----------
    n_clusters, preference, preference_quantile
        As in `AffinityPropagation`. Preferences are similarities in the reduced space.
    error_ratio : float, default=0.1
        Keep the minimum number of components that discards at most this fraction of the singular values.
    singular_values : {"plain", "squared"}, default="plain"
        Whether `error_ratio` applies to the singular values or to their squares.
    center : bool, default=True
        Subtract the column means before the decomposition. The paper's text does not.
    affinity : {"euclidean", "plain-euclidean"}, default="euclidean"
        The similarity is the negative squared or unsquared Euclidean distance.
    damping : {"rising", "falling"} or float, optional
        "rising" goes from 0.4 to 0.9 in 100 iterations and on to 0.99 at `max_iter`. "falling" goes from
        0.9 to 0.5 in 100 iterations and stays. By default "rising", raised if the run does not converge.
    convergence_iter, max_iter, refine, random_state
        As in `AffinityPropagation`.
    published : bool, default=False
        Whether the defaults are replaced with the paper's form: `center=False`, `refine=False`,
        `damping="rising"`, `convergence_iter=50` and `max_iter=1000`.

    Attributes
    ----------
    labels_, cluster_centers_indices_, preference_, n_iter_, converged_
        As in `AffinityPropagation`.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The exemplars' rows, in the input's space.
    components_ : ndarray of shape (rank, n_features)
    mean_ : ndarray of shape (n_features,)

    Examples
    --------
    >>> import kmx
    >>> kmx.SVDSAP(n_clusters=2).fit([[0, 0], [1, 1], [3, 3], [20, 20], [22, 22], [23, 23]]).labels_
    array([0, 0, 0, 1, 1, 1])
    """

    n_clusters: PositiveInt | None = None
    preference: float | Array | None = None
    preference_quantile: Probability = 0.5
    error_ratio: Annotated[float, Ge(0), Lt(1)] = 0.1
    singular_values: Literal["plain", "squared"] = "plain"
    center: bool = True
    affinity: Literal["euclidean", "plain-euclidean"] = "euclidean"
    damping: Literal["rising", "falling"] | Annotated[float, Gt(0), Lt(1)] | None = None
    convergence_iter: PositiveInt | None = None
    max_iter: PositiveInt | None = None
    refine: bool = True
    random_state: RandomStateLike = None
    published: bool = False

    tags = AlgorithmTags(
        state_contains_rows=True,
        diagnostic_metrics=(*MESSAGE_PASSING_METRICS, Metric("rank", None, "Singular vectors kept", digits=1)),
        paper="Wang et al. 2014",
        departures=(
            Departure("centers the columns before the decomposition", lambda params: params.center),
            Departure("raises the damping if a run does not converge", lambda params: params.damping is None),
            Departure("uses a constant damping", lambda params: not isinstance(params.damping, str | None)),
            Departure("uses a stricter stopping rule", lambda params: params.convergence_iter is None),
            MEDOID_REFINEMENT,
        ),
        published_params={
            "center": False,
            "refine": False,
            "damping": "rising",
            "convergence_iter": 50,
            "max_iter": 1000,
        },
    )

    def fit_validated(self, X: Floats) -> None:
        """Project `X` on its leading singular vectors, and cluster the projection."""
        params = resolve_params(self)
        self.mean_ = _compute_column_means(prepare_points(X, self.affinity))
        power = 2 if self.singular_values == "squared" else 1
        self.components_ = _compute_components(X - self.mean_ if params.center else X, self.error_ratio, power)
        problem = build_problem(self._project_rows(X), self.affinity, self.preference)
        setting = params.damping or "rising"
        damping = _SCHEDULES[setting] if isinstance(setting, str) else setting
        schedule = Schedule(damping, params.damping is not None, params.convergence_iter, params.max_iter)
        result = run_affinity_propagation(
            problem, schedule, self.n_clusters, self.preference_quantile, refine=params.refine
        )
        self.labels_, self.cluster_centers_indices_ = result.labels, result.exemplars
        self.n_iter_, self.converged_, self.preference_ = result.n_iter, result.converged, result.preference
        self.cluster_centers_ = X[result.exemplars]
        facts = {**result.diagnostics.facts, "rank": float(len(self.components_))}
        self._diagnostics = replace(result.diagnostics, facts=facts)

    def predict_validated(self, X: Floats) -> Ints:
        """Label each row of `X` with its nearest exemplar in the reduced space."""
        return find_nearest_exemplars(self._project_rows(X), self._project_rows(self.cluster_centers_), self.affinity)

    def uses_seed(self, n_rows: int) -> bool:
        """Return False for any `n_rows`, since the fit is deterministic."""
        return False

    def get_diagnostics(self) -> Diagnostics:
        """Return the rank, preference, damping and search cost of the last fit."""
        return self._diagnostics

    def _project_rows(self, X: Floats) -> Floats:
        # Translation preserves distances, so the mean is subtracted for precision even if `center` is False.
        return _multiply_matrices(X - self.mean_, self.components_.T)


def compute_rising_damping(max_iter: int) -> Floats:
    """Return the damping at each iteration up to `max_iter`, by the paper's formula."""
    t = np.arange(1, max_iter + 1)
    early, late = 0.4 + 0.5 * np.square(t / 100), 0.9 + 0.09 * (t - 100) / max(max_iter - 100, 1)
    return np.where(t <= 100, early, late)


def compute_falling_damping(max_iter: int) -> Floats:
    """Return the damping at each iteration up to `max_iter`, by the paper's Algorithm 1."""
    t = np.arange(1, max_iter + 1)
    return 0.9 - 0.4 * np.square(np.minimum(t, 100) / 100)


_SCHEDULES = {"rising": compute_rising_damping, "falling": compute_falling_damping}


def _compute_column_means(X: Floats) -> Floats:
    """Return the column means of `X`, with a second-pass correction where rounding error is significant."""
    means = X.mean(axis=0)
    errors = (X - means).mean(axis=0)
    return np.where(np.abs(errors) > 1e-9 * np.ptp(X, axis=0), means + errors, means)


def _compute_components(A: Floats, error_ratio: float, power: int) -> Floats:
    """Return the leading right singular vectors of `A` that retain `1 - error_ratio` of the sum of σ**`power`.

    LAPACK's low-order bits and signs vary by processor, and message passing can amplify the difference. With few
    features the Jacobi method replaces LAPACK; with many, those bits are rounded off.
    """
    A = A / (np.abs(A).max() or 1.0)
    is_narrow = A.shape[1] <= _MAX_JACOBI_FEATURES
    if is_narrow:
        gram, vectors = _multiply_matrices(A.T, A), np.eye(A.shape[1])
        _diagonalize_matrix(gram, vectors)
        order = np.argsort(-gram.diagonal(), kind="stable")
        values, vectors = np.sqrt(np.maximum(gram.diagonal()[order], 0.0)), vectors[order]
    else:
        _, values, vectors = np.linalg.svd(np.linalg.qr(A, mode="r"), full_matrices=False)
    cumulative = np.cumsum(values**power)
    rank = 1 + np.count_nonzero(cumulative < (1 - error_ratio - 1e-12) * cumulative[-1])
    ends = 1 + np.flatnonzero(values[:-1] - values[1:] >= _TIE_RTOL * values[0])
    for tied in np.split(np.arange(len(values)), ends):
        if len(tied) > 1 and tied[0] < rank:
            vectors[tied] = _round_vectors(_compute_canonical_basis(vectors[tied]))
    vectors = vectors[:rank] if is_narrow else _round_vectors(vectors[:rank])
    return vectors * np.sign(vectors[np.arange(rank), np.abs(vectors).argmax(axis=1)])[:, None]


def _compute_canonical_basis(vectors: Floats) -> Floats:
    """Return an orthonormal basis that depends, up to signs, only on the span of `vectors`.

    It is the QR orthogonalization of fixed pseudorandom directions projected on that span.
    """
    directions = np.random.PCG64(0).random_raw(vectors.shape) * 2.0**-64 - 0.5
    return np.linalg.qr(vectors @ directions.T)[0].T @ vectors


def _round_vectors(vectors: Floats) -> Floats:
    return np.round(vectors * _ROUNDING_SCALE) / _ROUNDING_SCALE


def _multiply_matrices(A: Floats, B: Floats) -> Floats:
    """Return `A @ B` with the same summation order on every processor, which BLAS does not guarantee."""
    out = np.zeros((len(A), B.shape[1]))
    run_ranges(_add_product, len(A), A.copy(), B.copy(), out, work=len(A) * B.size)
    return out


@kernel
def _add_product(start: int, stop: int, A: Floats, B: Floats, out: Floats) -> None:
    for i in range(start, stop):
        for f in range(A.shape[1]):
            value = A[i, f]
            for j in range(B.shape[1]):
                out[i, j] += value * B[f, j]


@kernel
def _diagonalize_matrix(gram: Floats, vectors: Floats) -> None:
    """Diagonalize `gram` in place by Jacobi rotations, and apply the same rotations to the rows of `vectors`."""
    size = len(gram)
    for _ in range(30):
        for p in range(size):
            for q in range(p + 1, size):
                if abs(gram[p, q]) <= 1e-17 * np.sqrt(abs(gram[p, p] * gram[q, q])):
                    continue
                ratio = (gram[q, q] - gram[p, p]) / (2 * gram[p, q])
                tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
                cos = 1 / np.sqrt(1 + tangent * tangent)
                sin = tangent * cos
                for j in range(size):
                    a, b = gram[j, p], gram[j, q]
                    gram[j, p], gram[j, q] = cos * a - sin * b, sin * a + cos * b
                for matrix in (gram, vectors):
                    for j in range(size):
                        a, b = matrix[p, j], matrix[q, j]
                        matrix[p, j], matrix[q, j] = cos * a - sin * b, sin * a + cos * b
                gram[p, q] = gram[q, p] = 0.0


ALGORITHM = SVDSAP
