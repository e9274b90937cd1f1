"""Building the objects that `--json` prints, as `persistence.json_schema` defines them."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from kmx.analysis.analysis import Analysis
from kmx.analysis.fit import SILHOUETTE_SAMPLE_SIZE
from kmx.analysis.profiles.profiler import Profile
from kmx.analysis.profiles.statistics import Breakdown
from kmx.analysis.profiles.traits import Trait
from kmx.numeric.centroids import compute_cluster_means
from kmx.numeric.disclosure import withhold_values
from kmx.persistence import json_schema
from kmx.readers.arrow_arrays import Mask
from kmx.readers.loaded_file import LoadedFile
from kmx.records import OUTLIER, Floats, Ints, count_cluster_sizes
from kmx.report.analysis.text import explain_k, list_advice
from kmx.report.analysis.values import format_statistic

if TYPE_CHECKING:
    from kmx.analysis.assignment import Assignment
    from kmx.analysis.drift import Drift
    from kmx.analysis.explanation import Explanation


def build_clustering_json(analysis: Analysis) -> dict[str, Any]:
    clustering, validation, file, scores = analysis.clustering, analysis.validation, analysis.file, analysis.scores
    outcome, stability, dominant = clustering.fit.outcome, validation.stability, analysis.profiles.dominant_feature
    curve, confidence, k = outcome.diagnostics.curves.get("k"), validation.confidence, clustering.n_clusters
    rules = analysis.rules
    output: json_schema.ClusteringJson = {
        **_build_labels_json(file, clustering.labels, clustering.is_outlier, k, analysis.notes),
        "label": file.roles.label.name if file.roles.label else None,
        "classes": file.dataset.class_names if analysis.show_rows else _list_disclosed_classes(analysis),
        "left_out": [{"column": column.name, "reason": reason} for column, reason in file.roles.excluded.items()],
        "column_types": {name: column_type.name for name, column_type in file.column_types.items()},
        "scale": clustering.request.scale,
        "preparation": clustering.preprocessed.pipeline.descriptions,
        "algorithm": clustering.method.code.use,
        "parameters": dict(clustering.method.params),
        "seed": clustering.request.seed,
        "converged": outcome.converged,
        "iterations": outcome.iterations,
        "verdict": analysis.verdict,
        "structure": validation.structure,
        "stability": {
            "overall": stability.overall if stability else None,
            "clusters": stability.clusters if stability else [None] * k,
            "verdict": stability.rating if stability else validation.stability_skip_reason,
        },
        "profiles": [_build_profile_json(analysis, profile) for profile in analysis.profiles.clusters],
        "breakdown": [
            {**_build_statistic_json(breakdown), "role": breakdown.variable.role, "values": breakdown.values}
            for breakdown in analysis.profiles.breakdowns
        ],
        "explained_by": dominant.variable.name if dominant else None,
        "k_table": [
            {
                "k": candidate.k,
                "score": candidate.score,
                "silhouette": candidate.silhouette,
                "sse": candidate.sse,
                "stability": candidate.stability,
                "smallest_cluster": candidate.smallest_cluster,
                "chosen": candidate.k == k,
            }
            for candidate in analysis.k_table
        ],
        "k_reason": explain_k(analysis),
        "best_division": validation.suggested_k,
        "facts": outcome.diagnostics.facts,
        "k_curve": {"measure": curve.y_label, "k": curve.x, "values": curve.y} if curve else None,
        "centers": clustering.centers,
        "exemplars": None if clustering.exemplars is None else _to_table_indices(file, clustering.exemplars),
        "metrics": {name: None if isinstance(value, str) else value for name, value in scores.items()},
        "undefined_metrics": {name: value for name, value in scores.items() if isinstance(value, str)},
        "sampled_metrics": {"silhouette": SILHOUETTE_SAMPLE_SIZE} if clustering.is_silhouette_sampled else {},
        "advice": list_advice(analysis),
        "confidence": None if confidence is None else confidence.round(3),
        "names": clustering.names,
        "splits": [{"cluster": split.cluster, "parts": split.clusters} for split in clustering.splits],
        "rules": [
            {"cluster": rule.cluster, "text": rule.text, "n_rows": rule.n_rows, "precision": rule.precision}
            for rule in (rules.rules if rules else ())
        ],
        "rules_accuracy": rules.accuracy if rules else None,
        "rules_labels": rules.labels if rules else None,
    }
    if not analysis.show_rows:
        output["centers"], output["exemplars"] = _list_disclosed_centers(analysis), None
        output["facts"], output["k_curve"] = {}, None
    return json_schema.to_json_value(output)


def _list_disclosed_classes(analysis: Analysis) -> list[str]:
    return sorted(row.level or "" for row in analysis.profiles.breakdowns if row.variable.role == "class")


def _list_disclosed_centers(analysis: Analysis) -> Floats | None:
    """Return the cluster means of `analysis`, with NaN for each that could expose a row."""
    clustering, dataset, strata = analysis.clustering, analysis.file.dataset, analysis.clustering.strata
    if dataset.pairwise:
        return None
    X = np.column_stack([withhold_values(column, strata, is_categorical=False) for column in dataset.X.T])
    X[:, [j for j in range(X.shape[1]) if j in dataset.categories]] = np.nan
    return compute_cluster_means(X, clustering.labels, clustering.n_clusters)


def build_assignment_json(assignment: Assignment) -> dict[str, Any]:
    file, model = assignment.file, assignment.model
    k, notes = len(model.names), [*(shift.text for shift in assignment.drift.columns), *file.dataset.notes]
    output: json_schema.AssignmentJson = {
        "drift": build_drift_json(assignment.drift),
        **_build_labels_json(file, assignment.labels, assignment.is_outlier, k, notes),
        "features": model.columns.features,
        "descriptions": model.descriptions,
        "names": model.names,
        "confidence": assignment.confidence,
        "filled_rows": _to_table_indices(file, assignment.is_imputed.any(axis=1)),
        "unseen_rows": _to_table_indices(file, assignment.is_unseen.any(axis=1)),
    }
    return json_schema.to_json_value(output)


def build_drift_json(drift: Drift) -> json_schema.DriftJson:
    output: json_schema.DriftJson = {
        "columns": {
            shift.column: {"shift": shift.shift, "factor": shift.factor, "description": shift.text}
            for shift in drift.columns
        },
        "shares": {"old": drift.old_shares, "new": drift.new_shares},
        "shares_shifted": drift.have_shares_shifted,
    }
    return json_schema.to_json_value(output)


def build_explanation_json(explanation: Explanation, names: list[str]) -> dict[str, Any]:
    output: json_schema.ExplanationJson = {
        "row": explanation.row,
        "cluster": explanation.cluster,
        "name": None if explanation.cluster == OUTLIER else names[explanation.cluster] or None,
        "next_cluster": explanation.next_cluster,
        "confidence": explanation.confidence,
        "unusual": explanation.is_outlier,
        "columns": [cast(json_schema.ReasonJson, asdict(reason)) for reason in explanation.reasons],
        "sentences": explanation.sentences,
    }
    return json_schema.to_json_value(output)


def _build_labels_json(
    file: LoadedFile, labels: Ints, is_outlier: Mask, n_clusters: int, notes: list[str]
) -> json_schema.LabelsJson:
    sizes = count_cluster_sizes(labels)
    return {
        "source": file.table.source,
        "n_rows": len(labels),
        "dropped_rows": np.flatnonzero(~file.row_mask),
        "features": file.dataset.feature_names,
        "n_clusters": n_clusters,
        "clusters": list(sizes),
        "sizes": list(sizes.values()),
        "n_outliers": int(np.count_nonzero(labels == OUTLIER)),
        "notes": notes,
        "unusual_rows": _to_table_indices(file, is_outlier),
        "labels": labels,
    }


def _to_table_indices(file: LoadedFile, rows: Ints | Mask | list[int]) -> Ints:
    """Convert `rows`, which select among the clustered rows, to indices among all rows of `file`."""
    return np.flatnonzero(file.row_mask)[rows]


def _build_profile_json(analysis: Analysis, profile: Profile) -> json_schema.ProfileJson:
    stability = analysis.validation.stability
    return {
        "cluster": profile.cluster,
        "name": profile.name or None,
        "size": profile.size,
        "share": profile.fraction,
        "description": profile.description,
        "stability": stability.clusters[profile.cluster] if stability else None,
        "columns": [_build_trait_json(trait) for trait in profile.traits],
        "other_columns": [_build_trait_json(trait) for trait in profile.other_traits],
        "typical_rows": _to_table_indices(analysis.file, profile.typical_rows),
        "typical_names": analysis.file.get_row_names(profile.typical_rows),
        "keywords": profile.keywords,
        "typical_texts": profile.typical_texts,
    }


def _build_trait_json(trait: Trait) -> json_schema.TraitJson:
    text = format_statistic(trait.breakdown, trait.value)
    return {**_build_statistic_json(trait.breakdown), "words": trait.phrase, "value": trait.value, "text": text}


def _build_statistic_json(breakdown: Breakdown) -> json_schema.StatisticJson:
    return {
        "column": breakdown.variable.name,
        "level": breakdown.level,
        "statistic": breakdown.statistic,
        "overall": breakdown.overall,
    }
