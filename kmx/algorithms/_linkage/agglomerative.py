"""The parameters and the fit that all linkages share."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._linkage.single import build_single_edges
from kmx.algorithms._linkage.tree import build_linkage_matrix, cut_tree
from kmx.algorithms._linkage.ward import build_ward_edges
from kmx.algorithms._transductive import SCIPY_METRICS, find_nearest_rows, validate_points
from kmx.errors import KmxError
from kmx.numeric.normalization import normalize_rows
from kmx.parameters import PositiveInt
from kmx.records import Diagnostics, Floats, Ints
from kmx.system.memory import get_available_memory

# SciPy's linkage copies the condensed distance matrix.
_BYTES_PER_PAIR = 17


@dataclass(eq=False, repr=False)
class Agglomerative:
    """Base class of the linkages. A subclass defines `linkage` and documents the parameters."""

    n_clusters: PositiveInt | None = 2
    metric: str = "euclidean"
    distance_threshold: Annotated[float, Ge(0)] | None = None

    tags = AlgorithmTags(requires_n_clusters=True, state_contains_rows=True)

    def fit_validated(self, X: Floats) -> None:
        if (self.n_clusters is None) == (self.distance_threshold is None):
            values = f"n_clusters={self.n_clusters} and distance_threshold={self.distance_threshold}"
            problem = f"Exactly one of n_clusters and distance_threshold must be set; got {values}."
            raise KmxError(problem, "Set the other one to None, which is null in a config.")
        validate_points(X, self.n_clusters or 1)
        self.linkage_matrix_ = self._build_tree(X) if len(X) > 1 else np.empty((0, 4))
        self.children_, self.distances_ = self.linkage_matrix_[:, :2].astype(np.int64), self.linkage_matrix_[:, 2]
        n_cut_merges = np.count_nonzero(self.distances_ >= (self.distance_threshold or 0))
        self.n_clusters_ = int(self.n_clusters or 1 + n_cut_merges)
        self.labels_, self._training_rows = cut_tree(self.children_, self.n_clusters_), X.copy()

    def _build_tree(self, X: Floats) -> Floats:
        """Return the linkage matrix of `X`."""
        linkage, metric = self.linkage, SCIPY_METRICS.get(self.metric, self.metric)  # type: ignore[attr-defined]
        if linkage == "ward":
            if metric != "euclidean":
                problem = f"Ward's linkage requires metric='euclidean'; got {self.metric!r}."
                raise KmxError(problem, "Remove metric, or use average linkage.")
            return build_linkage_matrix(build_ward_edges(X))
        if metric == "cosine":
            X = normalize_rows(X)
        if linkage == "single" and metric in ("euclidean", "sqeuclidean", "cosine"):
            edges = build_single_edges(X)
            if metric != "euclidean":
                edges = edges._replace(heights=edges.heights**2 / (2 if metric == "cosine" else 1))
            return build_linkage_matrix(edges)
        if linkage == "single" and metric in ("cityblock", "chebyshev", "canberra", "braycurtis", "hamming"):
            return build_sklearn_tree(X, linkage=linkage, metric=metric)
        return _build_scipy_tree(X, linkage, metric)

    def predict_validated(self, X: Floats) -> Ints:
        return self.labels_[find_nearest_rows(X, self._training_rows, self.metric)]

    def get_diagnostics(self) -> Diagnostics:
        if self.n_clusters_ > 1 and self.distances_[1 - self.n_clusters_] == 0:
            n_distinct = 1 + np.count_nonzero(self.distances_)
            note = f"Only {n_distinct} rows are distinct, so equal rows are in different clusters."
            return Diagnostics(notes=(note,))
        return Diagnostics()


def _build_scipy_tree(X: Floats, linkage: str, metric: str) -> Floats:
    """Return the linkage matrix of `X` from the full distance matrix."""
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist, squareform

    if (n_bytes := _BYTES_PER_PAIR * len(X) ** 2 / 2) > (available := get_available_memory()):
        amounts = f"{n_bytes / 1e9:.1f} GB for {len(X):,} rows; {available / 1e9:.1f} GB is available"
        raise KmxError(f"The distances of {linkage} linkage need {amounts}.", "Use ward, or fewer rows.")
    try:
        return hierarchy.linkage(squareform(X, checks=False) if metric == "precomputed" else pdist(X, metric), linkage)
    except ValueError as error:
        remedy = "Use euclidean, manhattan, cosine or another metric of scipy.spatial.distance.pdist."
        raise KmxError(f"metric={metric!r} cannot be applied to X: {error}", remedy) from None


def build_sklearn_tree(X: Floats, **params: Any) -> Floats:
    """Return the linkage matrix of scikit-learn's `AgglomerativeClustering(**params)` on `X`."""
    from sklearn.cluster import AgglomerativeClustering

    try:
        model = AgglomerativeClustering(1, compute_full_tree=True, compute_distances=True, **params).fit(X)
    except ValueError as error:
        raise KmxError(str(error)) from None
    sizes = [1] * len(X)
    for left, right in model.children_.tolist():
        sizes.append(sizes[left] + sizes[right])
    return np.column_stack([model.children_, model.distances_, sizes[len(X) :]])
