"""The inputs, method and scores of an analysis as labeled text, for the terminal, the HTML page and the workbook."""

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kmx.column_types import NUMERIC
from kmx.formatting.phrases import collapse_components, format_count, format_list, quote_text
from kmx.metrics.scoring import describe_noise_handling
from kmx.records import OUTLIER

if TYPE_CHECKING:
    from kmx.analysis.analysis import Analysis
    from kmx.analysis.fit import Clustering, Split
    from kmx.readers.loaded_file import LoadedFile

_LINE_WIDTH = 58


def build_facts(analysis: Analysis, *, full: bool, show_rows: bool = True) -> dict[str, str]:
    """Return the text under each heading, shortened unless `full`. Without `show_rows`, no row is named."""
    clustering, file, show_rows = analysis.clustering, analysis.file, show_rows and analysis.show_rows
    excluded: dict[str, list[str]] = {}
    for column, reason in file.roles.excluded.items():
        excluded.setdefault(reason, []).append(column.name)
    n_dropped = int(np.count_nonzero(~file.row_mask))
    preprocessing = " ".join(clustering.preprocessed.pipeline.descriptions)
    if not preprocessing and not file.dataset.pairwise:
        preprocessing = "None: the values are used as read."
    facts = {
        "Outliers": _describe_outliers(clustering, 10 if full else 3, show_rows),
        "No cluster": format_count(n_dropped, "dropped row") if n_dropped else "",
        "Features": _format_names(collapse_components(file.dataset.feature_names), full),
        "Types": _describe_types(file, full),
        "Excluded": "; ".join(f"{_format_names(names, full)} ({reason})" for reason, names in excluded.items()),
        "Classes": f"{file.roles.label.name} (not a feature)" if file.roles.label else "",
        "Preprocessing": preprocessing if full else textwrap.shorten(preprocessing, 5 * _LINE_WIDTH, placeholder=" …"),
        "Method": _describe_method(clustering, full),
        "Split": "; ".join(map(_describe_split, clustering.splits)),
        "Scores": _format_scores(analysis, full),
    }
    return {heading: text for heading, text in facts.items() if text}


def _describe_types(file: LoadedFile, full: bool) -> str:
    """List the features of each type, unless all are numeric."""
    names: dict[str, list[str]] = {}
    for j, name in enumerate(file.dataset.feature_names if file.dataset.column_types else ()):
        column_type = file.dataset.column_types.get(j, NUMERIC)
        period = f":{column_type.period:.4g}" if column_type.name == "cyclic" else ""
        names.setdefault(column_type.name + period, []).append(name)
    others = ["others numeric"] if names.pop("numeric", None) else []
    return "; ".join([*(f"{_format_names(group, full)} ({name})" for name, group in names.items()), *others])


def get_row_name_prefix(file: LoadedFile) -> str:
    """Return the identifier column's name and a space if the row names of `file` are bare numbers, or else ""."""
    column = file.name_column
    if column is None or any(map(str.isalpha, file.get_row_names([0])[0])):
        return ""
    return f"{column.name} " if 0 < len(column.heading) <= 20 else "ID "


def _format_names(names: Sequence[str], full: bool) -> str:
    if full:
        return format_list(names, 300)
    leading = [name if len(name) < _LINE_WIDTH else quote_text(name) for name in names[:30]]
    n_shown = np.searchsorted(np.cumsum([len(name) + 2 for name in leading]), _LINE_WIDTH)
    return format_list(leading, max(1, int(n_shown)), len(names))


def _describe_outliers(clustering: Clustering, max_names: int, show_rows: bool) -> str:
    """Count the outliers and, if `show_rows`, name the `max_names` farthest from the median."""
    indices, dataset = np.flatnonzero(clustering.is_outlier), clustering.preprocessed.dataset
    if not len(indices):
        return ""
    flagged = f"flagged within {'their clusters' if len(indices) > 1 else 'its cluster'}"
    text = f"{format_count(len(indices), 'row')}, {flagged if clustering.detects_outliers else 'labeled -1 as noise'}"
    if not show_rows:
        return text
    if not dataset.pairwise:
        offsets = dataset.X[indices] - np.median(dataset.X[clustering.preprocessed.row_order[:1000]], axis=0)
        indices = indices[np.argsort(-(offsets**2).sum(axis=1), kind="stable")]
    names = format_list(clustering.file.get_row_names(indices[:max_names]), max_names, len(indices))
    return f"{text}: {get_row_name_prefix(clustering.file)}{names}"


def _describe_method(clustering: Clustering, full: bool) -> str:
    outcome, assessor = clustering.fit.outcome, clustering.assessor
    parts = [clustering.algorithm if assessor is None else f"{clustering.algorithm} ({assessor.method_})"]
    params = clustering.method.params if full else clustering.method.deviating_params
    parts += [f"{name}={_format_parameter(value)}" for name, value in params.items()]
    parts.append(f"seed {clustering.request.seed}")
    if outcome.converged is False or (outcome.converged and assessor is None):
        iterations = "" if outcome.iterations is None else f" after {format_count(outcome.iterations, 'iteration')}"
        parts.append(("converged" if outcome.converged else "NOT CONVERGED") + iterations)
    reported = outcome.diagnostics.facts
    parts += [f"{name} {reported[name]:.5g}" for name in ("preference", "damping", "rank") if name in reported]
    return ", ".join(parts)


def _describe_split(split: Split) -> str:
    return f"cluster {split.cluster} into {', '.join(map(str, split.clusters))}, by {split.parts.algorithm}"


def _format_parameter(value: Any) -> str:
    """Format `value`, hiding an array, which may contain rows of the data."""
    return "(given)" if np.size(np.array(value, object)) > 2 else str(value)


def _format_scores(analysis: Analysis, full: bool) -> str:
    """Format all scores if `full`, and otherwise the headline and requested ones."""
    clustering = analysis.clustering
    requested = [metric.name for metric in clustering.request.metrics]
    names = [name for name, metric in clustering.metrics.items() if metric.headline or name in requested]
    if len(analysis.validation.k_table) > 1 and "silhouette" not in requested:
        # The k table already shows it.
        names = [name for name in names if name != "silhouette"]
    texts = []
    for name, value in (analysis.scores if full else analysis.compute_scores(names)).items():
        if not isinstance(value, str):
            number = f"{value:z.3f}" if 1e-3 <= abs(value) < 1000 else f"{value:z.6g}"
            suffix = " (sampled)" if name == "silhouette" and clustering.is_silhouette_sampled else ""
            texts.append(f"{name} {number}{suffix}")
        elif name in requested:
            texts.append(f"{name} undefined ({value.rstrip('.')})")
    if texts and clustering.file.dataset.y is not None and OUTLIER in clustering.labels:
        return f"{', '.join(texts)}. {describe_noise_handling(list(clustering.metrics.values()))}"
    return ", ".join(texts)
