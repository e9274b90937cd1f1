"""Cluster means, and the variance decomposition around them."""

import numpy as np

from kmx.numeric.sampling import group_by_cluster
from kmx.records import Floats, Ints

# With more features, gathering each cluster's rows is faster than one strided pass per feature.
_MAX_BINCOUNT_FEATURES = 16


def compute_cluster_means(X: Floats, labels: Ints, n_clusters: int | None = None) -> Floats:
    """Return the float64 mean of `X` for each label below `n_clusters`, which defaults to `labels.max() + 1`.

    Outliers and missing values are skipped. The mean is NaN where a cluster has no value of a feature.
    """
    n_clusters = int(labels.max()) + 1 if n_clusters is None else n_clusters
    sums = _sum_by_cluster(X, labels, n_clusters)
    counts: np.ndarray = np.bincount(labels + 1, minlength=n_clusters + 1)[1:, None]
    if np.isnan(sums).any():
        is_observed = ~np.isnan(X)
        sums = _sum_by_cluster(np.where(is_observed, X, 0), labels, n_clusters)
        counts = _sum_by_cluster(is_observed, labels, n_clusters)
    with np.errstate(invalid="ignore"):
        return sums / counts


def _sum_by_cluster(X: np.ndarray, labels: Ints, n_clusters: int) -> Floats:
    sums = np.empty((n_clusters, X.shape[1]))
    if X.shape[1] <= _MAX_BINCOUNT_FEATURES:
        bins = labels + 1
        for feature, values in enumerate(X.T):
            sums[:, feature] = np.bincount(bins, values, n_clusters + 1)[1:]
    else:
        for cluster, indices in enumerate(group_by_cluster(np.arange(len(X)), labels, n_clusters)):
            sums[cluster] = X[indices].sum(axis=0, dtype=float)
    return sums


def compute_calinski_harabasz(sizes: Ints, means: Floats, inertia: float, min_inertia_ratio: float = 0.0) -> float:
    """Return the Calinski-Harabasz index of clusters with these `sizes` and `means`, or 0 for one cluster.

    `inertia` is the within-cluster sum of squares. It is raised to `min_inertia_ratio` times the between-cluster
    sum of squares, and one of the two must be positive. Pass `means` relative to a nearby point to limit cancellation.
    """
    n_rows, n_clusters, weights = int(sizes.sum()), len(sizes), sizes[:, None]
    between = float((weights * (means - (weights * means).sum(axis=0) / n_rows) ** 2).sum())
    if n_clusters == 1 or not between:
        return 0.0
    return between / max(inertia, min_inertia_ratio * between) * (n_rows - n_clusters) / (n_clusters - 1)
