"""OPTICS: Ankerst, Breunig, Kriegel and Sander 1999, "Ordering points to identify the clustering structure"."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge, Gt, Le, Lt

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._transductive import find_nearest_rows, validate_points
from kmx.errors import KmxError
from kmx.numeric.jit.lanes import vector_kernel
from kmx.numeric.normalization import normalize_rows
from kmx.numeric.tiles import METRIC_CODES, TILE_ROWS, build_tiles, compute_rank_distances, fill_distances
from kmx.parameters import PositiveFloat
from kmx.records import Diagnostics, Floats, Ints

CountOrFraction = Annotated[int, Ge(2)] | Annotated[float, Gt(0), Le(1)]

# A kernel cannot be interrupted, so each call does about this many operations.
_WORK_PER_CALL = 10**9


@dataclass(eq=False, repr=False)
class OPTICS:
    """OPTICS (Ankerst et al. 1999), which finds dense regions at any radius and labels other rows as noise.

    It orders the rows by their reachability distance. scikit-learn then extracts the clusters from that order. The
    parameters are those of scikit-learn's ``OPTICS``.

    Parameters
    ----------
    min_samples : int or float, default=5
        The number of rows, or the fraction of them, in the neighborhood of a core row, including itself.
    max_eps : float, optional
        The maximum radius of a neighborhood. By default there is no limit.
    metric : {"euclidean", "manhattan", "cosine"}, default="euclidean"
        The distance.
    cluster_method : {"xi", "dbscan"}, default="xi"
        Whether clusters are bounded by steep changes in reachability, or by the radius `eps`.
    eps : float, optional
        The radius for "dbscan". By default `max_eps`.
    xi : float, default=0.05
        The minimum relative change in reachability at a cluster's boundary.
    predecessor_correction : bool, default=True
        Whether to trim clusters as Schubert and Gertz 2018 describe.
    min_cluster_size : int or float, optional
        The minimum number or fraction of rows in a cluster of "xi". By default `min_samples`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster index of each row, or -1 for noise. `predict` returns the label of the nearest training row.
    ordering_, reachability_, core_distances_, predecessor_ : ndarray of shape (n_samples,)
        As in scikit-learn. `reachability_[ordering_]` is the reachability plot.

    Examples
    --------
    >>> import kmx
    >>> kmx.OPTICS(min_samples=2).fit([[0], [1], [2], [10], [11], [12]]).labels_
    array([0, 0, 0, 1, 1, 1])
    """

    min_samples: CountOrFraction = 5
    max_eps: PositiveFloat | None = None
    metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean"
    cluster_method: Literal["xi", "dbscan"] = "xi"
    eps: PositiveFloat | None = None
    xi: Annotated[float, Ge(0), Lt(1)] = 0.05
    predecessor_correction: bool = True
    min_cluster_size: CountOrFraction | None = None

    tags = AlgorithmTags(state_contains_rows=True)

    def fit_validated(self, X: Floats) -> None:
        from sklearn.cluster import cluster_optics_dbscan, cluster_optics_xi

        validate_points(X)
        min_samples, max_eps = self._resolve_count("min_samples", len(X)), self.max_eps or np.inf
        if self.cluster_method == "dbscan" and not (self.eps or max_eps) <= min(max_eps, np.finfo(float).max):
            problem = f"cluster_method='dbscan' requires an eps of at most max_eps={max_eps}; got {self.eps}."
            raise KmxError(problem, "Set eps to the neighborhood's radius.")
        self._build_ordering(X, min_samples, max_eps)
        self._training_rows, graph = X.copy(), {"reachability": self.reachability_, "ordering": self.ordering_}
        if self.cluster_method == "dbscan":
            self.labels_ = cluster_optics_dbscan(**graph, core_distances=self.core_distances_, eps=self.eps or max_eps)
            return
        # Equal rows have a reachability of 0, by which scikit-learn divides.
        with np.errstate(divide="ignore"):
            self.labels_ = cluster_optics_xi(
                **graph,
                predecessor=self.predecessor_,
                min_samples=min_samples,
                min_cluster_size=self.min_cluster_size and self._resolve_count("min_cluster_size", len(X)),
                xi=self.xi,
                predecessor_correction=self.predecessor_correction,
            )[0]

    def _resolve_count(self, name: str, n_rows: int) -> int:
        """Return the parameter `name`, a count or a fraction of `n_rows`, as a count."""
        value = getattr(self, name)
        if (count := int(value) if value > 1 else max(2, int(value * n_rows))) > n_rows:
            raise KmxError(f"{name} must be at most n_samples={n_rows}; got {count}.", f"Lower {name}.")
        return count

    def _build_ordering(self, X: Floats, min_samples: int, max_eps: float) -> None:
        # For unit vectors, the squared Euclidean distance is twice the cosine distance.
        metric, scale = ("sqeuclidean", 2) if self.metric == "cosine" else (self.metric, 1)
        rows = (normalize_rows(X) if self.metric == "cosine" else X).copy()
        cores, tiles = compute_rank_distances(rows, metric, min_samples - 1), build_tiles(rows)
        cores[cores > max_eps * scale] = np.inf
        self.ordering_, self.predecessor_ = np.zeros(len(X) + 1, np.int64), np.full(len(X), -1)
        reachability, step = np.full(len(X), np.inf), max(1, _WORK_PER_CALL // X.size)
        state = cores, self.ordering_, reachability, self.predecessor_, np.zeros(len(X), bool)
        for start in range(0, len(X), step):
            settings = METRIC_CODES[metric], float(max_eps * scale)
            _extend_ordering(
                start, min(start + step, len(X)), rows, tiles, *settings, *state, np.empty(len(tiles) * TILE_ROWS)
            )
        self.ordering_, self.reachability_, self.core_distances_ = (
            self.ordering_[:-1],
            reachability / scale,
            cores / scale,
        )

    def predict_validated(self, X: Floats) -> Ints:
        return self.labels_[find_nearest_rows(X, self._training_rows, self.metric)]

    def get_diagnostics(self) -> Diagnostics:
        return Diagnostics()


@vector_kernel
def _extend_ordering(
    start: int,
    stop: int,
    X: Floats,
    tiles: Floats,
    metric: int,
    max_eps: float,
    cores: Floats,
    ordering: Ints,
    reachability: Floats,
    predecessors: Ints,
    is_ordered: np.ndarray,
    distances: Floats,
) -> None:
    """Process the rows at `ordering[start:stop]`. Each appends the row of least reachability, the lowest on a tie."""
    for position in range(start, stop):
        row, best, min_reachability = ordering[position], -1, np.inf
        is_ordered[row] = True
        fill_distances(X[row], tiles, np.int64(0), len(tiles), metric, distances)
        for j in range(len(X)):
            candidate = max(distances[j], cores[row])
            if (candidate < reachability[j]) & (distances[j] <= max_eps) & (not is_ordered[j]):
                reachability[j], predecessors[j] = candidate, row
            if ((reachability[j] < min_reachability) | (best < 0)) & (not is_ordered[j]):
                best, min_reachability = j, reachability[j]
        ordering[position + 1] = best


ALGORITHM = OPTICS
