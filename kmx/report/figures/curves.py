"""Charts of diagnostic curves, of one run or averaged over seeds."""

from dataclasses import replace
from itertools import product

import numpy as np

from kmx.formatting.phrases import format_count
from kmx.records import Curve, Run
from kmx.report.figures.charts import Chart, Line, LinePanel, Scale
from kmx.report.figures.context import MAX_PANELS, MAX_VARIANTS, FigureContext

MAX_CURVE_POINTS = 400
_MAX_DEFAULT_PANELS = 6


def build_curve_chart(context: FigureContext) -> Chart | None:
    """Plot diagnostic curves: a line per data set if `context` has one variant, else panels per data set."""
    entry, variants = context.entry, context.limit_variants(context.variants)
    datasets = context.limit_items(context.datasets, MAX_VARIANTS, "data sets")
    is_by_dataset = len(variants) == 1 < len(datasets)
    panels: dict[tuple[str, ...], LinePanel] = {}
    runs: list[Run] = []
    drawn_labels: set[str] = set()
    for dataset, variant in product(datasets, variants):
        results = context.get_results(dataset, variant) if entry.over else [context.select_run(dataset, variant)]
        title = dataset if len(datasets) > 1 and not is_by_dataset else ""
        curves_by_key: dict[tuple[str, ...], list[Curve]] = {}
        for run, outcome in filter(None, results):
            for kind, curve in outcome.diagnostics.curves.items():
                if curve.x and (kind in entry.curves if entry.curves else _is_default_curve(kind, curve)):
                    curves_by_key.setdefault((title, kind, curve.x_label, curve.y_label, curve.rule), []).append(curve)
                    runs.append(run)
        for key, curves in curves_by_key.items():
            kind, name = key[1], dataset if is_by_dataset else variant.label
            line = _average_curves(name, kind, curves) if entry.over else _build_line(name, curves[0])
            if not len(line.x):
                continue
            panels.setdefault(key, _build_panel(context, title, kind, curves[0])).lines.append(_downsample_line(line))
            drawn_labels.add(variant.label)
            _add_selection_notes(context, variant.label, kind, replace(curves[0], chosen_x=line.chosen_x))
            if entry.over and len(curves) < len(results):
                context.add_note(
                    f"On {dataset}, {variant.label} has a curve for {len(curves)} of {len(results)} seeds."
                )
    # Lloyd's objective only decreases, which alone does not justify a default figure for every data set.
    is_lloyd_only = all(run.code.use == "kmeans" for run in runs) and all(key[3] == "sum of squares" for key in panels)
    if not panels or (context.size.is_for_screen and is_lloyd_only):
        return None
    if not context.size.is_for_screen:
        context.note_missing_variants(variants, drawn_labels, "recorded curve")
    if entry.over:
        context.add_note(
            f"Means over {format_count(len(context.plan.seeds), 'seed')}, with a band of one standard deviation."
        )
        if entry.curves != ["k"]:
            context.add_note("A run that has ended keeps its last value.")
    else:
        context.add_seed_note(runs)
    max_panels = _MAX_DEFAULT_PANELS if context.size.is_for_screen else MAX_PANELS
    visible_panels = context.limit_items(list(panels.values()), max_panels, "panels")
    title = "Mean convergence" if entry.over else "Convergence of each fit"
    title = "The criterion for each automatic choice of k" if entry.curves == ["k"] else title
    variant_clause = f" of {variants[0].label}" if is_by_dataset else ""
    return context.build_chart(f"{title}{variant_clause}.", context.build_line_plot(visible_panels))


def _is_default_curve(kind: str, curve: Curve) -> bool:
    """Return whether `curve` is plotted by default. The `k` curve has its own figure; constant damping is omitted."""
    return kind != "k" and not (kind == "damping" and min(curve.y) == max(curve.y))


def _is_step_function(kind: str, curve: Curve) -> bool:
    """Return whether `curve` is an objective that is recorded only when it changes, as in annealing."""
    return kind == "objective" and curve.x_label != "iteration"


def _build_panel(context: FigureContext, title: str, kind: str, curve: Curve) -> LinePanel:
    parts = [title] if title else []
    if curve.rule:
        parts.append(f"Rule: {curve.rule}")
    elif kind not in ("k", curve.y_label):
        parts.append(kind)
    return LinePanel(
        ". ".join(parts),
        context.configure_x_scale(Scale(curve.x_label)),
        context.configure_y_scale(Scale(curve.y_label)),
        [],
        is_step_plot=_is_step_function(kind, curve),
        threshold=curve.threshold,
        chosen_prefix="k = " if kind == "k" else None,
    )


def _add_selection_notes(context: FigureContext, name: str, kind: str, curve: Curve) -> None:
    if curve.threshold is not None:
        context.add_note("The dotted line is the rule's threshold.")
    if curve.chosen_x is None:
        return
    if kind != "k":
        context.add_note("A ring marks the point of convergence, or the selected value.")
    elif len(context.datasets) == 1:
        rule = f" ({curve.y_label}: {curve.rule})" if curve.rule else ""
        context.add_note(f"{name} chose k = {curve.chosen_x:g}{rule}.")
    else:
        context.add_note("A ring marks the k chosen.")


def _build_line(name: str, curve: Curve) -> Line:
    return Line(name, np.array(curve.x, float), np.array(curve.y, float), chosen_x=curve.chosen_x)


def _average_curves(name: str, kind: str, curves: list[Curve]) -> Line:
    """Return the mean and standard deviation of `curves` at each x that one of them has.

    A curve keeps its last value after it ends, as a converged fit does. A `k` curve has no value beyond its range.
    """
    x = np.unique(np.concatenate([curve.x for curve in curves]).astype(float))
    rows = []
    for curve in curves:
        order = np.argsort(curve.x, kind="stable")
        own_x, own_y = np.array(curve.x, float)[order], np.array(curve.y, float)[order]
        if _is_step_function(kind, curve):
            rows.append(np.where(x < own_x[0], np.nan, own_y[np.searchsorted(own_x, x, "right") - 1]))
        else:
            rows.append(np.interp(x, own_x, own_y, left=np.nan, right=np.nan if kind == "k" else None))
    values = np.array(rows)
    is_common = np.isfinite(values).all(axis=0)
    values = values[:, is_common]
    return Line(name, x[is_common], values.mean(axis=0), values.std(axis=0, ddof=1) if len(curves) > 1 else None)


def _downsample_line(line: Line) -> Line:
    """Reduce a long `line` to the minimum and maximum of each chunk, which preserves oscillations."""
    if len(line.x) <= MAX_CURVE_POINTS:
        return line
    kept_indices = {0, len(line.x) - 1, *np.flatnonzero(line.x == line.chosen_x)[:1]}
    for chunk in np.array_split(np.arange(len(line.x)), MAX_CURVE_POINTS // 2 - 2):
        kept_indices |= {chunk[line.y[chunk].argmin()], chunk[line.y[chunk].argmax()]}
    indices = sorted(kept_indices)
    return replace(line, x=line.x[indices], y=line.y[indices], std=None if line.std is None else line.std[indices])
