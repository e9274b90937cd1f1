"""Internal metrics, which evaluate clusters by the coordinates of their rows, and the centroid index."""

import math
import sys
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from kmx.errors import KmxError
from kmx.metrics._dunn import compute_separation_and_diameter
from kmx.metrics._labeling import build_labeling
from kmx.metrics._partition import Partition
from kmx.metrics._validation import UndefinedMetricError, to_finite_float
from kmx.metrics.registry import register_metric
from kmx.numeric.centroids import compute_calinski_harabasz
from kmx.records import OUTLIER, Floats, NoisePolicy


@register_metric("higher", "Mean silhouette, from -1 to 1", headline=True)
def silhouette(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    sample_size: int | None = None,
    noise: NoisePolicy = "exclude",
) -> float:
    """Compute the mean silhouette coefficient of the rows of `X`.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The data.
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance between rows.
    sample_size : int, optional
        Score a random sample of this many rows, drawn with seed 0. The time is quadratic in the number of rows.
    noise : {"group", "singletons", "nearest", "exclude"}, default="exclude"
        The policy for rows labeled -1: form one more cluster, form one cluster each, join the cluster with the
        nearest mean, or be excluded.

    Returns
    -------
    float
        A value in [-1, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.silhouette([[0], [2], [10]], ["a", "a", "b"]), 4)
    0.5167
    """
    partition = build_labeling(labels, X, noise=noise).partition
    values = (partition.sample_rows(sample_size) if sample_size else partition).compute_silhouettes(metric)
    return values.sum() / len(values)


def silhouette_samples(X: ArrayLike, labels: ArrayLike) -> Floats:
    """Compute the Euclidean silhouette coefficient of each row of `X`.

    Parameters
    ----------
    X, labels
        The data and its cluster labels, as in `silhouette`.

    Returns
    -------
    ndarray of shape (n_samples,)
        The coefficients: 0 for a singleton cluster, and NaN for a row labeled -1.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.silhouette_samples([[0], [2], [10], [50]], [0, 0, 1, -1]).tolist()
    [0.8, 0.75, 0.0, nan]
    """
    labeling = build_labeling(labels, X)
    values = np.full(len(labeling.labels), np.nan)
    values[labeling.labels != OUTLIER] = labeling.partition.compute_silhouettes()
    return values


def sampled_silhouette(X: ArrayLike, labels: ArrayLike, n_rows: int = 10_000, seed: int = 0) -> float:
    """Estimate the mean Euclidean silhouette from a random sample of `n_rows` rows, excluding outliers.

    Parameters
    ----------
    X, labels
        The data and its cluster labels, as in `silhouette`.
    n_rows : int, default=10000
        The sample size, at least 3.
    seed : int, default=0
        The seed of the sample.

    Returns
    -------
    float
        A value in [-1, 1], which is exact if there are at most `n_rows` rows.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.sampled_silhouette([[0], [9]] * 50, [0, 1] * 50, n_rows=20, seed=1)
    1.0
    """
    if n_rows < 3:
        raise KmxError(f"n_rows must be at least 3; got {n_rows}.")
    return to_finite_float(build_labeling(labels, X).partition.sample_rows(n_rows, seed).compute_silhouettes().mean())


@register_metric("lower", "Mean distance to the cluster mean over mean distance between cluster means")
def compactness(X: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the mean distance of the rows of `X` to their cluster mean, over the mean distance between means.

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.

    Returns
    -------
    float
        A non-negative ratio; lower is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.compactness([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.1
    """
    partition = build_labeling(labels, X, noise=noise).partition
    partition.validate_cluster_count(allow_singletons=True)
    k = len(partition.sizes)
    mean_separation = partition.separation.distance_sums.sum() / (k * (k - 1))
    if mean_separation == 0:
        raise UndefinedMetricError("All clusters have the same mean.")
    return partition.moments.distances.sum() / len(partition.X) / mean_separation


@register_metric("lower", "Sum of squared distances to the cluster means", "squared error", digits=2, has_units=True)
def sse(X: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the sum of squared distances from the rows of `X` to their cluster means.

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.

    Returns
    -------
    float
        The inertia, in squared units of `X`; lower is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.sse([[0], [2], [10], [12]], [0, 0, 1, 1])
    4.0
    """
    partition = build_labeling(labels, X, noise=noise).partition
    total = partition.moments.squares.sum()
    exponent = math.frexp(total)[1] - 2 * partition.exponent
    if total and not sys.float_info.min_exp <= exponent <= sys.float_info.max_exp:
        raise UndefinedMetricError(f"The values are too {'large' if exponent > 0 else 'small'} to square.")
    return math.ldexp(total, -2 * partition.exponent)


@register_metric(
    "higher", "Between-cluster over within-cluster variance", "Calinski-Harabasz index", digits=1, has_units=True
)
def calinski_harabasz(X: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the Calinski-Harabasz index: the between-cluster variance of `X` over its within-cluster variance.

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.

    Returns
    -------
    float
        A non-negative ratio; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.calinski_harabasz([[0], [2], [10], [12]], [0, 0, 1, 1])
    50.0
    """
    partition = build_labeling(labels, X, noise=noise).partition
    partition.validate_cluster_count()
    inertia = float(partition.moments.squares.sum())
    if inertia == 0:
        raise UndefinedMetricError("The rows of each cluster are all equal.")
    return compute_calinski_harabasz(partition.sizes, partition.compute_means(partition.origin), inertia)


@register_metric("lower", "Mean over clusters of the largest scatter-to-separation ratio", "Davies-Bouldin index")
def davies_bouldin(X: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the Davies-Bouldin index: the mean over the clusters of `X` of the largest scatter-to-separation ratio.

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.

    Returns
    -------
    float
        A non-negative ratio; lower is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.davies_bouldin([[0], [2], [10], [12]], [0, 0, 1, 1])
    0.2
    """
    partition = build_labeling(labels, X, noise=noise).partition
    partition.validate_cluster_count()
    ratios = partition.separation.max_ratios
    if np.isinf(ratios).any():
        raise UndefinedMetricError("Two clusters have the same mean.")
    return ratios.sum() / len(ratios)


@register_metric("higher", "Smallest gap between clusters over the largest diameter", "Dunn index", is_default=False)
def dunn(X: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the Dunn index of the clusters of `X` (Dunn 1974).

    It is the minimum distance between two rows of different clusters, divided by the maximum distance between two
    rows of one cluster. The time is quadratic in the rows.

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.

    Returns
    -------
    float
        A non-negative ratio; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.dunn([[0], [2], [10], [14]], [0, 0, 1, 1])
    2.0
    """
    partition = build_labeling(labels, X, noise=noise).partition
    partition.validate_cluster_count()
    separation, diameter = compute_separation_and_diameter(partition.X, partition.codes)
    if not diameter:
        raise UndefinedMetricError("The rows of each cluster are all equal.")
    return separation / diameter


@register_metric("lower", "Number of unmatched class or cluster means", "centroid index", is_default=False, digits=1)
def centroid_index(X: ArrayLike, truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "exclude") -> float:
    """Compute the centroid index of `labels` against `truth` (Fränti, Rezaei and Zhao 2014).

    Parameters
    ----------
    X, labels, noise
        The data, its cluster labels and the policy for rows labeled -1, as in `silhouette`.
    truth : array-like of shape (n_samples,)
        The true classes.

    Returns
    -------
    float
        The number of class means that are nearest to no cluster mean, or the reverse if that is larger.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.centroid_index([0, 1, 10, 11, 20, 21], [0, 0, 1, 1, 2, 2], [0, 1, 2, 2, 2, 2])
    1.0
    """
    labeling = build_labeling(labels, X, truth, noise)
    points, class_codes, cluster_codes = labeling.drop_unlabeled(labeling.points[0], labeling.truth)
    clusters, classes = Partition(points, cluster_codes), Partition(points, class_codes)
    return max(clusters.count_orphans(classes), classes.count_orphans(clusters))
