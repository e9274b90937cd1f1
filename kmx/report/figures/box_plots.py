"""Box plots of scores over seeds, and over data sets."""

from collections.abc import Sequence

import numpy as np

from kmx.records import Floats
from kmx.report.figures.charts import BoxPlot, Chart
from kmx.report.figures.context import MAX_PANELS, FigureContext
from kmx.report.statistics.comparisons import find_excluded_sweeps, has_mixed_units
from kmx.report.summary import RunResult


def build_seed_box_chart(context: FigureContext) -> Chart | None:
    """Plot the distribution over seeds of `context.entry.metrics`, or by default of the first metric that varies."""
    entry, plan = context.entry, context.plan
    variants = context.limit_variants(context.variants)
    # Quality metrics precede counts. Timings are excluded because they do not depend on the seed.
    others = sorted((m for m in plan.metrics.values() if m.name != "seconds"), key=lambda m: not m.function)
    panels, metrics = [], []
    for dataset in context.datasets:
        results = [context.get_results(dataset, variant) for variant in variants]
        for metric in context.select_metrics() + ([] if entry.metrics else others):
            quartiles = np.array([_compute_quartiles(_list_scores(runs, metric.name)) for runs in results])
            is_constant = np.isclose(quartiles[:, 0], quartiles[:, -1], rtol=1e-9, atol=0, equal_nan=True).all()
            if entry.metrics or not is_constant:
                title = f"{dataset}: {metric.noun}" if len(context.datasets) > 1 else metric.noun
                panels.append((title, quartiles))
                metrics.append(metric)
                if not entry.metrics:
                    break
    if not panels:
        return None
    plot = BoxPlot([v.label for v in variants], dict(context.limit_items(panels, MAX_PANELS, "panels")), context.size)
    context.add_note("The line is the range, the bar the interquartile range and the dot the median.")
    return context.build_chart(f"Distribution over {len(plan.seeds)} seeds.", plot, list(dict.fromkeys(metrics)))


def build_dataset_box_chart(context: FigureContext) -> Chart | None:
    """Plot the distribution over data sets of each variant's mean, on the data sets where all have one."""
    datasets, variants = (
        [context.plan.datasets[name] for name in context.datasets],
        context.limit_variants(context.variants),
    )
    if not context.entry.datasets and (excluded := find_excluded_sweeps(datasets)):
        context.add_note("The swept data sets are excluded.")
        datasets = [dataset for dataset in datasets if dataset.name not in excluded]
    metrics, values_by_title = context.select_metrics(), {}
    for metric in metrics:
        estimates = [
            [
                context.summary.get_estimate(d.name, context.resolve_variant(d.name, v, context.entry.at), metric.name)
                for v in variants
            ]
            for d in datasets
        ]
        means = np.array([[estimate.mean for estimate in row] for row in estimates], dtype=float)
        is_relative = has_mixed_units(metric, datasets)
        if is_relative:
            means /= np.array([[context.compute_divisor(dataset.name, metric)] for dataset in datasets])
        has_values = np.isfinite(means).any(axis=0)
        context.note_missing_variants(
            variants, [v.label for v, has in zip(variants, has_values, strict=True) if has], metric.noun
        )
        is_common = np.isfinite(means[:, has_values]).all(axis=1) & has_values.any()
        if not is_common.all():
            context.add_note(f"The {metric.noun} covers the {is_common.sum()} data sets on which all have a value.")
        if is_common.any():
            values_by_title[f"{metric.noun} / best" if is_relative else metric.noun] = means[is_common].T
    if not values_by_title:
        return None
    quartiles = {title: np.array(list(map(_compute_quartiles, values))) for title, values in values_by_title.items()}
    plot = BoxPlot([variant.label for variant in variants], quartiles, context.size, values_by_title)
    context.add_note(
        "A dot is a data set's mean over seeds. A box has the quartiles and median; whiskers span the range."
    )
    return context.build_chart(f"Distribution over {len(datasets)} data sets.", plot, metrics)


def _list_scores(results: list[RunResult], metric: str) -> list[float]:
    scores = [outcome.scores.get(metric, "") for _, outcome in results if outcome.status == "ok"]
    return [score for score in scores if not isinstance(score, str)]


def _compute_quartiles(scores: Sequence[float] | Floats) -> Floats:
    """Return the five-number summary of the finite `scores`, or NaN if there are none."""
    values = np.sort(scores)
    values = values[np.isfinite(values)]
    if not len(values):
        return np.full(5, np.nan)
    return np.interp(np.linspace(0, len(values) - 1, 5), np.arange(len(values)), values)
