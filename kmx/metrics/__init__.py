"""Exact clustering metrics, in memory linear in the number of rows.

The functions accept lists, arrays or DataFrames, and labels of any type. By default, external metrics count the
rows labeled -1 as one more cluster, as scikit-learn does, and internal metrics exclude them; `noise` selects
another policy. An undefined metric raises `UndefinedMetricError` with the reason.
"""

from kmx.metrics._counts import k_error, largest_cluster, n_clusters, n_outliers, smallest_cluster
from kmx.metrics._external import accuracy, ami, ari, f_measure, fmi, nca, nmi, psi, purity, rand, recovered, v_measure
from kmx.metrics._internal import (
    calinski_harabasz,
    centroid_index,
    compactness,
    davies_bouldin,
    dunn,
    sampled_silhouette,
    silhouette,
    silhouette_samples,
    sse,
)
from kmx.metrics._validation import UndefinedMetricError

__all__ = [
    "UndefinedMetricError",
    "accuracy",
    "ami",
    "ari",
    "calinski_harabasz",
    "centroid_index",
    "compactness",
    "davies_bouldin",
    "dunn",
    "f_measure",
    "fmi",
    "k_error",
    "largest_cluster",
    "n_clusters",
    "n_outliers",
    "nca",
    "nmi",
    "psi",
    "purity",
    "rand",
    "recovered",
    "sampled_silhouette",
    "silhouette",
    "silhouette_samples",
    "smallest_cluster",
    "sse",
    "v_measure",
]
