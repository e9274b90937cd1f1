"""Building the model document of an analysis. Unless it says `holds_rows`, it exposes no row's values."""

from dataclasses import replace
from typing import cast

import numpy as np

from kmx import __version__
from kmx.analysis import model_disclosure
from kmx.analysis.analysis import Analysis
from kmx.analysis.capabilities import OutlierDetector
from kmx.analysis.drift import MAX_SUMMARY_ROWS, summarize_distributions
from kmx.analysis.features import list_feature_formats
from kmx.analysis.fit import Clustering, PreprocessedData, preprocess_file
from kmx.analysis.model import Labeler, OutlierBoundary, compute_centroid_distances
from kmx.analysis.predictors import NearestNeighborPredictor, select_surrogate
from kmx.analysis.prototypes import Prototypes, fit_prototypes
from kmx.errors import KmxError
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.disclosure import MIN_DISCLOSED_SIZE
from kmx.numeric.sampling import group_by_cluster, hash_rows, sample_evenly
from kmx.persistence import model_schema
from kmx.persistence.json_schema import to_json_value
from kmx.persistence.model_schema import ModelDocument, PredictorDocument, SummaryDocument
from kmx.persistence.state import dump_state
from kmx.preprocessing import Pipeline
from kmx.preprocessing.fill import Imputer, impute_missing
from kmx.readers.feature_schema import FeatureSchema
from kmx.records import OUTLIER, Floats, Ints

_MIN_APPROXIMATE_ACCURACY = 0.995


def build_model_document(analysis: Analysis) -> ModelDocument:
    """Return the model that gives each training row its cluster.

    If that holds rows although `analysis` withholds them, return an approximation that does not.
    """
    clustering, file = analysis.clustering, analysis.file
    if not clustering.n_clusters or file.dataset.pairwise:
        cause = "A similarity matrix has no coordinates" if file.dataset.pairwise else "No cluster was found"
        raise KmxError(f"{cause}, so there is no model to save.")
    document = _build_exact_document(analysis)
    return _build_approximate_document(analysis) if document["holds_rows"] and not analysis.show_rows else document


def _build_exact_document(analysis: Analysis) -> ModelDocument:
    clustering, dataset, labels = analysis.clustering, analysis.file.dataset, analysis.clustering.labels
    predictor, labeler, holds_rows = _export_predictor(clustering.unsplit)
    splits = [(split.clusters, *_export_predictor(split.parts)) for split in clustering.splits]
    labeler = replace(labeler, splits=[(parts, clusters) for clusters, _, parts, _ in splits])
    mislabeled = np.flatnonzero(labeler.predict_labels(clustering.preprocessed.dataset.X) != labels)
    hashes, first_indices = np.unique(hash_rows(dataset.X[mislabeled]), return_index=True)
    schema = analysis.file.build_feature_schema()
    prototypes = fit_prototypes(
        clustering.preprocessed.dataset.X, dataset.X, clustering.members, list_feature_formats(schema)
    )
    document = _build_document(analysis, clustering.preprocessed, labels, schema, prototypes, predictor)
    document["splits"] = [{**parts, "clusters": clusters.tolist()} for clusters, parts, _, _ in splits]
    exceptions = zip(map("{:016x}".format, hashes), labels[mislabeled[first_indices]].tolist(), strict=True)
    document["exceptions"] = dict(exceptions)
    if not isinstance(labeler.predictor, OutlierDetector):
        document["reach"] = _export_outlier_boundary(clustering.preprocessed.dataset.X, labels, clustering.n_clusters)
    document["holds_rows"] = (
        holds_rows
        or any(split[-1] for split in splits)
        # A row's values can be found from its hash by trying likely ones.
        or bool(len(mislabeled))
        or any(0 < len(rows) < MIN_DISCLOSED_SIZE for rows in clustering.strata)
        or model_disclosure.are_sums_disclosive(dataset, is_grouped=schema.grouping is not None)
        or model_disclosure.contains_extreme_values(document["preparation"], dataset)
    )
    if document["holds_rows"]:
        return document
    rare_levels = model_disclosure.find_rare_levels(dataset)
    redacted = model_disclosure.redact_document(document, schema, dataset.X, rare_levels)
    if _reproduces_labels(redacted, labeler, clustering, model_disclosure.mask_levels(dataset.X, rare_levels)):
        return redacted
    document["holds_rows"] = True
    return document


def _reproduces_labels(document: ModelDocument, labeler: Labeler, clustering: Clustering, values: Floats) -> bool:
    """Return whether `document` labels the redacted `values` as `clustering` does."""
    # Redaction changes only the imputation and the center of the robust scaling.
    is_robust = any(step["step"] == "robust" for step in document["preparation"])
    if not len(rows := np.flatnonzero(np.isnan(values).any(axis=1) | is_robust)):
        return True
    dataset = replace(clustering.file.dataset, X=values[rows], y=None)
    if (missing := document["reading"]["missing"]) in document["fills"]:
        dataset = impute_missing(dataset, np.array(document["fills"][missing]))
    X = np.ascontiguousarray(Pipeline.from_documents(document["preparation"]).transform(dataset).X)
    return np.array_equal(labeler.predict_labels(X), clustering.labels[rows])


def _build_approximate_document(analysis: Analysis) -> ModelDocument:
    """Return a nearest-prototype model that is fitted on coarsened rows, without those of small clusters."""
    clustering, file, k = analysis.clustering, analysis.file, analysis.clustering.n_clusters
    members = [rows if len(rows) >= MIN_DISCLOSED_SIZE else rows[:0] for rows in clustering.members]
    if not any(map(len, members)):
        problem = f"Every cluster has fewer than {MIN_DISCLOSED_SIZE} rows, so any model would hold rows."
        raise KmxError(problem, "Remove --no-rows or --save-model.")
    rows, labels = np.concatenate(members), np.repeat(np.arange(k), list(map(len, members)))
    rare_levels = model_disclosure.find_rare_levels(replace(file.dataset, X=file.dataset.X[rows]))
    dataset = model_disclosure.coarsen_dataset(file.dataset, members, rare_levels)
    coarse_file = replace(file, dataset=dataset)
    preprocessed, schema = preprocess_file(coarse_file, clustering.request), coarse_file.build_feature_schema()
    X, groups = preprocessed.dataset.X, group_by_cluster(np.arange(len(labels)), labels, k)
    prototypes = fit_prototypes(X, dataset.X, groups, list_feature_formats(schema), _MIN_APPROXIMATE_ACCURACY)
    surrogate = NearestNeighborPredictor(prototypes.points, prototypes.labels)
    predictor: PredictorDocument = {
        "algorithm": clustering.algorithm,
        "parameters": {},
        "rule": model_schema.NEAREST_CENTER,
        "state": dump_state(surrogate, model_schema.SURROGATE_SCHEMAS[model_schema.NEAREST_CENTER]),
        "own_numbers": list(range(k)),
    }
    document = _build_document(analysis, preprocessed, labels, schema, prototypes, predictor)
    document["reach"] = _export_outlier_boundary(X, labels, k)
    document = model_disclosure.redact_document(document, schema, dataset.X, rare_levels)
    masked = replace(file.dataset, X=model_disclosure.mask_levels(file.dataset.X, rare_levels))
    predicted = surrogate.predict_validated(np.ascontiguousarray(preprocessed.pipeline.transform(masked).X))
    document["agreement"] = float(np.mean(predicted == clustering.labels))
    return document


def _export_predictor(clustering: Clustering) -> tuple[PredictorDocument, Labeler, bool]:
    """Return the document and the labeler of `clustering`, and whether they contain training rows."""
    model = clustering.fit.model
    is_native = clustering.method.is_builtin and clustering.algorithm in model_schema.ALGORITHM_SCHEMAS
    if is_native:
        name, predictor = model_schema.NATIVE_PREDICTOR, getattr(model, "predictor_", model)
        schema, native_labels = model_schema.ALGORITHM_SCHEMAS[clustering.algorithm], clustering.native_labels
        contains_rows = bool(getattr(model, "holds_rows_", model.tags.state_contains_rows))
    else:
        name, predictor = select_surrogate(clustering)
        schema, native_labels = model_schema.SURROGATE_SCHEMAS[name], np.arange(clustering.n_clusters)
        contains_rows = name == model_schema.NEAREST_ROW
    document: PredictorDocument = {
        "algorithm": clustering.algorithm,
        "parameters": dict(clustering.method.params) if is_native else {},
        "rule": name,
        "state": dump_state(predictor, schema),
        "own_numbers": native_labels.tolist(),
    }
    # Initial centers are often rows.
    has_given_centers = np.ndim(document["parameters"].get("init", "")) == 2
    return document, Labeler(predictor, native_labels), contains_rows or has_given_centers


def _build_document(
    analysis: Analysis,
    preprocessed: PreprocessedData,
    labels: Ints,
    schema: FeatureSchema,
    prototypes: Prototypes,
    predictor: PredictorDocument,
) -> ModelDocument:
    """Return the document of `predictor` for the rows `preprocessed`, without splits, exceptions or a boundary."""
    clustering, dataset, options = analysis.clustering, preprocessed.file.dataset, analysis.file.options
    imputers = Imputer("mean"), Imputer("median")
    for imputer in imputers:
        imputer.fit(dataset)
    sample = dataset.X[sample_evenly(preprocessed.row_order, MAX_SUMMARY_ROWS)]
    summary: SummaryDocument = {
        "n_rows": len(labels),
        "sizes": np.bincount(labels + 1, minlength=clustering.n_clusters + 1)[1:].tolist(),
        "prototypes": dump_state(prototypes, model_schema.PROTOTYPES),
        "typical_values": to_json_value(prototypes.typical_values),
        "distributions": summarize_distributions(sample, list_feature_formats(schema)),
    }
    document: ModelDocument = {
        "format": model_schema.FORMAT,
        "version": model_schema.VERSION,
        "kmx": __version__,
        "converged": clustering.fit.outcome.converged,
        "holds_rows": False,
        "agreement": 1.0,
        "descriptions": _list_descriptions(analysis),
        "names": clustering.names,
        "reading": {
            "mixed": clustering.request.uses_mixed_features,
            "missing": options.missing,
            "decimal": options.decimal,
        },
        "fills": {imputer.by: imputer.statistics_.tolist() for imputer in imputers},
        "preparation": preprocessed.pipeline.to_documents(),
        **predictor,
        "splits": [],
        "exceptions": {},
        "reach": None,
        "summary": summary,
    }
    return cast(ModelDocument, document | schema.dump_fields())


def _list_descriptions(analysis: Analysis) -> list[str]:
    """Return each cluster's description, without the keywords of only a few rows, which could identify them."""
    has_keywords = any(profile.keywords for profile in analysis.profiles.clusters)
    return [
        profile.description for profile in (analysis.withhold_rows() if has_keywords else analysis).profiles.clusters
    ]


def _export_outlier_boundary(X: Floats, labels: Ints, n_clusters: int) -> dict[str, object]:
    centroids = np.nan_to_num(compute_cluster_means(X, labels, n_clusters))
    distances = compute_centroid_distances(X, centroids, labels)[labels != OUTLIER]
    # The exact maximum would locate the most distant row, so it is rounded up to a power of √2.
    radius = 2 ** (np.ceil(2 * np.log2(distances.max())) / 2) if distances.any() else 0
    return dump_state(OutlierBoundary(centroids, float(radius)), model_schema.OUTLIER_BOUNDARY)
