"""External metrics, which compare clusters with true classes."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from kmx.metrics._contingency import Contingency
from kmx.metrics._labeling import build_labeling
from kmx.metrics._validation import UndefinedMetricError
from kmx.metrics.registry import register_metric
from kmx.records import NoisePolicy

AverageMethod = Literal["arithmetic", "geometric", "min", "max"]


@register_metric("higher", "Fraction of rows correct under the best one-to-one matching", headline=True)
def accuracy(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the fraction of rows that the best one-to-one matching of `labels` to `truth` classifies correctly.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels, of any type. In `labels`, -1 marks an outlier.
    noise : {"group", "singletons", "nearest", "exclude"}, default="group"
        The policy for rows labeled -1: form one more cluster, form one cluster each, join the cluster with the
        nearest mean, or be excluded.
    X : array-like of shape (n_samples, n_features), optional
        The data, required by `noise="nearest"`.

    Returns
    -------
    float
        A value in (0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.accuracy(["a", "a", "b", "b"], [0, 1, 2, 2])
    0.75
    """
    table = build_labeling(labels, X, truth, noise).contingency
    return table.sum_best_matching(table.counts) / table.n_rows


@register_metric("higher", "Normalized clustering accuracy, with equal class weights", "NCA", is_default=False)
def nca(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the normalized clustering accuracy of `labels` against `truth` (Gagolewski 2025).

    With k classes it is (R - 1) / (k - 1), where R is the maximum, over one-to-one matchings of clusters to classes,
    of the sum of each class's fraction of rows in its cluster. An unmatched class adds 0.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels. The order matters.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        1 for equal partitions, and 0 if each class is spread evenly over k clusters. It can be negative only with more
        clusters than classes. It is undefined for one class.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.nca([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1])
    0.75
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if (n_classes := len(table.class_sizes)) == 1:
        raise UndefinedMetricError("There is only one class.")
    return (table.sum_best_matching(table.counts / table.class_sizes[table.classes]) - 1) / (n_classes - 1)


@register_metric("higher", "Pair sets index, from 0 to 1", "pair sets index", is_default=False)
def psi(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the pair sets index of `labels` and `truth` (Rezaei and Fränti 2016).

    It is max(0, (S - E) / (k - E)), where k is the larger of the numbers of classes and clusters. S is the maximum,
    over one-to-one matchings, of the sum of each pair's overlap divided by its larger size. E pairs the classes and
    clusters by descending size, and sums each pair's smaller size divided by the number of rows.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; 1 for equal partitions.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.psi([0, 0, 0, 1, 1, 1], [0, 0, 1, 2, 2, 2]), 4)
    0.3846
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    larger_sizes = np.maximum(table.class_sizes[table.classes], table.cluster_sizes[table.clusters])
    n_pairs, k = sorted((len(table.class_sizes), len(table.cluster_sizes)))
    expected = np.minimum(np.sort(table.class_sizes)[-n_pairs:], np.sort(table.cluster_sizes)[-n_pairs:]).sum()
    expected /= table.n_rows
    return max(0.0, (table.sum_best_matching(table.counts / larger_sizes) - expected) / (k - expected))


@register_metric("higher", "Fraction of rows in their cluster's majority class")
def purity(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the fraction of rows whose class in `truth` is the majority class of their cluster.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in (0, 1]; higher is better. Splitting a cluster never lowers it.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.purity(["a", "a", "b", "b"], [0, 1, 2, 2])
    1.0
    """
    table = build_labeling(labels, X, truth, noise).contingency
    return table.counts[table.find_largest_cells(table.clusters)].sum() / table.n_rows


@register_metric("higher", "Adjusted Rand index", "ARI", headline=True)
def ari(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the adjusted Rand index of `labels` and `truth`.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        1 for identical partitions, and 0 in expectation for random labels.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.ari(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.571
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    both, in_class, in_cluster, n_pairs = table.pair_counts
    expected = in_class * in_cluster
    return 2 * (both * n_pairs - expected) / ((in_class + in_cluster) * n_pairs - 2 * expected)


@register_metric("higher", "Normalised mutual information", "NMI", headline=True)
def nmi(
    truth: ArrayLike,
    labels: ArrayLike,
    *,
    average_method: AverageMethod = "arithmetic",
    noise: NoisePolicy = "group",
    X: ArrayLike | None = None,
) -> float:
    """Compute the normalized mutual information of `labels` and `truth`.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    average_method : {"arithmetic", "geometric", "min", "max"}, default="arithmetic"
        The mean of the two entropies that is the denominator.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.nmi(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.8
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    return table.mutual_information and table.mutual_information / _average_entropies(table, average_method)


@register_metric("higher", "Adjusted mutual information", "AMI")
def ami(
    truth: ArrayLike,
    labels: ArrayLike,
    *,
    average_method: AverageMethod = "arithmetic",
    noise: NoisePolicy = "group",
    X: ArrayLike | None = None,
) -> float:
    """Compute the mutual information of `labels` and `truth`, adjusted for chance.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    average_method
        As in `nmi`.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        1 for identical partitions, and 0 in expectation for random labels.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.ami(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.571
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    # If either partition is one group or all singletons, every permutation has the same score.
    if {len(table.class_sizes), len(table.cluster_sizes)} & {1, table.n_rows}:
        return 0.0
    expected = table.compute_expected_information()
    return (table.mutual_information - expected) / (_average_entropies(table, average_method) - expected)


def _average_entropies(table: Contingency, method: AverageMethod) -> float:
    a, b = table.entropies
    return {"arithmetic": (a + b) / 2, "geometric": math.sqrt(a * b), "min": min(a, b), "max": max(a, b)}[method]


@register_metric("higher", "Harmonic mean of homogeneity and completeness", "V-measure")
def v_measure(
    truth: ArrayLike, labels: ArrayLike, *, beta: float = 1.0, noise: NoisePolicy = "group", X: ArrayLike | None = None
) -> float:
    """Compute the weighted harmonic mean of the homogeneity and completeness of `labels`.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    beta : float, default=1.0
        The weight of completeness relative to homogeneity.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.v_measure(["a", "a", "b", "b"], [0, 1, 2, 2], beta=2), 3)
    0.75
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    class_entropy, cluster_entropy = table.entropies
    return (1 + beta) * table.mutual_information / (class_entropy + beta * cluster_entropy)


@register_metric("higher", "Fraction of row pairs on which clusters and classes agree", "Rand index")
def rand(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the Rand index: the fraction of row pairs that `labels` and `truth` both join or both separate.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.rand(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.833
    """
    table = build_labeling(labels, X, truth, noise).contingency
    both, in_class, in_cluster, n_pairs = table.pair_counts
    return 1.0 if table.is_one_to_one else (n_pairs + 2 * both - in_class - in_cluster) / n_pairs


@register_metric("higher", "Fowlkes-Mallows index: geometric mean of precision and recall over pairs of rows", "FMI")
def fmi(truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None) -> float:
    """Compute the Fowlkes-Mallows index: the geometric mean of the pairwise precision and recall of `labels`.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.fmi(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.707
    """
    table = build_labeling(labels, X, truth, noise).contingency
    both, in_class, in_cluster, _ = table.pair_counts
    return both and both / math.sqrt(in_class * in_cluster)


@register_metric("higher", "Harmonic mean of precision and recall, by default over pairs of rows", "F-measure")
def f_measure(
    truth: ArrayLike,
    labels: ArrayLike,
    *,
    beta: float = 1.0,
    over: Literal["pairs", "classes"] = "pairs",
    noise: NoisePolicy = "group",
    X: ArrayLike | None = None,
) -> float:
    """Compute the weighted harmonic mean of the precision and recall of `labels`.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    beta : float, default=1.0
        The weight of recall relative to precision.
    over : {"pairs", "classes"}, default="pairs"
        Count pairs of rows, or average each class's best F-score over the clusters, weighted by class size.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        A value in [0, 1]; higher is better.

    Examples
    --------
    >>> from kmx import metrics
    >>> round(metrics.f_measure(["a", "a", "b", "b"], [0, 1, 2, 2]), 3)
    0.667
    """
    table = build_labeling(labels, X, truth, noise).contingency
    if table.is_one_to_one:
        return 1.0
    if over == "pairs":
        both, in_class, in_cluster, _ = table.pair_counts
        return (1 + beta**2) * both / (beta**2 * in_class + in_cluster)
    sizes = beta**2 * table.class_sizes[table.classes] + table.cluster_sizes[table.clusters]
    class_scores = np.zeros(len(table.class_sizes))
    np.maximum.at(class_scores, table.classes, (1 + beta**2) * table.counts / sizes)
    return (class_scores * table.class_sizes).sum() / table.n_rows


@register_metric("higher", "1 if the clusters are exactly the classes", "recovery rate", digits=2)
def recovered(
    truth: ArrayLike, labels: ArrayLike, *, noise: NoisePolicy = "group", X: ArrayLike | None = None
) -> float:
    """Test whether `labels` and `truth` are the same partition.

    Parameters
    ----------
    truth, labels : array-like of shape (n_samples,)
        The true classes and the cluster labels.
    noise, X
        The policy for rows labeled -1, as in `accuracy`.

    Returns
    -------
    float
        1 if they are and 0 otherwise, so that the mean over runs is the recovery rate.

    Examples
    --------
    >>> from kmx import metrics
    >>> metrics.recovered(["a", "a", "b", "b"], [0, 1, 2, 2])
    0.0
    """
    return build_labeling(labels, X, truth, noise).contingency.is_one_to_one
