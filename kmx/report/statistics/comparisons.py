"""Construction of the matrices of means that the rank tests compare."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from kmx.records import Dataset, Metric
from kmx.report.notes import describe_departures, describe_methodology, get_noise_rule
from kmx.report.records import Comparison
from kmx.report.summary import Column, QuotedResults, Summary

_MAX_RANKED_BY_DEFAULT = 20


def list_quality_metrics(summary: Summary) -> list[Metric]:
    """Return the metrics under `metrics` that are computed from labels and have an optimization direction."""
    listed = map(summary.plan.metrics.__getitem__, summary.plan.listed_metrics)
    return [metric for metric in listed if metric.function and metric.better]


def build_study_comparisons(summary: Summary) -> list[Comparison]:
    """Return one comparison per metric under `statistics`, or by default per listed quality metric."""
    plan, columns = summary.plan, summary.get_columns()
    header = plan.config.header
    metrics = [plan.metrics[name] for name in dict.fromkeys(header.statistics or ())]
    if header.statistics is None and len(plan.datasets) > 1 and len(columns) <= _MAX_RANKED_BY_DEFAULT:
        metrics = list_quality_metrics(summary)
    if len(columns) < 2:
        return []
    return [compare_all_algorithms(summary, metric) for metric in metrics]


def find_excluded_sweeps(datasets: Collection[Dataset]) -> dict[str, str]:
    """Map each sweep member in `datasets` to its sweep name; empty unless at least two other data sets remain."""
    swept = {dataset.name: dataset.sweep_name for dataset in datasets if dataset.sweep_values.keys() - {"seed"}}
    return swept if len(datasets) - len(swept) > 1 else {}


def compare_all_algorithms(summary: Summary, metric: Metric) -> Comparison:
    """Compare all algorithms by `metric`, excluding sweeps if there are enough other data sets to rank by."""
    plan = summary.plan
    excluded = find_excluded_sweeps(plan.datasets.values())
    datasets = [name for name in plan.datasets if name not in excluded]
    comparison = compare_algorithms(summary, metric, datasets, summary.get_columns(), plan.config.header.reference)
    if not excluded:
        return comparison
    note = f"The swept data sets ({', '.join(dict.fromkeys(excluded.values()))}) are not ranked."
    return replace(comparison, methodology=f"{comparison.methodology} {note}".strip())


def compare_algorithms(
    summary: Summary,
    metric: Metric,
    datasets: list[str],
    columns: Sequence[Column],
    reference: str | None,
    *,
    is_ablation: bool = False,
) -> Comparison:
    """Compare `columns` on `datasets`. Algorithms with `variant_of` are tested only if `is_ablation`."""
    compared_count = sum(is_ablation or not _is_ablation(column) for column in columns)

    def is_incomplete(column: Column) -> bool:
        if isinstance(column, QuotedResults):
            return True
        # Ranks need a complete matrix, so drop the smaller fraction: this algorithm or the data sets it skips.
        skipped = sum(not column.spec.includes_dataset(dataset) for dataset in datasets)
        return column.name != reference and skipped / len(datasets) > 1 / max(compared_count, 1)

    estimates = [[summary.get_estimate(dataset, c, metric.name) for c in columns] for dataset in datasets]
    return Comparison(
        metric,
        datasets,
        [column.label for column in columns],
        np.array([[e.mean if e.is_complete else np.nan for e in row] for row in estimates], dtype=float),
        describe_methodology(summary, [metric], datasets, columns, with_departures=False),
        departures=describe_departures(summary, datasets, columns),
        reference=next((column.label for column in columns if column.name == reference), None),
        incomplete_algorithms=[column.label for column in columns if is_incomplete(column)],
        units=[_get_sample_key(summary.plan.datasets[name]) for name in datasets],
        noise_rule=get_noise_rule(summary, [metric], datasets, columns),
        rounding_errors=np.array([[estimate.rounding_error for estimate in row] for row in estimates]),
        ablations=[column.label for column in columns if _is_ablation(column) and not is_ablation],
        has_mixed_units=has_mixed_units(metric, [summary.plan.datasets[name] for name in datasets]),
    )


def _is_ablation(column: Column) -> bool:
    return not isinstance(column, QuotedResults) and column.spec.base is not None


def has_mixed_units(metric: Metric, datasets: Collection[Dataset]) -> bool:
    """Return whether `metric` has different units on `datasets`. Only draws of one generator share their units."""
    keys = {(d.sweep_name or d.name, repr(dict(d.sweep_values) | {"seed": None})) for d in datasets}
    return metric.has_units and len(keys) > 1


def _get_sample_key(dataset: Dataset) -> str:
    """Return the key of the independent sample of `dataset`. Members of a sweep are independent only across seeds."""
    return repr((dataset.sweep_name, dataset.sweep_values.get("seed"))) if dataset.sweep_values else dataset.name
