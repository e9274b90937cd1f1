"""The tables of an analysis, shared by the terminal, the HTML page, the workbook and the DataFrames."""

import math
from typing import TYPE_CHECKING

from kmx.report.analysis.facts import build_facts
from kmx.report.analysis.text import explain_k, explain_verdict, format_title, format_verdict, list_advice
from kmx.report.analysis.values import format_score, format_trait
from kmx.report.records import Sheet

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis
    from kmx.analysis.validation.k_selection import KCandidate

K_HEADINGS = ("silhouette", "squared error", "stability", "smallest")
_MAX_WORKBOOK_CLUSTERS = 1000


def format_k_candidate(candidate: KCandidate, *, compact: bool = False) -> list[str]:
    """Format `candidate` as one text per entry of `K_HEADINGS`. `compact` abbreviates a large squared error."""
    if (sse := candidate.sse) is None:
        sse_text = "–"
    else:
        sse_text = f"{sse:.0f}" if 100 <= sse < (1e5 if compact else 1e9) else f"{sse:#.3g}".replace("e+0", "e")
    silhouette, stability = format_score(candidate.silhouette), format_score(candidate.stability)
    return [silhouette, sse_text, stability, f"{candidate.smallest_cluster:,}"]


def build_profile_sheet(analysis: Analysis) -> Sheet:
    stability = analysis.validation.stability
    sheet: Sheet = [["cluster", "size", "share", "stability", "description", "traits", "typical_rows"]]
    for profile in analysis.profiles.clusters:
        traits = "; ".join(map(format_trait, (*profile.traits, *profile.other_traits)))
        jaccard = stability.clusters[profile.cluster] if stability else math.nan
        typical_names = ", ".join(analysis.file.get_row_names(profile.typical_rows))
        sheet.append(
            [profile.cluster, profile.size, profile.fraction, jaccard, profile.description, traits, typical_names]
        )
    if any(profile.keywords for profile in analysis.profiles.clusters):
        sheet[0] += ["keywords", "typical_texts"]
        for row, profile in zip(sheet[1:], analysis.profiles.clusters, strict=True):
            row += [", ".join(profile.keywords), " | ".join(profile.typical_texts)]
    if any(names := analysis.clustering.names):
        for row, name in zip(sheet, ["name", *names], strict=True):
            row.insert(1, name)
    return sheet


def build_breakdown_sheet(analysis: Analysis, max_clusters: int | None = None) -> Sheet:
    sheet: Sheet = [["column", "role", "statistic", "overall", *range(analysis.clustering.n_clusters)[:max_clusters]]]
    for row in analysis.profiles.breakdowns:
        sheet.append([row.name, row.variable.role, row.statistic, row.overall, *row.values[:max_clusters]])
    return sheet


def build_k_sheet(analysis: Analysis) -> Sheet:
    sheet: Sheet = [["k", "silhouette", "sse", "stability", "smallest_cluster", "chosen", "score"]]
    for row in analysis.k_table:
        is_chosen = row.k == analysis.clustering.n_clusters
        sheet.append([row.k, row.silhouette, row.sse, row.stability, row.smallest_cluster, is_chosen, row.score])
    return sheet


def build_workbook_sheets(analysis: Analysis) -> dict[str, Sheet]:
    """Return the sheets of `analysis` that follow the rows in a workbook, by name."""
    breakdown = build_breakdown_sheet(analysis, _MAX_WORKBOOK_CLUSTERS)
    breakdown[0][4:] = [f"cluster {cluster}" for cluster in breakdown[0][4:]]
    return {
        "Profiles": build_profile_sheet(analysis),
        "Breakdown": breakdown,
        "Choice of k": build_k_sheet(analysis),
        "Method": [
            ["Result", format_title(analysis)],
            ["Verdict", f"{format_verdict(analysis)}. {explain_verdict(analysis)}"],
            *(["Advice", sentence] for sentence in list_advice(analysis)),
            ["Choice of k", explain_k(analysis)],
            *map(list, build_facts(analysis, full=True).items()),
            *(["Note", note] for note in analysis.notes),
        ],
    }
