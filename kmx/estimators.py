"""The algorithms as scikit-learn estimators.

Each estimator combines an algorithm's dataclass, which declares and documents the parameters, with a base class
that validates them and the input.
"""

import warnings
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import euclidean_distances
from sklearn.utils import Tags, check_array, gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from kmx.algorithms import (
    adaptive_sa_kmeans,
    ant_kmeans,
    ap,
    auto,
    average,
    complete,
    dpc,
    fcm,
    kmeans,
    kmedoids,
    leiden,
    meanshift,
    optics,
    sa_kmeans,
    single,
    svd_sap,
    ward,
)
from kmx.errors import KmxError
from kmx.numeric.assignment.points import find_nearest_centers
from kmx.numeric.normalization import normalize_rows
from kmx.parameters import get_parameter_fields, validate_parameters
from kmx.records import Diagnostics, Floats, Ints

# From this many features, a matrix product computes distances much faster than differences do.
_MIN_MATMUL_FEATURES = 32
# With a larger weight, weighted squared distances could overflow float64.
_MAX_SAMPLE_WEIGHT = 1e18


class _Estimator(ClusterMixin, BaseEstimator):
    """Base class that validates parameters and input, then delegates to the `Algorithm` methods."""

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data. With `affinity="precomputed"`, a square dense or sparse similarity matrix.
        y : ignored

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import kmx
        >>> kmx.AffinityPropagation(n_clusters=2).fit([[0], [1], [3], [20], [22], [23]]).labels_
        array([0, 0, 0, 1, 1, 1])
        """
        return self._validate_and_fit(X)

    def predict(self, X: ArrayLike) -> Ints:
        """Assign each row of `X` to a fitted cluster.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            New data with the features of the training data.

        Returns
        -------
        ndarray of shape (n_samples,)
            Cluster labels, numbered as in `labels_`.

        Examples
        --------
        >>> import kmx
        >>> kmx.KMeans(2, init=[[0], [10]]).fit([[0], [2], [10], [12]]).predict([[3], [9]])
        array([0, 1])
        """
        check_is_fitted(self, "labels_")
        if self._is_pairwise:
            problem = "predict requires a fit on features; got an estimator with affinity='precomputed'."
            raise KmxError(problem, "Use labels_.")
        return self.predict_validated(self._validate_input(X, reset=False))

    def diagnostics(self) -> Diagnostics:
        """Return the diagnostics of the last fit.

        Returns
        -------
        Diagnostics
            Scalar statistics in `facts`, convergence and selection curves in `curves`, and warnings in `notes`.

        Examples
        --------
        >>> import kmx
        >>> kmx.AffinityPropagation().fit([[0], [1], [3], [7], [12], [20]]).diagnostics().facts["preference"]
        -64.0
        """
        check_is_fitted(self, "labels_")
        return self.get_diagnostics()

    def _validate_and_fit(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        algorithm: type = type(self)
        validate_parameters(algorithm, {name: getattr(self, name) for name in get_parameter_fields(algorithm)})
        data = self._validate_input(X, reset=True)
        if sample_weight is None:
            self.fit_validated(data)
        else:
            self.fit_validated(data, _validate_sample_weight(sample_weight, len(data)))
        if not getattr(self, "converged_", True):
            reason = " ".join(self.get_diagnostics().notes) or "Raise max_iter."
            warnings.warn(f"{algorithm.__name__} did not converge. {reason}", ConvergenceWarning, stacklevel=3)
        return self

    @property
    def _is_pairwise(self) -> bool:
        params = self.tags.pairwise_params
        return bool(params) and all(str(getattr(self, name)) == value for name, value in params.items())

    def _validate_input(self, X: Any, *, reset: bool) -> Any:
        if self._is_pairwise:
            # A similarity of -inf denotes a missing edge.
            return validate_data(self, X, accept_sparse="csr", dtype=float, order="C", ensure_all_finite=False)
        dtypes = [np.float64, np.float32] if self.tags.supports_float32 else [np.float64]
        # scikit-learn's validation takes longer than a small fit, so a valid ndarray skips it.
        is_valid = type(X) is np.ndarray and X.ndim == 2 and X.dtype in dtypes and X.size and np.isfinite(X).all()
        if reset and is_valid and not hasattr(self, "feature_names_in_"):
            self.n_features_in_ = X.shape[1]
            return np.ascontiguousarray(X)
        return validate_data(self, X, dtype=dtypes, order="C", reset=reset)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.sparse = self._is_pairwise
        return tags


class _CentroidEstimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    """Base class for algorithms that assign each row to the nearest of `cluster_centers_`."""

    def transform(self, X: ArrayLike) -> NDArray[np.floating]:
        """Compute the distance from each row of `X` to each cluster center.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Data with the features of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_clusters)
            Euclidean distances, or cosine distances with `metric="cosine"`.

        Examples
        --------
        >>> import kmx
        >>> kmx.KMeans(2, init=[[0], [10]]).fit([[0], [2], [10], [12]]).transform([[3]])
        array([[2., 8.]])
        """
        points, centers = self._prepare_points(X), self.cluster_centers_
        distances = np.empty((len(points), len(centers)), points.dtype)
        # Centering prevents catastrophic cancellation in the matrix product.
        origin = np.median(centers, axis=0)
        compute_distances = cdist if points.shape[1] < _MIN_MATMUL_FEATURES else euclidean_distances
        for batch in gen_batches(len(points), 2048):
            block = compute_distances(points[batch] - origin, centers - origin)
            distances[batch] = block * block / 2 if self._is_cosine else block
        return distances

    def score(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Compute the negative inertia of `X` with respect to the fitted centers.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Data with the features of the training data.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            The non-negative weight of each row.

        Returns
        -------
        float
            Higher is better. On the training data it equals `-inertia_`.

        Examples
        --------
        >>> import kmx
        >>> kmx.KMeans(2, init=[[0], [10]]).fit([[0], [2], [10], [12]]).score([[3], [10]])
        -5.0
        """
        errors = find_nearest_centers(self._prepare_points(X), self.cluster_centers_)[1]
        if sample_weight is not None:
            errors *= _validate_sample_weight(sample_weight, len(errors))
        return -float(errors.sum()) / (2 if self._is_cosine else 1)

    def _prepare_points(self, X: ArrayLike) -> Any:
        """Validate `X`, and normalize its rows if the metric is cosine."""
        check_is_fitted(self, "labels_")
        points = self._validate_input(X, reset=False)
        return normalize_rows(points) if self._is_cosine else points

    @property
    def _is_cosine(self) -> bool:
        return getattr(self, "metric", None) == "cosine"

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)


class _WeightedCentroidEstimator(_CentroidEstimator):
    """Base class for centroid-based algorithms that support `sample_weight`."""

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Cluster the rows of `X`, optionally weighted by `sample_weight`.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data.
        y : ignored
        sample_weight : array-like of shape (n_samples,), optional
            A row of weight 2 counts as two rows. A row of weight 0 is labeled but does not affect the centers.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import kmx
        >>> kmx.KMeans(1).fit([[0], [4]], sample_weight=[3, 1]).cluster_centers_
        array([[1.]])
        """
        return self._validate_and_fit(X, sample_weight)


def _validate_sample_weight(sample_weight: Any, n_rows: int) -> Floats:
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise KmxError(f"sample_weight must have shape ({n_rows},); got {weights.shape}.", "Give one weight per row.")
    if weights.min() < 0:
        raise KmxError(f"sample_weight must be non-negative; got {weights.min():g}.", "Use 0 to ignore a row.")
    if not weights.any():
        raise KmxError("sample_weight must have a positive value; got all weights zero.", "Set a positive weight.")
    if not 1 / _MAX_SAMPLE_WEIGHT <= weights.max() <= _MAX_SAMPLE_WEIGHT:
        bounds = f"between {1 / _MAX_SAMPLE_WEIGHT:g} and {_MAX_SAMPLE_WEIGHT:g}"
        problem = f"The largest sample_weight must be {bounds}; got {weights.max():g}."
        raise KmxError(problem, "Divide the weights by their maximum.")
    return weights


# The algorithm is the first base class, from which editors inherit the docstring. `help` needs the assignment.
class AutoCluster(auto.AutoCluster, _Estimator):
    __doc__ = auto.AutoCluster.__doc__

    def _validate_input(self, X: Any, *, reset: bool) -> Any:
        return validate_data(
            self, X, accept_sparse="csr", dtype=np.float64, order="C", ensure_all_finite="allow-nan", reset=reset
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags


class KMeans(kmeans.KMeans, _WeightedCentroidEstimator):
    __doc__ = kmeans.KMeans.__doc__


class AnnealedKMeans(sa_kmeans.AnnealedKMeans, _WeightedCentroidEstimator):
    __doc__ = sa_kmeans.AnnealedKMeans.__doc__


class AdaptiveKMeans(adaptive_sa_kmeans.AdaptiveKMeans, _CentroidEstimator):
    __doc__ = adaptive_sa_kmeans.AdaptiveKMeans.__doc__


class AntKMeans(ant_kmeans.AntKMeans, _CentroidEstimator):
    __doc__ = ant_kmeans.AntKMeans.__doc__


class AffinityPropagation(ap.AffinityPropagation, _Estimator):
    __doc__ = ap.AffinityPropagation.__doc__


class SVDSAP(svd_sap.SVDSAP, _Estimator):
    __doc__ = svd_sap.SVDSAP.__doc__


class Ward(ward.Ward, _Estimator):
    __doc__ = ward.Ward.__doc__


class SingleLinkage(single.SingleLinkage, _Estimator):
    __doc__ = single.SingleLinkage.__doc__


class AverageLinkage(average.AverageLinkage, _Estimator):
    __doc__ = average.AverageLinkage.__doc__


class CompleteLinkage(complete.CompleteLinkage, _Estimator):
    __doc__ = complete.CompleteLinkage.__doc__


class DensityPeaks(dpc.DensityPeaks, _Estimator):
    __doc__ = dpc.DensityPeaks.__doc__


class FuzzyCMeans(fcm.FuzzyCMeans, _Estimator):
    __doc__ = fcm.FuzzyCMeans.__doc__


class KMedoids(kmedoids.KMedoids, _Estimator):
    __doc__ = kmedoids.KMedoids.__doc__


class Leiden(leiden.Leiden, _Estimator):
    __doc__ = leiden.Leiden.__doc__


class MeanShift(meanshift.MeanShift, _Estimator):
    __doc__ = meanshift.MeanShift.__doc__


class OPTICS(optics.OPTICS, _Estimator):
    __doc__ = optics.OPTICS.__doc__
