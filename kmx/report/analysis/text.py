"""The sentences that summarize an analysis: title, verdict, advice and the reason for k."""

import shlex
from typing import TYPE_CHECKING

import numpy as np

from kmx.formatting.phrases import format_count, format_list, quote_text
from kmx.report.analysis.values import format_percent, format_trait

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis

_MIN_DOMINANT_DEVIATION_RATIO = 3
_MAX_SUMMARY_CLUSTERS = 12
_STRUCTURE_SENTENCES = {
    "separate": "Low-density regions separate the clusters. ",
    "overlapping": "The clusters overlap. ",
    "none": "The rows show no more cluster structure than random data. ",
    None: "",
}


def format_title(analysis: Analysis) -> str:
    n_clusters, n_rows = analysis.clustering.n_clusters, len(analysis.clustering.labels)
    return f"{analysis.file.table.source}: {format_count(n_clusters, 'cluster')} in {format_count(n_rows, 'row')}"


def format_verdict(analysis: Analysis) -> str:
    return {"none": "No clusters", "unchecked": "Not checked"}.get(analysis.verdict, f"A {analysis.verdict} clustering")


def format_summary(analysis: Analysis) -> str:
    """Format `analysis` as plain text: its verdict, its advice and one line for each of the largest clusters."""
    lines = [format_title(analysis), f"{format_verdict(analysis)}. {explain_verdict(analysis)}", *list_advice(analysis)]
    for profile in analysis.profiles.clusters[:_MAX_SUMMARY_CLUSTERS]:
        traits = ", ".join([*profile.keywords, *map(format_trait, profile.traits[:3])]) or profile.description
        name = f" ({profile.name})" if profile.name else ""
        lines.append(f"  {profile.cluster}{name}: {profile.size:,} rows; {traits}")
    return "\n".join([*lines, *(["  ..."] if analysis.clustering.n_clusters > _MAX_SUMMARY_CLUSTERS else [])])


def explain_verdict(analysis: Analysis) -> str:
    """Return the sentences that justify the verdict of `analysis`."""
    validation, k = analysis.validation, analysis.clustering.n_clusters
    if k < 2:
        is_self_assessed = analysis.clustering.assessor is not None
        finding = "All rows are outliers." if k == 0 else "All clustered rows are in one cluster."
        if is_self_assessed and validation.structure == "none":
            finding = _STRUCTURE_SENTENCES["none"].strip()
        if not validation.suggested_k:
            return finding
        options = f"-k {validation.suggested_k}{'' if is_self_assessed else ' without -a'}"
        return f"{finding} If you need clusters, {options} is the best partition."
    structure = _STRUCTURE_SENTENCES.get(validation.structure, "")
    if stability := validation.stability:
        score = f"agreement {stability.overall:.2f} of 1"
        # The overall score is dominated by the large clusters.
        subject = (
            "As a whole, the clustering is"
            if stability.unstable_clusters and stability.rating != "unstable"
            else "The clusters are"
        )
        return f"{structure}{subject} {stability.rating} under resampling ({score})."
    return f"{structure}Stability: {validation.stability_skip_reason}."


def list_advice(analysis: Analysis) -> list[str]:
    """Return the caveats of `analysis`: a dominant feature, instability, and other clear levels."""
    texts = _describe_dominant_feature(analysis), _describe_instability(analysis), _describe_other_levels(analysis)
    return [text for text in texts if text]


def _describe_other_levels(analysis: Analysis) -> str:
    k = analysis.clustering.n_clusters
    levels = [
        f"a {'finer' if other > k else 'coarser'} level (-k {other})" for other in analysis.validation.other_levels
    ]
    subject = "The clusters are also" if analysis.verdict == "clear" else "The clusters are"
    return f"{subject} clear at {' and at '.join(levels)}." if levels else ""


def _describe_dominant_feature(analysis: Analysis) -> str:
    if (dominant := analysis.profiles.dominant_feature) is None:
        return ""
    clustering, variable, accuracy = analysis.clustering, dominant.variable, format_percent(dominant.accuracy)
    finding = (
        f"{quote_text(variable.name)} alone explains the split: it predicts the cluster of {accuracy} of the rows."
    )
    if alternatives := [quote_text(alternative.name) for alternative in dominant.alternatives]:
        return f"{finding} So {'do' if alternatives[1:] else 'does'} {' and '.join(alternatives)}."
    if clustering.request.scale == "none" and not variable.levels:
        deviations = np.sort(clustering.preprocessed.dataset.X[clustering.preprocessed.row_order[:2000]].std(axis=0))
        if len(deviations) > 1 and np.nanstd(variable.values) > _MIN_DOMINANT_DEVIATION_RATIO * deviations[-2]:
            return f"{finding} Its variance dominates the other columns; --scale auto standardizes them."
    # Recovering a discrete column is uninformative, whereas a continuous one may be the real structure.
    if variable.levels or len(np.unique(variable.values[:10_000])) <= clustering.n_clusters + 1:
        return f"{finding} To cluster on the other columns, add --ignore {shlex.quote(variable.name)}."
    return finding


def _describe_instability(analysis: Analysis) -> str:
    validation, stability = analysis.validation, analysis.validation.stability
    if stability is None:
        return ""
    if stability.rating == "unstable":
        stable = [candidate for candidate in validation.k_table if candidate.is_stable]
        best = max(stable, key=lambda candidate: candidate.silhouette or 0, default=None)
        if any(candidate.k == analysis.clustering.n_clusters for candidate in stable):
            k = analysis.clustering.n_clusters
            return f"Another sample may give another number of clusters; with -k {k} these ones are stable."
        finding = "Another sample or seed may give different clusters."
        # Otherwise the k table describes the default algorithm, which -k alone would not select.
        is_reproducible = validation.can_repartition or analysis.clustering.request.k_range
        return f"{finding} The clustering with -k {best.k} is stable." if best and is_reproducible else finding
    if unstable := list(map(str, stability.unstable_clusters)):
        subject = f"Clusters {format_list(unstable)} are" if unstable[1:] else f"Cluster {unstable[0]} is"
        return f"{subject} unstable under resampling."
    return ""


def explain_k(analysis: Analysis) -> str:
    """Return the reason for the number of clusters in `analysis`."""
    clustering, validation = analysis.clustering, analysis.validation
    request, k = clustering.request, clustering.n_clusters
    if clustering.splits:
        return f"--split divided {format_count(len(clustering.native_labels), 'cluster')} into {k}."
    if validation.searched is not None and request.k_range:
        is_filtered = len({candidate.is_fairly_stable for candidate in validation.searched}) > 1
        partitions = f"{'stable ' if is_filtered else ''}partitions into {request.k_range[0]} to {request.k_range[1]}"
        return f"Of the {partitions} clusters, {k} has the best silhouette."
    if clustering.assessor is not None:
        sentences = (
            clustering.assessor.reason_,
            _compare_with_best_silhouette(analysis),
            _explain_table_stability(analysis),
        )
        return " ".join(filter(None, sentences))
    if validation.is_k_fixed:
        is_requested = clustering.method.count_parameter in request.method.params
        cause = "was requested" if is_requested else "follows from the classes or the initial centers"
        return f"k = {k} {cause}. To compare other values, give a range such as -k 2-10."
    finding = f"{clustering.algorithm} found {format_count(k, 'cluster')} by its own criterion."
    is_reference_table = len(validation.k_table) > 1 and not validation.can_repartition
    return f"{finding} The other partitions are auto's." if is_reference_table else finding


def _explain_table_stability(analysis: Analysis) -> str:
    """Explain why the stability in the k table of `analysis` differs from that of the verdict, if it does."""
    k, stability = analysis.clustering.n_clusters, analysis.validation.stability
    in_table = next((candidate.stability for candidate in analysis.k_table if candidate.k == k), None)
    if stability is None or in_table is None or abs(in_table - stability.overall) < 0.05:
        return ""
    return "The table's stability holds k fixed; the verdict's selects it anew."


def _compare_with_best_silhouette(analysis: Analysis) -> str:
    """Explain why the k with the best silhouette in the k table of `analysis` was or was not selected."""
    candidates, k = analysis.k_table, analysis.clustering.n_clusters
    selected = next((candidate for candidate in candidates if candidate.k == k), None)
    best = max(candidates, key=lambda candidate: candidate.silhouette or -1, default=None)
    if not selected or not best or selected.silhouette is None or best.silhouette is None:
        return ""
    if best is selected:
        return f"The silhouette is best at {k}."
    if best.silhouette - selected.silhouette < 0.02:
        return "No other k has a clearly better silhouette."
    if analysis.validation.structure == "separate":
        return f"The silhouette is best at {best.k}, but it favors convex clusters and ignores density."
    if (best.stability or 0) < (selected.stability or 0) - 0.1:
        return f"The silhouette is best at {best.k}, which is less stable."
    return f"The silhouette is best at {best.k}, so consider -k {best.k} too."
