"""Charts of metrics against one parameter, two parameters, a data set sweep, or the data's size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kmx.config.figures import SIZE_AXES, get_axis_parameters, get_size_axis, has_size_sweep
from kmx.config.ranges import format_params
from kmx.records import Floats, Metric
from kmx.report.figures.charts import Chart, Heatmap, HeatmapPanel, Line, LinePanel, Scale
from kmx.report.figures.context import MAX_PANELS, MAX_VARIANTS, FigureContext
from kmx.report.notes import capitalize_first
from kmx.report.statistics.comparisons import find_excluded_sweeps, has_mixed_units
from kmx.report.summary import Variant, format_parameter_value

_MAX_DATASET_LINES = 8
_MAX_DATASET_PANELS = 4
_MAX_EXPLICIT_TICKS = 6
_MAX_BANDS = 4
_MIN_LOG_SCALE_RATIO = 30


def build_parameter_chart(context: FigureContext) -> Chart | None:
    """Plot metrics against one parameter: a line per data set for one variant in `context`, else a panel for each."""
    keys = _get_axis_parameters(context)
    if not keys:
        return None
    (key,) = keys
    variants = _collapse_variants(context, keys, include_constant=bool(context.entry.algorithms))
    variants = context.limit_variants(variants)
    groups = _group_datasets(context, _MAX_DATASET_LINES if len(variants) == 1 else _MAX_DATASET_PANELS)
    values = [value for variant in variants for value in variant.spec.grid.get(key, [])]
    x_scale, get_position = _build_scale(key, values)

    def build_line(name: str, datasets: list[str], variant: Variant, metric: Metric) -> Line:
        grid_values = sorted(variant.spec.grid.get(key, values), key=get_position)
        if key in variant.spec.grid and len(datasets) == 1 and variant.combination is None:
            grid_values = [value for value in grid_values if _is_run(context, datasets[0], variant, {key: value})]
        y, std = _compute_means(context, datasets, variant, [{key: value} for value in grid_values], metric)
        x = np.array([get_position(value) for value in grid_values])
        if key not in variant.spec.grid:
            return Line(name, x, y, is_constant=True)
        selected = _get_selected_combination(context, datasets, variant)
        if key in selected:
            context.add_note("A ring marks the value chosen for the tables.")
        return Line(name, x, y, std, get_position(selected[key]) if key in selected else None)

    panels, metrics = [], context.select_metrics()
    if len(variants) == 1:
        visible_groups = context.limit_items(list(groups.items()), MAX_VARIANTS, "data sets")
        for metric in metrics:
            lines = [build_line(name, datasets, variants[0], metric) for name, datasets in visible_groups]
            panels.append(_build_line_panel(context, "", x_scale, metric, lines))
    else:
        for name, datasets in context.limit_items(list(groups.items()), MAX_PANELS, "data sets"):
            for metric in metrics:
                lines = [build_line(variant.label, datasets, variant, metric) for variant in variants]
                panels.append(_build_line_panel(context, name, x_scale, metric, lines))
    if len(variants) > 1:
        context.note_missing_variants(variants, {line.name for panel in panels for line in panel.lines}, "score")
    return _build_line_chart(context, _format_title(metrics, keys, variants), panels, metrics)


def build_heatmap_chart(context: FigureContext) -> Chart | None:
    keys, metrics = _get_axis_parameters(context), context.select_metrics()
    if not (keys and metrics):
        return None
    (x_key, y_key), metric = keys, metrics[0]
    variants = _collapse_variants(context, keys, include_constant=False)
    groups = _group_datasets(context, _MAX_DATASET_PANELS)
    pairs = [(variant, name) for variant in variants for name in groups]
    panels = []
    for variant, name in context.limit_items(pairs, MAX_PANELS, "panels"):
        xs, ys = (_sort_if_numeric(variant.spec.grid[key]) for key in keys)
        points = [{x_key: x, y_key: y} for y in ys for x in xs]
        means = _compute_means(context, groups[name], variant, points, metric)[0].reshape(len(ys), len(xs))
        selected = _get_selected_combination(context, groups[name], variant)
        selected = selected if selected.keys() >= set(keys) else {}
        if selected:
            context.add_note("A frame marks the parameter combination selected for the tables.")
        title = f"{variant.label}, {name}" if len(variants) > 1 else name
        x_names, y_names = (list(map(format_parameter_value, values)) for values in (xs, ys))
        selected_index = (xs.index(selected[x_key]), ys.index(selected[y_key])) if selected else None
        panels.append(HeatmapPanel(title, x_names, y_names, means, selected_index))
    panels = [panel for panel in panels if np.isfinite(panel.values).any()]
    if not panels:
        return None
    x_label, y_label = context.configure_x_scale(Scale(x_key)).label, context.configure_y_scale(Scale(y_key)).label
    heatmap = Heatmap(panels, x_label, y_label, metric.noun, metric.digits, metric.better == "lower", context.size)
    return context.build_chart(_format_title([metric], keys, variants), heatmap, [metric])


def build_sweep_chart(context: FigureContext) -> Chart | None:
    """Plot one panel per metric, sweep in `context` and combination of the sweep's other settings."""
    swept = [context.plan.datasets[name] for name in context.datasets if context.plan.datasets[name].sweep_values]
    sweeps = defaultdict(list)
    for dataset in swept:
        key = context.entry.x or next(iter(dataset.sweep_values))
        if key in dataset.sweep_values:
            others = format_params({name: value for name, value in dataset.sweep_values.items() if name != key})
            sweeps[dataset.sweep_name, key, others].append(dataset)
    metrics = context.select_metrics()
    if context.entry.metrics is None and (has_size_sweep(swept) or "seconds" in context.plan.listed_metrics):
        metrics = list(dict.fromkeys([*metrics, context.plan.metrics["seconds"]]))
    variants, panels = context.limit_variants(context.variants), []
    has_multiple_sweeps = len({sweep_name for sweep_name, *_ in sweeps}) > 1
    for (sweep_name, key, others), datasets in sweeps.items():
        x_scale, get_position = _build_scale(key.replace("_", " "), [dataset.sweep_values[key] for dataset in datasets])
        datasets.sort(key=lambda dataset: get_position(dataset.sweep_values[key]))
        x = np.array([get_position(dataset.sweep_values[key]) for dataset in datasets])
        for metric in metrics:
            lines = []
            for variant in variants:
                points = [_compute_means(context, [dataset.name], variant, [{}], metric) for dataset in datasets]
                lines.append(Line(variant.label, x, *np.concatenate(points, axis=1)))
            title = ", ".join(filter(None, [sweep_name if has_multiple_sweeps else "", others]))
            panels.append(_build_line_panel(context, title, x_scale, metric, lines))
    context.note_missing_variants(variants, {line.name for panel in panels for line in panel.lines}, "score")
    if any(variant.combination is None for variant in variants):
        context.add_note("Tuned parameters are those selected for each point, as in the tables.")
    settings = list(dict.fromkeys(key.replace("_", " ") for _, key, _ in sweeps))
    return _build_line_chart(context, _format_title(metrics, settings), panels, metrics)


def build_scaling_chart(context: FigureContext) -> Chart | None:
    """Plot the fit time against the row or column count on logarithmic axes, with each line's fitted exponent."""
    datasets = [context.plan.datasets[name] for name in context.datasets]
    swept = [
        d for d in datasets if d.sweep_name and has_size_sweep([e for e in datasets if e.sweep_name == d.sweep_name])
    ]
    datasets = swept if not context.entry.datasets and get_size_axis(context.entry, swept) else datasets
    if not (axis_name := get_size_axis(context.entry, datasets)):
        return None
    axis, metric = SIZE_AXES.index(axis_name), context.plan.metrics["seconds"]
    # Each combination of a sweep's other settings has a panel; data sets outside a sweep share one.
    groups: dict[tuple[str, int], dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for dataset in datasets:
        key = (dataset.sweep_name, dataset.X.shape[1 - axis] * (not dataset.pairwise)) if dataset in swept else ("", 0)
        groups[key][dataset.X.shape[axis]].append(dataset.name)
    if not any(len(names_by_size) > 1 for names_by_size in groups.values()):
        groups = {
            ("", 0): {
                size: [d.name for d in datasets if d.X.shape[axis] == size]
                for size in {d.X.shape[axis] for d in datasets}
            }
        }
    groups = {key: names_by_size for key, names_by_size in groups.items() if len(names_by_size) > 1}
    variants, panels = context.limit_variants(context.variants), []
    for (sweep_name, other_size), names_by_size in groups.items():
        sizes, lines = sorted(names_by_size), []
        for variant in variants:
            points = [_compute_means(context, names_by_size[size], variant, [{}], metric) for size in sizes]
            lines.append(Line(variant.label, np.array(sizes, float), *np.concatenate(points, axis=1)))
        title = f"{sweep_name}, {other_size:,} {SIZE_AXES[1 - axis]}" if len(groups) > 1 and sweep_name else ""
        panel = _build_line_panel(
            context, title, replace(_build_scale(axis_name, sizes)[0], is_log=True), metric, lines
        )
        panels.append(replace(panel, y=context.configure_y_scale(Scale("seconds", is_log=True))))
    context.note_missing_variants(variants, {line.name for panel in panels for line in panel.lines}, "time")
    if any(variant.combination is None for variant in variants):
        context.add_note("A tuned algorithm's time is that of one fit with its selected parameters.")
    if len(panels) == 1 and (slopes := list(filter(None, map(_describe_slope, panels[0].lines)))):
        context.add_note(f"Least-squares slopes on the logarithmic axes: {', '.join(slopes)}.")
    return _build_line_chart(context, f"Fit time against the number of {axis_name}.", panels, [metric])


def _describe_slope(line: Line) -> str:
    is_valid = line.y > 0
    if is_valid.sum() < 2:
        return ""
    return f"{line.name} {np.polyfit(np.log(line.x[is_valid]), np.log(line.y[is_valid]), 1)[0]:z.1f}"


def _is_run(context: FigureContext, dataset: str, variant: Variant, point: dict[str, Any]) -> bool:
    """Return whether `variant` runs on `dataset` at `point`, which a trial budget or its own grid may exclude."""
    return bool(
        context.summary.get_results(dataset, context.resolve_variant(dataset, variant, context.entry.at | point))
    )


def _get_axis_parameters(context: FigureContext) -> list[str]:
    candidates = (get_axis_parameters(context.entry, variant.spec.grid) for variant in context.variants)
    return next(filter(None, candidates), [])


def _collapse_variants(context: FigureContext, keys: list[str], *, include_constant: bool) -> list[Variant]:
    """Return one variant per algorithm and combination of the parameters not in `keys`."""
    candidates: dict[str, Variant] = {}
    for variant in context.variants:
        name, grid = variant.spec.name, variant.spec.grid
        if grid.keys() >= set(keys):
            others = [key for key in grid if key not in (*keys, *context.entry.at) and len(grid[key]) > 1]
            if others and variant.combination is not None:
                name += f" ({format_params({key: variant.combination[key] for key in others})})"
            elif others:
                context.add_note(f"{name} keeps the {' and '.join(others)} chosen on each data set.")
            candidates.setdefault(name, replace(variant, label=name))
        elif include_constant:
            candidates[variant.label] = variant
    return list(candidates.values())


def _group_datasets(context: FigureContext, max_separate: int) -> dict[str, list[str]]:
    """Return one group per data set, or a single averaged group if `over` or `max_separate` requires it."""
    names, over = context.datasets, context.entry.over
    if len(names) > 1 and (over == "mean" or (over is None and len(names) > max_separate)):
        if not context.entry.datasets and (excluded := find_excluded_sweeps([context.plan.datasets[n] for n in names])):
            context.add_note("The mean excludes the swept data sets.")
            names = [name for name in names if name not in excluded]
        return {f"mean of {len(names)} data sets": names}
    return {name: [name] for name in names}


def _get_selected_combination(context: FigureContext, datasets: list[str], variant: Variant) -> dict[str, Any]:
    """Return the combination that `select` chose for `variant`, or {} if there is none within the figure."""
    if len(datasets) > 1 or variant.combination is not None:
        return {}
    selected = context.summary.selected_combinations.get((datasets[0], variant.name), {})
    return selected if selected == context.resolve_variant(datasets[0], variant, context.entry.at).combination else {}


def _compute_means(
    context: FigureContext, datasets: list[str], variant: Variant, points: list[dict[str, Any]], metric: Metric
) -> tuple[Floats, Floats]:
    """Return the mean of `metric` at each of `points`, and its standard deviation if `datasets` has one element."""
    resolve, at = context.resolve_variant, context.entry.at
    estimates = [
        [context.summary.get_estimate(name, resolve(name, variant, at | point), metric.name) for point in points]
        for name in datasets
    ]
    if len(context.plan.seeds) > 1:
        context.add_note(f"Means over {len(context.plan.seeds)} seeds.")
    if any(e.mean is not None and not e.is_complete for row in estimates for e in row):
        context.add_note("Some means exclude runs without a value, or are based on runs that did not converge.")
    means = np.array([[e.mean for e in row] for row in estimates], dtype=float)
    if len(datasets) == 1:
        return means[0], np.array([e.std for e in estimates[0]], dtype=float)
    if has_mixed_units(metric, [context.plan.datasets[name] for name in datasets]):
        means /= np.array([[context.compute_divisor(name, metric)] for name in datasets])
    has_values = ~np.isnan(means).all(axis=1)
    if not has_values.all():
        context.add_note(
            f"The mean {metric.noun} of {variant.label} covers only the {has_values.sum()} data sets "
            "on which it has values."
        )
    if np.isnan(means[has_values]).any():
        context.add_note("A mean is left blank where one of its data sets has no value.")
    all_nan = np.full(len(points), np.nan)
    return means[has_values].mean(axis=0) if has_values.any() else all_nan, all_nan


def _build_line_panel(context: FigureContext, title: str, x: Scale, metric: Metric, lines: list[Line]) -> LinePanel:
    lines = [line for line in lines if np.isfinite(line.y).any()]
    if len(lines) > _MAX_BANDS:
        reference = context.plan.config.header.reference
        lines = [line if line.name == reference else replace(line, std=None) for line in lines]
    values = [value for line in lines for value in line.y if np.isfinite(value)]
    is_log = metric.name == "seconds" and _has_wide_range(values)
    return LinePanel(title, context.configure_x_scale(x), context.configure_y_scale(Scale(metric.noun, is_log)), lines)


def _build_line_chart(
    context: FigureContext, title: str, panels: list[LinePanel], metrics: list[Metric]
) -> Chart | None:
    panels = context.limit_items([panel for panel in panels if panel.lines], MAX_PANELS, "panels")
    lines = [line for panel in panels for line in panel.lines]
    if not lines:
        return None
    if any(line.std is not None and (line.std > 0).any() for line in lines):
        context.add_note("A band is one standard deviation over seeds.")
    return context.build_chart(title, context.build_line_plot(panels), metrics)


def _build_scale(label: str, values: Sequence[Any]) -> tuple[Scale, Callable[[Any], float]]:
    """Return an axis for `values` and a function from value to position. Non-numeric values are evenly spaced."""
    if not _are_numbers(values):
        names = list(dict.fromkeys(map(format_parameter_value, values)))
        scale = Scale(label, ticks={float(index): name for index, name in enumerate(names)})
        return scale, lambda value: float(names.index(format_parameter_value(value)))
    numbers = sorted(set(map(float, values)))
    # The median of geometrically spaced values is near their minimum.
    is_log = _has_wide_range(numbers, min_ratio=8) and np.median(numbers) < 0.3 * numbers[-1] + 0.2 * numbers[0]
    return Scale(label, bool(is_log), dict.fromkeys(numbers, "") if len(numbers) <= _MAX_EXPLICIT_TICKS else {}), float


def _has_wide_range(values: Sequence[float], min_ratio: float = _MIN_LOG_SCALE_RATIO) -> bool:
    return bool(values) and 0 < min_ratio * min(values) <= max(values)


def _are_numbers(values: Sequence[Any]) -> bool:
    return all(type(value) in (int, float) and abs(value) < 1e300 for value in values)


def _sort_if_numeric(values: list[Any]) -> list[Any]:
    return sorted(values) if _are_numbers(values) else values


def _format_title(metrics: list[Metric], keys: list[str], variants: Sequence[Variant] = ()) -> str:
    nouns = capitalize_first(" and ".join(metric.noun for metric in metrics))
    return f"{nouns}{f' of {variants[0].label}' if len(variants) == 1 else ''} against {' and '.join(keys)}."
