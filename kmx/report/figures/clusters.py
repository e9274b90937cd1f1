"""Scatter plots of cluster labels, arranged as data sets by algorithms."""

import json
from dataclasses import replace
from functools import cache

import numpy as np

from kmx.config.figures import get_undrawable_reason
from kmx.config.ranges import format_params
from kmx.config.relative_keys import get_parameter_name
from kmx.records import OUTLIER, Dataset, Ints, Metric, Run
from kmx.report.figures.charts import Chart, ClusterPanel, ClusterPlot
from kmx.report.figures.context import FigureContext
from kmx.report.figures.projection import Projection, project_rows, sample_rows
from kmx.report.summary import RunResult, Variant

MAX_DATASETS = 20
MAX_ROWS = 1_500
_MAX_POINTS = 60_000
_MIN_ROWS = 400
_TRUE_LABELS_HEADING = "True classes"


def build_cluster_chart(context: FigureContext) -> Chart | None:
    entry, datasets = context.entry, context.plan.datasets
    names = [name for name in context.datasets if not get_undrawable_reason(datasets[name])]
    if len(names) < len(context.datasets):
        context.add_note("Similarity matrices and data sets that may not be redistributed are omitted.")
    names = context.limit_items(names, MAX_DATASETS, "data sets")
    variants = [v for v in context.variants if any(_has_labels(context.select_run(name, v)) for name in names)]
    context.note_missing_variants(context.variants, {variant.label for variant in variants}, "clustering")
    variants = context.limit_variants(variants)
    if not variants:
        return None
    max_rows = int(np.clip(_MAX_POINTS // (len(names) * (len(variants) + 1)), _MIN_ROWS, MAX_ROWS))

    @cache
    def project_dataset(dataset: Dataset) -> tuple[Ints, Projection]:
        rows = sample_rows(dataset.n_rows, max_rows, dataset.y)
        return rows, project_rows(dataset.X, rows, dataset.feature_names)

    metrics = context.select_metrics()
    has_true_labels = entry.truth and any(datasets[name].class_sizes for name in names)
    panel_grid, runs = [], []
    for name in names:
        results = [context.select_run(name, variant) for variant in variants]
        labeled_runs = [result[0] for result in results if result and _has_labels(result)]
        # A regenerated data set has different rows for each seed.
        dataset = labeled_runs[0].dataset if labeled_runs else datasets[name]
        row = [_build_true_labels_panel(dataset, *project_dataset(dataset))] if has_true_labels else []
        for variant, result in zip(variants, results, strict=True):
            combination_text = result[0].combination if result else ""
            heading = variant.label.replace(f" ({combination_text})", "")
            if result and _has_labels(result):
                panel = _build_run_panel(heading, result, metrics, *project_dataset(result[0].dataset))
            else:
                panel = ClusterPanel(heading, [result[1].status if result else "not run"])
            row.append(
                replace(panel, notes=[*panel.notes, _format_combination(context, variant, result[0])])
                if result and combination_text
                else panel
            )
        panel_grid.append(row)
        runs += labeled_runs
    context.add_seed_note(runs)
    _add_projection_notes(context, {run.dataset: project_dataset(run.dataset) for run in runs})
    if any(panel.labels is not None and OUTLIER in panel.labels for row in panel_grid for panel in row):
        context.add_note("Crosses are outliers.")
    if any(variant.combination is None for variant in variants) and not entry.at:
        context.add_note("Tuned parameters are those chosen for the tables.")
    if metrics and len(context.plan.seeds) > 1:
        context.add_note("Each score is from the run shown; the tables give means over seeds.")
    return context.build_chart("The clusters found.", _arrange_panels(context, panel_grid, names), metrics)


def _format_combination(context: FigureContext, variant: Variant, run: Run) -> str:
    """Format the grid parameters of `run` with the values that it used, which for a variant may be overridden."""
    keys = context.resolve_variant(run.dataset.name, variant, context.entry.at).combination or {}
    params = json.loads(run.params_text)
    return format_params({name: params[name] for name in map(get_parameter_name, keys) if name in params})


def _has_labels(result: RunResult | None) -> bool:
    return result is not None and result[1].status == "ok" and result[1].labels is not None


def _build_true_labels_panel(dataset: Dataset, rows: Ints, projection: Projection) -> ClusterPanel:
    if dataset.y is None:
        return ClusterPanel(_TRUE_LABELS_HEADING, ["none given"])
    return ClusterPanel(_TRUE_LABELS_HEADING, [f"k = {len(dataset.class_sizes)}"], projection.points, dataset.y[rows])


def _build_run_panel(
    heading: str, result: RunResult, metrics: list[Metric], rows: Ints, projection: Projection
) -> ClusterPanel:
    run, outcome = result
    assert outcome.labels is not None
    annotations = [f"k = {(np.unique(outcome.labels) != OUTLIER).sum()}"]
    for metric in metrics:
        score = outcome.scores.get(metric.name, "")
        if not isinstance(score, str):
            annotations.append(f"{metric.noun} {score:.{metric.digits}f}")
    classes = np.full(len(rows), OUTLIER) if run.dataset.y is None else run.dataset.y[rows]
    labels = _align_labels(outcome.labels[rows].astype(np.int64), classes)
    return ClusterPanel(heading, [", ".join(annotations)], projection.points, labels, outcome.converged is not False)


def _add_projection_notes(context: FigureContext, projections: dict[Dataset, tuple[Ints, Projection]]) -> None:
    for dataset, (rows, projection) in projections.items():
        if len(projections) == 1:
            context.add_note(f"Horizontal axis: {projection.x_label}. Vertical axis: {projection.y_label}.")
        elif dataset.X.shape[1] > 2:
            context.add_note("Data sets with more than two features are projected on two principal components.")
        if len(rows) < dataset.n_rows:
            sample = f"A sample of {len(rows):,} of the {dataset.n_rows:,} rows."
            context.add_note(sample if len(projections) == 1 else "Large data sets are sampled.")


def _arrange_panels(context: FigureContext, panel_grid: list[list[ClusterPanel]], names: list[str]) -> ClusterPlot:
    if len(panel_grid) == 1:
        return ClusterPlot(panel_grid[0], context.size)
    if context.entry.rows == "datasets":
        return ClusterPlot([panel for row in panel_grid for panel in row], context.size, names)
    columns = zip(*panel_grid, strict=True)
    panels = [replace(p, heading=name) for column in columns for p, name in zip(column, names, strict=True)]
    return ClusterPlot(panels, context.size, [panel.heading for panel in panel_grid[0]])


def _align_labels(labels: Ints, reference: Ints) -> Ints:
    """Relabel `labels` by greedy matching to the clusters of `reference`, in order of decreasing overlap."""
    clustered = (labels != OUTLIER) & (reference != OUTLIER)
    width = int(reference.max()) + 1
    pairs, overlaps = np.unique(labels[clustered] * width + reference[clustered], return_counts=True)
    mapping, used_targets = {OUTLIER: OUTLIER}, set()
    for pair in pairs[np.argsort(-overlaps, kind="stable")].tolist():
        label, target = divmod(pair, width)
        if label not in mapping and target not in used_targets:
            mapping[label] = target
            used_targets.add(target)
    unique_labels, inverse = np.unique(labels, return_inverse=True)
    unmatched = [label for label in unique_labels.tolist() if label not in mapping]
    mapping |= {label: width + i for i, label in enumerate(unmatched)}
    return np.array([mapping[label] for label in unique_labels.tolist()])[inverse]
