"""Counts of clusters and rows, and the two diagnostic metrics of every fit."""

from numpy.typing import ArrayLike

from kmx.metrics._labeling import build_labeling
from kmx.metrics.registry import METRICS, register_metric
from kmx.records import Metric, count_cluster_sizes


@register_metric(None, "Number of clusters", "number of clusters", is_default=False, digits=1)
def n_clusters(labels: ArrayLike) -> float:
    """Count the clusters in `labels`.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.

    Returns
    -------
    float
        The number of distinct labels other than -1.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.n_clusters([0, 0, 1, -1])
    2.0
    """
    return build_labeling(labels).n_clusters


@register_metric(
    "lower",
    "Absolute difference between the numbers of clusters and classes",
    "error in the number of clusters",
    is_default=False,
    digits=1,
)
def k_error(truth: ArrayLike, labels: ArrayLike) -> float:
    """Compute the absolute difference between the numbers of clusters in `labels` and classes in `truth`.

    Parameters
    ----------
    truth : array-like of shape (n_samples,)
        The true classes.
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.

    Returns
    -------
    float
        A non-negative count; lower is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.k_error(["a", "a", "b", "c"], [0, 0, 1, -1])
    1.0
    """
    labeling = build_labeling(labels, truth=truth)
    return abs(labeling.n_clusters - len(count_cluster_sizes(labeling.truth)))


@register_metric(None, "Number of rows in no cluster", "number of outliers", is_default=False, digits=1)
def n_outliers(labels: ArrayLike) -> float:
    """Count the outliers in `labels`.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.

    Returns
    -------
    float
        The number of rows labeled -1.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.n_outliers([0, 0, 1, -1])
    1.0
    """
    return build_labeling(labels).n_outliers


@register_metric(None, "Rows in the smallest cluster", "size of the smallest cluster", is_default=False, digits=1)
def smallest_cluster(labels: ArrayLike) -> float:
    """Compute the minimum cluster size in `labels`.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.

    Returns
    -------
    float
        The number of rows in the smallest cluster.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.smallest_cluster([0, 0, 1, -1])
    1.0
    """
    return int(build_labeling(labels).sizes.min())


@register_metric(None, "Rows in the largest cluster", "size of the largest cluster", is_default=False, digits=1)
def largest_cluster(labels: ArrayLike) -> float:
    """Compute the maximum cluster size in `labels`.

    Parameters
    ----------
    labels : array-like of shape (n_samples,)
        The cluster labels, of any type; -1 marks an outlier.

    Returns
    -------
    float
        The number of rows in the largest cluster.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.largest_cluster([0, 0, 1, -1])
    2.0
    """
    return int(build_labeling(labels).sizes.max())


METRICS["iterations"] = Metric("iterations", "lower", "Final run's iterations", digits=1, noun="number of iterations")
METRICS["seconds"] = Metric("seconds", "lower", "Time of the fit", digits=4, noun="time in seconds")
