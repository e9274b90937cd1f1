"""A clusterer that needs no options. docs/auto.md explains its stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from kmx.algorithms import AlgorithmTags
from kmx.algorithms._auto.predictor import AutoPredictor
from kmx.algorithms._auto.procedure import SAMPLE_ROWS, fit_model
from kmx.algorithms._auto.projection import Matrix
from kmx.errors import KmxError
from kmx.formatting.phrases import format_count
from kmx.numeric.blas import limit_blas_threads
from kmx.numeric.imputation import PrototypeImputer, count_imputation_rows
from kmx.parameters import PositiveInt, RandomStateLike, to_integer_seed
from kmx.records import Curve, Diagnostics, Floats, Ints

_METHODS = {
    "centroids": "nearest centers",
    "mixture": "a mixture of Gaussians",
    "communities": "communities of the neighbor graph",
    "spectral": "spectral clusters of the neighbor graph",
    "density": "dense regions of any shape",
}


@dataclass(eq=False, repr=False)
class AutoCluster:
    """Clusters of any shape and number, with no options.

    On a sample, it scores centroid, mixture, graph and density partitions for each k, and tests the best against
    a single cluster. The result is the same for any row order and thread count. The columns are not scaled.
    `X` may be sparse, or dense with NaN for missing values.

    Parameters
    ----------
    n_clusters : int, default=None
        The number of clusters, if you know it.
    random_state : int, RandomState, Generator or None, default=None
        Chooses the sample of a large table. None is the same as 0.
    k_range : (int, int), default=None
        The smallest and the largest number of clusters to consider.
    min_cluster_size : int, default=None
        The minimum number of rows in a cluster. None prefers clusters of at least 8 rows, or fewer in a tiny table.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        The cluster of each row. Clusters are numbered from the largest.
    n_clusters_ : int
    structure_ : {"separate", "overlapping", "none"}
        Whether low-density regions divide the clusters, they overlap, or the rows fit a single distribution.
    unusual_ : ndarray of bool, of shape (n_samples,)
        The rows that lie far from the rest of their cluster.
    partitions_ : dict of int to ndarray of shape (n_samples,)
        For each k that was compared, the labels that `n_clusters=k` gives. Computed on first use.
    scores_ : dict of int to float
        The score of each of those partitions, except that of one cluster: its mean adjusted Rand index with all
        candidates, weighted by their quality. The highest is selected.
    method_, reason_ : str
        The kind of the clusters, and the reason for their number.
    best_division_ : int
        `n_clusters_`, or where that is 1, the best k above 1.

    Examples
    --------
    >>> import kmx
    >>> from sklearn.datasets import make_moons
    >>> model = kmx.AutoCluster().fit(make_moons(300, noise=0.05, random_state=0)[0])
    >>> model.n_clusters_, model.structure_
    (2, 'separate')
    """

    n_clusters: PositiveInt | None = None
    random_state: RandomStateLike = None
    k_range: tuple[PositiveInt, PositiveInt] | list[PositiveInt] | np.ndarray | None = None
    min_cluster_size: PositiveInt | None = None

    tags = AlgorithmTags()
    predictor_class = AutoPredictor
    default_scale = "auto"
    range_parameter = "k_range"

    def fit_validated(self, X: Matrix) -> None:
        min_k, max_k = self._get_k_bounds(X.shape[0])
        for name in ("partitions_", "_imputer"):
            vars(self).pop(name, None)
        with limit_blas_threads():
            self._imputation_rows = X
            X = self._prepare_rows(X)
            seed = 0 if self.random_state is None else to_integer_seed(self.random_state)
            model = self._model = fit_model(X, seed, self.min_cluster_size, min_k)
            self._imputation_rows = X[model.indices[: count_imputation_rows(X.shape[1])]]
            k, self.scores_ = model.select_count(min_k, max_k)
            if k < min_k:
                problem = f"No partition into {min_k} clusters has min_cluster_size={self.min_cluster_size} rows each."
                raise KmxError(problem, "Lower min_cluster_size or the number of clusters.")
            method, self.predictor_, self.labels_, self.unusual_ = model.get_level(k)
        sizes = np.bincount(self.labels_)
        self.n_clusters_, self.structure_ = int(np.count_nonzero(sizes)), model.get_structure(k)
        self.best_division_ = model.best_k if k == 1 and not model.is_too_small else k
        self.method_, self.reason_ = _METHODS[method], self._explain_count(k, is_fixed=min_k == max_k)
        self.holds_rows_ = not self.predictor_.coefficients.size or bool(sizes.min() == 1)
        self.converged_ = True

    def _get_k_bounds(self, n_rows: int) -> tuple[int, int]:
        if self.k_range is None:
            return (int(self.n_clusters),) * 2 if self.n_clusters else (1, max(2, n_rows))
        if self.n_clusters:
            raise KmxError("n_clusters and k_range are both given.", "Give only one.")
        if len(self.k_range) != 2 or not 1 <= self.k_range[0] <= self.k_range[1]:
            problem = f"k_range must be (min_k, max_k) with 1 <= min_k <= max_k; got {self.k_range}."
            raise KmxError(problem, "Give two numbers, as in [2, 8].")
        return int(self.k_range[0]), int(self.k_range[1])

    def _prepare_rows(self, X: Matrix) -> Matrix:
        """Return `X` as an array with missing values imputed, or as a CSR array without duplicate entries."""
        if isinstance(X, np.ndarray):
            return self._imputer.transform(X) if np.isnan(X).any() else X
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        if np.isnan(X.data).any():
            raise KmxError("A sparse X must not contain NaN.", "Pass a dense array to have missing values imputed.")
        return X

    @cached_property
    def _imputer(self) -> PrototypeImputer:
        rows = self._imputation_rows
        return PrototypeImputer.fit(rows if isinstance(rows, np.ndarray) else rows.toarray())

    def _explain_count(self, k: int, *, is_fixed: bool) -> str:
        model = self._model
        natural = f"By itself auto finds {format_count(model.natural_k, 'cluster')}."
        if is_fixed:
            return f"The number of clusters was given. {natural}"
        if k > 1:
            best = f"Of {format_count(len(self.scores_), 'value')} of k, {k} has the best score."
            return best if k == model.natural_k else f"{best} {natural}"
        if model.is_too_small:
            return "There are too few different rows to tell clusters from chance."
        if model.best_k == 1:
            return f"No partition has {self.min_cluster_size:,} rows in every cluster."
        return "The rows fit a single distribution with one mode."

    @cached_property
    def partitions_(self) -> dict[int, Ints]:
        """The labels of the training rows for each k that was compared."""
        return {k: self.compute_partition(k) for k in sorted({*self.scores_, self.n_clusters_})}

    def compute_partition(self, k: int, indices: Ints | None = None) -> Ints:
        """Label the training rows for one number of clusters, without computing all of `partitions_`.

        Parameters
        ----------
        k : int
            A key of `scores_`.
        indices : ndarray of int, default=None
            Label only these rows. The clusters are then not numbered by size.

        Returns
        -------
        ndarray of int
            The cluster of each row.

        Examples
        --------
        >>> import kmx
        >>> kmx.AutoCluster().fit([[0], [1], [2], [3], [20], [21], [22]]).compute_partition(2)
        array([0, 0, 0, 0, 1, 1, 1])
        """
        with limit_blas_threads():
            return self._model.get_level(k).labels if indices is None else self._model.label_rows(k, indices)

    def get_structure(self, k: int) -> str:
        """Return what `structure_` is for another number of clusters.

        Parameters
        ----------
        k : int
            A key of `scores_`.

        Returns
        -------
        {"separate", "overlapping", "none"}

        Examples
        --------
        >>> import kmx
        >>> kmx.AutoCluster().fit([[0], [1], [2], [3], [20], [21], [22]]).get_structure(2)
        'separate'
        """
        return self._model.get_structure(k)

    def get_natural_labels(self) -> Ints:
        """Return the labels that a fit without `n_clusters` and `k_range` gives.

        Returns
        -------
        ndarray of shape (n_samples,)

        Examples
        --------
        >>> import kmx
        >>> kmx.AutoCluster(3).fit([[0], [1], [2], [3], [20], [21], [22]]).get_natural_labels()
        array([0, 0, 0, 0, 1, 1, 1])
        """
        return self.compute_partition(self._model.natural_k)

    def uses_seed(self, n_rows: int) -> bool:
        return n_rows > SAMPLE_ROWS

    def predict_validated(self, X: Matrix) -> Ints:
        return self.predictor_.predict_validated(self._prepare_rows(X))

    def is_unusual(self, X: ArrayLike) -> NDArray[np.bool_]:
        """Return a mask of the rows of `X` that are outliers within their cluster."""
        return self.predictor_.is_unusual(self._prepare_rows(X if sparse.issparse(X) else np.asarray(X, dtype=float)))

    def fit_partitions(self, X: Floats, counts: Sequence[int | None]) -> dict[int | None, Callable[[Floats], Ints]]:
        """Refit on `X`, and return a predictor for each feasible k in `counts`. None selects k anew."""
        min_size = self.min_cluster_size and max(1, self.min_cluster_size * len(X) // len(self.labels_))
        with limit_blas_threads():
            model = fit_model(X, 0, min_size)
            limit = model.sample.distinct_count
            actual: dict[int | None, int] = {k: k for k in counts if k}
            if None in counts:
                min_k, max_k = self._get_k_bounds(len(X))
                actual[None] = model.select_count(min(min_k, limit), max_k)[0]
            feasible = {key: k for key, k in actual.items() if k == 1 or (k <= limit and model.select(k))}
            return {key: model.build_predictor(k).predict_validated for key, k in feasible.items()}

    def get_diagnostics(self) -> Diagnostics:
        if self.n_clusters or self.n_clusters_ not in self.scores_:
            return Diagnostics()
        counts, scores = list(map(float, self.scores_)), list(self.scores_.values())
        curve = Curve("clusters", "score", counts, scores, float(self.n_clusters_), "the highest")
        return Diagnostics(curves={"k": curve})


ALGORITHM = AutoCluster
