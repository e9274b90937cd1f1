"""The model that labels new rows, restored from its document. Loading runs no code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kmx.algorithms import list_algorithm_names, load_algorithm_class
from kmx.analysis.features import FeatureFormat, list_feature_formats
from kmx.analysis.fit import map_native_labels
from kmx.analysis.predictors import MixturePredictor, NearestNeighborPredictor, Predictor
from kmx.analysis.prototypes import Prototypes
from kmx.parameters import validate_parameters
from kmx.persistence import model_schema
from kmx.persistence.model_file import read_document, translate_schema_errors
from kmx.persistence.model_schema import ModelDocument, PredictorDocument, ReadingDocument, SummaryDocument
from kmx.persistence.state import load_state, parse_array, restore_state
from kmx.preprocessing import Pipeline
from kmx.readers.arrow_arrays import Mask
from kmx.readers.feature_schema import FeatureSchema
from kmx.records import OUTLIER, Dataset, Floats, Ints

_OUTLIER_RADIUS_FACTOR = 1.5


@dataclass(frozen=True)
class OutlierBoundary:
    """The outlier test for a predictor that has none: the distance from the cluster's centroid."""

    centroids: Floats
    radius: float
    """About the maximum distance of a training row from its centroid."""

    def find_outliers(self, X: Floats, labels: Ints) -> Mask:
        distances = compute_centroid_distances(X, self.centroids, labels)
        return (distances > _OUTLIER_RADIUS_FACTOR * self.radius) & (self.radius > 0)


@dataclass(frozen=True)
class Labeler:
    """A predictor with the cluster that each of its `native_labels` denotes, and the labelers of split clusters."""

    predictor: Predictor
    native_labels: Ints
    splits: Sequence[tuple[Labeler, Ints]] = ()
    """Each with the numbers of its parts, of which the first is that of the divided cluster."""

    def predict_labels(self, X: Floats) -> Ints:
        labels = map_native_labels(self.predictor.predict_validated(X), self.native_labels)
        for labeler, clusters in self.splits:
            if len(rows := np.flatnonzero(labels == clusters[0])):
                labels[rows] = clusters[labeler.predict_labels(X[rows]).clip(0)]
        return labels


@dataclass(frozen=True)
class Model:
    """A restored model document. `persistence.model_schema` describes the fields."""

    columns: FeatureSchema
    reading: ReadingDocument
    imputation_values: dict[str, Floats]
    pipeline: Pipeline
    labeler: Labeler
    descriptions: list[str]
    names: list[str]
    override_hashes: NDArray[np.uint64]
    """The sorted hashes of the training rows that `labeler` mislabels."""
    override_labels: Ints
    outlier_boundary: OutlierBoundary | None
    summary: SummaryDocument | None
    prototypes: Prototypes | None
    """Those of `summary`."""

    @cached_property
    def formats(self) -> list[FeatureFormat]:
        return list_feature_formats(self.columns)


def compute_centroid_distances(X: Floats, centroids: Floats, labels: Ints) -> Floats:
    offsets = X - centroids[labels]
    return np.sqrt(np.einsum("ij,ij->i", offsets, offsets))


def load_model(path: Path) -> Model:
    document = read_document(path)
    with translate_schema_errors(path):
        return restore_model(document)


def restore_model(document: ModelDocument) -> Model:
    """Validate `document` and restore it. The pipeline and predictor are run on one row before any file is read."""
    columns = FeatureSchema.load_fields(document)
    columns.validate_fields()
    pipeline = Pipeline.from_documents(document["preparation"])
    levels = {j: tuple(names) for j, names in enumerate(columns.levels) if names}
    row = Dataset("", np.array([columns.minima]), feature_names=tuple(columns.features), categories=levels)
    with np.errstate(all="ignore"):
        X = np.ascontiguousarray(pipeline.transform(row).X, float)
    if X.ndim != 2 or len(X) != 1 or not np.isfinite(X).all():
        raise ValueError("'preparation' gives a value that is not finite")
    splits = [(_restore_labeler(split, X), np.array(split["clusters"], np.int64)) for split in document["splits"]]
    labeler = replace(_restore_labeler(document, X), splits=splits)
    k, boundary = len(labeler.native_labels), None
    for parts, clusters in splits:
        if not 0 <= clusters[0] < k or clusters[1:].tolist() != list(range(k, k + len(parts.native_labels) - 1)):
            raise ValueError(f"'splits' has the clusters {clusters.tolist()}; expected one below {k}, then new ones")
        k += len(clusters) - 1
    names = [str(name) for name in document["names"]]
    descriptions = [str(description) for description in document["descriptions"]]
    overrides = sorted((int(key, 16), int(label)) for key, label in document["exceptions"].items())
    if not 0 < k == len(descriptions) == len(names) or not all(OUTLIER <= label < k for _, label in overrides):
        raise ValueError("'own_numbers', 'descriptions', 'names' and 'exceptions' disagree on the number of clusters")
    if stored := document["reach"]:
        boundary = OutlierBoundary(**load_state(model_schema.OUTLIER_BOUNDARY, stored, clusters=k, features=X.shape[1]))
    reading, summary, lengths = document["reading"], document["summary"], {"features": len(columns.features)}
    return Model(
        columns,
        {"mixed": bool(reading["mixed"]), "missing": reading["missing"], "decimal": reading["decimal"]},
        {by: parse_array("fills", model_schema.FEATURE_VECTOR, row, lengths) for by, row in document["fills"].items()},
        pipeline,
        labeler,
        descriptions,
        names,
        np.array([row_hash for row_hash, _ in overrides], np.uint64),
        np.array([label for _, label in overrides], np.int64),
        boundary,
        summary,
        _restore_summary(summary, list_feature_formats(columns), k, X.shape[1]) if summary else None,
    )


def _restore_summary(summary: SummaryDocument, formats: list[FeatureFormat], k: int, n_encoded: int) -> Prototypes:
    """Validate `summary` for `k` clusters, and return its prototypes."""
    state = load_state(model_schema.PROTOTYPES, summary["prototypes"], features=n_encoded)
    prototypes = Prototypes(**state, typical_values=np.array(summary["typical_values"], float))
    labels, sizes = prototypes.labels, np.array(summary["sizes"], np.int64)
    checks = [
        prototypes.typical_values.shape == (len(labels), len(formats)),
        not np.isinf(prototypes.typical_values).any(),
        prototypes.variance > 0,
        0 <= labels[0] <= labels[-1] < k and (np.diff(labels) >= 0).all(),
        sizes.shape == (k,) and sizes.min() >= 0 and 0 < sizes.sum() <= summary["n_rows"],
    ]
    for feature, distribution in zip(formats, summary["distributions"], strict=True):
        counts, thresholds = np.array(distribution["counts"], np.int64), np.array(distribution["thresholds"], float)
        checks += [
            counts.shape == ((len(feature.categories),) if feature.categories else thresholds.shape),
            0 <= counts.min(initial=0) <= counts.max(initial=0) <= distribution["n_observed"],
            distribution["n_observed"] <= distribution["n_rows"] > 0,
        ]
    if not all(checks):
        raise ValueError(f"'summary' does not describe {k} clusters and {len(formats)} features")
    return prototypes


def _restore_labeler(document: PredictorDocument, X: Floats) -> Labeler:
    predictor = _restore_predictor(document, X.shape[1])
    predictor.predict_validated(X)
    return Labeler(predictor, np.array([int(label) for label in document["own_numbers"]], np.int64))


def _restore_predictor(document: PredictorDocument, n_features: int) -> Any:
    name, state = document["rule"], document["state"]
    if name != model_schema.NATIVE_PREDICTOR:
        surrogate_class = MixturePredictor if name == model_schema.MIXTURE else NearestNeighborPredictor
        return surrogate_class(**load_state(model_schema.SURROGATE_SCHEMAS[name], state, features=n_features))
    name, params = document["algorithm"], document["parameters"]
    if name not in list_algorithm_names():
        raise ValueError(f"there is no algorithm {name!r}")
    algorithm_class, schema = load_algorithm_class(name), model_schema.ALGORITHM_SCHEMAS[name]
    validate_parameters(algorithm_class, params)
    algorithm = algorithm_class(**params)
    if (pairwise_params := algorithm.tags.pairwise_params) and pairwise_params.items() <= params.items():
        raise ValueError("'parameters' selects a similarity matrix, which cannot label new rows")
    if predictor_class := getattr(algorithm, "predictor_class", None):
        return predictor_class(**load_state(schema, state, features=n_features))
    restore_state(algorithm, schema, state, features=n_features)
    return algorithm
