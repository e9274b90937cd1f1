"""Surrogate predictors, which label new rows for an external clusterer without running its code."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from kmx.analysis.fit import Clustering
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.mixture import predict_mixture
from kmx.numeric.neighbors import find_nearest_neighbors
from kmx.numeric.sampling import hash_rows, sample_stratified
from kmx.persistence.model_schema import MIXTURE, NEAREST_CENTER, NEAREST_ROW
from kmx.records import Floats, Ints

_MIN_ACCURACY = 0.99
_MAX_PROTOTYPES = 10_000
_MAX_PROTOTYPE_VALUES = 1_000_000
_MIN_PROTOTYPES_PER_CLUSTER = 10


class Predictor(Protocol):
    def predict_validated(self, X: Floats) -> Ints:
        """Return the label of each preprocessed row of `X`."""


@dataclass(frozen=True)
class NearestNeighborPredictor:
    """Predicts the label of the nearest prototype."""

    prototypes: Floats
    labels: Ints

    def predict_validated(self, X: Floats) -> Ints:
        # Centering on a prototype avoids cancellation when the data has a large offset.
        origin = self.prototypes[0]
        return self.labels[find_nearest_neighbors(X - origin, self.prototypes - origin, 1)[1][:, 0]]


@dataclass(frozen=True)
class MixturePredictor:
    """Predicts the Gaussian component with the highest posterior probability."""

    weights: Floats
    means: Floats
    precision_factors: Floats
    """The Cholesky factor of each component's precision matrix, or only its diagonal."""

    def __post_init__(self) -> None:
        shapes = self.means.shape, (*self.means.shape, self.means.shape[1])
        if self.precision_factors.shape not in shapes:
            raise ValueError(f"'roots' has shape {self.precision_factors.shape}; expected {shapes[0]} or {shapes[1]}")

    def predict_validated(self, X: Floats) -> Ints:
        factors = self.precision_factors
        diagonals = factors.diagonal(axis1=1, axis2=2) if factors.ndim == 3 else factors
        return predict_mixture(X, np.log(self.weights) + np.log(diagonals).sum(axis=1), self.means, factors)


def select_surrogate(clustering: Clustering) -> tuple[str, Predictor]:
    """Return the name and instance of the first surrogate that reproduces the labels of `clustering`.

    The last resort is the nearest neighbor in a stratified sample of the rows.
    """
    X, labels = clustering.preprocessed.dataset.X, clustering.labels
    for name, predictor in _iterate_parametric_surrogates(clustering):
        if np.mean(predictor.predict_validated(X) == labels) >= _MIN_ACCURACY:
            return name, predictor
    n_prototypes = min(_MAX_PROTOTYPES, _MAX_PROTOTYPE_VALUES // X.shape[1])
    rows = np.concatenate(sample_stratified(clustering.strata, n_prototypes, _MIN_PROTOTYPES_PER_CLUSTER))
    return NEAREST_ROW, NearestNeighborPredictor(X[rows], labels[rows])


def _iterate_parametric_surrogates(clustering: Clustering) -> Iterator[tuple[str, Predictor]]:
    """Yield the mixture and the centers of the model in `clustering`, if it has them, and then the cluster means."""
    model, native_labels, labels = clustering.fit.model, clustering.native_labels, np.arange(clustering.n_clusters)
    X, centers = clustering.preprocessed.dataset.X, clustering.fit.outcome.centers
    if centers is not None and native_labels.max() < len(centers):
        if hasattr(model, "precisions_cholesky_") and hasattr(model, "covariance_type"):
            weights, factors = np.asarray(model.weights_), np.asarray(model.precisions_cholesky_)
            if model.covariance_type == "tied":
                factors = np.tile(factors, (len(centers), 1, 1))
            elif model.covariance_type == "spherical":
                factors = np.tile(factors[:, None], X.shape[1])
            yield MIXTURE, MixturePredictor(weights[native_labels], centers[native_labels], factors[native_labels])
        # Exemplars are training rows, which the model has to disclose.
        has_exemplars = np.isin(hash_rows(centers), hash_rows(X)).any()
        yield NEAREST_ROW if has_exemplars else NEAREST_CENTER, NearestNeighborPredictor(centers[native_labels], labels)
    yield NEAREST_CENTER, NearestNeighborPredictor(compute_cluster_means(X, clustering.labels, len(labels)), labels)
