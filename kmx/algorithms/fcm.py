"""Fuzzy c-means: Bezdek 1981, "Pattern recognition with fuzzy objective function algorithms"."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from annotated_types import Ge, Gt, Le

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._diagnostic_metrics import TOTAL_ITERATIONS
from kmx.algorithms._kmeans.inputs import prepare_points
from kmx.algorithms._kmeans.seeding import Init, InitCount, initialize_centers, is_random_init, resolve_n_init
from kmx.numeric.assignment.points import find_nearest_centers
from kmx.numeric.random_stream import RandomStream
from kmx.numeric.tiles import BLOCK_ROWS, TILE_ROWS, build_tiles, compute_distances
from kmx.parameters import PositiveInt, RandomStateLike
from kmx.records import Curve, Diagnostics, Floats, Ints

_BLOCK_VALUES = 2**15
# Centers coincide if their distance is below this fraction of the rows' root-mean-square distance from their mean.
_COINCIDENCE_RATIO = 1e-3


class _Run(NamedTuple):
    centers: Floats
    objectives: list[float]
    """The objective at the start of each iteration."""
    converged: bool


@dataclass(eq=False, repr=False)
class FuzzyCMeans:
    """Fuzzy c-means (Bezdek 1981), in which each row has a degree of membership in every cluster.

    It minimizes the sum over rows and clusters of membership to the power `m` times squared distance.

    Parameters
    ----------
    n_clusters : int, default=2
        The number of clusters; at most the number of distinct rows.
    m : float, default=2
        The fuzzifier, above 1. Values near 1 approach k-means. With many features, 2 can make all centers coincide.
    init, n_init
        The initial centers and the number of runs, as in `KMeans`. The lowest objective is kept.
    tol : float, default=1e-6
        A run stops when no center moves by more than this fraction of the rows' root-mean-square distance from
        their mean.
    max_iter : int, default=10000
        The maximum number of iterations per run.
    random_state : int, RandomState, Generator or None, default=None
        The seed of the initialization.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of highest membership, which is that of the nearest center.
    memberships_ : ndarray of shape (n_samples, n_clusters)
        Each row sums to 1.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    objective_ : float
        The objective at those centers and memberships.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import kmx
    >>> kmx.FuzzyCMeans(2, init="first").fit([[0], [1], [5], [9], [10]]).memberships_[2].round(2)
    array([0.5, 0.5])
    """

    n_clusters: PositiveInt = 2
    m: Annotated[float, Gt(1), Le(100)] = 2.0
    init: Init = "k-means++"
    n_init: InitCount = 1
    tol: Annotated[float, Ge(0)] = 1e-6
    max_iter: PositiveInt = 10_000
    random_state: RandomStateLike = None

    tags = AlgorithmTags(requires_n_clusters=True, diagnostic_metrics=(TOTAL_ITERATIONS,))

    def fit_validated(self, X: Floats) -> None:
        k, rng = int(self.n_clusters), RandomStream(self.random_state)
        points, origin = prepare_points(X, None, k), X[0].copy()
        # Weighted means of rows relative to `origin` keep their precision at a large offset.
        rows = X - origin
        tiles, self._spread = build_tiles(rows), float(np.sqrt(rows.var(axis=0).sum()))
        runs = [
            self._run_iterations(rows, tiles, initialize_centers(points, k, self.init, rng) - origin)
            for _ in range(resolve_n_init(self.init, self.n_init))
        ]
        best = min(runs, key=lambda run: run.objectives[-1])
        self.cluster_centers_, self.n_iter_ = best.centers + origin, len(best.objectives)
        self.converged_, self._objectives = best.converged, best.objectives
        self._total_iterations = sum(len(run.objectives) for run in runs)
        self.memberships_, self.objective_ = np.empty((len(X), k)), 0.0
        for block, memberships, squares in self._iterate_memberships(len(X), tiles, best.centers):
            self.memberships_[block] = memberships.T
            self.objective_ += float(np.vdot(memberships**self.m, squares))
        self.labels_ = self.predict_validated(X)

    def _run_iterations(self, rows: Floats, tiles: Floats, centers: Floats) -> _Run:
        """Alternate the membership and center updates from `centers` until they converge."""
        objectives = []
        for _ in range(self.max_iter):
            sums, totals, objective = np.zeros_like(centers), np.zeros((len(centers), 1)), 0.0
            for block, weights, squares in self._iterate_memberships(len(rows), tiles, centers):
                weights **= self.m
                sums += weights @ rows[block]
                totals += weights.sum(axis=1, keepdims=True)
                objective += float(np.einsum("ij,ij->", weights, squares))
            objectives.append(objective)
            # A center whose weights all underflow does not move.
            previous, centers = centers, np.divide(sums, totals, out=centers.copy(), where=totals > 0)
            if np.linalg.norm(centers - previous, axis=1).max() <= self.tol * self._spread:
                return _Run(centers, objectives, converged=True)
        return _Run(centers, objectives, converged=False)

    def _iterate_memberships(
        self, n_rows: int, tiles: Floats, centers: Floats
    ) -> Iterator[tuple[slice, Floats, Floats]]:
        """Yield each block of rows with its memberships and squared distances, of shape (n_clusters, block size)."""
        block_tiles = max(BLOCK_ROWS, _BLOCK_VALUES // len(centers)) // TILE_ROWS
        for first_tile in range(0, len(tiles), block_tiles):
            block = tiles[first_tile : first_tile + block_tiles]
            start = first_tile * TILE_ROWS
            squares = compute_distances(centers, block, "sqeuclidean")[:, : n_rows - start]
            # Ratios to the nearest distance cannot overflow. A row at a center belongs to that center alone.
            with np.errstate(invalid="ignore"):
                memberships = np.fmin(squares.min(axis=0) / squares, 1.0)
            if self.m != 2:
                memberships **= 1 / (self.m - 1)
            memberships *= 1 / memberships.sum(axis=0)
            yield slice(start, start + squares.shape[1]), memberships, squares

    def predict_validated(self, X: Floats) -> Ints:
        return find_nearest_centers(X, self.cluster_centers_)[0]

    def uses_seed(self, n_rows: int) -> bool:
        return is_random_init(self.init)

    def get_diagnostics(self) -> Diagnostics:
        curve = Curve("iteration", "objective", list(range(1, self.n_iter_ + 1)), self._objectives)
        centers, notes = self.cluster_centers_, []
        gaps = (np.linalg.norm(centers[:i] - centers[i], axis=1).min() for i in range(1, len(centers)))
        if any(gap < _COINCIDENCE_RATIO * self._spread for gap in gaps):
            notes.append(f"Some centers coincide at m={self.m:g}. A value nearer to 1 may separate them.")
        return Diagnostics({"total_iterations": self._total_iterations}, {"objective": curve}, tuple(notes))


ALGORITHM = FuzzyCMeans
