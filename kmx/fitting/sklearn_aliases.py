"""Short names for scikit-learn's clusterers, which keep their default parameters."""

from collections.abc import Mapping
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from kmx.numeric.validation import validate_feature_range
from kmx.records import Floats

# Beyond this ratio of offset to range, distances computed from dot products lose half of their precision.
_MAX_OFFSET_RATIO = 1e4
_EUCLIDEAN_METRICS = ("euclidean", "l2", "sqeuclidean", "minkowski", "rbf", "nearest_neighbors")


class SklearnAlias(NamedTuple):
    path: str
    summary: str


SKLEARN_ALIASES = {
    "gmm": SklearnAlias("sklearn.mixture.GaussianMixture", "A mixture of Gaussians."),
    "spectral": SklearnAlias("sklearn.cluster.SpectralClustering", "Spectral clustering."),
    "dbscan": SklearnAlias("sklearn.cluster.DBSCAN", "Dense regions at one radius, and noise."),
    "hdbscan": SklearnAlias("sklearn.cluster.HDBSCAN", "Dense regions at any radius, and noise."),
    "birch": SklearnAlias("sklearn.cluster.Birch", "Ward's linkage on a tree of subclusters."),
    "minibatch-kmeans": SklearnAlias("sklearn.cluster.MiniBatchKMeans", "k-means on random batches of rows."),
}


def restore_origin(model: Any, origin: Floats) -> None:
    """Adapt the centers and `predict` of `model`, which was fitted on rows relative to `origin`, to absolute rows."""
    if hasattr(model, "predict"):
        predict_relative = copy(model).predict
        model.predict = lambda X: predict_relative(X - origin)
    for name in ("means_", "cluster_centers_"):
        if hasattr(model, name):
            setattr(model, name, getattr(model, name) + origin)


def compute_stable_origin(X: Floats, params: Mapping[str, Any]) -> Floats:
    """Return the offset to subtract from `X` so that scikit-learn's squared distances avoid cancellation."""
    has_coordinates = any(np.ndim(params.get(name, 0)) for name in ("means_init", "init"))
    if params.get("metric", params.get("affinity", "euclidean")) not in _EUCLIDEAN_METRICS or has_coordinates:
        return np.zeros(X.shape[1])
    validate_feature_range(X)
    return np.where(abs(X[0]) > _MAX_OFFSET_RATIO * np.ptp(X, axis=0).max(), X[0], 0.0)
